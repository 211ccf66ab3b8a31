"""Consecutive steps must come out the same with and without the recorder's short ways."""

import contextlib
import copy
import gc
import itertools
import math
import sys
import weakref

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

import graphwidget as gw
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch import bindings, make_recorder, module_walk
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.resting_weights import RestingWeights
from graphwidget.recorders.pytorch.routine import MISSED, Routines
from tests.recorders.pytorch.test_template import KINDS, Varying, described


def tie(model):
    model.blocks[1].up.weight = model.blocks[0].up.weight


def transpose(model):
    weight = model.blocks[0].up.weight
    weight.data = weight.data.t().contiguous().t()


def share_memory(model):
    norm = model.norm
    norm.weight.data, norm.bias.data = torch.cat([norm.weight.data, norm.bias.data]).split(4)


CHANGES = {
    "nothing": lambda model: None,
    "through data": lambda model: model.norm.weight.data.mul_(2),
    "through NumPy": lambda model: model.norm.bias.detach().numpy().fill(0.5),
    "new data": lambda model: setattr(model.norm.bias, "data", torch.full((4,), 3.0)),
    "new parameter": lambda model: setattr(model.norm, "bias", nn.Parameter(torch.ones(4))),
    "new buffer": lambda model: setattr(model.norm, "running_mean", torch.ones(4)),
    "new module": lambda model: setattr(model, "norm", nn.BatchNorm1d(4)),
    "swapped modules": lambda model: setattr(model, "blocks", model.blocks[::-1]),
    "frozen": lambda model: model.blocks[0].requires_grad_(False),
    "NaN": lambda model: model.norm.weight.data[1].fill_(math.nan),
    "tied": tie,
    "transposed": transpose,
    "shared memory": share_memory,
}


@contextlib.contextmanager
def the_long_way():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Routines, "run", lambda *_: MISSED)
        patch.setattr(RestingWeights, "repeat", lambda *_: -1)
        patch.setattr(module_walk._Remembered, "again", lambda _: None)
        patch.setattr(ModuleTree, "enter_as_before", lambda *_: False)
        yield


def steps_of(model, plan, script):
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    recorder, steps = make_recorder(model, plan), []
    try:
        for number, (kind, change) in enumerate(script):
            torch.manual_seed(number)
            change(model)
            x = torch.randn(6 if kind == "more rows" else 4, 4)
            model.train(kind not in ("eval", "inference"))
            recorder.begin_step(number)
            if kind == "inference":
                with torch.no_grad():
                    model(x, kind)
            else:
                model(x, kind).sum().backward()
            if kind not in ("accumulate", "infinite", "inference"):
                optimizer.step()
            if kind != "accumulate":
                model.zero_grad()
            steps.append(recorder.end_step())
    finally:
        recorder.stop()
    return steps


def assert_either_way_is_the_same(plan, script):
    model = Varying()
    with the_long_way():
        expected = steps_of(twin := copy.deepcopy(model), plan, script)
    for step, long in zip(steps_of(model, plan, script), expected, strict=True):
        assert described(step) == described(long)
        data = long.graph.columns.data_tensors
        assert step.stats[data].tobytes() == long.stats[data].tobytes()
        np.testing.assert_equal(step.measures, long.measures)
        np.testing.assert_equal(step.scalars, long.scalars)
    torch.testing.assert_close(
        model.state_dict(), twin.state_dict(), rtol=0, atol=0, equal_nan=True
    )


@pytest.fixture
def filled_memory():
    """What is kept beside uninitialised memory depends on whether that happens to hold a NaN."""
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.mark.usefixtures("filled_memory")
@pytest.mark.parametrize("plan", [Plan(), Plan(keep_suspects=True), Plan(keep=("norm",))])
def test_steps_of_any_kind_in_any_order(plan):
    kinds = np.random.default_rng(0).permutation([*KINDS, "inference"] * 2).tolist()
    script = [(kind, CHANGES["nothing"]) for kind in kinds for _ in range(2)]
    assert_either_way_is_the_same(plan, script)


