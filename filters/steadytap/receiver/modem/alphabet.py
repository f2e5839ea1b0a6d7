"""What a receiver needs to know about a constellation: how to demap it, and how it shows its phase."""

from functools import lru_cache
from math import log2, pi

import numpy as np

from steadytap.arrays import Complexes, Doubles, Floats, Samples
from steadytap.compiler.record import new
from steadytap.compiler.simd import LANES
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs
from steadytap.receiver.modem.constellations import GRID_SIDES, points_of, to_complex, unit_power
from steadytap.receiver.modem.demapper import LOUDEST_NOISE, Demapper, Layout, weigh_symbols

_EIGHTH_TURN = np.exp(0.25j * pi)
_RADII, _ANGLES, WIDEST_RADIUS = 64, 192, 3.2
_MOST_SYMMETRY = 64
# The harmonic is at most this many times the symmetry. Each of its roots has to be tried.
_MOST_ROOTS = 4
_NOISE_LEVELS = 16


class Alphabet:
    def __init__(self, constellation: Constellation | Pairs) -> None:
        self.points = points = points_of(constellation)
        self.alternates = constellation == "pi4-dqpsk"
        self.peak = float(np.abs(points).max())
        self.kurtosis = float(np.mean(np.abs(points) ** 4))
        distances = np.abs(points[:, None] - points)
        self.least_distance = max(float(distances[distances > 0].min()), 1e-3)
        #: Noise up to this leaves the eye open: about one decision in two hundred is wrong.
        self.open_noise = self.least_distance**2 / 16
        #: Whether the points lie mostly along one line, as BPSK's do.
        self.is_flat = bool(abs(np.mean(points**2)) > 0.5)
        self.has_mirror = self._holds(points.conj())
        #: How many turns map the points onto themselves.
        self.symmetry = max(
            turns
            for turns in range(1, _MOST_SYMMETRY + 1)
            if len(points) % turns <= 1 and self._holds(points * np.exp(2j * pi / turns))
        )
        #: How many rotations of a stream of these symbols a blind receiver cannot tell apart.
        self.ambiguity = self.symmetry * (2 if self.alternates else 1)
        self._tone_weights: dict[int, Samples] = {}
        #: The power of the symbols' phase that shows the carrier best.
        self.harmonic = max(
            (roots * self.symmetry for roots in range(1, _MOST_ROOTS + 1)),
            key=lambda harmonic: self._predict_tone(harmonic, 1.5 * self.open_noise)[1],
        )
        half_turns = np.r_[1, 2 * np.arange(1, self.harmonic // self.symmetry)]
        alternation = np.resize([1, _EIGHTH_TURN if self.alternates else 1], LANES + 1)
        self.demapper = Demapper(
            layout=new(Layout, square=constellation in GRID_SIDES, least_noise=self.least_distance**2 / 40),
            points=points.astype(np.complex64),
            levels=np.unique(points.real.round(9)).astype(np.complex64),
            rivals=np.exp(1j * pi * half_turns / self.harmonic).astype(np.complex64),
            alternation=np.array([alternation.real, alternation.imag], np.float32),
            slopes=np.ones((2, _NOISE_LEVELS), np.float32),
        )
        self._measure_slopes()

    def weigh(self, symbols: Samples, noise: float) -> tuple[Samples, Floats, tuple[float, float, float, float, float]]:
        """The soft decisions, the trust in them, and the sums of `weigh_symbols`."""
        decisions, trust = np.empty_like(symbols), np.empty(len(symbols), np.float32)
        sums = weigh_symbols(self.demapper, symbols, noise, decisions, trust, np.zeros((4, LANES), np.float32))
        return decisions, trust, sums

    def slope(self, detector: int, noise: float) -> float:
        """Of the phase detector (0) or the timing detector (1) with soft decisions, over that with the truth."""
        place = log2(LOUDEST_NOISE / max(noise, self.demapper.layout.least_noise))
        return float(self.demapper.slopes[detector, min(max(round(place), 0), _NOISE_LEVELS - 1)])

    def tone_weights(self, noise: float) -> Samples:
        """For the M-th power method: the weight for each radius, up to `WIDEST_RADIUS`, that suits this noise."""
        level = round(log2(max(noise, self.open_noise / 2)))
        if level not in self._tone_weights:
            self._tone_weights[level] = self._predict_tone(self.harmonic, 2.0**level)[0].astype(np.complex64)
        return self._tone_weights[level]

    def fit_training(self, training: Pairs) -> tuple[Complexes, float]:
        """Training symbols, and the angle by which their constellation is turned from ours.

        They stay as given if they lie on the constellation, and otherwise get unit power. A sequence that takes most
        of the points of a turned copy of the constellation shows that the transmitter uses that copy.
        """
        given = to_complex(training)
        for symbols in (given, unit_power(given)):
            used = np.unique(symbols.round(6))
            turns = np.angle(used[np.abs(used).argmax()] / self.points[self.points != 0])
            turns = (turns + pi / self.ambiguity) % (2 * pi / self.ambiguity) - pi / self.ambiguity
            for turn in (0.0, *(turns if 2 * len(used) > len(self.points) else ())):
                if self._holds(used * np.exp(-1j * turn), self.alternates):
                    return symbols, float(turn)
        return symbols, 0.0

    def is_turned(self, symbol: complex) -> bool:
        """Whether a pi/4-DQPSK symbol is one of the odd ones."""
        return self.alternates and (symbol**4).real > 0

    def _holds(self, symbols: Complexes, alternating: bool = False) -> bool:
        points = np.concatenate([self.points, self.points * _EIGHTH_TURN]) if alternating else self.points
        return all(np.abs(symbol - points).min() < min(0.02, self.least_distance / 8) for symbol in symbols)

    def _predict_tone(self, harmonic: int, noise: float) -> tuple[Complexes, float]:
        """The mean of `exp(-j harmonic angle)` at each radius of the received symbols, and its mean power."""
        radii, angles = (np.arange(_RADII) + 0.5) * (WIDEST_RADIUS / _RADII), np.arange(_ANGLES) * (2 * pi / _ANGLES)
        plane = radii[:, None] * np.exp(1j * angles)
        density: Doubles = np.zeros(plane.shape)
        for point in self.points:
            density += radii[:, None] * np.exp(-np.minimum(np.abs(plane - point) ** 2 / max(noise, 2e-3), 60))
        mass = density.sum(axis=1)
        prediction = density @ np.exp(-1j * harmonic * angles) / (mass + 1e-3 * mass.max())
        return prediction, float(np.abs(prediction) ** 2 @ mass / mass.sum())

    def _measure_slopes(self) -> None:
        """A maximum-likelihood detector's slope equals its variance, which is measured on a fixed sample."""
        rng, count = np.random.default_rng(0), 4096
        sent, unit_noise = rng.choice(self.points, count), rng.normal(size=2 * count).view(np.complex128) / 2**0.5
        sent[1::2] *= _EIGHTH_TURN if self.alternates else 1
        for level in range(_NOISE_LEVELS):
            noise = LOUDEST_NOISE / 2**level
            if noise > self.demapper.layout.least_noise:
                seen = sent + noise**0.5 * unit_noise
                soft = self.weigh(seen.astype(np.complex64), noise)[0]
                errors = seen - soft
                detectors = np.array([(errors * soft.conj()).imag, (errors * np.roll(soft, 1).conj()).real])
                self.demapper.slopes[:, level] = np.clip(2 * np.mean(detectors**2, axis=1) / noise, 1e-3, 1)


alphabet_of = lru_cache(maxsize=16)(Alphabet)
