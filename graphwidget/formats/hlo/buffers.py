"""Which of a computation's values own a buffer."""

from __future__ import annotations

import re
from collections.abc import Mapping

from graphwidget.formats.hlo.parser import Computation, Module
from graphwidget.formats.hlo.resolved import Resolved

# Their outputs are their operands, or the results of their bodies.
_ALIASES = frozenset(
    [
        "tuple",
        "get-tuple-element",
        "bitcast",
        "while",
        "call",
        "conditional",
        "opt-barrier",
        "domain",
        "add-dependency",
        "after-all",
    ]
)
_MARKERS = ("Sharding", "SPMDFullToShardShape", "SPMDShardToFullShape", "xla.sdy.")
_ALIASED_OUTPUT = re.compile(r"\{([0-9]{0,9})\}:")


def owned_slots(
    module: Module, resolved: Resolved, others: Mapping[Computation, Resolved], *, compiled: bool
) -> list[bool]:
    """Per slot, for a computation that is not fused. Its parameters are left to the caller."""
    computation = resolved.computation
    owns = [True] * resolved.first_slot[-1]
    for number, instruction in enumerate(computation.instructions):
        opcode, slots = instruction.opcode, resolved.slots(number)
        # The buffer that an asynchronous op fills is counted once, at its `-done`.
        if (
            opcode in _ALIASES
            or opcode.endswith(("-start", "-update"))
            or (opcode == "custom-call" and _is_marker(module, instruction.arguments[1]))
            or (opcode == "dynamic-update-slice" and compiled)
        ):
            aliased = list(slots)
        elif opcode == "fusion" and resolved.calls.get(number):
            updated = _updated_in_place(others[resolved.calls[number][0].callee])
            aliased = [slots[position] for position in updated if position < len(slots)]
        else:
            aliased = []
        if declared := instruction.attributes.get("output_to_operand_aliasing"):
            aliased += _named_outputs(declared, slots)
        for slot in aliased:
            owns[slot] = False
    if computation.is_entry and (donated := module.attributes.get("input_output_alias")):
        for slot in _named_outputs(donated, _result_slots(resolved)):
            owns[slot] = False
    return owns


def _is_marker(module: Module, position: int) -> bool:
    target = module.text[position : position + 60].partition('custom_call_target="')[2]
    return target.startswith(_MARKERS)


def _named_outputs(aliasing: str, slots: range | list[int]) -> list[int]:
    positions = (int(position or 0) for position in _ALIASED_OUTPUT.findall(aliasing))
    return [slots[position] for position in positions if position < len(slots)]


def _result_slots(resolved: Resolved) -> list[int]:
    """The values returned, looking through the tuple that gathers them."""
    root = resolved.computation.root
    if root >= 0 and resolved.computation.instructions[root].opcode == "tuple":
        return [slot for slots in resolved.reads[root] for slot in slots]
    return list(resolved.slots(root))


def _updated_in_place(fused: Resolved) -> list[int]:
    """The outputs of a fusion that overwrite part of an operand."""
    instructions, root = fused.computation.instructions, fused.computation.root
    if root < 0:
        return []

    def before_bitcast(number: int) -> int:
        looks_through = instructions[number].opcode == "bitcast" and fused.operands[number]
        return fused.operands[number][0] if looks_through else number

    results = fused.operands[root] if instructions[root].opcode == "tuple" else [root]
    return [
        position
        for position, result in enumerate(map(before_bitcast, results))
        if instructions[result].opcode == "dynamic-update-slice"
        and fused.operands[result]
        and instructions[before_bitcast(fused.operands[result][0])].opcode == "parameter"
    ]
