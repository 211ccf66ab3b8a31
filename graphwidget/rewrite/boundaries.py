"""Moves a graph's borders: tensors become inputs, and a body becomes the whole graph."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable

from graphwidget.graph.draft import Kind
from graphwidget.graph.naming import UniqueNames
from graphwidget.graph.tensor_type import TensorType
from graphwidget.rewrite.dialects import Dialect
from graphwidget.rewrite.workspace import Workspace


def add_input(space: Workspace, dialect: Dialect, name: str, body: int, found: TensorType) -> int:
    node = space.add_node(name, body, dialect.input_op, Kind.INPUT)
    if dialect.input_op == "Placeholder":
        space.change(node, attrs={"dtype": found.dtype, "shape": found.shape})
    tensor = space.add_output(node, found, name if dialect.is_dataflow else "")
    space.draft.bodies[body].inputs.append(tensor)
    return tensor


def move_uses(space: Workspace, old: int, new: int, spared: Iterable[int] = ()) -> None:
    spared = set(spared)
    for reader in space.readers(old):
        if reader not in spared:
            for slot in space.slots_reading(reader, old):
                space.connect(reader, slot, new)
    for number in space.returning(old):
        body = space.draft.bodies[number]
        if body.owner not in spared:
            body.outputs = list(body.outputs)  # the original graph may share the list
            for _ in range(body.outputs.count(old)):
                body.outputs[body.outputs.index(old)] = new
            space.returners[new].add(number)


def cut(space: Workspace, dialect: Dialect, tensor: int, body: int, found: TensorType) -> int:
    """Puts an input in a tensor's place. If its maker is removed by then, it takes that name."""
    maker, names = space.makers[tensor], space.draft.tensor_names
    slot = space.outputs[maker].index(tensor)
    wanted = space.names[maker] if slot == 0 else f"{space.names[maker]}_{slot}"
    taken = ChainMap(space.index, space.columns.hierarchy.index)
    new = add_input(space, dialect, UniqueNames(also_taken=taken).claim(wanted), body, found)
    if names[tensor]:  # it is fed by the name that the tensor had
        names[new], names[tensor] = names[tensor], ""
    space.sources[space.makers[new]].append(maker)
    move_uses(space, tensor, new)
    return new


def isolate(space: Workspace, dialect: Dialect, number: int) -> dict[int, int]:
    """Returns the input made for each captured tensor. A body's nodes keep their names."""
    draft, body = space.draft, space.draft.bodies[number]
    inside = set(space.nodes_within([number]))
    used = [t for node in sorted(inside) for t in space.operands[node] if t >= 0]
    used += [t for inner in space.bodies_within([number]) for t in draft.bodies[inner].outputs]
    captured = [t for t in dict.fromkeys(used) if space.makers[t] not in inside]
    stored = {space.makers[t] for t in captured if draft.kinds[space.makers[t]] > Kind.INPUT}
    space.discard(sorted(set(space.index.values()) - inside - stored))
    for node in sorted(stored):
        draft.node_bodies[node], space.controls[node] = number, []
        space.members[number].append(node)
    if body.owner >= 0:
        prefix = space.body_prefixes[number]
        for node in space.live_members(number):
            draft.paths[node] = space.names[node]
        body.scope_labels = {f"{prefix}/{path}": text for path, text in body.scope_labels.items()}
        body.scope_kinds = {f"{prefix}/{path}": kind for path, kind in body.scope_kinds.items()}
        space.body_prefixes[number] = ""
    body.owner, body.label, body.arguments, body.result_slots = -1, "", [], []
    space.tops = [number]
    space.output_names = [draft.tensor_names[tensor] for tensor in body.outputs]
    return {
        tensor: cut(space, dialect, tensor, number, draft.tensor_types[tensor])
        for tensor in captured
        if space.makers[tensor] not in stored
    }
