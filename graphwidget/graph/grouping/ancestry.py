"""Ancestors of many scopes at once, in a number of steps logarithmic in the depth."""

from __future__ import annotations

import numpy as np

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.hierarchy import ROOT


class Ancestry:
    def __init__(self, parent: Ints, depth: Ints) -> None:
        self.depth = depth
        self._jumps = [np.maximum(parent, ROOT)]  # 1, 2, 4, ... levels up
        while 1 << len(self._jumps) <= depth.max():
            self._jumps.append(self._jumps[-1][self._jumps[-1]])

    def at_depth(self, scopes: Ints, depth: Ints) -> Ints:
        """Each scope's ancestor at the given depth, which is at most its own."""
        steps = self.depth[scopes] - depth
        for bit, jump in enumerate(self._jumps):
            scopes = np.where(steps & (1 << bit), jump[scopes], scopes)
        return scopes

    def common(self, first: Ints, second: Ints) -> Ints:
        """The innermost scope that holds both."""
        common = first.copy()
        apart = np.flatnonzero(first != second)
        first, second = first[apart], second[apart]
        depth = np.minimum(self.depth[first], self.depth[second])
        first, second = self.at_depth(first, depth), self.at_depth(second, depth)
        for jump in reversed(self._jumps):
            above_first, above_second = jump[first], jump[second]
            differ = above_first != above_second
            first = np.where(differ, above_first, first)
            second = np.where(differ, above_second, second)
        common[apart] = np.where(first == second, first, self._jumps[0][first])
        return common
