"""Each of these files is small, and would take minutes or gigabytes if it were read as written."""

import tracemalloc

import pytest
from onnx import helper

import graphwidget as gw
from graphwidget.formats import call_plan
from graphwidget.formats.mindspore.schema import mindir_messages

LONG = "n" * 50_000
CALLS = 2_000


def onnx_model(calls, *bodies):
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("a", 1)]
    local = [
        helper.make_function("a", f"F{n}", ["x"], ["y"], nodes, opsets)
        for n, nodes in enumerate(bodies)
    ]
    graph = helper.make_graph([onnx_call(0)] * calls, "g", [], [])
    return helper.make_model(graph, functions=local, opset_imports=opsets).SerializeToString()


def onnx_call(number):
    return helper.make_node(f"F{number}", ["x"], ["y"], domain="a")


def onnx_operands():
    return onnx_model(CALLS, [helper.make_node("Sum", ["x"] * 20_000, ["y"])])


def onnx_names():
    return onnx_model(CALLS, [helper.make_node("Neg", ["x"], [LONG])] * 20)


def mindir(calls=CALLS):
    """The model, and a function that it calls many times."""
    model = mindir_messages()["Model"](ir_version="1", producer_name="MindSpore")
    model.graph.name = "main"
    for number in range(calls):
        model.graph.node.add(op_type="REF::f", output=[f"r{number}"])
    return model, model.functions.add(name="f")


def mindir_inputs():
    model, function = mindir()
    for _ in range(2_000):
        function.input.add(name="x")
    return model.SerializeToString()


def mindir_results():
    model, function = mindir()
    results = function.node.add(op_type="Split").attribute.add(name="shape")
    for _ in range(5_000):
        results.tensors.add()
    return model.SerializeToString()


def mindir_operands():
    model, function = mindir()
    function.node.add(op_type="AddN", input=["x"] * 20_000)
    return model.SerializeToString()


def ge_outputs():
    pair = 'op {{ name: "a{0}" }} op {{ name: "b{0}" input: "a{0}:1023" }}\n'
    return "graph {\n" + "".join(map(pair.format, range(10_000))) + "}\n"


def ge_names():
    calls = 'op { name: "c" type: "If" subgraph_name: "f" }\n' * CALLS
    ops = f'op {{ name: "x" type: "{LONG}" }}\n' * 20
    return f'graph {{ name: "g"\n{calls}}}\ngraph {{ name: "f"\n{ops}}}\n'


def readable_outputs():
    graph = 'graph("g{}"):\n  %a : [#users=99999] = Node[type=Split] ()\n'
    return "".join(map(graph.format, range(150)))


def readable_gaps():
    call = "  %c{} : [#users=1] = Node[type=If] (attrs = {{then_branch: %f}})\n"
    inputs = ", ".join(f"x_{250 * n}=%a" for n in range(200))
    return (
        f'graph("g"):\n{"".join(map(call.format, range(CALLS)))}graph("f"):\n'
        f"  %a : [#users=1] = Node[type=Data] ()\n"
        f"  %b : [#users=1] = Node[type=AddN] (inputs = ({inputs}))\n"
    )


def split(length):
    return f'name: "s" op: "Unpack" attr {{ key: "num" value {{ {length} }} }}'


def graph_def_functions():
    function = 'function {{ signature {{ name: "f{}" }} node_def {{ {} }} }}\n'
    return f"library {{\n{''.join(function.format(n, split('i: 99999')) for n in range(99))}}}\n"


def graph_def_bindings():
    call = 'node {{ name: "c{}" op: "f" attr {{ key: "n" value {{ i: 99999 }} }} }}\n'
    signature, node = 'signature { name: "f" attr { name: "n" } }', split('placeholder: "n"')
    library = f"library {{ function {{ {signature} node_def {{ {node} }} }} }}\n"
    return "".join(map(call.format, range(CALLS))) + library


