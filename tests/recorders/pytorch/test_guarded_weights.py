"""Weights and other state that go bad in a guarded step, and masks, which only look so."""

import contextlib
import copy
import gc
import math
import warnings

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn

import graphwidget as gw
from tests.recorders.pytorch.models import Net, train

MASK = torch.tensor([0, 0, -math.inf])
START, BEFORE_UPDATE, END = range(3)


class Job:
    """The last class gets no gradient, so its bias may be -inf. A softmax hides that."""

    def __init__(self, *, softmax=False):
        self.model = nn.Sequential(nn.Linear(4, 3), nn.Softmax(-1) if softmax else nn.Identity())
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.01)
        self.bias = self.model[0].bias

    def step(self, number, edits):
        def edit(moment):
            with torch.no_grad():
                edits.get((number, moment), lambda job: None)(self)

        edit(START)
        self.model(torch.randn(8, 4))[:, :2].square().mean().backward()
        edit(BEFORE_UPDATE)
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.optimizer.param_groups[0]["lr"] = 0.01
        edit(END)

    def why(self, every, edits):
        with gw.record(self.model, watch="nan", every=every) as run:
            for number in run.steps(range(8)):
                self.step(number, edits)
        return run.why()


def aim_at_overflow(job):
    job.optimizer.zero_grad(set_to_none=False)
    job.bias.grad[2], job.optimizer.param_groups[0]["lr"] = 1e18, 1e21


def by_index(job):
    job.bias[2] = -math.inf


def for_a_moment(job):
    old = job.bias.clone()
    by_index(job)
    job.bias.copy_(old)


def in_pieces(job):
    mask = torch.zeros(3)
    mask[2] = -math.inf
    job.bias.data = job.bias.data + mask


MASKINGS = {
    "index": by_index,
    "pieces": in_pieces,
    "data": lambda job: job.bias.data[2:].fill_(-math.inf),
    "added": lambda job: job.bias.data.add_(MASK),
    "copied": lambda job: job.bias.copy_(job.bias.masked_fill(MASK.isinf(), -math.inf)),
    "log": lambda job: job.bias.add_(MASK.isfinite().float().log()),
    "added, then decayed": lambda job: job.bias.add_(MASK).mul_(0.99),
    "init": lambda job: nn.init.constant_(job.bias[2:], -math.inf),
}
HUGE = torch.tensor([0, 0, 3e19])
FAULTS = {
    "update": {(3, BEFORE_UPDATE): aim_at_overflow},
    "update, then masked": {(3, BEFORE_UPDATE): aim_at_overflow, (3, END): by_index},
    "update, then clamped": {
        (3, BEFORE_UPDATE): aim_at_overflow,
        (3, END): lambda job: job.bias.clamp_(-1, 1),
    },
    "update, after a brief mask": {(2, START): for_a_moment, (3, BEFORE_UPDATE): aim_at_overflow},
    "update, after a lifted mask": {
        (1, START): by_index,
        (2, END): lambda job: job.bias.zero_(),
        (3, BEFORE_UPDATE): aim_at_overflow,
    },
    "write, then masked": {(3, END): lambda job: (job.bias.add_(HUGE, alpha=-2e19), by_index(job))},
    "write, then a mask added": {
        (3, END): lambda job: job.bias.add_(HUGE, alpha=-2e19).add_(MASK),
    },
    "log of counts": {(3, END): lambda job: job.bias.add_(torch.tensor([5.0, 2, 0]).log())},
    "log of zeros alone": {(3, END): lambda job: job.bias[2:].copy_(torch.zeros(1).abs().log())},
    "write at the start": {(3, START): lambda job: job.bias.add_(HUGE * -2e19)},
    "write at the end": {(3, END): lambda job: job.bias.add_(HUGE, alpha=-2e19)},
}


@pytest.mark.parametrize("every", [1, 2, 3, 100])
@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("moment", [START, END])
@pytest.mark.parametrize("masking", MASKINGS)
def test_a_weight_may_be_masked_in_the_middle_of_training(every, softmax, moment, masking):
    job = Job(softmax=softmax)
    why = job.why(every, {(3, moment): MASKINGS[masking]})
    assert job.bias[2] == -math.inf and why.checked and not why.found


@pytest.mark.parametrize("softmax", [False, True])
def test_a_mask_may_be_written_between_steps(softmax):
    job = Job(softmax=softmax)
    with gw.record(job.model, watch="nan", every=100) as run:
        for number in range(6):
            with run.step(number):
                job.step(number, {})
            if number == 2:
                job.bias.data.add_(MASK)
    assert number == 5 and not run.why().found
    assert any("0.bias gained -inf" in note for note in run.why().notes)


