"""The sentence that explains a harm."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from graphwidget.analysis.nans.evidence import Bad, Evidence, State
from graphwidget.analysis.nans.harm import Harm
from graphwidget.analysis.nans.masks import masked_rows
from graphwidget.graph.draft import Kind
from graphwidget.graph.source import location_text
from graphwidget.ops import Family
from graphwidget.runs.step import Phase

OUTSIDE_WEIGHT = "a weight outside the model"  # what a guard calls one that has no name


class Phrase(NamedTuple):
    text: str
    node: str | None = None  # what it links to
    step: int | None = None


class Sentence(NamedTuple):
    phrases: tuple[Phrase, ...]

    @classmethod
    def of(cls, parts: Iterable[str | Phrase]) -> Sentence:
        return cls(tuple(Phrase(part) if isinstance(part, str) else part for part in parts if part))

    @property
    def text(self) -> str:
        return "".join(phrase.text for phrase in self.phrases)


def blamed_node(harm: Harm) -> int:
    origin = harm.origin
    return harm.evidence.node(origin.source if origin.source >= 0 else origin.tensor)


def location_of(evidence: Evidence, node: int) -> str | None:
    """For a backward op, the line of the forward op that it differentiates."""
    locations = evidence.columns.locations
    return locations[evidence.step.roles.forward_of.get(node, node)] or locations[node]


def bad_positions(harm: Harm) -> np.ndarray | None:
    """Where the origin's harmful values are, as a mask; None if its value was not kept."""
    evidence, origin = harm.evidence, harm.origin
    tensor = origin.tensor
    for state in harm.chain:  # a write through a view shows its place in the whole parameter
        if origin.source >= 0 and evidence.shape(tensor) != evidence.shape(origin.source):
            tensor = state.tensor
    inherited = [t for t in evidence.op(tensor).operands if t >= 0]
    masks = [
        evidence.positions(State(tensor, bad))
        for bad in Bad
        if bad is origin.bad or origin.given or not any(evidence.count(t, bad) for t in inherited)
    ]
    if any(mask is None for mask in masks):
        return None
    return np.asarray(np.logical_or.reduce([mask for mask in masks if mask is not None]))


def _link(evidence: Evidence, node: int) -> Phrase:
    name = evidence.columns.names[node]
    return Phrase(name, name, evidence.step.number)


def _listed(items: list[str], noun: str) -> str:
    more = f" and {len(items) - 3:,} more" if len(items) > 3 else ""
    return f"{noun}{'s' if len(items) > 1 else ''} {', '.join(items[:3])}{more}"


def update_of(step: int, location: str | None) -> str:
    by_hand = f" (by hand, {location_text(location)})" if location else ""
    return f"the update of step {step}{by_hand}"


def breakage(step: int, names: Sequence[str], location: str | None) -> str:
    first, *others = names
    more = f" and {len(others):,} more weight{'s' * (len(others) > 1)}" if others else ""
    return f"{update_of(step, location)} left a NaN or an infinity in {first}{more}."


def _earlier_breakage(harm: Harm, history: str) -> str:
    """An update that breaks some weights may leave others huge, and those may overflow first."""
    step = harm.evidence.step
    number, names, location = step.facts.get("broken_weights", (step.number, (), None))
    if number == step.number or update_of(number, location) in history:
        return ""
    return f" Before that, {breakage(number, names, location)}"


def _parameter(link: Phrase) -> list[str | Phrase]:
    """One outside the model is itself called `parameter`."""
    return ["a " if link.text == "parameter" else "parameter ", link]


