"""Looks at a model's own tensors for a NaN or an infinity, outside any step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from graphwidget.recorders.pytorch.arrays import readable, unobserved
from graphwidget.recorders.pytorch.guard.probes import floats_of, is_finite, passes_for_a_mask
from graphwidget.recorders.pytorch.recorder import module_behind
from graphwidget.runs.note import Note, NoteKind

_RUNNING_STATISTICS = ("running_mean", "running_var")


def infinities_in(tensor: torch.Tensor) -> float:
    """How many, or NaN if it has a NaN."""
    if is_finite(tensor) or (elements := floats_of(tensor)) is None:
        return 0
    return math.nan if elements.isnan().any() else int(elements.isinf().count_nonzero())


def _data_of(tensor: torch.Tensor) -> torch.Tensor | None:
    return None if torch.nn.parameter.is_lazy(tensor) else unobserved(readable, tensor)


def _is_spoiled(tensor: torch.Tensor, *, may_mask: bool) -> bool:
    if (data := _data_of(tensor)) is None or not unobserved(infinities_in, data):
        return False
    return not (may_mask and unobserved(passes_for_a_mask, data))


def _state_of(model: torch.nn.Module) -> Iterator[tuple[str, torch.Tensor]]:
    for name, tensor in (*model.named_parameters(), *model.named_buffers()):
        yield name.replace("_orig_mod.", ""), tensor


def _is_learnt(name: str, tensor: torch.Tensor) -> bool:
    """Other tensors may hold masks, an observer's bounds, or memory that nothing has written."""
    return tensor.requires_grad or name.endswith(_RUNNING_STATISTICS)


def non_finite_state(model: torch.nn.Module) -> Iterator[tuple[str, float]]:
    """Trained weights and running statistics, with their infinities."""
    for name, tensor in _state_of(model):
        data = _data_of(tensor) if _is_learnt(name, tensor) else None
        if data is not None and (infinities := unobserved(infinities_in, data)):
            yield name, infinities


def spoiled_state_of(optimizer: Any) -> str | None:
    for state in optimizer.state.values():
        for key, value in state.items() if isinstance(state, dict) else ():
            if isinstance(value, torch.Tensor) and _is_spoiled(value, may_mask=True):
                return f"the {key} of {type(optimizer).__name__}"
    return None


class StateCheck:
    """Compares the state at the end of a recording with that at its start."""

    def __init__(self, source: object) -> None:
        self._model = module_behind(source)
        self._sound = {
            name
            for name, tensor in self._state()
            if not (tensor.requires_grad or _is_spoiled(tensor, may_mask=True))
        }
        self._infinities = self._infinities_now()

    def _infinities_now(self) -> dict[str, float]:
        return {} if self._model is None else dict(non_finite_state(self._model))

    def _state(self) -> Iterable[tuple[str, torch.Tensor]]:
        return () if self._model is None else _state_of(self._model)

    def note(self, optimizers: Iterable[Any], told: list[Note]) -> Note | None:
        """On what has changed for the worse, unless one of `told` names it."""
        if name := self._first_spoiled(optimizers):
            text = f"{name} held a NaN or an infinity."
            if any(note.text.endswith(text) for note in told):
                return None
            return Note(f"When the recording ended, {text}", NoteKind.SPOILED_STATE)
        for name, count in self._infinities_now().items():
            if count > self._infinities.get(name, 0):
                text = (
                    f"{name} gained -inf, which was taken for a mask. If it is none, it is a fault."
                )
                return Note(text, NoteKind.MASKED)
        return None

    def _first_spoiled(self, optimizers: Iterable[Any]) -> str | None:
        """Names the first tensor that has gone bad. A mask's -inf may appear at any time."""
        for name, tensor in self._state():
            if (_is_learnt(name, tensor) or name in self._sound) and _is_spoiled(
                tensor, may_mask=not name.endswith(_RUNNING_STATISTICS)
            ):
                return name
        return next(filter(None, map(spoiled_state_of, optimizers)), None)
