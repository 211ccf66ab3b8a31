"""Reads debugger and summary graphs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from graphwidget.formats.mindspore import graph_values
from graphwidget.formats.mindspore.arrays import plain_array, type_of_constant
from graphwidget.formats.mindspore.wiring import MONAD, TUPLE_MAKERS, TUPLE_READERS, Wiring
from graphwidget.graph.assemble import assemble
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.naming import join

_CONTROL_EDGE = 1
_SUMMARY_TAG = re.compile(r"\[:\w+\]$")
_FRAME = re.compile(r"In file ([^\n:(]{0,999}+(?::[\\/][^\n:(]{0,999}+)?)[:(]([0-9]+)")
_LIBRARY = re.compile(r"-packages[\\/]mindspore[\\/]")


def read_graphs(graphs: Sequence[Any], fallback_name: str) -> Columns:
    """Each becomes a top-level graph, in the order given."""
    wiring = Wiring(graphs[0].name or fallback_name, "mindspore")
    missing: list[str] = []
    for graph in graphs:
        missing += _GraphReader(wiring, graph, fallback_name).read()
    wiring.note_missing(missing)
    return assemble(wiring.draft)


class _GraphReader:
    def __init__(self, wiring: Wiring, graph: Any, fallback_name: str) -> None:
        self._wiring, self._draft, self._graph = wiring, wiring.draft, graph
        self._body = wiring.draft.add_body(graph.name or fallback_name)
        self._ids: dict[str, int] = {}
        self._producers: dict[int, list[int | None]] = {}

    def read(self) -> list[str]:
        """Returns the operand names that matched no node."""
        graph, ids = self._graph, self._ids
        parameters = [self._add_parameter(found) for found in graph.parameters if found.name]
        for constant in graph.const_vals:
            if constant.key:
                self._add_constant(constant)
        ops = {self._add_op(proto): proto for proto in graph.node}
        missing = []
        for node, proto in ops.items():
            producers = self._producers[node] = []
            for operand in proto.input:
                producer = ids.get(operand.name)
                if producer is None:
                    missing.append(operand.name)
                if operand.type != _CONTROL_EDGE:
                    producers.append(producer)
                elif producer is not None:
                    self._draft.controls.append((producer, node))
            self._wiring.connect(node, producers)
        results = [ids[output.name] for output in graph.outputs if output.name in ids]
        self._draft.bodies[self._body].outputs = self._wiring.tensors(results)
        self._complete_types()
        self._find_inputs(parameters)
        return missing

    def _add_parameter(self, proto: Any) -> int:
        default = graph_values.python_value(proto.default_val)
        node = self._ids[proto.name] = self._wiring.add(
            proto.name,
            "Parameter",
            graph_values.output_types(proto.type),
            body=self._body,
            kind=Kind.PARAMETER,
            value=default if isinstance(default, np.ndarray) else None,
        )
        return node

    def _add_constant(self, proto: Any) -> None:
        value = graph_values.python_value(proto.value)
        array = plain_array(value, graph_values.element_dtype(proto.value))
        found = type_of_constant(value, array)
        if array is None and proto.value.HasField("tensor_val"):
            value, found = None, graph_values.stored_tensor(proto.value.tensor_val)[1]
        self._ids[proto.key] = self._wiring.add(
            proto.key,
            "Const",
            [found],
            body=self._body,
            kind=Kind.CONSTANT,
            attrs=None if value is None or value is array else {"value": value},
            value=array,
        )

    def _add_op(self, proto: Any) -> int:
        op, full_name = proto.op_type or "Unknown", proto.full_name
        path = full_name
        # A call through a value is numbered instead of named.
        if not full_name or full_name.isdecimal() or _SUMMARY_TAG.search(full_name):
            path = join(proto.scope, f"{op}{proto.name}".replace("/", "_"))
        node = self._ids[proto.name] = self._wiring.add(
            path,
            op,
            [MONAD] if op == "UpdateState" else graph_values.output_types(proto.output_type),
            body=self._body,
            full_name=full_name or path,
            location=_location(proto.source_address),
        )
        if proto.attribute or proto.output_i:
            self._wiring.details.decoders[node] = partial(_attributes, proto)
        return node

    def _complete_types(self) -> None:
        """The file omits the shapes of a tuple's members, which the ops around the tuple have."""
        draft, outputs = self._draft, self._wiring.outputs
        for node, producers in self._producers.items():
            op, known = draft.ops[node], [found for found in producers if found is not None]
            if len(known) < len(producers):
                continue
            if op in TUPLE_READERS and len(known) == 2 and len(outputs[node]) == 1:
                index = draft.details.stored_attrs.get(known[1], {}).get("value")
                if type(index) is int and 0 <= index < len(outputs[known[0]]):
                    self._copy_shape(outputs[node][0], outputs[known[0]][index])
            elif op in ("Load", "UpdateState") and len(known) > 1:
                token = known[op == "Load"]
                if draft.kinds[token] == Kind.CONSTANT:
                    draft.tensor_types[outputs[token][0]] = MONAD
        for node, producers in self._producers.items():
            if draft.ops[node] in TUPLE_MAKERS or draft.ops[node] == "Depend":
                passed = producers[:1] if draft.ops[node] == "Depend" else producers
                members = [t for found in passed if found is not None for t in outputs[found]]
                if len(members) == len(outputs[node]):
                    for source, target in zip(members, outputs[node], strict=True):
                        self._copy_shape(source, target)

    def _copy_shape(self, source: int, target: int) -> None:
        types = self._draft.tensor_types
        if types[target].shape is None and types[target].dtype == types[source].dtype:
            types[target] = types[source]

    def _find_inputs(self, parameters: list[int]) -> None:
        """Where weights are read by `Load` or under a monad, other parameters hold the batch."""
        draft, outputs = self._draft, self._wiring.outputs
        if not any(draft.ops[node] == "Load" for node in self._producers):
            return
        stateful, used = set(), set()
        for node, producers in self._producers.items():
            used.update(producers)
            last = producers[-1] if producers else None
            ordered = last is not None and draft.tensor_types[outputs[last][0]] == MONAD
            if ordered or draft.ops[node] == "Load":
                stateful.update(producers)
        for node in parameters:
            if node in used and node not in stateful and "." not in draft.paths[node]:
                draft.kinds[node] = Kind.INPUT
                draft.bodies[self._body].inputs += outputs[node]


def _attributes(proto: Any) -> dict[str, Any]:
    attrs = {found.name: graph_values.python_value(found.value) for found in proto.attribute}
    return attrs | {"output_i": proto.output_i} if proto.output_i else attrs


def _location(stack: str | bytes) -> str | None:
    """The innermost line of the user's own code, or else the innermost of all."""
    innermost = None
    for frame in _FRAME.finditer(
        stack if isinstance(stack, str) else stack.decode(errors="replace")
    ):
        place = f"{frame[1]}:{frame[2]}"
        if not _LIBRARY.search(place):
            return place
        innermost = innermost or place
    return innermost
