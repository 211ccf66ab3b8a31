"""Compares with TensorFlow's own reading of the same graphs, where it is installed."""

import numpy as np
import pytest

import graphwidget as gw
from tests.formats.damage import FIXTURES
from tests.invariants import check_invariants
from tests.round_trip import check_round_trip

tf = pytest.importorskip("tensorflow")
pytest.importorskip("tensorboard")

from google.protobuf import text_format
from tensorflow.core.protobuf.saved_model_pb2 import SavedModel
from tensorflow.python.framework.function_def_to_graph import function_def_to_graph


def read_graph_def(path):
    if path.name in ("saved_model.pb", "ranker.pb"):
        return SavedModel.FromString(path.read_bytes()).meta_graphs[0].graph_def
    if path.suffix == ".pbtxt":
        return text_format.Parse(path.read_text(), tf.compat.v1.GraphDef())
    return tf.compat.v1.GraphDef.FromString(path.read_bytes())


def check_body(columns, body, theirs):
    nodes = np.flatnonzero(columns.node_body == body).tolist()
    assert len(nodes) >= len(columns.bodies[body].inputs)
    for node in nodes:
        op = theirs.get_operation_by_name(columns.full_names[node])
        assert columns.op(node) in (op.type, "Data")
        assert [*map(columns.tensor_full_name, columns.operands[node])] == [
            tensor.name for tensor in op.inputs
        ]
        assert {columns.full_names[source] for source in columns.controls[node]} == {
            source.name for source in op.control_inputs
        }
        dtypes = [columns.tensor_type(tensor).dtype for tensor in columns.outputs(node)]
        if op.type != "VarHandleOp":
            assert dtypes == [tensor.dtype.base_dtype.name for tensor in op.outputs]
            for tensor, expected in zip(columns.outputs(node), op.outputs, strict=True):
                shape = columns.tensor_type(tensor).shape
                assert shape is None or expected.shape.is_compatible_with(shape), op.name
        if op.type == "Const":
            expected = tf.make_ndarray(op.get_attr("value"))
            np.testing.assert_array_equal(columns.details.value(node), expected, strict=True)


def check_file(path):
    columns, graph_def = gw.load(path).columns, read_graph_def(path)
    functions = {function.signature.name: function for function in graph_def.library.function}
    with tf.Graph().as_default() as imported:
        tf.import_graph_def(graph_def, name="")
        assert np.sum(columns.node_body == 0) == len(imported.get_operations())
        check_body(columns, 0, imported)
        for number, body in enumerate(columns.bodies[1:], 1):
            theirs = function_def_to_graph(functions[body.name])
            check_body(columns, number, theirs)
            assert [*map(columns.tensor_full_name, body.outputs)] == [
                t.name for t in theirs.outputs
            ]


def test_ops_edges_slots_dtypes_and_constants_agree():
    for path in [*(FIXTURES / "graphdef").iterdir(), FIXTURES / "savedmodel" / "ranker.pb"]:
        check_file(path)


def test_they_agree_on_the_samples_too(shared_data):
    refused = ("foo.pbtxt", "tensorboard_demo.pbtxt")  # by TensorFlow's importer
    for path in sorted(shared_data.glob("tf_*/**/*.pb*")):
        if path.name not in refused:
            check_file(path)


def test_tflite_tensors_agree_with_the_interpreter(shared_data):
    for path in [*shared_data.glob("tflite/*.tflite"), FIXTURES / "tflite" / "dense_int8.tflite"]:
        if path.name == "person_detect.tflite":  # The interpreter refuses it.
            continue
        columns = gw.load(path).columns
        interpreter = tf.lite.Interpreter(str(path))
        tensors = {found["index"]: found for found in interpreter.get_tensor_details()}
        nodes = np.flatnonzero((columns.node_body == 0) & (columns.kind == 0)).tolist()
        for node, op in zip(nodes, interpreter._get_ops_details(), strict=True):
            assert columns.op(node) == op["op_name"]
            ours = [*columns.operands[node], *columns.outputs(node)]
            for tensor, index in zip(ours, [*op["inputs"], *op["outputs"]], strict=True):
                assert (tensor < 0) == (index < 0)
                if index >= 0:
                    check_tensor(columns, tensor, tensors[index], interpreter)


