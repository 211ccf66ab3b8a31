"""Scopes from the `op_name` that JAX and TensorFlow attach to XLA's instructions."""

from __future__ import annotations

import re
from typing import NamedTuple

GRADIENTS = "gradients"
_CALLS = ("jit", "pjit", "pmap", "xla_pmap", "xla_computation")
_TRANSFORMS = "jvp|transpose|vmap|remat|checkpoint|custom_jvp|custom_vjp|shard_map|shmap|named"
_TOKEN = re.compile(rf"(?<![^/(])({'|'.join(_CALLS)}|{_TRANSFORMS})\(|[()/]|[^()/]+")
_PARAMETERS = re.compile(r"(?<=\w)\[.*", re.DOTALL)  # older JAX: `dot_general[precision=None]`
_OUTERMOST = re.compile(rf"(?:{'|'.join(_CALLS)})\([^()/]*+\)(?:/|$)(?:jit\(main\)(?:/|$))?")
_KEY = re.compile(r"\['([^']*)'\]|\[(-?[0-9]+)\]|\.?([^.\[\]]+)")
# What JAX adds for its own bookkeeping.
_NOISE = frozenset(("closed_call", "core_call", "checkpoint", "remat", "custom_jvp_call"))


class OpScope(NamedTuple):
    segments: tuple[str, ...]
    backward: bool = False
    leaf: str = ""  # the framework's op

    def path(self) -> str:
        return "/".join((GRADIENTS, *self.segments) if self.backward else self.segments)


def unwrap(name_stack: str) -> tuple[list[str], bool]:
    """`transpose(jvp(a))/jit(b)` is the scope a/b, in the backward pass."""
    pieces: list[str] = []
    opened: list[bool] = []  # whether each open parenthesis is a wrapper's
    backward = False
    for token in _TOKEN.finditer(name_stack):
        if token[1]:
            backward |= token[1] == "transpose"
            opened.append(True)
            continue
        if token[0] == "(":
            opened.append(False)
        elif token[0] == ")" and opened and opened.pop():
            continue
        pieces.append(token[0])
    return [part for part in "".join(pieces).split("/") if part and part not in _NOISE], backward


def read_op_name(op_name: str) -> OpScope:
    # An op merged from several lists them all, as `a/x;b/y` or as `shared/(x:y)`.
    op_name = _PARAMETERS.sub("", op_name.partition(";")[0])
    shared, _, merged = op_name.partition("/(")
    if ":" in merged and merged.endswith(")"):
        op_name = f"{shared}/"
    if outermost := _OUTERMOST.match(op_name):
        op_name = op_name[outermost.end() :]
    stack, _, leaf = (op_name, "", "") if op_name.endswith(")") else op_name.rpartition("/")
    segments, backward = unwrap(stack)
    return OpScope(tuple(segments), backward, leaf)


def argument_path(text: str) -> str:
    """`params['layers'][1].w` is params/layers.1/w."""
    path = ""
    for key, index, field in _KEY.findall(text):
        path += f".{index}" if index and path else f"/{key or index or field}"
    return path.strip("/")
