"""Turns stored tensors into arrays. Both schemas use the same field names."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.errors import FormatError
from graphwidget.graph.tensor_type import Shape, TensorType, numpy_dtype

_TYPED_FIELDS = ("float_data", "int32_data", "int64_data", "double_data", "uint64_data")
_UNKNOWN_RANK = -2


def shape_of(dims: Sequence[int]) -> Shape | None:
    return None if _UNKNOWN_RANK in dims else tuple(size if size >= 0 else None for size in dims)


def stored_data(tensor: Any) -> bytes | list[Any] | None:
    for name in ("raw_data", "tensor_content", *_TYPED_FIELDS):
        if data := getattr(tensor, name, None):
            return data if isinstance(data, bytes) else list(data)
    return b"" if 0 in tensor.dims else None


def to_array(data: bytes | list[Any], found: TensorType, name: str) -> NDArray[Any]:
    dtype = numpy_dtype(found.dtype)
    try:
        if dtype is None or found.shape is None or found.elements is None:
            raise ValueError("its type is unknown")
        if isinstance(data, bytes):
            flat = np.frombuffer(data, dtype)
        else:
            with np.errstate(all="ignore"):
                flat = np.array(data).astype(dtype)
        return flat.reshape([int(size or 0) for size in found.shape])
    except (ValueError, TypeError) as error:
        raise FormatError(
            f"The MindSpore data of {name!r} does not fit {found.dtype} {found.shape} ({error}). "
            "Export the model again."
        ) from None


def attribute_array(tensor: Any, found: TensorType) -> Any:
    """The array, or words for it where the file holds no usable data."""
    data = stored_data(tensor)
    try:
        if data is not None:
            return to_array(data, found, "an attribute")
    except FormatError:
        pass
    return f"tensor {found.dtype or 'of unknown type'} {list(tensor.dims)}"


def plain_array(value: Any, dtype: str | None = None) -> NDArray[Any] | None:
    """A constant that is a number, or a flat tuple of them, as an array."""
    if isinstance(value, np.ndarray):
        return value
    items = value if isinstance(value, list) else [value]
    if not items or not all(isinstance(item, int | float) for item in items):
        return None
    array = np.array(value)
    if array.dtype.kind == "O":
        return None
    with np.errstate(all="ignore"):
        return array.astype(numpy_dtype(dtype) or array.dtype)


def type_of_constant(value: Any, array: NDArray[Any] | None) -> TensorType:
    if array is not None:
        return TensorType(array.dtype.name, array.shape)
    return TensorType("string", ()) if type(value) is str else TensorType(None, None)
