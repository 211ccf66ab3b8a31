"""Probes the single numbers that a loop computes or reads. Any may be a loss or a metric."""

from __future__ import annotations

from collections.abc import Container
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch

from graphwidget.recorders.pytorch.guard.probes import Probes, Sighting
from graphwidget.recorders.pytorch.guard.tape import Entry, Tape, results_of

_HANDS_ON = ("detach", "cpu", "to", "float")
_MAKES_LITERAL = ("tensor", "as_tensor", "full", "scalar_tensor")
_MAKES_LITERAL_LIKE = ("new_tensor", "new_full", "full_like")
_KEEPS_LITERAL = (*_HANDS_ON, "type_as", "cuda", "half", "bfloat16", "double", "clone", "neg")


class Place(NamedTuple):
    """A harmless mean over no elements must not excuse the other NaNs of its line."""

    read: bool  # by Python, and not only computed
    from_nothing: bool


def is_number(result: Any) -> bool:
    return isinstance(result, torch.Tensor) and not result.is_nested and result.numel() == 1


def is_unread(sighting: Sighting) -> bool:
    return isinstance(sighting.place, Place) and not sighting.place.read


def are_computed(tape: Tape, name: str, args: tuple[Any, ...], result: Any) -> bool:
    """Whether the op that was taped last gave one, or a stack of them."""
    if not isinstance(result, torch.Tensor) or "empty" in name:
        return False
    if name == "stack":
        return bool(result.dim() == 1)
    if name == "__getitem__" and tape.slot_of(args[0]) is None:  # It may be a placeholder.
        return False
    return is_number(result) or (name in _HANDS_ON and any(s.numbers for s in tape.slots_used))


def is_literal(tape: Tape, name: str, args: tuple[Any, ...]) -> bool:
    """Whether the op that was taped last only wraps a number of Python's, as for a mask."""
    if name in _KEEPS_LITERAL:
        return bool(args and tape.slot_of(args[0]) and tape.slots_used[0].literal)
    if name in _MAKES_LITERAL_LIKE:
        return not results_of(args[1:])
    return name in _MAKES_LITERAL and not tape.slots_used


def follow_tests(tape: Tape, entry: Entry, name: str, result: Any) -> None:
    """A number that Python branches on counts, whatever else is made of it."""
    used = tape.slots_used
    if name in ("__bool__", "item"):
        for slot in chain.from_iterable(one.tests for one in used):
            slot.tested = True
    elif used and isinstance(result, torch.Tensor) and result.dtype is torch.bool:
        tests = {slot for one in used for slot in ([one] if one.numbers else one.tests)}
        for slot in entry.results.values():
            slot.tests = list(tests)


def probe_computed(
    probes: Probes,
    tape: Tape,
    entry: Entry,
    number: torch.Tensor,
    excused: Container[str],
    *,
    literal: bool = False,
) -> None:
    """It stands in for the numbers that it was made of, unless its line's NaNs are `excused`."""
    if not (number.is_floating_point() or number.is_complex()):
        return
    label = f"the number computed at {entry.location}", Place(False, entry.from_nothing)
    if label[0] not in excused:
        for used in tape.slots_used:
            used.folds += 1
    entry.probe = partial(_probe_result, *label)
    if (slot := tape.slot_of(number)) is None:
        entry.probe(probes, number)
    else:
        slot.numbers, slot.literal = True, literal
        probes.add_unless_folded(*label, number, slot)


def probe_read(probes: Probes, entry: Entry, args: tuple[Any, ...]) -> None:
    label = f"the number read at {entry.location}", Place(True, entry.from_nothing)
    entry.probe = partial(_probe_argument, *label)
    _probe_result(*label, probes, args[0])


def _probe_result(name: str, place: Place, probes: Probes, result: Any, *_: Any) -> None:
    for _path, tensor in results_of(result):
        probes.add("loss", name, place, tensor)


def _probe_argument(name: str, place: Place, probes: Probes, _: Any, args: Any, __: Any) -> None:
    _probe_result(name, place, probes, args[0])
