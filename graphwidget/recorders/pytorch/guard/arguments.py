"""A call's arguments as they were when it began, with stand-ins for the tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch

_PLAIN = frozenset({type(None), bool, int, float, str, slice, torch.dtype, torch.device})
_DEEPEST = 8
_LARGEST_DICT = 1000


class Slot:
    """A tensor that the step computed. It is not held: a replay computes it again."""

    __slots__ = (
        "folds",
        "from_nothing",
        "last_use",
        "literal",
        "numbers",
        "tested",
        "tests",
        "value",
    )

    def __init__(self, *, from_nothing: bool) -> None:
        self.from_nothing = from_nothing  # an empty tensor went into it, so its NaN may be harmless
        self.numbers = False  # it is a single number, or a stack of them
        self.literal = False  # the number is Python's, so it counts only if it is tested
        self.folds = 0  # how many calls have made other numbers of it
        self.tests: list[Slot] = []  # the numbers that it is a test of
        self.tested = False  # Python has read such a test of it
        self.last_use = -1  # a position on the tape
        self.value: torch.Tensor | None = None


class GradientOf(NamedTuple):
    leaf: torch.Tensor


class _Frozen(NamedTuple):
    build: Callable[[list[Any]], Any]
    parts: list[Any]


def freeze(value: Any, refer: Callable[[torch.Tensor], Any], depth: int = 0) -> Any:
    """Containers and plain objects are copied, since a call may change them, as it does a cache."""
    kind: Any = type(value)
    if kind in _PLAIN or depth > _DEEPEST:
        return value
    if isinstance(value, torch.Tensor):
        return refer(value)
    if kind is list and value and type(value[0]) in (int, float, str):
        return value[:]
    if kind is torch.Generator:
        return _Frozen(_generator, [value.device, value.get_state()])
    if kind is tuple or kind is list:
        return _Frozen(kind, [freeze(item, refer, depth + 1) for item in value])
    if isinstance(value, tuple) and hasattr(kind, "_make"):
        return _Frozen(kind._make, [freeze(item, refer, depth + 1) for item in value])
    is_dict = isinstance(value, dict) and len(value) <= _LARGEST_DICT
    is_plain_object = kind.__new__ is object.__new__ and hasattr(value, "__dict__")
    if not (is_dict or is_plain_object) or callable(value) or hasattr(kind, "__del__"):
        return value
    items, fields = dict(value) if is_dict else {}, getattr(value, "__dict__", {})
    keys, names = list(items), list(fields)
    parts = [freeze(item, refer, depth + 1) for item in (*items.values(), *fields.values())]
    return _Frozen(lambda thawed: _rebuilt(kind, keys, names, thawed), parts)


def _generator(parts: list[Any]) -> torch.Generator:
    return torch.Generator(parts[0]).set_state(parts[1])


def _rebuilt(kind: Any, keys: list[Any], names: list[str], parts: list[Any]) -> Any:
    made = kind.__new__(kind)
    base: Any = OrderedDict if isinstance(made, OrderedDict) else dict
    for key, part in zip(keys, parts, strict=False):
        base.__setitem__(made, key, part)
    if names:
        vars(made).update(zip(names, parts[len(keys) :], strict=True))
    return made


def parts_of(frozen: Any) -> Iterator[Any]:
    """Its numbers, tensors and stand-ins, in order."""
    if isinstance(frozen, _Frozen | list):
        for part in frozen if isinstance(frozen, list) else frozen.parts:
            yield from parts_of(part)
    else:
        yield frozen


def thaw(frozen: Any, resolve: Callable[[Slot | GradientOf], torch.Tensor]) -> Any:
    if isinstance(frozen, Slot | GradientOf):
        return resolve(frozen)
    if isinstance(frozen, _Frozen):
        return frozen.build([thaw(part, resolve) for part in frozen.parts])
    return frozen
