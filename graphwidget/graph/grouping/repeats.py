"""Finds stretches of a lineup that repeat back to back, such as a transformer's layers."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from graphwidget.graph.adjacency import Ints
from graphwidget.graph.grouping.hashing import Hashes, mix
from graphwidget.graph.grouping.lineup import Lineup
from graphwidget.graph.grouping.node_tokens import Mask

MOST_REPEATS = 12
SHORTEST_STACK = 5  # Fewer may well lie side by side, like query, key and value.
_SMALLEST_SHARE = 1 / 40  # A smaller repeat is found later, inside the group that it falls in.
_SMALLEST_LONE_SHARE = 1 / 6  # Where little repeats, small repeats are mostly chance.
_SHORTEST_REPEAT = 6
_SHORTEST_PAIR = 10
_WINDOWS = (1, 4, 16, 64, 512)
_PERIODS_PER_WINDOW = 6
_NEAR_COPY_PERIOD = 8
_NEAR_COPY_LIKENESS = 0.8


@dataclass(frozen=True)
class Repeat:
    cuts: list[int]  # copy i lies between cuts i and i + 1
    is_stack: bool = False  # each copy is one scope already

    @property
    def copies(self) -> int:
        return len(self.cuts) - 1

    @property
    def length(self) -> int:
        return self.cuts[-1] - self.cuts[0]


def find_repeats(lineup: Lineup) -> list[Repeat]:
    """The largest repeats, in order and without overlap. Minor nodes are skipped over."""
    major = np.flatnonzero(~lineup.minor)
    if len(major) < 2:
        return []
    tokens = lineup.token[major]
    cuts = _cuts_before(lineup, major)
    cost, weighted = lineup.cost[cuts[:-1]], lineup.reads_matrix[major]
    free = np.ones(len(major), dtype=bool)
    found: list[tuple[int, int, int]] = []
    for start, end, period in _periodic_stretches(tokens):
        start, end = _longest_free(free, start, end)
        if end - start < 2 * period:
            continue
        phase = _best_phase(cost[start:end], weighted[start:end], period)
        start += phase
        end -= (end - start) % period
        free[start:end] = False
        found.append((start, end, period))

    repeats = []
    for start, end, period in found:
        if period == 1:
            if lineup.is_scope[major[start]] and end - start >= SHORTEST_STACK:
                bounds = [*major[start:end].tolist(), int(major[end - 1]) + 1]
                repeats.append(Repeat(bounds, is_stack=bounds[-1] - bounds[0] == end - start))
        elif end - start >= (_SHORTEST_PAIR if end - start == 2 * period else _SHORTEST_REPEAT):
            bounds = list(range(start, end + 1, period))
            if period >= _NEAR_COPY_PERIOD:
                bounds = _with_near_copies(tokens, cost, free, bounds)
            found_cuts = cuts[bounds]
            # Minor nodes ahead of the first copy are its own only if the second has as many.
            lead = major[bounds[1]] - found_cuts[1]
            found_cuts[0] = max(found_cuts[0], major[bounds[0]] - lead)
            repeats.append(Repeat(found_cuts.tolist()))
    repeats = repeats[:MOST_REPEATS]
    if 2 * sum(repeat.length for repeat in repeats) < len(lineup):
        smallest = len(lineup) * _SMALLEST_LONE_SHARE
        repeats = [repeat for repeat in repeats if repeat.is_stack or repeat.length >= smallest]
    return sorted(repeats, key=lambda repeat: repeat.cuts[0])


def _cuts_before(lineup: Lineup, major: Ints) -> Ints:
    """For each major item and for the end, the best cut since the major item before."""
    count = len(lineup)
    starts = np.concatenate([[0], major[:-1] + 1])
    keyed = lineup.cost[: major[-1] + 1] * count + np.arange(major[-1] + 1)
    return np.append(np.minimum.reduceat(keyed, starts) % count, major[-1] + 1)


def _periodic_stretches(tokens: Hashes) -> list[tuple[int, int, int]]:
    """(start, end, period), those that save the most boxes first."""
    stretches = []
    for period in _likely_periods(tokens):
        same = np.concatenate([[False], tokens[:-period] == tokens[period:], [False]])
        starts, ends = np.flatnonzero(same[1:] != same[:-1]).reshape(-1, 2).T
        saved = (ends - starts) // period * period
        good = np.flatnonzero((saved > 0) & (saved + period >= len(tokens) * _SMALLEST_SHARE))
        stretches += [
            (-int(saved[i]), period, int(starts[i]), int(ends[i]) + period) for i in good.tolist()
        ]
    return [(start, end, period) for _, period, start, end in sorted(stretches)]


def _likely_periods(tokens: Hashes) -> set[int]:
    """The commonest distances from a window of tokens to the next one like it."""
    periods = {1}
    bits = np.uint64(len(tokens).bit_length())
    windows, width = tokens, 1
    for wanted in _WINDOWS:
        if 2 * wanted > len(tokens):
            break
        while width < wanted:
            windows, width = mix(windows[:-width], windows[width:]), 2 * width
        packed = np.sort(windows << bits | np.arange(len(windows), dtype=np.uint64))
        again = packed[1:] >> bits == packed[:-1] >> bits
        votes = np.bincount(np.diff(packed)[again].astype(np.int64))
        voted = np.flatnonzero(votes)
        best = np.argsort(-votes[voted], kind="stable")[:_PERIODS_PER_WINDOW]
        periods.update(voted[best].tolist())
    return {period for period in periods if 2 * period <= len(tokens)}


def _longest_free(free: Mask, start: int, end: int) -> tuple[int, int]:
    taken = np.concatenate([[-1], np.flatnonzero(~free[start:end]), [end - start]])
    widest = int(np.argmax(np.diff(taken)))
    return start + int(taken[widest]) + 1, start + int(taken[widest + 1])


def _best_phase(cost: Ints, weighted: Mask, period: int) -> int:
    """Where the first copy begins. A repeat often starts early, as when the embedding ends with
    the same normalisation as each layer."""
    length = len(cost)
    phases = np.arange(min(period, length - 2 * period + 1))
    # The maximum over copies evens out a mask, which dies partway through the last of them.
    worst = cost[: length - length % period].reshape(-1, period).max(axis=0)[phases]
    copies, left_over = np.divmod(length - phases, period)
    slack = np.minimum(phases, left_over)
    return int(np.lexsort((-phases, slack, ~weighted[phases], -copies, worst))[0])


def _with_near_copies(tokens: Hashes, cost: Ints, free: Mask, bounds: list[int]) -> list[int]:
    """Adds a first or last copy that differs from the others by a few ops."""
    period = bounds[1] - bounds[0]
    pattern = Counter(tokens[bounds[0] : bounds[1]].tolist())
    for edge, step in ((bounds[0], -1), (bounds[-1], 1)):
        seen: Counter[int] = Counter()
        shared, best, best_likeness = 0, edge, _NEAR_COPY_LIKENESS
        for length in range(1, int(period / _NEAR_COPY_LIKENESS) + 1):
            cut = edge + step * length
            item = cut - (step > 0)
            if not (0 <= item < len(tokens) and free[item]):
                break
            token = int(tokens[item])
            seen[token] += 1
            shared += seen[token] <= pattern[token]
            likeness = shared / (length + period - shared)
            if likeness > best_likeness and (cut == len(cost) or cost[cut] <= cost[bounds[1]]):
                best, best_likeness = cut, likeness
        if best != edge:
            free[min(best, edge) : max(best, edge)] = False
            bounds = [best, *bounds] if step < 0 else [*bounds, best]
    return bounds
