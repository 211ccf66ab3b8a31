"""What a recording says about its own limits. Code reads a note's kind, and people its text."""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple


class NoteKind(Enum):
    """The values are saved with a run, so they never change."""

    INFO = "info"  # nothing is concluded from it
    UNOBSERVED = "unobserved"  # part of the model ran where nothing was recorded or watched
    LOST = "lost"  # steps, ranks or passes of a loop that should be in the run are missing from it
    HIT_ELSEWHERE = "hit_elsewhere"  # a hit on another rank stopped this one
    SPOILED_STATE = "spoiled_state"  # a weight, buffer, average or optimizer was not finite
    MASKED = "masked"  # a trained weight gained -inf, which was taken for a mask
    UNTRACED = "untraced"  # a number was not finite, and no step shows whether that did harm
    BODIES_UNRECORDED = "bodies_unrecorded"  # loops or branches have no values inside
    WIDENED = "widened"  # `dtype` was computed in a wider one
    RANDOM = "random"  # the model draws random numbers
    # With the runtime's optimisations on, the model fails or gives other outputs than recorded.
    OPTIMISED_DIFFERS = "optimised_differs"
    OPTIMISED_NON_FINITE = "optimised_non_finite"  # they differ in where they are not finite


class Note(NamedTuple):
    text: str
    kind: NoteKind = NoteKind.INFO
    dtype: str | None = None
