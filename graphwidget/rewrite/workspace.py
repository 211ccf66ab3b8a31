"""A graph in the middle of being edited. Ids are never reused, so a removal only marks a node."""

from __future__ import annotations

import dataclasses
from collections import defaultdict, deque
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any

from graphwidget.graph.assemble import redraft
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import ABSENT, Kind
from graphwidget.graph.edited_details import Edit, Provenance
from graphwidget.graph.tensor_type import TensorType

_WIDE = 64  # a node with more operands gets an index of them


def _rows(values: list[int], offsets: list[int]) -> list[list[int]]:
    return [values[start:end] for start, end in pairwise(offsets)]


class Workspace:
    """`draft` holds the plain columns; the wiring is kept here, as a list per node."""

    def __init__(self, columns: Columns) -> None:
        self.columns, self.draft = columns, redraft(columns)
        self.provenance = Provenance(columns.details)
        self.names = list(columns.names)
        self.index = dict(columns.index)  # of the nodes that are not removed
        self.operands = _rows(self.draft.operand_tensors, columns.operands.offsets.tolist())
        self.controls = _rows(columns.controls.values.tolist(), columns.controls.offsets.tolist())
        self.outputs = _rows(list(range(columns.tensor_count)), columns.output_offsets.tolist())
        self.makers: list[int] = columns.tensor_node.tolist()
        # What each node, tensor and body stands for in `columns`, or -1.
        self.node_bases = list(range(len(columns)))
        self.tensor_bases = list(range(columns.tensor_count))
        self.body_bases = list(range(len(columns.bodies)))
        self.removed: set[int] = set()
        self.edits: dict[int, Edit] = {}
        self.sources: dict[int, list[int]] = defaultdict(list)  # what an added node was made from
        self.retyped: set[int] = set()  # nodes whose outputs may no longer have their types
        self.tops = list(columns.top_bodies)
        self.body_prefixes = [columns.hierarchy.names[scope] for scope in columns.body_scope]
        self.members: dict[int, list[int]] = defaultdict(list)
        self.owned: dict[int, list[int]] = defaultdict(list)
        # By tensor: (body, position among its outputs); may be stale.
        self._results: dict[int, set[tuple[int, int]]] = defaultdict(set)
        for node, body in enumerate(self.draft.node_bodies):
            self.members[body].append(node)
        for number in range(len(columns.bodies)):
            self.register_body(number)
        edited = self.provenance.edited
        results = self.draft.bodies[self.tops[0]].outputs
        self.output_names = list(
            edited.output_names if edited else map(columns.tensor_names.__getitem__, results)
        )
        self._later_readers: dict[int, list[int]] = defaultdict(list)
        self._slots: dict[int, dict[int, set[int]]] = {}  # by wide node and tensor; may be stale

    def register_body(self, number: int) -> None:
        body = self.draft.bodies[number]
        self.owned[body.owner].append(number)
        self.set_results(number, body.outputs)

    def is_added(self, node: int) -> bool:
        return node >= len(self.columns)

    def tensor_name(self, tensor: int) -> str:
        node = self.makers[tensor]
        return f"{self.names[node]}:{self.outputs[node].index(tensor)}"

    def edit_of(self, node: int) -> Edit:
        if node in self.edits:
            return self.edits[node]
        return self.provenance.trace(node)[1] or Edit()

    def change(self, node: int, **fields: Any) -> None:
        self.edits[node] = dataclasses.replace(self.edit_of(node), **fields)

    def attrs(self, node: int) -> dict[str, Any]:
        base = self.node_bases[node]
        merged = {
            **(self.columns.details.attrs(base) if base >= 0 else {}),
            **self.edit_of(node).attrs,
        }
        return {key: value for key, value in merged.items() if value is not None}

    def add_node(self, name: str, body: int, op: str, kind: int = Kind.OP) -> int:
        draft, node = self.draft, len(self.names)
        prefix = self.body_prefixes[body]
        path = name.removeprefix(f"{prefix}/") if prefix else name
        self.names.append(name)
        self.index[name] = node
        self.members[body].append(node)
        self.node_bases.append(-1)
        self.edits[node] = Edit(domain="", added=True)
        for rows in (self.operands, self.controls, self.outputs):
            rows.append([])
        draft.paths.append(path)
        draft.full_names.append(path)
        draft.ops.append(op)
        draft.kinds.append(kind)
        draft.node_bodies.append(body)
        return node

    def add_output(self, node: int, found: TensorType, name: str = "", base: int = -1) -> int:
        tensor = len(self.makers)
        self.makers.append(node)
        self.outputs[node].append(tensor)
        self.tensor_bases.append(base)
        self.draft.tensor_types.append(found)
        self.draft.tensor_names.append(name)
        return tensor

    def connect(self, node: int, slot: int, tensor: int) -> None:
        operands = self.operands[node]
        operands += [ABSENT] * (slot + 1 - len(operands))
        operands[slot] = tensor
        self._later_readers[tensor].append(node)
        if node in self._slots:
            self._slots[node][tensor].add(slot)

    def slots_reading(self, node: int, tensor: int) -> list[int]:
        operands = self.operands[node]
        if len(operands) > _WIDE and node not in self._slots:
            self._slots[node] = defaultdict(set)
            for slot, operand in enumerate(operands):
                self._slots[node][operand].add(slot)
        slots = self._slots[node][tensor] if node in self._slots else range(len(operands))
        return [slot for slot in slots if operands[slot : slot + 1] == [tensor]]

    def rewired(self) -> set[int]:
        return {node for nodes in self._later_readers.values() for node in nodes}

    def readers(self, tensor: int) -> list[int]:
        first = self.columns.users[tensor] if tensor < self.columns.tensor_count else []
        candidates = dict.fromkeys([*first, *self._later_readers.get(tensor, ())])
        return [n for n in candidates if n not in self.removed and self.slots_reading(n, tensor)]

    def returning(self, tensor: int) -> list[int]:
        """The bodies that have the tensor as an output."""
        return [body for body, _ in self._places_returning(tensor)]

    def _places_returning(self, tensor: int) -> list[tuple[int, int]]:
        return [
            (body, place)
            for body, place in self._results.get(tensor, ())
            if self.is_live(body) and self.draft.bodies[body].outputs[place : place + 1] == [tensor]
        ]

    def is_used(self, tensor: int) -> bool:
        return bool(self.readers(tensor) or self.returning(tensor))

    def is_live(self, body: int) -> bool:
        owner = self.draft.bodies[body].owner
        return body in self.tops or (
            owner >= 0 and owner not in self.removed and body in self.owned[owner]
        )

    def set_results(self, body: int, tensors: Sequence[int]) -> None:
        self.draft.bodies[body].outputs = list(tensors)
        for place, tensor in enumerate(tensors):
            self._results[tensor].add((body, place))

    def bodies_within(self, bodies: Sequence[int]) -> list[int]:
        """These and the bodies nested in them, outer ones first."""
        found = list(bodies)
        for body in found:
            found += [
                inner for node in self.live_members(body) for inner in self.owned.get(node, ())
            ]
        return found

    def live_members(self, body: int) -> list[int]:
        return [node for node in self.members[body] if node not in self.removed]

    def nodes_within(self, bodies: Sequence[int]) -> list[int]:
        return [node for body in self.bodies_within(bodies) for node in self.live_members(body)]

    def lineage(self, body: int) -> Iterator[tuple[int, int]]:
        """Each enclosing body, innermost first, with its op that leads to `body`."""
        while (owner := self.draft.bodies[body].owner) >= 0:
            body = self.draft.node_bodies[owner]
            yield body, owner

    def discard(self, nodes: Sequence[int]) -> None:
        for node in nodes:
            if node not in self.removed:
                self.removed.add(node)
                del self.index[self.names[node]]

    def remove(self, node: int) -> None:
        self.drop_bodies(node)
        self.discard([node])

    def drop_bodies(self, owner: int) -> None:
        self.discard(self.nodes_within(self.owned.pop(owner, [])))

    def added_ancestry(self, node: int, among: Iterable[int]) -> set[int]:
        """The node, the added nodes that lead to it, and all that is in their bodies.

        The search ends once it has settled the nodes in `among`.
        """
        found = {node, *self.nodes_within(self.owned.get(node, []))}
        pending, unsettled = deque(found), set(filter(self.is_added, among)) - found
        while pending and unsettled:
            current = pending.popleft()
            makers = (self.makers[tensor] for tensor in self.operands[current] if tensor >= 0)
            inner = self.nodes_within(self.owned.get(current, []))
            reached = {*filter(self.is_added, makers), *inner} - found
            found |= reached
            unsettled -= reached
            pending += reached
        return found

    def move_uses(self, old: int, new: int, spared: Container[int] = ()) -> None:
        for reader in self.readers(old):
            if reader not in spared:
                for slot in self.slots_reading(reader, old):
                    self.connect(reader, slot, new)
        for number, place in self._places_returning(old):
            body = self.draft.bodies[number]
            if body.owner not in spared:
                body.outputs[place] = new
                self._results[new].add((number, place))

    def move_controls(self, old: int, new: int) -> None:
        for sources in filter(None, self.controls):
            sources[:] = [new if source == old else source for source in sources]
