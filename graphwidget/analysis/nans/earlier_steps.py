"""Follows a bad parameter or carried state back to the step that made it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from graphwidget.analysis.nans.backtracking import Suspects
from graphwidget.analysis.nans.evidence import Evidence
from graphwidget.analysis.nans.harm import Harm, first_harm
from graphwidget.analysis.nans.wording import OUTSIDE_WEIGHT, update_of
from graphwidget.graph.draft import Kind
from graphwidget.runs.step import Step

if TYPE_CHECKING:
    from graphwidget.runs.run import Run


def follow_back(run: Run, harm: Harm) -> tuple[list[Harm], str]:
    """The stages from origin to harm, and for a parameter, words on when it broke."""
    stages = [harm]
    earlier = [number for number in run.step_numbers if number < harm.evidence.step.number]
    while True:
        evidence, origin = stages[0].evidence, stages[0].origin
        if origin.source < 0:
            return stages, ""
        if origin.cause.name == "input" and (update := _unplaced_update(evidence.step)):
            return stages, f" since {update} broke {OUTSIDE_WEIGHT}"
        if origin.source != origin.tensor or evidence.op(origin.tensor).operands:
            return stages, ", written into it during this step"
        if (update := _breaking_update(evidence, origin.tensor)) is not None:
            return stages, f" since {update}"
        if _is_outside_weight(evidence, origin.tensor) and (
            update := _unplaced_update(evidence.step)
        ):
            return stages, f" since {update}"
        if not earlier:
            first = min(run.store.scalars().get("checked", ()), default=evidence.step.number)
            began_here = first >= evidence.step.number  # and not with steps that were not recorded
            return stages, " from the start of the recording" if began_here else ""
        previous = run.step_at(earlier.pop())
        stage = _same_tensor(evidence, origin.tensor, previous)
        if stage is None:
            gap = evidence.step.number - previous.number > 1
            when = "in a step that was not recorded" if gap else "outside the recorded code"
            return stages, f", though it was finite at step {previous.number}, so it broke {when}"
        if stage.origin.source == stage.chain[-1].tensor and len(stages) > 1:
            stages[0] = stage  # it only lay there, so the steps between add nothing
        else:
            stages.insert(0, stage)


def _breaking_update(evidence: Evidence, tensor: int) -> str | None:
    """The guarded update that left this weight non-finite."""
    step = evidence.step
    number, names, location = step.facts.get("broken_weights", (None, (), None))
    node = evidence.node(tensor)
    broken = any(name in step.graph and step.graph.lookup.node(name) == node for name in names)
    return update_of(number, location) if broken else None


def _is_outside_weight(evidence: Evidence, tensor: int) -> bool:
    """The recorder has no name for one that is in no module of the model."""
    name = evidence.columns.names[evidence.node(tensor)]
    return evidence.kind(tensor) is Kind.PARAMETER and bool(re.fullmatch(r"parameter(_\d+)?", name))


def _unplaced_update(step: Step) -> str | None:
    """A guarded update that broke a weight such as a soft prompt or a learnt temperature."""
    number, names, location = step.facts.get("broken_weights", (None, (), None))
    return update_of(number, location) if OUTSIDE_WEIGHT in names else None


def _same_tensor(evidence: Evidence, tensor: int, previous: Step) -> Harm | None:
    columns = previous.graph.columns
    node = columns.index.get(evidence.columns.names[evidence.node(tensor)], -1)
    suspects = Suspects(Evidence(previous))
    carried = evidence.attrs(evidence.node(tensor)).get("carried_from")
    name = evidence.columns.names[evidence.node(tensor)]
    if previous.facts.get("replayed") and name.endswith(".earlier"):  # an accumulated gradient
        carried = name.removesuffix(".earlier")
    if isinstance(carried, str) and carried in previous.graph:
        found = [previous.graph.lookup.tensor(carried)]
    elif node >= 0 and columns.kind[node] in (Kind.PARAMETER, Kind.CONSTANT):
        found = [previous.roles.updates.get(node, int(columns.first_output[node]))]
    else:
        return None
    seeds = [("state", state) for state in suspects.states(found)]
    return first_harm(suspects, seeds) if seeds else None
