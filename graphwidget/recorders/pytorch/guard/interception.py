"""Sees what a step does outside its modules and compiled code, and is absent inside them."""

from __future__ import annotations

import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any, Protocol

import torch
from torch.nn.modules import module as module_hooks
from torch.optim import optimizer as optimizer_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._device import DeviceContext
from torch.utils.hooks import RemovableHandle

from graphwidget.graph.errors import MissingDependencyError
from graphwidget.recorders.pytorch.patches import SharedPatch

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]

_HOOK_WARNING = r"Using `torch\.compile\(module\)` when there are global"
_process = [os.getpid()]  # Asking is a system call, and an optimizer's loops come by very often.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _process.insert(0, os.getpid()))


class Listener(Protocol):
    def op(self, func: Any, args: Arguments, kwargs: Keywords, frame: FrameType) -> Any:
        """Runs a function of PyTorch's, and returns its result."""

    def enter(self, callee: Any, args: Arguments, kwargs: Keywords, frame: FrameType) -> None:
        """An outermost module or compiled function is about to run."""

    def leave(self, result: Any, *, failed: bool) -> None: ...

    def clear_gradients(self, leaves: list[torch.Tensor]) -> None:
        """Their gradients are about to be set to None."""

    def before_update(self, optimizer: Any, *, nested: bool) -> None:
        """`nested`: inside a module or a backward pass."""

    def after_update(self, optimizer: Any) -> None: ...


class Interception(TorchFunctionMode):
    """A mode or a global hook that compiled code could see would have it compiled again."""

    def __init__(self, listener: Listener) -> None:
        super().__init__()
        self._listener = listener
        self._key = RemovableHandle(module_hooks._global_forward_hooks).id
        self._owner: tuple[int, int] | None = None  # process and thread, while installed
        self._inside: Any = None  # the module, compiled frame, optimizer or op that is running
        self._mode_removed = False
        self._exit_hooks: tuple[dict[int, Any], ...] = ()
        self._call_frame: tuple[int, ...] = ()
        self._filter: Any = None

    def install(self) -> None:
        self._owner = _process[0], threading.get_ident()
        if (frames := sys.modules.get("torch._dynamo.eval_frame")) is not None:
            _COMPILER_SEAM.add(self, frames)
            self._hide_hook_warning()
        self._hook_optimizers()
        self._mode_removed = True
        self._resume()

    def uninstall(self) -> None:
        """Also mends an `install` or `uninstall` that was interrupted."""
        self._owner = None
        self._suspend(None)
        self._unhook_exit()
        self._unhook_optimizers()
        _COMPILER_SEAM.remove(self)
        filters: Any = warnings.filters
        if self._filter in filters:
            filters.remove(self._filter)

    def _hide_hook_warning(self) -> None:
        """`filterwarnings` at each step would have every other warning shown at each step."""
        if self._filter is None:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", _HOOK_WARNING)
                self._filter = warnings.filters[0]
        filters: Any = warnings.filters
        filters.insert(0, self._filter)

    def _is_ours(self) -> bool:
        """As opposed to another thread, or a data loader's forked worker."""
        return self._owner == (_process[0], threading.get_ident())

    def _suspend(self, inside: Any) -> None:
        self._inside = inside
        module_hooks._global_forward_pre_hooks.pop(self._key, None)
        modes = _take_modes()
        self._mode_removed = self in modes  # PyTorch takes it off itself while it handles an op
        _put_modes([mode for mode in modes if mode is not self])

    def _resume(self) -> None:
        self._inside = None
        if self._owner is None:
            return
        module_hooks._global_forward_pre_hooks[self._key] = self._enter_module
        if self._mode_removed:
            # Below the user's modes, which pop the top when they end; a device's must be lowest.
            modes = _take_modes()
            modes.insert(int(bool(modes) and isinstance(modes[0], DeviceContext)), self)
            _put_modes(modes)

    def __torch_function__(
        self, func: Any, types: Any, args: Arguments = (), kwargs: Keywords | None = None
    ) -> Any:
        is_of_no_interest = func == _GET_GRADIENT or id(func) in _PROFILER_MARKS
        if is_of_no_interest or self._inside is not None or not self._is_ours():
            return func(*args, **(kwargs or {}))
        self._inside = func
        try:
            return self._listener.op(func, args, kwargs or {}, sys._getframe(1))
        finally:
            self._inside = None

    @contextmanager
    def unseen(self) -> Iterator[None]:
        """For work in the middle of a step that is no part of it."""
        if self._inside is not None:
            yield
            return
        self._suspend(self)
        try:
            yield
        finally:
            self._resume()

    def absent(self, work: Callable[..., Any], *args: Any) -> Any:
        """Does work that calls modules and optimizers itself, from inside one of our hooks."""
        owner, self._owner = self._owner, None
        try:
            return work(*args)
        finally:
            self._owner = owner

    def _enter_module(self, module: torch.nn.Module, args: Arguments) -> None:
        if self._inside is not None or not self._is_ours():
            return
        self._suspend(module)
        # This layer leaves its fused path if it has a hook of its own.
        fused = isinstance(module, torch.nn.TransformerEncoderLayer)
        frame = sys._getframe(1)  # a global hook is not given keywords, but its caller has them
        self._listener.enter(module, args, frame.f_locals.get("kwargs", {}), frame)
        self._exit_hooks = (
            (module_hooks._global_forward_hooks, module_hooks._global_forward_hooks_always_called)
            if fused
            else (module._forward_hooks, module._forward_hooks_always_called)
        )
        self._exit_hooks[0][self._key] = self._leave_module
        self._exit_hooks[1][self._key] = True
        self._call_frame = id(frame), id(frame.f_back)

    def _leave_module(self, module: torch.nn.Module, args: Arguments, result: Any) -> None:
        if torch.compiler.is_compiling() or module is not self._inside:
            return
        caller = id(sys._getframe(1))
        if caller not in self._call_frame:  # the module called itself
            return
        failed = caller == self._call_frame[1]  # only then is it called from one frame further out
        self._unhook_exit()
        self._listener.leave(result, failed=failed)
        self._resume()

    def _unhook_exit(self) -> None:
        for hooks in self._exit_hooks:
            hooks.pop(self._key, None)
        self._exit_hooks = ()

    def at_compiler_seam(self, frame: FrameType) -> None:
        if self._inside is frame:
            found = frame.f_locals
            self._listener.leave(found.get("result"), failed="result" not in found)
            self._hook_optimizers()
            self._resume()
        elif self._inside is None and "callback" in frame.f_code.co_freevars and self._is_ours():
            if "result" not in frame.f_code.co_varnames:
                raise MissingDependencyError(
                    f"PyTorch {torch.__version__} hides a compiled function's results from the "
                    "guard. Upgrade it (2.13 is tested), compile the model with "
                    "`model = torch.compile(model)`, or record with every=1."
                )
            self._suspend(frame)
            self._unhook_optimizers()
            found = frame.f_locals
            self._listener.enter(found["fn"], found["args"], found["kwargs"], frame)

    def _hook_optimizers(self) -> None:
        # As the last of the hooks, it may change their table, which a replay does.
        optimizer_hooks._global_optimizer_pre_hooks[self._key] = self._enter_update
        optimizer_hooks._global_optimizer_post_hooks[self._key] = self._leave_update
        _ZERO_GRAD.add(self, torch.optim.Optimizer)

    def _unhook_optimizers(self) -> None:
        optimizer_hooks._global_optimizer_pre_hooks.pop(self._key, None)
        optimizer_hooks._global_optimizer_post_hooks.pop(self._key, None)
        _ZERO_GRAD.remove(self)

    def before_zero_grad(self, optimizer: Any, during: ExitStack) -> None:
        if self._inside is None and self._is_ours():
            during.enter_context(self.unseen())
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
            self._listener.clear_gradients([one for one in weights if one.grad is not None])

    def _enter_update(self, optimizer: Any, args: Arguments, kwargs: Keywords) -> Any:
        if isinstance(self._inside, torch.optim.Optimizer | None) and self._is_ours():
            return None if self._inside else self._begin_update(optimizer, args, kwargs)
        if self._is_ours() or torch._C._current_graph_task_id() >= 0:
            self._listener.before_update(optimizer, nested=True)
        return None

    def _begin_update(self, optimizer: Any, args: Arguments, kwargs: Keywords) -> Any:
        self._suspend(optimizer)
        closure = kwargs.get("closure") or (args[1] if len(args) > 1 else None)
        if not callable(closure):
            self._listener.before_update(optimizer, nested=False)
            return None

        def watched_closure() -> Any:
            self._resume()
            try:
                loss = closure()
            finally:
                self._suspend(optimizer)
            self._listener.before_update(optimizer, nested=False)
            return loss

        if "closure" in kwargs:
            return args, kwargs | {"closure": watched_closure}
        return (args[0], watched_closure, *args[2:]), kwargs

    def _leave_update(self, optimizer: Any, args: Arguments, kwargs: Keywords) -> None:
        if self._inside is optimizer:
            self._listener.after_update(optimizer)
            self._resume()


