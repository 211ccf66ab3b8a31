"""A model's local functions, and how large the model becomes with one copy per call."""

from __future__ import annotations

from collections import Counter

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto

from graphwidget.formats.onnx.sites import FunctionKey, Site, function_key, subgraphs, text
from graphwidget.graph import limits

MAX_BODIES = 100_000


def local_functions(model: ModelProto) -> dict[FunctionKey, FunctionProto]:
    return {(found.domain, found.name, found.overload): found for found in model.functions}


def call_bindings(
    site: Site, call: NodeProto, function: FunctionProto
) -> dict[str, AttributeProto]:
    defaults = {text(attribute.name): attribute for attribute in function.attribute_proto}
    return defaults | site.attributes(call)


def check_expansion(graph: GraphProto, functions: dict[FunctionKey, FunctionProto]) -> None:
    """Refuses calls that multiply past the limits, before any is expanded."""
    if not functions:
        return
    main: FunctionKey = ("", "", "\0")
    own = {key: _contents(function, functions) for key, function in functions.items()}
    own[main] = _contents(graph, functions)
    totals: dict[FunctionKey, tuple[int, int]] = {}
    entered: set[FunctionKey] = set()
    pending = [main]
    while pending:
        key = pending[-1]
        nodes, bodies, calls = own[key]
        if key not in entered:
            entered.add(key)
            pending += [callee for callee in calls if callee not in entered]
            continue
        for callee, count in calls.items():
            inner_nodes, inner_bodies = totals.get(callee, (0, 0))  # a recursive call stays closed
            nodes, bodies = nodes + count * inner_nodes, bodies + count * inner_bodies
        totals.setdefault(pending.pop(), (min(nodes, 2**62), min(bodies, 2**62)))
    nodes, bodies = totals[main]
    limits.check_limit("The number of nodes after expanding functions", nodes, limits.MAX_NODES)
    check_bodies(bodies)


def check_bodies(count: int) -> None:
    limits.check_limit("The number of subgraphs and function calls", count, MAX_BODIES)


def _contents(
    root: GraphProto | FunctionProto, functions: dict[FunctionKey, FunctionProto]
) -> tuple[int, int, Counter[FunctionKey]]:
    """The nodes, bodies and calls in one graph or function, with those of its subgraphs."""
    graphs, nodes = [root], 0
    calls: Counter[FunctionKey] = Counter()
    for graph in graphs:
        nodes += len(graph.node) + len(graph.input)
        for node in graph.node:
            if (key := function_key(node)) in functions:
                calls[key] += 1
            elif node.attribute:
                graphs += [inner for _, inner in subgraphs({a.name: a for a in node.attribute})]
    return nodes, len(graphs), calls
