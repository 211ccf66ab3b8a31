"""Op types that mean the same in every framework, whatever their spelling."""

from __future__ import annotations

import re

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.columns import Columns

# These look at a tensor's sizes, never at its values.
SHAPE_READERS = "shape shapen size rank symsize symnumel tensorshape getdimensionsize"
# What exporters work out sizes with. The same ops compute on data, so their operands decide.
SHAPE_MATH = """gather gatherv2 unsqueeze squeeze concat concatv2 pack unpack slice stridedslice
    cast add addv2 sub mul div floordiv mod neg reshape equal where reduceprod prod identity
    expanddims max min maximum minimum sqrt floor ceil constantofshape transpose split abs not
    less greater reciprocal"""


def plain_op(op: str) -> str:
    """An op type without its namespace, case or separators."""
    return re.sub(r"[^a-z0-9]", "", re.split(r"::|[:.]", op[-100:])[-1].lower())


def ops_among(columns: Columns, plain_names: str) -> NDArray[np.bool_]:
    """Which nodes have one of the op types, given as `plain_op` spells them, between spaces."""
    wanted = set(plain_names.split())
    chosen = np.array([plain_op(op) in wanted for op in columns.ops.texts], dtype=bool)
    return chosen[columns.ops.codes]
