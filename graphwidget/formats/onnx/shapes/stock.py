"""Asks the onnx library about ops that have no rule here, one node at a time."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import NodeProto, checker, defs, helper, numpy_helper, shape_inference

from graphwidget.formats.onnx.shapes.facts import Call, Fact
from graphwidget.formats.onnx.shapes.sizes import Expr, Size, unknown
from graphwidget.formats.onnx.value_types import declared_type, type_proto
from graphwidget.graph.tensor_type import TensorType

_REFUSALS = (
    shape_inference.InferenceError,
    checker.ValidationError,
    defs.SchemaError,
    ValueError,
    TypeError,
    IndexError,
    RuntimeError,
)


def stock_facts(call: Call, node: NodeProto, schema: Any) -> list[Fact]:
    aliases: dict[Size, str] = {}
    types, data = {}, {}
    for slot, fact in enumerate(call.inputs):
        node.input.append("" if fact is None else f"in{slot}")
        if fact is None:
            continue
        shape = fact.shape and tuple(
            size if isinstance(size, int) else aliases.setdefault(size, f"size{len(aliases)}")
            for size in fact.shape
        )
        if (proto := type_proto(TensorType(fact.dtype, shape))) is None:
            return []
        types[f"in{slot}"] = proto
        if fact.values is not None and not any(
            item is None or isinstance(item, Expr) for item in fact.values.flat
        ):
            data[f"in{slot}"] = numpy_helper.from_array(np.array(fact.values, dtype=fact.dtype))
    node.output.extend(f"out{slot}" for slot in range(call.output_count))
    opsets = [helper.make_opsetid(node.domain, schema.since_version)]
    try:
        found = shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
    except _REFUSALS:
        return []
    meanings: dict[object, Size] = {alias: size for size, alias in aliases.items()}
    facts = []
    for name in node.output:
        dtype, dims = declared_type(found[name]) if name in found else (None, None)
        sizes = (
            dim if isinstance(dim, int) else meanings.get(dim) or unknown() for dim in dims or ()
        )
        facts.append(Fact(dtype, None if dims is None else tuple(sizes)))
    return facts
