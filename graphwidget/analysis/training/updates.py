"""Checks on what the loop does with its gradients."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import takewhile

from graphwidget.analysis.nans.backtracking import Suspects
from graphwidget.analysis.nans.evidence import Evidence
from graphwidget.analysis.nans.harm import Harm, first_harm
from graphwidget.analysis.nans.wording import blamed_node
from graphwidget.analysis.training.accumulation import mixed_gradients
from graphwidget.analysis.training.check import (
    ERROR,
    LONGEST_ACCUMULATION,
    LONGEST_TURN,
    WARNING,
    Finding,
)
from graphwidget.analysis.training.flow import Flow
from graphwidget.analysis.training.history import History, Weight
from graphwidget.analysis.training.wording import at, counted, subject_of
from graphwidget.graph.draft import Kind
from graphwidget.graph.tensor_type import dtype_bits
from graphwidget.graph.traversal import closure
from graphwidget.ops import Trait
from graphwidget.runs.statistics import peak
from graphwidget.runs.step import Phase
from graphwidget.runs.training_facts import SKIPPED, UPDATES, WeightState

_ENOUGH = 3  # steps or updates, before something that has not happened counts as never
_STALE = ((WeightState.STALE, ERROR), (WeightState.PERHAPS_STALE, WARNING))


def _names(weights: list[Weight]) -> tuple[str, ...]:
    return tuple(weight.name for weight in weights)


class GradientsNotCleared:
    name = "gradients_not_cleared"

    def find(self, history: History) -> Iterator[Finding]:
        needed = WeightState.HELD if history.has_optimizer else 0
        for state, severity in _STALE:
            wanted = state | needed
            for flow in history.sample:
                states = zip(flow.facts.weights, flow.facts.states, strict=True)
                if stale := [history.weights[n] for n, bits in states if bits & wanted == wanted]:
                    yield self._finding(history, flow, stale, severity)
                    return
        yield from self._from_another_loss(history)
        if sum(history.series(UPDATES).values()) < 2:
            history.require_updates(2)

    def _from_another_loss(self, history: History) -> Iterator[Finding]:
        updates = history.series(UPDATES)
        for flow in (flow for flow in history.sample if updates.get(flow.number - 1, 0) > 1):
            if names := flow.names(mixed_gradients(history, flow)):
                subject = subject_of(names, history.weights)
                yield Finding(
                    self.name,
                    WARNING,
                    subject.name,
                    flow.number,
                    flow.backward_line,
                    f"The gradients of {subject.text} are not cleared after the backward pass for "
                    f"another optimizer, and the one{at(flow.backward_line)} adds to them. Call "
                    "zero_grad() just before that pass.",
                    names,
                )
                return

    def _finding(self, history: History, flow: Flow, stale: list[Weight], severity: str) -> Finding:
        subject, location = history.subject(stale), flow.update_line
        doubt = "" if severity == ERROR else ", unless a step that was not recorded zeroed them"
        return Finding(
            self.name,
            severity,
            subject.name,
            flow.number,
            location,
            f"The gradients of {subject.text} are not cleared: the update{at(location)} applies "
            f"what an earlier update had already used{doubt}. Call zero_grad() after each update.",
            _names(stale),
        )


class NotInOptimizer:
    name = "not_in_optimizer"

    def find(self, history: History) -> Iterator[Finding]:
        yield from history.at_any_time(self._find)
        history.require_updates(1)

    def _find(self, history: History) -> Iterator[Finding]:
        weights = history.weights.values()
        if not (history.updating and history.has_optimizer):
            return
        left_out = [
            weight
            for weight in weights
            if weight.learns and weight.trainable and not (weight.held or weight.moves)
        ]
        # The optimizer may hold copies, such as master weights, that are written back later.
        if not left_out or (len(history.numbers) < 2 and len(left_out) == len(weights)):
            return
        since = min((flow.number for w in left_out for flow, _ in w.gradients[:1]), default=0)
        numbers = [number for number in history.updating if number >= since] or history.updating
        flow = history.flow(numbers[0])
        foreign = min(history.foreign_weights(history.flow(n)) for n in numbers[:_ENOUGH])
        in_model = [WeightState.IN_MODEL in weight.state for weight in left_out]
        fix = "Give {them} to the optimizer, or set requires_grad=False if that is meant"
        if replaced := bool(foreign and any(in_model)):
            fix = (
                f"It holds {counted(foreign, 'weight')} that the model does not use, so make the "
                "optimizer after replacing, copying or loading layers"
            )
        elif not any(in_model):
            fix = (
                "The model's parameters() leaves {them} out: put layers in an nn.ModuleList, give "
                "{them} to the optimizer, or set requires_grad=False"
            )
        subject, location = history.subject(left_out), flow.update_line
        yield Finding(
            self.name,
            ERROR if replaced else WARNING,
            subject.name,
            flow.number,
            location,
            f"{subject.title} {subject.verb('gets a gradient', 'get gradients')} but never "
            f"{subject.verb('changes', 'change')}: the optimizer{at(location)} does not hold "
            f"{{them}}. {fix}.".replace("{them}", subject.verb("it", "them")),
            _names(left_out),
            patience=0 if replaced else LONGEST_TURN,
        )


class NoUpdate:
    name = "no_update"

    def find(self, history: History) -> Iterator[Finding]:
        yield from history.at_any_time(self._find)
        history.require_updates(_ENOUGH)

    def _find(self, history: History) -> Iterator[Finding]:
        weights = [weight for weight in history.weights.values() if weight.trainable]
        learning = [weight for weight in weights if weight.learns]
        if not history.updating:
            yield from self._never_stepped(history, learning)
        elif not history.trained:
            yield from self._no_backward(history, weights)
        elif len(history.updating) >= _ENOUGH:
            yield from self._all_frozen(history)
            stepped = [weight for weight in learning if len(weight.updates) >= _ENOUGH]
            yield from self._stalled(history, stepped)
            yield from self._ineffective(history, stepped)

    def _finding(
        self, history: History, severity: str, weights: list[Weight], flow: Flow, text: str
    ) -> Finding:
        subject, location = history.subject(weights), flow.update_line or flow.backward_line
        sentence = f"{subject.title} {text}".replace("{s}", subject.verb("s", ""))
        return Finding(
            self.name, severity, subject.name, flow.number, location, sentence, _names(weights)
        )

    def _never_stepped(self, history: History, learning: list[Weight]) -> Iterator[Finding]:
        count = len(history.series(UPDATES))
        skipped = any(history.series(SKIPPED).values()) or history.series("learning_rate")
        if count < _ENOUGH or skipped or not learning or any(w.moves for w in learning):
            return
        flow, last = history.trained[0], history.trained[-1]
        kept = last.columns.meanings.doing("state").any() and all(
            last.zero_share[last.columns.first_output[node]] < 1
            for node in last.step.roles.updates
            if last.columns.meanings[node].operation == "state"
        )
        # An attack or a saliency map wants the gradient of the input alone.
        of_input = any(last.columns.kind[node] == Kind.INPUT for node in last.step.roles.gradients)
        passes = f"the backward pass{at(flow.backward_line)} ran in {counted(count, 'step')}"
        if kept and count < LONGEST_ACCUMULATION:
            text = (
                f"get{{s}} no update so far: {passes}, and the gradients pile up. Unless they "
                "accumulate over more steps than that, call optimizer.step()."
            )
            if history.whole:
                found = self._finding(history, WARNING, learning, flow, text)
                yield replace(found, patience=LONGEST_ACCUMULATION)
        elif history.whole or _goes_on_training(history.before, last):
            text = f"never change{{s}}: {passes}, and no update followed. Call optimizer.step()."
            yield self._finding(
                history, ERROR if history.whole and not of_input else WARNING, learning, flow, text
            )

    def _no_backward(self, history: History, weights: list[Weight]) -> Iterator[Finding]:
        held = [weight for weight in weights if weight.held]
        if held and len(history.updating) >= _ENOUGH and not any(w.moves for w in held):
            flow = history.flow(history.updating[0])
            text = (
                f"never change{{s}}: the optimizer{at(flow.update_line)} steps, but no backward "
                "pass runs. Call loss.backward() before it."
            )
            yield self._finding(history, ERROR, held, flow, text)

    def _all_frozen(self, history: History) -> Iterator[Finding]:
        weights = history.weights.values()
        held = [weight for weight in weights if weight.held]
        flow = history.flow(history.updating[0])
        # It may hold copies of other weights too, as master weights.
        if not held or history.foreign_weights(flow) or any(w.moves for w in weights):
            return
        if not any(WeightState.TRAINABLE in weight.state or weight.learns for weight in held):
            subject = history.subject(held)
            yield Finding(
                self.name,
                ERROR if history.whole else WARNING,
                subject.name,
                flow.number,
                flow.update_line,
                f"No weight changes: the optimizer{at(flow.update_line)} holds only "
                f"{subject.text}, which {subject.verb('is', 'are')} frozen. Set requires_grad=True "
                "there, or give it the weights that should learn.",
                _names(held),
                patience=LONGEST_TURN,
            )

    def _ineffective(self, history: History, stepped: list[Weight]) -> Iterator[Finding]:
        groups: dict[str, list[Weight]] = {}
        served = {w.name.rpartition("/")[0] for w in stepped if WeightState.APPLIED in w.state}
        for weight in stepped:
            # A gradient that cancels out is zero too, but then its neighbours' are not.
            if WeightState.APPLIED not in weight.state and weight.name.rpartition("/")[0] in served:
                continue
            if cause := _why_ineffective(weight):
                groups.setdefault(cause, []).append(weight)
        for cause, group in groups.items():
            flow = group[0].updates[0][0]
            if not history.whole and WeightState.APPLIED in group[0].state:
                continue  # A schedule may end at zero; `_stalled` judges how early.
            # Each of these is also a way to freeze a few weights.
            certain = len(group) == len(stepped)
            if len(group) * 2 <= len(stepped) and all(map(_has_nothing_to_learn, group)):
                continue
            text = cause.replace("{at}", at(flow.update_line))
            found = self._finding(
                history, ERROR if certain and history.whole else WARNING, group, flow, text
            )
            # A warm-up may hold the rate at zero for a while.
            resting = all(rate == 0 for _, rate, _ in group[0].updates)
            yield replace(found, patience=LONGEST_ACCUMULATION * resting)

    def _stalled(self, history: History, stepped: list[Weight]) -> Iterator[Finding]:
        """Of a run that learned at first."""
        updating = history.updating
        if stepped and (idle := idle_updates(history)):
            flow = history.flow(idle[-1])
            if any(WeightState.APPLIED & state for state in flow.facts.states):
                rate = history.series("learning_rate").get(idle[0], math.nan)
                cause = "" if math.isnan(rate) else f", where the learning rate is {rate:.3g}"
                text = (
                    f"stop{{s}} changing: the last {len(idle):,} of {len(updating):,} updates"
                    f"{at(flow.update_line)} do nothing{cause}. Check the schedule's length, and "
                    "how often it is stepped."
                )
                yield self._finding(history, WARNING, stepped, flow, text)


def idle_updates(history: History) -> list[int]:
    """The last ones, latest first, if many change nothing after some that did."""
    ratios, updating = history.series("update_ratio"), history.updating
    idle = list(takewhile(lambda number: ratios.get(number) == 0, reversed(updating)))
    return idle if max(_ENOUGH + 1, len(updating) / 5) <= len(idle) < len(updating) else []


def _goes_on_training(before: Flow | None, flow: Flow) -> bool:
    """As opposed to a pass after the training, for a saliency map or a Fisher matrix."""
    return before is not None and before.loss_lines == flow.loss_lines and not flow.copies_gradients


def _why_ineffective(weight: Weight) -> str | None:
    if WeightState.APPLIED not in weight.state:
        if any(flow.step.roles.update_skipped for flow, _, _ in weight.updates):
            return None
        return (
            "never learn{s}: the gradients are gone when the optimizer{at} steps. Keep the order "
            "zero_grad(), backward(), step()."
        )
    if len(weight.values) > 1:
        return None
    if weight.written:
        # Beside a model, it is made anew for each batch, as an adversarial perturbation is.
        has_model = any(state & WeightState.IN_MODEL for state in weight.last.facts.states)
        if has_model and WeightState.IN_MODEL not in weight.state:
            return None
        changing = [flow for flow, _, changed in weight.updates if changed > 0.5]
        if len(changing) < _ENOUGH or not all(_shows_change(flow, weight) for flow in changing):
            return None
        return (
            "never keep{s} an update: each step begins from the same values again. Carry the "
            "result of the update{at} into the next step."
        )
    rates = [rate for _, rate, _ in weight.updates]
    if all(rate == 0 for rate in rates):
        return (
            "never change{s}: the learning rate is 0 at every update{at}. Check the rate, and "
            "that the scheduler is stepped."
        )
    if _is_narrow(weight):
        return None
    rate = "" if math.isnan(rates[-1]) else f" with a learning rate of {rates[-1]:.3g}"
    return (
        f"never change{{s}}: the optimizer{{at}} steps{rate} and changes nothing. Raise the rate, "
        "and check that the optimizer writes the weights in place."
    )


def _has_nothing_to_learn(weight: Weight) -> bool:
    """Its gradient is only rounding error, as for a bias before a batch norm."""
    return all(peak(flow.step.stats[[tensor]])[0] < 1e-5 for flow, tensor in weight.gradients)


def _shows_change(flow: Flow, weight: Weight) -> bool:
    """Whether the update was so large that the next step's statistics would show it."""
    node, stats = flow.columns.index[weight.name], flow.step.stats
    old, new = stats[flow.columns.first_output[node]], stats[flow.step.roles.updates[node]]
    return any(abs(old[k] - new[k]) > 1e-6 * abs(old[k]) for k in ("min", "max", "mean"))


