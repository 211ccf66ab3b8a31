"""The marks of a GraphDef written by PyTorch's `SummaryWriter.add_graph`."""

from __future__ import annotations

from typing import Any

from graphwidget.graph.draft import Kind

BORDER = "IO Node"  # the op of the model's inputs and outputs
GET_ATTRIBUTE = "prim::GetAttr"  # gets a submodule, or a weight
TRACE_KINDS = {"prim::Constant": Kind.CONSTANT, "Parameter": Kind.PARAMETER}


def is_pytorch_trace(graph_def: Any) -> bool:
    """Such a graph names inputs that it does not hold, the model's `self` among them."""
    return any(node.op == BORDER or "::" in node.op for node in graph_def.node[:16])
