"""Locks that are true, but not on the modulation that was sent.

Every BPSK symbol is a point of QPSK, MSK is BPSK through an echo, and on-off keying is BPSK with a carrier. A receiver
that is told the wrong one can still lock. So a lock must also use all that its modulation offers, and nothing else.
"""

import numpy as np

from steadytap.arrays import Complexes, Doubles
from steadytap.surveying.channel import Stretch
from steadytap.surveying.locks import Lock, Trial, output_points

# In this share of the blocks, the symbols must be less like themselves, at any lag, than this.
_LEAST_DATA, _BLOCK, _ALIKE = 0.1, 128, 0.5
# The share of the points that must be in use, and how far I and Q may be alike, in standard deviations.
_LEAST_POINTS, _MIRRORED = 0.6, 4.0
# In power. The square of MSK has two equal lines, and the carrier of on-off keying is half of it.
_SECOND_LINE, _OWN_CARRIER = 0.25, 0.3
# The lower power of on-off keying over its upper. Noise alone has 0.3.
_KEYED_OFF = 0.2
_MOST_SYMBOLS = 2048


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


def _is_plain_bpsk(lock: Lock) -> bool:
    trial, longest = lock.trial, max(lock.spans, key=lambda span: span.length)
    samples = in_band(lock.stretch.within(longest).loudest(round(_MOST_SYMBOLS / trial.symbol_rate)), trial)
    rate = trial.symbol_rate / lock.stretch.rate
    size = min(round(_BLOCK / rate), len(samples))
    blocks = samples[: len(samples) // size * size].reshape(-1, size)
    blocks = blocks / np.sqrt(np.mean(np.abs(blocks) ** 2, axis=1, keepdims=True) + 1e-60)
    middle, *sides = _lines(blocks**2, [0, -rate, rate])
    low, high = np.quantile(np.abs(blocks) ** 2, [0.35, 0.75])
    is_msk = max(sides) - min(sides) > _SECOND_LINE * middle
    return not is_msk and not (_lines(blocks, [0])[0] > _OWN_CARRIER and low < _KEYED_OFF * high)


def is_genuine(lock: Lock) -> bool:
    return _is_varied(lock) and (lock.trial.constellation != "bpsk" or _is_plain_bpsk(lock))
