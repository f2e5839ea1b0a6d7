"""One model's regression problem on chosen rows of the recordings."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Complexes, Flags, Floats, Integers, Samples
from steadytap.config import FilterConfig
from steadytap.identification.records import ENOUGH, Records, magnitudes
from steadytap.identification.regression.design import Design, span_of

# Every fifth of twenty stretches is held out, so that both parts see the whole recording.
_STRETCHES, _HELD_EVERY = 20, 5
_LEVEL_QUANTILES = (0.5, 0.75, 0.9, 0.96, 0.99, 0.997)


def split_rows(records: Records, rows: range, lag: int) -> tuple[list[range], list[range]]:
    """The rows to train on, and those held out. Each stretch gets an equal share of the input's activity."""
    inputs = records.x.take(np.arange(rows.start, rows.stop) - lag, axis=0, mode="clip")
    activity = np.cumsum(np.minimum(magnitudes(inputs) / records.x_rms, 0.5) + 0.001, dtype=np.float64)
    bounds = np.searchsorted(activity, np.linspace(0, activity[-1], _STRETCHES + 1))
    stretches = [rows[start:stop] for start, stop in pairwise(bounds)]
    held = stretches[_HELD_EVERY // 2 :: _HELD_EVERY]
    starts, stops = [rows.start, *(part.stop for part in held)], [*(part.start for part in held), rows.stop]
    return list(map(range, starts, stops)), held


@dataclass(frozen=True)
class Structure:
    """`d[n] = sum_k weights[k] . features(x[n - delay - k]) + dc`"""

    shape: FilterConfig
    delay: int
    lag: int  # of the strongest path
    dc: bool = False

    @property
    def unknowns(self) -> int:
        return self.shape.weight_count + self.dc

    def rows_in(self, records: Records) -> range:
        return records.overlap(self.delay, span_of(self.shape))


class Problem:
    """The last unknown is the DC term, if there is one."""

    def __init__(self, records: Records, structure: Structure, ranges: Sequence[range]) -> None:
        self.records, self.structure, self.ranges = records, structure, [rows for rows in ranges if rows]
        self.design = Design(structure.shape, records.x, structure.delay, self.ranges)
        self.targets = self._join([records.d[rows.start : rows.stop] for rows in self.ranges])
        self._constant: Samples | None = None
        if records.derotation is not None:
            self._constant = self._join([records.derotation[rows.start : rows.stop] for rows in self.ranges])

    @classmethod
    def pilot(cls, records: Records, structure: Structure, count: int = ENOUGH) -> Self:
        """On the liveliest stretch."""
        return cls(records, structure, [records.liveliest(structure.rows_in(records), structure.delay, count)])

    @classmethod
    def throughout(cls, records: Records, structure: Structure, count: int = ENOUGH) -> Self:
        """On stretches from end to end."""
        rows = structure.rows_in(records)
        if len(rows) <= count:
            return cls(records, structure, [rows])
        stride = len(rows) // 16
        parts = (rows[start : start + stride] for start in range(0, 16 * stride, stride))
        return cls(records, structure, [records.liveliest(part, structure.delay, count // 16) for part in parts])

    @staticmethod
    def _join(pieces: list[Samples]) -> Samples:
        return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)

    @property
    def constant(self) -> Samples:
        """What a DC term of one adds to the targets."""
        return np.broadcast_to(np.complex64(1), len(self.targets)) if self._constant is None else self._constant

    @cached_property
    def usable(self) -> Flags:
        """Rows with a valid `d`, and no invalid `x` in the delay line."""
        records, structure, usable = self.records, self.structure, []
        for rows in self.ranges:
            flags = np.ones(len(rows), np.bool_)
            flags[
                records.invalid_d[(records.invalid_d >= rows.start) & (records.invalid_d < rows.stop)] - rows.start
            ] = False
            if len(records.invalid_x):
                starts, span = records.invalid_x + structure.delay - rows.start, span_of(structure.shape)
                if len(starts := starts[(starts > -span) & (starts < len(rows))]):
                    newest = np.full(len(rows), -span)
                    np.maximum.at(newest, np.maximum(starts, 0), starts)
                    flags &= np.maximum.accumulate(newest) + span <= np.arange(len(rows))
            usable.append(flags)
        return np.concatenate(usable)

    def _envelope(self, rows: Integers) -> Floats:
        """The largest input near the strongest path, for rows counted through all the ranges."""
        starts = np.cumsum([0, *map(len, self.ranges)])
        shifts = np.array([part.start for part in self.ranges]) - starts[:-1] - self.structure.lag
        inputs = rows + shifts[np.searchsorted(starts, rows, "right") - 1]
        envelope: Floats = np.max(
            [magnitudes(self.records.x.take(inputs + k, axis=0, mode="clip")) for k in (-2, -1, 0, 1)], axis=0
        )
        return envelope

    @cached_property
    def telling(self) -> Integers:
        """Some usable rows in which the input is active. Silent ones say nothing about the size of errors."""
        stride = len(self.targets) // (1 << 15) | 1
        picked = np.flatnonzero(self.usable[::stride]) * stride
        active: Integers = picked[self._envelope(picked) > 0.1 * self.records.x_rms]
        return active if len(active) >= min(32, len(picked)) else picked

    @cached_property
    def _level_edges(self) -> Floats:
        quantiles = [quantile for quantile in _LEVEL_QUANTILES if (1 - quantile) * len(self.telling) >= 40]
        return np.unique(np.quantile(self._envelope(self.telling), quantiles) if quantiles else []).astype(np.float32)

    @cached_property
    def telling_by_level(self) -> list[Integers]:
        levels = np.searchsorted(self._level_edges, self._envelope(self.telling))
        return [self.telling[levels == level] for level in range(len(self._level_edges) + 1)]

    @cached_property
    def input_levels(self) -> NDArray[np.uint8]:
        """For each row, which of `telling_by_level` its input belongs with."""
        pieces = np.array_split(np.arange(len(self.targets)), len(self.targets) // ENOUGH + 1)
        return np.concatenate(
            [np.searchsorted(self._level_edges, self._envelope(rows)).astype(np.uint8) for rows in pieces]
        )

    def errors(self, weights: Complexes) -> Samples:
        errors = self.design.predict(weights[: self.design.size])
        if self.structure.dc:
            errors += np.complex64(weights[-1]) * self.constant
        np.subtract(self.targets, errors, out=errors)
        errors[~self.usable] = 0
        return errors

    def project(self, values: Samples) -> Complexes:
        projection = self.design.project(values)
        if not self.structure.dc:
            return projection
        constant = values if self._constant is None else values * self._constant.conj()
        return np.append(projection, constant.sum(dtype=np.complex128))

    @cached_property
    def gram(self) -> Complexes:
        gram = self.design.gram()
        if self.structure.dc:
            gram = np.pad(gram, (0, 1))
            gram[:, -1] = self.project(self.constant)
            gram[-1, :] = gram[:, -1].conj()
        return gram

    def gram_without(self, shortfall: Floats, chosen: Integers) -> Complexes:
        """The Gram matrix when each chosen row counts for `shortfall` less than one."""
        gram, size = self.gram.copy(), self.design.size
        gram[:size, :size] -= self.design.gram_of(chosen, shortfall[chosen].astype(np.float64))
        if self.structure.dc:
            lost = np.zeros(len(self.targets), np.complex64)
            lost[chosen] = shortfall[chosen] * self.constant[chosen]
            gram[:, -1] -= self.project(lost)
            gram[-1, :] = gram[:, -1].conj()
        return gram
