"""A progress bar that appears only when work turns out to be long."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 1.0


def progress(items: Sequence[T], label: str) -> Iterator[T]:
    start = time.monotonic()
    for done, item in enumerate(items):
        if time.monotonic() - start > _QUIET_SECONDS:
            from tqdm.auto import tqdm

            yield from tqdm(items[done:], label, total=len(items), initial=done, leave=False)
            return
        yield item
