"""Message classes built from field declarations, in a pool that no other package shares."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from graphwidget.formats.protobuf_wire import WireError, fields
from graphwidget.graph.errors import FormatError

_Field = descriptor_pb2.FieldDescriptorProto
_DECLARATION = re.compile(r"\s*(repeated )?(\w+) (\w+) = (\d+)\s*")


def declare_messages(
    messages: Mapping[str, str],
    enums: Mapping[str, Mapping[str, int]] | None = None,
    imported: Iterable[Any] = (),
) -> dict[str, Any]:
    """A class for each entry such as `"Graph": "string name = 1; repeated Node node = 2"`.

    Every single field answers `HasField`. An enum needs a value 0, and keeps unknown numbers.
    Declare a map as repeated entries with `key = 1` and `value = 2`, which also keeps its order.
    Fields may also have the type of an `imported` message class.
    """
    enums = enums or {}
    file = descriptor_pb2.FileDescriptorProto(name="declared.proto", syntax="proto3")
    pool = descriptor_pool.DescriptorPool()
    full_names = {name: name for name in messages}
    for message_class in imported:
        full_names[message_class.DESCRIPTOR.name] = message_class.DESCRIPTOR.full_name
        file.dependency.append(message_class.DESCRIPTOR.file.name)
        _copy_file(message_class.DESCRIPTOR.file, pool)
    for name, values in enums.items():
        # Inside a message of its own, an enum's value names clash with no other's.
        enum = file.message_type.add(name=name).enum_type.add(name="Values")
        for label, number in sorted(values.items(), key=lambda item: item[1] != 0):
            enum.value.add(name=label, number=number)
    for name, declarations in messages.items():
        message = file.message_type.add(name=name)
        for declaration in filter(str.strip, declarations.split(";")):
            match = _DECLARATION.fullmatch(declaration)
            assert match, declaration
            repeated, kind, label, digits = match.groups()
            field = message.field.add(name=label, number=int(digits))
            if kind in full_names:
                field.type, field.type_name = _Field.TYPE_MESSAGE, f".{full_names[kind]}"
            elif kind in enums:
                field.type, field.type_name = _Field.TYPE_ENUM, f".{kind}.Values"
            else:
                field.type = getattr(_Field, f"TYPE_{kind.upper()}")
            field.label = _Field.LABEL_REPEATED if repeated else _Field.LABEL_OPTIONAL
            if not repeated:
                field.proto3_optional, field.oneof_index = True, len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{label}")
    pool.Add(file)
    return {
        name: message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in messages
    }


def _copy_file(file: Any, pool: Any) -> None:
    for dependency in file.dependencies:
        _copy_file(dependency, pool)
    pool.AddSerializedFile(file.serialized_pb)


def parse_binary(message_class: Any, data: bytes, what: str, offset: int = 0) -> Any:
    """`what` starts the error, as in "'a.pb' is a damaged GraphDef"; `data` lies at `offset`."""
    try:
        return message_class.FromString(data)
    except (DecodeError, UnicodeDecodeError):
        raise FormatError(
            f"{what}: {_damage(message_class, data, offset)}. Save or fetch the file again."
        ) from None


def _damage(message_class: Any, data: bytes, offset: int) -> str:
    position = 0
    try:
        for field in fields(data):
            if field.end > len(data):
                return (
                    f"it is cut off at byte {offset + len(data):,}, "
                    f"inside a field that runs to byte {offset + field.end:,}"
                )
            message_class.FromString(data[position : field.end])
            position = field.end
    except (WireError, DecodeError, UnicodeDecodeError):
        pass
    return f"the field at byte {offset + position:,} cannot be decoded"
