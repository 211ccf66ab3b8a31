"""The public face of a recording."""

from __future__ import annotations

import bisect
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from graphwidget import upward
from graphwidget.graph import traversal
from graphwidget.graph.assemble import assemble
from graphwidget.graph.details import MappedDetails
from graphwidget.graph.display import Showable
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.errors import InvalidArgumentError, ValueNotKeptError
from graphwidget.graph.graph import Graph
from graphwidget.graph.tables import frame, history_table
from graphwidget.runs import step_change, tables, wording
from graphwidget.runs.given_arrays import step_from_arrays
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.step import RunError, Status, Step, blank_stats
from graphwidget.runs.storage.folder import folder_of, open_folder
from graphwidget.runs.storage.saving import save_stores
from graphwidget.runs.store import GivenSteps, Store

if TYPE_CHECKING:
    import pandas as pd

    from graphwidget.analysis.cost.memory import Memory
    from graphwidget.analysis.nans import Diagnosis

T = TypeVar("T")


class Driver(Protocol):
    """The `with` block that is filling a run."""

    def steps(self, iterable: Iterable[T], start: int | None) -> Iterator[T]: ...
    def step(self, number: int | None) -> AbstractContextManager[int]: ...
    def call(self, *args: Any, **kwargs: Any) -> Any: ...


@cache
def _no_step() -> Step:
    return Step(0, Graph(assemble(Draft("run", "run"))), blank_stats(0))


