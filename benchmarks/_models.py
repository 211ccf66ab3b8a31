"""The files that the benchmarks open: real models, and generated ones of any size."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.conftest import REAL_ONNX

CACHE = Path(os.environ.get("GRAPHWIDGET_BENCH_CACHE", Path(__file__).parents[1] / "build/bench"))

# One layer of 50 nodes. "path op operands": x is the layer's input, a number that many nodes
# back, W a weight.
_NORM = """{0} ReduceMean {1}; {0} Sub {2} 1; {0} Mul 1 1; {0} ReduceMean 1; {0} Constant;
    {0} Add 2 1; {0} Sqrt 1; {0} Div 6 1; {0} Mul 1 W"""
_HEADS = "attn/{0} MatMul {1} W; attn/{0} Add 1 W; attn Reshape 1 {2}; attn Transpose 1"
_LAYER = f"""{_NORM.format("ln1", "x", "x")}; attn Constant; {_HEADS.format("q", 2, 3)};
    {_HEADS.format("k", 6, 7)}; {_HEADS.format("v", 10, 11)}; attn MatMul 9 5; attn Constant;
    attn Div 2 1; attn Add 1 mask; attn Softmax 1; attn MatMul 1 6; attn Transpose 1;
    attn Constant; attn Reshape 2 1; attn/o MatMul 1 W; attn/o Add 1 W; . Add x 1;
    {_NORM.format("ln2", 1, 2)}; mlp/up MatMul 1 W; mlp/up Add 1 W; mlp/act Sigmoid 1;
    mlp/act Mul 2 1; mlp/down MatMul 1 W; mlp/down Add 1 W; . Add 16 1"""
_STEPS = [step.split() for step in _LAYER.split(";")]


def real_model(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    path = CACHE / f"{name}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # The download is a symbolic link, which Netron does not serve.
        shutil.copyfile(hf_hub_download(*REAL_ONNX[name]), path)
    return path


def generated_model(nodes: int, *, flat: bool = False) -> Path:
    """A transformer's structure with tiny weights and every shape declared. It does not run."""
    path = CACHE / f"{'flat' if flat else 'scoped'}-{nodes}.onnx"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # In another process, which takes its memory with it.
        arguments = [str(path), str(nodes), "flat" if flat else "scoped"]
        subprocess.run([sys.executable, "-m", __spec__.name, *arguments], check=True)
    return path


def _write(path: str, nodes: int, flat: bool) -> None:
    from onnx import TensorProto, helper

    model = helper.make_model(helper.make_graph([], "generated", [], []), ir_version=8)
    model.opset_import[0].version = 17
    graph, counts, x = model.graph, {}, "x"
    hidden = helper.make_tensor_type_proto(TensorProto.FLOAT, ["batch", "seq", 4])
    scalar = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
    attributes = {
        "Constant": [
            helper.make_attribute("value", helper.make_tensor("", TensorProto.FLOAT, [], [0.5]))
        ],
        "ReduceMean": [helper.make_attribute("axes", [-1])],
        "Softmax": [helper.make_attribute("axis", -1)],
        "Transpose": [helper.make_attribute("perm", [0, 2, 1])],
    }
    for name in ("x", "mask"):
        graph.input.add(name=name, type=hidden)
    for layer in range(nodes // len(_STEPS)):
        made = []
        for scope, op, *operands in _STEPS:
            prefix = f"/layers.{layer}/{scope}/".replace("/./", "/")
            stem = op if flat else prefix + op
            counts[stem] = counts.get(stem, -1) + 1
            name = f"{stem}_{counts[stem]}" if counts[stem] else stem
            weight = prefix[1:].replace("/", ".") + ("bias" if op == "Add" else "weight")
            named = {"x": x, "mask": "mask", "W": f"w{len(graph.initializer)}" if flat else weight}
            if "W" in operands:
                dims = [4, 4] if op == "MatMul" else [4]
                data = bytes(4 ** (len(dims) + 1))
                graph.initializer.add(name=named["W"], data_type=1, dims=dims, raw_data=data)
            inputs = [named.get(operand) or made[-int(operand)] for operand in operands]
            made.append(f"{name}_output_0")
            graph.node.add(
                name=name, op_type=op, input=inputs, output=made[-1:], attribute=attributes.get(op)
            )
            graph.value_info.add(name=made[-1], type=scalar if op == "Constant" else hidden)
        x = made[-1]
    graph.output.append(graph.value_info.pop())
    Path(path).write_bytes(model.SerializeToString())


if __name__ == "__main__":
    _write(sys.argv[1], int(sys.argv[2]), sys.argv[3] == "flat")
