"""The `with` block of `record`: it marks steps, and moves them from the recorder to the store."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from types import TracebackType
from typing import Any, TypeVar

import numpy as np

from graphwidget.analysis.watches.monitor import Monitor
from graphwidget.analysis.watches.watch import WatchpointHit
from graphwidget.graph.draft import Kind
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.recorders import frameworks
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.guarded_exit import GuardedExit
from graphwidget.recorders.guarded_steps import (
    GuardedSteps,
    leaves_bad_gradients,
    may_overflow_state,
)
from graphwidget.recorders.halting import Halting, StopRecording
from graphwidget.recorders.interrupts import DroppedInterrupts
from graphwidget.recorders.skipped_updates import SkippedUpdates
from graphwidget.recorders.unmarked import ADVICE, LoopDetector
from graphwidget.recorders.votes import open_votes
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.run import Run
from graphwidget.runs.step import Hit, RunError, Step
from graphwidget.runs.storage.folder import start_log
from graphwidget.runs.tables import matching_tensors

T = TypeVar("T")

_DELIBERATE = (StopRecording, WatchpointHit, SystemExit)


def _model_ran(step: Step) -> bool:
    """As opposed to ops that only prepare data."""
    roles = step.roles
    return bool(roles.outputs or roles.losses or (step.graph.columns.kind == Kind.PARAMETER).any())


class Session:
    def __init__(
        self,
        source: Any,
        framework: str | None,
        plan: Plan,
        monitor: Monitor,
        every: int = 1,
        folder: Path | None = None,
        resume: bool = False,
    ) -> None:
        self._unmatched = list(plan.keep)
        self._searched: object = None  # the graph in which those were last looked for
        monitor.prepare(plan)
        if monitor.halts:
            plan.before_update = self._before_recorded_update
        self._source, self._plan, self._monitor = source, plan, monitor
        self._every, self._folder, self._resume = every, folder, resume
        # Only PyTorch runs outside `run.call`, so it serves until a call's arguments say otherwise.
        self._undecided, self._framework = framework is None, framework or "pytorch"
        self._recorder = frameworks.make_recorder(self._framework, source, plan)
        self._guarded: GuardedSteps | None = None
        self._number = 0  # of the step under way, or else of the next
        self._previous: int | None = None  # the last marked step that ended
        self.entered = self._marked = self._in_step = self._observing = False
        self._record_next = self._leaving = False
        self._next_extra = 0  # A loop that clips huge gradients at every step must stay fast.
        self._paused, self._skips = ExitStack(), SkippedUpdates()
        self._loop, self._interrupts = LoopDetector(source), DroppedInterrupts()
        self.may_loop = True  # False for a capture, which has no marks to give
        self.watches_harm = monitor.watches_harm
        self.halts_on_harm = monitor.halts and monitor.watches_harm
        self._notes: list[Note] = []
        self._state_note: frameworks.StateNote | None = None

    def __enter__(self) -> Run:
        if self.entered:
            raise InvalidArgumentError("A recording can be entered once. Call gw.record again.")
        self.entered = True
        rank, max_bytes = self._recorder.process_rank, self._plan.max_bytes
        count = 1 if self._folder is None else frameworks.process_count()
        self._log = start_log(self._folder, rank, count, max_bytes, resume=self._resume)
        self._number = self._log.next_number
        guards = self._every > 1 and self._monitor.needs_guard
        votes = open_votes(needed=guards or self._monitor.halts)
        self._halting = Halting(self._monitor.on_hit, votes, rank)
        self._run = Run({rank: self._log})
        self._run.driver = self
        try:
            self._interrupts.start()
            if guards:
                self._make_guard()
            if self._monitor.watches_harm and self._framework == "pytorch":
                self._state_note = frameworks.state_check(self._source)
            if self.may_loop and self._framework == "pytorch":
                self._loop.start()
            self._begin()
        except BaseException:
            self._release()
            raise
        return self._run

    @property
    def is_halting(self) -> bool:
        """Whether it has halted, or will at the next step."""
        pending = self._run.recording and self._guarded and self._guarded.guard.has_broken_weights()
        return bool(self._halting.hits or pending)

    def _make_guard(self) -> None:
        guard = frameworks.make_guard(
            self._framework, self._source, self._plan, self._recorder, self._before_guarded_update
        )
        distributed = frameworks.process_count() > 1
        self._guarded = GuardedSteps(guard, self._monitor, distributed=distributed)

    def _leave(
        self, kind: object, exception: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        try:
            self._leaving = True
            self._end(exception)
            self._check_last_update(halt=exception is None)
        except StopRecording:
            pass
        finally:
            self._release()
            if _is_failure(exception) and exception is not None and self._run.error is None:
                self._run.unrecorded_error = RunError(None, exception)
                name = type(exception).__name__
                self._notes.append(
                    Note(f"{name} was raised outside the recorded steps: {exception}")
                )
            self._close(quietly=exception is not None)
        self._interrupts.raise_again()
        return isinstance(exception, StopRecording)

    def _release(self) -> None:
        if hasattr(self, "_run") and self._run.driver is not None:
            self._paused.close()
            self._loop.stop()
            self._interrupts.stop()
            if self._guarded:
                self._guarded.guard.stop()
            self._recorder.stop()
            self._halting.votes.close()
            self._run.driver = None

    __exit__ = GuardedExit(_leave, _release)

    def _close(self, *, quietly: bool) -> None:
        if self._log.recorded and not quietly:
            for pattern in self._unmatched:
                self._notes.append(
                    Note(f"keep={pattern!r} matched no tensor; see run.stats().index.")
                )
                warnings.warn(self._notes[-1].text, stacklevel=3)
        if not any(hit.watch == "nan" for hit in self._halting.hits):
            # A device that has failed fails again, and the first error is the one to show.
            with suppress(RuntimeError) if quietly else nullcontext():
                self._note_spoiled_state()
        if self._loop.told and not self._marked:
            self._notes.append(Note(ADVICE))
        if self._halting.other_rank is not None:
            self._notes.append(Note(self._halting.sentence, NoteKind.HIT_ELSEWHERE))
            self._add_late_hit(self._halting.hits[0])
        self._write_notes()
        self._log.close()
        self._run.announce()
        if self._halting.hits and self._monitor.on_hit == "stop":
            # In one write, so that the lines of several ranks stay apart.
            sys.stderr.write(f"graphwidget stopped the run. {self._stop_sentence()}\n")
        self._monitor.finish()

    def _note_spoiled_state(self) -> None:
        """No step is left to show what the last ones did to the model."""
        optimizers = self._guarded.guard.optimizers if self._guarded else ()
        told = self._guarded.notes if self._guarded else []
        if self._state_note and (note := self._state_note(optimizers, told)):
            self._notes.append(note)

    def note_once(self, note: Note) -> None:
        """The first of its kind is kept."""
        if all(other.kind is not note.kind for other in self._notes):
            self._notes.append(note)
            self._write_notes()

    def _stop_sentence(self) -> str:
        """A diagnosis also follows the value back through earlier steps."""
        hit = self._halting.hits[0]
        if hit.watch == "spike" and self._halting.other_rank is None:
            return self._run.why(step=hit.step).sentence
        if hit.watch == "nan" and self._halting.other_rank is None:
            why = self._run.why()
            if why.harm_step == hit.step:
                return why.sentence
        return self._halting.sentence

    def _write_notes(self) -> None:
        guarded = self._guarded.notes if self._guarded else ()
        self._log.notes = list(dict.fromkeys([*self._recorder.notes, *guarded, *self._notes]))

    def steps(self, iterable: Iterable[T], start: int | None = None) -> Iterator[T]:
        return self._each(iterable, _step_number("start", start))

    def _each(self, iterable: Iterable[T], number: int | None) -> Iterator[T]:
        # A loop left early leaves its step open: only `__exit__` can tell an error from a break.
        self._mark(number, keep_prelude=False)
        for item in iterable:
            self._mark(None, keep_prelude=False)
            self._begin()
            yield item
            self._end()
        self._halting.votes.rest()

    def step(self, number: int | None = None) -> AbstractContextManager[int]:
        number = _step_number("A step's number", number)
        self._paused.close()
        if not (self._marked and self._in_step and number == self._number):
            self._mark(number, keep_prelude=number is None or number > self._number)
            self._begin()
        return self._until_left()

    @contextmanager
    def _until_left(self) -> Iterator[int]:
        try:
            yield self._number
        except BaseException as exception:
            self._end(exception)
            raise
        self._end()

    def end_step(self) -> None:
        """Nothing is observed until the next mark."""
        self._mark(None, keep_prelude=False)

    def pause(self) -> None:
        """Ops go unseen until the step is marked again, or ends."""
        self._paused.close()
        if self._observing:
            self._paused.enter_context(frameworks.unrecorded_ops())
        elif self._guarded:
            self._paused.enter_context(self._guarded.guard.paused())

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._undecided:
            self._undecided = False
            framework = frameworks.framework_of(self._source, (args, kwargs))
            if framework and framework != "pytorch":
                self._switch_to(framework)
        if not self._marked:
            self._loop.count_call()
        if self._guarded and self._in_step and not self._observing:
            return self._guarded.guard.call(self._recorder.call, args, kwargs)
        return self._recorder.call(*args, **kwargs)

    def _switch_to(self, framework: str) -> None:
        replacement = frameworks.make_recorder(framework, self._source, self._plan)
        if self._observing:
            self._recorder.end_step()
        self._recorder.stop()
        self._framework, self._recorder = framework, replacement
        if self._guarded:
            self._guarded.guard.stop()
            self._make_guard()
        if self._in_step:
            self._start_observing()

    def _mark(self, number: int | None, *, keep_prelude: bool) -> None:
        """Ends what is under way. What precedes the first mark is a step only if asked."""
        if not self._run.recording:
            raise InvalidArgumentError("The recording has ended. Keep the loop in `with`.")
        if self._marked:
            self._end()
        else:
            self._end_prelude(keep=keep_prelude)
        self._interrupts.raise_again()
        if number is None:
            return
        if self._previous is not None and number <= self._previous:
            raise InvalidArgumentError(
                f"Step numbers must rise, and step {self._previous} has ended; got {number}. "
                "Count across epochs, or leave the number out to go on from the last."
            )
        self._number = number

    def _end_prelude(self, *, keep: bool) -> None:
        self._marked, self._in_step, self._observing = True, False, False
        self._loop.stop()
        prelude = self._recorder.end_step()
        if prelude is None or not _model_ran(prelude):
            return
        if keep:
            self._previous, self._number = self._number, self._number + 1
            self._finish_recorded(prelude, halt=True)
        else:
            self._notes.append(Note("What ran before run.steps is in no step, and is left out."))

    def _begin(self) -> None:
        number, every, previous = self._number, self._every, self._previous
        # The user's own numbers may step over a multiple of `every`.
        due = number % every == 0 or (previous is not None and number // every > previous // every)
        due |= self._record_next or self._skips.need_a_record
        self._in_step, self._observing = True, due or not self._marked
        self._halting.votes.begin_step()
        self._start_observing()

    def _start_observing(self) -> None:
        if self._observing:
            self._recorder.begin_step(self._number)
        elif self._guarded:
            self._guarded.begin(self._number)

    def _before_recorded_update(self, step: Step) -> None:
        self._halting.settle(self._monitor.preview(step), in_step=True)

    def _before_guarded_update(self) -> None:
        self._halting.settle([], in_step=True, inquiry=self._guarded)

    def _end(self, exception: BaseException | None = None) -> None:
        self._paused.close()
        if not self._in_step:
            return
        number, observing = self._number, self._observing
        self._in_step = self._observing = False
        self._previous, self._number = number, number + 1
        if observing:
            self._end_recorded(exception)
        elif self._guarded:
            self._end_guarded(self._guarded, number, exception)
        elif exception is None and not self._leaving:
            self._log.append_scalars(number, {"checked": 0.0})

    def _end_recorded(self, exception: BaseException | None) -> None:
        failed = _is_failure(exception)
        interrupted = not (exception is None or failed or isinstance(exception, _DELIBERATE))
        left_out = Note(f"Step {self._previous} was interrupted, and is left out.")
        try:
            step = self._recorder.end_step(exception if failed else None)
        except Exception:
            if not interrupted:
                raise
            self._notes.append(left_out)  # Ctrl-C came in the middle of the recorder's own work.
            return
        if step is None:
            if exception is None:
                self._halting.settle([], in_step=False)
        elif not interrupted:
            self._finish_recorded(step, halt=exception is None)
            if self.may_loop and not self._marked:
                self._loop.look_at(step)
        elif self._marked:
            self._notes.append(left_out)
        else:  # It is all that there is.
            self._notes.append(Note(f"Step {step.number} was interrupted, and may lack ops."))
            self._finish_recorded(step, halt=False)

    def _finish_recorded(self, step: Step, *, halt: bool) -> None:
        step.hits = self._monitor.observe(step)
        if self._guarded:
            self._guarded.date_broken_weights(step)
        self._store(step)
        if halt:  # unless it halted this step already, and the user's loop went on
            halted = self._halting.hits and self._halting.hits[0].step == step.number
            self._halting.settle([] if halted else step.hits, in_step=False)

    def _end_guarded(
        self, guarded: GuardedSteps, number: int, exception: BaseException | None
    ) -> None:
        try:
            guarded.guard.end_step()
            if exception is None:
                self._halting.settle([], in_step=False, inquiry=guarded)
            elif _is_failure(exception):
                guarded.suspect_error(exception)
        finally:
            step, scalars, hits = guarded.finish()
            finished = exception is None or isinstance(exception, _DELIBERATE)
            if step is not None:
                step.scalars |= scalars or {}
                self._store(step)
            # A `run.step()` at the bottom of a loop leaves an empty step at the end.
            elif hits or (finished and (scalars or not self._leaving)):
                self._skips.count(scalars or {}, recorded=False)
                if number >= self._next_extra and may_overflow_state(scalars or {}):
                    self._record_next, self._next_extra = True, number + self._every
                self._log.append_scalars(number, scalars or {"checked": 0.0}, hits)
                self._run.announce()

    def _check_last_update(self, *, halt: bool) -> None:
        if self._guarded and (hit := self._guarded.last_update_broke()) is not None:
            self._add_late_hit(hit)
            if halt:
                self._halting.halt_alone([hit])

    def _add_late_hit(self, hit: Hit) -> None:
        """One that came to light after its step had been stored."""
        number = self._number if self._previous is None else self._previous
        self._log.append_scalars(number, {}, [hit._replace(step=number)])

    def _store(self, step: Step) -> None:
        step.scalars["checked"], step.batch = 1.0, {}
        # The origin of such gradients is on record, and so must be the step that applies them.
        self._record_next = self._guarded is not None and leaves_bad_gradients(step)
        if self._guarded:
            self._skips.count(step.scalars, recorded=True)
        if self._unmatched and step.graph is not self._searched:
            self._searched = step.graph
            self._unmatched = [p for p in self._unmatched if not matching_tensors(step, p).size]
        self._write_notes()
        self._log.append(step)
        self._run.announce()


def _step_number(name: str, number: object) -> int | None:
    if number is None:
        return None
    if type(number) is bool or not isinstance(number, int | np.integer) or not 0 <= number < 2**62:
        raise InvalidArgumentError(f"{name} must be a whole number from 0 up; got {number!r}.")
    return int(number)


def _is_failure(exception: BaseException | None) -> bool:
    if isinstance(exception, SystemExit):  # how many scripts answer a loss that is not finite
        return bool(exception.code)
    return isinstance(exception, Exception) and not isinstance(exception, WatchpointHit)
