"""Finds weights by their memory, since ops also meet them as `.data` and as views."""

from __future__ import annotations

from operator import attrgetter

from graphwidget.recorders.pytorch.layouts import Layout, LayoutKey
from graphwidget.recorders.pytorch.memory import Memories, Memory
from graphwidget.recorders.pytorch.module_walk import Weight


class WeightPlaces:
    """Most steps never ask, so the places are noted at once and sorted only then."""

    def __init__(self, memories: Memories) -> None:
        self._finder = memories
        self.memories: set[Memory] = set()
        self._unsorted: list[tuple[list[Memory], list[LayoutKey], list[Weight]]] = []
        self._sorted: dict[Memory, dict[Layout, Weight]] = {}

    def add(self, weights: list[Weight]) -> None:
        tensors = list(map(attrgetter("tensor"), weights))
        memories = self._finder.holding(tensors)
        for memory, weight in zip(memories, weights, strict=True):
            memory.parameter = weight.trained
        self._unsorted.append((memories, self._finder.layout_keys(tensors), weights))
        self.memories.update(memories)

    def within(self, memory: Memory) -> dict[Layout, Weight]:
        if memory not in self.memories:
            return {}
        for columns in self._unsorted:
            for held, key, weight in zip(*columns, strict=True):
                self._sorted.setdefault(held, {}).setdefault(self._finder.layouts[key], weight)
        self._unsorted.clear()
        return self._sorted[memory]
