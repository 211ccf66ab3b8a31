"""The patterns of HLO text. All are possessive, so no input makes them backtrack."""

from __future__ import annotations

import re

MAX_BRACKET_NESTING = 40

STRING = r'"[^"\\]*+(?:\\.[^"\\]*+)*+"'
_PLAIN = r'[^"(){}\[\]]'


def _bracketed() -> str:
    """Balanced brackets of any kind, with strings inside."""
    pattern = rf"[(\[{{]{_PLAIN}*+[)\]}}]"
    for _ in range(MAX_BRACKET_NESTING):
        pattern = rf"[(\[{{]{_PLAIN}*+(?:(?:{STRING}|{pattern}){_PLAIN}*+)*+[)\]}}]"
    return pattern


_GROUP = _bracketed()
_NAME = r"[\w.\-]++"
_SPACE = r"\s*+(?:(?://[^\n]*+|/\*(?:[^*]++|\*(?!/))*+\*/)\s*+)*+"
_ARRAY_SHAPE = r"\w++\[[^\[\]]*+\](?:\{(?:[^{}]++|\{[^{}]*+\})*+\})?+"
_SHAPE = rf"{_ARRAY_SHAPE}|(?=\(){_GROUP}"
# A value ends at a comma, the line's end, or where the next instruction starts.
_VALUE = (
    rf'(?:[^\s,"(){{}}\[\]]++|{STRING}|{_GROUP}'
    rf"|[ \t]++(?!%?{_NAME}\s*+=|ROOT\b|ENTRY\b|/[/*]))++"
)

SPACE = re.compile(_SPACE)
HEADER = re.compile(rf"^[ \t]*+HloModule[ \t]++%?({_NAME}):?", re.MULTILINE)
ATTRIBUTE = re.compile(rf"\s*+,{_SPACE}({_NAME})\s*+=\s*+({_VALUE})", re.DOTALL)
TABLE = re.compile(
    rf"{_SPACE}(FileNames|FunctionNames|FileLocations|StackFrames)\b"
    rf"((?:\s*+[0-9]++[ \t]++(?:{STRING}|\{{[^{{}}]*+\}}))*+)"
)
COMPUTATION = re.compile(
    rf"{_SPACE}(ENTRY\s++)?+%?({_NAME})\s*+(?:(?=\(){_GROUP}\s*+->\s*+(?:{_SHAPE})\s*+)?+\{{",
    re.DOTALL,
)
INSTRUCTION = re.compile(
    rf"{_SPACE}(ROOT\s++)?+%?({_NAME})\s*+=\s*+(?>({_SHAPE}))?+\s*+({_NAME})\s*+(?=\()({_GROUP})",
    re.DOTALL,
)
COMPUTATION_END = re.compile(rf"{_SPACE}\}}")
CLOSING_LINE = re.compile(r"^[ \t]*+\}[ \t]*+(?:,|$)", re.MULTILINE)
ARRAY_SHAPE = re.compile(rf"(?<!\w){_ARRAY_SHAPE}")
NAMES = re.compile(_NAME)
MARKED_NAMES = re.compile(rf"%({_NAME})")
FIELD = re.compile(rf"(?<!\w)(\w++)=({STRING}|[^\s{{}}]++)", re.DOTALL)

_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)", re.DOTALL)
_CONTROL = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}


def unquote(text: str) -> str:
    """A C string's text, whose octal escapes are UTF-8 bytes. Other text is unchanged."""
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        return text
    if "\\" not in text:
        return text[1:-1]
    return _ESCAPE.sub(_unescaped, text[1:-1].encode(errors="replace")).decode(errors="replace")


def _unescaped(match: re.Match[bytes]) -> bytes:
    code = match[1]
    return bytes([int(code, 8)]) if len(code) == 3 else _CONTROL.get(code, code)
