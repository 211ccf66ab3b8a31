"""The scope of each instruction within its computation."""

from __future__ import annotations

import re
from collections.abc import Sequence

from graphwidget.devices.op_names import OpScope
from graphwidget.formats.hlo.parser import Computation

TOP = OpScope(())
_BODY_MARK = re.compile(r"body|cond|body_pred|branch_[0-9]+_fun|(?:true|false)_fun")


def adopt_scopes(
    computation: Computation, operands: Sequence[Sequence[int]], named: Sequence[OpScope | None]
) -> list[OpScope | None]:
    """The compiler's own copies and bitcasts have no `op_name`; they join what they serve."""
    scopes = list(named)
    if None not in scopes or not any(scope and scope.segments for scope in scopes):
        return scopes
    instructions = computation.instructions
    for number in range(len(scopes) - 1, -1, -1):
        if (scope := scopes[number]) is None:
            continue
        for operand in operands[number]:
            if named[operand] is None and instructions[operand].opcode != "parameter":
                scopes[operand] = _shared(scopes[operand] or scope, scope)
    for number, instruction in enumerate(instructions):
        follows = scopes[number] is None or (
            named[number] is None and instruction.opcode == "get-tuple-element"
        )
        if follows and operands[number] and instruction.opcode != "tuple":
            scopes[number] = scopes[operands[number][0]] or scopes[number]
    return scopes


def adopt_locations(
    computation: Computation, operands: Sequence[Sequence[int]], located: Sequence[str | None]
) -> list[str | None]:
    """A copy made by the compiler is charged to the line of the first op that needs it."""
    locations = list(located)
    for number in range(len(locations) - 1, -1, -1):
        for operand in operands[number] if locations[number] else ():
            if located[operand] is None and computation.instructions[operand].operands:
                locations[operand] = locations[number]
    return locations


def _shared(first: OpScope, second: OpScope) -> OpScope:
    if first is second:
        return first
    depth = _common_depth(first.segments, second.segments)
    return OpScope(first.segments[:depth], first.backward and second.backward)


def _common_depth(first: Sequence[str], second: Sequence[str]) -> int:
    pairs = enumerate(zip(first, second, strict=False))
    return next((depth for depth, (a, b) in pairs if a != b), min(len(first), len(second)))


def within(scope: OpScope, owner: OpScope | None) -> str:
    """A scope's path in a body. `op_name` repeats the owner's, as in `a/while/body/b`."""
    if owner is None:
        return scope.path()
    outer = (*owner.segments, owner.leaf) if owner.leaf else owner.segments
    depth = _common_depth(scope.segments, outer)
    segments = scope.segments[depth:]
    if depth == len(outer) and segments and _BODY_MARK.fullmatch(segments[0]):
        segments = segments[1:]
    return OpScope(segments, scope.backward and not owner.backward).path()
