"""Whether a non-finite value reached something that matters in a step.

Gradients count as applied unless a `GradScaler` withholds them, the run uses an optimizer and this
step did not call it, or the loop tests them in Python and clears them unused.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from graphwidget.analysis.nans.backtracking import Backtrack, Suspects
from graphwidget.analysis.nans.evidence import Bad, Evidence, State
from graphwidget.analysis.nans.origins import Origin, Standing, gone_wrong
from graphwidget.graph.draft import Kind
from graphwidget.graph.hierarchy import ROOT
from graphwidget.ops import CARRYING, Family
from graphwidget.runs.statistics import non_finite
from graphwidget.runs.step import Phase, Step
from graphwidget.runs.training_facts import CALLS

_ROUNDING = ("round", "floor", "ceil", "sign")
_UNDERFLOWING = (Family.EXP, Family.SOFTMAX)
_CHECK_WINDOW = 200  # nodes; printing a tensor into an error's message runs ops too


@dataclass(frozen=True)
class Harm:
    suspects: Suspects
    origin: Origin
    chain: list[State]  # from the origin to what it reached
    victim: str  # output, loss, error, gradient, parameter, or read (by Python)
    guessed: bool = False  # statistics alone left a choice of paths

    @property
    def evidence(self) -> Evidence:
        return self.suspects.evidence


def _bad(step: Step, tensors: list[int]) -> list[int]:
    bad = non_finite(step.stats[tensors]) > 0
    return [tensors[index] for index in np.flatnonzero(bad).tolist()]


def results_of(step: Step) -> list[int]:
    """The model's outputs; where none was recorded, the last tensors that were."""
    columns, measured = step.graph.columns, step.stats["nan_count"] >= 0
    outputs = step.roles.outputs or columns.graph_outputs
    if step.roles.losses or step.error or measured[outputs].any():
        return list(outputs)
    tensors, readers = columns.data_edges
    recorded = np.bincount(columns.tensor_node[measured], minlength=len(columns)) > 0
    feeding = np.zeros(len(columns), dtype=bool)
    queue = np.unique(columns.tensor_node[tensors[recorded[readers]]]).tolist()
    feeding[queue] = True
    for node in queue:
        for earlier in columns.predecessors[node]:
            if not feeding[earlier]:
                feeding[earlier] = True
                queue.append(earlier)
    last = (~feeding & (columns.kind == Kind.OP))[columns.tensor_node]
    found: list[int] = np.flatnonzero(measured & last).tolist()
    return found


def _losses(step: Step) -> list[int]:
    """Without a backward pass, a loss is known by the op that made it."""
    if step.roles.losses:
        return step.roles.losses
    columns = step.graph.columns
    scalars = np.flatnonzero(columns.tensor_elements == 1).tolist()
    if not (bad := _bad(step, scalars)):
        return []
    evidence, after = Evidence(step), max(step.roles.outputs, default=len(step.stats))
    if any(evidence.op(tensor).family is Family.LOSS for tensor in scalars):
        after = len(step.stats)  # beside a loss op, a mean is only a metric
    return [
        tensor
        for tensor in bad
        if all(columns.meanings[reader].operation == "item" for reader in columns.users[tensor])
        and (
            evidence.op(tensor).family is Family.LOSS
            or (tensor > after and evidence.op(tensor).operation == "mean")
        )
    ]


def _raised_over(step: Step, failed: str | None) -> list[int]:
    """The failing op's operands, and the tensors tested by a check that ran just before it."""
    evidence = Evidence(step)
    columns = evidence.columns
    queue = columns.operands[columns.index[failed]] if failed in columns.index else []
    for node in reversed(range(len(columns))):
        if columns.meanings[node].operation == "item":
            queue += columns.operands[node]
            break
        if len(columns) - node > _CHECK_WINDOW:
            break
    seen = set(queue)
    for tensor in queue:
        if tensor >= 0 and evidence.dtype(tensor) == "bool":
            fresh = set(evidence.op(tensor).operands) - seen
            seen |= fresh
            queue += sorted(fresh)
    return [tensor for tensor in queue if tensor >= 0]


