"""Solving for an equalizer, a carrier and a clock on a stretch of the history, all at once.

A loop needs thousands of symbols to settle. Going over the same few hundred several times needs only those.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steadytap.arrays import Complexes, Doubles, Samples
from steadytap.receiver.kernels.loops import DECISION_SLOPE
from steadytap.receiver.kernels.resampler import read_history
from steadytap.receiver.kernels.state import CLOCK_RANGE, Stages

# Taps further than this many symbols from the main one start at zero, and are left to adaptation.
_LONGEST_REACH = 20
# The power that a tap is expected to have falls by this for each symbol from the main one.
_TAP_DECAY = 0.55


class Reading(NamedTuple):
    """One way to read symbols from the history: the fields of `Sync`, for a stretch's first symbol."""

    stages: Stages
    position: float
    step: float
    frequency: float
    phase: float = 0.0
    gain: float = 1.0

    @property
    def per_symbol(self) -> int:
        return self.stages.plan.inputs

    @property
    def taps(self) -> int:
        return int(self.stages.core.settings.weights // self.stages.core.settings.frame)

    @property
    def main_tap(self) -> int:
        """Its column among the regressors, whose oldest sample comes first."""
        return (self.taps - self.stages.plan.cursor) * self.per_symbol - 1

    def later(self, symbols: float) -> Self:
        distance = symbols * self.per_symbol * self.step
        return self._replace(position=self.position + distance, phase=self.phase + distance * self.frequency)

    def offset(self, cycles_per_symbol: float) -> Self:
        """The reading that removes this much more carrier offset."""
        return self._replace(frequency=self.frequency + cycles_per_symbol / (self.per_symbol * self.step))

    def stretched(self, factor: float) -> Self:
        return self._replace(step=min(max(self.step * factor, 1 - CLOCK_RANGE), 1 + CLOCK_RANGE))

    def levelled(self, symbols: int) -> Self:
        """The reading whose gain brings this many symbols to unit power."""
        power = np.abs(self.samples(symbols * self.per_symbol)[:: self.per_symbol].astype(np.complex128)) ** 2
        typical = float(np.minimum(power, 8 * power.mean()).mean())
        return self._replace(gain=min(max(self.gain / max(typical, 1e-60) ** 0.5, 1e-16), 1e16))

    def samples(self, count: int, density: int = 1) -> Samples:
        """Matched filter outputs from `position` on, `density` times as close as the equalizer takes them."""
        out = np.empty(count, np.complex64)
        read_history(self.stages, self.position, self.step / density, self.frequency, self.phase, self.gain, out)
        return out

    def regressors(self, symbols: int) -> Samples:
        """`[symbol, tap]`: what the equalizer's delay line holds at each symbol."""
        width = self.taps * self.per_symbol
        line = self.later(-self.main_tap / self.per_symbol).samples(width + (symbols - 1) * self.per_symbol)
        return np.ndarray((symbols, width), line.dtype, line, 0, (self.per_symbol * line.itemsize, line.itemsize))

    def columns(self, reach: int) -> slice:
        """The taps within `reach` symbols of the main one."""
        samples = min(reach, _LONGEST_REACH) * self.per_symbol
        return slice(max(self.main_tap - samples, 0), min(self.main_tap + samples + 1, self.taps * self.per_symbol))


@dataclass(frozen=True)
class Solution:
    reading: Reading
    forward: Complexes  # oldest tap first
    feedback: Complexes  # oldest decision first; empty without decision feedback
    symbols: Complexes
    references: Complexes
    wander: Doubles  # radians by which the carrier leads `reading`, at each symbol
    error_power: float  # expected on fresh symbols, with outliers set aside

    @property
    def errors(self) -> Complexes:
        return self.references - self.symbols


def solve(
    reading: Reading,
    references: Complexes,
    wander: Doubles,
    trust: Doubles,
    noise: float,
    feedback: bool = False,
) -> Solution:
    """Weighted least squares, with a prior that keeps a short stretch from being overfitted."""
    count, columns, turn = len(references), reading.columns(_LONGEST_REACH), np.exp(1j * wander)
    matrix, targets = reading.regressors(count)[:, columns].astype(np.complex128), references * turn
    distances = np.abs(np.arange(columns.start, columns.stop) - reading.main_tap) / reading.per_symbol
    fed_back = min(reading.taps, _LONGEST_REACH) if feedback else 0
    if fed_back:
        past = sliding_window_view(np.concatenate([np.zeros(fed_back), targets[:-1]]), fed_back)
        matrix, distances = np.hstack([matrix, past]), np.append(distances, np.arange(fed_back)[::-1])
    weighted = matrix.conj().T * trust
    prior = noise / np.maximum(_TAP_DECAY**distances, min(count / 2e5, 0.01))
    inverse = np.linalg.inv(weighted @ matrix + np.diag(prior + 1e-6 * count))
    weights = inverse @ (weighted @ targets)
    symbols = (matrix @ weights) * turn.conj()
    # Generalized cross-validation: each degree of freedom that the fit used flatters its residual.
    freedom = len(weights) - float((prior + 1e-6 * count) @ inverse.diagonal().real)
    residual = float(trust @ np.abs(references - symbols) ** 2) / float(trust.sum())
    forward, backward = np.zeros(reading.taps * reading.per_symbol, np.complex128), np.zeros(0, np.complex128)
    forward[columns] = weights[: len(weights) - fed_back]
    if fed_back:
        backward = np.concatenate([np.zeros(reading.taps - fed_back), weights[-fed_back:]])
    error_power = residual / max(1 - freedom / float(trust.sum()), 0.1) ** 2
    return Solution(reading, forward, backward, symbols, references, wander, error_power + 1e-9)


def trust_in(errors: Complexes) -> Doubles:
    """Correntropy weights, at a width of three times the errors' rms as their median gives it."""
    squares = np.abs(errors) ** 2
    median = float(np.partition(squares, len(squares) // 2)[len(squares) // 2])
    trust: Doubles = np.exp(-squares / (26 * median + 1e-12))
    return trust


def _slope(values: Doubles, trust: Doubles, doubt: float) -> float:
    """The trend of `values` for each symbol, shrunk to zero below `doubt` standard deviations."""
    time = np.arange(len(values)) - (len(values) - 1) / 2
    leverage = float(trust @ time**2)
    slope = float(trust @ (time * values)) / leverage
    chance = float(trust @ (values - slope * time) ** 2) / float(trust.sum()) / leverage
    return slope**5 / (slope**4 + (doubt**2 * chance) ** 2 + 1e-60)


def resynchronize(solution: Solution, trust: Doubles) -> tuple[Reading, Doubles]:
    """Move the trends in a solution's errors into the carrier frequency and the clock."""
    reading, references, errors = solution.reading, solution.references, solution.errors
    count = len(references)
    lead = solution.wander + (solution.symbols * references.conj()).imag * trust
    drift = _slope(lead, trust, doubt=0.5)
    reading, wander = reading.offset(drift / (2 * np.pi)), np.zeros(count)
    if count >= 512:
        # Over this many symbols, phase noise and Doppler no longer fit a straight line.
        rest, window = lead - drift * np.arange(count), np.hanning(193)
        wander = np.convolve(rest, window, "same") / np.convolve(np.ones(count), window, "same")
    if reading.per_symbol > 1:
        late = (errors[1:-1].conj() * (references[:-2] - references[2:])).real / DECISION_SLOPE
        # Most clocks are far better than a short stretch can measure.
        slip = _slope(late, trust[1:-1], doubt=5 if count < 128 else 2)
        reading = reading.later(slip * count / 2).stretched(1 - slip)
    return reading, wander
