"""Runs inputs, and keeps the smallest one for each fault, so that one fault hides no other."""

import signal
import traceback
from pathlib import Path

from fuzz.targets import Target
from graphwidget import GraphError

SLOW_SECONDS = 10  # of processor time, so that a busy machine finds nothing false


class TooSlow(BaseException):
    """Not an Exception, which a reader might catch."""


def _interrupt(*_: object) -> None:
    raise TooSlow


class Findings:
    def __init__(self, target: Target, folder: Path) -> None:
        self._target, self._folder = target, folder
        self.tried = self.accepted = 0
        self.sizes: dict[str, int] = {}  # of the input kept for each fault
        signal.signal(signal.SIGPROF, _interrupt)

    def attempt(self, data: bytes, *, thorough: bool) -> bool:
        """Whether it gave a result."""
        self.tried += 1
        try:
            signal.setitimer(signal.ITIMER_PROF, SLOW_SECONDS)
            try:
                self._target.exercise(data, thorough)
            finally:
                signal.setitimer(signal.ITIMER_PROF, 0)
        except GraphError:
            return False
        except (Exception, TooSlow) as error:
            self._keep(data, error)
            return False
        self.accepted += 1
        return True

    def _keep(self, data: bytes, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        last = next((f for f in reversed(frames) if "/graphwidget/" in f.filename), frames[-1])
        name = f"fault-{type(error).__name__}-{Path(last.filename).stem}-{last.name.strip('<>')}"
        if name not in self.sizes:
            print(f"{self._folder / name}: {error!s:.200}", flush=True)
        if len(data) < self.sizes.get(name, len(data) + 1):
            self.sizes[name] = len(data)
            (self._folder / name).write_bytes(data)
            (self._folder / f"{name}.txt").write_text(
                "".join(traceback.format_exception(error)), errors="replace"
            )
