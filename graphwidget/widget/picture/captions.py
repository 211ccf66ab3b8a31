"""What a closed scope or a stored value says about itself."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.errors import GraphError
from graphwidget.graph.hierarchy import Hierarchy, ScopeKind
from graphwidget.graph.naming import last_segment
from graphwidget.graph.tensor_type import is_float, shape_text
from graphwidget.widget.picture.families import FAMILIES, family_of
from graphwidget.widget.picture.roles import Role, ops_among

_VIEWS = "view unsafeview reshapealias detach alias"
_SPELLED_OUT = 6  # elements
_CONVERSIONS = 3  # between a weight and its reader: load, cast, transpose
_SHORT_NAME = 16
_SMALL_SCOPE = 3  # ops


class Captions:
    def __init__(self, columns: Columns, hierarchy: Hierarchy, roles: Ints) -> None:
        self._columns, self._roles = columns, roles
        self._lines: dict[int, str] = {}
        self.op_family = [family_of(op) for op in columns.ops.texts]
        family = np.array([FAMILIES.index(name) for name in self.op_family], dtype=np.int8)
        family = family[columns.ops.codes]
        nodes = np.arange(len(columns))
        drawn = roles == Role.DRAWN
        working = drawn & ~ops_among(columns, _VIEWS)
        self.drawn_counts = hierarchy.roll_up(drawn.astype(np.int32), np.add)
        self._working = hierarchy.roll_up(working.astype(np.int32), np.add)
        self._last_working = hierarchy.roll_up(np.where(working, nodes, -1), np.maximum, -1)
        self._plain = (hierarchy.children.counts() == 0) & (hierarchy.kind == ScopeKind.NAME)
        telling = np.isin(
            family, [FAMILIES.index(n) for n in ("linear", "normalise", "activation")]
        )
        self._telling = hierarchy.roll_up(np.where(telling & working, nodes, -1), np.maximum, -1)
        # The largest weight held or read, found by packing its size above its id.
        sizes = np.minimum(columns.node_parameters, 2**38)
        packed = np.where(sizes > 0, sizes << 24 | nodes, -1)
        tensors, readers = columns.data_edges
        sources, passes_on = columns.tensor_node[tensors], roles[readers] == Role.DERIVED
        for _ in range(_CONVERSIONS):
            np.maximum.at(packed, readers[passes_on], packed[sources[passes_on]])
        np.maximum.at(packed, readers, packed[sources])
        self._heaviest = hierarchy.roll_up(packed, np.maximum, -1)

    def of_scope(self, scope: int) -> dict[str, Any]:
        """Extra fields for a scope with no scopes in it, which reads best as a layer."""
        if not self._plain[scope]:
            return {}
        columns, fields = self._columns, {}
        lead = self._last_working[scope] if self._working[scope] == 1 else -1
        if lead >= 0 and columns.kind[lead] == Kind.OP:
            fields["lead"] = columns.names[lead]
        elif self._working[scope] <= _SMALL_SCOPE:
            lead = self._telling[scope]
        if lead >= 0:
            fields["leadOp"] = columns.op(lead)
            fields["family"] = self.op_family[columns.ops.codes[lead]]
        if (packed := self._heaviest[scope]) >= 0:
            tensor = columns.first_output[packed & (2**24 - 1)]
            fields["weight"] = shape_text(columns.tensor_type(tensor).shape)
        return fields

    def of_stored(self, node: int, tensor: int) -> str:
        """The line that stands for a weight or constant in its consumer."""
        if tensor not in self._lines:
            self._lines[tensor] = self._line(node, tensor)
        return self._lines[tensor]

    def _line(self, node: int, tensor: int) -> str:
        columns = self._columns
        shape = shape_text(columns.tensor_type(tensor).shape)
        source = self._source(node)
        name = last_segment(columns.names[source])
        # Optimisers turn constants into weights, named after the tensors that they replace.
        is_weight = columns.kind[source] == Kind.PARAMETER and len(name) <= _SHORT_NAME
        is_weight = is_weight and is_float(columns.tensor_type(tensor).dtype)
        most = 1 if is_weight else _SPELLED_OUT
        if source == node and 0 <= columns.tensor_elements[tensor] <= most:
            value = self._value_text(node)
            if value and not is_weight:
                return value
            shape = f"= {value}" if value else shape
        return f"{name if columns.kind[source] == Kind.PARAMETER else 'const'} {shape}".strip()

    def _source(self, node: int) -> int:
        while self._roles[node] == Role.DERIVED:
            tensor = next(t for t in self._columns.operands[node] if t >= 0)
            node = int(self._columns.tensor_node[tensor])
        return node

    def _value_text(self, node: int) -> str:
        try:
            value = self._columns.details.value(node)
        except GraphError:  # the caption falls back to the shape; asking for the value says why
            return ""
        if value is None or value.size > _SPELLED_OUT:
            return ""
        texts = [_element_text(element) for element in value.ravel().tolist()]
        return texts[0] if value.ndim == 0 else f"[{', '.join(texts)}]"


def _element_text(element: object) -> str:
    if isinstance(element, bytes):
        element = element[:24].decode(errors="replace")
    if isinstance(element, str):
        return repr(element[:24])
    # The largest int64 is how exporters write "to the end".
    long = isinstance(element, int) and abs(element) >= 10**12
    return f"{element:.4g}" if long or isinstance(element, float) else str(element)[:24]
