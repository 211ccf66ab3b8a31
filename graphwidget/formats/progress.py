"""Tells the user that long work is going on."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

QUIET_SECONDS = 2.0
_TICK_SECONDS = 0.5


@contextmanager
def elapsed_time_shown(label: str) -> Iterator[None]:
    """Shows a running clock once the block has taken a while; readers know no total."""
    done = threading.Event()

    def tick() -> None:
        if done.wait(QUIET_SECONDS):
            return
        # Plain text: a notebook bar made on this thread could land under another cell.
        from tqdm import tqdm

        # A notebook paints stderr red, even once the line is blank again.
        stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
        with tqdm(desc=label, bar_format="{desc} {elapsed}", leave=False, file=stream) as clock:
            while not done.wait(_TICK_SECONDS):
                clock.refresh()

    thread = threading.Thread(target=tick, name="graphwidget progress", daemon=True)
    try:
        thread.start()
    except RuntimeError:  # no threads here, or no memory for one
        yield
        return
    try:
        yield
    finally:
        done.set()
        thread.join()
