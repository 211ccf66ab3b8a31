import pytest

import graphwidget as gw
from graphwidget.graph.grouping import scope_signatures
from graphwidget.graph.hierarchy import ScopeKind
from tests.graph.grouping.models import Net, grouped, members, segments, transformer
from tests.invariants import check_invariants


def test_nodes_are_renamed_and_nothing_else_changes():
    flat = transformer(3)
    graph = flat.infer_scopes()
    check_invariants(graph)
    assert {"block.0", "block.1", "block.2"} <= set(graph.list_nodes().index)
    assert (graph.columns.hierarchy.kind[1:] == ScopeKind.INFERRED).all()
    assert list(graph.nodes["full_name"]) == list(flat.nodes.index)
    renamed = dict(zip(flat.nodes.index, graph.nodes.index, strict=True))
    for end in ("source", "target"):
        assert list(graph.edges[end]) == [renamed[name] for name in flat.edges[end]]
    assert set(flat.nodes["scope"]) == {""}


def test_a_scoped_graph_and_an_inferred_one_stay_as_they_are():
    for graph in (transformer(300, "layers.{}"), transformer(5).infer_scopes()):
        assert graph.infer_scopes().columns.names == graph.columns.names


def test_weight_names_group_and_name_a_small_graph_with_no_repeat():
    net = Net()
    x = net.input()
    for width, module in enumerate(["net.stem", "net.body.0.up", "net.body.0.down", "net.head"], 2):
        x = net.op("Relu", net.linear(x, width, width + 1, module))
    nodes = net.build().infer_scopes().nodes.query("kind == 'op'")
    assert list(nodes["scope"]) == ["stem"] * 3 + ["body.0"] * 6 + ["head"] * 3


def test_weight_names_name_the_blocks_of_a_repeat():
    net = Net()
    x = net.input()
    for number in range(4):
        x = net.op("Relu", net.linear(x, 4, 4, f"layers.{number}"))
    graph = net.build().infer_scopes()
    assert segments(graph.columns.hierarchy) == [f"layers.{number}" for number in range(4)]


def without_names(model):
    names = {"": ""}

    def blank(name):
        return names.setdefault(name, f"t{len(names)}")

    graph = model.graph
    for value in (*graph.input, *graph.output, *graph.value_info, *graph.initializer):
        value.name = blank(value.name)
    for node in graph.node:
        node.name = ""
        node.input[:], node.output[:] = map(blank, node.input), map(blank, node.output)
    return model


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["minilm", "minilm_int8"])
def test_minilm_shows_its_six_layers_with_every_name_stripped(name, real_onnx):
    onnx = pytest.importorskip("onnx")
    named = gw.load(real_onnx(name)).columns
    graph = gw.load(without_names(onnx.load(real_onnx(name))))
    hierarchy, layers = grouped(graph), [f"block.{number}" for number in range(6)]
    assert [name for name in segments(hierarchy) if name.startswith("block")] == layers
    assert (
        len({scope_signatures(graph.columns, hierarchy)[hierarchy.index[n]] for n in layers}) == 1
    )
    for number, layer in enumerate(layers):
        expected = members(named, named.hierarchy, f"encoder/layer.{number}")
        # The quantiser names the op that prepares a layer's input after the layer before.
        moved = set(members(graph.columns, hierarchy, layer)) ^ set(expected)
        assert {named.op(node) for node in moved} <= {"DynamicQuantizeLinear"}
    assert set(layers) <= set(graph.infer_scopes().list_nodes().index)


@pytest.mark.real_models
def test_the_named_layers_of_minilm_are_identical(real_onnx):
    columns = gw.load(real_onnx("minilm")).columns
    signatures, index = scope_signatures(columns, columns.hierarchy), columns.hierarchy.index
    assert len({signatures[index[f"encoder/layer.{number}"]] for number in range(6)}) == 1


@pytest.mark.real_models
@pytest.mark.parametrize("name", ["kokoro", "piper"])
def test_every_page_of_a_speech_model_is_bounded(name, real_onnx):
    graph = gw.load(real_onnx(name))
    # Their own scopes depend on each other both ways.
    assert len(grouped(graph, acyclic=False)) > len(graph.columns.hierarchy)
