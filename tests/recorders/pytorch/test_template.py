"""A step that follows the template must come out as it would from a recorder with no past."""

import copy
import math

import numpy as np
import pytest

torch = pytest.importorskip("torch")
from torch import nn
from torch.utils.checkpoint import checkpoint

from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch import make_recorder, placing
from graphwidget.runs.step import COUNT_STATS, FLOAT_STATS
from tests.recorders.pytorch.models import Block, Net, train


class Varying(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks, self.norm = nn.ModuleList([Block(), Block()]), nn.BatchNorm1d(4)

    def forward(self, x, kind):
        x = self.blocks[kind == "other block"](x)
        y = self.norm(x)
        if kind == "other line":
            z = x - y
        elif kind == "other order":
            x, y = y, x
        if kind != "other line":
            z = x - y
        if kind == "write":
            z[0] += 1
        if kind == "checkpoint":
            z = checkpoint(self.blocks[1], z, use_reentrant=False, preserve_rng_state=False)
        z = z * (math.inf if kind == "infinite" else 2)
        return torch.cat(z.split(1 if kind == "more outputs" else 2)[:2])


KINDS = ["usual", "other block", "other line", "other order", "write", "checkpoint", "infinite"]
KINDS += ["more outputs", "more rows", "eval", "accumulate", "frozen"]


def one_step(recorder, number, model, optimizer, kind):
    torch.manual_seed(number)
    x = torch.randn(6 if kind == "more rows" else 4, 4)
    model.train(kind != "eval").norm.requires_grad_(kind != "frozen")
    recorder.begin_step(2 * number)  # with gaps, so that nothing is `carried_from`
    try:
        model(x, kind).sum().backward()
        if kind not in ("accumulate", "infinite"):
            optimizer.step()
        if kind != "accumulate":
            optimizer.zero_grad()
        return recorder.end_step()
    finally:
        recorder.stop()


def described(step):
    columns, roles = step.graph.columns, step.roles
    nodes = [
        (
            name,
            columns.locations[node],
            columns.operands[node],
            dict(step.attrs.get(node, columns.details.attrs(node))),
            [(columns.tensor_type(t), columns.details.facts(t)) for t in columns.outputs(node)],
        )
        for node, name in enumerate(columns.names)
    ]
    links = roles.forward_of, roles.gradients, roles.applied, roles.updates, roles.losses
    # What is kept around uninitialised memory depends on whether that happens to hold a NaN.
    blank = np.flatnonzero(~columns.data_tensors).tolist()
    by_chance = {
        *blank,
        *(t for made in blank for t in columns.operands[columns.tensor_node[made]]),
    }
    kept = sorted(set(step.values) - by_chance)
    return nodes, links, step.phases.tolist(), kept


def test_steps_in_any_order_equal_first_steps():
    models = [Varying()]
    models.append(copy.deepcopy(models[0]))
    optimizers = [torch.optim.Adam(model.parameters(), foreach=False) for model in models]
    plan = Plan(keep_suspects=True)
    seasoned = make_recorder(models[0], plan)
    kinds = np.random.default_rng(0).permutation(KINDS * 3 + ["usual"] * 6)
    for number, kind in enumerate(kinds.tolist()):
        recorders = seasoned, make_recorder(models[1], plan)
        later, first = (
            one_step(recorder, number, model, optimizer, kind)
            for recorder, model, optimizer in zip(recorders, models, optimizers, strict=True)
        )
        assert described(later) == described(first), kind
        data = first.graph.columns.data_tensors
        for name in (*FLOAT_STATS, *COUNT_STATS):
            np.testing.assert_array_equal(later.stats[name][data], first.stats[name][data])


def test_new_shapes_leave_nearly_nothing_to_work_out(monkeypatch):
    model, worked_out, original = Net(), [], placing.Placer._work_out
    optimizer = torch.optim.AdamW(model.parameters(), foreach=False)
    recorder = make_recorder(model, Plan())
    monkeypatch.setattr(
        placing.Placer, "_work_out", lambda *args: worked_out.append(1) or original(*args)
    )
    for number, x in enumerate([torch.ones(rows, 4) for rows in (2, 3, 5)]):
        worked_out.clear()
        recorder.begin_step(number)
        train(model, optimizer, x)
        graph = recorder.end_step().graph
    assert len(worked_out) <= 3 and len(graph.nodes) > 150
    assert graph.nodes.loc["head/addmm", "shape"] == (5, 2)
