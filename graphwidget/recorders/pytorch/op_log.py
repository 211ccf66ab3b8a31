"""The nodes and statistics of one step, in the order they ran."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from graphwidget.graph.draft import Kind
from graphwidget.graph.naming import UniqueNames
from graphwidget.recorders.pytorch.layouts import Layout
from graphwidget.recorders.pytorch.statistics import UNMEASURED, StatisticsTable
from graphwidget.recorders.pytorch.template import START, Template
from graphwidget.recorders.pytorch.tensor_summary import TensorSummary
from graphwidget.runs.step import Phase

if TYPE_CHECKING:
    from graphwidget.recorders.pytorch.calls import PlacedOp
    from graphwidget.recorders.pytorch.resting_weights import RestingWeight


class Entry(NamedTuple):
    """A node, less its attributes. Steps with equal entries share a graph."""

    name: str
    op: str
    kind: Kind = Kind.OP
    phase: Phase = Phase.FORWARD
    operands: tuple[int, ...] = ()
    input_names: tuple[str, ...] = ()
    location: str | None = None
    full_name: str | None = None
    after: tuple[int, ...] = ()  # tensors that it overwrites unread
    domain: str = ""
    partly_written: bool = False  # as its attribute, which the graph must not share


class Output(NamedTuple):
    node: int
    layout: Layout
    device: torch.device
    owns_buffer: bool


class OpLog:
    def __init__(self, template: Template, freed: list[object]) -> None:
        self.entries: list[Entry] = []
        self.attrs: list[dict[str, Any]] = []
        self.first_outputs: list[int] = []
        self.outputs: list[Output] = []
        self.statistics = StatisticsTable()
        self.rows: list[int] = []  # each tensor's, in `statistics`
        self.tensor_names: dict[int, str] = {}
        self.inputs: list[int] = []
        self.results: list[int] = []
        self.buffer_of: list[int] = []  # for each tensor, the first one that its buffer held
        self.freed = freed  # weak references to storages, as they die
        self.freed_before: list[int] = []  # how many had died, for each node
        self.position = START  # in the template
        self._steps_before, self._trail = template.nodes, template.trail
        self._names = UniqueNames()
        self._claimed = START  # the position up to which `_names` has seen all names

    def _claim(self, name: str) -> str:
        unseen, position = [], self.position
        while position > self._claimed:
            position, wanted = self._trail[position]
            unseen.append(wanted)
        for wanted in reversed(unseen):
            self._names.claim(wanted)
        return self._names.claim(name)

    def _branch_off(self, key: tuple[int, int, int, Entry]) -> tuple[int, Entry]:
        """A new position in the template, and the entry with a unique name."""
        entry = key[-1]
        name = self._claim(entry.name)
        self._claimed = position = len(self._trail)
        self._trail.append((self.position, entry.name))
        named = entry if name is entry.name else Entry(name, *entry[1:])
        self._steps_before[key] = position, named
        return position, named

    def add_node(self, entry: Entry, attrs: dict[str, Any] | None = None) -> int:
        """The node's outputs must follow at once."""
        node, first = len(self.entries), len(self.outputs)
        key = self.position, first, node, entry
        self.position, entry = self._steps_before.get(key) or self._branch_off(key)
        self.entries.append(entry)
        self.attrs.append(attrs or {})
        self.first_outputs.append(first)
        self.freed_before.append(len(self.freed))
        return node

    def repeat_node(self, known: PlacedOp | RestingWeight) -> int:
        """As `add_node`, for what the template has at this position."""
        entries = self.entries
        self.position = known.end
        entries.append(known.entry)
        self.attrs.append(known.attrs)
        self.first_outputs.append(len(self.outputs))
        self.freed_before.append(len(self.freed))
        return len(entries) - 1

    def even_out(self) -> None:
        """Ctrl-C may have come between two appends for the last node or tensor."""
        columns: list[tuple[list[Any], int, Any]] = [
            (self.attrs, len(self.entries), {}),
            (self.first_outputs, len(self.entries), len(self.outputs)),
            (self.freed_before, len(self.entries), len(self.freed)),
            (self.rows, len(self.outputs), UNMEASURED),
            (self.buffer_of, len(self.outputs), len(self.outputs) - 1),
        ]
        for column, length, filler in columns:
            column.extend([filler] * (length - len(column)))

    def rename(self, node: int, name: str, **changes: Any) -> None:
        entry = self.entries[node]._replace(name=name, **changes)
        key = self.position, len(self.outputs), node, entry
        self.position, self.entries[node] = self._steps_before.get(key) or self._branch_off(key)

    def hand_over_name(self, old: int, new: int, instead: str) -> None:
        """Gives `new` the name of `old`, which gets another."""
        name, full_name = self.entries[old].name, self.entries[old].full_name
        self.rename(old, instead, full_name=None)
        self.entries[new] = self.entries[new]._replace(name=name, full_name=full_name)

    def producer(self, tensor: int) -> Entry:
        return self.entries[self.outputs[tensor].node]

    def outputs_of(self, node: int) -> range:
        last = node + 1 == len(self.entries)
        end = len(self.outputs) if last else self.first_outputs[node + 1]
        return range(self.first_outputs[node], end)

    def row_of_view(self, source: int, layout: Layout) -> int | None:
        """Of a tensor that has each element of another equally often. None if it is not known."""
        whole, row = self.outputs[source].layout, self.rows[source]
        if whole.dtype is not layout.dtype or whole.shape is None or not layout.count:
            return None
        if layout.count == whole.count:
            return row
        return self.statistics.repeat(row, layout.count // whole.count)

    def known(self, tensor: int) -> TensorSummary | None:
        """The statistics, unless they are still pending."""
        return self.statistics.summary(self.rows[tensor])

    def kinds(self, tensor: int) -> int:
        """`TensorSummary.kinds`, or PENDING."""
        return self.statistics.kinds[self.rows[tensor]]
