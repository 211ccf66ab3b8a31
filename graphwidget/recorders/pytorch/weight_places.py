"""Finds weights by their memory, since ops also meet them as `.data` and as views."""

from __future__ import annotations

from operator import attrgetter

from graphwidget.recorders.pytorch.layouts import Layout
from graphwidget.recorders.pytorch.memory import Memories, Memory
from graphwidget.recorders.pytorch.module_walk import Weight


class WeightPlaces:
    """Most steps never ask where in its memory a weight lies, so that is found only then."""

    def __init__(self, memories: Memories) -> None:
        self._finder = memories
        self.memories: set[Memory] = set()
        self._ungrouped: list[tuple[list[Memory], list[Weight]]] = []
        self._grouped: dict[Memory, list[Weight]] = {}
        self._placed: dict[Memory, dict[Layout, Weight]] = {}

    def add(self, weights: list[Weight]) -> None:
        memories = self._finder.holding(list(map(attrgetter("tensor"), weights)))
        for memory, weight in zip(memories, weights, strict=True):
            memory.parameter = weight.trained
        self._ungrouped.append((memories, weights))
        self.memories.update(memories)

    def within(self, memory: Memory) -> dict[Layout, Weight]:
        if memory not in self.memories:
            return {}
        for memories, weights in self._ungrouped:
            for held, weight in zip(memories, weights, strict=True):
                self._grouped.setdefault(held, []).append(weight)
        self._ungrouped.clear()
        placed, elsewhere = self._placed.setdefault(memory, {}), []
        for weight in self._grouped[memory]:
            held, layout = self._finder.find(weight.tensor)
            if held is memory:
                placed.setdefault(layout, weight)
            else:  # FSDP moves a weight between two memories.
                elsewhere.append(weight)
        self._grouped[memory] = elsewhere
        return placed
