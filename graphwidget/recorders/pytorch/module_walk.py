"""The modules and weights under a module, by path. A walk serves until the modules change."""

from __future__ import annotations

import weakref
from collections.abc import Container
from dataclasses import dataclass, field
from itertools import chain, repeat
from operator import attrgetter, call, methodcaller
from typing import Any, NamedTuple

import torch

from graphwidget.formats.pytorch.module_paths import extend
from graphwidget.recorders.pytorch.wrappers import layers

Path = tuple[str, ...]

_TABLES = attrgetter("_modules", "_parameters", "_buffers")


class Weight(NamedTuple):
    """A parameter or a buffer."""

    name: str
    full_name: str
    tensor: torch.Tensor
    trained: bool


@dataclass
class Outline:
    """What a walk found, less the modules and tensors themselves."""

    paths: dict[int, tuple[Path, ...]] = field(default_factory=dict)  # by the id of the module
    labels: dict[str, str] = field(default_factory=dict)
    taken: set[str] = field(default_factory=set)
    sequences: set[Path] = field(default_factory=set)
    first_calls: dict[int, Any] = field(default_factory=dict)  # see `ModuleCall.callees`


class Walk(NamedTuple):
    outline: Outline
    modules: list[torch.nn.Module]  # wrappers too
    weights: list[Weight]


def walk(top: torch.nn.Module, path: Path = (), skipped: Container[int] = ()) -> Walk:
    found = outline, modules, weights = Walk(Outline(), [], [])
    pending: list[tuple[torch.nn.Module, Path, tuple[int, ...]]] = [(top, path, ())]
    while pending:
        outer, path, ancestors = pending.pop()
        *wrappers, module = layers(outer)
        if id(module) in ancestors or id(module) in skipped:
            continue
        modules += [module, *wrappers]
        outline.paths[id(module)] = (*outline.paths.get(id(module), ()), path)
        if isinstance(module, torch.nn.Sequential):
            outline.sequences.add(path)
        scope = extend("", path)
        outline.taken.add(".".join(path))
        outline.labels.setdefault(scope, type(module).__name__)
        for trained, tensors in ((True, module._parameters), (False, module._buffers)):
            for key, tensor in tensors.items():
                if tensor is not None:
                    name, full_name = extend(scope, (key,)), ".".join((*path, key))
                    weights.append(Weight(name, full_name, tensor, trained))
        for key, child in reversed(list(module._modules.items())):
            if child is not None:
                pending.append((child, (*path, key), (*ancestors, id(module))))
    return found


class RepeatedWalk:
    """It holds no module under the root and no tensor, so what the user drops is freed."""

    def __init__(self, root: torch.nn.Module | None) -> None:
        self._root = root
        self._last: _Remembered | None = None

    def __call__(self) -> Walk:
        if self._root is None:
            return Walk(Outline(), [], [])
        if self._last is not None and (found := self._last.again()) is not None:
            return found
        found = walk(self._root)
        self._last = _Remembered(found)
        return found


class _Remembered:
    def __init__(self, found: Walk) -> None:
        self._outline, modules, weights = found
        self._modules = list(map(weakref.ref, modules))
        self._kinds = list(map(type, modules))
        self._fingerprint, values = _fingerprint(modules)
        slots = {id(value): slot for slot, value in enumerate(values)}
        self._slots = [slots.get(id(weight.tensor), -1) for weight in weights]
        self._names = [weight.name for weight in weights]
        self._full_names = [weight.full_name for weight in weights]
        self._trained = [weight.trained for weight in weights]

    def again(self) -> Walk | None:
        """None if any of the modules has gone, or has another class, child or weight."""
        modules: list[Any] = list(map(call, self._modules))
        if list(map(type, modules)) != self._kinds or -1 in self._slots:
            return None
        fingerprint, values = _fingerprint(modules)
        if fingerprint != self._fingerprint:
            return None
        tensors = map(values.__getitem__, self._slots)
        fields = zip(self._names, self._full_names, tensors, self._trained, strict=True)
        return Walk(self._outline, modules, list(map(tuple.__new__, repeat(Weight), fields)))


def _fingerprint(modules: list[torch.nn.Module]) -> tuple[object, list[Any]]:
    """All that a walk depends on, and the children and weights. No loop here is Python's."""
    tables = list(chain.from_iterable(map(_TABLES, modules)))
    filled = list(map(bool, tables))
    items = list(map(tuple, map(methodcaller("items"), filter(None, tables))))
    flat = list(chain.from_iterable(chain.from_iterable(items)))
    keys, values = flat[::2], flat[1::2]
    return (filled, list(map(len, items)), keys, list(map(id, values))), values
