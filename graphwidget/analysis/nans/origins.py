"""Where a non-finite value began, and whether that was a fault."""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import IntEnum

from graphwidget.analysis.nans import masks
from graphwidget.analysis.nans.causes import MASKED_ROW, Cause, cause_of, misuse_of
from graphwidget.analysis.nans.evidence import Bad, Evidence, Producer, State
from graphwidget.analysis.nans.inheritance import read_operands
from graphwidget.graph.draft import Kind
from graphwidget.ops import CARRYING, Family, Trait
from graphwidget.runs.step import STRAYS, Phase

_NO_PLACE_FOR_INFINITY = (Family.MATMUL, Family.CONVOLUTION, Family.NORMALISE, Family.LOSS)
_VIEWS = (Family.RESHAPE, Family.MOVE)


class Standing(IntEnum):
    """Where several origins meet, the lowest takes the blame."""

    FAULT = 0
    FILLER = 1  # uninitialised memory or a literal NaN, which is meant to be overwritten
    SUSPECT = 2  # an infinity that may be a mask; it must not reach an output
    TOLERATED = 3  # probably a mask; it may reach an output, but is blamed if it goes wrong
    DELIBERATE = 4  # if it goes wrong, the op that misused it is blamed


@dataclass(frozen=True)
class Origin:
    tensor: int
    bad: Bad
    cause: Cause
    standing: Standing = Standing.FAULT
    given: bool = False  # it was stored or written, not computed
    mask_like: bool = False  # adding it to something shows that it is a mask
    certain: bool = True  # False when an operand was not recorded
    source: int = -1  # the input or parameter that it was written into, if not its own node
    since: int = -1  # the tensor at which it went wrong, if it passed for a mask until then
    mask: int = -1  # the deliberate infinity that was misused

    @property
    def uninitialised(self) -> bool:
        return self.cause is UNINITIALISED


UNINITIALISED = Cause("invalid", "handed out uninitialised memory")


def born(evidence: Evidence, state: State) -> Origin:
    """The origin of values that no operand explains."""
    tensor, bad = state
    op, kind = evidence.op(tensor), evidence.kind(tensor)
    if kind != Kind.OP and tensor not in evidence.links:
        return _stored(evidence, state, tensor)
    if op.family is Family.UNINITIALISED:
        return Origin(tensor, bad, UNINITIALISED, Standing.FILLER)
    literals = evidence.literals(op.node)
    if op.family is Family.FILL or (bad in literals and op.family in CARRYING):
        return _literal(state)
    scaled_quotient = op.family is Family.DIVIDE and len(op.operands) == 3  # as Adam's last op
    arithmetic = scaled_quotient or op.family in (Family.ADD, Family.SUBTRACT, Family.MULTIPLY)
    if (literals and arithmetic) or (bad is Bad.NAN and bad in literals):
        cause = Cause("invalid", f"was given {min(literals).text} as an argument")
        if bad is not Bad.NAN:
            return Origin(tensor, bad, cause, Standing.SUSPECT, given=True, mask_like=True)
        if Bad.NAN not in literals and op.family is Family.MULTIPLY:
            return Origin(tensor, bad, misuse_of(evidence, state))
        return Origin(tensor, bad, cause, given=True)
    operands = [op.operands[position] for position in read_operands(evidence, op)]
    certain = all(evidence.stat(operand, "nan_count") >= 0 for operand in operands)
    if kind != Kind.OP:
        cause = Cause("invalid" if bad is Bad.NAN else "overflow", "came from an earlier iteration")
        return Origin(tensor, bad, cause, Standing.FILLER, certain=False)
    if tensor in evidence.links:
        action = f"returned {bad.text} from a subgraph whose values were not recorded"
        cause = Cause("invalid" if bad is Bad.NAN else "overflow", action)
        return Origin(tensor, bad, cause, certain=False)
    if certain and op.family is Family.MOVE and not op.operation:  # as `set_`, in a deep copy
        cause = Cause("unrecorded", f"was given memory that holds {bad.text}")
        return Origin(tensor, bad, cause, given=True, source=tensor)
    origin = Origin(tensor, bad, cause_of(evidence, state), certain=certain)
    if op.family is Family.ATTENTION and op.slot > 0 and bad is not Bad.NAN:
        return replace(origin, standing=Standing.TOLERATED)  # a masked row's log-sum-exp
    if bad is not Bad.NEG_INF:
        return origin
    if masks.mask_saturated(evidence, tensor):
        return replace(origin, standing=Standing.TOLERATED)
    if op.family is Family.LOG and operands:
        if masks.log_of_mask(evidence, op):
            return replace(origin, standing=Standing.TOLERATED)
        made = evidence.op(operands[0]).family
        if masks.is_indicator(evidence, operands[0]) and made in CARRYING | {Family.SUBTRACT}:
            return replace(origin, standing=Standing.SUSPECT, mask_like=True)
    return origin


