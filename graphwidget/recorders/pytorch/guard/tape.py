"""The calls that a step made at its top level, in a form that can be run again."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from types import FrameType
from typing import Any

import numpy as np
import torch
from torch.nn.parameter import is_lazy

from graphwidget.recorders.pytorch.arrays import is_host_shared
from graphwidget.recorders.pytorch.containers import named_results
from graphwidget.recorders.pytorch.guard.arguments import GradientOf, Slot, freeze, parts_of
from graphwidget.recorders.pytorch.guard.probes import infinite_ends
from graphwidget.recorders.pytorch.guard.snapshots import (
    SMALL_BYTES,
    LargeState,
    Modes,
    ModuleSettings,
    ModuleTree,
    Original,
    RandomState,
    is_dense,
    version_of,
)
from graphwidget.recorders.pytorch.guard.weights import Write
from graphwidget.recorders.pytorch.source_lines import user_line

_LARGEST_COPY = 2**26  # bytes, of one tensor that the step may write into
_MOST_BYTES = 2**28
_MOST_ENTRIES = 2000
_FLOAT = (float, np.floating)


class Action(Enum):
    OP = auto()
    MODEL = auto()  # a module, or a compiled function
    BACKWARD = auto()
    UPDATE = auto()
    CLEAR = auto()  # gradients were set to None
    ENTER_SOURCE = auto()  # run.call, where the source is a function
    LEAVE_SOURCE = auto()


@dataclass(slots=True)
class Entry:
    action: Action
    callee: Any = None
    arguments: Any = None  # frozen: (args, kwargs)
    location: str | None = None
    modes: Modes | None = None  # None for an update or a clearing, which depend on neither
    random: RandomState | None = None
    settings: list[tuple[ModuleTree, ModuleSettings]] = field(default_factory=list)
    results: dict[str, Slot] = field(default_factory=dict)
    refills: list[Original] = field(default_factory=list)  # arguments that NumPy may write into
    failed: bool = False
    from_nothing: bool = False  # as a `Slot` is
    gives_mask: torch.Tensor | bool = False  # it took the log of a mask; not yet read
    leaves: list[torch.Tensor] = field(default_factory=list)  # that were updated or cleared
    finite: bool = True  # whether the update's gradients were
    # Takes the same probes of the replay's result as the guard took of the step's.
    probe: Callable[..., None] | None = None


def memory_of(tensor: torch.Tensor) -> int:
    local = getattr(tensor, "_local_tensor", tensor)
    return int(local.untyped_storage()._cdata) if is_dense(local) else id(tensor)


def is_weight(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) or (tensor.requires_grad and tensor.is_leaf)


class Tape:
    def __init__(self) -> None:
        self.entries: list[Entry] = []
        self.trees: dict[int, ModuleTree] = {}
        self.leaves: dict[int, torch.Tensor] = {}  # that get gradients, besides the trees'
        self.devices: set[torch.device] = set()  # other than the CPU
        self.originals: list[Original] = []  # in the order in which they were written
        self.had_gradient: list[torch.Tensor] | None = None  # before the first backward pass
        self.obstacle: str | None = None  # why it must not be run again
        self.flaw: str | None = None  # why running it again may give other values
        self.shortened = False  # it lacks the step's first calls
        self._slots: dict[int, tuple[weakref.ref[torch.Tensor], Slot]] = {}
        # By id: the tensor, its stand-in, and its version when it was first met.
        self._given: dict[int, tuple[torch.Tensor, torch.Tensor, int]] = {}
        self._gradients: dict[int, torch.Tensor] | None = None  # their leaves, by their id
        self._functions: dict[int, Entry] = {}  # autograd.Function calls, by sequence number
        self._copied: set[int] = set()
        self._shared: set[int] = set()  # memory that NumPy can write without a trace
        self._shared_arguments: list[torch.Tensor] = []  # of the entry that was added last
        self.slots_used: list[Slot] = []  # likewise
        self._met_empty = False  # likewise
        self._bytes = 0

    @property
    def is_long(self) -> bool:
        return len(self.entries) > _MOST_ENTRIES or self._bytes > _MOST_BYTES

    def all_leaves(self) -> list[torch.Tensor]:
        found: dict[int, torch.Tensor] = {}
        for tree in self.trees.values():
            found |= tree.by_id
        return list((found | self.leaves).values())

    def add(self, action: Action, callee: Any, arguments: Any, frame: FrameType | None) -> Entry:
        refer = self._refer_and_copy if action is Action.MODEL else self._refer_to_argument
        self._shared_arguments, self.slots_used, self._met_empty = [], [], False
        frozen = freeze(arguments, refer)
        random = RandomState(self.devices, of_python=action is Action.MODEL)
        entry = Entry(action, callee, frozen, user_line(frame), Modes.now(self.devices), random)
        entry.from_nothing = self._met_empty or any(s.from_nothing for s in self.slots_used)
        self.entries.append(entry)
        if action is Action.MODEL:
            self.copy_shared(entry, None)
        return entry

    def slot_of(self, tensor: torch.Tensor) -> Slot | None:
        known = self._slots.get(id(tensor))
        return known[1] if known is not None and known[0]() is tensor else None

    def given_tensors(self) -> list[torch.Tensor]:
        """Those from before the step."""
        return [tensor for tensor, _, _ in self._given.values()]

    def add_clearing(self, leaves: list[torch.Tensor]) -> None:
        if not self.entries or self.entries[-1].action is not Action.CLEAR:
            self.entries.append(Entry(Action.CLEAR))
        self.entries[-1].leaves += leaves

    def write_of(self, arguments: Any, frame: FrameType) -> Write:
        """A write into a weight, whether or not it goes on the tape."""
        frozen = freeze(arguments, self._refer_quietly)
        literal = any(isinstance(part, _FLOAT) and math.isinf(part) for part in parts_of(frozen))
        brings, reads = partial(self._brings, frozen), partial(self._reads_weight, frozen)
        return Write(user_line(frame), literal, brings, reads)

    def _ingredients(self, frozen: Any) -> list[Any]:
        """Its parts, and those of the loop's own ops that made them."""
        parts = list(parts_of(frozen))
        slots = {part for part in parts if isinstance(part, Slot)}
        for entry in reversed(self.entries):
            if entry.action is Action.OP and (own := list(parts_of(entry.arguments))):
                made = entry.results.values() or [one for one in own[:1] if isinstance(one, Slot)]
                if slots.intersection(made):  # An op without results wrote into its first argument.
                    parts += [*own, -math.inf] if entry.gives_mask else own
                    slots.update(part for part in own if isinstance(part, Slot))
        return parts

    def _reads_weight(self, frozen: Any, shape: torch.Size) -> bool:
        weights = {memory_of(w) for w in self.all_leaves() if not is_lazy(w) and w.shape == shape}
        parts = [p.leaf if isinstance(p, GradientOf) else p for p in self._ingredients(frozen)]
        return any(isinstance(one, torch.Tensor) and memory_of(one) in weights for one in parts)

    def _brings(self, frozen: Any, suspects: list[torch.Tensor], infinity: float) -> bool:
        """Whether arguments got it from a literal, a weight, or a tensor that was only read."""
        parts = self._ingredients(frozen)
        given = [part for part in parts if isinstance(part, torch.Tensor)]
        written = set(map(memory_of, suspects)) | {
            memory_of(tensor)
            for tensor, _, then in self._given.values()
            if version_of(tensor) != then and not is_weight(tensor)
        }
        return any(isinstance(part, _FLOAT) and part == infinity for part in parts) or any(
            infinity in infinite_ends(tensor)
            for tensor in given
            if memory_of(tensor) not in written
        )

    def _refer_quietly(self, tensor: torch.Tensor) -> Any:
        """Without making it part of the replay."""
        leaf = self.leaf_of(tensor)
        return self.slot_of(tensor) or (tensor if leaf is None else GradientOf(leaf))

    def copy_shared(self, entry: Entry, result: torch.Tensor | None) -> None:
        """A staging buffer holds another batch at each use. A data set is not copied whole."""
        for tensor in self._shared_arguments:
            whole = entry.action is Action.MODEL or (
                result is not None and not result.is_nested and result.numel() >= tensor.numel()
            )
            most = _LARGEST_COPY if whole else SMALL_BYTES
            if tensor.nbytes <= most and self._bytes <= 2 * _MOST_BYTES:
                entry.refills.append(Original.of(tensor))
                self._bytes += tensor.nbytes
        self.originals += entry.refills

    def add_results(self, entry: Entry, results: Iterable[tuple[str, torch.Tensor]]) -> None:
        for name, tensor in results:
            if id(tensor) not in self._given and not isinstance(tensor, torch.nn.Parameter):
                entry.results[name] = slot = Slot(from_nothing=entry.from_nothing)
                self._slots[id(tensor)] = weakref.ref(tensor), slot
                self._note_device(tensor)

    def add_function(self, function: Any, args: Any, kwargs: Any, frame: FrameType) -> None:
        """An autograd.Function that is running. Its results are known by their `grad_fn`."""
        entry = self.add(Action.OP, function.apply, (args, kwargs), frame)
        entry.modes = Modes.now(self.devices)._replace(gradients=True)
        self._functions[torch._C._autograd._get_sequence_nr() - 1] = entry

    def add_tree(self, tree: ModuleTree, large: LargeState) -> None:
        if id(tree.root) not in self.trees:
            self.trees[id(tree.root)] = tree
            self.devices |= tree.devices
            self.originals += tree.copy_state(large)

    def gradients_changed(self) -> None:
        self._gradients = None

    def leaf_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The tensor whose gradient this is."""
        if self._gradients is None:
            leaves = self.all_leaves()
            self._gradients = {id(g): p for p in leaves if (g := p.grad) is not None}
        leaf = self._gradients.get(id(tensor))
        return leaf if leaf is not None and leaf.grad is tensor else None

    def given_owner(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """The tensor from before the step whose memory this one shares."""
        reference = self._refer(tensor)
        if isinstance(reference, torch.Tensor):
            return tensor
        if isinstance(reference, GradientOf):
            return None
        memory = memory_of(tensor)
        return next((t for t, _, _ in self._given.values() if memory_of(t) == memory), None)

    def copy(self, tensor: torch.Tensor) -> bool:
        """Keeps what a tensor from before the step holds now. False if it is too large."""
        if id(tensor) in self._copied:
            return True
        if not is_dense(tensor) or tensor.nbytes > _LARGEST_COPY or self._bytes > 2 * _MOST_BYTES:
            return False
        self.originals.append(Original.of(tensor))
        self._bytes += tensor.nbytes
        if id(tensor) in self._given:
            self._copied.add(id(tensor))
        return True

    def copied_memory(self) -> set[int]:
        return {memory_of(original.tensor) for original in self.originals}

    def overwritten(self) -> bool:
        """Whether something that the step read has changed since, and was not copied."""
        copied = self.copied_memory()
        return any(
            version_of(tensor) != version and memory_of(tensor) not in copied
            for tensor, _, version in self._given.values()
            if id(tensor) not in self.leaves
        )

    def _refer_and_copy(self, tensor: torch.Tensor) -> Any:
        """A model may write into its arguments."""
        reference = self._refer_to_argument(tensor)
        if isinstance(reference, torch.Tensor) and not reference.requires_grad:
            self.copy(tensor)
        return reference

    def _refer_to_argument(self, tensor: torch.Tensor) -> Any:
        reference = self._refer(tensor)
        if isinstance(reference, Slot):
            self.slots_used.append(reference)
        self._met_empty |= not (is_lazy(tensor) or tensor.numel())
        if self._shared and memory_of(tensor) in self._shared:
            self._shared_arguments.append(tensor)
        return reference

    def _refer(self, tensor: torch.Tensor) -> Any:
        if (slot := self.slot_of(tensor)) is not None:
            slot.last_use = len(self.entries)
            return slot
        if not tensor.requires_grad and (leaf := self.leaf_of(tensor)) is not None:
            return GradientOf(leaf)
        if (given := self._given.get(id(tensor))) is not None:
            return given[1]
        if tensor.grad_fn is not None:
            if (entry := self._functions.get(tensor.grad_fn._sequence_nr())) is not None:
                self.add_results(entry, [(f"output.{tensor.output_nr}", tensor)])
                return self._refer(tensor)
            self.flaw = "part of its forward pass ran where the guard could not see it"
        return self._add_given(tensor)

    def _add_given(self, tensor: torch.Tensor) -> torch.Tensor:
        if is_weight(tensor):
            stand_in = self.leaves[id(tensor)] = tensor
            self._gradients = None
        else:  # An alias, so that its shape and its place in a graph stay as they are now.
            stand_in = tensor.detach().requires_grad_(tensor.requires_grad)
            if is_dense(tensor):
                self._bytes += tensor.nbytes
                if is_host_shared(tensor):
                    self._shared.add(memory_of(tensor))
        self._given[id(tensor)] = tensor, stand_in, version_of(tensor)
        self._note_device(tensor)
        return stand_in

    def _note_device(self, tensor: torch.Tensor) -> None:
        if not (tensor.is_cpu or tensor.is_meta):
            self.devices.add(tensor.device)


def results_of(result: Any) -> list[tuple[str, torch.Tensor]]:
    if isinstance(result, torch.Tensor):
        return [("output", result)]
    return [] if result is None else list(named_results(result))