class Run(Showable):
    """What a model computed, step by step. Get one from `capture`, `record` or `load_run`.

    `store`, `driver`, `step_at`, `read`, `series`, `notes_of`, `gaps` and `subscribe` serve the
    package.
    """

    def __init__(self, stores: Mapping[int, Store], missing_ranks: Iterable[int] = ()) -> None:
        self.missing_ranks = tuple(missing_ranks)  # of processes whose part the folder lacks
        self._whole: Run | None = None  # of which this is one process's part
        self._stores = dict(sorted(stores.items()))
        self.store = next(iter(self._stores.values()))
        self.result: Any = None
        self.driver: Driver | None = None
        self.unrecorded_error: RunError | None = None  # raised outside any recorded step
        self._listeners: dict[object, Callable[[], None]] = {}
        self._with_attrs: tuple[object, Graph] | None = (
            None  # a step's graph with its own attributes
        )

    @classmethod
    def of(cls, *steps: Step, notes: Iterable[Note] = ()) -> Run:
        return cls({0: GivenSteps(steps, notes)})

    @classmethod
    def from_arrays(cls, graph: Any, arrays: Mapping[str, Any]) -> Run:
        """A run from `{tensor name: array}`, such as a TensorRT or device dump.

        Tensors that are not given count as not recorded, and a name that the graph lacks is an
        error.
        """
        return cls.of(step_from_arrays(graph, arrays))

    def steps(self, iterable: Iterable[T], *, start: int | None = None) -> Iterator[T]:
        """Yields the items, and makes the loop's body for each a step, numbered from `start`."""
        return self._driver("steps").steps(iterable, start)

    def step(self, number: int | None = None) -> AbstractContextManager[int]:
        """Starts the next step. Used as `with run.step():`, it also ends it."""
        return self._driver("step").step(number)

    def call(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the source and returns its result."""
        self.result = self._driver("call").call(*args, **kwargs)
        return self.result

    def _driver(self, method: str) -> Driver:
        if self.driver is None:
            raise InvalidArgumentError(
                f"run.{method} works only inside `with gw.record(...) as run:`, "
                "and this run is not being recorded."
            )
        return self.driver

    @property
    def recording(self) -> bool:
        return self.driver is not None

    def subscribe(self, listener: Callable[[], None]) -> Callable[[], None]:
        """Calls the listener after each step and at the end. Returns what unsubscribes it."""
        key = object()
        self._listeners[key] = listener

        def unsubscribe() -> None:
            self._listeners.pop(key, None)

        return unsubscribe

    def announce(self) -> None:
        for listener in list(self._listeners.values()):
            listener()

    @property
    def step_numbers(self) -> tuple[int, ...]:
        """The steps that were recorded."""
        return tuple(self.store.numbers())

    @property
    def notes(self) -> list[str]:
        """What to know when reading the numbers: the provider, and what was not recorded."""
        silent = not (self.recording or self.store.numbers())
        silent = silent and not any(self.store.scalars().get("checked", {}).values())
        return [*(note.text for note in self._notes()), *[wording.NOTHING_RECORDED] * silent]

    def notes_of(self, *kinds: NoteKind) -> list[Note]:
        return [note for note in self._notes() if note.kind in kinds]

    def _notes(self) -> list[Note]:
        notes = []
        if self.missing_ranks:
            notes.append(Note(wording.ranks_missing(self), NoteKind.LOST))
        silent = [rank for rank, store in self._stores.items() if not store.numbers()]
        if 0 < len(silent) < len(self._stores):
            notes.append(Note(f"No step of {wording.ranks_text(silent)} is here.", NoteKind.LOST))
        ranks_of: dict[Note, list[int]] = {}
        for rank, store in self._stores.items():
            for note in dict.fromkeys(store.notes):
                ranks_of.setdefault(note, []).append(rank)
        for note, ranks in ranks_of.items():
            some = len(ranks) < len(self._stores)
            prefix = f"{wording.ranks_text(ranks).capitalize()}: " if some else ""
            notes.append(note._replace(text=prefix + note.text))
        return notes

    @property
    def error(self) -> RunError | None:
        """`node` and `exception`, if the model raised."""
        return self.unrecorded_error or self._step_or_none(None).error

    @property
    def process_ranks(self) -> tuple[int, ...]:
        return tuple(self._stores)

    def for_rank(self, n: int) -> Run:
        """One process's part of a distributed run."""
        if n not in self.process_ranks:
            raise InvalidArgumentError(f"The run has ranks {self.process_ranks}; got {n!r}.")
        if len(self._stores) == 1:
            return self
        part = Run({n: self._stores[n]})
        part._whole = self
        return part

    @property
    def gaps(self) -> list[str]:
        """What is missing from the run, in any process. With a gap, nothing is an all-clear."""
        whole = self._whole or self
        return [note.text for note in whole.notes_of(NoteKind.LOST)]

    def step_at(self, step: int | None = None) -> Step:
        if step is not None and (type(step) is bool or not isinstance(step, int | np.integer)):
            raise InvalidArgumentError(f"step is a whole number, or None for the last: {step!r}.")
        if step is not None and step < 0:
            raise InvalidArgumentError(f"Steps count from 0, and None is the last; got {step}.")
        if not (numbers := self.store.numbers()):
            raise ValueNotKeptError(wording.NOTHING_RECORDED)
        if step is not None and numbers[bisect.bisect_right(numbers, step) - 1] != step:
            raise ValueNotKeptError(
                f"Step {step} was not recorded; the run has {wording.steps_text(numbers)}. "
                "gw.record(..., every=1) records every step."
            )
        return self.store.step(int(self.store.latest() or 0 if step is None else step))

    def _step_or_none(self, step: int | None) -> Step:
        return _no_step() if step is None and not self.store.numbers() else self.step_at(step)

    @property
    def graph(self) -> Graph:
        """The graph of the last recorded step."""
        return self.graph_at(None)

    def graph_at(self, step: int | None) -> Graph:
        found = self._step_or_none(step)
        if not found.attrs:
            return found.graph
        key = found.number, self.store.rewritten()
        if self._with_attrs is not None and self._with_attrs[0] == key:
            return self._with_attrs[1]
        columns = found.graph.columns
        details = MappedDetails(columns.details, range(len(columns)), range(columns.tensor_count))
        details.stored_attrs.update(found.attrs)
        graph = Graph(dataclasses.replace(columns, details=details))
        self._with_attrs = key, graph
        return graph

    def stats(self, step: int | None = None) -> pd.DataFrame:
        """Statistics of every tensor. `min` to `std` are over finite values."""
        return tables.stats_table(self._step_or_none(step), self.process_ranks[0])

    def history(self, pattern: str = "", *, steps: tables.Steps | None = None) -> pd.DataFrame:
        """`stats` in long form, over all steps and processes. `fc.weight.grad` is a gradient.

        `steps` narrows it to those recorded among a range, slice or list of step numbers.
        """
        return tables.history_table(self._stores, pattern, steps, _no_step())

    def series(
        self, names: Sequence[str], steps: Sequence[int] | None = None
    ) -> tuple[NDArray[np.int64], NDArray[np.void]]:
        """The step numbers, and STATS by step and exact tensor name."""
        numbers = self.store.numbers() if steps is None else steps
        return np.array(numbers, dtype=np.int64), self.store.series(names, numbers)

    def get_tensor_history(
        self, name: str, depth: int = 0, *, step: int | None = None
    ) -> pd.DataFrame:
        """The graph's tensor history, with statistics."""
        found = self.step_at(step)
        columns = found.graph.columns
        history = traversal.tensor_history(columns, found.graph.lookup.place(name), depth)
        table = history_table(columns, history)
        stats = frame(tables.stat_columns(found.rows(history.tensors)), list(table.index))
        return table.assign(**{str(key): stats[key] for key in stats})

    def tensor_id(self, step: Step, name: str) -> int:
        gradient = tables.gradient_named(step, name)
        return step.graph.lookup.tensor(name) if gradient is None else gradient

    def read(self, step: Step, tensor: int) -> NDArray[Any] | None:
        """A kept value or a weight that the graph stores. It is not a copy."""
        if tensor in step.values:
            return step.values[tensor]
        columns = step.graph.columns
        node = int(columns.tensor_node[tensor])
        if columns.kind[node] != Kind.OP and step.stats["status"][tensor] == Status.KEPT:
            return columns.details.value(node)
        return None

    def value(self, tensor: str, step: int | None = None) -> NDArray[Any]:
        found = self.step_at(step)
        tensor_id = self.tensor_id(found, tensor)
        if (value := self.read(found, tensor_id)) is None:
            raise ValueNotKeptError(wording.why_missing(found, tensor_id))
        return np.array(value)

    def compare_steps(
        self, tensor: str, step: int | None = None, *, tolerance: float = 0.0
    ) -> step_change.StepChange:
        """The change since the recorded step before. `tolerance` is a share of the largest.

        Changes up to that share become 0.
        """
        step_change.check_tolerance(tolerance)
        now = self.step_at(step)
        name = now.graph.columns.tensor_name(self.tensor_id(now, tensor))
        before = max((n for n in self.store.numbers() if n < now.number), default=None)
        if before is None:
            raise ValueNotKeptError(
                f"Step {now.number} is the first recorded, so there is none to compare it with."
            )
        previous, current = self.value(tensor, before), self.value(tensor, now.number)
        diff = step_change.difference(previous, current, tolerance)
        return step_change.StepChange(name, before, now.number, previous, current, diff)

    def device_shapes(self, device: str | None = None, **options: Any) -> pd.DataFrame:
        """As `Graph.device_shapes`, for the last recorded step."""
        return self.graph.device_shapes(device, **options)

    @property
    def hits(self) -> pd.DataFrame:
        return tables.hit_table(self.store.hits())

    def check(self, *watches: Any) -> pd.DataFrame:
        """The hits that these watches would have had."""
        return upward.check(self, watches)

    def why(self, step: int | None = None) -> Diagnosis:
        """Where a harmful NaN or infinity began; without one, a watch's hit or the worst finding.

        With `step`, the first tensor of that step that left its usual range.
        """
        return upward.why(self, step)

    def findings(self) -> pd.DataFrame:
        """What keeps the model from learning: worst first, and causes before their effects."""
        return upward.findings(self)

    def curves(self) -> pd.DataFrame:
        """`loss`, `gradient_norm`, `learning_rate` and `update_ratio` by step, guarded ones too."""
        return upward.curves(self)

    def memory(self, step: int | None = None, *, device: str | None = None) -> Memory:
        """The step's peak and what is alive then; by default on its busiest accelerator."""
        return upward.memory_of_run(self, step, device)

    def range_check(self, dtype: Any) -> pd.DataFrame:
        """Each tensor's peak against the range of a dtype.

        A tensor that overflowed during the run has an infinite peak.
        """
        return upward.range_check(self, dtype)

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Writes a folder that `load_run` opens without the framework."""
        folder, count = folder_of(path), len(self._stores) + len(self.missing_ranks)
        if save_stores(self._stores, count, folder, overwrite=overwrite, recording=self.recording):
            self._stores = open_folder(folder).stores
            self.store = next(iter(self._stores.values()))

    def __repr__(self) -> str:
        return wording.summarise_run(self)
