"""Builds a graph by name, for sources that have no reader."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import ABSENT, KIND_NAMES, Draft, Kind
from graphwidget.graph.errors import InvalidArgumentError, NodeExistsError, NodeNotInGraphError
from graphwidget.graph.graph import Graph
from graphwidget.graph.lookup import PORT
from graphwidget.graph.naming import UniqueNames, listed
from graphwidget.graph.tensor_type import (
    UNKNOWN,
    TensorType,
    checked_array,
    checked_shape,
    dtype_name,
)


class GraphBuilder:
    """Inputs are resolved by `build`, so nodes may come in any order and form cycles."""

    def __init__(self, name: str = "graph") -> None:
        _check_texts([name])
        self._draft = Draft(name, "builder")
        self._nodes: dict[str, tuple[int, int]] = {}
        self._inputs: list[list[str | None]] = []
        self._spare_names = UniqueNames(also_taken=self._nodes)

    def add(
        self,
        name: str,
        op: str,
        inputs: Iterable[str | None] = (),
        *,
        kind: str = "op",
        outputs: Iterable[tuple[Any, Any]] = (UNKNOWN,),
        attrs: Mapping[str, Any] | None = None,
        value: ArrayLike | None = None,
        device: str | None = None,
        location: str | None = None,
    ) -> str:
        """Adds a node and returns the name to refer to it by; an empty name gets a new one.

        An input is `a`, `a:1`, `^a` (control) or None (left out). Each output is (dtype, shape).
        """
        refs: list[str | None] = listed(inputs)
        _check_texts([name, op, *(text for text in (*refs, device, location) if text is not None)])
        if not isinstance(attrs, Mapping | None):
            raise InvalidArgumentError(f"attrs is a dict such as {{'axis': 1}}; got {attrs!r}.")
        if kind not in KIND_NAMES:
            raise InvalidArgumentError(f"kind is one of {', '.join(KIND_NAMES)}; got {kind!r}.")
        if name in self._nodes:
            raise NodeExistsError(f"A node is already named {name!r}. Choose another name.")
        types = list(map(_output_type, outputs if isinstance(outputs, Iterable) else [outputs]))
        array = None if value is None else checked_array(value)
        if array is not None and len(types) == 1:
            dtype, shape = types[0]
            shape = array.shape if shape is None else shape
            types = [TensorType(dtype or dtype_name(array.dtype), shape)]
        name = name or self._spare_names.claim(op.replace("/", "_") or "node")
        self._nodes[name] = self._draft.add_node(
            name,
            op,
            kind=Kind(KIND_NAMES.index(kind)),
            outputs=types,
            attrs=copy.deepcopy(dict(attrs)) if attrs else None,
            value=array,
            device=device,
            location=location,
        )
        self._inputs.append(refs)
        return name

    def build(self, outputs: Iterable[str] = ()) -> Graph:
        draft = self._draft
        draft.bodies, draft.operand_nodes, draft.operand_tensors, draft.controls = [], [], [], []
        body = draft.bodies[draft.add_body(draft.name)]
        for (name, (node, first)), refs in zip(self._nodes.items(), self._inputs, strict=True):
            user = f"An input of {name!r}"
            for ref in refs:
                if not ref:
                    draft.connect(node, [ABSENT])
                elif ref.startswith("^") and not self._is_data(ref):
                    draft.controls.append((self._nodes[self._split(ref[1:], user)[0]][0], node))
                else:
                    draft.connect(node, [self._tensor(ref, user)])
            if draft.kinds[node] == Kind.INPUT:
                body.inputs.extend(range(first, first + draft.output_counts[node]))
        _check_texts(results := listed(outputs))
        body.outputs = [self._tensor(ref, "A graph output") for ref in results]
        return Graph(assemble(draft))

    def _is_data(self, ref: str) -> bool:
        """Whether a leading ^ belongs to a node's own name."""
        known = self._nodes
        return ref[1:] not in known and (ref in known or ref.rpartition(":")[0] in known)

    def _split(self, ref: str, user: str) -> tuple[str, int]:
        if (port := PORT.fullmatch(ref)) and port[1] in self._nodes:
            return port[1], int(port[2])
        if ref in self._nodes:
            return ref, 0
        raise NodeNotInGraphError(f"{user} is {ref!r}, but no such node was added.")

    def _tensor(self, ref: str, user: str) -> int:
        if ref.startswith("^") and not self._is_data(ref):
            raise InvalidArgumentError(f"{user} is the control input {ref!r}; give a tensor.")
        name, slot = self._split(ref, user)
        node, first = self._nodes[name]
        if slot >= (count := self._draft.output_counts[node]):
            raise InvalidArgumentError(
                f"{user} is {ref!r}, but {name!r} has {count} output(s). Declare more in outputs=."
            )
        return first + slot


def _check_texts(texts: list[Any]) -> None:
    if wrong := [text for text in texts if not isinstance(text, str)]:
        raise InvalidArgumentError(
            f"Names, ops, inputs, devices and locations are str; got {wrong[0]!r}."
        )


def _output_type(output: Any) -> TensorType:
    if not isinstance(output, tuple | list) or len(output) != 2:
        raise InvalidArgumentError(
            f"Each output is a (dtype, shape) pair, as in outputs=[('float32', (2, 3))]; "
            f"got {output!r}."
        )
    return TensorType(dtype_name(output[0]), checked_shape(output[1]))
