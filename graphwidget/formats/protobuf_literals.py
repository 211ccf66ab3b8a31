"""The wire encoding of each literal in protobuf text. A bad literal raises ValueError."""

from __future__ import annotations

import codecs
import math
import re
import struct
import warnings
from collections.abc import Callable
from functools import partial

from graphwidget.formats.protobuf_wire import FIXED32, FIXED64, LENGTH, VARINT, varint

STRING = r""""(?:[^"\\\n]++|\\.)*+"|'(?:[^'\\\n]++|\\.)*+'"""
_PIECE = re.compile(rf"({STRING})|#[^\n]*")
_WIDE_ESCAPE = re.compile(r"\\\\|\\u([0-9a-fA-F]{4})|\\U([0-9a-fA-F]{8})")
_BOOLS = ("false", "true", "False", "True", "f", "t", "0", "1")


def delimited(payload: bytes) -> bytes:
    return varint(len(payload)) + payload


def _widen(escape: re.Match[str]) -> str:
    digits = escape[1] or escape[2]
    return "".join(f"\\{b:03o}" for b in chr(int(digits, 16)).encode()) if digits else escape[0]


def _unquote(literal: str) -> bytes:
    if literal[0] not in "\"'":
        return literal.encode()
    text = "".join(piece[1:-1] for piece in _PIECE.findall(literal))
    if "\\" not in text:
        return text.encode()
    if "\\u" in text or "\\U" in text:
        text = _WIDE_ESCAPE.sub(_widen, text)
    with warnings.catch_warnings(action="ignore"):  # about escapes that Python does not have
        return codecs.decode(text.encode(), "unicode_escape").encode("latin-1")


def _text(literal: str) -> bytes:
    return delimited(_unquote(literal).decode().encode())


def _integer(literal: str, bits: int, signed: bool) -> int:
    digits = literal.lstrip("+-")
    number = int(literal, 8 if digits[:1] == "0" and digits.isdigit() else 0)
    lowest = -(1 << bits - 1) if signed else 0
    if not lowest <= number < lowest + (1 << bits):
        raise ValueError(literal)
    return number


def _variable(literal: str, bits: int, signed: bool) -> bytes:
    return varint(_integer(literal, bits, signed))


def _zigzag(literal: str, bits: int) -> bytes:
    number = _integer(literal, bits, signed=True)
    return varint(number << 1 ^ number >> 63)


def _fixed(literal: str, bits: int, signed: bool) -> bytes:
    return _integer(literal, bits, signed).to_bytes(bits // 8, "little", signed=signed)


def _real(literal: str, layout: str) -> bytes:
    number = float(literal if literal.lower().endswith("inf") else literal.rstrip("fF"))
    try:
        return struct.pack(layout, number)
    except OverflowError:
        return struct.pack(layout, math.copysign(math.inf, number))


# By FieldDescriptor.TYPE_*: the wire type and the encoder.
ENCODERS: dict[int, tuple[int, Callable[[str], bytes]]] = {
    1: (FIXED64, partial(_real, layout="<d")),
    2: (FIXED32, partial(_real, layout="<f")),
    3: (VARINT, partial(_variable, bits=64, signed=True)),
    4: (VARINT, partial(_variable, bits=64, signed=False)),
    5: (VARINT, partial(_variable, bits=32, signed=True)),
    6: (FIXED64, partial(_fixed, bits=64, signed=False)),
    7: (FIXED32, partial(_fixed, bits=32, signed=False)),
    8: (VARINT, lambda literal: varint(_BOOLS.index(literal) % 2)),
    9: (LENGTH, _text),
    12: (LENGTH, lambda literal: delimited(_unquote(literal))),
    13: (VARINT, partial(_variable, bits=32, signed=False)),
    14: (VARINT, partial(_variable, bits=32, signed=True)),
    15: (FIXED32, partial(_fixed, bits=32, signed=True)),
    16: (FIXED64, partial(_fixed, bits=64, signed=True)),
    17: (VARINT, partial(_zigzag, bits=32)),
    18: (VARINT, partial(_zigzag, bits=64)),
}
