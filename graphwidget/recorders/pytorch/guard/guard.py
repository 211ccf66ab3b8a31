"""The guard of PyTorch steps: it tapes their top level, and probes what they return."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Callable, Hashable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from types import FrameType, MethodWrapperType
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.amp import grad_scaler
from torch.nn.parameter import is_lazy
from torch.nn.utils import clip_grad

from graphwidget.analysis.nans.wording import OUTSIDE_WEIGHT, update_of
from graphwidget.recorders.contract import NUMBER, STATE, Alarm, BrokenWeights, Plan, Replay
from graphwidget.recorders.frameworks import mentioned_by
from graphwidget.recorders.pytorch import silent_reads
from graphwidget.recorders.pytorch.arrays import hides_its_data
from graphwidget.recorders.pytorch.guard import numbers
from graphwidget.recorders.pytorch.guard.averages import Averages
from graphwidget.recorders.pytorch.guard.closures import ClosureUpdates
from graphwidget.recorders.pytorch.guard.gradients import Gradients, gradients_of
from graphwidget.recorders.pytorch.guard.interception import Arguments, Interception, Keywords
from graphwidget.recorders.pytorch.guard.probes import Probes, Sighting, is_finite, is_sharded
from graphwidget.recorders.pytorch.guard.replay import Replayer, is_collective
from graphwidget.recorders.pytorch.guard.snapshots import (
    LargeState,
    ModuleSettings,
    ModuleTree,
    version_of,
)
from graphwidget.recorders.pytorch.guard.tape import Action, Entry, Tape, is_weight, results_of
from graphwidget.recorders.pytorch.guard.weights import WeightCheck, suits_a_mask
from graphwidget.recorders.pytorch.recorder import module_behind
from graphwidget.recorders.pytorch.spoiled_state import spoiled_state_of
from graphwidget.recorders.pytorch.wrappers import unwrap
from graphwidget.recorders.tolerance import Tolerance
from graphwidget.runs.note import Note, NoteKind
from graphwidget.runs.training_facts import SKIPPED

_BACKWARD = (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad)
_SET_GRADIENT = torch.Tensor.grad.__set__
_KEEP_VALUES = (_SET_GRADIENT, torch.Tensor.requires_grad_, torch.Tensor.requires_grad.__set__)
_APPLY = torch.autograd.Function.apply.__func__.__code__
_KEEP_FINITE = (grad_scaler.__file__, clip_grad.__file__)
_IN_PLACE = frozenset(
    f"__i{name}__"
    for name in "add sub mul div truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
) | {"__setitem__", "__set__"}
# They return no tensor, but the recorder or the backward pass depends on them.
_WITH_EFFECT = ("item", "__bool__", "__float__", "register_hook")
_TO_PYTHON = ("tolist", "numpy", "__array__", "__dlpack__")
_COPIES_OUT = (*_TO_PYTHON, "__repr__", "__format__")
_LAST_PART = "last part"


class TorchGuard:
    def __init__(self, source: Any, plan: Plan, before_update: Callable[[], None]) -> None:
        self._source, self._root = source, module_behind(source)
        self._plan = dataclasses.replace(plan, before_update=None)
        self._before_update = before_update
        self._interception = Interception(self)
        self._trees: dict[int, ModuleTree] = {}
        self._large_state, self._closures = LargeState(), ClosureUpdates(plan.max_bytes)
        self.notes: list[Note] = []
        self._tolerance = Tolerance(self.notes)
        self._tolerated: set[Sighting] = set()
        self._excused: set[str] = set()  # the names of the numbers among those
        self._weights = WeightCheck()
        self._spoiled: set[str] = set()  # the kinds of state that have been noted
        self._broken: list[BrokenWeights] = []
        self._optimizers: WeakValueDictionary[int, Any] = WeakValueDictionary()
        self._number = -1
        self.optimizer_seen = False
        self._reset()

    def _reset(self) -> None:
        self._tape, self._gradients, self._averages = Tape(), Gradients(), Averages()
        self._probes = self._replayed_probes = Probes(self._tolerance.shares)
        self._closures.end()
        self._kept: Tape | None = None  # a long tape that holds the fault; the rest is not needed
        self._entry: Entry | None = None  # of the call that is running
        self._applying: FrameType | None = None  # the call of an autograd.Function
        self._scaled: tuple[int, torch.Tensor] | None = None  # a scaled loss's id, and the loss
        self._marked: list[torch.Tensor] = []
        self._marks: list[tuple[int, int, int]] = []
        self._updating: list[torch.Tensor] = []
        self._bad_gradients: list[torch.Tensor] = []
        self._reported: set[Sighting] = set()
        self._alarming: list[Sighting] = []
        self._knows_weights = False
        self._shapes: set[torch.Size] = set()  # of the weights
        self._parts: set[int] = set()  # the root's modules, by the id of their fields
        self._skipped: bool | None = None  # None until the step has tried to update
        self._calls = self._backwards = self._updates = self._passes_at_call = 0
        self._called: dict[int, ModuleTree] = {}  # since their buffers were last looked at
        self._applied = self._by_hand = self._saw_model = self._root_ran = False

    @property
    def optimizers(self) -> list[Any]:
        return list(self._optimizers.values())

    def begin_step(self, number: int) -> None:
        if number != self._number + 1:  # A recorded step lay between: look at the model afresh.
            self._trees = {}
            self._weights.forget()
        self._number = number
        self._weights.begin_step()
        self._interception.install()

    def paused(self) -> AbstractContextManager[None]:
        return self._interception.unseen()

    def end_step(self) -> None:
        self._interception.uninstall()
        self._applied, self._applying = False, None
        leaves = self._tape.all_leaves()
        if self._gradients.pending:
            bad = self._gradients.check(leaves, leaves)
            self._bad_gradients = [] if self._gradients.unscaled else bad
            if not (self._gradients.finite or self._bad_gradients or self._by_hand):
                self._skipped = True
        self._judge_writes()
        if "average" not in self._spoiled and (write := self._averages.spoiling_write()):
            self._note_spoiled("average", "a weight's average or state", write.location)

    def _note_spoiled(self, kind: str, what: str, location: str | None) -> None:
        """State that has done no harm so far, and may be gone when the recording ends."""
        self._spoiled.add(kind)
        text = f"After {update_of(self._number, location)}, {what} held a NaN or an infinity."
        self.notes.append(Note(text, NoteKind.SPOILED_STATE))

    def _judge_writes(self) -> None:
        """The loop's own. One that updates by hand may also write unseen, so all weights count."""
        leaves = self._tape.all_leaves() if self._by_hand else ()
        self._judge([leaf for leaf in leaves if leaf.requires_grad])

    def _judge(self, updated: list[torch.Tensor]) -> None:
        if (broken := self._weights.judge(updated)) is not None:
            names = tuple(self._names_of(broken.weights))
            self._broken.append(BrokenWeights(self._number, names, broken.location))

    def scalars(self) -> dict[str, float]:
        return self._gradients.scalars()

    def release(self) -> dict[str, float] | None:
        tape = self._tape
        scalars = {"checked": float(self._saw_model), **self._gradients.scalars()}
        if self._skipped is not None:
            scalars[SKIPPED] = float(self._skipped)
        used = (*tape.trees, id(self._root))  # Others may have been made for one step.
        self._trees = {key: self._trees[key] for key in used if key in self._trees}
        self._reset()
        return scalars if tape.entries else None

    def stop(self) -> None:
        self._interception.uninstall()
        self._reset()
        self._trees = {}

    def call(self, run: Callable[..., Any], args: Arguments, kwargs: Keywords) -> Any:
        if isinstance(self._source, torch.nn.Module):
            return run(*args, **kwargs)
        with self.paused():
            self._tape.add(Action.ENTER_SOURCE, None, (args, kwargs), None)
        result = run(*args, **kwargs)
        with self.paused():
            self._leave_source(result)
        return result

    def _leave_source(self, result: Any) -> None:
        entry = self._tape.add(Action.LEAVE_SOURCE, None, result, None)
        self._root_ran = self._saw_model = True
        self._probe(entry, partial(_probe_outputs, self._next_place()), result)

    def _next_place(self) -> int:
        self._calls += 1
        return self._calls

    def _probe(self, entry: Entry, probe: Callable[..., None], *found: Any) -> None:
        entry.probe = probe
        probe(self._probes, *found)

    def op(self, func: Any, args: Arguments, kwargs: Keywords, frame: FrameType) -> Any:
        if func == _SET_GRADIENT and args[1] is None:
            self.clear_gradients([args[0]])
            return func(*args)
        if self._is_hidden(frame):
            return func(*args, **kwargs)
        name = func.__name__
        if type(func) is MethodWrapperType and name == "__get__":
            result = func(*args)
            if isinstance(result, torch.Tensor):
                entry = self._tape.add(Action.OP, func, (args, kwargs), frame)
                self._tape.add_results(entry, results_of(result))
            return result
        if func in _BACKWARD:
            return self._backward(func, args, kwargs, frame)
        written = _written(func, name, args, kwargs)
        if written and not self._may_repeat(func, written, (args, kwargs), frame):
            return func(*args, **kwargs)
        tape = self._tape
        entry = tape.add(Action.OP, func, (args, kwargs), frame)
        entry.failed = True
        result = func(*args, **kwargs)
        entry.failed = False
        results = results_of(result)
        read = name in _COPIES_OUT and args[0].numel() == 1 and args[0].is_floating_point()
        looked = self._backwards and name in _TO_PYTHON  # perhaps to skip the update
        if name in silent_reads.METHODS:  # A replay's recorder sees it only if looked up then.
            entry.callee = partial(_call_method, name)
        if not (results or written or read or looked or name in _WITH_EFFECT) or (
            name == "register_hook" and args[0].is_leaf  # It is still there.
        ):
            tape.entries.pop()
            return result
        if not written:
            tape.add_results(entry, results)
        tape.copy_shared(entry, results[0][1] if results else None)
        numbers.follow_tests(tape, entry, name, result)
        if name == "log" and suits_a_mask(result) and not result.requires_grad:
            kept = result == 0
            entry.gives_mask = kept.any() & (kept | (result == -math.inf)).all()
        if read or (type(result) is float and not math.isfinite(result)):
            numbers.probe_read(self._probes, entry, args)
        if func == _SET_GRADIENT:
            tape.gradients_changed()
            self._gradients.edit()
        if frame.f_code is grad_scaler.GradScaler.scale.__code__ and name == "mul":
            self._scaled, self._gradients.scale = (id(result), args[0].detach()), args[1].clone()
        elif (
            numbers.are_computed(tape, name, args, result)
            and frame.f_code.co_filename not in _KEEP_FINITE
        ):
            literal = numbers.is_literal(tape, name, args)
            numbers.probe_computed(
                self._probes, tape, entry, result, self._excused, literal=literal
            )
        if len(tape.entries) > 10_000:
            self._shorten()
        return result

    def _note_write(self, owners: Iterable[torch.Tensor], arguments: Any, frame: FrameType) -> None:
        readable = list(filter(_can_be_read, owners))
        weights = list(filter(is_weight, readable))
        averages = [one for one in readable if not is_weight(one) and self._is_like_a_weight(one)]
        if weights or averages:
            write = self._tape.write_of(arguments, frame)
            self._weights.before_write(weights, write)
            self._averages.before_write(averages, write)

    def _is_like_a_weight(self, tensor: torch.Tensor) -> bool:
        if tensor.numel() <= 1 or not tensor.is_floating_point():
            return False
        self._shapes = self._shapes or {w.shape for w in self._tape.all_leaves() if _can_be_read(w)}
        return tensor.shape in self._shapes

    def _is_hidden(self, frame: FrameType) -> bool:
        """Inside an autograd.Function, which is taped whole, or inside a torch.func transform."""
        if torch._C._functorch.peek_interpreter_stack() is not None:
            self._tape.obstacle = "it uses torch.func"
            return True
        if torch._C._is_fwd_grad_enabled() or torch.is_inference_mode_enabled():
            return False
        applying, outer = None, frame
        while outer is not None:
            applying = outer if outer.f_code is _APPLY else applying
            outer = outer.f_back  # type: ignore[assignment]
        if applying is None or applying is self._applying:
            return applying is not None
        call = applying.f_locals
        if not any(tensor.requires_grad for _, tensor in results_of(call["args"])):
            return False
        self._applying = applying
        self._tape.add_function(call["cls"], call["args"], call["kwargs"], applying)
        return True

    def clear_gradients(self, leaves: list[torch.Tensor]) -> None:
        if self._gradients.unmeasured:
            self._gradients.measure(self._tape.all_leaves())
        if self._backwards:
            self._tape.add_clearing(leaves)

    def _may_repeat(
        self, func: Any, written: list[torch.Tensor], arguments: Any, frame: FrameType
    ) -> bool:
        """Prepares for a write. One that a replay could not take back is left off the tape."""
        tape, gradients = self._tape, self._gradients
        if func == _SET_GRADIENT:
            tape.leaves.update((id(leaf), leaf) for leaf in written if leaf.is_leaf)
            return True
        if not tape.trees and self._root is not None and not self._knows_weights:
            self._knows_weights = True  # `zero_grad` may write into gradients before any call.
            tape.leaves |= self._tree_of(self._root).by_id
            tape.gradients_changed()
        file = frame.f_code.co_filename
        if gradients.unmeasured and tape.leaf_of(written[0]) is not None:
            gradients.measure(tape.all_leaves())
        if file in _KEEP_FINITE and tape.leaf_of(written[0]) is not None:
            gradients.unscaled |= file == grad_scaler.__file__
            return True
        given = [(t, owner) for t in written if (owner := tape.given_owner(t)) is not None]
        if self._backwards:
            gradients.edit()
        if not given:
            return True
        by_hand = self._backwards and any(owner.requires_grad for _, owner in given)
        if by_hand:
            if gradients.pending:
                self._check_update(tape.all_leaves())
            self._by_hand = True
        if func not in _KEEP_VALUES:
            self._note_write((owner for _, owner in given), arguments, frame)
        # After an update, running totals are worth a copy, and an average of the weights is not.
        late = self._updates and any(is_weight(owner) or t.numel() > 1 for t, owner in given)
        if by_hand or late or type(func) is MethodWrapperType:
            return False
        if all(tape.copy(tensor) for tensor, _ in given):
            return True
        tape.flaw = "it wrote into a tensor too large to copy"
        return False

    def _backward(self, func: Any, args: Arguments, kwargs: Keywords, frame: FrameType) -> Any:
        tape, gradients = self._tape, self._gradients
        entry = tape.add(Action.BACKWARD, func, (args, kwargs), frame)
        if tape.had_gradient is None:
            tape.had_gradient = [leaf for leaf in tape.all_leaves() if leaf.grad is not None]
        self._backwards += 1
        self._saw_model, self._applying = True, None
        for _, loss in results_of(args[0]):
            if self._scaled is not None and self._scaled[0] == id(loss):
                loss = self._scaled[1]
            else:
                entry.probe = partial(_probe_losses, self._backwards)
            self._probes.add("loss", "loss", self._backwards, loss)
            if loss.numel() == 1 and func is not torch.autograd.grad and not loss.is_meta:
                gradients.losses.append(getattr(loss, "_local_tensor", loss).detach().sum())
        entry.failed, self._scaled = True, None
        result = func(*args, **kwargs)
        entry.failed = False
        tape.add_results(entry, results_of(result))
        tape.gradients_changed()
        gradients.after_backward()
        return result

    def enter(self, callee: Any, args: Arguments, kwargs: Keywords, frame: FrameType) -> None:
        self._entry, self._marks = None, []
        if self._is_hidden(frame):
            return
        if self._tape.is_long and (
            self._backwards > self._passes_at_call or not torch.is_grad_enabled()
        ):
            self._shorten()
        self._passes_at_call = self._backwards
        callee = _module_called(callee)
        modules = [callee]
        if not isinstance(callee, torch.nn.Module):
            mentioned = [self._root, *mentioned_by(callee), *args, *kwargs.values()]
            modules = [item for item in mentioned if isinstance(item, torch.nn.Module)]
            optimizers = [item for item in mentioned if isinstance(item, torch.optim.Optimizer)]
            if optimizers and self._gradients.pending:
                self.before_update(optimizers[0], nested=False)
        tape, trees = self._tape, [self._tree_of(module) for module in modules]
        for tree in trees:
            tape.add_tree(tree, self._large_state)
            self._called[id(tree)] = tree
        self._entry = tape.add(Action.MODEL, callee, (args, kwargs), frame)
        self._entry.settings = [(tree, ModuleSettings(tree)) for tree in trees]
        self._entry.failed = True
        if not isinstance(callee, torch.nn.Module):
            self._marked = [leaf for leaf in tape.all_leaves() if not is_lazy(leaf)]
            self._marks = self._training_marks()
            if self._by_hand:  # What an earlier call broke must not be counted as a mask.
                self._judge_writes()
            # It may hold the update.
            self._weights.count(leaf for leaf in self._marked if leaf.requires_grad)

    def _tree_of(self, module: torch.nn.Module) -> ModuleTree:
        module = unwrap(module)
        tree = self._trees.get(id(module))
        if tree is None or not (id(module) in self._tape.trees or tree.is_current()):
            tree = self._trees[id(module)] = ModuleTree(module)
        return tree

    def _training_marks(self) -> list[tuple[int, int, int]]:
        """They change if a backward pass or an update runs."""
        return [
            (version_of(leaf), id(leaf.grad), -1 if leaf.grad is None else leaf.grad._version)
            for leaf in self._marked
        ]

    def leave(self, result: Any, *, failed: bool) -> None:
        entry, self._entry = self._entry, None
        if entry is None or failed:
            return
        entry.failed = False
        self._tape.add_results(entry, results_of(result))
        is_module = isinstance(entry.callee, torch.nn.Module)
        if not is_module and self._marks != self._training_marks():
            self._trained_inside(entry)
        module = unwrap(entry.callee) if is_module else None
        if module is self._root or not is_module:
            self._root_ran = self._saw_model = True
            self._probe(entry, partial(_probe_outputs, self._next_place()), result)
        elif not self._root_ran and (self._root is None or self._is_part(module)):
            self._saw_model = True
            self._probe(entry, partial(_probe_outputs, _LAST_PART), result)
        elif numbers.is_number(result):
            numbers.probe_computed(self._probes, self._tape, entry, result, self._excused)

    def _is_part(self, module: Any) -> bool:
        if id(vars(module)) not in self._parts:
            self._parts = set(map(id, self._tree_of(self._root).fields))
        return id(vars(module)) in self._parts

    def _trained_inside(self, entry: Entry) -> None:
        """Compiled code ran a backward pass or an update, which must not happen twice."""
        tape, marks = self._tape, self._training_marks()
        tape.gradients_changed()
        if [mark[0] for mark in marks] == [mark[0] for mark in self._marks]:
            self._backwards += 1
            self._gradients.after_backward()
            return
        self._by_hand = True
        if entry is not tape.entries[0] and self._updates:  # only the update was compiled
            tape.entries.pop()
        else:
            tape.obstacle = "compiled code updates the weights in the same call"

    def _shorten(self) -> None:
        """Bounds the memory of a step with very many calls, by forgetting those that were fine."""
        if self._kept is None:
            gradients = gradients_of(self._tape.all_leaves()) if self._gradients.pending else []
            if self._sightings() or not all(map(is_finite, gradients)):
                self._kept = self._tape
        old, self._tape = self._tape, Tape()
        self._tape.leaves = {id(leaf): leaf for leaf in old.all_leaves()}
        self._tape.obstacle, self._tape.shortened = old.obstacle, True

    def before_update(self, optimizer: Any, *, nested: bool) -> None:
        self.optimizer_seen = True
        self._optimizers[id(optimizer)] = optimizer
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        if nested:
            self._tape.obstacle = "an optimizer updates weights in the middle of it"
            self._weights.count(parameters)
            self._by_hand = True
            return
        if self._gradients.learning_rate is None:
            rate = optimizer.param_groups[0].get("lr")  # a scheduler writes into a tensor's memory
            self._gradients.learning_rate = rate.clone() if torch.is_tensor(rate) else rate
        self._updating = [parameter for parameter in parameters if parameter.grad is not None]
        self._tape.leaves.update((id(parameter), parameter) for parameter in self._updating)
        # A fused optimizer is called even when a GradScaler has found an infinity.
        skipped = (found := getattr(optimizer, "found_inf", None)) is not None and bool(found)
        self._gradients.unscaled |= skipped
        try:
            self._check_update([] if skipped else self._updating)
        except BaseException:
            self.notes += self._closures.undo(optimizer)
            raise
        self._skipped = skipped
        self._closures.gradients_passed(optimizer)

    def _check_update(self, used: list[torch.Tensor]) -> None:
        tape = self._tape
        self._saw_model |= bool(used)
        self._bad_gradients = self._gradients.check(tape.all_leaves(), used)
        self._applied = True
        self._judge_writes()
        self._weights.count([weight for weight in used if weight.requires_grad])
        (self._kept or tape).entries.append(
            Entry(Action.UPDATE, leaves=used, finite=not self._bad_gradients)
        )
        self._before_update()
        self._updates += 1
        self._skipped = False

    def after_update(self, optimizer: Any) -> None:
        self._closures.end()
        self._judge(self._updating)
        risky = self._gradients.squares_may_overflow(self._updating)
        if risky and "optimizer" not in self._spoiled and (name := spoiled_state_of(optimizer)):
            self._note_spoiled("optimizer", name, None)

    def broken_weights(self, before: int | None) -> BrokenWeights | None:
        due = [one for one in self._broken if before is None or one.step < before]
        del self._broken[: len(due)]
        return due[0] if due else None

    def has_broken_weights(self) -> bool:
        return bool(self._broken)

    def _names_of(self, weights: list[torch.Tensor]) -> list[str]:
        roots = [tree.root for tree in self._trees.values()] if self._root is None else [self._root]
        names = {id(p): name for root in roots for name, p in root.named_parameters()}
        return [names.get(id(w), OUTSIDE_WEIGHT).replace("_orig_mod.", "") for w in weights]

    def _sightings(self) -> list[Sighting]:
        return [one for one in self._probes.sightings() if not self._is_tolerated(one)]

    def _is_tolerated(self, one: Sighting) -> bool:
        return one in self._tolerated and (
            one.victim != "output"
            or self._tolerance.covers((one.name, one.place), self._probes.infinite_share(one))
        )

    def alarm(self) -> Alarm | None:
        found = [one for one in self._sightings() if one not in self._reported]
        self._reported.update(found)
        bad, self._bad_gradients = self._bad_gradients, []
        if bad:
            found.append(Sighting("gradient", _gradient_name(self._names_of(bad)[0]), None, "nan"))
        self._alarming = found
        called, self._called = self._called, {}
        spoiled = [tree for tree in called.values() if tree.has_spoiled_state()]
        if not found:
            return Alarm(STATE, "a buffer", False) if spoiled else None
        first = min(found, key=_rank)
        harmful = (
            first.victim != "gradient"
            or self._applied
            or not (self.optimizer_seen or self._gradients.scale is not None)
        )
        weights_bad = any(map(self._weights.is_broken, self._tape.all_leaves()))
        if (
            numbers.is_unread(first) and self._backwards
        ):  # In a step without one, it may be the loss.
            return Alarm(NUMBER, first.name, False, weights_bad)
        return Alarm(first.victim, first.name, harmful, weights_bad)

    def tolerate(self) -> None:
        if any(one.victim == "output" for one in self._alarming):  # A weight may hold that mask.
            self._judge_writes()
            self._weights.forget()
            self._weights.count([leaf for leaf in self._tape.all_leaves() if leaf.requires_grad])
        for one in self._alarming:
            if isinstance(one.place, numbers.Place):
                self._tolerated.add(one)
                self._excused.add(one.name)
            elif one.victim == "output" and one.value != "nan":
                self._tolerated.add(one)
                share = self._replayed_probes.infinite_share(one)
                self._tolerance.add((one.name, one.place), one.name, share)

    @property
    def can_replay_together(self) -> bool:
        return self._tape.obstacle is None and not self._tape.shortened

    def replay(self, error: BaseException | None, *, alone: bool) -> Replay:
        tape = self._kept or self._tape
        obstacle = self._tape.obstacle
        if alone and any(map(is_sharded, tape.all_leaves())):
            obstacle = "its weights are sharded, and not all ranks could join in"
        if obstacle or not tape.entries:
            return Replay(None, False, obstacle or "the guard saw none of its calls")
        flaw = tape.flaw or ("one of its inputs has changed since" if tape.overwritten() else None)
        replayer = Replayer(tape, self._source, self._root, self._plan, alone=alone)
        step = self._interception.absent(replayer.run, self._number, error)
        self._replayed_probes = replayer.probes
        for tensor in replayer.not_rewound:
            self._large_state.note_write(tensor)
            flaw = flaw or "it writes into a weight or a large buffer, which was not copied before"
        if replayer.error is not None:
            text = str(replayer.error).partition("\n")[0]
            flaw = f"running it again raised {type(replayer.error).__name__}: {text}"
            if step is not None and not (step.roles.outputs or step.roles.losses):
                return Replay(None, False, flaw)  # Its last tensors would be taken for results.
        again = set(replayer.probes.sightings())
        reproduced = all(
            replayer.bad_gradients if one.victim == "gradient" else one in again
            for one in self._alarming
        )
        if tape.had_gradient and [one.victim for one in self._alarming] == ["gradient"]:
            flaw = flaw or "the gradients that it added to were not kept"
        if self._updates:
            flaw = flaw or "an update earlier in the step has changed the weights"
        return Replay(step, reproduced, flaw, tuple(replayer.recorder.notes))


