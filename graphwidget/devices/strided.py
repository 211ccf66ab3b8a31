"""Layouts without padding: the CPU's, and PyTorch's memory formats."""

from __future__ import annotations

from collections.abc import Sequence

from graphwidget.devices.shape import DeviceShape
from graphwidget.devices.sizes import dense_strides
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Shape

TORCH_FORMATS = ("channels_last", "channels_last_3d", "contiguous_format")
_ROW_MAJOR = "row-major"
_ORDER_NAMES = {(0, 2, 3, 1): "channels_last", (0, 2, 3, 4, 1): "channels_last_3d"}


def dense_shape(
    shape: Shape | None,
    dtype: str | None,
    order: Sequence[int] | None = None,
    layout: str = _ROW_MAJOR,
) -> DeviceShape:
    if shape is None:
        return DeviceShape(dtype, None, None, basis="logical")
    axes = range(len(shape)) if order is None else order
    return DeviceShape(
        dtype,
        shape,
        tuple(shape[axis] for axis in axes),
        layout,
        basis="logical" if order is None else "rule",
        strides=dense_strides(shape, axes),
    )


def torch_shape(layout: str, shape: Shape, dtype: str | None) -> DeviceShape:
    """`channels_last` also takes rank 5, as PyTorch's `channels_last_3d`."""
    if layout == "contiguous_format":
        return dense_shape(shape, dtype)
    if len(shape) not in ((4, 5) if layout == "channels_last" else (5,)):
        raise InvalidArgumentError(
            f"channels_last is for rank 4 and channels_last_3d for rank 5, and {shape} has rank "
            f"{len(shape)}. Use 'cpu' for it."
        )
    order = (0, *range(2, len(shape)), 1)
    return dense_shape(shape, dtype, order, _ORDER_NAMES[order])


def strided_shape(
    shape: Shape, dtype: str | None, strides: Sequence[int], device: str | None
) -> DeviceShape:
    """A tensor whose strides, in elements, a framework reported."""
    rank = len(shape)
    moving = [axis for axis in range(rank) if shape[axis] != 1]  # the others' strides mean nothing
    named = [(tuple(range(rank)), _ROW_MAJOR), *_ORDER_NAMES.items()]
    by_stride = sorted(range(rank), key=lambda axis: -abs(strides[axis]))
    order: Sequence[int] = range(rank) if 0 in strides else by_stride
    layout = "broadcast" if 0 in strides else "strided"
    for candidate, name in [*named, (tuple(by_stride), "permuted")]:
        dense = dense_strides(shape, candidate) if len(candidate) == rank else None
        if dense is not None and (0 in shape or all(dense[a] == strides[a] for a in moving)):
            order, layout = candidate, name
            break
    dims = tuple(shape[axis] for axis in order)
    return DeviceShape(
        dtype, shape, dims, layout, device=device, basis="runtime", strides=tuple(strides)
    )
