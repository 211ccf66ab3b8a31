"""Ascend's formats, which cut channels into blocks of C0 and matrices into 16 x C0 fractals."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from graphwidget.devices.shape import Block, DeviceShape
from graphwidget.devices.sizes import ceil_div, known, product, round_up
from graphwidget.devices.strided import dense_shape
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Dim, Shape, dtype_bits

PLAIN_FORMATS = ("ND", "NCHW", "NHWC", "HWCN", "CHWN", "NCDHW", "NDHWC", "DHWCN", "DHWNC")
FORMATS = (
    "NC1HWC0",
    "NC1HWC0_C04",
    "NDC1HWC0",
    "FRACTAL_Z",
    "FRACTAL_Z_3D",
    "FRACTAL_Z_C04",
    "FRACTAL_NZ",
    *(f"FRACTAL_NZ_C0_{size}" for size in (2, 4, 8, 16, 32)),
    *PLAIN_FORMATS,
)
_ROWS = 16


def ascend_shape(
    layout: str,
    shape: Shape,
    dtype: str | None,
    *,
    origin_format: str = "NCHW",
    groups: int = 1,
    c0: int | None = None,
) -> DeviceShape:
    """A tensor whose rank the format does not cover stays as it is, in ND."""
    _check_options(origin_format, groups, c0)
    bits, groups, c0 = dtype_bits(dtype), int(groups), None if c0 is None else int(c0)
    if layout.startswith("FRACTAL_NZ_C0_"):
        c0 = int(layout.rpartition("_")[2])
    elif layout == "NC1HWC0_C04":
        c0 = 4
    elif c0 is None and bits:
        c0 = 256 // bits if bits <= 8 and dtype != "bool" else 16
    if layout == "ND" or not shape:
        return dense_shape(shape, dtype, layout="ND")
    if c0 is None:
        return DeviceShape(dtype, shape, None, layout)
    if layout.startswith("FRACTAL_NZ"):
        return _fractal_nz(layout, shape, dtype, c0)
    if layout == "FRACTAL_Z" and len(shape) == 2:
        blocks = (_rows((1,), shape[1]), _lanes((0,), shape[0], c0))
        dims = (ceil_div(shape[0], c0), ceil_div(shape[1], _ROWS), _ROWS, c0)
        return DeviceShape(dtype, shape, dims, layout, blocks=blocks)

    if origin_format in ("ND", "NCHW"):  # the default also serves volumes
        origin_format = "NCDHW" if len(shape) == 5 else "NCHW"
    flat_only = layout.startswith("NC1HWC0") or layout == "FRACTAL_Z_C04"
    if len(shape) != len(origin_format) or (flat_only and len(shape) != 4):
        return dense_shape(shape, dtype, layout="ND")
    axis = {letter: number for number, letter in enumerate(origin_format)}
    if layout in PLAIN_FORMATS:
        if len(layout) != len(shape):
            return dense_shape(shape, dtype, layout="ND")
        return dense_shape(shape, dtype, [axis[letter] for letter in layout], layout)
    size = {"D": 1, **{letter: known(shape[number]) for letter, number in axis.items()}}
    if layout.startswith("FRACTAL_Z"):
        weights, padding = _fractal_z(layout, size, axis, c0, groups)
        return DeviceShape(dtype, shape, weights, layout, blocks=padding)
    depth = (size["D"],) if layout == "NDC1HWC0" else ()
    image = (size["N"], *depth, ceil_div(size["C"], c0), size["H"], size["W"], c0)
    return DeviceShape(dtype, shape, image, layout, blocks=(_lanes((axis["C"],), size["C"], c0),))


def _check_options(origin_format: str, groups: int, c0: int | None) -> None:
    if origin_format not in PLAIN_FORMATS:
        raise InvalidArgumentError(
            f"origin_format is {origin_format!r}; expected one of {', '.join(PLAIN_FORMATS)}."
        )
    for name, count in (("groups", groups), ("c0", 1 if c0 is None else c0)):
        if not isinstance(count, int | np.integer) or count < 1:
            raise InvalidArgumentError(f"{name} is {count!r}; expected an int of 1 or more.")


def _rows(axes: tuple[int, ...], size: Dim) -> Block:
    return Block.of(axes, size, _ROWS, f"fractals of {_ROWS} rows")


def _lanes(axes: tuple[int, ...], size: Dim, c0: int) -> Block:
    return Block.of(axes, size, c0, f"blocks of C0 = {c0}")


def _fractal_nz(layout: str, shape: Shape, dtype: str | None, c0: int) -> DeviceShape:
    rank = len(shape)
    if rank == 1:
        rows, lanes = _rows((0,), shape[0]), _lanes((), 1, c0)
    else:
        rows, lanes = _rows((rank - 2,), shape[-2]), _lanes((rank - 1,), shape[-1], c0)
    fractals = (ceil_div(lanes.size, c0), ceil_div(rows.size, _ROWS))
    dims = (*map(known, shape[:-2]), *fractals, _ROWS, c0)
    return DeviceShape(dtype, shape, dims, layout, blocks=(rows, lanes))


def _fractal_z(
    layout: str, size: Mapping[str, int | None], axis: Mapping[str, int], c0: int, groups: int
) -> tuple[Shape, tuple[Block, ...]]:
    filters, channels = size["N"], size["C"]
    window = product((size["D"], size["H"], size["W"]))
    rows, lanes = _rows((axis["N"],), filters), _lanes((axis["C"],), channels, c0)
    outer, inner = product((ceil_div(channels, c0), window)), ceil_div(filters, _ROWS)
    if layout == "FRACTAL_Z_C04":
        if channels is not None and channels > 4:
            raise InvalidArgumentError(
                f"FRACTAL_Z_C04 holds at most 4 input channels, not {channels}. Use FRACTAL_Z."
            )
        outer = ceil_div(product((4, window)), c0)
        spatial = (axis["H"], axis["W"])
        windows = Block.of(spatial, window, c0 // math.gcd(c0, 4), lanes.cause)
        blocks = (windows, rows, Block.of((axis["C"],), channels, 4, "blocks of 4 channels"))
        return (outer, inner, _ROWS, c0), blocks
    if groups > 1 and channels and filters is not None and filters >= groups:
        # Groups are merged along a diagonal until both sides fill whole fractals.
        each = filters // groups
        whole = math.lcm(c0 // math.gcd(channels, c0), _ROWS // math.gcd(each, _ROWS))
        merged = min(groups, whole)
        runs, width = -(-groups // merged), round_up(channels * merged, c0)
        outer, inner = product((runs, ceil_div(width, c0), window)), ceil_div(each * merged, _ROWS)
        rows = rows._replace(padded=product((runs, inner, _ROWS)))
        lanes = lanes._replace(padded=width, cause=f"{merged} merged groups in {lanes.cause}")
    return (outer, inner, _ROWS, c0), (rows, lanes)
