"""Every query, edit and diff of a long chain, a wide fan and deep scopes.

The default size is past Python's recursion limit; `GRAPHWIDGET_EXTREME_OPS=100000` is the full one.
"""

import os

import pytest

import graphwidget as gw
from graphwidget import rewrite

OPS = int(os.environ.get("GRAPHWIDGET_EXTREME_OPS", "3000"))


def built(shape, suffix=""):
    """x, then Relu and Identity in turn. Every user in the fan is an output."""
    builder = gw.GraphBuilder(shape)
    typed = {"outputs": [("float32", (2, 3))]}
    names = [builder.add("x", "Data", kind="input", **typed)]
    for number in range(1_000 if shape == "deep" else OPS):
        scope = "s/" * (number + 1 if shape == "deep" else 1)
        op, source = ("Relu", "Identity")[number % 2], "x" if shape == "fan" else names[-1]
        names.append(builder.add(f"{scope}n{number}{suffix}", op, [source], **typed))
    return builder.build(names[1:] if shape == "fan" else names[-1:])


@pytest.fixture(scope="module", params=["chain", "fan", "deep"])
def graph(request):
    return built(request.param)


def test_every_query_covers_the_graph(graph):
    names = list(graph.nodes.index)
    ops, is_fan = len(names) - 1, graph.name == "fan"
    assert len(graph.edges) == len(graph.tensors) - 1 == len(graph.downstream("x")) == ops
    assert len(graph.upstream(names[-1])) == (1 if is_fan else ops)
    assert len(graph.get_tensor_history(names[-1], ops)) == (2 if is_fan else ops + 1)
    assert len(graph.get_tensor_history("s")) == len(graph.outputs) + 1
    listed = graph.list_nodes(detail=True)
    assert listed.loc["s", "op_count"] == ops
    assert len(listed.loc["x", "output"]) == (ops if is_fan else 1)
    assert len(graph.search(r"n\d*[02468]$", regex=True)) == ops // 2
    assert len(graph.search(category="activation")) == ops // 2
    assert str(graph.scope_tree).count("(Relu)") == ops // 2
    assert graph.readable_dump("s", shapes=True).count("type=Relu") == ops // 2
    assert len(graph.device_shapes("tpu-v4", scope="*/n*")) == ops
    for grouped in (graph.infer_scopes(), graph.aggregate()):
        assert sorted(grouped.nodes["full_name"]) == sorted(names)


def test_every_pass_covers_the_graph(graph):
    def as_abs(editor, node):
        return editor.add_node(editor.optimized_name(node), "Abs", node.inputs)

    names, is_fan = list(graph.nodes.index), graph.name == "fan"
    half = len(names) // 2
    assert len(rewrite.remove_identities(graph).nodes) == half + 1
    assert len(rewrite.remove_dead_nodes(graph).nodes) == len(names)
    assert len(rewrite.merge_common_subexpressions(graph).nodes) == (3 if is_fan else len(names))
    assert len(rewrite.replace_op(graph, "Relu", as_abs).search(op="Abs")) == half
    assert len(rewrite.extract_subgraph(graph, outputs=names[half]).nodes) == (
        2 if is_fan else half + 1
    )


def test_a_diff_finds_only_the_edits(graph):
    editor = graph.edit()
    editor.replace_uses("x", editor.add_node("negated", "Neg", ["x"]))
    editor.set_op(graph.nodes.index[-2], "Tanh")
    found = gw.diff(graph, editor.finish())
    assert list(found.changes["kind"]) == ["added", "changed"]
    assert "type=Tanh" in found.text()
    assert gw.diff(graph, built(graph.name, "_renamed")).changes.empty
