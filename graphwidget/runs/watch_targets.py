"""Which tensors of a step a watch looks at."""

from __future__ import annotations

import numpy as np

from graphwidget.graph.adjacency import Ints, ints
from graphwidget.graph.draft import Kind
from graphwidget.graph.graph import Graph
from graphwidget.graph.search import category_mask
from graphwidget.graph.tensor_type import is_float
from graphwidget.runs.step import Step
from graphwidget.runs.watches import Watch


class Targets:
    """Matches the pattern once per graph."""

    def __init__(self, watch: Watch) -> None:
        self._watch = watch
        self._graph: Graph | None = None
        self._tensors = ints([])

    def of(self, step: Step) -> Ints:
        if step.graph is not self._graph:
            self._graph, self._tensors = step.graph, self._find(step)
        return self._tensors

    def _find(self, step: Step) -> Ints:
        columns, target = step.graph.columns, self._watch.rule.target
        covered = step.graph.lookup.matching_tensors(self._watch.pattern)
        if target == "tensor":
            return np.flatnonzero(covered)
        if target == "gradient":
            # A parameter's gradient goes by the parameter's name as well as its own.
            final = {
                gradient
                for parameter, gradient in step.roles.gradients.items()
                if covered[gradient] or covered[columns.first_output[parameter]]
            }
            if final:
                return ints(sorted(final))
        nodes = category_mask(columns, target)
        if target == "weight":
            nodes[list(step.roles.gradients)] = True
            nodes &= columns.kind == Kind.PARAMETER
        if target != "gradient" and step.roles.phases is not None:
            nodes &= step.roles.phases == 0
        usable = np.array([found.dtype is None or is_float(found.dtype) for found in columns.types])
        if target == "weight":
            usable |= [
                found.dtype != "bool" and not step.roles.gradients for found in columns.types
            ]
        return np.flatnonzero(covered & nodes[columns.tensor_node] & usable[columns.type_code])
