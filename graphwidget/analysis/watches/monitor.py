"""Evaluates watches while a run is being recorded."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from graphwidget.analysis.nans.harm import exposed, find_harm
from graphwidget.analysis.training.curves import points_of
from graphwidget.analysis.training.findings import CHECKS
from graphwidget.analysis.watches.loop_watchers import CheckWatcher, SpikeWatcher, spike_hit
from graphwidget.analysis.watches.watch import as_watches
from graphwidget.analysis.watches.watcher import Watcher
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.runs.statistics import non_finite
from graphwidget.runs.step import MODEL_NOT_SEEN, UNOBSERVED, Hit, Phase, Status, Step
from graphwidget.runs.tables import covered_tensors

if TYPE_CHECKING:
    from graphwidget.recorders.contract import Plan

ON_HIT = ("stop", "continue", "raise")
_UNASKED_BATCHES = 10


def _may_matter(step: Step) -> bool:
    """Whether a non-finite value reached a result, or state that a later step will read."""
    roles, bad = step.roles, non_finite(step.stats) > 0
    if not bad.any():
        return False
    if roles.phases is not None and not roles.update_skipped:
        nodes = step.graph.columns.tensor_node[bad]
        if (roles.phases[nodes] == Phase.OPTIMIZER).any():
            return True
    return bool(exposed(step) or bad[list(roles.updates.values())].any())


class Monitor:
    def __init__(self, watch: Any = (), on_hit: str = "stop") -> None:
        if not isinstance(on_hit, str) or on_hit not in ON_HIT:
            raise InvalidArgumentError(f"on_hit is 'stop', 'continue' or 'raise'; got {on_hit!r}.")
        self.watches = as_watches(watch)
        self.on_hit = on_hit
        self._watchers = [Watcher(watch) for watch in self.watches if watch.rule.target != "loop"]
        checks = [CHECKS[watch.name] for watch in self.watches if watch.rule.test == "check"]
        self._checks = CheckWatcher(checks) if checks else None
        self._spikes = SpikeWatcher()  # Without a watch too, a spike keeps its batch.
        self._watches_spikes = any(watch.rule.test == "spike" for watch in self.watches)
        self._trained, self._spare_batches, self._max_bytes = False, _UNASKED_BATCHES, 0
        self._keep: tuple[str, ...] = ()
        self._early: list[Hit] = []
        self._observed = False
        self._unobserved: list[tuple[int, str]] = []  # steps, and why

    def prepare(self, plan: Plan) -> None:
        """Asks the recorder for what the watches need."""
        self._keep, self._max_bytes = plan.keep, plan.max_bytes
        plan.keep_batch = bool(self.watches)
        for watch in self.watches:
            plan.keep_suspects |= watch.rule.test in ("harm", "non_finite")
            plan.abs_mean |= callable(watch.condition) or any(
                key in watch.parameters for key in ("abs_mean_gt", "abs_mean_lt")
            )
            if watch.rule.needs_previous:
                plan.keep_parameters += (watch.pattern,)
            if any(key.startswith("range_percentage") for key in watch.thresholds):
                plan.keep += (watch.pattern,)

    @property
    def halts(self) -> bool:
        return bool(self.watches) and self.on_hit != "continue"

    @property
    def watches_harm(self) -> bool:
        return any(watch.rule.test == "harm" for watch in self.watches)

    @property
    def needs_guard(self) -> bool:
        return any(watch.rule.test in ("harm", "spike") for watch in self.watches)

    def note_optimizer(self) -> None:
        """One ran in a step that was not recorded."""
        for watcher in self._watchers:
            watcher.optimizer_seen = True

    def shows_harm(self, step: Step) -> bool:
        """Whether or not a watch's pattern covers it."""
        return find_harm(step, any(w.optimizer_seen for w in self._watchers)) is not None

    def preview(self, step: Step) -> list[Hit]:
        """The hits of a step so far. They stay its hits if the finished step shows none."""
        hits = self._evaluate(step)
        self._early = hits or self._early
        return hits

    def _evaluate(self, step: Step) -> list[Hit]:
        hits = [hit for watcher in self._watchers for hit in watcher.evaluate(step)]
        return hits + (self._spikes.evaluate(step) if self._watches_spikes else [])

    def spike_in(self, number: int, scalars: Callable[[], Mapping[str, float]]) -> list[Hit]:
        """Of a guarded step so far."""
        jump = self._spikes.jump(scalars()) if self._watches_spikes else None
        return [spike_hit(number, jump)] if jump else []

    def observe_scalars(self, scalars: Mapping[str, float]) -> None:
        self._spikes.advance(scalars)
        self._trained |= "loss" in scalars

    def observe(self, step: Step) -> list[Hit]:
        """The hits of a finished step. Drops the values that were kept only in case of one."""
        step.scalars = points_of(step)
        jumped = self._spikes.jump(step.scalars) is not None and self._spare_batches > 0
        hits = self._judge(step) if self.watches else []
        self.observe_scalars(step.scalars)
        self._spare_batches -= jumped
        if hits or jumped:
            self._keep_batch(step)
        return hits

    def _keep_batch(self, step: Step) -> None:
        values, sizes = dict(step.values), step.graph.columns.tensor_bytes
        room = self._max_bytes - sum(value.nbytes for value in values.values())
        for tensor, read in step.batch.items():
            if tensor not in values and 0 <= sizes[tensor] <= room:
                values[tensor], room = read(), room - int(sizes[tensor])
                step.stats["status"][tensor] = Status.KEPT
        step.values = values

    def _judge(self, step: Step) -> list[Hit]:
        early, self._early, self._observed = self._early, [], True
        hits = self._evaluate(step) or early
        hits += self._checks.observe(step) if self._checks else []
        for watcher in self._watchers:
            watcher.advance(step)
        if self._watches_spikes:
            self._spikes.remember(step)
        if UNOBSERVED in step.facts:
            self._unobserved.append((step.number, step.facts[UNOBSERVED]))
        if step.values and not hits and "" not in self._keep and not _may_matter(step):
            self._drop_suspects(step)
        return hits

    def _drop_suspects(self, step: Step) -> None:
        wanted = covered_tensors(step, self._keep)
        for watcher in self._watchers:
            if watcher.watch.rule.needs_previous or watcher.watch.rule.test == "range":
                wanted[watcher.targets.of(step)] = True
        status = step.stats["status"]
        status[~wanted & (status == Status.EVICTED)] = Status.STATS_ONLY
        status[[tensor for tensor in step.values if not wanted[tensor]]] = Status.STATS_ONLY
        step.values = {tensor: step.values[tensor] for tensor in step.values if wanted[tensor]}

    def finish(self) -> None:
        """Warns about each watch that could not do its job."""
        # One step without the model is usual: what follows a loop's last `run.step()`.
        if len(blind := self._unobserved) > 1 or (blind and blind[0][1] != MODEL_NOT_SEEN):
            warnings.warn(f"Watches were blind at step {blind[0][0]}: {blind[0][1]}.", stacklevel=3)
        if self._watches_spikes and self._observed and not self._trained:
            warnings.warn("Watch('spike') was not checked: no step had a loss.", stacklevel=3)
        for one in self._checks.waiting if self._checks else ():
            warnings.warn(
                f"Watch({one.check!r}) waits {one.patience} steps for this to pass, and the run "
                f"ended first: {one.sentence}",
                stacklevel=3,
            )
        for watcher in self._watchers if self._observed else ():
            watch = watcher.watch
            if not watcher.matched:
                problem = f"no {watch.rule.target} matches its pattern. Look in run.graph"
            elif watcher.missing:
                step, name = watcher.missing
                problem = f"the value of {name} did not fit at step {step}. Raise max_bytes"
            else:
                continue
            warnings.warn(f"{watch!r} was not checked in full: {problem}.", stacklevel=3)
