"""Sees the methods that hand out a tensor's numbers and run no op.

A function mode would see them too, but would take attention layers off their fused path.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch

METHODS = ("tolist", "__dlpack__")

Listener = Callable[[torch.Tensor], None]


def start(listener: Listener) -> None:
    for name in METHODS:
        if not hasattr(method := getattr(torch.Tensor, name), "listener"):
            setattr(torch.Tensor, name, _telling(listener, method))


def _telling(listener: Listener, method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def read(tensor: torch.Tensor, *args: Any, **kwargs: Any) -> Any:
        listener(tensor)
        return method(tensor, *args, **kwargs)

    vars(read)["listener"] = listener
    return read


def stop(listener: Listener) -> None:
    for name in METHODS:
        if getattr(read := getattr(torch.Tensor, name), "listener", None) == listener:
            if read.__wrapped__ is getattr(torch._C.TensorBase, name, None):
                delattr(torch.Tensor, name)
            else:
                setattr(torch.Tensor, name, read.__wrapped__)
