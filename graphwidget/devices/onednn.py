"""oneDNN's format tags: `nChw8c`, `OIhw4i16o4i`, `aBcd16b`."""

from __future__ import annotations

import math
import re
import string
from typing import NamedTuple

from graphwidget.devices.shape import Block, DeviceShape
from graphwidget.devices.sizes import ceil_div, dense_strides
from graphwidget.graph.errors import InvalidArgumentError
from graphwidget.graph.tensor_type import Shape

COMMON_TAGS = ("nChw8c", "nChw16c", "OIhw16i16o")
# The logical order of the letters, for activations, weights and recurrent layers.
_LOGICAL_ORDERS = ("ncdhw", "goidhw", "tnc", "ldnc", "ldigo", "x")
_TAG = re.compile(r"([a-zA-Z]{1,12})((?:[1-9][0-9]{0,8}[a-z]){0,12})")


class Tag(NamedTuple):
    order: list[int]  # logical axes, major to minor
    inner: list[tuple[int, int]]  # (axis, size) of each block, major to minor


def read_tag(tag: str) -> Tag:
    if match := _TAG.fullmatch(tag):
        letters, inner = match[1].lower(), re.findall(r"([0-9]+)([a-z])", match[2])
        blocked = {letter.lower() for letter in match[1] if letter.isupper()}
        for candidate in (string.ascii_lowercase[: len(letters)], *_LOGICAL_ORDERS):
            logical = [letter for letter in candidate if letter in letters]
            if len(logical) == len(letters) and blocked == {letter for _, letter in inner}:
                blocks = [(logical.index(letter), int(size)) for size, letter in inner]
                return Tag([logical.index(letter) for letter in letters], blocks)
    raise InvalidArgumentError(
        f"{tag!r} is not a oneDNN format tag. A tag names each axis once, in capitals if it is "
        "blocked, then gives each block's size and letter: 'nChw8c', 'OIhw16i16o'."
    )


def onednn_shape(tag: str, shape: Shape, dtype: str | None) -> DeviceShape:
    order, inner = read_tag(tag)
    if len(shape) != len(order):
        raise InvalidArgumentError(
            f"{tag} is for rank {len(order)}, and {shape} has rank {len(shape)}. "
            "Use a tag with one letter per axis."
        )
    steps = {axis: math.prod(size for of, size in inner if of == axis) for axis, _ in inner}
    outer = tuple(ceil_div(size, steps.get(axis, 1)) for axis, size in enumerate(shape))
    block_size, strides = math.prod(steps.values()), dense_strides(outer, order)
    return DeviceShape(
        dtype,
        shape,
        (*(outer[axis] for axis in order), *(size for _, size in inner)),
        tag,
        strides=strides and tuple(stride * block_size for stride in strides),
        blocks=tuple(
            Block.of((axis,), shape[axis], step, f"blocks of {step}")
            for axis, step in steps.items()
        ),
    )
