"""Names the groups of one page."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from typing import TypeAlias

from graphwidget.graph.grouping.node_tokens import Mask
from graphwidget.graph.grouping.pages import Piece, Role

Span: TypeAlias = tuple[str, str, int]  # the first copy's segment, the last one's, how many


def name_pieces(
    pieces: list[Piece], hinted: list[str], is_scope: Mask, scope_segment: Callable[[int], str]
) -> tuple[list[str], dict[int, Span]]:
    """Each piece's segment, and each range's span.

    A piece takes the name that its weights hint at, unless a neighbour's hint at the same one.
    """
    ranges = [number for number, piece in enumerate(pieces) if piece.role is Role.RANGE]
    claims = Counter(hinted) - Counter(hinted[number] for number in ranges)
    numbers: Counter[Role] = Counter()
    block_from: dict[int, tuple[str, int]] = {}  # a block's segment and number, by its bounds
    block_to: dict[int, tuple[str, int]] = {}
    segments = []
    for (start, end, role), hint in zip(pieces, hinted, strict=True):
        if role is Role.PART and is_scope[start:end].all():
            segments.append(f"{scope_segment(start)} – {scope_segment(end - 1)}")
        elif hint and claims[hint] == 1:
            segments.append(hint)
        else:
            segments.append(f"{role.value}.{numbers[role]}")
        if role is Role.BLOCK:
            block_from[start] = block_to[end] = (segments[-1], numbers[role])
        numbers[role] += 1

    spans = {}
    for number in ranges:
        start, end, _ = pieces[number]
        first, low = block_from.get(start) or (scope_segment(start), start)
        last, high = block_to[end] if start in block_from else (scope_segment(end - 1), end - 1)
        spans[number] = (first, last, high - low + 1)
        segments[number] = f"{first} – {last}"
    return segments, spans
