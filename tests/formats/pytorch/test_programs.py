import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn

import graphwidget as gw
from tests.invariants import check_invariants


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc, self.relu = nn.Linear(4, 4), nn.ReLU()

    def forward(self, x):
        return self.relu(self.fc(self.relu(x))) + x


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(Block(), Block())
        self.register_buffer("scale", torch.full((4,), 2.0))

    def forward(self, x):
        left, right = (self.layers(x) * self.scale).split(2, dim=1)
        return {"logits": left - right, "rest": right}


def loaded(source):
    graph = gw.load(source)
    check_invariants(graph)
    return graph


def test_an_exported_program_has_module_scopes_shapes_weights_and_lines():
    model = Net()
    sizes = {"x": {0: torch.export.Dim("batch")}}
    graph = loaded(torch.export.export(model, (torch.ones(3, 4),), dynamic_shapes=sizes))
    linear = graph.node("layers.1/fc/linear")
    assert linear.inputs == ("layers.1/relu/relu:0", "layers.1/fc/weight:0", "layers.1/fc/bias:0")
    assert linear.location.startswith(__file__)
    assert "layers.0/relu@1/relu" in graph
    assert graph.name == "Net"
    batch, width = graph.tensors.loc["layers.1/fc/linear:0", "shape"]
    assert isinstance(batch, str) and width == 4
    assert graph.node("sub").inputs == ("split:0", "split:1")
    assert graph.node("split").attrs == {"split_size": 2, "dim": 1}
    assert list(graph.tensors.loc[list(graph.outputs), "full_name"]) == ["logits", "rest"]
    assert graph.inputs == ("x:0",)
    assert graph.list_nodes()["parameters"].sum() == sum(p.numel() for p in model.parameters())
    weight = model.layers[0].fc.weight.detach().numpy()
    np.testing.assert_array_equal(graph.value("layers.0.fc.weight"), weight)


def test_export_and_capture_give_the_same_scopes():
    model, x = Net(), torch.ones(3, 4)
    exported = loaded(torch.export.export(model, (x,)))
    assert set(exported.nodes["scope"]) == set(gw.capture(model, x).graph.nodes["scope"])


def test_placeholders_that_are_no_tensors_are_accepted():
    class Options(nn.Module):
        def forward(self, x, mask, options):
            return x * options["scale"] + options["more"]["bias"], None

    options = {"scale": 3, "more": {"bias": torch.ones(2)}}
    graph = loaded(torch.export.export(Options(), (torch.ones(2), None), {"options": options}))
    assert graph.inputs == ("x:0", "options_more_bias:0")
    assert graph.node("mask").attrs == {"value": None}
    assert graph.node("mul").attrs["other"] == 3
    assert graph.outputs == ("add:0",)


def test_the_branches_of_cond_open_as_bodies():
    class Choice(nn.Module):
        def forward(self, x):
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    graph = loaded(torch.export.export(Choice(), (torch.ones(2),)))
    assert {"cond/true_fn/sin", "cond/false_fn/cos"} <= set(graph.nodes.index)
    assert "x" in graph.upstream("cond/true_fn/sin").index


def test_tied_weights_and_buffer_updates_are_counted_once():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))
    model[2].weight = model[0].weight
    program = torch.export.export(model, (torch.randn(3, 4),)).run_decompositions()
    graph = loaded(program)
    assert graph.list_nodes()["parameters"].sum() == sum(p.numel() for p in model.parameters())
    assert len(graph.outputs) == 1


def test_a_traced_module_shows_its_leaf_modules_as_ops():
    traced = torch.fx.symbolic_trace(Net())
    graph = loaded(traced)
    linear = graph.node("layers.1/fc/Linear")
    assert linear.inputs[1:] == ("layers.1/fc/weight:0", "layers.1/fc/bias:0")
    assert linear.attrs["in_features"] == 4
    assert "layers.0/relu@1/ReLU" in graph
    assert graph.tensors.loc["layers.1/fc/Linear:0", "shape"] is None
    assert len(graph.outputs) == 2

    from torch.fx.passes.shape_prop import ShapeProp

    ShapeProp(traced).propagate(torch.ones(3, 4))
    assert loaded(traced).tensors.loc["split:1", "shape"] == (3, 2)


def test_bfloat16_weights_are_read():
    model = nn.Linear(2, 2).bfloat16()
    graph = loaded(torch.export.export(model, (torch.ones(2).bfloat16(),)))
    assert graph.value("weight").dtype.name == "bfloat16"
    assert graph.value("weight").astype("f4").tolist() == model.weight.float().tolist()
