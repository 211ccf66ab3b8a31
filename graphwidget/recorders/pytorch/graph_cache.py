"""Builds a log's graph, or reuses that of an earlier step with the same structure."""

from __future__ import annotations

import copy
from collections import deque
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from operator import is_not
from typing import Any, NamedTuple

import torch

from graphwidget.graph.adjacency import ints
from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import Draft
from graphwidget.graph.graph import Graph
from graphwidget.graph.tensor_type import TensorType, dtype_name
from graphwidget.recorders.pytorch.op_log import OpLog, Output

# A watch also asks for the step so far before each optimizer, and steps may alternate.
_REMEMBERED = 6


class _Built(NamedTuple):
    structure: tuple[Any, ...]
    outputs: list[Output]
    attrs: list[dict[str, Any]]
    graph: Graph


class GraphCache:
    def __init__(self, name: str) -> None:
        self._name = name
        self._built: deque[_Built] = deque(maxlen=_REMEMBERED)

    def graph_of(
        self, log: OpLog, outputs: list[Output], labels: dict[str, str]
    ) -> tuple[Graph, dict[int, Mapping[str, Any]]]:
        """The graph, and the attributes that differ from it."""
        parts = (log.entries, log.first_outputs, log.tensor_names, log.inputs, log.results, labels)
        alike = None
        for index, built in enumerate(self._built):
            if len(built.outputs) != len(outputs) or built.structure != parts:
                continue
            if built.outputs == outputs or _same_forms(built.outputs, outputs):
                del self._built[index]
                self._built.appendleft(built)
                others = compress(enumerate(log.attrs), map(is_not, log.attrs, built.attrs))
                return built.graph, {n: now for n, now in others if now != built.attrs[n]}
            if alike is None and all(
                a.device == b.device for a, b in zip(built.outputs, outputs, strict=True)
            ):
                alike = built.graph
        graph = (
            _reshaped(alike, log, outputs)
            if alike is not None
            else self._build(log, outputs, labels)
        )
        structure = tuple(part.copy() for part in parts)
        self._built.appendleft(_Built(structure, list(outputs), list(log.attrs), graph))
        return graph, {}

    def _build(self, log: OpLog, outputs: list[Output], labels: dict[str, str]) -> Graph:
        draft = Draft(self._name, "pytorch")
        draft.metadata["producer"] = f"PyTorch {torch.__version__}"
        body = draft.bodies[draft.add_body(self._name)]
        body.inputs, body.outputs = list(log.inputs), list(log.results)
        for prefix in ("", "gradients/", "gradients/recomputed/", "optimizer/"):
            body.scope_labels |= {prefix + scope: kind for scope, kind in labels.items() if scope}
        types, facts = _describe(outputs)
        draft.details.stored_facts = dict(enumerate(facts))
        for node, entry in enumerate(log.entries):
            tensors = log.outputs_of(node)
            placed = tensors or entry.operands
            draft.add_node(
                entry.name,
                entry.op,
                kind=entry.kind,
                full_name=entry.full_name or entry.name.replace("/", "."),
                outputs=[types[tensor] for tensor in tensors],
                output_names=[log.tensor_names.get(tensor, "") for tensor in tensors],
                attrs=log.attrs[node],
                input_names=entry.input_names,
                device=facts[placed[0]]["device"] if placed else None,
                location=entry.location,
                domain=entry.domain,
            )
            draft.connect(node, entry.operands)
            draft.controls += [(outputs[tensor].node, node) for tensor in entry.after]
        return Graph(assemble(draft))


def _same_forms(first: list[Output], second: list[Output]) -> bool:
    """A graph does not show offsets, which differ for each batch cut from one tensor."""
    return all(
        a == b or (a.layout.key[:3] == b.layout.key[:3] and a[2:] == b[2:])
        for a, b in zip(first, second, strict=True)
    )


def _reshaped(graph: Graph, log: OpLog, outputs: list[Output]) -> Graph:
    """The same nodes and edges, with this step's types and attributes."""
    types, facts = _describe(outputs)
    codes = {found: code for code, found in enumerate(dict.fromkeys(types))}
    details = copy.copy(graph.columns.details)
    details.stored_facts = dict(enumerate(facts))
    details.stored_attrs = {node: attrs for node, attrs in enumerate(log.attrs) if attrs}
    type_code = ints([codes[found] for found in types])
    return Graph(replace(graph.columns, details=details, types=list(codes), type_code=type_code))


def _describe(outputs: list[Output]) -> tuple[list[TensorType], list[dict[str, Any]]]:
    forms = [output[1:] for output in outputs]
    types, facts = {}, {}
    for form in set(forms):
        layout, device, owns_buffer = form
        types[form] = TensorType(dtype_name(layout.dtype), layout.shape)
        facts[form] = {"device": str(device), "owns_buffer": owns_buffer}
        if layout.strides is not None:
            facts[form]["strides"] = layout.strides
    return [types[form] for form in forms], [facts[form] for form in forms]