@pytest.mark.usefixtures("filled_memory")
@pytest.mark.parametrize("kind", ["inference", "usual"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_model_that_changes_between_steps(kind, change):
    changes = ["nothing"] * 4 + [change] + ["nothing"] * 3
    assert_either_way_is_the_same(Plan(keep_suspects=True), [(kind, CHANGES[c]) for c in changes])


def test_a_nan_is_followed_through_a_buffer_that_rests_and_changes_its_name():
    class Delay(nn.Module):
        def __init__(self):
            super().__init__()
            self.front, self.back = nn.Buffer(torch.ones(3)), nn.Buffer(torch.ones(3))

        def forward(self, x):
            y = x + self.front + self.back.nan_to_num()
            self.front, self.back = self.back, x.log()
            return y

    model = Delay()
    with gw.record(model, watch="nan") as run:
        for step in run.steps(range(8)):
            model(torch.full((3,), -1.0 if step == 3 else 2.0))
    assert (run.why().step, run.why().op, run.why().harm_step) == (3, "log", 5)


def test_the_short_ways_are_taken(monkeypatch):
    taken = {"ops": [], "weights": []}
    run, repeat = Routines.run, RestingWeights.repeat
    monkeypatch.setattr(Routines, "run", lambda *a: taken["ops"].append(r := run(*a)) or r)
    monkeypatch.setattr(
        RestingWeights, "repeat", lambda *a: taken["weights"].append(r := repeat(*a)) or r
    )
    steps_of(Varying(), Plan(), [("inference", CHANGES["nothing"])] * 10)
    assert sum(result is not MISSED for result in taken["ops"]) > len(taken["ops"]) / 2
    assert sum(version >= 0 for version in taken["weights"]) > len(taken["weights"]) / 2


def test_a_module_that_is_replaced_is_freed():
    model = Varying().eval()
    old = [weakref.ref(model.norm), weakref.ref(model.norm.weight.untyped_storage())]
    with gw.record(model) as run, torch.no_grad():
        for step in run.steps(range(5)):
            model(torch.ones(4, 4), "usual")
            if step == 3:
                model.norm = nn.BatchNorm1d(4)
        gc.collect()
        assert [reference() for reference in old] == [None, None]


def test_a_batch_norm_is_one_node_and_the_users_own_empty_tensor_is_another():
    norm = nn.BatchNorm1d(4).eval()
    run = gw.capture(lambda x: (norm(x), torch.empty(0)), torch.ones(2, 4))
    ops = run.graph.nodes.query("kind == 'op'")["op"].tolist()
    assert ops == ["native_batch_norm", "empty"]


@pytest.mark.parametrize("function", ["run", "repeat", "measure", "filled"])
def test_later_steps_stay_right_if_the_program_catches_ctrl_c(function):
    model, x = nn.Sequential(nn.Linear(3, 5), nn.ReLU(inplace=True)), torch.ones(2, 3)

    def last_step(line):
        lines, caught = itertools.count(), False

        def trace(frame, event, argument):
            ours = "recorders.pytorch" in frame.f_globals["__name__"]
            if not (ours and frame.f_code.co_name == function):
                return None
            if event == "line" and next(lines) == line:
                raise KeyboardInterrupt
            return trace

        with gw.record(model) as run, torch.no_grad():
            for step in run.steps(range(5)):
                sys.settrace(trace if step == 3 else None)
                try:
                    model(x)
                except KeyboardInterrupt:
                    caught = True
                    model(x)
                finally:
                    sys.settrace(None)
        assert not run.why().found and run.stats(3)["max"].iloc[-1] == model(x).max().item()
        return caught, run.stats(4)

    _, expected = last_step(-1)
    for line in itertools.count(0, 3):
        caught, stats = last_step(line)
        assert stats.equals(expected)
        if not caught:
            break
    assert line > 0


def arguments_of(func):
    """Each mix of tensors, tensors of no dimension and numbers that can reach us as this op."""
    square = torch.rand(2, 2)
    choices = {
        "Tensor": [square[None] if func is torch.ops.aten.bmm.default else square],
        "number": [2, 0.5],
        "int": [0],
        "List[int]": [[1, 0] if func is torch.ops.aten.permute.default else [2, 2]],
    }
    wrapped = [torch.tensor(2.0), 2, 0.5]
    return itertools.product(
        *(
            choices[str(one.type)] + wrapped * (one.name == "other")
            for one in func._schema.arguments
            if not one.kwarg_only
        )
    )


@pytest.mark.parametrize("name", sorted(bindings.AS_METHODS))
def test_a_method_reaches_the_op_that_it_stands_for(name):
    class Seen(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            calls.append((func, [id(a) if torch.is_tensor(a) else a for a in args], kwargs))
            return func(*args, **kwargs)

    packet, overload = name.split(".")
    func = getattr(getattr(torch.ops.aten, packet), overload)
    keywords = {one.name: 2 for one in func._schema.arguments if one.name in ("alpha", "value")}
    for args in arguments_of(func):
        calls, args = [], [a.clone() if torch.is_tensor(a) else a for a in args]
        runner = bindings.runner_of(func, args)
        assert runner is not func._op
        with Seen():
            runner(*args, **keywords)
            func(*args, **keywords)
        assert len(calls) == 2 and calls[0] == calls[1]
