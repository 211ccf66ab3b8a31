"""Types and attribute values of debugger and summary graphs."""

from __future__ import annotations

from typing import Any

from google.protobuf.message import DecodeError

from graphwidget.formats.mindspore.arrays import attribute_array, shape_of
from graphwidget.formats.mindspore.schema import DATA_TYPES, graph_messages
from graphwidget.formats.mindspore.wiring import MONAD
from graphwidget.formats.protobuf_wire import VARINT, leading_fields
from graphwidget.graph.dump.vocabulary import DataType
from graphwidget.graph.tensor_type import UNKNOWN, TensorType

_DTYPES = {number: DATA_TYPES[number].lower() for number in (*range(1, 14), 43, 44, 46, 48)}
_TUPLE, _LIST, _NONE = 31, 32, 34
_MONADS = (43, 44)  # outside a tensor; the summary flavour gives these numbers to complex elements
_SCALARS = ("bool_val", "int_val", "uint_val", "float_val", "double_val", "str_val")


def output_types(proto: Any) -> list[TensorType]:
    """One for each member of a tuple, nested ones flattened."""
    found, pending = [], [proto]
    while pending:
        member = pending.pop()
        if member.sequence_type.elem_types:
            pending += reversed(member.sequence_type.elem_types)
        else:
            found.append(_single_type(member, in_tuple=member is not proto))
    return found


def _single_type(proto: Any, *, in_tuple: bool) -> TensorType:
    if not proto.HasField("tensor_type"):
        if proto.data_type in _MONADS:
            return MONAD
        return TensorType(_DTYPES[proto.data_type], ()) if proto.data_type in _DTYPES else UNKNOWN
    dims = proto.tensor_type.shape.dim
    # MindSpore writes no shape for a scalar, but also none for any member of a tuple.
    shape = None if in_tuple and not dims else shape_of([dim.size for dim in dims])
    if shape and any(dim.name for dim in dims):
        shape = tuple(
            dim.name if dim.name and not size else size
            for dim, size in zip(dims, shape, strict=True)
        )
    return TensorType(_DTYPES.get(proto.tensor_type.elem_type), shape)


def element_dtype(value: Any) -> str | None:
    """The dtype of a number, or of a tuple's first."""
    return _DTYPES.get(value.values[0].dtype if value.values else value.dtype)


def stored_tensor(tensor: Any) -> tuple[Any, TensorType]:
    """The message of either flavour, and its type."""
    if isinstance(tensor, bytes):
        summary = any(field[:2] == (2, VARINT) for field in leading_fields(tensor))
        flavour = graph_messages()["SummaryTensor" if summary else "DebuggerTensor"]
        try:
            tensor = flavour.FromString(tensor)
        except DecodeError:
            return flavour(), UNKNOWN
    return tensor, TensorType(_DTYPES.get(tensor.data_type), shape_of(tensor.dims))


def python_value(value: Any) -> Any:
    """Recursion is bounded by protobuf's limit on nested messages."""
    for name in _SCALARS:
        if value.HasField(name):
            return getattr(value, name)
        if items := getattr(value, f"{name}s"):
            return list(items)
    if value.HasField("tensor_val"):
        return attribute_array(*stored_tensor(value.tensor_val))
    if value.tensor_vals:
        return [attribute_array(*stored_tensor(tensor)) for tensor in value.tensor_vals]
    if value.values or value.dtype in (_TUPLE, _LIST):
        return [python_value(item) for item in value.values]
    if value.dict_val:
        return {item.key: python_value(item.value) for item in value.dict_val}
    if value.HasField("type_val"):
        code = value.type_val.tensor_type.elem_type or value.type_val.data_type
        return DataType(_DTYPES[code]) if code in _DTYPES else _type_name(code)
    if value.HasField("graph"):
        return value.graph.name
    if value.graphs:
        return [graph.name for graph in value.graphs]
    return None if value.dtype in (0, _NONE) else _type_name(value.dtype)


def _type_name(code: int) -> str:
    return f"DT_{DATA_TYPES.get(code, code)}"
