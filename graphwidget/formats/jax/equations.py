"""What one equation of a jaxpr says: its types, parameters, source line and inner jaxprs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphwidget.graph.tensor_type import TensorType

_CALLS = frozenset(
    [
        "jit",
        "pjit",
        "closed_call",
        "core_call",
        "remat2",
        "checkpoint",
        "custom_jvp_call",
        "custom_vjp_call",
        "custom_vjp_call_jaxpr",
    ]
)
_MAPS = ("shard_map", "xla_pmap")
_OURS = re.compile(r"[/\\]graphwidget[/\\]recorders[/\\]")
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]|^<frozen ")
_JAX = re.compile(r"[/\\]jax[/\\]_src[/\\]|[/\\](?:contextlib|functools)\.py$")


class Inner(NamedTuple):
    """A jaxpr that an equation runs."""

    label: str
    jaxpr: Any
    operands: Sequence[int]  # the equation's operand for each of its inputs
    returns: bool = True  # whether its results are the equation's


def is_jaxpr(value: object) -> bool:
    return hasattr(value, "eqns") and hasattr(opened(value)[0], "invars")


def opened(jaxpr: Any) -> tuple[Any, Sequence[Any]]:
    """An open or closed jaxpr as an open one and the values of its constants, if it has them."""
    return getattr(jaxpr, "jaxpr", jaxpr), getattr(jaxpr, "consts", ())


def tensor_type(aval: Any) -> TensorType:
    dtype, shape = getattr(aval, "dtype", None), getattr(aval, "shape", None)
    if dtype is None or shape is None:
        return TensorType(None, None)
    sizes = tuple(int(size) if isinstance(size, int | np.integer) else str(size) for size in shape)
    return TensorType("float0" if getattr(dtype, "names", None) else str(dtype), sizes)


def inlined_jaxpr(equation: Any) -> Any:
    """The jaxpr of a plain call, whose equations can stand in its place; else None."""
    if equation.primitive.name not in _CALLS:
        return None
    found = (equation.params.get(key) for key in ("jaxpr", "call_jaxpr", "fun_jaxpr"))
    jaxpr = next(filter(is_jaxpr, found), None)
    fits = jaxpr is not None and len(opened(jaxpr)[0].invars) == len(equation.invars)
    return jaxpr if fits else None


def only_call(jaxpr: Any) -> Any:
    """The jaxpr of `f`, if this one does nothing but return `jit(f)` of its inputs; else None."""
    jaxpr = opened(jaxpr)[0]
    if len(jaxpr.eqns) != 1:
        return None
    call = jaxpr.eqns[0]
    if call.invars != list(jaxpr.invars) or call.outvars != list(jaxpr.outvars):
        return None
    inner = inlined_jaxpr(call)
    return None if inner is None else opened(inner)[0]


def inner_jaxprs(equation: Any) -> list[Inner]:
    name, params, operands = equation.primitive.name, equation.params, range(len(equation.invars))
    if name == "scan":
        return [Inner("body", params["jaxpr"], operands)]
    if name == "while":
        first, second = params["cond_nconsts"], params["cond_nconsts"] + params["body_nconsts"]
        tested = [*operands[:first], *operands[second:]]
        return [
            Inner("condition", params["cond_jaxpr"], tested, returns=False),
            Inner("body", params["body_jaxpr"], operands[first:]),
        ]
    if name == "cond":
        branches = enumerate(params["branches"])
        return [Inner(f"branch_{number}", jaxpr, operands[1:]) for number, jaxpr in branches]
    if name in _MAPS:
        return [Inner("body", jaxpr, operands) for jaxpr in params.values() if is_jaxpr(jaxpr)]
    return []


def scan_counts(equation: Any) -> tuple[int, int]:
    """How many of a scan's operands are captured, and how many are carried."""
    params = equation.params
    if "num_consts" in params:
        return params["num_consts"], params["num_carry"]
    captured, carried, _ = params["ft_in"].unpack()  # as in JAX 0.12
    return len(captured), len(carried)


def input_names(equation: Any, inner: Inner) -> list[str]:
    """A body's inputs by their role: captured from outside, carried round, or sliced."""
    name = equation.primitive.name
    count = len(opened(inner.jaxpr)[0].invars)
    if name == "scan":
        captured, carried = scan_counts(equation)
        roles = ["captured"] * captured + ["carry"] * carried
        roles += ["slice"] * (count - len(roles))
    elif name == "while":
        carried = len(equation.outvars)
        roles = ["captured"] * (count - carried) + ["carry"] * carried
    else:
        roles = ["operand"] * count
    return roles


def attributes(equation: Any) -> dict[str, Any]:
    return {
        key: _plain(value)
        for key, value in equation.params.items()
        if value is not None and not (is_jaxpr(value) or key == "branches")
    }


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if type(value) in (bool, int, float, str, type(None)):
        return value
    if type(value) in (tuple, list):
        return [_plain(item) for item in value]
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    return str(value)[:1000]


def is_jax_function(jaxpr: Any) -> bool:
    """Such a jaxpr is cached with the stack of its first caller, which need not be this one."""
    where = getattr(getattr(opened(jaxpr)[0], "debug_info", None), "func_src_info", None) or ""
    return bool(_JAX.search(where))


def location(equation: Any) -> tuple[str | None, bool]:
    """The innermost line of the user's own code (True), or else of a library that is not JAX."""
    traceback, fallback = equation.source_info.traceback, None
    for frame in traceback.frames if traceback else ():
        file = frame.file_name
        if _OURS.search(file):
            break
        if _JAX.search(file):
            continue
        if not _LIBRARY.search(file):
            return f"{file}:{frame.line_num}", True
        fallback = fallback or f"{file}:{frame.line_num}"
    return fallback, False
