"""Fitting the clock, the carrier and an equalizer to a stretch of OQPSK, GMSK or NRZ.

The fit uses the demodulator's own detectors, so that the loops start where they would settle.
"""

from copy import copy
from math import pi
from typing import Self, TypeVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from steadytap.arrays import Doubles, Floats, Samples
from steadytap.compiler.blas import single_threaded
from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition.binary.levels import (
    Judged,
    guess_size,
    is_data,
    judge,
    refit,
)
from steadytap.receiver.acquisition.blind import SHORTEST
from steadytap.receiver.acquisition.fitting import Fit, shrunk
from steadytap.receiver.acquisition.reading import Reading, powers_of
from steadytap.receiver.demodulators.rails import LEAST_LEAK, MOST_DROOP, MOST_SHARE, Rails

# In symbols: the furthest tap that is fitted, and the samples that are read beyond either end of the stretch.
_REACH, _MARGIN = 8, 10
# The power that a tap next to the main one is expected to have, and its fall with each symbol.
_TAP_POWER, _TAP_DECAY = 0.2, 0.5
_MOST_ROUNDS = 12
# Over more symbols than this, phase noise no longer fits a parabola.
_WANDERING = 256
#: Noise up to this leaves the eye open.
OPEN = 0.1

Value = TypeVar("Value", bound=np.generic)


