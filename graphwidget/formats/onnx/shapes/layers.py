"""Rules for products, convolutions, pooling, resizing and other whole layers."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from operator import index
from typing import Any

import numpy as np

from graphwidget.formats.onnx.shapes.elementwise import broadcast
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
from graphwidget.formats.onnx.shapes.sizes import Size, ceil_divide, floor_divide, unknown

_RUNTIME = "com.microsoft"  # what ONNX Runtime's optimiser and quantiser write


@rule("MatMul")
@rule("MatMulInteger", "int32")
@rule("QLinearMatMul", 7)
@rule("DynamicQuantizeMatMul FusedMatMul", domain=_RUNTIME)
@rule("MatMulIntegerToFloat", 2, domain=_RUNTIME)
def _matmul(call: Call) -> Outcome:
    a, b = call.shape(0), call.shape(3 if call.op == "QLinearMatMul" else 1)
    if call.op == "FusedMatMul":
        if call.attr("transBatchA") or call.attr("transBatchB"):
            raise NotKnownError
        a = (*a[:-2], *a[-2:][::-1]) if call.attr("transA") else a
        b = (*b[:-2], *b[-2:][::-1]) if call.attr("transB") else b
    return (*broadcast([a[:-2], b[:-2]]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


@rule("MatMulNBits", domain=_RUNTIME)
def _packed_matmul(call: Call) -> Outcome:
    return (*call.shape(0)[:-1], call.attr("N"))


@rule("Gemm")
@rule("FusedGemm", domain=_RUNTIME)
def _gemm(call: Call) -> Outcome:
    matrices_only = call.version <= 24
    a = unknowns(2) if matrices_only and call.fact(0).shape is None else call.shape(0)
    b = call.fact(1).shape or unknowns(2)
    rows = a[::-1][:-1] if call.attr("transA") else a[:-1]
    if len(b) != 2 or (len(a) != 2 and call.attr("transA")):
        raise NotKnownError
    return (*rows, b[0 if call.attr("transB") else 1])


def _windows(call: Call, space: Sizes, kernel: Sequence[Size]) -> Iterator[tuple[Any, ...]]:
    """Per spatial axis: the size, the kernel's reach, the stride, and the padding at each end."""
    count = len(space)
    valid = call.attr("auto_pad") == "VALID"
    pads = (not valid and call.attr("pads")) or [0] * 2 * count
    # Text or a list in place of a number would be repeated, not multiplied.
    dilations = map(index, call.attr("dilations") or [1] * count)
    reaches = [(size - 1) * step + 1 for size, step in zip(kernel, dilations, strict=True)]
    strides = map(index, call.attr("strides") or [1] * count)
    return zip(space, reaches, strides, pads[:count], pads[count:], strict=True)


def _pads_to_same(call: Call) -> bool:
    return call.attr("auto_pad") in ("SAME_UPPER", "SAME_LOWER")


