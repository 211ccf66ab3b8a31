"""Cleans up after a `with` block even if an interrupt keeps its `__exit__` from running."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any


class GuardedExit:
    """An `__exit__` that calls `abandon` once the `with` statement has let go of it.

    Python can raise KeyboardInterrupt before a function's first line, where no `try` helps. But
    `with` looks `__exit__` up before it enters, and drops it however the block is left.
    """

    def __init__(self, leave: Callable[..., bool], abandon: Callable[[Any], None]) -> None:
        self._leave, self._abandon = leave, abandon

    def __get__(self, owner: Any, kind: type | None = None) -> Callable[..., bool]:
        if owner is None:
            return self._leave
        bound = partial(self._leave, owner)
        if not owner.entered:
            weakref.finalize(bound, self._abandon, owner).atexit = False
        return bound
