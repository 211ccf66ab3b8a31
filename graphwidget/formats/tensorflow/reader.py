"""Builds one graph from GraphDefs, opening each function under its callers."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphwidget.formats.call_plan import check_copied, recursive_calls
from graphwidget.formats.protobuf_text import line_at
from graphwidget.formats.tensorflow.blocks import Block, TensorBudget, WiringError
from graphwidget.formats.tensorflow.details import GraphDefDetails, Origin
from graphwidget.formats.tensorflow.interface import Interface
from graphwidget.formats.tensorflow.library import Call, Library
from graphwidget.formats.tensorflow.ports import CONSTANTS, PLACEHOLDERS, VARIABLES
from graphwidget.formats.tensorflow.pytorch_trace import TRACE_KINDS, is_pytorch_trace
from graphwidget.formats.tensorflow.shape_inference import infer_shapes
from graphwidget.graph.draft import ABSENT, Draft, Kind
from graphwidget.graph.errors import FormatError

_KINDS = {
    **dict.fromkeys(PLACEHOLDERS, Kind.INPUT),
    **dict.fromkeys(VARIABLES, Kind.PARAMETER),
    **dict.fromkeys(CONSTANTS, Kind.CONSTANT),
    **TRACE_KINDS,
}
_NAMES_IN_A_NOTE = 8


@dataclass
class TopGraph:
    name: str
    graph_def: Any
    op_defs: Sequence[Any] = ()
    signatures: Mapping[str, Any] = field(default_factory=dict)  # SignatureDefs
    notes: dict[str, str] = field(default_factory=dict)

    @classmethod
    def from_meta_graph(cls, name: str, meta_graph: Any) -> TopGraph:
        info = meta_graph.meta_info_def
        notes = {"tensorflow version": info.tensorflow_version, "tags": ", ".join(info.tags)}
        op_defs = info.stripped_op_list.op
        return cls(name, meta_graph.graph_def, op_defs, meta_graph.signature_def, notes)


def draft_graphs(
    name: str, source_format: str, graphs: Sequence[TopGraph], what: str, text: str = ""
) -> Draft:
    """`what` starts an error, as in "'a.pb' is a damaged GraphDef"; `text` gives it a line."""
    details, budget = GraphDefDetails(), TensorBudget()
    draft = Draft(name, source_format, details)
    for graph in graphs:
        try:
            notes = _Reader(draft, details, graph, budget).read()
        except WiringError as error:
            problem, ref = error.args
            position = text.find(f'"{ref}"')
            line = f"line {line_at(text, position)}: " if position >= 0 else ""
            raise FormatError(f"{what}: {line}{problem}. Save or fetch it again.") from None
        prefix = f"{graph.name}: " if len(graphs) > 1 else ""
        draft.metadata.update((prefix + key, note) for key, note in notes.items() if note)
    if not draft.paths:
        raise FormatError(f"{what}: it has no nodes. Save or fetch it again.")
    return draft


class _Reader:
    def __init__(
        self, draft: Draft, details: GraphDefDetails, graph: TopGraph, budget: TensorBudget
    ) -> None:
        self._draft, self._details, self._graph = draft, details, graph
        self._library = Library(graph.graph_def, graph.op_defs, budget)
        self._copied = 0
        self._calls: dict[Block, list[tuple[int, Call]]] = {}
        # (the caller's function, its node, its operands, the call)
        self._pending: list[tuple[str | None, int, list[int], Call]] = []

    def _nodes(self, function: str | None) -> Any:
        if function is None:
            return self._graph.graph_def.node
        return self._library.functions[function].node_def

    def _callees(self, function: str | None) -> Iterator[str]:
        for node in self._nodes(function):
            yield from (call.function for call in self._library.calls(node, {}))

    def _size(self, function: str | None) -> int:
        return 0 if function is None else self._library.block(function, {}).size

    def read(self) -> dict[str, str]:
        """Adds the graph to the draft, and returns what there is to say about it."""
        draft, graph, library = self._draft, self._graph, self._library
        roots: list[str | None] = [None]
        if library.functions and not graph.graph_def.node:
            called = {callee for name in library.functions for callee in self._callees(name)}
            roots = [name for name in sorted(library.functions) if name not in called]
        self._recursive = recursive_calls(roots, self._callees, self._size)
        notes = dict(graph.notes)
        for function in roots:
            if function is None:
                notes |= self._add_graph()
            else:
                self._add_function(draft.add_body(function), function, {})
        opened = set(roots)
        while self._pending:
            caller, owner, operands, call = self._pending.pop()
            if (caller, call.function) not in self._recursive:
                opened.add(call.function)
                self._open(owner, operands, call)
        assumed = [
            f"{name} ({op})"
            for block in library.blocks.values()
            for name, op, ports in zip(block.names, block.ops, block.ports, strict=True)
            if ports.assumed
        ]
        return notes | {
            "producer version": str(library.producer or ""),
            "uncalled functions": _some(sorted(library.functions.keys() - opened)),
            "output order assumed, for lack of an op definition": _some(assumed),
        }

    def _add_graph(self) -> dict[str, str]:
        draft, graph = self._draft, self._graph
        traced = is_pytorch_trace(graph.graph_def)
        block = Block(
            self._nodes(None),
            self._library.definitions,
            self._library.budget,
            producer=self._library.producer,
            bindings={},
            skip_missing=traced,
        )
        infer_shapes(block, {})
        body = draft.add_body(graph.name)
        first_node, first_tensor = self._copy(block, body, None, {})
        interface = Interface(draft, body, block, first_node, first_tensor)
        return interface.from_trace() if traced else interface.from_signatures(graph.signatures)

    def _add_function(self, body: int, name: str, bindings: Mapping[str, Any]) -> None:
        block = self._library.block(name, bindings)
        if block in self._calls:  # A caller's attributes can make it larger than was foreseen.
            self._copied += block.size
            check_copied(self._copied)
        first_node, first_tensor = self._copy(block, body, name, bindings)
        arguments = len(self._library.functions[name].signature.input_arg)
        self._draft.kinds[first_node : first_node + arguments] = [Kind.INPUT] * arguments
        self._draft.bodies[body].inputs = [first_tensor + t for t in block.offsets[:arguments]]
        self._draft.bodies[body].outputs = [first_tensor + t for t in block.results]

    def _open(self, owner: int, operands: list[int], call: Call) -> None:
        number = self._draft.add_body(call.function, owner=owner, label=call.label)
        generic = self._library.functions[call.function].signature.attr
        self._add_function(number, call.function, call.bindings if generic else {})
        body = self._draft.bodies[number]
        if call.label:
            body.scope_labels[""] = call.function
        if call.first_argument is not None:
            passed = zip(operands[call.first_argument :], body.inputs, strict=False)
            body.arguments = [(outer, inner) for outer, inner in passed if outer != ABSENT]
        made = self._draft.output_counts[owner] if call.returns_to_caller else 0
        if made < len(body.outputs):
            body.result_slots = [slot if slot < made else -1 for slot in range(len(body.outputs))]

    def _copy(
        self, block: Block, body: int, function: str | None, bindings: Mapping[str, Any]
    ) -> tuple[int, int]:
        """Returns the ids of the first node and the first tensor."""
        draft, library = self._draft, self._library
        node, tensor, count = len(draft.paths), len(draft.tensor_types), len(block.nodes)
        draft.paths += block.names
        draft.full_names += block.names
        draft.ops += block.ops
        draft.kinds += [_KINDS.get(op, Kind.OP) for op in block.ops]
        draft.node_bodies += [body] * count
        draft.output_counts += [len(ports.types) for ports in block.ports]
        draft.devices.update((node + n, d.device) for n, d in enumerate(block.nodes) if d.device)
        draft.tensor_types += [made for ports in block.ports for made in ports.types]
        draft.tensor_names += [""] * block.offsets[-1]
        operands = [t if t == ABSENT else tensor + t for t in block.operand_tensors]
        draft.operand_nodes += [node + n for n in block.operand_nodes]
        draft.operand_tensors += operands
        draft.controls += [(node + source, node + target) for source, target in block.controls]

        proto = None if function is None else library.functions[function]
        first = node + count - len(self._nodes(function))
        origin = Origin(self._graph.graph_def, proto, first, bindings, library.definitions)
        self._details.node_defs += block.nodes
        self._details.origins += [origin] * count

        if block not in self._calls:
            numbered = enumerate(block.nodes)
            self._calls[block] = [(n, c) for n, d in numbered for c in library.calls(d, bindings)]
        self._pending += [
            (function, node + n, operands[block.operand_span(n)], call)
            for n, call in reversed(self._calls[block])
        ]
        return node, tensor


def _some(names: list[str]) -> str:
    more = len(names) - _NAMES_IN_A_NOTE
    return ", ".join(names[:_NAMES_IN_A_NOTE]) + (f" and {more} more" if more > 0 else "")
