"""The Values tab, for a run's kept values and for any graph's weights."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.draft import Kind
from graphwidget.graph.errors import GraphError, InvalidArgumentError
from graphwidget.runs.step import Status
from graphwidget.widget.features import Feature, Handler
from graphwidget.widget.tensors.viewer import stored_views, viewer_handlers
from graphwidget.widget.view import View
from graphwidget.widget.wire import Json, param

# What an exported page holds at most; a tile is 512 numbers.
MAX_EXPORTED_TENSORS, MAX_EXPORTED_TILES = 4_000, 8_000


def _array(view: View, params: Json) -> NDArray[Any]:
    tensor, of, run = param(params, "tensor", str), param(params, "of", str), view.run
    if of not in ("value", "change"):
        raise InvalidArgumentError(f"The request's 'of' is 'value' or 'change'; got {of!r:.80}.")
    if run is None:
        return view.graph.value(tensor)
    step = param(params, "step", int)
    return run.value(tensor, step) if of == "value" else run.compare_steps(tensor, step).diff


class Values(Feature):
    name = "values"

    def handlers(self) -> Mapping[str, Handler]:
        return viewer_handlers("values", _array)

    def stored_answers(self, view: View, *, export: bool, values: bool) -> dict[str, Any]:
        run, columns, number = view.run, view.graph.columns, None
        if not (export and values) or (run is not None and not run.step_numbers):
            return {}
        held = np.isin(columns.kind, (Kind.PARAMETER, Kind.CONSTANT))[columns.tensor_node]
        if run is not None:
            step = run.step_at(view.step)
            columns, number = step.graph.columns, step.number
            held = step.stats["status"] == Status.KEPT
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
