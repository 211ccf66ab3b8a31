"""The notebook widget."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import traitlets

from graphwidget.formats.loading import collector_paused
from graphwidget.formats.progress import elapsed_time_shown
from graphwidget.graph.errors import GraphError
from graphwidget.graph.graph import Graph
from graphwidget.widget import queries, snapshot
from graphwidget.widget.bundle import bundle_text
from graphwidget.widget.features import all_features
from graphwidget.widget.html import summary_html, write_html
from graphwidget.widget.measures import BY_OP, series_title
from graphwidget.widget.picture.first_screen import first_expanded
from graphwidget.widget.requests import answer
from graphwidget.widget.traits import TRAIT_NAMES, USER_COLOR, WidgetTraits
from graphwidget.widget.view import View

if TYPE_CHECKING:
    import pandas as pd

    from graphwidget.runs.run import Run

_VIEW_TRAITS = ("process_rank", "step", "device", "color")


class GraphWidget(WidgetTraits):
    """Shows a Graph or Run. Every trait can be set from Python and observed after a click."""

    _esm = traitlets.Unicode().tag(sync=True)

    def __init__(self, graph_or_run: object, **traits: Any) -> None:
        self._detach: list[Callable[[], None]] = []
        self._batching = True
        self._sent_scopes: list[int] = []
        if unknown := sorted(traits.keys() - {*TRAIT_NAMES, "layout"}):
            raise TypeError(f"Unknown trait {unknown[0]!r}; expected {', '.join(TRAIT_NAMES)}.")
        with collector_paused(), elapsed_time_shown("Preparing the picture"):
            self._open_view = View(graph_or_run)
            self._esm = bundle_text()
            self._start(traits)
            self._send_changes(new_picture=True)
        self._batching = False
        # Opening the comm last sends the whole state in one message.
        super().__init__(**({"layout": traits["layout"]} if "layout" in traits else {}))
        self.on_msg(self._reply)
        self._view.refresh = self._refresh
        stops = (feature.attach(self._view) for feature in all_features())
        self._detach = [stop for stop in stops if stop]

    def _start(self, given: dict[str, Any]) -> None:
        view = self._view
        self._adopt({name: given[name] for name in _VIEW_TRAITS[:3] if name in given})
        traits: dict[str, Any] = {}
        for feature in all_features():
            traits.update(feature.defaults(view))
        traits.update(given)
        self._adopt({name: traits[name] for name in _VIEW_TRAITS if name in traits})
        view.update_paint(warn=True)
        for name in TRAIT_NAMES:
            if name in traits and name not in _VIEW_TRAITS:
                setattr(self, name, traits[name])
        if "expanded" not in traits:
            self._open_first_screen()
            if self.selected is not None:
                self.focus(self.selected)

    def _open_first_screen(self) -> None:
        picture = self._view.picture
        self.expanded = first_expanded(picture, picture.place(self.scope).scope)

    def _adopt(self, traits: dict[str, Any]) -> None:
        for name, value in traits.items():
            setattr(self, name, value)
            setattr(self._view, name, getattr(self, name))
            if name in ("step", "process_rank"):
                self._view.update_picture()

    @traitlets.observe(*_VIEW_TRAITS)
    def _view_trait_changed(self, change: Any) -> None:
        if not self._batching:
            self._refresh(warn=change.name == "color")

    def _refresh(self, *, warn: bool = False, answers: bool = False, **traits: Any) -> None:
        view = self._open_view
        if view is None:
            return
        with view.lock, self.hold_sync(), collector_paused():
            before = view.picture
            for name in _VIEW_TRAITS:
                setattr(view, name, getattr(self, name))
            self._batching = True
            try:
                view.update_picture()
                self._adopt({name: traits.pop(name) for name in _VIEW_TRAITS if name in traits})
            finally:
                self._batching = False
            if view.picture is not before:
                self._forget_missing_names()
                if not len(before.columns):
                    self._open_first_screen()
            if selected := traits.pop("selected", None):
                self.focus(selected)
            for name, value in traits.items():
                setattr(self, name, value)
            view.update_paint(warn=warn)
            self._send_changes(new_picture=view.picture is not before, answers=answers)

    def _forget_missing_names(self) -> None:
        scopes = self._view.picture.hierarchy.index
        self.expanded = [name for name in self.expanded if name in scopes]
        if self.scope not in scopes:
            self.scope = ""
        if self.selected not in scopes and self.selected not in self.graph.columns.index:
            self.selected = None

    def _send_changes(self, *, new_picture: bool, answers: bool = False) -> None:
        view = self._view
        if new_picture:
            first = [self.scope, *self.expanded]
            self._sent_scopes = snapshot.choose_scopes(view.picture, first, snapshot.NOTEBOOK)
            self._snapshot = snapshot.pack_pages(view, self._sent_scopes)
        if new_picture or answers:
            self._answers = snapshot.pack_answers(view, snapshot.NOTEBOOK)
        self._paint = snapshot.pack_paint(view, self._sent_scopes)
        measures = [[name, measure.label] for name, measure in view.measures().items()]
        if not isinstance(view.color, str):
            self._user_color = view.color
        if self._user_color is not None:
            measures.append([USER_COLOR, series_title(self._user_color)])
        self._info = {
            "applied": self.get_state(_VIEW_TRAITS),
            "revision": self._info.get("revision", 0) + 1,
            "measures": [[BY_OP, "op kind"], *measures],
            "hasRun": view.run is not None,
            "features": view.feature_info(),
        }

    def _reply(self, _widget: object, message: Any, _buffers: object) -> None:
        if self._open_view is not None:
            content, buffers = answer(self._open_view, message)
            self.send(content, list(buffers))

    def set_state(self, sync_data: dict[str, Any]) -> None:
        """A bad value from the browser is refused with a message, and the browser is corrected."""
        given = [name for name in TRAIT_NAMES if name in sync_data]
        # The step comes first, since names are checked against its graph.
        moment = [name for name in given if name in ("process_rank", "step")]
        try:
            for names in filter(None, (moment, [name for name in given if name not in moment])):
                for name in names:
                    self._check_from_browser(name, sync_data[name])
                super().set_state({name: sync_data[name] for name in names})
        except (GraphError, traitlets.TraitError) as error:
            self.send_state(given)
            self.send({"id": None, "error": str(error)})

    @property
    def graph(self) -> Graph:
        return self._view.graph

    @property
    def run(self) -> Run | None:
        return self._view.subject.run

    @property
    def shown(self) -> Any:
        """What the widget was given, such as a Comparison or a GraphDiff."""
        return self._view.subject.shown

    def focus(self, name: str | None = None) -> None:
        """Selects a node or scope and brings it into view. With no name, takes the keyboard."""
        if name is None:
            super().focus()
            return
        ancestors = self._view.picture.ancestors(self._view.picture.place(name))
        with self.hold_sync():
            if self.scope not in ancestors:
                self.scope = ""
            self.expanded = [*self.expanded, *ancestors]
            self.selected = name
            self._reveals += 1

    def expand(self, scope: str) -> None:
        """Opens a scope, and those around it."""
        picture = self._view.picture
        self.expanded = [*self.expanded, *picture.ancestors(picture.place(scope)), scope]

    def collapse(self, scope: str) -> None:
        closing = self._scope_name(scope)
        self.expanded = [name for name in self.expanded if name != closing]

    def list_nodes(self) -> pd.DataFrame:
        """The children of the selected scope, or of the scope that holds the selected node."""
        return queries.listing(self._view.picture, self.selected or self.scope)

    def get_tensor_history(self) -> pd.DataFrame:
        """The table for what is selected, or for the current scope."""
        view, name = self._view, self.selected or self.scope
        run = view.run
        if run is None or view.subject.graph is not None:
            return queries.history(view.picture, name, self.depth)
        if not view.picture.is_display_only(name):
            return run.get_tensor_history(name, self.depth, step=self.step)
        table, stats = queries.history(view.picture, name, self.depth), run.stats(self.step)
        return table.join(stats[stats.columns.difference(table.columns, sort=False)])

    def device_shapes(self) -> pd.DataFrame:
        """The device shapes of what is selected, or of the current scope."""
        picture, name = self._view.picture, self.selected or self.scope
        if not picture.is_display_only(name):
            return self.graph.device_shapes(self.device, scope=name, sizes=self._view.sizes)
        inside = picture.hierarchy.holds(picture.place(name).scope, picture.columns.tensor_node)
        table = self.graph.device_shapes(self.device, sizes=self._view.sizes)
        return table[table.index.isin(self.graph.tensors.index[inside])]

    def save_html(self, path: str | os.PathLike[str], *, values: bool = False) -> None:
        """Writes one file that works offline. Tensor values are left out unless asked for."""
        traits = self.get_state([*TRAIT_NAMES, "_info", "_reveals"])
        with self._view.lock, collector_paused(), elapsed_time_shown("Saving the page"):
            write_html(self._view, traits, path, values=values)

    def close(self) -> None:
        """Removes the widget from the page and lets go of its graph."""
        for stop in self._detach:
            stop()
        self._detach, self._open_view = [], None
        if self.comm is not None:
            self.layout.close()
        super().close()

    def _repr_mimebundle_(self, **options: Any) -> Any:
        bundle = super()._repr_mimebundle_(**options)
        if bundle is not None and self._open_view is not None:
            # What shows where no script runs, as on GitHub.
            summary = repr(self._view.subject.shown)
            bundle[0].update({"text/plain": summary, "text/html": summary_html(summary)})
        return bundle

    def __repr__(self) -> str:
        if self._open_view is None:
            return "GraphWidget(closed)"
        return f"GraphWidget({self.graph.name!r}, selected={self.selected!r})"
