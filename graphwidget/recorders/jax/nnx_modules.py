"""Flax NNX objects among a call's arguments: their state, and a named scope for each module."""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import jax

# An attribute of a module's traced copy, so that it survives nnx.jit and nnx.grad copying that.
_PATH = "_graphwidget_path"


def is_nnx(value: object) -> bool:
    nnx = sys.modules.get("flax.nnx")
    if nnx is None:
        return False
    return isinstance(value, getattr(nnx, "Pytree", None) or nnx.Object)


def split(objects: Sequence[Any]) -> tuple[Any, Any]:
    """Their structure, and their state as a pytree of arrays. Shared parts stay shared."""
    structure, state = sys.modules["flax.nnx"].split(list(objects))
    return structure, state


def merge(structure: Any, state: Any) -> list[Any]:
    return list(sys.modules["flax.nnx"].merge(structure, state))


def update(objects: Sequence[Any], state: Any) -> None:
    sys.modules["flax.nnx"].update(list(objects), state)


def _scope_path(keys: Sequence[object]) -> str:
    return "".join(f".{key}" if isinstance(key, int) else f"/{key}" for key in keys).lstrip("./")


@contextmanager
def module_scopes(objects: Sequence[Any]) -> Iterator[None]:
    """NNX names no scopes, so each module's `__call__` opens one meanwhile. Pass only copies."""
    nnx = sys.modules["flax.nnx"]
    open_paths, thread = [""], threading.get_ident()
    originals: dict[Any, Callable[..., Any]] = {}
    for root in objects:
        for keys, module in nnx.iter_graph(root):
            if isinstance(module, nnx.Module) and callable(module) and _PATH not in vars(module):
                object.__setattr__(module, _PATH, _scope_path(keys))
                owner = next(kind for kind in type(module).__mro__ if "__call__" in vars(kind))
                originals[owner] = vars(owner)["__call__"]

    def scoped(call: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(call)
        def call_in_scope(module: Any, *args: Any, **kwargs: Any) -> Any:
            path = vars(module).get(_PATH)
            if not path or path == open_paths[-1] or threading.get_ident() != thread:
                return call(module, *args, **kwargs)
            segment = path.removeprefix(f"{open_paths[-1]}/")
            open_paths.append(path)
            try:
                with jax.named_scope(segment):
                    return call(module, *args, **kwargs)
            finally:
                open_paths.pop()

        return call_in_scope

    try:
        for owner, call in originals.items():
            owner.__call__ = scoped(call)
        yield
    finally:
        for owner, call in originals.items():
            owner.__call__ = call
