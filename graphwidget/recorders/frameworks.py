"""Which framework's recorder a source needs. No framework is imported to find out."""

from __future__ import annotations

import dataclasses
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from importlib import import_module
from types import ModuleType
from typing import Any

from graphwidget.formats.registry import known_formats
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph
from graphwidget.recorders.call_guard import CallGuard
from graphwidget.recorders.contract import Guard, Plan, Recorder
from graphwidget.runs.note import Note

StateNote = Callable[[Iterable[Any], list[Note]], Note | None]

_BY_PACKAGE = {"torch": "pytorch", "jax": "jax", "jaxlib": "jax", "flax": "jax", "equinox": "jax"}
_SEARCHED_OBJECTS = 10_000


def is_torch_module(source: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def _own_framework(item: object) -> str | None:
    homes = [kind.__module__ for kind in type(item).__mro__]
    if callable(item):
        homes.append(getattr(item, "__module__", None) or "")
    packages = (str(home).partition(".")[0] for home in homes)
    return next((_BY_PACKAGE[package] for package in packages if package in _BY_PACKAGE), None)


def _framework_within(root: object) -> str | None:
    """That of the first tensor or module in nested containers."""
    pending = [root]
    for item in pending:
        if found := _own_framework(item):
            return found
        if len(pending) > _SEARCHED_OBJECTS:
            continue
        if isinstance(item, Mapping):
            pending += item.values()
        elif isinstance(item, list | tuple):
            pending += item
        elif dataclasses.is_dataclass(item) and not isinstance(item, type):
            pending += [getattr(item, field.name, None) for field in dataclasses.fields(item)]
    return None


def mentioned_by(function: Any) -> list[object]:
    """What a function is bound to, wraps, closes over or names."""
    found = [getattr(function, key, None) for key in ("__self__", "func", "args", "__wrapped__")]
    for cell in getattr(function, "__closure__", None) or ():
        try:
            found.append(cell.cell_contents)
        except ValueError:  # not assigned yet
            continue
    if code := getattr(function, "__code__", None):
        found += [function.__globals__.get(name) for name in code.co_names]
    return found


def framework_of(source: Any, arguments: object = None) -> str | None:
    """A subpackage's name, or None for a function that only its arguments will tell."""
    if isinstance(source, str | bytes | os.PathLike | Graph) or _is_onnx(source):
        return "onnx_runtime"
    if not (callable(source) or _own_framework(source)):
        raise InvalidArgumentError(
            f"Cannot run this {type(source).__name__}. Give a PyTorch module or function, a JAX "
            "function, or an ONNX model (its path, bytes, ModelProto or Graph)."
        )
    if found := _own_framework(source) or _framework_within(arguments):
        return found
    mentioned = mentioned_by(source)
    modules = {m.__name__.partition(".")[0] for m in mentioned if isinstance(m, ModuleType)}
    named = {_BY_PACKAGE[name] for name in modules if name in _BY_PACKAGE}
    if found := _framework_within(mentioned) or (named.pop() if len(named) == 1 else None):
        return found
    loaded = {_BY_PACKAGE[name] for name in ("torch", "jax") if name in sys.modules}
    if len(loaded) == 1:
        return loaded.pop()
    if loaded:
        # PyTorch's tensors would have shown, and JAX functions also take NumPy arrays.
        return None if arguments is None else "jax"
    raise InvalidArgumentError(
        f"Cannot record {source!r}: it is a function, but neither PyTorch nor JAX is imported."
    )


def _is_onnx(source: object) -> bool:
    if type(source).__module__.startswith("onnxruntime"):
        return True
    runnable = (entry.accepts for entry in known_formats() if entry.facts.runnable)
    return any(accepts and accepts(source) for accepts in runnable)


def make_recorder(framework: str, source: Any, plan: Plan) -> Recorder:
    recorder: Recorder = import_module(f"{__package__}.{framework}").make_recorder(source, plan)
    return recorder


def make_guard(
    framework: str, source: Any, plan: Plan, recorder: Recorder, before_update: Callable[[], None]
) -> Guard:
    guard: Guard
    if framework == "pytorch":
        home = import_module(f"{__package__}.pytorch.guard.guard")
        guard = home.TorchGuard(source, plan, before_update)
    elif framework == "jax":
        guard = import_module(f"{__package__}.jax.guard").JaxGuard(source, recorder)
    else:
        guard = CallGuard(recorder)
    return guard


def unrecorded_ops() -> AbstractContextManager[Any]:
    """Takes PyTorch's recorder off for a while."""
    observer = import_module("graphwidget.recorders.pytorch.observer")
    without: AbstractContextManager[Any] = observer.paused()
    return without


def state_check(source: Any) -> StateNote:
    """Later, given the optimizers, it notes what has gone bad in a PyTorch source since now."""
    check = import_module(f"{__package__}.pytorch.spoiled_state").StateCheck(source)
    note: StateNote = check.note
    return note


def process_count() -> int:
    """How many processes `torch.distributed` has joined."""
    distributed = sys.modules.get("torch.distributed")
    if distributed and distributed.is_available() and distributed.is_initialized():
        return int(distributed.get_world_size())
    return 1


def process_rank() -> int:
    return int(sys.modules["torch.distributed"].get_rank()) if process_count() > 1 else 0
