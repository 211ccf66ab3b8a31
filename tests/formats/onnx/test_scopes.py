import warnings
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphwidget as gw
from tests.formats.onnx.models import parse
from tests.formats.onnx.runtime import run_everything, wrong_types
from tests.invariants import check_invariants


def names(text):
    nodes = gw.load(parse(text)).nodes
    return dict(zip(nodes["full_name"], nodes.index, strict=True))


def test_weights_sit_with_their_users_under_short_names():
    found = names("""g (float[1] x) => (y) <
        float[1] "net.fc.bias" = {1}, float[1] "onnx::MatMul_7" = {1}, float[1] "net.tied" = {1},
        float[1] "net.q.weight" = {1}, float[1] "net.k.weight" = {1}, float[1] "old/unused" = {1}> {
            ["/net/fc/MatMul"] a = MatMul(x, "onnx::MatMul_7")
            ["/net/fc/Add"] b = Sum(a, "net.fc.bias", "net.tied")
            ["/net/mix/Sum"] y = Sum(b, "net.tied", "net.q.weight", "net.k.weight")
        }""")
    assert found["net.fc.bias"] == "net/fc/bias"
    assert found["onnx::MatMul_7"] == "net/fc/weight"
    assert found["net.tied"] == "net/tied"
    assert (found["net.q.weight"], found["net.k.weight"]) == (
        "net/mix/q.weight",
        "net/mix/k.weight",
    )
    assert found["old/unused"] == "old.unused"


def test_a_weight_stays_with_its_layer_through_ops_that_only_hand_it_on():
    found = names("""g (float[1] x) => (y) <
        int8[1] "fc.weight_quantized" = {1}, float "fc.weight_scale" = {1},
        float[1] "a.bias" = {0}> {
            ["Identity_3"] copy = Identity("a.bias")
            ["fc.dequantize"] w = DequantizeLinear("fc.weight_quantized", "fc.weight_scale")
            ["flip"] t = Transpose(w)
            ["/fc/MatMul"] h = MatMul(x, t)
            ["/a/Add"] s = Add(h, "a.bias")
            ["/b/Add"] y = Add(s, copy)
        }""")
    assert found["fc.weight_quantized"] == "fc/weight_quantized"
    assert found["flip"] == "fc/Transpose"
    assert (found["a.bias"], found["Identity_3"]) == ("a/bias", "b/Identity")


def test_a_made_up_node_joins_a_scope_only_if_all_around_it_is_there():
    found = names("""g (float[1] x) => (y) {
        ["/a/Relu"] p = Relu(x)
        ["Neg_5"] q = Neg(p)
        ["Constant_6"] k = Constant<value_float = 1.0>()
        ["/a/Add"] r = Add(q, k)
        ["Abs_7"] s = Abs(r)
        ["/b/Relu"] t = Relu(s)
        ["mine"] u = Neg(t)
        ["/b/Exp"] y = Exp(u)
    }""")
    assert (found["Neg_5"], found["Constant_6"]) == ("a/Neg", "a/Constant")
    assert (found["Abs_7"], found["mine"]) == ("Abs_7", "mine")


def test_nodes_that_onnx_runtime_fused_stay_in_their_layer():
    found = names("""g (float[1] x) => (y) <float[1] "a.norm.weight" = {1}> {
        ["/a/norm/Mul/LayerNormFusion/"] p = LayerNormalization(x, "a.norm.weight")
        ["Gelu"] q = com.microsoft.Gelu(p)
        ["/a/out/Neg"] y = Neg(q)
    }""")
    assert list(found.values())[1:] == [
        "a/norm/Mul_LayerNormFusion", "a/Gelu", "a/out/Neg", "a/norm/weight",
    ]  # fmt: skip


def test_a_body_does_not_repeat_the_scope_of_its_owner():
    found = names("""g (bool c, float[1] x) => (y) { ["/a/If"] y = If(c) <
        then_branch = t () => (p) { ["/a/Neg"] p = Neg(x) },
        else_branch = e () => (q) { ["/a/inner/Abs"] q = Abs(x) }> }""")
    assert found["/a/Neg"] == "a/If/then_branch/Neg"
    assert found["/a/inner/Abs"] == "a/If/else_branch/inner/Abs"


def export(path, dynamo):
    torch = pytest.importorskip("torch")
    pytest.importorskip("onnxscript")
    nn = torch.nn

    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.conv, self.relu = nn.Conv2d(4, 4, 3, padding=1), nn.ReLU()

        def forward(self, x):
            y = self.relu(self.conv(x))
            return self.relu(y - x)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, 2), nn.MaxPool2d(2))
            self.layers, self.head = nn.ModuleList([Block(), Block()]), nn.Linear(4, 4)

        def forward(self, x):
            x = self.stem(x)
            for layer in self.layers:
                x = layer(x)
            x = nn.functional.interpolate(x, scale_factor=2)[:, :, 1:]
            x = self.head(x.flatten(2).transpose(1, 2))
            return self.head(x @ x.transpose(1, 2) @ x)

    axes = {"x": {0: "batch", 2: "height", 3: "width"}}
    options = {"dynamic_shapes": axes} if dynamo else {"dynamic_axes": axes, "input_names": ["x"]}
    with warnings.catch_warnings(action="ignore"):
        example = (torch.zeros(2, 3, 20, 24),)
        torch.onnx.export(Net().eval(), example, path, dynamo=dynamo, verbose=False, **options)
    return path


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {dynamo: export(folder / f"{dynamo}.onnx", dynamo) for dynamo in (True, False)}


def test_the_exporters_notes_give_scopes_classes_and_source_lines(exports):
    graph = gw.load(exports[True])
    check_invariants(graph)
    node = graph.node("layers.1/conv/Conv")
    assert node.full_name.startswith("node_")
    assert node.inputs[1:] == ("layers.1/conv/weight:0", "layers.1/conv/bias:0")
    file, line = node.location.rsplit(":", 1)
    assert file == __file__
    assert "self.conv(x)" in Path(file).read_text().splitlines()[int(line) - 1]
    assert "layers.1/relu@1/Relu" in graph
    assert "head@1/MatMul" in graph
    hierarchy = graph.columns.hierarchy
    assert hierarchy.labels[hierarchy.index["layers.1"]] == "Block"


@pytest.mark.parametrize("dynamo", [True, False])
def test_shapes_of_fresh_exports_agree_with_the_runtime(exports, dynamo):
    graph, model = gw.load(exports[dynamo]), onnx.load(exports[dynamo])
    assert graph.tensors["shape"].notna().all()
    assert graph.get_tensor_properties("layers.0/conv/Conv").shape[2] == "(height - 1)//4"
    for shape in ((1, 3, 17, 30), (3, 3, 24, 19)):
        feeds = {"x": np.ones(shape, np.float32)}
        assert wrong_types(graph, feeds | run_everything(model, feeds)) == []