def test_a_mask_from_before_the_recording_gets_no_note():
    job = Job()
    job.bias.data.add_(MASK)
    assert not any("gained" in note for note in job.why(100, {}).notes)


def test_a_mask_may_be_written_between_compiled_updates():
    job = Job()

    @torch.compile(backend="eager")
    def step(x):
        job.model(x)[:, :2].square().mean().backward()
        job.optimizer.step()

    with gw.record(job.model, watch="nan", every=100) as run:
        for number in range(5):
            with run.step(number):
                step(torch.randn(8, 4))
            if number == 2:
                job.bias.data.add_(MASK)
    assert number == 4 and not run.why().found


@pytest.mark.parametrize("sign", [1, -1])
def test_two_weights_do_not_excuse_each_other(sign):
    job = Job(softmax=False)
    job.model[1] = nn.Tanh()
    job.bias.data[2] = sign * 2e38
    slow = nn.Parameter(job.bias.detach().clone(), requires_grad=False)
    why = job.why(100, {(3, END): lambda job: job.bias.copy_(slow.add_(job.bias).div_(2))})
    assert why.found and "the update of step 3 (by hand" in why.sentence


def test_an_average_of_many_small_weights_is_read_once(monkeypatch):
    from graphwidget.recorders.pytorch.guard import norm, probes

    def reads(layers):
        model = nn.Sequential(*(nn.Linear(4, 4) for _ in range(layers)))
        average, calls, read = copy.deepcopy(model), [], norm.Norm.read
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        with gw.record(model, watch="nan", every=100) as run, monkeypatch.context() as patch:
            for number in run.steps(range(3)):
                if number == 2:
                    patch.setattr(norm.Norm, "read", lambda self: calls.append(1) or read(self))
                    patch.setattr(probes, "read", lambda s: calls.append(1) or list(map(float, s)))
                train(model, optimizer, torch.randn(8, 4))
                for old, new in zip(average.parameters(), model.parameters(), strict=True):
                    old.data.mul_(0.9).add_(new.data, alpha=0.1)
        return len(calls)

    assert 0 < reads(2) == reads(10)


@pytest.mark.parametrize("moment", [START, END])
def test_a_mask_may_be_written_through_numpy(moment):
    edits = {(3, moment): lambda job: job.bias.detach().numpy()[2:].fill(-math.inf)}
    why = Job(softmax=True).why(100, edits)
    assert why.checked and not why.found


def test_an_unseen_write_of_another_infinity_is_no_mask():
    job = Job()
    job.model[1] = nn.Sigmoid()
    why = job.why(100, {(3, END): lambda job: job.bias.detach().numpy()[2:].fill(math.inf)})
    assert why.found and "0/bias holds +inf" in why.sentence


@pytest.mark.parametrize("every", [1, 100])
def test_a_masked_model_may_be_copied_into_another(every):
    job = Job()
    best = copy.deepcopy(job.model)
    save = {(4, END): lambda job: best.load_state_dict(job.model.state_dict())}
    why = job.why(every, {(2, END): by_index} | save)
    assert best[0].bias[2] == -math.inf and "No NaN or infinity did harm" in why.sentence


@pytest.mark.parametrize("every", [1, 2, 4, 100])
@pytest.mark.parametrize("softmax", [False, True])
@pytest.mark.parametrize("fault", FAULTS)
def test_an_infinity_that_was_computed_does_not_pass_for_a_mask(every, softmax, fault):
    why = Job(softmax=softmax).why(every, FAULTS[fault])
    assert why.found and "step 3" in why.sentence.lower()


@pytest.mark.parametrize("way_out", [KeyboardInterrupt, ValueError, None])
def test_the_last_update_is_judged_however_the_block_is_left(way_out):
    job = Job()
    with (
        contextlib.suppress(KeyboardInterrupt, ValueError),
        gw.record(job.model, watch="nan", every=100) as run,
    ):
        for number in run.steps(range(4)):
            job.step(number, FAULTS["update"])
        job.bias.data.zero_()  # as when the best checkpoint is loaded
        if way_out:
            raise way_out
    assert run.why().found and "the update of step 3" in run.why().sentence


