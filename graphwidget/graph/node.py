"""One node, as a view on the columns."""

from __future__ import annotations

import copy
from typing import Any

from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import KIND_NAMES


class Node:
    __slots__ = ("_columns", "_id")

    def __init__(self, columns: Columns, node: int) -> None:
        self._columns, self._id = columns, node

    @property
    def name(self) -> str:
        return self._columns.names[self._id]

    @property
    def full_name(self) -> str:
        """What the framework calls it."""
        return self._columns.full_names[self._id]

    @property
    def op(self) -> str:
        return self._columns.op(self._id)

    @property
    def kind(self) -> str:
        return KIND_NAMES[int(self._columns.kind[self._id])]

    @property
    def scope(self) -> str:
        return self.name.rpartition("/")[0]

    @property
    def attrs(self) -> dict[str, Any]:
        return copy.deepcopy(dict(self._columns.details.attrs(self._id)))

    @property
    def inputs(self) -> tuple[str | None, ...]:
        """Tensor names in operand order; None for an optional operand that is left out."""
        columns = self._columns
        return tuple(None if t < 0 else columns.tensor_name(t) for t in columns.operands[self._id])

    @property
    def input_names(self) -> tuple[str, ...]:
        """The op definition's name for each operand; empty when there is no definition."""
        return tuple(self._columns.details.input_names(self._id))

    @property
    def control_inputs(self) -> tuple[str, ...]:
        return tuple(self._columns.names[node] for node in self._columns.controls[self._id])

    @property
    def outputs(self) -> tuple[str, ...]:
        return tuple(map(self._columns.tensor_name, self._columns.outputs(self._id)))

    @property
    def device(self) -> str | None:
        return self._columns.devices[self._id]

    @property
    def location(self) -> str | None:
        """The source line that made it, as `file:line`."""
        return self._columns.locations[self._id]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Node) and (self._columns, self._id) == (other._columns, other._id)

    def __hash__(self) -> int:
        return hash((id(self._columns), self._id))

    def __repr__(self) -> str:
        return f"Node({self.name!r}, op={self.op!r}, inputs={self.inputs!r})"
