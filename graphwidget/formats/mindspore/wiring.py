"""What both kinds of MindSpore graph share: tuples, monads and details decoded on demand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from graphwidget.graph import limits
from graphwidget.graph.details import Details
from graphwidget.graph.draft import ABSENT, Draft
from graphwidget.graph.tensor_type import TensorType

# A token that orders reads and writes of parameters. It holds no data.
MONAD = TensorType("monad", None)
TUPLE_MAKERS = frozenset({"MakeTuple", "make_tuple", "MakeList", "make_list"})
TUPLE_READERS = frozenset({"TupleGetItem", "tuple_getitem", "ListGetItem", "list_getitem"})
MAX_OPERANDS = 10_000_000  # a tuple counts once per member

_NOT_CONNECTED = (ABSENT,)


class MindSporeDetails(Details):
    weights_by_name_only = True

    def __init__(self) -> None:
        super().__init__()
        self.decoders: dict[int, Callable[[], Mapping[str, Any]]] = {}
        self.spread: set[int] = set()  # nodes that read a tuple, so that positions have shifted

    def attrs(self, node: int) -> Mapping[str, Any]:
        return self.decoders[node]() if node in self.decoders else super().attrs(node)

    def input_names(self, node: int) -> Sequence[str]:
        names = None if node in self.spread else self.attrs(node).get("input_names")
        return names if isinstance(names, list) and all(type(n) is str for n in names) else ()


class Wiring:
    """Connects whole nodes, as MindSpore does: an operand stands for all its producer's outputs."""

    def __init__(self, name: str, source_format: str) -> None:
        self.details = MindSporeDetails()
        self.draft = Draft(name, source_format, self.details)
        self.outputs: list[range] = []  # per node

    def add(self, path: str, op: str, outputs: Sequence[TensorType], **options: Any) -> int:
        node, first = self.draft.add_node(path, op, outputs=outputs, **options)
        self.outputs.append(range(first, first + len(outputs)))
        return node

    def tensors(self, producers: Sequence[int | None]) -> list[int]:
        groups = [_NOT_CONNECTED if node is None else self.outputs[node] for node in producers]
        total = len(self.draft.operand_tensors) + sum(map(len, groups))
        limits.check_limit("The number of operands", total, MAX_OPERANDS)
        return [tensor for group in groups for tensor in group]

    def connect(self, node: int, producers: Sequence[int | None]) -> None:
        """None is an operand that names no node."""
        tensors = self.tensors(producers)
        self.draft.connect(node, tensors)
        if len(tensors) != len(producers):
            self.details.spread.add(node)

    def note_missing(self, names: list[str]) -> None:
        if names:
            self.draft.metadata["unconnected"] = (
                f"{len(names):,} operands name no node in the file, such as {names[0]!r}"
            )
