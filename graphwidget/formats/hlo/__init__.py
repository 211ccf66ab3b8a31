"""XLA's HLO text."""

from __future__ import annotations

import re

from graphwidget.formats.registry import Format, Likeness
from graphwidget.formats.source import Source
from graphwidget.graph.columns import Columns

_HEADER = re.compile(r"^[ \t]*+HloModule[ \t]+[%\w]", re.MULTILINE)
_PARAMETER = re.compile(r"[\]})] parameter\([0-9]+\)")


def _sniff(source: Source) -> Likeness:
    head = source.head_text[:65_536]
    if "HloModule" in head and _HEADER.search(head):
        return Likeness.CERTAIN
    return Likeness.LIKELY if _PARAMETER.search(head) else Likeness.NO


def _read(source: Source) -> Columns:
    from graphwidget.formats.hlo.reader import read_hlo

    return read_hlo(source.text(), source.label)


FORMATS = (Format("hlo", "XLA HLO text", sniff=_sniff, read=_read),)
