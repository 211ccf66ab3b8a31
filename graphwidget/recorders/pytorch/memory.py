"""Which recorded tensor a piece of memory holds now, through views and in-place writes.

Everything is keyed by storage and layout, and holds its storage weakly.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import torch
from torch.nn.parameter import UninitializedTensorMixin

from graphwidget.recorders.pytorch.arrays import PLAIN, local_part
from graphwidget.recorders.pytorch.layouts import Layout, Layouts, covers, overlaps

# To (tensor id, how many writes it has seen, layout). Two tensors of one layout are equal but may
# come from different ops, so a key is the id of the object or, failing that, the layout.
Views: TypeAlias = dict[object, tuple[int, int, Layout]]
Writes: TypeAlias = list[tuple[Layout, int]]  # with the tensor id

_PLAIN = frozenset(PLAIN)
_CPU = torch.device("cpu")


class Memory:
    """One storage, and what the step under way has done with it."""

    __slots__ = (
        "buffer",
        "detached",
        "device",
        "holder",
        "origin",
        "parameter",
        "size",
        "views",
        "writes",
    )

    holder: weakref.ref[Any]
    device: torch.device

    def start(self, holder: Any) -> None:
        self.size: int = holder.nbytes() if type(holder) is torch.UntypedStorage else _size(holder)
        self.buffer = -1  # the first tensor id since it was allocated
        self.views: Views = {}
        self.writes: Writes = []
        self.origin: tuple[Layout, int] | None = None  # what first filled it
        self.parameter = False
        self.detached = False  # as by `Tensor.numpy`, which we see as nothing else

    def bind(self, tensor: torch.Tensor, layout: Layout, version: int) -> None:
        views, seen = self.views, len(self.writes)
        views[id(tensor)] = view = version, seen, layout
        if views.setdefault(layout, view)[1] != seen:
            views[layout] = view

    def sources(self, tensor: torch.Tensor, layout: Layout) -> tuple[int, list[int]]:
        version, seen, _ = view_of(self.views, tensor, layout) or (-1, 0, layout)
        if seen == len(self.writes):
            return version, []
        return since(version, self.writes[seen:], layout)

    def tensor_at(self, layout: Layout) -> torch.Tensor | None:
        """What is there now, if the memory still exists."""
        holder = self.holder()
        if holder is None or layout.strides is None:
            return holder
        if layout.end > holder.nbytes():
            return None
        blank = torch.empty(0, dtype=layout.dtype, device=holder.device)
        return blank.set_(holder, layout.offset, layout.shape, layout.strides)


def view_of(views: Views, tensor: torch.Tensor, layout: Layout) -> tuple[int, int, Layout] | None:
    own = views.get(id(tensor))
    return own if own is not None and own[2] is layout else views.get(layout)


def since(version: int, writes: Writes, layout: Layout) -> tuple[int, list[int]]:
    """The version last seen of a view (-1 for none), and those of the writes that fell into it.

    A write of exactly this view is such a version. One that covers it leaves none.
    """
    written: list[int] = []
    for place, write in reversed(writes):
        if place.end < layout.start or layout.end < place.start:
            continue
        if place is layout:
            return write, written[::-1]
        if overlaps(place, layout):
            written.append(write)
            if covers(place, layout):
                return -1, written[::-1]
    return version, written[::-1]


def _size(tensor: torch.Tensor) -> int:
    """Of one without a storage of its own, or -1."""
    if tensor.layout is torch.sparse_coo:
        return int(tensor._indices().nbytes + tensor._values().nbytes)
    return -1


Place = tuple[Memory, Layout]


class Memories:
    def __init__(self, layouts: Layouts, freed: list[object]) -> None:
        # A callback written in Python would swallow a Ctrl-C that arrived while it ran.
        self.layouts, self._freed = layouts, freed.append
        self.all: list[Memory] = []
        self.taken_over = 0  # how many of those, at the start
        self.on_new: Callable[[object], None] | None = None  # is given each storage once
        self.resized: list[tuple[int, int, int]] = []  # buffer, its size, the node that it ended at
        self.by_id: dict[int, Memory] = {}  # of the holder, which may have died since

    def take_over(self, memories: Iterable[Memory]) -> None:
        """Those that an earlier step left, which report to the same list when they are freed."""
        by_id = self.by_id
        for memory in memories:
            if (holder := memory.holder()) is not None:
                memory.start(holder)
                by_id[id(holder)] = memory
        self.all += by_id.values()
        self.taken_over = len(self.all)

    def find(self, tensor: torch.Tensor) -> Place:
        if type(tensor) not in PLAIN:
            tensor = local_part(tensor)
            if isinstance(tensor, UninitializedTensorMixin) or any(
                type(size) is not int for size in tensor.shape
            ):
                return self._of(tensor, tensor), self.layouts[tensor.dtype, None, None, 0]
        try:
            storage = tensor.untyped_storage()
            layout = self.layouts[
                tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
            ]
        except RuntimeError:
            shape = None if tensor.is_nested else tensor.shape
            return self._of(tensor, tensor), self.layouts[tensor.dtype, shape, None, 0]
        memory = self.by_id.get(id(storage))
        if memory is None or memory.holder() is not storage:
            memory = self._add(storage, tensor)
        return memory, layout

    def filled(self, storage: Any, tensor: torch.Tensor, layout: Layout, version: int) -> Memory:
        """As `find` and `Versions.add_output` leave a new storage, but not yet among these."""
        memory, view = Memory(), (version, 0, layout)
        memory.holder = weakref.ref(storage, self._freed)
        memory.device = _CPU if tensor.is_cpu else tensor.device
        memory.size = storage.nbytes()
        memory.buffer = version
        memory.views = {id(tensor): view, layout: view}
        memory.writes = []
        memory.origin = layout, version
        memory.parameter = memory.detached = False
        return memory

    def holding(self, tensors: Sequence[torch.Tensor]) -> list[Memory]:
        """`find` for many tensors, without the layouts, which take most of its time."""
        if _PLAIN.issuperset(map(type, tensors)):
            with suppress(RuntimeError):
                storages = list(map(torch.Tensor.untyped_storage, tensors))
                known = map(self.by_id.get, map(id, storages))
                return [
                    memory if memory and memory.holder() is storage else self.find(tensor)[0]
                    for memory, storage, tensor in zip(known, storages, tensors, strict=True)
                ]
        return [self.find(tensor)[0] for tensor in tensors]

    def _of(self, holder: Any, tensor: torch.Tensor) -> Memory:
        memory = self.by_id.get(id(holder))
        return memory if memory and memory.holder() is holder else self._add(holder, tensor)

    def _add(self, holder: Any, tensor: torch.Tensor) -> Memory:
        """`holder` lives as long as the tensor's memory."""
        memory = Memory()
        memory.holder = weakref.ref(holder, self._freed)
        memory.device = _CPU if type(tensor) in PLAIN and tensor.is_cpu else tensor.device
        memory.start(holder)
        self.by_id[id(holder)] = memory
        self.all.append(memory)
        if self.on_new:
            self.on_new(holder)
        return memory

    def note_resizing(self, memories: Iterable[Memory], node: int) -> None:
        """`resize_` moves a storage to another buffer, and FSDP frees one by resizing it to 0."""
        for memory in memories:
            holder: Any = memory.holder()
            if type(holder) is torch.UntypedStorage and (size := holder.nbytes()) != memory.size:
                if memory.buffer >= 0:
                    self.resized.append((memory.buffer, memory.size, node))
                memory.buffer, memory.size = -1, size

    def alive(self) -> dict[int, Memory]:
        """By the id of the holder."""
        return {key: memory for key, memory in self.by_id.items() if memory.holder() is not None}
