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
    def __init__(
        self,
        versions: Versions,
        template: Template,
        previous_step: PreviousStep,
        model_memories: set[Memory],
    ) -> None:
        self._versions, self._log, self._known = versions, versions.log, template.weights
        # Those that nothing has written, and whose values nobody wants.
        written = previous_step.left.keys() | previous_step.unwritten.known.keys()
        by_id = versions.memories.by_id
        wanted = versions.keeps_any
        self._memories = set() if wanted else model_memories - set(map(by_id.get, written))

    def learn(self, start: int, weight: Weight, memory: Memory, version: int) -> None:
        """Of the node that the log has just got, after the position `start`."""
        log = self._log
        entry, output = log.entries[-1], log.outputs[version]
        origin = output.layout, version
        if memory.origin == origin and memory in self._memories and entry.name == weight.name:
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
        memory, (layout, version) = known.memory, known.origin
        try:
            if (
                memory.holder() is not tensor.untyped_storage()
                or layout.key
                != (tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset())
                or tensor.requires_grad is not known.requires_grad
                or memory.origin is not None
                or memory not in self._memories
                or len(log.outputs) != version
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
