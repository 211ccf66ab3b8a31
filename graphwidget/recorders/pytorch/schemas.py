"""What an op reads and writes, from its schema, and its arguments sorted accordingly."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from graphwidget import ops
from graphwidget.formats.pytorch.conventions import defaults_of, plain
from graphwidget.ops import Family, Op, Role, Trait

LITERAL = "lift_fresh"  # how `torch.tensor` and `torch.from_numpy` show their results
BACKWARD_SEED = "ones_like"  # how `backward` makes the gradient of a loss
_SCALARS = (int, float, bool)
_ONLY_TENSORS = frozenset({torch.Tensor})


@dataclass(frozen=True, eq=False, slots=True)
class Schema:
    func: Any
    op: str
    meaning: Op
    arguments: tuple[str, ...]
    defaults: dict[str, Any]
    written: frozenset[str] = frozenset()
    unread: frozenset[str] = frozenset()
    ignored: bool = False
    # The rest repeat the meaning and the schema, whose own tests are too slow for every op.
    aliases: bool = False  # its result is its operand under another Python object
    keeps_elements: bool = False
    allocates: bool = False  # memory that holds no data yet
    collective: bool = False
    whole_layer: bool = False
    bounded: bool = False
    waits: bool = False  # for a functional collective
    unscales: bool = False  # and looks for infinities, for a GradScaler
    copies: bool = False  # it has `non_blocking`
    follows_mode: bool = False  # it may drop out, or update running statistics
    takes_tensor_lists: bool = False
    repeatable: bool = False  # its node follows from its arguments and its caller alone


_described: dict[int, Schema] = {}  # by id, since an op's own hash is slow


def describe(func: Any) -> Schema:
    if (found := _described.get(id(func))) is None:
        found = _described[id(func)] = _describe(func)
    return found


def _describe(func: Any) -> Schema:
    if not hasattr(func, "_schema"):  # a higher-order op, such as cond or flex_attention
        meaning = ops.find("aten", func.name(), "higher_order")
        return Schema(func, func.name(), meaning, tuple(f"arg{i}" for i in range(64)), {})
    schema = func._schema
    namespace, _, op = schema.name.partition("::")
    meaning = ops.find("aten", op, "" if namespace == "aten" else namespace)
    arguments = schema.arguments
    written = {a.name for a in arguments if a.alias_info is not None and a.alias_info.is_write}
    unread = {a.name for a in arguments if a.is_out}
    if torch.Tag.inplace_view in func.tags:
        written.clear()
    if "self" in written and (meaning.family is Family.FILL or meaning.role(0) is Role.TARGET):
        unread.add("self")
    if namespace == "c10d" and op.endswith("_"):
        written.add(arguments[0].name)
        if arguments[0].name.startswith("output") or meaning.operation == "receive":
            unread.add(arguments[0].name)
    aliases = meaning.operation == "stop_gradient" and meaning.has(Trait.VIEW | Trait.IN_PLACE)
    waits = meaning.has(Trait.AWAITS)
    special = (
        unread
        or waits
        or meaning.collective
        or meaning.has(Trait.PER_TENSOR)
        or op in (LITERAL, BACKWARD_SEED)
        or any(a.kwarg_only and "Tensor" in str(a.type) for a in arguments)
    )
    return Schema(
        func=func,
        op=op,
        meaning=meaning,
        arguments=tuple(a.name for a in arguments),
        defaults=defaults_of(schema),
        written=frozenset(written),
        unread=frozenset(unread),
        # Tensor subclasses are asked for their sizes through the dispatcher.
        ignored=namespace in ("profiler", "prim") or meaning.family is Family.SHAPE,
        aliases=aliases or meaning.has(Trait.WRAPS),
        keeps_elements=meaning.has(Trait.KEEPS_ELEMENTS) and not meaning.has(Trait.EFFECTS),
        allocates=meaning.family is Family.UNINITIALISED and meaning.operation != "grow",
        collective=meaning.collective,
        whole_layer=meaning.has(Trait.WHOLE_LAYER),
        bounded=meaning.has(Trait.BOUNDED),
        waits=waits,
        unscales=meaning.operation == "unscale_gradients",
        copies=any(argument.name == "non_blocking" for argument in arguments),
        follows_mode=meaning.has(Trait.DROPS_OUT | Trait.TRACKS_STATISTICS)
        or any(argument.name == "dropout_p" for argument in arguments),
        takes_tensor_lists=any(
            "List" in (kind := str(a.type)) and "Tensor" in kind for a in arguments
        ),
        repeatable=not special,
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
    training = given.get("training", given.get("use_input_stats", True))
    if training and schema.meaning.has(Trait.TRACKS_STATISTICS):
        written = written | {"running_mean", "running_var"}
    if not schema.meaning.has(Trait.PER_TENSOR):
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
    if isinstance(value, (list, tuple)):
        if _ONLY_TENSORS.issuperset(map(type, value)):
            return list(value)
        return [tensor for item in value if type(item) is not int for tensor in tensors_in(item)]
    return []