def _dtype(weight: Weight) -> str | None:
    flow = weight.updates[0][0]
    node = flow.columns.index.get(weight.name)
    return None if node is None else flow.dtype(int(flow.columns.first_output[node]))


def _is_narrow(weight: Weight) -> bool:
    return (dtype_bits(_dtype(weight)) or 32) <= 16


class UpdateWithoutBackward:
    name = "update_without_backward"

    def find(self, history: History) -> Iterator[Finding]:
        history.require_facts(1)
        # Where no gradient is ever applied, that is the fault, or the optimizer needs none.
        if not any(WeightState.APPLIED in weight.state for weight in history.weights.values()):
            return
        for flow in history.sample:
            if severity := _reuses_gradients(flow):
                yield Finding(
                    self.name,
                    severity,
                    "optimizer",
                    flow.number,
                    flow.update_line,
                    f"The optimizer{at(flow.update_line)} steps after a forward pass with no "
                    "backward pass, as in an evaluation, so it applies an earlier batch's "
                    "gradients again. Remove that step(), or call backward() before it.",
                )
                return
            lines = list(flow.facts.updates_without_backward)
            if lines and not flow.step.roles.losses:
                later = history.numbers[bisect_right(history.numbers, flow.number) :]
                for other in map(history.flow, later[:1]):
                    lines += [] if other.step.roles.losses else other.facts.updates_without_backward
            # A single one may flush an accumulation that happens to be empty.
            if len(lines) > 1:
                yield Finding(
                    self.name,
                    WARNING,
                    "optimizer",
                    flow.number,
                    lines[-1],
                    f"The optimizer{at(lines[-1])} steps after forward passes with no backward "
                    "pass, as in an evaluation, so any momentum or weight decay goes on moving the "
                    "weights. Remove that step(), or call backward() before it.",
                )
                return


