"""The keys that a node's line gives its inputs and subgraphs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import groupby

from graphwidget.graph.draft import Body
from graphwidget.graph.dump.spelling import key_text, quoted

UNNAMED_GRAPH = re.compile(r"_graph_[0-9]+")
_SUBSCRIPT = re.compile(r"\[([0-9]+)\]$")


def numbered_inputs(names: Sequence[str]) -> list[str]:
    """Readers give a dynamic input's members as `x[0]`, `x[1]`, or all as `x`; CANN has `x_0`."""
    numbered = []
    for name, members in groupby(names):
        if (count := len(list(members))) > 1 and name:
            numbered += [f"{name}_{position}" for position in range(count)]
        else:
            numbered += [_SUBSCRIPT.sub(r"_\1", name) if name.endswith("]") else name] * count
    return numbered


def implied_label(op: str, graph_name: str) -> str:
    """The label of a subgraph under `_graph_N`: a function `domain.F` opens as `F` under op `F`."""
    return op if graph_name.endswith(f".{op}") else ""


def segment_of(label: str, graph_name: str) -> str:
    return (label or graph_name).replace("/", "_") or "graph"


def subgraph_key(op: str, position: int, body: Body, graph_name: str, segment: str) -> str:
    """It has to tell a reader the scope's segment, unless the printed name of the graph does."""
    if body.label in ("", op) and segment == segment_of(implied_label(op, graph_name), graph_name):
        return f"_graph_{position}"
    return quoted(segment) if UNNAMED_GRAPH.fullmatch(segment) else key_text(segment)