def check_tensor(columns, tensor, theirs, interpreter):
    shape = tuple(None if size < 0 else size for size in theirs["shape_signature"])
    assert columns.tensor_names[tensor] == theirs["name"]
    assert columns.tensor_type(tensor) == (np.dtype(theirs["dtype"]).name, shape)
    found = columns.details.facts(tensor).get("quantization", {})
    assert list(found.get("scale", ())) == list(theirs["quantization_parameters"]["scales"])
    if (value := columns.details.value(columns.tensor_node[tensor])) is not None:
        np.testing.assert_array_equal(value, interpreter.get_tensor(theirs["index"]), strict=True)


def test_a_live_graph_loads_with_its_shapes():
    with tf.Graph().as_default() as live:
        tf.split(tf.compat.v1.placeholder("float16", [None, 6], "x"), 3, axis=1, name="parts")
    for source in (live, live.as_graph_def()):
        assert gw.load(source).get_tensor_properties("(parts):2") == ("float16", (None, 2))


def test_a_concrete_function_has_its_inputs_outputs_and_variables():
    kernel = tf.Variable(np.ones((4, 3), "float32"), name="kernel")
    function = tf.function(lambda x: tf.cond(x[0, 0] > 0, lambda: x @ kernel, lambda: x[:, 1:]))
    graph = gw.load(function.get_concrete_function(tf.TensorSpec([2, 4])))
    check_invariants(graph)
    check_round_trip(graph)
    assert (graph.inputs, graph.outputs) == (("x:0",), ("Identity:0",))
    assert graph.list_nodes()["parameters"].sum() == 12
    assert graph.value("kernel:0").sum() == 12
    assert "MatMul" in set(graph.nodes["op"])
    with pytest.raises(gw.InvalidArgumentError, match="get_concrete_function"):
        gw.load(function)


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_inferred_shapes_are_tensorflows(padding):
    with tf.Graph().as_default() as live:
        x = tf.compat.v1.placeholder("float32", [None, 21, 18, 3])
        y = tf.nn.conv2d(x, np.ones((3, 2, 3, 8), "f"), [1, 2, 3, 1], padding)
        dilated = {"input": y, "filter": np.ones((2, 2, 8, 2), "f"), "dilations": [1, 2, 2, 1]}
        y = tf.raw_ops.DepthwiseConv2dNative(**dilated, strides=[1] * 4, padding=padding)
        y = tf.nn.max_pool(tf.pad(y, [[0, 0], [1, 2], [0, 3], [0, 0]]), 3, 2, padding)
        first = tf.transpose(y, [0, 3, 1, 2])
        tf.nn.avg_pool(first, 2, 2, padding, "NCHW")
        tf.nn.conv2d(first, np.ones((2, 2, 16, 5), "f"), 2, padding, "NCHW")
        y = tf.squeeze(tf.reduce_mean(y, [1, -2], keepdims=True), [1, 2])
        y = tf.matmul(y, np.ones((6, 16), "f"), transpose_b=True) * np.ones((1, 6), "f")
        y = tf.stack(tf.split(tf.concat([y, y], -1), 3, 1), axis=-2)
        y = tf.matmul(y, y, adjoint_b=True)
        tf.argmax(tf.expand_dims(tf.unstack(y, axis=1)[2], -1), 1)
        tf.shape(tf.reshape(y, [-1, 9]) + tf.random.uniform([1, 9]))
        tf.reshape(np.ones((4, 6)), [3, -1])
    ours, theirs = (gw.load(form).tensors["shape"] for form in (live.as_graph_def(), live))
    assert ours[ours != theirs].to_dict() == {}