def _literal(state: State) -> Origin:
    standing = Standing.FILLER if state.bad is Bad.NAN else Standing.DELIBERATE
    return Origin(*state, Cause("invalid", f"wrote a literal {state.bad.text}"), standing, True)


def _stored(evidence: Evidence, state: State, holder: int) -> Origin:
    """An input, parameter or constant that holds non-finite values."""
    tensor, bad = state
    kind = evidence.kind(holder)
    trained = evidence.node(holder) in evidence.step.roles.gradients
    if kind == Kind.INPUT and bad is not Bad.NAN and _is_optimizer_state(evidence, holder):
        cause = Cause("parameter", f"holds {bad.text}")
        return Origin(tensor, bad, cause, Standing.TOLERATED, given=True, source=holder)
    if evidence.is_state(holder):
        return Origin(tensor, bad, Cause("parameter", f"holds {bad.text}"), source=holder)
    scalar = evidence.size(holder) == 1 and kind != Kind.INPUT and not trained
    if (scalar and bad is not Bad.NAN) or (
        kind == Kind.CONSTANT and (scalar or bad is not Bad.NAN)
    ):
        return _literal(state)
    constant = evidence.op(holder).operation == "constant"
    data = kind == Kind.INPUT or (constant and evidence.columns.format_facts.constants_are_data)
    cause = Cause("input" if data else "parameter", f"holds {bad.text}")
    if holder in evidence.step.facts.get(STRAYS, ()):
        whence = "it may be from another thread, from NumPy or from before the step"
        cause = Cause("unrecorded", f"holds {bad.text} that no recorded op made ({whence})")
    origin = Origin(tensor, bad, cause, given=True, source=holder)
    if bad is not Bad.NEG_INF or evidence.count(tensor, Bad.NAN, Bad.POS_INF):
        return origin
    if kind == Kind.PARAMETER:
        return replace(origin, standing=Standing.TOLERATED)
    mask_like = masks.is_additive_mask(evidence, tensor)
    return replace(origin, standing=Standing.SUSPECT, mask_like=mask_like)


def _is_optimizer_state(evidence: Evidence, tensor: int) -> bool:
    """Passed in as an argument. It may start at infinity, as the best loss so far does."""
    if evidence.phase(evidence.node(tensor)) == Phase.OPTIMIZER:
        return True
    readers = [evidence.columns.meanings[node] for node in evidence.columns.users[tensor]]
    compared = all(op.family in (Family.LOGIC, Family.CHOOSE, Family.CLAMP) for op in readers)
    return bool(evidence.step.roles.applied) and evidence.size(tensor) == 1 and compared


