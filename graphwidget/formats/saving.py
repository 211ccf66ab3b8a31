"""Writes a graph in the format that it came from."""

from __future__ import annotations

import errno
import os
from pathlib import Path

from graphwidget.graph.edited_details import Provenance
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.graph import Graph

_WRITABLE = {("onnx", "OnnxDetails"), ("graphdef", "GraphDefDetails")}


def save_graph(graph: Graph, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    source = type(Provenance(graph.columns.details).source).__name__
    if (graph.format, source) not in _WRITABLE:
        raise InvalidArgumentError(
            f"Cannot save {graph.name!r}, which came from {graph.format}. save writes ONNX for a "
            "graph loaded from ONNX, and GraphDef for one loaded from a GraphDef. For any graph, "
            "readable_dump() gives text that gw.load reads, and show().save_html(path) a page."
        )
    target = Path(path).expanduser().absolute()
    if target.is_dir():
        raise InvalidArgumentError(f"{str(path)!r} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, "The folder does not exist", str(target.parent))
    if not overwrite and os.path.lexists(target):
        raise FileExistsError(errno.EEXIST, "Pass overwrite=True to replace it", str(target))
    suffix = target.suffix.lower()
    if suffix == (".pbtxt" if graph.format == "onnx" else ".onnx"):
        raise InvalidArgumentError(
            f"{target.name!r} suggests another format, but save does not convert: this graph is "
            f"{graph.format}. Use {'.onnx' if graph.format == 'onnx' else '.pb or .pbtxt'}."
        )
    if graph.format == "onnx":
        from graphwidget.formats.onnx.storing import save_model

        save_model(graph.columns, target)
    else:
        from graphwidget.formats.tensorflow.writer import save_graph_def

        save_graph_def(graph.columns, target)
