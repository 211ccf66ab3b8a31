"""Runs `torch.profiler`, with a mark around each module's call."""

from __future__ import annotations

import copy
import os
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from statistics import mean, median
from typing import Any, Literal, TypeVar
from unittest import mock

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils._pytree import tree_map

from graphwidget.analysis.cost.profile import ROUGH, Charge, Profile, means, medians
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph
from graphwidget.graph.summary import seconds_text
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch.arrays import is_faking
from graphwidget.recorders.pytorch.compiled import is_compiled
from graphwidget.recorders.pytorch.module_walk import RepeatedWalk
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.profiler_events import MARK, EventPlacer
from graphwidget.recorders.pytorch.recorder import TorchRecorder, module_behind
from graphwidget.recorders.pytorch.wrappers import is_wrapper, unwrap
from graphwidget.recorders.timing import time_in_turn
from graphwidget.runs.run import Run

T = TypeVar("T")

_mark: Any = torch._C._profiler._RecordFunctionFast
_NO_PATCH = nullcontext()
_WARM_UPS = 2  # an optimizer makes its state in the first, and caches fill
_SILENT = "6"  # PyTorch's tracer otherwise prints two lines for each call
_NOT_COMPUTED = (
    "Nothing is computed on meta or fake tensors, so there is nothing to time. "
    "graph.cost() and run.memory() work there."
)
_ALIKE = 1.02  # the most ops in a call over the fewest
_STEADY = 1.25  # the mean call over the median
_CALLS_DIFFER = (
    "Calls ran from {:,} to {:,} ops. Times are means and FLOPs are one call's, " + ROUGH
)
_ACCUMULATES = (
    "An optimizer ran in only {} of {} calls, and its time may be missing or too large, "
    f"{ROUGH} Profile a function that makes one whole update."
)
_ON_DEVICE = "Ops have the time of their kernels on the device. The host's share is between ops."


