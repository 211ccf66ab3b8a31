"""How one tensor changed between two steps."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tables import frame
from graphwidget.runs.statistics import is_numeric, measure, widen
from graphwidget.runs.step import STATS
from graphwidget.runs.tables import stat_columns

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class StepChange:
    name: str
    previous_step: int
    step: int
    previous: NDArray[Any]
    current: NDArray[Any]
    diff: NDArray[Any]  # current - previous, in float64 or complex128

    @property
    def statistics(self) -> pd.DataFrame:
        """A row each for `previous`, `current` and `diff`."""
        stats = np.array([measure(a) for a in (self.previous, self.current, self.diff)], STATS)
        columns = stat_columns(stats)
        del columns["status"]
        return frame(columns, ["previous", "current", "diff"])

    def __repr__(self) -> str:
        return f"{self.name}, step {self.previous_step} to {self.step}\n{self.statistics}"


def check_tolerance(tolerance: object) -> None:
    if not isinstance(tolerance, Real | np.floating) or not 0 <= float(tolerance) <= 1:
        raise InvalidArgumentError(
            f"tolerance is a share of the largest change, from 0 to 1; got {tolerance!r}."
        )


def difference(previous: NDArray[Any], current: NDArray[Any], tolerance: float = 0) -> NDArray[Any]:
    """Changes of at most `tolerance` times the largest finite one become 0."""
    if (previous.shape, previous.dtype) != (current.shape, current.dtype):
        raise InvalidArgumentError(
            f"The tensor was {previous.dtype} {previous.shape} and is now {current.dtype} "
            f"{current.shape}; only equal types can be subtracted. Compare their statistics."
        )
    if not is_numeric(current):
        raise InvalidArgumentError("The tensor holds text, which cannot be subtracted.")
    with np.errstate(all="ignore"):
        if current.dtype.kind in "iu":
            # Subtract before rounding to float64, which cannot tell large integers apart.
            gap = np.maximum(current, previous) - np.minimum(current, previous)
            size = np.asarray(gap).astype(f"u{current.itemsize}").astype(np.float64)
            diff = np.where(current >= previous, size, -size)
        else:
            diff = np.asarray(widen(current) - widen(previous))
        if tolerance:
            size = np.asarray(np.abs(diff))
            diff[size <= tolerance * size[np.isfinite(size)].max(initial=0)] = 0
    return diff
