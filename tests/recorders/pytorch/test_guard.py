"""The steps between recorded ones, under `watch="nan"`."""

import contextlib
import copy
import math
import random
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

torch = pytest.importorskip("torch")

import torch.nn.functional as F
from torch import nn

import graphwidget as gw
from tests.recorders.pytorch.models import Net, nothing_is_installed, train


def guard(model, **options):
    return gw.record(model, watch="nan", every=100, **options)


def batches(count=6, bad=None):
    data = torch.randn(count, 8, 4)
    if bad is not None:
        data[bad, 2, 1] = math.nan
    return data


class Noisy(nn.Module):
    """Its answer depends on buffers, on PyTorch's and Python's random state, and on autocast."""

    def __init__(self):
        super().__init__()
        self.norm, self.fc, self.head = nn.BatchNorm1d(4), nn.Linear(4, 16), nn.Linear(16, 2)
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, x):
        self.calls += 1
        x = F.dropout(self.fc(self.norm(x)), 0.5) * random.random()
        return self.head((x + 1e3 * (self.calls != 4)).log())


def noisy_run(every, on_hit="stop"):
    torch.manual_seed(0)
    random.seed(0)
    model, seen = Noisy(), []
    optimizer = torch.optim.SGD(model.parameters(), 1e-3)

    def loop(steps):
        for x in steps:
            seen.append("statement")
            with torch.autocast("cpu", torch.bfloat16):
                loss = model(x + torch.randn(4)).float().square().mean()
            loss.backward()
            if loss.isfinite():
                optimizer.step()
            optimizer.zero_grad()

    data, run = batches(), None
    if every is None:
        loop(data)
    else:
        with gw.record(model, watch="nan", every=every, on_hit=on_hit) as run:
            loop(run.steps(data))
    return run, model, seen, (torch.rand(1).item(), random.random())


def test_a_replay_starts_from_the_same_random_state_buffers_and_autocast():
    expected, why = noisy_run(1)[0].why(), noisy_run(100)[0].why()
    assert (why.step, why.op) == (3, "log") and why.sentence == expected.sentence
    assert why.run.step_numbers == (0, 3)
    assert why.inputs[0].dtype == expected.inputs[0].dtype
    assert (why.inputs[0] == expected.inputs[0]).all()
    assert why.positions.tolist() == expected.positions.tolist()


@pytest.mark.parametrize("every", [1, 2, 100])
def test_a_run_that_goes_on_after_a_hit_is_bit_equal_to_an_unwatched_one(every):
    _, plain, statements, draws = noisy_run(None)
    run, model, seen, watched_draws = noisy_run(every, "continue")
    assert list(run.hits["step"]) == [3]
    assert (seen, watched_draws) == (statements, draws)
    torch.testing.assert_close(model.state_dict(), plain.state_dict(), rtol=0, atol=0)
    assert nothing_is_installed()


def test_guarded_steps_keep_their_loss_gradient_norm_and_learning_rate(tmp_path):
    model, expected = Net(), {"loss": [], "gradient_norm": [], "learning_rate": []}
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
    scaler = torch.amp.GradScaler("cpu", 1024)
    with guard(model, path=tmp_path / "run") as run:
        for halves in run.steps(batches(4).view(4, 2, 4, 4)):
            losses = [model(x).square().mean() for x in halves]
            for loss in losses:
                scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            expected["loss"].append(sum(losses).item())
            norm = nn.utils.clip_grad_norm_(model.parameters(), 0.01)
            expected["gradient_norm"].append(norm.item())
            expected["learning_rate"].append(schedule.get_last_lr()[0])
            scaler.step(optimizer)
            scaler.update()
            schedule.step()
            optimizer.zero_grad()
    loaded = gw.load_run(tmp_path / "run")
    for name, values in expected.items():
        found = loaded.store.scalars()[name]
        assert [found[step] for step in (1, 2, 3)] == pytest.approx(values[1:], rel=1e-5), name
    assert "the recorded step and 3 guarded steps" in loaded.why().sentence


