"""ONNX's types as dtypes and shapes, and back."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from onnx import SparseTensorProto, TensorProto, TypeProto, ValueInfoProto, helper

from graphwidget.graph.tensor_type import UNKNOWN, Dim, TensorType

DTYPES: dict[int, str] = {
    code: "string" if code == TensorProto.STRING else helper.tensor_dtype_to_np_dtype(code).name
    for code in helper.get_all_tensor_dtypes()
}
DTYPE_CODES = {name: code for code, name in DTYPES.items()}


def stored_type(tensor: TensorProto | SparseTensorProto) -> TensorType:
    code = tensor.data_type if isinstance(tensor, TensorProto) else tensor.values.data_type
    return TensorType(DTYPES.get(code), tuple([n if n >= 0 else None for n in tensor.dims[:]]))


def declared_type(proto: TypeProto) -> TensorType:
    """A container has a dtype such as `sequence<float32>`, and no shape."""
    kind = proto.WhichOneof("value")
    if kind in ("tensor_type", "sparse_tensor_type"):
        tensor = getattr(proto, kind)
        shape = tuple(map(_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
        return TensorType(DTYPES.get(tensor.elem_type), shape)
    if kind in ("sequence_type", "optional_type"):
        element = declared_type(getattr(proto, kind).elem_type).dtype or "?"
        return TensorType(f"{kind.removesuffix('_type')}<{element}>", None)
    if kind == "map_type":
        value = declared_type(proto.map_type.value_type).dtype or "?"
        return TensorType(f"map<{DTYPES.get(proto.map_type.key_type, '?')}, {value}>", None)
    return UNKNOWN


def _dim(dim: Any) -> Dim:
    if dim.HasField("dim_value"):
        return int(dim.dim_value) if dim.dim_value >= 0 else None
    name = dim.dim_param
    return name if isinstance(name, str) and name not in ("", "?") else None


def type_proto(found: TensorType) -> TypeProto | None:
    """None if the dtype is unknown."""
    container, _, element = (found.dtype or "").removesuffix(">").partition("<")
    if container in ("sequence", "optional"):
        inner = type_proto(TensorType(element + ">" * element.count("<"), None))
        return inner and getattr(helper, f"make_{container}_type_proto")(inner)
    if found.dtype not in DTYPE_CODES:
        return None
    return helper.make_tensor_type_proto(DTYPE_CODES[found.dtype], found.shape)


class TypeReader(dict[bytes, TensorType]):
    """Decodes each distinct type once; a large model has few."""

    def __missing__(self, encoded: bytes) -> TensorType:
        found = self[encoded] = declared_type(TypeProto.FromString(encoded))
        return found


class EncodedType(NamedTuple):
    name: str
    type: bytes


def encoded_type(info: ValueInfoProto) -> EncodedType:
    return EncodedType(info.name, info.type.SerializeToString())


def encoded_types(value_info: bytes) -> Iterable[EncodedType]:
    infos: Iterable[EncodedType] = _shallow().FromString(value_info).infos
    return infos


@cache
def _shallow() -> Any:
    """A message class that reads a graph's `value_info` but leaves each type as bytes."""
    field = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="shallow.proto")
    info = file.message_type.add(name="Info")
    info.field.add(name="name", number=1, type=field.TYPE_STRING, label=field.LABEL_OPTIONAL)
    info.field.add(name="type", number=2, type=field.TYPE_BYTES, label=field.LABEL_OPTIONAL)
    file.message_type.add(name="Graph").field.add(
        name="infos",
        number=13,
        type=field.TYPE_MESSAGE,
        label=field.LABEL_REPEATED,
        type_name=".Info",
    )
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Graph"))
