"""Matches a call's arguments to the model's inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import TensorType, dtype_name, numpy_dtype, shape_text


class Signature:
    """`optional` are the inputs for which the model holds a default."""

    def __init__(self, required: dict[str, TensorType], optional: dict[str, TensorType]) -> None:
        self._required, self._known = required, required | optional

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Copies of the arguments by input name. They come in order, by keyword, or in one dict."""
        if len(args) == 1 and isinstance(named := args[0], Mapping) and not self._takes_a_map():
            args, kwargs = [], {**named, **kwargs}
        problems = [f"there is no input {name!r}" for name in kwargs if name not in self._known]
        if len(args) > len(self._required):
            problems.append(f"{len(args)} were given for {len(self._required)}")
        given = dict(zip(self._required, args, strict=False))
        problems += [f"{name!r} was given twice" for name in kwargs if name in given]
        given |= {name: value for name, value in kwargs.items() if name in self._known}
        for name, expected in self._required.items():
            if name not in given and not (expected.dtype or "").startswith("optional<"):
                problems.append(f"{name!r} is missing")
        feeds = {}
        for name, value in given.items():
            try:
                feeds[name] = _converted(value, self._known[name])
            except (TypeError, ValueError, OverflowError, RuntimeError) as error:
                problems.append(f"{name!r} {error if type(error) is _Mismatch else f'({error})'}")
        if problems:
            lines = [f"\n  {name}: {_text(found)}" for name, found in self._required.items()]
            raise InvalidArgumentError(
                f"Wrong inputs: {'; '.join(problems)}. The model expects, in order, by keyword or "
                f"in a dict:{''.join(lines) or ' nothing'}"
            )
        return feeds

    def _takes_a_map(self) -> bool:
        return any((found.dtype or "").startswith("map<") for found in self._required.values())


class _Mismatch(ValueError):
    pass


def _text(found: TensorType) -> str:
    return f"{found.dtype or 'any type'} {shape_text(found.shape)}".strip()


def _converted(value: Any, expected: TensorType) -> Any:
    container, _, element = (expected.dtype or "").removesuffix(">").partition("<")
    if container == "sequence":
        return [_converted(item, TensorType(element, None)) for item in value]
    if container == "optional" and value is not None and "<" not in element:
        return _converted(value, TensorType(element, None))
    if element:
        return value
    array, wanted = _array(value), numpy_dtype(expected.dtype)
    literal = isinstance(value, list | tuple | int | float) and not isinstance(value, np.generic)
    # Python's numbers have no dtype of their own. An array's is never changed silently.
    if literal and wanted is not None and array.dtype.kind in "biuf":
        cast = array.astype(wanted)
        array = cast if wanted.kind not in "biu" or np.array_equal(cast, array) else array
    found = TensorType(dtype_name(array.dtype), array.shape)
    if expected.dtype not in (None, found.dtype) or not _fits(array.shape, expected):
        raise _Mismatch(f"is {_text(found)}, not {_text(expected)}")
    return array.astype(object) if array.dtype.kind in "US" else array


def _array(value: Any) -> Any:
    if hasattr(value, "detach"):  # a PyTorch tensor
        value = value.detach().cpu()
        if dtype_name(value.dtype) == "bfloat16":
            return value.float().numpy().astype(numpy_dtype("bfloat16"))
        value = value.numpy()
    array = np.array(value, order="C")
    if array.dtype == object and not all(isinstance(item, str | bytes) for item in array.flat):
        raise _Mismatch(f"is a {type(value).__name__}, not an array")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def _fits(shape: tuple[int, ...], expected: TensorType) -> bool:
    if expected.shape is None:
        return True
    return len(shape) == len(expected.shape) and all(
        size == wanted or not isinstance(wanted, int)
        for size, wanted in zip(shape, expected.shape, strict=True)
    )
