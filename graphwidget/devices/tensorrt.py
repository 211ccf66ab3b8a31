"""TensorRT's vectorised formats, of a logical [..., C, H, W] or [..., C, D, H, W]."""

from __future__ import annotations

from graphwidget.devices.shape import Block, DeviceShape
from graphwidget.devices.sizes import ceil_div, known
from graphwidget.devices.strided import dense_shape
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Shape, dtype_bits

# The channels in a vector.
_PLANAR = {"CHW2": 2, "CHW4": 4, "CHW16": 16, "CHW32": 32, "CDHW32": 32}
_CHANNELS_LAST = {"HWC": 1, "HWC8": 8, "HWC16": 16, "DHWC": 1, "DHWC8": 8}
FORMATS = ("LINEAR", *_PLANAR, *_CHANNELS_LAST, "DLA_LINEAR", "DLA_HWC4")
_DLA_ROW_BYTES = 64


def tensorrt_shape(
    layout: str, shape: Shape, dtype: str | None, *, row_bytes: int = _DLA_ROW_BYTES
) -> DeviceShape:
    """`row_bytes` is DLA_HWC4's row alignment: 64 on Orin, 32 on Xavier."""
    if layout == "LINEAR":
        return dense_shape(shape, dtype, layout=layout)
    spatial = 3 if "DHW" in layout else 2
    axis = len(shape) - spatial - 1
    if axis < 0:
        raise InvalidArgumentError(
            f"{layout} needs a rank of at least {spatial + 1}, and {shape} has {len(shape)}. "
            "Use tensorrt:LINEAR."
        )
    if layout.startswith("DLA"):
        return _dla_shape(layout, shape, dtype, row_bytes)
    dims = tuple(map(known, shape))
    step = _PLANAR.get(layout) or _CHANNELS_LAST[layout]
    block = Block.of((axis,), dims[axis], step, f"vectors of {step} channels")
    if layout in _PLANAR:
        stored = (*dims[:axis], ceil_div(dims[axis], step), *dims[axis + 1 :], step)
    else:
        stored = (*dims[:axis], *dims[axis + 1 :], block.padded)
    return DeviceShape(dtype, shape, stored, layout, blocks=(block,) if step > 1 else ())


def _dla_shape(layout: str, shape: Shape, dtype: str | None, row_bytes: int) -> DeviceShape:
    if row_bytes not in (32, 64):
        raise InvalidArgumentError(f"row_bytes is {row_bytes!r}; expected 32 or 64.")
    *batch, channels, height, width = map(known, shape)
    bits, last = dtype_bits(dtype), len(shape) - 1
    if bits is None or (layout == "DLA_HWC4" and channels is None):
        return DeviceShape(dtype, shape, (None,) * len(shape), layout)
    if layout == "DLA_LINEAR":
        row = Block.of((last,), width, _DLA_ROW_BYTES * 8 // bits, "rows of 64 bytes")
        dims = (*batch, channels, height, row.padded)
        return DeviceShape(dtype, shape, dims, layout, blocks=(row,))
    if channels not in (1, 3, 4):
        raise InvalidArgumentError(
            f"DLA_HWC4 holds 1, 3 or 4 channels, and {shape} has {channels}. Use DLA_LINEAR."
        )
    step = 1 if channels == 1 else 4
    pixel = Block.of((last - 2,), channels, step, f"pixels of {step} channels")
    per_row = max(row_bytes * 8 // (step * bits), 1)
    row = Block.of((last,), width, per_row, f"rows of {row_bytes} bytes")
    dims = (*batch, height, row.padded, step)
    return DeviceShape(dtype, shape, dims, layout, blocks=(row, pixel))