def _reuses_gradients(flow: Flow) -> str | None:
    """The severity, if a step with no backward pass applies gradients that were used before."""
    if flow.step.roles.losses or flow.backward_line or not flow.step.roles.outputs:
        return None
    for state, severity in _STALE:
        if any(bits & state and bits & WeightState.HELD for bits in flow.facts.states):
            return severity
    return None


class UpdateRoundedAway:
    name = "update_rounded_away"

    def find(self, history: History) -> Iterator[Finding]:
        optimizer = history.has_optimizer
        updated = [w for w in history.weights.values() if w.updates and w.held == optimizer]
        shares = {w.name: _share_kept(w) for w in updated if _is_narrow(w)}
        if not (
            losing := [w for w in updated if shares.get(w.name, 1) < 0.2 and not _is_compensated(w)]
        ):
            return
        flow, rate, _ = max(losing[0].updates, key=lambda update: update[1])
        rates = [rate for _, rate, _ in losing[0].updates]
        warming_up = len(rates) < _ENOUGH or rates[-1] > rates[-2]
        subject, location = history.subject(losing), flow.update_line
        kept = max(shares[weight.name] for weight in losing)
        outcome = f"changes at most {kept:.0%} of the elements" if kept else "changes nothing"
        speed = "" if math.isnan(rate) else f", with a learning rate of {rate:.3g},"
        yield Finding(
            self.name,
            ERROR if len(losing) * 2 > len(updated) and not warming_up else WARNING,
            subject.name,
            losing[0].updates[0][0].number,
            location,
            f"The updates of {subject.text} round away in {_dtype(losing[0])}: the optimizer"
            f"{at(location)}{speed} {outcome}. Keep the weights in float32, and use autocast.",
            _names(losing),
            patience=LONGEST_TURN * warming_up,
        )


