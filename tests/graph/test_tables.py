import numpy as np
import pandas as pd
import pytest

import graphwidget as gw
from tests.graph.samples import graph_with_bodies, small_graph
from tests.invariants import check_invariants


def test_edges_keep_slots_repeats_gaps_and_control():
    edges = small_graph().edges.astype(object).where(lambda table: table.notna(), None)
    rows = [tuple(row) for row in edges.itertuples(index=False)]
    assert [row for row in rows if row[1] in ("block/add", "square")] == [
        ("block/act/relu", "block/add", 0, 0, "data"),
        ("block/split", "block/add", 0, 2, "data"),
        ("block/add", "square", 0, 0, "data"),
        ("block/add", "square", 0, 1, "data"),
        ("x", "block/add", None, None, "control"),
    ]


def test_unknown_sizes_are_missing_and_never_zero():
    graph = small_graph()
    assert graph.tensors.loc["fc/weight:0", "bytes"] == 64
    assert graph.tensors.loc["x:0", "bytes"] is pd.NA
    assert graph.nodes.loc["square", "shape"] is None
    b = gw.GraphBuilder("g")
    b.add("s/w", "Parameter", kind="parameter", outputs=[("float32", (None, 3))])
    b.add("s/v", "Parameter", kind="parameter", outputs=[("int4", (3,))])
    assert b.build().list_nodes().loc["s", "parameters"] is pd.NA
    assert b.build().tensors.loc["s/v:0", "bytes"] == 2


def test_a_listing_counts_children_ops_and_parameters():
    listing = small_graph().list_nodes()
    assert list(listing.index) == ["x", "fc", "block", "square"]
    counts = listing[["subnode_count", "op_count", "parameters"]]
    assert counts.loc["fc"].tolist() == [2, 1, 8]
    assert counts.loc["block"].tolist() == [3, 3, 0]
    assert small_graph().list_nodes("square").empty


def test_a_detailed_listing_names_the_far_ends_of_a_scopes_edges():
    block = small_graph().list_nodes(detail=True).loc["block"]
    assert {name: edge["edge_type"] for name, edge in block["input"].items()} == {
        "fc/MatMul": "data",
        "x": "control",
    }
    assert list(block["output"]) == ["square"]


def test_history_lists_outputs_then_operands_in_order_each_once():
    history = small_graph().get_tensor_history("block/add", depth=1)
    assert list(zip(history.index, history["type"], history["depth"], strict=True)) == [
        ("block/add:0", "output", 0),
        ("block/act/relu:0", "input", 0),
        ("block/split:0", "input", 0),
        ("block/split:1", "input", 1),
        ("fc/MatMul:0", "input", 1),
    ]


@pytest.mark.parametrize("depth", [-1, 1.5, "1", True])
def test_a_bad_depth_is_refused(depth):
    for query in (small_graph().get_tensor_history, small_graph().upstream):
        with pytest.raises(gw.InvalidArgumentError, match="depth"):
            query("square", depth)


def test_changing_a_result_leaves_the_graph_alone():
    graph = small_graph()
    nodes = graph.nodes
    nodes.loc["x", "op"] = "changed"
    graph.node("fc/MatMul").attrs["axes"].append(1)
    graph.value("fc/weight")[:] = 0
    graph.scope_tree.remove("fc")
    assert graph.nodes.loc["x", "op"] == "Data"
    assert graph.node("fc/MatMul").attrs == {"axes": [0]}
    np.testing.assert_array_equal(graph.value("fc/weight"), [[1.0, 2.0]] * 4)
    assert graph.scope_tree.get("fc").node_name == "fc"


def test_an_op_has_no_stored_value():
    with pytest.raises(gw.ValueNotKeptError, match=r"gw\.capture"):
        small_graph().value("square")


def test_an_empty_graph_has_every_column():
    empty, full = gw.GraphBuilder("empty").build(), small_graph()
    check_invariants(empty)
    for table in (
        lambda g: g.nodes,
        lambda g: g.edges,
        lambda g: g.tensors,
        lambda g: g.search(),
        lambda g: g.list_nodes(detail=True),
        lambda g: g.get_tensor_history(""),
    ):
        assert table(empty).empty
        assert table(empty).dtypes.equals(table(full).dtypes)


def test_an_op_with_bodies_opens_like_a_scope_and_reads_what_they_capture():
    graph = graph_with_bodies()
    check_invariants(graph)
    assert graph.graph_names == ("main",)
    assert graph.list_nodes("a")["type"].to_dict() == {"a/neg": "Neg", "a/If": "If"}
    assert list(graph.list_nodes("a/If").index) == ["a/If/then_branch", "a/If/else_branch"]
    assert list(graph.get_tensor_history("a/If").index) == ["a/If:0", "x:0", "a/neg:0"]
    assert "a/If" in graph.downstream("a/neg").index
    assert "x" in graph.upstream("a/If/then_branch/Relu").index


def test_the_summary_says_what_the_graph_is():
    text = repr(small_graph())
    assert "7 nodes, 5 ops, 8 parameters" in text
    assert "float32 batch × 4" in text


def test_copies_of_weights_at_the_head_of_a_file_do_not_reorder_scopes():
    b = gw.GraphBuilder("g")
    x, w = b.add("x", "Data", kind="input"), b.add("w", "Parameter", kind="parameter")
    copies = {i: b.add(f"layer.{i}/Identity", "Identity", [w]) for i in (1, 0)}
    for i in (0, 1):
        x = b.add(f"layer.{i}/Mul", "Mul", [x, copies[i]])
    assert list(b.build().list_nodes().index) == ["x", "w", "layer.0", "layer.1"]


def test_a_missing_value_says_where_to_get_it():
    builder = gw.GraphBuilder("g")
    builder.add("y", "Relu", [builder.add("w", "Variable", kind="parameter")])
    with pytest.raises(gw.ValueNotKeptError, match="checkpoint"):
        builder.build().value("w")
    with pytest.raises(gw.ValueNotKeptError, match=r"gw\.capture"):
        builder.build().value("y")
