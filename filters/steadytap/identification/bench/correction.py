"""How `d` was recorded against `x`, and the recordings with that undone."""

from bisect import bisect_right
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil, floor
from typing import Literal, NamedTuple, Self

import numpy as np

from steadytap.arrays import Doubles, Integers, Samples
from steadytap.identification.bench.resampling import resample
from steadytap.identification.records import Records, rotation, typical_rms
from steadytap.identification.settings import IdentificationError

# An invalid sample of `x` spoils this many to either side once it is resampled.
_SMEAR = 4


@dataclass(frozen=True, eq=False)
class Segment:
    """Samples of `d` among which neither recording lost or repeated any."""

    rows: range
    #: Sample `n` of `d` belongs with `x` at `(n - offset) / (1 + clock)`.
    offset: float
    #: The phase of `d` in radians at some of its samples, beyond that of the carrier offset. Straight lines join them.
    times: Doubles = field(default_factory=lambda: np.zeros(1))
    phases: Doubles = field(default_factory=lambda: np.zeros(1))


class Omission(NamedTuple):
    """Samples of `d` that are left out: `x` is idle, `d` has nothing of `x` in it, or the errors are far too large."""

    rows: range
    cause: Literal["idle", "unrelated", "disturbed"]


class Piece(NamedTuple):
    rows: range
    segment: int


@dataclass(frozen=True, eq=False)
class Correction:
    x_samples: int
    #: Of the strongest path in the corrected recordings.
    lag: int
    segments: tuple[Segment, ...]
    #: Cycles a sample.
    carrier: float = 0.0
    #: The share by which the clock of `d` is faster.
    clock: float = 0.0
    omissions: tuple[Omission, ...] = ()

    def covered(self, segment: Segment) -> range:
        """The segment's samples for which there is an `x`."""
        stop = floor(segment.offset + (self.x_samples - 1) * (1 + self.clock)) + 1
        return range(max(segment.rows.start, ceil(segment.offset)), min(segment.rows.stop, stop))

    @cached_property
    def pieces(self) -> list[Piece]:
        """The samples of `d` that are kept."""
        pieces, omitted = [], sorted((omission.rows for omission in self.omissions), key=lambda rows: rows.start)
        for index, segment in enumerate(self.segments):
            rows = self.covered(segment)
            start = rows.start
            for gap in (*omitted, range(rows.stop, rows.stop)):
                if kept := range(start, min(gap.start, rows.stop)):
                    pieces.append(Piece(kept, index))
                start = max(start, gap.stop)
        if not pieces:
            raise IdentificationError("no relation was found between x and d: no stretch of d follows x")
        return pieces

    @property
    def is_spliced(self) -> bool:
        return bool(len(self.segments) > 1 or self.clock or self.omissions)

    @cached_property
    def starts(self) -> list[int]:
        """Where each piece starts in the corrected `d`, and where the last one ends."""
        return np.cumsum([max(self.lag, 0), *(len(piece.rows) for piece in self.pieces)]).tolist()  # type: ignore[no-any-return]

    def recorded_row(self, row: int) -> int:
        """Which sample of `d` has become this one of the corrected `d`."""
        index = min(max(bisect_right(self.starts, row) - 1, 0), len(self.pieces) - 1)
        return self.pieces[index].rows.start + row - self.starts[index]

    def from_first_sample(self) -> Self:
        """With `x` resampled from its first sample on, as a model does it. The taps take the fraction that is left."""
        lag = round(first := self.segments[0].offset)
        moved = tuple(replace(segment, offset=segment.offset - first + lag) for segment in self.segments)
        return replace(self, lag=lag, segments=moved)

    def apply(self, recorded: Records) -> Records:
        """`x` on the clock of `d`, and `d` with a steady phase. Where pieces are joined, `x` is marked as invalid."""
        records, pieces = recorded, [Piece(range(len(recorded.d)), 0)]
        if self.is_spliced:
            records, pieces = self._spliced(recorded), self.pieces
        if not self.carrier and not any(segment.phases.any() for segment in self.segments):
            return records
        turns = [self._derotation(*piece) for piece in pieces]
        derotation = np.concatenate([np.ones(len(records.d) - sum(map(len, turns)), np.complex64), *turns])
        return replace(records, d=records.d * derotation, derotation=derotation)

    def _derotation(self, rows: range, index: int) -> Samples:
        turn, segment = rotation(-self.carrier, rows.start, len(rows)), self.segments[index]
        if len(segment.times) == 1:
            return turn * np.complex64(np.exp(-1j * segment.phases[0]))
        phases = np.interp(np.arange(rows.start, rows.stop), segment.times, segment.phases).astype(np.float32)
        return (turn * (np.cos(phases) - 1j * np.sin(phases))).astype(np.complex64, copy=False)

    def _spliced(self, recorded: Records) -> Records:
        step, lag = 1 / (1 + self.clock), self.lag
        x = [np.zeros((max(-lag, 0), recorded.x.shape[1]), np.complex64)]
        d = [np.zeros(max(lag, 0), np.complex64)]
        invalid_x: list[Integers] = []
        invalid_d: list[Integers] = []
        smear = np.arange(-_SMEAR, _SMEAR + 1) if self.clock else np.zeros(1, np.int64)
        for (rows, index), at in zip(self.pieces, self.starts, strict=False):
            first = (rows.start - self.segments[index].offset) * step
            x.append(resample(recorded.x, first, step, len(rows)))
            d.append(recorded.d[rows.start : rows.stop])
            spoilt = np.rint((_among(recorded.invalid_x, first, first + len(rows) * step) - first) / step)
            invalid_x.append(np.append(spoilt.astype(np.int64)[:, None] + smear, 0) + at - lag)
            invalid_d.append(_among(recorded.invalid_d, rows.start, rows.stop) - rows.start + at)
        inputs = np.concatenate(x)
        level = typical_rms(inputs) or recorded.x_rms
        return Records(
            inputs, np.concatenate(d), np.unique(np.concatenate(invalid_x)), np.concatenate(invalid_d), level
        )


def _among(places: Integers, start: float, stop: float) -> Integers:
    return places[np.searchsorted(places, ceil(start)) : np.searchsorted(places, ceil(stop))]
