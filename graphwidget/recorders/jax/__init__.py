"""Records a JAX function by tracing it, then running its jaxpr one op at a time."""

from __future__ import annotations

from typing import Any

from graphwidget.formats.registry import require
from graphwidget.recorders.contract import Plan, Recorder


def make_recorder(source: Any, plan: Plan) -> Recorder:
    require("jax", "jax", "Recording a JAX function")
    from graphwidget.recorders.jax.recorder import JaxRecorder

    return JaxRecorder(source, plan)
