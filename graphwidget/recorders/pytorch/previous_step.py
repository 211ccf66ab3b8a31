"""What one step leaves in memory for the next: weights, optimizer state, hidden state."""

from __future__ import annotations

from operator import attrgetter
from typing import Any

from graphwidget.recorders.pytorch.layouts import Layout, Layouts
from graphwidget.recorders.pytorch.memory import Memory, Views, Writes, since
from graphwidget.recorders.pytorch.op_log import OpLog, Output
from graphwidget.recorders.pytorch.unwritten import Unwritten

_MOST_WRITES = 64  # since a view was last seen; a buffer filled row by row has thousands of both
_CONTENTS = attrgetter("holder", "views", "writes")


class PreviousStep:
    def __init__(self) -> None:
        # These two outlast the steps that are not recorded.
        self.unwritten = Unwritten()
        self.freed: list[object] = []  # weak references to storages, as they die
        self.clear()

    def clear(self) -> None:
        self._left: dict[int, tuple[Any, Views, Writes]] = {}  # by the id of the holder
        self._outputs: list[Output] = []
        self._first_outputs: list[int] = []
        self._names: list[str] = []
        self._layouts = Layouts()

    def name_of(self, memory: Memory, layout: Layout, unless: str | None) -> str | None:
        """The tensor that was last in this place, unless it was the node `unless`."""
        holder = memory.holder()
        if (left := self._left.get(id(holder))) is None:
            return None
        reference, views, writes = left
        # The template may have started a new table of layouts.
        view = views.get(layout) or views.get(self._layouts.get(layout.key))
        if view is None or reference() is not holder:
            return None
        version, seen, layout = view
        if seen < len(writes):
            if len(writes) - seen > _MOST_WRITES:
                return None
            version, written = since(version, writes[seen:], layout)
            if version < 0 or written:
                return None
        node = self._outputs[version].node
        name, slot = self._names[node], version - self._first_outputs[node]
        return None if name == unless and not slot else f"{name}:{slot}"

    def remember(
        self, log: OpLog, names: list[str], alive: dict[int, Memory], layouts: Layouts
    ) -> None:
        self.clear()
        self.unwritten.end_step(alive)
        self._outputs, self._first_outputs = log.outputs, log.first_outputs
        self._names, self._layouts = names, layouts
        self._left = dict(zip(alive, map(_CONTENTS, alive.values()), strict=True))
