"""A node's attributes as Python values."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphwidget.formats.protobuf_text import unknown_fields
from graphwidget.formats.tensorflow.tensors import array_of, dtype_of, shape_of
from graphwidget.graph.dump.vocabulary import DataType, DefinedAttrs, Printed, text_or_bytes
from graphwidget.graph.errors import FormatError, GraphError

_MAX_FILLED_BYTES = 2**24


def _tensor(proto: Any) -> Any:
    try:
        return array_of(proto, _MAX_FILLED_BYTES)
    except FormatError:
        return Printed("<invalid>")
    except GraphError:
        return Printed("<not_supported>")


_DECODERS: dict[str, Any] = {
    "s": text_or_bytes,
    "i": int,
    "f": float,
    "b": bool,
    "type": lambda number: DataType(dtype_of(number) or "undefined"),
    "shape": shape_of,
    "tensor": _tensor,
    "func": lambda function: function.name,
    "placeholder": lambda name: f"${name}",
}


def attribute_value(proto: Any) -> Any:
    kind = proto.WhichOneof("value")
    if kind in _DECODERS:
        return _DECODERS[kind](getattr(proto, kind))
    if kind != "list":
        return f"<unknown: {', '.join(unknown_fields(proto)) or kind or 'no value'}>"
    known = [
        _DECODERS.get(field.name, str)(item)
        for field, items in proto.list.ListFields()
        for item in items
    ]
    return known + [f"<unknown: {text}>" for text in unknown_fields(proto.list)]


def decode_attributes(protos: Mapping[str, Any], declared: tuple[str, ...] | None) -> DefinedAttrs:
    """In the definition's order, then by name; the file's own order is arbitrary."""
    if declared is None:
        declared = tuple(sorted(key for key in protos if not key.startswith("_")))
    keys = dict.fromkeys([*(key for key in declared if key in protos), *sorted(protos)])
    # The dump has no spelling for shapes, which would pass for lists of ints.
    printed = [key for key in declared if key in protos and not _is_shape(protos[key])]
    return DefinedAttrs({key: attribute_value(protos[key]) for key in keys}, printed)


def _is_shape(proto: Any) -> bool:
    return bool(proto.HasField("shape") or proto.list.shape)
