"""A model of the amplifier that can be driven with a predistorted signal.

Such a signal is wider than the one that was measured, and many models that agree within the measured band differ
outside it. So this one is a flat gain plus a difference with a Gaussian prior. Which taps the difference has, and how
large its weights are, is chosen so that the recordings are most likely.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple, Self

import numpy as np
from scipy.linalg import LinAlgError, cholesky, solve_triangular

from steadytap.arrays import Complexes, Samples, limited
from steadytap.config import FilterConfig
from steadytap.identification.bench.resampling import resample
from steadytap.identification.fit import Fit
from steadytap.identification.preparation import Prepared
from steadytap.identification.records import ENOUGH, excerpt
from steadytap.identification.regression.design import Design
from steadytap.identification.regression.problem import Problem
from steadytap.identification.regression.spread import Spread, powers
from steadytap.identification.saturation import measured_peak

_SPARE_TAPS = 5
# A smaller fraction of a sample is the amplifier's own group delay, and is equalized. A larger one is the recorder's.
_ALIGNED = 0.2
# No bench is better than this, and a model that trusted one to be would follow its rounding.
_LEAST_NOISE = 1e-7


class _Prior(NamedTuple):
    """The weights' variance, in steps of 5 dB; how it falls for larger features; and the taps that have weights."""

    level: int
    tilt: int
    first: int
    stop: int


def _likeliest_weights(design: Design, targets: Samples, noise: float, on_pass: Callable[[], None]) -> Complexes:
    """`noise` is in units of the input's power, as the targets are in units of its rms."""
    gram, projection, channels = design.gram() / noise, design.project(targets) / noise, design.channels
    sizes = gram.diagonal().real * noise / design.rows + 1e-12

    @cache
    def posterior(prior: _Prior) -> tuple[float, Complexes]:
        on_pass()
        kept, weights = slice(prior.first * channels, prior.stop * channels), np.zeros(design.size, np.complex128)
        if not 0 <= prior.first < prior.stop <= design.shape.taps or prior.level > 0:
            return -np.inf, weights
        spread = np.sqrt(10 ** (prior.level / 2) * sizes[kept] ** (-prior.tilt / 4))
        try:
            root = cholesky(gram[kept, kept] * np.outer(spread, spread) + np.eye(len(spread)), check_finite=False)
        except LinAlgError:
            return -np.inf, weights
        whitened = solve_triangular(root, projection[kept] * spread, trans="C", check_finite=False)
        weights[kept] = spread * solve_triangular(root, whitened, check_finite=False)
        return float(np.vdot(whitened, whitened).real - 2 * np.log(root.diagonal().real).sum()), weights

    def climb(best: _Prior, moves: Callable[[_Prior], list[_Prior]]) -> _Prior:
        while (better := max([best, *moves(best)], key=lambda prior: posterior(prior)[0])) != best:
            best = better
        return best

    def resized(prior: _Prior) -> list[_Prior]:
        return [
            prior._replace(level=prior.level + a, tilt=prior.tilt + b) for a, b in ((1, 0), (-1, 0), (0, 2), (0, -2))
        ]

    def moved(prior: _Prior) -> list[_Prior]:
        """Fewer taps need larger weights, so each choice of taps is judged with the sizes that suit it."""
        ends = [(step, 0) for step in (-2, -1, 1, 2)] + [(0, step) for step in (-2, -1, 1, 2)]
        return [climb(prior._replace(first=prior.first + a, stop=prior.stop + b), resized) for a, b in ends]

    best = climb(climb(_Prior(-4, 0, _SPARE_TAPS, design.shape.taps - _SPARE_TAPS), resized), moved)
    # A response hardly ends as sharply as the likeliest one does, and these differ most where least is known.
    longer = [best._replace(first=best.first - a, stop=best.stop + b) for a in (0, 1) for b in (0, 1)]
    fits = [posterior(climb(prior, resized)) for prior in longer]
    return np.asarray(np.mean([weights for score, weights in fits if score > -np.inf] or [fits[0][1]], axis=0))


def _widened(shape: FilterConfig) -> FilterConfig:
    """Terms that hardly show within the measured band may matter outside it, and the prior keeps them harmless."""
    sizes = {"taps": shape.taps + 2 * _SPARE_TAPS}
    if shape.cross_degree and shape.features == "polynomial":
        sizes |= {"order": max(shape.order, 4), "cross_degree": 5, "cross_lags": max(shape.cross_lags, 2)}
    return shape.model_copy(update=sizes)


@dataclass(frozen=True)
class Amplifier:
    """It has no delay, and a gain of about one on the measured input."""

    shape: FilterConfig
    delay: int
    weights: Complexes
    #: The largest input that was measured. The model is not driven beyond it.
    peak: float
    #: A stretch of the measured input.
    measured: Samples

    @classmethod
    def of(cls, fit: Fit, prepared: Prepared, on_pass: Callable[[], None]) -> Self:
        records, structure, lag = prepared.records, prepared.structure, round(fit.peak_delay)
        problem, weights = Problem.pilot(records, structure, 2 * ENOUGH), fit.model.weights[::-1].ravel()
        errors = problem.errors(np.append(weights, fit.dc))
        errors[Spread(problem, errors).outliers(errors)] = 0
        outputs = (problem.design.predict(weights) + errors) / np.complex64(fit.gain)
        (rows,), fraction = problem.ranges, fit.peak_delay - lag
        x = resample(records.x, -fraction if abs(fraction) > _ALIGNED else 0.0, 1.0, len(records.x))
        shape = _widened(structure.shape)
        # The spare taps must have samples too.
        inner, level = slice(_SPARE_TAPS, -_SPARE_TAPS), np.float32(records.x_rms)
        difference = (outputs - excerpt(x[:, 0], rows.start - lag, rows.stop - lag))[inner] / level
        noise = max(float(powers(errors / np.float32(abs(fit.gain)) / level).mean()), _LEAST_NOISE)
        design = Design(shape, x, structure.delay - _SPARE_TAPS, [rows[inner]])
        weights = _likeliest_weights(design, difference, noise, on_pass) * level
        measured = excerpt(records.x[:, 0], rows.start - lag, rows.stop - lag)
        peak = measured_peak(records.x, fit.model)
        return cls(shape, structure.delay - _SPARE_TAPS - lag, weights, peak, limited(measured, peak))

    def __call__(self, drive: Samples) -> Samples:
        drive = limited(drive, self.peak)
        return drive + Design(self.shape, drive[:, None], self.delay, [range(len(drive))]).predict(self.weights)
