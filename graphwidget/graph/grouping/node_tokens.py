"""What each node contributes to a graph's structure, whatever it is called."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.adjacency import Ints, distinct
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.grouping.hashing import Hashes, hash_texts, mix, sum_by

Mask: TypeAlias = NDArray[np.bool_]

_READS_SHAPE = frozenset({"shape", "shapen", "size", "rank", "sym_size"})
_PASSES_ON = frozenset({"identity", "readvariableop"})
_SHAPE_DTYPES = (None, "int32", "int64")
_SHAPE_ARITHMETIC = frozenset(
    {"add", "sub", "mul", "div", "mod", "cast", "concat", "concatv2", "pack", "reshape"}
    | {"gather", "gatherv2", "slice", "stridedslice", "squeeze", "unsqueeze", "expanddims"}
)
_LONGEST_SHAPE_ARITHMETIC = 24


@dataclass(frozen=True, eq=False)
class NodeTokens:
    """Exporters share equal weights, constants and shape arithmetic between layers, and leave the
    one copy in the first. So those nodes are `minor`, and only show in their readers' tokens."""

    token: Hashes  # the op, and the types of the weights and constants that it reads
    stored: Mask  # a weight or constant
    minor: Mask
    reads_matrix: Mask  # as a layer's first op tends to; a bias or a scale comes later
    slots: Ints  # the operand position of each of `columns.data_edges`


_known: WeakKeyDictionary[Columns, NodeTokens] = WeakKeyDictionary()


def node_tokens(columns: Columns) -> NodeTokens:
    if (found := _known.get(columns)) is None:
        found = _known[columns] = _compute(columns)
    return found


def _compute(columns: Columns) -> NodeTokens:
    count = len(columns)
    tensors, readers = columns.data_edges
    sources = columns.tensor_node[tensors]
    slots = np.flatnonzero(columns.operands.values >= 0) - columns.operands.offsets[readers]
    types = np.append(columns.type_code, len(columns.types))[columns.first_output]
    stored = (columns.kind == Kind.PARAMETER) | (columns.kind == Kind.CONSTANT)
    origin = np.where(stored, np.arange(count), -1)  # the weight or constant that a node gives

    passes_on = columns.ops.among(_PASSES_ON)
    whole = np.array([*(found.dtype in _SHAPE_DTYPES for found in columns.types), False])
    arithmetic = columns.ops.among(_SHAPE_ARITHMETIC) & whole[types]
    minor = stored | columns.ops.among(_READS_SHAPE)
    open_edges = np.flatnonzero((passes_on | arithmetic)[readers])
    for _ in range(_LONGEST_SHAPE_ARITHMETIC):
        open_edges = open_edges[~minor[readers[open_edges]]]
        givers, takers = sources[open_edges], readers[open_edges]
        blocked = np.zeros(count, dtype=bool)
        blocked[takers[~minor[givers]]] = True
        ready = ~blocked[takers]
        # Without dtypes, `w + b` looks like arithmetic on sizes.
        blocked[takers[(columns.kind[givers] == Kind.PARAMETER) & ~passes_on[takers]]] = True
        ready &= ~blocked[takers]
        if not ready.any():
            break
        givers, takers = givers[ready], takers[ready]
        minor[takers] = True
        origin[takers] = np.where(passes_on[takers], origin[givers], -1)

    used = distinct(types[stored])
    type_hash = np.zeros(len(columns.types) + 1, dtype=np.uint64)
    used = used[used < len(columns.types)]
    type_hash[used] = hash_texts(repr(tuple(columns.types[code])) for code in used.tolist())
    edges = np.flatnonzero(origin[sources] >= 0)
    weights = origin[sources[edges]]
    operands = sum_by(readers[edges], mix(type_hash[types[weights]], slots[edges]), count)
    operands[stored] = type_hash[types[stored]]
    reads_matrix = np.zeros(count, dtype=bool)
    is_matrix = np.array([*(shape is None or len(shape) > 1 for _, shape in columns.types), False])
    reads_matrix[readers[edges[is_matrix[types[weights]]]]] = True
    token = mix(hash_texts(columns.ops.texts)[columns.ops.codes], operands)
    return NodeTokens(token, stored, minor, reads_matrix, slots.astype(np.int32))