def test_steps_that_the_guard_did_not_see_are_not_counted_as_checked():
    model = Net()
    with guard(model) as run:
        for step in run.steps(range(4)):
            if step < 2:
                model(torch.ones(1, 4))
    why = run.why()
    assert "and 1 guarded step." in why.sentence
    assert why.notes == ["2 steps in between were not recorded."]


class Flaky(nn.Linear):
    calls = iter(())

    def forward(self, x):
        return super().forward(x) * (math.nan if next(Flaky.calls) == 3 else 1)


def test_a_fault_that_does_not_come_again_is_still_a_fault(tmp_path, capsys):
    Flaky.calls = iter(range(100))
    model = Flaky(4, 2)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with guard(model, path=tmp_path / "run") as run:
        for x in run.steps(batches()):
            train(model, optimizer, x)
    assert model.weight.isfinite().all()
    for why in (run.why(), gw.load_run(tmp_path / "run").why()):
        assert (why.found, why.step, why.node, why.cause) == (True, 3, None, "unknown")
        assert "compiled code, or is not deterministic" in str(why)
        assert why.inputs == () and why.positions is None and why.chain.empty and why.peaks.empty
        why.show()
    assert why.sentence in capsys.readouterr().err
    assert list(run.check("nan")["step"]) == [3]


@pytest.mark.parametrize("count", [4, 6], ids=["the last", "one in the middle"])
def test_the_update_that_broke_a_weight_is_named(count):
    model = Net()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with guard(model) as run:
        for step, x in enumerate(run.steps(batches(count))):
            optimizer.param_groups[0]["lr"] = math.inf if step == 3 else 0.01
            train(model, optimizer, x)
    assert run.why().found and "the update of step 3" in run.why().sentence


def test_a_trained_mask_may_hold_an_infinity():
    model = nn.Sequential(nn.Linear(4, 3), nn.Softmax(-1))
    model[0].bias.data[0] = -math.inf
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with guard(model) as run:
        for x in run.steps(batches(5)):
            train(model, optimizer, x)
    assert run.why().sentence.endswith("did harm in the recorded step and 4 guarded steps.")


