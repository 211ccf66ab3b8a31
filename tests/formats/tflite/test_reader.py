import shutil
import sys

import numpy as np
import pytest

import graphwidget as gw
from tests.formats.damage import FIXTURES, check_mutations
from tests.invariants import check_invariants
from tests.round_trip import check_round_trip

tflite = pytest.importorskip("tflite")

RANKER, DENSE = (FIXTURES / "tflite" / name for name in ("ranker.tflite", "dense_int8.tflite"))


def test_each_signature_is_a_graph_and_subgraphs_open_under_their_callers():
    graph = gw.load(RANKER)
    check_invariants(graph)
    check_round_trip(graph)
    assert graph.graph_names == ("double", "serving_default")
    assert graph.metadata["signature double"] == "(v=double_v:0) -> (twice=PartitionedCall:0)"
    assert graph.get_node_type("serving_default/grow/cond/grow/Less") == "LESS"
    argument = "serving_default/gate/then_branch/gate_true_470_arg0"
    assert list(graph.upstream(argument, 1).index) == ["serving_default/grow"]
    assert graph.get_tensor_properties("serving_default_x:0") == ("float32", (None, 4))


def test_quantisation_parameters_give_back_the_weights():
    graph = gw.load(DENSE)
    weights = graph.node("dense/matmul")
    assert (weights.kind, weights.scope) == ("parameter", "dense")
    real = graph.value("dense/matmul") * np.reshape(weights.attrs["scale"], (-1, 1))
    np.testing.assert_allclose(real.T, np.linspace(-1, 1, 12).reshape(4, 3), atol=0.01)
    assert graph.node("serving_default_x").attrs["scale"] == pytest.approx(3 / 255)
    assert graph.node("PartitionedCall").attrs["fused_activation_function"] == "RELU"


def test_weights_are_not_read_from_a_file_that_has_changed(tmp_path):
    path = shutil.copy(DENSE, tmp_path / "model.bin")
    graph = gw.load(path)
    path.write_bytes(b"other")
    with pytest.raises(gw.ValueNotKeptError, match="has changed"):
        graph.value("dense/matmul")


def test_an_unknown_operator_is_shown_by_number():
    data = bytearray(DENSE.read_bytes())
    table = tflite.Model.GetRootAs(data).OperatorCodes(0)._tab
    data[table.Pos + table.Offset(10)] = 250
    assert gw.load(data).get_node_type("PartitionedCall") == "BUILTIN_250"


def test_a_cut_file_names_the_format_and_place():
    with pytest.raises(gw.FormatError, match="damaged TFLite model: .* at byte 700"):
        gw.load(DENSE.read_bytes()[:700])


def test_without_the_extra_the_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tflite", None)
    with pytest.raises(gw.MissingDependencyError, match="pip install tflite"):
        gw.load(DENSE)


@pytest.mark.parametrize("path", [RANKER, DENSE])
def test_mutated_bytes_give_a_graph_or_a_graph_error(path):
    check_mutations(path, "tflite")


def test_every_sample_opens(shared_data):
    paths = sorted(shared_data.glob("tflite/*.tflite"))
    assert paths
    for path in paths:
        graph = gw.load(path)
        check_invariants(graph)
        check_round_trip(graph)


def test_a_signature_in_the_metadata_and_a_custom_ops_options_are_read(shared_data):
    exported = gw.load(shared_data / "tflite/half_plus_two_sigdef.tflite")
    assert exported.metadata["signature serving_default"].endswith("-> (y=y:0)")
    custom = gw.load(shared_data / "tflite/audio_preprocessor_int8.tflite").node("signal_rfft")
    assert (custom.op, custom.attrs["fft_length"]) == ("SignalRfft", 512)


def test_custom_options_that_share_their_bytes_are_not_multiplied():
    from flatbuffers import flexbuffers

    from graphwidget.formats.tflite.options import custom_options

    builder = flexbuffers.Builder()
    with builder.Map():
        builder.TypedVectorFromElements("sizes", list(range(100)))
    assert custom_options(bytes(builder.Finish())) == {"sizes": list(range(100))}
    builder = flexbuffers.Builder()
    with builder.Map():
        builder.TypedVectorFromElements("sizes", list(range(100)))
        vector = builder.LastValue
        for number in range(200):
            builder.Key(f"k{number}")
            builder.ReuseValue(vector)
    data = bytes(builder.Finish())
    assert custom_options(data) == {"custom_options": data}
