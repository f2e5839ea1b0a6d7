"""What the receiver needs to know about a constellation: how to slice it, and how it shows its phase."""

from functools import cached_property, lru_cache

import numpy as np

from steadytap.arrays import Complexes, Samples
from steadytap.compiler.record import new
from steadytap.config.choices import Constellation
from steadytap.config.receiver import Pairs
from steadytap.receiver.kernels.slicer import EIGHTH_TURN, decide_all
from steadytap.receiver.kernels.state import Grid, Slicer
from steadytap.receiver.modem.constellations import GRID_SIDES, points_of, to_complex, unit_power

_RADIUS_BINS = 48
_MOST_SYMMETRY = 64
# The harmonic is at most this many times the symmetry. Each of its roots has to be tried.
_MOST_ROOTS = 4


class Alphabet:
    def __init__(self, constellation: Constellation | Pairs) -> None:
        self.points = points = points_of(constellation)
        self.alternates = constellation == "pi4-dqpsk"
        self.peak = float(np.abs(points).max())
        distances = np.abs(points[:, None] - points)
        self.least_distance = max(float(distances[distances > 0].min()), 1e-3)
        #: Whether the points lie mostly along one line, as BPSK's do.
        self.is_flat = bool(abs(np.mean(points**2)) > 0.5)
        #: How many turns map the points onto themselves.
        self.symmetry = max(turns for turns in range(1, _MOST_SYMMETRY + 1) if self._repeats(turns))
        self.harmonic, self._harmonic_weights = self._strongest_harmonic()
        rectangular = constellation == "bpsk" or constellation in GRID_SIDES
        decoy = np.exp(1j * np.pi / self.harmonic)
        grid = new(
            Grid,
            spacing=self.least_distance if rectangular else 0,
            last_real=points.real.max(),
            last_imag=points.imag.max(),
            alternates=self.alternates,
            closeness=4 / self.least_distance**2,
            decoy_real=decoy.real,
            decoy_imag=decoy.imag,
            near_symmetries=self.harmonic // self.symmetry - 1,
        )
        self.slicer = Slicer(grid=grid, points=points.astype(np.complex64))

    @cached_property
    def ambiguity(self) -> int:
        """How many rotations of a stream of these symbols a blind receiver cannot tell apart."""
        return self.symmetry * (2 if self.alternates else 1)

    def decide(self, symbols: Samples | Complexes) -> tuple[Samples, float]:
        """The nearest points to symbols of which the first is even, and their mean lock score."""
        decisions = np.empty(len(symbols), np.complex64)
        return decisions, decide_all(self.slicer, symbols.astype(np.complex64), decisions)

    def carrier_tone(self, symbols: Complexes) -> Complexes:
        """Symbols with their modulation removed: a tone at `harmonic` times their phase error."""
        if self.alternates:
            symbols = symbols * np.resize([1, np.conj(EIGHTH_TURN)], len(symbols))
        weights = self._harmonic_weights[self._radius_bins(symbols)]
        tone: Complexes = weights * np.exp(1j * self.harmonic * np.angle(symbols))
        return tone

    def scale_training(self, training: Pairs) -> Complexes:
        """Training symbols as given if they lie on the constellation, and otherwise at unit power."""
        symbols = to_complex(training)
        points = np.concatenate([self.points, self.points * EIGHTH_TURN]) if self.alternates else self.points
        miss = max(np.abs(symbol - points).min() for symbol in np.unique(symbols))
        return symbols if miss < min(0.02, self.least_distance / 8) else unit_power(symbols)

    def is_turned(self, symbol: complex) -> bool:
        """Whether a pi/4-DQPSK symbol is one of the odd ones."""
        return self.alternates and (symbol**4).real > 0

    def _repeats(self, turns: int) -> bool:
        if len(self.points) % turns > 1:
            return False
        turned = self.points * np.exp(2j * np.pi / turns)
        return bool(np.abs(turned[:, None] - self.points).min(axis=1).max() < self.least_distance / 8)

    def _radius_bins(self, symbols: Complexes) -> np.ndarray[tuple[int], np.dtype[np.intp]]:
        return np.minimum(np.abs(symbols) * (_RADIUS_BINS / (1.5 * self.peak)), _RADIUS_BINS - 1).astype(np.intp)

    def _strongest_harmonic(self) -> tuple[int, Complexes]:
        """The `m` for which `exp(j m angle)` is most predictable from the radius, and that prediction.

        This is the M-th power method, weighted for any constellation: on QAM, the corners count most.
        """
        offsets = np.linspace(-2.5, 2.5, 11)
        blur = (offsets[:, None] + 1j * offsets).ravel()
        cloud = (self.points[:, None] + blur * max(self.least_distance / 8, 0.04)).ravel()
        chance = np.tile(np.exp(-(np.abs(blur) ** 2) / 2), len(self.points))
        bins = self._radius_bins(cloud)
        mass = np.bincount(bins, chance, _RADIUS_BINS)
        predictions = np.zeros((_MOST_ROOTS, _RADIUS_BINS), np.complex128)
        for roots, prediction in enumerate(predictions, 1):
            np.add.at(prediction, bins, chance * np.exp(-1j * roots * self.symmetry * np.angle(cloud)))
        predictions /= mass + 1e-3 * mass.max()
        best = int(np.argmax(np.abs(predictions) ** 2 @ mass))
        return (best + 1) * self.symmetry, predictions[best]


alphabet_of = lru_cache(maxsize=16)(Alphabet)
