"""Receives PyTorch's callbacks during one step, and hands them to the builder."""

from __future__ import annotations

import operator
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import Any, TypeVar

import torch
from torch._C._dynamo.eval_frame import set_eval_frame
from torch.nn.modules import module as module_hooks
from torch.optim import optimizer as optimizer_hooks
from torch.utils import _python_dispatch
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
    _pop_mode,
    _push_mode,
)

from graphwidget.graph.errors import LimitError
from graphwidget.recorders.pytorch import containers, silent_reads
from graphwidget.recorders.pytorch.arrays import is_distributed, is_faking, unobserved
from graphwidget.recorders.pytorch.calls import Call
from graphwidget.recorders.pytorch.patches import SharedSetting
from graphwidget.recorders.pytorch.routine import MISSED
from graphwidget.recorders.pytorch.schemas import Schema, describe
from graphwidget.recorders.pytorch.source_lines import enclosing, user_line
from graphwidget.recorders.pytorch.step_builder import StepBuilder
from graphwidget.recorders.pytorch.wrappers import is_wrapper
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.step import Phase, Step

T = TypeVar("T")

MAX_STEP_NODES = 2_000_000
_HOOK_TABLES = (
    module_hooks._global_forward_pre_hooks,
    module_hooks._global_forward_hooks,
    optimizer_hooks._global_optimizer_pre_hooks,
    optimizer_hooks._global_optimizer_post_hooks,
)
_FUSED_NOTE = (
    "PyTorch took its fused attention path, so {} is one op with nothing inside. To see inside, "
    "call torch.backends.mha.set_fastpath_enabled(False)."
)
_UNDONE_NOTE = (
    "The stop came inside an update, which was recorded and then undone: weights and optimizer "
    "state are as they were before it."
)
_COMPLETED_NOTE = (
    "An update made weights non-finite, and ran to its end. It can be undone only if weights and "
    "optimizer state fit in max_bytes and are not sharded."
)
_FLAG_NAMES = [name for name in vars(_python_dispatch) if name.startswith("_is_in_")]
_MODE_FLAGS = SharedSetting(
    lambda: {name: getattr(_python_dispatch, name) for name in _FLAG_NAMES},
    vars(_python_dispatch).update,
)
_OPTIMIZER = Phase.OPTIMIZER
_DETACH, _detach = torch.ops.aten.detach.default, torch._C.TensorBase.detach
_dispatch_modes = torch._C._len_torch_dispatch_stack
_function_modes = torch._C._len_torch_function_stack


class _ThreadSettings(threading.local):
    def __init__(self) -> None:
        self.multithreading = SharedSetting(
            torch._C._is_multithreading_enabled,
            partial(unobserved, torch._C._set_multithreading_enabled),
        )


_THIS_THREAD = _ThreadSettings()


