"""What the callbacks of all trainers share: a recording that their hooks open, mark and close."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import TYPE_CHECKING, Any

from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.recorders.halting import StopRecording
from graphwidget.recorders.recording import record
from graphwidget.recorders.session import Session
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.run import Run

if TYPE_CHECKING:
    from graphwidget.recorders.trainers.checkpoints import CheckpointGate


class RecordingCallback:
    def __init__(self, **options: Any) -> None:
        import torch

        record(torch.nn.Identity(), **options)  # never entered: it checks them before a long start
        self._options = options
        self._run: Run | None = None
        self._session: Session | None = None
        self._open: ExitStack | None = None
        self._patches: list[Callable[[], None]] = []
        self._set_stop_flag: Callable[[], None] | None = None
        self._stopped = False
        self._gate: CheckpointGate | None = None

    @property
    def run(self) -> Run:
        """The recording of the training that is under way, or of the last one."""
        if self._run is None:
            raise InvalidArgumentError(
                "There is no run until training has begun in this process. Pass this callback in "
                "the trainer's callbacks=[...]. For spawned processes, give path= and open it "
                "with gw.load_run."
            )
        return self._run

    def _start(self, model: Any, *, resumed: bool, set_stop_flag: Callable[[], None]) -> None:
        self._finish()
        options = self._options
        if options.get("path") is not None and (resumed or self._run is not None):
            options = {"resume": True} | options
        self._stopped, self._set_stop_flag = False, set_stop_flag
        session, block = record(model, **options), ExitStack()
        self._run = block.enter_context(session)
        self._session, self._open = session, block
        session.end_step()
        if session.halts_on_harm:
            from graphwidget.recorders.trainers.checkpoints import CheckpointGate

            self._gate = CheckpointGate(model, session)

    def _may_save(self, *, failed: bool = False) -> bool:
        return self._gate is None or self._gate.allows(failed=failed)

    def _note_evaluation(self, metrics: Mapping[str, Any], updates: int) -> None:
        """It is in no step. It stops nothing, since a batch may only have had no labels."""
        if self._session is None or not self._session.watches_harm:
            return
        for name, value in metrics.items():
            is_best = "best" in name.lower()  # That starts at infinity.
            is_number = isinstance(value, float) or getattr(value, "shape", None) == ()
            if is_number and not is_best and _is_non_finite(value):
                text = (
                    f"The evaluation before step {updates} gave {name} = {float(value)}. "
                    "Evaluation is not recorded: run it under gw.record to find the origin."
                )
                self._session.note_once(Note(text, NoteKind.UNTRACED))

    def _save_unless_broken(self, save: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if self._may_save():
            save(*args, **kwargs)

    def _begin_step(self, number: int) -> None:
        with self._stopping():
            if self._session is not None:
                self._session.step(number)

    def _end_step(self) -> None:
        with self._stopping():
            if self._session is not None:
                self._session.end_step()

    def _close(self, exception: BaseException | None = None) -> None:
        block, self._open, self._session = self._open, None, None
        if block is not None:
            kind = None if exception is None else type(exception)
            block.__exit__(kind, exception, exception and exception.__traceback__)  # type: ignore[arg-type]

    def _finish(self, exception: BaseException | None = None) -> None:
        while self._patches:
            self._patches.pop()()
        if self._gate is not None:
            self._gate.close()
        self._set_stop_flag = self._gate = None
        self._close(exception)

    @contextmanager
    def _stopping(self) -> Iterator[None]:
        """A stop ends the recording, and asks the trainer to end its loop in its own way."""
        try:
            yield
        except StopRecording as stop:
            self._stopped = True
            if self._set_stop_flag is not None:
                self._set_stop_flag()
            self._close(stop)

    def _wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Until training ends, `owner.name(...)` is `around(method, ...)`."""
        method, own = getattr(owner, name), name in vars(owner)

        @functools.wraps(getattr(method, "__func__", method))
        def wrapper(_: Any, /, *args: Any, **kwargs: Any) -> Any:
            return around(method, *args, **kwargs)

        # A scheduler that is made later takes `step` apart as a bound method.
        setattr(owner, name, MethodType(wrapper, owner))
        self._patches.append(
            lambda: setattr(owner, name, method) if own else vars(owner).pop(name, None)
        )

    def _update_unless_stopped(self, step: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A trainer reads its stop flag only after the update, which must not be applied."""
        if self._stopped:
            closure = kwargs.get("closure") or next(filter(callable, args), None)
            return closure and closure()
        with self._stopping():
            return step(*args, **kwargs)
        return None


def _is_non_finite(value: Any) -> bool:
    """NumPy's strings and dates have the shape of a number too."""
    return bool(value != value or value in (math.inf, -math.inf))
