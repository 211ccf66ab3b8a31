"""Evaluates one watch on step after step."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph.adjacency import Ints
from graphwidget.runs import watch_formulas as formulas
from graphwidget.runs.diagnosis.evidence import value_of
from graphwidget.runs.diagnosis.harm import find_harm
from graphwidget.runs.diagnosis.wording import sentence_of
from graphwidget.runs.statistics import non_finite
from graphwidget.runs.step import COUNT_STATS, FLOAT_STATS, Hit, Phase, Step
from graphwidget.runs.watch_targets import Targets
from graphwidget.runs.watches import Watch

_COMPARISONS: dict[str, tuple[str, np.ufunc]] = {
    "gt": (">", np.greater),
    "lt": ("<", np.less),
    "ge": ("≥", np.greater_equal),
}
_Found = tuple[int, float, str]  # tensor, value, detail


class Statistics(dict[str, Any]):
    """What a predicate receives: `s.max` and `s["max"]` are the same."""

    def __getattr__(self, name: str) -> Any:
        if name in self:
            return self[name]
        raise AttributeError(f"There is no statistic {name!r}; there are {', '.join(self)}.")


class Watcher:
    def __init__(self, watch: Watch) -> None:
        self.watch = watch
        self.targets = Targets(watch)
        self.matched = False  # some step had a tensor for it
        self.evaluated = False  # and one of those had statistics
        self.missing: tuple[int, str] | None = None  # the first value needed but not kept
        self.decided = False  # the question was answered for some tensor
        self.optimizer_seen = False
        self._previous: dict[str, NDArray[Any] | None] = {}

    def evaluate(self, step: Step) -> list[Hit]:
        if self.watch.rule.test == "harm" and not self.watch.pattern:
            self.matched = self.evaluated = self.decided = True
            return self._harm(step, None)
        tensors = self.targets.of(step)
        self.matched |= len(tensors) > 0
        tensors = tensors[step.stats["nan_count"][tensors] >= 0]
        self.evaluated |= len(tensors) > 0
        if self.watch.rule.test == "harm":
            return self._harm(step, tensors)
        if self.watch.name == "weight_initialization" and step.number != 0:
            return []
        name = step.graph.columns.tensor_name
        return [
            Hit(step.number, name(tensor), self.watch.name, value, detail)
            for tensor, value, detail in sorted(self._test(step, tensors))
        ]

    def advance(self, step: Step) -> None:
        """Makes a finished step the one that the next is compared with."""
        self.optimizer_seen |= bool(step.roles.applied)
        if self.watch.rule.needs_previous:
            name = step.graph.columns.tensor_name
            self._previous |= {name(t): value_of(step, t) for t in self.targets.of(step).tolist()}

    def _harm(self, step: Step, tensors: Ints | None) -> list[Hit]:
        harm = find_harm(step, self.optimizer_seen)
        if harm is None:
            return []
        if tensors is not None and not np.isin([s.tensor for s in harm.chain], tensors).any():
            return []
        origin = harm.origin.tensor
        count = max(non_finite(step.stats[[origin]])[0], 0)
        name = step.graph.columns.tensor_name(origin)
        return [Hit(step.number, name, self.watch.name, float(count), sentence_of(harm).text)]

    def _test(self, step: Step, tensors: Ints) -> Iterator[_Found]:
        rows, test = step.stats[tensors], self.watch.rule.test
        bad = non_finite(rows)
        if callable(self.watch.condition):
            yield from self._predicate(step, tensors, self.watch.condition)
        elif test == "non_finite":
            for tensor, row in zip(tensors[bad > 0].tolist(), rows[bad > 0], strict=True):
                counts = [max(int(row[key]), 0) for key in COUNT_STATS[:3]]
                labels = zip(counts, ("NaN", "+inf", "-inf"), strict=True)
                yield tensor, float(sum(counts)), ", ".join(f"{n:,} {k}" for n, k in labels if n)
        elif self.watch.rule.needs_previous:
            yield from self._change(step, tensors[bad == 0])
        else:
            yield from self._thresholds(step, tensors[bad == 0])

    def _predicate(
        self, step: Step, tensors: Ints, predicate: Callable[[Any], Any]
    ) -> Iterator[_Found]:
        columns, phases = step.graph.columns, step.roles.phases
        keys = (*FLOAT_STATS, *COUNT_STATS)
        for tensor, row in zip(tensors.tolist(), step.stats[tensors].tolist(), strict=True):
            node = int(columns.tensor_node[tensor])
            dtype, shape = columns.tensor_type(tensor)
            statistics = Statistics(
                zip(keys, row, strict=False),
                name=columns.tensor_name(tensor),
                node=columns.names[node],
                op=columns.op(node),
                scope=columns.hierarchy.names[columns.hierarchy.node_scope[node]],
                phase=Phase(0 if phases is None else phases[node]).name.lower(),
                step=step.number,
                dtype=dtype,
                shape=shape,
            )
            if answer := predicate(statistics):
                number = isinstance(answer, int | float | np.number | np.bool_)
                yield tensor, float(answer) if number else math.nan, f"returned {answer}"

    def _thresholds(self, step: Step, tensors: Ints) -> Iterator[_Found]:
        rows, settings = step.stats[tensors], self.watch.parameters
        sizes = step.graph.columns.tensor_elements[tensors]
        waiting, unknown = np.ones(len(tensors), dtype=bool), np.zeros(len(tensors), dtype=bool)
        for key, threshold in self.watch.thresholds.items():
            statistic, comparison = key.rsplit("_", 1)
            sign, compare = _COMPARISONS[comparison]
            least, most = (b.copy() for b in formulas.bounds(statistic, rows, sizes, settings))
            possible = waiting & (compare(least, threshold) | compare(most, threshold))
            for index in np.flatnonzero(possible & (least != most)).tolist():
                if (value := value_of(step, int(tensors[index]))) is not None:
                    exact = formulas.from_value(statistic, formulas.widened(value), settings)
                    least[index] = most[index] = exact
            hit = waiting & compare(least, threshold) & compare(most, threshold)
            unknown |= (least != most) & possible & ~hit
            waiting &= ~hit
            for index in np.flatnonzero(hit).tolist():
                value, about = least[index], ""
                if value != most[index]:
                    value, about = (
                        (most[index], "at most ") if sign == "<" else (value, "at least ")
                    )
                detail = f"{statistic} {about}{value:.4g} {sign} {threshold:g}"
                yield int(tensors[index]), float(value), detail
        unknown &= waiting
        self.decided |= not unknown.all()
        if unknown.any():
            self._miss(step, int(tensors[unknown][0]))

    def _change(self, step: Step, tensors: Ints) -> Iterator[_Found]:
        settings = self.watch.parameters
        for tensor in tensors.tolist():
            name = step.graph.columns.tensor_name(tensor)
            if name not in self._previous:
                continue
            kept, before = value_of(step, tensor), self._previous[name]
            if kept is None or before is None:
                self._miss(step, tensor)
                continue
            self.decided = True
            if kept.shape != before.shape or not kept.size:
                continue
            value, previous = formulas.widened(kept), formulas.widened(before)
            if self.watch.rule.test == "unchanged":
                if formulas.unchanged(value, previous, settings):
                    largest = float(np.abs(value - previous).max())
                    yield tensor, largest, f"largest change {largest:.4g}"
                continue
            ((key, threshold),) = self.watch.thresholds.items()
            sign, compare = _COMPARISONS[key[-2:]]
            ratio = formulas.update_ratio(value, previous, settings["epsilon"])
            if compare(ratio, threshold):
                yield tensor, ratio, f"{key[:-3]} {ratio:.4g} {sign} {threshold:g}"

    def _miss(self, step: Step, tensor: int) -> None:
        self.missing = self.missing or (step.number, step.graph.columns.tensor_name(tensor))
