"""64-bit hashes over arrays. They are the same in every process."""

from __future__ import annotations

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Hashes: TypeAlias = NDArray[np.uint64]

ODD = 0x9E3779B97F4A7C15
_SPREAD = np.uint64(0xD6E8FEB86659FD93)
_HALF = np.uint64(32)


def mix(first: NDArray[Any], second: NDArray[Any] | int = 0) -> Hashes:
    """A hash of each ordered pair, scrambled enough that sums of them make good set hashes."""
    mixed: Hashes = first.astype(np.uint64)
    mixed *= np.uint64(ODD)
    mixed += np.asarray(second).astype(np.uint64, copy=False)
    mixed ^= mixed >> _HALF
    mixed += np.uint64(ODD)
    mixed *= _SPREAD
    mixed ^= mixed >> _HALF
    return mixed


def hash_texts(texts: Iterable[str]) -> Hashes:
    digests = (blake2b(text.encode(errors="replace"), digest_size=8).digest() for text in texts)
    return np.frombuffer(b"".join(digests), dtype="<u8").astype(np.uint64)


def sum_by(rows: NDArray[Any], values: Hashes, row_count: int) -> Hashes:
    totals = np.zeros(row_count, dtype=np.uint64)
    np.add.at(totals, rows, values)
    return totals
