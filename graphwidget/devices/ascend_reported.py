"""A tensor in the Ascend format that a dump names for it."""

from __future__ import annotations

from dataclasses import replace

from graphwidget.devices import ascend
from graphwidget.devices.registry import apply_rule
from graphwidget.devices.shape import DeviceShape
from graphwidget.devices.sizes import product
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Shape


def in_named_format(
    layout: str, shape: Shape | None, dtype: str | None, origin: str = "NCHW", c0: int | None = None
) -> DeviceShape | None:
    """None if the format cannot hold such a tensor."""
    device = f"ascend:{layout}"
    try:
        found = apply_rule(device, shape, dtype, origin_format=origin, c0=c0)
        if not shape or len(shape) >= 4 or found.layout == layout:
            return found
        # The rule passes over a short shape, which the compiler first widens: [C] to [1, C, 1, 1].
        widened = apply_rule(device, (1, *shape, 1, 1)[:4], dtype, c0=c0)
    except InvalidArgumentError:
        return None
    blocks = tuple(
        block._replace(axes=tuple(axis - 1 for axis in block.axes if 0 < axis <= len(shape)))
        for block in widened.blocks
    )
    return replace(widened, shape=shape, blocks=blocks, resized=None)


def with_blocks(printed: DeviceShape, stored_dtype: str | None, origin: str | None) -> DeviceShape:
    """Finds the padded axes: those of the rule that gives the dimensions the compiler printed."""
    dims = printed.device_dims or (None,)
    c0 = product(dims[-1:]) or None
    for candidate in filter(None, (origin, *ascend.PLAIN_FORMATS[1:])):
        ruled = in_named_format(printed.layout, printed.shape, stored_dtype, candidate, c0)
        if ruled and ruled.device_dims == dims:
            return replace(printed, blocks=ruled.blocks, resized=ruled.resized)
    return printed
