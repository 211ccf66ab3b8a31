"""Finds what a name means in a workspace, where nodes come and go."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property

from graphwidget.graph.errors import InvalidArgumentError, NodeExistsError, NodeNotInGraphError
from graphwidget.graph.lookup import PORT, Lookup
from graphwidget.graph.naming import listed, tidy_path
from graphwidget.graph.node import Node
from graphwidget.graph.tensor_type import UNKNOWN
from graphwidget.rewrite.workspace import Workspace


class References:
    def __init__(self, space: Workspace, lookup: Lookup) -> None:
        self._space, self._lookup = space, lookup
        self.most_outputs: dict[int, int] = {}  # an optional output appears when it is first read
        self._bodies: dict[str, int] = {}
        self._known_bodies = 0

    def node(self, ref: str | Node) -> int:
        index, name = self._space.index, ref.name if isinstance(ref, Node) else ref
        if isinstance(name, str):
            if name in index:
                return index[name]
            if (port := PORT.fullmatch(name)) and port[1] in index:
                if port[2] != "0":  # `a:0` means `a` even if it has no outputs
                    self._output(index[port[1]], int(port[2]))
                return index[port[1]]
        return self._present(self._lookup.node(name), name)

    def control(self, ref: str | Node) -> int:
        """The node of a control input, written with or without its `^`."""
        return self.node(ref.removeprefix("^") if isinstance(ref, str) else ref)

    def _present(self, node: int, ref: str) -> int:
        if node in self._space.removed:
            raise NodeNotInGraphError(
                f"{ref!r} has been removed. Move a node's uses before removing it."
            )
        return node

    def tensor(self, ref: str) -> int:
        space = self._space
        if isinstance(ref, str):
            port = PORT.fullmatch(ref)
            if port and port[1] in space.index:
                return self._output(space.index[port[1]], int(port[2]))
            if ref in space.index:
                return self._output(space.index[ref], 0)
        tensor = self._lookup.tensor(ref)
        self._present(space.makers[tensor], ref)
        return tensor

    def distinct_tensors(self, refs: Iterable[str]) -> list[int]:
        return list(dict.fromkeys(map(self.tensor, listed(refs))))

    def _output(self, node: int, slot: int) -> int:
        space = self._space
        outputs = space.outputs[node]
        while len(outputs) <= slot < self.most_outputs.get(node, 0):
            space.add_output(node, UNKNOWN)
        if slot >= len(outputs):
            hint = " Declare more with outputs=." if space.is_added(node) else ""
            raise InvalidArgumentError(
                f"Port {slot} is out of range: {space.names[node]!r} has {len(outputs)} "
                f"output{'' if len(outputs) == 1 else 's'}, numbered from 0.{hint}"
            )
        return outputs[slot]

    @cached_property
    def _full_names(self) -> dict[tuple[int, str], int]:
        columns = self._space.columns
        keys = zip(columns.node_body.tolist(), columns.full_names, strict=True)
        return {key: node for node, key in enumerate(keys)}

    def is_taken(self, name: str) -> bool:
        space, columns = self._space, self._space.columns
        if name in space.index:
            return True
        if (scope := columns.hierarchy.index.get(name)) is not None:
            return not space.removed.issuperset(columns.hierarchy.members(scope).tolist())
        return False

    def body_for(self, name: str) -> int:
        """The body that a new node of this name belongs to."""
        space = self._space
        if not isinstance(name, str) or not name or tidy_path(name) != name:
            raise InvalidArgumentError(
                f"{name!r} cannot name a node. Give a path such as 'block/Add', with no empty part."
            )
        port = PORT.fullmatch(name)
        if name.startswith("^") or (port and port[1] in space.index):
            raise InvalidArgumentError(
                f"{name!r} cannot name a node: it would be read as a control input or as another "
                "node's tensor. Leave out the '^' or the port."
            )
        body = self._enclosing_body(name)
        path = name.removeprefix(f"{space.body_prefixes[body]}/")
        namesake = self._full_names.get((body, path))
        if self.is_taken(name) or (namesake is not None and namesake not in space.removed):
            raise NodeExistsError(
                f"The name {name!r} is taken. Choose another; optimized_name gives a free one."
            )
        return body

    def _enclosing_body(self, name: str) -> int:
        space = self._space
        for body in range(self._known_bodies, len(space.body_prefixes)):
            self._bodies[space.body_prefixes[body]] = body
        self._known_bodies = len(space.body_prefixes)
        scope = name
        while scope := scope.rpartition("/")[0]:
            if scope in self._bodies and space.is_live(self._bodies[scope]):
                return self._bodies[scope]
            if bodies := space.owned.get(space.index.get(scope, -2)):
                break
        else:
            bodies = space.tops
            if not space.body_prefixes[bodies[0]]:
                return bodies[0]
        choices = " or ".join(repr(f"{space.body_prefixes[body]}/") for body in bodies[:4])
        raise InvalidArgumentError(f"{name!r} is in no graph or body. Start it with {choices}.")
