"""Small files that describe huge graphs are refused before they take much memory."""

import subprocess
import sys

import pytest
from onnx import TensorProto, helper

CAPPED = """
import resource, sys
import onnx, pandas, psutil
import graphwidget as gw

cap = psutil.Process().memory_info().vms + 2**30
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
try:
    gw.load(sys.stdin.buffer.read()).value("w")
except gw.LimitError:
    print("refused")
"""
LEVELS = 40  # each calls the next twice


def onnx_calls():
    def twice(level):
        callee = (
            {"op_type": f"f{level}", "domain": "local"} if level < LEVELS else {"op_type": "Neg"}
        )
        return [helper.make_node(inputs=[a], outputs=[b], **callee) for a, b in ("xh", "hy")]

    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    functions = [
        helper.make_function("local", f"f{level}", ["x"], ["y"], twice(level + 1), opsets)
        for level in range(LEVELS)
    ]
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [1]) for name in "xy")
    graph = helper.make_graph(twice(0), "calls", [x], [y])
    return helper.make_model(graph, functions=functions, opset_imports=opsets).SerializeToString()


def onnx_sparse_weight():
    values = helper.make_tensor("w", TensorProto.FLOAT, [1], [1.0])
    indices = helper.make_tensor("i", TensorProto.INT64, [1], [0])
    weight = helper.make_sparse_tensor(values, indices, [2**20, 2**20])
    graph = helper.make_graph([], "sparse", [], [], sparse_initializer=[weight])
    return helper.make_model(graph).SerializeToString()


def hlo_calls():
    parts = ["HloModule calls", "f0 {\n  ROOT x = f32[] parameter(0)\n}"]
    for level in range(1, LEVELS + 1):
        parts.append(
            f"{'ENTRY ' * (level == LEVELS)}f{level} {{\n  x = f32[] parameter(0)\n"
            f"  h = f32[] call(x), to_apply=f{level - 1}\n"
            f"  ROOT y = f32[] call(h), to_apply=f{level - 1}\n}}"
        )
    return "\n\n".join(parts).encode()


def readable_calls():
    parts = []
    for level in range(LEVELS):
        attrs = f"attrs = {{then_branch: %g{level + 1}, else_branch: %g{level + 1}}}"
        call = f"Node[type=If] ({attrs})" if level < LEVELS - 1 else "Node[type=Data] ()"
        parts.append(f'graph("g{level}"):\n  %y : [#users=1] = {call}\n\n  return (%y)\n')
    return "\n".join(parts).encode()


def graphdef_calls():
    pytest.importorskip("tensorboard")

    def twice(field, level):
        op = f"f{level}" if level < LEVELS else "NoOp"
        return "\n".join(f'{field} {{ name: "{name}" op: "{op}" }}' for name in "ab")

    functions = [
        f'function {{ signature {{ name: "f{level}" }} {twice("node_def", level + 1)} }}'
        for level in range(LEVELS)
    ]
    return f"{twice('node', 0)}\nlibrary {{ {' '.join(functions)} }}\n".encode()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
@pytest.mark.parametrize(
    "make", [onnx_calls, onnx_sparse_weight, hlo_calls, readable_calls, graphdef_calls]
)
def test_a_file_past_a_limit_is_refused_within_a_gigabyte(make):
    done = subprocess.run([sys.executable, "-c", CAPPED], input=make(), capture_output=True)
    assert done.stdout.strip() == b"refused", done.stderr.decode()
