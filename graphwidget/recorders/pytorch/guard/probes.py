"""Numbers that show whether a step's results are finite. They stay on the device until read."""

from __future__ import annotations

import math
from collections.abc import Container, Hashable, Sequence
from typing import NamedTuple

import torch
from torch.nn.parameter import is_lazy

from graphwidget.recorders.pytorch.arrays import PLAIN, has_memory
from graphwidget.recorders.pytorch.guard.arguments import Slot

REDUCIBLE = (torch.float32, torch.bfloat16, torch.float16, torch.float64)
_PACKED = getattr(torch, "float4_e2m1fn_x2", None)  # It has no NaN, no infinity and no ops.


class Sighting(NamedTuple):
    victim: str  # output, loss or gradient
    name: str
    place: Hashable  # tells apart those of one name
    value: str  # nan, inf or -inf


def floats_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The floating-point numbers that this process holds of it, as an ordinary tensor."""
    tensor = getattr(tensor, "_local_tensor", tensor)
    if tensor.is_meta or tensor.dtype is _PACKED or is_lazy(tensor):
        return None
    if not (tensor.is_floating_point() or tensor.is_complex()):
        return None
    tensor = tensor.detach()
    if tensor.is_sparse:
        tensor = tensor._values()
    elif tensor.is_mkldnn:
        tensor = tensor.to_dense()
    elif tensor.is_nested or tensor.layout is not torch.strided:
        tensor = tensor.values()
    if tensor.is_complex():
        tensor = torch.view_as_real(tensor.resolve_conj())
    if not tensor.numel() or is_freed(tensor):
        return None
    return tensor if tensor.dtype in REDUCIBLE else tensor.float()


def is_freed(tensor: torch.Tensor) -> bool:
    """As FSDP leaves a gathered weight."""
    return type(tensor) in PLAIN and tensor.layout is torch.strided and not has_memory(tensor)


def is_finite(tensor: torch.Tensor) -> bool:
    elements = floats_of(tensor)
    return elements is None or all(map(math.isfinite, read(elements.aminmax())))


def infinite_ends(tensor: torch.Tensor) -> list[float]:
    """Which of -inf and inf it holds, if it has no NaN."""
    elements = floats_of(tensor)
    return [] if elements is None else list(filter(math.isinf, read(elements.aminmax())))


def passes_for_a_mask(tensor: torch.Tensor) -> bool:
    """Whether it holds -inf, and neither inf nor a NaN."""
    return infinite_ends(tensor) == [-math.inf]


def is_sharded(tensor: torch.Tensor) -> bool:
    return any(not place.is_replicate() for place in getattr(tensor, "placements", ()))


def read(scalars: Sequence[torch.Tensor]) -> list[float]:
    """Waits once for each device."""
    values = [0.0] * len(scalars)
    waiting: dict[torch.device, list[int]] = {}
    for index, scalar in enumerate(scalars):
        if scalar.is_cpu:
            values[index] = scalar.item()
        else:
            waiting.setdefault(scalar.device, []).append(index)
    for indices in waiting.values():
        found = torch.stack([scalars[index] for index in indices]).tolist()
        for index, value in zip(indices, found, strict=True):
            values[index] = value
    return values


def _ends(elements: torch.Tensor) -> Sequence[torch.Tensor]:
    return elements.aminmax() if elements.dim() else (elements.clone(),)


class Probes:
    def __init__(self, counted: Container[Hashable] | None = None) -> None:
        """`counted`: the outputs, by name and place, whose infinities are counted. None is all."""
        self._counted = counted
        self._counts: dict[Hashable, tuple[torch.Tensor, int]] = {}
        self._waiting: list[tuple[str, str, Hashable, torch.Tensor]] = []
        self._sightings: list[Sighting] = []
        self._unused: list[tuple[Slot, int, tuple[str, str, Hashable, torch.Tensor]]] = []

    def add(self, victim: str, name: str, place: Hashable, tensor: torch.Tensor) -> None:
        if (elements := floats_of(tensor)) is not None:
            self._waiting += [(victim, name, place, end) for end in _ends(elements)]
            if victim == "output" and (self._counted is None or (name, place) in self._counted):
                self._counts[name, place] = elements.isinf().count_nonzero(), elements.numel()

    def add_unless_folded(
        self, name: str, place: Hashable, number: torch.Tensor, slot: Slot
    ) -> None:
        """A later op may mend it, as `nan_to_num` does. If not, that op's result will show it."""
        if (elements := floats_of(number)) is not None:
            ends = _ends(elements)
            self._unused += [(slot, slot.folds, ("loss", name, place, end)) for end in ends]

    def infinite_share(self, sighting: Sighting) -> float:
        """Of the output's elements. NaN if they were not counted."""
        if (found := self._counts.get((sighting.name, sighting.place))) is None:
            return math.nan
        return int(found[0]) / found[1]

    def drop(self, place: Hashable) -> None:
        self._waiting = [probe for probe in self._waiting if probe[2] != place]
        self._sightings = [one for one in self._sightings if one.place != place]

    def sightings(self) -> list[Sighting]:
        """Those that are not finite."""
        waiting = self._waiting + [
            one
            for slot, then, one in self._unused
            if slot.tested or (slot.folds == then and not slot.literal)
        ]
        self._waiting, self._unused = [], []
        for probe, value in zip(waiting, read([probe[3] for probe in waiting]), strict=True):
            if not math.isfinite(value):
                self._sightings.append(Sighting(*probe[:3], str(value)))
        return self._sightings
