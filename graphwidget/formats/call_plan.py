"""Decides which calls open, before any function is copied under its callers."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from graphwidget.graph import limits

MAX_COPIED_NODES = 1_000_000
_BODY_COST = 3  # a body takes about as long to add as this many nodes

Function = TypeVar("Function", bound=Hashable)


def copy_size(*, nodes: int, tensors: int, operands: int, characters: int) -> int:
    """What one copy of a function costs, in nodes. `characters` are those of its names."""
    return max(nodes, tensors, characters // 256) + operands // 4


def check_copied(size: int) -> None:
    limits.check_limit("The number of nodes copied to open functions", size, MAX_COPIED_NODES)


def recursive_calls(
    roots: Iterable[Function],
    callees: Callable[[Function], Iterable[Function]],
    size: Callable[[Function], int],
) -> set[tuple[Function, Function]]:
    """The (caller, callee) pairs to leave closed so that opening all others ends.

    `callees` yields a function once per call. Raises LimitError if the copies would be too many.
    """
    roots = list(roots)
    recursive: set[tuple[Function, Function]] = set()
    opened: dict[Function, int] = {}  # a function's size with its calls opened
    active: dict[Function, list[Function]] = {}
    pending = [(root, False) for root in reversed(roots)]
    distinct = 0
    while pending:
        function, leaving = pending.pop()
        if leaving:
            own = size(function) + _BODY_COST
            distinct += own
            opened[function] = min(own + sum(opened[c] for c in active.pop(function)), 2**63)
        elif function not in opened:
            calls = active[function] = []
            for callee in callees(function):
                if callee in active:
                    recursive.add((function, callee))
                else:
                    calls.append(callee)
            pending.append((function, True))
            pending.extend((callee, False) for callee in reversed(calls))
    check_copied(sum(opened[root] for root in roots) - distinct)
    return recursive
