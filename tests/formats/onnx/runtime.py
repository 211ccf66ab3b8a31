"""ONNX Runtime as the judge of values and shapes."""

import re

import numpy as np
import onnx
import pytest


def run(model, feeds):
    """The outputs of a ModelProto or a file, by name."""
    ort = pytest.importorskip("onnxruntime")
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if isinstance(model, onnx.ModelProto) else str(model)
    session = ort.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def run_everything(model, feeds):
    exposed = onnx.ModelProto()
    exposed.CopyFrom(model)
    present = {output.name for output in model.graph.output}
    for node in model.graph.node:
        for name in node.output:
            if name and name not in present:
                exposed.graph.output.add(name=name)
    return run(exposed, feeds)


def wrong_types(graph, arrays):
    """Where the graph's dtype or shape contradicts real arrays, which include the inputs."""
    columns = graph.columns
    types = {
        name: columns.tensor_type(t) for t, name in reversed([*enumerate(columns.tensor_names)])
    }
    claims = [
        (name, *types[name], array)
        for name, array in arrays.items()
        if isinstance(array, np.ndarray | np.generic)
    ]
    bound = {}
    inputs = {columns.tensor_names[tensor] for tensor in columns.graph_inputs}
    for _, _, shape, array in sorted(claims, key=lambda claim: claim[0] not in inputs):
        for dim, size in zip(shape or (), array.shape, strict=False):
            if isinstance(dim, str) and re.fullmatch(r"\w+", dim):
                bound.setdefault(dim, size)
    wrong = []
    for name, dtype, shape, array in claims:
        actual = "string" if array.dtype.kind in "OU" else array.dtype.name
        fits = shape is None or (
            len(shape) == array.ndim
            and all(
                dim is None or eval(str(dim), {}, dict(bound)) == size
                for dim, size in zip(shape, array.shape, strict=True)
            )
        )
        if not fits or (isinstance(dtype, str) and dtype != actual):
            wrong.append((name, dtype, shape, actual, array.shape))
    return wrong


def real_feeds(name, batch, length):
    ids = np.random.default_rng(length).integers(1, 100, (batch, length))
    if name.startswith("minilm"):
        return {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
    if name == "kokoro":
        style = np.full((1, 256), 0.01, np.float32)
        return {"input_ids": ids[:1], "style": style, "speed": np.array([4], np.float32)}
    scales = np.array([0.6, 0.3, 0.8], np.float32)
    return {"input": ids, "input_lengths": np.full(batch, length), "scales": scales}
