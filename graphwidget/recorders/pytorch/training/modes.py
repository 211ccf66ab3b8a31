"""Notes where a module's mode, training or eval, does not fit what the loop does with it."""

from __future__ import annotations

from collections.abc import Container
from itertools import islice
from typing import NamedTuple

import torch
from torch import nn

from graphwidget.recorders.pytorch.calls import PlacedOp, drops_out
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.wrappers import is_training
from graphwidget.runs.training_facts import TrainingFacts


class _Outermost(NamedTuple):
    module: nn.Module
    scope: str
    line: str | None
    training: bool
    with_grad: bool


class Modes:
    def __init__(self, modules: ModuleTree) -> None:
        self._modules = modules
        self._calls: list[_Outermost] = []
        self._dropouts_in_eval: list[int] = []
        self._evaluated: dict[int, tuple[int, str | None]] = {}  # by call
        self._training_began = False
        self._autocast: tuple[str, str | None] | None = None
        self._autocast_devices: tuple[str, str] | None = None

    def enter(self, module: nn.Module, line: str | None) -> None:
        """Of a module that no other has called."""
        # A reentrant checkpoint turns both kinds of autograd off, and differentiates later.
        deferred = not (torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
        with_grad = torch.is_grad_enabled() or deferred
        scope = self._modules.stack[-1].stem
        self._calls.append(_Outermost(module, scope, line, is_training(module), with_grad))
        if with_grad and not self._training_began:
            self._training_began = True
            if found := _autocast_of(module):
                dtype, self._autocast_devices = found
                self._autocast = dtype, line

    def note(self, op: PlacedOp, node: int) -> None:
        """Of an op that drops out, or updates running statistics."""
        stack, drops = self._modules.stack, drops_out(op)
        if not (stack and self._calls) or stack[-1].recomputing:
            return
        if drops and self._in_eval():
            self._dropouts_in_eval.append(node)
        else:
            outermost = self._calls[-1]
            if outermost.training and not outermost.with_grad:
                self._evaluated.setdefault(len(self._calls), (node, outermost.line))

    def _in_eval(self) -> bool:
        """`eval()` does not reach a module that is made in `forward`, or kept in a plain list."""
        *callers, inner = (call.module for call in self._modules.stack if call.module is not None)
        if not (is_training(inner) and callers):
            return not is_training(inner)
        return not any(is_training(caller) or inner in caller.modules() for caller in callers)

    def describe(self, facts: TrainingFacts, updated: Container[int]) -> None:
        """`updated` has the ids of the weights that an update was given a gradient for."""
        facts.dropouts_in_eval, facts.autocast = self._dropouts_in_eval, self._autocast
        facts.autocast_devices = self._autocast_devices
        facts.evaluated_in_training = list(self._evaluated.values())
        trained = [call for call in self._calls if call.with_grad] if updated else []
        in_training = {call.scope for call in trained if call.training}
        facts.trained_in_training = sorted(in_training)
        for call in {one.scope: one for one in trained if one.scope not in in_training}.values():
            if any(id(weight) in updated for weight in call.module.parameters()):
                layers = list(call.module.modules())
                dropouts = sum(map(_has_dropout, layers))
                norms = sum(bool(getattr(one, "track_running_stats", False)) for one in layers)
                facts.trained_in_eval.append((call.scope, call.line, dropouts, norms))


def _autocast_of(module: nn.Module) -> tuple[str, tuple[str, str] | None] | None:
    """On any type of device, since naming the wrong one is the usual fault."""
    with torch._C.DisableTorchFunction():  # `unobserved` would also turn autocast off
        own = [weight.device.type for weight in islice(module.parameters(), 1)]
    for kind in (*own, "cpu", "cuda"):
        casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
        if casts and (dtype := torch.get_autocast_dtype(kind)).itemsize == 2:
            devices = (kind, own[0]) if own and kind != own[0] else None
            return str(dtype).removeprefix("torch."), devices
    return None


def _has_dropout(module: nn.Module) -> bool:
    if is_training(module):
        return False
    if isinstance(module, nn.modules.dropout._DropoutNd):
        return bool(module.p > 0)
    return isinstance(module, nn.MultiheadAttention | nn.RNNBase) and module.dropout > 0
