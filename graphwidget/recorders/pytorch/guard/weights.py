"""Which weights a guarded step has broken, as opposed to those that hold a mask's infinities.

An optimizer never means the infinities that it makes. The loop's own write may bring them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import infinite_ends, is_freed
from graphwidget.recorders.pytorch.spoiled_state import infinities_in


class Write(NamedTuple):
    location: str | None
    brings: Callable[[float], bool]  # whether it was given this infinity, and did not compute it


class Broken(NamedTuple):
    weights: list[torch.Tensor]
    location: str | None  # of the loop's last write into the first of them


class WeightCheck:
    def __init__(self) -> None:
        self._held: dict[int, float] = {}  # infinities before the step's writes, by the weight's id
        self._written: dict[int, tuple[torch.Tensor, list[Write]]] = {}
        self._told: set[int] = set()

    def forget(self) -> None:
        """The weights may have changed unseen. Each is counted again before its next write."""
        self._held = {}

    def count(self, weights: Iterable[torch.Tensor]) -> None:
        """Before an update. One with a mask is counted each time, since that may be lifted."""
        if unsure := [weight for weight in weights if self._held.get(id(weight), 1)]:
            finite = math.isfinite(Norm(unsure).read())
            self._held |= {id(w): 0 if finite else infinities_in(w) for w in unsure}

    def before_write(self, weight: torch.Tensor, write: Write) -> None:
        if id(weight) not in self._written:
            self.count([weight])
            self._written[id(weight)] = weight, []
        self._written[id(weight)][1].append(write)

    def judge(self, updated: list[torch.Tensor]) -> Broken | None:
        """Those, and all that were written since the last time. A broken one is told once."""
        written, self._written = self._written, {}
        weights = updated
        if written:
            weights = [weight for weight in updated if id(weight) not in written]
            weights += [weight for weight, _ in written.values() if not is_freed(weight)]
        if not weights or math.isfinite(Norm(weights).read()):
            if self._told:
                self._told -= set(map(id, weights))
            return None
        found = [
            (weight, writes)
            for weight in weights
            if id(weight) not in self._told
            and self._broke(weight, writes := written.get(id(weight), (None, []))[1])
        ]
        if not found:
            return None
        broken, writes = [weight for weight, _ in found], found[0][1]
        self._told.update(map(id, broken))
        return Broken(broken, writes[-1].location if writes else None)

    def _broke(self, weight: torch.Tensor, writes: list[Write]) -> bool:
        before, now = self._held.get(id(weight), 0), infinities_in(weight)
        self._held[id(weight)] = now
        if math.isnan(now):  # A frozen one may be a cache that is not yet all written.
            return weight.requires_grad or not math.isnan(before)
        if now <= before or not now:
            return False
        ends = infinite_ends(weight)
        return not all(any(write.brings(end) for write in writes) for end in ends)

    def is_broken(self, weight: torch.Tensor) -> bool:
        found = infinities_in(weight)
        meant = 0 if id(weight) in self._told else self._held.get(id(weight), 0)
        return not found <= meant and bool(found)
