"""The output shapes of common ops, for files that carry none. What a rule cannot prove is None."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple, TypeAlias

Dims: TypeAlias = list[int | None]


class Site(NamedTuple):
    inputs: Sequence[Any]  # Dims, or None where the rank is unknown
    attrs: Mapping[str, Any]  # AttrValues
    constant: Callable[[int], Any]  # an operand's integers as a flat list, or None
    output_count: int

    def number(self, key: str) -> int:
        return int(self.attrs[key].i or self.attrs[key].b) if key in self.attrs else 0

    def numbers(self, key: str) -> list[int]:
        return list(self.attrs[key].list.i) if key in self.attrs else []

    def text(self, key: str) -> bytes:
        return bytes(self.attrs[key].s) if key in self.attrs else b""


# A rule raises one of these when something it needs is unknown or does not fit.
UNSETTLED = (TypeError, IndexError, ValueError, ZeroDivisionError)


def _broadcast(first: Dims, second: Dims) -> Dims:
    dims: Dims = []
    for pair in zip_longest(reversed(first), reversed(second), fillvalue=1):
        if len(stretched := set(pair) - {1, None}) > 1:
            raise ValueError
        dims.append(stretched.pop() if stretched else None if None in pair else 1)
    return dims[::-1]


def _matmul(site: Site) -> list[Dims]:
    a, b = (dims or [None, None] for dims in site.inputs[:2])
    return [[a[site.number("transpose_a")], b[1 - site.number("transpose_b")]]]


def _batch_matmul(site: Site) -> list[Dims]:
    a, b = site.inputs[:2]
    return [
        [*_broadcast(a[:-2], b[:-2]), a[site.number("adj_x") - 2], b[-1 - site.number("adj_y")]]
    ]


def _windowed(site: Site, window: Sequence[int | None], channels: int | None) -> list[Dims]:
    dims = list(site.inputs[0] or [None] * 4)
    first, channel_axis = (2, 1) if site.text("data_format") == b"NCHW" else (1, 3)
    strides, dilations = site.numbers("strides"), site.numbers("dilations") or [1] * 4
    if len(dims) != 4 or site.text("padding") not in (b"SAME", b"VALID"):
        raise ValueError
    for axis, size in enumerate(window, first):
        if site.text("padding") == b"SAME":
            size = 1
        known = dims[axis] is not None and size is not None
        reach = ((size or 1) - 1) * dilations[axis]
        dims[axis] = -(-(dims[axis] - reach) // strides[axis]) if known else None
    dims[channel_axis] = channels
    return [dims]


def _convolution(site: Site) -> list[Dims]:
    height, width, _, channels = site.inputs[1]
    return _windowed(site, (height, width), channels)


def _depthwise(site: Site) -> list[Dims]:
    height, width, channels, multiplier = site.inputs[1]
    return _windowed(site, (height, width), channels * multiplier)


def _pool(site: Site) -> list[Dims]:
    window, dims = site.numbers("ksize"), site.inputs[0]
    first, channel_axis = (2, 1) if site.text("data_format") == b"NCHW" else (1, 3)
    if window[channel_axis] != 1:
        raise ValueError
    return _windowed(site, window[first : first + 2], dims[channel_axis])


def _reshape(site: Site) -> list[Dims]:
    wanted, given = site.constant(1), site.inputs[0]
    if wanted is None:
        (rank,) = site.inputs[1]
        return [[None] * min(rank, 1_000)]
    rest = None
    if -1 in wanted and given is not None and None not in given:
        rest = math.prod(given) // -math.prod(wanted)
    return [[rest if size == -1 else size for size in wanted]]


def _reduce(site: Site) -> list[Dims]:
    dims = site.inputs[0]
    axes = {range(len(dims))[axis] for axis in site.constant(1)}
    if site.number("keep_dims"):
        return [[1 if axis in axes else size for axis, size in enumerate(dims)]]
    return [[size for axis, size in enumerate(dims) if axis not in axes]]


def _squeeze(site: Site) -> list[Dims]:
    dims = site.inputs[0]
    axes = {range(len(dims))[axis] for axis in site.numbers("squeeze_dims")}
    if not axes and None in dims:
        raise ValueError
    return [[size for axis, size in enumerate(dims) if (axis not in axes if axes else size != 1)]]


def _inserted(dims: Dims, axis: int, size: int) -> list[Dims]:
    axis = range(len(dims) + 1)[axis]
    return [[*dims[:axis], size, *dims[axis:]]]


def _concat(site: Site) -> list[Dims]:
    parts = site.inputs[:-1]
    (axis,) = site.constant(len(parts))
    columns = list(zip(*parts, strict=True))
    dims: Dims = [next((size for size in sizes if size is not None), None) for sizes in columns]
    dims[axis] = None if None in columns[axis] else sum(columns[axis])
    return [dims]


def _split(site: Site) -> list[Dims]:
    (axis,), dims = site.constant(0), list(site.inputs[1])
    dims[axis] = dims[axis] and dims[axis] // site.output_count
    return [dims] * site.output_count


def _unpack(site: Site) -> list[Dims]:
    dims = list(site.inputs[0])
    del dims[site.number("axis")]
    return [dims] * site.output_count


def _pad(site: Site) -> list[Dims]:
    pads = site.constant(1)
    sides = zip(site.inputs[0], pads[::2], pads[1::2], strict=True)
    return [[None if size is None else size + before + after for size, before, after in sides]]


def _each(ops: str, rule: Callable[[Site], list[Dims]]) -> dict[str, Callable[[Site], list[Dims]]]:
    return dict.fromkeys(ops.split(), rule)


RULES: dict[str, Callable[[Site], list[Dims]]] = {
    **_each(
        """Identity ReadVariableOp StopGradient CheckNumerics Cast ZerosLike OnesLike BiasAdd Abs
        Neg Exp Log Log1p Sqrt Rsqrt Square Reciprocal Floor Ceil Round Sign Erf Sin Cos Tanh
        Sigmoid Relu Relu6 Elu Selu LeakyRelu Softplus Softmax LogSoftmax LogicalNot LRN ReluGrad
        FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3 FakeQuantWithMinMaxVars AddN""",
        lambda site: [site.inputs[0]],
    ),
    **_each(
        """Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Pow Maximum Minimum SquaredDifference
        Equal NotEqual Less LessEqual Greater GreaterEqual LogicalAnd LogicalOr""",
        lambda site: [_broadcast(*site.inputs)],
    ),
    **_each("Sum Mean Max Min Prod All Any ArgMax ArgMin", _reduce),
    **_each("BatchMatMul BatchMatMulV2 BatchMatMulV3", _batch_matmul),
    **_each("MaxPool AvgPool", _pool),
    **_each("Pad PadV2 MirrorPad", _pad),
    **_each("Fill RandomUniform RandomStandardNormal TruncatedNormal", lambda s: [s.constant(0)]),
    "MatMul": _matmul,
    "Conv2D": _convolution,
    "DepthwiseConv2dNative": _depthwise,
    "Reshape": _reshape,
    "Squeeze": _squeeze,
    "ConcatV2": _concat,
    "Split": _split,
    "Unpack": _unpack,
    "Pack": lambda site: _inserted(site.inputs[0], site.number("axis"), len(site.inputs)),
    "ExpandDims": lambda site: _inserted(site.inputs[0], site.constant(1)[0], 1),
    "Transpose": lambda site: [[site.inputs[0][axis] for axis in site.constant(1)]],
    "Shape": lambda site: [[None if site.inputs[0] is None else len(site.inputs[0])]],
    "Switch": lambda site: [site.inputs[0]] * 2,
}
