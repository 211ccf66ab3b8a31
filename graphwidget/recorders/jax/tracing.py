"""Traces one call. Arrays anywhere in its arguments become inputs; all else is passed as it is."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import jax
import numpy as np
from jax import tree_util

from graphwidget.devices.op_names import argument_path
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.naming import join
from graphwidget.recorders.jax import nnx_modules

_NEEDS_VALUES = (
    jax.errors.ConcretizationTypeError,
    jax.errors.TracerArrayConversionError,
    jax.errors.TracerIntegerConversionError,
    jax.errors.NonConcreteBooleanIndexError,
)


def _is_array(value: object) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.kind not in "OSUTMm"
    return isinstance(value, jax.Array)


def function_of(source: Any) -> Callable[..., Any]:
    """A Linen module that holds no variables is run through `apply`."""
    if _is_linen(source) and source.scope is None:
        source = source.apply
    if not callable(source) or isinstance(source, jax.stages.Compiled):
        raise InvalidArgumentError(
            f"Cannot record a {type(source).__name__}. Give the function itself, or open this "
            "without values: gw.show(gw.load(...))."
        )
    function: Callable[..., Any] = source
    return function


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if owner is not None and not inspect.ismodule(owner):
        return type(owner).__name__
    function = getattr(function, "func", function)
    return str(getattr(function, "__name__", type(function).__name__))


def _is_linen(value: object) -> bool:
    linen = sys.modules.get("flax.linen")
    return linen is not None and isinstance(value, linen.Module)


def _argument_names(function: Any, count: int) -> list[str]:
    module: Any = getattr(function, "__self__", None)
    if _is_linen(module) and function.__name__ == "apply":  # it passes the rest to `__call__`
        return ["variables", *_argument_names(module.__call__, count - 1)]
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}.{n}" for n in range(count - len(names)))]


class _Arrays:
    """A pytree taken apart into its arrays and the rest."""

    def __init__(self, tree: Any, is_leaf: Callable[[Any], bool] | None = None) -> None:
        keyed, self._structure = tree_util.tree_flatten_with_path(tree, is_leaf)
        self.leaves = [leaf for _, leaf in keyed]
        self.keys = [keys for keys, _ in keyed]
        self.positions = [n for n, leaf in enumerate(self.leaves) if _is_array(leaf)]

    def take(self) -> list[Any]:
        """Hands the arrays over, so that no tracer outlives its trace here."""
        arrays = [self.leaves[n] for n in self.positions]
        for position in self.positions:
            self.leaves[position] = None
        return arrays

    def rebuilt(self, arrays: Sequence[Any], others: Mapping[int, Any] | None = None) -> Any:
        given = {**dict(zip(self.positions, arrays, strict=True)), **(others or {})}
        leaves = [given.get(n, leaf) for n, leaf in enumerate(self.leaves)]
        return tree_util.tree_unflatten(self._structure, leaves)


class TracedCall:
    """`jaxpr` takes `inputs`; `finish` turns its outputs into the function's result."""

    def __init__(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        # A callable pytree, such as an Equinox or NNX module, brings its weights along.
        self._call = call = _Arrays((function, args, kwargs), nnx_modules.is_nnx)
        if any(isinstance(leaf, jax.ShapeDtypeStruct) for leaf in call.leaves):
            raise InvalidArgumentError(
                "A ShapeDtypeStruct has no values to record. For the graph alone, use "
                "gw.load(jax.make_jaxpr(f)(*args))."
            )
        names = _argument_names(function, len(args))
        paths = [self._path(keys, names) for keys in call.keys]
        self.input_paths = [paths[n] or "model" for n in call.positions]
        self.inputs = call.take()
        self._objects = {n: leaf for n, leaf in enumerate(call.leaves) if nnx_modules.is_nnx(leaf)}
        if self._objects:
            self._structure, state = nnx_modules.split(list(self._objects.values()))
            self._state = _Arrays(state)
            roots = [paths[n] for n in self._objects]
            for keys in (self._state.keys[n] for n in self._state.positions):
                inside = argument_path(tree_util.keystr(keys[1:])).removesuffix("/value")
                self.input_paths.append(join(roots[keys[0].key], inside))
            self.inputs += self._state.take()
        try:
            self.jaxpr = self._trace()
        except _NEEDS_VALUES as error:
            raise InvalidArgumentError(
                f"{name_of(function)} reads an array's value in Python, so JAX cannot trace it. "
                "Use jax.lax.cond or jnp.where there, or pass that value as a Python number. "
                f"JAX says: {str(error).partition(chr(10))[0]}"
            ) from error

    @staticmethod
    def _path(keys: Sequence[Any], names: Sequence[str]) -> str:
        part = keys[0].idx
        if part == 0:
            return argument_path(tree_util.keystr(keys[1:]))
        name = names[keys[1].idx] if part == 1 else keys[1].key
        inside = tree_util.keystr(keys[2:])
        return argument_path(f"[{name!r}]{inside}")

    def _trace(self) -> Any:
        if self._objects:
            try:
                return jax.make_jaxpr(lambda *arrays: self._run(arrays, scoped=True))(*self.inputs)
            except (ValueError, TypeError):  # it may compare a marked module with an unmarked one
                pass
        return jax.make_jaxpr(lambda *arrays: self._run(arrays, scoped=False))(*self.inputs)

    def _run(self, arrays: Sequence[Any], *, scoped: bool) -> list[Any]:
        count, copies = len(self._call.positions), []
        if self._objects:
            copies = nnx_modules.merge(self._structure, self._state.rebuilt(arrays[count:]))
        others = dict(zip(self._objects, copies, strict=True))
        function, args, kwargs = self._call.rebuilt(arrays[:count], others)
        with nnx_modules.module_scopes(copies) if scoped else nullcontext():
            self._result = _Arrays(function(*args, **kwargs))
        self._new_state = _Arrays(nnx_modules.split(copies)[1] if copies else None)
        return [*self._result.take(), *self._new_state.take()]

    @property
    def result_count(self) -> int:
        """How many of the jaxpr's outputs the function returned. The rest are NNX state."""
        return len(self._result.positions)

    def finish(self, outputs: Sequence[Any]) -> Any:
        if self._objects:
            state = self._new_state.rebuilt(outputs[self.result_count :])
            nnx_modules.update(list(self._objects.values()), state)
        return self._result.rebuilt(outputs[: self.result_count])
