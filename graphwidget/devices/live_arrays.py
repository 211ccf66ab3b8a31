"""Where a NumPy, PyTorch or JAX array is now."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np

from graphwidget.devices.shape import DeviceShape
from graphwidget.devices.strided import dense_shape, strided_shape
from graphwidget.devices.xla_notation import XLA_NAMES, XlaShape
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import TensorType, checked_shape, dtype_name


def is_array(value: object) -> bool:
    return hasattr(value, "shape") and hasattr(value, "dtype")


def array_type(array: Any) -> TensorType:
    return TensorType(dtype_name(array.dtype), checked_shape(array.shape))


def live_shape(array: Any) -> DeviceShape:
    dtype, shape = array_type(array)
    torch, jax = sys.modules.get("torch"), sys.modules.get("jax")
    if shape is not None and isinstance(array, np.ndarray | np.generic):
        strides = [stride // max(array.itemsize, 1) for stride in array.strides]
        found = strided_shape(shape, dtype, strides, "cpu")
        return replace(found, element_bits=array.itemsize * 8)
    if shape is not None and torch and isinstance(array, torch.Tensor):
        if array.layout != torch.strided:
            raise InvalidArgumentError(
                f"A {array.layout} tensor has no single buffer. Pass its values(), or to_dense()."
            )
        return strided_shape(shape, dtype, array.stride(), str(array.device))
    if jax and isinstance(array, jax.Array) and not isinstance(array, jax.core.Tracer):
        return _jax_shape(array, dtype or "")
    return dense_shape(shape, dtype)


def _jax_shape(array: Any, dtype: str) -> DeviceShape:
    """Of one shard, if the array is spread over devices."""
    shape = tuple(array.sharding.shard_shape(array.shape))
    device = min(array.sharding.device_set, key=lambda device: device.id)
    if hasattr(array, "format"):
        layout = getattr(array.format, "layout", None)
    else:  # JAX 0.6
        layout = getattr(getattr(array, "layout", None), "device_local_layout", None)
    if layout is None or dtype not in XLA_NAMES:
        return replace(dense_shape(shape, dtype), device=device.platform)
    tiling = layout.tiling if hasattr(layout, "tiling") else layout._tiling
    found = XlaShape(
        dtype,
        shape,
        tuple(layout.major_to_minor[::-1]),
        tuple(tuple(step if step > 0 else None for step in tile) for tile in tiling or ()),
        getattr(layout, "sub_byte_element_size_in_bits", 0),
    )
    return replace(found.stored(basis="runtime"), device=device.platform)
