"""Looks at a model's own tensors for a NaN or an infinity, outside any step."""

from __future__ import annotations

import math
from collections.abc import Iterator

import torch

from graphwidget.recorders.pytorch.arrays import readable, unobserved
from graphwidget.recorders.pytorch.guard.probes import floats_of, is_finite
from graphwidget.recorders.pytorch.recorder import module_behind

_RUNNING_STATISTICS = ("running_mean", "running_var")


def infinities_in(tensor: torch.Tensor) -> float:
    """How many, or NaN if it has a NaN."""
    if is_finite(tensor) or (elements := floats_of(tensor)) is None:
        return 0
    return math.nan if elements.isnan().any() else int(elements.isinf().count_nonzero())


def non_finite_state(model: torch.nn.Module) -> Iterator[tuple[str, float]]:
    """Trained weights and running statistics, with their infinities.

    Other tensors hold masks, an observer's bounds, or memory that nothing has written yet.
    """
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    running = [(name, b) for name, b in model.named_buffers() if name.endswith(_RUNNING_STATISTICS)]
    for name, tensor in (*trained, *running):
        data = None if torch.nn.parameter.is_lazy(tensor) else unobserved(readable, tensor)
        if data is not None and (infinities := unobserved(infinities_in, data)):
            yield name.replace("_orig_mod.", ""), infinities


def spoiled_in(source: object) -> str | None:
    """The first that cannot be meant: a trained mask may hold -inf."""
    model = module_behind(source)
    for name, infinities in () if model is None else non_finite_state(model):
        if math.isnan(infinities) or name.endswith(_RUNNING_STATISTICS):
            return name
    return None
