"""The short way for the commonest op: the one that an earlier step ran next, on plain tensors.

One function does what `Placer` and `Ops` do in twenty, and hands over to them at anything unusual.
The step must come out the same either way.
"""

from __future__ import annotations

from collections.abc import Callable
from types import FrameType
from typing import Any

import torch

from graphwidget.recorders.pytorch.backward import Backward
from graphwidget.recorders.pytorch.calls import Call
from graphwidget.recorders.pytorch.op_log import Output
from graphwidget.recorders.pytorch.ops import Ops
from graphwidget.recorders.pytorch.placing import Placer
from graphwidget.recorders.pytorch.source_nodes import SourceNodes
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.updates import Updates
from graphwidget.recorders.pytorch.versions import Versions

MISSED = object()  # The op has not run.
_Tensor = torch.Tensor
_ONLY_TENSORS = frozenset({_Tensor})
_NUMBERS = (float, int, bool)
_new_tuple = tuple.__new__
_next_sequence = torch._C._autograd._get_sequence_nr


class Routines:
    def __init__(
        self,
        versions: Versions,
        sources: SourceNodes,
        backward: Backward,
        updates: Updates,
        placer: Placer,
        ops: Ops,
        template: Template,
    ) -> None:
        self._versions, self._sources, self._backward = versions, sources, backward
        self._updates, self._placer, self._ops = updates, placer, ops
        self._log, self._memories, self._next = versions.log, versions.memories, template.routines
        plan = versions.plan
        # Then something may have to be saved before a write, or checked after an update.
        self._careful = plan.keep_suspects or plan.before_update is not None or versions.keeps_any
        self._plain_outputs = not (versions.keeps_any or versions.memories.on_new)

    def run(
        self,
        func: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        frame: FrameType | None,
        lock: Any,
        may_retry: Callable[[list[Call], Exception], bool],
    ) -> Any:
        """Runs and records the op, or gives MISSED."""
        log, sources, backward = self._log, self._sources, self._backward
        with lock:
            routine = self._next.get(log.position)
            if (
                routine is None
                or routine.func is not func
                or routine.kinds != [*map(type, args)]
                or routine.context != self._placer.context(frame)
                or self._versions.in_flight
            ):
                return MISSED
            op, writes, updates = routine.op, routine.writes, routine.updates
            if (self._careful and (writes or updates)) or (
                updates and self._updates.announced != backward.passes
            ):
                return MISSED
            tensors, by_id = routine.signature.tensors_of(args), self._memories.by_id
            versions: list[int] = []
            for tensor in tensors:
                if id(tensor) not in sources.without_node:
                    try:
                        storage = tensor.untyped_storage()
                        memory = by_id[id(storage)]
                        version, seen, layout = memory.views[id(tensor)]
                        key = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
                        if (
                            layout.key == key
                            and (not memory.detached or storage.resizable())
                            and memory.holder() is storage
                            and seen == len(memory.writes)
                        ):
                            versions.append(version)
                            continue
                    except (KeyError, RuntimeError):
                        pass
                name = op.roles.names[len(versions)]
                versions.append(sources.read(tensor, name, name in op.schema.written))
            outputs = log.outputs
            version = len(outputs)
            state = log.position, version, backward.passes, len(sources.training), versions
            if state != routine.state:
                return MISSED
            settings = routine.signature.settings_of(args)
            if (settings != op.settings or kwargs != op.keywords) and not op.take_settings(
                routine.signature, settings, kwargs
            ):
                return MISSED
            sequence = _next_sequence() - 1

        while True:
            try:
                result = routine.run(*args, **kwargs)
                break
            except Exception as error:
                if not may_retry([Call(op, tensors, versions, sequence)], error):
                    raise

        with lock:
            results: Any = (result,)
            if writes:
                usual = result is tensors[0]
            elif type(result) is _Tensor:
                usual = not tensors or result is not tensors[0]
            elif type(result) in _NUMBERS:
                results, usual = (), bool(tensors)
            else:
                results = result
                usual = type(result) is tuple and _ONLY_TENSORS.issuperset(map(type, result))
            if not usual or log.position != op.start:
                self._ops.finish([Call(op, tensors, versions, sequence)], args, result)
                return result
            node = log.repeat_node(op)
            self._ops.tie_to_autograd(op, node, tensors, sequence)
            memories, statistics = self._memories, log.statistics
            keeps_elements = op.schema.keeps_elements
            for tensor in results:
                try:
                    storage = tensor.untyped_storage()
                    key = tensor.dtype, tensor.shape, tensor.stride(), tensor.storage_offset()
                    layout, found = memories.layouts[key], by_id.get(id(storage))
                    plain, fresh = self._plain_outputs, not found or found.holder() is not storage
                except RuntimeError:
                    plain, found = False, None
                # Whenever Ctrl-C comes, a memory refers only to tensors that the log has.
                if plain and fresh and not (writes or keeps_elements):
                    row = statistics.measure(tensor, layout, version)
                    memory = memories.filled(storage, tensor, layout, version)
                    outputs.append(_new_tuple(Output, (node, layout, memory.device, True)))
                    log.rows.append(row)
                    log.buffer_of.append(version)
                    by_id[id(storage)] = memory
                    memories.all.append(memory)
                elif (
                    plain
                    and found
                    and not fresh
                    and found.origin
                    and found.buffer >= 0
                    and not (writes and found.size != storage.nbytes())
                ):
                    shared = log.row_of_view(versions[0], layout) if keeps_elements else None
                    memory, row = found, shared or statistics.measure(tensor, layout, version)
                    outputs.append(_new_tuple(Output, (node, layout, memory.device, False)))
                    log.rows.append(row)
                    log.buffer_of.append(memory.buffer)
                    if writes:
                        memory.writes.append((layout, version))
                    memory.bind(tensor, layout, version)
                else:
                    place = memory, layout = memories.find(tensor)
                    shared = log.row_of_view(versions[0], layout) if keeps_elements else None
                    self._versions.add_output(node, tensor, place, shared, writes)
                if updates:
                    sources.note_update(version, op.owner, memory)
                version += 1
            if not statistics.all_finite:
                call = Call(op, tensors, versions, sequence)
                self._ops.keep_evidence(call, node, results)
                self._ops.bound_pending()
        return result
