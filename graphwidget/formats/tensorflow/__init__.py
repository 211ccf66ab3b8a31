"""TensorFlow's GraphDef, MetaGraph and SavedModel, and TensorBoard's event files."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

from graphwidget.formats.registry import Format, require
from graphwidget.formats.tensorflow.sniffing import live_kind, sniff, sniff_events
from graphwidget.graph.columns import Columns


def _deferred(module: str, function: str) -> Callable[[Any], Columns]:
    def call(source: Any) -> Columns:
        require("tensorboard.compat.proto.event_pb2", "tensorboard", "Reading TensorFlow graphs")
        columns: Columns = getattr(import_module(f"{__name__}.{module}"), function)(source)
        return columns

    return call


FORMATS = (
    Format(
        "graphdef",
        "TensorFlow GraphDef",
        partial(sniff, "graphdef"),
        _deferred("files", "read_graph_def"),
        accepts=lambda source: live_kind(source) is not None,
        convert=_deferred("live", "convert"),
    ),
    Format(
        "metagraph",
        "TensorFlow MetaGraph",
        partial(sniff, "metagraph"),
        _deferred("files", "read_meta_graph"),
    ),
    Format(
        "savedmodel",
        "TensorFlow SavedModel",
        partial(sniff, "savedmodel"),
        _deferred("files", "read_saved_model"),
    ),
    Format("tfevents", "TensorBoard events", sniff_events, _deferred("events", "read_events")),
)
