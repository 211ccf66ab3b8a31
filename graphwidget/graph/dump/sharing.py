"""Finds the bodies that are copies of one function, so that it is printed once."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable

import numpy as np

from graphwidget.graph.adjacency import Adjacency, ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.dump.attributes import attribute_texts


class Bodies:
    """A name proves nothing (exporters reuse them), so copies must also have the same content."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        count = len(columns.bodies)
        self.nodes = Adjacency.from_pairs(columns.node_body, ints(np.arange(len(columns))), count)
        self.owned: dict[int, list[int]] = {}  # by owner
        self._parents = [-1] * count
        self._children: list[list[int]] = [[] for _ in range(count)]
        for number, body in enumerate(columns.bodies):
            if body.owner >= 0:
                self.owned.setdefault(body.owner, []).append(number)
                self._parents[number] = int(columns.node_body[body.owner])
                self._children[self._parents[number]].append(number)
        # Equal for bodies that are printed as one graph.
        self.identity: list[Hashable] = list(range(count))
        called = Counter(body.name for body in columns.bodies if body.owner >= 0)
        if max(called.values(), default=0) > 1:
            self._merge_copies(called)

    def _merge_copies(self, called: Counter[str]) -> None:
        columns = self._columns
        structures = self._structures()
        entangled = self._entangled()
        copies: dict[int, list[int]] = {}
        for number, body in enumerate(columns.bodies):
            if body.owner >= 0 and called[body.name] > 1 and number not in entangled:
                copies.setdefault(structures[number], []).append(number)
        for structure, group in copies.items():
            bodies = [columns.bodies[number] for number in group]
            # A function's copies may differ in the attributes that their callers pass in.
            function = any(columns.op(body.owner) in (body.name, body.label) for body in bodies)
            for number in group if len(group) > 1 else ():
                self.identity[number] = (structure, "" if function else self._attributes(number))

    def _structures(self) -> list[int]:
        """Equal numbers for bodies with the same name, nodes, wiring and nested bodies."""
        columns = self._columns
        position = np.zeros(len(columns), dtype=np.int64)
        position[self.nodes.values] = (
            np.arange(len(columns)) - self.nodes.offsets[self.nodes.rows()]
        )
        producer = columns.tensor_node
        nesting = ints([body.nesting for body in columns.bodies])[columns.node_body[producer]]
        slot = np.arange(columns.tensor_count) - columns.output_offsets[producer]
        # The last row is for an operand that is not connected.
        table = np.vstack([np.column_stack([nesting, position[producer], slot]), [-1, -1, -1]])
        output_counts, operand_counts = np.diff(columns.output_offsets), columns.operands.counts()
        found: dict[Hashable, int] = {}
        structures = [-1] * len(columns.bodies)
        for number in reversed(range(len(columns.bodies))):
            body = columns.bodies[number]
            if body.owner < 0:
                continue
            nodes = ints(self.nodes[number])
            reads = table[[*columns.operands.gather(nodes)[1].tolist(), *body.outputs]]
            reads[reads[:, 0] >= 0, 0] -= body.nesting
            key = (
                body.name,
                columns.ops.codes[nodes].tobytes(),
                output_counts[nodes].tobytes(),
                operand_counts[nodes].tobytes(),
                reads.tobytes(),
                tuple(
                    (int(position[columns.bodies[child].owner]), structures[child])
                    for child in self._children[number]
                ),
            )
            structures[number] = found.setdefault(key, len(found))
        return structures

    def _entangled(self) -> set[int]:
        """The bodies whose border a value crosses other than as an argument or a result."""
        columns = self._columns
        tensors, readers = columns.data_edges
        tensor_body = columns.node_body[columns.tensor_node]
        sources, targets = tensor_body[tensors], columns.node_body[readers]
        crossing = sources != targets
        pairs = set(zip(sources[crossing].tolist(), targets[crossing].tolist(), strict=True))
        for number, body in enumerate(columns.bodies):
            pairs.update((source, number) for source in tensor_body[body.outputs].tolist())
        entangled = set()
        for first, second in pairs:
            while first != second:  # A body's number is above its parent's.
                first, second = min(first, second), max(first, second)
                entangled.add(second)
                second = self._parents[second]
        return entangled

    def _attributes(self, body: int) -> str:
        lines, pending = [], [body]
        while pending:
            body = pending.pop()
            lines += [", ".join(attribute_texts(self._columns, n)) for n in self.nodes[body]]
            pending += self._children[body]
        return "\n".join(lines)
