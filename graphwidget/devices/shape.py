"""A tensor as a device stores it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from typing import NamedTuple

from graphwidget.devices.sizes import ceil_div, known, product, round_up
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import INT64_MAX, Dim, Shape, TensorType, dtype_bits


class Block(NamedTuple):
    """An axis that the device stores in whole steps."""

    axes: tuple[int, ...]  # several if they are combined first; none if the layout adds the axis
    size: int | None
    padded: int | None
    step: int
    cause: str  # such as "tile (8,128)"

    @classmethod
    def of(cls, axes: tuple[int, ...], size: Dim, step: int, cause: str) -> Block:
        return cls(axes, known(size), round_up(size, step), step, cause)

    @property
    def expansion(self) -> float:
        return self.padded / self.size if self.size and self.padded else 1.0


@dataclass(frozen=True)
class DeviceShape:
    """Sizes that depend on an unknown dimension or dtype are None."""

    dtype: str | None
    shape: Shape | None
    device_dims: Shape | None  # padded, in physical order, major to minor
    layout: str = ""
    _: KW_ONLY
    device: str | None = None
    basis: str = "rule"  # or "compiler", "runtime", "logical"
    strides: tuple[int, ...] | None = None  # in elements, by logical axis
    element_bits: int | None = None  # as stored, where that is not the dtype's own width
    element_multiple: int = 1  # the count of stored elements is rounded up to this
    memory_space: int = 0
    blocks: tuple[Block, ...] = field(default=(), repr=False)  # major to minor
    # The same layout rule applied to other sizes, for the advice in `explain`.
    resized: Callable[[Shape], DeviceShape] | None = field(default=None, repr=False, compare=False)

    @property
    def num_dims(self) -> int | None:
        return None if self.device_dims is None else len(self.device_dims)

    def dim(self, i: int) -> Dim:
        """One of `device_dims`."""
        dims = self.device_dims or ()
        if not hasattr(i, "__index__") or not 0 <= operator.index(i) < len(dims):
            raise InvalidArgumentError(
                f"Dimension {i!r} is out of range: the device shape is {self.device_dims}, "
                "numbered from 0."
            )
        return dims[i]

    @property
    def bytes(self) -> int | None:
        """The size of the values alone, packed densely."""
        return TensorType(self.dtype, self.shape).bytes

    @property
    def device_bytes(self) -> int | None:
        bits = self.element_bits or dtype_bits(self.dtype)
        if self.device_dims is None or bits is None:
            return None
        count = round_up(product(self.device_dims), self.element_multiple)
        size = ceil_div(product((count, bits)), 8)
        return None if size is None or size > INT64_MAX else size

    @property
    def wasted_bytes(self) -> int | None:
        stored, logical = self.device_bytes, self.bytes
        return None if stored is None or logical is None else max(stored - logical, 0)

    @property
    def expansion(self) -> float | None:
        """`device_bytes` over `bytes`."""
        stored, logical = self.device_bytes, self.bytes
        if stored is None or logical is None:
            return None
        return stored / logical if logical else 1.0

    @property
    def padded_axes(self) -> tuple[int, ...]:
        """The logical axes that are padded."""
        padded = (block for block in self.blocks if block.expansion > 1)
        return tuple(sorted({axis for block in padded for axis in block.axes}))

    def explain(self) -> str:
        """In words: what is padded and why, and a size or axis order that wastes less."""
        from graphwidget.devices.explanation import explain

        return explain(self)

    def __repr__(self) -> str:
        return (
            f"DeviceShape({self.dtype} {self.shape} -> {self.device_dims}, layout={self.layout!r}, "
            f"bytes={self.bytes}, device_bytes={self.device_bytes}, basis={self.basis!r})"
        )
