"""Finds the user's line behind an op."""

from __future__ import annotations

import contextlib
import os
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch

_PACKAGE = Path(__file__).parents[2]
_INTERNAL = (f"{Path(torch.__file__).parent}{os.sep}", f"{_PACKAGE}{os.sep}", contextlib.__file__)
_EXAMPLES = str(_PACKAGE / "examples")


@lru_cache(maxsize=4096)
def is_internal(file: str) -> bool:
    return file.startswith(_INTERNAL) and not file.startswith(_EXAMPLES)


@lru_cache(maxsize=16384)
def _location(file: str, line: int) -> str:
    """One string for all the ops of a line, in every step."""
    return f"{file}:{line}"


class _InternalFiles(dict[str, bool]):
    """Quicker than a call for each frame."""

    def __missing__(self, file: str) -> bool:
        return self.setdefault(file, is_internal(file))


_internal_files = _InternalFiles()


def user_line(frame: Any) -> str | None:
    try:
        while _internal_files[frame.f_code.co_filename]:
            frame = frame.f_back
    except AttributeError:  # The frames have run out.
        return None
    return _location(frame.f_code.co_filename, frame.f_lineno)


def enclosing(frame: FrameType | None, *functions: str) -> FrameType | None:
    """The innermost running call of one of these functions of PyTorch's."""
    while frame is not None:
        if frame.f_code.co_name in functions and is_internal(frame.f_code.co_filename):
            return frame
        frame = frame.f_back
    return None
