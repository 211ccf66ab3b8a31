"""Hashes that are equal for scopes of the same structure."""

from __future__ import annotations

import numpy as np

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.grouping.ancestry import Ancestry
from graphwidget.graph.grouping.hashing import ODD, Hashes, mix, sum_by
from graphwidget.graph.grouping.node_tokens import Mask, node_tokens
from graphwidget.graph.hierarchy import Hierarchy

_INDEX_BITS = 24
_TOKEN_BITS = 16


def scope_signatures(columns: Columns, hierarchy: Hierarchy) -> Hashes:
    """A hash per scope of its ops, their nesting and wiring, and the types of their weights.

    Names, attributes, minor nodes (see NodeTokens) and edges across the border are left out.
    """
    tokens = node_tokens(columns)
    nodes = np.flatnonzero(~tokens.minor)
    homes = hierarchy.home[nodes]
    first = np.full(len(hierarchy), len(columns))
    np.minimum.at(first, homes, nodes)
    counted = hierarchy.roll_up_scopes(first, np.minimum) < len(columns)

    own = sum_by(homes, tokens.token[nodes], len(hierarchy))
    contents = _fold(hierarchy, own, counted)
    node_keys = np.zeros(len(columns), dtype=np.uint64)
    node_keys[nodes] = _keys_among_siblings(homes, tokens.token[nodes])
    scopes = np.argsort(first, kind="stable")
    scope_keys = np.empty(len(hierarchy), dtype=np.uint64)
    scope_keys[scopes] = _keys_among_siblings(hierarchy.parent[scopes] + 1, contents[scopes])
    signatures = _fold(hierarchy, own + _wiring(columns, hierarchy, node_keys, scope_keys), counted)

    if not counted.all():  # Some scope holds only minor nodes, which then have to tell it apart.
        signatures[~counted] = mix(hierarchy.roll_up(tokens.token, np.add)[~counted])
    return signatures


def _fold(hierarchy: Hierarchy, own: Hashes, counted: Mask) -> Hashes:
    totals = own.copy()
    for level in reversed(hierarchy.levels[1:]):
        level = level[counted[level]]
        np.add.at(totals, hierarchy.parent[level], mix(totals[level]))
    return mix(totals)


def _keys_among_siblings(parents: Ints, tokens: Hashes) -> Hashes:
    """Hashes "the third Add here", which survives most reorderings of a scope's nodes."""
    positions = np.arange(len(tokens), dtype=np.uint64)
    # One plain sort of packed integers is several times faster than a stable argsort.
    packed = parents.astype(np.uint64) << np.uint64(_TOKEN_BITS)
    packed |= tokens >> np.uint64(64 - _TOKEN_BITS)
    packed = np.sort(packed << np.uint64(_INDEX_BITS) | positions)
    alike = packed >> np.uint64(_INDEX_BITS)
    starts = positions.copy()
    starts[1:][alike[1:] == alike[:-1]] = 0
    ranks = np.empty_like(positions)
    order = (packed & np.uint64((1 << _INDEX_BITS) - 1)).view(np.int64)
    ranks[order] = positions - np.maximum.accumulate(starts)
    return mix(tokens, ranks)


def _wiring(
    columns: Columns, hierarchy: Hierarchy, node_keys: Hashes, scope_keys: Hashes
) -> Hashes:
    """Per scope, a hash of the edges that it is the innermost to hold.

    A node's place is the keys on its path, read as digits in base ODD. Subtracting a scope's
    place and dividing by its power (ODD has an inverse) gives the path from that scope.
    """
    tokens = node_tokens(columns)
    tensors, readers = columns.data_edges
    makers = columns.tensor_node[tensors]
    ports = (tensors - columns.output_offsets[makers]) << 32 | tokens.slots
    sources = np.concatenate([makers, columns.controls.values])
    targets = np.concatenate([readers, columns.controls.rows()])
    ports = np.concatenate([ports, np.full(len(columns.controls.values), -1)])
    kept = np.flatnonzero(~(tokens.minor[sources] | tokens.minor[targets]))
    sources, targets, ports = sources[kept], targets[kept], ports[kept]

    depth, home = hierarchy.depth, hierarchy.home
    steps = len(hierarchy.levels) + 1
    powers = np.cumprod(np.full(steps, ODD, dtype=np.uint64))
    inverses = np.cumprod(np.full(steps, pow(ODD, -1, 2**64), dtype=np.uint64))
    places = scope_keys * powers[depth]
    for level in hierarchy.levels[1:]:
        places[level] += places[hierarchy.parent[level]]
    node_places = places[home] + node_keys * powers[depth + 1][home]

    holders = Ancestry(hierarchy.parent, depth).common(home[sources], home[targets])
    origin, scale = places[holders], inverses[depth][holders]
    ends = [(node_places[end] - origin) * scale for end in (sources, targets)]
    return sum_by(holders, mix(mix(ends[0], ports), ends[1]), len(hierarchy))
