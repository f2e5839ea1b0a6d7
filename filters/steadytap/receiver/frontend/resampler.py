"""The tuner and the polyphase resampler: a block of input to baseband.

The tuner moves the passband to where the signal has drifted. Its rotation is put back after the low-pass filter, so
the baseband's frequencies and phases do not depend on it, and it may move at any time.
"""

from functools import lru_cache
from typing import Annotated

import numpy as np

from steadytap.arrays import Floats, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline
from steadytap.compiler.pairs import load_pair, splat_pair, store_pair, times
from steadytap.compiler.record import Range, Record, new
from steadytap.compiler.simd import next_vector
from steadytap.receiver.baseband import Baseband, Cycles, backwards, interpolate, wrapped
from steadytap.receiver.modem.pulses import polyphase, windowed_sinc

# The low-pass filter is flat to 0.8 of the symbol rate, and 60 dB down from 1.2.
_SYMBOLS, _BETA = 9, 5.6
# Below two samples a symbol it ends at half the sample rate, and the signal's image is closer.
_SHARP_SYMBOLS = 24


class Rates(Record):
    nominal_frequency: float  # cycles for each input sample
    ratio: float  # input samples for each sample of baseband


class Tuning(Record):
    frequency: Cycles  # of the passband's centre, for each input sample, beyond the nominal one
    phase: Cycles  # of the nominal frequency, at the oldest sample in the filter
    time: Annotated[float, Range(0, 2048)]  # of the next output, from that sample


class Resampler(Bundle):
    rates: Rates
    tuning: Tuning
    oscillator: Floats  # from phase zero
    mixed: Floats
    lowpass: Floats  # [phase, tap]


@lru_cache(maxsize=16)
def _lowpass(samples_per_symbol: float, per_symbol: int) -> Floats:
    """Its symbols are two samples of the baseband."""
    if per_symbol > 2:
        # At exactly one sample a symbol, `polyphase` would not interpolate.
        samples_per_symbol = samples_per_symbol * 2 / per_symbol * (1 - 1e-12 * (2 * samples_per_symbol == per_symbol))
    width, symbols = (2.0, _SYMBOLS) if samples_per_symbol >= 2 else (samples_per_symbol, _SHARP_SYMBOLS)
    return polyphase(
        lambda t: width * windowed_sinc(width * t, width * symbols / 2, _BETA), symbols, samples_per_symbol
    )


def new_resampler(samples_per_symbol: float, per_symbol: int, frequency: float, block: int) -> Resampler:
    lowpass = _lowpass(samples_per_symbol, per_symbol)
    resampler = Resampler(
        rates=new(Rates, nominal_frequency=frequency, ratio=samples_per_symbol / per_symbol),
        tuning=new(Tuning),
        oscillator=aligned_zeros(2, lowpass.shape[1] + block, np.float32),
        mixed=aligned_zeros(2, lowpass.shape[1] + block, np.float32),
        lowpass=lowpass,
    )
    tune(resampler, 0.0)
    return resampler


def tune(resampler: Resampler, frequency: float) -> None:
    resampler.tuning.frequency = frequency
    cycles = (resampler.rates.nominal_frequency + frequency) * np.arange(resampler.oscillator.shape[1])
    resampler.oscillator[:] = np.cos(2 * np.pi * cycles), -np.sin(2 * np.pi * cycles)


@inline
def resample(resampler: Resampler, samples: Floats, baseband: Baseband) -> int:
    """Append a block to the baseband. `samples` starts with the filter's memory. Returns how many it gave."""
    tuning, ratio, mixed, taps = resampler.tuning, resampler.rates.ratio, resampler.mixed, resampler.lowpass.shape[1]
    size, start, k = mixed.shape[1] - taps, splat_pair(backwards(tuning.phase)), 0
    while k < mixed.shape[1]:
        store_pair(mixed, 0, k, times(load_pair(samples, 0, k), times(load_pair(resampler.oscillator, 0, k), start)))
        k = next_vector(k)
    real, imag = baseband.samples[0, baseband.span.filled :], baseband.samples[1, baseband.span.filled :]
    time, count = tuning.time, 0
    while time < size:
        real[count], imag[count] = interpolate(mixed, resampler.lowpass, time)
        time += ratio
        count += 1
    if tuning.frequency != 0:
        wave, turn = backwards(-tuning.frequency * (tuning.time + taps // 2 - 1)), backwards(-tuning.frequency * ratio)
        for i in range(count):
            sample = complex(real[i], imag[i]) * wave
            real[i], imag[i], wave = sample.real, sample.imag, wave * turn
    tuning.time, tuning.phase = time - size, wrapped(tuning.phase + size * resampler.rates.nominal_frequency)
    baseband.span.filled += count
    return count
