"""Walks over edges: what a node depends on, and what crosses a scope's border."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphwidget.graph.adjacency import Adjacency, Ints, ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.hierarchy import Hierarchy
from graphwidget.graph.lookup import Place


class History(NamedTuple):
    tensors: Ints
    depths: Ints
    output_count: int  # the leading tensors that are outputs


def check_depth(depth: object) -> None:
    if isinstance(depth, bool) or not isinstance(depth, int | np.integer) or depth < 0:
        raise InvalidArgumentError(f"depth must be a whole number from 0 up; got {depth!r}.")


def reach(edges: Adjacency, starts: list[int], depth: int | None = None) -> tuple[Ints, Ints]:
    """Breadth first: the nodes reached, without the starts, and their distances."""
    # Plain loops: a NumPy call per level would cost seconds on a long chain.
    offsets, neighbours = edges.offsets.data, edges.values.data
    seen = bytearray(len(edges))
    for node in starts:
        seen[node] = 1
    reached: list[int] = []
    sizes: list[int] = []
    frontier = starts
    while frontier and (depth is None or len(sizes) < depth):
        following = []
        for node in frontier:
            for other in neighbours[offsets[node] : offsets[node + 1]]:
                if not seen[other]:
                    seen[other] = 1
                    following.append(other)
        reached += following
        sizes.append(len(following))
        frontier = following
    return ints(reached), np.repeat(np.arange(1, len(sizes) + 1), ints(sizes))


def nodes_at(hierarchy: Hierarchy, place: Place) -> list[int]:
    """A node alone, or all that a scope holds."""
    return [place.node] if place.node >= 0 else hierarchy.members(place.scope).tolist()


def scope_border(columns: Columns, hierarchy: Hierarchy, scope: int) -> tuple[list[int], list[int]]:
    """The tensors that leave a scope, and those that enter it, each in order of first use."""
    members = hierarchy.members(scope)
    read = columns.operands.gather(members)[1]
    read = read[read >= 0]
    linked, receivers = columns.body_links
    received = hierarchy.holds(scope, receivers)
    read = np.concatenate([read, linked[received]])
    entering = read[~hierarchy.holds(scope, columns.tensor_node[read])]

    tensors, readers = columns.data_edges
    used_outside = np.zeros(columns.tensor_count, dtype=bool)
    used_outside[tensors[~hierarchy.holds(scope, readers)]] = True
    used_outside[linked[~received]] = True
    used_outside[columns.graph_outputs] = True
    leaving = np.flatnonzero(used_outside & hierarchy.holds(scope, columns.tensor_node))
    if scope == 0:
        entering = ints(columns.graph_inputs)
        leaving = ints(columns.graph_outputs)
    return list(dict.fromkeys(leaving.tolist())), list(dict.fromkeys(entering.tolist()))


def tensor_history(
    columns: Columns, place: Place, depth: int, hierarchy: Hierarchy | None = None
) -> History:
    check_depth(depth)
    hierarchy = hierarchy or columns.hierarchy
    if place.node < 0:
        outputs, frontier = scope_border(columns, hierarchy, place.scope)
    else:
        outputs, frontier = list(columns.outputs(place.node)), columns.operands[place.node]
        if place.scope >= 0:  # what an op's bodies capture, it reads
            frontier += scope_border(columns, hierarchy, place.scope)[1]

    passed: dict[int, list[int]] = {}
    for tensor, node in zip(*(side.tolist() for side in columns.body_links), strict=True):
        passed.setdefault(node, []).append(tensor)
    if place.node >= 0 and place.scope < 0:
        frontier += passed.get(place.node, [])

    depths = dict.fromkeys(outputs, 0)
    visited = {place.node}
    for level in range(depth + 1):
        fresh = [t for t in dict.fromkeys(frontier) if t >= 0 and t not in depths]
        depths.update(dict.fromkeys(fresh, level))
        if not fresh or level == depth:
            break
        frontier = []
        for node in columns.tensor_node[fresh].tolist():
            if node not in visited:
                visited.add(node)
                frontier += columns.operands[node] + passed.get(node, [])
    return History(ints(list(depths)), ints(list(depths.values())), len(outputs))
