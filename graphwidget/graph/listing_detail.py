"""The columns that `list_nodes(detail=True)` adds: attributes and edges by far node."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from graphwidget.graph import tables
from graphwidget.graph.aggregation.proxies import Proxies
from graphwidget.graph.columns import Columns
from graphwidget.graph.listing import Rows
from graphwidget.graph.tensor_type import INT64_MAX


def detail_columns(columns: Columns, rows: Rows) -> dict[str, Any]:
    waiting, proxies = _control_targets(columns), Proxies(columns)
    records: dict[str, list[Any]] = {
        key: [] for key in ("attr", "input", "output", "proxy_input", "proxy_output")
    }
    apart, output_i = [], []
    for node, scope in zip(rows.nodes.tolist(), rows.scopes.tolist(), strict=True):
        members = columns.hierarchy.members(scope).tolist() if scope >= 0 else [node]
        inside = set(members) if scope >= 0 else set()
        attrs = copy.deepcopy(dict(columns.details.attrs(node))) if node >= 0 else {}
        # MindSpore's reader keeps this field of a node among its attributes.
        stated = attrs.get("output_i")
        output_i.append(stated if type(stated) is int and 0 <= stated <= INT64_MAX else 0)
        apart.append(proxies.members[node] if node >= 0 else scope in proxies.groups)
        records["attr"].append(attrs)
        records["input"].append(_inputs(columns, proxies, members, inside))
        records["output"].append(_outputs(columns, proxies, members, inside, waiting))
        records["proxy_input"].append(proxies.inputs(members, scope))
        records["proxy_output"].append(proxies.outputs(members, scope))
    return {
        **{key: tables.objects(values) for key, values in records.items()},
        "independent_layout": np.array(apart, dtype=bool),
        "output_i": tables.counts(np.array(output_i, dtype=np.int64)),
    }


def _control_targets(columns: Columns) -> dict[int, list[int]]:
    targets: dict[int, list[int]] = {}
    controls = columns.controls
    for source, target in zip(controls.values.tolist(), controls.rows().tolist(), strict=True):
        targets.setdefault(source, []).append(target)
    return targets


def _record(
    columns: Columns, proxies: Proxies, producer: int, tensor: int | None
) -> dict[str, Any]:
    return {
        "shape": [columns.tensor_type(output).shape for output in columns.outputs(producer)],
        "edge_type": "control" if tensor is None else "data",
        "independent_layout": bool(proxies.members[producer]),
        "data_type": None if tensor is None else columns.tensor_type(tensor).dtype,
    }


def _inputs(
    columns: Columns, proxies: Proxies, members: list[int], inside: set[int]
) -> dict[str, Any]:
    read = [tensor for node in members for tensor in columns.operands[node] if tensor >= 0]
    edges: dict[int, int | None] = {int(columns.tensor_node[tensor]): tensor for tensor in read}
    for source in (source for node in members for source in columns.controls[node]):
        edges.setdefault(source, None)
    return {
        columns.names[source]: _record(columns, proxies, source, tensor)
        for source, tensor in edges.items()
        if source not in inside
    }


def _outputs(
    columns: Columns,
    proxies: Proxies,
    members: list[int],
    inside: set[int],
    waiting: dict[int, list[int]],
) -> dict[str, Any]:
    records = {}
    for node in members:
        edges: list[tuple[int, int | None]] = [(target, None) for target in waiting.get(node, [])]
        edges += [(user, t) for t in columns.outputs(node) for user in columns.users[t]]
        for target, tensor in edges:
            if target not in inside:
                records[columns.names[target]] = _record(columns, proxies, node, tensor)
    return records
