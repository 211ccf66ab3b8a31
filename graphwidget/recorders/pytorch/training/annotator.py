"""Hears of a step's backward passes, updates and module calls, and writes its `TrainingFacts`."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from types import FrameType
from typing import Any

import numpy as np
import torch

from graphwidget.recorders.pytorch.backward import Backward
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.ops import Ops
from graphwidget.recorders.pytorch.source_lines import user_line
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.training.batches import Batches
from graphwidget.recorders.pytorch.training.cadence import Cadence, Waiting
from graphwidget.recorders.pytorch.training.detaching import written_detach
from graphwidget.recorders.pytorch.training.modes import Modes
from graphwidget.recorders.pytorch.training.samples import WeightSamples
from graphwidget.recorders.pytorch.training.used_gradients import Ledger, UsedGradients
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs.step import FLOAT_STATS, Phase, Step
from graphwidget.runs.training_facts import (
    BEHAVIOUR,
    DISCARDED,
    PASSES,
    SKIPPED,
    UPDATES,
    TrainingFacts,
    WeightState,
    checksum,
    scalar_value,
    squared_norm,
)

_TRAINABLE, _IN_MODEL, _HELD, _SHARDED = (
    int(WeightState[name]) for name in ("TRAINABLE", "IN_MODEL", "HELD", "SHARDED")
)


class TrainingHistory:
    """What outlasts a step."""

    def __init__(self) -> None:
        self.used_gradients: Ledger = {}
        self.has_optimizer = False
        self.waiting: Waiting | None = None


class TrainingAnnotator:
    def __init__(
        self,
        number: int,
        history: TrainingHistory,
        versions: Versions,
        modules: ModuleTree,
        sources: SourceNodes,
        backward: Backward,
        ops: Ops,
    ) -> None:
        self._history, self._versions, self._sources = history, versions, sources
        self._backward, self._ops = backward, ops
        self._in_model = set(sources.named)
        self.modes, self.batches = Modes(modules), Batches(versions)
        self._used = UsedGradients(history.used_gradients, versions, number)
        self._cadence = Cadence(history.waiting, self._used, number)
        self._samples = WeightSamples()
        self._detached: dict[int, tuple[str, str | None]] = {}
        self._roots: dict[bool, list[int]] = {True: [], False: []}  # by whether they fill `.grad`
        self._first_of_pass = 0
        self._rates: dict[int, Any] = {}  # by the id of each weight that an optimizer holds
        self._updates, self._by_hand = 0, False
        self._had_state = self._fresh_state = False
        self._update_line: str | None = None  # of the first
        self._latest_line: str | None = None

    def enter_module(self, module: torch.nn.Module, line: str | None) -> None:
        """Of a module that no other has called."""
        self.modes.enter(module, line)
        self._cadence.enter_module()

    def note_detach(self, tensor: torch.Tensor, frame: FrameType | None) -> None:
        if (
            frame
            and (spelling := written_detach(frame))
            and (version := self._versions.peek(tensor)) >= 0
        ):
            self._detached.setdefault(version, (spelling, user_line(frame)))

    def before_backward(self, roots: list[int], accumulates: bool) -> None:
        self._roots[accumulates] += roots
        self._first_of_pass = len(self._versions.log.entries)
        self._used.before_backward()
        self._cadence.before_backward(accumulates)

    def after_backward(self) -> None:
        self._used.after_backward(self._first_of_pass)

    def enter_optimizer(self, optimizer: torch.optim.Optimizer, frame: FrameType) -> None:
        if not self._history.has_optimizer:  # What was written by hand was no update after all.
            self._history.has_optimizer = True
            self._used.forget()
            self._by_hand = False
        self._latest_line, self._had_state = user_line(frame), bool(optimizer.state)
        self._update_line = self._update_line or self._latest_line
        for group in optimizer.param_groups:
            rate = group.get("lr")  # A scheduler writes into a tensor's memory.
            rate = rate.detach().clone() if isinstance(rate, torch.Tensor) else rate
            self._rates.update(dict.fromkeys(map(id, group["params"]), rate))

    def leave_optimizer(self, optimizer: torch.optim.Optimizer) -> None:
        self._fresh_state |= not self._had_state and any(optimizer.state.values())
        self._updates += 1

    def before_update(self, optimizer: torch.optim.Optimizer | None) -> None:
        if optimizer is not None:
            weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        else:
            weights = [found.weight.tensor for found in self._sources.parameters.values()]
        weights = [weight for weight in weights if weight.is_leaf and weight.grad is not None]
        self._samples.take(weights)
        if optimizer is not None or not self._history.has_optimizer:
            self._by_hand |= optimizer is None
            self._cadence.update(optimizer, self._latest_line, self._used.apply(weights))

    def annotate(self, step: Step) -> None:
        facts, scalars = TrainingFacts(), step.scalars
        roots = self._roots[True] or self._roots[False] or step.roles.losses
        states = self._used.states()
        self.modes.describe(facts, states)
        self.batches.annotate(step, trained=bool(roots))
        if roots or self._rates:
            self._describe_weights(step, facts, states)
            self._describe_autograd(step, facts)
            self._add_curves(step, roots)
            scalars[UPDATES] = self._updates or float(self._by_hand and bool(step.roles.updates))
            scalars[SKIPPED] = float(step.roles.update_skipped)
            facts.updates_without_backward = self._cadence.updates_without_backward
            facts.fresh_state = self._fresh_state
            if self._cadence.discarded:
                scalars[DISCARDED] = 1.0
        self._history.waiting = self._cadence.waiting(self._learning(step))
        facts.write(step)
        modes = facts.trained_in_eval, facts.evaluated_in_training, facts.dropouts_in_eval
        unfed = bool(facts.updates_without_backward)
        conduct = len(step.stats), scalars.get(UPDATES), scalars.get(SKIPPED), unfed, modes
        scalars[BEHAVIOUR] = checksum([repr(conduct).encode(), bytes(facts.states)])

    def _learning(self, step: Step) -> Iterator[torch.Tensor]:
        """The weights whose gradient is not all zeros. A loop is right to drop a NaN."""
        gradients, columns = step.roles.gradients, step.graph.columns
        if not math.isfinite(squared_norm(step, list(gradients.values()))):
            return
        for weight, version in self._sources.parameters.values():
            gradient = gradients.get(int(columns.tensor_node[version]))
            whole = id(weight.tensor) in self._in_model and version not in self._sources.sharded
            if whole and gradient is not None and squared_norm(step, [gradient]) > 0:
                yield weight.tensor

    def _describe_autograd(self, step: Step, facts: TrainingFacts) -> None:
        forward = step.phases == Phase.FORWARD
        off, untracked = (np.array(n, int) for n in (self._ops.without_grad, self._ops.untracked))
        facts.without_grad = off[forward[off]].tolist()
        facts.untracked = untracked[forward[untracked]].tolist()
        made_forward = forward[step.graph.columns.tensor_node]
        facts.detached = {t: how for t, how in self._detached.items() if made_forward[t]}

    def _describe_weights(self, step: Step, facts: TrainingFacts, applied: dict[int, int]) -> None:
        sources, names = self._sources, step.graph.columns.names
        nodes = step.graph.columns.tensor_node.tolist()
        weights = {
            key: (names[nodes[version]], weight.tensor, version)
            for key, (weight, version) in sources.parameters.items()
            # Others are inputs that require a gradient, as for a penalty on it.
            if isinstance(weight.tensor, torch.nn.Parameter) or key in self._rates or key in applied
            if weight.tensor.requires_grad or key in self._rates
        }
        for key, weight in sources.without_node.items():
            if weight.trained and weight.tensor.requires_grad:
                weights[key] = weight.name, weight.tensor, -1
        changes = dict(self._samples.changes()) if step.roles.updates else {}
        known = self._rates.keys() & (sources.parameters.keys() | sources.without_node.keys())
        facts.foreign_weights, facts.update_line = len(self._rates) - len(known), self._update_line
        rates = {id(rate): _number(rate) for rate in self._rates.values()}
        facts.weights = [name for name, _, _ in weights.values()]
        facts.rates = [rates.get(id(self._rates.get(key)), math.nan) for key in weights]
        facts.states = [
            applied.get(key, 0)
            | _TRAINABLE * tensor.requires_grad
            | _IN_MODEL * (key in self._in_model)
            | _HELD * (key in self._rates)
            | _SHARDED * (version in sources.sharded)
            for key, (_, tensor, version) in weights.items()
        ]
        moved = _moved(step, step.roles.updates)
        shares, total, versions = [], 0.0, []
        for key, (_, _, version) in weights.items():
            node = nodes[version] if version >= 0 else -1
            share = math.nan if node in step.roles.updates else 0.0
            if (change := changes.get(key)) is not None:
                count = int(step.graph.columns.tensor_elements[version])
                share = change.share or (node in moved) / count  # The sample may miss a few rows.
                total += change.mean_square * count
                versions.append(version)
            shares.append(share)
        facts.changed = shares
        if versions and (size := squared_norm(step, versions)) > 0:
            step.scalars["update_ratio"] = math.sqrt(total / size)
        elif self._updates and not any(shares):
            step.scalars["update_ratio"] = 0.0
        if self._rates and not math.isnan(first := _number(next(iter(self._rates.values())))):
            step.scalars["learning_rate"] = first
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            facts.process_count = torch.distributed.get_world_size()

    def _add_curves(self, step: Step, roots: Collection[int]) -> None:
        elements, losses = step.graph.columns.tensor_elements, []
        for root in roots:
            if elements[root] == 1 and step.stats["nan_count"][root] >= 0:
                scale = self._backward.loss_scale.behind(root)
                factor = 1.0 if scale is None else scalar_value(step, scale)
                losses.append(scalar_value(step, root) / factor if factor else math.nan)
        if losses:
            step.scalars["loss"], step.scalars[PASSES] = sum(losses), len(losses)


def _number(rate: object) -> float:
    return float(rate) if isinstance(rate, float | int | np.number | torch.Tensor) else math.nan


def _moved(step: Step, updates: dict[int, int]) -> set[int]:
    """The nodes whose statistics the step changed."""
    nodes = np.array(list(updates), int)
    old, new = (
        step.stats[step.graph.columns.first_output[nodes]],
        step.stats[list(updates.values())],
    )
    differs = np.logical_or.reduce([old[name] != new[name] for name in FLOAT_STATS])
    return set(nodes[differs].tolist())
