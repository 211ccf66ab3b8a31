"""Changes to the fields of a protobuf message; random bytes rarely get past its decoder."""

import struct
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from random import Random
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from fuzz import plain
from graphwidget import GraphError
from graphwidget.formats.protobuf_text import parse_text
from graphwidget.formats.tensorflow.records import FOOTER, HEADER, checksum

_STRETCHED_ITEMS = 5_000
_STRETCHED_CHARACTERS = 60_000  # just under the longest name


def _is_repeated(field: Any) -> bool:
    return field.is_repeated if hasattr(field, "is_repeated") else field.label == 3


def _is_map(field: Any) -> bool:
    return bool(field.message_type and field.message_type.GetOptions().map_entry)


class _Message:
    """Every message inside one, and the values that each field has anywhere in it."""

    def __init__(self, root: Any) -> None:
        self.kinds: dict[Any, list[Any]] = defaultdict(list)
        self.values: dict[Any, list[Any]] = defaultdict(list)
        pending = [root]
        while pending:
            message = pending.pop()
            self.kinds[message.DESCRIPTOR].append(message)
            for field, value in message.ListFields():
                if _is_map(field):
                    self.values[field] += sorted(value)
                    items = [value[key] for key in sorted(value)]
                    pending += [item for item in items if hasattr(item, "ListFields")]
                else:
                    items = value[:] if _is_repeated(field) else [value]
                    self.values[field] += items
                    pending += items if field.message_type else ()

    def pick(self, rng: Random) -> tuple[Any, Any]:
        """By kind first, so that a rare kind of message is changed as often as a common one."""
        kinds = list(self.kinds.values())
        message = rng.choice(rng.choices(kinds, [len(found) ** 0.5 for found in kinds])[0])
        present = [field for field, _ in message.ListFields()]
        fields = present if present and rng.random() < 0.75 else message.DESCRIPTOR.fields
        return message, rng.choice(list(fields) or [None])

    def scalar(self, rng: Random, field: Any, old: Any, words: Sequence[str]) -> Any:
        others = self.values[field]
        if field.type == field.TYPE_STRING:
            if words and field.name in ("op", "op_type", "type") and rng.random() < 0.7:
                return rng.choice(words)
            if rng.random() < 0.3:
                others = [v for values in self.values.values() for v in values if type(v) is str]
            return plain.change_string(rng, old or "", others)
        if others and rng.random() < 0.2:
            return rng.choice(others)
        if field.type == field.TYPE_BYTES:
            return rng.choice([plain.flip_bytes, plain.change_word])(rng, old or b"")
        if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
            return rng.choice(plain.FLOATS)
        if field.type == field.TYPE_BOOL:
            return not old
        near = (old or 0) + rng.choice([-1, 1])
        return rng.choice([near, rng.randrange(50), *rng.choices(plain.INTEGERS, k=2)])

    def fill(self, rng: Random, target: Any) -> None:
        """Makes it a copy of another of its kind, or an empty one."""
        others = self.kinds.get(target.DESCRIPTOR)
        data = rng.choice(others).SerializeToString() if others and rng.random() < 0.8 else b""
        target.SetInParent()
        target.ParseFromString(data)


def change_message(rng: Random, root: Any, words: Sequence[str] = ()) -> None:
    """`words` are op types to try."""
    whole = _Message(root)
    message, field = whole.pick(rng)
    if field is None:
        return
    value = getattr(message, field.name)
    # protobuf refuses a value that does not fit its field.
    with suppress(ValueError, TypeError, DecodeError):
        if rng.random() < 0.08:
            message.ClearField(field.name)
        elif _is_map(field):
            key = rng.choice(whole.values[field] or ["x"])
            if key in value and rng.random() < 0.5:
                del value[key]
            elif field.message_type.fields_by_name["value"].message_type:
                whole.fill(rng, value[key])
            else:
                value[key] = plain.change_string(rng, value[key], sorted(value.values()))
        elif _is_repeated(field) and field.message_type:
            if value and rng.random() < 0.4:
                del value[rng.randrange(len(value))]
            else:
                whole.fill(rng, value.add())
        elif _is_repeated(field):
            items = value[:]
            old = rng.choice(items or [None])
            plain.change_list(rng, items, whole.scalar(rng, field, old, words))
            value[:] = items
        elif field.message_type:
            whole.fill(rng, value)
        else:
            setattr(message, field.name, whole.scalar(rng, field, value, words))


def stretch_message(rng: Random, root: Any, words: Sequence[str] = ()) -> None:
    """Makes one list or string long."""
    whole = _Message(root)
    for _ in range(100):
        message, field = whole.pick(rng)
        value = field and not _is_map(field) and getattr(message, field.name)
        if not value:
            continue
        if field.type == field.TYPE_STRING and not (_is_repeated(field) and rng.random() < 0.5):
            if _is_repeated(field):
                value[0] = plain.stretch_string(rng, str(value[0]), _STRETCHED_CHARACTERS)
            else:
                long = plain.stretch_string(rng, str(value), _STRETCHED_CHARACTERS)
                setattr(message, field.name, long)
            return
        if _is_repeated(field):
            item = rng.choice(value[:])
            size = item.ByteSize() if field.message_type else 0
            value.extend([item] * (_STRETCHED_ITEMS * 40 // max(size, 10)))
            return


def binary(
    schema: Callable[[], Any],
    words: Callable[[], Sequence[str]] = tuple,
    change: Callable[[Random, Any, Sequence[str]], None] = change_message,
) -> plain.Mutator:
    def mutate(rng: Random, data: bytes) -> bytes:
        try:
            message = schema().FromString(data)
        except DecodeError:
            return plain.flip_bytes(rng, data)
        change(rng, message, words())
        return message.SerializeToString(deterministic=True)

    return mutate


def text(schema: Callable[[], Any], words: Callable[[], Sequence[str]] = tuple) -> plain.Mutator:
    def mutate(rng: Random, data: bytes) -> bytes:
        try:
            message = parse_text(schema(), data.decode(errors="replace"), "")
        except GraphError:
            return plain.change_text(rng, data)
        change_message(rng, message, words())
        return text_format.MessageToString(message).encode()

    return mutate


def records(inner: plain.Mutator) -> plain.Mutator:
    """Changes one record of an event file, mostly a large one, and keeps the checksums right."""

    def mutate(rng: Random, data: bytes) -> bytes:
        spans, position = [], 0
        while position + HEADER.size < len(data):
            start = position + HEADER.size
            spans.append((start, end := start + HEADER.unpack_from(data, position)[0]))
            position = end + FOOTER.size
        if not spans:
            return plain.flip_bytes(rng, data)
        start, end = rng.choices(spans, [1 + end - start for start, end in spans])[0]
        event = inner(rng, data[start:end])
        length = struct.pack("<Q", len(event))
        framed = [length, FOOTER.pack(checksum(length)), event, FOOTER.pack(checksum(event))]
        return b"".join([data[: start - HEADER.size], *framed, data[end + FOOTER.size :]])

    return mutate
