"""Blind acquisition: the clock, the extent of the signal, the carrier, and an equalizer if the signal needs one.

Symbols that sit near the constellation prove little, since an equalizer and two loops can pull almost anything there.
So a hypothesis needs evidence of four kinds: a clock at the stated rate; symbols that prefer the constellation's
phase; errors that are small, or no larger than the noise that is measured beside the signal; and a spectrum that is
centred on the carrier.
"""

from cmath import phase
from copy import copy
from math import pi
from typing import NamedTuple

import numpy as np

from steadytap.arrays import Samples
from steadytap.compiler.blas import single_threaded
from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition.carrier import ALIASES, carrier_tone, find_carriers, weigh_aliases
from steadytap.receiver.acquisition.clock import find_clock, measure_noise
from steadytap.receiver.acquisition.fitting import MATCHED, Fit
from steadytap.receiver.acquisition.reading import Reading, Signal, powers_of
from steadytap.receiver.acquisition.statistics import find_extent, find_members
from steadytap.receiver.demodulators.equalizer import IDLE
from steadytap.receiver.modem.alphabet import Alphabet
from steadytap.receiver.modem.demapper import LOUDEST_NOISE

SHORTEST = 48
_MOST_ROUNDS = 12
# Log-likelihood ratios: what searching for a carrier can give by chance, and what fitting one tap can.
_SEARCH, _TAP = 14.0, 1.0
# The centre of the band is known to this, in cycles a symbol, unless an echo tilts it.
_CENTRE_DOUBT = 0.04
_CLEAR_ALIAS, _STRANGERS = 4.0, 12.0
# A strong line stands this far above the bins beyond its own three.
_PEAKED = 2.0
# The kurtosis of noise scatters by 2 over the root of the count.
_FLATTER = 5.0
_BLURRED = 2.2
# Below an Es/N0 of -4 dB, not even BPSK can tell a strong echo from noise.
_MOST_NOISE = 2.5
# An idle pattern is looked for in this many symbols, with periods up to this.
_LATEST, _LONGEST_PERIOD = 1024, 16
# The noise that an equalizer may add by having been fitted to too few symbols, and about how many taps it has.
_FITTING_NOISE, _FITTED_TAPS = 0.03, 24
# A tone is like itself one symbol later. Without a clock to rule it out, data must be less so than this.
_MOST_PREDICTABLE = {1: 0.6, 2: 0.9}


class Attempt(NamedTuple):
    #: From the first symbol of the signal, at unit power and the centre of its band, if there seems to be one.
    reading: Reading | None = None
    symbols: int = 0
    fit: Fit | None = None
    #: Whether the spectrum may hold a strong line.
    peaked: bool = True
    #: Why a fit was refused, for the diagnosis: in words, or as how many times slower the symbols are.
    note: str | int | None = None


def surplus_of(fit: Fit) -> float:
    """The evidence for the constellation, less what fitting would have found in anything."""
    return fit.evidence - _SEARCH - _TAP * fit.freedom


def _guess_noise(symbols: Samples, alphabet: Alphabet) -> float:
    """From their second and fourth moments."""
    kurtosis = find_extent(symbols, 0.0, np.empty(len(symbols)))[3]
    share = max((2 - kurtosis) / max(2 - alphabet.kurtosis, 0.1), 0.04) ** 0.5
    return min(max(1 / share - 1, alphabet.open_noise / 2), LOUDEST_NOISE)


@single_threaded()
def _constant_modulus(reading: Reading, count: int) -> tuple[slice, Samples]:
    """The equalizer with the least kurtosis, by Shalvi and Weinstein's iteration."""
    signal = reading.signal
    columns = signal.columns(min(max(2, round(count**0.5 / 5)), 12))
    matrix = reading.regressors(count, columns)
    adjoint = matrix.conj().T
    inverse = np.linalg.inv((adjoint @ matrix).astype(np.complex128) + 1e-3 * count * np.eye(matrix.shape[1]))
    symbols = matrix[:, signal.main_tap - columns.start]
    for _ in range(2 * _MOST_ROUNDS):
        power = powers_of(symbols)
        kept = symbols * (power < 3 + 2 * signal.alphabet.peak**2)
        cumulant = kept * (power - 2 * np.vdot(kept, kept).real / count) - (kept @ kept) / count * kept.conj()
        taps = -(inverse @ (adjoint @ cumulant)).astype(np.complex64)
        before, symbols = symbols, matrix @ taps
        scale = np.float32(1 / (float(np.vdot(symbols, symbols).real) / count + 1e-30) ** 0.5)
        symbols *= scale
        if abs(np.vdot(before, symbols)) > (1 - 2e-5) * count:
            break
    return columns, taps * scale


