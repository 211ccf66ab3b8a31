"""Reads tensors without disturbing them, and without being recorded."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray

from graphwidget.formats.pytorch.conventions import numpy_holds

P = ParamSpec("P")
T = TypeVar("T")

# What PyTorch raises for a dtype, layout or device that lacks an op.
UNSUPPORTED = (RuntimeError, TypeError)
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_ADDRESS_SPACE: Any = ctypes.c_char * (sys.maxsize // 2)


def unobserved(work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Calls `work` so that its ops reach no mode, subclass or autocast.

    A context manager written in Python could be interrupted with the guards left on.
    """
    with (
        torch._C._DisableTorchDispatch(),
        torch._C._DisableAutocast(),
        torch._C.DisableTorchFunction(),
        torch._C._DisableFuncTorch(),
    ):
        return work(*args, **kwargs)


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is an ordinary tensor on the CPU, whose memory holds just its values."""
    return (
        type(tensor) in _PLAIN
        and tensor.is_cpu
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_neg())
        and has_memory(tensor)
    )


def has_memory(tensor: torch.Tensor) -> bool:
    """False for symbolic zeros, and where the storage was freed, as FSDP does."""
    try:
        return bool(tensor.data_ptr() > tensor.storage_offset() * tensor.itemsize)
    except RuntimeError:
        return False


def elements_of(tensor: torch.Tensor, dtype: type[np.generic]) -> NDArray[Any]:
    """The memory of a contiguous CPU tensor, which must outlive the array.

    `Tensor.numpy` is slower, and would leave the user's storage unable to resize.
    """
    count = tensor.nbytes // np.dtype(dtype).itemsize
    return np.frombuffer(_ADDRESS_SPACE.from_address(tensor.data_ptr()), dtype, count)


def readable(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor's data as a plain tensor outside autograd, or None if it has none."""
    if type(tensor) not in _PLAIN:
        tensor = getattr(tensor, "_local_tensor", tensor)  # this rank's shard of a DTensor
        if torch._C._dispatch_keys(tensor).has(torch._C.DispatchKey.Python):
            return None
    if tensor.is_meta:
        return None
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.is_nested:
        return tensor.contiguous().values()
    if tensor.is_quantized:
        return tensor.dequantize()
    if tensor.is_mkldnn:
        return tensor.to_dense()
    if tensor.layout is not torch.strided:
        return tensor
    if tensor.numel() and not has_memory(tensor):
        return None
    if tensor.is_conj() or tensor.is_neg():
        return _resolved(tensor)
    return tensor


def _resolved(tensor: torch.Tensor) -> torch.Tensor:
    """Lazy conjugation and negation are switched off inside a dispatch mode."""
    raw = tensor.new_empty(0).set_(
        tensor.untyped_storage(), tensor.storage_offset(), tensor.shape, tensor.stride()
    )
    raw = raw.conj_physical() if tensor.is_conj() else raw
    return raw.neg() if tensor.is_neg() else raw


def copy_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """A dense copy on the same device, or None if NumPy could not hold it."""
    if tensor.is_nested or (data := readable(tensor)) is None:
        return None
    if not numpy_holds(data.dtype):
        return None
    try:
        return data.clone() if data.layout is torch.strided else data.to_dense()
    except UNSUPPORTED:
        return None
