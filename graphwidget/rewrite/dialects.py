"""What an editor needs to know about a format's ops."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from graphwidget.graph.columns import Columns
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.edited_details import Provenance
from graphwidget.graph.tensor_type import UNKNOWN, TensorType

_MAX_OUTPUTS = 100_000


class OpFacts(NamedTuple):
    op: str
    domain: str = ""
    outputs: Sequence[TensorType] = (UNKNOWN,)  # those that it always has
    most_outputs: int = 1
    input_names: Sequence[str] = ()
    implied_attrs: Mapping[str, Any] = {}


class Dialect:
    """For a format whose ops have no definitions here."""

    input_op, constant_op = "Data", "Const"
    kinds: Mapping[str, Kind] = {"Data": Kind.INPUT, "Const": Kind.CONSTANT}
    # Tensors have names of their own, nothing but data orders ops, and types can be derived.
    is_dataflow = False

    def __init__(self, columns: Columns) -> None:
        self.columns = columns

    def describe(self, op: str, attrs: Mapping[str, Any], inputs: Sequence[TensorType]) -> OpFacts:
        return OpFacts(op)

    def typed_attrs(self, op: str, attrs: dict[str, Any]) -> dict[str, Any]:
        """Values as they would read from a saved file, where the op's definition tells."""
        return attrs

    def domain(self, node: int) -> str | None:
        """Which op set a node's op is from; None if nothing is known of what it does."""
        return ""

    def exact_attrs(self, node: int) -> Hashable | None:
        """The attributes in full, for a format where `attrs` only describes the large ones."""
        return None

    def references(self, call: int, node: int, key: str, value: Any) -> Mapping[str, Any]:
        """The attributes that a node in a function takes from `key`, once the call sets that."""
        return {}

    def infer_types(self, draft: Draft) -> None:
        pass


class OnnxDialect(Dialect):
    constant_op = "Constant"
    kinds: Mapping[str, Kind] = {"Constant": Kind.CONSTANT}
    is_dataflow = True

    def __init__(self, columns: Columns) -> None:
        from graphwidget.formats.onnx.records import Records

        super().__init__(columns)
        self._records = Records(columns.details)

    def describe(self, op: str, attrs: Mapping[str, Any], inputs: Sequence[TensorType]) -> OpFacts:
        from graphwidget.formats.onnx.sites import operand_names

        source = self._records.source
        domain, qualified, op = op.rpartition("::")
        schema = source.sites[0].schema(op, domain)
        for (own_domain, name, _), function in source.functions.items():
            if name == op and (own_domain == domain or not (qualified or schema)):
                count = len(function.output)
                return OpFacts(op, own_domain, [UNKNOWN] * count, count, function.input[:])
        if schema is None:
            return OpFacts(op, domain)
        least = attrs.get("num_outputs") or max(len(attrs.get("split", ())), schema.min_output, 1)
        if op == "Split" and inputs[1:] and isinstance(inputs[1].elements, int):
            least = inputs[1].elements
        most = min(schema.max_output, _MAX_OUTPUTS)
        names = operand_names(schema, len(inputs) or len(schema.inputs))
        return OpFacts(op, domain, [UNKNOWN] * min(least, most), most, names)

    def typed_attrs(self, op: str, attrs: dict[str, Any]) -> dict[str, Any]:
        from graphwidget.formats.onnx.attributes import typed_numbers

        domain, _, op = op.rpartition("::")
        schema = self._records.source.sites[0].schema(op, domain)
        return {key: typed_numbers(key, value, schema) for key, value in attrs.items()}

    def domain(self, node: int) -> str | None:
        domain = self._records.domain(node)
        return domain if self._records.site(node).schema(self.columns.op(node), domain) else None

    def exact_attrs(self, node: int) -> Hashable | None:
        proto = self._records.node(node, self.columns.op(node), bind=True)
        return (frozenset(attribute.SerializeToString() for attribute in proto.attribute),)

    def references(self, call: int, node: int, key: str, value: Any) -> Mapping[str, Any]:
        records, original = self._records, self._records.trace(node)[0]
        site = records.site(node)
        proto = site.node(original) if original >= 0 else None
        if proto is None or len(site.callers) != len(records.site(call).callers) + 1:
            return {}
        value = records.source.default(site.callers[-1], key) if value is None else value
        return {found.name: value for found in proto.attribute if found.ref_attr_name == key}

    def infer_types(self, draft: Draft) -> None:
        from graphwidget.formats.onnx.shapes.inference import infer_types

        infer_types(draft)


class TensorFlowDialect(Dialect):
    input_op = "Placeholder"
    kinds: Mapping[str, Kind] = {
        "Placeholder": Kind.INPUT,
        "Const": Kind.CONSTANT,
        "VariableV2": Kind.PARAMETER,
        "VarHandleOp": Kind.PARAMETER,
    }

    def __init__(self, columns: Columns) -> None:
        super().__init__(columns)
        source: Any = Provenance(columns.details).source
        self._definitions = source.origins[0].definitions

    def describe(self, op: str, attrs: Mapping[str, Any], inputs: Sequence[TensorType]) -> OpFacts:
        from graphwidget.formats.tensorflow.attribute_encoding import (
            encode_attribute,
            implied_attrs,
        )
        from graphwidget.formats.tensorflow.ports import Ports

        if (definition := self._definitions[op]) is None:
            return OpFacts(op)
        implied = implied_attrs(definition, attrs, inputs)
        encoded = {key: encode_attribute(key, value) for key, value in {**implied, **attrs}.items()}
        ports = Ports(op, encoded, definition, 0)
        most = len(ports.types) if ports.settled else _MAX_OUTPUTS
        return OpFacts(op, "", ports.types, most, implied_attrs=implied)

    def domain(self, node: int) -> str | None:
        return "" if self._definitions[self.columns.op(node)] else None


_BY_DETAILS = {"OnnxDetails": OnnxDialect, "GraphDefDetails": TensorFlowDialect}


def dialect_of(columns: Columns) -> Dialect:
    # By name, so that no format's libraries are imported for another's graph.
    source = type(Provenance(columns.details).source).__name__
    return _BY_DETAILS.get(source, Dialect)(columns)
