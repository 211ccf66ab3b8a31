"""Watchpoints: what to look for in a run, and what was found."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from graphwidget.graph import tables
from graphwidget.graph.errors import GraphError, InvalidArgumentError
from graphwidget.runs.conditions import PREDICATE, checked_parameters, find_condition
from graphwidget.runs.step import Hit

if TYPE_CHECKING:
    import pandas as pd


class Watch:
    """A condition on the tensors that a pattern covers.

    `condition` is "nan", a name such as "tensor_too_large" with its thresholds as keywords, or a
    function that takes one tensor's statistics and returns whether that is a hit.
    """

    def __init__(
        self, condition: str | Callable[[Any], Any], pattern: str = "", **parameters: Any
    ) -> None:
        if isinstance(condition, str):
            self.name, self.rule = condition, find_condition(condition)
        elif callable(condition):
            name = getattr(condition, "__name__", "")
            self.name, self.rule = name if name.isidentifier() else "predicate", PREDICATE
        else:
            raise InvalidArgumentError(
                f"A watch condition is a name or a function; got {condition!r}."
            )
        if not isinstance(pattern, str):
            raise InvalidArgumentError(
                f"A watch's pattern is one str, such as 'layers.*/mlp'; got {pattern!r}."
            )
        self.condition = condition
        self.pattern = pattern
        self.parameters: Mapping[str, float] = MappingProxyType(
            checked_parameters(self.name, self.rule, parameters)
        )

    @property
    def thresholds(self) -> dict[str, float]:
        return {key: self.parameters[key] for key in self.rule.thresholds if key in self.parameters}

    def __repr__(self) -> str:
        parts = [repr(self.name) if isinstance(self.condition, str) else self.name]
        parts += [repr(self.pattern)] if self.pattern else []
        parts += [
            f"{key}={value!r}"
            for key, value in self.parameters.items()
            if value != self.rule.settings.get(key)
        ]
        return f"Watch({', '.join(parts)})"


class WatchpointHit(GraphError):
    """A watch was hit under `on_hit="raise"`. `step`, `name`, `watch` and `value` say where."""

    def __init__(self, hits: Sequence[Hit]) -> None:
        super().__init__(tuple(hits))
        self.hits = tuple(hits)
        self.step, self.name, self.watch, self.value, self.detail = hits[0]

    def __str__(self) -> str:
        more = f" There are {len(self.hits) - 1:,} more in run.hits." if self.hits[1:] else ""
        return f"Watch {self.watch!r} hit {self.name} at step {self.step}: {self.detail}{more}"


def as_watches(watch: Any) -> tuple[Watch, ...]:
    """Accepts a Watch, a condition, or a list of those."""
    if watch is None:
        return ()
    single = isinstance(watch, str | bytes | Mapping) or not isinstance(watch, Iterable)
    items = [watch] if single else list(watch)
    for item in items:
        if not (isinstance(item, Watch | str) or callable(item)):
            raise InvalidArgumentError(
                f"watch takes 'nan', a gw.Watch(...) or a list of them; got {item!r}."
            )
    return tuple(item if isinstance(item, Watch) else Watch(item) for item in items)


def hit_table(hits: Sequence[Hit]) -> pd.DataFrame:
    return tables.frame(
        {
            "step": tables.counts(np.array([hit.step for hit in hits], dtype=np.int64)),
            "name": tables.objects([hit.name for hit in hits]),
            "watch": tables.objects([hit.watch for hit in hits]),
            "value": np.array([hit.value for hit in hits], dtype=np.float64),
            "detail": tables.objects([hit.detail for hit in hits]),
        }
    )
