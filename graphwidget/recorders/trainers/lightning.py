"""The callback for Lightning's `Trainer`."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from graphwidget.analysis.watches.watch import WatchpointHit
from graphwidget.graph.errors import MissingDependencyError
from graphwidget.recorders.trainers.callback import RecordingCallback

# Lightning comes under two names, and each accepts only callbacks of its own class.
_BASES: list[Any] = [
    import_module(home).Callback
    for home in ("lightning.pytorch", "pytorch_lightning")
    if find_spec(home.partition(".")[0])
]
if not _BASES:
    raise MissingDependencyError("gw.LightningCallback needs Lightning: pip install lightning")


class LightningCallback(RecordingCallback, *_BASES):  # type: ignore[misc]
    """Records a `Trainer`'s `fit`. It takes the options of `gw.record`, and has the `run`.

    A step is one update with all its batches. Its number is `trainer.global_step` while it runs.
    """

    def on_train_start(self, trainer: Any, module: Any) -> None:
        def set_stop_flag() -> None:
            trainer.should_stop = True
            # Short of these, Lightning would train on.
            trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = 0, None

        self._start(module, resumed=trainer.global_step > 0, set_stop_flag=set_stop_flag)
        for optimizer in trainer.optimizers:
            self._wrap(optimizer, "step", self._update_unless_stopped)
        # Further in, an older checkpoint is removed whether or not the new one was written.
        for saver in trainer.checkpoint_callbacks:
            for name in ("_save_topk_checkpoint", "_save_last_checkpoint"):
                if hasattr(saver, name):
                    self._wrap(saver, name, self._save_unless_broken)

    def on_train_batch_start(self, trainer: Any, module: Any, *_: Any, **__: Any) -> None:
        self._number = trainer.global_step
        self._begin_step(self._number)

    def on_train_batch_end(self, trainer: Any, module: Any, *_: Any, **__: Any) -> None:
        if trainer.global_step > self._number:
            self._end_step()
        elif self._session is not None:  # Loading and validation may precede the next batch.
            self._session.pause()

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self._logged_before = dict(trainer.callback_metrics)
        self._returned: list[Any] = []

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, *_: Any, **__: Any
    ) -> None:
        loss: Any = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if getattr(loss, "shape", None) == () and hasattr(loss, "detach"):
            self._returned.append(loss.detach().float())

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        before, returned = self._logged_before, self._returned
        self._logged_before, self._returned = {}, []
        logged = trainer.callback_metrics.items()
        metrics = {name: value for name, value in logged if value is not before.get(name)}
        if returned:
            metrics.setdefault("loss", sum(returned) / len(returned))
        self._note_evaluation(metrics, trainer.global_step)

    def on_train_end(self, trainer: Any, module: Any) -> None:
        self._close()  # A last checkpoint is saved after this.

    def on_fit_end(self, trainer: Any, module: Any) -> None:
        self._finish()

    def on_exception(self, trainer: Any, module: Any, exception: BaseException) -> None:
        # Only a hit is raised on all ranks, as their vote needs.
        on_all = isinstance(exception, WatchpointHit) or trainer.world_size == 1
        with suppress(RuntimeError):  # A device that has failed fails again.
            if on_all and not self._may_save(failed=True):
                for saver in trainer.checkpoint_callbacks:  # They are told after us, and last.
                    _skip_once(saver, "on_exception")
        self._finish(exception)


def _skip_once(owner: Any, method: str) -> None:
    setattr(owner, method, lambda *_, **__: delattr(owner, method))
