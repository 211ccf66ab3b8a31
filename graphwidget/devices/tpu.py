"""The layouts that the TPU compiler gives a program's arguments."""

from __future__ import annotations

from graphwidget.devices.shape import DeviceShape
from graphwidget.devices.sizes import known
from graphwidget.devices.xla_notation import XLA_NAMES, Tile, XlaShape, best_order
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Shape, dtype_bits

GENERATIONS = ("tpu-v2", "tpu-v3", "tpu-v4", "tpu-v5e", "tpu-v5p", "tpu-v6e", "tpu-7x")
_OLD = ("tpu-v2", "tpu-v3")
_LANES = 128
_SUBLANES = 8
_WORD_BITS = 32


def _power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()


def tpu_shape(generation: str, shape: Shape, dtype: str | None) -> DeviceShape:
    bits = dtype_bits(dtype)
    if dtype is None or bits is None:
        return DeviceShape(dtype, shape, (None,) * len(shape))
    if dtype not in XLA_NAMES:
        raise InvalidArgumentError(f"XLA has no element type for {dtype!r}; try 'float32'.")
    dims = tuple(map(known, shape))
    if None in dims:  # the tile and even the axis order depend on every size
        return DeviceShape(dtype, shape, (None,) * len(shape))

    old = generation in _OLD
    stored_bits = max(_power_of_two(bits), 8 if old else 1)
    packing = max(_WORD_BITS // stored_bits, 1)
    least_rows = 2 * packing if old else packing

    def tile_for(second_minor: int) -> Tile:
        if second_minor <= _SUBLANES:
            return max(min(_SUBLANES, least_rows), _power_of_two(second_minor)), _LANES
        tall = not old and packing >= 4 and second_minor % (_SUBLANES * packing) == 0
        return _SUBLANES * (packing if tall else 1), _LANES

    order = best_order(dims, tile_for)
    packed: tuple[Tile, ...] = ((packing, 1),) if packing > 1 else ()
    tiles: tuple[Tile, ...]
    if not dims:
        tiles = ((_LANES * least_rows,),)
    elif len(dims) == 1:
        length = max(_LANES * least_rows, min(_LANES * _SUBLANES, _power_of_two(dims[0] or 0)))
        tiles = ((length,), (_LANES,), *packed) if packed else ((length,),)
    else:
        tiles = (tile_for(dims[order[1]] or 0), *packed)
    element_bits = stored_bits if stored_bits < 8 else 0
    return XlaShape(dtype, dims, order, tiles, element_bits).stored(basis="rule")
