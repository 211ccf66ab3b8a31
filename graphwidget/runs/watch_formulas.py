"""The statistics that thresholds are compared with, in float64."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Floats: TypeAlias = NDArray[np.float64]


def widened(value: NDArray[Any]) -> Floats:
    """Complex values count by magnitude, as in the statistics."""
    return np.asarray(np.abs(value) if value.dtype.kind == "c" else value, dtype=np.float64)


def bounds(
    statistic: str, rows: NDArray[np.void], sizes: NDArray[Any], settings: Mapping[str, float]
) -> tuple[Floats, Floats]:
    """The least and the most that a statistic can be, given recorded statistics alone.

    They are equal where it is known, and NaN where it has no value.
    """
    low, high = rows["min"], rows["max"]
    if statistic == "abs_mean":
        known, mean = rows["abs_mean"], np.abs(rows["mean"])
        most = np.where((low >= 0) | (high <= 0), mean, np.hypot(mean, rows["std"]))
        return np.where(np.isnan(known), mean, known), np.where(np.isnan(known), most, known)
    if statistic == "range_percentage":
        start, end = settings["range_start_inclusive"], settings["range_end_inclusive"]
        outside = (high < start) | (low > end) | (sizes == 0)
        return np.where((low >= start) & (high <= end), 100.0, 0), np.where(outside, 0, 100.0)
    if statistic == "zero_percentage":
        known = (rows["zero_count"] >= 0) & (sizes >= 0)
        exact = np.where(known, 100.0 * rows["zero_count"] / np.maximum(sizes, 1), np.nan)
    else:
        exact = high - low if statistic == "max_min" else rows[statistic]
    return exact, exact


def from_value(statistic: str, value: Floats, settings: Mapping[str, float]) -> float:
    if statistic == "abs_mean":
        return float(np.abs(value).mean())
    start, end = settings["range_start_inclusive"], settings["range_end_inclusive"]
    return 100.0 * int(np.count_nonzero((value >= start) & (value <= end))) / max(value.size, 1)


def update_ratio(value: Floats, previous: Floats, epsilon: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.abs(value - previous).mean() / (np.abs(previous).mean() + epsilon))


def unchanged(value: Floats, previous: Floats, settings: Mapping[str, float]) -> bool:
    return bool(
        np.allclose(
            value, previous, settings["rtol"], settings["atol"], bool(settings["equal_nan"])
        )
    )
