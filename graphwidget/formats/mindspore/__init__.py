"""MindSpore's debugger and summary graphs, and MindIR."""

from __future__ import annotations

from graphwidget.formats.mindspore.sniffing import sniff_graph, sniff_mindir
from graphwidget.formats.registry import Format
from graphwidget.formats.source import Source
from graphwidget.graph.columns import Columns


def _read_graph(source: Source) -> Columns:
    from graphwidget.formats.mindspore.containers import read_source

    return read_source(source)


def _read_mindir(source: Source) -> Columns:
    from graphwidget.formats.mindspore.mindir_reader import read_mindir

    return read_mindir(source)


FORMATS = (
    Format("mindspore", "MindSpore graph", sniff_graph, _read_graph),
    Format("mindir", "MindIR", sniff_mindir, _read_mindir),
)
