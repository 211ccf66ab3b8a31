"""Saves a model, and decides where each weight's bytes go."""

from __future__ import annotations

import filecmp
import itertools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from onnx import FunctionProto, GraphProto, ModelProto, TensorProto, numpy_helper

from graphwidget.formats.onnx.records import Records
from graphwidget.formats.onnx.skim import LARGE
from graphwidget.formats.onnx.value_types import stored_type
from graphwidget.formats.onnx.weights import Weights, is_skimmed
from graphwidget.formats.onnx.writer import build_model
from graphwidget.formats.staged_file import publish, staged, write_atomically
from graphwidget.graph.columns import Columns

MAX_INLINE_BYTES = 2**31 - 2**27  # protobuf's limit, less room for the nodes
_ALIGNMENT = 4096  # lets a runtime map large weights instead of copying them


def save_model(columns: Columns, target: Path) -> None:
    model, weights = build_model(columns), Records(columns.details).source.weights
    inline, moving = [], []
    for tensor in stored_tensors(model):
        if tensor.data_location != TensorProto.EXTERNAL or is_skimmed(tensor):
            inline.append(tensor)
        elif not weights.is_reachable_from(target, tensor):
            moving.append(tensor)
    sizes = [stored_type(tensor).bytes or 0 for tensor in inline]
    too_large = sum(sizes) > MAX_INLINE_BYTES
    for tensor, size in zip(inline, sizes, strict=True):
        if too_large and size >= LARGE:
            moving.append(tensor)
        elif is_skimmed(tensor):
            tensor.CopyFrom(weights.whole(tensor))
    if not moving:
        write_atomically(target, model.SerializeToString())
        return

    with staged(target.parent) as (path, file):
        extents = [_append(file, tensor, weights) for tensor in moving]
        file.flush()
        data, exists = _data_file(target, path)
        for tensor, extent in zip(moving, extents, strict=True):
            _point_to(tensor, data.name, *extent)
        encoded = model.SerializeToString()
        try:
            if not exists:
                publish(path, file, data)
            write_atomically(target, encoded)
        except BaseException:
            if not exists:
                data.unlink(missing_ok=True)
            raise


def _data_file(target: Path, written: Path) -> tuple[Path, bool]:
    """A free name, or a file with the same bytes. None is replaced: a model may depend on it."""
    suffixes = (f".{number}.data" if number else ".data" for number in itertools.count())
    for data in (target.with_name(target.name + suffix) for suffix in suffixes):
        if not os.path.lexists(data):
            break
        if not data.is_symlink() and filecmp.cmp(data, written, shallow=False):
            return data, True
    return data, False


def _append(file: BinaryIO, tensor: TensorProto, weights: Weights) -> tuple[int, int]:
    if (stored_type(tensor).bytes or 0) >= 16 * _ALIGNMENT:
        file.write(bytes(-file.tell() % _ALIGNMENT))
    start = file.tell()
    if tensor.data_location == TensorProto.EXTERNAL and not is_skimmed(tensor):
        file.writelines(weights.chunks(weights.extent(tensor)))
    else:
        whole = weights.whole(tensor)
        file.write(whole.raw_data or numpy_helper.from_array(weights.array(whole)).raw_data)
    return start, file.tell() - start


def _point_to(tensor: TensorProto, location: str, offset: int, length: int) -> None:
    for field, _ in tensor.ListFields():
        if field.name.endswith("_data"):
            tensor.ClearField(field.name)
    tensor.data_location = TensorProto.EXTERNAL
    for key, value in (("location", location), ("offset", offset), ("length", length)):
        tensor.external_data.add(key=key, value=str(value))


def stored_tensors(model: ModelProto) -> Iterator[TensorProto]:
    graphs: list[GraphProto | FunctionProto] = [model.graph, *model.functions]
    for graph in graphs:
        if isinstance(graph, GraphProto):
            yield from graph.initializer
            for sparse in graph.sparse_initializer:
                yield from (sparse.values, sparse.indices)
        for node in graph.node:
            for attribute in node.attribute[:]:
                if attribute.HasField("t"):
                    yield attribute.t
                if attribute.HasField("g"):
                    graphs.append(attribute.g)
                yield from attribute.tensors[:]
                graphs += attribute.graphs[:]
