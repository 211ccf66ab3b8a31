"""What one step leaves in memory for the next: weights, optimizer state, hidden state."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import torch

from graphwidget.recorders.pytorch.ledger import Ledger
from graphwidget.recorders.pytorch.memory import Layout, Memories, Memory
from graphwidget.recorders.pytorch.moments import Moments

_WORTH_REUSING = 2**16  # elements; anything smaller is measured again
_SAMPLES = 61


class Left(NamedTuple):
    holder: weakref.ref[Any]
    name: str  # of the tensor in the step that left it
    stats: Moments | None
    seal: object


def _seal(tensor: torch.Tensor) -> object:
    """Changes with a write between steps. Writes through `.data` show only in the sample."""
    if not (tensor.is_cpu and tensor.numel() >= _WORTH_REUSING):
        return None
    if tensor.layout is not torch.strided or tensor.is_quantized or not tensor.data_ptr():
        return None
    reach = sum((n - 1) * stride for n, stride in zip(tensor.shape, tensor.stride(), strict=True))
    sample = tensor.detach().as_strided((_SAMPLES,), (reach // (_SAMPLES - 1),)).contiguous()
    version = None if tensor.is_inference() else tensor._version
    return version, sample.view(torch.uint8).numpy().tobytes()


class Carryover:
    def __init__(self) -> None:
        self._left: dict[tuple[int, Layout], Left] = {}

    def clear(self) -> None:
        self._left = {}

    def find(self, memory: Memory, layout: Layout) -> Left | None:
        holder = memory.holder()
        left = self._left.get((id(holder), layout))
        return left if left is not None and left.holder() is holder else None

    def stats_of(self, left: Left, tensor: torch.Tensor) -> Moments | None:
        """The earlier statistics, if the tensor has not been written since."""
        return left.stats if left.seal is not None and left.seal == _seal(tensor) else None

    def remember(
        self, ledger: Ledger, names: list[str], memories: Memories, lasting: list[torch.Tensor]
    ) -> None:
        """`lasting` are the tensors whose statistics are worth a seal."""
        seals = {memories.find(tensor): _seal(tensor) for tensor in lasting}
        self._left = {}
        for memory in memories.alive():
            for layout in memory.views:
                if not isinstance(layout, Layout):
                    continue
                version, written = memory.sources(None, layout)
                if version >= 0 and not written:
                    node = ledger.outputs[version].node
                    name = f"{names[node]}:{version - ledger.first_outputs[node]}"
                    self._left[id(memory.holder()), layout] = Left(
                        memory.holder, name, ledger.known(version), seals.get((memory, layout))
                    )
