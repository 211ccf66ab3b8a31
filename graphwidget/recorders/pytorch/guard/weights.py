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

_LARGEST_TABLE = 2**16  # elements of a weight that may be added to scores, as a CRF's transitions


class Write(NamedTuple):
    location: str | None
    literal: bool  # an infinity is among its own arguments
    # Whether it was given this infinity for this weight, and did not compute it.
    brings: Callable[[torch.Tensor, float], bool]


class Broken(NamedTuple):
    weights: list[torch.Tensor]
    location: str | None  # of the loop's write that broke the first of them


class _Run(NamedTuple):
    """Writes into one weight, between which its infinities were not counted."""

    before: float
    writes: list[Write]


def suits_a_mask(weight: torch.Tensor) -> bool:
    """In a large matrix, which is multiplied, an infinity would soon make a NaN."""
    return not weight.is_nested and (weight.numel() <= _LARGEST_TABLE or weight.dim() == 1)


class WeightCheck:
    def __init__(self) -> None:
        self._held: dict[int, float] = {}  # infinities before the step's writes, by the weight's id
        self._counted: set[int] = set()  # in this step
        self._written: dict[int, tuple[torch.Tensor, list[_Run]]] = {}
        self._told: set[int] = set()

    def begin_step(self) -> None:
        self._counted = set()

    def forget(self) -> None:
        """The weights may have changed unseen. Each is counted again before its next write."""
        self._held = {}

    def count(self, weights: Iterable[torch.Tensor]) -> None:
        """Before an update. A mask may have been lifted, or written unseen since the last step."""
        held, counted = self._held, self._counted
        unsure = [
            weight
            for weight in weights
            if held.get(id(weight), 1) or (suits_a_mask(weight) and id(weight) not in counted)
        ]
        counted.update(map(id, unsure))
        if not unsure or math.isfinite(Norm(unsure).read()):
            held.update(dict.fromkeys(map(id, unsure), 0))
            return
        for weight in unsure:
            if held.get(id(weight), 1) or infinite_ends(weight) == [-math.inf]:
                held[id(weight)] = infinities_in(weight)

    def before_write(self, weights: list[torch.Tensor], write: Write) -> None:
        """A write that may be a masking is counted alone, so that it excuses only what it adds."""
        self.count([weight for weight in weights if id(weight) not in self._written])
        for weight in weights:
            runs = self._written.setdefault(id(weight), (weight, []))[1]
            if not runs:
                runs.append(_Run(self._held[id(weight)], []))
            elif write.literal or runs[-1].writes[-1].literal or suits_a_mask(weight):
                runs.append(_Run(infinities_in(weight), []))
            runs[-1].writes.append(write)

    def judge(self, updated: list[torch.Tensor]) -> Broken | None:
        """Looks at the updated weights, and at those that the loop has written since last time.

        A broken one is told once, unless it is mended in between.
        """
        written, self._written = self._written, {}
        weights = (
            [weight for weight in updated if id(weight) not in written] if written else updated
        )
        weights = weights + [weight for weight, _ in written.values()]
        if not weights or math.isfinite(Norm(weights).read()):
            if self._told:
                self._told -= set(map(id, weights))
            return None
        broken, locations = [], []
        for weight in weights:
            if id(weight) not in self._told:
                runs = written[id(weight)][1] if id(weight) in written else []
                if blamed := self._blame(weight, runs):
                    broken.append(weight)
                    locations.append(blamed[-1])
        self._told.update(map(id, broken))
        return Broken(broken, locations[0]) if broken else None

    def _blame(self, weight: torch.Tensor, runs: list[_Run]) -> list[str | None]:
        """Where it was broken, if it was. None stands for an update."""
        before, now = self._held.get(id(weight), 0), infinities_in(weight)
        self._held[id(weight)] = now
        if math.isnan(now):
            if math.isnan(before) and not weight.requires_grad:  # a cache, not yet all written
                return []
        elif now <= before or not now:
            return []
        counts = [*(run.before for run in runs), now]
        adding = [
            write
            for run, after in zip(runs, counts[1:], strict=True)
            if not (after <= run.before or math.isnan(run.before))
            for write in run.writes
        ]
        if not adding:
            return [runs[-1].writes[-1].location if runs else None]
        ends = infinite_ends(weight)
        return [
            write.location
            for write in adding
            if math.isnan(now) or not all(write.brings(weight, end) for end in ends)
        ]

    def is_broken(self, weight: torch.Tensor) -> bool:
        found = infinities_in(weight)
        meant = 0 if id(weight) in self._told else self._held.get(id(weight), 0)
        return not found <= meant and bool(found)
