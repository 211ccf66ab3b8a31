"""The columns that `list_nodes(detail=True)` adds: attributes and edges by far node."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from graphwidget.graph import tables
from graphwidget.graph.adjacency import Ints, ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.listing import Rows


def detail_columns(columns: Columns, rows: Rows) -> dict[str, Any]:
    attrs, inputs, outputs = [], [], []
    waiting = _control_targets(columns)
    for node, scope in zip(rows.nodes.tolist(), rows.scopes.tolist(), strict=True):
        members = columns.hierarchy.members(scope) if scope >= 0 else ints([node])
        inside = set(members.tolist()) if scope >= 0 else set()
        attrs.append(copy.deepcopy(dict(columns.details.attrs(node))) if node >= 0 else {})
        inputs.append(_inputs(columns, members, inside))
        outputs.append(_outputs(columns, members, inside, waiting))
    count = len(attrs)
    return {
        "attr": tables.objects(attrs),
        "input": tables.objects(inputs),
        "output": tables.objects(outputs),
        "proxy_input": tables.objects([{} for _ in range(count)]),
        "proxy_output": tables.objects([{} for _ in range(count)]),
        "independent_layout": np.zeros(count, dtype=bool),
        "output_i": tables.counts(np.zeros(count, dtype=np.int64)),
    }


def _control_targets(columns: Columns) -> dict[int, list[int]]:
    targets: dict[int, list[int]] = {}
    controls = columns.controls
    for source, target in zip(controls.values.tolist(), controls.rows().tolist(), strict=True):
        targets.setdefault(source, []).append(target)
    return targets


def _record(columns: Columns, producer: int, tensor: int | None) -> dict[str, Any]:
    return {
        "shape": [columns.tensor_type(output).shape for output in columns.outputs(producer)],
        "edge_type": "control" if tensor is None else "data",
        "independent_layout": False,
        "data_type": None if tensor is None else columns.tensor_type(tensor).dtype,
    }


def _inputs(columns: Columns, members: Ints, inside: set[int]) -> dict[str, Any]:
    read = [tensor for tensor in columns.operands.gather(members)[1].tolist() if tensor >= 0]
    edges: dict[int, int | None] = {int(columns.tensor_node[tensor]): tensor for tensor in read}
    for source in columns.controls.gather(members)[1].tolist():
        edges.setdefault(source, None)
    return {
        columns.names[source]: _record(columns, source, tensor)
        for source, tensor in edges.items()
        if source not in inside
    }


def _outputs(
    columns: Columns, members: Ints, inside: set[int], waiting: dict[int, list[int]]
) -> dict[str, Any]:
    records = {}
    for node in members.tolist():
        edges: list[tuple[int, int | None]] = [(target, None) for target in waiting.get(node, [])]
        edges += [(user, t) for t in columns.outputs(node) for user in columns.users[t]]
        for target, tensor in edges:
            if target not in inside:
                records[columns.names[target]] = _record(columns, node, tensor)
    return records
