"""Sees `Tensor.tolist`, which reads a host tensor's numbers and runs no op.

A function mode would see it too, but would take attention layers off their fused path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch


def start(note: Callable[[torch.Tensor], None]) -> None:
    if "tolist" not in vars(torch.Tensor):

        @functools.wraps(method := torch._C.TensorBase.tolist)
        def tolist(tensor: torch.Tensor) -> Any:
            note(tensor)
            return method(tensor)

        vars(tolist)["note"] = note
        torch.Tensor.tolist = tolist


def stop(note: Callable[[torch.Tensor], None]) -> None:
    if getattr(vars(torch.Tensor).get("tolist"), "note", None) == note:
        del torch.Tensor.tolist
