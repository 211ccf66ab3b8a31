"""Reads a graph in protobuf's JSON form, after any log lines."""

from __future__ import annotations

import json
from typing import Any

from google.protobuf import json_format

from graphwidget.formats.mindspore.schema import graph_messages
from graphwidget.formats.mindspore.sniffing import JSON_START
from graphwidget.graph.errors import FormatError

_FIELD_ERRORS = (json_format.ParseError, ValueError, TypeError, OverflowError)


def parse_json(text: str, what: str) -> Any:
    """`what` starts the error."""
    try:
        content = _first_object(text)
        return _graph(content.get("graph", content))
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except ValueError as error:
        problem = str(error)
    except RecursionError:
        problem = "it is nested too deeply"
    raise FormatError(f"{what}: {problem.rstrip('.')}. Save or fetch the file again.")


def _first_object(text: str) -> dict[str, Any]:
    start = JSON_START.search(text)
    position = start.start() if start else max(text.find("{"), 0)
    # A log closes its braces. If some are open, the match lies inside the graph.
    if text.count("{", 0, position) > text.count("}", 0, position):
        position = text.index("{")
    # Python writes NaN and Infinity bare, and protobuf wants them as strings.
    content, end = json.JSONDecoder(parse_constant=str).raw_decode(text, position)
    if not isinstance(content, dict):
        raise json.JSONDecodeError("Expecting an object", text, position)
    if text[end:].lstrip()[:1] in (",", "]", "}") or JSON_START.search(text, end):
        raise json.JSONDecodeError("More JSON follows the graph", text, end)
    return content


def _graph(content: Any) -> Any:
    """Item by item, since protobuf's errors do not always say where."""
    if not isinstance(content, dict):
        raise ValueError("its graph is not an object")
    graph = graph_messages(by_name=True)["Graph"]()
    for key, value in content.items():
        items = [[item] for item in value] if isinstance(value, list) else [value]
        for index, item in enumerate(items):
            try:
                part = json_format.ParseDict({key: item}, type(graph)(), ignore_unknown_fields=True)
            except _FIELD_ERRORS as error:
                place = f"{key}[{index}]" if isinstance(value, list) else key
                raise ValueError(f"in {place}: {str(error)[-300:]}") from None
            graph.MergeFrom(part)
    return graph
