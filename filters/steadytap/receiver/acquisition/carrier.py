"""The carrier: its frequency and drift from the symbols, and which of their aliases the spectrum bears out."""

from functools import lru_cache
from math import log, pi
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Complexes, Doubles, Samples
from steadytap.compiler.blas import single_threaded
from steadytap.receiver.acquisition.reading import Reading, powers_of
from steadytap.receiver.acquisition.statistics import strip_modulation
from steadytap.receiver.modem.alphabet import WIDEST_RADIUS, Alphabet

# In cycles a symbol, for each symbol: 190 Hz a second at 1,200 Bd.
FASTEST_DRIFT = 1.3e-4
_MOST_DRIFTS = 12
# The log-likelihood ratio, beyond what the search explains, at which a line is worth following up.
_SEEN = 3.0
#: The errors of the carrier, in cycles a symbol, that `weigh_aliases` tries.
ALIASES = np.arange(-4, 5) / 8
_BANDS = 32
# The channel that is expected: paths at these delays in symbols, each weaker by this for every symbol.
_DELAYS, _PATH_DECAY = np.arange(-6, 11) / 2, 0.3


class Carrier(NamedTuple):
    offset: float  # cycles a symbol, at the middle of the stretch
    drift: float  # cycles a symbol, for each symbol


@lru_cache(maxsize=4)
def chirps(count: int, reach: int) -> Samples:
    """Drifts in steps of `2 / count^2`, which leave at most an eighth of a cycle at the ends."""
    squares = ((np.arange(count) - (count - 1) / 2) / count) ** 2
    chirps: Samples = np.exp(-2j * pi * np.arange(-reach, reach + 1)[:, None] * squares).astype(np.complex64)
    return chirps


def carrier_tone(symbols: Samples, gain: float, alphabet: Alphabet, noise: float) -> tuple[Samples, complex, float]:
    """Symbols without their modulation: a tone at `harmonic` times their phase error. Also its sum and its energy."""
    tone, weights = np.empty_like(symbols), alphabet.tone_weights(noise)
    return tone, *strip_modulation(symbols, gain, weights, WIDEST_RADIUS, alphabet.harmonic, alphabet.alternates, tone)


def find_carriers(symbols: Samples, gain: float, alphabet: Alphabet, noise: float) -> list[Carrier]:
    """From the strongest line in the symbols' harmonic. Only decisions can choose, if there are several."""
    (tone, _, energy), count, harmonic = carrier_tone(symbols, gain, alphabet, noise), len(symbols), alphabet.harmonic
    size = 2 << (count - 1).bit_length()
    spectrum, drift, searched = np.abs(np.fft.fft(tone, size)), 0.0, count
    # A line with most of the tone's power in it is not smeared.
    if (steady := float(spectrum.max()) ** 2 / energy) < 0.4 * count:
        reach = min(int(FASTEST_DRIFT * harmonic * count**2 / 2) + 1, _MOST_DRIFTS)
        spectra = np.abs(np.fft.fft(tone * chirps(count, reach), size))
        best = int(spectra.argmax()) // size
        if float(spectra[best].max()) ** 2 / energy > steady + log(2 * reach):
            spectrum, drift, searched = spectra[best], 2 * (best - reach) / count**2 / harmonic, count * 2 * reach
    peak = int(spectrum.argmax())
    before, at, after = (float(spectrum[(peak + k) % size]) for k in (-1, 0, 1))
    if at**2 / energy < _SEEN + log(searched):
        return []
    line, period = (peak + (after - before) / (4 * at - 2 * (before + after) + 1e-30)) / size, 1 / alphabet.symmetry
    offsets = ((line + root) / harmonic for root in range(harmonic // alphabet.symmetry))
    return [Carrier((offset + period / 2) % period - period / 2, drift) for offset in offsets]


@lru_cache(maxsize=16)
def _expected_responses(rolloff: float) -> Complexes:
    """`[alias, band, band]`: the covariance of the pulse's spectrum through a random channel."""
    frequencies = (np.arange(_BANDS) + 0.5) * 2 / _BANDS
    offsets = (frequencies - ALIASES[:, None] + 1) % 2 - 1
    pulses = np.cos(pi / 2 * np.clip((np.abs(offsets) - 0.5) / rolloff + 0.5, 0, 1))
    paths = pulses[:, :, None] * np.exp(-2j * pi * offsets[:, :, None] * _DELAYS) * _PATH_DECAY ** (np.abs(_DELAYS) / 2)
    covariances: Complexes = paths @ paths.conj().transpose(0, 2, 1) / np.sum(_PATH_DECAY ** np.abs(_DELAYS))
    return covariances


@single_threaded()
def weigh_aliases(reading: Reading, decisions: Samples) -> Doubles:
    """The log-likelihood that the carrier is off by each of `ALIASES`.

    Symbols fit equally well at carriers that differ by one step of the constellation for each symbol. Modulated
    again, they explain the samples through a plausible channel at only one of them.
    """
    count = len(decisions) // _BANDS * _BANDS
    seen = np.fft.fft(reading.samples(2 * count, filtered=False)).reshape(_BANDS, -1)
    sent = np.tile(np.fft.fft(decisions[:count]), 2).reshape(_BANDS, -1)
    energy = powers_of(sent).sum(axis=1) + 1e-9
    response = (seen * sent.conj()).sum(axis=1) / energy
    variance = (powers_of(seen).sum(axis=1) / energy - np.abs(response) ** 2) / (seen.shape[1] - 1)
    level = float(np.mean(np.abs(response) ** 2 * energy) / energy.mean()) * 2 + 1e-30
    # No transmitter follows its pulse to better than this.
    covariances = _expected_responses(reading.signal.rolloff) * level + np.diag(np.abs(variance) + 3e-4 * level)
    misfits = np.linalg.solve(covariances, np.broadcast_to(response[:, None], (len(ALIASES), _BANDS, 1)))[..., 0]
    likelihoods: Doubles = -(misfits @ response.conj()).real - np.linalg.slogdet(covariances)[1]
    return likelihoods