class Observer(TorchDispatchMode):
    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # PyTorch's way of skipping imports the compiler; see `set_eval_frame` below

    def __init__(
        self,
        root: torch.nn.Module | None,
        before_update: Callable[[Step], None] | None,
        note: Callable[[Note], None],
    ) -> None:
        super().__init__()
        self.builder: StepBuilder | None = None  # None once the step is over
        self.in_function = False  # inside a source that is no module
        self._root, self._before_update, self._note = root, before_update, note
        self._thread = threading.get_ident()
        self._lock = threading.RLock()  # a collective's callbacks run on its own threads
        self._multithreading = _THIS_THREAD.multithreading
        self._saw_distributed = False

    def install(self) -> None:
        """Global hooks leave the model untouched: it can be copied, and keeps its fused paths."""
        module_hooks.register_module_forward_pre_hook(self._enter_module)
        module_hooks.register_module_forward_hook(self._leave_module, always_call=True)
        optimizer_hooks.register_optimizer_step_pre_hook(self._enter_update)
        optimizer_hooks.register_optimizer_step_post_hook(self._leave_update)
        self._multithreading.add(self)
        keep_backward_on_this_thread()
        _MODE_FLAGS.add(self)
        self.__enter__()

    def uninstall(self) -> None:
        """Needs no handles, so it can mend an `install` or `uninstall` that was interrupted."""
        for hooks in _HOOK_TABLES:
            for key, hook in list(hooks.items()):
                if getattr(hook, "__self__", None) is self:
                    module_hooks._global_forward_hooks_always_called.pop(key, None)
                    del hooks[key]
        silent_reads.stop(self._note_silent_read)
        self._multithreading.remove(self)
        stack = _get_current_dispatch_mode_stack()
        if self in stack:
            # The user's own modes may have been entered after ours, and still be open.
            above = [_pop_mode() for _ in stack[stack.index(self) + 1 :]]
            _pop_mode()
            for mode in reversed(above):
                _push_mode(mode)
        # PyTorch's own `__exit__` cannot be repeated once Ctrl-C has cut it short.
        _MODE_FLAGS.remove(self, then=self._hand_flags_on)

    def _hand_flags_on(self) -> None:
        with self:  # Leaving gives them to PyTorch's C++ side.
            pass

    def _here(self) -> StepBuilder | None:
        """The builder, unless the hook fired for work on another thread."""
        ours = threading.get_ident() == self._thread or self in _get_current_dispatch_mode_stack()
        return self.builder if ours and not (torch.cuda._initialized and _is_capturing()) else None

    def _quietly(self, work: Callable[..., T], *args: Any) -> T:
        with self._lock:
            try:
                return unobserved(work, *args)
            except BaseException:
                if self.builder is not None:
                    self.builder.log.even_out()
                raise

    def __torch_dispatch__(
        self, func: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        builder, kwargs = self.builder, kwargs or {}
        if builder is None or (torch.cuda._initialized and _is_capturing()):
            return func(*args, **kwargs)
        # In here, only subclasses and the user's own modes could see the ops that we run.
        seen = types or _dispatch_modes() or _function_modes()
        if seen:
            if describe(func).ignored:
                return func(*args, **kwargs)
            if any(map(is_distributed, types)):
                self._saw_distributed = True
                builder.backward.note_distributed_op()
                return NotImplemented  # Its local ops and its collectives come back here.
            if self._saw_distributed and is_faking():
                return func(*args, **kwargs)  # DTensor works out shapes on fake tensors.
        try:
            frame = sys._getframe(1)
        except ValueError:  # on a thread of PyTorch's own
            frame = None
        compiler = set_eval_frame(None)
        try:
            if seen:
                return self._record(builder, func, args, kwargs, frame, unobserved)
            if func is _DETACH:  # Autograd detaches every tensor that it saves.
                result = _detach(args[0])
                with self._lock:
                    builder.note_alias(result, args[0], frame)
                return result
            result = builder.routines.run(func, args, kwargs, frame, self._lock, self._may_retry)
            if result is MISSED:
                return self._record(builder, func, args, kwargs, frame, operator.call)
            return result
        except BaseException:
            with self._lock:
                builder.log.even_out()  # The program may catch Ctrl-C and go on.
            raise
        finally:
            set_eval_frame(compiler)

    def _record(
        self,
        builder: StepBuilder,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        frame: FrameType | None,
        run: Callable[..., Any],
    ) -> Any:
        schema = describe(func)
        if schema.ignored or (schema.allocates and _is_placeholder(args, frame)):
            return func(*args, **kwargs)
        if schema.aliases:
            result = func(*args, **kwargs)
            with self._lock:
                run(builder.note_alias, result, args[0], frame)
            return result
        with self._lock:
            calls = run(self._before_op, builder, schema, args, kwargs, frame)
        while True:
            try:
                result = func(*args, **kwargs)
                break
            except Exception as error:
                if not self._may_retry(calls, error):
                    raise
        if calls:
            with self._lock:
                run(builder.ops.finish, calls, args, result)
                if self._before_update and calls[0].op.site.phase is _OPTIMIZER:
                    run(self._after_update_op, builder, calls)
            if schema.whole_layer:
                self._note(Note(_FUSED_NOTE.format(schema.op)))
        return result

    def _may_retry(self, calls: list[Call], error: Exception) -> bool:
        """With the memory that our copies had taken. If not, it gets a node as a failed op."""
        if not calls or (builder := self.builder) is None:
            return False
        lacked_memory = isinstance(error, torch.OutOfMemoryError)
        if lacked_memory and not calls[0].op.schema.written and builder.rollback.give_up():
            return True
        builder.failures.op_failed(self._quietly(builder.ops.add_node, calls[0]), error)
        return False

    def _before_op(
        self,
        builder: StepBuilder,
        schema: Schema,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        frame: FrameType | None,
    ) -> list[Call]:
        if len(builder.log.entries) >= MAX_STEP_NODES:
            raise LimitError(
                f"One step has run {MAX_STEP_NODES:,} ops, which is the limit. "
                "Mark the steps of a loop with `for batch in run.steps(loader):`."
            )
        calls = builder.placer.calls_of(schema, args, kwargs, frame)
        for call in calls:
            op = call.op
            if op.site.phase is _OPTIMIZER:
                updates = builder.updates
                if updates.announced != builder.backward.passes and updates.is_due(
                    schema.meaning, call.operands
                ):
                    self._announce_update(builder)
                if self._before_update:
                    for tensor in map(call.tensors.__getitem__, op.roles.written):
                        builder.rollback.save(tensor, builder.versions.memories.find(tensor))
            if op.roles.written:
                builder.ops.protect(call)
        return calls

    def _announce_update(self, builder: StepBuilder, *, starting: bool = False) -> None:
        fresh = builder.updates.note_gradients()
        optimizer = next(reversed(builder.updates.optimizers), None)
        if fresh or optimizer is not None:  # A write by hand may have come before it.
            builder.training.before_update(optimizer)
        if not fresh:
            return
        # In the middle of an optimizer's step, as L-BFGS calls its closure, a stop must undo it.
        rollback = builder.rollback
        if (
            starting
            or not (builder.updates.optimizers and rollback.wrote)
            or self._can_undo(builder)
        ):
            self._check(builder)

    def _can_undo(self, builder: StepBuilder) -> bool:
        """A rank cannot take back its shards of an update that the others have made."""
        return builder.rollback.possible and not builder.sources.sharded

    def _check(self, builder: StepBuilder) -> None:
        """Lets the watches see the step so far. If they stop it, takes the update back."""
        if self._before_update is None:
            return
        try:
            self._before_update(builder.so_far())
        except BaseException:
            if self._can_undo(builder):
                if builder.rollback.wrote:
                    self._note(Note(_UNDONE_NOTE))
                builder.rollback.restore()
            raise

    def _after_update_op(self, builder: StepBuilder, calls: list[Call]) -> None:
        """An update by hand has no end that we could wait for."""
        if builder.updates.optimizers:
            return
        find = builder.versions.memories.find
        written = (call.tensors[index] for call in calls for index in call.op.roles.written)
        if weights := [tensor for tensor in written if find(tensor)[0].parameter]:
            self._check_weights(builder, weights)

    def _check_weights(self, builder: StepBuilder, weights: list[torch.Tensor] | None) -> None:
        """An update can break a weight with healthy gradients, which no earlier check sees."""
        if builder.updates.broke_a_weight(weights):
            if self._can_undo(builder):
                self._check(builder)
            else:
                self._note(Note(_COMPLETED_NOTE))

    def after_backward(self) -> None:
        if (builder := self._here()) is not None:
            self._quietly(builder.backward.name_gradients)
            builder.sources.doubt_shared_inputs()
            self._quietly(builder.training.after_backward)
            if not builder.updates.optimizers:
                builder.rollback.reset()
            if builder.updates.gradients_may_be_bad():
                silent_reads.start(self._note_silent_read)

    def _note_silent_read(self, tensor: torch.Tensor) -> None:
        if (builder := self._here()) is not None:
            self._quietly(builder.updates.note_silent_read, tensor)

    def _enter_module(self, module: torch.nn.Module, args: tuple[Any, ...]) -> None:
        if (builder := self._here()) is None:
            if (watching := self.builder) is not None and watching.modules.in_root(module):
                self._note(
                    Note(
                        "The model ran on another thread, where nothing is recorded or watched.",
                        NoteKind.UNOBSERVED,
                    )
                )
            return
        recomputing = torch._C._current_graph_task_id() >= 0
        if not recomputing and builder.modules.enter_as_before(module):
            return
        if is_wrapper(module):
            builder.modules.met.append(module)
            return
        if outermost := not builder.modules.stack:
            keep_backward_on_this_thread()
        if builder.modules.enter(module, recomputing=recomputing):
            self._quietly(builder.sources.index_weights)
        if (outermost or module is self._root) and not recomputing:
            arguments = containers.name_arguments(module.forward, args, _keywords())
            is_model = module is self._root and not self.in_function
            self._quietly(partial(builder.sources.name_inputs, arguments, of_model=is_model))
            self._quietly(partial(builder.training.batches.enter, arguments, of_model=is_model))
            if outermost:
                builder.training.enter_module(module, user_line(sys._getframe(1)))

    def _leave_module(self, module: torch.nn.Module, args: tuple[Any, ...], result: Any) -> None:
        if (builder := self._here()) is None:
            return
        modules, error = builder.modules, sys.exception()
        if (error is None and modules.leave_inner(module)) or is_wrapper(module):
            return
        recomputing = modules.recomputing
        # PyTorch calls from `_call_impl` itself only after an exception.
        failed = error is not None and sys._getframe(1).f_code.co_name == "_call_impl"
        if failed and not recomputing:
            arguments = containers.name_arguments(module.forward, args, _keywords())
            self._quietly(builder.module_failed, error, arguments)
        modules.leave(module)
        if not (modules.stack or recomputing):
            builder.sources.doubt_shared_inputs()
        if failed or recomputing or self.in_function:
            return
        is_part = not modules.stack and (self._root is None or modules.in_root(module))
        if is_part or module is self._root:
            self._quietly(partial(builder.name_results, result, of_model=module is self._root))

    def _enter_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        if (builder := self._here()) is not None:
            if self._before_update and not builder.updates.optimizers:
                self._quietly(builder.rollback.save_optimizer, optimizer)
            self._quietly(builder.updates.enter, optimizer)
            self._quietly(builder.training.enter_optimizer, optimizer, sys._getframe(1))
            # A closure has yet to make the gradients; the first write then tells us.
            if not any(map(callable, (*args[1:], kwargs.get("closure")))):
                self._quietly(partial(self._announce_update, builder, starting=True))

    def _leave_update(self, optimizer: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        if (builder := self._here()) is not None:
            builder.updates.leave(optimizer)
            self._quietly(builder.buffers.note_optimizer, optimizer)
            builder.training.leave_optimizer(optimizer)
            if self._before_update and not builder.updates.optimizers:
                self._quietly(self._check_weights, builder, None)


def _is_placeholder(args: tuple[Any, ...], frame: FrameType | None) -> bool:
    """A batch norm allocates a tensor without elements, which nothing ever reads."""
    size = args[0]
    return (
        type(size) is list and size == [0] and bool(enclosing(frame, "batch_norm", "instance_norm"))
    )


def keep_backward_on_this_thread() -> None:
    """A device's own thread has none of the caller's frames, and numbers autograd's nodes from 0.

    The ops, their order and their streams stay the same. `inference_mode(False)` undoes this.
    """
    unobserved(torch._C._set_multithreading_enabled, False)


@contextmanager
def paused() -> Iterator[None]:
    """Ops, modules and optimizers go unseen, and the step goes on afterwards."""
    with ExitStack() as resume:
        for mode in _get_current_dispatch_mode_stack():
            if isinstance(mode, Observer):
                resume.callback(setattr, mode, "builder", mode.builder)
                mode.builder = None
        resume.enter_context(_disable_current_modes())
        yield


def _is_capturing() -> bool:
    """While a CUDA graph is captured, ops compute nothing, and a wait would be an error."""
    return bool(torch.cuda.is_current_stream_capturing())


def _leave_forked_child() -> None:
    """A data loader's worker inherits the mode, and has no step that would ever end."""
    for mode in _get_current_dispatch_mode_stack():
        if isinstance(mode, Observer):
            mode.builder = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_forked_child)


def _keywords() -> dict[str, Any]:
    """A global hook is not given keyword arguments, but its caller's frame has them."""
    found: dict[str, Any] = sys._getframe(2).f_locals.get("kwargs", {})
    return found
