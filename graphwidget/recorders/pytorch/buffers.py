"""When each storage was allocated and freed, and what it was for."""

from __future__ import annotations

import gc
import weakref
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import compress, repeat
from operator import attrgetter, itemgetter
from typing import Any, TypeAlias

import numpy as np
import torch

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.draft import Kind
from graphwidget.recorders.pytorch.backward import Backward
from graphwidget.recorders.pytorch.memory import Memory
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.saved_tensors import saved_behind
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs import buffers
from graphwidget.runs.buffers import Category, IdleBuffer
from graphwidget.runs.step import Phase, Step

# A loop that hoards tensors must not make each step slower or larger than the one before.
_MOST_FOLLOWED, _MOST_NAMED = 256, 4
_HOARD = "many small tensors from earlier steps"
_next_sequence = torch._C._autograd._get_sequence_nr
_GROUPS = {
    Category.PARAMETER: "weights that no op read",
    Category.GRADIENT: "gradients from an earlier step",
    Category.OPTIMIZER: "optimizer state",
    Category.SAVED: "autograd graphs of earlier steps",
    Category.TEMPORARY: "other tensors from earlier steps",
}

_Label: TypeAlias = tuple[Category, str]  # with a name
_UNLABELLED = (-1, "")
_OUTSIDE = (Category.TEMPORARY, "held outside the step")


class DormantBuffers:
    """A hoard too large to follow in each step, kept as a total for each device."""

    def __init__(self) -> None:
        self.totals: Counter[str] = Counter()
        self._refs: dict[int, Any] = {}  # by id of the storage
        self._freed: list[Any] = []

    def add(self, memory: Memory) -> None:
        if (storage := memory.holder()) is not None:
            key = id(storage), str(memory.device), max(memory.size, 0)
            self._drop(self._refs.get(key[0]))
            self._refs[key[0]] = weakref.KeyedRef(storage, self._freed.append, key)
            self.totals[key[1]] += key[2]

    def wake(self, storage: object) -> None:
        """A step has met it, and counts it by itself."""
        self._drop(self._refs.get(id(storage)))

    def forget_freed(self) -> None:
        while self._freed:
            self._drop(self._freed.pop())

    def _drop(self, ref: Any) -> None:
        if ref is not None:
            key, device, size = ref.key
            if self._refs.get(key) is ref:
                del self._refs[key]
                self.totals[device] -= size


@dataclass
class LastingBuffers:
    """What the last recorded step left alive."""

    held: dict[Memory, _Label] = field(default_factory=dict)
    dormant: DormantBuffers = field(default_factory=DormantBuffers)
    had_backward: bool = False


