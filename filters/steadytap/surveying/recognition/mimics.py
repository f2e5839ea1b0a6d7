"""Locks that are true, but not on the modulation that was sent.

Every BPSK symbol is a point of QPSK, MSK is BPSK through an echo and nearly OQPSK, and on-off keying is BPSK with a
carrier. A receiver that is told the wrong one can still lock. So a lock must also use all that its modulation offers,
and nothing else.
"""

import numpy as np
from scipy import ndimage

from steadytap.arrays import Complexes, Doubles
from steadytap.config.choices import POINTS_OF
from steadytap.surveying.recognition import shape
from steadytap.surveying.recognition.channel import Stretch
from steadytap.surveying.recognition.locks import Lock, Trial, output_points

# In this share of the blocks, the symbols must be less like themselves, at any lag, than this.
_LEAST_DATA, _BLOCK, _ALIKE = 0.1, 128, 0.5
# The share of the points that must be in use, and how far I and Q may be alike, in standard deviations.
_LEAST_POINTS, _MIRRORED = 0.6, 4.0
# In power. The square of MSK has two equal lines, and the carrier of on-off keying is half of it.
_SECOND_LINE, _OWN_CARRIER = 0.25, 0.3
# The lower power of on-off keying over its upper. Noise alone has 0.3.
_OFF, _OFF_WITH_CARRIER = 0.12, 0.22
# In symbol rates. MSK is 0.9 wide, and FSK of index 1 passes for it a quarter off its centre.
_OFF_CENTRE, _WIDEST = 0.12, 1.2
# Of the power. The dip of OQPSK is 0.22 at the largest roll-off, and a tight filter gives GMSK one of 0.13.
_DEEPEST_DIP = 0.175
# The kurtosis that is missing when a share of the errors comes from an unsteady carrier, times the points.
_PHASE_NOISE = 0.4
# The SNR in the spectrum over that of blurred symbols.
_UNEXPLAINED = 16.0
# An SNR below any at which the receiver locks on a signal, and one at which its symbols speak for themselves.
_LEAST_SNR, _BEYOND_DOUBT = 0.4, 10.0
_MOST_SYMBOLS = 4096


def in_band(stretch: Stretch, trial: Trial) -> Complexes:
    """The signal without its neighbours, at zero frequency."""
    turns = (trial.carrier - stretch.centre) / stretch.rate * np.arange(len(stretch.samples))
    spectrum = np.fft.fft(stretch.samples * np.exp(-2j * np.pi * turns))
    offsets = np.fft.fftfreq(len(spectrum), trial.symbol_rate / stretch.rate)
    return np.fft.ifft(spectrum * np.clip(4 - 5 * np.abs(offsets), 0, 1))