def _find_carrier(reading: Reading, count: int, columns: slice, taps: Samples) -> Fit | None:
    """The best fit through these taps, which give unit power."""
    signal, alphabet, fits = reading.signal, reading.signal.alphabet, []
    symbols = Fit(reading, count, 0).start(columns, taps)
    noise = _guess_noise(symbols, alphabet)
    gain = (1 + noise) ** 0.5
    for offset, drift in find_carriers(symbols, gain, alphabet, noise):
        fit, moved = Fit(reading.offset(offset), count, noise), taps
        if len(taps) > 1:
            delays = (np.arange(columns.start, columns.stop) - signal.main_tap) / signal.per_symbol
            moved = taps * np.exp(2j * pi * offset * delays).astype(np.complex64)
        line = carrier_tone(fit.start(columns, moved, drift), gain, alphabet, noise)[1]
        for root in range(alphabet.harmonic // alphabet.symmetry):
            fits.append(turned := copy(fit))
            turned.gain, turned.phase = gain, (phase(line) + 2 * pi * root) / alphabet.harmonic
            turned.settle(4)
    return min(fits, key=lambda fit: fit.noise / fit.trusted**4, default=None)


def _equalize(fit: Fit) -> None:
    for rounds in range(2 * _MOST_ROUNDS):
        before = fit.noise
        fit.steer_clock()
        fit.solve()
        fit.decide()
        fit.steer_carrier()
        if fit.noise > (0.8 if fit.noise < fit.alphabet.open_noise / 2 else 0.99 if rounds > 1 else np.inf) * before:
            break


def _noise_gain(fit: Fit) -> float:
    """Of the equalizer, for noise that has been through the matched filter."""
    edges = (np.abs(np.fft.fftfreq(128, 0.5)) - 0.5) / fit.reading.signal.rolloff + 0.5
    pulse = np.cos(pi / 2 * np.clip(edges, 0, 1)) ** 2
    return float(powers_of(np.fft.fft(fit.taps, 128)) @ pulse / pulse.sum()) * fit.gain**2


def _unexplained(fit: Fit) -> float:
    """The errors' power, less the noise that shows across the points if they lie along a line."""
    return fit.fresh_noise - fit.alphabet.is_flat * (fit.sums.power - fit.sums.flatness)


def is_explained(fit: Fit) -> bool:
    """Whether the constellation and the noise account for the symbols. A denser constellation leaves more."""
    alphabet, sums, noise, per_symbol = fit.alphabet, fit.sums, fit.fresh_noise, fit.reading.signal.per_symbol
    if surplus_of(fit) < 0 or fit.trusted < 0.8 * fit.count or not 0.7 < fit.point_power < 1.4:
        return False
    # An equalizer can add a sparse constellation to its own echo, which fits a denser one but not in its proportions.
    if fit.is_equalized and fit.point_power < 0.9 - 3 * (max(alphabet.kurtosis - 1, 0) / fit.count) ** 0.5:
        return False
    if noise > _MOST_NOISE:
        return False
    if sums.succession * (1 + fit.noise) > _MOST_PREDICTABLE[per_symbol] * sums.power:
        return False
    # PSK can lie on one ring of a larger constellation.
    if alphabet.kurtosis > 1.1 and np.var(powers_of(fit.decisions)) < 0.3 * (alphabet.kurtosis - 1):
        return False
    if _unexplained(fit) < alphabet.open_noise or alphabet.is_flat:
        return _unexplained(fit) < alphabet.open_noise
    # Once a dense grid has blurred, only its outline is left, and that hides echoes.
    if len(alphabet.points) > 16 and noise > _BLURRED * alphabet.open_noise:
        return False
    if per_symbol == 1:
        # Nothing else shows the noise, so the eye must be at least half open.
        return noise < 1.6 * alphabet.open_noise
    floor, doubt = measure_noise(fit.reading, fit.count)
    return noise - _noise_gain(fit) * floor * (1 - doubt) < 1.2 * alphabet.open_noise


def _affords_taps(fit: Fit, noise: float) -> bool:
    """In strong noise, or on an idle pattern, decisions teach little, and taps that are fitted to them flatter them."""
    decisions = fit.decisions[-_LATEST:]
    repeats = np.abs(np.correlate(decisions, decisions[:-_LONGEST_PERIOD]))
    if repeats[1:].max() > IDLE * repeats[0]:
        return False
    return _FITTED_TAPS * noise * (1 + noise) ** 2 < _FITTING_NOISE * fit.count


def _equalized(fit: Fit) -> Fit:
    _equalize(fit)
    if fit.alphabet.harmonic > fit.alphabet.symmetry and not is_explained(fit):
        # The harmonic's roots differ in a few points only, which the first taps may have blurred.
        taps = fit.taps * np.float32(fit.gain / fit.sums.power**0.5)
        _equalize(fit := _find_carrier(fit.reading, fit.count, fit.columns, taps) or fit)
    return fit


def fit_symbols(reading: Reading, count: int) -> Fit | None:
    """The matched filter alone if that will do; then an equalizer from its decisions; then one without decisions."""
    signal = reading.signal
    fit = _find_carrier(reading, count, signal.columns(0), MATCHED)
    if fit and is_explained(fit := _equalized(fit) if fit.shows_echo() and _affords_taps(fit, fit.noise / 2) else fit):
        return fit
    # Spinning BPSK has the same modulus as two of its symbols at right angles, so it is steadied first.
    reading = fit.reading if fit and signal.alphabet.is_flat else reading
    fit = _find_carrier(reading, count, *_constant_modulus(reading, count))
    return fit if fit and is_explained(fit := _equalized(fit)) and _affords_taps(fit, fit.noise) else None


def _fit_signal(reading: Reading, count: int) -> Fit | None:
    """The same, but without symbols at either end that do not fit: noise that is as strong, or another signal."""
    if not (fit := fit_symbols(reading, count)):
        return None
    first, last, gained = find_members(fit.trust, np.empty(count))
    if gained < _STRANGERS:
        return fit
    return fit_symbols(reading.later(first), (last - first) // LANES * LANES) if last - first >= SHORTEST else None


def _carrier_error(fit: Fit, centre: float) -> float | None:
    """By how much the carrier must move to be the one that the spectrum bears out. None if that is unclear."""
    symmetry, apart = fit.alphabet.symmetry, centre - fit.reading.carrier
    if symmetry <= 2 or (abs(apart) < _CENTRE_DOUBT and (symmetry <= 4 or not fit.is_equalized)):
        return 0.0
    # Only an echo can tilt the band. Where many decisions are wrong, they favour whichever carrier gave them.
    if abs(apart) > 1.5 * _CENTRE_DOUBT and not (fit.is_equalized and fit.noise < 1.5 * fit.alphabet.open_noise):
        return None
    likelihoods, is_alias = weigh_aliases(fit.reading, fit.remodulated()), ALIASES * symmetry % 1 == 0
    if not is_alias[likelihoods.argmax()] and abs(apart) > _CENTRE_DOUBT:
        return None
    second, first = np.argsort(np.where(is_alias, likelihoods, -np.inf))[-2:]
    return float(ALIASES[first]) if likelihoods[first] - likelihoods[second] > _CLEAR_ALIAS else None


def acquire(signal: Signal, start: float, count: int, middle: float) -> Attempt:
    """Try to make sense of `count` symbols from the position `start`, around the frequency `middle`."""
    reading, noise, certain = Reading(signal, start, 1.0, 0.0), 0.0, True
    if signal.per_symbol > 1:
        clocked, levels, noise, certain = find_clock(signal, start, count, middle)
        if not clocked:
            ordered = sorted(levels.tolist())
            return Attempt(peaked=ordered[-1] > _PEAKED * ordered[-6])
        reading, count = clocked, int(count / clocked.step)
    first, last, level, kurtosis = find_extent(reading.symbols(count), noise, np.empty(count))
    reading, count = reading.later(first).at_unit_power(level), (last - first) // LANES * LANES
    # Without a clock, only a kurtosis below that of noise shows a signal.
    if count < SHORTEST or (signal.per_symbol == 1 and (2 - kurtosis) * count**0.5 < _FLATTER):
        return Attempt()
    fit = _fit_signal(reading, count)
    if fit and not certain and _unexplained(fit) > signal.alphabet.open_noise / 3:
        fit = None
    if signal.per_symbol == 1:
        return Attempt(reading, count, fit)
    error = _carrier_error(fit, reading.carrier) if fit else None
    if fit and error:
        fit = fit_symbols(fit.reading.offset(error), fit.count)
        error = _carrier_error(fit, reading.carrier) if fit else None
    return Attempt(reading, count, fit if error == 0 else None)
