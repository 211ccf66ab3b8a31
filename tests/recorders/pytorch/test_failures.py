import pytest

torch = pytest.importorskip("torch")
from torch import nn

import graphwidget as gw
from tests.recorders.pytorch.models import Net, captured, nothing_is_installed


def failed(source, *args):
    with pytest.warns(UserWarning, match="raised"):
        return captured(source, *args)


def input_shapes(run):
    return list(run.graph.tensors.loc[list(run.graph.node(run.error.node).inputs), "shape"])


def test_record_lets_the_exception_through_and_keeps_the_partial_graph():
    model = nn.Sequential(nn.Linear(4, 3), nn.Linear(5, 2))
    with (
        pytest.raises(RuntimeError, match="cannot be multiplied") as raised,
        gw.record(model) as run,
    ):
        model(torch.ones(1, 4))
    assert run.error == ("1/addmm", raised.value)
    assert input_shapes(run) == [(2,), (1, 3), (5, 2)]
    assert nothing_is_installed()


def test_a_check_that_fails_before_any_op_still_gets_a_node():
    run = failed(nn.Sequential(nn.Linear(4, 3), nn.Conv2d(3, 3, 1)), torch.ones(1, 4))
    assert run.error.node.startswith("1/conv")
    assert (1, 3) in input_shapes(run)
    run = failed(nn.Sequential(nn.Linear(4, 3), nn.LayerNorm(5)), torch.ones(1, 4))
    assert "layer_norm" in run.error.node
    assert (1, 3) in input_shapes(run)


def test_the_users_own_exception_is_placed_in_its_module():
    class Picky(nn.Module):
        def forward(self, x):
            raise ValueError("too wide")

    run = failed(nn.Sequential(nn.Tanh(), Picky()), torch.ones(1, 4))
    node = run.graph.node(run.error.node)
    assert (node.name, node.inputs) == ("1/raise", ("0/tanh:0",))
    assert node.attrs["error"] == "ValueError: too wide"
    assert node.location.startswith(__file__)


def test_an_exception_that_the_model_handles_is_no_error():
    def model(x):
        try:
            return x @ x
        except RuntimeError:
            return x @ x.t()

    run = captured(model, torch.ones(2, 3))
    assert run.error is None
    assert run.graph.outputs == ("mm_1:0",)


def test_a_failure_in_the_backward_pass_is_named():
    class Wrong(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * 2

        @staticmethod
        def backward(ctx, grad):
            return grad @ grad

    run = failed(lambda x: Wrong.apply(x).sum().backward(), torch.ones(2, 3, requires_grad=True))
    assert run.error.node == "gradients/mm"


def test_the_meta_device_gives_structure_and_shapes():
    with torch.device("meta"):
        run = captured(Net(), torch.ones(3, 4))
    real = captured(Net(), torch.ones(3, 4)).graph
    assert run.graph.nodes["shape"].equals(real.nodes["shape"])
    assert run.graph.edges.equals(real.edges)
    assert set(run.stats()["status"]) == {"not_recorded"}
    assert any("meta" in note for note in run.notes)


def test_an_op_that_needs_data_on_the_meta_device_is_named():
    def model(x):
        return nn.functional.one_hot(x + 1)

    run = failed(model, torch.ones(3, dtype=torch.long, device="meta"))
    assert run.graph.node(run.error.node).op == "one_hot"
    assert "add" in run.graph


class Exponential(torch.autograd.Function):
    @staticmethod
    def forward(context, x):
        context.save_for_backward(result := x.exp())
        return result

    @staticmethod
    def backward(context, gradient):
        return gradient * context.saved_tensors[0]


@pytest.mark.skipif(
    not hasattr(torch._C._autograd.SavedTensor, "unpack_hook"), reason="needs a newer PyTorch"
)
@pytest.mark.parametrize(
    ("function", "op"), [(torch.sigmoid, "sigmoid"), (Exponential.apply, "exp")]
)
def test_a_saved_tensor_that_was_overwritten_is_blamed_on_the_op_that_saved_it(function, op):
    model = nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match="inplace"), gw.record(model) as run:
        function(model(torch.ones(2)).tanh().mul_(2)).mul_(2).sin().sum().backward()
    assert run.error.node == op
    assert run.show().selected == op
