"""What became of every non-finite value in a step, harmful or not."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphwidget.analysis.nans.backtracking import Backtrack, Suspects
from graphwidget.analysis.nans.evidence import Bad, Evidence, Producer, State
from graphwidget.analysis.nans.harm import Harm, exposed, gradients_withheld, loss_is_scaled
from graphwidget.analysis.nans.inheritance import read_operands
from graphwidget.analysis.nans.origins import Origin, Standing
from graphwidget.graph.adjacency import Ints
from graphwidget.graph.draft import Kind
from graphwidget.ops import SELECTING, Family, Trait
from graphwidget.runs.statistics import HUGE, peak
from graphwidget.runs.step import Phase, Step

DELIBERATE = "deliberate infinity"
UNINITIALISED = "uninitialised memory"
SKIPPED = "step skipped by GradScaler"
NOT_APPLIED = "gradient not applied"
DISCARDED = "discarded"
KEPT = "kept in state"


class Outcome(NamedTuple):
    tensor: int
    origin: int  # the tensor where it began
    reason: str
    detail: str


@dataclass
class Survey:
    ignored: list[Outcome] = field(default_factory=list)
    warnings: list[Outcome] = field(default_factory=list)
    inheriting: set[int] = field(default_factory=set)  # tensors that a harmful value reached


def _everything(suspects: Suspects) -> Backtrack:
    return Backtrack(suspects, suspects.ordered_states)


def overflowed_tensors(step: Step) -> list[int]:
    """The tensors whose true peak is unknown, as it was past their own dtype's range."""
    if not ((step.stats["pos_inf_count"] > 0) | (step.stats["neg_inf_count"] > 0)).any():
        return []
    return [
        state.tensor
        for state, origin in _everything(Suspects(Evidence(step))).origins.items()
        if origin.cause.name == "overflow" and origin.standing is Standing.FAULT
        if state.bad is not Bad.NAN and step.stats["nan_count"][state.tensor] >= 0
    ]


def norms_at_risk(step: Step) -> Ints:
    """The fused norms whose input is so large that its variance may overflow."""
    columns = step.graph.columns
    norms = columns.meanings.among(Family.NORMALISE) & (columns.operands.counts() > 0)
    nodes = np.flatnonzero(norms & (np.diff(columns.output_offsets) > 1))
    inputs = columns.operands.values[columns.operands.offsets[nodes]]
    return nodes[peak(step.stats[inputs]) > HUGE]


def collapsed_norms(step: Step) -> list[int]:
    """Fused norms whose variance overflowed inside the kernel, so that 1/std came out as 0."""
    columns, nodes = step.graph.columns, norms_at_risk(step)
    # ONNX Runtime's fused norms and ATen's give the result, the mean and 1/std, in that order.
    scales = np.minimum(columns.output_offsets[nodes] + 2, columns.output_offsets[nodes + 1] - 1)
    found: list[int] = columns.first_output[nodes[step.stats["zero_count"][scales] > 0]].tolist()
    return found


def survey(step: Step, harm: Harm | None, optimizer_seen: bool) -> Survey:
    suspects = Suspects(Evidence(step)) if harm is None else harm.suspects
    evidence, trace = suspects.evidence, _everything(suspects)
    readers: dict[State, list[State]] = {}
    for state, feeds in trace.feeds.items():
        for operand in feeds:
            readers.setdefault(operand, []).append(state)
    outcomes = Survey(ignored=_deliberate(trace, harm))
    upstream: set[State] = set()
    if harm:
        own = [harm.chain[0], *suspects.states([harm.origin.tensor])]
        upstream = set(_reach(trace.feeds, own))
        outcomes.inheriting = {state.tensor for state in harm.chain} | {
            state.tensor
            for state in _reach(readers, own)
            if state in trace.origins and trace.origins[state].standing <= Standing.FILLER
        }
    others = {
        state: origin
        for state, origin in trace.started.items()
        if origin.standing <= Standing.FILLER and state.tensor not in outcomes.inheriting
        if not evidence.is_state(state.tensor)  # that was listed at the step that made it
        if not (_just_a_number(evidence, origin) and state in readers)
        # What goes wrong in a pass after the harm says nothing.
        if harm is None or _phase(evidence, origin) <= _phase(evidence, harm.origin)
    }
    reaching = cache(lambda: Backtrack(suspects, suspects.states(chain(*exposed(step).values()))))
    withheld = gradients_withheld(evidence, optimizer_seen)
    for state, origin in others.items():
        if origin.uninitialised:
            if reader := _decided_by(evidence, _reach(readers, [state])):
                outcome = f"{reader} reads it, so its result is arbitrary"
                outcomes.warnings.append(_outcome(origin, "uninitialised memory was read", outcome))
            elif evidence.measured(state.tensor):
                outcomes.ignored.append(_outcome(origin, UNINITIALISED, "it was never used"))
        elif withheld and (_phase(evidence, origin) > Phase.FORWARD or state in reaching().started):
            if harm is None:
                _note_withheld(evidence, origin, outcomes)
        elif harm and state in reaching().started:
            if state not in upstream:
                outcomes.warnings.append(_outcome(origin, "another origin", "it does harm too"))
        else:
            _note_vanished(evidence, origin, _reach(readers, [state]), outcomes)
    outcomes.warnings += _spoiled_buffers(evidence) if harm else _spoiled_earlier(evidence)
    for tensor in collapsed_norms(step):
        detail = "its variance overflowed inside the kernel, so its result is finite but wrong"
        outcomes.warnings.append(Outcome(tensor, tensor, "absorbed overflow", detail))
    return outcomes


