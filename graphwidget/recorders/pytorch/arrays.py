"""Reads tensors without disturbing them, and without being recorded."""

from __future__ import annotations

import torch

from graphwidget.formats.pytorch.conventions import numpy_holds

# What PyTorch raises for a dtype, layout or device that lacks an op.
UNSUPPORTED = (RuntimeError, TypeError)
_PLAIN = (torch.Tensor, torch.nn.Parameter)


class Unobserved:
    """Inside, our own ops reach no mode, subclass or autocast."""

    __slots__ = ("_guards",)

    def __enter__(self) -> None:
        self._guards = (
            torch._C._DisableTorchDispatch(),
            torch._C._DisableAutocast(),
            torch._C.DisableTorchFunction(),
            torch._C._DisableFuncTorch(),
        )
        for guard in self._guards:
            guard.__enter__()

    def __exit__(self, *_: object) -> None:
        for guard in reversed(self._guards):
            guard.__exit__(None, None, None)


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
    if not tensor.data_ptr() and tensor.numel():  # freed, as FSDP does, or symbolic zeros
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
