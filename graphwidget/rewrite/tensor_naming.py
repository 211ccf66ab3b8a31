"""Names new tensors. The graph's outputs keep their names, whichever node now makes them."""

from __future__ import annotations

from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.naming import UniqueNames
from graphwidget.rewrite.workspace import Workspace


def name_tensors(space: Workspace, draft: Draft, old_ids: list[int], wanted: list[str]) -> None:
    """`old_ids` are the workspace's for the draft's tensors; `wanted` names the graph's outputs."""
    names, results = draft.tensor_names, draft.bodies[0].outputs
    makers = [space.makers[tensor] for tensor in old_ids]
    holders = {name: tensor for tensor, name in reversed(list(enumerate(names)))}
    fixed = {t for t, name in zip(results, wanted, strict=True) if name and names[t] == name}
    for place, tensor in enumerate(results):
        holder = holders.get(wanted[place]) if wanted[place] else None
        if not wanted[place] or holder == tensor:
            continue
        if holder is not None and space.draft.kinds[makers[holder]] == Kind.INPUT:
            wanted[place] = ""  # an input that was also an output keeps the name
            continue
        if holder is not None:
            names[holder] = ""
        if tensor not in fixed and space.draft.kinds[makers[tensor]] in (Kind.OP, Kind.CONSTANT):
            names[tensor] = wanted[place]
            fixed.add(tensor)
    needed = {*draft.operand_tensors, *(t for body in draft.bodies for t in body.outputs)}
    old_names = space.columns.tensor_names
    spare = UniqueNames(
        [*wanted, *(n for t, n in zip(old_ids, names, strict=True) if t < len(old_names))]
    )
    for tensor, (old, maker) in enumerate(zip(old_ids, makers, strict=True)):
        is_new = old >= len(old_names)
        if not names[tensor] and (is_new or old_names[old] or tensor in needed):
            slot = space.outputs[maker].index(old)
            names[tensor] = spare.claim(f"{space.names[maker]}_output_{slot}")
        elif is_new and _named_by_user(space, maker) and names[tensor] not in wanted:
            names[tensor] = spare.claim(names[tensor])
    wanted[:] = [name or names[tensor] for name, tensor in zip(wanted, results, strict=True)]


def _named_by_user(space: Workspace, node: int) -> bool:
    kind, at_top = space.draft.kinds[node], space.draft.node_bodies[node] in space.tops
    return kind == Kind.PARAMETER or (kind == Kind.INPUT and at_top)
