"""What a stretch of baseband looks like, in plain words, when it is not what the settings say."""

from math import log

import numpy as np

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Complexes, Doubles
from steadytap.config import ReceiverConfig
from steadytap.receiver.acquisition.blind import acquire, fit_symbols
from steadytap.receiver.acquisition.lines import find_line
from steadytap.receiver.acquisition.reading import Reading, Signal
from steadytap.receiver.modem.alphabet import alphabet_of

_NAMES = ("bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "16apsk", "64qam")
# Symbol rates, over the stated one, that leave a line in the baseband's power.
_SLOWEST, _FASTEST = 0.1, 1.7
_SIGNIFICANT = 14.0


def standing_lines(values: Complexes | Doubles) -> Doubles:
    """Each bin's power over that of its neighbourhood, less what chance gives."""
    powers = np.abs(np.fft.fft(values - values.mean())).reshape(-1, 64) ** 2
    floor = np.median(powers, axis=1, keepdims=True) / log(2) + 1e-6 * powers.mean() + 1e-300
    standing: Doubles = (powers / floor).ravel() - log(powers.size) - _SIGNIFICANT
    return standing


def rate_in_words(rate: float, settings: ReceiverConfig) -> str:
    """Of a symbol rate over the stated one."""
    hertz = rate * settings.symbol_rate
    return f"symbol rate looks like {hertz:{',.0f' if hertz >= 100 else '.4g'}}"


def what_is_left(samples: Complexes, count: int, coloured: bool = False) -> str:
    """Of `count` symbols of baseband without any clock. `coloured` says that even noise would not be flat."""
    if find_line(samples.astype(np.complex64)) is not None:
        return "no signal, only a steady carrier"
    band = np.roll(power_spectrum(samples, 32), 16)[4:29]
    if band.max() > 2 * band.min() + 1e-20 and count >= 1024 and not coloured:
        return "there is power in the band, but no symbol clock: check symbol_rate and frequency_offset"
    return "no signal"


def _without_a_clock(reading: Reading, count: int, settings: ReceiverConfig) -> str:
    samples = reading.samples(4 * count, 0.5, filtered=False).astype(np.complex128)
    samples /= np.abs(samples).max() + 1e-300
    squares = standing_lines(samples**2)
    # The square of OQPSK has two lines, a symbol rate to either side of twice the carrier, and none between them.
    near = np.maximum.reduce([np.roll(squares, shift) for shift in range(-2, 3)])
    if (np.minimum(np.minimum(np.roll(near, count), np.roll(near, -count)), -near) > 0).any():
        return "looks like OQPSK, or GMSK at twice this symbol rate"
    first, clocks = int(_SLOWEST * count), standing_lines(np.abs(samples) ** 2)
    rate = (first + int(clocks[first : int(_FASTEST * count)].argmax())) / count
    if clocks[round(rate * count)] > 0 and abs(rate - 1) > 0.02:
        return rate_in_words(rate, settings)
    return what_is_left(samples[::2], count)


def diagnose(signal: Signal, start: float, count: int, middle: float, settings: ReceiverConfig) -> str | None:
    """`count` is a power of two."""
    attempt = acquire(signal, start, count, middle)
    if attempt.fit:
        return None
    if attempt.reading is None:
        if signal.per_symbol == 1:
            return "no signal"
        return _without_a_clock(Reading(signal, start, 1.0, middle / 2), count, settings)
    for name in _NAMES:
        other = attempt.reading._replace(signal=signal._replace(alphabet=alphabet_of(name)))
        fit = fit_symbols(other, attempt.symbols) if name != settings.constellation else None
        if fit and (signal.per_symbol == 1 or abs(fit.reading.carrier - other.carrier) < 1 / 16):
            return f"looks like {name}"
    return "there is a signal at this symbol rate, but it is too weak or too distorted, or has another constellation"
