"""The inputs, outputs and `value_info` of a graph being written."""

from __future__ import annotations

from collections.abc import Iterable

from onnx import ValueInfoProto

from graphwidget.formats.onnx.value_types import declared_type, type_proto
from graphwidget.graph.tensor_type import TensorType


class Declarations:
    """Keeps what the source declared about a name for as long as it is true."""

    def __init__(self, infos: Iterable[ValueInfoProto]) -> None:
        self._infos = {info.name: info for info in infos}

    def describe(self, name: str, found: TensorType, retyped: bool) -> ValueInfoProto:
        info = ValueInfoProto(name=name)
        if name in self._infos:
            info.CopyFrom(self._infos[name])
            if not retyped or still_holds(declared_type(info.type), found):
                return info
            info.ClearField("type")
        if (proto := type_proto(found)) is not None:
            info.type.CopyFrom(proto)
        return info


def still_holds(declared: TensorType, found: TensorType) -> bool:
    if declared.dtype != found.dtype or declared.shape is None:
        return declared.dtype == found.dtype
    if found.shape is None or len(found.shape) != len(declared.shape):
        return False
    pairs = zip(declared.shape, found.shape, strict=True)
    return all(old == new or old is None or str(old).startswith("unk__") for old, new in pairs)
