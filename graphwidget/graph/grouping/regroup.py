"""Adds inferred groups to a scope tree."""

from __future__ import annotations

import dataclasses

import numpy as np

from graphwidget.graph.adjacency import Ints, ints
from graphwidget.graph.columns import Columns
from graphwidget.graph.grouping.node_tokens import Mask, node_tokens
from graphwidget.graph.grouping.pages import MAX_BOXES, MAX_CHILDREN
from graphwidget.graph.grouping.scope_plan import ScopePlanner
from graphwidget.graph.grouping.siblings import Siblings, siblings_of
from graphwidget.graph.hierarchy import Hierarchy, ScopeKind
from graphwidget.graph.naming import UniqueNames, join, last_segment


def display_hierarchy(columns: Columns) -> Hierarchy:
    """The graph's hierarchy, with groups added wherever a page would be too large.

    Node ids and the names of real scopes stay; scope ids do not. Without groups it is
    `columns.hierarchy` itself.
    """
    hierarchy = columns.hierarchy
    scopes = hierarchy.children.counts()
    drawn = _drawn_nodes(columns) + scopes
    children = np.bincount(hierarchy.node_scope, minlength=len(hierarchy)) + scopes
    crowded = (drawn > MAX_BOXES) | (children > MAX_CHILDREN)
    return _with_groups(columns, crowded, np.zeros_like(crowded))[0]


def infer_scopes(columns: Columns) -> Columns:
    """The same graph, with its flat parts grouped and their nodes renamed to match."""
    old = columns.hierarchy
    drawn = _drawn_nodes(columns)
    is_body = np.zeros(len(old), dtype=bool)
    is_body[columns.body_scope] = True
    has_ops = old.roll_up_scopes(drawn.copy(), np.add) > 0
    named = old.parent[1:][(has_ops & (old.kind != ScopeKind.OWNER))[1:]]
    unscoped = is_body & (np.bincount(named, minlength=len(old)) == 0) & (drawn > 2)
    new, scope_ids = _with_groups(columns, unscoped | (drawn > MAX_BOXES), unscoped)
    if new is old:
        return columns
    scope_names = [""]
    for name, parent in zip(new.names[1:], new.parent[1:].tolist(), strict=True):
        scope_names.append(join(scope_names[parent], last_segment(name)))
    names = [
        join(scope_names[scope], last_segment(name))
        for name, scope in zip(columns.names, new.node_scope.tolist(), strict=True)
    ]
    return dataclasses.replace(
        columns,
        hierarchy=dataclasses.replace(new, names=scope_names),
        body_scope=scope_ids[columns.body_scope],
        names=names,
    )


def _drawn_nodes(columns: Columns) -> Ints:
    """Per scope, its own nodes but for weights, constants and ops that open like a scope."""
    hierarchy = columns.hierarchy
    drawn = ~node_tokens(columns).stored & (hierarchy.home == hierarchy.node_scope)
    return np.bincount(hierarchy.node_scope[drawn], minlength=len(hierarchy))


def _with_groups(columns: Columns, chosen: Mask, eager: Mask) -> tuple[Hierarchy, Ints]:
    """The new hierarchy, and each old scope's id in it."""
    old, count = columns.hierarchy, len(columns)
    names, spans = list(old.names), dict(old.spans)
    item_parent = np.concatenate([old.node_scope, old.parent])
    group_parents: list[int] = []
    planner = ScopePlanner(columns)
    for siblings in siblings_of(columns, np.flatnonzero(chosen)) if chosen.any() else ():
        plan = planner.plan(siblings, eager=bool(eager[siblings.scope]))
        if len(plan.parent) == 1:
            continue
        ids = [siblings.scope, *range(len(names), len(names) + len(plan.parent) - 1)]
        taken = _child_segments(columns, siblings)
        used: dict[int, UniqueNames] = {}
        for page, segment in zip(plan.parent[1:], plan.segments[1:], strict=True):
            unique = used.setdefault(page, UniqueNames(also_taken=taken)).claim(segment)
            names.append(join(names[ids[page]], unique))
            group_parents.append(ids[page])
        spans.update({ids[group]: span for group, span in plan.spans.items()})
        item_parent[siblings.items] = ints(ids)[plan.group_of]
    if not group_parents:
        return old, ints(np.arange(len(old)))

    parent = np.concatenate([item_parent[count:], ints(group_parents)])
    node_scope = item_parent[:count]
    opened = np.flatnonzero(old.owner >= 0)
    node_scope[old.owner[opened]] = parent[opened]
    # A group has to come before the real scopes that moved into it.
    order = np.argsort(_depths(parent), kind="stable")
    new_id = np.full(len(order) + 1, -1, dtype=np.int32)  # The last is for the root's parent.
    new_id[order] = np.arange(len(order))
    added = (0, len(group_parents))
    hierarchy = Hierarchy(
        names=np.array(names, dtype=object)[order].tolist(),
        parent=new_id[parent[order]],
        kind=np.pad(old.kind, added, constant_values=ScopeKind.INFERRED)[order],
        owner=np.pad(old.owner, added, constant_values=-1)[order],
        node_scope=new_id[node_scope],
        labels={int(new_id[scope]): label for scope, label in old.labels.items()},
        spans={int(new_id[scope]): span for scope, span in spans.items()},
    )
    return hierarchy, new_id[: len(old)]


def _child_segments(columns: Columns, siblings: Siblings) -> set[str]:
    scope_names, items = columns.hierarchy.names, siblings.items
    names = [columns.names[node] for node in items[~siblings.is_scope].tolist()]
    names += [scope_names[scope] for scope in (items[siblings.is_scope] - len(columns)).tolist()]
    prefix = scope_names[siblings.scope]
    return {name[len(prefix) + 1 :] for name in names} if prefix else set(names)


def _depths(parent: Ints) -> Ints:
    """By pointer doubling, since parents may come after their children here."""
    depth, above = (parent >= 0).astype(np.int32), np.maximum(parent, 0)
    while above.any():
        depth, above = depth + depth[above], above[above]
    return depth
