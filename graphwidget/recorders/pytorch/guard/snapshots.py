"""What a call depends on besides its arguments: modes, random state, and its modules' state."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from operator import is_, itemgetter, methodcaller
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from graphwidget.recorders.pytorch.arrays import has_memory
from graphwidget.recorders.pytorch.guard.norm import Norm
from graphwidget.recorders.pytorch.guard.probes import is_finite, passes_for_a_mask
from graphwidget.recorders.pytorch.guard.sharding import trained_tensors

SMALL_BYTES = 2**20  # copied at every step without a thought
_TABLES = itemgetter("_modules", "_parameters", "_buffers")
_GENERATORS = (torch.Generator, random.Random, np.random.RandomState, np.random.Generator)
_Holder = tuple[dict[str, Any], str]


class Modes(NamedTuple):
    gradients: bool
    inference: bool
    autocast: tuple[tuple[str, torch.dtype], ...]  # for each type of device where it is on

    @classmethod
    def now(cls, devices: Iterable[torch.device]) -> Modes:
        kinds = sorted({"cpu", *(device.type for device in devices)})
        casting = [k for k in kinds if torch.amp.is_autocast_available(k)]
        autocast = [
            (k, torch.get_autocast_dtype(k)) for k in casting if torch.is_autocast_enabled(k)
        ]
        return cls(torch.is_grad_enabled(), torch.is_inference_mode_enabled(), tuple(autocast))


class RandomState:
    def __init__(self, devices: Iterable[torch.device], *, of_python: bool) -> None:
        self._cpu = torch.default_generator.get_state()
        modules: list[tuple[Any, torch.device]] = [
            (getattr(torch, device.type, None), device) for device in devices
        ]
        self._devices = [
            (module, device, module.get_rng_state(device))
            for module, device in modules
            if hasattr(module, "get_rng_state")
        ]
        self._python = (random.getstate(), np.random.get_state()) if of_python else None

    def restore(self) -> None:
        torch.default_generator.set_state(self._cpu)
        for module, device, state in self._devices:
            module.set_rng_state(state, device)
        if self._python is not None:
            random.setstate(self._python[0])
            np.random.set_state(self._python[1])


def rewinder_of(generator: Any) -> Callable[[], object]:
    """Puts one of `_GENERATORS` back to where it is now."""
    if isinstance(generator, np.random.Generator):
        return partial(setattr, generator.bit_generator, "state", generator.bit_generator.state)
    if isinstance(generator, random.Random):
        return partial(generator.setstate, generator.getstate())
    return partial(generator.set_state, generator.get_state())


def version_of(tensor: torch.Tensor) -> int:
    return -1 if tensor.is_inference() else int(tensor._version)


def is_dense(tensor: torch.Tensor) -> bool:
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout is torch.strided
        and not (tensor.is_nested or tensor.is_quantized or tensor.is_meta)
    )


class Original(NamedTuple):
    """A tensor from before the step, and what it held."""

    tensor: torch.Tensor
    copy: torch.Tensor

    @classmethod
    def of(cls, tensor: torch.Tensor) -> Original:
        alias = tensor.detach()
        return cls(alias, alias.clone())

    def restore(self) -> None:
        # Memory that nothing changed may be read-only, or shared among a tensor's elements.
        if not torch.allclose(self.tensor, self.copy, rtol=0, atol=0, equal_nan=True):
            with torch.inference_mode():
                self.tensor.data.copy_(self.copy)


class LargeState:
    """Which of the tensors that are too large to copy without a reason have been seen to change."""

    def __init__(self) -> None:
        self._versions = WeakIdKeyDictionary()

    def changes(self, tensor: torch.Tensor) -> bool:
        return bool(self._versions.setdefault(tensor, version_of(tensor)) != version_of(tensor))

    def note_write(self, tensor: torch.Tensor) -> None:
        """One through `.data` leaves the version as it is."""
        self._versions[tensor] = None


class ModuleTree:
    """The parts of a module. Walking it costs more than a step can spare, so this is reused."""

    def __init__(self, root: torch.nn.Module) -> None:
        self.root = root
        self.fields = [vars(module) for module in root.modules()]
        self.parameters: list[torch.Tensor] = trained_tensors(root)
        self._plain_fields = [fields for fields in self.fields if _has(fields, "_parameters")]
        self._members = self._members_now()
        self.by_id = {id(parameter): parameter for parameter in self.parameters}
        self.devices = {p.device for p in self.parameters if p.device.type not in ("cpu", "meta")}
        tables = ("_buffers", "_forward_pre_hooks", "_forward_hooks")
        self.tables = [fields[key] for fields in self.fields for key in tables if _has(fields, key)]
        self._holders = [
            (holder, key)
            for fields in self.fields
            for holder in (fields, fields["_buffers"])
            for key, value in holder.items()
            if isinstance(value, torch.Tensor)
        ]
        self._sound = self._holders
        self.has_spoiled_state()
        self.generators = [
            value
            for fields in self.fields
            for value in fields.values()
            if isinstance(value, _GENERATORS) and not isinstance(value, random.SystemRandom)
        ]
        self._originals: list[Original] = []
        self._copied: list[tuple[int, torch.Size]] = []
        self._by_dtype: dict[Any, tuple[list[torch.Tensor], list[torch.Tensor]]] = {}

    def _members_now(self) -> tuple[list[int], list[Any]]:
        """The sizes of its tables, and its modules and parameters. No loop here is Python's."""
        tables = list(chain.from_iterable(map(_TABLES, self._plain_fields)))
        sizes = list(map(len, tables))
        del tables[2::3]  # Many modules replace a buffer in every call.
        return sizes, list(chain.from_iterable(map(methodcaller("values"), filter(None, tables))))

    def is_current(self) -> bool:
        """False once a module or a parameter has been added, removed or replaced."""
        sizes, members = self._members_now()
        return sizes == self._members[0] and all(map(is_, members, self._members[1]))

    def state(self) -> list[torch.Tensor]:
        """Buffers, and tensors held as plain attributes."""
        return _held_by(self._holders)

    def has_spoiled_state(self) -> bool:
        """Whether small state that was finite when last asked is not. -inf may be a mask."""
        tensors = _small_floats(self._sound)
        if not tensors or math.isfinite(Norm(tensors).read()):
            return False
        self._sound = [one for one in self._sound if all(map(is_finite, _small_floats([one])))]
        return not all(is_finite(one) or passes_for_a_mask(one) for one in tensors)

    def copy_state(self, large: LargeState) -> list[Original]:
        """Good until the next call. A large tensor is left out unless it was seen to change."""
        if not self._holders:
            return []
        wanted = [
            tensor
            for tensor in self.state()
            if tensor.nbytes <= SMALL_BYTES or large.changes(tensor)
        ]
        memory = [(tensor.data_ptr(), tensor.shape) for tensor in wanted]
        with torch.inference_mode(False), torch.no_grad():
            if memory == self._copied:
                for copies, tensors in self._by_dtype.values():
                    torch._foreach_copy_(copies, tensors)
                return self._originals
            self._copied, self._originals, self._by_dtype = (
                memory,
                list(map(Original.of, wanted)),
                {},
            )
        for tensor, copy in self._originals:
            copies, tensors = self._by_dtype.setdefault((copy.device, copy.dtype), ([], []))
            copies.append(copy)
            tensors.append(tensor)
        return self._originals


