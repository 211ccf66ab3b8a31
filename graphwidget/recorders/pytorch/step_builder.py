"""Everything observed in one step, and its conversion to a `Step`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter
from types import FrameType
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from graphwidget.graph.draft import Kind
from graphwidget.recorders.measuring import wanted_tensors
from graphwidget.recorders.pytorch import containers
from graphwidget.recorders.pytorch.backward import Backward
from graphwidget.recorders.pytorch.buffers import BufferLog, LastingBuffers
from graphwidget.recorders.pytorch.failures import Failures
from graphwidget.recorders.pytorch.graph_cache import GraphCache
from graphwidget.recorders.pytorch.module_walk import RepeatedWalk
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.op_log import Output
from graphwidget.recorders.pytorch.ops import Ops
from graphwidget.recorders.pytorch.placing import Placer
from graphwidget.recorders.pytorch.previous_step import PreviousStep
from graphwidget.recorders.pytorch.returned import ReturnedValues
from graphwidget.recorders.pytorch.rollback import Rollback
from graphwidget.recorders.pytorch.routine import Routines
from graphwidget.recorders.pytorch.shards import ShardExchange
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.tensor_summary import TensorSummary
from graphwidget.recorders.pytorch.training.annotator import TrainingAnnotator, TrainingHistory
from graphwidget.recorders.pytorch.updates import Updates
from graphwidget.recorders.pytorch.versions import CompiledPlan, Versions
from graphwidget.recorders.pytorch.wrappers import is_training
from graphwidget.runs.note import Note
from graphwidget.runs.ranks import SHARDS
from graphwidget.runs.returned import set_returned
from graphwidget.runs.step import (
    COUNT_STATS,
    FLOAT_STATS,
    GRADIENTS_TESTED,
    MODEL_NOT_SEEN,
    STATS,
    STRAYS,
    UNOBSERVED,
    Phase,
    Roles,
    RunError,
    Status,
    Step,
)
from graphwidget.runs.training_facts import SKIPPED

_SHARDS_ALONE = (
    "Not all ranks recorded the same steps. Where one is missing, a sharded tensor has the shape "
    "and statistics of this rank's shard."
)


class Annotator(Protocol):
    """Gathers facts while a step runs, and then hangs them on it."""

    def annotate(self, step: Step) -> None: ...


@dataclass
class Recording:
    """What outlasts a step."""

    root: torch.nn.Module | None
    walk_modules: RepeatedWalk
    plan: CompiledPlan
    graphs: GraphCache
    note: Callable[[Note], None]
    template: Template = field(default_factory=Template)
    previous_step: PreviousStep = field(default_factory=PreviousStep)
    lasting_buffers: LastingBuffers = field(default_factory=LastingBuffers)
    training: TrainingHistory = field(default_factory=TrainingHistory)
    shard_exchange: ShardExchange = field(default_factory=ShardExchange)


class StepBuilder:
    def __init__(
        self, number: int, recording: Recording, after_backward: Callable[[], None]
    ) -> None:
        self.number, self._recording = number, recording
        template = recording.template
        self.versions = versions = Versions(recording.plan, template, recording.previous_step)
        self.log = versions.log
        versions.memories.take_over(recording.lasting_buffers.held)
        self.modules = modules = ModuleTree(recording.walk_modules())
        self._model_weights = list(modules.weights)
        self._model_scopes = set(modules.labels)
        self.sources = sources = SourceNodes(versions, modules, template, recording.previous_step)
        versions.introduce = sources.introduce
        self.backward = Backward(versions, modules, sources, after_backward)
        self.updates = Updates(versions, modules, sources, self.backward)
        self.placer = Placer(versions, modules, sources, self.backward, self.updates, template)
        self.ops = Ops(versions, sources, self.backward, self.updates, template)
        self.rollback = Rollback(self.log, versions.plan.max_bytes)
        self.annotators: list[Annotator] = [self.backward.loss_scale, self.ops.collectives]
        self.buffers = BufferLog(versions, modules, self.backward, recording.lasting_buffers)
        self.training = TrainingAnnotator(
            number, recording.training, versions, modules, sources, self.backward, self.ops
        )
        self.routines = Routines(
            versions, sources, self.backward, self.updates, self.placer, self.ops, template
        )
        self.backward.at_start = self.training.before_backward
        self.ops.note_mode = self.training.modes.note
        self.annotators.append(self.training)
        self.failures = Failures(self.log)
        self.returned = ReturnedValues()
        self._result_names: Counter[str] = Counter()
        self._stand_ins: dict[int, str] = {}

    def note_alias(
        self, alias: torch.Tensor, tensor: torch.Tensor, frame: FrameType | None
    ) -> None:
        self.versions.same_as(alias, tensor)
        self.training.note_detach(tensor, frame)
        if self.backward.passes and not self.updates.optimizers:
            self.updates.note_alias(tensor, frame)

    def name_results(self, result: Any, *, of_model: bool) -> None:
        """If the model itself never runs, the last of its parts to run stands in for it."""
        named: dict[int, str] = {}
        for name, tensor in containers.named_results(result):
            if torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                continue
            if (known := self.versions.peek(tensor) >= 0) or of_model:
                named.setdefault(version := self.versions.read(tensor, name), name)
                if not known:
                    self.sources.met_midway.add(version)
                if of_model:
                    self._add_result(version, name)
                    self.versions.keep_if_wanted(version, tensor)
                    self.returned.add_tensor(name, version, tensor)
        if of_model:
            self.returned.add_plain_values(result)
        self._stand_ins = named
        if torch.is_grad_enabled():
            root = self._recording.root
            tensors = (tensor for _, tensor in containers.named_results(result))
            self.buffers.note_results(tensors, training=root is None or is_training(root))

    def _add_result(self, version: int, name: str) -> None:
        if version not in self.log.tensor_names:
            earlier = self._result_names[name]
            self._result_names[name] += 1
            self.log.tensor_names[version] = f"{name}@{earlier}" if earlier else name
            self.log.results.append(version)

    def module_failed(self, error: BaseException, arguments: Mapping[str, Any]) -> None:
        if self.failures.has_seen(error):  # in a module further in
            return
        found = {
            name: version
            for argument, value in arguments.items()
            for name, tensor in containers.named_tensors(argument, value)
            if (version := self.versions.peek(tensor)) >= 0
        }
        self.failures.module_failed(error, self.modules.scope, found)

    def finish(self, error: BaseException | None) -> Step | None:
        versions = self.versions
        self.log.even_out()
        if not self.log.results:
            for version, name in self._stand_ins.items():
                self._add_result(version, name)
        if error is not None and (node := self.backward.overwritten_op(error)) is not None:
            self.failures.op_failed(node, error)
        blamed = None if error is None else self.failures.blame(error)
        if not self.log.entries:
            return None
        step = self.so_far(failed=error is not None)
        if outputs := self.returned.finish():
            set_returned(step, outputs)
        names = step.graph.columns.names
        if error is not None:
            step.error = RunError(None if blamed is None else names[blamed], error)
        if reason := self._blind_spot(step):
            step.scalars[UNOBSERVED], step.facts[UNOBSERVED] = 1.0, reason
        self.buffers.annotate(step, blamed, error)
        alive, layouts = versions.memories.alive(), versions.memories.layouts
        self.buffers.remember(step, alive.values())
        self._recording.previous_step.remember(self.log, names, alive, layouts)
        self._recording.template.trim(len(self.log.entries))
        return step

    def _blind_spot(self, step: Step) -> str | None:
        if self.log.statistics.out_of_memory:
            return "the device ran out of memory while tensors were measured"
        if opaque := self.log.statistics.opaque_class:
            roles = step.roles
            judged = [*roles.outputs, *roles.losses, *roles.gradients.values()]
            if (step.stats["nan_count"][judged] < 0).any():
                return f"its results are of the tensor subclass {opaque}, which cannot be measured"
        if step.error or step.roles.gradients or not self._model_weights:
            return None
        # One of its parameters is usually among the first nodes, so this ends early.
        log, ours = self.log, {weight.name for weight in self._model_weights}
        for entry in log.entries:
            if entry.phase is not Phase.FORWARD or entry.kind is not Kind.OP:
                continue
            if "/" in entry.name and entry.name.rpartition("/")[0] in self._model_scopes:
                return None
            if any(log.producer(operand).name in ours for operand in entry.operands):
                return None
        if any(log.producer(result).kind is Kind.OP for result in log.results):
            return None
        return MODEL_NOT_SEEN

    def close(self) -> None:
        """Breaks our reference cycles, so that the step's copies go at once."""
        del self.versions.introduce, self.backward.at_start
        self.log.freed.clear()

    def so_far(self, *, failed: bool = False) -> Step:
        log, versions, values = self.log, self.versions, self.versions.values
        versions.settle()
        changed = self.updates.changed()
        versions.settle()
        values.copy_postponed()
        table = log.statistics.rows[log.rows]
        outputs, shards = self._pool_shards(table, wait=not failed)
        graph, attrs = self._recording.graphs.graph_of(log, outputs, self.modules.labels)
        stats = np.empty(len(table), dtype=STATS)
        for column, name in enumerate((*FLOAT_STATS, *COUNT_STATS)):
            stats[name] = table[:, column]
        stats["status"] = np.where(table[:, -1] < 0, Status.NOT_RECORDED, Status.STATS_ONLY)
        step = Step(self.number, graph, stats, roles=self._roles(changed), attrs=attrs)
        arrays, unasked = values.arrays(), self._unasked(step)
        stats["status"][list(values.evicted - unasked)] = Status.EVICTED
        step.values = {
            version: array for version, array in arrays.items() if version not in unasked
        }
        stats["status"][list(step.values)] = Status.KEPT
        if not log.statistics.all_finite:
            if self.updates.branched_on_gradients():
                step.facts[GRADIENTS_TESTED] = True
            if strays := self.sources.strays():
                step.facts[STRAYS] = tuple(strays)
        if shards:
            step.facts[SHARDS] = shards
        for annotator in self.annotators:
            annotator.annotate(step)
        if GRADIENTS_TESTED in step.facts:  # The next step may be the one to clear them.
            step.scalars[SKIPPED] = 1.0
        return step

    def _pool_shards(self, table: NDArray[np.float64], *, wait: bool) -> tuple[list[Output], Any]:
        """Gives sharded tensors their whole statistics and shapes. Also returns the local rows."""
        log, sharded = self.log, self.sources.sharded
        if not sharded:
            return log.outputs, None
        names = {log.producer(version).name: version for version in sharded}
        parts = {
            name: (sharded[version], TensorSummary._make(table[version].tolist()))
            for name, version in names.items()
        }
        whole = self._recording.shard_exchange.pool(self.number, parts, wait=wait)
        if len(whole) < len(parts):
            self._recording.note(Note(_SHARDS_ALONE))
        if not whole:
            return log.outputs, None
        outputs, pooled = list(log.outputs), [names[name] for name in whole]
        local = table[pooled, :-1]
        table[pooled] = list(whole.values())
        for version in pooled:
            key = outputs[version].layout.dtype, sharded[version].shape, None, 0
            layout = self._recording.template.layouts[key]
            outputs[version] = outputs[version]._replace(layout=layout)
        return outputs, (np.array(pooled), local)

    def _unasked(self, step: Step) -> set[int]:
        """What was copied on the strength of a name that the finished graph does not match."""
        plan, values = self.versions.plan, self.versions.values
        if not values.asked or "" in plan.keep:
            return set()
        wanted = wanted_tensors(step, plan)
        return {version for version in values.asked - values.suspected if not wanted[version]}

    def _roles(self, changed: dict[int, int]) -> Roles:
        phases = np.frombuffer(bytearray(map(attrgetter("phase"), self.log.entries)), np.int8)
        applied, skipped = self.updates.verdict()
        return Roles(
            phases=phases if phases.any() else None,
            outputs=list(self.log.results),
            losses=list(self.backward.losses),
            gradients=dict(self.backward.gradients),
            applied=applied,
            updates=changed,
            forward_of=dict(self.backward.forward_of),
            update_skipped=skipped,
        )