def _is_compensated(weight: Weight) -> bool:
    """Whether the optimizer keeps the remainder, as in Kahan summation, or rounds at random."""
    flow = weight.updates[-1][0]
    updates, columns = flow.step.roles.updates, flow.columns
    if (new := updates.get(columns.index.get(weight.name, -1))) is None:
        return False
    later = closure(columns.users[new], columns.successors.__getitem__)
    return any(
        columns.meanings[node].operation == "state" and flow.node(tensor) in later
        for node, tensor in updates.items()
    ) or any(
        flow.op(source).has(Trait.RANDOM) and flow.step.phases[flow.node(source)] == Phase.OPTIMIZER
        for source in flow.sources(new)
    )


def _share_kept(weight: Weight) -> float:
    """At its best update, the share of the elements with a gradient that changed."""
    gradients = {flow.number: 1 - flow.zero_share[tensor] for flow, tensor in weight.gradients}
    shares = [
        changed / gradients[flow.number]
        for flow, rate, changed in weight.updates
        if rate != 0 and changed >= 0 and gradients.get(flow.number, 0) > 0.05
        if flow.step.scalars.get(UPDATES) and not flow.step.roles.update_skipped
    ]
    return float(max(shares, default=1))


def _origin_of_bad_gradients(history: History, number: int) -> tuple[Flow, Harm | None]:
    """They may have been accumulated in the steps before."""
    while True:
        flow, number = history.flow(number), number - 1
        suspects = Suspects(Evidence(flow.step))
        states = suspects.states(list(flow.step.roles.gradients.values()))
        harm = first_harm(suspects, [("gradient", state) for state in states]) if states else None
        carried = harm is not None and flow.columns.names[blamed_node(harm)].endswith(".earlier")
        if not carried or number not in history.numbers or history.series(SKIPPED).get(number):
            return flow, harm


