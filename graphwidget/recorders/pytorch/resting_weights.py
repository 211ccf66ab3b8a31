"""The short way for a weight that a step only reads, as the step before did at the same place.

The step must come out as it would through `SourceNodes.add_weight`.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphwidget.recorders.pytorch.layouts import Layout
from graphwidget.recorders.pytorch.memory import Memory
from graphwidget.recorders.pytorch.module_walk import Weight
from graphwidget.recorders.pytorch.op_log import Entry, Output
from graphwidget.recorders.pytorch.previous_step import PreviousStep
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.versions import Versions


@dataclass(slots=True)
class RestingWeight:
    full_name: str
    trained: bool
    requires_grad: bool
    memory: Memory
    origin: tuple[Layout, int]
    view: tuple[int, int, Layout]
    end: int  # the template's position after its node
    entry: Entry
    attrs: dict[str, Any]
    output: Output


class RestingWeights:
    def __init__(self, versions: Versions, template: Template, previous_step: PreviousStep) -> None:
        self._versions, self._log, self._previous_step = versions, versions.log, previous_step
        self._known = {} if versions.keeps_any else template.weights  # It would keep no values.

    def learn(self, start: int, weight: Weight, memory: Memory, version: int) -> None:
        """Of the node that the log has just got, after the position `start`."""
        log = self._log
        entry, output = log.entries[-1], log.outputs[version]
        origin = output.layout, version
        has_no_past = log.attrs[-1].keys() <= {"requires_grad"}
        if not (has_no_past and memory.origin == origin and entry.name == weight.name):
            self._known.pop(start, None)
        else:
            self._known[start] = RestingWeight(
                weight.full_name,
                weight.trained,
                weight.tensor.requires_grad,
                memory,
                origin,
                (version, 0, output.layout),
                log.position,
                entry,
                log.attrs[-1],
                output,
            )

    def repeat(self, weight: Weight) -> int:
        """Adds its node, and gives its id; or -1."""
        log, tensor = self._log, weight.tensor
        known = self._known.get(log.position)
        if known is None or known.full_name != weight.full_name or known.trained != weight.trained:
            return -1
        memory, (layout, version), before = known.memory, known.origin, self._previous_step
        try:
            if (
                memory.holder() is not (storage := tensor.untyped_storage())
                or self._versions.memories.by_id.get(id(storage)) is not memory
                or layout.key
                != (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
                or tensor.requires_grad is not known.requires_grad
                or memory.origin is not None
                or len(log.outputs) != version
                or before.name_of(memory, layout, weight.name)
                or (before.unwritten.known and memory in before.unwritten)
            ):
                return -1
        except RuntimeError:  # It has no storage now.
            return -1
        node = log.repeat_node(known)
        row = log.statistics.measure(tensor, layout, version)
        log.outputs.append(known.output)
        log.rows.append(row)
        log.buffer_of.append(version)
        memory.origin, memory.buffer, memory.parameter = known.origin, version, known.trained
        memory.views[id(tensor)] = memory.views[layout] = known.view
        if not log.statistics.all_finite:
            self._versions.consider_source(node, version, tensor)
        return version
