"""Where an instruction came from: its scope and source line, in either style of metadata."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from graphwidget.devices.op_names import OpScope, read_op_name
from graphwidget.formats.hlo.grammar import FIELD, STRING, unquote
from graphwidget.formats.hlo.parser import Module

_ROW = re.compile(rf"([0-9]++)[ \t]++({STRING}|\{{[^{{}}]*+\}})")
_MADE_BY_A_PASS = re.compile(r"[\w\-]+\.[0-9]+")  # the name of an instruction it replaced
_LIBRARY = re.compile(r"[/\\](?:site|dist)-packages[/\\]")
_MAX_FRAMES = 200


class Origin(NamedTuple):
    op_name: str
    scope: OpScope | None
    location: str | None


_NOWHERE = Origin("", None, None)


class Origins:
    def __init__(self, module: Module) -> None:
        self._files = {key: unquote(row) for key, row in _rows(module, "FileNames")}
        self._places = dict(_rows(module, "FileLocations"))
        self._frames = {key: dict(FIELD.findall(row)) for key, row in _rows(module, "StackFrames")}
        # Some releases print each parent's id plus one, so that frame 1 seems its own parent.
        self._parent_offset = int(self._frames.get("1", {}).get("parent_frame_id") == "1")
        self._origins: dict[str | None, Origin] = {None: _NOWHERE}
        self._scopes: dict[str, OpScope | None] = {"": None}
        self._locations: dict[str, str | None] = {}

    def of(self, metadata: str | None) -> Origin:
        if (origin := self._origins.get(metadata)) is None:
            origin = self._origins[metadata] = self._read(dict(FIELD.findall(metadata or "")))
        return origin

    def _read(self, fields: dict[str, str]) -> Origin:
        op_name = unquote(fields.get("op_name", ""))
        if op_name not in self._scopes:
            named = not _MADE_BY_A_PASS.fullmatch(op_name)
            self._scopes[op_name] = read_op_name(op_name) if named else None
        if file := unquote(fields.get("source_file", "")):
            line = fields.get("source_line")
            return Origin(op_name, self._scopes[op_name], f"{file}:{line}" if line else file)
        frame = fields.get("stack_frame_id", "")
        if frame not in self._locations:
            self._locations[frame] = self._users_line(frame)
        return Origin(op_name, self._scopes[op_name], self._locations[frame])

    def _users_line(self, frame_id: str) -> str | None:
        """The innermost frame outside installed packages, or else the innermost."""
        innermost = None
        for _ in range(_MAX_FRAMES):
            frame = self._frames.get(frame_id, {})
            place = dict(FIELD.findall(self._places.get(frame.get("file_location_id", ""), "")))
            if not (file := self._files.get(place.get("file_name_id", ""))):
                break
            location = f"{file}:{place['line']}" if "line" in place else file
            if not _LIBRARY.search(file):
                return location
            innermost, parent = innermost or location, frame.get("parent_frame_id", "")
            if not (parent.isdecimal() and len(parent) < 19):
                break
            frame_id = str(int(parent) - self._parent_offset)
        return innermost


def _rows(module: Module, table: str) -> Iterator[tuple[str, str]]:
    return ((row[1], row[2]) for row in _ROW.finditer(module.tables.get(table, "")))
