"""Which weights an update has broken, as opposed to those that hold a mask's infinities."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import torch

from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.spoiled_state import infinities_in

_FILLS = frozenset({"__setitem__", "fill_", "masked_fill_", "index_fill_", "scatter_"})


def fills_with_infinity(name: str, arguments: Iterable[Any]) -> bool:
    return name in _FILLS and any(isinstance(one, float) and math.isinf(one) for one in arguments)


class _Update(NamedTuple):
    step: int
    weights: list[torch.Tensor]
    norm: Norm  # read in the next step, so that nothing waits for the device


class UpdatedWeights:
    def __init__(self) -> None:
        self._unread: list[_Update] = []
        self._meant: dict[int, float] = {}  # infinities that no update made, by the weight's id
        self._told: set[int] = set()

    def before_update(self, weights: list[torch.Tensor]) -> None:
        if fresh := [weight for weight in weights if id(weight) not in self._meant]:
            finite = math.isfinite(Norm(fresh).read())
            self._meant |= {id(w): 0 if finite else infinities_in(w) for w in fresh}

    def after_update(self, step: int, weights: list[torch.Tensor]) -> None:
        self._unread.append(_Update(step, weights, Norm(weights)))

    def accept(self, weights: list[torch.Tensor]) -> None:
        """The recorder has found no harm in these. Others are counted at their next update."""
        if not self._unread:  # Else they may hold what an update has just made.
            self._meant = {}
            self.before_update(weights)

    def mask(self, weight: torch.Tensor, fill: Callable[..., Any], /, *args: Any, **kw: Any) -> Any:
        """Runs a write whose infinities are meant."""
        before = infinities_in(weight)
        result = fill(*args, **kw)
        added = infinities_in(weight) - before
        self._meant[id(weight)] = self._meant.get(id(weight), before) + added
        return result

    def is_broken(self, weight: torch.Tensor) -> bool:
        found = infinities_in(weight)
        return bool(found) and not found <= self._meant.get(id(weight), 0)

    def take_broken(self, before: int | None) -> tuple[int, list[torch.Tensor]] | None:
        """The first update before that step to break weights, and those. Each is told once."""
        due = [update for update in self._unread if before is None or update.step < before]
        self._unread = self._unread[len(due) :]
        for update in due:
            if broken := self._newly_broken(update):
                self._told.update(map(id, broken))
                return update.step, broken
        return None

    def any_broken(self) -> bool:
        return any(map(self._newly_broken, self._unread))

    def _newly_broken(self, update: _Update) -> list[torch.Tensor]:
        if math.isfinite(update.norm.read()):
            return []
        return [w for w in update.weights if id(w) not in self._told and self.is_broken(w)]
