"""Runs passes in order, and keeps the graph after each."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph
from graphwidget.graph.naming import UniqueNames
from graphwidget.rewrite.validation import check_is_graph

Pass = Callable[[Graph], Graph]


class Stage(NamedTuple):
    name: str
    graph: Graph  # after the pass; if it failed, the graph that it was given
    error: Exception | None = None


@dataclass(frozen=True)
class PipelineResult:
    original: Graph
    stages: tuple[Stage, ...]

    @property
    def graph(self) -> Graph:
        """The graph after the last pass."""
        return self.stages[-1].graph if self.stages else self.original

    def __getitem__(self, stage: int | str) -> Graph:
        """The graph after one pass, by position or name."""
        if isinstance(stage, int):
            return self.stages[stage].graph
        graphs = {found.name: found.graph for found in self.stages}
        if stage not in graphs:
            raise InvalidArgumentError(f"No stage is named {stage!r}; there are {list(graphs)}.")
        return graphs[stage]

    def __repr__(self) -> str:
        lines, count = [], len(self.original.columns)
        for name, graph, error in self.stages:
            after = len(graph.columns)
            outcome = f"{count:,} -> {after:,} nodes" if error is None else f"failed: {error}"
            lines.append(f"{name}: {outcome}")
            count = after
        return "\n".join(lines) or "no passes"


class Pipeline:
    """`passes` are functions from graph to graph, in a list or in a dict by name."""

    def __init__(self, passes: Iterable[Pass] | Mapping[str, Pass]) -> None:
        if not isinstance(passes, Iterable):
            raise InvalidArgumentError(f"Give the passes in a list or a dict; got {passes!r}.")
        if not isinstance(passes, Mapping):
            names = UniqueNames()
            passes = {names.claim(_name_of(function)): function for function in passes}
        if wrong := [function for function in passes.values() if not callable(function)]:
            raise InvalidArgumentError(f"A pass is a function of a graph; got {wrong[0]!r}.")
        self.passes: dict[str, Pass] = dict(passes)
        self.stages: tuple[Stage, ...] = ()  # of the latest run, even if it raised

    def run(self, graph: Graph, *, on_error: str = "raise") -> PipelineResult:
        """With `on_error="continue"`, a failed pass gives a warning and is left out."""
        if on_error not in ("raise", "continue"):
            raise InvalidArgumentError(f"on_error is 'raise' or 'continue'; got {on_error!r}.")
        check_is_graph(graph)
        current, self.stages = graph, ()
        for name, function in self.passes.items():
            try:
                current = _checked(name, function(current))
            except Exception as error:
                self.stages += (Stage(name, current, error),)
                if on_error == "raise":
                    error.add_note(
                        f"In the pass {name!r}. The pipeline's `stages` has the graphs so far."
                    )
                    raise
                warnings.warn(f"The pass {name!r} failed and was left out: {error}", stacklevel=2)
            else:
                self.stages += (Stage(name, current),)
        return PipelineResult(graph, self.stages)

    def __call__(self, graph: Graph) -> Graph:
        """A pipeline is itself a pass."""
        return self.run(graph).graph


def _name_of(function: Pass) -> str:
    inner = getattr(function, "func", function)  # functools.partial
    return str(getattr(inner, "__name__", type(inner).__name__))


def _checked(name: str, result: object) -> Graph:
    if not isinstance(result, Graph):
        raise InvalidArgumentError(
            f"The pass {name!r} gave a {type(result).__name__}, not a Graph. "
            "End it with `return editor.finish()`."
        )
    return result
