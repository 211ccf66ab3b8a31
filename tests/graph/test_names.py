import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import graphwidget as gw
from graphwidget.graph.assemble import assemble, redraft
from graphwidget.graph.draft import Draft
from tests.graph.samples import graph_with_bodies, small_graph
from tests.invariants import check_invariants


def graph_of(*paths):
    draft = Draft("g", "test")
    for path in paths:
        draft.add_node(path, "Op")
    return gw.Graph(assemble(draft))


def test_clashing_empty_and_repeated_names_become_unique():
    graph = graph_of("a/b", "/a/b/c", "", "", "d", "d", "d_1", "a/(b)")
    assert list(graph.nodes.index) == [
        *("a/(b)_1", "a/b/c", "Op", "Op_1"),
        *("d", "d_2", "d_1", "a/(b)"),
    ]
    assert graph_of("a/b", "a/b/c").get_full_name("a/(b)") == "a/b"


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.text("ab/:^()_1 é🙂\n", max_size=6) | st.text(max_size=4), max_size=12))
def test_every_node_is_reachable_whatever_it_is_called(paths):
    graph = graph_of(*paths)
    check_invariants(graph)
    assert list(graph.nodes["full_name"]) == paths
    for name in graph.nodes.index:
        assert graph.get_input_node(f"{name}:0").name == name


def test_names_resolve_as_name_full_name_tensor_then_module_path():
    draft = Draft("g", "test")
    draft.add_node("layers.2/mlp/down", "Op", full_name="node_7", output_names=["hidden"])
    draft.add_node("other", "Op", full_name="layers.2/mlp/down", output_names=["node_7"])
    graph = gw.Graph(assemble(draft))
    for text in ("layers.2/mlp/down", "node_7", "hidden", "layers.2.mlp.down"):
        assert graph.node(text).name == "layers.2/mlp/down"
    assert graph.get_node_type("layers.2.mlp") == graph.get_node_type("") == "name_scope"
    assert graph.get_full_name("") == ""


def test_a_miss_suggests_near_names():
    with pytest.raises(gw.NodeNotInGraphError, match="Did you mean 'block/act/relu'"):
        small_graph().node("block/act/rleu")
    assert "block/act" in small_graph()
    assert "nothing" not in small_graph()
    assert 3 not in small_graph()


def test_references_follow_grapplers_rules():
    graph = small_graph()
    for ref in ("block/split", "block/split:1", "^block/split", "^block/split:1"):
        assert graph.get_input_node(ref).name == "block/split"
    assert graph.get_tensor_properties("block/split:1") == ("float32", (2, 2))
    with pytest.raises(gw.InvalidArgumentError, match="control"):
        graph.get_tensor_properties("^x")
    with pytest.raises(gw.InvalidArgumentError, match="out of range"):
        graph.get_tensor_properties("block/split:2")
    with pytest.raises(gw.NodeNotInGraphError):
        graph.get_input_node("^nothing")


def test_several_graphs_prefix_their_names():
    draft = Draft("both", "test")
    draft.add_node("a/x", "Op", body=draft.add_body("first"))
    draft.add_node("y", "Op", body=draft.add_body("second"))
    graph = gw.Graph(assemble(draft))
    assert graph.nodes["graph"].to_dict() == {"first/a/x": "first", "second/y": "second"}
    graph.validate_node_name("a/x", "first")
    with pytest.raises(gw.NodeNotInGraphError):
        graph.validate_node_name("y", "first")
    with pytest.raises(gw.GraphNotFoundError, match="'first', 'second'"):
        graph.validate_node_name("y", "third")


@pytest.mark.parametrize("make", [small_graph, graph_with_bodies])
def test_a_graph_survives_going_back_to_a_draft(make):
    graph = make()
    again = gw.Graph(assemble(redraft(graph.columns)))
    assert again.nodes.equals(graph.nodes)
    assert again.edges.equals(graph.edges)


def test_the_builder_refuses_what_it_cannot_resolve():
    b = gw.GraphBuilder("g")
    b.add("a", "Op")
    with pytest.raises(gw.NodeExistsError):
        b.add("a", "Op")
    with pytest.raises(gw.InvalidArgumentError, match="kind"):
        b.add("b", "Op", kind="weight")
    with pytest.raises(gw.InvalidArgumentError, match="pair"):
        b.add("b", "Op", outputs=("float32", (2,)))
    with pytest.raises(gw.InvalidArgumentError, match="1 output"):
        b.build(["a:1"])
    b.add("b", "Op", ["c"])
    with pytest.raises(gw.NodeNotInGraphError, match="'c'"):
        b.build()
    b.add("c", "Op", ["b"])
    assert list(b.build().upstream("b").index) == ["c"]


def test_a_node_tree_is_edited_and_printed():
    tree = gw.NodeTree()
    tree.add("a", "name_scope").add("b", "Relu")
    tree.add("c").node_type = "Add"
    assert tree.get("a").get("b").node_name == "a/b"
    assert str(tree) == ".\n├─ a\n│  └─ b (Relu)\n└─ c (Add)"
    tree.remove("a")
    assert [segment for segment, _ in tree.get_children()] == ["c"]
    with pytest.raises(gw.InvalidArgumentError):
        tree.remove("a")
