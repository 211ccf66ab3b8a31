"""Waits for idle processors: a new browser window keeps two cores busy for about a second."""

import psutil

_IDLE_PERCENT = 15


def wait_until_idle() -> None:
    """Gives up after some five seconds, as on a machine that has other work."""
    quiet = 0
    for _ in range(33):
        quiet = quiet + 1 if psutil.cpu_percent(0.15) < _IDLE_PERCENT else 0
        if quiet == 2:
            return
