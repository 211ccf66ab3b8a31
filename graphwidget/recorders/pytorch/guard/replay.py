"""Runs a tape under the full recorder, and leaves no trace of having done so."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from graphwidget.recorders.contract import Plan
from graphwidget.recorders.pytorch import make_recorder
from graphwidget.recorders.pytorch.arrays import is_host_shared, unobserved
from graphwidget.recorders.pytorch.guard.arguments import GradientOf, Slot, thaw
from graphwidget.recorders.pytorch.guard.probes import Probes, is_finite, is_freed
from graphwidget.recorders.pytorch.guard.sharding import unreduced_gradients
from graphwidget.recorders.pytorch.guard.snapshots import (
    SMALL_BYTES,
    Modes,
    ModuleSettings,
    ModuleTree,
    Original,
    RandomState,
    is_dense,
    rewinder_of,
)
from graphwidget.recorders.pytorch.guard.tape import Action, Entry, Tape, memory_of, results_of
from graphwidget.recorders.pytorch.observer import keep_backward_on_this_thread
from graphwidget.recorders.pytorch.schemas import describe, tensors_in
from graphwidget.runs.step import Step

_Buffer = tuple[Any, str, torch.Tensor]  # its module's table, its name, and itself


class _NoUpdate(torch.optim.Optimizer):
    """Shows the recorder which gradients were about to be applied."""

    def __init__(self, parameters: list[torch.Tensor]) -> None:
        super().__init__(parameters, {})

    def step(self, closure: None = None) -> None:
        return None


class _Alone(TorchDispatchMode):
    """A collective that the other ranks do not join would wait for ever."""

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if "c10d" in getattr(func, "namespace", ""):
            raise RuntimeError("it needs the other ranks, and not all of them could join in")
        return func(*args, **(kwargs or {}))


class _CopyOnWrite(TorchDispatchMode):
    """Lets a replay take back what it does to generators, and to tensors from before the step."""

    supports_higher_order_operators = True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __init__(self, undo: ExitStack) -> None:
        super().__init__()
        self._undo = undo
        self.watched: dict[int, torch.Tensor] = {}  # by their memory
        self.others: set[int] = set()  # memory that is only restored, as a GradScaler's counter
        self._saved: set[Hashable] = set()
        self.written: dict[int, torch.Tensor] = {}  # those of `watched`

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        schema, kwargs = describe(func), kwargs or {}
        if (generator := kwargs.get("generator")) is not None:
            self._undo.callback(rewinder_of(generator))
        if schema.written:
            given = dict(zip(schema.arguments, args, strict=False)) | kwargs
            for tensor in tensors_in([given.get(name) for name in schema.written]):
                unobserved(self._save, tensor)
        return func(*args, **kwargs)

    def _save(self, tensor: torch.Tensor) -> None:
        memory = memory_of(tensor)
        if is_dense(tensor) and (memory in self.watched or memory in self.others):
            place = tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
            if place not in self._saved:
                self._saved.add(place)
                self._undo.callback(Original.of(tensor).restore)
            if memory in self.watched:
                self.written[memory] = self.watched[memory]


class Replayer:
    def __init__(self, tape: Tape, source: Any, root: Any, plan: Plan, *, alone: bool) -> None:
        """`alone`: there are other ranks, and they are not replaying too."""
        self._tape, self._alone = tape, alone
        self.probes = Probes()
        self.bad_gradients = False
        self.error: Exception | None = None  # raised by a call that had not raised in the step
        self._remaining = iter(enumerate(tape.entries))
        self._undo, self._autocast = ExitStack(), ExitStack()
        self._writes = _CopyOnWrite(self._undo)
        self._casting: object = None
        self._leaves: dict[int, torch.Tensor] = {}
        self._started: set[int] = set()  # module trees
        self._expiring: dict[int, list[Slot]] = {}
        if any(entry.action is Action.ENTER_SOURCE for entry in tape.entries):
            source = self._standing_in_for(source, root)
        self.recorder = make_recorder(source, plan)

    def run(self, number: int, error: BaseException | None) -> Step | None:
        """`error` is what ended the step."""
        with self._undo:
            self._rewind()
            buffers = self._copied_buffers()
            self._undo.callback(self.recorder.stop)
            with self._writes, _Alone() if self._alone else ExitStack():
                self.recorder.begin_step(number)
                try:
                    with self._autocast:
                        self._play()
                    _show_spoiled_replacements(buffers)
                except Exception as raised:
                    if error is None or type(raised) is not type(error):
                        self.error = raised
                    error = None if self.error else raised
                finally:
                    step = self.recorder.end_step(error)
            self._check_gradients(self._leaves.values())
        return step

    @property
    def not_rewound(self) -> list[torch.Tensor]:
        """State that the step writes into, and that the replay began with as the step left it."""
        copied = self._tape.copied_memory()
        return [one for one in self._writes.written.values() if memory_of(one) not in copied]

    def _copied_buffers(self) -> list[_Buffer]:
        copied = self._tape.copied_memory()
        tables = (
            fields["_buffers"] for tree in self._tape.trees.values() for fields in tree.fields
        )
        return [
            (table, name, buffer)
            for table in tables
            for name, buffer in table.items()
            if buffer is not None and memory_of(buffer) in copied and is_finite(buffer)
        ]

    def _rewind(self) -> None:
        tape, undo = self._tape, self._undo
        undo.callback(RandomState(tape.devices, of_python=True).restore)
        written = [original.tensor for original in tape.originals]
        held: list[torch.Tensor] = []
        for tree in map(ModuleTree, (tree.root for tree in tape.trees.values())):
            undo.callback(ModuleSettings(tree).restore)
            for fields in tree.fields:
                for value in fields.values():
                    if type(value) in (list, dict):
                        undo.callback(_refill, value, value.copy())
            for owner, name in unreduced_gradients(tree.root):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, None)
            # A batch norm writes its statistics without saying so.
            written += [tensor for tensor in tree.state() if tensor.nbytes <= SMALL_BYTES]
            held += [
                t for t in (*tree.state(), *tree.parameters) if is_dense(t) and not is_freed(t)
            ]
        for tensor in written:
            undo.callback(Original.of(tensor).restore)
        for tensor in held:
            self._writes.watched[memory_of(tensor)] = tensor
            undo.callback(_rebind, tensor, tensor.detach())
        self._writes.others = set(map(memory_of, tape.given_tensors()))
        for tensor in (*written, *held):
            if not tensor.is_inference():  # A graph that the user still needs may have saved it.
                undo.enter_context(torch.autograd._unsafe_preserve_version_counter(tensor))
        self._set_gradients_aside(tape.all_leaves())
        for leaf in tape.had_gradient or ():
            leaf.grad = torch.zeros_like(leaf)
        for original in reversed(tape.originals):
            original.restore()
        for entry in reversed(tape.entries):  # The recorder finds buffers when its step begins.
            for _, settings in entry.settings:
                settings.restore()

    def _set_gradients_aside(self, leaves: Iterable[torch.Tensor]) -> None:
        for leaf in leaves:
            if id(leaf) not in self._leaves:
                self._leaves[id(leaf)] = leaf
                self._undo.callback(setattr, leaf, "grad", leaf.grad)
                leaf.grad = None
                if hooks := leaf._post_accumulate_grad_hooks:  # They may step an optimizer.
                    self._undo.callback(hooks.update, hooks.copy())
                    hooks.clear()

    def _standing_in_for(self, source: Any, root: Any) -> Callable[..., Any]:
        """The recorder names inputs and outputs by the function, which must not run again."""

        @functools.wraps(source, updated=())
        def stand_in(*args: Any, **kwargs: Any) -> Any:
            return self._play()

        vars(stand_in)["__self__"] = root
        return stand_in

    def _play(self) -> Any:
        """Runs entries until the tape ends, or the source's call returns."""
        for position, entry in self._remaining:
            if entry.action is Action.UPDATE:
                self._show_update(entry.leaves, were_finite=entry.finite)
                continue
            if entry.action is Action.CLEAR:
                self._set_gradients_aside(entry.leaves)
                for leaf in entry.leaves:
                    leaf.grad = None
                continue
            arguments = unobserved(thaw, entry.arguments, self._resolve)
            for slot in self._expiring.pop(position, ()):
                slot.value = None
            if entry.action is Action.LEAVE_SOURCE:
                if entry.probe:
                    unobserved(entry.probe, self.probes, arguments)
                return arguments
            for refill in entry.refills:
                unobserved(refill.restore)
            try:
                result = self._run(entry, *arguments)
            except Exception:
                if not entry.failed or entry is self._tape.entries[-1]:
                    raise
                continue  # The user's code went on, too.
            self._keep(entry, result)
            if entry.probe:
                unobserved(entry.probe, self.probes, result, *arguments)
        return None

    def _resolve(self, reference: Slot | GradientOf) -> torch.Tensor:
        if isinstance(reference, GradientOf):
            leaf = reference.leaf
            return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
        if reference.value is None:
            raise RuntimeError("a call returned other results than it had")
        return reference.value

    def _keep(self, entry: Entry, result: Any) -> None:
        found = dict(results_of(result))
        for name, slot in entry.results.items():
            if slot.last_use >= 0:
                slot.value = found.get(name, found.get("output") if name == "output.0" else None)
                self._expiring.setdefault(slot.last_use, []).append(slot)

    def _run(self, entry: Entry, args: Any, kwargs: Any) -> Any:
        if entry.action is Action.ENTER_SOURCE:
            return self.recorder.call(*args, **kwargs)
        callee = entry.callee
        if entry.action is Action.MODEL:
            callee, args, kwargs = _without_wrappers(callee, args, kwargs)
            for tree, settings in entry.settings:
                if id(tree) in self._started:
                    settings.restore(keep_tensors=True)
                self._started.add(id(tree))
        elif entry.action is Action.BACKWARD:
            self._set_gradients_aside(_leaves_behind(t for _, t in results_of(args[0])))
        elif is_collective(callee):
            return args[0] if self._alone else _finished(callee(*args, **kwargs))
        assert entry.random is not None and entry.modes is not None
        unobserved(entry.random.restore)
        with self._modes(entry.modes):
            return _call_from(entry.location)(callee, args, kwargs)

    @contextmanager
    def _modes(self, modes: Modes) -> Iterator[None]:
        gradients, inference, autocast = modes
        if autocast != self._casting:  # Calls in one autocast block share its casts of weights.
            self._casting = autocast
            self._autocast.close()
            for kind in {"cpu", *(device.type for device in self._tape.devices)}:
                dtype = dict(autocast).get(kind)
                if dtype or (
                    torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
                ):
                    self._autocast.enter_context(torch.autocast(kind, dtype, dtype is not None))
        with torch.inference_mode(inference), torch.set_grad_enabled(gradients):
            keep_backward_on_this_thread()
            yield

    def _show_update(self, parameters: list[torch.Tensor], *, were_finite: bool) -> None:
        self._set_gradients_aside(parameters)
        # Bad gradients that were finite in the step had been mended, as through NumPy.
        mended = self._check_gradients(parameters) and were_finite
        if not mended and (used := [one for one in parameters if one.grad is not None]):
            _NoUpdate(used).step()

    def _check_gradients(self, leaves: Iterable[torch.Tensor]) -> bool:
        """True if one is not finite."""
        gradients = [leaf.grad for leaf in leaves if leaf.grad is not None]
        bad = not all(unobserved(is_finite, gradient) for gradient in gradients)
        self.bad_gradients |= bad
        return bad


