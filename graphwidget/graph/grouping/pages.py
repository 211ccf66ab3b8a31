"""Decides what one page shows: which stretches of its lineup become groups."""

from __future__ import annotations

import math
from collections.abc import Callable
from enum import Enum
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from graphwidget.graph.grouping.lineup import Lineup
from graphwidget.graph.grouping.repeats import SHORTEST_STACK, Repeat

MAX_BOXES = 80
MAX_CHILDREN = 400
MAX_STACK = 200  # identical scopes in a row, which the widget draws as one box
RANGE_LENGTH = 100
CHUNK_LENGTH = 50
_MOST_COPIES = 240
_COMFORTABLE_BOXES = 40
_SMALLEST_PART = 8
_TINY_SCOPE = 4  # nodes, as in an XLA reduce with its body
_MOST_LANDMARKS = 20


class Role(Enum):
    BLOCK = "block"  # one copy of a repeat
    PART = "part"
    RANGE = "range"  # many copies


class Piece(NamedTuple):
    start: int
    end: int
    role: Role


def fits(lineup: Lineup) -> bool:
    if len(lineup) <= MAX_BOXES:
        return True
    if len(lineup) > _MOST_COPIES + MAX_BOXES:
        return False
    stacked = lineup.is_scope[1:] & (lineup.token[1:] == lineup.token[:-1])
    runs = np.diff(np.flatnonzero(np.concatenate([[True], ~stacked, [True]])))
    boxes = np.where(runs < SHORTEST_STACK, runs, 1).sum()
    return bool(boxes <= MAX_BOXES and runs.max() <= MAX_STACK)


def split_page(
    lineup: Lineup, repeats: list[Repeat], hinted_cuts: Callable[[], list[int]]
) -> list[Piece]:
    """The pieces of a page, each before those inside it. Only a range holds other pieces."""
    count = len(lineup)
    landmarks = _landmarks(lineup, repeats)
    if not landmarks and 2 * sum(repeat.length for repeat in repeats) < count:
        cuts = hinted_cuts() or ([] if repeats or fits(lineup) else _even_cuts(lineup))
        if cuts or not repeats:
            return _parts([0, *cuts, count]) if cuts else []

    pieces, room = [], _MOST_COPIES
    for repeat in sorted(repeats, key=lambda repeat: repeat.copies):
        if repeat.copies > min(room, MAX_STACK):
            ranges = _ranges(repeat.cuts, room)
            pieces += ranges
            room -= min(len(ranges), room)
        else:
            room -= repeat.copies
        if not repeat.is_stack:
            pieces += [Piece(*bounds, Role.BLOCK) for bounds in pairwise(repeat.cuts)]

    gaps = _gaps(count, repeats, landmarks)
    room = _COMFORTABLE_BOXES - len(repeats) - len(landmarks) - len(gaps)
    for start, end in sorted(gaps, key=lambda gap: gap[1] - gap[0]):
        if end - start < _SMALLEST_PART and end - start - 1 <= max(room, 0):
            room -= end - start - 1
        else:
            pieces.append(Piece(start, end, Role.PART))
    return sorted(pieces, key=lambda piece: (piece.start, -piece.end))


def _parts(cuts: list[int]) -> list[Piece]:
    return [Piece(start, end, Role.PART) for start, end in pairwise(cuts) if end - start > 1]


def _landmarks(lineup: Lineup, repeats: list[Repeat]) -> list[int]:
    """The scopes to keep in sight, since their names say more than a group's would."""
    single = lineup.is_scope.copy()
    if single.sum() > _MOST_LANDMARKS:
        single &= lineup.size > _TINY_SCOPE
    for repeat in repeats:
        single[repeat.cuts[0] : repeat.cuts[-1]] = False
    scopes: list[int] = np.flatnonzero(single).tolist()
    if len(scopes) <= MAX_BOXES:
        boxes = len(repeats) + len(scopes) + len(_gaps(len(lineup), repeats, scopes))
        if boxes <= MAX_BOXES:
            return scopes
    large: list[int] = np.flatnonzero(
        single & (lineup.size * _MOST_LANDMARKS >= lineup.size.sum())
    ).tolist()
    return large


def _gaps(count: int, repeats: list[Repeat], landmarks: list[int]) -> list[tuple[int, int]]:
    taken = [(0, 0), (count, count), *((item, item + 1) for item in landmarks)]
    taken += [(repeat.cuts[0], repeat.cuts[-1]) for repeat in repeats]
    return [(start, end) for (_, start), (end, _) in pairwise(sorted(taken)) if start < end]


def _ranges(cuts: list[int], room: int) -> list[Piece]:
    """Copies by the hundred, then by the ten thousand, until they fit on the page."""
    ranges = []
    while True:
        count = len(cuts) - 1
        steps = [*range(0, count, RANGE_LENGTH), count]
        ranges += [Piece(cuts[a], cuts[b], Role.RANGE) for a, b in pairwise(steps) if b - a > 1]
        cuts = [cuts[step] for step in steps]
        if len(cuts) - 1 <= min(max(room, 1), MAX_STACK):
            return ranges


def _even_cuts(lineup: Lineup) -> list[int]:
    """Cheap cuts at about equal distances, for a tree of chunks that is as shallow as can be."""
    count = len(lineup)
    chunks = math.ceil(count / CHUNK_LENGTH)
    levels = math.ceil(math.log(chunks, CHUNK_LENGTH))
    parts = math.ceil(chunks ** (1 / levels))
    reach = count // parts // 4
    middles = (count * part // parts for part in range(1, parts))
    return [lineup.best_cut(middle - reach, middle + reach, middle) for middle in middles]