def _held_by(holders: list[_Holder]) -> list[torch.Tensor]:
    held = (holder[key] for holder, key in holders if key in holder)
    return [t for t in held if isinstance(t, torch.Tensor) and is_dense(t) and has_memory(t)]


def _small_floats(holders: list[_Holder]) -> list[torch.Tensor]:
    return [t for t in _held_by(holders) if t.is_floating_point() and t.nbytes <= SMALL_BYTES]


def _has(fields: dict[str, Any], key: str) -> bool:
    return isinstance(fields.get(key), dict)  # TorchScript has tables of its own kind


class ModuleSettings:
    """Attributes such as `training`, hooks, generators, each buffer's tensor, what is frozen."""

    def __init__(self, tree: ModuleTree) -> None:
        self._tree = tree
        self._fields = [fields.copy() for fields in tree.fields]
        self._tables = {id(table): dict(table) for table in tree.tables if table}
        self._trained = [parameter.requires_grad for parameter in tree.parameters]
        self._rewinders = list(map(rewinder_of, tree.generators))

    def restore(self, *, keep_tensors: bool = False) -> None:
        """`keep_tensors` leaves state as an earlier call of the same replay left it."""
        tables = ((table, self._tables.get(id(table), {})) for table in self._tree.tables)
        for now, then in (*zip(self._tree.fields, self._fields, strict=True), *tables):
            if keep_tensors:
                then = then | {
                    key: value
                    for key, value in now.items()
                    if isinstance(value, torch.Tensor) and isinstance(then.get(key), torch.Tensor)
                }
            now.clear()
            now.update(then)
        for rewind in self._rewinders:
            rewind()
        for parameter, trained in zip(self._tree.parameters, self._trained, strict=True):
            if parameter.requires_grad != trained:
                parameter.requires_grad_(trained)
