"""Keeps a trainer from saving weights that an update broke, in place of its last good checkpoint.

The guard reports such weights only at the next step, and a trainer also saves on its way out.
"""

from __future__ import annotations

import sys

import torch

from graphwidget.recorders.pytorch.guard.probes import is_finite
from graphwidget.recorders.votes import Ballot, open_votes


class CheckpointGate:
    def __init__(self, model: torch.nn.Module) -> None:
        self._model, self._told = model, False
        self._deliberate = set(self._non_finite())  # as a mask that is kept as a parameter
        self._votes = open_votes(needed=True)
        self._votes.begin_step()

    def _non_finite(self) -> list[str]:
        return [
            name
            for name, weight in self._model.named_parameters()
            if not (torch.nn.parameter.is_lazy(weight) or is_finite(weight))
        ]

    def allows(self) -> bool:
        """Saving is a collective, so it is left out only if all ranks know of that."""
        broken = [name for name in self._non_finite() if name not in self._deliberate]
        said, everyone = self._votes.cast(Ballot(alarm=bool(broken)))
        if not (said.alarm and everyone):
            return True
        if broken and not self._told:
            self._told = True
            sys.stderr.write(
                f"graphwidget withheld a checkpoint: {broken[0]} holds a NaN or an infinity.\n"
            )
        return False

    def close(self) -> None:
        self._votes.close()
