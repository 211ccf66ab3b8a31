"""Before an op runs, finds its operands' ids and where it belongs: from the template if it can."""

from __future__ import annotations

from itertools import chain
from types import FrameType
from typing import Any

import torch

from graphwidget.ops import Trait
from graphwidget.recorders.pytorch.arrays import PLAIN
from graphwidget.recorders.pytorch.backward import Backward, Site
from graphwidget.recorders.pytorch.bindings import runner_of
from graphwidget.recorders.pytorch.calls import (
    SETTINGS,
    Call,
    PlacedOp,
    Routine,
    Signature,
    drops_out,
    roles_of,
    signature_of,
)
from graphwidget.recorders.pytorch.collectives import Transfer
from graphwidget.recorders.pytorch.loss_scale import is_scaling
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.schemas import LITERAL, Schema, split_arguments, tensors_in
from graphwidget.recorders.pytorch.source_lines import user_line
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.updates import Updates
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.runs.step import Phase

_backward_pass = torch._C._current_graph_task_id
_next_sequence = torch._C._autograd._get_sequence_nr


class Placer:
    def __init__(
        self,
        versions: Versions,
        modules: ModuleTree,
        sources: SourceNodes,
        backward: Backward,
        updates: Updates,
        template: Template,
    ) -> None:
        self._versions, self._log, self._modules = versions, versions.log, modules
        self._sources, self._backward, self._updates = sources, backward, updates
        self._routines = template.routines
        self._known, self._signatures = template.ops, template.signatures

    def calls_of(
        self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType | None
    ) -> list[Call]:
        if self._versions.in_flight:
            if self._is_delivery(schema, args):
                return []
            if not (schema.meaning.view or schema.waits):
                self._measure_received_operands(schema, args, kwargs)
        kinds, spread = (schema, *map(type, args)), args
        signature = self._signatures.get(kinds) or self._signature(kinds)
        if signature and signature.lists_of:
            items = chain.from_iterable(signature.lists_of(args))
            if not SETTINGS.issuperset(map(type, items)):
                signature, spread = self._spread_out(schema, args)
        if signature is None or (context := self.context(frame)) is None:
            return self._work_out(schema, args, kwargs, frame)

        sources, log, arrival = self._sources, self._log, self._log.position
        tensors, settings = signature.tensors_of(spread), signature.settings_of(spread)
        versions = [
            sources.read(tensor, name, name in schema.written)
            for tensor, name in zip(tensors, signature.tensor_names, strict=True)
        ]
        # With the position, the last two settle what `Updates.scope_of` would say.
        state = log.position, len(log.outputs), self._backward.passes, len(sources.training)
        op = self._known.get(key := (*state, signature, context, *versions))
        if op is None or (
            (settings != op.settings or kwargs != op.keywords)
            and not op.take_settings(signature, settings, kwargs)
        ):
            calls = self._work_out(schema, args, kwargs, frame)
            if SETTINGS.issuperset(map(type, kwargs.values())):
                op = calls[0].op
                op.key, op.settings, op.keywords = key, settings, kwargs
            return calls
        routine = self._routines.get(arrival)
        if (routine is None or routine.op is not op) and _is_routine(op):
            self._routines[arrival] = Routine(
                op,
                schema.func,
                runner_of(schema.func, args),
                [*map(type, args)],
                signature,
                context,
                (*state, versions),
                writes=bool(op.roles.written),
                updates=op.site.phase is Phase.OPTIMIZER,
            )
        return [Call(op, tensors, versions, _next_sequence() - 1)]

    def context(self, frame: FrameType | None) -> tuple[Any, ...] | None:
        """All that an op's site depends on, besides its operands; None if that is hard to say."""
        if _backward_pass() >= 0:
            return self._backward.context(frame)
        if self._backward.running:
            return None
        updating = self._updates.optimizers and not torch.is_grad_enabled()
        return self._modules.scope, user_line(frame), not self._modules.stack, not updating

    def _signature(self, kinds: tuple[Any, ...]) -> Signature | None:
        if not kinds[0].repeatable:
            return None
        if kinds not in self._signatures:
            self._signatures[kinds] = signature_of(*kinds)
        return self._signatures[kinds]

    def _spread_out(
        self, schema: Schema, args: tuple[Any, ...]
    ) -> tuple[Signature | None, tuple[Any, ...]]:
        """With the items of each list of tensors as arguments."""
        kinds: list[Any] = [schema]
        spread: list[Any] = []
        for argument in args:
            if type(argument) is not list or SETTINGS.issuperset(map(type, argument)):
                kinds.append(type(argument))
                spread.append(argument)
            elif all(type(item) in PLAIN for item in argument):
                kinds.append((torch.Tensor,) * len(argument))
                spread += argument
            else:
                return None, args
        return self._signature(tuple(kinds)), tuple(spread)

    def _work_out(
        self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any], frame: FrameType | None
    ) -> list[Call]:
        sequence = _next_sequence() - 1
        in_backward = self._backward.site(schema.op, frame, args[0] if args else None)
        site = in_backward or Site(Phase.FORWARD, self._modules.scope, user_line(frame))
        calls = []
        for operands, attrs in split_arguments(schema, args, kwargs):
            if schema.op == LITERAL:
                operands = []
            found = list(map(self._sources.version_of, operands))
            tensors = [operand.tensor for operand in operands]
            attrs = attrs | site.attrs if site.attrs else attrs
            op = PlacedOp(schema, roles_of(operands), attrs, site)
            if schema.follows_mode:
                tracks = schema.meaning.has(Trait.TRACKS_STATISTICS) and bool(op.roles.written)
                op.shows_mode = tracks or drops_out(op)
            if not in_backward and (
                update := self._updates.scope_of(schema.meaning, operands, found)
            ):
                op.site, op.owner = Site(Phase.OPTIMIZER, update[0], site.location), update[1]
            if schema.meaning.operation == "mul" and len(tensors) == 2 and is_scaling(frame):
                op.site = op.site._replace(scales_loss=True)
            calls.append(Call(op, tensors, found, sequence))
        return calls

    def _is_delivery(self, schema: Schema, args: tuple[Any, ...]) -> bool:
        """Gloo reduces a private copy, and `wait` cuts this rank's part out with ordinary ops."""
        find, in_flight = self._versions.memories.find, self._versions.in_flight
        delivers = schema.copies and schema.written and find(args[0])[0] in in_flight
        if not (delivers or schema.meaning.view):
            return False
        if type(source := args[1] if delivers else args[0]) is not torch.Tensor:
            return False
        memory, layout = find(source)
        if memory.origin is not None or memory.parameter or layout.strides is None:
            return False
        size = source.untyped_storage().nbytes()
        return any(size in one.transfer.sent for ones in in_flight.values() for one in ones)

    def _measure_received_operands(
        self, schema: Schema, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        """A program uses a collective's result only once it is there, unless to queue another."""

        def finished(transfer: Transfer) -> bool:
            return transfer.is_complete() if schema.collective else not transfer.functional

        for tensor in tensors_in([*args, *kwargs.values()]):
            self._versions.measure_received(self._versions.memories.find(tensor), finished)


def _is_routine(op: PlacedOp) -> bool:
    schema = op.schema
    return (
        type(schema.func) is torch._ops.OpOverload
        and op.roles.written in ((), (0,))
        and not (schema.takes_tensor_lists or schema.allocates or op.attrs.get("non_blocking"))
    )
