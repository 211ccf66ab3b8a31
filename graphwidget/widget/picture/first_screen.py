"""Chooses the scopes to open so that the first screen explains the model."""

from __future__ import annotations

import re
from itertools import groupby

import numpy as np

from graphwidget.graph.adjacency import ints
from graphwidget.graph.hierarchy import ScopeKind
from graphwidget.graph.lookup import Place
from graphwidget.graph.naming import last_segment
from graphwidget.widget.picture.pages import Picture
from graphwidget.widget.picture.roles import Role

_TOO_FEW = 1  # box, which says nothing however much it holds
_COMFORTABLE = 12  # boxes
_DOMINANT = 0.3  # of all drawn nodes
_FEW_WIRES = 4
_MOST_OPENED = 12


def _stem(picture: Picture, scope: int) -> str:
    return re.sub(r"[._@-]?\d+", "", last_segment(picture.hierarchy.names[scope]))


def _boxes(picture: Picture, scope: int) -> tuple[int, int, list[int]]:
    """About how many boxes of work a page draws, the nodes in its stacks, and its other scopes.

    js/src/picture/fold.ts has the exact rule, which also depends on the selection and colours.
    """
    drawn = picture.captions.drawn_counts

    def is_work(place: Place) -> bool:
        if place.scope >= 0:
            return bool(drawn[place.scope]) and not _is_machinery(picture, place.scope)
        return bool(picture.roles[place.node] == Role.DRAWN and picture.borders.reads[place.node])

    def likeness(place: Place) -> object:
        if place.scope < 0:
            return place
        return _stem(picture, place.scope), int(picture.signatures[place.scope])

    runs = [list(run) for _, run in groupby(filter(is_work, picture.items(scope)), likeness)]
    alone = [run[0].scope for run in runs if len(run) == 1 and run[0].scope >= 0]
    return (
        len(runs),
        sum(int(drawn[run[0].scope]) * len(run) for run in runs if len(run) > 1),
        alone,
    )


def first_expanded(picture: Picture, root: int) -> list[str]:
    hierarchy = picture.hierarchy
    if root == 0 and (main := next(iter(picture.graph_scopes), None)):
        place = picture.place(main)
        return [*picture.ancestors(place), main, *first_expanded(picture, place.scope)]
    boxes, stacks, closed = _boxes(picture, root)
    is_model = (picture.roles == Role.DRAWN) & ~picture.training[hierarchy.home]
    drawn = hierarchy.roll_up(is_model.astype(np.int32), np.add)
    work = drawn[root]
    opened: list[str] = []
    while closed and len(opened) < _MOST_OPENED:
        scope = max(closed, key=drawn.__getitem__)
        closed.remove(scope)
        if drawn[scope] < _DOMINANT * work or picture.captions.leads(ints([scope]))[0] >= 0:
            continue
        inner, inner_stacks, nested = _boxes(picture, scope)
        # A scope that holds nearly all hides the model, and one that holds its layers explains it.
        needed = boxes <= _TOO_FEW or (not stacks and drawn[scope] > 0.8 * work)
        room = _COMFORTABLE * (2 if 2 * inner_stacks > drawn[scope] and not stacks else 1)
        fits = boxes + inner - 1 <= room and _wires_into(picture, scope) <= _FEW_WIRES
        if needed or inner == 1 or (fits and not _has_peer(picture, scope)):
            opened.append(hierarchy.names[scope])
            boxes, stacks = boxes + inner - 1, stacks + inner_stacks
            closed += nested
    return opened


def _has_peer(picture: Picture, scope: int) -> bool:
    """Opening one stage of several would suggest that it is special."""
    hierarchy, drawn = picture.hierarchy, picture.captions.drawn_counts
    return any(
        other != scope
        and 2 * drawn[other] >= drawn[scope]
        and _stem(picture, other) == _stem(picture, scope)
        for other in hierarchy.children[hierarchy.parent[scope]]
    )


def _wires_into(picture: Picture, scope: int) -> int:
    marks = np.array(picture.borders.entering[scope], dtype=np.int64)
    sources = picture.borders.producer[marks[marks & 1 == 0] >> 1]
    return int(np.count_nonzero(picture.roles[sources] == Role.DRAWN))


def _is_machinery(picture: Picture, scope: int) -> bool:
    """Training's bookkeeping outweighs the model, yet explains nothing about it."""
    hierarchy = picture.hierarchy
    aggregated = hierarchy.kind[scope] == ScopeKind.AGGREGATION
    return bool(aggregated) or bool(picture.training[scope])
