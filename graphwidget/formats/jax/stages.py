"""A JAX function at each stage of compilation. The later two are read as HLO."""

from __future__ import annotations

from typing import Any

import jax

from graphwidget.formats.hlo.reader import read_hlo
from graphwidget.formats.jax.jaxpr import read_jaxpr
from graphwidget.graph.assemble import assemble
from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import FormatError


def read_stage(source: Any) -> Columns:
    if isinstance(source, jax.stages.Lowered):
        return read_hlo(source.as_text("hlo", debug_info=True), "The lowered function")
    if isinstance(source, jax.stages.Compiled):
        if not (text := source.as_text()):
            raise FormatError(
                "This backend gives no text for a compiled function. Load jit(f).lower(x) instead."
            )
        return read_hlo(text, "The compiled function", _platform(source))
    if type(source).__module__.startswith("jaxlib."):
        module = source.get_hlo_module() if hasattr(source, "get_hlo_module") else source
        return read_hlo(module.to_string(), "The HLO module")
    if isinstance(source, jax.stages.Traced):
        source = source.jaxpr
    return assemble(read_jaxpr(source).draft)


def _platform(compiled: Any) -> str | None:
    shardings = jax.tree_util.tree_leaves((compiled.input_shardings, compiled.output_shardings))
    try:
        return next((str(d.platform) for found in shardings for d in found.device_set), None)
    except (NotImplementedError, ValueError):  # an abstract mesh has no devices
        return None
