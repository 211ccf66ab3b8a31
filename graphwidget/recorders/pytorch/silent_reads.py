"""Sees the methods that hand out a tensor's numbers and run no op.

A function mode would see them too, but would take attention layers off their fused path.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from graphwidget.recorders.pytorch.patches import SharedPatch

METHODS = ("tolist", "__dlpack__")

Listener = Callable[[torch.Tensor], None]


def _telling(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
    def read(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        for listener in _PATCHES[name].users:
            listener(tensor)
        return method(tensor, *args, **kwargs)

    return read


_PATCHES = {name: SharedPatch[Listener](name, partial(_telling, name)) for name in METHODS}


def start(listener: Listener) -> None:
    for patch in _PATCHES.values():
        patch.add(listener, torch.Tensor)


def stop(listener: Listener) -> None:
    for patch in _PATCHES.values():
        patch.remove(listener)
