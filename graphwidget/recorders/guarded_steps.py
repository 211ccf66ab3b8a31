"""What an alarm in a guarded step comes to: a recorded step with a hit, or nothing."""

from __future__ import annotations

import math
from collections.abc import Mapping

from graphwidget.analysis.nans.wording import breakage
from graphwidget.analysis.watches.monitor import Monitor
from graphwidget.recorders.contract import NUMBER, STATE, Alarm, BrokenWeights, Guard, Replay
from graphwidget.recorders.votes import Ballot
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.statistics import non_finite
from graphwidget.runs.step import Hit, Step
from graphwidget.runs.training_facts import SKIPPED


def leaves_bad_gradients(step: Step) -> bool:
    """Whether the next step may add to, or apply, gradients that are not finite."""
    roles = step.roles
    if roles.applied or roles.update_skipped:
        return False
    return bool((non_finite(step.stats[list(roles.gradients.values())]) > 0).any())


def _spoils_state(step: Step) -> bool:
    first = step.graph.columns.first_output
    bad = non_finite(step.stats)
    return any(bad[new] > max(bad[first[node]], 0) for node, new in step.roles.updates.items())


def may_overflow_state(scalars: Mapping[str, float]) -> bool:
    """Whether an update was given gradients whose squares, which Adam keeps, pass float32."""
    return scalars.get(SKIPPED) == 0 and scalars.get("gradient_norm", 0) > 2.0**64


