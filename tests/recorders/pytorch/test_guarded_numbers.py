"""Single numbers beside the loss, such as metrics: a guard must judge them as a recording does."""

import copy
import math

import pytest

torch = pytest.importorskip("torch")

import graphwidget as gw
from tests.recorders.pytorch.models import Net, train

either_way = pytest.mark.parametrize("every", [1, 100])


def watch(every, after=None, before=None):
    """Gives the diagnosis, the last step that began, and how many steps were run again."""
    model, calls = Net(), []
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    model.register_forward_hook(lambda *_: calls.append(1))
    with gw.record(model, watch="nan", every=every) as run:
        for step in run.steps(range(8)):
            if before:
                before(step)
            train(model, optimizer, torch.randn(8, 4))
            if after:
                after(step)
    return run.why(), step, len(calls) - step - 1


def score(step):
    """NaN from step 3 on."""
    return torch.full((2,), 2.5 - step).sqrt().sum()


USES = {
    "kept": lambda number, total: None,
    "added": lambda number, total: total.add_(number),
    "tested": lambda number, total: bool(number < 1),
    "read": lambda number, total: float(number),
    "stacked": lambda number, total: torch.stack([total, number]).cpu().tolist(),
    "packed": lambda number, total: torch.tensor([number, 1.0]).tolist(),
    "tested and mended": lambda number, total: number.isnan() and torch.zeros_like(number),
    "beside a placeholder": lambda number, total: [
        one.detach().cpu() for one in (number, torch.full((), math.nan))
    ],
}


@either_way
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("use", USES)
def test_a_nan_is_traced(every, when, use):
    total = torch.zeros(())
    why, last, _ = watch(every, **{when: lambda step: USES[use](score(step), total)})
    assert (last, why.step, why.op) == (3, 3, "sqrt")


@either_way
def test_an_empty_mean_does_not_excuse_the_other_nans_of_its_line(every):
    def metric(step):
        torch.full((0 if step in (1, 2) else 2,), 3.5 - step).sqrt().mean().item()

    why, _, replays = watch(every, metric)
    assert (why.step, why.op, replays) == (4, "sqrt", 0 if every == 1 else 2)


@either_way
@pytest.mark.parametrize("bad", [math.inf, math.nan])
def test_a_bad_label_of_one_element_is_no_placeholder(every, bad):
    labels = list(torch.tensor([1, 1, 1, bad, 1, 1, 1, 1]).view(8, 1, 1))
    why, last, _ = watch(every, lambda step: (torch.ones(1, 1) - labels[step]).square().mean())
    assert (last, why.step, why.cause) == (3, 3, "input")


@either_way
def test_a_literal_nan_that_scales_a_score_is_no_placeholder(every):
    why, _, _ = watch(every, lambda step: score(0) * torch.tensor(math.nan if step == 3 else 1.0))
    assert why.step == 3 and "literal NaN" in why.sentence


@either_way
def test_a_nan_of_pythons_that_is_wrapped_and_tested_is_seen(every):
    why, last, _ = watch(every, lambda step: bool(torch.tensor(math.nan if step == 3 else 1.0) < 1))
    assert (last, why.step) == (3, 3)


@either_way
def test_a_number_is_followed_through_a_chain_of_tests(every):
    def check(step):
        number = score(step)
        (~number.isfinite()).item()
        number.nan_to_num()

    assert watch(every, check)[0].step == 3


@either_way
def test_a_listed_ratio_whose_divisor_underflowed_is_no_absent_class(every):
    def metric(step):
        weights = torch.full((2,), -200.0 * (step == 3)).exp()
        torch.stack([score(0), weights[0] / weights.sum()]).tolist()

    why, _, _ = watch(every, metric)
    assert (why.step, why.op) == (3, "div")