def graph_def_arguments():
    results = 'output_arg { name: "r" number_attr: "n" }\n' * 2_000
    return (
        'node { name: "c" op: "f" attr { key: "n" value { i: 99999 } } }\n'
        f'library {{ function {{ signature {{ name: "f" input_arg {{ name: "x" }} {results} }}\n'
        'ret { key: "r" value: "x" } } }\n'
    )


FILES = [
    onnx_operands,
    onnx_names,
    mindir_inputs,
    mindir_results,
    mindir_operands,
    ge_outputs,
    ge_names,
    readable_outputs,
    readable_gaps,
    graph_def_functions,
    graph_def_bindings,
    graph_def_arguments,
]


@pytest.mark.parametrize("make", FILES)
def test_the_file_is_refused(make):
    if make.__name__.startswith("graph_def"):
        pytest.importorskip("tensorboard")
    with pytest.raises(gw.LimitError):
        gw.load(make())


def test_onnx_functions_that_all_call_each_other_are_refused_as_they_open(monkeypatch):
    """Counting beforehand takes each function's size from one order of calls, and there are n!."""
    monkeypatch.setattr(call_plan, "MAX_COPIED_NODES", 5_000)
    body = [*map(onnx_call, range(8)), *[helper.make_node("Neg", ["x"], ["y"])] * 20]
    with pytest.raises(gw.LimitError, match="copied"):
        gw.load(onnx_model(1, *[body] * 8))


def test_a_mindir_functions_data_is_not_copied_for_each_call():
    model, function = mindir(calls=100)
    data = {"dims": [1 << 20], "data_type": 2, "raw_data": bytes(1 << 20)}
    function.parameter.add(name="w", **data)
    function.node.add(op_type="Constant", output=["k"]).attribute.add().tensors.add(**data)
    gw.load(mindir(calls=1)[0].SerializeToString())  # imports the reader
    tracemalloc.start()
    try:
        graph = gw.load(model.SerializeToString())
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
    stored = graph.nodes.index[graph.nodes["kind"] != "op"]
    assert [graph.value(name).size for name in stored[-2:]] == [1 << 20] * 2


def onnx_op(op, shapes, **attrs):
    inputs = [helper.make_tensor_value_info(f"x{n}", 1, shape) for n, shape in enumerate(shapes)]
    node = helper.make_node(op, [info.name for info in inputs], ["y"], **attrs)
    opsets = [helper.make_opsetid("", 23)]
    return helper.make_model(helper.make_graph([node], "g", inputs, []), opset_imports=opsets)


@pytest.mark.parametrize(
    ("op", "shape", "attrs"),
    [
        ("ConvTranspose", [1, 2**50, 3], {"group": "text"}),
        ("ConvTranspose", [1, 1, 2**50], {"strides": ["text"]}),
        ("Conv", [1, 1, 2**50], {"dilations": ["text"]}),
    ],
)
def test_an_attribute_of_the_wrong_type_is_not_repeated_by_a_size(op, shape, attrs):
    graph = gw.load(onnx_op(op, [shape] * 2, **attrs))
    assert graph.get_tensor_properties("y").dtype == "float32"


def test_a_shape_rule_is_not_given_more_axes_than_a_tensor_may_have(monkeypatch):
    from graphwidget.formats.onnx.shapes import reshaping

    monkeypatch.setattr(reshaping, "unknown", lambda: pytest.fail("the rule went through them"))
    graph = gw.load(onnx_op("Reshape", [[2]], shape=[-1] * 1_000))
    assert graph.get_tensor_properties("y").shape is None


def test_a_readable_line_is_not_searched_to_its_end_for_every_attribute():
    def dump(count):
        attrs = ", ".join(['k: {"x}'] * count)
        return f'graph("g"):\n  %a : [#users=1] = Node[type=A] (attrs = {{{attrs}}})\n'

    assert gw.load(dump(3)).node("a").attrs == {"k": '{"x}'}
    with pytest.raises(gw.FormatError, match="unknown kinds"):
        gw.load(dump(20_000))