class RailFit(Fit):
    """`levels = gain * Re(taps(reading) * turns)`. For NRZ, the carrier's phase stands for the DC that is taken off."""

    judged: Judged
    data: NDArray[np.bool_]  # the levels that an equalizer may learn from

    def __init__(self, reading: Reading, count: int, rails: Rails) -> None:
        super().__init__(reading, count, 1.0)
        self.form, self._quarters, self.droop = rails.form, rails.quarters[1:5], 0.0
        self._read()

    def part(self, first: int, last: int) -> Self:
        """The same hypothesis on other symbols, counted from this stretch's first."""
        part, count = copy(self), (last - first) // LANES * LANES
        part.reading, part.wander = self.reading.later(first), np.zeros(0)
        # Until it has its own count, it still speaks of the whole stretch.
        part.phase, part.slope, _ = part.carrier_at(first + (count - 1) / 2)
        part.count = count
        part.phase += self.curve * (count**2 - 1) / 24 - pi / 2 * (first % 4) * self.form.differential
        if len(self.wander):
            part.wander = self.wander.take(np.arange(first, first + count), mode="clip")
        part._read()
        return part

    def begin(self) -> None:
        """Bring the samples to unit power, and guess the levels' size and noise."""
        inside = self._line[2 * _MARGIN : -2 * _MARGIN : 2].astype(np.complex128)
        self.reading = self.reading.at_unit_power(float(powers_of(inside).mean()))
        self._read()
        self.phase += self.form.audio * float(self.levels().mean())
        size, self.noise = guess_size(self.levels())
        self.resize(size)

    def _read(self) -> None:
        rails = self.form.rails
        self._line = self.samples()
        self._time = (np.arange(self.count * rails) + 1 - rails) / rails - (self.count - 1) / 2
        self.memory: Doubles = np.zeros(self.count * rails)

    def samples(self, late: float = 0.0, filtered: bool = True) -> Samples:
        """Two for each symbol of the stretch and its margins, this many symbols late."""
        return self.reading.later(late - _MARGIN).samples(2 * (self.count + 2 * _MARGIN), filtered=filtered)

    def at_levels(self, line: NDArray[Value], shift: int = 0) -> NDArray[Value]:
        """What lies this many half symbols after each level."""
        return line[2 * _MARGIN + 1 - self.form.rails + shift :: 2 // self.form.rails][: len(self._time)]

    def _parabola(self) -> Doubles:
        return (self._time**2 - (self.count**2 - 1) / 12) / 2

    def levels(self, shift: int = 0, turn: complex = 1) -> Doubles:
        """At their instants and their phase, or this many half symbols later and turned."""
        phases = self.phase + self.slope * self._time + self.curve * self._parabola()
        phases += self.wander.repeat(self.form.rails) if len(self.wander) else 0
        self._offsets, angles = phases * self.form.audio, (phases * (not self.form.audio)).astype(np.float32)
        self.turns = (np.cos(angles) - 1j * np.sin(angles)) * np.tile(self._quarters, len(angles) // 4)
        first = self.columns.start - self.reading.signal.main_tap
        equalized = self.at_levels(np.convolve(self._line, self.taps[::-1], "valid"), first + shift)
        return self.gain * (equalized * self.turns * turn).real - self._offsets + self.droop * self.memory

    def resize(self, size: float) -> None:
        self.gain /= size
        if self.form.audio:
            self.phase, self.slope, self.curve = self.phase / size, self.slope / size, self.curve / size
            self.wander = self.wander / size

    def judge(self) -> None:
        self.judged = judge(self.levels(), self.noise)
        if self.form.audio:
            past = (1 - max(self.droop, LEAST_LEAK)) ** np.arange(round(3 / max(self.droop, LEAST_LEAK)))
            before, self.memory = (
                self.memory,
                np.convolve(self.judged.decisions, np.r_[0, past]).astype(np.float64)[: self.count],
            )
            if self.droop:
                self.judged = judge(self.judged.levels + self.droop * (self.memory - before), self.noise)

    def decide(self) -> None:
        self.judge()
        self.resize(refit(self, self.judged))

    def _matched(self, shift: int = 0) -> Samples:
        """The matched filter's output near each level, along its decision."""
        return self.at_levels(self._line, shift) * self.turns * (self.judged.trust * self.judged.decisions)

    @property
    def _firmness(self) -> float:
        """Soft decisions weaken the detectors. This makes up for only a part of that, so that no step overshoots."""
        return float((1 + 8 * self.noise**2) ** -0.5)

    @property
    def main(self) -> float:
        return min(max(float(self._matched().real.mean()), 0.05), 8)

    @property
    def errors(self) -> Floats:
        return self.judged.trust * (self.judged.levels - self.judged.decisions)

    def steer_carrier(self) -> float:
        slope, time, parabola = self._firmness, self._time, self._parabola()
        lead = (self.errors if self.form.audio else self._matched().imag / self.main) / slope
        weights = len(time), float(time @ time), float(parabola @ parabola)
        shift, turn, curve = float(lead.mean()), float(lead @ time) / weights[1], float(lead @ parabola) / weights[2]
        curve = shrunk(self.curve + curve, (self.noise + 0.01) / (slope**2 * weights[2]), 3) - self.curve
        self.phase, self.slope, self.curve = self.phase + shift, self.slope + turn, self.curve + curve
        if self.count >= _WANDERING and self.noise < 0.3:
            rest, window = (
                (lead - shift - turn * time - curve * parabola).reshape(self.count, -1).mean(axis=1),
                np.hanning(193),
            )
            rest += self.wander if len(self.wander) else 0
            self.wander = np.convolve(rest, window, "same") / np.convolve(np.ones(self.count), window, "same")
        return (shift**2 * weights[0] + turn**2 * weights[1] + curve**2 * weights[2]) / (self.noise + 0.01)

    def steer_clock(self) -> bool:
        slope, reading, soft = self.form.timing_slope * self._firmness, self.reading, self.judged.decisions
        lateness = (self._matched(-1) - self._matched(1)).real / (slope * self.main)
        # Only changes show the timing, and they may all lie at one end.
        mass = np.maximum(1 - soft * np.roll(soft, self.form.rails) * (not self.form.differential), 0.1)
        if not self.form.audio:
            # An idle pattern may be a plain tone, whose timing is its phase.
            data = is_data(self.judged.levels, self.form.rails)
            lateness, mass = lateness * data, mass * data + 1e-4
        centre = float(mass @ self._time / mass.sum())
        time, late = self._time - centre, float(lateness.sum() / mass.sum())
        spread, excess = float(mass @ time**2), 1 / reading.step - 1
        # Most clocks are nearer to their nominal rate than a short stretch can measure.
        slip = shrunk(excess + float(lateness @ time) / spread, (self.noise + 0.05) / (slope * spread), 3) - excess
        if moving := abs(late) + abs(slip) * self.count / 2 > 0.01:
            memory, self.reading = (
                self.memory,
                reading.later(slip * (centre + self.count / 2) - late).stretched(1 - slip),
            )
            self._read()
            self.memory = memory
        return moving

    def settle(self, rounds: int) -> None:
        for _ in range(rounds):
            before = self.noise
            self.decide()
            if not (self.steer_carrier() > 2) | self.steer_clock() and self.noise > 0.9 * before:
                break
        self.decide()

    @single_threaded()
    def solve(self, feedback: bool = False) -> None:
        """Weighted least squares on the real part. A prior draws the taps to the matched filter."""
        signal, audio, judged = self.reading.signal, self.form.audio, self.judged
        self.columns = signal.columns(min(3 + self.count // 48, _REACH))
        places = np.arange(self.columns.start, self.columns.stop) - signal.main_tap
        seen = self.at_levels(sliding_window_view(self._line, len(places)), int(places[0])) * self.turns[:, None]
        expected = _TAP_POWER * _TAP_DECAY ** (np.abs(places) / 2) + 1e3 * (places == 0)
        matrix: NDArray[np.floating]
        if audio:
            matrix, expected = np.column_stack([seen.real, np.ones(self.count), self.memory]), np.r_[expected, 1, 0.01]
        else:
            matrix, expected = np.hstack([seen.real, -seen.imag]), np.tile(expected, 2) / 2
        # An equalizer would learn to predict an idle pattern, and then fail on data.
        gain, weighted = 1 + self.noise, (matrix * (judged.trust * (0.02 + 0.98 * self.data))[:, None]).T
        prior = self.noise / expected + 1e-5 * self.count
        inverse = np.linalg.inv(weighted @ matrix + np.diag(prior))
        weights = inverse @ (weighted @ (judged.decisions + self._offsets / gain).astype(matrix.dtype))
        self.freedom, self.gain = len(weights) - float(prior @ inverse.diagonal()), gain
        self.taps = (weights[: len(places)] + (0j if audio else 1j * weights[len(places) :])).astype(np.complex64)
        if audio:
            self.droop = min(max(gain * weights[-1], 0.0), MOST_DROOP)
            self.phase -= gain * weights[-2] + (gain * weights[-1] - self.droop) * self.memory.mean()

    def shares(self) -> Doubles:
        """Of the errors one and two levels away, in each level's own. With few levels they stay near zero."""
        errors = self.errors
        sides = np.array([errors[1:-3] + errors[3:-1], errors[:-4] + errors[4:]], np.float64)
        shares = np.linalg.solve(sides @ sides.T + 64 * self.noise * np.eye(2), sides @ errors[2:-2]).astype(np.float64)
        return shares.clip(-MOST_SHARE, MOST_SHARE)


def equalized(plain: RailFit) -> RailFit:
    """With an equalizer, if that gains more than its taps would have gained from anything."""
    fit = copy(plain)
    fit.data = is_data(plain.judged.levels, plain.form.rails)
    if fit.data.sum() < SHORTEST:
        return plain
    for _ in range(_MOST_ROUNDS):
        before = fit.evidence, fit.noise
        fit.solve()
        fit.decide()
        if fit.evidence < before[0] + 1 and fit.noise > 0.9 * before[1]:
            break
        fit.steer_carrier()
        fit.steer_clock()
        fit.decide()
    # Below the noise that levels are judged at, only the errors' power shows a gain.
    gained = fit.evidence - plain.evidence
    if plain.noise < OPEN:
        gained = np.log(plain.noise / fit.noise) * len(fit.memory) / 2
    if gained < fit.freedom + 2:
        return plain
    if plain.noise < OPEN:
        # The evidence was there without the taps, so it owes nothing for them.
        fit.noise, fit.freedom = fit.fresh_noise, plain.freedom
    return fit
