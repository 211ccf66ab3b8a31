"""Leaves a MindIR model's weights in their files, and reads one when it is asked for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from graphwidget.formats.mindspore.arrays import stored_data, to_array
from graphwidget.formats.mindspore.mindir_values import tensor_type
from graphwidget.formats.mindspore.schema import mindir_messages
from graphwidget.formats.model_folder import named_file, stamp
from graphwidget.formats.protobuf_schema import parse_binary
from graphwidget.formats.protobuf_wire import LENGTH, WireError, fields, varint
from graphwidget.formats.source import Source
from graphwidget.graph.errors import FormatError, ValueNotKeptError

_ROUTE = (7, 3, 9)  # the model's graph, its parameters, their raw data


class StoredModel:
    """`model` is the message without its parameters' bytes. No file stays open."""

    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._data = b"" if source.path else source.data[:]
        self._stamps = {source.path: stamp(source.path)} if source.path else {}
        self._spans: list[tuple[int, int] | None] = []  # per parameter of the main graph
        what = f"{source.label} is a damaged MindIR model"
        message = mindir_messages()["Model"]
        try:
            self.model = parse_binary(message, self._skim(source, 0, len(source.data), 0), what)
        except (WireError, FormatError):
            parse_binary(message, source.data[:], what)  # to name the byte in the whole file
            raise FormatError(f"{what}: it has a malformed field. Export it again.") from None
        if not self.model.HasField("graph"):
            raise FormatError(
                f"{what}: it ends at byte {len(source.data):,}, before its graph. Export it again."
            )

    def _skim(self, source: Source, start: int, end: int, level: int) -> bytes:
        pieces = []
        for field in fields(source.data, start, end):
            if field.end > end:
                raise WireError
            if field[:2] != (_ROUTE[level], LENGTH):
                pieces.append(source.data[start : field.end])
            elif level == 2:
                self._spans[-1] = (field.start, field.end - field.start)
            else:
                self._spans += [None] * level
                inner = self._skim(source, field.start, field.end, level + 1)
                pieces += [varint(field.number << 3 | LENGTH), varint(len(inner)), inner]
            start = field.end
        return b"".join(pieces)

    def reader(self, tensor: Any, index: int | None) -> Callable[[], NDArray[Any]] | None:
        """`index` is the position among the main graph's parameters, for one of those."""
        span = None if index is None else self._spans[index]
        if tensor.HasField("external_data"):
            external = tensor.external_data
            path = self._beside(external.location)
            return partial(self._external, tensor, path, external.offset, external.length)
        if span is not None and (span[1] or 0 in tensor.dims):
            return partial(self._read, tensor, self._path, *span)
        data = stored_data(tensor)
        return None if data is None else partial(to_array, data, tensor_type(tensor), tensor.name)

    def _beside(self, location: str) -> Path | None:
        if (path := named_file(self._path, location)) is not None:
            self._stamps.setdefault(path, stamp(path))
        return path

    def _external(self, tensor: Any, path: Path | None, offset: int, length: int) -> NDArray[Any]:
        file = self._stamps[path] if path else None
        if file is None or min(offset, length) < 0 or offset + length > file.size:
            raise ValueNotKeptError(
                f"The data of {tensor.name!r} is in {tensor.external_data.location!r}, which is "
                "missing, cut short or outside the model's folder. Keep the _variables folder "
                "beside the model, and load the model from its path."
            )
        return self._read(tensor, path, offset, length)

    def _read(self, tensor: Any, path: Path | None, offset: int, length: int) -> NDArray[Any]:
        if tensor.compression_type:
            raise ValueNotKeptError(
                f"The data of {tensor.name!r} is compressed, and is not read. Convert the model "
                "without weight compression."
            )
        if path is None:
            data = self._data[offset : offset + length]
        elif stamp(path) != self._stamps[path]:
            raise ValueNotKeptError(
                f"{path.name!r} has changed or gone since the model was loaded, and weights are "
                "read from it on demand. Load the model again."
            )
        else:
            with path.open("rb") as file:
                file.seek(offset)
                data = file.read(length)
        return to_array(data, tensor_type(tensor), tensor.name)