def passed_on(evidence: Evidence, origin: Origin, operand: State, state: State) -> Origin:
    """What becomes of an operand's origin in the result."""
    op = evidence.op(state.tensor)
    if origin.given and (holder := _holder(evidence, op, state.tensor)) >= 0:
        stored = _stored(evidence, state, holder)
        built_as_mask = origin.standing is Standing.DELIBERATE and stored.mask_like
        if origin.source != holder and not built_as_mask:
            return stored
    a_number = origin.given and origin.source < 0 and evidence.size(origin.tensor) == 1
    if a_number and op.family not in _VIEWS and state.bad is origin.bad:
        origin = replace(origin, tensor=state.tensor)  # the op that uses a number is what matters
    if origin.standing <= Standing.FILLER:
        return origin
    if state.bad is Bad.NEG_INF and _empties_a_row(evidence, op, origin, state):
        cause = Cause("masked_row", "reduced a row that is wholly masked")
        return Origin(*state, cause, Standing.TOLERATED, mask=origin.tensor)
    if op.family is Family.MULTIPLY and _is_a_factor(evidence, op, origin, operand):
        return gone_wrong(evidence, origin, state)
    addend = op.meaning.addend
    added = addend is not None and op.operands[addend:][:1] == (operand.tensor,)
    if state.bad is not Bad.NAN and (added or op.family not in _NO_PLACE_FOR_INFINITY):
        used_as_mask = added or op.family in (Family.ADD, Family.CHOOSE, Family.ATTENTION)
        if origin.standing is Standing.SUSPECT and origin.mask_like and used_as_mask:
            return replace(origin, standing=Standing.DELIBERATE)
        return origin
    return gone_wrong(evidence, origin, state)


def _empties_a_row(evidence: Evidence, op: Producer, origin: Origin, state: State) -> bool:
    """A maximum is -inf only over a wholly masked row. Online softmax has those, and is sound."""
    maximum = op.family is Family.EXTREME and op.operation != "reduce_min"
    masked = origin.standing is Standing.DELIBERATE
    return maximum and masked and evidence.count(op.operands[0], state.bad) > 0


def _is_a_factor(evidence: Evidence, op: Producer, origin: Origin, operand: State) -> bool:
    """Whether a weight that is no mask multiplies data."""
    if origin.source < 0 or masks.is_additive_mask(evidence, origin.tensor):
        return False
    direct = operand.tensor == origin.tensor or evidence.op(operand.tensor).family in CARRYING
    return direct and any(t != operand.tensor and evidence.size(t) > 1 for t in op.operands)


def gone_wrong(evidence: Evidence, origin: Origin, state: State) -> Origin:
    """The fault, once an infinity that passed for a mask has done harm at `state`."""
    cause = misuse_of(evidence, state)
    if origin.standing is Standing.DELIBERATE or cause is MASKED_ROW:
        return Origin(*state, cause, mask=origin.tensor)
    return replace(origin, standing=Standing.FAULT, since=state.tensor)


def written(evidence: Evidence, origin: Origin, state: State) -> Origin:
    """A literal that goes straight into a parameter makes that parameter the origin."""
    if origin.given and origin.source < 0:
        holder = _holder(evidence, evidence.op(state.tensor), state.tensor)
        if holder >= 0:
            return _stored(evidence, state, holder)
    return origin


def _holder(evidence: Evidence, op: Producer, tensor: int) -> int:
    """The model's argument that the tensor is, or the parameter that it overwrites; else -1."""
    if evidence.kind(tensor) in (Kind.INPUT, Kind.PARAMETER) and tensor not in evidence.links:
        return tensor
    if evidence.phase(op.node) == Phase.OPTIMIZER:
        return -1
    if tensor in evidence.updated:
        return evidence.updated[tensor]
    for earlier in evidence.columns.controls[op.node]:  # what it overwrote without reading
        if evidence.columns.kind[earlier] == Kind.PARAMETER:
            return int(evidence.columns.first_output[earlier])
    if not _in_place(op):
        return -1
    while op.operands and 0 <= op.operands[0] < tensor:
        tensor = op.operands[0]
        if evidence.kind(tensor) == Kind.PARAMETER:
            return tensor
        op = evidence.op(tensor)
        if op.family not in _VIEWS and not _in_place(op):
            break
    return -1


def _in_place(op: Producer) -> bool:
    return op.meaning.has(Trait.IN_PLACE) or op.operation == "after_write"