def _spoiled_buffers(evidence: Evidence) -> list[Outcome]:
    """No skipped update mends a running statistic, and only eval mode reads it."""
    first, detail = (
        evidence.columns.first_output,
        "is no longer finite, and stays so until it is reset",
    )
    return [
        Outcome(int(first[node]), int(first[node]), KEPT, detail)
        for node, new in evidence.step.roles.updates.items()
        if evidence.columns.meanings[node].operation == "buffer"
        if evidence.count(new) > evidence.count(int(first[node]))
    ]


def _spoiled_earlier(evidence: Evidence) -> list[Outcome]:
    """Optimizer state and running statistics that broke before this step, perhaps unrecorded."""
    first, detail = evidence.columns.first_output, "is not finite, and stays so until it is reset"
    return [
        Outcome(old, old, KEPT, detail)
        for node, new in evidence.step.roles.updates.items()
        if evidence.is_state(old := int(first[node]))
        and evidence.count(old)
        and evidence.count(new)
        if evidence.columns.kind[node] != Kind.PARAMETER
        if evidence.phase(node) == Phase.OPTIMIZER or evidence.op(new).family is Family.NORMALISE
    ]


def _deliberate(trace: Backtrack, harm: Harm | None) -> list[Outcome]:
    evidence, blamed = trace.evidence, -1 if harm is None else harm.origin.tensor
    return [
        Outcome(tensor, origin.tensor, DELIBERATE, f"{evidence.count(tensor, bad):,} × {bad.text}")
        for (tensor, bad), origin in trace.origins.items()
        if origin.standing > Standing.FILLER and evidence.measured(tensor)
        if blamed not in (origin.tensor, tensor)
        if not (_just_a_number(evidence, origin) and evidence.columns.users[tensor])
    ]


def _outcome(origin: Origin, reason: str, outcome: str) -> Outcome:
    return Outcome(origin.tensor, origin.tensor, reason, f"{origin.cause.action}; {outcome}")


def _reach(neighbours: dict[State, list[State]], starts: list[State]) -> list[State]:
    queue, seen = list(dict.fromkeys(starts)), set(starts)
    for state in queue:
        for other in neighbours.get(state, ()):
            if other not in seen:
                seen.add(other)
                queue.append(other)
    return queue


def _phase(evidence: Evidence, origin: Origin) -> Phase:
    return evidence.phase(evidence.node(origin.tensor))


def _just_a_number(evidence: Evidence, origin: Origin) -> bool:
    return origin.given and origin.source < 0 and evidence.size(origin.tensor) == 1


def _note_withheld(evidence: Evidence, origin: Origin, outcomes: Survey) -> None:
    checked = evidence.columns.meanings.doing("unscale_gradients").any()
    scaler = (evidence.step.roles.update_skipped and checked) or loss_is_scaled(evidence)
    reason = SKIPPED if scaler else NOT_APPLIED
    outcomes.ignored.append(_outcome(origin, reason, "no optimizer applied it in this step"))
    if scaler and origin.cause.name != "overflow" and not origin.given:
        outcome = "a smaller loss scale will not cure that, so steps will go on being skipped"
        outcomes.warnings.append(_outcome(origin, "skipped without an overflow", outcome))


