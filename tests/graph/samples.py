"""Graphs for the tests of the core and the widget."""

import random

import networkx as nx

import graphwidget as gw
from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import Draft, Kind

MATRIX = ("float32", (2, 2))


def small_graph():
    b = gw.GraphBuilder("net")
    b.add("x", "Data", kind="input", outputs=[("float32", ("batch", 4))])
    b.add("fc/weight", "Parameter", kind="parameter", value=[[1.0, 2.0]] * 4)
    b.add("fc/MatMul", "MatMul", ["x", "fc/weight"], attrs={"axes": [0]}, outputs=[MATRIX])
    b.add("block/split", "Split", ["fc/MatMul"], outputs=[MATRIX, MATRIX])
    b.add("block/act/relu", "Relu", ["block/split:1"], outputs=[MATRIX], device="gpu:0")
    b.add("block/add", "Add", ["block/act/relu", None, "block/split:0", "^x"], outputs=[MATRIX])
    b.add("square", "Mul", ["block/add", "block/add"])
    return b.build(["square"])


def random_graph(seed, count=60):
    """A graph with nested scopes, cycles and control edges, and the same in networkx."""
    rng = random.Random(seed)
    names = ["/".join([*rng.choices("abc", k=rng.randrange(4)), f"n{i}"]) for i in range(count)]
    slots = {name: rng.randint(1, 3) for name in names}
    builder, reference = gw.GraphBuilder("random"), nx.MultiDiGraph()
    reference.add_nodes_from(names)
    for position, name in enumerate(names):
        inputs = []
        for _ in range(rng.randrange(4) if position else 0):
            source = rng.choice(names if rng.random() < 0.08 else names[:position])
            tensor = None if rng.random() < 0.15 else f"{source}:{rng.randrange(slots[source])}"
            inputs.append(tensor or f"^{source}")
            reference.add_edge(source, name, tensor=tensor)
        builder.add(name, "Op", inputs, outputs=[MATRIX] * slots[name])
    return builder.build(), reference


def graph_with_bodies():
    """`a/If` passes x to one branch; the other captures `a/neg`."""
    draft = Draft("main", "test")
    main = draft.add_body("main")
    _, x = draft.add_node("x", "Data", kind=Kind.INPUT)
    neg, negated = draft.add_node("a/neg", "Neg")
    draft.connect(neg, [x])
    branch, result = draft.add_node("a/If", "If")
    draft.connect(branch, [x])
    then = draft.add_body("t", owner=branch, label="then_branch")
    _, argument = draft.add_node("arg", "Data", body=then, kind=Kind.INPUT)
    relu, rectified = draft.add_node("Relu", "Relu", body=then)
    draft.connect(relu, [argument])
    draft.bodies[then].inputs, draft.bodies[then].outputs = [argument], [rectified]
    draft.bodies[then].arguments = [(x, argument)]
    otherwise = draft.add_body("e", owner=branch, label="else_branch")
    exp, raised = draft.add_node("Exp", "Exp", body=otherwise)
    draft.connect(exp, [negated])
    draft.bodies[otherwise].outputs = [raised]
    draft.bodies[main].inputs, draft.bodies[main].outputs = [x], [result]
    return gw.Graph(assemble(draft))


def layered_graph(layers, ops=3):
    b = gw.GraphBuilder("layers")
    last = b.add("x", "Data", kind="input", outputs=[MATRIX])
    for layer in range(layers):
        for op in range(ops):
            kind = ("MatMul", "Relu", "Add")[op % 3]
            last = b.add(f"layer.{layer}/{kind}_{op}", kind, [last], outputs=[MATRIX])
    return b.build([last])
