"""A top-level graph's inputs and outputs, which a GraphDef alone does not state."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from graphwidget.formats.tensorflow.blocks import Block
from graphwidget.formats.tensorflow.pytorch_trace import BORDER, GET_ATTRIBUTE
from graphwidget.formats.tensorflow.tensors import dtype_of, shape_of, stored_dtype
from graphwidget.graph.draft import Draft, Kind
from graphwidget.graph.tensor_type import UNKNOWN, TensorType

# Training leaves these unread, though they are no results.
_UPKEEP_OP = re.compile("Assign|Apply|IsVariableInitialized|VarIsInitializedOp")
_UPKEEP_NAME = re.compile(r"/read$|/Read/ReadVariableOp$|(?:^|/)gradients(?:_[0-9]+)?/")


@dataclass
class Interface:
    """Each `from_` method fills in the body, and returns notes for the graph's metadata."""

    draft: Draft
    body: int
    block: Block
    first_node: int
    first_tensor: int

    def _outputs(self, node: int) -> range:
        start, end = self.block.offsets[node : node + 2]
        return range(self.first_tensor + start, self.first_tensor + end)

    def _from_structure(self) -> None:
        """Placeholders go in; whatever an op makes that nothing reads or waits for comes out."""
        block, body = self.block, self.draft.bodies[self.body]
        read = {self.first_tensor + tensor for tensor in block.operand_tensors if tensor >= 0}
        awaited = {source for source, _ in block.controls}
        for node in range(len(block.nodes)):
            kind, outputs = self.draft.kinds[self.first_node + node], self._outputs(node)
            if kind == Kind.INPUT:
                body.inputs += outputs
            elif kind == Kind.OP and node not in awaited and read.isdisjoint(outputs):
                upkeep = _UPKEEP_OP.match(block.ops[node]) or _UPKEEP_NAME.search(block.names[node])
                body.outputs += () if upkeep else outputs
        if "_Retval" in block.ops:
            operands = zip(block.operand_nodes, block.operand_tensors, strict=True)
            returned = [t for node, t in operands if block.ops[node] == "_Retval" and t >= 0]
            body.outputs = [self.first_tensor + tensor for tensor in returned]

    def from_trace(self) -> dict[str, str]:
        draft, block, body = self.draft, self.block, self.draft.bodies[self.body]
        operands = [*zip(block.operand_nodes, block.operand_tensors, strict=True)]
        used = {self.first_tensor + t for node, t in operands if block.ops[node] != GET_ATTRIBUTE}
        for node, proto in enumerate(block.nodes):
            outputs, read = self._outputs(node), block.operand_tensors[block.operand_span(node)]
            if proto.op == BORDER and read:
                body.outputs += outputs
                # PyTorch gives every output the shape [1].
                known = draft.tensor_types[self.first_tensor + read[0]] if read[0] >= 0 else UNKNOWN
                draft.tensor_types[outputs.start : outputs.stop] = [known] * len(outputs)
            elif proto.op == BORDER:
                draft.kinds[self.first_node + node] = Kind.INPUT
                body.inputs += outputs
            elif proto.op == GET_ATTRIBUTE and not used.isdisjoint(outputs):
                draft.kinds[self.first_node + node] = Kind.PARAMETER
        return {"producer": "PyTorch"}

    def from_signatures(self, signatures: Mapping[str, Any]) -> dict[str, str]:
        body, notes = self.draft.bodies[self.body], {}
        for key in sorted(signatures, key=lambda key: (key != "serving_default", key)):
            if not key.startswith("__saved_model_"):  # These name the initialiser, not a function.
                inputs = self._side(signatures[key].inputs, body.inputs)
                outputs = self._side(signatures[key].outputs, body.outputs)
                notes[f"signature {key}"] = f"({inputs}) -> ({outputs})"
        body.inputs, body.outputs = [*dict.fromkeys(body.inputs)], [*dict.fromkeys(body.outputs)]
        if not body.inputs and not body.outputs:
            self._from_structure()
        return notes

    def _side(self, infos: Mapping[str, Any], tensors: list[int]) -> str:
        texts = []
        for key in sorted(infos):
            parts = _dense_parts(infos[key])
            texts.append(f"{key}={'+'.join(name for name, _ in parts)}")
            for name, declared in parts:
                if (found := self.block.find_tensor(name)) is not None:
                    tensors.append(self.first_tensor + found)
                    dtype, shape = self.draft.tensor_types[tensors[-1]]
                    self.draft.tensor_types[tensors[-1]] = TensorType(
                        dtype or declared.dtype, declared.shape if shape is None else shape
                    )
        return ", ".join(texts)


def _dense_parts(info: Any) -> list[tuple[str, TensorType]]:
    if info.HasField("coo_sparse"):
        return [(name, UNKNOWN) for _, name in info.coo_sparse.ListFields()]
    return [
        (
            part.name,
            TensorType(
                stored_dtype(dtype_of(part.dtype)),
                shape_of(part.tensor_shape) if part.HasField("tensor_shape") else None,
            ),
        )
        for part in info.composite_tensor.components or [info]
    ]
