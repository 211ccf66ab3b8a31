"""Recognises the update of weights, by an optimizer or by hand."""

from __future__ import annotations

import gc
from collections.abc import Iterable, Sequence
from types import FrameType

import torch

from graphwidget.graph.naming import join
from graphwidget.ops import Family, Op, Trait, find
from graphwidget.recorders.pytorch.backward import Backward
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.schemas import Operand
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.training.detaching import written_detach
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs.step import Phase


class Updates:
    def __init__(
        self, versions: Versions, modules: ModuleTree, sources: SourceNodes, backward: Backward
    ) -> None:
        self._versions, self._log = versions, versions.log
        self._modules, self._sources, self._backward = modules, sources, backward
        self.optimizers: list[torch.optim.Optimizer] = []  # those inside step()
        self.scaler_flags: list[int] = []  # tensors that are not zero if a GradScaler found an inf
        self._applied: dict[int, int] = {}  # gradient -> the flag that vetoes it, or -1
        self.announced = -1  # how many backward passes had run at the last update
        self._copied_out = False  # gradients, or what was made from them, to NumPy or a list

    def enter(self, optimizer: torch.optim.Optimizer) -> None:
        self.optimizers.append(optimizer)
        for tensor in _parameters_of(optimizer):
            if tensor.grad is None and not optimizer.state.get(tensor):
                continue
            name = self._sources.parameter(tensor).weight.name
            for key, state in optimizer.state.get(tensor, {}).items():
                if isinstance(state, torch.Tensor):
                    self._sources.expect_state(state, f"optimizer/{name}/{key}", name)

    def leave(self, optimizer: torch.optim.Optimizer) -> None:
        if optimizer in self.optimizers:
            del self.optimizers[self.optimizers.index(optimizer) :]

    def note_alias(self, tensor: torch.Tensor, frame: FrameType | None) -> None:
        """`Tensor.numpy` shows only as a detach that the user did not write."""
        if frame and self._is_of_gradients(tensor) and not written_detach(frame):
            self._copied_out = True

    def note_silent_read(self, tensor: torch.Tensor) -> None:
        if not self.optimizers and self._is_of_gradients(tensor):
            self._copied_out = True

    def _is_of_gradients(self, tensor: torch.Tensor) -> bool:
        in_loop = torch._C._current_graph_task_id() < 0 and not self._modules.stack
        return in_loop and self._versions.peek(tensor) in self._sources.training

    def note_gradients(self) -> bool:
        """Marks the gradients that are about to be used. False if all had been already."""
        self.announced = self._backward.passes
        veto = -1
        if self.optimizers:
            tensors = list(_parameters_of(self.optimizers[-1]))
            # A fused optimizer is called even in a skipped step, and then does nothing.
            if getattr(self.optimizers[-1], "found_inf", None) is not None and self.scaler_flags:
                veto = self.scaler_flags[-1]
        else:
            tensors = [found.weight.tensor for found in self._sources.parameters.values()]
        count = len(self._applied)
        for tensor in tensors:
            if tensor.is_leaf and tensor.grad is not None:
                weight, first = self._sources.parameter(tensor)
                if self._versions.in_flight:
                    place = self._versions.memories.find(tensor.grad)
                    self._versions.measure_received(place, lambda transfer: not transfer.functional)
                version = self._versions.read(tensor.grad)
                self._applied.setdefault(version, veto)
                self._sources.owners[version] = weight.name
                self._sources.training.add(version)
                node = self._log.outputs[first].node
                self._backward.consumed.add(self._backward.gradients.get(node, -1))
        return len(self._applied) > count

    def scope_of(
        self, op: Op, operands: Sequence[Operand], versions: Sequence[int]
    ) -> tuple[str, str | None] | None:
        """The scope and parameter of an op outside a backward pass, if it is part of an update."""
        in_optimizer = bool(self.optimizers) and not torch.is_grad_enabled()
        if self._modules.stack and not in_optimizer:
            return None
        sources = self._sources
        cleared = {sources.owner_of_state(one.tensor) for one in operands if not one.read} - {None}
        if not (
            in_optimizer
            or cleared
            or op.family is Family.UPDATE
            or not sources.training.isdisjoint(versions)
            or (self._backward.passes and self._writes_parameter(operands))
        ):
            return None
        owners = {sources.owners[v] for v in versions if v in sources.owners} or cleared
        owner = owners.pop() if len(owners) == 1 else None
        return join("optimizer", owner or ""), owner

    def _writes_parameter(self, operands: Sequence[Operand]) -> bool:
        memories = self._versions.memories
        return any(one.written and memories.find(one.tensor)[0].parameter for one in operands)

    def is_due(self, op: Op, operands: Sequence[Operand]) -> bool:
        """Whether this op of an update is the first to change anything since the gradients came."""
        if self.optimizers:
            return any(one.written and one.read for one in operands)
        if op.has(Trait.ADDS_STEP) and not op.has(Trait.IN_PLACE):  # p.data = p.data - lr * p.grad
            return self._versions.memories.find(operands[0].tensor)[0].parameter
        return self._writes_parameter(operands)

    def verdict(self) -> tuple[list[int], bool]:
        """The gradients that were applied, and whether the update was skipped on purpose."""
        known = self._log.known
        raised = {flag for flag in self.scaler_flags if (s := known(flag)) and s.max > 0}
        applied = [gradient for gradient, veto in self._applied.items() if veto not in raised]
        harmed = any(map(self._log.kinds, applied))
        return applied, (bool(raised) and not harmed) or self._tested_and_dropped()

    def _tested_and_dropped(self) -> bool:
        """Whether Python read a number made from bad gradients, then cleared them unused."""
        if self._applied or not self.gradients_may_be_bad():
            return False
        tensors = (weight.tensor for weight, _ in self._sources.parameters.values())
        left = (tensor.grad for tensor in tensors if tensor.is_leaf and tensor.grad is not None)
        if self._any_bad(map(self._versions.peek, left)):
            return False
        return bool(self._read_by_python()) or (self._copied_out and self._await_optimizer())

    def gradients_may_be_bad(self) -> bool:
        return self._any_bad(self._backward.gradients.values())

    def _any_bad(self, versions: Iterable[int]) -> bool:
        log = self._log
        return not log.statistics.all_finite and any(v >= 0 and log.kinds(v) for v in versions)

    def branched_on_gradients(self) -> bool:
        """Whether Python looked at bad ones and made no update, as a loop that skips them does."""
        if self._applied or not self.gradients_may_be_bad():
            return False
        dtypes = self._read_by_python()
        looked = bool(dtypes) or self._copied_out
        return torch.bool in dtypes or (looked and self._await_optimizer())

    def _read_by_python(self) -> set[torch.dtype]:
        """The dtypes of the single values that it read of gradients."""
        log = self._log
        return {
            log.outputs[entry.operands[0]].layout.dtype
            for entry in log.entries
            if entry.phase is Phase.OPTIMIZER
            and find("aten", entry.op, entry.domain).operation == "item"
        }

    def _await_optimizer(self) -> bool:
        """Without one, the gradients are themselves the result. Slow, so only for bad ones."""
        return any(
            id(tensor) in self._sources.parameters
            for found in gc.get_objects()
            if issubclass(type(found), torch.optim.Optimizer) and "param_groups" in vars(found)
            for tensor in _parameters_of(found)
        )

    def broke_a_weight(self, tensors: Iterable[torch.Tensor] | None = None) -> bool:
        """Whether one of these weights, by default any, has lost its finiteness in this step."""
        versions, log = self._versions, self._log
        versions.settle()
        if log.statistics.all_finite:
            return False
        if tensors is None:
            tensors = [weight.tensor for weight, _ in self._sources.parameters.values()]
        for tensor in tensors:
            origin, latest = versions.memories.find(tensor)[0].origin, versions.peek(tensor)
            if origin and latest >= 0 and log.kinds(latest) and not log.kinds(origin[1]):
                return True
        return False

    def changed(self) -> dict[int, int]:
        """Each parameter, buffer and piece of state that was written: its new id, by its node."""
        versions, found = self._versions, {}
        tensors = {first: weight.tensor for weight, first in self._sources.parameters.values()}
        tensors |= self._sources.carried
        memories = versions.memories.holding(list(tensors.values()))
        for first, memory in zip(tensors, memories, strict=True):
            if not (memory.writes or (memory.origin and memory.origin[1] != first)):
                continue
            tensor = tensors[first]
            latest, written = memory.sources(tensor, versions.memories.find(tensor)[1])
            if written or latest not in (first, -1):
                settled = not (written or memory.detached)
                found[self._log.outputs[first].node] = latest if settled else versions.read(tensor)
        return found


def _parameters_of(optimizer: torch.optim.Optimizer) -> Iterable[torch.Tensor]:
    return (tensor for group in optimizer.param_groups for tensor in group["params"])
