"""Gives each state of each tensor an id in the step's graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from graphwidget.graph.draft import Kind
from graphwidget.graph.meanings import PARTLY_WRITTEN
from graphwidget.graph.naming import join
from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch.arrays import is_host_shared, local_part
from graphwidget.recorders.pytorch.collectives import Transfer
from graphwidget.recorders.pytorch.kept_values import KeptValues, Priority
from graphwidget.recorders.pytorch.layouts import Layout, overlaps
from graphwidget.recorders.pytorch.memory import Memories, Memory, Place
from graphwidget.recorders.pytorch.nan_evidence import NanEvidence
from graphwidget.recorders.pytorch.op_log import Entry, OpLog, Output
from graphwidget.recorders.pytorch.patterns import NamePatterns
from graphwidget.recorders.pytorch.previous_step import PreviousStep
from graphwidget.recorders.pytorch.statistics import UNMEASURED
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.tensor_summary import UNKNOWN

_LARGE_WEIGHT = 2**18  # elements


class CompiledPlan(NamedTuple):
    """A plan, with its patterns compiled once for the whole run."""

    plan: Plan
    keep: NamePatterns
    keep_parameters: NamePatterns


class _InFlight(NamedTuple):
    """A tensor that a collective is still writing, or a view of one."""

    layout: Layout
    version: int
    transfer: Transfer


class Versions:
    # Adds the node of a tensor that no op of this step made, given its reader's name for it.
    introduce: Callable[[torch.Tensor, str, Place], int]

    def __init__(
        self, compiled_plan: CompiledPlan, template: Template, previous_step: PreviousStep
    ) -> None:
        self.compiled_plan, self.plan = compiled_plan, compiled_plan.plan
        previous_step.freed.clear()
        self.log = OpLog(template, previous_step.freed)
        self.memories = Memories(template.layouts, self.log.freed)
        self.values = KeptValues(self.log, self.plan.max_bytes)
        self.evidence = NanEvidence(self.log, self.values)
        self.in_flight: dict[Memory, list[_InFlight]] = {}
        self.keeps_any = not (compiled_plan.keep.empty and compiled_plan.keep_parameters.empty)
        self._previous_step, self.unwritten = previous_step, previous_step.unwritten

    def read(self, tensor: torch.Tensor, role: str = "") -> int:
        """The id of the tensor as it is now."""
        place = memory, layout = self.memories.find(tensor)
        view = memory.views.get(id(tensor))
        if view is not None and view[2] is layout and view[1] == len(memory.writes):
            return self._as_numpy_left(tensor, view[0]) if memory.detached else view[0]
        version, written = memory.sources(tensor, layout)
        if written:
            version = self._after_write(tensor, version, written)
        elif version < 0:
            origin = memory.origin
            if origin is not None and not memory.parameter and self._made_here(origin, layout):
                return self.add_alias(origin[1], tensor)
            return self.introduce(tensor, role, place)
        memory.bind(tensor, layout, version)
        return self._as_numpy_left(tensor, version) if memory.detached else version

    def _as_numpy_left(self, tensor: torch.Tensor, version: int) -> int:
        """NumPy writes with no op, so a result whose memory it has is measured at each read."""
        log = self.log
        if type(tensor) is not torch.Tensor or not is_host_shared(tensor):
            return version
        made, before = log.producer(version), log.known(version)
        if made.kind is not Kind.OP or before is None or before is UNKNOWN:
            return version
        place = self.memories.find(tensor)
        row = log.statistics.measure(tensor, place[1], version)
        if (now := log.statistics.summary(row)) is None or now.matches(before):
            return version
        name = join(made.name.rpartition("/")[0], "numpy_write")
        entry = Entry(
            name, "numpy_write", Kind.OP, made.phase, (version,), ("self",), made.location
        )
        return self.add_single(entry, tensor, row=row, place=place, written=True)

    def _made_here(self, origin: tuple[Layout, int], layout: Layout) -> bool:
        return self.log.producer(origin[1]).kind is Kind.OP and overlaps(origin[0], layout)

    def peek(self, tensor: torch.Tensor) -> int:
        """The latest id that has a part in the tensor, or -1. It adds no node."""
        memory, layout = self.memories.find(tensor)
        version, written = memory.sources(tensor, layout)
        return written[-1] if written else version

    def same_as(self, alias: torch.Tensor, tensor: torch.Tensor) -> None:
        memory, layout = self.memories.find(tensor)
        memory.detached = layout.strides is not None and not memory.parameter
        if (view := memory.views.get(id(tensor))) and view[2] is layout:
            other, _ = self.memories.find(alias)
            other.views[id(alias)] = view if other is memory else (view[0], 0, layout)

    def _after_write(self, tensor: torch.Tensor, before: int, written: list[int]) -> int:
        """A node for a tensor that changed because another view of its memory was written."""
        last = self.log.producer(written[-1])
        operands = (before, *written) if before >= 0 else tuple(written)
        names = ("before",) * (before >= 0) + ("written",) * len(written)
        name = join(last.name.rpartition("/")[0], "after_write")
        entry = Entry(name, "after_write", Kind.OP, last.phase, operands, names, last.location)
        return self.add_single(entry, tensor)

    def add_alias(self, source: int, tensor: torch.Tensor) -> int:
        """A node for a view that no op of this step made."""
        made = self.log.producer(source)
        name = join(made.name.rpartition("/")[0], "alias")
        entry = Entry(name, "alias", Kind.OP, made.phase, (source,), ("self",), made.location)
        return self.add_single(entry, tensor)

    def add_source(
        self, entry: Entry, tensor: torch.Tensor, attrs: dict[str, Any], place: Place | None = None
    ) -> int:
        """A node for a tensor from before the step. Weights and state come with their place.

        It is measured in every step: a write through `.data` or NumPy leaves no other sign.
        """
        untouched = entry.name if place else None
        place = memory, layout = place or self.memories.find(tensor)
        if name := self._previous_step.name_of(memory, layout, untouched):
            attrs["carried_from"] = name
        if self.unwritten.known and memory in self.unwritten:
            entry, attrs[PARTLY_WRITTEN] = entry._replace(partly_written=True), True
        return self.add_single(entry, tensor, attrs, None, place)

    def add_single(
        self,
        entry: Entry,
        tensor: torch.Tensor,
        attrs: dict[str, Any] | None = None,
        row: int | None = None,
        place: Place | None = None,
        written: bool = False,
    ) -> int:
        node = self.log.add_node(entry, attrs)
        version = self.add_output(node, tensor, place or self.memories.find(tensor), row, written)
        if not self.log.statistics.all_finite:
            self.consider_source(node, version, tensor)
        return version

    def consider_source(self, node: int, version: int, tensor: torch.Tensor) -> None:
        if self.plan.keep_suspects and self.log.kinds(version):
            self.evidence.consider(node, {version: local_part(tensor)}, {})

    def add_output(
        self,
        node: int,
        tensor: torch.Tensor,
        place: Place,
        row: int | None = None,
        written: bool = False,
        transfer: Transfer | None = None,
    ) -> int:
        """`row` has its statistics, if another tensor has the same elements."""
        log, (memory, layout) = self.log, place
        version = len(log.outputs)
        if transfer or (self.in_flight and (transfer := self._transfer_into(memory, layout))):
            row = UNMEASURED
            self.in_flight.setdefault(memory, []).append(_InFlight(layout, version, transfer))
        elif not row:
            row = log.statistics.measure(tensor, layout, version)
        first = memory.origin is None
        # Whenever Ctrl-C comes, a memory refers only to tensors that the log has.
        log.outputs.append(
            tuple.__new__(Output, (node, layout, memory.device, first and not written))
        )
        log.rows.append(row)
        if first:
            memory.origin = (layout, version)
        if written:
            memory.writes.append((layout, version))
            self.memories.note_resizing((memory,), node)
        if memory.buffer < 0:
            memory.buffer = version
        log.buffer_of.append(memory.buffer)
        memory.bind(tensor, layout, version)
        if self.keeps_any and row != UNMEASURED and self.is_wanted(version):
            if memory.parameter and layout.strides and layout.count >= _LARGE_WEIGHT:
                self.values.postpone(version, memory, layout)
            else:
                self.values.keep(version, tensor, Priority.ASKED)
        return version

    def is_wanted(self, version: int) -> bool:
        _, keep, keep_parameters = self.compiled_plan
        if keep.everything or (keep.empty and keep_parameters.empty):
            return keep.everything
        entry = self.log.producer(version)
        names = [entry.name, entry.full_name, self.log.tensor_names.get(version)]
        names += self.log.attrs[self.log.outputs[version].node].get("tied", ())
        patterns = (keep, keep_parameters) if entry.kind is Kind.PARAMETER else (keep,)
        return any(one.match(name) for one in patterns for name in names if name)

    def keep_if_wanted(self, version: int, tensor: torch.Tensor) -> None:
        if self.log.rows[version] != UNMEASURED and self.is_wanted(version):
            self.values.keep(version, tensor, Priority.ASKED)

    def _transfer_into(self, memory: Memory, layout: Layout) -> Transfer | None:
        waiting = self.in_flight.get(memory, ())
        return next((one.transfer for one in waiting if overlaps(one.layout, layout)), None)

    def measure_received(self, place: Place, finished: Callable[[Transfer], bool]) -> None:
        """Measures what collectives wrote in this place, of those that are `finished`."""
        memory, region = place
        if memory not in self.in_flight:
            return
        waiting = self.in_flight.pop(memory)
        done = {one.transfer for one in waiting if overlaps(one.layout, region)}
        done = set(filter(finished, done))
        if remaining := [one for one in waiting if one.transfer not in done]:
            self.in_flight[memory] = remaining
        for layout, version, transfer in waiting:
            if transfer in done and (tensor := memory.tensor_at(layout)) is not None:
                self.log.rows[version] = self.log.statistics.measure(tensor, layout, version)
                self.keep_if_wanted(version, tensor)
                if self.plan.keep_suspects:
                    self.evidence.consider(self.log.outputs[version].node, {version: tensor}, {})

    def settle(self) -> None:
        """Brings all statistics up to date, but for those of unfinished collectives."""
        self.evidence.decide()
        if self.in_flight:
            for memory, waiting in list(self.in_flight.items()):
                for one in waiting:
                    self.measure_received((memory, one.layout), Transfer.is_complete)
            self.evidence.decide()
