"""Parses a model without touching its weights, by cutting them out of the bytes first."""

from __future__ import annotations

import mmap
from collections.abc import Iterator

from google.protobuf.message import DecodeError
from onnx import ModelProto, TensorProto

from graphwidget.formats.protobuf_wire import LENGTH, Field, WireError, fields, read_varint
from graphwidget.formats.source import Source
from graphwidget.graph.errors import FormatError

# A skimmed tensor looks external, with this key giving where its message lies in the source.
SPAN_KEY = "graphwidget.span"
LARGE = 1024  # smaller messages are kept whole

_MAX_DEPTH = 100  # protobuf's own
_PAYLOAD_FIELDS = frozenset({4, 5, 6, 7, 9, 10, 11})
_VALUE_INFO = 13
_RELEASE_BYTES = 1 << 24
# For each kind of message, the fields that can lead to a tensor.
_ROUTES = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}


def skim_model(source: Source) -> tuple[ModelProto, bytes]:
    """The model, and its main graph's `value_info` fields still encoded: they are bulky."""
    skimmer = _Skimmer(source.data)
    try:
        _check_complete(source)
        model = ModelProto.FromString(skimmer.message("model", 0, len(source.data), 0))
    except (WireError, DecodeError) as error:
        raise corrupt(source.label, str(error)) from None
    if not model.HasField("graph"):
        raise _truncated(source, "it ends before its graph")
    if model.ir_version >= 3 and not model.opset_import:
        raise _truncated(source, "it ends before its list of operator sets")
    return model, b"".join(skimmer.value_info)


def corrupt(label: str, reason: str) -> FormatError:
    return FormatError(f"{label} is a corrupt ONNX model ({reason}). Export or fetch it again.")


def _truncated(source: Source, reason: str) -> FormatError:
    return FormatError(
        f"{source.label} is a truncated ONNX model: {reason}. Export or fetch it again."
    )


def _check_complete(source: Source) -> None:
    size, end = len(source.data), 0
    try:
        for field in fields(source.data):
            end = field.end
    except WireError:
        rest = source.data[end : end + 12]
        if len(rest) == 12 or not (len(rest) == 1 or rest[-1] >= 0x80 or rest[0] >= 0x80):
            raise
        end = size + 1
    if end > size:
        raise _truncated(source, f"it has {size:,} bytes of at least {end:,}")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


class _Skimmer:
    def __init__(self, data: bytes | mmap.mmap) -> None:
        self.data = data
        self.value_info: list[bytes] = []
        self._released = 0

    def message(self, kind: str, start: int, end: int, depth: int) -> bytes:
        if depth > _MAX_DEPTH:
            raise WireError("its subgraphs are nested deeper than protobuf allows")
        if kind == "tensor":
            return self._tensor(start, end)
        data, routes = self.data, _ROUTES[kind]
        parts, kept = [], start
        for head, field in self._notable_fields(start, end, kind == "graph" and depth == 1):
            if field.number == _VALUE_INFO and kind == "graph" and depth == 1:
                parts.append(data[kept:head])
                self.value_info.append(data[head : field.end])
            elif field.number in routes:
                parts.append(data[kept:head])
                inner = self.message(routes[field.number], field.start, field.end, depth + 1)
                parts += [_varint(field.number << 3 | LENGTH), _varint(len(inner)), inner]
            else:
                continue
            kept = field.end
            self._release(kept)
        parts.append(data[kept:end])
        return b"".join(parts)

    def _notable_fields(self, start: int, end: int, main: bool) -> Iterator[tuple[int, Field]]:
        """Large fields, the model's graph, and each run of `value_info` as one; and where each
        begins. This loop sees every node, so it decodes the usual short headers itself."""
        data, position, last = self.data, start, end - 2
        run = -1
        while position < end:
            head = position
            tag = data[position]
            if tag & 0x87 == LENGTH and position < last:
                size = data[position + 1]
                if size < 0x80:
                    position += size + 2
                elif (high := data[position + 2]) < 0x80:
                    size += (high << 7) - 0x80
                    position += size + 3
                else:
                    size, position = read_varint(data, position + 1, end)
                    position += size
            else:
                field = next(fields(data, position, end))
                tag, position = field.number << 3 | field.wire_type, field.end
                size = position - field.start if field.wire_type == LENGTH else 0
            if position > end:
                raise WireError(f"the field at byte {head} runs past its message")
            if tag == 0x6A and main:  # value_info
                if run < 0:
                    run = head
                continue
            if run >= 0:
                yield run, Field(_VALUE_INFO, LENGTH, run, head)
                run = -1
            if size >= LARGE or (tag == 0x3A and start == 0):
                yield head, Field(tag >> 3, LENGTH, position - size, position)
        if run >= 0:
            yield run, Field(_VALUE_INFO, LENGTH, run, end)

    def _tensor(self, start: int, end: int) -> bytes:
        parts, head = [], start
        for field in fields(self.data, start, end):
            if field.end > end:
                raise WireError(f"the field at byte {head} runs past its tensor")
            if field.number not in _PAYLOAD_FIELDS:
                parts.append(self.data[head : field.end])
            head = field.end
        stub = TensorProto.FromString(b"".join(parts))
        if stub.data_location != TensorProto.EXTERNAL:
            stub.data_location = TensorProto.EXTERNAL
            stub.external_data.add(key=SPAN_KEY, value=f"{start}:{end}")
        return stub.SerializeToString()

    def _release(self, position: int) -> None:
        """The system maps whole blocks around each byte read, and they count as our memory."""
        if position - self._released < _RELEASE_BYTES:
            return
        self._released = position - position % mmap.PAGESIZE
        if isinstance(self.data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
            self.data.madvise(mmap.MADV_DONTNEED, 0, self._released)
