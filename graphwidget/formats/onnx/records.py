"""The protobuf message behind each node of a graph, whether or not it was rewritten."""

from __future__ import annotations

from typing import Any

from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from graphwidget.formats.onnx.attributes import make_attribute
from graphwidget.formats.onnx.details import OnnxDetails, constant_payload
from graphwidget.formats.onnx.sites import Site, domain_name
from graphwidget.formats.onnx.value_types import stored_type
from graphwidget.graph.details import Details
from graphwidget.graph.edited_details import Provenance
from graphwidget.graph.tensor_type import UNKNOWN, TensorType, dtype_name

_SCOPE_NOTES = ("namespace", "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy")


class Records:
    def __init__(self, details: Details) -> None:
        provenance = Provenance(details)
        assert isinstance(provenance.source, OnnxDetails)
        self.details, self.source, self.trace = details, provenance.source, provenance.trace

    def site(self, node: int) -> Site:
        """Where the node was read; for a new one, the main graph."""
        return self.source.site(max(self.trace(node)[0], 0))

    def domain(self, node: int) -> str:
        original, edit = self.trace(node)
        if edit is not None and edit.domain is not None:
            return domain_name(edit.domain)
        proto = self.source.site(original).node(original) if original >= 0 else None
        return "" if proto is None else domain_name(proto.domain)

    def node(self, node: int, op: str, *, bind: bool) -> NodeProto:
        """A copy with the edited op and attributes, and the source's name and wiring.

        `bind` fills in references to the attributes of an enclosing function.
        """
        original, edit = self.trace(node)
        site, proto = self.site(node), NodeProto()
        if original >= 0 and (stored := site.node(original)) is not None:
            proto.CopyFrom(stored)
            if bind and site.callers:
                proto.ClearField("attribute")
                for name, attribute in site.attributes(stored).items():
                    proto.attribute.append(attribute)
                    proto.attribute[-1].name = name
        if edit is None:
            return proto
        if edit.domain is not None:
            proto.op_type = op
            proto.ClearField("overload")
            proto.ClearField("domain")
            if edit.domain:
                proto.domain = edit.domain
        if edit.added:  # its name now says where it belongs
            for index in reversed(range(len(proto.metadata_props))):
                if proto.metadata_props[index].key in _SCOPE_NOTES:
                    del proto.metadata_props[index]
        for index in reversed(range(len(proto.attribute))):
            if proto.attribute[index].name in edit.attrs:
                del proto.attribute[index]
        schema = site.schema(op, proto.domain)
        changed = ((key, value) for key, value in edit.attrs.items() if value is not None)
        proto.attribute.extend(make_attribute(key, value, schema) for key, value in changed)
        return proto

    def stored(self, node: int) -> tuple[TensorType, TensorProto | NDArray[Any] | None]:
        """A weight's or constant's type, and its data if that is in memory."""
        original, edit = self.trace(node)
        payload: Any = None
        if edit is not None and edit.value is not None:
            payload = edit.value
        elif original >= 0:
            site = self.source.site(original)
            proto = site.node(original)
            payload = (
                site.weight(original) if proto is None else constant_payload(site.attributes(proto))
            )
        if payload is None:
            return UNKNOWN, None
        if hasattr(payload, "dtype"):
            return TensorType(dtype_name(payload.dtype), payload.shape), payload
        at_hand = isinstance(payload, TensorProto) and payload.data_location != TensorProto.EXTERNAL
        return stored_type(payload), payload if at_hand else None
