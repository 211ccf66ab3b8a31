"""Nodes for tensors that come from outside the step: weights, state, inputs and the like."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache
from itertools import compress
from operator import attrgetter
from typing import Any, NamedTuple

import torch

from graphwidget.graph.draft import Kind
from graphwidget.graph.meanings import PARTLY_WRITTEN
from graphwidget.graph.naming import join
from graphwidget.recorders.pytorch import containers
from graphwidget.recorders.pytorch.arrays import PLAIN, has_memory, is_host_shared, local_part
from graphwidget.recorders.pytorch.layouts import Layout, overlaps
from graphwidget.recorders.pytorch.memory import Memory, Place, Views, view_of
from graphwidget.recorders.pytorch.module_walk import Weight
from graphwidget.recorders.pytorch.modules import ModuleTree
from graphwidget.recorders.pytorch.op_log import Entry
from graphwidget.recorders.pytorch.previous_step import PreviousStep
from graphwidget.recorders.pytorch.resting_weights import RestingWeights
from graphwidget.recorders.pytorch.schemas import Operand
from graphwidget.recorders.pytorch.shards import Sharding, sharding_of
from graphwidget.recorders.pytorch.template import Template
from graphwidget.recorders.pytorch.versions import Versions
from graphwidget.recorders.pytorch.weight_places import WeightPlaces
from graphwidget.runs.step import Phase

_OF_THE_MEMORY = ("carried_from", PARTLY_WRITTEN)  # attributes
_VAGUE_ROLES = (
    "",
    "self",
    "other",
    "input",
    "tensors",
    "src",
    "mat1",
    "mat2",
    "tensor1",
    "tensor2",
)
_AUTOCAST_DTYPES = (torch.float16, torch.bfloat16)
_TENSOR, _TRAINED = attrgetter("tensor"), attrgetter("trained")


class Parameter(NamedTuple):
    weight: Weight
    version: int  # as the step found it


class SourceNodes:
    def __init__(
        self,
        versions: Versions,
        modules: ModuleTree,
        template: Template,
        previous_step: PreviousStep,
    ) -> None:
        self._versions, self._log, self._modules = versions, versions.log, modules
        self._memories = versions.memories
        self.parameters: dict[int, Parameter] = {}  # by id of the tensor
        self.carried: dict[int, torch.Tensor] = {}  # buffers and state, by their first version
        # The parameter that a tensor belongs to: its gradients, state and updates, by name.
        self.owners: dict[int, str] = {}
        self.training: set[int] = set()  # gradients, optimizer state, and what is made from them
        self.unnamed: set[int] = set()
        self.met_midway: set[int] = set()  # of those, what cannot have come from the loop's data
        self.sharded: dict[int, Sharding] = {}  # weights, gradients and state, by version
        self._weights = WeightPlaces(versions.memories)
        self._states: dict[Place, tuple[str, str, Sharding | None]] = {}
        # Inputs that NumPy can refill, with the views that were known when they were last in doubt.
        self._shared: dict[Memory, Views] = {}
        self._indexed = 0
        self.named: dict[int, Weight] = {}  # by id of the tensor
        self._tied: dict[int, list[str]] = {}  # the other names of a weight
        self.without_node: dict[int, Weight] = {}  # those without a node so far
        self.index_weights()
        self._resting = RestingWeights(versions, template, previous_step)

    def index_weights(self) -> None:
        """Takes in the weights of modules that are new to the step."""
        fresh, self._indexed = self._modules.weights[self._indexed :], len(self._modules.weights)
        by_id = dict(zip(map(id, map(_TENSOR, fresh)), fresh, strict=True))
        if len(by_id) < len(fresh) or not self.named.keys().isdisjoint(by_id):
            by_id = {}
            for weight in fresh:
                key = id(weight.tensor)
                if key in self.named or by_id.setdefault(key, weight) is not weight:
                    self._tied.setdefault(key, []).append(weight.full_name)
        self.named |= by_id
        self.without_node |= by_id
        self._index(list(by_id.values()))

    def _index(self, weights: list[Weight]) -> None:
        if not set(map(type, map(_TENSOR, weights))).issubset(PLAIN):
            weights = [one for one in weights if not torch.nn.parameter.is_lazy(one.tensor)]
        self._weights.add(weights)
        for name, _, tensor, _ in compress(weights, map(_TRAINED, weights)):
            if tensor.is_leaf and tensor.grad is not None:
                self.expect_state(tensor.grad, f"gradients/{name}.earlier", name)

    def read(self, tensor: torch.Tensor, role: str, written: bool) -> int:
        if written or (weight := self.without_node.pop(id(tensor), None)) is None:
            return self._versions.read(tensor, role)
        if (
            type(tensor) not in PLAIN
            or id(tensor) in self._tied
            or (version := self._resting.repeat(weight)) < 0
        ):
            return self.add_weight(weight)
        if weight.trained:
            self.owners[version] = weight.name
            self.parameters[id(tensor)] = tuple.__new__(Parameter, (weight, version))
        else:
            self.carried[version] = tensor
        return version

    def version_of(self, operand: Operand) -> int:
        """-1 for a tensor that is only overwritten, and of which nothing is known."""
        versions, tensor = self._versions, operand.tensor
        if operand.read:
            return self.read(tensor, operand.name, operand.written)
        is_weight = self._memories.find(tensor)[0] in self._weights.memories
        return versions.read(tensor) if is_weight else versions.peek(tensor)

    def note_update(self, version: int, owner: str | None, memory: Memory) -> None:
        """Of a tensor that an op of an update made or wrote."""
        if owner is not None:
            self.owners[version] = owner
        if not memory.parameter:
            self.training.add(version)

    def expect_state(self, tensor: torch.Tensor, name: str, owner: str) -> None:
        self._states[self._versions.memories.find(tensor)] = (name, owner, sharding_of(tensor))

    def owner_of_state(self, tensor: torch.Tensor) -> str | None:
        return self._states.get(self._versions.memories.find(tensor), (None, None))[1]

    def parameter(self, tensor: torch.Tensor) -> Parameter:
        """Makes sure that a trained tensor has its node, whatever module it is in."""
        if id(tensor) not in self.parameters:
            weight = self.named.get(id(tensor)) or Weight("parameter", "", tensor, True)
            self.add_weight(weight._replace(trained=True))
        return self.parameters[id(tensor)]

    def add_weight(self, weight: Weight) -> int:
        versions, (name, full_name, tensor, trained) = self._versions, weight
        key, entry = id(tensor), _weight_entry(name, full_name, trained)
        self.without_node.pop(key, None)
        place = memory, _ = self._memories.find(tensor)
        memory.parameter = trained
        if memory.origin and versions.peek(tensor) >= 0:  # made, or initialised, in this very step
            entry = entry._replace(operands=(versions.read(tensor),), input_names=("data",))
        attrs: dict[str, Any] = {"requires_grad": tensor.requires_grad} if trained else {}
        if key in self._tied:
            attrs["tied"] = list(self._tied[key])
        start, version = self._log.position, versions.add_source(entry, tensor, attrs, place)
        if type(tensor) not in PLAIN:
            if sharding := sharding_of(tensor):
                self.sharded[version] = sharding
        elif key not in self._tied:
            self._resting.learn(start, weight, memory, version)
        if not trained:
            self.carried[version] = tensor
            return version
        unique = self.owners[version] = self._log.entries[-1].name
        if unique != name or not full_name:
            weight = Weight(unique, full_name or unique, tensor, trained)
        self.parameters[key] = tuple.__new__(Parameter, (weight, version))
        if memory not in self._weights.memories:
            self._index([weight])
        return version

    def introduce(self, tensor: torch.Tensor, role: str, place: Place) -> int:
        versions, (memory, layout) = self._versions, place
        if memory in self._shared and (known := self._unchanged(tensor, memory, layout)) >= 0:
            return known
        weights = self._weights.within(memory)
        if weight := weights.get(layout) or self.named.get(id(tensor)):
            version = self.add_weight(weight)
            memory.bind(tensor, layout, version)  # it may be another object than the weight
            return version
        for whole, weight in weights.items():
            if overlaps(whole, layout) and weight.tensor is not tensor:
                return versions.add_alias(versions.read(weight.tensor), tensor)
        if state := self._states.get(place):
            return self._add_state(tensor, place, *state)
        if (cast := self._cached_cast(tensor)) is not None:
            return cast
        if isinstance(tensor, torch.nn.Parameter):
            return self.parameter(tensor).version
        return self._add_external(tensor, role)

    def doubt_shared_inputs(self) -> None:
        """A loop may refill a staging buffer between calls, so the next read measures it again."""
        for memory, earlier in self._shared.items():
            if not memory.writes:
                earlier.update(memory.views)
                memory.views.clear()

    def _unchanged(self, tensor: torch.Tensor, memory: Memory, layout: Layout) -> int:
        """The version that it had, if its statistics are still those; else -1."""
        earlier, statistics = self._shared[memory], self._log.statistics
        if (known := view_of(earlier, tensor, layout)) is None:
            return -1
        row = statistics.measure(tensor, layout, known[0])
        if statistics.rows[row].tobytes() != statistics.rows[self._log.rows[known[0]]].tobytes():
            return -1
        memory.bind(tensor, layout, known[0])
        return known[0]

    def _add_state(
        self, tensor: torch.Tensor, place: Place, name: str, owner: str, sharding: Sharding | None
    ) -> int:
        version = self._versions.add_source(_state_entry(name), tensor, {}, place)
        if sharding:
            self.sharded[version] = sharding
        self.owners[version], self.carried[version] = owner, tensor
        self.training.add(version)
        return version

    def _add_external(self, tensor: torch.Tensor, role: str) -> int:
        modules = self._modules
        module = modules.stack[-1].module if modules.stack else None
        held = vars(module).items() if module is not None else ()
        if key := next((key for key, value in held if value is tensor), None):
            entry = Entry(join(modules.scope, key), "Const", Kind.CONSTANT)
            return self._versions.add_source(entry, tensor, {})
        if torch._C._current_graph_task_id() >= 0:
            entry = Entry("gradients/saved", "Const", Kind.CONSTANT, Phase.BACKWARD)
            return self._versions.add_source(entry, tensor, {})
        if tensor.requires_grad and tensor.is_leaf:
            version = self.parameter(tensor).version
        else:
            name = join(modules.scope, "tensor" if role in _VAGUE_ROLES else role)
            version = self._versions.add_source(Entry(name, "Data", Kind.INPUT), tensor, {})
            self._log.inputs.append(version)
            if module is not None or tensor.grad_fn is not None:
                self.met_midway.add(version)
            memory, layout = self._versions.memories.find(tensor)
            if layout.strides is not None and type(tensor) in PLAIN and is_host_shared(tensor):
                self._shared.setdefault(memory, {})
        self.unnamed.add(version)
        return version

    def strays(self) -> list[int]:
        """The non-finite tensors of which nothing tells where they came from."""
        log = self._log
        return [
            version
            for version in sorted(self.met_midway & self.unnamed)
            if log.kinds(version) and "carried_from" not in log.attrs[log.outputs[version].node]
        ]

    def _cached_cast(self, tensor: torch.Tensor) -> int | None:
        """Autocast casts a weight once, perhaps before this step, and hands out that copy."""
        if tensor.dtype not in _AUTOCAST_DTYPES:
            return None
        made_by = tensor.grad_fn
        if made_by is not None and made_by.name() == "ToCopyBackward0":
            found = [getattr(made_by.next_functions[0][0], "variable", None)]
        elif self._modules.stack and (module := self._modules.stack[-1].module) is not None:
            found = [p for p in module._parameters.values() if _could_be_cast(p, tensor)]
        else:
            return None
        if len(found) != 1 or id(found[0]) not in self.named:
            return None
        operands = (self._versions.read(found[0]),)
        name = join(self._modules.scope, "_to_copy")
        entry = Entry(name, "_to_copy", operands=operands, input_names=("self",))
        attrs = {"dtype": str(tensor.dtype).removeprefix("torch."), "cached": True}
        return self._versions.add_single(entry, tensor, attrs)

    def name_inputs(self, arguments: Mapping[str, Any], *, of_model: bool) -> None:
        """The model's arguments become inputs; other callees only name external tensors."""
        attrs = containers.settings(arguments) if of_model else {}
        for argument, value in arguments.items():
            for name, tensor in containers.named_tensors(argument, value):
                if not torch._C._functorch.is_functorch_wrapped_tensor(tensor):
                    self._name_input(name, tensor, attrs, of_model)

    def _name_input(
        self, name: str, tensor: torch.Tensor, attrs: dict[str, Any], of_model: bool
    ) -> None:
        versions, log = self._versions, self._log
        version = versions.read(tensor)
        node = log.outputs[version].node
        if version in self.unnamed:
            self.unnamed.remove(version)
            log.rename(node, name, op="Data", kind=Kind.INPUT, full_name=None)
            carried = {k: v for k, v in log.attrs[node].items() if k in _OF_THE_MEMORY}
            log.attrs[node] = attrs | carried
            if trained := self.parameters.get(id(tensor)):  # It still has a gradient to show.
                name = self.owners[version] = log.entries[node].name
                weight = trained.weight._replace(name=name, full_name=name)
                self.parameters[id(tensor)] = Parameter(weight, version)
            versions.keep_if_wanted(version, tensor)
        elif of_model and log.entries[node].kind is Kind.OP:
            entry = Entry(name, "Data", Kind.INPUT, operands=(version,), input_names=("data",))
            version = versions.add_single(entry, tensor, attrs, log.rows[version])
        else:
            return
        if version not in log.inputs:
            log.inputs.append(version)


@lru_cache(maxsize=2**14)
def _weight_entry(name: str, full_name: str, trained: bool) -> Entry:
    kind, op = (Kind.PARAMETER, "Parameter") if trained else (Kind.CONSTANT, "Buffer")
    return Entry(name, op, kind, full_name=full_name or None)


@lru_cache(maxsize=2**14)
def _state_entry(name: str) -> Entry:
    phase = Phase.OPTIMIZER if name.startswith("optimizer/") else Phase.BACKWARD
    return Entry(name, "State", Kind.CONSTANT, phase)


def _could_be_cast(weight: torch.Tensor | None, cast: torch.Tensor) -> bool:
    if weight is None or weight.dtype is not torch.float32:
        return False
    if (weight := local_part(weight)).shape != cast.shape or not (cast.is_meta or has_memory(cast)):
        return False
    return cast.is_meta or bool(torch.equal(weight.detach().to(cast.dtype), cast))
