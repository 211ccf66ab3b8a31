"""The drawn children of a scope, in a row that can be cut into groups."""

from __future__ import annotations

from dataclasses import dataclass, fields

import numpy as np

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.grouping.hashing import Hashes
from graphwidget.graph.grouping.node_tokens import Mask
from graphwidget.graph.grouping.ordering import live_counts
from graphwidget.graph.grouping.siblings import Siblings


@dataclass(frozen=True, eq=False)
class Lineup:
    """Cut i lies just before item i."""

    members: Ints  # positions among the siblings
    token: Hashes
    is_scope: Mask
    size: Ints
    minor: Mask
    reads_matrix: Mask
    cost: Ints  # how many items have an edge across each cut

    @classmethod
    def of(
        cls, siblings: Siblings, drawn: Ints, order: Ints, sources: Ints, targets: Ints
    ) -> Lineup:
        """`order` and the edges are positions in `drawn`."""
        members = drawn[order]
        return cls(
            members=members,
            token=siblings.token[members],
            is_scope=siblings.is_scope[members],
            size=siblings.size[members],
            minor=siblings.minor[members],
            reads_matrix=siblings.reads_matrix[members],
            cost=live_counts(order, sources, targets)[:-1],
        )

    def __len__(self) -> int:
        return len(self.members)

    def stretch(self, start: int, end: int) -> Lineup:
        return Lineup(*(getattr(self, field.name)[start:end] for field in fields(self)))

    def best_cut(self, first: int, last: int, near: int) -> int:
        """The cheapest cut in a range; of those, one before a matrix, then the nearest."""
        cuts = np.arange(first, last + 1)
        ranking = np.lexsort((abs(cuts - near), ~self.reads_matrix[cuts], self.cost[cuts]))
        return int(cuts[ranking[0]])
