"""Turns a draft's paths into unique names and a scope tree."""

from __future__ import annotations

from collections.abc import Container, Iterable
from typing import Any

import numpy as np

from graphwidget.graph import limits
from graphwidget.graph.adjacency import Adjacency, Ints, ints
from graphwidget.graph.draft import Body, Draft
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.hierarchy import ROOT, Hierarchy, ScopeKind


def join(scope: str, path: str) -> str:
    return f"{scope}/{path}" if scope and path else scope or path


def last_segment(name: str) -> str:
    return name.rpartition("/")[2]


def tidy_path(path: str) -> str:
    return "/".join(filter(None, path.split("/")))


def listed(refs: Iterable[Any]) -> list[Any]:
    """One name alone counts as a list of one."""
    if not isinstance(refs, Iterable):
        raise InvalidArgumentError(f"Expected a name or a list of names; got {refs!r}.")
    return [refs] if isinstance(refs, str) else list(refs)


class UniqueNames:
    """Hands out `a`, `a_1`, `a_2`, ... in constant time each."""

    def __init__(self, taken: Iterable[str] = (), also_taken: Container[str] = ()) -> None:
        self._taken = set(taken)
        self._also_taken = also_taken
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._taken or name in self._also_taken:
            self._counts[wanted] = self._counts.get(wanted, 0) + 1
            name = f"{wanted}_{self._counts[wanted]}"
        self._taken.add(name)
        return name


class _Scopes:
    def __init__(self) -> None:
        self.index = {"": ROOT}
        self.parent = [-1]
        self.depth = [0]
        self.characters = 0

    def ensure(self, name: str) -> int:
        missing = []
        while (scope := self.index.get(name)) is None:
            missing.append(name)
            self.characters += len(name)
            if len(missing) > limits.MAX_SCOPE_DEPTH:
                limits.check_limit(
                    "The depth of scopes", missing[0].count("/") + 1, limits.MAX_SCOPE_DEPTH
                )
            name = name.rpartition("/")[0]
        for name in reversed(missing):
            self.parent.append(scope)
            self.depth.append(self.depth[scope] + 1)
            scope = self.index[name] = len(self.index)
        if self.characters > limits.MAX_NAME_CHARACTERS:
            _check_characters(self.characters)
        return scope

    def of_nodes(self, names: list[str]) -> list[int]:
        found, last, scope = [], "", ROOT
        for name in names:
            parent = name.rpartition("/")[0]
            if parent != last:  # neighbours mostly share a scope
                last, scope = parent, self.index.get(parent) or self.ensure(parent)
            found.append(scope)
        return found


def _check_characters(count: int) -> None:
    limits.check_limit("The total length of names", count, limits.MAX_NAME_CHARACTERS)


def _tidy_paths(paths: list[str], ops: list[str]) -> list[str]:
    limits.check_limit(
        "The length of a name", max(map(len, paths), default=0), limits.MAX_NAME_LENGTH
    )
    # One scan of the whole text spares most graphs a pass per name.
    text = f"/{'/'.join(paths)}/"
    if "//" not in text:
        return paths
    return [
        tidy_path(path) or op.replace("/", "_") or "node"
        for path, op in zip(paths, ops, strict=True)
    ]


def _make_unique(names: list[str], scopes: dict[str, int]) -> list[str]:
    present = set(names)
    if len(present) == len(names) and scopes.keys().isdisjoint(present):
        return names
    spare = UniqueNames(present, scopes)
    seen: set[str] = set()
    unique = []
    for name in names:
        if name in scopes:
            scope, _, leaf = name.rpartition("/")
            unique.append(spare.claim(join(scope, f"({leaf})")))
        else:
            unique.append(spare.claim(name) if name in seen else name)
            seen.add(name)
    return unique


def name_nodes(draft: Draft) -> tuple[list[str], Hierarchy, Ints]:
    """Each node's name, the scope tree, and each body's scope."""
    paths = _tidy_paths(draft.paths, draft.ops)
    count = len(paths)
    by_body = Adjacency.from_pairs(
        ints(draft.node_bodies), ints(np.arange(count)), len(draft.bodies)
    )
    names = np.empty(count, dtype=object)
    node_scope = np.zeros(count, dtype=np.int32)
    scopes = _Scopes()
    body_scopes: list[int] = []
    kinds: dict[int, ScopeKind] = {}
    labels: dict[int, str] = {}
    owners: dict[int, int] = {}
    prefixes = UniqueNames()
    several = sum(body.owner < 0 for body in draft.bodies) > 1

    # An owner is always added before its bodies, so its own name is settled by then.
    for number, body in enumerate(draft.bodies):
        prefix = ""
        if body.owner >= 0:
            opened = scopes.ensure(names[body.owner])
            owners[opened], kinds[opened] = body.owner, ScopeKind.OWNER
            prefix = prefixes.claim(join(names[body.owner], _segment(body)))
            kinds[scopes.ensure(prefix)] = ScopeKind.BODY
        elif several:
            prefix = prefixes.claim(_segment(body))
        body_scopes.append(scopes.ensure(prefix))

        nodes = by_body[number]
        wanted = paths if len(nodes) == count else [paths[node] for node in nodes]
        if prefix:
            scopes.characters += len(prefix) * len(nodes)
            _check_characters(scopes.characters)
            wanted = [f"{prefix}/{path}" for path in wanted]
        node_scope[nodes] = scopes.of_nodes(wanted)
        names[nodes] = _make_unique(wanted, scopes.index)
        for path, label in body.scope_labels.items():
            if (scope := scopes.index.get(join(prefix, tidy_path(path)))) is not None:
                labels[scope] = label
        for path, kind in body.scope_kinds.items():
            if (scope := scopes.index.get(join(prefix, tidy_path(path)))) is not None:
                kinds[scope] = kind

    limits.check_limit("The depth of scopes", max(scopes.depth), limits.MAX_SCOPE_DEPTH)
    kind_column = np.zeros(len(scopes.parent), dtype=np.int8)
    kind_column[list(kinds)] = list(kinds.values())
    owner_column = np.full(len(scopes.parent), -1, dtype=np.int32)
    owner_column[list(owners)] = list(owners.values())
    hierarchy = Hierarchy(
        list(scopes.index), ints(scopes.parent), kind_column, owner_column, node_scope, labels
    )
    return names.tolist(), hierarchy, ints(body_scopes)


def _segment(body: Body) -> str:
    return (body.label or body.name).replace("/", "_") or "graph"