def test_another_watch_does_not_hide_a_broken_weight():
    job, watches = Job(), ["nan", gw.Watch("tensor_too_large", max_gt=0)]
    with gw.record(job.model, watch=watches, every=4, on_hit="continue") as run:
        for number in run.steps(range(6)):
            job.step(number, FAULTS["update"])
    assert run.why().found and "the update of step 3" in run.why().sentence
    assert set(run.hits.query("step == 4")["watch"]) == {"nan", "tensor_too_large"}


@pytest.mark.parametrize("marked", [True, False], ids=["in a step", "between steps"])
def test_an_average_of_the_weights_that_breaks_is_no_all_clear(marked):
    net = Net()
    model = nn.ModuleDict({"net": net, "average": copy.deepcopy(net).requires_grad_(False)})
    optimizer = torch.optim.SGD(net.parameters(), 0.01)

    def average():
        model.average.head.weight.data.add_(net.head.weight.data / (number != 3))

    with gw.record(model, watch="nan", every=100) as run:
        for number in range(6):
            with run.step(number):
                train(net, optimizer, torch.randn(8, 4))
                if marked:
                    average()
            if not marked:
                average()
    why, line = run.why(), average.__code__.co_firstlineno + 1
    assert "average.head.weight" in why.sentence and why.found == marked
    assert (f"step 3 (by hand, test_guarded_weights.py:{line})" in why.sentence) == marked


AVERAGINGS = {
    "add": lambda average, weight: average.mul_(0.9).add_(weight, alpha=0.1),
    "lerp": lambda average, weight: average.data.lerp_(weight, 0.1),
    "copy": lambda average, weight: average.copy_(0.9 * average + 0.1 * weight),
    "foreach": lambda average, weight: torch._foreach_lerp_([average], [weight], 0.1),
}


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("fate", ["sound", "broken", "mended"])
@pytest.mark.parametrize("averaging", AVERAGINGS)
def test_an_average_in_a_plain_tensor_is_judged_too(every, fate, averaging):
    job = Job()
    average = job.bias.detach().clone()

    def update(job):
        AVERAGINGS[averaging](average, job.bias / (fate == "sound"))
        if fate == "mended":
            average.nan_to_num_()

    why = job.why(every, {(3, END): update})
    assert not why.found and ("step 3" in why.sentence) == (fate == "broken")
    assert ("No NaN or infinity did harm" in why.sentence) == bool(average.isfinite().all())


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("write", ["scores", "reset"])
def test_a_score_for_each_class_is_no_average(every, write):
    scores, counts = torch.zeros(3), torch.tensor([2.0, 1, 0])
    writes = {
        "scores": lambda job: scores.copy_(job.model(torch.ones(2, 4)).sum(0) * counts / counts),
        "reset": lambda job: scores.fill_(math.nan),
    }
    why = Job().why(every, {(3, END): writes[write]})
    assert scores.isnan().any() and "No NaN or infinity did harm" in why.sentence


