"""What the guard knows of a step's loss and gradients."""

from __future__ import annotations

import math
from collections.abc import Iterable

import torch

from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import is_finite, read
from graphwidget.runs.training_facts import PASSES


def gradients_of(leaves: Iterable[torch.Tensor]) -> list[torch.Tensor]:
    return [gradient for leaf in leaves if (gradient := leaf.grad) is not None]


class Gradients:
    """Their norm is taken once, as the backward passes left them, unless they are edited."""

    def __init__(self) -> None:
        self.losses: list[torch.Tensor] = []  # unscaled
        self.scale: torch.Tensor | None = None  # a GradScaler's
        self.learning_rate: float | torch.Tensor | None = None  # of the first parameter group
        self.unscaled = False  # a GradScaler has looked at them, and skips a bad update
        self.pending = False  # a backward pass has run since they were last checked
        self.finite = True  # as the backward passes left them, when they were last checked
        self._norm: Norm | None = None
        self._norms: list[float] = []
        self._edited = False

    def after_backward(self) -> None:
        self.pending, self._norm, self._edited = True, None, False

    @property
    def unmeasured(self) -> bool:
        return self.pending and self._norm is None

    def measure(self, leaves: Iterable[torch.Tensor]) -> None:
        self._norm = Norm(gradients_of(leaves))

    def edit(self) -> None:
        """By other means than clipping or unscaling, which keep finite gradients finite."""
        self._edited = True

    def check(self, leaves: list[torch.Tensor], used: list[torch.Tensor]) -> list[torch.Tensor]:
        """Those of `used` whose gradients are not finite."""
        if self.unmeasured:
            self.measure(leaves)
            self._edited = False
        norm = math.nan if self._norm is None else self._norm.read()
        if self.pending and self._norm is not None and self._norm.whole:
            self._norms.append(norm)
        if self.pending:
            self.finite = math.isfinite(norm)
        self.pending = False
        if math.isfinite(norm) and not self._edited:
            return []
        if math.isfinite(Norm(gradients_of(used)).read()):
            return []
        return [leaf for leaf in used if leaf.grad is not None and not is_finite(leaf.grad)]

    def squares_may_overflow(self, weights: list[torch.Tensor]) -> bool:
        """In the weights' dtype, in which an optimizer such as Adam keeps them."""
        norm = self._norms[-1] if self._norms else 0.0
        if norm < 255:  # the root of float16's largest
            return False
        return not norm < 2.0**63 or any(weight.dtype is torch.float16 for weight in weights)

    def scalars(self) -> dict[str, float]:
        found = {}
        if self.losses:
            found["loss"] = sum(read(self.losses))
            found[PASSES] = len(self.losses)
        if self.learning_rate is not None:
            found["learning_rate"] = float(self.learning_rate)
        scale = 1.0
        if self.scale is not None:
            scale = found["loss_scale"] = self.scale.item()
        if self._norms:
            found["gradient_norm"] = self._norms[-1] / scale if scale else math.nan
        return found
