"""A device shape in words."""

from __future__ import annotations

from graphwidget.devices.shape import Block, DeviceShape
from graphwidget.devices.xla_notation import best_order, read_xla_shape
from graphwidget.graph.errors import GraphError
from graphwidget.graph.summary import bytes_text
from graphwidget.graph.tensor_type import dtype_bits, shape_text


def explain(found: DeviceShape) -> str:
    title = " ".join(filter(None, (found.dtype, shape_text(found.shape)))) or "The tensor"
    where = f" on {found.device}" if found.device else ""
    stored, logical = found.device_bytes, found.bytes
    if stored is None or logical is None:
        return f"The size of {title}{where} is unknown. {_why_unknown(found)}"
    if stored > logical:
        lines = [
            f"{title} takes {bytes_text(stored)}{where} for {bytes_text(logical)} of values "
            f"({_times(found.expansion or 1)}).",
            *_causes(found),
            *_advice(found),
        ]
    else:
        lines = [f"{title} takes {bytes_text(stored)}{where}, with no padding."]
    if found.basis == "rule":
        lines.append("This is an estimate: a compiler may lay out intermediate values otherwise.")
    return "\n".join(lines)


def _times(factor: float) -> str:
    return f"{factor:.0f}x" if factor >= 100 else f"{factor:.3g}x"


def _why_unknown(found: DeviceShape) -> str:
    if symbols := [size for size in found.shape or () if isinstance(size, str)]:
        return f"Bind its symbolic sizes, as in device_shapes(sizes={{{symbols[0]!r}: 8}})."
    if found.shape is None or None in found.shape:
        return "Its shape is not fully known."
    return "Its dtype has no fixed width." if dtype_bits(found.dtype) is None else "It is too big."


def _subject(block: Block) -> str:
    if len(block.axes) > 1:
        return f"axes {', '.join(map(str, block.axes))}, combined, are"
    return f"axis {block.axes[0]} is" if block.axes else "an added axis is"


def _worst_first(found: DeviceShape) -> list[Block]:
    padded = [block for block in found.blocks if block.expansion > 1]
    return sorted(padded, key=lambda block: -block.expansion)


def _causes(found: DeviceShape) -> list[str]:
    lines = [
        f"{_subject(block)} padded from {block.size} to {block.padded} by {block.cause}: "
        f"{_times(block.expansion)}"
        for block in _worst_first(found)
    ]
    own, stored = dtype_bits(found.dtype), found.element_bits
    if own and stored and stored > own:
        lines.append(f"each {own}-bit element is stored in {stored} bits: {_times(stored / own)}")
    if found.element_multiple > 1:
        lines.append(f"the element count is rounded up to a multiple of {found.element_multiple}")
    return lines or [f"it is stored as {shape_text(found.device_dims)}"]


def _advice(found: DeviceShape) -> list[str]:
    sized = (_nearest_size(found, block) for block in _worst_first(found) if len(block.axes) == 1)
    return list(filter(None, (_better_order(found), next(filter(None, sized), ""))))


def _nearest_size(found: DeviceShape, block: Block) -> str:
    size, padded, shape, axis = block.size, block.padded, found.shape, block.axes[0]
    if not (size and padded and shape and found.resized):
        return ""
    # A device may pick a smaller tile for a smaller size, so each candidate goes through its rule.
    candidates = {padded, size - size % block.step, 1 << (size.bit_length() - 1)} - {0, size}
    for other in sorted(candidates, key=lambda other: (abs(other - size), -other)):
        try:
            changed = found.resized((*shape[:axis], other, *shape[axis + 1 :]))
        except GraphError:
            continue
        wasted = changed.wasted_bytes
        if wasted is None or wasted >= (found.wasted_bytes or 0) or axis in changed.padded_axes:
            continue
        if (changed.expansion or 1) * block.expansion**0.5 > (found.expansion or 1):
            continue  # the padding only moved to another axis
        stored = changed.device_bytes or 0
        cost = f"{'the same ' if stored == found.device_bytes else ''}{bytes_text(stored)}"
        waste = bytes_text(wasted) if wasted else "nothing"
        return f"With size {other} on axis {axis} it would take {cost} and waste {waste}."
    return ""


def _better_order(found: DeviceShape) -> str:
    try:
        printed = read_xla_shape(found.layout)
    except GraphError:
        return ""
    if not printed.tiles or len(printed.tiles[0]) != 2 or None in printed.tiles[0]:
        return ""
    order = best_order(printed.dims, lambda size: printed.tiles[0])
    stored = printed._replace(minor_to_major=order).stored().device_bytes
    if stored is None or stored >= (found.device_bytes or 0):
        return ""
    return (
        f"With the axis order {order[::-1]}, which puts axis {order[0]} last, "
        f"it would take {bytes_text(stored)}."
    )
