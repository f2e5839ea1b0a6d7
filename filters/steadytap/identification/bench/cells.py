"""A model's errors over the whole recording, as the gain, phase and delay that each short cell would rather have."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from steadytap.arrays import Complexes, Doubles, Flags, Floats, Integers, Samples
from steadytap.identification.bench.correction import Correction
from steadytap.identification.records import ENOUGH
from steadytap.identification.regression.problem import Problem
from steadytap.identification.regression.spread import Spread

_DIFFERENTIATOR = [np.float32((-1) ** (k + 1) / k * np.cos(np.pi * k / 14) ** 2) for k in range(1, 7)]
_EDGE = len(_DIFFERENTIATOR)
# In squared spreads. Noise is beyond this in one sample of 150, or of 40 if it is real.
_LARGE = 5.0


def _slopes(values: Samples) -> Samples:
    """Of all but `_EDGE` samples at each end."""
    slopes, count = np.zeros(len(values) - 2 * _EDGE, np.complex64), len(values)
    for k, weight in enumerate(_DIFFERENTIATOR, 1):
        slopes += weight * (values[_EDGE + k : count - _EDGE + k] - values[_EDGE - k : count - _EDGE - k])
    return slopes


def _cell_size(outputs: Samples) -> int:
    """Long enough that the errors of neighbouring cells are independent, even if they are as narrow as the signal."""
    few = outputs.astype(np.complex128)
    likeness = abs(np.vdot(few[:-1], few[1:])) / (np.vdot(few, few).real + 1e-300)
    return int(np.clip(10 / np.sqrt(2 * max(1 - likeness, 1e-6)), 32, 1024))


@dataclass(frozen=True)
class Cells:
    """Powers are sums over a cell, in which large errors count for less. They are in units of the typical error's."""

    size: int
    #: Of each cell's centre, in the samples of `d` as it was recorded.
    times: Doubles
    pieces: Integers
    segments: Integers
    power: Doubles
    error: Doubles
    #: What the model's output should be multiplied by.
    gains: Complexes
    #: By how much it should be delayed, and the error that one sample of delay would make.
    delays: Doubles
    delay_power: Doubles
    #: The share of errors that are large.
    large: Doubles
    #: The model's mean power, with every sample counted alike.
    level: Doubles

    @classmethod
    def of(cls, problem: Problem, weights: Complexes, correction: Correction) -> Self:
        (rows,), errors = problem.ranges, problem.errors(weights)
        spread = Spread(problem, errors)
        constant, unit = weights[-1] if problem.structure.dc else 0, np.float32(1 / spread.typical)

        def outputs_in(part: slice) -> Samples:
            outputs = problem.targets[part] - errors[part] - np.complex64(constant) * problem.constant[part]
            return np.asarray(outputs * unit, np.complex64)

        lively = problem.records.liveliest(rows, problem.structure.delay, 4096)
        size = _cell_size(outputs_in(slice(lively.start - rows.start, lively.stop - rows.start)))
        size = max(min(size, len(rows) // 32), 1)
        squares, sums, places = spread.relative_squares(errors), [], []
        for index, (piece, at) in enumerate(zip(correction.pieces, correction.starts, strict=False)):
            first = max(at - rows.start, 0) + _EDGE
            stop = min(at + len(piece.rows) - rows.start, len(rows)) - _EDGE
            stop -= (stop - first) % size
            for start in range(first, stop, step := ENOUGH // 4 // size * size):
                part = slice(start, min(start + step, stop))
                wider = slice(part.start - _EDGE, part.stop + _EDGE)
                outputs = outputs_in(wider) * problem.usable[wider]
                # This weight never reaches zero, so a cell whose phase is far out still says which way.
                trust = np.asarray(problem.usable[part] / (1 + squares[part] / 8), np.float32)
                sums.append(_sums(outputs, errors[part] * unit, trust, squares[part] > _LARGE, size))
                centres = np.arange(part.start, part.stop, size) + (size - 1) / 2 + rows.start - at + piece.rows.start
                places.append(np.stack([centres, np.full(len(centres), index), np.full(len(centres), piece.segment)]))
        times, pieces, segments = np.hstack([np.zeros((3, 0)), *places])
        power, error, slope_power, large, level, missed, lagging, shared = np.hstack(
            [np.zeros((8, 0), np.complex128), *sums]
        )
        known = power.real + 1e-30
        gains = 1 + missed / known
        # Off the centre of the band a delay is partly a turn, and that part is the gain's.
        delay_power = np.maximum(slope_power.real - np.abs(shared) ** 2 / known, 0)
        turn = np.exp(-1j * np.angle(gains))
        delays = -(turn * (lagging - missed / known * shared)).real / (delay_power + 1e-30)
        numbers = pieces.astype(np.int64), segments.astype(np.int64)
        return cls(size, times, *numbers, power.real, error.real, gains, delays, delay_power, large.real, level.real)


@np.errstate(over="ignore", invalid="ignore")
def _sums(wider: Samples, errors: Samples, trust: Floats, large: Flags, size: int) -> Complexes:
    outputs, slopes = wider[_EDGE:-_EDGE], _slopes(wider)
    y, s, e = (values.reshape(-1, size) for values in (outputs, slopes, errors))
    wy, ws, we = ((values * trust).reshape(-1, size) for values in (outputs, slopes, errors))
    shares = large.reshape(-1, size).mean(axis=1)
    rows = [np.vecdot(wy, y), np.vecdot(we, e), np.vecdot(ws, s), shares, np.vecdot(y, y) / size]
    return np.nan_to_num(
        np.array([*rows, np.vecdot(wy, e), np.vecdot(ws, e), np.vecdot(ws, y)], np.complex128), posinf=0, neginf=0
    )
