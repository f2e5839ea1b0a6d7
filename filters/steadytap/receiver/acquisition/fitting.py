"""Fitting the carrier, the clock, the gain, the noise and an equalizer to a stretch of baseband, all at once.

A loop needs thousands of symbols to settle. Going over the same few hundred several times needs only those. Each
round decides the symbols softly, unless they are known, and then moves the rest to explain them.
"""

from math import pi
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from steadytap.arrays import Doubles, Samples
from steadytap.compiler.blas import single_threaded
from steadytap.receiver.acquisition.reading import Reading, powers_of
from steadytap.receiver.acquisition.statistics import sum_errors, turn_back
from steadytap.receiver.demodulators.linear import DECISION_SLOPE
from steadytap.receiver.modem.demapper import LOUDEST_NOISE

# Taps further than this many symbols from the main one start at zero, and are left to adaptation.
_LONGEST_REACH = 20
# The power that a tap is expected to have falls by this for each symbol from the main one.
_TAP_DECAY = 0.55
# The evidence for an echo, which chance puts at 8.
_ECHO = 20.0
# Over more symbols than this, phase noise no longer fits a parabola.
_WANDERING = 512
# A change of the timing, in symbols, that is not worth reading the samples again for.
_SLIGHT_TIMING = 0.02
MATCHED = np.ones(1, np.complex64)
_NO_SAMPLES, _NO_WANDER = np.zeros(0, np.complex64), np.zeros(0)


class Sums(NamedTuple):
    """Of `sum_errors`."""

    lead: float
    lead_line: float
    lead_curve: float
    late: float
    late_line: float
    mass: float
    mass_line: float
    mass_square: float
    echo_evidence: float
    echo_power: float
    power: float
    succession: float
    flatness: float


def shrunk(estimate: float, variance: float, doubt: float) -> float:
    """Zero well below `doubt` standard deviations, and the estimate well above."""
    return estimate**5 / (estimate**4 + (doubt**2 * variance) ** 2 + 1e-200)


