"""Evaluates watches on a run that has been recorded already."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Any

from graphwidget.graph.errors import (
    InvalidArgumentError,
    NodeNotInGraphError,
    ValueNotKeptError,
)
from graphwidget.runs.step import Hit
from graphwidget.runs.watcher import Watcher
from graphwidget.runs.watches import as_watches, hit_table

if TYPE_CHECKING:
    import pandas as pd

    from graphwidget.runs.run import Run


def check(run: Run, watches: tuple[Any, ...]) -> pd.DataFrame:
    hits, gaps = find_hits(run, watches)
    for gap in gaps:
        warnings.warn(gap, stacklevel=3)
    return hit_table(hits)


def find_hits(run: Run, watches: tuple[Any, ...]) -> tuple[list[Hit], list[str]]:
    """The hits, and a sentence for each watch that could be checked only in part."""
    watchers = [Watcher(watch) for item in watches for watch in as_watches(item)]
    if not watchers:
        raise InvalidArgumentError("check() needs a watch, such as 'nan' or a gw.Watch(...).")
    if not run.step_numbers:
        raise ValueNotKeptError("Not checked: the run has no recorded step.")
    hits: list[Hit] = []
    traces = any(watcher.watch.rule.test == "harm" for watcher in watchers)
    if traces and run.store.uses_optimizer():
        for watcher in watchers:
            watcher.optimizer_seen = True
    read = run.step_at if traces else run.store.brief_step
    for number in run.step_numbers:
        step = read(number)
        for watcher in watchers:
            hits += watcher.evaluate(step)
            watcher.advance(step)
    return hits, [gap for watcher in watchers if (gap := _gap(run, watcher))]


def _gap(run: Run, watcher: Watcher) -> str | None:
    """Raises where an empty table would be mistaken for a clean result."""
    watch = watcher.watch
    if not watcher.matched:
        if not run.graph.lookup.matching_tensors(watch.pattern).any():
            raise run.graph.lookup.miss(watch.pattern)
        raise NodeNotInGraphError(
            f"{watch!r} was not checked: the run has no {watch.rule.target} there. "
            "Use another pattern, or a condition on any tensor."
        )
    if not watcher.evaluated:
        raise ValueNotKeptError(f"{watch!r} was not checked: its tensors were not recorded.")
    if watch.rule.needs_previous and len(run.step_numbers) < 2:
        return f"{watch!r} was not checked: it compares steps, and the run has only one."
    if watcher.missing is None:
        return None
    step, name = watcher.missing
    advice = (
        f"{watch!r} needs values that were not kept, such as {name} at step {step}. Record again "
        f"with this watch or with keep={watch.pattern or '*'!r}, and enough max_bytes."
    )
    if not watcher.decided or not any(run.step_at(n).values for n in reversed(run.step_numbers)):
        raise ValueNotKeptError(advice)
    return f"Checked only in part. {advice}"
