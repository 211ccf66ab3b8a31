"""Which nodes must stay for others to run."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable

from graphwidget.graph.columns import Columns


def needed_nodes(
    columns: Columns, roots: Iterable[int], cuts: Collection[int] = (), top: int = -1
) -> set[int]:
    """The roots and what they depend on, short of the tensors in `cuts` and the owner of `top`.

    An op needs the inputs and outputs of its bodies, and a node in a body needs that op.
    """
    makers, homes = columns.tensor_node.tolist(), columns.node_body.tolist()
    interfaces: dict[int, list[int]] = defaultdict(list)
    for body in columns.bodies:
        interfaces[body.owner] += body.inputs + body.outputs
    needed, pending = set[int](), list(roots)
    while pending:
        if (node := pending.pop()) in needed:
            continue
        needed.add(node)
        tensors = [*columns.operands[node], *interfaces.get(node, ())]
        pending += [makers[tensor] for tensor in tensors if tensor >= 0 and tensor not in cuts]
        pending += [n for n in columns.controls[node] if columns.first_output[n] not in cuts]
        if homes[node] != top and (owner := columns.bodies[homes[node]].owner) >= 0:
            pending.append(owner)
    return needed