def _read_by_python(step: Step) -> list[int]:
    """Single numbers that Python read or tested. It may test gradients, to skip their update."""
    columns = step.graph.columns
    reads = columns.meanings.doing("item") & (step.phases == Phase.FORWARD)
    if not (bad := _bad(step, np.flatnonzero(columns.tensor_elements == 1).tolist())):
        return []
    queue = [tensor for node in np.flatnonzero(reads).tolist() for tensor in columns.operands[node]]
    queue += [tensor for tensor in bad if _is_for_python(step, tensor)]
    seen = set(queue)
    for tensor in queue:
        if columns.tensor_type(tensor).dtype == "bool":
            fresh = set(columns.operands[columns.tensor_node[tensor]]) - seen
            seen |= fresh
            queue += sorted(fresh)
    forward = (step.phases == Phase.FORWARD)[columns.tensor_node]
    return [t for t in queue if t >= 0 and columns.tensor_elements[t] == 1 and forward[t]]


def _is_for_python(step: Step, tensor: int) -> bool:
    """Whether the loop ends a computation with it. `print`, `tolist` and `numpy` run no op."""
    columns = step.graph.columns
    node = int(columns.tensor_node[tensor])
    in_loop = CALLS in step.facts and columns.hierarchy.node_scope[node] == ROOT
    return bool(
        in_loop
        and columns.kind[node] == Kind.OP
        and tensor == columns.first_output[node]
        and (not columns.users[tensor] or _ends_in_a_list(step, tensor))
    )


def _ends_in_a_list(step: Step, tensor: int) -> bool:
    """Whether its one use is to be stacked with other numbers, which Python gets all at once."""
    columns, allowed = step.graph.columns, {"stack"}
    while len(users := set(columns.users[tensor])) == 1:
        if columns.meanings[user := users.pop()].operation not in allowed:
            return False
        tensor, allowed = int(columns.first_output[user]), {"cast", "detach", "identity"}
    return not users


def exposed(step: Step) -> dict[str, list[int]]:
    """The non-finite tensors among those that matter. Quick, and empty, on a clean step."""
    roles, columns = step.roles, step.graph.columns
    updates = [new for node, new in roles.updates.items() if columns.kind[node] == Kind.PARAMETER]
    groups = {
        "loss": _losses(step),
        "output": results_of(step),
        "gradient": roles.applied or list(roles.gradients.values()),
        "parameter": updates + columns.first_output[list(roles.gradients)].tolist(),
    }
    groups["read"] = [t for t in _read_by_python(step) if t not in roles.losses]
    if step.error:
        groups["error"] = _raised_over(step, step.error.node)
    return {victim: bad for victim, group in groups.items() if (bad := _bad(step, group))}


def loss_is_scaled(evidence: Evidence) -> bool:
    """Whether backward began from a loss times a tensor holding a power of two: a GradScaler."""
    for loss in evidence.step.roles.losses:
        op = evidence.op(loss)
        if op.operation == "mul" and len(op.operands) == 2 and evidence.size(op.operands[1]) == 1:
            scale = evidence.stat(op.operands[1], "max")
            if scale > 1 and math.frexp(scale)[0] == 0.5:
                return True
    return False


def gradients_withheld(evidence: Evidence, optimizer_seen: bool) -> bool:
    """Whether this step's gradients were skipped, or are still waiting for an optimizer."""
    roles = evidence.step.roles
    if roles.update_skipped or roles.applied:
        return roles.update_skipped
    return optimizer_seen or loss_is_scaled(evidence)


def find_harm(step: Step, optimizer_seen: bool = False) -> Harm | None:
    """`optimizer_seen`: another step ran one, so a step without it applies no gradient."""
    if not (groups := exposed(step.as_read())):
        return None
    evidence = Evidence(step)
    suspects = Suspects(evidence)
    if gradients_withheld(evidence, optimizer_seen):
        groups.pop("gradient", None)
        if "loss" in groups and loss_is_scaled(evidence):  # scaling may overflow; the loss may not
            groups["loss"] = _bad(step, [evidence.op(t).operands[0] for t in groups["loss"]])
    for victims in (("loss", "output", "error"), ("gradient",), ("parameter",), ("read",)):
        seeds = [(v, state) for v in victims for state in suspects.states(groups.get(v, ()))]
        if seeds and (harm := first_harm(suspects, seeds)):
            return harm
    return None


