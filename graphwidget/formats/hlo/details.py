"""An instruction's attributes, literal and layout, read from the text on demand."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.devices.xla_notation import COMMENT, read_xla_shape
from graphwidget.formats.hlo.grammar import FIELD, unquote
from graphwidget.formats.hlo.parser import Instruction, read_attributes
from graphwidget.graph.details import Details
from graphwidget.graph.tensor_type import numpy_dtype

_INTEGER = re.compile(r"-?[0-9]{1,19}")
_INTEGERS = re.compile(r"\{(?:-?[0-9]{1,19}(?:, ?-?[0-9]{1,19})*+)?\}")
_LITERAL_ITEM = re.compile(r"[^\s,{}()]+")
_NAN_PAYLOAD = re.compile(r"(?<=nan)\(0x[0-9a-f]+\)")
_TRUTH = {"true": True, "false": False}


class HloDetails(Details):
    def __init__(self, text: str, *, compiled: bool, platform: str | None) -> None:
        super().__init__()
        self._text, self._compiled, self._platform = text, compiled, platform
        self.instructions: list[Instruction] = []  # by node
        self.shapes: list[str] = []  # by tensor
        self.owns_buffer: list[bool] = []

    def _argument(self, instruction: Instruction) -> str:
        start, end = instruction.arguments
        return self._text[start + 1 : end - 1]

    def attrs(self, node: int) -> Mapping[str, Any]:
        instruction = self.instructions[node]
        attrs: dict[str, Any] = {}
        if instruction.opcode == "parameter":
            attrs["parameter_number"] = int(self._argument(instruction))
        for key, text in read_attributes(self._text, instruction.arguments[1])[0].items():
            if key == "metadata":
                attrs.update((name, _plain(value)) for name, value in FIELD.findall(text))
            else:
                attrs[key] = _plain(text)
        return attrs

    def value(self, node: int) -> NDArray[Any] | None:
        """None for a large constant, which XLA prints as `{...}`."""
        instruction = self.instructions[node]
        if instruction.opcode != "constant" or instruction.shape[:1] in ("", "("):
            return None
        shape = read_xla_shape(instruction.shape)
        dtype = numpy_dtype(shape.dtype)
        items = _LITERAL_ITEM.findall(
            _NAN_PAYLOAD.sub("", COMMENT.sub("", self._argument(instruction)))
        )
        if dtype is None or None in shape.dims:
            return None
        number = int if "int" in shape.dtype else float
        try:
            numbers = np.array(
                [_TRUTH[item] if item in _TRUTH else number(item) for item in items], dtype=object
            )
            with np.errstate(all="ignore"):
                if dtype.kind == "c":
                    numbers = numbers.astype(np.float64).view(np.complex128)
                return numbers.astype(dtype).reshape([size or 0 for size in shape.dims])
        except (ValueError, OverflowError, TypeError):
            return None

    def facts(self, tensor: int) -> Mapping[str, Any]:
        facts: dict[str, Any] = {"owns_buffer": self.owns_buffer[tensor]}
        shape = self.shapes[tensor]
        tiled = is_tiled(shape)
        # Before layout assignment the braces hold placeholders, which the compiler ignores.
        if tiled or (self._compiled and shape.endswith(("}", "[]"))):
            facts["xla_shape"] = shape
            facts["device"] = "tpu" if tiled else self._platform
        return facts


def is_tiled(shape: str) -> bool:
    return "T(" in shape


def _plain(text: str) -> Any:
    if _INTEGER.fullmatch(text):
        return int(text)
    if _INTEGERS.fullmatch(text):
        return [int(number) for number in _INTEGER.findall(text)]
    return _TRUTH[text] if text in _TRUTH else unquote(text).removeprefix("%")
