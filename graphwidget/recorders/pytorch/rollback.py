"""Copies of what an update overwrites, so that a stop can take all of the update back."""

from __future__ import annotations

from typing import Any

import torch

from graphwidget.graph.draft import Kind
from graphwidget.recorders.pytorch.arrays import backup_of, local_part
from graphwidget.recorders.pytorch.layouts import Layout
from graphwidget.recorders.pytorch.memory import Memory, Place
from graphwidget.recorders.pytorch.op_log import OpLog
from graphwidget.runs.step import Phase


class Rollback:
    """Covers everything since the last backward pass: optimizers, master weights, loops by hand."""

    def __init__(self, log: OpLog, max_bytes: int) -> None:
        self._log, self._max_bytes = log, max_bytes
        self.reset()

    def reset(self) -> None:
        """What has been written so far stays."""
        self.possible, self.wrote = True, False
        self._room, self._first_version = self._max_bytes, len(self._log.outputs)
        self._copies: dict[tuple[Memory, Layout], torch.Tensor] = {}
        self._containers: list[tuple[dict[Any, Any], dict[Any, Any]]] = []

    def give_up(self) -> bool:
        """Frees the copies. True if there were any."""
        copies, self._copies, self.possible = self._copies, {}, False
        return bool(copies)

    def save_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        """Its dictionaries, where a step makes state and may count in plain numbers."""
        if any(container is optimizer.state for container, _ in self._containers):
            self.reset()
        states = [state for state in optimizer.state.values() if isinstance(state, dict)]
        for container in (optimizer.state, *states, *optimizer.param_groups):
            lists = {key: list(value) for key, value in container.items() if type(value) is list}
            lists.pop("params", None)
            self._containers.append((container, {**container, **lists}))
        held = [
            p for group in optimizer.param_groups for p in group["params"] if p.grad is not None
        ]
        held += [one for state in states for one in state.values() if isinstance(one, torch.Tensor)]
        dense = (tensor for tensor in map(local_part, held) if tensor.layout is torch.strided)
        if sum(tensor.nbytes for tensor in dense) > self._room:
            self.give_up()

    def save(self, tensor: torch.Tensor, place: Place) -> None:
        """Call before an op of the update writes the tensor."""
        if place in self._copies or not self._outlasts_update(place[0]):
            return
        self.wrote = True
        self._room -= place[1].count * place[1].dtype.itemsize
        if self.possible and self._room >= 0 and (copy := backup_of(tensor)) is not None:
            self._copies[place] = copy
        else:
            self.give_up()

    def _outlasts_update(self, memory: Memory) -> bool:
        if memory.parameter or memory.origin is None:
            return True
        made = self._log.producer(version := memory.origin[1])
        earlier = made.kind is not Kind.OP or version < self._first_version
        return earlier and made.phase is not Phase.BACKWARD

    def restore(self) -> None:
        for (memory, layout), copy in reversed(self._copies.items()):
            if (tensor := memory.tensor_at(layout)) is not None:
                dense = tensor.layout is torch.strided
                tensor.detach().copy_(copy if dense else copy.to_sparse(layout=tensor.layout))
        for container, contents in self._containers:
            container.clear()
            container.update(contents)
        self.reset()
