"""Matches `keep` patterns against names while the graph is still being made."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Sequence
from functools import lru_cache

from graphwidget.runs.store import GRADIENT_SUFFIX


class NamePatterns:
    """Errs towards matching: the finished graph has the last word."""

    def __init__(self, patterns: Sequence[str]) -> None:
        self.everything = "" in patterns
        self.empty = not patterns
        # A leaf that clashes with a scope gets its brackets only at the end.
        bare = [re.sub(r":\d+$|[()]", "", pattern).replace("/", ".") for pattern in patterns]
        # `fc.grad` stands for the gradients of the parameters in `fc`.
        bare += [
            f"gradients.{p.removesuffix(GRADIENT_SUFFIX)}"
            for p in bare
            if p.endswith(GRADIENT_SUFFIX)
        ]
        self._exact = set(bare)
        self._glob = re.compile("|".join(map(fnmatch.translate, bare)) or "(?!)").match
        self.match = lru_cache(maxsize=2**16)(self._match)

    def _match(self, name: str) -> bool:
        while name:
            dotted = name.replace("/", ".")
            if dotted in self._exact or self._glob(dotted):
                return True
            # `layers.0` is in the container `layers`, which is no scope of its own.
            container, dot, index = name.rpartition(".")
            name = container if dot and index.isdigit() else name.rpartition("/")[0]
        return self.everything
