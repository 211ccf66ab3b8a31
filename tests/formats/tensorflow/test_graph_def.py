import sys

import pytest

import graphwidget as gw
from tests.formats.damage import FIXTURES, check_mutations, check_text_variants
from tests.invariants import check_invariants
from tests.round_trip import check_round_trip

graph_pb2 = pytest.importorskip("tensorboard.compat.proto.graph_pb2")

FOLDER = FIXTURES / "graphdef"
BRANCH = "pick/(indexed_case)/branches1"
CALLED = f"{BRANCH}/pick/indexed_case/PartitionedCall/f"


def node(name, op, *inputs, field="node", **attrs):
    entries = "".join(f'attr {{ key: "{k}" value {{ {v} }} }} ' for k, v in attrs.items())
    return f'{field} {{ name: "{name}" op: "{op}" input: {list(inputs)} {entries}}}\n'


def function(name, result, *nodes, signature=""):
    return f"""library {{ function {{ signature {{ name: "{name}" {signature}
        input_arg {{ name: "x" type: DT_FLOAT }} output_arg {{ name: "y" type: DT_FLOAT }} }}
        {"".join(nodes)} ret {{ key: "y" value: "{result}" }} }} }}\n"""


def inner(*args, **attrs):
    return node(*args, field="node_def", **attrs)


X = node("x", "Placeholder", dtype="type: DT_FLOAT")


@pytest.mark.parametrize("name", ["functions.pb", "functions.pbtxt"])
def test_functions_open_under_each_caller_with_flat_ports(name):
    graph = gw.load(FOLDER / name)
    check_invariants(graph)
    check_round_trip(graph)
    assert (graph.inputs, graph.outputs) == (("x:0", "k:0"), ("Identity:0",))
    assert graph.node(f"{CALLED}/Cast").inputs == (f"{CALLED}/(top):1",)
    assert graph.get_tensor_properties(f"{CALLED}/(top):1") == ("int32", (2,))
    assert list(graph.upstream(f"{BRANCH}/pick_indexed_case_neg_x", 1).index) == ["x"]
    assert graph.readable_dump().count("Node[type=TopKV2]") == 1


def test_a_version_1_graph_keeps_its_cycle_control_edges_devices_and_dtypes():
    graph = gw.load(FOLDER / "v1_loop.pb")
    check_invariants(graph)
    assert graph.node("loop/Merge").inputs == ("loop/Enter:0", "loop/NextIteration:0")
    assert graph.node("loop/Identity").inputs == ("loop/Switch:1",)
    edges = graph.edges.set_index(["source", "target"])["kind"]
    assert edges["layer/scale/Assign", "layer/mul"] == "control"
    variable = graph.nodes.loc["layer/(scale)"]
    assert list(variable[["kind", "device", "shape"]]) == ["parameter", "/device:GPU:0", (2,)]
    assert graph.get_tensor_properties("x") == ("float32", (None, 2))
    assert graph.get_tensor_properties("loop/(Less)") == ("bool", None)
    assert graph.get_tensor_properties("layer/mul") == ("float32", (None, 2))
    assert graph.get_tensor_properties("loop/Merge:1").dtype == "int32"
    assert graph.value("layer/scale/initial_value").tolist() == [2, 3]


def test_a_proto_object_loads_like_its_file():
    data = (FOLDER / "v1_loop.pb").read_bytes()
    assert gw.load(graph_pb2.GraphDef.FromString(data)).edges.equals(gw.load(data).edges)


def test_a_port_counts_the_tensors_of_earlier_list_outputs():
    split = inner("s", "SparseSplit", num_split="i: 3", T="type: DT_HALF")
    body = function("f", "n:y:0", split, inner("n", "Neg", "s:output_values:1"))
    graph = gw.load(X + node("call", "f", "x") + body)
    assert graph.node("call/f/n").inputs == ("call/f/s:4",)
    assert graph.get_tensor_properties("call/f/s:4").dtype == "float16"


def test_an_unknown_op_is_shown_and_a_guess_at_its_ports_is_reported():
    body = function("f", "n:z:0", inner("m", "Mine"), inner("n", "AddV2", "m:a:0", "m:b:1"))
    graph = gw.load(X + node("call", "f", "x") + body)
    assert graph.node("call/f/n").inputs == ("call/f/m:0", "call/f/m:2")
    assert graph.metadata["output order assumed, for lack of an op definition"] == "m (Mine)"


def test_a_generic_function_takes_each_callers_attributes():
    square = inner("s", "Square", "x", T='placeholder: "T"')
    body = function("f", "s:y:0", square, signature='attr { name: "T" type: "type" }')
    calls = node("a", "f", "x", T="type: DT_INT32") + node("b", "f", "x", T="type: DT_DOUBLE")
    graph = gw.load(X + calls + body)
    assert list(graph.nodes.loc[["a/f/s", "b/f/s"], "dtype"]) == ["int32", "float64"]
    assert graph.node("b/f/s").attrs["T"] == "float64"


def test_a_recursive_function_opens_once():
    graph = gw.load(X + node("call", "f", "x") + function("f", "r:y:0", inner("r", "f", "x")))
    assert list(graph.nodes.index) == ["x", "call", "call/f/x", "call/f/r"]


def test_a_library_alone_shows_its_functions():
    graph = gw.load(function("f", "n:y:0", inner("n", "Neg", "x")))
    assert (graph.graph_names, graph.outputs) == (("f",), ("n:0",))


def test_functions_that_double_at_each_level_are_refused():
    levels = [
        function(f"f{n}", "x", inner("a", f"f{n + 1}", "x"), inner("b", f"f{n + 1}", "x"))
        for n in range(60)
    ]
    with pytest.raises(gw.LimitError):
        gw.load(X + node("call", "f0", "x") + "".join(levels))