def _beginning(harm: Harm, history: str) -> list[str | Phrase]:
    evidence, origin, node = harm.evidence, harm.origin, blamed_node(harm)
    link, action = _link(evidence, node), origin.cause.action
    if origin.cause.name == "input":
        positions, rows = bad_positions(harm), ""
        if positions is not None and positions.ndim:
            found = np.flatnonzero(positions.reshape(len(positions), -1).any(axis=1))
            rows = f" in {_listed([str(row) for row in found.tolist()], 'batch row')}"
            rows += " (if axis 0 is the batch)"
        detail = history if history.endswith(OUTSIDE_WEIGHT) else rows
        return ["" if link.text == "input" else "input ", link, f" {action}{detail}"]
    if origin.cause.name == "parameter":
        subject = _parameter(link) if evidence.columns.kind[node] == Kind.PARAMETER else [link]
        return [*subject, f" {action}{history}"]
    if origin.cause.name == "masked_row" and (rows_found := masked_rows(evidence, origin.tensor)):
        texts = [str(row[0]) if len(row) == 1 else str(list(row)) for row in rows_found]
        noun = "row" if evidence.op(origin.tensor).family is Family.EXTREME else "softmax row"
        action = f"got {_listed(texts, noun)} wholly masked"
    parts: list[str | Phrase] = [link, f" {action}"]
    forward = evidence.step.roles.forward_of.get(node)
    if forward is not None:
        parts += [" in the backward pass of ", _link(evidence, forward)]
    elif evidence.phase(node) == Phase.BACKWARD:
        parts.append(" in the backward pass")
    parts.append(_iteration(evidence, node))
    if location := location_of(evidence, node):
        parts.append(f" ({location_text(location)})")
    if origin.mask >= 0 and origin.cause.name != "masked_row":
        parts += [", with the infinity from ", _link(evidence, evidence.node(origin.mask))]
    return parts


def _iteration(evidence: Evidence, node: int) -> str:
    """Which pass of the nearest enclosing loop was recorded."""
    while (node := evidence.columns.bodies[evidence.columns.node_body[node]].owner) >= 0:
        if "iteration_shown" in (attrs := evidence.attrs(node)):
            return f" in iteration {attrs['iteration_shown']} of {attrs.get('iterations', '?')}"
    return ""


def _victim(harm: Harm) -> list[str | Phrase]:
    evidence, tensor = harm.evidence, harm.chain[-1].tensor
    roles, node = evidence.step.roles, evidence.node(tensor)
    if harm.victim == "loss":
        return ["the loss"]
    if harm.victim == "output":
        return ["the model's output"]
    if harm.victim == "read":
        readers = (evidence.columns.locations[n] for n in evidence.columns.users[tensor])
        if not evidence.columns.users[tensor]:
            line = evidence.columns.locations[node]
            return ["a number that the loop computed", f" ({location_text(line)})" if line else ""]
        line = next(filter(None, readers), None)
        return ["a number that Python read", f" ({location_text(line)})" if line else ""]
    if harm.victim == "error" and evidence.step.error:
        name = evidence.step.error.node or ""
        failed = evidence.columns.index.get(name)
        if failed is None or tensor not in evidence.columns.operands[failed]:
            return [f"a check that raised {type(evidence.step.error.exception).__name__}"]
        return [Phrase(name, name, evidence.step.number), ", which raised"]
    owners = roles.gradients if harm.victim == "gradient" else roles.updates
    on_chain = {state.tensor for state in harm.chain}
    owned = [owner for owner, found in owners.items() if found == tensor]
    owned += [owner for owner, found in owners.items() if found in on_chain]
    if harm.victim == "gradient":
        return ["the gradient of ", _link(evidence, owned[0])] if owned else ["a gradient"]
    return _parameter(_link(evidence, owned[0] if owned else node))


def sentence_of(*stages: Harm, history: str = "") -> Sentence:
    """Stages run from the step where it began to the step where it did harm."""
    first, last = stages[0], stages[-1]
    parts = _beginning(first, history)
    if (
        last.victim == "parameter"
        and len(last.chain) < 3
        and first.origin.cause.name == "parameter"
    ):
        return Sentence.of([*parts, "."])
    parts.append("; it ")
    links = [(stage.evidence, state) for stage in stages for state in stage.chain]
    turned = next(((found, state) for found, state in links if state.bad is Bad.NAN), None)
    if turned and first.origin.bad is not Bad.NAN:
        parts += ["became NaN in ", _link(turned[0], turned[0].node(turned[1].tensor)), " and "]
    elif last.victim == "gradient" and first.evidence.phase(blamed_node(first)) == Phase.FORWARD:
        parts.append("left the loss finite, but the backward pass read it, and it ")
    parts += ["reached ", *_victim(last)]
    if any(stage.evidence.op(stage.origin.tensor).meaning.collective for stage in stages[1:]):
        parts.append(" through an exchange between processes")
    later = (
        f" at step {last.evidence.step.number}"
        if last.evidence.step.number != first.evidence.step.number
        else ""
    )
    return Sentence.of([*parts, f"{later}.", _earlier_breakage(last, history)])
