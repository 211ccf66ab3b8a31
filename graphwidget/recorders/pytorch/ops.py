"""Turns an op that has run into nodes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import compress
from typing import Any

import torch

from graphwidget.graph.draft import Kind
from graphwidget.graph.naming import join
from graphwidget.recorders.pytorch.arrays import is_faking
from graphwidget.recorders.pytorch.backward import RECOMPUTED, Backward, Site
from graphwidget.recorders.pytorch.calls import Call, PlacedOp
from graphwidget.recorders.pytorch.collectives import Collectives, Transfer
from graphwidget.recorders.pytorch.op_log import Entry
from graphwidget.recorders.pytorch.schemas import LITERAL, tensors_in
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.statistics import UNMEASURED
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.updates import Updates
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs.step import Phase

_MOST_PENDING_BYTES = 2**26  # of host copies, before the host waits for the device
_BACKWARD, _OPTIMIZER = Phase.BACKWARD, Phase.OPTIMIZER


class Ops:
    note_mode: Callable[[PlacedOp, int], None]  # told each op that training or eval mode affects

    def __init__(
        self,
        versions: Versions,
        sources: SourceNodes,
        backward: Backward,
        updates: Updates,
        template: Template,
    ) -> None:
        self._versions, self._log, self._statistics = (
            versions,
            versions.log,
            versions.log.statistics,
        )
        self._sources, self._backward, self._updates = sources, backward, updates
        self._known = template.ops
        self.collectives = Collectives()
        self.without_grad: list[int] = []  # nodes that ran with autograd off
        self.untracked: list[int] = []  # other nodes, none of whose operands requires a gradient

    def protect(self, call: Call) -> None:
        """Saves what is still needed of the memory that the op will write."""
        versions, (names, read, written) = self._versions, call.op.roles
        if versions.values.postponed:
            for index in written:
                versions.values.copy_postponed(versions.memories.find(call.tensors[index])[0])
        if versions.plan.keep_suspects:
            call.backups = versions.evidence.back_up(
                call.op.schema,
                {names[i]: version for i, version in enumerate(call.versions) if read[i]},
                call.op.attrs,
                {call.versions[i]: call.tensors[i] for i in written if read[i]},
            )

    def finish(self, calls: list[Call], args: tuple[Any, ...], result: Any) -> None:
        results = [result] if type(result) is torch.Tensor else tensors_in(result)
        schema = calls[0].op.schema
        if schema.copies and calls[0].op.attrs.get("non_blocking"):
            self._wait_for_copy(calls, results)
        if schema.collective:
            self._finish_collective(calls[0], args, result)
        elif schema.unscales:
            for call in calls[:-1]:
                self._finish(call, [])
            first = len(self._log.outputs)
            self._finish(calls[-1], [], intact=False)
            if calls[-1].op.roles.names[-1] == "found_inf":
                self._updates.scaler_flags += range(first, len(self._log.outputs))
        elif len(calls) == 1:
            if schema.waits:
                place = self._versions.memories.find(args[0])
                self._versions.measure_received(place, lambda transfer: True)
            self._finish(calls[0], results)
        else:
            for index, call in enumerate(calls):
                self._finish(call, results[index :: len(calls)])
        self.bound_pending()

    def bound_pending(self) -> None:
        if self._statistics.pending_bytes > _MOST_PENDING_BYTES:
            self._versions.evidence.decide()

    def _wait_for_copy(self, calls: list[Call], results: list[torch.Tensor]) -> None:
        """A non-blocking copy to the host returns before it has written anything."""
        targets = results + [call.tensors[i] for call in calls for i in call.op.roles.written]
        devices = {t.device for call in calls for t in call.tensors if not (t.is_cpu or t.is_meta)}
        if devices and any(target.is_cpu for target in targets):
            for device in devices:
                self._log.statistics.note_queue(device)
            self._log.statistics.fetch()

    def _finish_collective(self, call: Call, args: tuple[Any, ...], result: Any) -> None:
        node, memories = len(self._log.entries), self._versions.memories
        if self._sources.sharded:
            memories.note_resizing(memories.alive().values(), node)
        # What it returns beside the tensors that it writes are its inputs, or a handle.
        results = [] if call.op.roles.written else tensors_in(result)
        sent = compress(call.tensors, call.op.roles.read)
        self._finish(call, results, transfer=Transfer(result, sent))
        if node < len(self._log.entries):
            self.collectives.add(node, call.op.schema, args)

    def add_node(self, call: Call) -> int:
        op = call.op
        # Another node may have come in between.
        node = self._log.repeat_node(op) if op.start == self._log.position else self._new_node(call)
        self.tie_to_autograd(op, node, call.tensors, call.sequence)
        return node

    def tie_to_autograd(
        self, op: PlacedOp, node: int, tensors: Sequence[torch.Tensor], sequence: int
    ) -> None:
        backward = self._backward
        phase, scope, _, forward, _, scales_loss = op.site
        if forward >= 0:
            backward.forward_of[node] = forward
        elif phase is _BACKWARD and scope.startswith(RECOMPUTED):
            backward.recomputed.append(node)
        elif scales_loss:
            backward.loss_scale.products.add(node)
        tracked = True
        if not torch.is_grad_enabled():
            self.without_grad.append(node)
        else:
            for tensor in tensors:
                if tensor.requires_grad:
                    break
            else:
                tracked = False
                self.untracked.append(node)
        if op.shows_mode:
            self.note_mode(op, node)
        backward.link(node, sequence, tracked)

    def _new_node(self, call: Call) -> int:
        log, op, operands = self._log, call.op, tuple(call.versions)
        schema, site, (names, read, _) = op.schema, op.site, op.roles
        after: tuple[int, ...] = ()
        if not all(read):
            after = tuple(v for v, used in zip(operands, read, strict=True) if not used and v >= 0)
            names, operands = tuple(compress(names, read)), tuple(compress(operands, read))
        entry = Entry(
            join(site.scope, schema.op),
            schema.op,
            Kind.OP,
            site.phase,
            operands,
            names,
            site.location,
            None,
            after,
            schema.meaning.domain,
        )
        start, node = log.position, log.add_node(entry, op.attrs)
        if op.key is not None and op.key[0] == start:
            op.entry, op.end, op.start = log.entries[node], log.position, start
            self._known[op.key] = op
        return node

    def _finish(
        self,
        call: Call,
        results: list[torch.Tensor],
        intact: bool = True,
        transfer: Transfer | None = None,
    ) -> None:
        versions, op, tensors = self._versions, call.op, call.tensors
        written: Any = ()
        if op.roles.written:
            written = {}
            for index in op.roles.written:
                written[id(tensors[index])] = tensors[index]
            if len(written) > 1 or len(results) != 1 or id(results[0]) not in written:
                returned = set(map(id, results))
                results = results + [one for key, one in written.items() if key not in returned]
        elif not tensors:
            if op.schema.op == LITERAL:
                self._add_literal(op.site, results[0])
            if op.schema.op == LITERAL or not results:
                return
        elif results and results[0] is tensors[0] and self._changes_nothing(call, results):
            return
        node = self.add_node(call)
        for tensor in results:
            place, row = versions.memories.find(tensor), None
            if op.schema.keeps_elements:
                row = self._log.row_of_view(call.versions[0], place[1])
            version = versions.add_output(node, tensor, place, row, id(tensor) in written, transfer)
            if op.schema.allocates:
                versions.unwritten.allocated.append(place[0])
            if op.site.phase is _OPTIMIZER:
                self._sources.note_update(version, op.owner, place[0])
        if not self._statistics.all_finite:
            self.keep_evidence(call, node, results, intact)

    def keep_evidence(
        self, call: Call, node: int, results: Sequence[torch.Tensor], intact: bool = True
    ) -> None:
        if not self._versions.plan.keep_suspects:
            return
        rows, (_, read, written) = self._log.rows, call.op.roles
        present = {
            version: call.tensors[index]
            for index, version in enumerate(call.versions)
            if intact and read[index] and index not in written
        }
        present |= enumerate(results, self._log.first_outputs[node])
        present = {v: t for v, t in present.items() if rows[v] != UNMEASURED}
        self._versions.evidence.consider(node, present, call.backups or {})

    def _changes_nothing(self, call: Call, results: list[torch.Tensor]) -> bool:
        """Such as `to` with the dtype that a tensor has, which only inference mode lets through."""
        if len(results) != 1 or len(call.tensors) != 1:
            return False
        return self._versions.peek(call.tensors[0]) == call.versions[0]

    def _add_literal(self, site: Site, tensor: torch.Tensor) -> None:
        """`torch.tensor(...)` and `torch.from_numpy(...)`."""
        attrs = {}
        if not tensor.dim() and not (tensor.is_meta or is_faking()):
            attrs["value"] = tensor.item()
        scope, phase = site.scope, site.phase
        if self._updates.optimizers and not torch.is_grad_enabled():
            scope, phase = "optimizer", Phase.OPTIMIZER
        entry = Entry(
            join(scope, "constant"), "Const", Kind.CONSTANT, phase, location=site.location
        )
        self._sources.unnamed.add(self._versions.add_single(entry, tensor, attrs))
