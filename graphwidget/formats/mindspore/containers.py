"""Gets the graph messages out of binary, JSON and text files, summaries and folders."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from google.protobuf import json_format

from graphwidget.formats.mindspore import sniffing
from graphwidget.formats.mindspore.folders import dumped_graphs, summary_files
from graphwidget.formats.mindspore.graph_reader import read_graphs
from graphwidget.formats.mindspore.schema import graph_messages
from graphwidget.formats.protobuf_schema import parse_binary
from graphwidget.formats.protobuf_text import line_at, parse_text
from graphwidget.formats.protobuf_wire import LENGTH, leading_fields
from graphwidget.formats.source import Source, open_source
from graphwidget.formats.tensorflow.records import FOOTER, HEADER
from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import FormatError

_EVENT_GRAPH = (4, LENGTH)


def read_source(source: Source) -> Columns:
    if source.is_folder and source.path:
        paths = dumped_graphs(source.path) or summary_files(source.path)
        graphs = [graph for path in paths for graph in graphs_in_file(path)]
    else:
        graphs = _graphs(source)
    if not graphs:
        raise FormatError(
            f"{source.label} holds no MindSpore graph. For a summary, record one with "
            "SummaryRecord(network=...) or SummaryCollector, in graph mode."
        )
    return read_graphs(graphs, source.path.stem if source.path else "graph")


def graphs_in_file(path: Path) -> list[Any]:
    with open_source(path) as source:
        return _graphs(source)


def _graphs(source: Source) -> list[Any]:
    if sniffing.is_summary(source):
        return _summary_graphs(source)
    what = f"{source.label} is a damaged MindSpore graph"
    kind = sniffing.binary_message(source)
    if kind or not source.head_text:
        kind = kind or ("Model" if source.head[:1] == b"\x08" else "Graph")
        message = parse_binary(graph_messages()[kind], source.data[:], what)
    elif kind := sniffing.text_message(source.head_text):
        message = parse_text(graph_messages(by_name=True)[kind], source.text(), what)
    else:
        message = _parse_json(source.text(), f"{what} in JSON")
    graph = getattr(message, "graph", message)
    if not (graph.node or graph.parameters):
        raise FormatError(f"{what}: it has no nodes. Save or fetch the file again.")
    return [graph]


def _parse_json(text: str, what: str) -> Any:
    start = sniffing.JSON_START.search(text)
    position = start.start() if start else 0
    # Log lines may come before the graph, but a brace on a line of its own is part of it.
    if text.lstrip().startswith("{") and not _starts_line_after_log(text, position):
        position = text.index("{")
    try:
        content, end = json.JSONDecoder().raw_decode(text, position)
        if text[end:].lstrip()[:1] in (",", "]", "}", "{"):
            raise json.JSONDecodeError("More JSON follows the graph", text, end)
        if not isinstance(content, dict):
            raise json.JSONDecodeError("Expecting an object", text, position)
        message = graph_messages(by_name=True)["Model" if "graph" in content else "Graph"]()
        return json_format.ParseDict(content, message, ignore_unknown_fields=True)
    except json.JSONDecodeError as error:
        problem = f"line {error.lineno}, column {error.colno}: {error.msg}"
    except (json_format.ParseError, ValueError, TypeError, OverflowError) as error:
        problem = f"in the object at line {line_at(text, position)}: {str(error)[-300:]}"
    except RecursionError:
        problem = f"the object at line {line_at(text, position)} is nested too deeply"
    raise FormatError(f"{what}: {problem.rstrip('.')}. Save or fetch the file again.")


def _starts_line_after_log(text: str, position: int) -> bool:
    before = text[:position]
    return before.count("{") == before.count("}")


def _summary_graphs(source: Source) -> list[Any]:
    """A summary that is still being written may end inside a record, unless that is a graph's."""
    what = f"{source.label} is a damaged MindSpore summary"
    data, position, graphs = source.data, 0, []
    while position + HEADER.size <= len(data):
        start = position + HEADER.size
        end = start + HEADER.unpack_from(data, position)[0]
        if any(field[:2] == _EVENT_GRAPH for field in leading_fields(data, start, end, 4)):
            event = parse_binary(graph_messages()["Event"], data[start:end], what, start)
            graphs.append(event.graph_def)
        position = end + FOOTER.size
    return graphs
