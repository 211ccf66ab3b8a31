"""Converts TensorFlow's own objects, by way of their serialised GraphDef."""

from __future__ import annotations

from typing import Any

from tensorboard.compat.proto.graph_pb2 import GraphDef
from tensorboard.compat.proto.meta_graph_pb2 import MetaGraphDef

from graphwidget.formats.tensorflow.reader import TopGraph, draft_graphs
from graphwidget.formats.tensorflow.sniffing import live_kind
from graphwidget.graph.assemble import assemble
from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import TensorType, checked_shape

_WHAT = "The given TensorFlow graph is not valid"


def convert(source: Any) -> Columns:
    kind = live_kind(source)
    if kind == "PolymorphicFunction":
        raise InvalidArgumentError(
            "A tf.function has one graph for each kind of input. "
            "Pass one of them: gw.load(function.get_concrete_function(x))."
        )
    if kind == "MetaGraphDef":
        top = TopGraph.from_meta_graph("graph", MetaGraphDef.FromString(source.SerializeToString()))
        return assemble(draft_graphs(top.name, "metagraph", [top], _WHAT))
    if kind == "GraphDef":
        top = TopGraph("graph", GraphDef.FromString(source.SerializeToString()))
        return assemble(draft_graphs(top.name, "graphdef", [top], _WHAT))

    graph = source.graph if kind == "ConcreteFunction" else source
    graph_def = GraphDef.FromString(graph.as_graph_def(add_shapes=True).SerializeToString())
    op_defs = [op.op_def for op in {op.type: op for op in graph.get_operations()}.values()]
    top = TopGraph(getattr(graph, "name", "graph"), graph_def, op_defs)
    draft = draft_graphs(top.name, "graphdef", [top], _WHAT)
    if hasattr(graph, "captures"):
        _bind_function(draft, graph)
    return assemble(draft)


def _bind_function(draft: Draft, graph: Any) -> None:
    """A function's graph knows its results, and which placeholders stand for its variables."""
    places, first = {}, 0
    for node in range(draft.node_bodies.count(0)):
        places[draft.full_names[node]] = node, first
        first += draft.output_counts[node]
    variables = {id(getattr(variable, "handle", None)): variable for variable in graph.variables}
    body = draft.bodies[0]
    for outer, placeholder in graph.captures:
        node, tensor = places[placeholder.op.name]
        if (variable := variables.get(id(outer))) is not None:
            shape = None if variable.shape.rank is None else checked_shape(variable.shape.as_list())
            draft.kinds[node] = Kind.PARAMETER
            draft.tensor_types[tensor] = TensorType(variable.dtype.name, shape)
            draft.tensor_names[tensor] = variable.name
            if hasattr(outer, "numpy"):
                draft.details.stored_values[node] = variable.numpy
            body.inputs = [other for other in body.inputs if other != tensor]
    body.outputs = [places[result.op.name][1] + result.value_index for result in graph.outputs]
