"""Rules for ops that read, make or rearrange a shape."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphwidget.formats.onnx.shapes import sizes
from graphwidget.formats.onnx.shapes.elementwise import broadcast, fitted, is_small
from graphwidget.formats.onnx.shapes.facts import (
    Call,
    NotKnownError,
    Outcome,
    Sizes,
    position,
    rule,
    size_or_unknown,
    unknowns,
)
from graphwidget.formats.onnx.shapes.sizes import Size, at_most, product, unknown
from graphwidget.graph.tensor_type import dtype_name


def _holding_the_same(call: Call, shape: Sizes) -> Outcome:
    values: Any = call.values(0)
    return values.reshape(shape) if values is not None and is_small(shape) else shape


@rule("Shape", "int64")
def _shape(call: Call) -> Outcome:
    if (shape := call.fact(0).shape) is None:
        return unknowns(1)
    if call.version >= 15:
        shape = shape[call.attr("start") : call.attr("end")]
    return np.array(shape, dtype=object)


@rule("Size", "int64")
def _size(call: Call) -> Outcome:
    shape = call.fact(0).shape
    return () if shape is None else np.array(product(shape), dtype=object)


@rule("Reshape")
def _reshape(call: Call) -> Outcome:
    source, wanted = call.fact(0).shape, call.items(1, "shape")
    shape: list[Size] = []
    for axis, item in enumerate(wanted):
        if item == 0 and not call.attr("allowzero"):
            shape.append(unknown() if source is None else source[axis])
        elif item is not None and at_most(0, item):
            shape.append(item)
        else:
            shape.append(-1)
    open_axes = [axis for axis, size in enumerate(shape) if size == -1]
    for axis in open_axes:
        solvable = source is not None and len(open_axes) == 1
        others = shape[:axis] + shape[axis + 1 :]
        shape[axis] = _leftover(list(source or ()), others) if solvable else unknown()
    return _holding_the_same(call, tuple(shape))


def _leftover(source: list[Size], taken: list[Size]) -> Size:
    divisors = []
    for size in taken:
        if size in source and size != 0:
            source.remove(size)
        else:
            divisors.append(size)
    total, divisor = product(source), product(divisors)
    if isinstance(divisor, int) and divisor > 0:
        return sizes.floor_divide(total, divisor)
    return size_or_unknown(sizes.exact_quotient(total, divisor))


@rule("Flatten")
def _flatten(call: Call) -> Outcome:
    if (shape := call.fact(0).shape) is None:
        return unknowns(2)
    axis = call.attr("axis", 1)
    return _holding_the_same(call, (product(shape[:axis]), product(shape[axis:])))


@rule("Unsqueeze")
def _unsqueeze(call: Call) -> Outcome:
    shape, axes = list(call.shape(0)), call.items(1, "axes")
    rank = len(shape) + len(axes)
    for axis in sorted(position(axis, rank) for axis in axes):
        shape.insert(axis, 1)
    return _holding_the_same(call, tuple(shape))


@rule("Squeeze")
def _squeeze(call: Call) -> Outcome:
    shape = call.shape(0)
    axes = {position(axis, len(shape)) for axis in call.items(1, "axes")}
    if not axes:
        if call.has(1) or not all(size == 1 or at_most(2, size) for size in shape):
            raise NotKnownError  # a symbolic size may be 1, and then it goes too
        axes = {axis for axis, size in enumerate(shape) if size == 1}
    return _holding_the_same(call, tuple(s for axis, s in enumerate(shape) if axis not in axes))


@rule("Transpose")
def _transpose(call: Call) -> Outcome:
    order = call.attr("perm")
    if order and call.fact(0).shape is None:
        return unknowns(len(order))
    shape, values = call.shape(0), call.values(0)
    if values is not None:
        return values.transpose(order or None)
    return tuple(shape[axis] for axis in order) if order else shape[::-1]


@rule("Expand")
def _expand(call: Call) -> Outcome:
    shape: Any = broadcast([call.shape(0), tuple(map(size_or_unknown, call.items(1)))])
    values = call.values(0)
    return np.broadcast_to(values, shape) if values is not None and is_small(shape) else shape


def _fill(call: Call) -> Any:
    return np.asarray(call.attr("value", np.float32(0)))


@rule("ConstantOfShape", lambda call: dtype_name(_fill(call).dtype))
def _constant_of_shape(call: Call) -> Outcome:
    shape: Any = tuple(map(size_or_unknown, call.items(0)))
    if not is_small(shape):
        return tuple(shape)
    return np.full(shape, fitted(_fill(call).item(), _fill(call).dtype.name), dtype=object)


@rule("Range")
def _range(call: Call) -> Outcome:
    ends = [None if call.values(slot) is None else call.items(slot)[0] for slot in range(3)]
    if any(end is None or (isinstance(end, float) and end % 1) for end in ends):
        return unknowns(1)
    whole: list[Any] = [int(end) if isinstance(end, float) else end for end in ends]
    start, limit, step = whole
    if not isinstance(step, int):
        return unknowns(1)
    span = limit - start if step > 0 else start - limit
    count = sizes.larger(sizes.ceil_divide(span, abs(step)), 0)
    if not (isinstance(count, int) and is_small((count,))):
        return (count,)
    dtype = call.fact(0).dtype
    return np.array([fitted(start + step * index, dtype) for index in range(count)], dtype=object)


@rule("Tile")
def _tile(call: Call) -> Outcome:
    pairs = zip(call.shape(0), call.items(1), strict=True)
    return tuple(size * size_or_unknown(count) for size, count in pairs)


@rule("Pad")
def _pad(call: Call) -> Outcome:
    shape = list(call.shape(0))
    if call.has(1) and call.values(1) is None:
        return unknowns(len(shape))
    pads = call.items(1, "pads")
    axes = call.items(3) if call.has(3) else range(len(shape))
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        axis = position(axis, len(shape))
        shape[axis] = unknown() if None in (before, after) else shape[axis] + before + after
    return tuple(shape)


@rule("DepthToSpace SpaceToDepth")
def _move_blocks(call: Call) -> Outcome:
    (batch, channels, *space), block = call.shape(0), call.attr("blocksize")
    if call.op == "DepthToSpace":
        return (batch, sizes.floor_divide(channels, block**2), *(size * block for size in space))
    return (batch, channels * block**2, *(sizes.floor_divide(size, block) for size in space))
