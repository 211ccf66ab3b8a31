"""Refuses a node whose operands do not suit its op, before a runtime has to."""

from __future__ import annotations

from onnx import NodeProto, checker, helper, shape_inference

from graphwidget.formats.onnx.sites import Site
from graphwidget.formats.onnx.value_types import DTYPE_CODES
from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import InvalidArgumentError


def check_operands(columns: Columns, node: int, proto: NodeProto, site: Site) -> None:
    """Judges only by what is known for sure: dtypes, and fixed sizes that must agree."""
    schema = site.schema(proto.op_type, proto.domain)
    open_ended = any(a.HasField("g") or a.ref_attr_name for a in proto.attribute)
    operands = [tensor for tensor in columns.operands[node] if tensor >= 0]
    if schema is None or open_ended or not operands:
        return
    types, told = {}, []
    for tensor in operands:
        dtype, shape = columns.tensor_type(tensor)
        if dtype not in DTYPE_CODES:
            return
        sizes = None if shape is None else [n if isinstance(n, int) else None for n in shape]
        name = columns.tensor_names[tensor]
        types[name] = helper.make_tensor_type_proto(DTYPE_CODES[dtype], sizes)
        told.append(f"{columns.tensor_name(tensor)} is {dtype} {'' if shape is None else shape}")
    opsets = [helper.make_opsetid(*pair) for pair in site.opsets.items()]
    try:
        shape_inference.infer_node_outputs(schema, proto, types, opset_imports=opsets)
    except (checker.ValidationError, shape_inference.InferenceError) as error:
        # Runtimes forgive some of ONNX's other rules on shapes, and published models rely on that.
        if not isinstance(error, checker.ValidationError) and "Incompatible dim" not in str(error):
            return
        raise InvalidArgumentError(
            f"{columns.names[node]!r} ({proto.op_type}) cannot take its inputs: "
            f"{str(error).splitlines()[0].strip().rstrip('.')}. "
            f"{'; '.join(map(str.strip, told[:4]))}. "
            "Give constants the dtype and shape that the op needs, or add a Cast or Reshape."
        ) from None
