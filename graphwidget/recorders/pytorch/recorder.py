"""The recorder's life: steps begin and end, and between them nothing is installed."""

from __future__ import annotations

import functools
from contextlib import ExitStack
from typing import Any

import torch

from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch import compiled, containers
from graphwidget.recorders.pytorch.arrays import is_faking, unobserved
from graphwidget.recorders.pytorch.collector import Collector
from graphwidget.recorders.pytorch.compiled_outputs import CompiledOutputs
from graphwidget.recorders.pytorch.graph_cache import GraphCache
from graphwidget.recorders.pytorch.module_walk import RepeatedWalk
from graphwidget.recorders.pytorch.observer import Observer
from graphwidget.recorders.pytorch.patterns import NamePatterns
from graphwidget.recorders.pytorch.step_builder import Recording, StepBuilder
from graphwidget.recorders.pytorch.versions import CompiledPlan
from graphwidget.recorders.pytorch.wrappers import unwrap
from graphwidget.runs.note import Note
from graphwidget.runs.step import Step


class TorchRecorder:
    def __init__(self, source: Any, plan: Plan) -> None:
        if isinstance(source, torch.export.ExportedProgram):
            source = source.module()
        if not callable(source):
            raise InvalidArgumentError(
                f"Cannot record a {type(source).__name__}. Give a torch.nn.Module or a function."
            )
        self.notes: list[Note] = []
        self._source, self._plan = source, plan
        self._root = module_behind(source)
        name = getattr(source, "__name__", type(source).__name__)
        self._recording = Recording(
            self._root,
            RepeatedWalk(self._root),
            CompiledPlan(plan, NamePatterns(plan.keep), NamePatterns(plan.keep_parameters)),
            GraphCache(name if self._root is None else type(self._root).__name__),
            functools.partial(_add_note, self.notes),
        )
        self._note = self._recording.note
        self._cleanup, self._collector = ExitStack(), Collector()
        self._compiled_outputs = CompiledOutputs(source)
        self._observer: Observer | None = None
        self._last_number = -1
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        self.process_rank: int = torch.distributed.get_rank() if distributed else 0

    def stop(self) -> None:
        if builder := self._detach():
            builder.close()
        self._recording.previous_step.clear()
        self._collector.restore()

    def _detach(self) -> StepBuilder | None:
        if (observer := self._observer) is None:
            return None
        builder, observer.builder = observer.builder, None
        observer.uninstall()
        compiled.resume(observer)
        self._cleanup.close()
        self._observer = None  # last, so that `stop` finishes the job after an interrupt
        return builder

    def begin_step(self, number: int) -> None:
        if abandoned := self._detach():
            abandoned.close()
        if number != self._last_number + 1:  # Anything may have happened in the steps between.
            self._recording.previous_step.clear()
        self._last_number = number
        self._collector.relax()
        observer = self._observer = Observer(self._root, self._plan.before_update, self._note)
        observer.builder = unobserved(StepBuilder, number, self._recording, observer.after_backward)
        compiled.run_eagerly(observer, self._cleanup)
        observer.install()

    def end_step(self, error: BaseException | None = None) -> Step | None:
        try:
            return self._finish_step(error)
        finally:
            self._collector.restore()  # now that the builder is gone

    def _finish_step(self, error: BaseException | None) -> Step | None:
        if (builder := self._detach()) is None:
            return None
        try:
            step = unobserved(builder.finish, error)
        finally:
            builder.close()
        modules = compiled.maybe_compiled(builder.modules.met)
        self._compiled_outputs.finish(step, modules)
        if compiled.any_compiled(self._source, modules):
            self._note(Note(compiled.NOTE))
        if any(output.device.type == "meta" for output in builder.log.outputs[-1:]):
            self._note(Note("Tensors on the meta device have shapes but no values or statistics."))
        elif is_faking():
            self._note(Note("Fake tensors have shapes but no values or statistics."))
        return step

    def call(self, *args: Any, **kwargs: Any) -> Any:
        observer = self._observer
        builder = observer and observer.builder
        if builder:
            self._compiled_outputs.before_call(args, kwargs)
        if not observer or not builder or isinstance(self._source, torch.nn.Module):
            return self._source(*args, **kwargs)
        arguments = containers.name_arguments(self._source, args, kwargs)
        unobserved(builder.sources.name_inputs, arguments, of_model=True)
        unobserved(builder.training.batches.enter, arguments, of_model=True)
        observer.in_function = True
        try:
            result = self._source(*args, **kwargs)
        except Exception as error:
            unobserved(builder.module_failed, error, arguments)
            raise
        finally:
            observer.in_function = False
        unobserved(builder.name_results, result, of_model=True)
        return result


def _add_note(notes: list[Note], note: Note) -> None:
    if note not in notes:
        notes.append(note)


def module_behind(source: Any) -> torch.nn.Module | None:
    """The module whose paths name the scopes: the source itself, or a method's owner."""
    while isinstance(source, functools.partial):
        source = source.func
    owner = source if isinstance(source, torch.nn.Module) else getattr(source, "__self__", None)
    return unwrap(owner) if isinstance(owner, torch.nn.Module) else None
