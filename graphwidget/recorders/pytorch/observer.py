"""Receives PyTorch's callbacks during one step, and hands them to the trace."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.nn.modules import module as module_hooks
from torch.optim import optimizer as optimizer_hooks
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from graphwidget.recorders.pytorch import containers
from graphwidget.recorders.pytorch.arrays import Unobserved
from graphwidget.recorders.pytorch.modules import is_wrapper
from graphwidget.recorders.pytorch.ops import Call
from graphwidget.recorders.pytorch.schemas import Schema, describe
from graphwidget.recorders.pytorch.trace import Trace
from graphwidget.runs.step import Phase

_FUSED_LAYERS = ("_transformer_encoder_layer_fwd", "_native_multi_head_attention")


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch's way of skipping imports the compiler; see `set_eval_frame` below

    def __init__(
        self,
        root: torch.nn.Module | None,
        before_update: Callable[[Trace], None] | None,
        note: Callable[[str], None],
    ) -> None:
        super().__init__()
        self.trace: Trace | None = None  # None once the step is over
        self.in_function = False  # inside a source that is no module
        self._root, self._before_update, self._note = root, before_update, note
        self._lock = threading.RLock()  # each GPU runs its backward ops on a thread of its own

    def install(self, cleanup: ExitStack) -> None:
        """Global hooks leave the model untouched: it can be copied, and keeps its fused paths."""
        hook = module_hooks.register_module_forward_hook
        cleanup.enter_context(module_hooks.register_module_forward_pre_hook(self._enter_module))
        cleanup.enter_context(hook(self._leave_module, always_call=True))
        cleanup.enter_context(optimizer_hooks.register_optimizer_step_pre_hook(self._enter_update))
        cleanup.enter_context(optimizer_hooks.register_optimizer_step_post_hook(self._leave_update))
        cleanup.callback(self._uninstall)
        self.__enter__()

    def _uninstall(self) -> None:
        """The user's own modes may have been entered after ours, and still be open."""
        stack = _get_current_dispatch_mode_stack()
        if self in stack:
            above = [_pop_mode() for _ in stack[stack.index(self) + 1 :]]
            self.__exit__(None, None, None)
            for mode in reversed(above):
                _push_mode(mode)

    def _here(self) -> Trace | None:
        """The trace, unless the hook fired for work on another thread."""
        return self.trace if self in _get_current_dispatch_mode_stack() else None

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        trace, kwargs = self.trace, kwargs or {}
        if trace is None or (schema := describe(func)).ignored:
            return func(*args, **kwargs)
        compiler = set_eval_frame(None)
        try:
            return self._observe(trace, schema, func, args, kwargs)
        finally:
            set_eval_frame(compiler)

    def _observe(
        self, trace: Trace, schema: Schema, func: Any, args: tuple[Any, ...], kwargs: Any
    ) -> Any:
        if schema.op in ("detach", "detach_"):  # Autograd adds these to every saved tensor.
            result = func(*args, **kwargs)
            with self._lock, Unobserved():
                trace.versions.same_as(result, args[0])
            return result
        with self._lock, Unobserved():
            calls = trace.ops.prepare(schema, args, kwargs, sys._getframe(2))
            for call in calls:
                updating = call.site.phase is Phase.OPTIMIZER
                if updating and trace.updates.is_due(schema.op, call.operands):
                    self._announce_update(trace)
                trace.ops.protect(call)
        try:
            result = func(*args, **kwargs)
        except Exception as error:
            if calls:
                with self._lock, Unobserved():
                    trace.failures.op_failed(trace.ops.add_node(calls[0]), error)
            raise
        with self._lock, Unobserved():
            trace.ops.finish(calls, result)
            if self._before_update and calls and calls[0].site.phase is Phase.OPTIMIZER:
                self._undo_damage(trace, calls, self._before_update)
        if schema.op in _FUSED_LAYERS:
            self._note(
                f"PyTorch took its fused attention path, so {schema.op} is one op with nothing "
                "inside. To see inside, call torch.backends.mha.set_fastpath_enabled(False)."
            )
        return result

    def _announce_update(self, trace: Trace) -> None:
        if trace.updates.note_gradients() and self._before_update is not None:
            self._before_update(trace)

    def _undo_damage(self, trace: Trace, calls: list[Call], check: Callable[[Trace], None]) -> None:
        """An optimizer can break a weight with healthy gradients, which no earlier check sees."""
        if damaged := trace.ops.damaged_weights(calls):
            try:
                check(trace)
            except BaseException:
                for weight, backup in damaged:
                    weight.detach().copy_(backup)
                self._note("An update that made weights non-finite was recorded and then undone.")
                raise

    def after_backward(self) -> None:
        if (trace := self.trace) is not None:
            with self._lock, Unobserved():
                trace.backward.name_gradients()

    def _enter_module(self, module: torch.nn.Module, args: tuple[Any, ...]) -> None:
        if (trace := self._here()) is None:
            return
        if is_wrapper(module):
            trace.modules.met.append(module)
            return
        recomputing = torch._C._current_graph_task_id() >= 0
        outermost = not trace.modules.stack and not recomputing
        with self._lock, Unobserved():
            trace.modules.enter(module, recomputing=recomputing)
            trace.sources.index_weights()
            if (outermost or module is self._root) and not recomputing:
                arguments = containers.name_arguments(module.forward, args, _keywords())
                trace.sources.name_inputs(arguments, of_model=self._is_model(module))

    def _is_model(self, module: torch.nn.Module) -> bool:
        return module is self._root and not self.in_function

    def _leave_module(self, module: torch.nn.Module, args: tuple[Any, ...], result: Any) -> None:
        if (trace := self._here()) is None or is_wrapper(module):
            return
        modules, error = trace.modules, sys.exception()
        with self._lock, Unobserved():
            # PyTorch calls from `_call_impl` itself only after an exception.
            failed = error is not None and sys._getframe(1).f_code.co_name == "_call_impl"
            if error and failed and not modules.recomputing and not trace.failures.has_seen(error):
                arguments = containers.name_arguments(module.forward, args, _keywords())
                trace.module_failed(error, arguments)
            recomputing = modules.recomputing
            modules.leave(module)
            if failed or recomputing or self.in_function:
                return
            if self._is_model(module):
                trace.name_results(result, of_model=True)
            elif not modules.stack and (self._root is None or modules.in_root(module)):
                trace.name_results(result, of_model=False)

    def _enter_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        if (trace := self._here()) is not None:
            with self._lock, Unobserved():
                trace.updates.enter(optimizer)
                # A closure has yet to make the gradients; the first write then tells us.
                if not any(map(callable, (*args[1:], kwargs.get("closure")))):
                    self._announce_update(trace)

    def _leave_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        if (trace := self._here()) is not None:
            trace.updates.leave(optimizer)


def _keywords() -> dict[str, Any]:
    """A global hook is not given keyword arguments, but its caller's frame has them."""
    found: dict[str, Any] = sys._getframe(2).f_locals.get("kwargs", {})
    return found
