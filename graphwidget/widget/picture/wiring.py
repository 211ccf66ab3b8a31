"""The wires of many pages at once: a signal, the item it comes from and the items it goes to."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.adjacency import Adjacency, Ints, offsets_of
from graphwidget.widget.picture.pages import Items, Picture

_MANY_WIRES = 500
_PER_BUNDLE = 4


@dataclass(frozen=True, eq=False)
class Wiring:
    """Wires are in page order. Items and wires are numbered from 0 on each page."""

    # Per wire.
    page: Ints
    signal: Ints
    source: Ints  # -1 from outside
    targets: Adjacency
    shape_only: Adjacency  # the targets that read only its shape
    exits: NDArray[np.bool_]
    more: Ints  # how many wires with the same ends were left out for it
    # Per item; a scope has none.
    ins: Adjacency
    outs: Adjacency
    partial: NDArray[np.bool_]


def _touches(picture: Picture, items: Items) -> tuple[Ints, Ints, NDArray[np.bool_]]:
    """(item, mark, whether the item makes it), item by item. Marks are as in `entering`."""
    columns, borders = picture.columns, picture.borders
    of_nodes, of_scopes = np.flatnonzero(items.node >= 0), np.flatnonzero(items.node < 0)
    nodes, scopes = items.node[of_nodes], items.scope[of_scopes]
    read, entering = borders.reads.take(nodes), borders.entering.take(scopes)
    made, leaving = picture.outputs.take(nodes), borders.leaving.take(scopes)
    awaited = of_nodes[picture.awaited[nodes]]
    parts = [
        (of_nodes[read.rows()], read.values.astype(np.int64) * 2),
        (of_scopes[entering.rows()], entering.values),
        (of_nodes[made.rows()], made.values.astype(np.int64) * 2),
        (awaited, (items.node[awaited].astype(np.int64) + columns.tensor_count) * 2),
        (of_scopes[leaving.rows()], leaving.values * 2),
    ]
    item, marks = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(item, kind="stable")
    return item[order], marks[order], order >= len(read.values) + len(entering.values)


def trace_wires(picture: Picture, items: Items) -> Wiring:
    item, marks, makes = _touches(picture, items)
    stride = len(picture.borders.producer)
    keys, first, wire = np.unique(
        items.page[item] * stride + (marks >> 1), return_index=True, return_inverse=True
    )
    by_appearance = np.argsort(first)
    keys, wire = keys[by_appearance], np.argsort(by_appearance)[wire]
    page, signal = np.divmod(keys, stride)
    source = np.full(len(keys), -1)
    source[wire[makes]] = items.number[item[makes]]
    leaving = picture.borders.leaving.take(items.pages)
    exits = np.isin(keys, leaving.rows().astype(np.int64) * stride + leaving.values)

    # An item that reads a signal twice is one target.
    reads = np.flatnonzero(~makes)
    once = reads[np.unique(wire[reads] * len(items.page) + item[reads], return_index=True)[1]]
    targets = Adjacency.from_pairs(wire[once], items.number[item[once]], len(keys))
    shapes = once[marks[once] & 1 == 1]
    shape_only = Adjacency.from_pairs(wire[shapes], items.number[item[shapes]], len(keys))

    more = _bundle(page, source, targets, exits)
    kept = np.flatnonzero(more >= 0)
    number = np.full(len(keys), -1)
    number[kept] = np.arange(len(kept)) - offsets_of(np.bincount(page[kept]))[page[kept]]

    is_operand = (items.node[item] >= 0) & ~makes
    is_output = (items.node[item] >= 0) & makes & (marks >> 1 < picture.columns.tensor_count)
    partial = np.bincount(item[is_operand], minlength=len(items.page)) > _MANY_WIRES
    partial[item[(is_operand | is_output) & (number[wire] < 0)]] = True
    listed = ~partial[item] | makes
    listed[once] = True
    listed &= number[wire] >= 0

    def numbers(chosen: NDArray[np.bool_]) -> Adjacency:
        return Adjacency.from_pairs(item[chosen], number[wire[chosen]], len(items.page))

    return Wiring(
        page[kept],
        signal[kept],
        source[kept],
        targets.take(kept),
        shape_only.take(kept),
        exits[kept],
        more[kept],
        numbers(is_operand & listed),
        numbers(is_output & listed),
        partial,
    )


def _bundle(page: Ints, source: Ints, targets: Adjacency, exits: NDArray[np.bool_]) -> Ints:
    """On a crowded page, keeps a few of the wires that run between the same items.

    The result is -1 for a wire that is left out; the last one kept counts them.
    """
    more = np.zeros(len(page), dtype=np.int64)
    crowded = np.flatnonzero(np.bincount(page)[page] > _MANY_WIRES)
    ends = targets.take(crowded)
    flat, offsets = ends.values.tolist(), ends.offsets.tolist()
    routes = zip(
        page[crowded].tolist(),
        source[crowded].tolist(),
        exits[crowded].tolist(),
        (tuple(flat[start:end]) for start, end in pairwise(offsets)),
        strict=True,
    )
    seen: Counter[object] = Counter()
    last: dict[object, int] = {}
    dropped = []
    for wire, route in zip(crowded.tolist(), routes, strict=True):
        seen[route] += 1
        if seen[route] <= _PER_BUNDLE:
            last[route] = wire
        else:
            dropped.append(wire)
    more[list(last.values())] = [max(seen[route] - _PER_BUNDLE, 0) for route in last]
    more[dropped] = -1
    return more
