import numpy as np
import pytest

pytest.importorskip("tensorboard")
from google.protobuf import text_format
from tensorboard.compat.proto.graph_pb2 import GraphDef

import graphwidget as gw
from graphwidget import rewrite
from tests.invariants import check_invariants

FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'
DTYPE = 'attr { key: "dtype" value { type: DT_FLOAT } }'
TEXT = f"""
node {{ name: "x" op: "Placeholder" {DTYPE} }}
node {{ name: "a/same" op: "Identity" input: "x" {FLOAT} }}
node {{ name: "a/relu" op: "Relu" input: "a/same:0" device: "/cpu:0" {FLOAT}
        attr {{ key: "_class" value {{ list {{ s: "loc:@a/same" }} }} }} }}
node {{ name: "one" op: "f" input: "a/relu" }}
node {{ name: "two" op: "f" input: "one" input: "^a/relu" }}
library {{ function {{
  signature {{ name: "f" input_arg {{ name: "p" type: DT_FLOAT }}
              output_arg {{ name: "q" type: DT_FLOAT }} }}
  node_def {{ name: "neg" op: "Neg" input: "p" {FLOAT} }}
  ret {{ key: "q" value: "neg:y:0" }}
}} }}
versions {{ producer: 1000 }}
"""


def saved(graph, folder):
    check_invariants(graph)
    graph.save(folder / "out.pb", overwrite=True)
    return GraphDef.FromString((folder / "out.pb").read_bytes())


def nodes(proto):
    return {node.name: node for node in proto.node}


def test_an_untouched_graph_is_written_as_it_was(tmp_path):
    graph, expected = gw.load(TEXT).edit().finish(), text_format.Parse(TEXT, GraphDef())
    assert saved(graph, tmp_path) == expected
    graph.save(tmp_path / "out.pbtxt")
    assert text_format.Parse((tmp_path / "out.pbtxt").read_text(), GraphDef()) == expected


def test_real_graphs_survive_an_empty_edit(shared_data, tmp_path):
    paths = sorted((shared_data / "tf_graphdef").glob("*.pb"))
    assert paths
    for path in paths:
        assert saved(gw.load(path).edit().finish(), tmp_path) == GraphDef.FromString(
            path.read_bytes()
        )


def test_new_nodes_get_their_type_attributes_and_control_inputs_move(tmp_path):
    def as_maximum(editor, node):
        zero = editor.add_constant("a/zero", np.float32(0))
        return editor.add_node(editor.optimized_name(node.name), "Maximum", [node.inputs[0], zero])

    found = nodes(saved(rewrite.replace_op(gw.load(TEXT), "Relu", as_maximum), tmp_path))
    assert found["a/replaced_relu"].input == ["a/same", "a/zero"]
    assert found["a/replaced_relu"].attr["T"].type == found["a/zero"].attr["dtype"].type == 1
    assert found["two"].input == ["one", "^a/replaced_relu"]
    assert gw.load(tmp_path / "out.pb").value("a/zero") == 0


def test_colocation_with_a_removed_node_is_dropped(tmp_path):
    relu = nodes(saved(rewrite.remove_identities(gw.load(TEXT)), tmp_path))["a/relu"]
    assert (relu.input, list(relu.attr), relu.device) == (["x"], ["T"], "/cpu:0")


def test_editing_one_call_adds_a_function_for_it(tmp_path):
    editor = gw.load(TEXT).edit()
    editor.replace_uses("two/f/neg", editor.add_node("two/f/relu", "Relu", ["two/f/neg"]))
    proto = saved(editor.finish(), tmp_path)
    assert (nodes(proto)["one"].op, nodes(proto)["two"].op) == ("f", "f_1")
    assert dict(proto.library.function[1].ret) == {"q": "relu:activations:0"}
    assert proto.library.function[1].node_def[1].input == ["neg:y:0"]


def test_a_cut_tensor_becomes_a_placeholder_of_the_same_name(tmp_path):
    found = nodes(saved(rewrite.extract_subgraph(gw.load(TEXT), ["a/relu"], ["two"]), tmp_path))
    assert {name: node.op for name, node in found.items()} == {
        "a/relu": "Placeholder",
        "one": "f",
        "two": "f",
    }
    assert found["a/relu"].attr["dtype"].type == 1
    assert "shape" not in found["a/relu"].attr
