"""What the checks read of a run: the scalars of all steps, and a sample of whole steps."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from graphwidget.analysis.training.check import LONGEST_TURN, CannotLook, Finding
from graphwidget.analysis.training.curves import Scalars, scalars_of
from graphwidget.analysis.training.flow import Flow
from graphwidget.analysis.training.wording import Subject, subject_of
from graphwidget.runs.step import FLOAT_STATS
from graphwidget.runs.store import Store
from graphwidget.runs.training_facts import BEHAVIOUR, UPDATES, WeightState

# Steps that are read whole. They lie together, since a store reads neighbours at little cost.
_FIRST, _LAST, _BEHAVIOURS = 6, 6, 12
_CHANGES = 8  # of a loop's behaviour, beyond which it has no lasting one
_UPDATING = 4  # at each end, for a loop that accumulates
CONCLUSIVE = 5  # recorded steps or updates, which are enough for every check


@dataclass
class Weight:
    """One weight over the sampled steps."""

    name: str
    last: Flow  # in which it was listed
    state: WeightState = field(default=WeightState(0))  # of all steps together
    trainable: bool = True  # in every step
    read: Flow | None = None  # the last step in which an op of the forward pass read it
    gradients: list[tuple[Flow, int]] = field(default_factory=list)
    learns: bool = False  # some gradient was not all zeros
    updates: list[tuple[Flow, float, float]] = field(default_factory=list)  # rate, share changed
    written: bool = False  # some step changed it
    values: set[bytes] = field(default_factory=set)  # its statistics, as each step found it

    @property
    def moves(self) -> bool:
        return self.written or len(self.values) > 1

    @property
    def held(self) -> bool:
        return WeightState.HELD in self.state

    @property
    def stray(self) -> bool:
        """An optimizer holds it, but nothing uses it: as a rule, the model has replaced it."""
        return self.held and not (WeightState.IN_MODEL in self.state or self.read or self.learns)


class History:
    before: Flow | None = None  # of an ending, the last step with an update that it leaves out
    whole = True  # it begins where the run does

    def __init__(self, store: Store, rank: int = 0, peers: Sequence[History] = ()) -> None:
        self.store, self.rank = store, rank
        self.peers = peers  # every process of the run, this one too, if it has several
        self.numbers = list(store.numbers())
        self._flows: dict[int, Flow] = {}

    @cached_property
    def scalars(self) -> Scalars:
        return scalars_of(self.store)

    def series(self, name: str) -> dict[int, float]:
        return self.scalars.get(name, {})

    def flow(self, number: int) -> Flow:
        if number not in self._flows:
            self._flows[number] = Flow(self.store.step(number))
        return self._flows[number]

    @property
    def trains(self) -> bool:
        return any(map(self.series, ("loss", "gradient_norm", UPDATES)))

    def require_facts(self, edition: int = 0) -> None:
        # A resumed run may have begun under an older recorder.
        older = edition and any(flow.facts.edition < edition for flow in self.trained[:1])
        if older or not self.series(BEHAVIOUR):
            raise CannotLook("the run was recorded without the facts that they need")

    def require_updates(self, count: int) -> None:
        """A loop that plainly never updates is for `no_update` to report."""
        if len(self.updating) < count and (
            self.updating or len(self.trained) < 3 or any(w.moves for w in self.weights.values())
        ):
            raise CannotLook(f"too few updates were recorded; {CONCLUSIVE} are enough")

    @cached_property
    def sound_numbers(self) -> list[int]:
        """The recorded steps, less those at the end whose loss is not finite."""
        losses, numbers = self.series("loss"), list(self.numbers)
        while numbers and not math.isfinite(losses.get(numbers[-1], 0)):
            numbers.pop()
        return numbers

    @cached_property
    def updating(self) -> list[int]:
        """The recorded steps with an update."""
        updates = self.series(UPDATES)
        return [number for number in self.sound_numbers if updates.get(number)]

    @cached_property
    def kinds(self) -> list[Flow]:
        """The first step of each kind. In a run with very many, the early and the rare kinds."""
        behaviours = self.series(BEHAVIOUR)
        steps: dict[float, list[int]] = {}
        for number in self.sound_numbers:
            steps.setdefault(behaviours.get(number, 0), []).append(number)
        firsts = [numbers[0] for numbers in steps.values()]
        if len(firsts) > _BEHAVIOURS:
            spread = np.linspace(_BEHAVIOURS // 2, len(firsts) - 1, _BEHAVIOURS // 2).astype(int)
            firsts = firsts[: _BEHAVIOURS // 2] + [firsts[at] for at in spread.tolist()]
        return list(map(self.flow, firsts))

    @cached_property
    def sample(self) -> list[Flow]:
        numbers, updating = self.sound_numbers, self.updating
        chosen = {*numbers[:_FIRST], *numbers[-_LAST:], *(flow.number for flow in self.kinds)}
        return list(
            map(self.flow, sorted({*chosen, *updating[:_UPDATING], *updating[-_UPDATING:]}))
        )

    @cached_property
    def trained(self) -> list[Flow]:
        """The sampled steps with a backward pass."""
        return [flow for flow in self.sample if flow.step.roles.losses or flow.step.roles.gradients]

    @cached_property
    def forward_passes(self) -> list[Flow]:
        """A trained step for each different way to the loss, as far as the sample has them."""
        ways = {
            (int(flow.forward.sum()), len(flow.step.roles.gradients)): flow
            for flow in self.trained[::-1]
        }
        return sorted(ways.values(), key=lambda flow: flow.number)[:_UPDATING]

    @cached_property
    def _listed(self) -> dict[str, Weight]:
        self.require_facts()
        weights: dict[str, Weight] = {}
        values = [_add_step(weights, flow) for flow in self.sample]
        end = max(len(values) // 4, 1)
        lasting = set().union(*values[:end]) & set().union(*values[end:][-end:])
        # Layers outside the model are named in the order in which they run, which may vary.
        for weight in weights.values():
            if WeightState.IN_MODEL not in weight.state and (own := weight.values & lasting):
                weight.values = {min(own)}
        return weights

    @cached_property
    def weights(self) -> dict[str, Weight]:
        return {name: weight for name, weight in self._listed.items() if not weight.stray}

    def foreign_weights(self, flow: Flow) -> int:
        """How many the step's optimizers hold that nothing uses."""
        listed = filter(None, map(self._listed.get, flow.facts.weights))
        return flow.facts.foreign_weights + sum(weight.stray for weight in listed)

    @cached_property
    def endings(self) -> list[History]:
        """The steps from each point on at which the loop changed for good; the longest first."""
        behaviours, numbers = self.series(BEHAVIOUR), self.sound_numbers
        last = {behaviours.get(number): index for index, number in enumerate(numbers)}
        starts, reached = [], 0
        for index, number in enumerate(numbers[: max(len(numbers) - CONCLUSIVE + 1, 0)]):
            if index > reached:
                starts.append(number)
            reached = max(reached, last[behaviours.get(number)])
        # Where every step is of a new kind, as with routed experts, that is no change.
        return [_Ending(self, start) for start in starts] if len(starts) <= _CHANGES else []

    def at_any_time(self, find: Callable[[History], Iterable[Finding]]) -> Iterator[Finding]:
        """For a check on what never happens, from which a good start would hide a fault."""
        told: set[str] = set()
        for one in find(self):
            told.update(one.weights)
            yield one
        for ending in self.endings:
            for one in find(ending):
                if told.isdisjoint(one.weights):
                    told.update(one.weights)
                    sentence = one.sentence[0].lower() + one.sentence[1:]
                    yield replace(
                        one,
                        sentence=f"From step {ending.numbers[0]} on, {sentence}",
                        patience=max(one.patience, LONGEST_TURN),
                    )

    @property
    def has_optimizer(self) -> bool:
        return any(weight.held for weight in self.weights.values()) or any(
            map(self.foreign_weights, self.sample)
        )

    def subject(self, weights: Iterable[Weight]) -> Subject:
        return subject_of([weight.name for weight in weights], self.weights)


