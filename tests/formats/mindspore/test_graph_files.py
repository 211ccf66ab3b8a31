"""Debugger and summary graphs. Apart from small.json, MindSpore wrote the fixtures."""

import json
import random
import shutil
from pathlib import Path

import pytest
from google.protobuf import json_format, text_format

import graphwidget as gw
from graphwidget.formats.mindspore.schema import graph_messages
from tests.invariants import check_invariants
from tests.round_trip import check_round_trip

FIXTURES = Path(__file__).parents[2] / "fixtures"
SMALL, TRAINING = FIXTURES / "mindspore" / "small.json", FIXTURES / "mindspore" / "training.pb"
SUMMARY = FIXTURES / "mindspore" / "events.out.events.summary_MS"
OWN = sorted(path for path in FIXTURES.glob("mind*/*") if path.is_file())
MLP = "Default/network-WithLossCell/_backbone-Mlp"


def small_message():
    return json_format.Parse(SMALL.read_text("utf-8"), graph_messages(by_name=True)["Graph"]())


def check_whole(graph):
    for view in (graph, graph.aggregate()):
        check_invariants(view)
        check_round_trip(view, scopes=2)


@pytest.mark.parametrize("path", OWN, ids=lambda path: path.name)
def test_each_fixture_is_found_from_its_bytes_and_survives_the_dump(path):
    graph = gw.load(path.read_bytes())
    assert graph.format == path.parent.name
    check_whole(graph)


def test_each_sample_file_opens_and_survives_the_dump(shared_data):
    patterns = ("mindir/*.mindir", "mindspore_pb/*.json", "mindspore_*/**/*.pb")
    paths = [path for pattern in patterns for path in shared_data.glob(pattern)]
    assert len(paths) >= 10
    for path in paths:
        check_whole(gw.load(path))


def test_nodes_get_names_types_attributes_and_edges():
    graph = gw.load(SMALL)
    matmul, item = graph.node("Default/dense/MatMul1"), graph.node("Default/TupleGetItem-op8")
    assert matmul.attrs == {"transpose_b": True, "input_names": ["a", "b"], "novel": "DT_77"}
    assert matmul.input_names == ("a", "b")
    assert graph.get_tensor_properties(matmul.name) == ("float16", (None, 4))
    assert graph.get_tensor_properties("x") == ("float16", ("batch", 3))
    assert item.inputs == ("Default/TopK-op7:0", "Default/TopK-op7:1", "cst1:0")
    assert item.control_inputs == (matmul.name,)
    assert graph.outputs == (f"{item.name}:0",)
    assert graph.value("cst2").tolist() == [0.5, 1.5]
    assert graph.list_nodes("Default", detail=True).loc["Default/TopK-op7", "output_i"] == 1


def test_a_tuple_member_has_the_shape_that_its_reader_states_or_none():
    graph = gw.load(SMALL)
    assert graph.get_tensor_properties("Default/TopK-op7:1") == ("int32", (None, 1))
    assert graph.get_tensor_properties("Default/TopK-op7:0") == ("float16", None)


def test_an_operand_that_names_no_node_keeps_its_position_and_is_reported():
    graph = gw.load(SMALL)
    node = graph.node("größe[:Scalar]")
    assert node.name == "Default/ScalarSummary4"
    assert node.inputs == ("cst2:0", None, "Default/TupleGetItem-op8:0")
    assert "'gone'" in graph.metadata["unconnected"]


@pytest.mark.parametrize("path", [TRAINING, SUMMARY], ids=["debugger", "summary"])
def test_the_batch_is_an_input_and_moments_are_not_weights(path):
    graph = gw.load(path)
    assert graph.inputs == ("inputs0:0", "inputs1:0")
    weights = {"fc1.weight", "fc1.bias", "fc2.weight", "fc2.bias"}
    assert set(graph.search(category="weight").index) == weights
    assert graph.get_tensor_properties("fc1.weight") == ("float32", (5, 4))


def test_a_location_is_the_users_line_and_not_the_librarys():
    file, _, line = gw.load(TRAINING).node(f"{MLP}/fc1-Dense/MatMul-op0").location.partition(":")
    assert file == "make_fixtures.py"
    assert int(line) > 0


