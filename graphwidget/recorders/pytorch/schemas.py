"""What an op reads and writes, from its schema, and its arguments sorted accordingly."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import torch

from graphwidget.formats.pytorch.conventions import defaults_of, plain


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Their result has the elements of their first operand, each equally often.
REARRANGING = _names(
    """view _unsafe_view reshape _reshape_alias view_as flatten unflatten t t_ transpose transpose_
    permute movedim squeeze squeeze_ unsqueeze unsqueeze_ alias expand clone contiguous"""
)
# They replace `self` without reading it.
_OVERWRITING = _names(
    """copy_ fill_ zero_ normal_ uniform_ bernoulli_ random_ exponential_ geometric_ cauchy_
    log_normal_ _foreach_copy_ _foreach_zero_"""
)
# They update running statistics, though their schemas do not say so.
_NORMS = _names(
    """native_batch_norm cudnn_batch_norm miopen_batch_norm batch_norm instance_norm
    _batch_norm_impl_index batch_norm_update_stats batch_norm_gather_stats
    batch_norm_gather_stats_with_counts"""
)
_QUERIES = _names("dim size stride numel is_contiguous is_same_size")  # asked of subclasses
_SCALARS = (int, float, bool)
_PER_ELEMENT = ("_foreach_", "_amp_foreach_", "_fused_adam", "_fused_sgd", "_fused_adagrad")
_COLLECTIVES = ("c10d", "_c10d_functional")


@dataclass(frozen=True)
class Schema:
    op: str
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    per_element: bool = False
    collective: bool = False
    ignored: bool = False


@cache
def describe(func: Any) -> Schema:
    if not hasattr(func, "_schema"):  # a higher-order op, such as cond or flex_attention
        return Schema(func.name(), tuple(f"arg{i}" for i in range(64)), {})
    schema = func._schema
    namespace, _, op = schema.name.partition("::")
    arguments = schema.arguments
    written = {a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write}
    unread = {a.name for a in arguments if a.is_out}
    if torch.Tag.inplace_view in func.tags:
        written.clear()
    if op in _OVERWRITING:
        unread.add("self")
    if namespace == "c10d" and op.endswith("_"):
        written.add(arguments[0].name)
        if arguments[0].name.startswith("output") or op.startswith("recv"):
            unread.add(arguments[0].name)
    return Schema(
        op=op,
        arguments=tuple(a.name for a in arguments),
        defaults=defaults_of(schema),
        written=frozenset(written),
        unread=frozenset(unread),
        per_element=op.startswith(_PER_ELEMENT),
        collective=namespace in _COLLECTIVES and op != "wait_tensor",
        ignored=namespace in ("profiler", "prim") or op.startswith("sym_") or op in _QUERIES,
    )


class Operand(NamedTuple):
    name: str
    tensor: torch.Tensor
    read: bool
    written: bool


class Arguments(NamedTuple):
    operands: list[Operand]
    attrs: dict[str, Any]


def split_arguments(
    schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[Arguments]:
    """One entry for each node: a foreach op has one per list element, to keep flows apart."""
    given = dict(zip(schema.arguments, args, strict=False))
    given.update(kwargs)
    written = schema.written
    if schema.op in _NORMS and given.get("training", given.get("use_input_stats", True)):
        written = written | {"running_mean", "running_var"}
    if not schema.per_element:
        return [_sort(schema, given, written)]
    lists = {name: value for name, value in given.items() if isinstance(value, list | tuple)}
    count = max(map(len, lists.values()), default=0)
    # Such as found_inf: one flag that all the elements write.
    shared = {name: given.pop(name) for name in written if name in given and name not in lists}
    groups = [
        _sort(schema, given | {n: v[i] if v else None for n, v in lists.items()}, written)
        for i in range(count)
    ]
    if shared:
        groups.append(_sort(schema, {"self": lists.get("self"), **shared}, frozenset(shared)))
    return groups


def _sort(schema: Schema, given: dict[str, Any], written: frozenset[str]) -> Arguments:
    operands, attrs = [], {}
    for name, value in given.items():
        if isinstance(value, torch.Tensor):
            operands.append(Operand(name, value, name not in schema.unread, name in written))
        elif type(value) in _SCALARS:
            attrs[name] = value
        elif isinstance(value, (list, tuple)) and (tensors := tensors_in(value)):
            read, writes = name not in schema.unread, name in written
            operands += [Operand(name, tensor, read, writes) for tensor in tensors]
            if len(tensors) < len(value):  # x[:, rows] has [None, rows]
                attrs[name] = plain(value)
        elif value is not None:
            attrs[name] = plain(value)
    for name, default in schema.defaults.items():
        if name not in given:
            attrs[name] = default
    return Arguments(operands, attrs)


def tensors_in(value: Any) -> list[torch.Tensor]:
    """The tensors of an op's argument or result."""
    if isinstance(value, torch.Tensor):
        return [value]
    if isinstance(value, list | tuple):
        return [tensor for item in value if type(item) is not int for tensor in tensors_in(item)]
    return []