class _Ending(History):
    whole = False

    def __init__(self, history: History, start: int) -> None:
        super().__init__(history.store, history.rank)
        self.numbers = [number for number in history.numbers if number >= start]
        self.scalars = {
            name: {number: value for number, value in series.items() if number >= start}
            for name, series in history.scalars.items()
        }
        self._flows = history._flows
        earlier = [number for number in history.updating if number < start]
        self.before = history.flow(earlier[-1]) if earlier else None


def _add_step(weights: dict[str, Weight], flow: Flow) -> set[bytes]:
    """Gives the weights' statistics."""
    seen = set()
    facts, columns, step = flow.facts, flow.columns, flow.step
    with np.errstate(over="ignore"):
        values = np.stack([step.stats[name] for name in FLOAT_STATS], axis=1).astype(np.float32)
    tensors, readers = columns.data_edges
    read = np.zeros(columns.tensor_count, bool)
    read[tensors[flow.forward[readers]]] = True
    for name, bits, rate, changed in zip(
        facts.weights, facts.states, facts.rates, facts.changed, strict=True
    ):
        weight, state = weights.setdefault(name, Weight(name, flow)), WeightState(bits)
        weight.last, weight.state = flow, weight.state | state
        weight.trainable &= WeightState.TRAINABLE in state
        weight.written |= changed != 0
        if state & (WeightState.HELD | WeightState.APPLIED):
            weight.updates.append((flow, rate, changed))
        if (node := columns.index.get(name)) is None:
            continue
        tensor = int(columns.first_output[node])
        weight.values.add(value := values[tensor].tobytes())
        seen.add(value)
        if read[tensor]:
            weight.read = flow
        if (gradient := step.roles.gradients.get(node)) is not None:
            weight.gradients.append((flow, gradient))
            weight.learns |= flow.zero_share[gradient] != 1
        weight.learns |= WeightState.APPLIED in state
    return seen
