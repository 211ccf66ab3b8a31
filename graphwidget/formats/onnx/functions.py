"""A model's local functions, and how large the model becomes with one copy per call."""

from __future__ import annotations

from itertools import chain

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from graphwidget.formats.call_plan import check_copied, copy_size, recursive_calls
from graphwidget.formats.onnx.contents import list_ops
from graphwidget.formats.onnx.sites import FunctionKey, Site, function_key, subgraphs, text
from graphwidget.graph import limits

MAX_BODIES = 100_000
_MAIN: FunctionKey = ("", "", "\0")


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(found.domain, found.name, found.overload): found for found in model.functions}


def call_bindings(
    site: Site, call: NodeProto, function: FunctionProto
) -> dict[str, AttributeProto]:
    defaults = {text(attribute.name): attribute for attribute in function.attribute_proto}
    return defaults | site.attributes(call)


class Expansion:
    """Refuses calls that multiply past the limits, if it can before any is opened."""

    def __init__(self, graph: GraphProto, functions: dict[FunctionKey, FunctionProto]) -> None:
        self._sizes = {key: _size(function) for key, function in functions.items()}
        self._copied = 0
        if functions:
            own = {key: _contents(function, functions) for key, function in functions.items()}
            own[_MAIN] = _contents(graph, functions)
            recursive_calls([_MAIN], lambda key: own[key][1], lambda key: own[key][0])
            self._copied = -sum(size for size, _ in own.values())  # the first copies are free

    def count(self, site: Site) -> None:
        """Recursive calls, and graphs passed as attributes, can open more than was foreseen."""
        if site.callers:
            called = isinstance(site.proto, FunctionProto)
            self._copied += self._sizes[site.callers[-1]] if called else _size(site.proto)
            check_copied(self._copied)


def check_bodies(count: int) -> None:
    limits.check_limit("The number of subgraphs and function calls", count, MAX_BODIES)


def _size(graph: GraphProto | FunctionProto) -> int:
    """Without its subgraphs."""
    if isinstance(graph, GraphProto):
        leaves = [info.name for info in graph.input] + [found.name for found in graph.initializer]
    else:
        leaves = graph.input[:]
    ops = list_ops(graph.node)
    return copy_size(
        nodes=len(ops.names) + len(leaves),
        tensors=max(len(ops.outputs) + len(leaves), len(graph.value_info)),
        operands=len(ops.operands) + len(graph.output),
        characters=sum(map(len, chain(leaves, ops.names, ops.operands, ops.outputs))),
    )


def _contents(
    root: GraphProto | FunctionProto, functions: dict[FunctionKey, FunctionProto]
) -> tuple[int, list[FunctionKey]]:
    """The calls in a graph or function and its subgraphs, and for a function their size."""
    graphs, calls = [root], []
    for graph in graphs:
        for node in graph.node:
            if (key := function_key(node)) in functions:
                calls.append(key)
            elif node.attribute:
                graphs += [inner for _, inner in subgraphs({a.name: a for a in node.attribute})]
    return sum(map(_size, graphs)) if isinstance(root, FunctionProto) else 0, calls
