"""A computation with its names looked up and its shapes read, ready to copy under each caller."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate
from typing import NamedTuple

from graphwidget.devices.op_names import OpScope
from graphwidget.devices.xla_notation import COMMENT, read_xla_shape, split_list
from graphwidget.formats.hlo import grammar
from graphwidget.formats.hlo.origins import Origin, Origins
from graphwidget.formats.hlo.parser import CALLING_ATTRIBUTES, Computation, Instruction, Module
from graphwidget.formats.hlo.scopes import adopt_locations, adopt_scopes
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import UNKNOWN, TensorType

_NUMBER = re.compile(r"\s*([0-9]{1,9})\s*")


class Outputs(NamedTuple):
    """An instruction's arrays, with nested tuples flattened."""

    texts: list[str]
    types: list[TensorType]
    starts: list[int]  # where each element of the outermost tuple begins, then the end


class Call(NamedTuple):
    attribute: str
    callee: Computation


@dataclass
class Resolved:
    """Lists by instruction. A slot is an array's position among all that the computation makes."""

    computation: Computation
    outputs: list[Outputs]
    first_slot: list[int]  # and the count, at the end
    operands: list[list[int]]
    reads: list[list[range]]  # the slots of each operand
    controls: list[tuple[int, int]]
    calls: dict[int, list[Call]]
    parameters: list[int]  # instructions, by parameter number
    origins: list[Origin]

    # On demand, since most computations are fused and need neither.
    @cached_property
    def scopes(self) -> list[OpScope | None]:
        # A copy of an argument bears the argument's name, which says nothing of its scope.
        arguments = {self.origins[number].op_name for number in self.parameters}
        named = [None if origin.op_name in arguments else origin.scope for origin in self.origins]
        return adopt_scopes(self.computation, self.operands, named)

    @cached_property
    def locations(self) -> list[str | None]:
        located = [origin.location for origin in self.origins]
        return adopt_locations(self.computation, self.operands, located)

    def slots(self, instruction: int) -> range:
        if instruction < 0:
            return range(0)
        return range(self.first_slot[instruction], self.first_slot[instruction + 1])


def _last_metadata(fused: Computation) -> str | None:
    members = reversed(fused.instructions)
    described = (member.attributes.get("metadata") for member in members if member.operands)
    return next(filter(None, described), None)


class Resolver:
    def __init__(self, module: Module) -> None:
        self._module = module
        self._origins = Origins(module)
        self._outputs = {"": Outputs([""], [UNKNOWN], [])}
        self._types: dict[str, TensorType] = {}
        self._last_metadata = cache(_last_metadata)

    def resolve(self, computation: Computation) -> Resolved:
        module, instructions = self._module, computation.instructions
        index = {instruction.name: number for number, instruction in enumerate(instructions)}
        if len(index) < len(instructions):
            repeated = next(i for n, i in enumerate(instructions) if index[i.name] != n)
            raise module.error(repeated.start, f"{repeated.name!r} is defined twice")
        outputs = [self._outputs.get(i.shape) or self._read_outputs(i) for i in instructions]
        first = [0, *accumulate(len(found.types) for found in outputs)]
        resolved = Resolved(computation, outputs, first, [], [], [], {}, [], [])
        numbered = []
        for number, instruction in enumerate(instructions):
            attributes = instruction.attributes
            try:
                operands = [index[name] for name in instruction.operands]
                if before := attributes.get("control-predecessors"):
                    resolved.controls += [(index[n], number) for n in grammar.NAMES.findall(before)]
            except KeyError as missing:
                problem = f"{instruction.name!r} reads {missing}, which is not defined"
                raise module.error(instruction.start, problem) from None
            reads = [range(first[operand], first[operand + 1]) for operand in operands]
            if instruction.opcode == "get-tuple-element" and operands:
                reads = [self._element(instruction, outputs[operands[0]], reads[0])]
            elif instruction.opcode == "parameter":
                start, end = instruction.arguments
                numbered.append(
                    (self._number(instruction, module.text[start + 1 : end - 1]), number)
                )
            metadata = attributes.get("metadata")
            if not CALLING_ATTRIBUTES.isdisjoint(attributes):
                calls = resolved.calls[number] = self._calls(instruction)
                if metadata is None and calls and instruction.opcode == "fusion":
                    metadata = self._last_metadata(calls[0].callee)
            resolved.operands.append(operands)
            resolved.reads.append(reads)
            resolved.origins.append(self._origins.of(metadata))
        resolved.parameters = [number for _, number in sorted(numbered)]
        return resolved

    def _number(self, instruction: Instruction, text: str) -> int:
        if not (match := _NUMBER.fullmatch(text)):
            problem = f"{instruction.name!r} needs an index, but has {text[:40]!r}"
            raise self._module.error(instruction.start, problem)
        return int(match[1])

    def _element(self, instruction: Instruction, of: Outputs, slots: range) -> range:
        element = self._number(instruction, instruction.attributes.get("index", ""))
        if of.texts == [""]:  # the tuple's shape is not written
            return slots
        if element + 1 >= len(of.starts):
            problem = f"{instruction.name!r} takes element {element}, which its operand lacks"
            raise self._module.error(instruction.start, problem)
        return slots[of.starts[element] : of.starts[element + 1]]

    def _calls(self, instruction: Instruction) -> list[Call]:
        if instruction.opcode.endswith(("-done", "-update")):  # the start has the body
            return []
        calls = []
        for attribute, names in instruction.attributes.items():
            for name in grammar.NAMES.findall(names) if attribute in CALLING_ATTRIBUTES else ():
                if callee := self._module.computations.get(name):
                    calls.append(Call(attribute, callee))
                elif not self._module.warning:
                    problem = f"{instruction.name!r} calls {name[:80]!r}, which is not defined"
                    raise self._module.error(instruction.start, problem)
        return calls

    def _read_outputs(self, instruction: Instruction) -> Outputs:
        shape = instruction.shape
        texts, starts = [shape], []
        if shape.startswith("("):
            elements = split_list(COMMENT.sub("", shape[1:-1]))
            leaves = [grammar.ARRAY_SHAPE.findall(element) for element in elements]
            texts = [text for element in leaves for text in element]
            starts = [0, *accumulate(map(len, leaves))]
        try:
            types = [self._types.get(text) or self._read_type(text) for text in texts]
        except InvalidArgumentError as error:
            raise self._module.error(instruction.start, str(error).rstrip(".")) from None
        outputs = self._outputs[shape] = Outputs(texts, types, starts)
        return outputs

    def _read_type(self, text: str) -> TensorType:
        shape = read_xla_shape(text)
        found = self._types[text] = TensorType(shape.dtype, shape.dims)
        return found
