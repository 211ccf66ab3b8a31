"""What one widget shows at this moment, apart from any notebook."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from graphwidget.graph.builder import GraphBuilder
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph
from graphwidget.widget.features import Subject, all_features
from graphwidget.widget.measures import BY_OP, graph_measures, user_paint
from graphwidget.widget.paint import Measure, Painted
from graphwidget.widget.picture.pages import Picture
from graphwidget.widget.wire import Json

if TYPE_CHECKING:
    from graphwidget.runs.run import Run


def find_subject(shown: object) -> Subject | None:
    if isinstance(shown, Graph):
        return Subject(shown, shown)
    claims = (feature.subject(shown) for feature in reversed(all_features()))
    return next((subject for subject in claims if subject is not None), None)


class View:
    """Requests may come on another thread than the user's cell; `lock` guards everything here."""

    def __init__(self, shown: object) -> None:
        subject = find_subject(shown)
        if subject is None:
            raise InvalidArgumentError(
                f"GraphWidget shows a Graph or a Run, not a {type(shown).__name__}. "
                "Use gw.show, which also takes files and models."
            )
        self.subject = subject
        self.lock = threading.RLock()
        self.cache: dict[str, Any] = {}  # for features, by their name
        self.step: int | None = None  # None follows the last
        self.process_rank: int | None = None
        self.device: str | None = None
        self.sizes: dict[str, int] = {}  # for symbolic dimensions, as typed in Device shapes
        self.color: Any = BY_OP
        # Set by the widget: sends what changed, and first sets the given traits.
        self.refresh: Callable[..., None] = lambda **traits: None
        self.picture = Picture(self._current_graph())
        self.painted: Painted | None = None

    @property
    def graph(self) -> Graph:
        return self.picture.graph

    @property
    def run(self) -> Run | None:
        """The chosen process's run."""
        run = self.subject.run
        return run if run is None or self.process_rank is None else run.for_rank(self.process_rank)

    def _current_graph(self) -> Graph:
        run = self.run
        if run is None or self.subject.graph is not None:
            return self.subject.graph or _nothing()
        if self.step is None and not run.step_numbers:
            return self.picture.graph if hasattr(self, "picture") else _nothing()
        return run.step_at(self.step).graph

    def update_picture(self) -> None:
        graph = self._current_graph()
        if graph is not self.picture.graph:
            self.picture = Picture(graph)

    def measures(self) -> dict[str, Measure]:
        found = graph_measures(self.graph.columns)
        for feature in all_features():
            found.update(feature.measures(self))
        return found

    def update_paint(self, *, warn: bool = False) -> None:
        if isinstance(self.color, str):
            measure = self.measures().get(self.color)
            paint = measure.paint() if measure else None
        else:
            paint = user_paint(self.graph, self.color, warn=warn)
        self.painted = Painted(self.picture, paint) if paint else None

    def feature_info(self) -> Json:
        infos = ((feature.name, feature.info(self)) for feature in all_features())
        return {name: info for name, info in infos if info is not None}


def _nothing() -> Graph:
    return GraphBuilder("Nothing recorded yet").build()