def test_a_debugger_tensor_is_told_from_a_summary_tensor(shared_data):
    graph = gw.load(shared_data / "mindspore_pb" / "lenet.pb")
    assert graph.value("cst8").shape == (32, 1)
    assert {float(graph.value(name)) for name in ("cst1", "cst2")} == {0.0, 1.0}


def test_a_summary_folder_opens_even_while_it_is_written(tmp_path):
    (tmp_path / SUMMARY.name).write_bytes(SUMMARY.read_bytes() + SUMMARY.read_bytes()[:20])
    assert gw.load(tmp_path).readable_dump() == gw.load(SUMMARY).readable_dump()


def test_the_graphs_of_a_dump_come_in_numeric_order(tmp_path):
    folder = tmp_path / "rank_0" / "graphs"
    folder.mkdir(parents=True)
    for number in (10, 2):
        message = small_message()
        message.name = f"kernel_graph_{number}"
        (folder / f"ms_output_trace_code_graph_{number}.pb").write_bytes(
            message.SerializeToString()
        )
    graph = gw.load(tmp_path)
    assert graph.graph_names == ("kernel_graph_2", "kernel_graph_10")
    assert graph.node("kernel_graph_10/Default/dense/MatMul1").inputs[0] == "kernel_graph_10/x:0"


SPELLINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n\n" + text.replace("\n", "\n\n")).encode(),
    "log": lambda text: f'[INFO] {{"rank": 0}}\n{{"level": 1}}\nsaving\n{text}'.encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("write", [json_format.MessageToJson, text_format.MessageToString])
def test_text_reads_the_same_however_it_was_saved(spelling, write):
    data = SPELLINGS[spelling](write(small_message()))
    assert gw.load(data).readable_dump(shapes=True) == gw.load(SMALL).readable_dump(shapes=True)


def test_binary_and_json_in_other_forms_give_the_same_graph():
    message, wanted = small_message(), gw.load(SMALL).readable_dump(shapes=True)
    content = json_format.MessageToDict(message, preserving_proto_field_name=True)
    forms = (
        message.SerializeToString(),
        json.dumps(content, sort_keys=True).encode(),
        json.dumps({"irVersion": "1", "graph": content}).encode(),
        json.dumps({"later_field": 1, **content}).encode(),
    )
    for data in forms:
        assert gw.load(data).readable_dump(shapes=True) == wanted


@pytest.mark.parametrize(
    ("path", "words"),
    [
        (SMALL, r"MindSpore graph in JSON: line \d+"),
        (TRAINING, r"MindSpore graph: it is cut off at byte"),
        (SUMMARY, r"MindSpore summary: it is cut off at byte"),
        (FIXTURES / "mindir" / "mlp.mindir", r"MindIR model: it is cut off at byte"),
    ],
)
def test_a_file_cut_short_names_its_format_and_the_place(path, words, tmp_path):
    data = path.read_bytes()
    (tmp_path / "graph.pb").write_bytes(data[: len(data) // 2])
    with pytest.raises(gw.FormatError, match=words):
        gw.load(tmp_path / "graph.pb")


def test_a_json_field_of_the_wrong_type_is_named():
    text = SMALL.read_text("utf-8").replace('"size": "4"', '"size": "four"', 1)
    with pytest.raises(gw.FormatError, match=r"node\[0\].*size"):
        gw.load(text.encode())


def test_tuples_cannot_multiply_into_endless_operands():
    message = graph_messages()["Graph"]()
    node = message.node.add(name="1", op_type="Split")
    for _ in range(4000):
        node.output_type.sequence_type.elem_types.add()
        node.input.add(name="1")
    with pytest.raises(gw.LimitError, match="operands"):
        gw.load(message.SerializeToString())


@pytest.mark.parametrize("path", OWN, ids=lambda path: path.name)
def test_mutated_bytes_give_a_graph_or_a_graph_error(path, tmp_path):
    generator, original = random.Random(7), path.read_bytes()
    shutil.copytree(FIXTURES / "mindir" / "split_variables", tmp_path / "split_variables")
    opened = 0
    for _ in range(40):
        data = bytearray(original)
        for _ in range(generator.choice((1, 1, 4))):
            data[generator.randrange(len(data))] = generator.choice((0, 1, 49, 127, 255))
        (tmp_path / "mutated").write_bytes(data)
        try:
            gw.load(tmp_path / "mutated").aggregate().readable_dump(shapes=True)
            opened += 1
        except gw.GraphError:
            pass
    assert opened
