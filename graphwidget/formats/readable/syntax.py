"""Splits a readable dump into graphs and lines. Names stay as written, quotes included."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from graphwidget.formats.readable.values import (
    QUOTED,
    TYPE,
    attribute_value,
    tensor_type,
    unquoted,
)
from graphwidget.graph.dump.spelling import BARE_KEY
from graphwidget.graph.dump.vocabulary import Printed
from graphwidget.graph.tensor_type import TensorType

# On one line. Each is first tried as a list of strings, which can read to the end of the line.
_MAX_DOUBTFUL = 64
_HEADER = re.compile(rf'graph\((?:e({QUOTED})|"(.*)")\):')
_DEFINITION = re.compile(
    rf'%({QUOTED}|[^"](?:[^ ]++| (?!:))*+) : (?:({TYPE}) )?\[#?users=([0-9]{{1,18}})\] = '
)
_ELEMENT = re.compile(rf'get_element\[node=%({QUOTED}|[^"].*)\]\(([0-9]{{1,18}})\)')
_NODE = re.compile(rf'Node\[type=({QUOTED}|(?!").*?)\] \(')
_REFERENCE = rf'(?:({QUOTED}|{BARE_KEY})=)?%({QUOTED}|[^"].*?)'
_INPUT = re.compile(rf"{_REFERENCE}(, |\), attrs = \{{|\)\)$)")
_RESULT = re.compile(rf"{_REFERENCE}(, |\)$)")
_KEY = re.compile(rf"({QUOTED}|{BARE_KEY}): ")
_SUBGRAPH = re.compile(rf'%({QUOTED}|[^"].*?)(?=, |\}}\)$)')


class DumpError(Exception):
    """(the line's number, the problem)"""


@dataclass(slots=True)
class NodeLine:
    number: int
    name: str
    op: str
    outputs: int
    type: TensorType
    inputs: list[tuple[str, str]] = field(default_factory=list)  # (input's name, value)
    subgraphs: list[tuple[str, str]] = field(default_factory=list)  # (key, graph's name)
    attrs: dict[str, Any] = field(default_factory=dict)


@dataclass(slots=True)
class ElementLine:
    number: int
    node: str
    slot: int
    type: TensorType


@dataclass(eq=False)
class GraphText:
    number: int
    name: str
    nodes: list[NodeLine] = field(default_factory=list)
    elements: dict[str, ElementLine] = field(default_factory=dict)
    returns: list[str] = field(default_factory=list)
    return_number: int = 0


def parse_dump(text: str) -> list[GraphText]:
    graphs: list[GraphText] = []
    for number, padded in enumerate(text.split("\n"), 1):
        line = padded.strip()
        try:
            if header := _HEADER.fullmatch(line):
                graphs.append(GraphText(number, unquoted(header[1]) if header[1] else header[2]))
            elif graphs and line:
                _parse_line(line, number, graphs[-1])
            elif _DEFINITION.match(line):  # Anything else before the first graph is a log.
                raise ValueError('graph("name"): before the first node')
        except ValueError as error:
            raise DumpError(number, f"expected {error}, in {line[:80]!r}") from None
    if not graphs:
        raise DumpError(1, 'expected graph("name"): here or on a later line')
    return graphs


def _parse_line(line: str, number: int, graph: GraphText) -> None:
    if graph.return_number:
        raise ValueError('graph("name"): after the return')
    if line.startswith("return ("):
        results = [] if line == "return ()" else _references(_RESULT, line, len("return ("))[0]
        graph.returns, graph.return_number = [value for _, value in results], number
        return
    if not (head := _DEFINITION.match(line)):
        raise ValueError("'%name : [#users=N] = ...' or 'return (...)'")
    name, made = head[1], tensor_type(head[2])
    if element := _ELEMENT.fullmatch(line, head.end()):
        if name in graph.elements:
            raise ValueError("a name that this graph does not have yet")
        graph.elements[name] = ElementLine(number, element[1], int(element[2]), made)
    elif opening := _NODE.match(line, head.end()):
        node = NodeLine(number, name, unquoted(opening[1]), int(head[3]), made)
        _parse_arguments(line, opening.end(), node)
        graph.nodes.append(node)
    else:
        raise ValueError("'Node[type=...] (...)' or 'get_element[node=%name](N)'")


def _references(
    pattern: re.Pattern[str], line: str, position: int
) -> tuple[list[tuple[str, str]], int]:
    found = []
    while match := pattern.match(line, position):
        found.append((unquoted(match[1] or ""), match[2]))
        position = match.end()
        if match[3] != ", ":
            return found, position
    raise ValueError("a closed list of 'name=%value'")


def _parse_arguments(line: str, position: int, node: NodeLine) -> None:
    if line.startswith("inputs = (", position):
        node.inputs, position = _references(_INPUT, line, position + len("inputs = ("))
        if line.endswith("))", 0, position):
            return
    elif line.startswith("attrs = {", position):
        position += len("attrs = {")
    elif line[position:] == ")":
        return
    else:
        raise ValueError("'inputs = (...)', 'attrs = {...}' or ')'")
    doubtful = 0
    while key := _KEY.match(line, position):
        if subgraph := _SUBGRAPH.match(line, key.end()):
            node.subgraphs.append((key[1], unquoted(subgraph[1])))
            position = subgraph.end()
        else:
            value, position = attribute_value(line, key.end())
            node.attrs[unquoted(key[1])] = value
            doubtful += isinstance(value, Printed) and '"' in value
            if doubtful > _MAX_DOUBTFUL:
                raise ValueError(f"at most {_MAX_DOUBTFUL} values of unknown kinds that hold text")
        if not line.startswith(", ", position):
            break
        position += 2
    if line[position:] != "})":
        raise ValueError("'key: value' or '})' among the attributes")
