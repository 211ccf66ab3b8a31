"""Matches a user's regex against many names, under a time limit."""

from __future__ import annotations

import operator
import re
import time
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graphwidget.graph import limits
from graphwidget.graph.errors import InvalidArgumentError, LimitError

_CHUNK = 1_000  # names
_MOST_UNROLLED = 1_000_000
_COUNTED = re.compile(r"\{([0-9\s]*+)(,?)")  # (?x) allows spaces between digits
_GROUP_PLUS = re.compile(r"[)\s]\+")  # (x)+ is compiled as x(x)*
# What could match a line break or look past one, and so tell a name from a line of a longer text.
_SEES_LINES = re.compile(r"\[\^|\[:|\(\?(?!:)|\(\*|\\[^dwSbB\W]|[\0-\n]")


def join_names(names: list[str]) -> list[str]:
    """The names as a few long texts, to be kept between searches."""
    return ["\n".join(names[start : start + _CHUNK]) for start in range(0, len(names), _CHUNK)]


def match_regex(text: str, names: list[str], joined: list[str]) -> NDArray[np.bool_]:
    import regex  # unlike re, it can be given a time limit

    _check_repeats(text)
    try:
        single = regex.compile(text, regex.IGNORECASE)
        lines = None
        if not _SEES_LINES.search(text):
            lines = regex.compile(f"(?:{text}).*", regex.IGNORECASE | regex.MULTILINE)
    except (regex.error, RecursionError, OverflowError, ValueError) as error:
        raise InvalidArgumentError(f"{text!r} is not a valid regex: {error}.") from None

    seconds = limits.REGEX_SECONDS * max(1, len(names) / 500_000)
    deadline = time.monotonic() + seconds
    found = np.zeros(len(names), dtype=bool)
    try:
        for number, chunk in enumerate(joined):
            part = slice(number * _CHUNK, (number + 1) * _CHUNK)
            found[part][_matches(single, lines, names[part], chunk, deadline)] = True
    except TimeoutError:
        raise LimitError(
            f"The regex {text!r} ran for over {seconds:g} s. Avoid nested repeats like (a+)+."
        ) from None
    except MemoryError:
        raise LimitError(
            f"The regex {text!r} ran out of memory. Check that any recursion in it can end."
        ) from None
    return found


def _matches(single: Any, lines: Any, names: list[str], joined: str, deadline: float) -> Any:
    """The positions of the names that match."""
    # A timed call costs ten times a match, so one call scans many names where that is the same.
    if lines is None or joined.count("\n") >= len(names):
        return [i for i, name in enumerate(names) if single.search(name, timeout=_left(deadline))]
    starts = [match.start() for match in lines.finditer(joined, timeout=_left(deadline))]
    if not starts:
        return starts
    ends = np.cumsum(np.fromiter(map(len, names), np.int64, len(names)) + 1)
    return np.searchsorted(ends, starts, side="right")


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


def _check_repeats(text: str) -> None:
    """Compiling unrolls repeats, and the time limit does not cover that.

    This takes every repeat to lie within the others, which errs high and needs no parser.
    """
    copies = [2] * len(_GROUP_PLUS.findall(text))
    for least, is_range in _COUNTED.findall(text):
        copies.append(int("".join(least.split()).lstrip("0")[:18] or 0) + bool(is_range))
    lengths = accumulate(filter(None, copies), operator.mul, initial=len(text))
    if any(length > _MOST_UNROLLED for length in lengths):
        raise LimitError(
            f"With its repeats written out, the regex {text[:200]!r} could pass "
            f"{_MOST_UNROLLED:,} characters. Use fewer or smaller repeats."
        )
