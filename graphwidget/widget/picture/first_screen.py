"""Chooses the scopes to open so that the first screen explains the model."""

from __future__ import annotations

from itertools import groupby

from graphwidget.graph.hierarchy import ScopeKind
from graphwidget.graph.lookup import Place
from graphwidget.widget.picture.pages import Picture
from graphwidget.widget.picture.roles import Role

_TOO_FEW = 2  # boxes, which say nothing however large they are inside
_COMFORTABLE = 12  # boxes
_DOMINANT = 0.3  # of all drawn nodes
_MOST_OPENED = 12
STACK_MINIMUM = 2


def _boxes(picture: Picture, scope: int) -> tuple[int, list[int]]:
    """About how many boxes of work a page draws, and its scopes that are not in a stack."""
    drawn = picture.captions.drawn_counts

    def likeness(place: Place) -> object:
        return int(picture.signatures[place.scope]) if place.scope >= 0 else place

    shown = [
        place
        for place in picture.items(scope)
        if (drawn[place.scope] if place.scope >= 0 else _is_drawn_op(picture, place.node))
    ]
    runs = [list(run) for _, run in groupby(shown, likeness)]
    return len(runs), [
        run[0].scope for run in runs if len(run) < STACK_MINIMUM and run[0].scope >= 0
    ]


def _is_drawn_op(picture: Picture, node: int) -> bool:
    return bool(picture.roles[node] == Role.DRAWN and picture.borders.reads[node])


def first_expanded(picture: Picture, root: int) -> list[str]:
    drawn, hierarchy = picture.captions.drawn_counts, picture.hierarchy
    boxes, closed = _boxes(picture, root)
    opened: list[str] = []
    while closed and len(opened) < _MOST_OPENED:
        scope = max(closed, key=drawn.__getitem__)
        closed.remove(scope)
        if "lead" in picture.captions.of_scope(scope) or _is_machinery(picture, scope):
            continue
        inner, nested = _boxes(picture, scope)
        dominant = drawn[scope] >= _DOMINANT * drawn[root]
        if (boxes <= _TOO_FEW and dominant) or (dominant and boxes + inner - 1 <= _COMFORTABLE):
            opened.append(hierarchy.names[scope])
            boxes += inner - 1
            closed += nested
    return opened


def _is_machinery(picture: Picture, scope: int) -> bool:
    """Training's bookkeeping outweighs the model, yet explains nothing about it."""
    hierarchy = picture.hierarchy
    name = hierarchy.names[scope].lower()
    aggregated = hierarchy.kind[scope] == ScopeKind.AGGREGATION
    return bool(aggregated) or name in ("gradients", "optimizer")
