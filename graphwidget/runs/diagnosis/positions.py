"""Maps positions in an op's result back to positions in an operand."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphwidget.runs.diagnosis.evidence import Evidence, Op, Positions
from graphwidget.runs.diagnosis.moved_positions import moved_from
from graphwidget.runs.diagnosis.op_families import ADDEND, ELEMENTWISE, Family

_Shape = tuple[int, ...]
_ROW_NORMS = ("layernorm", "rmsnorm")


def sources_of(evidence: Evidence, op: Op, position: int, wanted: Positions) -> Positions | None:
    """The elements of one operand that the wanted results depend on; None if that is unknown."""
    shape = evidence.shape(op.operands[position])
    if shape is None:
        return None
    try:
        found = _sources(evidence, op, position, wanted, shape)
        return None if found is None else np.broadcast_to(found, shape)
    except (ValueError, IndexError, KeyError, TypeError):
        return None  # a variant of the op, or another framework's op of the same name


def _sources(
    evidence: Evidence, op: Op, position: int, wanted: Positions, shape: _Shape
) -> Positions | None:
    if op.family in ELEMENTWISE or position == ADDEND.get(op.key):
        return _unbroadcast(wanted & chosen(evidence, op, position), shape)
    if op.family is Family.RESHAPE:
        return wanted.reshape(shape)
    if op.family is Family.MOVE:
        return moved_from(evidence, op, position, wanted, shape)
    if op.family is Family.MATMUL:
        return _factor(evidence, op, position, wanted)
    if position > 0 or (op.slot > 0 and op.family is not Family.EXTREME):
        return None
    if op.family is Family.OVERWRITE:
        return None if evidence.operand_name(op, 0) == "written" else wanted
    if op.family is Family.SOFTMAX:
        return np.asarray(wanted.any(axis=softmax_axis(evidence, op), keepdims=True))
    if op.family is Family.NORMALISE and any(name in op.key for name in _ROW_NORMS):
        attrs = evidence.attrs(op.node)
        rank = len(attrs.get("normalized_shape", ())) or -attrs.get("axis", -1) % len(shape)
        return np.asarray(wanted.any(axis=tuple(range(-rank, 0)), keepdims=True)) if rank else None
    if op.family in (Family.REDUCE, Family.EXTREME):
        axes = reduced_axes(evidence, op, len(shape))
        return wanted.reshape([1 if axis in axes else size for axis, size in enumerate(shape)])
    if op.key in ("nlllossforward", "nllloss2dforward", "negativeloglikelihoodloss"):
        return _targets(evidence, op, wanted, shape)
    return None


def _unbroadcast(wanted: Any, shape: _Shape) -> Positions:
    wanted = np.asarray(wanted)
    padded = (1,) * (wanted.ndim - len(shape)) + shape
    axes = tuple(axis for axis, size in enumerate(padded) if size == 1)
    return np.asarray(wanted.any(axis=axes, keepdims=True) if axes else wanted).reshape(shape)


def chosen(evidence: Evidence, op: Op, position: int) -> Any:
    """Where a choice takes this operand: True where that is unknown, or there is no choice."""
    if op.family is not Family.CHOOSE:
        return True
    filling = op.key == "maskedfill"
    condition = evidence.value(op.operands[1 if filling else 0]) if op.operands[1:] else None
    if condition is None or (not filling and len(op.operands) < 3):
        return True
    if op.key == "selectn":
        return condition == position - 1
    return condition.astype(bool) == (position == (2 if filling else 1))


def softmax_axis(evidence: Evidence, op: Op) -> int:
    attrs = evidence.attrs(op.node)
    axis = attrs.get("dim", attrs.get("axis"))
    return -1 if axis is None else int(np.ravel(axis)[0])


def reduced_axes(evidence: Evidence, op: Op, rank: int) -> set[int]:
    attrs = evidence.attrs(op.node)
    axes = next((attrs[key] for key in ("dim", "axes", "axis") if key in attrs), None)
    if axes is None and len(op.operands) > 1 and op.operands[1] >= 0:
        axes = evidence.value(op.operands[1])
    if axes is None or not np.size(axes):
        return set(range(rank))
    return {int(axis) % max(rank, 1) for axis in np.ravel(axes)}


def _factor(evidence: Evidence, op: Op, position: int, wanted: Positions) -> Positions | None:
    attrs = evidence.attrs(op.node)
    transposed = any(value for key, value in attrs.items() if key.lower().startswith("trans"))
    shapes = [evidence.shape(tensor) for tensor in op.operands if tensor >= 0]
    plain = op.key in ("mm", "bmm", "addmm", "baddbmm", "matmul", "gemm", "batchmatmul")
    first = 1 if ADDEND.get(op.key) == 0 else 0
    shape = shapes[position]
    if transposed or not plain or shape is None:
        return None
    if any(len(factor or ()) < 2 for factor in shapes[first : first + 2]):
        return None
    if position == first:
        return _unbroadcast(wanted.any(axis=-1, keepdims=True), (*shape[:-1], 1))
    return _unbroadcast(wanted.any(axis=-2, keepdims=True), (*shape[:-2], 1, shape[-1]))


def _targets(evidence: Evidence, op: Op, wanted: Positions, shape: _Shape) -> Positions | None:
    """A likelihood loss reads one class per sample, and none for an ignored target."""
    targets = evidence.value(op.operands[1])
    if targets is None or len(shape) < 2 or not math.prod(shape):
        return None
    counted = (targets != evidence.attrs(op.node).get("ignore_index", -100)) & wanted
    found = np.zeros(shape, dtype=bool)
    np.put_along_axis(found, np.where(counted, targets, 0)[:, None], counted[:, None], axis=1)
    return found
