"""Small ONNX models, most in ONNX's text syntax."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

X = np.array([[1, -2, 3], [-4, 5, -6]], np.float32)


def parse(text, opset=18):
    """A node is named in brackets: `["block/Add"] y = Add(a, b)`."""
    head = f'<ir_version: 10, opset_import: ["": {opset}, "a": 1, "b": 1, "com.microsoft": 1]>'
    return onnx.parser.parse_model(head + text)


def block():
    return parse("""
        main (float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
            ["/block/Mul"] m = Mul(x, w)
            ["/block/act/Relu"] r = Relu(m)
            ["/block/Add"] s = Add(r, x)
            ["/Neg"] y = Neg(s)
        }""")


def branches():
    """Both branches call their tensors t and u."""
    return parse("""
        main (bool c, float[N, 3] x) => (float[N, 3] y) <float[3] w = {1, 2, 3}> {
            ["outer"] h = Abs(x)
            ["choose"] y = If(c) <
                then_branch = yes () => (float[N, 3] out1) {
                    ["neg"] t = Neg(h)
                    ["mul"] u = Mul(t, w)
                    ["add"] v = Add(u, h)
                    ["last"] out1 = Relu(v)
                },
                else_branch = no () => (float[N, 3] out2) {
                    ["exp"] t = Exp(x)
                    ["sqrt"] u = Sqrt(t)
                    ["same"] out2 = Identity(u)
                }>
        }""")


def loop():
    """`grown` gains rows on each turn; `kept` does not."""
    return parse("""
        main (int64 n, float[N, 3] x) => (float[?, ?] kept, float[?, ?] grown, float[?, ?, ?] all) {
            ["loop"] kept, grown, all = Loop(n, , x, x) <body = turn
                (int64 i, bool go, a, b) => (bool more, c, d, e) {
                ["go_on"] more = Identity(go)
                ["add"] c = Add(a, x)
                ["grow"] d = Concat<axis = 0>(b, x)
                ["neg"] e = Neg(c)
            }>
        }""")


def functions():
    return parse("""
        main (float[2, 3] x, float[5] z) => (float[?, ?] y, float[?] v) {
            ["first"] y = a.Scale<factor = 2.0>(x)
            ["second"] v = a.Scale<factor = 3.0, slope = 0.5>(z)
        }
        <domain: "a", opset_import: ["": 18, "b": 1]>
        Scale <factor, slope: float = 0.25> (p) => (q) {
            ["k"] k = Constant<value_float: float = @factor>()
            ["mul"] m = Mul(p, k)
            ["leak"] l = LeakyRelu<alpha: float = @slope>(m)
            ["inner"] q = b.Scale(l)
        }
        <domain: "b", opset_import: ["": 18]>
        Scale (p) => (q) { ["neg"] q = Neg(p) }""")


def two_layers(width=64):
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(rng.normal(size=(width, width)).astype(np.float32), name)
        for name in ("one.weight", "two.weight")
    ]
    nodes = [
        helper.make_node("MatMul", ["x", "one.weight"], ["h"], "/one/MatMul"),
        helper.make_node("Relu", ["h"], ["r"], "/one/Relu"),
        helper.make_node("MatMul", ["r", "two.weight"], ["y"], "/two/MatMul"),
    ]
    x, y = (helper.make_tensor_value_info(n, TensorProto.FLOAT, ["N", width]) for n in "xy")
    graph = helper.make_graph(nodes, "layers", [x], [y], weights)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 18)])


def save_external(model, path):
    path.parent.mkdir(exist_ok=True)
    onnx.save(model, path, save_as_external_data=True, location="weights.bin")
    return path


def three_gigabytes(folder):
    """`two_layers` with a 3 GB table before it, in a sparse file that takes no disk space."""
    path = save_external(two_layers(), folder / "big.onnx")
    model = onnx.load(path, load_external_data=False)
    offset, rows = (folder / "weights.bin").stat().st_size, 12 << 20
    table = model.graph.initializer.add(name="table", data_type=TensorProto.FLOAT, dims=[rows, 64])
    table.data_location = TensorProto.EXTERNAL
    for key, value in (("location", "weights.bin"), ("offset", offset), ("length", rows * 256)):
        table.external_data.add(key=key, value=str(value))
    model.graph.node.insert(0, helper.make_node("Gather", ["table", "ids"], ["x"], "/embed/Gather"))
    model.graph.input[0].CopyFrom(helper.make_tensor_value_info("ids", TensorProto.INT64, ["N"]))
    path.write_bytes(model.SerializeToString())
    with (folder / "weights.bin").open("r+b") as file:
        file.truncate(offset + rows * 256)
    return path