def is_collective(function: Any) -> bool:
    return str(getattr(function, "__module__", "")).startswith("torch.distributed")


def _finished(result: Any) -> Any:
    if isinstance(result, torch.distributed.Work):
        result.wait()
    return result


def _show_spoiled_replacements(buffers: list[_Buffer]) -> None:
    """The next step reads the real step's new buffer. Only a write links this one's to its name."""
    for table, name, old in buffers:
        new = table[name] if name in table else None  # noqa: SIM401 (TorchScript's has no `get`)
        if new is old or new is None or not is_dense(new) or new.shape != old.shape:
            continue
        # NumPy's memory may be read-only, and an expanded tensor's is shared among its elements.
        writable = not (old.is_inference() or is_host_shared(old) or 0 in old.stride())
        if writable and not unobserved(is_finite, new):
            with torch.no_grad():
                old.copy_(new)


def _rebind(tensor: torch.Tensor, data: torch.Tensor) -> None:
    """Takes back `tensor.data = ...`, as in a momentum encoder's update."""
    if memory_of(tensor) != memory_of(data):
        tensor.data = data


def _refill(container: Any, contents: Any) -> None:
    container.clear()
    (container.extend if isinstance(container, list) else container.update)(contents)


def _without_wrappers(callee: Any, args: Any, kwargs: Any) -> tuple[Any, Any, Any]:
    """DDP would average the gradients again, into the memory of the real ones."""
    inner = getattr(callee, "_orig_mod", callee)
    if not isinstance(inner, torch.nn.parallel.DistributedDataParallel):
        return callee, args, kwargs
    if inner.device_ids:
        args, kwargs = tree_map_only(torch.Tensor, lambda t: t.to(inner.device), (args, kwargs))
    return inner.module, args, kwargs


def _leaves_behind(tensors: Iterable[torch.Tensor]) -> Iterator[torch.Tensor]:
    nodes = [tensor.grad_fn for tensor in tensors if tensor.grad_fn is not None]
    seen = set(nodes)
    for node in nodes:
        if (leaf := getattr(node, "variable", None)) is not None:
            yield leaf
        for earlier, _ in node.next_functions:
            if earlier is not None and earlier not in seen:
                seen.add(earlier)
                nodes.append(earlier)


@functools.lru_cache(maxsize=256)
def _call_from(location: str | None) -> Callable[..., Any]:
    """A caller whose frame has the user's file and line, where the recorder looks for them."""
    caller = lambda callee, args, kwargs: callee(*args, **kwargs)  # noqa: E731
    if location is not None:
        file, _, line = location.rpartition(":")
        caller.__code__ = caller.__code__.replace(co_filename=file, co_firstlineno=int(line))
    return caller
