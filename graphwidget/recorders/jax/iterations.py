"""Which of a loop's iterations to show."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from graphwidget.graph.tensor_type import is_float

Record = TypeVar("Record")
_FINITE, _INFINITE, _NAN = range(3)


def _health(value: Any) -> int:
    name = str(getattr(value, "dtype", ""))
    if not (is_float(name) or name.startswith("complex")):
        return _FINITE
    array = np.asarray(value)
    with np.errstate(invalid="ignore"):
        if np.isfinite(array).all():
            return _FINITE
        return _NAN if np.isnan(array).any() else _INFINITE


class Iteration(NamedTuple, Generic[Record]):
    number: int
    record: Record


class IterationChoice(Generic[Record]):
    """The iteration that started the loop's worst non-finite result, or else the last."""

    def __init__(self, carry: Sequence[Any]) -> None:
        self.count = 0
        self._carried = len(carry)
        self._health = dict(enumerate(map(_health, carry)))
        self._began: dict[int, Iteration[Record]] = {}  # by result slot
        self._last: Iteration[Record] | None = None

    def add(self, results: Sequence[Any], record: Record) -> None:
        """`results` are the new carry, then the slices that the loop stacks."""
        self._last = Iteration(self.count, record)
        self.count += 1
        inherited = [began for slot, began in self._began.items() if slot < self._carried]
        origin = min([*inherited, self._last], key=lambda iteration: iteration.number)
        for slot, health in enumerate(map(_health, results)):
            before = self._health.get(slot, _FINITE)
            if health > before:
                self._began[slot] = origin
            if slot >= self._carried:
                health = max(health, before)  # a stacked slice stays in the result
            elif health == _FINITE:
                self._began.pop(slot, None)
            self._health[slot] = health

    def chosen(self) -> Iteration[Record] | None:
        if not self._began:
            return self._last
        slot = min(self._began, key=lambda slot: (-self._health[slot], self._began[slot].number))
        return self._began[slot]