def _around_compiled_code(original: Callable[[bool], Any]) -> Callable[[bool], Any]:
    def seam(value: bool) -> Any:
        for interception in _COMPILER_SEAM.users:
            interception.at_compiler_seam(sys._getframe(1))
        return original(value)

    return seam


def _in_one_call(original: Callable[..., None]) -> Callable[..., None]:
    """Left to itself, `zero_grad` comes through the mode twice for each weight."""

    def zero_grad(optimizer: Any, *args: Any, **kwargs: Any) -> None:
        with ExitStack() as during:
            # The default is looked up, since programs patch in that of PyTorch 1.
            given = (*args, *kwargs.values()) or getattr(
                original, "__wrapped__", original
            ).__defaults__
            if given == (True,):  # set_to_none
                for interception in _ZERO_GRAD.users:
                    interception.before_zero_grad(optimizer, during)
            return original(optimizer, *args, **kwargs)

    return zero_grad


# The wrapper that torch.compile returns calls this just before and after the compiled code.
_COMPILER_SEAM = SharedPatch[Interception]("set_skip_guard_eval_unsafe", _around_compiled_code)
_ZERO_GRAD = SharedPatch[Interception]("zero_grad", _in_one_call)
_GET_GRADIENT = torch.Tensor.grad.__get__  # by far the commonest, so it is let through first
_PROFILER_MARKS = {  # around each `step` and `zero_grad`
    id(torch.ops.profiler._record_function_enter_new),
    id(torch.ops.profiler._record_function_exit._RecordFunction),
}


def _take_modes() -> list[Any]:
    count = torch._C._len_torch_function_stack()
    return [torch._C._pop_torch_function_stack() for _ in range(count)][::-1]


def _put_modes(modes: list[Any]) -> None:
    for mode in modes:
        torch._C._push_on_torch_function_stack(mode)
