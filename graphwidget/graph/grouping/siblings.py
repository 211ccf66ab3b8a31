"""A scope's children as a small graph of their own."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from graphwidget.graph.adjacency import Adjacency, Ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.grouping.ancestry import Ancestry
from graphwidget.graph.grouping.hashing import Hashes
from graphwidget.graph.grouping.node_tokens import Mask, node_tokens
from graphwidget.graph.grouping.signatures import scope_signatures


@dataclass(frozen=True, eq=False)
class Siblings:
    """Children in the file's order. An item is a node's id, or the node count plus a scope's."""

    scope: int
    items: Ints
    token: Hashes
    is_scope: Mask
    size: Ints  # in nodes
    minor: Mask
    reads_matrix: Mask
    is_stored: Mask  # a weight or constant, which is drawn inside its readers
    is_input: Mask
    sources: Ints  # edges, as positions in `items`
    targets: Ints


def siblings_of(columns: Columns, scopes: Ints) -> Iterator[Siblings]:
    hierarchy, tokens, count = columns.hierarchy, node_tokens(columns), len(columns)
    opened = hierarchy.owner[hierarchy.owner >= 0]
    wanted = np.zeros(len(hierarchy) + 1, dtype=bool)  # The last stands for the root's parent.
    wanted[scopes] = True
    parents = np.concatenate([hierarchy.node_scope, hierarchy.parent])
    parents[opened] = -1  # Such an op moves with the scope that it opens into.
    items = np.flatnonzero(wanted[parents])

    nested = bool(len(items)) and items[-1] >= count
    signatures = scope_signatures(columns, hierarchy) if nested else np.empty(0, dtype=np.uint64)
    token = np.concatenate([tokens.token, signatures])
    ids = np.arange(count)
    # Readers list weights first, so a scope is placed by its first node that computes.
    firsts = hierarchy.roll_up(np.where(tokens.minor, ids + count, ids), np.minimum, 2 * count)
    rank = np.concatenate([ids, firsts % max(count, 1)])
    sizes = hierarchy.roll_up_scopes(np.bincount(hierarchy.home, minlength=len(hierarchy)), np.add)
    items = items[np.argsort(rank[items], kind="stable")]
    by_scope = Adjacency.from_pairs(parents[items], items, len(hierarchy))
    position = np.full(len(parents), -1)
    position[by_scope.values] = np.arange(len(items)) - by_scope.offsets[by_scope.rows()]

    holders, sources, targets = _lift_edges(columns, wanted)
    sources, targets = position[sources], position[targets]
    kept = np.flatnonzero((sources >= 0) & (targets >= 0) & (sources != targets))
    edges_by_scope = Adjacency.from_pairs(holders[kept], kept, len(hierarchy))

    for scope in scopes.tolist():
        own, edges = _row(by_scope, scope), _row(edges_by_scope, scope)
        is_scope = own >= count
        nodes = np.where(is_scope, 0, own)
        is_source = ~is_scope
        is_source[targets[edges]] = False
        yield Siblings(
            scope=scope,
            items=own,
            token=token[own],
            is_scope=is_scope,
            size=np.where(is_scope, sizes[np.maximum(own - count, 0)], 1),
            minor=tokens.minor[nodes] & ~is_scope,
            reads_matrix=tokens.reads_matrix[nodes] & ~is_scope,
            is_stored=tokens.stored[nodes] & is_source,
            is_input=(columns.kind[nodes] == Kind.INPUT) & is_source,
            sources=sources[edges],
            targets=targets[edges],
        )


def _row(table: Adjacency, row: int) -> Ints:
    return table.values[table.offsets[row] : table.offsets[row + 1]]


def _lift_edges(columns: Columns, wanted: Mask) -> tuple[Ints, Ints, Ints]:
    """(scope, item, item) for each edge between two children of a wanted scope."""
    hierarchy = columns.hierarchy
    ancestry, home = Ancestry(hierarchy.parent, hierarchy.depth), hierarchy.home
    sources, targets = columns.flow_edges
    holders = ancestry.common(home[sources], home[targets])
    kept = np.flatnonzero(wanted[holders])
    holders = holders[kept]

    def lift(nodes: Ints) -> Ints:
        deeper = np.flatnonzero(home[nodes] != holders)
        children = ancestry.at_depth(home[nodes[deeper]], hierarchy.depth[holders[deeper]] + 1)
        nodes[deeper] = children + len(columns)
        return nodes

    return holders, lift(sources[kept]), lift(targets[kept])
