"""Impulsive noise as a radio's front end delivers it, beside a signal of unit power."""

from typing import Literal

import numpy as np
from numpy.random import Generator

from steadytap.arrays import Complexes
from steadytap.simulation.signals import alpha_stable, gaussian, impulses

Impulses = Literal["spikes", "ringing", "bursts", "stable"]

_BURST_SYMBOLS, _ALPHA = 3, 1.3
# For each kind: how many begin in a symbol, and their level in dB.
_TYPICAL: dict[Impulses, tuple[float, float]] = {
    "spikes": (1 / 100, 26.0),
    "ringing": (1 / 50, 26.0),
    "bursts": (1 / 75, 10.0),
    "stable": (0.0, -18.4),
}


def _ringing(hits: Complexes, samples_per_symbol: float) -> Complexes:
    """Through a Chebyshev filter that is twice as wide as the symbol rate, or nearly as wide as the sampled band."""
    # Importing this takes most of a second, and a server would pay for it at each start.
    from scipy.signal import cheby1, sosfilt

    return np.asarray(sosfilt(cheby1(5, 0.5, min(2 / samples_per_symbol, 0.9), output="sos"), hits), np.complex128)


def impulse_noise(
    rng: Generator,
    count: int,
    kind: Impulses,
    samples_per_symbol: float = 4.0,
    *,
    rate: float | None = None,
    level_db: float | None = None,
) -> Complexes:
    """Noise to add to a link. What is left out takes a value that is typical of the kind.

    `spikes` hit single samples. `ringing` is spikes of all sizes, through the front end's filter. `bursts` are
    Gaussian noise, three symbols long. For these, `rate` is the share of the samples that are hit, and `level_db` the
    power of a typical one. `stable` is alpha-stable noise with an alpha of 1.3, and `level_db` gives its scale.
    """
    often, typical_db = _TYPICAL[kind]
    rms = 10 ** ((typical_db if level_db is None else level_db) / 20)
    if kind == "stable":
        if rate is not None:
            raise ValueError("stable noise is in every sample, so it takes no impulse rate")
        return alpha_stable(rng, count, _ALPHA, rms)
    length = max(round(_BURST_SYMBOLS * samples_per_symbol), 1) if kind == "bursts" else 1
    starts = often / samples_per_symbol if rate is None else rate / length
    if kind == "bursts":
        begun = np.pad(np.cumsum(rng.random(count) < starts), (length, 0))
        return np.asarray(np.sqrt(begun[length:] - begun[:-length]) * gaussian(rng, count, rms), np.complex128)
    hits = impulses(rng, count, starts, rms)
    return _ringing(hits * rng.lognormal(size=count), samples_per_symbol) if kind == "ringing" else hits