def _decided_by(evidence: Evidence, spread: list[State]) -> str | None:
    """The first op that makes integers or truth values of these non-finite values."""
    columns = evidence.columns
    for tensor in sorted({state.tensor for state in spread if evidence.measured(state.tensor)}):
        for reader in columns.users[tensor]:
            result = int(columns.first_output[reader])
            if result < 0 or evidence.inexact(result):
                continue
            op = evidence.op(result)
            if tensor in [op.operands[position] for position in read_operands(evidence, op)]:
                return columns.names[reader]
    return None


def _loses_nothing(op: Producer) -> bool:
    """Whether an overflow that ends at this op gives the result that the true value would."""
    return op.family in SELECTING or op.meaning.has(Trait.SATURATES)


def _kept_in(evidence: Evidence, holders: set[int]) -> str | None:
    if holders & {*evidence.step.roles.updates.values()}:
        return "a buffer or in optimizer state, which later steps read"
    lasting = (t for t in holders if evidence.size(t) > 1 and _outlives_the_step(evidence, t))
    kept = any(_is_of_a_weight(evidence, t) for t in lasting)
    return "a weight's average or state" if kept else None


def _is_of_a_weight(evidence: Evidence, tensor: int) -> bool:
    """A score for each class has a bias's shape too, but is not made of it or of its gradient."""
    shape, queue, seen = evidence.shape(tensor), [tensor], {tensor}
    columns, roles = evidence.columns, evidence.step.roles
    if len(shape or ()) > 1:
        firsts = columns.first_output[columns.kind == Kind.PARAMETER].tolist()
        return shape in map(evidence.shape, firsts)
    weights = {*roles.updates.values(), *roles.gradients.values()}
    for current in queue:
        if evidence.kind(current) is Kind.PARAMETER or current in weights:
            return True
        operands = {t for t in evidence.op(current).operands if t >= 0} - seen
        seen |= operands
        queue += [t for t in operands if evidence.shape(t) == shape]
    return False


def _outlives_the_step(evidence: Evidence, tensor: int) -> bool:
    """Whether it is the last that the step wrote into a tensor from before the step."""
    columns = evidence.columns
    later = (int(columns.first_output[reader]) for reader in columns.users[tensor])
    if _overwritten_by(evidence, tensor) is None or any(
        result >= 0 and _overwritten_by(evidence, result) == tensor for result in later
    ):
        return False
    while tensor >= 0 and (earlier := _overwritten_by(evidence, tensor)) is not None:
        tensor = earlier
    return tensor < 0 or evidence.kind(tensor) is Kind.INPUT


def _overwritten_by(evidence: Evidence, tensor: int) -> int | None:
    """What it took the place of: -1 if the step had not seen that, and None if it is new."""
    op, columns = evidence.op(tensor), evidence.columns
    if not op.meaning.has(Trait.IN_PLACE):
        return None
    if op.operation == "assign":
        return next((int(columns.first_output[node]) for node in columns.controls[op.node]), -1)
    return op.operands[0] if op.operands and op.operands[0] < tensor else None


def _note_vanished(
    evidence: Evidence, origin: Origin, spread: list[State], outcomes: Survey
) -> None:
    columns, holders = evidence.columns, {state.tensor for state in spread}
    if origin.source < 0 and not origin.given and (place := _kept_in(evidence, holders)):
        outcomes.warnings.append(_outcome(origin, KEPT, f"it stays in {place}"))
        return
    outcome = "it reaches no result"
    for tensor in sorted(holders):
        for reader in columns.users[tensor]:
            result = int(columns.first_output[reader])
            if result < 0 or holders.intersection(columns.outputs(reader)):
                continue
            op, name = evidence.op(result), columns.names[reader]
            decides = op.family in (Family.DECIDE, Family.QUANTISE) and not evidence.inexact(result)
            read = tensor in [op.operands[position] for position in read_operands(evidence, op)]
            if not read or not (decides or evidence.inexact(result)):
                continue
            outcome = f"{name} drops it"
            if decides and origin.standing is Standing.FAULT:
                outcome = f"{name} turns it into integers that mean nothing"
                outcomes.warnings.append(_outcome(origin, "absorbed into integers", outcome))
                return
            if origin.cause.name == "overflow" and not _loses_nothing(op):
                outcome = f"{name} makes it finite again, but the result may be wrong"
                outcomes.warnings.append(_outcome(origin, "absorbed overflow", outcome))
                return
    outcomes.ignored.append(_outcome(origin, DISCARDED, outcome))
