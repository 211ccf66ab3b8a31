"""Reads module paths out of weight names, such as `encoder.layer.0.dense.bias`."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cached_property
from itertools import pairwise

import numpy as np

from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.grouping.lineup import Lineup
from graphwidget.graph.grouping.siblings import Siblings

_SEGMENT = re.compile(r"[^./]+(?:\.\d+(?![^./]))*")  # An index stays with its container.


class WeightHints:
    def __init__(self, columns: Columns, siblings: Siblings, lineup: Lineup) -> None:
        self._columns, self._siblings, self._lineup = columns, siblings, lineup

    @cached_property
    def _hints(self) -> tuple[list[int], list[tuple[str, ...]]]:
        """The places in the lineup of the ops that have a named weight to themselves; its path."""
        columns, siblings = self._columns, self._siblings
        place = np.full(len(siblings.items), -1)
        place[self._lineup.members] = np.arange(len(self._lineup))
        users = np.bincount(siblings.sources, minlength=len(place))
        edges = np.flatnonzero((siblings.is_stored & (users == 1))[siblings.sources])
        edges = edges[columns.kind[siblings.items[siblings.sources[edges]]] == Kind.PARAMETER]
        nodes = siblings.items[siblings.sources[edges]].tolist()
        own = columns.hierarchy.names[siblings.scope]
        paths: dict[int, tuple[str, ...]] = {}
        for node, user in zip(nodes, place[siblings.targets[edges]].tolist(), strict=True):
            name = columns.names[node][len(own) :]
            if "." in name and (path := tuple(_SEGMENT.findall(name)[:-1])):
                paths.setdefault(user, path)
        places = sorted(paths)
        return places, [paths[user] for user in places]

    def _within(self, start: int, end: int) -> tuple[list[int], list[tuple[str, ...]]]:
        places, paths = self._hints
        first, last = bisect_left(places, start), bisect_left(places, end)
        return places[first:last], paths[first:last]

    def module(self, start: int, end: int) -> tuple[str, ...]:
        """The path that all weights of a stretch share."""
        _, paths = self._within(start, end)
        if not paths:
            return ()
        low, high = min(paths), max(paths)
        shared = (i for i, (a, b) in enumerate(zip(low, high, strict=False)) if a != b)
        return low[: next(shared, len(low))]

    def cuts(self, start: int, end: int, most: int) -> list[int]:
        """Where one module ends and the next begins; none if that happens over `most` times."""
        places, paths = self._within(start, end)
        depth = len(self.module(start, end)) + 1
        changes = [
            (before, after)
            for (before, old), (after, new) in pairwise(zip(places, paths, strict=True))
            if old[:depth] != new[:depth]
        ]
        if len(changes) > most:
            return []
        return [self._lineup.best_cut(before + 1, after, after) for before, after in changes]
