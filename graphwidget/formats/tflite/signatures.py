"""Signatures as text, and the older kind that lies in a model's metadata."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

from flatbuffers import flexbuffers

from graphwidget.formats.protobuf_wire import leading_fields

METADATA_NAME = "signature_defs_metadata"
_MAX_SIGNATURES = 256

Sides: TypeAlias = tuple[dict[str, str], dict[str, str]]  # tensor names by key: in, and out


def signature_text(inputs: Mapping[str, str], outputs: Mapping[str, str]) -> str:
    sides = (", ".join(map("=".join, side.items())) for side in (inputs, outputs))
    return "({}) -> ({})".format(*sides)


def exported_signatures(data: bytes) -> dict[str, Sides]:
    """From a flexbuffer map of TensorFlow's serialised SignatureDefs; empty if it is not one."""
    try:
        entries = flexbuffers.GetRoot(data).AsMap
        numbers = range(min(len(entries), _MAX_SIGNATURES))
        protos = {entries.Keys[n].AsKey: entries.Values[n].AsStringBytes for n in numbers}
    except Exception:  # The decoder checks nothing, so other data can raise anything.
        return {}
    return {key: (_side(proto, 1), _side(proto, 2)) for key, proto in protos.items()}


def _payloads(message: bytes, number: int) -> list[bytes]:
    return [message[f.start : f.end] for f in leading_fields(message) if f.number == number]


def _side(signature: bytes, number: int) -> dict[str, str]:
    return {
        key.decode(errors="replace"): name.decode(errors="replace")
        for entry in _payloads(signature, number)
        for key, info in zip(_payloads(entry, 1), _payloads(entry, 2), strict=False)
        for name in _payloads(info, 1)
    }
