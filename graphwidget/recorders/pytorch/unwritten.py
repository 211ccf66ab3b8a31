"""Memory that an earlier step allocated and has not filled, such as a cache made by `empty`."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

from graphwidget.recorders.pytorch.layouts import LayoutKey
from graphwidget.recorders.pytorch.memory import Memory


class _Remainder(NamedTuple):
    holder: weakref.ref[Any]
    size: int  # bytes, of the whole
    written: dict[LayoutKey, int]  # bytes, so that a place written twice counts once


class Unwritten:
    def __init__(self) -> None:
        self.allocated: list[Memory] = []  # in the step under way
        self.known: dict[int, _Remainder] = {}  # by the id of the holder

    def __contains__(self, memory: Memory) -> bool:
        if memory.parameter:
            return False
        found = self.known.get(id(holder := memory.holder()))
        return found is not None and found.holder() is holder

    def end_step(self, alive: dict[int, Memory]) -> None:
        known = {key: one for key, one in self.known.items() if one.holder() is not None}
        for memory in self.allocated:
            if (holder := memory.holder()) is not None and memory.origin is not None:
                known[id(holder)] = _Remainder(memory.holder, memory.origin[0].end, {})
        self.allocated, self.known = [], known
        for key in known.keys() & alive.keys():
            found = known[key]
            for layout, _ in alive[key].writes:
                found.written[layout.key] = layout.count * layout.dtype.itemsize
            if sum(found.written.values()) >= found.size:
                del known[key]
