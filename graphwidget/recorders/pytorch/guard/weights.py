"""Which weights a guarded step has broken, as opposed to those that hold a mask's infinities.

An optimizer never means the infinities that it makes. The loop's own write may bring them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import torch

from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import infinite_ends
from graphwidget.recorders.pytorch.spoiled_state import infinities_in


class Write(NamedTuple):
    location: str | None
    literal: bool  # an infinity is among its own arguments
    brings: Callable[[float], bool]  # whether it was given this infinity, and did not compute it


class Broken(NamedTuple):
    weights: list[torch.Tensor]
    location: str | None  # of the loop's last write into the first of them


class WeightCheck:
    def __init__(self) -> None:
        self._held: dict[int, float] = {}  # infinities before the step's writes, by the weight's id
        self._written: dict[int, tuple[torch.Tensor, list[Write]]] = {}
        self._told: set[int] = set()
        self._after_literal = False

    def forget(self) -> None:
        """The weights may have changed unseen. Each is counted again before its next write."""
        self._held = {}

    def count(self, weights: Iterable[torch.Tensor]) -> None:
        """Before an update. One with a mask is counted each time, since that may be lifted."""
        if unsure := [weight for weight in weights if self._held.get(id(weight), 1)]:
            finite = math.isfinite(Norm(unsure).read())
            self._held |= {id(w): 0 if finite else infinities_in(w) for w in unsure}

    def must_judge_before(self, write: Write) -> bool:
        """A masking is judged alone, so that it excuses only what it has added."""
        return write.literal or self._after_literal

    def before_write(self, weights: list[torch.Tensor], write: Write) -> None:
        self.count([weight for weight in weights if id(weight) not in self._written])
        for weight in weights:
            self._written.setdefault(id(weight), (weight, []))[1].append(write)
        self._after_literal = write.literal

    def judge(self, updated: list[torch.Tensor]) -> Broken | None:
        """Looks at the updated weights, and at those that the loop has written since last time.

        A broken one is told once, unless it is mended in between.
        """
        written, self._written, self._after_literal = self._written, {}, False
        weights = (
            [weight for weight in updated if id(weight) not in written] if written else updated
        )
        weights = weights + [weight for weight, _ in written.values()]
        if not weights or math.isfinite(Norm(weights).read()):
            if self._told:
                self._told -= set(map(id, weights))
            return None
        writes = {key: made for key, (_, made) in written.items()}
        broken = [
            weight
            for weight in weights
            if id(weight) not in self._told and self._broke(weight, writes.get(id(weight), []))
        ]
        if not broken:
            return None
        self._told.update(map(id, broken))
        by_hand = writes.get(id(broken[0]))
        return Broken(broken, by_hand[-1].location if by_hand else None)

    def _broke(self, weight: torch.Tensor, writes: list[Write]) -> bool:
        before, now = self._held.get(id(weight), 0), infinities_in(weight)
        self._held[id(weight)] = now
        if math.isnan(now):  # A frozen one may be a cache that is not yet all written.
            return weight.requires_grad or not math.isnan(before)
        if now <= before or not now:
            return False
        ends = infinite_ends(weight)
        return not (writes and all(write.brings(end) for write in writes for end in ends))

    def is_broken(self, weight: torch.Tensor) -> bool:
        found = infinities_in(weight)
        meant = 0 if id(weight) in self._told else self._held.get(id(weight), 0)
        return not found <= meant and bool(found)
