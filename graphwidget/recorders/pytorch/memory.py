"""Which recorded tensor a piece of memory holds now, through views and in-place writes.

Everything is keyed by storage and layout, and holds its storage weakly.
"""

from __future__ import annotations

import math
import weakref
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn.parameter import UninitializedTensorMixin

_OVERLAP_EFFORT: Any = 10_000


class Layout(NamedTuple):
    dtype: torch.dtype
    shape: tuple[int, ...] | None  # None for a nested tensor, and a lazy module's weight
    strides: tuple[int, ...] | None  # None where the elements are not in one strided storage
    offset: int


def locate(tensor: torch.Tensor) -> tuple[Any, Layout]:
    """The object that lives as long as the tensor's memory, and the tensor's place in it."""
    if tensor.is_nested or isinstance(tensor, UninitializedTensorMixin):
        return tensor, Layout(tensor.dtype, None, None, 0)
    shape = tuple(tensor.shape)
    try:
        place = (tensor.dtype, shape, tensor.stride(), tensor.storage_offset())
        return tensor.untyped_storage(), tuple.__new__(Layout, place)
    except RuntimeError:
        return tensor, Layout(tensor.dtype, shape, None, 0)


class Memory:
    """One storage during one step."""

    __slots__ = ("holder", "in_flight", "origin", "parameter", "views", "writes")

    def __init__(self, holder: Any) -> None:
        self.holder = weakref.ref(holder)
        # To (tensor id, how many writes it has seen). Two tensors of one layout are equal but may
        # come from different ops, so a key is (id of the object, layout) or, failing that, layout.
        self.views: dict[object, tuple[int, int]] = {}
        self.writes: list[tuple[Layout, int, int, int]] = []  # with the tensor id, and the span
        self.origin: tuple[Layout, int] | None = None  # what first filled it
        self.parameter = False
        self.in_flight: list[tuple[Layout, int]] = []  # results that a collective is still writing

    def bind(self, tensor: torch.Tensor, layout: Layout, version: int) -> None:
        entry = self.views[id(tensor), layout] = (version, len(self.writes))
        known = self.views.get(layout)
        if known is None or known[1] != entry[1]:
            self.views[layout] = entry

    def write(self, tensor: torch.Tensor, layout: Layout, version: int) -> None:
        self.writes.append((layout, version, *_span(layout)))
        self.bind(tensor, layout, version)

    def sources(self, tensor: torch.Tensor | None, layout: Layout) -> tuple[int, list[int]]:
        """The version last seen of this view (-1 for none), and the writes into it since.

        A write of exactly this view is such a version. One that covers it leaves none.
        """
        version, seen = self.views.get((id(tensor), layout)) or self.views.get(layout) or (-1, 0)
        written: list[int] = []
        if seen == len(self.writes):
            return version, written
        start, end = _span(layout)
        for place, write, write_start, write_end in reversed(self.writes[seen:]):
            if write_end < start or end < write_start:
                continue
            if place == layout:
                return write, written[::-1]
            if overlaps(place, layout):
                written.append(write)
                if covers(place, layout):
                    return -1, written[::-1]
        return version, written[::-1]

    def tensor_at(self, layout: Layout) -> torch.Tensor | None:
        """What is there now, if the memory still exists."""
        holder = self.holder()
        if holder is None or layout.strides is None:
            return holder
        if _span(layout)[1] > holder.nbytes():
            return None
        blank = torch.empty(0, dtype=layout.dtype, device=holder.device)
        return blank.set_(holder, layout.offset, layout.shape, layout.strides)


Place = tuple[Memory, Layout]


class Memories:
    def __init__(self) -> None:
        self._by_id: dict[int, Memory] = {}

    def find(self, tensor: torch.Tensor) -> Place:
        holder, layout = locate(tensor)
        memory = self._by_id.get(id(holder))
        if memory is None or memory.holder() is not holder:
            memory = self._by_id[id(holder)] = Memory(holder)
        return memory, layout

    def alive(self) -> list[Memory]:
        return [memory for memory in self._by_id.values() if memory.holder() is not None]


@lru_cache(maxsize=4096)
def _span(layout: Layout) -> tuple[int, int]:
    """The first byte, and the one past the last."""
    if layout.strides is None:
        return 0, 0
    shape, size = layout.shape or (), layout.dtype.itemsize
    reach = sum((n - 1) * stride for n, stride in zip(shape, layout.strides, strict=True))
    return layout.offset * size, (layout.offset + (0 if 0 in shape else reach + 1)) * size


@lru_cache(maxsize=4096)
def overlaps(a: Layout, b: Layout) -> bool:
    if a.strides is None or b.strides is None:
        return True
    (a_start, a_end), (b_start, b_end) = _span(a), _span(b)
    if max(a_start, b_start) >= min(a_end, b_end):
        return False
    try:  # Column slices interleave without touching.
        return bool(np.shares_memory(_outline(a), _outline(b), _OVERLAP_EFFORT))
    except (np.exceptions.TooHardError, ValueError):
        return True


def covers(outer: Layout, inner: Layout) -> bool:
    if outer.strides is None or inner.strides is None:
        return True
    (start, end), (inner_start, inner_end) = _span(outer), _span(inner)
    dense = end - start == math.prod(outer.shape or ()) * outer.dtype.itemsize
    return dense and start <= inner_start and inner_end <= end


class _Outline:
    """An array's addresses, for NumPy to reason about. Nothing ever reads them."""

    def __init__(self, interface: dict[str, Any]) -> None:
        self.__array_interface__ = interface


def _outline(layout: Layout) -> Any:
    size = layout.dtype.itemsize
    interface = {
        "version": 3,
        "shape": layout.shape,
        "strides": tuple(stride * size for stride in layout.strides or ()),
        "typestr": f"|V{size}",
        "data": (4096 + layout.offset * size, True),
    }
    return np.asarray(_Outline(interface))
