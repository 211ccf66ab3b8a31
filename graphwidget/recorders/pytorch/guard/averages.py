"""Finds a NaN or an infinity in a loop's own averages of weights, or of their gradients."""

from __future__ import annotations

import math

import torch

from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import infinite_ends
from graphwidget.recorders.pytorch.guard.weights import Write
from graphwidget.recorders.pytorch.spoiled_state import infinities_in


class Averages:
    """Of one step. A score for each class has a bias's shape too, but is not made of the bias."""

    def __init__(self) -> None:
        self._written: dict[int, tuple[torch.Tensor, list[Write]]] = {}

    def before_write(self, tensors: list[torch.Tensor], write: Write) -> None:
        for tensor in tensors:
            self._written.setdefault(id(tensor), (tensor, []))[1].append(write)

    def spoiling_write(self) -> Write | None:
        tensors = [tensor for tensor, _ in self._written.values()]
        if not tensors or math.isfinite(Norm(tensors).read()):
            return None
        for tensor, writes in self._written.values():
            if not (found := infinities_in(tensor)):
                continue
            averaging = [
                one for one in writes if tensor.dim() > 1 or one.reads_weight(tensor.shape)
            ]
            masked = found > 0 and all(
                any(write.brings([tensor], end) for write in writes)
                for end in infinite_ends(tensor)
            )
            if averaging and not masked:
                return averaging[-1]
        return None
