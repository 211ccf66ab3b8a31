"""The colourings that any graph has, and a user's own."""

from __future__ import annotations

import numbers
import sys
import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np

from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph
from graphwidget.widget.paint import Category, Measure, Paint, Tone, per_node

BY_OP = "op"  # the default, which the browser paints by itself
_OUR_FRAMES = ("graphwidget.", "traitlets.", "ipywidgets.", "contextlib")
_TONES: tuple[Tone, ...] = ("blue", "amber", "green", "pink", "teal", "purple", "red")


def graph_measures(columns: Columns) -> dict[str, Measure]:
    def parameters() -> Paint:
        sizes = columns.node_parameters
        return Paint("Parameters", np.where(sizes < 0, np.nan, sizes), "sum", "count")

    def output_bytes() -> Paint:
        sizes = np.where(columns.tensor_bytes < 0, np.nan, columns.tensor_bytes)
        totals = per_node(columns, sizes, "sum")
        totals[columns.first_output < 0] = 0
        return Paint("Bytes", totals, "sum", "bytes")

    def devices() -> Paint:
        return _by_label("Device", columns.devices.take(np.arange(len(columns))).tolist())

    return {
        "device": Measure("device", devices),
        "parameters": Measure("parameters", parameters),
        "bytes": Measure("bytes", output_bytes),
    }


def _by_label(title: str, labels: list[str | None]) -> Paint:
    found = [label for label in dict.fromkeys(labels) if label is not None]
    categories = [Category(label, tone) for label, tone in zip(found, _TONES, strict=False)]
    categories += [Category("other", "grey"), Category("mixed", "none")]
    codes: dict[str | None, float] = {label: min(n, len(_TONES)) for n, label in enumerate(found)}
    values = np.array([codes.get(label, np.nan) for label in labels], dtype=np.float64)
    return Paint(title, values, categories=categories, mixed=len(categories) - 1)


def user_paint(graph: Graph, given: Any, *, warn: bool) -> Paint:
    """From a Series or dict by node, tensor or scope name. A node's own value beats its scope's."""
    import pandas as pd

    columns = graph.columns
    pairs = [(name, value) for name, value in given.items() if pd.isna(value) is not True]
    by_node: dict[int, Any] = {}
    by_scope: list[tuple[int, Any]] = []
    unmatched = []
    numeric = all(_is_number(value) for _, value in pairs)
    for name, value in pairs:
        place = graph.lookup.find(name) if isinstance(name, str) else None
        if place is None:
            unmatched.append(name)
        elif place.node < 0:
            by_scope.append((place.scope, value))
        else:
            by_node[place.node] = max(value, by_node.get(place.node, value)) if numeric else value
    if unmatched and warn:
        warnings.warn(_unmatched_message(unmatched, len(pairs)), stacklevel=_users_level())

    values = np.full(len(columns), None, dtype=object)
    for scope, value in sorted(by_scope, key=lambda pair: columns.hierarchy.depth[pair[0]]):
        values[columns.hierarchy.members(scope)] = value if numeric else str(value)
    for node, value in by_node.items():
        values[node] = value if numeric else str(value)
    title = series_title(given)
    if numeric:
        return Paint(title, values.astype(np.float64))
    return _by_label(title, values.tolist())


def series_title(given: Any) -> str:
    return str(getattr(given, "name", None) or "Value")


def _is_number(value: object) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _users_level() -> int:
    """How many frames lie between the caller and the line that set the trait."""
    level, frame = 1, sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(_OUR_FRAMES):
        level, frame = level + 1, frame.f_back
    return level


def _unmatched_message(unmatched: list[Any], total: int) -> str:
    examples = ", ".join(map(repr, unmatched[:5]))
    return (
        f"color: {len(unmatched):,} of {total:,} names match no node, tensor or scope "
        f"and are left out: {examples}{', …' if len(unmatched) > 5 else ''}"
    )


def unknown_measure(given: object, known: Iterable[str]) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"color is one of {', '.join(map(repr, known))}, or a Series or dict by node or tensor "
        f"name; got {given!r:.80}."
    )
