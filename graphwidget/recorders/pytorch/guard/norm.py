"""The 2-norm of many tensors together, as gradients and weights are checked in each step."""

from __future__ import annotations

import math
from array import array
from collections.abc import Sequence

import torch

from graphwidget.recorders.pytorch import fused_pass
from graphwidget.recorders.pytorch.arrays import PLAIN
from graphwidget.recorders.pytorch.guard.probes import (
    REDUCIBLE,
    floats_of,
    is_freed,
    is_sharded,
    read,
)
from graphwidget.recorders.pytorch.parallel_pass import with_team

_CODES = {
    torch.float32: fused_pass.FLOAT32,
    torch.float16: fused_pass.FLOAT16,
    torch.bfloat16: fused_pass.BFLOAT16,
}


class Norm:
    """It can overflow where the tensors do not. A device's part stays there until it is read."""

    def __init__(self, tensors: Sequence[torch.Tensor]) -> None:
        self.whole = True  # no other process holds a share of them
        self._on_host, others = _on_host(tensors)
        groups: dict[tuple[torch.device, torch.dtype], list[torch.Tensor]] = {}
        for tensor in others:
            plain = type(tensor) in PLAIN
            if not (plain and tensor.dtype in REDUCIBLE and tensor.layout is torch.strided):
                self.whole &= not is_sharded(tensor)
                elements = floats_of(tensor.coalesce() if tensor.is_sparse else tensor)
                if elements is None:
                    continue
                tensor = elements
            if not (tensor.is_meta or is_freed(tensor)):
                groups.setdefault((tensor.device, tensor.dtype), []).append(tensor)
        self._parts = [_foreach_norm(group) for group in groups.values()]

    def read(self) -> float:
        values = [self._on_host, *read(self._parts)]
        return math.nan if any(map(math.isnan, values)) else math.hypot(*values)


def _on_host(tensors: Sequence[torch.Tensor]) -> tuple[float, Sequence[torch.Tensor]]:
    """The norm of those that lie in one run of host memory, and the others.

    On a CPU, `torch._foreach_norm` uses one thread, and dispatches an op for each tensor.
    """
    runs: list[int] = []
    others = []
    for tensor in tensors:
        try:
            if (
                tensor.is_cpu
                and type(tensor) in PLAIN
                and tensor.is_contiguous()
                and (address := tensor.data_ptr()) > 4 * tensor.storage_offset()  # not freed
            ):
                runs += address, _CODES[tensor.dtype], tensor.numel()
                continue
        except (KeyError, RuntimeError):
            pass
        others.append(tensor)
    if not runs or (add_squares := with_team(fused_pass.compiled_squares)) is None:
        return 0.0, tensors
    table = array("q", runs)
    squares = add_squares(torch.get_num_threads(), table.buffer_info()[0], sum(runs[2::3]))
    return math.sqrt(squares), others


def _foreach_norm(group: list[torch.Tensor]) -> torch.Tensor:
    wide = torch.float32 if group[0].dtype is torch.float16 else None
    with torch.no_grad():
        norm: torch.Tensor = torch.linalg.vector_norm(
            torch.stack(torch._foreach_norm(group, 2, dtype=wide))
        )
    return norm