def _is_varied(lock: Lock) -> bool:
    """Whether the symbols are as varied as data of this constellation would be.

    A preamble's few tones fit many modulations at many rates. A smaller constellation leaves points unused. And an
    equalizer can make QPSK of MSK, but its I and Q are then the same bits.
    """
    points, size = output_points(lock.trial.constellation), min(len(lock.symbols), _BLOCK)
    blocks = lock.symbols[: len(lock.symbols) // size * size].reshape(-1, size)
    repeats = np.abs(np.fft.ifft(np.abs(np.fft.fft(blocks, 2 * size)) ** 2))
    varied = blocks[repeats[:, 1 : size // 2].max(axis=1) < _ALIKE * repeats[:, 0]]
    if len(points) == 2 or not len(varied):
        return len(varied) > _LEAST_DATA * len(blocks)
    varied = varied[:: max(len(varied) // 16, 1)]
    shares = np.unique(np.abs(varied.reshape(-1, 1) - points).argmin(axis=1), return_counts=True)[1] / varied.size
    products = np.array([varied * np.roll(varied, lag, axis=1) for lag in range(4)])
    mirrored = np.abs(np.fft.fft(products, 2 * size)).max(axis=(0, 2)) / np.sum(np.abs(varied) ** 2, axis=1)
    points_used = 1 / (shares @ shares - 1 / varied.size + 1e-9)
    return bool(points_used > _LEAST_POINTS * len(points) and np.median(mirrored) < _MIRRORED / size**0.5)


def _lines(blocks: Complexes, frequencies: list[float]) -> Doubles:
    """The mean power of the strongest line near each frequency, in cycles a sample."""
    size = blocks.shape[1]
    near = np.rint(2 * size * np.array(frequencies)).astype(int)[:, None] + np.arange(-4, 5)
    powers: Doubles = (
        (np.abs(np.fft.fft(blocks, 2 * size).take(near, axis=1, mode="wrap") / size) ** 2).max(axis=2).mean(axis=0)
    )
    return powers


def _blocks(stretch: Stretch, trial: Trial) -> Complexes:
    """The signal in rows of unit power, each short enough for its carrier to stand still."""
    samples = in_band(stretch.loudest(round(_MOST_SYMBOLS / trial.symbol_rate)), trial)
    size = min(round(_BLOCK * stretch.rate / trial.symbol_rate), len(samples))
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    scaled: Complexes = blocks / np.sqrt(np.mean(np.abs(blocks) ** 2, axis=1, keepdims=True) + 1e-60)
    return scaled


def is_keyed_off(stretch: Stretch, width: float) -> bool:
    """Whether the band is empty for every other symbol: on-off keying, or one tone of wide FSK."""
    blocks = _blocks(stretch, Trial("", width, stretch.centre, 0.0))
    low, high = np.quantile(np.abs(blocks) ** 2, [0.35, 0.75])
    line = np.mean(np.abs(np.fft.fft(blocks, 2 * blocks.shape[1])).max(axis=1) ** 2) / blocks.shape[1] ** 2
    return bool(low < (_OFF_WITH_CARRIER if line > _OWN_CARRIER else _OFF) * high)


def _are_errors_noise(lock: Lock) -> bool:
    """Errors that are noise show in the envelope and the spectrum. Those of FSK that passes for weak PSK do not."""
    points, extent = len(output_points(lock.trial.constellation)), _extent(lock)
    # Few points blur only in strong noise, which a radio's filter may have cut to the signal's own band.
    if (
        points > 4
        and not lock.is_clean
        and extent.power / extent.noise / lock.trial.symbol_rate > _UNEXPLAINED * lock.scatter.snr
    ):
        return False
    share = lock.scatter.snr / (lock.scatter.snr + 1)
    excused = _PHASE_NOISE / points
    return bool(np.mean(np.abs(_blocks(lock.held, lock.trial)) ** 4) > 2 - share**2 - excused)


def _is_plain_bpsk(lock: Lock) -> bool:
    rate = lock.trial.symbol_rate / lock.stretch.rate
    middle, *sides = _lines(_blocks(lock.held, lock.trial) ** 2, [0, -rate, rate])
    # An echo can tilt the band, but only a lock with a good SNR is believed away from its centre.
    is_centred = lock.scatter.snr > _BEYOND_DOUBT or abs(_extent(lock).centre) < _OFF_CENTRE * lock.trial.symbol_rate
    return is_centred and bool(max(sides) - min(sides) < _SECOND_LINE * middle)


def _extent(lock: Lock) -> shape.Extent:
    return shape.measure_extent(shape.spectrum_of([lock.held], [lock.trial.carrier]), lock.trial.symbol_rate)


def _is_plain_oqpsk(lock: Lock) -> bool:
    """BPSK is OQPSK at half its rate, half of that from its centre."""
    return abs(_extent(lock).centre) < 2 * _OFF_CENTRE * lock.trial.symbol_rate


def _is_plain_gmsk(lock: Lock) -> bool:
    """Whether it is as narrow as an index of 0.5 makes it, around its carrier, with an envelope that ignores the data.

    The power of OQPSK dips where I or Q changes sign, which is between two equal bits of GMSK. Noise does not hide
    that, as it would a mere ripple.
    """
    trial, first = lock.trial, lock.spans[0]
    rate, part = trial.symbol_rate, lock.stretch.within(first)
    extent = _extent(lock)
    if abs(extent.centre) > _OFF_CENTRE * rate or extent.width > _WIDEST * rate:
        return False
    bits = np.sign(lock.symbols[: min(int(first.length * rate), _MOST_SYMBOLS)].real)
    pairs, power = bits[1:] * bits[:-1], np.abs(in_band(part, trial)) ** 2
    places = (np.arange(len(pairs)) + np.arange(-1.5, 2.1, 0.25)[:, None]) * part.rate / rate
    swings = np.interp(places, np.arange(len(power)), power) @ (pairs - pairs.mean()) / len(pairs)
    # A spur adds power, but no dip.
    offsets, density = shape.spectrum_of([lock.held], [trial.carrier])
    own = shape.measure_extent(shape.Spectrum(offsets, ndimage.median_filter(density, 11)), rate).power
    return bool(np.max((swings[:-8] + swings[8:]) / 2 - swings[4:-4]) < _DEEPEST_DIP * own)


def _is_plain_nrz(lock: Lock) -> bool:
    """BPSK in audio has two levels too, at the peaks of its carrier. But its power lies at half that rate."""
    offsets, density = shape.spectrum_of([lock.held], [0.0])
    low, high = (np.median(density[np.abs(offsets / lock.trial.symbol_rate - at) < 0.1]) for at in (0.15, 0.5))
    return bool(low > high)


def is_genuine(lock: Lock) -> bool:
    is_plain = {"bpsk": _is_plain_bpsk, "oqpsk": _is_plain_oqpsk, "gmsk": _is_plain_gmsk, "nrz": _is_plain_nrz}.get(
        lock.trial.constellation
    )
    if lock.trial.constellation not in POINTS_OF and not _are_errors_noise(lock):
        return False
    return lock.scatter.snr > _LEAST_SNR and _is_varied(lock) and (is_plain is None or is_plain(lock))
