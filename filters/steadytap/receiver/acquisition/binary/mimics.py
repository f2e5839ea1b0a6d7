"""The tests that a fit of OQPSK, GMSK or NRZ is true.

Many signals give two levels on one axis once an equalizer has been at them: BPSK with a sideband cut off, slower
symbols, FSK with more tones. So the levels must fit better than at a wrong phase or time, and, modulated again, they
must explain the samples through a pulse that lies where it should.
"""

from cmath import phase
from math import exp, pi

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from steadytap.compiler.blas import single_threaded
from steadytap.receiver.acquisition.binary.levels import (
    UNCLEAR,
    evidence_over,
    is_data,
    objection,
    slower_rate,
)
from steadytap.receiver.acquisition.binary.rail_fit import OPEN, RailFit
from steadytap.receiver.acquisition.blind import surplus_of
from steadytap.receiver.acquisition.reading import powers_of
from steadytap.receiver.demodulators.rails import RIVAL_TURN

# An Eb/N0 of -2.5 dB, and of 0 dB for NRZ.
_MOST_NOISE, _MOST_AUDIO_NOISE = 0.9, 0.5
# A true level gives at least twice this evidence over a wrong phase. That falls by a factor of e with this much noise.
_LEAST_YIELD, _YIELD_NOISE = 0.16, 0.17
_MOST_ALIKE = 0.2
# An echo can move the band by this much, in cycles a symbol. A wide open eye vouches for a little more.
_CENTRE_DOUBT = 0.12
# Shares of the signal's power: what its symbols may leave unexplained beyond the noise, and explain outside its band.
_MOST_LEFT, _MOST_OUTSIDE = 0.025, 0.08
# No echo moves the middle of its power this far, in cycles a symbol.
_MOST_LOPSIDED = 0.21
_LATEST = 1024


def _is_proven(fit: RailFit, data: NDArray[np.bool_]) -> bool:
    """The real part of any steady envelope seems to have two levels, but at any phase; clipped noise at any time."""
    audio = fit.form.audio
    rivals = [fit.levels(-1)] if audio else [fit.levels(turn=turn) for turn in (1j, RIVAL_TURN, 1 / RIVAL_TURN)]
    fit.evidence = min(fit.evidence, *(evidence_over(fit, fit.judged, rival) for rival in rivals))
    # Another signal may share one of the two lines. It then gives some evidence, but less than this noise allows.
    enough = surplus_of(fit) >= 0 and fit.evidence >= _LEAST_YIELD * data.sum() * exp(-fit.noise / _YIELD_NOISE)
    return (
        enough and fit.trusted >= 0.8 * fit.count and fit.fresh_noise <= (_MOST_AUDIO_NOISE if audio else _MOST_NOISE)
    )


def _is_even(fit: RailFit, data: NDArray[np.bool_]) -> bool:
    """Noise is the same on both rails. An equalizer's blurred levels are believed only if they are independent."""
    errors, bits = np.square(fit.errors).reshape(-1, fit.form.rails).mean(axis=0), np.sign(fit.judged.levels[data])
    alike = np.abs(np.correlate(bits, bits[:-4]))[1:].max() > _MOST_ALIKE * len(bits) + 3 * len(bits) ** 0.5
    # BPSK, turned by 45 degrees, puts the same bits on both rails.
    signs = np.sign(fit.judged.levels) * data
    agreement = max(abs((signs[1:] * signs[:-1])[first::2].sum()) for first in (0, 1))
    twins = fit.form.rails == 2 and agreement > _MOST_ALIKE * data.sum()
    is_dependent = twins or (alike and fit.is_equalized)
    return bool(errors.max() <= 2 * errors.min() + 0.02 and not (is_dependent and fit.noise > OPEN))


def _is_centred(fit: RailFit, data: NDArray[np.bool_]) -> bool:
    """The turn of the symbols' pulse about its peak says how far its band lies from the carrier."""
    soft, bits = fit.turns * fit.judged.trust * fit.judged.decisions * data, np.sign(fit.judged.levels)
    early, late = (fit.at_levels(fit.samples(shift, filtered=False)) @ soft for shift in (-0.25, 0.25))
    by_data = -fit.form.differential * float(bits[1:] * bits[:-1] @ data[1:]) / (4 * data.sum())
    return bool(abs(phase(late * early.conjugate()) / pi - by_data) < _CENTRE_DOUBT * (1.25 if fit.noise < 0.06 else 1))


@single_threaded()
def _explains_samples(fit: RailFit, data: NDArray[np.bool_]) -> bool:
    seen = np.array([fit.samples(), fit.samples(filtered=False)]).T
    sent, reach = np.zeros(len(seen), np.complex64), 2 * min(2 + fit.count // 32, 8)
    fit.at_levels(sent)[:] = fit.judged.decisions * fit.turns.conj()
    places = fit.at_levels(np.arange(len(seen)))
    inside = np.arange(places[0] + reach, places[-1] - reach)[-2 * _LATEST :]
    matrix, seen = sliding_window_view(sent, 2 * reach + 1)[inside - reach], seen[inside]
    # Noise shows in the envelope's moments. Errors without it mean that the phase takes other steps.
    envelope = powers_of(seen[:, 1])
    if fit.noise > max(1 - envelope.var() / envelope.mean() ** 2, 0.01) ** -0.5 - 1 + _MOST_LEFT:
        return False
    # Impulses are left out, and so are idle patterns, which show only a few frequencies.
    powers = powers_of(seen[:, 0])
    kept = ((powers < 6 * powers.mean()) & data[np.searchsorted(places, inside)])[:, None]
    matrix, seen = matrix * kept, seen * kept
    gram = (matrix.conj().T @ matrix).astype(np.complex128) + np.eye(matrix.shape[1])
    explained = matrix @ np.linalg.solve(gram, matrix.conj().T @ seen)
    left = seen - explained
    if powers_of(left[:, 0]).sum() > (1.8 * fit.fresh_noise + _MOST_LEFT) * powers_of(explained[:, 0]).sum():
        return False
    edge = min(0.55 + fit.reading.signal.rolloff / 2, 0.75) if fit.form.rails == 2 else 0.75
    frequencies = np.fft.fftfreq(len(seen), 0.5)
    own, others = powers_of(np.fft.fft([explained[:, 1], left[:, 1]]))
    # The taps also explain a little of any neighbour.
    shares = (own - min(1.5 * len(gram) / (kept.sum() + 1), 1) * others) / own.sum()
    in_band = np.abs(frequencies) <= edge
    return bool(shares @ ~in_band < _MOST_OUTSIDE and abs(shares @ (frequencies * in_band)) < _MOST_LOPSIDED)


def rail_objection(fit: RailFit) -> str | int | None:
    """As `objection`. It also lowers the fit's evidence to what holds against every rival."""
    form, levels = fit.form, fit.judged.levels
    if not _is_proven(fit, data := is_data(levels, form.rails)):
        return UNCLEAR
    if (note := objection(fit.judged, fit.noise, form.rails)) or form.audio:
        return note
    # The quarter turns make changes of slower symbols where there were none.
    if form.differential and (slower := slower_rate((levels[1:] * levels[:-1] > 0) & data[1:])) > 1:
        return slower
    return None if _is_even(fit, data) and _is_centred(fit, data) and _explains_samples(fit, data) else UNCLEAR