class GuardedSteps:
    def __init__(self, guard: Guard, monitor: Monitor, *, distributed: bool) -> None:
        self.guard, self._monitor, self._distributed = guard, monitor, distributed
        self.notes: list[Note] = guard.notes
        self.error: BaseException | None = None  # what ended the step
        self._number = 0
        self._lasting = False  # broken weights have been reported, and nothing has mended them
        self._alarm: Alarm | None = None
        self._broken: BrokenWeights | None = None
        self._replay: Replay | None = None
        self._explained = False
        self._spike: list[Hit] = []
        self._step: Step | None = None  # to be stored
        self._hits: list[Hit] = []

    def begin(self, number: int) -> None:
        self._number, self._step, self._hits, self.error = number, None, [], None
        self.guard.begin_step(number)

    def ballot(self) -> Ballot:
        alarm, self._replay, self._explained = self.guard.alarm(), None, False
        # What this step has broken waits for the next, unless it may explain a fault.
        self._broken = self.guard.broken_weights(None if alarm or self.error else self._number)
        if self.guard.optimizer_seen:
            self._monitor.note_optimizer()
        if self._broken is not None and alarm is None:
            alarm = Alarm("parameter", self._broken.names[0], lasting=True)
        known = self._lasting and (alarm is None or alarm.lasting)
        self._lasting = known
        self._alarm = None if known or self._hits else alarm
        graver = self._hits or self._broken or (alarm and alarm.victim != STATE)
        self._spike = [] if graver else self._monitor.spike_in(self._number, self.guard.scalars)
        if self._spike:
            self._alarm = Alarm("spike", self._spike[0].name)
        return Ballot(
            alarm=self._alarm is not None, cannot_replay=not self.guard.can_replay_together
        )

    def replay(self, *, together: bool) -> bool:
        self._replay = self.guard.replay(self.error, alone=self._distributed and not together)
        if self._replay.flaw and self._broken is not None and self._broken.step == self._number:
            self._replay = self._replay._replace(step=None)  # It began from the broken weights.
        if (step := self._replay.step) is not None:
            self._explained = self._monitor.shows_harm(step)
        return self._explained

    def conclude(self, *, explained_elsewhere: bool) -> list[Hit]:
        alarm, replay = self._alarm, self._replay
        self._alarm = self._replay = None
        if replay is None or self._hits:
            return []
        step = replay.step
        if alarm is not None and alarm.victim == "spike":
            if step is not None and replay.flaw is None:
                step.scalars |= self.guard.scalars()
                self._keep(step, replay)
            self._hits = self._hits or self._spike
            return self._hits
        if step is not None and (
            self._explained
            or explained_elsewhere
            or leaves_bad_gradients(step)
            or _spoils_state(step)
        ):
            self._keep(step, replay)
            if self._explained or explained_elsewhere:
                self._lasting = alarm is not None and alarm.lasting
                return step.hits
        if alarm is None or explained_elsewhere:
            return []
        if self._broken is not None:  # A replay starts from those weights, and cannot clear them.
            alarm = Alarm("parameter", self._broken.names[0], lasting=True)
            sentence = _broken_sentence(self._broken)
        elif replay.reproduced or alarm.victim == STATE:
            self.guard.tolerate()
            return []
        else:
            sentence = _unexplained_sentence(alarm, replay)
        if not alarm.due:
            kind = NoteKind.UNTRACED if alarm.victim == NUMBER else NoteKind.INFO
            self.notes.append(Note(f"Step {self._number}: {sentence}", kind))
            if alarm.victim == NUMBER:  # Once is enough.
                self.guard.tolerate()
            return []
        self._lasting = alarm.lasting
        self._step, self._hits = step, [_hit(step, self._number, alarm, sentence)]
        return self._hits

    def _keep(self, step: Step, replay: Replay) -> None:
        if step is not self._step:
            step.facts["replayed"] = True
            if self._broken is not None:
                step.facts["broken_weights"] = tuple(self._broken)
            step.hits = self._monitor.observe(step)
            self.notes += replay.notes
            if replay.flaw and self._explained:
                self.notes.append(Note(f"Step {step.number} was run again, but {replay.flaw}."))
        self._step, self._hits = step, step.hits

    def suspect_error(self, error: BaseException) -> None:
        """An op or a check may have raised over a NaN before any probe could see it."""
        self.error = error
        self.ballot()
        if self._alarm is None and (self._lasting or "out of memory" in str(error).lower()):
            return
        if not self._hits:
            self.replay(together=False)
            self.conclude(explained_elsewhere=False)

    def date_broken_weights(self, step: Step) -> None:
        """Tells a recorded step what the guarded update before it broke."""
        if (broken := self.guard.broken_weights(step.number)) is not None:
            step.facts["broken_weights"] = tuple(broken)
            told = any(hit.watch == "nan" for hit in step.hits)
            if not (told or self._lasting or self._monitor.shows_harm(step)):
                _broken_weights_hit(step, step.number, broken)

    def last_update_broke(self) -> Hit | None:
        """No next step will show it."""
        broken = self.guard.broken_weights(None)
        if broken is None or self._lasting:
            return None
        return _broken_weights_hit(None, broken.step, broken)

    def finish(self) -> tuple[Step | None, dict[str, float] | None, list[Hit]]:
        """The step if it is to be stored, its scalars if anything ran, and its hits."""
        step, self._step, self.error = self._step, None, None
        scalars = self.guard.release()
        if step is None and scalars:
            self._monitor.observe_scalars(scalars)
        return step, scalars, self._hits


def _broken_weights_hit(step: Step | None, number: int, broken: BrokenWeights) -> Hit:
    return _hit(step, number, Alarm("parameter", broken.names[0]), _broken_sentence(broken))


def _broken_sentence(broken: BrokenWeights) -> str:
    return f"{breakage(*broken)} Record with every=1 for the op behind it."


def _unexplained_sentence(alarm: Alarm, replay: Replay) -> str:
    place = "the loss" if alarm.name == "loss" else alarm.name
    seen = f"a NaN or an infinity reached {place}"
    if replay.step is None:
        return (
            f"{seen}. The step could not be run again to find its origin, because {replay.flaw}. "
            "Record with every=1."
        )
    if replay.flaw:
        return f"{seen}, but not when the step was run again: {replay.flaw}. Record with every=1."
    return (
        f"{seen}, but a replay of the step under the recorder was clean. The fault is in compiled "
        "code, or is not deterministic."
    )


def _hit(step: Step | None, number: int, alarm: Alarm, sentence: str) -> Hit:
    """One that `why` reports by its sentence, having no origin to show. It joins the step."""
    hit = Hit(number, alarm.name, "nan", math.nan, sentence)
    if step is not None:
        step.hits = [hit, *(other for other in step.hits if other.watch != "nan")]
        step.facts["victim"] = alarm.victim
    return hit
