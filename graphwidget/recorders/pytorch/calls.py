"""An op on its way from the dispatcher into the graph."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple

import torch

from graphwidget.formats.pytorch.conventions import plain
from graphwidget.ops import Family, Trait
from graphwidget.recorders.pytorch.arrays import PLAIN
from graphwidget.recorders.pytorch.backward import Site
from graphwidget.recorders.pytorch.op_log import Entry
from graphwidget.recorders.pytorch.schemas import Operand, Schema

# The template holds and compares arguments of these types, and lists of them.
SETTINGS = frozenset(
    (
        int,
        float,
        bool,
        str,
        type(None),
        torch.dtype,
        torch.device,
        torch.layout,
        torch.memory_format,
    )
)
_Picker = Callable[[tuple[Any, ...]], tuple[Any, ...]]
_NO_ENTRY = Entry("", "")


class Roles(NamedTuple):
    """Of each tensor argument."""

    names: tuple[str, ...]
    read: tuple[bool, ...]
    written: tuple[int, ...]  # indices


@dataclass(slots=True)
class PlacedOp:
    """All that is worked out about an op. The template keeps it for later steps."""

    schema: Schema
    roles: Roles
    attrs: dict[str, Any]
    site: Site
    owner: str | None = None  # the parameter whose update it is part of
    shows_mode: bool = False  # it drops out, or updates running statistics
    key: tuple[Any, ...] | None = None  # in the template, if it can be looked up there
    settings: tuple[Any, ...] = ()  # the positional arguments that are no tensors
    keywords: Mapping[str, Any] | None = None
    # Once it is in the template: the positions before and after it, and its node.
    start: int = -1
    end: int = -1
    entry: Entry = _NO_ENTRY

    def take_settings(
        self, signature: Signature, settings: tuple[Any, ...], keywords: Mapping[str, Any]
    ) -> bool:
        """Sizes and step counts change from step to step, and leave the graph as it is."""
        before = self.keywords or {}
        if self.schema.follows_mode or self.schema.copies:  # Theirs say how they are recorded.
            return False
        kinds = list(map(type, keywords.values()))
        if list(keywords) != list(before) or kinds != list(map(type, before.values())):
            return False
        attrs = self.attrs.copy()
        for name, value in (
            *zip(signature.setting_names, settings, strict=True),
            *keywords.items(),
        ):
            if value is not None:
                attrs[name] = plain(value)
        self.attrs = attrs | self.site.attrs if self.site.attrs else attrs
        self.settings, self.keywords = settings, keywords
        return True


@dataclass(slots=True)
class Call:
    """An op, or one element of a foreach op, that is about to run."""

    op: PlacedOp
    tensors: Sequence[torch.Tensor]
    versions: list[int]  # of each tensor; -1 for an unknown one that is only overwritten
    sequence: int  # of autograd's latest node
    backups: dict[int, torch.Tensor] | None = None  # what it overwrites, by version

    @property
    def operands(self) -> list[Operand]:
        names, read, written = self.op.roles
        return [
            Operand(names[index], tensor, read[index], index in written)
            for index, tensor in enumerate(self.tensors)
        ]


@dataclass(frozen=True, eq=False, slots=True)
class Signature:
    """Which of an op's arguments are what, given their types."""

    tensor_names: tuple[str, ...]
    setting_names: tuple[str, ...]
    tensors_of: _Picker
    settings_of: _Picker
    lists_of: _Picker | None


@dataclass(slots=True)
class Routine:
    """What a call must have in common with an earlier one at its position, to repeat its op."""

    op: PlacedOp
    func: Any
    run: Callable[..., Any]
    kinds: list[type]  # of the positional arguments
    signature: Signature
    context: tuple[Any, ...]
    state: tuple[Any, ...]  # once its operands have their nodes; as in the template's key
    writes: bool  # its first operand, and no other
    updates: bool


def _picker(chosen: list[bool]) -> _Picker:
    """Gives a tuple, however few are chosen."""
    at = [index for index, wanted in enumerate(chosen) if wanted]
    if len(at) > 1:
        return itemgetter(*at)
    return itemgetter(slice(at[0], at[0] + 1) if at else slice(0))


def signature_of(schema: Schema, *kinds: type | tuple[type, ...]) -> Signature | None:
    """A tuple stands for a list that is spread out. None if the template cannot hold the op."""
    spread = [
        (name, one)
        for name, kind in zip(schema.arguments, kinds, strict=False)
        for one in (kind if isinstance(kind, tuple) else (kind,))
    ]
    if not all(one in PLAIN or one in SETTINGS or one is list for _, one in spread):
        return None
    return Signature(
        tuple(name for name, one in spread if one in PLAIN),
        tuple(name for name, one in spread if one not in PLAIN),
        _picker([one in PLAIN for _, one in spread]),
        _picker([one not in PLAIN for _, one in spread]),
        _picker([one is list for _, one in spread]) if list in kinds else None,
    )


def roles_of(operands: list[Operand]) -> Roles:
    return Roles(
        tuple([operand.name for operand in operands]),
        tuple([operand.read for operand in operands]),
        tuple([index for index, operand in enumerate(operands) if operand.written]),
    )


def drops_out(op: PlacedOp) -> bool:
    attrs, meaning = op.attrs, op.schema.meaning
    if not meaning.has(Trait.DROPS_OUT):
        return bool(attrs.get("dropout_p"))
    if meaning.family is Family.FILL:  # Sampling from given probabilities is no dropout.
        return meaning.has(Trait.IN_PLACE) and 0 < attrs.get("p", 0) < 1
    return bool(attrs.get("p") and attrs.get("train", True))
