"""One scope's children and the wires between them. js/src/protocol.ts describes the result."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from graphwidget.graph.adjacency import Adjacency, ints
from graphwidget.graph.draft import KIND_NAMES
from graphwidget.graph.graph import Graph
from graphwidget.graph.grouping import display_hierarchy, scope_signatures
from graphwidget.graph.hierarchy import ScopeKind
from graphwidget.graph.listing import Listing
from graphwidget.graph.lookup import Place
from graphwidget.graph.tensor_type import shape_text
from graphwidget.widget.picture.borders import find_borders
from graphwidget.widget.picture.captions import Captions
from graphwidget.widget.picture.roles import Role, node_roles, training_scopes
from graphwidget.widget.wire import Json

_ROLE_NAMES = [role.name.lower() for role in Role]
_SCOPE_KINDS = [kind.name.lower() for kind in ScopeKind]
_MANY_WIRES = 500
_PER_BUNDLE = 4


@dataclass(slots=True)
class _Ends:
    source: int = -1
    targets: list[int] = field(default_factory=list)
    shape_only: list[int] = field(default_factory=list)
    more: int = 0


class Picture:
    """A graph under its display hierarchy, which bounds every page."""

    def __init__(self, graph: Graph) -> None:
        columns = graph.columns
        self.graph, self.columns = graph, columns
        self.hierarchy = hierarchy = display_hierarchy(columns)
        same = hierarchy is columns.hierarchy
        self.listing = graph.listing if same else Listing(columns, hierarchy)
        self.roles = node_roles(columns)
        self.signatures = scope_signatures(columns, hierarchy)
        self.training = training_scopes(hierarchy)
        self.borders = find_borders(columns, hierarchy, self.roles == Role.SHAPE, self.training)
        self.captions = Captions(columns, hierarchy, self.roles)
        self._own_nodes = Adjacency.from_pairs(
            hierarchy.home, ints(np.arange(len(columns))), len(hierarchy)
        )
        several = len(columns.graph_names) > 1
        self.graph_scopes = dict.fromkeys(columns.graph_names if several else ())
        self._trains = bool(self.training.any())
        # Indexing a memoryview gives a plain int, several times faster than indexing an array.
        self._producer, self._role = self.borders.producer.data, self.roles.data
        self._op, self._first_output = columns.ops.codes.data, columns.output_offsets.data
        self._type, self._tensor_count = columns.type_code.data, columns.tensor_count
        self._results = set(columns.graph_outputs)
        self._types = [(dtype, shape_text(shape)) for dtype, shape in columns.types]

    def place(self, name: str) -> Place:
        """As the graph's lookup, with scope ids of the display hierarchy."""
        if name not in self.hierarchy.index:
            lookup = self.graph.lookup
            found = lookup.place(name)
            if found.scope < 0:
                return found
            name = lookup.name_of(found)
        scope = self.hierarchy.index[name]
        return Place(int(self.hierarchy.owner[scope]), scope)

    def name_of(self, place: Place) -> str:
        return (
            self.hierarchy.names[place.scope]
            if place.scope >= 0
            else self.columns.names[place.node]
        )

    def ancestors(self, place: Place) -> list[str]:
        """The scopes that must be open for a place to show, from the root down."""
        hierarchy = self.hierarchy
        holder = hierarchy.parent[place.scope] if place.scope >= 0 else hierarchy.home[place.node]
        return [hierarchy.names[scope] for scope in hierarchy.lineage(int(holder))][::-1]

    def items(self, scope: int) -> list[Place]:
        """A page's items, in execution order. An op that owns bodies is also inside itself."""
        first = self.listing.first_op
        keyed = [(node, node, -1) for node in self._own_nodes[scope]]
        keyed += [(int(first[child]), -1, child) for child in self.hierarchy.children[scope]]
        owner = self.hierarchy.owner[scope]
        keyed.sort(key=lambda entry: (entry[1] == owner >= 0, entry))
        return [Place(node, child) for _, node, child in keyed]

    def page(self, scope: int) -> Json:
        places = self.items(scope)
        ends = self._trace_wires(places)
        leaving = set(self.borders.leaving[scope])
        if len(ends) > _MANY_WIRES:
            ends = _bundle(ends, leaving)
        numbers = {signal: number for number, signal in enumerate(ends)}
        wires = [self._wire(signal, end, signal in leaving) for signal, end in ends.items()]
        if self._trains:
            self._mark_saved(scope, places, wires)
        return {
            "name": self.hierarchy.names[scope],
            "items": [
                self._scope_item(child) if node < 0 else self._node_item(node, numbers)
                for node, child in places
            ],
            "wires": wires,
            "training": bool(self.training[scope]),
        }

    def _mark_saved(self, scope: int, places: list[Place], wires: list[Json]) -> None:
        """Marks where a forward tensor goes on only because training reads it."""
        hierarchy, borders = self.hierarchy, self.borders
        trains = [self.training[scope if child < 0 else child] for _, child in places]
        for wire in wires:
            if self.training[hierarchy.home[borders.producer[wire["id"]]]]:
                continue
            if readers := [item for item in wire["to"] if trains[item]]:
                wire["savedFor"] = readers
            if "exits" in wire and borders.needed_up_to[wire["id"]] >= hierarchy.depth[scope]:
                wire["exitsForTraining"] = True

    def _trace_wires(self, places: list[Place]) -> dict[int, _Ends]:
        columns, borders = self.columns, self.borders
        ends: dict[int, _Ends] = {}
        controls = len(columns.controls.values) > 0
        for number, (node, child) in enumerate(places):
            if node >= 0:
                marks = [signal * 2 for signal in borders.reads[node]]
                made = [*columns.outputs(node)] + [self._tensor_count + node] * controls
            else:
                marks, made = borders.entering[child], borders.leaving[child]
            for mark in marks:
                end = ends.get(mark >> 1) or ends.setdefault(mark >> 1, _Ends())
                if not end.targets or end.targets[-1] != number:
                    end.targets.append(number)
                    if mark & 1:
                        end.shape_only.append(number)
            for signal in made:
                if signal < self._tensor_count or self._is_awaited(signal):
                    (ends.get(signal) or ends.setdefault(signal, _Ends())).source = number
        return ends

    def _is_awaited(self, signal: int) -> bool:
        return signal - self._tensor_count in self._control_sources

    @cached_property
    def _control_sources(self) -> set[int]:
        return set(self.columns.controls.values.tolist())

    def _node_item(self, node: int, numbers: dict[int, int]) -> Json:
        columns = self.columns
        code = self._op[node]
        ins = [numbers.get(signal) for signal in self.borders.reads[node]]
        outs = [numbers.get(signal) for signal in columns.outputs(node)]
        item = {
            "name": columns.names[node],
            "kind": KIND_NAMES[columns.kind[node]],
            "op": columns.ops.texts[code],
            "family": self.captions.op_family[code],
            "ins": ins,
            "outs": outs,
        }
        if None in ins or None in outs or len(ins) > _MANY_WIRES:
            item["ins"] = [number for number in dict.fromkeys(ins) if number is not None]
            item["outs"] = [number for number in outs if number is not None]
            item["partial"] = True
        if role := self._role[node]:
            item["role"] = _ROLE_NAMES[role]
        if size := int(columns.node_parameters[node]):
            item["parameters"] = size
        return item

    def _scope_item(self, scope: int) -> Json:
        hierarchy, listing = self.hierarchy, self.listing
        item = {
            "name": hierarchy.names[scope],
            "kind": "scope",
            "scopeKind": _SCOPE_KINDS[hierarchy.kind[scope]],
            "signature": f"{self.signatures[scope]:x}",
            "children": int(listing.child_counts[scope]),
            "ops": int(listing.op_counts[scope]),
            "drawn": int(self.captions.drawn_counts[scope]),
            "parameters": int(listing.parameters[scope]),
            **self.captions.of_scope(scope),
        }
        if (owner := hierarchy.owner[scope]) >= 0:
            item["op"] = self.columns.op(owner)
            if len(bodies := hierarchy.children[scope]) == 1 and bodies[0] in hierarchy.labels:
                item["label"] = hierarchy.labels[bodies[0]]
        if item["name"] in self.graph_scopes:
            item["scopeKind"] = "body"
        if scope in hierarchy.labels:
            item["label"] = hierarchy.labels[scope]
        if scope in hierarchy.spans:
            item["span"] = hierarchy.spans[scope]
            member = scope
            while member in hierarchy.spans and hierarchy.children[member]:
                member = hierarchy.children[member][0]
            item["ofNamedScopes"] = bool(hierarchy.kind[member] != ScopeKind.INFERRED)
        if (
            hierarchy is not self.columns.hierarchy
            and item["name"] not in self.columns.hierarchy.index
        ):
            item["displayOnly"] = True
        return item

    def _wire(self, signal: int, end: _Ends, exits: bool) -> Json:
        columns = self.columns
        node = self._producer[signal]
        wire = {"id": signal, "node": columns.names[node], "from": end.source, "to": end.targets}
        if signal >= self._tensor_count:
            wire["control"] = True
        else:
            wire["slot"] = signal - self._first_output[node]
            wire["op"] = columns.ops.texts[self._op[node]]
            wire["dtype"], wire["shape"] = self._types[self._type[signal]]
        if role := self._role[node]:
            wire["role"] = _ROLE_NAMES[role]
            if role <= Role.DERIVED and signal < self._tensor_count:
                wire["line"] = self.captions.of_stored(node, signal)
        if exits:
            wire["exits"] = True
        if signal in self._results:
            wire["result"] = columns.tensor_names[signal] or "output"
        if end.shape_only:
            wire["shapeOnly"] = end.shape_only
        if end.more:
            wire["more"] = end.more
        return wire


def _bundle(ends: dict[int, _Ends], leaving: set[int]) -> dict[int, _Ends]:
    """Keeps a few of the wires that run between the same items; the last counts the rest."""
    kept: dict[int, _Ends] = {}
    last: dict[object, _Ends] = {}
    seen: Counter[object] = Counter()
    for signal, end in ends.items():
        route = (end.source, tuple(end.targets), signal in leaving)
        seen[route] += 1
        if seen[route] <= _PER_BUNDLE:
            kept[signal] = last[route] = end
        else:
            last[route].more += 1
    return kept
