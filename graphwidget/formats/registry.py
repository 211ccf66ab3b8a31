"""The formats that `load` knows."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from graphwidget import formats
from graphwidget.formats.source import Source
from graphwidget.graph.columns import Columns
from graphwidget.graph.errors import MissingDependencyError


class Likeness(IntEnum):
    NO = 0
    WEAK = 1  # could be this format, perhaps damaged
    LIKELY = 2  # has this format's structure
    CERTAIN = 3  # has a marker that no other format has


@dataclass(frozen=True)
class Format:
    """`sniff` and `accepts` run for every input, so they are quick and import nothing heavy."""

    name: str  # for load(format=...)
    title: str  # for messages
    sniff: Callable[[Source], Likeness] | None = None
    read: Callable[[Source], Columns] | None = None
    accepts: Callable[[object], bool] | None = None  # a framework's live object
    convert: Callable[[Any], Columns] | None = None


@cache
def known_formats() -> tuple[Format, ...]:
    """The `FORMATS` of every subpackage."""
    packages = (
        import_module(f"{formats.__name__}.{found.name}")
        for found in pkgutil.iter_modules(formats.__path__)
        if found.ispkg
    )
    return tuple(entry for package in packages for entry in getattr(package, "FORMATS", ()))


def require(module: str, package: str, purpose: str) -> ModuleType:
    """Imports an optional dependency, or says what to install."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingDependencyError(
            f"{purpose} needs the {package} package: pip install {package}"
        ) from error
