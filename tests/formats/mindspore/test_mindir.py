"""MindIR files that MindSpore exported; see make_fixtures.py."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import graphwidget as gw
from graphwidget.formats.mindspore.schema import mindir_messages

FOLDER = Path(__file__).parents[2] / "fixtures" / "mindir"
WEIGHT = np.arange(20, dtype="float32").reshape(5, 4)


def test_scopes_shapes_and_the_interface_come_through():
    graph = gw.load(FOLDER / "mlp.mindir")
    assert graph.inputs == ("x:0",)
    assert graph.get_tensor_properties(graph.outputs[0]) == ("float32", (3, 2))
    assert graph.get_node_type("Default/fc1-Dense/MatMul-op0") == "MatMul"
    assert graph.list_nodes()["parameters"].sum() == 5 * 4 + 5 + 2 * 5 + 2
    assert graph.metadata["producer"].startswith("MindSpore 2.")


@pytest.mark.parametrize(
    "source", [FOLDER / "mlp.mindir", FOLDER / "split_graph.mindir", "bytes"], ids=str
)
def test_weights_are_read_from_the_file_beside_it_or_from_bytes(source):
    graph = gw.load((FOLDER / "mlp.mindir").read_bytes() if source == "bytes" else source)
    np.testing.assert_array_equal(graph.value("fc1.weight"), WEIGHT)


def test_a_weight_of_a_changed_file_is_refused(tmp_path):
    path = Path(shutil.copy(FOLDER / "mlp.mindir", tmp_path))
    graph = gw.load(path)
    path.write_bytes(b"other")
    with pytest.raises(gw.ValueNotKeptError, match="changed"):
        graph.value("fc1.weight")


@pytest.mark.parametrize("location", ["../split_variables/data_0", "link/data_0", "absent"])
def test_data_outside_the_models_folder_is_not_read(location, tmp_path):
    shutil.copytree(FOLDER / "split_variables", tmp_path / "split_variables")
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "link").symlink_to(tmp_path / "split_variables")
    model = mindir_messages()["Model"].FromString((FOLDER / "split_graph.mindir").read_bytes())
    for tensor in model.graph.parameter:
        tensor.external_data.location = location
    (tmp_path / "model" / "m.mindir").write_bytes(model.SerializeToString())
    with pytest.raises(gw.ValueNotKeptError, match="outside the model's folder"):
        gw.load(tmp_path / "model" / "m.mindir").value("fc1.weight")


def test_a_loop_opens_once_and_captures_the_outer_weights():
    graph = gw.load(FOLDER / "loop.mindir")
    (matmul,), (split,) = graph.search(op="MatMul").index, graph.search(op="Split").index
    assert "/then_branch/" in matmul
    assert "/else_branch/" in split
    assert {"fc.weight", "x"} <= set(graph.upstream(matmul).index)
    assert matmul in graph.upstream(graph.outputs[0]).index
    assert [graph.get_tensor_properties(t).shape for t in graph.node(split).outputs] == [(3, 2)] * 2
    calls = [graph.node(name) for name in graph.search(op="call").index]
    (again,) = [call for call in calls if "recursive_call" in call.attrs]
    assert graph.list_nodes(again.name).empty
    assert "unconnected" not in graph.metadata


def test_sample_models_keep_attributes_and_open_sizes(shared_data):
    convnet = gw.load(shared_data / "mindir" / "convnet.mindir")
    conv = convnet.node("Default/0-Conv2d/Conv2D-op0")
    assert (conv.attrs["kernel_size"], conv.input_names) == ([5, 5], ("x", "w"))
    dynamic = gw.load(shared_data / "mindir" / "dynamic_batch.mindir")
    assert dynamic.get_tensor_properties("x") == ("float32", (None, 6))


def test_functions_that_double_at_each_level_are_refused():
    model = mindir_messages()["Model"](ir_version="1.1", producer_name="MindSpore")
    for level in range(40):
        graph = model.functions.add() if level else model.graph
        graph.name = f"f{level}"
        for call in "ab":
            graph.node.add(name=f"{call}{level}", op_type=f"REF::f{level + 1}")
    with pytest.raises(gw.LimitError):
        gw.load(model.SerializeToString())
