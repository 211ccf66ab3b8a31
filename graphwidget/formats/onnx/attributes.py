"""Python values as ONNX attributes."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper

from graphwidget.graph.errors import InvalidArgumentError

_NUMBERS: dict[int, Any] = {AttributeProto.INT: int, AttributeProto.FLOAT: float}
_LISTS: dict[int, Any] = {AttributeProto.INTS: int, AttributeProto.FLOATS: float}


def make_attribute(key: str, value: Any, schema: Any) -> AttributeProto:
    """The op's definition settles what Python leaves open, such as `alpha=2` or `axes=[]`."""
    formal = schema.attributes.get(key) if schema else None
    wanted = None if formal is None else int(formal.type)
    try:
        return helper.make_attribute(key, _fitted(value, wanted), attr_type=wanted)
    except (TypeError, ValueError, OverflowError, KeyError) as error:
        expected = "a number, text, an array or a list" if formal is None else formal.type.name
        raise InvalidArgumentError(
            f"The attribute {key!r} cannot be {value!r}; expected {expected}."
        ) from error


def typed_numbers(key: str, value: Any, schema: Any) -> Any:
    """Numbers in the type that the op defines. What does not fit is left for `make_attribute`."""
    formal = schema.attributes.get(key) if schema else None
    if formal is not None and int(formal.type) in (*_NUMBERS, *_LISTS):
        with suppress(TypeError, ValueError, OverflowError):
            return _fitted(value, int(formal.type))
    return value


def _fitted(value: Any, wanted: int | None) -> Any:
    if wanted == AttributeProto.TENSOR or (wanted is None and isinstance(value, np.ndarray)):
        return numpy_helper.from_array(np.asarray(value))
    if wanted in _NUMBERS:
        return _number(value, _NUMBERS[wanted])
    if wanted in _LISTS:
        return [_number(item, _LISTS[wanted]) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _number(value: Any, kind: type) -> Any:
    if isinstance(value, str) or (kind is int and int(value) != value):
        raise TypeError(value)
    return kind(value)