CHANGES = {
    "new head": lambda model: setattr(model, "head", nn.Linear(4, 2)),
    "assigned": lambda model: model.load_state_dict(copy.deepcopy(model).state_dict(), assign=True),
    "parametrised": lambda model: nn.utils.parametrizations.weight_norm(model.head),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_gradient_norm_follows_a_model_whose_weights_are_replaced(change):
    model, expected = Net(), []
    with guard(model) as run:
        for step, x in enumerate(run.steps(batches(6))):
            if step == 3:
                CHANGES[change](model)
            model(x).square().mean().backward()
            expected.append(nn.utils.clip_grad_norm_(model.parameters(), 1e-3).item())
            torch.optim.SGD(model.parameters(), 0.01).step()
            model.zero_grad()
    assert run.curves()["gradient_norm"].tolist() == pytest.approx(expected, rel=1e-5)


def test_gradients_that_numpy_mends_do_not_stop_a_guarded_step():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with guard(model) as run:
        for step, x in enumerate(run.steps(batches(5))):
            (model(x).abs() * (step != 2)).sqrt().mean().backward()
            for weight in model.parameters():
                np.nan_to_num(weight.grad.numpy(), copy=False)
            optimizer.step()
            optimizer.zero_grad()
    assert step == 4 and not run.why().found


@pytest.mark.parametrize("name", ["0.running_var", "1.weight"])
def test_what_broke_unseen_in_the_last_steps_is_no_all_clear(name, tmp_path):
    model = nn.Sequential(nn.BatchNorm1d(4), nn.Linear(4, 1))
    with gw.record(model, watch="nan", every=100, path=tmp_path / "run") as run:
        for step, x in enumerate(run.steps(batches(5))):
            model(x * (1e25 if (name, step) == ("0.running_var", 3) else 1)).sum().backward()
            if (name, step) == ("1.weight", 4):
                model[1].weight.detach().numpy()[0, 1] = math.nan
    told = "ended, 1.weight held a NaN" if name == "1.weight" else "0/native_batch_norm at step 3"
    for why in (run.why(), gw.load_run(tmp_path / "run").why()):
        assert told in why.sentence


@pytest.mark.parametrize("every", [1, 100])
def test_a_loop_that_skips_two_updates_in_three_is_told_why(every):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    with gw.record(model, watch="nan", every=every) as run:
        for step, x in enumerate(run.steps(batches(42))):
            optimizer.zero_grad()
            (model(x).abs() * (step % 3 == 0)).sqrt().mean().backward()
            if model.weight.grad.isfinite().all():
                optimizer.step()
    assert run.why().sentence.startswith("The loop skipped 27 of the last 40 steps")


def counting_backend(calls, spoil_at=None):
    def backend(graph, example):
        calls["compiled"] += 1

        def run(*args):
            calls["run"] += 1
            return [r * math.nan if calls["run"] == spoil_at else r for r in graph(*args)]

        return run

    return backend


COMPILERS = {
    "module": lambda model, backend: torch.compile(model, backend=backend),
    "in place": lambda model, backend: model.compile(backend=backend) or model,
    "function": lambda model, backend: torch.compile(lambda x: model(x), backend=backend),
}


@pytest.mark.parametrize("way", COMPILERS)
@pytest.mark.parametrize("fault", ["batch", "compiler"])
def test_compiled_code_stays_compiled(way, fault):
    torch.compiler.reset()
    model, calls = Net(), {"compiled": 0, "run": 0}
    compiled = COMPILERS[way](model, counting_backend(calls, 5 if fault == "compiler" else None))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    data = batches(bad=4 if fault == "batch" else None)
    train(compiled, optimizer, data[0])
    with guard(model) as run:
        for x in run.steps(data):
            train(compiled, optimizer, x)
    why = run.why()
    assert calls == {"compiled": 1, "run": 5}
    assert (why.step, why.cause) == (4, "input" if fault == "batch" else "unknown")
    assert ("The fault is in compiled code" in why.sentence) == (fault == "compiler")


def test_a_check_that_raises_over_a_nan_is_explained():
    model = Net()
    with pytest.raises(ValueError, match="loc"), guard(model) as run:
        for x in run.steps(batches(bad=2)):
            torch.distributions.Normal(model(x), 1.0, validate_args=True).mean.sum().backward()
    assert (run.why().step, run.why().cause) == (2, "input")
    assert nothing_is_installed()


def test_recordings_that_overlap_leave_nothing_installed():
    torch.compile(torch.neg, backend="eager")
    frames = torch._dynamo.eval_frame
    seam, models = frames.set_skip_guard_eval_unsafe, [Net(), Net()]
    optimizers = [torch.optim.SGD(model.parameters(), 0.01) for model in models]
    with guard(models[0]) as first, guard(models[1]) as second:
        for x, _ in zip(first.steps(batches()), second.steps(range(9)), strict=False):
            for model, optimizer in zip(models, optimizers, strict=True):
                train(model, optimizer, x)
    assert nothing_is_installed() and frames.set_skip_guard_eval_unsafe is seam
    assert frames._stance.stance == "default" and torch._C._is_multithreading_enabled()


@pytest.mark.parametrize("clearer", ["model", "optimizer"])
def test_a_replay_clears_gradients_where_the_step_did(clearer):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with guard(model) as run:
        for step in run.steps(range(4)):
            (model(torch.ones(4)) * 0).sqrt().backward()  # NaN gradients, thrown away
            {"model": model, "optimizer": optimizer}[clearer].zero_grad()
            (model(torch.ones(4)) * (step != 2)).abs().pow(0.5).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert run.why().step == 2 and "pow" in run.why().sentence.lower()


def test_a_closure_is_guarded_and_not_run_again():
    model, calls = Net(), []
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=1)
    with guard(model) as run:
        for x in run.steps(batches(bad=2)):

            def closure(x=x):
                calls.append(1)
                optimizer.zero_grad()
                (loss := model(x).square().mean()).backward()
                return loss

            before = copy.deepcopy(model.state_dict())
            optimizer.step(closure)
    assert (run.why().step, run.why().cause, len(calls)) == (2, "input", 3)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_stop_between_calls_of_a_closure_takes_the_update_back():
    model, x, calls = nn.Linear(4, 1), torch.randn(8, 4), []
    optimizer = torch.optim.LBFGS(model.parameters(), 0.01, max_iter=5)

    def closure():
        calls.append(1)
        optimizer.zero_grad()
        (
            loss := model(x * (math.nan if len(calls) == 3 and step == 2 else 1)).square().mean()
        ).backward()
        return loss

    with guard(model) as run:
        for step in run.steps(range(4)):  # noqa: B007
            calls.clear()
            before = copy.deepcopy([model.state_dict(), optimizer.state[model.weight]])
            optimizer.step(closure)
    assert run.why().step == 2
    after = [model.state_dict(), optimizer.state[model.weight]]
    torch.testing.assert_close(after, before, rtol=0, atol=0)


