"""A graph's or function's nodes with their inputs resolved, ready to be copied into a draft."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate
from typing import Any

from graphwidget.formats.call_plan import copy_size
from graphwidget.formats.tensorflow.op_definitions import OpDefinitions
from graphwidget.formats.tensorflow.ports import Ports
from graphwidget.graph import limits
from graphwidget.graph.draft import ABSENT

MAX_TENSORS = 1_000_000  # in a file, beyond those that its nodes add to the limit
_TENSORS_PER_NODE = 16
_PORT = re.compile(r"(.+):([0-9]{1,18})", re.DOTALL)
_FUNCTION_PORT = re.compile(r"(.+):([^:]+):([0-9]{1,18})", re.DOTALL)
_REPEATED = -1


class WiringError(Exception):
    """(the problem, the reference that has it)"""


class TensorBudget:
    """Lengths are numbers in the file, so a few bytes could ask for any amount of memory."""

    def __init__(self) -> None:
        self.limit, self._count = MAX_TENSORS, 0

    def spend(self, count: int) -> None:
        self._count += count
        limits.check_limit("The number of tensors", self._count, self.limit)


def bound(attrs: Any, bindings: Mapping[str, Any]) -> Mapping[str, Any]:
    """The attributes, with the caller's value for each `$name`."""
    if not bindings:
        found: Mapping[str, Any] = attrs
        return found
    return {key: bindings.get(attrs[key].placeholder, attrs[key]) for key in attrs}


class Block:
    """Nodes and tensors are numbered from 0. A function's arguments are its first nodes."""

    def __init__(
        self,
        nodes: Iterable[Any],
        definitions: OpDefinitions,
        budget: TensorBudget,
        *,
        producer: int,
        bindings: Mapping[str, Any],
        results: Iterable[str] = (),
        in_function: bool = False,
        skip_missing: bool = False,
    ) -> None:
        self.nodes = list(nodes)
        self.names: list[str] = [node.name for node in self.nodes]
        self.ops: list[str] = [node.op for node in self.nodes]
        self._in_function, self._skip_missing = in_function, skip_missing
        self._index: dict[str, int] = {}
        for number, name in enumerate(self.names):
            self._index[name] = _REPEATED if name in self._index else number
        self.ports: list[Ports] = []
        self._budget = budget
        budget.limit += _TENSORS_PER_NODE * len(self.nodes)
        for node, op in zip(self.nodes, self.ops, strict=True):
            self.ports.append(Ports(op, bound(node.attr, bindings), definitions[op], producer))
            budget.spend(len(self.ports[-1].types))
        results = list(results)
        if in_function:
            self._place_outputs([*(ref for node in self.nodes for ref in node.input), *results])

        self.controls: list[tuple[int, int]] = []
        self.operand_nodes: list[int] = []
        operands: list[tuple[int, int] | None] = []
        for number, node in enumerate(self.nodes):
            for ref in node.input:
                if not ref.startswith("^"):
                    self.operand_nodes.append(number)
                    operands.append(self._output(ref, node.name) if ref else None)
                elif (source := self._control(ref, node.name)) is not None:
                    self.controls.append((source, number))
        returned = [self._output(ref, "the result") for ref in results]
        self.offsets = [0, *accumulate(len(ports.types) for ports in self.ports)]
        self.operand_tensors = list(map(self._tensor, operands))
        self.results = [self._tensor(output) for output in returned if output]

    def operand_span(self, node: int) -> slice:
        return slice(bisect_left(self.operand_nodes, node), bisect_right(self.operand_nodes, node))

    def find_tensor(self, ref: str) -> int | None:
        """The tensor behind `node` or `node:port`, if there is one."""
        found = _PORT.fullmatch(ref)
        name, port = (found[1], int(found[2])) if found else (ref, 0)
        node = self._index.get(name, _REPEATED)
        exists = node != _REPEATED and port < len(self.ports[node].types)
        return self.offsets[node] + port if exists else None

    @cached_property
    def size(self) -> int:
        return copy_size(
            nodes=len(self.nodes),
            tensors=self.offsets[-1],
            operands=len(self.operand_nodes) + len(self.controls) + len(self.results),
            characters=sum(len(node.name) + len(node.device) for node in self.nodes),
        )

    def _tensor(self, output: tuple[int, int] | None) -> int:
        return self.offsets[output[0]] + output[1] if output else ABSENT

    def _place_outputs(self, refs: list[str]) -> None:
        lengths: dict[int, dict[str, int]] = {}
        for found in filter(None, map(_FUNCTION_PORT.fullmatch, refs)):
            node = self._index.get(found[1], _REPEATED)
            if node != _REPEATED and not self.ports[node].settled:
                named = lengths.setdefault(node, {})
                named[found[2]] = max(named.get(found[2], 0), int(found[3]) + 1)
        for node, named in lengths.items():
            self.ports[node].place_outputs(named)
            self._budget.spend(len(self.ports[node].types))

    def _node(self, name: str, ref: str, reader: str) -> int | None:
        node = self._index.get(name)
        if node is None and not self._skip_missing:
            raise WiringError(f"{reader!r} reads {ref!r}, but no node has that name", ref)
        if node == _REPEATED:
            raise WiringError(f"{reader!r} reads {ref!r}, but several nodes have that name", ref)
        return node

    def _control(self, ref: str, reader: str) -> int | None:
        with_port = ref[1:] not in self._index and _PORT.fullmatch(ref[1:])
        return self._node(with_port[1] if with_port else ref[1:], ref, reader)

    def _output(self, ref: str, reader: str) -> tuple[int, int] | None:
        """(node, port)"""
        name, output, index = ref, None, 0
        if ":" in ref:
            if self._in_function and (found := _FUNCTION_PORT.fullmatch(ref)):
                name, output, index = found[1], found[2], int(found[3])
            elif found := _PORT.fullmatch(ref):
                name, index = found[1], int(found[2])
        if (node := self._node(name, ref, reader)) is None:
            return None
        ports = self.ports[node]
        port = index if output is None else ports.port(output, index)
        if port is not None and port >= (known := len(ports.types)) and ports.has(port):
            self._budget.spend(port + 1 - known)
        if port is None or port >= len(ports.types):
            problem = f"{self.ops[node]} {name!r} has no such output"
            raise WiringError(f"{reader!r} reads {ref!r}, but {problem}", ref)
        return node, port
