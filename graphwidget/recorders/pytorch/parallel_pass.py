"""Runs a pass over much memory on PyTorch's own OpenMP threads.

Those spin between ops, so threads of ours would wait for a core, and be slower than one.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from graphwidget.recorders.pytorch import fused_pass

LEAST_SHARED = 2 * fused_pass.LEAST_PIECE
_STATUS, _FORKED_FLAG = Path("/proc/self/stat"), 0x40  # Linux's PF_FORKNOEXEC


def _is_forked() -> bool:
    flags = _STATUS.read_bytes().rpartition(b")")[2].split()[6] if _STATUS.exists() else 0
    return bool(int(flags) & _FORKED_FLAG)


# A forked child would wait for ever for its parent's threads. It may be the first to import this.
_PROCESS_WITH_THREADS = None if _is_forked() else os.getpid()


@cache
def _on_each_thread(compiled: Callable[[], tuple[Any, Any]]) -> Callable[..., Any] | None:
    """None where PyTorch is built without OpenMP, or with Microsoft's."""
    library = ctypes.CDLL(torch._C.__file__)
    if not all(hasattr(library, name) for name in fused_pass.TEAM):
        return None
    leader, worker = compiled()
    functions = [ctypes.cast(library[name], ctypes.c_void_p) for name in fused_pass.TEAM]
    team = (ctypes.c_void_p * 4)(*functions, worker.address)
    shared = partial(leader, ctypes.addressof(team))
    vars(shared)["team"] = team  # keeps it alive
    return shared


def with_team(compiled: Callable[[], tuple[Any, Any]]) -> Callable[..., Any] | None:
    """One of `fused_pass`'s parallel functions, given its team. None if there can be no team."""
    return _on_each_thread(compiled) if os.getpid() == _PROCESS_WITH_THREADS else None