def test_a_pytorch_that_hides_compiled_results_is_refused():
    from torch._dynamo import eval_frame

    def compile_as_before(fn, callback=None):
        def wrapper(*args, **kwargs):
            eval_frame.set_skip_guard_eval_unsafe(bool(callback))
            return fn(*args, **kwargs)

        return wrapper

    model = Net()
    with pytest.raises(gw.MissingDependencyError, match="every=1"), guard(model) as run:
        for x in run.steps(batches()):
            compile_as_before(model)(x)
    assert nothing_is_installed()


class Masked(nn.Module):
    def forward(self, x, length=3):
        return x.log().masked_fill(torch.arange(x.shape[1]) >= length, -math.inf)


def test_a_mask_does_not_hide_a_later_infinity():
    model = Masked()
    with guard(model) as run:
        for step in run.steps(range(6)):
            model(torch.tensor([[2.0 * (step != 4), 3.0, 4.0, 5.0]]))
    assert (run.why().step, run.why().op) == (4, "log")


def test_a_mask_that_varies_is_not_replayed_at_every_step():
    model, calls = Masked(), []
    model.register_forward_hook(lambda *_: calls.append(1))
    with guard(model) as run:
        for length in run.steps([5, 2, 7, 3, 4, 5, 6, 2, 7]):
            model(torch.ones(1, 8), length)
    assert len(calls) == 9 + 2 and not run.why().found
    assert "varies" in run.why().notes[0]


class Stateful(Masked):
    def __init__(self):
        super().__init__()
        self.fc, self.teacher = nn.Linear(4, 4), nn.Parameter(torch.ones(4), requires_grad=False)
        self.torch_noise, self.numpy_noise = (
            torch.Generator().manual_seed(1),
            np.random.default_rng(1),
        )
        self.register_buffer("average", torch.zeros(600, 512))
        self.register_buffer("queue", torch.zeros(600, 512))

    def forward(self, x):
        self.average.add_(1)
        self.queue.data[3] += 1
        self.teacher.data = self.teacher.data * 0.9
        self.fc.weight.data.mul_(0.99)
        noise = torch.randn(4, generator=self.torch_noise) + self.numpy_noise.random()
        return super().forward(self.fc(x + noise).exp())


def test_a_harmless_replay_leaves_large_buffers_weights_and_generators_as_they_were():
    watched = Stateful()
    plain, data = copy.deepcopy(watched), batches(4)
    with guard(watched) as run:
        outputs = [watched(x) for x in run.steps(data)]
    expected = [plain(x) for x in data]
    torch.testing.assert_close(
        [outputs, watched.state_dict()], [expected, plain.state_dict()], rtol=0, atol=0
    )


