"""Which weights a guarded step has broken, as opposed to those that hold a mask's infinities.

An optimizer never means the infinities that it makes. The loop's own write may bring them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from itertools import compress, pairwise
from typing import NamedTuple

import torch

from graphwidget.recorders.pytorch.arrays import has_memory
from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import infinite_ends, passes_for_a_mask
from graphwidget.recorders.pytorch.guard.snapshots import is_dense
from graphwidget.recorders.pytorch.spoiled_state import infinities_in

_LARGEST_TABLE = 2**16  # elements of a weight that may be added to scores, as a CRF's transitions


class Write(NamedTuple):
    location: str | None
    literal: bool  # an infinity is among its own arguments
    # Whether it was given this infinity, by other than these tensors, and did not compute it.
    brings: Callable[[list[torch.Tensor], float], bool]
    reads_weight: Callable[[torch.Size], bool]  # or its gradient, by way of the loop's own ops


class Broken(NamedTuple):
    weights: list[torch.Tensor]
    location: str | None  # of the loop's write that broke the first of them


class _Run(NamedTuple):
    """Writes into one weight, between which its infinities were not counted."""

    before: torch.Tensor | float  # a copy of the weight, or its infinities
    writes: list[Write]


def suits_a_mask(weight: torch.Tensor) -> bool:
    """In a large matrix, which is multiplied, an infinity would soon make a NaN."""
    return not weight.is_nested and (weight.numel() <= _LARGEST_TABLE or weight.dim() == 1)


def _remember(weight: torch.Tensor) -> torch.Tensor | float:
    """Counting waits for the device, and copying does not."""
    small = is_dense(weight) and has_memory(weight) and weight.numel() <= _LARGEST_TABLE
    return weight.detach().clone() if small else infinities_in(weight)


def _counted(before: torch.Tensor | float) -> float:
    return infinities_in(before) if isinstance(before, torch.Tensor) else before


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
        unsure = list(filter(self._is_unsure, weights))
        self._counted.update(map(id, unsure))
        if not unsure or math.isfinite(Norm(unsure).read()):
            self._held.update(dict.fromkeys(map(id, unsure), 0))
            return
        for weight in unsure:
            self._held[id(weight)] = self._meant(weight, weight)

    def _is_unsure(self, weight: torch.Tensor) -> bool:
        known = self._held.get(id(weight)) == 0
        return not known or (id(weight) not in self._counted and suits_a_mask(weight))

    def _meant(self, weight: torch.Tensor, value: torch.Tensor) -> float:
        """Of what was written unseen into a finite weight, only -inf may be a mask."""
        may_mask = self._held.get(id(weight)) != 0 or passes_for_a_mask(value)
        return infinities_in(value) if may_mask else 0

    def before_write(self, weights: list[torch.Tensor], write: Write) -> None:
        """A write that may be a masking is counted alone, so that it excuses only what it adds."""
        first = [weight for weight in weights if id(weight) not in self._written]
        self.count(weight for weight in first if weight.numel() > _LARGEST_TABLE)
        for weight in weights:
            runs = self._written.setdefault(id(weight), (weight, []))[1]
            if not runs:
                runs.append(_Run(_remember(weight) if self._is_unsure(weight) else 0, []))
            elif write.literal or runs[-1].writes[-1].literal or suits_a_mask(weight):
                runs.append(_Run(_remember(weight), []))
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
            self._held.update(dict.fromkeys(written, 0))
            if self._told:
                self._told -= set(map(id, weights))
            return None
        suspects = []
        for weight in weights:
            if id(weight) not in self._told:
                runs = written[id(weight)][1] if id(weight) in written else []
                if (adding := self._adding(weight, runs)) is not None:
                    suspects.append(
                        (weight, adding, runs[-1].writes[-1].location if runs else None)
                    )
        # A weight may hand on a mask once it is cleared, but two cannot clear each other.
        while True:
            broken = [weight for weight, _, _ in suspects]
            blamed = [_blame(*suspect, broken) for suspect in suspects]
            if all(blamed):
                break
            suspects = list(compress(suspects, blamed))
        self._told.update(map(id, broken))
        return Broken(broken, blamed[0][-1]) if broken else None

    def _adding(self, weight: torch.Tensor, runs: list[_Run]) -> list[Write] | None:
        """The writes after which it had more infinities. None if it has gained none."""
        start = runs[0].before if runs else self._held.get(id(weight), 0)
        before = self._meant(weight, start) if isinstance(start, torch.Tensor) else start
        now = self._held[id(weight)] = infinities_in(weight)
        if math.isnan(now):
            if math.isnan(before) and not weight.requires_grad:  # a cache, not yet all written
                return None
        elif now <= before or not now:
            return None
        counts = [before, *(_counted(run.before) for run in runs[1:]), now]
        return [
            write
            for run, (old, new) in zip(runs, pairwise(counts), strict=False)
            if not (new <= old or math.isnan(old))
            for write in run.writes
        ]

    def is_broken(self, weight: torch.Tensor) -> bool:
        found = infinities_in(weight)
        meant = 0 if id(weight) in self._told else self._held.get(id(weight), 0)
        return not found <= meant and bool(found)


def _blame(
    weight: torch.Tensor, adding: list[Write], last: str | None, suspects: list[torch.Tensor]
) -> list[str | None]:
    """Where it was broken, if it was. None stands for an update."""
    if not adding:
        return [last]
    has_nan, ends = math.isnan(infinities_in(weight)), infinite_ends(weight)
    return [
        write.location
        for write in adding
        if has_nan or not all(write.brings(suspects, end) for end in ends)
    ]
