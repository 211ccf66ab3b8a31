"""Weights, read on demand from where they lie in the file."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.formats.model_folder import stamp
from graphwidget.formats.source import Source
from graphwidget.graph.errors import FormatError, ValueNotKeptError
from graphwidget.graph.tensor_type import numpy_dtype


class Buffers:
    """Holds no file open."""

    def __init__(self, source: Source) -> None:
        self._label, self._path = source.label, source.path
        self._data = b"" if source.path else source.data[:]
        self._stamp = source.path and stamp(source.path)

    def _bytes(self, span: range) -> bytes:
        if self._path is None:
            return self._data[span.start : span.stop]
        if stamp(self._path) != self._stamp:
            raise ValueNotKeptError(
                f"{self._label} has changed or gone since it was loaded. Load it again."
            )
        with self._path.open("rb") as file:
            file.seek(span.start)
            return file.read(len(span))

    def array(self, span: range, dtype: str, shape: tuple[int, ...], sparse: bool) -> NDArray[Any]:
        element = np.dtype(object) if dtype == "string" else numpy_dtype(dtype)
        if sparse or element is None:
            raise ValueNotKeptError(
                f"A {'sparse' if sparse else dtype} TFLite tensor has no NumPy form."
            )
        data = self._bytes(span)
        try:
            if dtype == "string":
                return _strings(data).reshape(shape)
            if dtype in ("int4", "uint4", "int2"):
                flat = _unpacked(data, dtype)[: math.prod(shape)].astype(element)
                return flat.reshape(shape)
            return np.frombuffer(data, element, math.prod(shape)).reshape(shape)
        except (ValueError, OverflowError):
            raise FormatError(
                f"{self._label} is a damaged TFLite model: the {len(span):,} bytes at byte "
                f"{span.start:,} are not a {dtype}{list(shape)}. Convert or fetch it again."
            ) from None


def _strings(data: bytes) -> NDArray[Any]:
    """A count, then where each string starts and where the last one ends."""
    count = int.from_bytes(data[:4], "little")
    offsets = np.frombuffer(data, "<u4", count + 1, 4).astype(np.int64)
    if (np.diff(offsets) < 0).any():
        raise ValueError
    return np.array([data[offsets[n] : offsets[n + 1]] for n in range(count)], dtype=object)


def _unpacked(data: bytes, dtype: str) -> NDArray[Any]:
    """Several values to a byte, the first in its lowest bits."""
    bits = int(dtype[-1])
    packed = np.frombuffer(data, np.uint8 if dtype.startswith("u") else np.int8)
    shifts = np.arange(8 - bits, -1, -bits).astype(packed.dtype)
    return ((packed[:, None] << shifts) >> (8 - bits)).ravel()