def test_a_replay_does_not_move_a_scaler_on():
    def scales(recording):
        model, found = Net(), []
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        scaler = torch.amp.GradScaler("cpu", init_scale=2.0, growth_interval=4)
        with recording(model) as run:
            for step in run.steps(range(6)) if run else range(6):
                scaler.scale(model(torch.ones(8, 4)).mean()).backward()
                scaler.step(optimizer)
                scaler.update()
                torch.ones(int(step != 1)).mean()  # a harmless NaN, so step 1 is replayed
                found.append(scaler.get_scale())
        return found

    assert scales(guard) == scales(lambda _: contextlib.nullcontext()) == [2, 2, 2, 4, 4, 4]


def test_a_frozen_script_can_be_watched():
    with warnings.catch_warnings(action="ignore"):
        model = torch.jit.freeze(torch.jit.script(nn.Linear(4, 3).eval()))
    with guard(model) as run:
        for x in run.steps(batches(bad=3)):
            model(x)
    assert run.why().step == 3


def test_an_edit_of_gradients_that_are_zeroed_in_place_is_checked():
    model = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with guard(model) as run:
        for step in run.steps(range(6)):
            optimizer.zero_grad(set_to_none=False)
            (model(torch.ones(2, 4)).sum() * (step != 3)).backward()
            model.weight.grad.data.div_(model.weight.grad.norm())
            optimizer.step()
    assert (run.why().step, run.why().op) == (3, "div_") and model.weight.isfinite().all()


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("bad", [0, 1])
@pytest.mark.parametrize("prepare", [lambda x: x, lambda x: x[:1], torch.clone])
def test_a_buffer_that_numpy_refills_is_read_as_it_was_at_each_call(every, bad, prepare):
    model, staging = nn.Linear(4, 1), np.ones((2, 4), "float32")
    x = torch.from_numpy(staging)
    with gw.record(model, watch="nan", every=every) as run:
        for step in run.steps(range(4)):
            for batch in range(3):
                staging[:] = math.nan if (step, batch) == (2, bad) else 1
                model(prepare(x)).sum().backward()
    assert (run.why().step, run.why().cause) == (2, "input") and (staging == 1).all()


@pytest.mark.parametrize("every", [1, 5])
@pytest.mark.parametrize("norm", [nn.BatchNorm1d, nn.Identity], ids=["running variance", "Adam"])
def test_an_infinity_that_stays_in_state_is_no_all_clear(every, norm):
    model = nn.Sequential(norm(4), nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters())
    with gw.record(model, watch="nan", every=every) as run:
        for step in run.steps(range(6)):
            optimizer.zero_grad()
            model(torch.randn(8, 4) * (1e25 if step == 3 else 1)).mean().backward()
            optimizer.step()
    assert "stays in a buffer, an average or optimizer state" in run.why().sentence


@pytest.mark.filterwarnings("ignore:.*could not look")
@pytest.mark.parametrize("skipper", ["scaler", "fused", "loop"])
@pytest.mark.parametrize("bad", [range(3, 20), range(3, 5)])
def test_updates_that_are_skipped_in_guarded_steps_are_counted_and_explained(skipper, bad):
    def job(every):
        torch.manual_seed(0)
        model = nn.Linear(4, 1)
        optimizer = torch.optim.Adam(model.parameters(), fused=skipper == "fused")
        scaler = torch.amp.GradScaler("cpu", enabled=skipper != "loop")
        with gw.record(model, watch="nan", every=every) as run:
            for step in run.steps(range(20)):
                loss = (model(torch.randn(8, 4)).square() * (step not in bad)).sqrt().mean()
                scaler.scale(loss).backward()
                if skipper != "loop" or model.weight.grad.isfinite().all():
                    scaler.step(optimizer)
                scaler.update()
                optimizer.zero_grad()
        return run, run.findings().query("check == 'steps_skipped'")["sentence"].tolist()

    (run, found), (_, expected) = job(100), job(1)
    assert found == expected and len(found) == (len(bad) > 10)
    assert run.step_numbers == ((0, 11) if found else (0,))
    assert all("17 of the last" in one and one in run.why().sentence for one in found)
    assert any(note.startswith("At guarded step 3 and ") for note in run.why().notes)


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("after", [lambda y: y, lambda y: y + 1])
def test_a_nan_from_another_thread_is_not_blamed_on_an_input(every, after):
    class Threaded(nn.Linear):
        def forward(self, x):
            y = super().forward(x).detach() * 0 + x.min()
            with ThreadPoolExecutor(1) as pool:
                return after(pool.submit(y.log).result())

    model = Threaded(4, 2)
    with gw.record(model, watch="nan", every=every) as run:
        for sign in run.steps([1, 1, -1]):
            model(torch.ones(3, 4) * sign)
    why = run.why()
    assert (why.step, why.cause) == (2, "unrecorded") and "another thread" in why.sentence


