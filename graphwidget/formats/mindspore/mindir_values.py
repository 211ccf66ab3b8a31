"""Types and attribute values of MindIR."""

from __future__ import annotations

from typing import Any

from graphwidget.formats.mindspore.arrays import attribute_array, shape_of
from graphwidget.formats.mindspore.wiring import MONAD
from graphwidget.graph.dump.vocabulary import DataType, text_or_bytes
from graphwidget.graph.tensor_type import UNKNOWN, TensorType

_NUMBERS = """float32 uint8 int8 uint16 int16 int32 int64 string bool float16 float64 uint32 uint64
    complex64 complex128 bfloat16"""
SCALAR_DTYPES = dict(enumerate(_NUMBERS.split(), 1))
_TENSOR_DTYPES = SCALAR_DTYPES | {17: "float64", 18: "qint4x2"}
_BOOL, _TUPLE, _LIST, _DICT, _NONE = 9, 20, 21, 22, 25
MONADS = {23: "UMonad", 24: "IOMonad"}
_CLOSURES = range(26, 30)


def tensor_type(tensor: Any) -> TensorType:
    return TensorType(_TENSOR_DTYPES.get(tensor.data_type), shape_of(tensor.dims))


def describes_result(attribute: Any) -> bool:
    """Early versions list each member's shape under a numbered name, marked `shape:`."""
    return bool(
        attribute.ref_attr_name.startswith("shape:")
        or (attribute.name == "shape" and not attribute.ref_attr_name)
    )


def result_types(attribute: Any) -> list[TensorType]:
    """One for each member of a tuple, nested ones flattened."""
    found, pending = [], [attribute]
    while pending:
        member = pending.pop()
        if member.type in _CLOSURES:
            found.append(TensorType("function", None))
        elif member.type in (_TUPLE, _LIST) and member.values:
            pending += reversed(member.values)
        elif member.tensors:
            found += map(tensor_type, member.tensors)
        elif member.type in SCALAR_DTYPES:
            found.append(TensorType(SCALAR_DTYPES[member.type], ()))
        else:
            found.append(MONAD if member.type in MONADS else UNKNOWN)
    return found


def input_types(info: Any) -> list[TensorType]:
    return [tensor_type(tensor) for tensor in info.tensor] or result_types(info.attr_info)


def python_value(attribute: Any) -> Any:
    """Recursion is bounded by protobuf's limit on nested messages."""
    kind = attribute.type
    tensors = [attribute.t] if attribute.HasField("t") else attribute.tensors
    if tensors and attribute.ref_attr_name.startswith("type:"):
        return DataType(tensor_type(tensors[0]).dtype or "undefined")
    if tensors:
        arrays = [attribute_array(tensor, tensor_type(tensor)) for tensor in tensors]
        return arrays[0] if len(arrays) == 1 else arrays
    if kind == _DICT:
        return {item.name: python_value(*item.values[:1] or [item]) for item in attribute.values}
    if attribute.values:
        return [_member(item) for item in attribute.values]
    for name in ("i", "f", "d", "s"):
        if attribute.HasField(name):
            return _scalar(getattr(attribute, name), kind)
    items = [*attribute.ints, *attribute.floats, *attribute.doubles, *attribute.strings]
    if items or kind in (_TUPLE, _LIST):
        return [_scalar(item, kind) for item in items]
    if attribute.HasField("g"):
        return attribute.g.name
    return None if kind == _NONE else MONADS.get(kind, f"attribute of type {kind}")


def _member(attribute: Any) -> Any:
    """A tuple keeps each number in a list of one."""
    value = python_value(attribute)
    single = attribute.type in SCALAR_DTYPES and isinstance(value, list) and len(value) == 1
    return value[0] if single else value


def _scalar(value: Any, kind: int) -> Any:
    if isinstance(value, bytes):
        return text_or_bytes(value)
    return bool(value) if kind == _BOOL else value
