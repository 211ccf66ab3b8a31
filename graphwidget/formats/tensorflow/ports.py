"""One node's outputs: their types, and the flat port behind `node:out:k`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from graphwidget.formats.tensorflow.op_definitions import MAX_LIST_LENGTH, OpDefinition
from graphwidget.formats.tensorflow.tensors import dtype_of, shape_of, stored_dtype
from graphwidget.graph import limits
from graphwidget.graph.tensor_type import UNKNOWN, Shape, TensorType

ARGUMENT = "Data"  # the op of the node that stands for a function's argument
VARIABLES = frozenset({"Variable", "VariableV2", "VarHandleOp", "TemporaryVariable"})
PLACEHOLDERS = frozenset({"Placeholder", "PlaceholderV2", "PlaceholderWithDefault", "_Arg"})
CONSTANTS = frozenset({"Const", "HostConst"})
_SHAPED = VARIABLES | PLACEHOLDERS
_TYPED = VARIABLES | {ARGUMENT}
_BRANCHING = frozenset({"If", "StatelessIf", "Case", "StatelessCase", "While", "StatelessWhile"})
_SCALAR_SHAPES_VERSION = 22  # Before it, a placeholder's empty shape meant an unknown one.


class Ports:
    """Without a definition, the ports are those that `_output_shapes` or a reader mentions."""

    __slots__ = ("_named", "assumed", "settled", "types")

    def __init__(
        self, op: str, attrs: Mapping[str, Any], definition: OpDefinition | None, producer: int
    ) -> None:
        self._named: dict[str, range] = {}
        self.settled = definition is not None
        self.assumed = False
        dtypes: list[str | None] = []
        for argument in definition.outputs if definition else ():
            found = definition.dtypes(argument, attrs) if definition else None
            if found is None:
                self.settled = False
                break
            self._named[argument.name] = range(len(dtypes), len(dtypes) + len(found))
            dtypes += found
            limits.check_limit("The number of an op's outputs", len(dtypes), MAX_LIST_LENGTH)
        shapes = _shapes(op, attrs, producer)
        if op in _TYPED and "dtype" in attrs:
            dtypes = [dtype_of(attrs["dtype"].type)]
        count = max(len(dtypes), len(shapes), not self.settled)
        self.types = [
            TensorType(
                stored_dtype(dtypes[port]) if port < len(dtypes) else None,
                shapes[port] if port < len(shapes) else None,
            )
            for port in range(count)
        ]

    def has(self, port: int) -> bool:
        """Whether the port exists; an op without a definition gains it."""
        if port >= len(self.types) and not self.settled:
            limits.check_limit("An output's port", port, MAX_LIST_LENGTH)
            self.types += [UNKNOWN] * (port + 1 - len(self.types))
        return port < len(self.types)

    def place_outputs(self, lengths: Mapping[str, int]) -> None:
        """Gives ports to the outputs that readers name and no definition places, in that order."""
        unplaced = {name: length for name, length in lengths.items() if name not in self._named}
        if self.settled or not unplaced:
            return
        end = max((ports.stop for ports in self._named.values()), default=0)
        for name, length in unplaced.items():
            self._named[name] = range(end, end := end + length)
        self.assumed = True
        self.has(end - 1)

    def port(self, output: str, index: int) -> int | None:
        ports = self._named.get(output, ())
        return ports[index] if index < len(ports) else None


def _shapes(op: str, attrs: Mapping[str, Any], producer: int) -> list[Shape | None]:
    if op in CONSTANTS and "value" in attrs:
        return [shape_of(attrs["value"].tensor.tensor_shape)]
    # A handle stands for its variable, whose size is what users look for.
    if "_output_shapes" in attrs and op != "VarHandleOp":
        return list(map(shape_of, attrs["_output_shapes"].list.shape))
    if op in _SHAPED and "shape" in attrs and attrs["shape"].HasField("shape"):
        shape = shape_of(attrs["shape"].shape)
        legacy = op == "Placeholder" and producer < _SCALAR_SHAPES_VERSION
        return [None if legacy and not shape else shape]
    if op in _BRANCHING and "output_shapes" in attrs:
        return list(map(shape_of, attrs["output_shapes"].list.shape))
    return []
