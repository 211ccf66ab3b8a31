"""What must hold for the graph of every reader and recorder."""

import numpy as np

from graphwidget.graph.tensor_type import numpy_dtype

KINDS = {"op", "input", "parameter", "constant"}
OTHER_SPELLINGS = {"float", "double", "half", "int", "long", "f32", "bf16", "s32", "pred"}


def check_invariants(graph):
    nodes, edges, tensors = graph.nodes, graph.edges, graph.tensors
    names = set(nodes.index)
    assert nodes.index.is_unique
    assert tensors.index.is_unique
    assert all(isinstance(name, str) and all(name.split("/")) for name in names)
    assert all(isinstance(text, str) for text in [*nodes["full_name"], *nodes["op"]])
    assert all(isinstance(text, str) for text in tensors["full_name"])
    assert list(nodes["scope"]) == [name.rpartition("/")[0] for name in nodes.index]
    assert set(nodes["kind"]) <= KINDS
    assert set(nodes["graph"]) <= set(graph.graph_names)

    assert set(edges["source"]) | set(edges["target"]) <= names
    data = edges[edges["kind"] == "data"]
    read = data["source"] + ":" + data["source_slot"].astype(str).astype(object)
    assert set(read) <= set(tensors.index)
    assert not data.duplicated(["target", "target_slot"]).any()
    assert tensors["users"].sum() == len(data)
    assert {*graph.inputs, *graph.outputs} <= set(tensors.index)

    for dtype, shape in graph.columns.types:
        _check_type(dtype, shape)
    _check_tree(graph, names)
    _check_bodies(graph.columns)
    for name in nodes.index[:: max(1, len(nodes) // 200)]:
        node = graph.node(name)
        assert node.name == name
        assert all(isinstance(key, str) for key in node.attrs)
        assert list(graph.get_tensor_history(name).index[: len(node.outputs)]) == list(node.outputs)


def _check_type(dtype, shape):
    assert dtype is None or (isinstance(dtype, str) and dtype not in OTHER_SPELLINGS)
    assert dtype is None or numpy_dtype(dtype) is not None or not dtype.startswith("DT_")
    assert shape is None or type(shape) is tuple
    for size in shape or ():
        assert size is None or (type(size) is str and size) or (type(size) is int and size >= 0)


def _check_tree(graph, names):
    listed, pending = set(), [graph.scope_tree]
    while pending:
        for _, child in pending.pop().get_children():
            if child.node_type not in ("name_scope", "aggregation_scope"):
                listed.add(child.node_name)
            pending.append(child)
    assert listed == names


def _check_bodies(columns):
    assert len(columns.tensor_names) == len(columns.type_code) == columns.tensor_count
    for number, body in enumerate(columns.bodies):
        inside = np.flatnonzero(columns.node_body == number)
        assert columns.hierarchy.holds(columns.body_scope[number], inside).all()
        assert all(0 <= tensor < columns.tensor_count for tensor in body.inputs + body.outputs)
        assert all(inner in body.inputs for _, inner in body.arguments)