@pytest.mark.parametrize(
    ("tensor", "expected"),
    [
        ("dtype: DT_FLOAT float_val: 2", [2, 2, 2]),
        ("dtype: DT_INT8 int_val: [1, -2]", [1, -2, -2]),
        ("dtype: DT_BOOL", [False] * 3),
        ("dtype: DT_HALF half_val: 15360", [1, 1, 1]),
        ("dtype: DT_BFLOAT16 half_val: 16256", [1, 1, 1]),
        ("dtype: DT_COMPLEX64 scomplex_val: [1, 2]", [1 + 2j] * 3),
        ('dtype: DT_STRING string_val: ["a", "b"]', [b"a", b"b", b"b"]),
        (r'dtype: DT_QUINT8 tensor_content: "\001\002\377"', [1, 2, 255]),
    ],
)
def test_constants_are_decoded(tensor, expected):
    value = f"tensor {{ {tensor} tensor_shape {{ dim {{ size: 3 }} }} }}"
    assert gw.load(node("c", "Const", value=value)).value("c").tolist() == expected


def test_shapes_are_inferred_where_the_file_has_none_and_they_fit():
    def shaped(name, *sizes):
        dims = "".join(f"dim {{ size: {size} }} " for size in sizes)
        return node(name, "Placeholder", shape=f"shape {{ {dims}}}")

    graph = gw.load(
        node("relu", "Relu", "conv")
        + node("conv", "Conv2D", "x", "w", strides="list { i: [1, 2, 2, 1] }", padding='s: "VALID"')
        + node("misfit", "AddV2", "x", "w")
        + node("handle", "Placeholder", dtype="type: DT_RESOURCE", shape="shape {}")
        + node("read", "ReadVariableOp", "handle")
        + shaped("x", -1, 9, 8, 3)
        + shaped("w", 3, 3, 3, 16)
    )
    assert graph.get_tensor_properties("relu").shape == (None, 4, 3, 16)
    assert graph.get_tensor_properties("misfit").shape is None
    assert graph.get_tensor_properties("read").shape is None


def test_a_constant_that_claims_a_vast_shape_loads_but_is_not_filled():
    value = "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 1000000000000 } } }"
    graph = gw.load(node("c", "Const", value=value))
    assert "<not_supported>" in graph.readable_dump()
    with pytest.raises(gw.LimitError):
        graph.value("c")


def test_a_vast_list_length_is_refused():
    with pytest.raises(gw.LimitError):
        gw.load(node("s", "Split", num_split="i: 4000000000"))


def test_unknown_kinds_of_attribute_are_shown():
    graph = gw.load(node("n", "Mine", a="novel: 3", b="type: DT_NOVEL", c="list { type: 77 }"))
    assert dict(graph.node("n").attrs) == {
        "a": "<unknown: novel: 3>",
        "b": "<unknown: type: DT_NOVEL>",
        "c": ["type_77"],
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (X + node("n", "Neg", "gone").replace("'", '"'), "line 2: 'n' reads 'gone', but no node"),
        (X + node("n", "Neg", "x:1"), "Placeholder 'x' has no such output"),
        (X + X + node("n", "Neg", "x"), "several nodes have that name"),
        (X + node("n", "Neg", "x").replace("input", "inptu"), "line 2 has 'inptu'"),
        (X + X[:40], "line 2"),
    ],
)
def test_damaged_text_names_the_format_and_place(text, message):
    with pytest.raises(gw.FormatError, match=f"damaged TensorFlow GraphDef: .*{message}"):
        gw.load(text)


def test_a_cut_binary_file_names_the_format_and_place():
    with pytest.raises(gw.FormatError, match="GraphDef: it is cut off at byte 1,000"):
        gw.load((FOLDER / "functions.pb").read_bytes()[:1000])


def test_without_the_extra_the_package_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard.compat.proto.event_pb2", None)
    with pytest.raises(gw.MissingDependencyError, match="pip install tensorboard"):
        gw.load(FOLDER / "functions.pb")


def test_other_encodings_and_logs_read_the_same():
    check_text_variants(FOLDER / "functions.pbtxt")


@pytest.mark.parametrize("name", ["functions.pb", "functions.pbtxt", "v1_loop.pb"])
def test_mutated_bytes_give_a_graph_or_a_graph_error(name):
    check_mutations(FOLDER / name, "graphdef")


@pytest.mark.parametrize(("producer", "shape"), [(0, None), (21, None), (22, ())])
def test_an_old_placeholders_empty_shape_is_unknown(producer, shape):
    text = node("x", "Placeholder", shape="shape {}") + f"versions {{ producer: {producer} }}"
    assert gw.load(text).get_tensor_properties("x").shape == shape


def test_every_output_of_an_unknown_op_may_be_read_in_turn():
    ports = [f"a:{port}" for port in range(2_000)]
    graph = gw.load(node("a", "Shards") + node("b", "Gathered", *ports))
    assert len(graph.node("a").outputs) == 2_000


@pytest.mark.parametrize("sizes", [[-2, -3], [-1], [3] + [1] * 70])
def test_a_constant_with_an_impossible_shape_is_called_invalid(sizes):
    dims = " ".join(f"dim {{ size: {size} }}" for size in sizes)
    tensor = f"tensor {{ dtype: DT_FLOAT tensor_shape {{ {dims} }} float_val: [1, 2] }}"
    graph = gw.load(node("k", "Const", value=tensor))
    assert graph.node("k").attrs["value"] == "<invalid>"
    with pytest.raises(gw.FormatError, match="does not fit"):
        graph.value("k")
