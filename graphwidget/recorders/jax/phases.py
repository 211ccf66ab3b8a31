"""Which nodes of a JAX program belong to the backward pass."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from graphwidget.formats.jax.jaxpr import Program
from graphwidget.graph.columns import Columns
from graphwidget.runs.step import Phase

# What derivative rules compute with. A loss that ends in `sqrt` or `exp` is also read by nothing
# but its derivative, so such ops are left out.
_RULE_OPS = frozenset({"add", "sub", "neg", "mul", "div", "pow", "integer_pow", "rsqrt"})


def phases_of(program: Program, columns: Columns) -> NDArray[np.int8] | None:
    """JAX works out a derivative, such as 0.5 / sqrt(x), ahead of the pass that it serves."""
    if not program.backward:
        return None
    backward = set(program.backward)
    results = {tensor for body in columns.bodies for tensor in body.outputs}
    for node in reversed(np.flatnonzero(columns.ops.among(_RULE_OPS)).tolist()):
        tensor = int(columns.first_output[node])
        readers = columns.users[tensor]
        if readers and tensor not in results and backward.issuperset(readers):
            backward.add(node)
    phases = np.zeros(len(columns), dtype=np.int8)
    phases[list(backward)] = Phase.BACKWARD
    return phases
