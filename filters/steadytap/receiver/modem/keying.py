"""The pulses of continuous-phase frequency keying, as functions of time in symbols."""

from functools import lru_cache
from math import erf, log, pi, sqrt

import numpy as np

from steadytap.arrays import Doubles, Floats
from steadytap.receiver.modem.pulses import polyphase, windowed_sinc

#: A bit and its two neighbours make this many patterns. The earliest bit is the highest.
PATTERNS = 8
#: Samples a symbol in FSK's baseband.
PER_SYMBOL = 8
_erf = np.vectorize(erf, otypes=[np.float64])


def phase_pulse(t: Doubles, bandwidth_time: float) -> Doubles:
    """The share of its phase change that a bit has made, `t` after its middle, behind a Gaussian filter."""
    width = sqrt(log(2) / 2) / (pi * bandwidth_time)

    def ramp(t: Doubles) -> Doubles:
        rounded: Doubles = t * (1 + _erf(t / width)) / 2 + width * np.exp(-((t / width) ** 2)) / (2 * sqrt(pi))
        return rounded

    return ramp(t + 0.5) - ramp(t - 0.5)


def laurent_pulse(t: Doubles, bandwidth_time: float = 0.4) -> Doubles:
    """GMSK is very nearly these pulses, one at each boundary between bits, and in turn on I and Q. Unit energy.

    P. Laurent, IEEE Transactions on Communications 34 (1986), doi:10.1109/TCOM.1986.1096504.
    """

    def pulse(t: Doubles) -> Doubles:
        angles = [pi / 2 * phase_pulse(side * t + k + 0.5, bandwidth_time) for side in (1, -1) for k in range(3)]
        product: Doubles = np.prod(np.sin(angles), axis=0)
        return product

    return pulse(t) / sqrt(np.sum(pulse(np.arange(-24, 25) / 8) ** 2) / 8)


@lru_cache(maxsize=1)
def laurent_filter() -> Floats:
    """GMSK's matched filter, at two samples a symbol. The equalizer makes up for another bandwidth."""
    return polyphase(laurent_pulse, 8, 2)


@lru_cache(maxsize=32)
def _channel_filter(quarters: int) -> Floats:
    width = min(quarters / 4 + 1.9, PER_SYMBOL - 0.2)
    return polyphase(lambda t: width * windowed_sinc(width * t, 2 * width, 5.6), 4, PER_SYMBOL)


def channel_filter(index: float) -> Floats:
    """It is flat to half a symbol rate beyond the tones, and 60 dB down from 1.4."""
    return _channel_filter(round(4 * index))


@lru_cache(maxsize=16)
def pattern_phases(bandwidth_time: float, samples: int) -> Doubles:
    """`[pattern, sample]`: radians since the start of the middle bit, at index 1. The last column is at its end."""
    times = np.r_[(np.arange(samples) + 0.5) / samples, 1.0, 0.0] - 0.5
    bits = 2 * (np.arange(PATTERNS)[:, None] >> np.array([2, 1, 0]) & 1) - 1
    phases = pi * bits @ phase_pulse(times - np.array([[-1], [0], [1]]), bandwidth_time)
    from_start: Doubles = phases[:, :-1] - phases[:, -1:]
    return from_start