LOOKS = [
    lambda g: np.isfinite(g.numpy()).all(),
    lambda g: math.isfinite(g.norm().item()),
    lambda g: all(map(math.isfinite, g.flatten().tolist())),
    lambda g: math.isfinite(g.tolist()[0][0]),
    lambda g: np.isfinite(np.from_dlpack(g)).all(),
]


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("clears_first", [False, True])
@pytest.mark.parametrize("is_finite", LOOKS)
def test_a_loop_may_skip_its_first_update_however_it_tests_gradients(
    every, clears_first, is_finite
):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    with gw.record(model, watch="nan", every=every) as run:
        for step in run.steps(range(4)):
            if clears_first:
                optimizer.zero_grad()
            (model(torch.ones(4)).square() * (step != 1)).sqrt().backward()
            if is_finite(model.weight.grad) and step:
                optimizer.step()
            if not clears_first:
                optimizer.zero_grad()
    assert step == 3 and run.hits.empty and not run.why().found


@pytest.mark.parametrize("is_finite", LOOKS)
def test_gradients_that_no_optimizer_waits_for_are_a_result(is_finite):
    model = nn.Linear(4, 1)
    with gw.record(model, watch="nan") as run:
        for _ in run.steps(range(2)):
            (model(torch.ones(4)) * 0).sqrt().backward()
            is_finite(model.weight.grad)
    assert list(run.hits["step"]) == [0]


def test_an_unseen_write_is_not_called_an_overflow():
    class Threaded(nn.Linear):
        def forward(self, x):
            y = -x
            with ThreadPoolExecutor(1) as pool:
                pool.submit(y.log_).result()
            return super().forward(y)

    why = gw.capture(Threaded(4, 2), torch.ones(3, 4)).why()
    assert why.cause == "unrecorded" and "another thread" in why.sentence


@pytest.mark.parametrize("every", [1, 100])
@pytest.mark.parametrize("loop", ["clears first", "accumulates"])
def test_a_job_that_is_stuck_skipping_names_the_op_and_is_not_stopped(every, loop):
    model = nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    scaler = torch.amp.GradScaler("cpu", 4, enabled=loop == "accumulates")
    with gw.record(model, watch="nan", every=every) as run:
        for step in run.steps(range(27)):
            if loop == "clears first" or step % 2 == 0:
                optimizer.zero_grad()
            scaler.scale((model(torch.ones(4)).square() * (step < 4)).sqrt()).backward()
            if step % 2 if loop == "accumulates" else model.weight.grad.isfinite().all():
                scaler.step(optimizer)
                scaler.update()
    why = run.why()
    assert step == 26 and not why.found
    assert "skipped" in why.sentence and "divided" in why.sentence


def test_optimizer_state_that_overflows_in_a_guarded_step_is_seen_at_the_next():
    model = nn.Linear(4, 1)
    optimizer = torch.optim.Adam(model.parameters())
    with guard(model) as run:
        for step in run.steps(range(6)):
            (model(torch.ones(4)) * (1e30 if step == 2 else 1)).backward()
            optimizer.step()
            optimizer.zero_grad()
    assert run.step_numbers == (0, 3) and "or optimizer state: see optimizer" in run.why().sentence
