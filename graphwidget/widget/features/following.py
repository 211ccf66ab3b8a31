"""Updating a widget from a recording, which must come to no harm by it."""

from __future__ import annotations

import warnings
from collections.abc import Callable

from graphwidget.runs.run import Run


def follow(run: Run, update: Callable[[], None]) -> Callable[[], None]:
    """Like `run.subscribe`, but a fault in the update does not end the user's training."""

    def guarded() -> None:
        try:
            update()
        except Exception as error:
            stop()
            warnings.warn(f"The widget has stopped following the run: {error!r}", stacklevel=1)

    stop = run.subscribe(guarded)
    return stop