@pytest.mark.parametrize("every", [1, 100])
def test_an_average_may_follow_a_mask(every):
    job = Job()
    average = job.bias.detach().clone()
    edits = {(n, END): lambda job: AVERAGINGS["add"](average, job.bias) for n in range(8)}
    why = job.why(every, edits | {(3, START): by_index})
    assert average[2] == -math.inf and "No NaN or infinity did harm" in why.sentence


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("rebound", [False, True])
def test_a_buffer_that_the_forward_pass_breaks_is_traced_to_its_op(every, rebound):
    class Whitening(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("variance", torch.ones(4))
            self.register_buffer("mask", MASK.clone())

        def forward(self, x):
            whitened = x / self.variance.sqrt()
            variance = (x - x.mean(0)).square().sum(0) / (len(x) - 1)
            if rebound:
                self.variance = self.variance.lerp(variance, 0.1)
            else:
                self.variance.lerp_(variance, 0.1)
            return whitened

    model, calls = nn.Sequential(Whitening(), nn.Linear(4, 3)), []
    model.register_forward_hook(lambda *_: calls.append(1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gw.record(model, watch="nan", every=every) as run:
        for number in run.steps(range(8)):
            train(model, optimizer, torch.randn(1 if number == 3 else 8, 4))
    why = run.why()
    assert (why.step, why.op, why.harm_step) == (3, "div", 4)
    assert len(calls) == (5 if every == 1 else 7)


@pytest.mark.parametrize("foreach", [False, True])
@pytest.mark.parametrize("rate", [math.nan, math.inf])
def test_a_bad_learning_rate_is_not_blamed_on_adams_division(foreach, rate):
    job = Job()
    job.optimizer = torch.optim.Adam(job.model.parameters(), foreach=foreach)
    edits = {(3, START): lambda job: job.optimizer.param_groups[0].update(lr=rate)}
    why = job.why(1, edits)
    assert why.step == 3 and "as an argument" in why.sentence


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_an_update_that_breaks_a_compressed_weight_is_undone():
    weight = nn.Parameter(torch.eye(4).to_sparse_csr())
    why = Job().why(1, {(3, END): lambda job: weight.mul_(1e38).mul_(1e38)})
    assert why.step == 3 and weight.to_dense().isfinite().all()


@pytest.mark.parametrize("every", [1, 100])
def test_a_temporary_in_the_shape_of_a_weight_is_no_state(every):
    why = Job().why(every, {(3, END): lambda job: (job.bias / 0).mul_(2)})
    assert "No NaN or infinity did harm" in why.sentence


@pytest.mark.parametrize("outlives", [True, False], ids=["kept", "collected"])
def test_optimizer_state_that_overflows_in_the_last_steps_is_no_all_clear(outlives):
    model = nn.Linear(4, 1).half()
    optimizer = torch.optim.Adam(model.parameters(), eps=1e-3)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(5)):
            (model(torch.ones(4).half()).float() * (3e4 if number == 3 else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
        if not outlives:
            del optimizer
            gc.collect()
    assert model.weight.isfinite().all()
    assert run.why().sentence.count("the exp_avg_sq of Adam held a NaN or an infinity") == 1
    assert "After the update of step 3" in run.why().sentence


def test_state_that_may_be_non_finite_is_not_reported():
    model = Net()
    model.register_buffer("unwritten", torch.full((2,), math.nan))
    model.register_buffer("lowest", torch.full((2,), math.inf))
    model.register_buffer("mask", torch.zeros(3))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for _ in run.steps(range(3)):
            train(model, optimizer, torch.randn(8, 4))
        model.mask += MASK
    assert "No NaN or infinity did harm" in run.why().sentence


def test_weights_without_numbers_may_be_written():
    model = Net()
    model.offloaded = nn.Parameter(torch.ones(2**18), requires_grad=False)
    model.register_buffer("packed", torch.ones(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2))
    model.register_buffer("freed", torch.ones(4))
    model.freed.untyped_storage().resize_(0)
    optimizer = torch.optim.SGD(model.head.parameters(), 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for _ in run.steps(range(4)):
            train(model, optimizer, torch.randn(8, 4))
            model.offloaded.data = torch.ones(2**18)
            model.offloaded.untyped_storage().resize_(0)
    assert run.why().checked and not run.why().found


def test_a_broken_weight_of_the_loss_is_dated_to_its_update():
    model, temperature = Net(), nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([{"params": [temperature]}, {"params": model.parameters()}], 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            optimizer.param_groups[0]["lr"] = math.nan if number == 3 else 0.01
            (model(torch.randn(8, 4)) / temperature).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    sentence = run.why().sentence
    assert "holds NaN since the update of step 3" in sentence
    assert "parameter parameter" not in sentence and "Before that" not in sentence


def test_an_update_is_named_when_its_huge_weights_overflow_before_its_broken_ones_are_read():
    model = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4), nn.Linear(4, 3))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            model(torch.randn(8, 4)).square().mean().backward()
            if number == 3:
                model[2].bias.grad[0], optimizer.param_groups[0]["lr"] = 1e15, 1e30
            optimizer.step()
            optimizer.zero_grad()
    assert "the update of step 3 left a NaN or an infinity in 2.bias" in run.why().sentence


def test_a_broken_soft_prompt_is_not_blamed_on_the_batch():
    model, prompt = Net().requires_grad_(False), nn.Parameter(torch.ones(8, 4))
    optimizer = torch.optim.SGD([prompt], 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            optimizer.param_groups[0]["lr"] = math.nan if number == 3 else 0.01
            train(model, optimizer, prompt + torch.randn(8, 4))
    assert "since the update of step 3 broke a weight outside the model" in run.why().sentence


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("name", ["weight", "bias"])
def test_a_hand_written_optimizers_state_is_judged(every, name):
    model = nn.Linear(4, 3)
    weight = getattr(model, name)
    squares = torch.zeros_like(weight)
    with gw.record(model, watch="nan", every=every) as run:
        for number in run.steps(range(6)):
            (model(torch.randn(8, 4)).mean() * (1e25 if number == 3 else 1)).backward()
            with torch.no_grad():
                squares.mul_(0.99).addcmul_(weight.grad, weight.grad, value=0.01)
                weight.addcdiv_(weight.grad, squares.sqrt() + 1e-8, value=-0.01)
            model.zero_grad()
    sentence = run.why().sentence
    assert squares.isinf().all() and "average" in sentence and "step 3" in sentence


@pytest.mark.parametrize("every", [1, 100])
def test_a_sum_of_weights_that_is_divided_by_zero_is_no_all_clear(every):
    job = Job()
    total = job.model[0].weight.detach().clone()
    sentence = job.why(every, {(4, END): lambda job: total.div_(0)}).sentence
    assert "average" in sentence and "step 4" in sentence


class Rebinding(nn.Linear):
    """Makes its buffer anew in each call, with `last` at the end."""

    def __init__(self, first):
        super().__init__(4, 3)
        self.register_buffer("scores", first)
        self.last = None

    def forward(self, x):
        if self.last is not None:
            self.scores = torch.tensor([0, 0, self.last])
        return super().forward(x)


def replays_of_rebinding(first, last):
    model, calls = Rebinding(first), []
    model.register_forward_hook(lambda *_: calls.append(1))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            model.last = last if number >= 3 else None
            train(model, optimizer, torch.randn(8, 4))
    assert number == 5 and not any("raised" in note for note in run.notes)
    return len(calls) - 6


def test_a_mask_that_appears_in_a_buffer_costs_no_replay():
    assert replays_of_rebinding(torch.zeros(3), -math.inf) == 0


def test_a_replay_does_not_write_into_a_read_only_buffer(tmp_path):
    np.save(tmp_path / "scores.npy", np.zeros(3, "float32"))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        first = torch.from_numpy(np.load(tmp_path / "scores.npy", mmap_mode="r"))
    assert replays_of_rebinding(first, math.nan) == 1


def test_a_spike_is_recorded_though_a_buffer_breaks_in_its_step():
    model = Rebinding(torch.zeros(3))
    optimizer = torch.optim.SGD(model.parameters(), 1e-5)
    with gw.record(model, watch="spike", every=1000) as run:
        for number in run.steps(range(70)):
            model.last = math.inf if number == 60 else None
            loss = (model(torch.randn(8, 4)) + 3).square().mean()
            (loss * (1e3 if number == 60 else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert number == 60 and list(run.hits["watch"]) == ["spike"] and 60 in run.step_numbers


def test_a_weight_whose_memory_was_freed_may_be_rebound():
    job = Job()
    job.model.offloaded = nn.Parameter(torch.ones(64, 64), requires_grad=False)

    def reload(job):
        job.model.offloaded.untyped_storage().resize_(0)
        job.model.offloaded.data = torch.ones(64, 64)

    why = job.why(100, {(number, END): reload for number in range(1, 8)})
    assert why.checked and not why.found


def test_an_update_that_broke_an_outside_weight_is_not_blamed_for_another():
    model, temperature = nn.Linear(4, 3), nn.Parameter(torch.ones(()))
    optimizer = torch.optim.SGD([{"params": [temperature]}, {"params": model.parameters()}], 0.01)
    with gw.record(model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            optimizer.param_groups[0]["lr"] = math.nan if number == 3 else 0.01
            if number == 4:
                model.bias.detach().numpy()[0] = math.nan
            (model(torch.randn(8, 4)) / temperature).square().mean().backward()
            optimizer.step()
            optimizer.zero_grad()
    sentence = run.why().sentence
    assert "bias holds NaN" in sentence and "since the update of step 3" not in sentence


def test_a_compiled_metric_does_not_hide_what_a_compiled_update_broke():
    job, change = Job(softmax=True), torch.zeros(3)
    job.model.unused = nn.LazyLinear(3)
    job.model.forward = lambda x: job.model[1](job.model[0](x))
    job.bias.data.add_(MASK)

    @torch.compile(backend="eager")
    def update():
        job.bias.sub_(change * change)

    metric = torch.compile(lambda y: y.sum(), backend="eager")
    with gw.record(job.model, watch="nan", every=100) as run:
        for number in run.steps(range(6)):
            output = job.model(torch.randn(8, 4))
            output[:, 0].mean().backward()
            change[1] = 1e30 if number == 3 else 0
            with torch.no_grad():
                update()
                metric(output.detach())
            job.model.zero_grad()
    assert run.why().found and "update of step 3" in run.why().sentence
