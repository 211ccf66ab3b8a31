"""Kept values, in memory or as `.npy` files, under a budget."""

from __future__ import annotations

import os
import shutil
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.errors import ValueNotKeptError
from graphwidget.runs.storage.encoding import restored, storable
from graphwidget.runs.storage.journal import decoding, inside


class Shelf(ABC):
    """Old steps make room for new ones, unless they are pinned.

    Each watch's first hit is pinned. Later hits are too while half of the budget stays free.
    """

    def __init__(self, max_bytes: float) -> None:
        self._max_bytes = max_bytes
        self._pinned_bytes = self._loose_bytes = 0
        self._loose: deque[tuple[int, int]] = deque()  # (step, bytes), oldest first
        self._watches_hit: set[str] = set()

    def admit(
        self, number: int, values: Iterable[tuple[int, NDArray[Any]]], watches_hit: set[str]
    ) -> dict[int, str]:
        """Keeps what fits, and returns the dtype of each tensor kept."""
        used, dtypes = 0, {}
        for tensor, given in values:
            value = np.asarray(given)
            if self._pinned_bytes + used + value.nbytes > self._max_bytes:
                continue
            used += value.nbytes
            while self._pinned_bytes + self._loose_bytes + used > self._max_bytes:
                oldest, size = self._loose.popleft()
                self._loose_bytes -= size
                self.drop(oldest)
            self._put(number, int(tensor), value)
            dtypes[int(tensor)] = value.dtype.name
        roomy = self._pinned_bytes + used <= self._max_bytes / 2
        if watches_hit and (roomy or not watches_hit <= self._watches_hit):
            self._watches_hit |= watches_hit
            self._pinned_bytes += used
        elif dtypes:
            self._loose.append((number, used))
            self._loose_bytes += used
        return dtypes

    @abstractmethod
    def _put(self, number: int, tensor: int, value: NDArray[Any]) -> None: ...

    @abstractmethod
    def drop(self, number: int) -> None: ...

    @abstractmethod
    def held(self, number: int) -> Collection[int]: ...

    @abstractmethod
    def values(self, number: int, dtypes: Mapping[int, str]) -> Mapping[int, NDArray[Any]]: ...


class MemoryShelf(Shelf):
    def __init__(self, max_bytes: float) -> None:
        super().__init__(max_bytes)
        self._steps: dict[int, dict[int, NDArray[Any]]] = {}

    def _put(self, number: int, tensor: int, value: NDArray[Any]) -> None:
        self._steps.setdefault(number, {})[tensor] = value

    def drop(self, number: int) -> None:
        self._steps.pop(number, None)

    def held(self, number: int) -> Collection[int]:
        return self._steps.get(number, ())

    def values(self, number: int, dtypes: Mapping[int, str]) -> Mapping[int, NDArray[Any]]:
        return self._steps.get(number, {})


class FolderShelf(Shelf):
    def __init__(self, folder: Path, max_bytes: float) -> None:
        super().__init__(max_bytes)
        self._folder = folder

    def _put(self, number: int, tensor: int, value: NDArray[Any]) -> None:
        folder = self._folder / "values" / str(number)
        folder.mkdir(parents=True, exist_ok=True)
        np.save(folder / f"{tensor}.npy", storable(value), allow_pickle=False)

    def drop(self, number: int) -> None:
        shutil.rmtree(self._folder / "values" / str(number), ignore_errors=True)

    def held(self, number: int) -> Collection[int]:
        try:
            with os.scandir(inside(self._folder, "values", str(number))) as files:
                stems = [file.name.removesuffix(".npy") for file in files]
        except (FileNotFoundError, NotADirectoryError):
            return ()
        return {int(stem) for stem in stems if stem.isdecimal()}

    def values(self, number: int, dtypes: Mapping[int, str]) -> Mapping[int, NDArray[Any]]:
        held = self.held(number) if dtypes else ()
        return _Files(self._folder, number, {t: d for t, d in dtypes.items() if t in held})


class _Files(Mapping[int, NDArray[Any]]):
    def __init__(self, folder: Path, number: int, dtypes: Mapping[int, str]) -> None:
        self._folder, self._number, self._dtypes = folder, number, dtypes

    def __getitem__(self, tensor: int) -> NDArray[Any]:
        dtype = self._dtypes[tensor]
        path = inside(self._folder, "values", str(self._number), f"{tensor}.npy")
        with decoding(self._folder):
            try:
                # Mapping checks the declared size against the file before anything is allocated.
                mapped = np.lib.format.open_memmap(path, mode="r")
            except FileNotFoundError:
                raise ValueNotKeptError(
                    f"The values of step {self._number} have just been evicted. "
                    "Record with a larger max_bytes."
                ) from None
            except Exception as error:  # NumPy's header parser lets its tokenizer's errors out.
                raise ValueError(f"{path.name}: {error}") from error
            if not mapped.itemsize:
                raise ValueError(f"{path.name} has elements of no size")
            return restored(np.array(mapped), dtype)

    def __contains__(self, tensor: object) -> bool:
        return tensor in self._dtypes

    def __iter__(self) -> Iterator[int]:
        return iter(self._dtypes)

    def __len__(self) -> int:
        return len(self._dtypes)
