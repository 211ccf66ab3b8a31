"""What each op's inputs and outputs are called, how many there are, and their dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from graphwidget.formats.tensorflow.tensors import dtype_of
from graphwidget.graph import limits

MAX_LIST_LENGTH = 100_000  # tensors in one input or output of an op


class Argument(NamedTuple):
    name: str
    dtype: str  # a fixed one, or else
    type_attr: str  # the attribute that gives it
    length_attr: str  # for a list: the attribute that gives its length, or its dtypes


class OpDefinition(NamedTuple):
    inputs: tuple[Argument, ...]
    outputs: tuple[Argument, ...]
    attrs: tuple[str, ...]
    defaults: Mapping[str, str]  # of the attributes that arguments use; SavedModels leave them out

    def dtypes(self, argument: Argument, attrs: Mapping[str, Any]) -> list[str | None] | None:
        """One for each tensor of the argument; None if the attributes leave its length open."""
        dtype = argument.dtype or None
        if key := argument.type_attr:
            dtype = dtype_of(attrs[key].type) if key in attrs else self.defaults.get(key)
        if not (key := argument.length_attr):
            return [dtype]
        if key in attrs and attrs[key].HasField("list"):
            unread = attrs[key].list.ByteSize() and not attrs[key].list.type
            return None if unread else list(map(dtype_of, attrs[key].list.type))
        if key in attrs and attrs[key].HasField("i"):
            length = attrs[key].i
        elif key not in attrs and self.defaults.get(key, "").isdigit():
            length = int(self.defaults[key])
        else:
            return None
        limits.check_limit("The length of an op's list of tensors", length, MAX_LIST_LENGTH)
        return [dtype] * length


def _argument(proto: Any) -> Argument:
    length_attr = proto.number_attr or proto.type_list_attr
    return Argument(proto.name, dtype_of(proto.type) or "", proto.type_attr, length_attr)


def from_op_def(proto: Any) -> OpDefinition:
    inputs, outputs = (tuple(map(_argument, side)) for side in (proto.input_arg, proto.output_arg))
    used = {key for argument in inputs + outputs for key in argument[2:]}
    defaults = {}
    for attr in proto.attr:
        if attr.name in used and attr.HasField("default_value"):
            default = attr.default_value
            defaults[attr.name] = dtype_of(default.type) or str(default.i or len(default.list.type))
    return OpDefinition(inputs, outputs, tuple(attr.name for attr in proto.attr), defaults)


def table_entry(proto: Any) -> str:
    """`inputs|outputs|attributes`, with `name:dtype:type attribute:length attribute` arguments."""
    inputs, outputs, attrs, defaults = from_op_def(proto)
    parts = [
        [":".join((name, "", "", length)).rstrip(":") for name, _, _, length in inputs],
        [":".join(argument).rstrip(":") for argument in outputs],
        [f"{key}={defaults[key]}" if key in defaults else key for key in attrs],
    ]
    return "|".join(map(" ".join, parts))


def _from_table_entry(entry: str) -> OpDefinition:
    inputs, outputs, attrs = (part.split() for part in entry.split("|"))
    sides = [
        tuple(Argument(*f"{text}:::".split(":")[:4]) for text in side) for side in (inputs, outputs)
    ]
    pairs = [attr.partition("=")[::2] for attr in attrs]
    defaults = {key: default for key, default in pairs if default}
    return OpDefinition(sides[0], sides[1], tuple(key for key, _ in pairs), defaults)


@cache
def _table() -> dict[str, str]:
    lines = Path(__file__).with_name("op_table.txt").read_text("utf-8").splitlines()[1:]
    return dict(line.partition("|")[::2] for line in lines)


class OpDefinitions(dict[str, OpDefinition | None]):
    """By op type: the definition in the file, or else in our table, or else None."""

    def __init__(self, op_defs: Iterable[Any]) -> None:
        super().__init__()
        self._own = {proto.name: proto for proto in op_defs}

    def __missing__(self, op: str) -> OpDefinition | None:
        if op in self._own:
            self[op] = from_op_def(self._own[op])
        else:
            self[op] = _from_table_entry(entry) if (entry := _table().get(op)) else None
        return self[op]
