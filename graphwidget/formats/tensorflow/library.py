"""A graph's function library: who calls what, and with which arguments."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from tensorboard.compat.proto.node_def_pb2 import NodeDef

from graphwidget.formats.tensorflow.blocks import Block, TensorBudget, bound
from graphwidget.formats.tensorflow.op_definitions import OpDefinitions
from graphwidget.formats.tensorflow.ports import ARGUMENT
from graphwidget.formats.tensorflow.shape_inference import infer_shapes

# For each op that runs functions on its own inputs: how many leading inputs are not arguments.
_OWN_INPUTS = {
    **dict.fromkeys(("If", "StatelessIf", "Case", "StatelessCase", "RemoteCall"), 1),
    **dict.fromkeys(("While", "StatelessWhile", "XlaWhile", "XlaLaunch", "XlaLaunchV2"), 0),
    **dict.fromkeys(("PartitionedCall", "StatefulPartitionedCall", "BatchFunction"), 0),
    "XlaIf": 1,
    "For": 2,  # start and limit; the body's loop counter takes the place of delta
}


class Call(NamedTuple):
    label: str  # the attribute; empty when the op is the function itself
    function: str
    bindings: Mapping[str, Any]  # values for the function's `$name` attributes
    first_argument: int | None  # None when the op calls it with values of its own making

    @property
    def returns_to_caller(self) -> bool:
        return self.first_argument is not None and self.label != "cond"


class Library:
    def __init__(self, graph_def: Any, op_defs: Iterable[Any], budget: TensorBudget) -> None:
        self.budget = budget
        self.functions = {found.signature.name: found for found in graph_def.library.function}
        signatures = [function.signature for function in self.functions.values()]
        self.definitions = OpDefinitions([*op_defs, *signatures])
        self.producer: int = graph_def.versions.producer
        self.blocks: dict[tuple[Any, ...], Block] = {}

    def calls(self, node: Any, bindings: Mapping[str, Any]) -> list[Call]:
        if not self.functions:
            return []
        attrs = bound(node.attr, bindings)
        if node.op in self.functions:
            return [Call("", node.op, attrs, 0)]
        named = []
        for key in attrs:
            if attrs[key].HasField("func"):
                named.append((key, key, attrs[key].func))
            else:
                named += [(key, f"{key}{n}", item) for n, item in enumerate(attrs[key].list.func)]
        if len(named) > 1:
            order = definition.attrs if (definition := self.definitions[node.op]) else ()
            named.sort(key=lambda n: (order.index(n[0]) if n[0] in order else len(order), n[0]))
        first = _OWN_INPUTS.get(node.op)
        return [
            Call(label, item.name, bound(item.attr, bindings), None if key[:1] == "_" else first)
            for key, label, item in named
            if item.name in self.functions
        ]

    def block(self, name: str, bindings: Mapping[str, Any]) -> Block:
        function = self.functions[name]
        values = (bindings.get(attr.name) for attr in function.signature.attr)
        key = (name, *(value and value.SerializeToString() for value in values))
        if key not in self.blocks:
            self.blocks[key] = Block(
                [*_arguments(function, bindings), *function.node_def],
                self.definitions,
                self.budget,
                producer=self.producer,
                bindings=bindings,
                results=[function.ret.get(out.name, "") for out in function.signature.output_arg],
                in_function=True,
            )
            infer_shapes(self.blocks[key], bindings)
        return self.blocks[key]


def _arguments(function: Any, bindings: Mapping[str, Any]) -> list[Any]:
    shapes = function.attr["_input_shapes"].list.shape if "_input_shapes" in function.attr else ()
    nodes = []
    for index, argument in enumerate(function.signature.input_arg):
        node = NodeDef(name=argument.name, op=ARGUMENT)
        node.attr["index"].i = index
        bound_type = bindings[argument.type_attr].type if argument.type_attr in bindings else 0
        if dtype := argument.type or bound_type:
            node.attr["dtype"].type = dtype
        if index in function.arg_attr:
            for key, value in function.arg_attr[index].attr.items():
                node.attr[key].CopyFrom(value)
        if index < len(shapes) and "_output_shapes" not in node.attr:
            node.attr["_output_shapes"].list.shape.append(shapes[index])
        nodes.append(node)
    return nodes
