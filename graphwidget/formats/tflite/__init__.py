"""TensorFlow Lite (LiteRT) flatbuffers."""

from __future__ import annotations

from graphwidget.formats.registry import Format, Likeness, require
from graphwidget.formats.source import Source
from graphwidget.graph.columns import Columns


def _sniff(source: Source) -> Likeness:
    return Likeness.CERTAIN if source.head[4:8] == b"TFL3" else Likeness.NO


def _read(source: Source) -> Columns:
    require("tflite", "tflite", "Reading TFLite models")
    from graphwidget.formats.tflite.reader import read_tflite

    return read_tflite(source)


FORMATS = (Format("tflite", "TFLite", _sniff, _read),)
