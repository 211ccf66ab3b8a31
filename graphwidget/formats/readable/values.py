"""Reads back the names, types and attribute values of `graph.dump.spelling`.

Each function raises ValueError, saying what it expected.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any

import numpy as np

from graphwidget.graph.dump.spelling import BARE_DIM, BARE_DTYPE, BARE_KEY, tensor_text
from graphwidget.graph.dump.vocabulary import DataType, Printed
from graphwidget.graph.tensor_type import UNKNOWN, Dim, TensorType

QUOTED = r'"(?:[^"\\]++|\\.)*+"'
TYPE = rf'(?:{QUOTED}|\?|(?>{BARE_DTYPE}))(?:\[(?:{QUOTED}|[^\]",][^\],]*+|, ?)*+\])?'

_ESCAPE = re.compile(r"\\(?:x([0-9a-f]{2})|u([0-9a-f]{4})|U([0-9a-f]{8})|(.))")
_SHORT_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DTYPE = re.compile(rf"{QUOTED}|\?|{BARE_DTYPE}")
_DIM = re.compile(rf"{QUOTED}|\?|{BARE_DIM}")
_WORD = re.compile(r"(?:DT_\w+|true|false|-?nan|-?inf|-?[0-9][0-9.e+-]*)(?=[,}])", re.ASCII)
_TENSOR = re.compile(r"\[[^\[\]]*\]|<\w+>")
_ESCAPED_STRING = re.compile(rf"e({QUOTED})")
# CANN writes strings as they are, quotes and all, so one ends only where its surroundings go on.
_ATTRIBUTE_STRING = re.compile(rf'"(.*?)"(?=, (?:{QUOTED}|{BARE_KEY}): |\}}\)$)')
# A kind of value that this reader does not know: words and closed brackets.
_BRACKETED = r"[(\[{](?:[^()\[\]{}]++|[(\[{][^()\[\]{}]*+[)\]}])*+[)\]}]"
_OTHER_KIND = re.compile(rf'(?:[^\s,"()\[\]{{}}]++|{_BRACKETED})++(?=, |\}}\)$)')
_MEMBER_STRING = re.compile(r'"(.*?)"(?=, |\})')


def _unescaped(escape: re.Match[str]) -> str:
    if escape[4] is not None:
        return _SHORT_ESCAPES.get(escape[4], escape[4])
    return chr(min(int(escape[1] or escape[2] or escape[3], 16), 0x110000))


def unquoted(text: str) -> str:
    return _ESCAPE.sub(_unescaped, text[1:-1]) if text.startswith('"') else text


@lru_cache(maxsize=4096)
def tensor_type(text: str | None) -> TensorType:
    if not (dtype := _DTYPE.match(text or "")):
        return UNKNOWN
    dims = dtype.string[dtype.end() :]
    shape = tuple(map(_dim, _DIM.findall(dims[1:-1]))) if dims else None
    return TensorType(None if dtype[0] == "?" else unquoted(dtype[0]), shape)


def _dim(text: str) -> Dim:
    if text.isascii() and text.isdigit():
        return int(text)
    return None if text == "?" else unquoted(text) or None


def attribute_value(line: str, position: int) -> tuple[Any, int]:
    """The value that starts here, and the position after it."""
    if tensor := _TENSOR.match(line, position):
        return _tensor(tensor[0]), tensor.end()
    try:
        if line.startswith("{", position):
            return _members(line, position, nested=False)
        return _scalar(line, position, _ATTRIBUTE_STRING)
    except ValueError:
        if other := _OTHER_KIND.match(line, position):
            return Printed(other[0]), other.end()
        raise


def _members(line: str, position: int, *, nested: bool) -> tuple[list[Any], int]:
    members: list[Any] = []
    position += 1
    while not line.startswith("}", position):
        if members:
            if not line.startswith(", ", position):
                raise ValueError("', ' or '}' in a list")
            position += 2
        member: Any
        if line.startswith("{", position) and not nested:
            member, position = _members(line, position, nested=True)
        else:
            member, position = _scalar(line, position, _MEMBER_STRING)
        members.append(member)
    return members, position + 1


def _scalar(line: str, position: int, string: re.Pattern[str]) -> tuple[Any, int]:
    if found := _WORD.match(line, position):
        return _word(found[0]), found.end()
    if found := _ESCAPED_STRING.match(line, position):
        return unquoted(found[1]), found.end()
    if found := string.match(line, position):
        return found[1], found.end()
    raise ValueError("a number, string, data type, list or tensor")


def _word(word: str) -> Any:
    if word.startswith("DT_"):
        return DataType.from_cann(word)
    if word in ("true", "false"):
        return word == "true"
    try:
        return int(word) if word.lstrip("-").isdigit() else float(word)
    except ValueError:
        raise ValueError("a number") from None


def _tensor(text: str) -> Any:
    """An array where the text holds all of it."""
    try:
        array = np.array([_word(word) for word in text[1:-1].split()])
    except ValueError:
        return Printed(text)
    return array if tensor_text(array) == text else Printed(text)
