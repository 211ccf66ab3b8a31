"""The callback for Hugging Face's `Trainer`."""

from __future__ import annotations

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from graphwidget.graph.errors import MissingDependencyError
from graphwidget.recorders.trainers.callback import RecordingCallback

try:
    import transformers
except ImportError as error:
    raise MissingDependencyError(
        "gw.TrainerCallback needs Transformers: pip install transformers accelerate"
    ) from error


class TrainerCallback(RecordingCallback, transformers.TrainerCallback):
    """Records a `Trainer`'s training. It takes the options of `gw.record`, and has the `run`.

    A step is one update with all its batches. Its number is `state.global_step` while it runs.
    """

    def on_train_begin(
        self, args: Any, state: Any, control: Any, *, model: Any, optimizer: Any, **_: Any
    ) -> None:
        trainer = _trainer_behind(sys._getframe())

        def set_stop_flag() -> None:
            (control if trainer is None else trainer.control).should_training_stop = True

        self._start(model, resumed=state.global_step > 0, set_stop_flag=set_stop_flag)
        self._wrap(optimizer, "step", self._update_unless_stopped)
        if trainer is not None:  # No callback is told of an exception, which ends the recording.
            loop = "_run_epoch" if hasattr(trainer, "_run_epoch") else "training_step"
            self._wrap(trainer, loop, self._until_exception)
            # A later callback may ask for a checkpoint.
            self._wrap(trainer, "_save_checkpoint", self._save_unless_broken)

    def _until_exception(self, loop: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        try:
            with self._stopping():
                return loop(*args, **kwargs)
        except BaseException as exception:
            self._finish(exception)
            raise
        return None

    def on_step_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._begin_step(state.global_step)

    def on_optimizer_step(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end_step()

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._gate_checkpoint(args, control)

    def on_evaluate(self, args: Any, state: Any, control: Any, *, metrics: Any, **_: Any) -> None:
        self._note_evaluation(metrics, state.global_step)

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._end_step()  # one that another callback cut short
        self._gate_checkpoint(args, control)

    def _gate_checkpoint(self, args: Any, control: Any) -> None:
        """Nor is it evaluated, since its score could pass for that of the best checkpoint."""
        due = control.should_save or (control.should_evaluate and args.save_strategy == "best")
        if due and not self._may_save():
            control.should_save = control.should_evaluate = False

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._finish()


def _trainer_behind(frame: FrameType | None) -> Any:
    """A callback is given the trainer's parts, but not the trainer."""
    while frame is not None:
        if isinstance(owner := frame.f_locals.get("self"), transformers.Trainer):
            return owner
        frame = frame.f_back
    return None
