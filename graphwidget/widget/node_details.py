"""The text of the Details tab."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import islice
from typing import Any

import numpy as np

from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import GraphError
from graphwidget.graph.tensor_type import shape_text
from graphwidget.widget.wire import Json

_LONGEST = 400
_MOST_ROWS = 200
_MOST_USERS = 20


def _text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        head = ", ".join(map(_text, value.flat[:12].tolist()))
        return f"{value.dtype.name} {shape_text(value.shape)}: [{head}{', …' * (value.size > 12)}]"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_text, value[:40]))}{', …' * (len(value) > 40)}]"[:_LONGEST]
    if isinstance(value, float):
        return f"{value:.7g}"
    text = str(value[: _LONGEST + 1] if isinstance(value, str | bytes) else value)
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}…"


def _pairs(values: Mapping[str, Any]) -> list[list[str]]:
    return [[key, _text(value)] for key, value in islice(values.items(), _MOST_ROWS)]


def _attributes(columns: Columns, node: int) -> Json:
    try:
        return {"attrs": _pairs(columns.details.attrs(node))}
    except GraphError as error:
        return {"problem": str(error)}


def _without_empty(found: Json) -> Json:
    return {key: value for key, value in found.items() if value}


def group_by_attributes(columns: Columns) -> list[Json]:
    """Nodes by their attributes and source line: all that a large saved page has room for."""
    alike = columns.details.first_alike(range(len(columns)))
    locations = columns.locations.take(np.arange(len(columns)))
    groups: dict[tuple[int, str | None], list[str]] = {}
    for name, first, location in zip(columns.names, alike, locations, strict=True):
        groups.setdefault((first, location), []).append(name)
    described = (
        (_without_empty({**_attributes(columns, node), "location": location}), names)
        for (node, location), names in groups.items()
    )
    return [{"details": details, "names": names} for details, names in described if details]


def describe_each(columns: Columns) -> list[Json]:
    alike = columns.details.first_alike(range(len(columns)))
    attributes = {node: _attributes(columns, node) for node in dict.fromkeys(alike)}
    described = []
    for node, first in enumerate(alike):
        try:
            described.append(_without_empty(_surroundings(columns, node) | attributes[first]))
        except GraphError as error:
            described.append({"problem": str(error)})
    return described


def describe_node(columns: Columns, node: int) -> Json:
    """What a page does not carry. Empty parts are left out."""
    return _without_empty(_surroundings(columns, node) | _attributes(columns, node))


def _surroundings(columns: Columns, node: int) -> Json:
    details = columns.details
    operands = columns.operands[node][:_MOST_ROWS]
    names = details.input_names(node)
    outputs = columns.outputs(node)[:_MOST_ROWS]
    facts = details.facts(outputs[0]) if outputs else {}
    users = dict.fromkeys(user for tensor in outputs for user in columns.users[tensor])
    return {
        "fullName": columns.full_names[node],
        "device": columns.devices[node],
        "location": columns.locations[node],
        "facts": [[key.replace("_", " "), _text(value)] for key, value in facts.items()],
        "inputs": [
            [names[position] if position < len(names) else str(position), columns.tensor_name(t)]
            for position, t in enumerate(operands)
            if t >= 0
        ],
        "outputs": [columns.tensor_full_name(tensor) for tensor in outputs],
        "users": [columns.names[user] for user in islice(users, _MOST_USERS)],
        "controls": [columns.names[source] for source in columns.controls[node][:_MOST_ROWS]],
    }
