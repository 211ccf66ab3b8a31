"""Where the elements came from, for ops that only move them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphwidget.runs.diagnosis.evidence import Evidence, Op, Positions

_Shape = tuple[int, ...]


def moved_from(
    evidence: Evidence, op: Op, position: int, wanted: Positions, shape: _Shape
) -> Positions | None:
    """Raises, or gives None, for a form of the op that it does not know."""
    attrs = evidence.attrs(op.node)
    axis = next((attrs[key] for key in ("dim", "axis", "dimension") if key in attrs), 0)
    if op.key in ("cat", "concat", "concatenate"):
        shapes = [evidence.shape(tensor) or () for tensor in op.operands[:position]]
        start = sum(other[axis] for other in shapes if len(other) == len(shape))
        return np.asarray(wanted[_along(axis, len(shape), slice(start, start + shape[axis]))])
    if op.key == "stack":
        return np.asarray(wanted.take(position, axis))
    if position > 0:
        return None
    if op.key in ("t", "transpose", "permute"):
        return wanted.transpose(np.argsort(_permutation(attrs, len(shape), op.key)))
    if op.key in ("expand", "broadcastto", "broadcastindim"):
        kept = attrs.get("broadcast_dimensions", range(wanted.ndim - len(shape), wanted.ndim))
        stay = {axis for axis, size in zip(kept, shape, strict=True) if size > 1}
        others = tuple(axis for axis in range(wanted.ndim) if axis not in stay)
        return np.asarray(wanted.any(axis=others)).reshape(shape)
    index = _index(evidence, op, axis, wanted.shape, shape)
    found = np.zeros(shape, dtype=bool)
    if index is None or found[index].shape != wanted.shape:
        return None
    if any(isinstance(part, np.ndarray) for part in index):
        np.logical_or.at(found, index, wanted)
    else:
        found[index] = wanted
    return found


def _along(axis: int, rank: int, part: Any) -> tuple[Any, ...]:
    return (slice(None),) * (axis + rank if axis < 0 else axis) + (part,)


def _permutation(attrs: Mapping[str, Any], rank: int, key: str) -> list[int]:
    order = list(range(rank))
    if "dim0" in attrs:
        first, second = attrs["dim0"], attrs["dim1"]
        order[first], order[second] = order[second], order[first]
        return order
    for name in ("dims", "perm", "permutation"):
        if name in attrs:
            return [order[axis] for axis in attrs[name]]
    if key != "t" and rank > 2:
        raise KeyError("perm")
    return order[::-1]


def _index(
    evidence: Evidence, op: Op, axis: int, result: _Shape, shape: _Shape
) -> tuple[Any, ...] | None:
    """A NumPy index that takes the result from the operand."""
    attrs, rank = evidence.attrs(op.node), len(shape)
    if op.key == "select":
        return _along(axis, rank, attrs["index"])
    if op.key == "unbind":
        return _along(axis, rank, op.slot)
    if op.key in ("split", "splitwithsizes", "unsafesplit", "chunk"):
        before = evidence.columns.outputs(op.node)[: op.slot]
        start = sum((evidence.shape(tensor) or ())[axis] for tensor in before)
        return _along(axis, rank, slice(start, start + result[axis]))
    if op.key == "slice" and "start_indices" in attrs:
        strides = attrs.get("strides") or [1] * rank
        return tuple(map(slice, attrs["start_indices"], attrs["limit_indices"], strides))
    if op.key == "slice" and len(op.operands) == 1:
        return _along(axis, rank, slice(attrs.get("start"), attrs.get("end"), attrs.get("step")))
    given: list[Any] = [evidence.value(tensor) for tensor in op.operands[1:] if tensor >= 0]
    if not given or any(value is None for value in given):
        return None
    if op.key == "slice":
        starts, ends = given[:2]
        axes, steps = [*given[2:], None, None][:2]
        index = [slice(None)] * rank
        for at, (start, end) in enumerate(zip(starts.tolist(), ends.tolist(), strict=True)):
            step = 1 if steps is None else int(steps[at])
            index[at if axes is None else axes[at]] = slice(start, end, step)
        return tuple(index)
    if op.key == "gatherelements" or (op.key == "gather" and "dim" in attrs):
        grid = list(np.indices(given[0].shape, sparse=True))
        grid[axis] = given[0]
        return tuple(grid)
    if op.key in ("embedding", "indexselect", "gather") and "dimension_numbers" not in attrs:
        return _along(axis, rank, given[0])
    if op.key == "index":
        parts = attrs.get("indices", given)
        return tuple([slice(None) if part is None else given.pop(0) for part in list(parts)])
    return None
