"""TensorFlow's dtypes, shapes and tensors as NumPy's."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph import limits
from graphwidget.graph.errors import FormatError, GraphError, ValueNotKeptError
from graphwidget.graph.tensor_type import Shape, numpy_dtype

_DTYPES = """float32 float64 int32 uint8 int16 int8 string complex64 int64 bool qint8 quint8 qint32
    bfloat16 qint16 quint16 uint16 complex128 float16 resource variant uint32 uint64 float8_e5m2
    float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2fnuz int4 uint4 int2 uint2
    float4_e2m1fn"""
_NAMES = dict(enumerate(_DTYPES.split(), 1))
_REFERENCE = 100  # added to a dtype's number for a mutable reference to it
_VALUE_FIELDS = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
}


def dtype_of(number: int) -> str | None:
    if number == 0:
        return None
    return _NAMES.get(number) or _NAMES.get(number - _REFERENCE) or f"type_{abs(number)}"


def stored_dtype(name: str | None) -> str | None:
    """A quantised dtype is stored as the plain one."""
    return name and name.removeprefix("q")


def shape_of(proto: Any) -> Shape | None:
    if proto.unknown_rank:
        return None
    return tuple([dim.size if dim.size >= 0 else dim.name or None for dim in proto.dim])


def array_of(proto: Any, max_filled_bytes: int = limits.MAX_VALUE_BYTES) -> NDArray[Any]:
    """TensorFlow leaves out a run of equal values at the end; `max_filled_bytes` bounds filling."""
    name = stored_dtype(dtype_of(proto.dtype))
    dtype = np.dtype(object) if name == "string" else numpy_dtype(name)
    if dtype is None:
        raise ValueNotKeptError(f"A constant of dtype {name} has no NumPy form.")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    size = math.prod(shape[: limits.MAX_RANK])
    limits.check_limit("The size of a constant", size * dtype.itemsize, limits.MAX_VALUE_BYTES)
    try:
        if min(shape, default=0) < 0:
            raise ValueError
        content = proto.tensor_content
        flat = np.frombuffer(content, dtype) if content else _listed(proto, dtype)
        if content or len(flat) >= size:
            return flat.reshape(shape)
        if len(flat) <= 1:
            zero = np.array([b""], object) if name == "string" else np.zeros(1, dtype)
            return np.broadcast_to((flat if len(flat) else zero).reshape(()), shape)
        limits.check_limit("The size of a constant", size * dtype.itemsize, max_filled_bytes)
        return np.pad(flat, (0, size - len(flat)), mode="edge").reshape(shape)
    except GraphError:
        raise
    except ValueError:
        raise FormatError(
            f"A constant's data does not fit its TensorFlow type, {name}{shape[:8]}. "
            "Save or fetch the file again."
        ) from None


def _listed(proto: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O":
        return np.array(list(proto.string_val), dtype)
    if dtype.name in _VALUE_FIELDS:
        return np.array(getattr(proto, _VALUE_FIELDS[dtype.name]), dtype)
    if dtype.name == "complex64":
        return np.array(proto.scomplex_val, np.float32).view(dtype)
    if dtype.name == "complex128":
        return np.array(proto.dcomplex_val, np.float64).view(dtype)
    if dtype.name in ("float16", "bfloat16"):
        return np.array(proto.half_val, np.int32).astype(np.uint16).view(dtype)
    if dtype.name.startswith("float"):
        return np.frombuffer(proto.float8_val, dtype)
    return np.array(proto.int_val, np.int32).astype(dtype)
