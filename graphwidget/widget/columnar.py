"""Records sent column by column. js/src/data/columnar.ts reads them back.

A dict per record would take several times longer to build, encode and parse than the graph does
to load. A column is a plain list, or one of the forms below.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.adjacency import Adjacency, Ints
from graphwidget.widget.wire import Json

Column: TypeAlias = list[Any] | Json


def picked(codes: Ints, value_of: Callable[[int], Any]) -> Column:
    """Each distinct value is made and sent once."""
    used, picks = np.unique(codes, return_inverse=True)
    return {"picks": picks.tolist(), "values": [value_of(code) for code in used.tolist()]}


def lists(rows: Adjacency) -> Column:
    return {"counts": rows.counts().tolist(), "flat": rows.values.tolist()}


def only(present: NDArray[np.bool_], column: Column) -> Column:
    """A field that the other records lack. `column` has a row for each record that has it."""
    return {"rows": np.flatnonzero(present).tolist(), "column": column}


def flag(present: NDArray[np.bool_]) -> Column:
    return only(present, [True] * int(np.count_nonzero(present)))


def unless_zero(numbers: Ints) -> Column:
    return only(numbers != 0, numbers[numbers != 0].tolist())


def unless_missing(codes: Ints, value_of: Callable[[int], Any]) -> Column:
    """As `picked`, where -1 is missing."""
    return only(codes >= 0, picked(codes[codes >= 0], value_of))


def unless_empty(rows: Adjacency) -> Column:
    counts = rows.counts()
    return only(counts > 0, {"counts": counts[counts > 0].tolist(), "flat": rows.values.tolist()})


def unless_none(values: list[Any]) -> Column:
    present = np.array([value is not None for value in values], dtype=bool)
    return only(present, [value for value in values if value is not None])