def profile(source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Profile:
    if isinstance(source, torch.export.ExportedProgram):
        source = source.module()
    if isinstance(source, torch.nn.Module) and not (args or kwargs):
        raise InvalidArgumentError("Pass the model's inputs too: gw.profile(model, x).")
    if is_faking():
        raise InvalidArgumentError(_NOT_COMPUTED)
    root = module_behind(source)
    os.environ.setdefault("KINETO_LOG_LEVEL", _SILENT)
    arguments = args, kwargs

    def fresh() -> tuple[tuple[Any, ...], dict[str, Any]]:
        return arguments if root is None else _copied(arguments)

    started = 0
    updating: set[int] = set()  # the calls in which an optimizer ran
    with _state_kept(root), ExitStack() as hooks:
        for args, kwargs in (fresh() for _ in range(_WARM_UPS)):
            source(*args, **kwargs)
        run = _recorded(source, *fresh())
        devices = _devices(run.graph)

        def call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            nonlocal started
            started += 1
            source(*args, **kwargs)
            for device in devices:
                torch.accelerator.synchronize(device)

        def ready() -> Callable[[], None]:
            return partial(call, *fresh())

        hooks.enter_context(register_optimizer_step_post_hook(lambda *_: updating.add(started)))
        placer = EventPlacer(run.step_at(), on_device=bool(devices))
        calls: list[dict[Charge, float]] = []
        op_counts: set[int] = set()

        def profiled() -> None:
            calls.append(placer.charges(*_events(ready(), root)))
            op_counts.add(placer.op_count)

        _events(ready(), root)  # The profiler starts slowly, and a function may compile again.
        ready()()
        times = time_in_turn(ready, profiled)
    notes = [_ON_DEVICE] * bool(devices)
    if 0 < len(updating) < started:
        notes.append(_ACCUMULATES.format(len(updating), started))
    seconds, measured = median(times), medians(calls)
    if max(op_counts) > _ALIKE * min(op_counts):
        seconds, measured = mean(times), means(calls)
        notes.append(_CALLS_DIFFER.format(min(op_counts), max(op_counts)))
    elif mean(times) > _STEADY * seconds:
        notes.append(f"Some calls took up to {seconds_text(max(times))}, {ROUGH}")
    events = {charge: count / len(calls) for charge, count in placer.events.items()}
    return Profile(run.graph, seconds, measured, notes, placer.credited, events, bool(devices))


def _copied(arguments: T) -> T:
    """A model may write into its inputs, or add to a cache among them."""

    def copy_of(value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.clone() if value.grad_fn else copy.deepcopy(value)
        if callable(value):
            return value
        try:
            return copy.deepcopy(value)
        except (TypeError, RuntimeError):  # It holds a handle, or a part of an autograd graph.
            return value

    found: T = tree_map(copy_of, arguments)
    return found


def _recorded(source: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Run:
    """One call's graph. It is not timed."""
    recorder = TorchRecorder(source, Plan())
    try:
        recorder.begin_step(0)
        recorder.call(*args, **kwargs)
        step = recorder.end_step()
    finally:
        recorder.stop()
    if step is None:
        raise InvalidArgumentError(f"{source!r} ran no PyTorch op, so there is nothing to time.")
    return Run.of(step)


def _devices(graph: Graph) -> list[torch.device]:
    if "meta" in graph.columns.devices.texts:
        raise InvalidArgumentError(_NOT_COMPUTED)
    return [torch.device(name) for name in graph.columns.devices.texts if name != "cpu"]


@contextmanager
def _state_kept(root: torch.nn.Module | None) -> Iterator[None]:
    """A module's buffers, and every random state. A function's own effects stay."""
    modules = [] if root is None else list(root.modules())
    lazy = [m for m in modules if any(map(torch.nn.parameter.is_lazy, m._buffers.values()))]
    tables = [(module._buffers, dict(module._buffers)) for module in modules]
    copies = [
        (buffer, buffer.clone())
        for _, table in tables
        for buffer in table.values()
        if buffer is not None and not torch.nn.parameter.is_lazy(buffer)
    ]
    in_python, in_numpy = random.getstate(), np.random.get_state()
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    devices = range(torch.accelerator.device_count()) if accelerator else ()
    try:
        with torch.random.fork_rng(devices, device_type=(accelerator or torch.device("cpu")).type):
            yield
    finally:
        random.setstate(in_python)
        np.random.set_state(in_numpy)
        for table, contents in tables:
            table.update(contents)
        for module in lazy:
            getattr(module, "reset_running_stats", lambda: None)()
        for buffer, before in copies:
            with torch.inference_mode(buffer.is_inference()):
                buffer.data = before if buffer.shape != before.shape else buffer.data.copy_(before)


class _ModuleCalls:
    """Marks each call of a module with a number. Naming it takes time, and so comes afterwards.

    Hooks would be traced into compiled code, which would lose its mark and compile at every call.
    """

    def __init__(self, root: torch.nn.Module | None) -> None:
        self._tree = ModuleTree(RepeatedWalk(root)())
        self._log: list[tuple[torch.nn.Module, Literal["forward", "backward", "end"]]] = []

    def marking(self) -> AbstractContextManager[object]:
        log, thread, plain = self._log, threading.get_ident(), torch.nn.Module.__call__

        def marked(module: torch.nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            if torch.compiler.is_compiling():
                return plain(module, *args, **kwargs)
            backward, whole = torch._C._current_graph_task_id() >= 0, is_compiled(module)
            ours = (
                not isinstance(module, torch.fx.GraphModule)  # a compiler's backward pass
                if backward
                else threading.get_ident() == thread
            )
            if not ours or (is_wrapper(module) and not whole):
                return plain(module, *args, **kwargs)
            log.append((module, "backward" if backward else "forward"))
            try:
                with _mark(f"{MARK}{len(log)}"), _calling(plain) if whole else _NO_PATCH:
                    return plain(module, *args, **kwargs)
            finally:
                log.append((module, "end"))

        return _calling(marked)

    def scopes(self) -> dict[str, str]:
        """By mark, as the recorder names them."""
        found = {MARK: ""}
        for number, (module, moment) in enumerate(self._log, 1):
            if moment == "end":
                self._tree.leave(unwrap(module))
            else:
                self._tree.enter(unwrap(module), recomputing=moment == "backward")
                found[f"{MARK}{number}"] = self._tree.scope
        return found


def _events(
    call: Callable[[], None], root: torch.nn.Module | None
) -> tuple[list[Any], dict[str, str]]:
    """With the scope of each mark among them."""
    calls = _ModuleCalls(root)
    with warnings.catch_warnings(), calls.marking():
        warnings.filterwarnings("ignore", ".*Profiler clears")
        with torch.profiler.profile() as profiler, _mark(MARK):
            call()
    return list(profiler.events() or ()), calls.scopes()


def _calling(call: Callable[..., Any]) -> AbstractContextManager[object]:
    return mock.patch.object(torch.nn.Module, "__call__", call)