@pytest.mark.parametrize("way", ["new_tensor", "to"])
def test_a_scalar_mask_stops_no_step_that_cannot_be_replayed(way):
    def choose(step):
        x = torch.vmap(torch.neg)(torch.ones(2))
        low = x.new_tensor(-math.inf) if way == "new_tensor" else torch.tensor(-math.inf).to(x)
        torch.where(x > 0, x, low).argmax()

    why, last, _ = watch(100, choose)
    assert last == 7 and why.checked and not why.found


def fill_history(step, stored):
    stored["history"][step] = torch.ones(2).sum()


def fill_fresh_history(step, stored):
    torch.full((3,), math.nan)[1] = torch.ones(2).sum()


def absent_score():
    hits = (torch.arange(4) == 9).float().sum()
    return hits / (hits + hits)


def f1_without_hits():
    precision, recall = (torch.zeros(4).sum() / count for count in (3, 4))
    return 2 * precision * recall / (precision + recall)


def dice_of_an_absent_class():
    chosen, true = torch.full((4,), -5.0).sigmoid().round(), torch.zeros(4)
    return 2 * (chosen * true).sum() / (chosen.square().sum() + true.sum())


@either_way
@pytest.mark.parametrize("metric", [f1_without_hits, dice_of_an_absent_class])
def test_a_listed_score_of_counts_stops_nothing(every, metric):
    why, last, _ = watch(every, lambda step: torch.stack([score(0), metric()]).tolist())
    assert last == 7 and why.checked and not why.found


@either_way
@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_an_infinite_label_is_no_best_loss(every, shape):
    labels = [torch.full(shape, math.inf if step == 3 else 1.0) for step in range(8)]
    why, _, _ = watch(every, lambda step: (score(0) - labels[step]).square().mean().item())
    assert why.step == 3


HARMLESS = {
    "mended": lambda step, stored: score(step).nan_to_num().item(),
    "mended together": lambda step, stored: torch.stack([score(0), score(step)]).nanmean().item(),
    "best": lambda step, stored: bool(score(0) < stored["best"] - 1e-3),
    "best, converged": lambda step, stored: bool((stored["best"] - score(0)).abs() < 1e-9),
    "best, relative": lambda step, stored: ((stored["best"] - score(0)) / score(0)).item(),
    "best, perplexity": lambda step, stored: stored["best"].exp().item(),
    "best, read": lambda step, stored: stored["best"].item(),
    "best, reset": lambda step, stored: stored["best"].clone(),
    "best, saved": lambda step, stored: copy.deepcopy({"best": stored["best"]}),
    "history": fill_history,
    "fresh history": fill_fresh_history,
    "stacked history": lambda step, stored: torch.stack([score(0), stored["history"][7]]).tolist(),
    "absent class": lambda step, stored: torch.stack([score(0), absent_score()]).tolist(),
    "placeholder": lambda step, stored: torch.full((), math.nan) * 2,
}


@either_way
@pytest.mark.parametrize("case", HARMLESS)
def test_placeholders_and_mended_numbers_stop_nothing(every, case):
    stored = {"best": torch.tensor(math.inf), "history": torch.full((8,), math.nan)}
    why, last, replays = watch(every, lambda step: HARMLESS[case](step, stored))
    assert last == 7 and why.checked and not why.found
    assert replays <= (2 if case == "absent class" else 1)  # one for each line with a NaN


@pytest.mark.parametrize("use", ["mended", "kept", "read"])
def test_without_a_replay_only_a_number_that_was_read_stops_the_run(use):
    def metric(step):
        torch.vmap(torch.neg)(torch.ones(2))
        number = (torch.ones(()) / (step < 3)).detach()
        {"mended": torch.nan_to_num, "kept": id, "read": float}[use](number)

    why, last, _ = watch(100, metric)
    expected = {"mended": (7, False, True), "kept": (7, False, False), "read": (3, True, True)}
    assert (last, why.found, why.checked) == expected[use]
    assert ("Step 3: a NaN or an infinity" in why.sentence) == (use != "mended")
