"""The attributes that a node's line shows."""

from __future__ import annotations

from collections.abc import Collection

from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Kind
from graphwidget.graph.dump.spelling import key_text, tensor_text, value_text
from graphwidget.graph.dump.vocabulary import DefinedAttrs
from graphwidget.graph.errors import GraphError

MAX_PRINTED_VALUE_BYTES = 2**24  # a larger weight is not read for the sake of six numbers


def attribute_texts(columns: Columns, node: int, subgraph_keys: Collection[str] = ()) -> list[str]:
    """`key: value` for each, but for those that only name one of the node's subgraphs."""
    attrs = columns.details.attrs(node)
    texts = [
        f"{key_text(key)}: {text}"
        for key in (attrs.declared if isinstance(attrs, DefinedAttrs) else attrs)
        if key not in subgraph_keys and f"{key}0" not in subgraph_keys
        if (text := value_text(attrs[key]))
    ]
    stored = "value" not in attrs and "value" not in subgraph_keys
    if stored and int(columns.kind[node]) in (Kind.CONSTANT, Kind.PARAMETER):
        texts += _stored_value(columns, node)
    return texts


def _stored_value(columns: Columns, node: int) -> list[str]:
    tensor = columns.first_output[node]
    if tensor < 0 or columns.tensor_bytes[tensor] > MAX_PRINTED_VALUE_BYTES:
        return []
    try:
        value = columns.details.value(node)
    except GraphError:  # Its file has gone or changed; the structure is still worth printing.
        return []
    return [] if value is None else [f"value: {tensor_text(value)}"]
