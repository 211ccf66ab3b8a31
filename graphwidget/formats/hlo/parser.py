"""HLO text as computations and instructions."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from graphwidget.devices.xla_notation import COMMENT, split_list
from graphwidget.formats.hlo import grammar
from graphwidget.graph.errors import FormatError

CALLING_ATTRIBUTES = frozenset(
    [
        "calls",
        "to_apply",
        "condition",
        "body",
        "branch_computations",
        "true_computation",
        "false_computation",
        "called_computations",
        "select",
        "scatter",
    ]
)
# The attributes that shape the graph. The others are read when a user asks for them.
_EAGER = CALLING_ATTRIBUTES | {
    "metadata",
    "index",
    "control-predecessors",
    "output_to_operand_aliasing",
}
_LITERAL_OPERAND = ("constant", "parameter")


class Instruction(NamedTuple):
    name: str
    shape: str  # empty where the text leaves it to be inferred
    opcode: str
    operands: list[str]
    attributes: dict[str, str]  # only the eager ones
    start: int  # where its name is in the text
    arguments: tuple[int, int]  # the span of its parentheses; its attributes follow


@dataclass(eq=False)
class Computation:
    name: str
    is_entry: bool
    instructions: list[Instruction] = field(default_factory=list)
    root: int = -1  # -1 if it was cut off before its root


@dataclass
class Module:
    text: str
    label: str
    name: str = "module"
    attributes: dict[str, str] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    computations: dict[str, Computation] = field(default_factory=dict)
    warning: str = ""

    def line(self, position: int) -> int:
        return self.text.count("\n", 0, position) + 1

    def error(self, position: int, problem: str) -> FormatError:
        return FormatError(
            f"{self.label}, line {self.line(position)}: {problem}. "
            "Dump the module again, with as_text() or --xla_dump_to."
        )


def read_attributes(text: str, position: int) -> tuple[dict[str, str], int]:
    attributes = {}
    while match := grammar.ATTRIBUTE.match(text, position):
        attributes[match[1]], position = match[2].rstrip(), match.end()
    return attributes, position


def parse_module(text: str, label: str) -> Module:
    module, position = Module(text, label), 0
    if header := grammar.HEADER.search(text):
        module.name = header[1]
        module.attributes, position = read_attributes(text, header.end())
    has_entry = False
    while (position := _skip_space(text, position)) < len(text):
        if table := grammar.TABLE.match(text, position):
            module.tables[table[1]], position = table[2], table.end()
        elif opening := grammar.COMPUTATION.match(text, position):
            computation = Computation(opening[2], bool(opening[1]))
            if computation.name in module.computations or (has_entry and computation.is_entry):
                raise module.error(position, f"{computation.name!r} repeats a name or the ENTRY")
            has_entry |= computation.is_entry
            position = _read_computation(module, computation, opening.end())
            if computation.instructions:
                module.computations[computation.name] = computation
        elif has_entry:
            module.warning = f"goes on after its module, at line {module.line(position)}"
            break
        else:
            position = _cut_off(module, position, "a computation, such as `ENTRY main {`")
    if not module.computations:
        raise module.error(len(text), "the text ends before its first instruction")
    if header and not has_entry and not module.warning:
        module.warning = "has no ENTRY computation, so it may be cut off"
    return module


def _skip_space(text: str, position: int) -> int:
    space = grammar.SPACE.match(text, position)
    return space.end() if space else position


def _cut_off(module: Module, position: int, expected: str) -> int:
    """Text that cannot be read is a cut if nothing closes after it, and otherwise an error."""
    text = module.text
    position = _skip_space(text, position)
    if grammar.CLOSING_LINE.search(text, position):
        found = text[position : position + 80].partition("\n")[0]
        raise module.error(position, f"expected {expected}, but found {found!r}")
    module.warning = f"is cut off at line {module.line(min(position, len(text.rstrip())))}"
    return len(text)


def _read_computation(module: Module, computation: Computation, position: int) -> int:
    text, instructions = module.text, computation.instructions
    next_instruction, next_attribute = grammar.INSTRUCTION.match, grammar.ATTRIBUTE.match
    while match := next_instruction(text, position):
        root, name, shape, opcode = match.group(1, 2, 3, 4)
        start, end = match.span(5)
        attributes, position = {}, end
        while attribute := next_attribute(text, position):
            if (key := attribute[1]) in _EAGER:
                attributes[key] = attribute[2]
            position = attribute.end()
        if root:
            computation.root = len(instructions)
        operands = [] if opcode in _LITERAL_OPERAND else _operand_names(text[start + 1 : end - 1])
        instructions.append(
            Instruction(
                name, shape or "", opcode, operands, attributes, match.start(2), (start, end)
            )
        )
    if closing := grammar.COMPUTATION_END.match(text, position):
        if computation.root < 0:
            computation.root = len(instructions) - 1
        return read_attributes(text, closing.end())[1]
    end = _cut_off(module, position, "an instruction, such as `a = f32[2] add(b, c)`")
    if instructions and not text[position : position + 80].lstrip(" \t").startswith("\n"):
        instructions.pop()  # its line does not end, so it may lack attributes
        if computation.root == len(instructions):
            computation.root = -1
    return end


def _operand_names(text: str) -> list[str]:
    if "/*" in text:
        text = COMMENT.sub("", text)
    if "[" not in text and "(" not in text:
        return grammar.NAMES.findall(text)
    # Older text gives each operand's shape first.
    marked = grammar.MARKED_NAMES.findall(text)
    if len(marked) == text.count(", ") + 1:
        return marked
    return [part.rpartition(" ")[2].lstrip("%") for part in split_list(text)]