def is_out_of_memory(error: BaseException | None) -> bool:
    """The CPU's allocator raises a plain `RuntimeError`."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or (
        isinstance(error, RuntimeError) and "DefaultCPUAllocator" in str(error)
    )


class BufferLog:
    def __init__(
        self, versions: Versions, modules: ModuleTree, backward: Backward, lasting: LastingBuffers
    ) -> None:
        self._log, self._memories = versions.log, versions.memories
        self._modules, self._backward, self._lasting = modules, backward, lasting
        self._labels = lasting.held.copy()
        self._saved_by: dict[int, int] = {}
        self._walked = _next_sequence()  # autograd's nodes from this number on are new to us
        self._unwalked: list[weakref.ref[torch.Tensor]] = []
        lasting.dormant.forget_freed()
        if lasting.dormant.totals:
            self._memories.on_new = lasting.dormant.wake

    def note_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        weights = {id(weight.tensor): weight.name for weight in self._modules.weights}
        tensors, names = [], []
        for weight, state in optimizer.state.items():
            for key, tensor in state.items() if isinstance(state, dict) else ():
                if isinstance(tensor, torch.Tensor):
                    tensors.append(tensor)
                    names.append(f"optimizer/{weights.get(id(weight), 'parameter')}/{key}")
        self._label(tensors, Category.OPTIMIZER, names)

    def note_results(self, results: Iterable[torch.Tensor], *, training: bool) -> None:
        """A backward pass shows what was saved for it. If none is likely to come, ask autograd."""
        if self._lasting.had_backward and training:
            self._unwalked += map(weakref.ref, results)
        else:
            self._note_saved(results, self._walked)
            self._walked = _next_sequence()

    def _note_saved(self, tensors: Iterable[Any], since: int = 0) -> None:
        for sequence, tensor in saved_behind(tensors, since):
            if (buffer := self._memories.find(tensor)[0].buffer) >= 0:
                node = self._backward.node_with(sequence)
                self._saved_by[buffer] = min(node, self._saved_by.get(buffer, node))

    def _label(self, tensors: list[Any], category: Category, names: Iterable[str]) -> None:
        labels = zip(repeat(category), names)
        self._labels.update(zip(self._memories.holding(tensors), labels, strict=True))

    def _label_weights(self) -> None:
        weights = self._modules.weights
        tensors = list(map(attrgetter("tensor"), weights))
        self._label(tensors, Category.PARAMETER, map(attrgetter("name"), weights))
        leaves = compress(weights, map(attrgetter("is_leaf"), tensors))
        trained = [weight for weight in leaves if weight.tensor.grad is not None]
        names = [f"gradients/{weight.name}" for weight in trained]
        self._label([weight.tensor.grad for weight in trained], Category.GRADIENT, names)

    def _find_all_that_is_held(self) -> None:
        """What fills a device is often something that the step has not touched."""
        objects = gc.get_objects()
        tensors = [found for found in objects if type(found) in (torch.Tensor, torch.nn.Parameter)]
        self._note_saved(tensors)
        for tensor in tensors:
            if not tensor.is_cpu:  # The recorder keeps its own copies there.
                self._memories.find(tensor)
        weights = {id(weight.tensor) for weight in self._modules.weights}
        for found in objects:
            if issubclass(type(found), torch.optim.Optimizer) and any(
                id(weight) in weights for weight in getattr(found, "state", ())
            ):
                self.note_optimizer(found)

    def annotate(self, step: Step, failed: int | None, error: BaseException | None) -> None:
        """Call once, when the step is over, and then `remember`."""
        log, memories, end = self._log, self._memories, len(self._log.entries)
        if full := is_out_of_memory(error):
            step.facts[buffers.OUT_OF_MEMORY] = end - 1 if failed is None else failed
            self._find_all_that_is_held()
        elif not self._backward.passes:
            self._note_saved((result() for result in self._unwalked), self._walked)
        self._label_weights()
        at = np.searchsorted(log.freed_before, np.arange(len(log.freed)), side="right")
        freed_at = dict(zip(map(id, log.freed), at.tolist(), strict=False))
        met = memories.all
        when = _numbers(map(freed_at.get, map(id, map(attrgetter("holder"), met)), repeat(end)))
        buffer = _numbers(map(attrgetter("buffer"), met))
        labels = map(self._labels.get, met, repeat(_UNLABELLED))
        labelled = _numbers(map(itemgetter(0), labels))
        size, freed, category = (np.full(len(log.outputs), np.nan) for _ in range(3))
        used = buffer >= 0
        size[buffer[used]] = _numbers(map(attrgetter("size"), met))[used]
        freed[buffer[used]] = when[used]
        category[buffer[used & (labelled >= 0)]] = labelled[used & (labelled >= 0)]
        allocated = self._allocations(step)
        earlier = compress(met[: memories.taken_over], used.tolist())
        allocated[[m.buffer for m in earlier if m.origin and m.origin[1] == m.buffer]] = -1
        idle = dict(compress(zip(met, when.tolist(), strict=True), (~used).tolist()))
        for resized, bytes_then, node in memories.resized:
            size[resized], freed[resized] = bytes_then, node
        saved_by = self._classify(step, category)
        step.measures |= {buffers.BYTES: size, buffers.FREED: freed} | {
            name: np.where(np.isnan(size), np.nan, values)
            for name, values in (
                (buffers.ALLOCATED, allocated),
                (buffers.CATEGORY, category),
                (buffers.SAVED_BY, saved_by),
            )
        }
        rows = self._idle_rows(idle, grouped=not full)
        for device, total in (+self._lasting.dormant.totals).items():
            rows.append(IdleBuffer(_HOARD, total, int(Category.TEMPORARY), end, device))
        if rows:
            step.facts[buffers.IDLE] = [tuple(row) for row in rows]

    def _allocations(self, step: Step) -> Ints:
        """What no op of the step made was there before it. A literal has a source line."""
        columns, log = step.graph.columns, self._log
        earlier = columns.kind != Kind.OP
        earlier &= (columns.locations.codes < 0) & (columns.operands.counts() == 0)
        allocated = np.where(earlier, -1, np.arange(len(log.entries)))
        return np.asarray(allocated[columns.tensor_node])

    def _classify(self, step: Step, category: np.ndarray[Any, Any]) -> Ints:
        """Fills in the missing categories. Gives the first op that saved each buffer, or -1."""
        columns, roles, phases = step.graph.columns, step.roles, step.phases
        buffer_of = np.array(self._log.buffer_of, dtype=np.int64)
        forward = np.full(len(columns), -1)
        forward[list(roles.forward_of)] = list(roles.forward_of.values())
        recomputed = np.zeros(len(columns), dtype=bool)
        recomputed[self._backward.recomputed] = True
        tensors, readers = columns.data_edges
        held = buffer_of[tensors]
        makers = columns.tensor_node[held]
        from_forward = phases[makers] == Phase.FORWARD
        saves = (forward[readers] >= 0) & (from_forward | recomputed[makers])
        restarts = recomputed[readers] & from_forward  # a checkpoint's inputs
        saved_by = np.full(len(buffer_of), len(columns))
        saved_by[list(self._saved_by)] = list(self._saved_by.values())
        np.minimum.at(saved_by, held[saves], forward[readers[saves]])
        saved = saved_by < len(columns)
        saved_by[~saved] = -1
        saved[held[restarts]] = True
        found = np.where(saved, Category.SAVED, Category.TEMPORARY)
        nodes = columns.tensor_node
        states = columns.meanings.doing("state")[nodes]
        found[states] = np.where(
            phases[nodes[states]] == Phase.OPTIMIZER, Category.OPTIMIZER, Category.GRADIENT
        )
        found[buffer_of[list(roles.gradients.values())]] = Category.GRADIENT
        found[buffer_of[columns.meanings.doing("parameter", "buffer")[nodes]]] = Category.PARAMETER
        np.copyto(category, found, where=np.isnan(category) | (category == Category.TEMPORARY))
        return np.where(category == Category.SAVED, saved_by, -1)

    def _idle_rows(self, idle: dict[Memory, int], *, grouped: bool) -> list[IdleBuffer]:
        rows = []
        for memory, freed in idle.items():
            if memory.size > 0:
                category, name = self._labels.get(memory, _OUTSIDE)
                rows.append(IdleBuffer(name, memory.size, int(category), freed, str(memory.device)))
        if not grouped:
            return rows
        named: list[IdleBuffer] = []
        groups: Counter[tuple[int, int, str]] = Counter()
        for row in sorted(rows, key=lambda row: -row.bytes):
            if row.category >= Category.SAVED and len(named) < _MOST_NAMED:
                named.append(row)
            else:
                groups[row[2:]] += row.bytes
        return named + [
            IdleBuffer(_GROUPS[Category(key[0])], size, *key) for key, size in groups.items()
        ]

    def remember(self, step: Step, alive: Iterable[Memory]) -> None:
        columns, category = step.graph.columns, step.measures[buffers.CATEGORY]
        labels, saved = self._labels, Category.SAVED
        lasting: dict[Memory, _Label] = {}
        others: list[Memory] = []
        for memory in alive:
            label = labels.get(memory)
            if label is not None and label[0] < saved:
                lasting[memory] = label
            elif label is not None:
                others.append(memory)
            elif memory.buffer >= 0:
                name = f"{columns.tensor_name(memory.buffer)} of step {step.number}"
                held = category[memory.buffer] == saved and not self._backward.passes
                labels[memory] = saved if held else Category.TEMPORARY, name
                others.append(memory)
        others.sort(key=lambda memory: -memory.size)
        lasting |= {memory: labels[memory] for memory in others[:_MOST_FOLLOWED]}
        for memory in others[_MOST_FOLLOWED:]:
            self._lasting.dormant.add(memory)
        self._lasting.held, self._lasting.had_backward = lasting, self._backward.passes > 0


def _numbers(values: Iterable[Any]) -> Ints:
    return np.fromiter(values, np.int64)