class Fit:
    """A hypothesis: `symbols = gain * taps(reading) * exp(-j phases)`, which are the sent ones plus `noise`."""

    sums: Sums

    def __init__(self, reading: Reading, count: int, noise: float, known: Samples | None = None) -> None:
        self.reading, self.count, self.noise, self.known = reading, count, noise, known
        self.alphabet, self.columns = reading.signal.alphabet, reading.signal.columns(0)
        self.gain, self.taps, self.feedback = 1.0, MATCHED, _NO_SAMPLES  # oldest first
        # The phases are a parabola about the middle of the stretch, in radians and symbols, and what is left.
        self.phase = self.slope = self.curve = 0.0
        self.wander = _NO_WANDER
        self.freedom = 1.0  # how many taps the data has set
        self.evidence = self.trusted = self.point_power = 0.0
        self._equalized = self.symbols = self.decisions = _NO_SAMPLES
        self.trust = np.zeros(0, np.float32)

    @property
    def is_equalized(self) -> bool:
        return len(self.taps) > 1

    @property
    def fresh_noise(self) -> float:
        """Generalized cross-validation: each tap that was fitted flatters the errors."""
        return self.noise / max(1 - self.freedom / max(self.trusted, 1), 0.1) ** 2

    def carrier_at(self, symbol: float) -> tuple[float, float, float]:
        """The phase that the reading leaves, and its first two derivatives."""
        time = symbol - (self.count - 1) / 2
        phase = self.phase + self.slope * time + self.curve * (time**2 - (self.count**2 - 1) / 12) / 2
        phase += self.wander[min(max(int(symbol), 0), self.count - 1)] if len(self.wander) else 0
        return phase, self.slope + self.curve * time, self.curve

    def start(self, columns: slice, taps: Samples, drift: float = 0.0) -> Samples:
        """Begin with these taps and this drift of the carrier. Returns the symbols that they give."""
        self.columns, self.taps, self.curve, self.freedom = columns, taps, 2 * pi * drift, len(taps)
        self._read()
        return self._turned(self._equalized, self.gain) if drift or self.gain != 1 else self._equalized

    def _read(self) -> None:
        if self.is_equalized:
            self._equalized = np.einsum("ij,j", self.reading.regressors(self.count, self.columns), self.taps)
        else:
            self._equalized = self.reading.symbols(self.count)

    def _turned(self, samples: Samples, gain: float) -> Samples:
        symbols = np.empty(self.count, np.complex64)
        turn_back(samples, gain, self.phase, self.slope, self.curve, self.wander, symbols)
        return symbols

    def remodulated(self) -> Samples:
        """The decisions, with the carrier that the reading leaves."""
        return self._turned(self.decisions.conj(), 1.0).conj()

    def decide(self) -> None:
        """Decide the symbols, and make the gain and the noise fit the decisions."""
        self.symbols = symbols = self._turned(self._equalized, self.gain)
        if (known := self.known) is None:
            self.decisions, self.trust, sums = self.alphabet.weigh(symbols, self.noise)
            self.evidence, count, energy, match, error = sums
            points = error + 2 * match - energy
        else:
            squares, middle = (
                powers_of(symbols - known * (np.vdot(known, symbols) / np.vdot(known, known))),
                self.count // 2,
            )
            # Correntropy weights, at a width of three times the errors' rms as their median gives it.
            self.decisions, self.trust = known, np.exp(squares / (-26 * np.partition(squares, middle)[middle] - 1e-12))
            count, weighted = float(self.trust.sum()), self.trust * symbols
            energy, match = float(np.vdot(symbols, weighted).real), float(np.vdot(known, weighted).real)
            points = float(np.vdot(known, self.trust * known).real)
        self.trusted, gain = max(count, 1e-3), min(max(match / max(points, 1e-9), 0.1), 10)
        self.noise = min(max((energy / gain**2 - points) / self.trusted, 1e-7), LOUDEST_NOISE)
        self.point_power, self.gain, figures = points / self.trusted, self.gain / gain, np.empty(len(Sums._fields))
        sum_errors(symbols, 1 / gain, self.decisions, self.trust, figures)
        self.sums = Sums(*figures.tolist())

    def _soft_slope(self, detector: int) -> float:
        return self.alphabet.slope(detector, self.noise) if self.known is None else 1.0

    def steer_carrier(self) -> float:
        """Move the trends of the phase errors into the carrier. Returns the evidence that this gains."""
        count, sums = self.count, self.sums
        slope = max(self.trusted / count * self.point_power, 0.1) * self._soft_slope(0)
        flat, line, parabola = slope * count, slope * count**3 / 12, slope * count**5 / 720
        curve = shrunk(self.curve + sums.lead_curve / parabola, self.noise / (2 * parabola), 3) - self.curve
        self.phase, self.slope = self.phase + sums.lead / flat, self.slope + sums.lead_line / line
        self.curve += curve
        if count >= _WANDERING and self.noise < self.alphabet.open_noise:
            time, window = np.arange(count) - (count - 1) / 2, np.hanning(193)
            rest: Doubles = (self.symbols * self.decisions.conj()).imag * self.trust / slope - sums.lead / flat
            rest -= sums.lead_line / line * time + curve * (time**2 - count**2 / 12) / 2
            rest += self.wander if len(self.wander) else 0
            self.wander = np.convolve(rest, window, "same") / np.convolve(np.ones(count), window, "same")
        return (sums.lead**2 / flat + sums.lead_line**2 / line + curve**2 * parabola) / self.noise

    def steer_clock(self) -> bool:
        """Move the trend of the timing errors into the clock. Returns whether the symbols must be read again."""
        sums, reading, slope = self.sums, self.reading, DECISION_SLOPE * self._soft_slope(1)
        # Only changes between symbols show the timing, and they may all lie at one end.
        centre, mass = sums.mass_line / (sums.mass + 1e-9), sums.mass + 1e-9
        spread, variance = sums.mass_square - centre**2 * mass + 1e-9, self.noise / (DECISION_SLOPE * slope)
        if reading.signal.per_symbol == 1 or mass < 16:
            return False
        # Most clocks are nearer to their nominal rate than a short stretch can measure.
        excess = 1 / reading.step - 1
        excess = shrunk(excess + (sums.late_line - centre * sums.late) / (slope * spread), variance / spread, 3)
        # An equalizer has taken up the constant part, and would have to give it back.
        slip, late = excess + 1 - 1 / reading.step, 0.0 if self.is_equalized else sums.late / (slope * mass)
        if abs(late) + abs(slip) * self.count / 2 < _SLIGHT_TIMING and not self.is_equalized:
            return False
        moved = reading.later(slip * (centre + self.count / 2) - late).stretched(1 - slip)
        self.reading = moved._replace(frequency=reading.carrier / moved.symbol, phase=reading.phase)
        return True

    def settle(self, rounds: int) -> None:
        """Without changing the taps."""
        for done in range(rounds):
            before = self.noise
            self.decide()
            moving = self.steer_carrier() > 2 or self.noise < 0.7 * min(before, self.alphabet.open_noise)
            if not self.is_equalized and self.known is None and done < rounds - 1 and self.steer_clock():
                self._read()
            elif not moving:
                break

    def shows_echo(self) -> bool:
        """Whether the errors depend on the neighbouring symbols. What is 30 dB below an open eye does not count."""
        return self.sums.echo_evidence > _ECHO and self.sums.echo_power > 1e-3 * self.alphabet.open_noise

    @single_threaded()
    def solve(self, feedback: bool = False) -> None:
        """Weighted least squares. A prior draws the taps to the matched filter, where the data says nothing."""
        signal, count = self.reading.signal, self.count
        columns = signal.columns(min(4 + count // 12, _LONGEST_REACH))
        matrix, main = self.reading.regressors(count, columns), signal.main_tap - columns.start
        targets = self.remodulated()
        distances = np.abs(np.arange(matrix.shape[1]) - main) / signal.per_symbol
        if fed_back := min(signal.taps, _LONGEST_REACH) * feedback:
            past = sliding_window_view(np.concatenate([np.zeros(fed_back, np.complex64), targets[:-1]]), fed_back)
            matrix, distances = np.hstack([matrix, past]), np.append(distances, np.arange(fed_back)[::-1])
        weighted = (matrix.conj() * self.trust[:, None]).T
        gram, match = (weighted @ matrix).astype(np.complex128), (weighted @ targets).astype(np.complex128)
        prior = min(self.noise, 1.0) / np.maximum(_TAP_DECAY**distances, min(count / 2e5, 0.01)) + 1e-5 * count
        match[main] += prior[main] * match[main] / (gram[main, main].real + 1e-9)
        inverse = np.linalg.inv(gram + np.diag(prior))
        weights = (inverse @ match).astype(np.complex64)
        self.freedom = len(weights) - float(prior @ inverse.diagonal().real)
        self.columns, self.taps, self.feedback = (
            columns,
            weights[: len(weights) - fed_back],
            weights[len(weights) - fed_back :],
        )
        # Least squares shrinks the symbols.
        self._equalized, self.gain = matrix @ weights, 1 + self.noise if self.known is None else 1.0