def _slide(call: Call, space: Sizes, kernel: Sequence[Size]) -> Iterator[Size]:
    for size, reach, stride, before, after in _windows(call, space, kernel):
        span = size + before + after - reach
        if _pads_to_same(call):
            yield ceil_divide(size, stride)
        elif not call.attr("ceil_mode"):
            yield floor_divide(span + stride, stride)
        elif reach - after >= stride:
            yield ceil_divide(span + stride, stride)
        elif isinstance(size, int):  # a window may not start in the padding at the end
            yield min(-(-span // stride) + 1, -(-(size + before) // stride))
        else:
            yield unknown()


@rule("Conv")
@rule("ConvInteger", "int32")
@rule("QLinearConv", 7)
@rule("FusedConv", domain=_RUNTIME)
def _conv(call: Call) -> Outcome:
    weight = call.shape(3 if call.op == "QLinearConv" else 1)
    x = call.fact(0).shape or unknowns(len(weight))
    return (x[0], weight[0], *_slide(call, x[2:], weight[2:]))


@rule("ConvTranspose")
def _conv_transpose(call: Call) -> Outcome:
    weight = call.shape(1)
    x = call.fact(0).shape or unknowns(len(weight))
    extras = call.attr("output_padding") or [0] * len(x[2:])
    space = call.attr("output_shape", [])[-len(extras) :] or [
        (size * stride if not extra and reach >= stride else unknown())
        if _pads_to_same(call)
        else (size - 1) * stride + extra + reach - before - after
        for (size, reach, stride, before, after), extra in zip(
            _windows(call, x[2:], weight[2:]), extras, strict=True
        )
    ]
    return (x[0], weight[1] * index(call.attr("group", 1)), *space)


@rule("MaxPool AveragePool LpPool", 0, "int64")
def _pool(call: Call) -> Outcome:
    x = call.shape(0)
    return [(*x[:2], *_slide(call, x[2:], call.attr("kernel_shape")))] * 2


@rule("GlobalAveragePool GlobalMaxPool GlobalLpPool")
def _global_pool(call: Call) -> Outcome:
    x = call.shape(0)
    return (*x[:2], *[1] * len(x[2:]))


@rule("Resize Upsample")
def _resize(call: Call) -> Outcome:
    shape = list(call.shape(0))
    axes = [position(axis, len(shape)) for axis in call.attr("axes") or range(len(shape))]
    slot = 3 if call.has(3) else 2 if call.has(2) else 1
    exact = call.attr("keep_aspect_ratio_policy", "stretch") == "stretch" and (
        slot == 3 or call.attr("coordinate_transformation_mode") != "tf_crop_and_resize"
    )
    known = exact and (not call.has(slot) or call.values(slot) is not None)
    given = call.items(slot, "scales") if known else [None] * len(axes)
    for axis, item in zip(axes, given, strict=True):
        shape[axis] = size_or_unknown(item) if slot == 3 else _scaled(shape[axis], item)
    return tuple(shape)


def _scaled(size: Size, scale: Any) -> Size:
    if not isinstance(scale, float):
        return unknown()
    if isinstance(size, int):
        return int(np.float32(size) * np.float32(scale))
    times, parts = scale.as_integer_ratio()  # other ratios depend on rounding
    return floor_divide(size * times, parts) if parts <= 64 else unknown()


@rule("LayerNormalization SimplifiedLayerNormalization", 0, "float32")
def _layer_norm(call: Call) -> Outcome:
    x = call.shape(0)
    axis = call.axis(len(x), -1)
    return [x, *[(*x[:axis], *[1] * (len(x) - axis))] * 2]


@rule("BatchNormalization", 0, 3)
def _batch_norm(call: Call) -> Outcome:
    return [call.shape(0), *[call.fact(3).shape] * 4]


@rule(
    "SkipLayerNormalization SkipSimplifiedLayerNormalization",
    0,
    "float32",
    "float32",
    0,
    domain=_RUNTIME,
)
def _skip_layer_norm(call: Call) -> Outcome:
    return [call.shape(0), None, None, call.shape(0)]


@rule("EmbedLayerNormalization", 2, "int32", 2, domain=_RUNTIME)
def _embed_layer_norm(call: Call) -> Outcome:
    embedded = (*call.shape(0), call.shape(2)[1])
    return [embedded, embedded[:1], embedded]


@rule("Attention", domain=_RUNTIME)
def _fused_attention(call: Call) -> Outcome:
    widths = call.attr("qkv_hidden_sizes")
    return (*call.shape(0)[:2], widths[2] if widths else floor_divide(call.shape(1)[1], 3))


@rule("Attention", 0, 1, 2, 0)
def _attention(call: Call) -> Outcome:
    query, key, value = (
        _by_head(call.shape(slot), call.attr("kv_num_heads" if slot else "q_num_heads"))
        for slot in range(3)
    )
    length = key[2] + (call.shape(4)[2] if call.has(4) else 0)
    result: Sizes = (*query[:3], value[3])
    if len(call.shape(0)) == 3:
        result = (query[0], query[2], query[1] * value[3])
    return [result, (*key[:2], length, key[3]), (*key[:2], length, value[3]), (*query[:3], length)]


def _by_head(shape: Sizes, heads: int) -> Sizes:
    return shape if len(shape) == 4 else (shape[0], heads, shape[1], floor_divide(shape[2], heads))


@rule("LSTM GRU RNN")
def _recurrent(call: Call) -> Outcome:
    first, second, _ = call.fact(0).shape or unknowns(3)
    directions = 2 if call.attr("direction") == "bidirectional" else 1
    hidden = call.attr("hidden_size") or call.shape(2)[2]
    if call.attr("layout"):
        return [(first, second, directions, hidden), *[(first, directions, hidden)] * 2]
    return [(first, directions, second, hidden), *[(directions, second, hidden)] * 2]


@rule("STFT")
def _stft(call: Call) -> Outcome:
    batch, length = call.shape(0)[:2]
    step = call.items(1)[0]
    frame = size_or_unknown(call.items(3)[0] if call.has(3) else call.shape(2)[0])
    frames = floor_divide(length - frame + step, step) if isinstance(step, int) else unknown()
    return (batch, frames, floor_divide(frame, 2) + 1 if call.attr("onesided", 1) else frame, 2)
