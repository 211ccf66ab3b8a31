"""Time to diff two large ONNX graphs, and how it grows with their size."""

import random
import time

import numpy as np
from onnx import TensorProto, helper, numpy_helper

import graphwidget as gw

BLOCK = ["MatMul", "Add", "Relu", "MatMul", "Add", "LeakyRelu", "Add"]
WEIGHTS_PER_BLOCK = 3
TARGET_NODES, TARGET_SECONDS = 100_000, 10


def network(nodes, *, edits=0, renumbered=False):
    """Residual blocks. Half of the edits insert a node, and half change an attribute."""
    blocks = nodes // (len(BLOCK) + WEIGHTS_PER_BLOCK)
    edited = random.Random(0).sample(range(blocks), edits)
    longer, steeper = set(edited[::2]), set(edited[1::2])
    values = np.random.default_rng(0).normal(size=(blocks, WEIGHTS_PER_BLOCK, 2, 2))
    numbers = list(range(2 * nodes))
    if renumbered:
        random.Random(1).shuffle(numbers)
    made, weights, x = [], [], "x"
    for block in range(blocks):
        own = [f"w{numbers.pop()}" for _ in range(WEIGHTS_PER_BLOCK)]
        weights += map(numpy_helper.from_array, values[block].astype(np.float32), own)
        seconds = [own[0], own[1], None, own[2], x, None, x]
        for op, second in zip(BLOCK, seconds, strict=True):
            name = f"n{numbers.pop()}"
            attrs = {"alpha": 0.2 if block in steeper else 0.1} if op == "LeakyRelu" else {}
            made.append(helper.make_node(op, [x, second] if second else [x], [name], name, **attrs))
            x = name
        if block in longer:
            made.append(helper.make_node("Tanh", [x], [f"new{block}"], f"new{block}"))
            x = f"new{block}"
    ends = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [2, 2]) for name in ("x", x)]
    return gw.load(helper.make_model(helper.make_graph(made, "net", ends[:1], ends[1:], weights)))


def main():
    print("| Second graph | Nodes | Changes found | Seconds | Target |")
    print("| --- | --- | --- | --- | --- |")
    for nodes in (10_000, TARGET_NODES):
        before = network(nodes)
        for label, edits, renumbered in (
            ("100 edits", 100, False),
            ("renumbered", 0, True),
            ("renumbered, 100 edits", 100, True),
        ):
            after = network(nodes, edits=edits, renumbered=renumbered)
            start = time.perf_counter()
            found = gw.diff(before, after).nodes["group"].nunique()
            seconds = time.perf_counter() - start
            verdict = f"{TARGET_SECONDS}, {'met' if seconds < TARGET_SECONDS else 'missed'}"
            target = verdict if nodes == TARGET_NODES else ""
            print(f"| {label} | {nodes:,} | {found} | {seconds:.2f} | {target} |", flush=True)


if __name__ == "__main__":
    main()
