"""Stretches of time, in samples."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Flags


class Span(NamedTuple):
    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


def total_length(spans: Iterable[Span]) -> int:
    return sum(span.length for span in spans)


def runs_of(flags: Flags) -> list[Span]:
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(map(Span, edges[::2], edges[1::2]))


def joined(spans: Iterable[Span], gap: float = 0) -> list[Span]:
    """In order, with those that are at most `gap` apart made one."""
    result: list[Span] = []
    for span in sorted(spans):
        if result and span.start <= result[-1].stop + gap:
            span = Span(result[-1].start, max(result.pop().stop, span.stop))
        result.append(span)
    return result


def without(spans: list[Span], holes: list[Span]) -> list[Span]:
    """Both lists are in order, and neither overlaps itself."""
    result, first = [], 0
    for start, stop in spans:
        while first < len(holes) and holes[first].stop <= start:
            first += 1
        at = first
        while at < len(holes) and holes[at].start < stop:
            result.append(Span(start, holes[at].start))
            start, at = holes[at].stop, at + 1
        result.append(Span(start, stop))
    return [span for span in result if span.length > 0]


def share_within(spans: list[Span], others: list[Span]) -> float:
    return 1 - total_length(without(spans, others)) / max(total_length(spans), 1)
