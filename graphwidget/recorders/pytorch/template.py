"""What earlier steps did, so that a step which does the same need not work it out again.

A position stands for everything that a step has added to its graph so far. Each table maps a
position and what happens next, shapes aside, to the outcome and the next position. Steps that
differ branch off, so a loop that alternates between a few kinds of step finds them all here.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphwidget.recorders.pytorch.layouts import Layouts

if TYPE_CHECKING:
    from graphwidget.recorders.pytorch.calls import PlacedOp, Routine, Signature
    from graphwidget.recorders.pytorch.resting_weights import RestingWeight

START = 0
_STEP_KINDS = 8  # where routing depends on the data, every step branches off
_MOST_LAYOUTS = 50_000


class Template:
    def __init__(self) -> None:
        self._forget_steps()
        self.layouts = Layouts()
        self._longest_step = 0

    def _forget_steps(self) -> None:
        self.routines: dict[int, Routine] = {}  # the op that came next, the last time
        self.weights: dict[int, RestingWeight] = {}  # the weight that came next
        self.ops: dict[tuple[Any, ...], PlacedOp] = {}
        self.nodes: dict[tuple[Any, ...], tuple[int, Any]] = {}
        # For each position, the one before it, and the name that its node asked for.
        self.trail: list[tuple[int, str]] = [(START, "")]
        self.signatures: dict[tuple[Any, ...], Signature | None] = {}

    def trim(self, step_length: int) -> None:
        """Between steps, forgets what has outgrown its bound."""
        self._longest_step = max(self._longest_step, step_length)
        largest = max(len(self.nodes), len(self.ops), len(self.signatures))
        if largest > _STEP_KINDS * self._longest_step:
            self._forget_steps()
        if len(self.layouts) > _MOST_LAYOUTS + self._longest_step:
            self.weights, self.layouts = {}, Layouts()
