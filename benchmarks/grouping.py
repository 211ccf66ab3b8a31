"""Time to group a graph for display and hash its scopes, flat and scoped."""

import random
import time

from graphwidget.graph.assemble import assemble
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.grouping import display_hierarchy, scope_signatures
from graphwidget.graph.tensor_type import TensorType

MATRIX = [TensorType("float32", (4, 4))]
SUBLAYER = ["ReduceMean", "Sub", "Mul", "Sqrt", "Div", "MatMul", "Add", "Relu", "MatMul", "Add"]
SUBLAYERS = 5
CASES = [
    ("flat", 10_000, None),
    ("flat", 100_000, 0.25),
    ("flat, no repeats", 100_000, None),
    ("scoped", 100_000, None),
    ("scoped", 1_000_000, 1.5),
]


def residual_network(kind, ops):
    chance, draft = random.Random(0), Draft("benchmark", "builder")
    draft.add_body("benchmark")
    _, x = draft.add_node("x", "Data", kind=Kind.INPUT)
    for number in range(ops // len(SUBLAYER)):
        layer, sublayer = divmod(number, SUBLAYERS)
        prefix = f"layers.{layer}/sub.{sublayer}/" if kind == "scoped" else f"n{number}_"
        steps = chance.sample(SUBLAYER, len(SUBLAYER)) if "no repeats" in kind else SUBLAYER
        residual = x
        for step, op in enumerate(steps):
            operands = [x, residual] if op in ("Sub", "Add") else [x]
            if op == "MatMul":
                weight = f"{prefix}w{step}"
                operands.append(draft.add_node(weight, "w", kind=Kind.PARAMETER, outputs=MATRIX)[1])
            node, x = draft.add_node(f"{prefix}{op}{step}", f"{op}{sublayer}")
            draft.connect(node, operands)
    return assemble(draft)


def main():
    print("| Graph | Ops | Groups | Seconds | Target |\n| --- | --- | --- | --- | --- |")
    for kind, ops, target in CASES:
        columns = residual_network(kind, ops)
        start = time.perf_counter()
        hierarchy = display_hierarchy(columns)
        scope_signatures(columns, hierarchy)
        seconds = time.perf_counter() - start
        verdict = "" if target is None else f"{target}, {'met' if seconds <= target else 'missed'}"
        groups = len(hierarchy) - len(columns.hierarchy)
        print(f"| {kind} | {ops:,} | {groups:,} | {seconds:.2f} | {verdict} |")


if __name__ == "__main__":
    main()