def first_harm(suspects: Suspects, seeds: list[tuple[str, State]]) -> Harm | None:
    states = [state for _, state in seeds]
    trace = Backtrack(suspects, states)
    if not all(state in trace.origins for state in states):
        trace = Backtrack(suspects, states, exact=False)
    harms = [harm for victim, state in seeds if (harm := _judge(trace, victim, state))]
    return min(harms, key=lambda harm: trace.rank(harm.origin), default=None)


def _judge(trace: Backtrack, victim: str, state: State) -> Harm | None:
    evidence = trace.evidence
    if (origin := trace.origins.get(state)) is None:
        return None
    chain = trace.chain(state)
    if victim == "read" and any(evidence.size(t) == 0 for t in evidence.op(origin.tensor).operands):
        return None  # a metric over no examples
    if victim == "read" and _is_placeholder(evidence, origin, chain):
        return None
    if origin.standing > Standing.FILLER:
        quiet = Standing.SUSPECT if victim in ("error", "read") else Standing.TOLERATED
        if victim in ("output", "parameter", "error", "read") and origin.standing >= quiet:
            return None
        carried = all(evidence.op(link.tensor).family in CARRYING for link in chain)
        if victim == "output" and origin.mask_like and carried:
            return None
        if spent := next((link for link in chain[1:] if _spends(evidence, link)), None):
            origin = gone_wrong(evidence, origin, spent)
            chain = chain[chain.index(spent) :] if origin.tensor == spent.tensor else chain
        else:
            origin = replace(origin, standing=Standing.FAULT, since=state.tensor)
    return Harm(trace.suspects, origin, chain, victim, trace.guessed)


def _is_placeholder(evidence: Evidence, origin: Origin, chain: list[State]) -> bool:
    """A best loss starts at infinity, and a history may be filled with NaN until it is written."""
    step, last, family = evidence.step, chain[-1].tensor, evidence.op(origin.tensor).family
    if origin.bad is Bad.NAN and family is Family.DIVIDE:
        listed = step.graph.columns.users[last] and _ends_in_a_list(step, last)
        return bool(listed) and _is_a_ratio_of_counts(evidence, origin.tensor)  # an absent class
    if not (origin.standing is Standing.FILLER or (origin.given and origin.source >= 0)):
        return False
    if origin.bad is not Bad.NAN and origin.source >= 0 and _stays_a_number(evidence, chain):
        return True
    first = 0 if family in (Family.MULTIPLY, Family.DIVIDE) else 1  # A literal may spoil a result.
    only_kept = all(_keeps_books(evidence, link.tensor) for link in chain[first:])
    return only_kept and (origin.bad is not Bad.NAN or _is_for_python(step, last))


def _stays_a_number(evidence: Evidence, chain: list[State]) -> bool:
    """As a best loss does in a test of convergence. A label has a batch axis, or meets a loss."""
    return all(
        evidence.shape(link.tensor) == ()
        and evidence.op(link.tensor).family not in (Family.LOSS, Family.REDUCE)
        for link in chain
    )


def _is_a_ratio_of_counts(evidence: Evidence, tensor: int) -> bool:
    """Whether it is one number whose divisor was made of whole ones, and so did not underflow."""
    queue = [t for t in evidence.op(tensor).operands[1:] if t >= 0]
    seen = set(queue)
    for current in queue:
        op, kind = evidence.op(current), evidence.kind(current)
        if not evidence.inexact(current) or op.operation in _ROUNDING:
            continue
        if kind is Kind.PARAMETER or op.family in _UNDERFLOWING or op.operation == "sigmoid":
            return False
        fresh = {t for t in op.operands if t >= 0} - seen
        seen |= fresh
        queue += fresh
    return evidence.size(tensor) == 1


def _keeps_books(evidence: Evidence, tensor: int) -> bool:
    """Whether its op moves numbers, adds single ones, or scales one by a plain number."""
    op = evidence.op(tensor)
    scales = op.family in (Family.MULTIPLY, Family.DIVIDE) and len(op.operands) == 1
    adds = op.family in (Family.ADD, Family.SUBTRACT)
    return op.family in CARRYING or ((scales or adds) and evidence.size(tensor) == 1)


def _spends(evidence: Evidence, state: State) -> bool:
    """Whether the op folds a masked element into a result, where others only carry it."""
    op = evidence.op(state.tensor)
    return op.family is Family.REDUCE or op.operation in ("gather", "gather_elements", "gather_nd")
