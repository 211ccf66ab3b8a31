"""The Values tab, for a run's kept values and for any graph's weights."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.errors import GraphError, InvalidArgumentError
from graphwidget.graph.traversal import tensor_history
from graphwidget.runs.step import Status
from graphwidget.widget.features import Feature, Handler
from graphwidget.widget.tensors.viewer import stored_views, viewer_handlers
from graphwidget.widget.view import View
from graphwidget.widget.wire import Json, param

# What an exported page holds at most; a tile is 512 numbers.
MAX_EXPORTED_TENSORS, MAX_EXPORTED_TILES = 4_000, 4_000
_MOST_CHOICES = 200


def _array(view: View, params: Json) -> NDArray[Any]:
    tensor, of, run = param(params, "tensor", str), param(params, "of", str), view.run
    if of not in ("value", "change"):
        raise InvalidArgumentError(f"The request's 'of' is 'value' or 'change'; got {of!r:.80}.")
    if run is None:
        return view.graph.value(tensor)
    step = param(params, "step", int)
    return run.value(tensor, step) if of == "value" else run.compare_steps(tensor, step).diff


def _held(view: View, number: int | None) -> tuple[Columns, NDArray[np.bool_]]:
    """Which tensors have a value."""
    run, columns = view.run, view.graph.columns
    if run is None or number is None:
        return columns, np.isin(columns.kind, (Kind.PARAMETER, Kind.CONSTANT))[columns.tensor_node]
    step = run.step_at(number)
    return step.graph.columns, step.stats["status"] == Status.KEPT


def _choices(view: View, params: Json) -> Json:
    """A node's tensors, or those at a scope's border and its weights, with what each has."""
    picture, columns = view.picture, view.graph.columns
    place = picture.place(param(params, "name", str))
    tensors = tensor_history(columns, place, 0, picture.hierarchy).tensors[:_MOST_CHOICES]
    if place.scope >= 0:
        members = picture.hierarchy.members(place.scope)
        weights = columns.first_output[members[columns.kind[members] == Kind.PARAMETER]]
        tensors = np.append(tensors, weights[weights >= 0][:_MOST_CHOICES])
    names = list(dict.fromkeys(columns.name_tensors(tensors)))
    if view.run is None:
        stored = set(columns.name_tensors(tensors[_held(view, None)[1][tensors]]))
        return {"choices": [[name, True] for name in names if name in stored]}
    number = view.run.step_at(param(params, "step", int)).number
    kept = view.run.series(names, [number])[1][0]["status"] == Status.KEPT
    return {"choices": list(zip(names, kept.tolist(), strict=True))}


class Values(Feature):
    name = "values"

    def handlers(self) -> Mapping[str, Handler]:
        return {"values.choices": _choices, **viewer_handlers("values", _array)}

    def info(self, view: View) -> Json | None:
        return {} if len(view.graph.columns) else None

    def stored_answers(self, view: View, *, export: bool, values: bool) -> dict[str, Any]:
        run = view.run
        if not (export and values) or (run is not None and not run.step_numbers):
            return {}
        number = None if run is None else run.step_at(view.step).number
        columns, held = _held(view, number)
        names = columns.name_tensors(np.flatnonzero(held))
        if len(names) > MAX_EXPORTED_TENSORS:
            warnings.warn(
                f"The page holds values of the first {MAX_EXPORTED_TENSORS:,} of {len(names):,} "
                "tensors. Record with keep= to choose them.",
                stacklevel=5,
            )
            del names[MAX_EXPORTED_TENSORS:]
        answers: Json = {}
        for name in names:
            params = {"tensor": name, "of": "value", "step": number}
            try:
                array = _array(view, params)
            except GraphError:  # the graph names a weight but does not hold it
                continue
            answers |= stored_views("values", params, array, MAX_EXPORTED_TILES // len(names))
        return answers


FEATURE = Values()
