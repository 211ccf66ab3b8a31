"""A small transformer encoder as an ONNX model, named as PyTorch's exporter would name it."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from graphwidget.graph.errors import InvalidArgumentError

if TYPE_CHECKING:
    import onnx

VOCABULARY, POSITIONS, WIDTH, HEADS, HIDDEN = 256, 128, 64, 4, 256


def transformer(layers: int = 4, *, seed: int = 0) -> onnx.ModelProto:
    """A masked-language model with random weights, which ONNX Runtime can run.

    It takes `input_ids` (below 256) and `attention_mask` (1 for a token, 0 for padding), both
    int64 of shape (batch, sequence) with at most 128 positions, and gives `logits`.
    """
    from onnx import TensorProto, helper

    if layers < 1:
        raise InvalidArgumentError(f"A transformer needs at least 1 layer; got {layers}.")
    parts = _Parts(seed)
    x, mask = parts.embeddings("embeddings"), parts.mask("mask")
    for index in range(layers):
        x = parts.layer(f"encoder/layer.{index}", x, mask)
    parts.linear("head/decoder", parts.norm("head/norm", x), WIDTH, VOCABULARY)
    parts.nodes[-1].output[0] = "logits"

    tokens: list[str | int] = ["batch", "sequence"]
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.INT64, tokens)
        for name in ("input_ids", "attention_mask")
    ]
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [*tokens, VOCABULARY])
    return helper.make_model(
        helper.make_graph(parts.nodes, "transformer", inputs, [logits], parts.weights),
        ir_version=10,
        opset_imports=[helper.make_opsetid("", 20)],
        producer_name="graphwidget.examples",
    )


class _Parts:
    """Each method adds nodes in a scope and returns the name of their result."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self._random = np.random.default_rng(seed)
        self._seen: Counter[str] = Counter()

    def op(self, scope: str, op: str, *inputs: str, **attrs: Any) -> str:
        from onnx import helper

        base = f"/{scope}/{op}"
        name = f"{base}_{self._seen[base]}" if self._seen[base] else base
        self._seen[base] += 1
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_output_0"], name, **attrs))
        return f"{name}_output_0"

    def constant(self, scope: str, value: ArrayLike) -> str:
        from onnx import numpy_helper

        array = np.asarray(value)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        return self.op(scope, "Constant", value=numpy_helper.from_array(array))

    def weight(self, scope: str, leaf: str, *shape: int, mean: float = 0, std: float = 0.02) -> str:
        from onnx import numpy_helper

        name = f"{scope.replace('/', '.')}.{leaf}"
        values = self._random.normal(mean, std, shape).astype(np.float32)
        self.weights.append(numpy_helper.from_array(values, name))
        return name

    def linear(self, scope: str, x: str, inputs: int, outputs: int) -> str:
        weight = self.weight(scope, "weight", inputs, outputs, std=inputs**-0.5)
        product = self.op(scope, "MatMul", x, weight)
        return self.op(scope, "Add", product, self.weight(scope, "bias", outputs))

    def norm(self, scope: str, x: str) -> str:
        scale, bias = self.weight(scope, "weight", WIDTH, mean=1), self.weight(scope, "bias", WIDTH)
        return self.op(scope, "LayerNormalization", x, scale, bias, axis=-1, epsilon=1e-5)

    def embeddings(self, scope: str) -> str:
        word, position = f"{scope}/word", f"{scope}/position"
        shape = self.op(scope, "Shape", "input_ids")
        length = self.op(scope, "Gather", shape, self.constant(scope, 1), axis=0)
        steps = self.op(scope, "Range", self.constant(scope, 0), length, self.constant(scope, 1))
        words = self.weight(word, "weight", VOCABULARY, WIDTH, std=1)
        positions = self.weight(position, "weight", POSITIONS, WIDTH, std=0.3)
        looked_up = self.op(word, "Gather", words, "input_ids")
        return self.op(scope, "Add", looked_up, self.op(position, "Gather", positions, steps))

    def mask(self, scope: str) -> str:
        from onnx import TensorProto

        spread = self.op(scope, "Unsqueeze", "attention_mask", self.constant(scope, [1, 2]))
        kept = self.op(scope, "Cast", spread, to=TensorProto.FLOAT)
        padding = self.op(scope, "Sub", self.constant(scope, 1.0), kept)
        return self.op(scope, "Mul", padding, self.constant(scope, -10_000.0))

    def attention(self, scope: str, x: str, mask: str) -> str:
        def by_head(name: str, order: list[int]) -> str:
            projected = self.linear(f"{scope}/{name}", x, WIDTH, WIDTH)
            shape = self.constant(scope, [0, 0, HEADS, WIDTH // HEADS])
            return self.op(
                scope, "Transpose", self.op(scope, "Reshape", projected, shape), perm=order
            )

        query, key = by_head("query", [0, 2, 1, 3]), by_head("key", [0, 2, 3, 1])
        value = by_head("value", [0, 2, 1, 3])
        y = self.op(scope, "MatMul", query, key)
        y = self.op(scope, "Mul", y, self.constant(scope, (WIDTH // HEADS) ** -0.5))
        y = self.op(scope, "Softmax", self.op(scope, "Add", y, mask), axis=-1)
        y = self.op(scope, "Transpose", self.op(scope, "MatMul", y, value), perm=[0, 2, 1, 3])
        y = self.op(scope, "Reshape", y, self.constant(scope, [0, 0, WIDTH]))
        return self.linear(f"{scope}/output", y, WIDTH, WIDTH)

    def mlp(self, scope: str, x: str) -> str:
        y = self.op(scope, "Gelu", self.linear(f"{scope}/up", x, WIDTH, HIDDEN))
        return self.linear(f"{scope}/down", y, HIDDEN, WIDTH)

    def layer(self, scope: str, x: str, mask: str) -> str:
        attended = self.attention(f"{scope}/attention", self.norm(f"{scope}/norm1", x), mask)
        x = self.op(scope, "Add", x, attended)
        return self.op(scope, "Add", x, self.mlp(f"{scope}/mlp", self.norm(f"{scope}/norm2", x)))
