"""The guard of a source that runs only through `run.call`: it looks at what each call returns."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from graphwidget.recorders.contract import Alarm, BrokenWeights, Recorder, Replay
from graphwidget.recorders.tolerance import Tolerance
from graphwidget.runs.note import Note

Call = tuple[tuple[Any, ...], dict[str, Any]]
Sighting = tuple[str, str]  # an output's name, and one of KINDS
Shares = dict[Sighting, float]  # of the output's elements
KINDS = ("nan", "inf", "-inf")


class CallGuard:
    """As it stands, for a source that takes and returns NumPy arrays."""

    optimizer_seen = False
    optimizers: Collection[Any] = ()
    can_replay_together = True

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._number = recorder, 0
        self.notes: list[Note] = []
        self._tolerance = Tolerance(self.notes)
        self._calls: list[Call] = []
        self._probes: list[Callable[[], Shares]] = []
        self._alarming: set[tuple[Sighting, float]] = set()

    def begin_step(self, number: int) -> None:
        self._number = number

    def call(self, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._calls.append(self._kept((args, kwargs)))
        result = run(*args, **kwargs)
        if result is not None:
            self._probes.append(self._probe(result))
        return result

    def _kept(self, call: Call) -> Call:
        """The caller may write into its arrays before the step ends."""
        return copy.deepcopy(call)

    def _probe(self, result: Any) -> Callable[[], Shares]:
        found: Shares = {}
        for index, output in enumerate(result):
            for array in map(np.asarray, output if isinstance(output, list) else [output]):
                if array.dtype.kind not in "fcV" or np.isfinite(array).all():
                    continue
                tests = (np.isnan(array), array == np.inf, array == -np.inf)
                for kind, test in zip(KINDS, tests, strict=True):
                    if test.any():
                        key = f"output {index}", kind
                        found[key] = found.get(key, 0.0) + float(test.mean())
        return lambda: found

    def _obstacle(self) -> str | None:
        return None

    def _inputs_are_bad(self) -> bool:
        return False

    @contextmanager
    def _rewound(self) -> Iterator[None]:
        yield

    def paused(self) -> AbstractContextManager[None]:
        return nullcontext()

    def end_step(self) -> None:
        return None

    def alarm(self) -> Alarm | None:
        found = {one for probe in self._probes for one in probe().items()}
        self._alarming = {one for one in found if not self._tolerance.covers(*one)}
        if not self._alarming:
            return None
        return Alarm("output", min(self._alarming)[0][0], lasting=self._inputs_are_bad())

    def tolerate(self) -> None:
        for (name, kind), share in self._alarming:
            if kind != "nan":
                self._tolerance.add((name, kind), name, share)

    def replay(self, error: BaseException | None, *, alone: bool) -> Replay:
        if obstacle := self._obstacle():
            return Replay(None, False, obstacle)
        again: set[Sighting] = set()
        flaw = None
        with self._rewound():
            self._recorder.begin_step(self._number)
            try:
                for args, kwargs in self._calls:
                    again.update(self._probe(self._recorder.call(*args, **kwargs))())
            except Exception as raised:
                if type(raised) is not type(error):
                    flaw = f"running it again raised {type(raised).__name__}"
            finally:
                step = self._recorder.end_step(error)
        return Replay(step, all(one in again for one, _ in self._alarming), flaw)

    def has_broken_weights(self) -> bool:
        return False

    def broken_weights(self, before: int | None) -> BrokenWeights | None:
        return None

    def scalars(self) -> dict[str, float]:
        return {}

    def release(self) -> dict[str, float] | None:
        scalars = {"checked": float(bool(self._probes)), **self.scalars()} if self._calls else None
        self.stop()
        return scalars

    def stop(self) -> None:
        self._calls, self._probes = [], []
