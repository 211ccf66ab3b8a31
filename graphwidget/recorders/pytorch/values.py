"""Copies of tensors, within one step's byte budget."""

from __future__ import annotations

import math
from enum import IntEnum
from typing import Any

import torch
from numpy.typing import NDArray

from graphwidget.formats.pytorch.conventions import to_numpy
from graphwidget.recorders.pytorch.arrays import copy_of
from graphwidget.recorders.pytorch.ledger import Ledger
from graphwidget.recorders.pytorch.memory import Layout, Memory


class Need(IntEnum):
    """When room runs out, a value gives way to one that is needed more."""

    SPECULATIVE = 0  # on a device, where it is not known yet whether anything went wrong
    TRAIL = 1  # carries non-finite values
    ASKED = 2
    ORIGIN = 3  # at an op where a non-finite value appears


class Values:
    def __init__(self, ledger: Ledger, max_bytes: int) -> None:
        self._ledger = ledger
        self._room = max_bytes
        self._copies: dict[int, torch.Tensor] = {}
        self._sizes: list[dict[int, int]] = [{} for _ in Need]
        self._held = [0] * len(Need)
        self._needs: dict[int, Need] = {}
        self._postponed: dict[Memory, list[tuple[int, Layout]]] = {}
        self._arrays: dict[int, NDArray[Any]] = {}
        self.evicted: set[int] = set()
        self.asked: set[int] = set()
        self.suspected: set[int] = set()

    def __contains__(self, version: int) -> bool:
        return version in self._copies

    def keep(
        self, version: int, tensor: torch.Tensor | None, need: Need, *, is_copy: bool = False
    ) -> None:
        """With no tensor, only a value that is held already can be kept."""
        if need is not Need.SPECULATIVE:
            (self.asked if need is Need.ASKED else self.suspected).add(version)
        if version in self._copies:
            if need > self._needs[version]:
                self._store(version, self._drop(version), need)
        elif tensor is not None and self._make_room(self._size(version), need):
            if (copy := tensor if is_copy else copy_of(tensor)) is not None:
                self._store(version, copy, need)
        elif need is not Need.SPECULATIVE:
            self.evicted.add(version)

    def _size(self, version: int) -> int:
        output = self._ledger.outputs[version]
        return int(math.prod(output.shape or ()) * output.dtype.itemsize)

    def _store(self, version: int, copy: torch.Tensor, need: Need) -> None:
        size = self._sizes[need][version] = self._size(version)
        self._copies[version], self._needs[version] = copy, need
        self._room -= size
        self._held[need] += size
        self.evicted.discard(version)

    def _drop(self, version: int) -> torch.Tensor:
        need = self._needs.pop(version)
        size = self._sizes[need].pop(version)
        self._room += size
        self._held[need] -= size
        self._arrays.pop(version, None)
        return self._copies.pop(version)

    def _make_room(self, size: int, need: Need) -> bool:
        if size > self._room + sum(self._held[:need]):
            return False
        for lesser in self._sizes[:need]:
            while lesser and size > self._room:
                version = next(reversed(lesser))
                self._drop(version)
                if version in self.asked or version in self.suspected:
                    self.evicted.add(version)
        return True

    def drop_speculative(self) -> None:
        for version in list(self._sizes[Need.SPECULATIVE]):
            self._drop(version)

    def postpone(self, version: int, memory: Memory, layout: Layout) -> None:
        """Weights outlast the step, so they wait and leave activations first call on the budget."""
        self._postponed.setdefault(memory, []).append((version, layout))

    def catch_up(self, memory: Memory | None = None) -> None:
        """Copies what was postponed: in one memory, before a write to it, or in all."""
        if not self._postponed:
            return
        chosen = list(self._postponed) if memory is None else [memory]
        waiting = [(m, self._postponed.pop(m, [])) for m in chosen]
        # Each weight comes before any view of one.
        for part in (slice(1), slice(1, None)):
            for held, versions in waiting:
                for version, layout in versions[part]:
                    self.keep(version, held.tensor_at(layout), Need.ASKED)

    def arrays(self) -> dict[int, NDArray[Any]]:
        for version, copy in self._copies.items():
            if version not in self._arrays:
                self._arrays[version] = to_numpy(copy)
        return dict(self._arrays)
