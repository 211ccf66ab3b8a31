"""Places backward ops beside the forward ops that they belong to, and names gradients."""

from __future__ import annotations

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable
from os.path import commonprefix
from types import FrameType
from typing import Any, NamedTuple

import torch

from graphwidget.graph.draft import Kind
from graphwidget.graph.naming import join
from graphwidget.recorders.pytorch.loss_scale import LossScale
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.op_log import Entry
from graphwidget.recorders.pytorch.saved_tensors import failed_sequence
from graphwidget.recorders.pytorch.schemas import BACKWARD_SEED
from graphwidget.recorders.pytorch.shards import sharding_of
from graphwidget.recorders.pytorch.source_lines import enclosing, user_line
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs.step import Phase

RECOMPUTED = "gradients/recomputed"
_ENGINE = "_engine_run_backward"
_MOST_NODES_PER_OP = 8


class Site(NamedTuple):
    """Where an op belongs."""

    phase: Phase
    scope: str
    location: str | None
    forward: int = -1
    attrs: dict[str, Any] | None = None
    scales_loss: bool = False  # it is a GradScaler's product


class Backward:
    # Told a pass's roots, and whether it fills `.grad`.
    at_start: Callable[[list[int], bool], None]

    def __init__(
        self,
        versions: Versions,
        modules: ModuleTree,
        sources: SourceNodes,
        at_end: Callable[[], None],
    ) -> None:
        self._versions, self._log = versions, versions.log
        self._modules, self._sources, self._at_end = modules, sources, at_end
        self.losses: list[int] = []
        self.gradients: dict[int, int] = {}  # parameter node -> tensor
        self.forward_of: dict[int, int] = {}
        self.recomputed: list[int] = []  # nodes
        self.passes = 0
        self.consumed: set[int] = set()  # gradients that an update has used
        self._by_sequence: dict[int, int] = {}
        self._sequence = torch._C._autograd._get_sequence_nr() - 1
        self._by_line: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        self._indexed = 0
        self._previous = -1
        self.running = False
        self._distributed = -1  # the sequence number of the last op on a DTensor
        self.loss_scale = LossScale(self._log)
        self._scale: int | None = None  # in the loss of the pass under way

    def link(self, node: int, sequence: int, differentiable: bool) -> None:
        """Autograd numbers its nodes, and makes an op's just before the op reaches us.

        A write into a view makes more of them afterwards, which show at the next op.
        """
        if sequence == self._distributed:  # The last of its local ops makes its result.
            self._by_sequence[sequence], differentiable = node, True
        if sequence != self._sequence:
            if self._previous >= 0 and not (differentiable and sequence == self._sequence + 1):
                start = max(self._sequence + 1, sequence - _MOST_NODES_PER_OP)
                self._by_sequence.update(dict.fromkeys(range(start, sequence + 1), self._previous))
            if differentiable:
                self._by_sequence[sequence] = node
            self._sequence = sequence
        if differentiable:
            self._previous = node

    def note_distributed_op(self) -> None:
        """Autograd sees an op on DTensors, and we see the local ops that it turns into."""
        sequence = torch._C._autograd._get_sequence_nr() - 1
        self._distributed = sequence if sequence != self._sequence else -1

    def context(self, frame: FrameType | None) -> tuple[Any, ...] | None:
        """In a backward pass, all that `site` depends on; None where that is not cheap to say."""
        step = torch._C._current_autograd_node()
        if not self.running or step is None:
            return None
        if (forward := self._by_sequence.get(step._sequence_nr())) is None:
            return None
        if (torch.is_grad_enabled() or self._modules.stack) and self._is_recomputing(frame):
            return forward, self._modules.scope, user_line(frame)
        return forward, step.name()

    def node_with(self, sequence: int) -> int:
        """The op that made an autograd node, or -1."""
        return self._by_sequence.get(sequence, -1)

    def overwritten_op(self, error: BaseException) -> int | None:
        """The forward op that lost a saved tensor to an in-place write, if that is the error."""
        sequence = failed_sequence(error)
        return None if sequence is None else self._by_sequence.get(sequence)

    def site(self, op: str, frame: FrameType | None, first: torch.Tensor | None) -> Site | None:
        """None outside a backward pass."""
        if torch._C._current_graph_task_id() < 0:
            self.running = False
            if op != BACKWARD_SEED or first is None or not enclosing(frame, "_make_grads"):
                return None
            self._add_loss(first)
            return Site(Phase.BACKWARD, "gradients", user_line(frame))
        if not self.running:
            self._begin(frame)
        step = torch._C._current_autograd_node()
        forward = -1 if step is None else self._by_sequence.get(step._sequence_nr(), -1)
        if self._is_recomputing(frame):
            location = user_line(frame)
            scope = self._modules.scope or self._scope_at_first(op, location, forward)
            return Site(Phase.BACKWARD, join(RECOMPUTED, scope), location, -1, {"recomputed": True})
        if step is None:
            return Site(Phase.BACKWARD, "gradients", user_line(frame))
        attrs = {"grad_fn": step.name().rpartition("::")[2]}
        if forward < 0:
            parameter = self._sources.parameters.get(id(getattr(step, "variable", None)))
            scope = parameter.weight.name.rpartition("/")[0] if parameter else ""
            return Site(Phase.BACKWARD, join("gradients", scope), user_line(frame), attrs=attrs)
        entry = self._log.entries[forward]
        attrs["forward"] = entry.name
        scope = entry.name.rpartition("/")[0]
        if entry.phase is Phase.BACKWARD:
            scope = scope.removeprefix(RECOMPUTED).removeprefix("gradients").lstrip("/")
        scope = join("gradients", scope)
        return Site(Phase.BACKWARD, scope, entry.location, forward, attrs)

    def _scope_at_first(self, op: str, location: str | None, near: int) -> str:
        """Where a recomputed op ran in the forward pass, if no module is called around it now."""
        entries = self._log.entries
        for node in range(self._indexed, len(entries)):
            if entries[node].phase is Phase.FORWARD:
                self._by_line[entries[node].op, entries[node].location].append(node)
        self._indexed = len(entries)
        nodes = self._by_line[op, location]
        if near < 0 or not nodes:
            return ""
        index = bisect_left(nodes, near)
        scopes = [
            entries[node].name.split("/")[:-1] for node in nodes[max(0, index - 1) : index + 1]
        ]
        anchor = entries[near].name.split("/")
        return "/".join(max(scopes, key=lambda scope: len(commonprefix([scope, anchor]))))  # noqa: RUF071

    def _is_recomputing(self, frame: FrameType | None) -> bool:
        if not torch.is_grad_enabled() and not self._modules.stack:
            return False
        found = enclosing(frame, _ENGINE, "recompute_fn", "backward")
        if found is not None and found.f_code.co_filename.endswith("checkpoint.py"):
            return True
        return self._modules.recomputing

    def _add_loss(self, tensor: torch.Tensor) -> None:
        if (version := self._versions.read(tensor)) not in self.losses:
            self.losses.append(version)
        self._scale = self.loss_scale.behind(version)

    def _begin(self, frame: FrameType | None) -> None:
        self.running = True
        self._distributed = -1
        self.link(-1, torch._C._autograd._get_sequence_nr() - 1, differentiable=False)
        self._versions.values.copy_postponed()
        if call := enclosing(frame, _ENGINE):
            given = call.f_locals
            roots = [root for root in given.get("t_outputs", ()) if isinstance(root, torch.Tensor)]
            for root in roots:
                self._add_loss(root)
            accumulates = bool(given["kwargs"].get("accumulate_grad"))
            self.at_start(list(map(self._versions.read, roots)), accumulates)
        # Queued twice over, to come after DDP's callback, which puts averaged gradients in place.
        queue = torch.autograd.Variable._execution_engine.queue_callback
        at_end = self._at_end
        queue(lambda: queue(at_end))

    def name_gradients(self) -> None:
        """Gives each gradient that the pass changed a node with its parameter's name."""
        self.running = False
        self.passes += 1
        versions, log, sources = self._versions, self._log, self._sources
        for weight in list(sources.without_node.values()):  # FSDP's ops never read an empty shard.
            if weight.trained and sharding_of(weight.tensor) and weight.tensor.grad is not None:
                sources.parameter(weight.tensor)
        if versions.in_flight:
            versions.settle()
        for weight, first in list(sources.parameters.values()):
            gradient = weight.tensor.grad if weight.tensor.is_leaf else None
            if gradient is None or (latest := versions.peek(gradient)) < 0:
                continue
            made = log.producer(latest)
            if made.op in ("Gradient", "State") or made.phase is not Phase.BACKWARD:
                continue
            source = versions.read(gradient)
            parameter = log.outputs[first].node
            earlier = self.gradients.get(parameter)
            name = f"gradients/{weight.name}"
            full_name = f"{weight.full_name}.grad" if earlier is None else None
            entry = Entry(
                name,
                "Gradient",
                Kind.OP,
                Phase.BACKWARD,
                (source,),
                ("grad",),
                made.location,
                full_name,
            )
            version = versions.add_single(entry, gradient, row=log.rows[source])
            if self._scale is not None:
                self.loss_scale.gradients[version] = self._scale
            if first in sources.sharded and (sharding := sharding_of(gradient)):
                sources.sharded[version] = sharding
            if earlier is not None and earlier not in self.consumed:
                # The plain name goes to the whole sum, which is what the optimizer sees.
                old, new = (log.outputs[one].node for one in (earlier, version))
                log.hand_over_name(old, new, f"{name}.partial")
                versions.keep_if_wanted(version, gradient)
            self.gradients[parameter] = version
            sources.owners[version] = weight.name
            sources.training.add(version)
