"""Keeps a trainer from saving a broken model in place of its last good checkpoint.

The guard reports broken weights only at the next step, and a trainer also saves on its way out.
"""

from __future__ import annotations

import sys

import torch

from graphwidget.recorders.pytorch.spoiled_state import non_finite_state
from graphwidget.recorders.session import Session
from graphwidget.recorders.votes import Ballot, open_votes


class CheckpointGate:
    """It acts only on a run that is stopping, so one that trains on loses no checkpoint."""

    def __init__(self, model: torch.nn.Module, session: Session) -> None:
        self._model, self._session, self._told = model, session, False
        self._meant = dict(non_finite_state(model))  # as a trained mask's -inf
        self._votes = open_votes(needed=True)
        self._votes.begin_step()

    def allows(self, *, failed: bool = False) -> bool:
        """Saving is a collective, so it is left out only if all ranks know of that."""
        found = non_finite_state(self._model) if failed or self._session.is_halting else ()
        broken = next((name for name, n in found if not n <= self._meant.get(name, 0)), None)
        said, everyone = self._votes.cast(Ballot(alarm=broken is not None))
        if not (said.alarm and everyone):
            return True
        if broken is not None and not self._told:
            self._told = True
            sys.stderr.write(
                f"graphwidget withheld a checkpoint: {broken} holds a NaN or an infinity. "
                "Earlier checkpoints are kept.\n"
            )
        return False

    def close(self) -> None:
        self._votes.close()