class StepsSkipped:
    name = "steps_skipped"

    def find(self, history: History) -> Iterator[Finding]:
        skips, updates = history.series(SKIPPED), history.series(UPDATES)
        tries = [n for n, skipped in skips.items() if skipped or updates.get(n, 1)]
        recent = tries[-40:]
        count = sum(bool(skips[number]) for number in recent)
        if count < 4 or count < (0.85 if count < 20 else 0.6) * len(recent):
            recent = list(takewhile(skips.__getitem__, reversed(recent)))[::-1]
            if (count := len(recent)) < 10:
                return
        skipped = [number for number in tries if skips[number]]
        if not (recorded := set(skipped).intersection(history.numbers)):
            return
        scaler = history.flow(max(recorded)).columns.meanings.doing("unscale_gradients").any()
        last, harm = _origin_of_bad_gradients(history, max(recorded))
        scale = history.series("loss_scale").get(skipped[-1])
        overflow = harm is None or harm.origin.cause.name == "overflow"
        # A scaler that starts too high halves its way down, which is how it finds its scale.
        falling = scale != history.series("loss_scale").get(recent[0])
        if overflow and (count < 24 if scale is None else falling and scale >= 1 and count < 40):
            return
        now = (
            ""
            if scale is None
            else f", and its scale {'is down to' if falling else 'stays at'} {scale:.3g}"
        )
        node, cause = None, "the gradients are not finite"
        if harm is not None:
            node = blamed_node(harm)
            cause = (
                f"`{last.columns.names[node]}`{at(last.location(node))} {harm.origin.cause.action}"
            )
        never = ", so the weights never moved" if count == len(tries) else ""
        fix = "Compute that op in float32" if overflow else "Mend that op; no scale will cure it"
        if overflow and scale is not None and not falling:
            fix = "Make the scaler once, and let its update() lower the scale"
        yield Finding(
            self.name,
            ERROR,
            "" if node is None else last.columns.names[node],
            next(number for number in recent if skips[number]),
            last.backward_line if node is None else last.location(node),
            f"{'GradScaler' if scaler else 'The loop'} skipped {count:,} of the last "
            f"{counted(len(recent), 'step')}{never}{now}: {cause}. {fix}.",
            last.names(last.step.roles.gradients),
            last.names([] if node is None else [node]),
        )
