"""Runs compiled code eagerly while a step is observed, since a compiled kernel hides its ops."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterable
from contextlib import ExitStack
from itertools import repeat
from operator import attrgetter, contains
from typing import Any

import torch

from graphwidget.recorders.pytorch.patches import SharedSetting

NOTE = (
    "Code compiled with torch.compile ran eagerly while it was recorded, so its results may "
    "differ from the compiled ones in the last digits, and its dropout draws other numbers."
)
_STANCE = SharedSetting(
    lambda: torch._dynamo.eval_frame._stance,
    lambda stance: torch._dynamo.eval_frame._set_stance(stance),
)


def run_eagerly(user: object, cleanup: ExitStack) -> None:
    """Until `resume`."""
    if "torch._dynamo" not in sys.modules:
        return
    _STANCE.add(user)
    torch.compiler.set_stance("force_eager")
    # Our hooks expect the extra call that this warns of.
    warnings.filterwarnings("ignore", r"Using `torch\.compile\(module\)` when there are global")
    added = warnings.filters[0]

    def remove_filter() -> None:
        filters: Any = warnings.filters
        if added in filters:
            filters.remove(added)

    cleanup.callback(remove_filter)


def resume(user: object) -> None:
    """It can be repeated after an interrupt, which a callback of `cleanup` cannot."""
    _STANCE.remove(user)


def is_compiled(module: torch.nn.Module) -> bool:
    wrapper = getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", ())
    return isinstance(module, wrapper) or module._compiled_call_impl is not None


def maybe_compiled(modules: Iterable[torch.nn.Module]) -> list[torch.nn.Module]:
    """All of them, or none where a quick look shows that none is compiled."""
    modules = list(modules)
    wrapper = getattr(sys.modules.get("torch._dynamo.eval_frame"), "OptimizedModule", ())
    if (
        any(issubclass(kind, wrapper) for kind in set(map(type, modules)))
        or any(map(attrgetter("_compiled_call_impl"), modules))
        or any(map(contains, map(vars, modules), repeat("forward")))
    ):
        return modules
    return []


def any_compiled(source: Any, modules: Iterable[torch.nn.Module]) -> bool:
    frames = sys.modules.get("torch._dynamo.eval_frame")
    if frames is None:
        return False
    functions = [source]
    for module in modules:
        if is_compiled(module):
            return True
        functions.append(vars(module).get("forward"))
    if any("_torchdynamo_orig_callable" in getattr(one, "__dict__", ()) for one in functions):
        return True
    # The user may hold on to the module that they once gave to torch.compile.
    code = getattr(getattr(source, "forward", source), "__code__", None)
    return code is not None and bool(frames._debug_get_cache_entry_list(code))
