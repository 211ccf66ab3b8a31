"""What `record` asks of a framework's recorder, and what it offers in return."""

from __future__ import annotations

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from graphwidget.runs.note import Note
from graphwidget.runs.step import Step


@dataclass
class Plan:
    keep: tuple[str, ...] = ()  # patterns whose values are copied; "" is everything
    max_bytes: int = 2**30  # for one step's values; what does not fit is EVICTED
    # Also keep the inputs and outputs of ops at which a non-finite value appears or changes kind,
    # and of ops where one vanishes.
    keep_suspects: bool = False
    keep_parameters: tuple[str, ...] = ()  # patterns within which only parameters are copied
    keep_batch: bool = False  # have the model's arguments ready, also outside training
    abs_mean: bool = False  # a watch needs this statistic, which costs another pass
    # Set when a watch is on. Called just before an optimizer changes weights, with the step so
    # far. It may raise, and the weights then stay as they are.
    before_update: Callable[[Step], None] | None = None


class Recorder(Protocol):
    notes: list[Note]  # the provider, a path that changed
    process_rank: int

    def stop(self) -> None:
        """Removes every hook. Safe at any time, and more than once."""

    def begin_step(self, number: int) -> None:
        """Starts observing. Outside a step, the source runs at full speed."""

    def end_step(self, error: BaseException | None = None) -> Step | None:
        """What ran since `begin_step`, or None if nothing did."""

    def call(self, *args: Any, **kwargs: Any) -> Any:
        """Runs the source and returns its result."""


NUMBER = "number"  # a victim: one that a training step computed beside its loss, and did not use
STATE = "state"  # a victim: a buffer, which only later steps read


class Alarm(NamedTuple):
    """A NaN or an infinity that a guard saw. Only a replay tells whether it does harm."""

    victim: str  # loss, output, gradient, NUMBER or STATE; or spike, for a jump in a curve
    name: str
    due: bool = True  # False if it may well be harmless, as a gradient that no optimizer was given
    lasting: bool = False  # weights hold it too, so every later step will show it


class Replay(NamedTuple):
    step: Step | None  # None if it could not be run again
    reproduced: bool  # what raised the alarm was there again
    flaw: str | None = None  # why it could not be run again, or not exactly
    notes: tuple[Note, ...] = ()


class BrokenWeights(NamedTuple):
    step: int  # whose update left them non-finite
    names: tuple[str, ...]
    location: str | None  # of the write, if the loop made it and no optimizer


class Guard(Protocol):
    """Watches the steps between recorded ones for NaNs and infinities, at full speed."""

    optimizer_seen: bool
    notes: list[Note]

    @property
    def optimizers(self) -> Collection[Any]:
        """Those that it has seen, and that are still alive."""

    @property
    def can_replay_together(self) -> bool:
        """Whether a replay would make the same collective calls as the step did."""

    def begin_step(self, number: int) -> None: ...

    def call(self, run: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls `run`, which runs the source."""

    def paused(self) -> AbstractContextManager[None]:
        """What runs inside is no part of the step."""

    def end_step(self) -> None:
        """Stops looking. The step can be replayed until `release`."""

    def alarm(self) -> Alarm | None:
        """The worst that the step has shown since this was last asked."""

    def tolerate(self) -> None:
        """The last alarm was for nothing, as for a mask's -inf. Its like raises no more."""

    def replay(self, error: BaseException | None, *, alone: bool) -> Replay:
        """Records the step so far by running it again. `alone`: other ranks do not join in."""

    def broken_weights(self, before: int | None) -> BrokenWeights | None:
        """What an update before that step broke, or any update if None. It is told once."""

    def has_broken_weights(self) -> bool:
        """Whether that has something to tell."""

    def scalars(self) -> dict[str, float]:
        """The points of the curves, for the step so far."""

    def release(self) -> dict[str, float] | None:
        """Forgets the step, and gives its scalars. None if nothing ran."""

    def stop(self) -> None:
        """As `Recorder.stop`."""