def _can_be_read(weight: torch.Tensor) -> bool:
    return not (is_lazy(weight) or weight.is_nested or hides_its_data(weight))


def _gradient_name(weight: str) -> str:
    return f"the gradient of {weight}" if weight == OUTSIDE_WEIGHT else f"{weight}.grad"


def _probe_outputs(place: Hashable, probes: Probes, result: Any, *_: Any) -> None:
    """If the model itself never runs, the last of its parts to run stands in for it."""
    probes.drop(_LAST_PART)
    for name, tensor in results_of(result):
        probes.add("output", name, place, tensor)


def _probe_losses(place: Hashable, probes: Probes, result: Any, args: Any, kwargs: Any) -> None:
    for _, loss in results_of(args[0]):
        probes.add("loss", "loss", place, loss)


def _rank(one: Sighting) -> tuple[bool, int, bool]:
    """The surest sign of harm comes first."""
    victim = ("loss", "output", "gradient").index(one.victim)
    return numbers.is_unread(one), victim, isinstance(one.place, numbers.Place)


def _call_method(name: str, tensor: torch.Tensor, /, *args: Any, **kwargs: Any) -> Any:
    return getattr(tensor, name)(*args, **kwargs)


def _written(func: Any, name: str, args: Arguments, kwargs: Keywords) -> list[torch.Tensor]:
    """By PyTorch's conventions for its Python functions."""
    if (out := kwargs.get("out")) is not None:
        return [tensor for _, tensor in results_of(out)]
    in_place = name in _IN_PLACE or (name.endswith("_") and not name.endswith("__"))
    if in_place or kwargs.get("inplace") or is_collective(func):
        first = args[0] if args else next(iter(kwargs.values()), None)
        return [tensor for _, tensor in results_of(first)]
    return []


def _module_called(callee: Any) -> Any:
    """`module.compile()` compiles the method behind a module's call, in one or two wrappers."""
    inner = callee
    while (wrapped := getattr(inner, "__wrapped__", None)) is not None:
        inner = wrapped
    is_call = getattr(inner, "__name__", "") in ("_call_impl", "_wrapped_call_impl")
    if is_call and hasattr(inner, "__self__"):
        return inner.__self__
    owners = (getattr(part, "__self__", None) for part in mentioned_by(callee)) if is_call else ()
    return next((owner for owner in owners if isinstance(owner, torch.nn.Module)), callee)
