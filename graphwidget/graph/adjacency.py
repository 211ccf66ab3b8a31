"""Compressed sparse rows: many short integer lists held in two arrays."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

Ints: TypeAlias = NDArray[np.signedinteger[Any]]


def ints(values: ArrayLike) -> Ints:
    return np.asarray(values, dtype=np.int32)


def offsets_of(counts: Ints) -> Ints:
    offsets = np.zeros(len(counts) + 1, dtype=np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def picked(values: NDArray[Any], rows: Ints, missing: int) -> Ints:
    """`values[rows]`, with `missing` for row -1."""
    found = np.full(len(rows), missing, dtype=np.int64)
    present = rows >= 0
    found[present] = values[rows[present]]
    return found


def distinct(keys: Ints) -> Ints:
    """Sorted unique values; on integers this is several times faster than np.unique."""
    keys = np.sort(keys)
    first = np.ones(len(keys), dtype=bool)
    first[1:] = keys[1:] != keys[:-1]
    return keys[first]


def positions_in(offsets: Ints, rows: Ints) -> Ints:
    """Every number from offsets[row] up to offsets[row + 1], for one row after another."""
    starts = offsets[rows]
    counts = offsets[rows + 1] - starts
    shift = np.repeat(starts - offsets_of(counts)[:-1], counts)
    return shift + np.arange(len(shift))


@dataclass(frozen=True, eq=False)
class Adjacency:
    offsets: Ints
    values: Ints

    @classmethod
    def from_pairs(cls, rows: Ints, values: Ints, row_count: int) -> Adjacency:
        """Groups values by row, keeping their order within each."""
        order = np.argsort(rows, kind="stable")
        return cls(offsets_of(np.bincount(rows, minlength=row_count)), values[order])

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> list[int]:
        found: list[int] = self.values[self.offsets[row] : self.offsets[row + 1]].tolist()
        return found

    def counts(self) -> Ints:
        return np.diff(self.offsets)

    def rows(self) -> Ints:
        """The row of each value."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts())

    def gather(self, rows: Ints) -> tuple[Ints, Ints]:
        """The (row, value) pairs of the given rows."""
        chosen = self.take(rows)
        return np.repeat(rows, chosen.counts()), chosen.values

    def take(self, rows: Ints) -> Adjacency:
        """Only the given rows, in the given order."""
        offsets = offsets_of(self.offsets[rows + 1] - self.offsets[rows])
        return Adjacency(offsets, self.values[positions_in(self.offsets, rows)])


@dataclass(frozen=True, eq=False)
class Interned:
    """A column of few distinct strings. Code -1 is missing."""

    codes: Ints
    texts: list[str]

    @classmethod
    def from_list(cls, values: list[str]) -> Interned:
        codes = {text: code for code, text in enumerate(dict.fromkeys(values))}
        return cls(np.fromiter(map(codes.__getitem__, values), np.int32, len(values)), list(codes))

    @classmethod
    def from_sparse(cls, values: dict[int, str], length: int) -> Interned:
        dense = cls.from_list(list(values.values()))
        codes = np.full(length, -1, dtype=np.int32)
        codes[list(values)] = dense.codes
        return cls(codes, dense.texts)

    def __getitem__(self, row: int) -> str | None:
        code = self.codes[row]
        return None if code < 0 else self.texts[code]

    def take(self, rows: Ints) -> NDArray[np.object_]:
        return np.array([*self.texts, None], dtype=object)[self.codes[rows]]

    def among(self, texts: frozenset[str] | set[str]) -> NDArray[np.bool_]:
        """Which rows hold one of the texts, which are in lower case."""
        return np.array([*(text.lower() in texts for text in self.texts), False])[self.codes]
