"""Impulse blanking, in place on a block of input: the samples that are too large to be anything else.

Smaller impulses show only once the symbols are known, and are left to the demodulator's weighting. But a spike of one
sample stands out best here, before any filter has spread it.
"""

from math import log
from typing import Annotated

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.pairs import Pair, dot, load_pair, splat_pair
from steadytap.compiler.record import Range, Record
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import f32, fma, highest, larger, next_vector, splat, store, total
from steadytap.receiver.baseband import Power, Value

# No sample below this many times the mean power is an impulse.
_LOWEST_THRESHOLD = 6.0
# Gaussian noise and OFDM pass this many times their mean power about once in a hundred million samples.
_GAUSSIAN_THRESHOLD = 18.0
# A spike is alone if its four neighbours have less than this many times the mean power.
_ALONE = 2.5
_SPIKE, _SPIKE_BLOCKS = 1e30, 64
_TRIM = 3.0
_KURTOSIS_BLOCKS = 16
_CENTRE_BLOCKS = 16
BLOCK_SYMBOLS = 32


class Blanker(Record):
    # The samples' slow mean. Powers are measured about it, so that DC hides no impulse.
    centre_real: Value
    centre_imag: Value
    blocks: Annotated[int, Range(0, _CENTRE_BLOCKS)]
    # Power without impulses, in the blocks before, at and after the one being blanked.
    previous: Power
    current: Power
    following: Power
    usual: Power  # their slow mean
    kurtosis: Annotated[float, Range(0, 1e3)]
    spikes: Annotated[float, Range(0, 1)]  # the share of the samples that have lately been lone spikes
    blanked: int


@inline
def centre_of(blanker: Blanker) -> complex:
    return complex(blanker.centre_real, blanker.centre_imag)


@inline
def centred(samples: Floats, k: int, centre: complex) -> Pair:
    (real, imag), (centre_real, centre_imag) = load_pair(samples, 0, k), splat_pair(centre)
    return real - centre_real, imag - centre_imag


@inline
def _threshold(blanker: Blanker) -> float:
    """Peaky signals get more room. The kurtosis is 1 for a constant envelope, and 2 for Gaussian noise."""
    return max(_LOWEST_THRESHOLD, _GAUSSIAN_THRESHOLD * (blanker.kurtosis - 1) ** 2)


@inline
def _spike_threshold(blanker: Blanker) -> float:
    """About where Gaussian noise has become rarer than the spikes are."""
    if blanker.spikes < 1e-8:
        return _threshold(blanker)
    return clamp(-log(blanker.spikes), _LOWEST_THRESHOLD, _threshold(blanker))


@inline
def _mean_below(powers: Floats, ceiling: float) -> float:
    energy, count = f32(0), 0
    for power in powers:
        kept = power <= ceiling
        energy += power if kept else f32(0)
        count += kept
    return energy / f32(max(count, 1))


@inline
def measure_block(blanker: Blanker, samples: Floats, first: int, powers: Floats) -> None:
    """Take in the power and the mean of the block after the one to be blanked, with impulses set aside."""
    size, centre = powers.shape[1], centre_of(blanker)
    energy = peak = real_sum = imag_sum = splat(f32(0))
    k = 0
    while k < size:
        sample = centred(samples, first + k, centre)
        power = dot(sample, sample)
        store(powers, 0, k, power)
        energy, peak, real_sum, imag_sum = (
            energy + power,
            larger(power, peak),
            real_sum + sample[0],
            imag_sum + sample[1],
        )
        k = next_vector(k)
    level, mean = total(energy) / f32(size), complex(total(real_sum), total(imag_sum)) / size
    if highest(peak) > f32(_LOWEST_THRESHOLD) * level:
        # Each pass drops the impulses that hid smaller ones from the pass before.
        for _ in range(4):
            before, level = level, _mean_below(powers[0], f32(_TRIM) * level)
            if level > f32(0.6) * before:
                break
        ceiling = f32(max(_threshold(blanker), _GAUSSIAN_THRESHOLD)) * level
        level = _mean_below(powers[0], ceiling)
        for i in range(size):
            if powers[0, i] > ceiling:
                mean -= (complex(samples[0, first + i], samples[1, first + i]) - centre) / size
    blanker.previous, blanker.current, blanker.following = blanker.current, blanker.following, level
    blanker.blocks = min(blanker.blocks + 1, _CENTRE_BLOCKS)
    centre += mean / blanker.blocks
    # A centre that decays in silence would end as a denormal number, which is slow.
    centre = centre if abs(centre.real) + abs(centre.imag) > 1e-18 else 0j
    blanker.centre_real, blanker.centre_imag = centre.real, centre.imag


@inline
def _mark_spikes(blanker: Blanker, samples: Floats, first: int, powers: Floats, level: float) -> None:
    """Raise the power of each lone spike above any threshold, and count those that are beyond doubt."""
    centre, least, size = centre_of(blanker), f32(_spike_threshold(blanker)), powers.shape[1]
    for i in range(size):
        if powers[0, i] > least:
            around = 0.0
            for at in (first + i - 2, first + i - 1, first + i + 1, first + i + 2):
                around += power_of(complex(samples[0, at], samples[1, at]) - centre)
            if around < 4 * _ALONE * level:
                blanker.spikes += (powers[0, i] > min(_threshold(blanker), _GAUSSIAN_THRESHOLD)) / (
                    size * _SPIKE_BLOCKS
                )
                powers[0, i] = _SPIKE


@inline
def _mend(blanker: Blanker, samples: Floats, first: int, powers: Floats, ceiling: float, onward: complex) -> None:
    """Replace each impulse. An oversampled signal changes slowly, so the neighbours know more than zero does."""
    centre = centre_of(blanker)
    for i in range(powers.shape[1]):
        if powers[0, i] > ceiling:
            blanker.blanked += 1
            at = first + i
            mended = centre + onward * (complex(samples[0, at - 1], samples[1, at - 1]) - centre)
            if i + 1 < powers.shape[1] and powers[0, i + 1] <= ceiling:
                mended += onward.conjugate() * (complex(samples[0, at + 1], samples[1, at + 1]) - centre)
            samples[0, at], samples[1, at] = mended.real, mended.imag
            powers[0, i] = 0 if powers[0, i] == f32(_SPIKE) and onward != 0 else -1


@inline
def blank(blanker: Blanker, samples: Floats, first: int, powers: Floats, onward: complex) -> None:
    """Blank the block at `first`. `onward` is the share of a sample in the replacement of the next.

    The level is the highest of three blocks in a row, so the start and the end of a burst pass. Afterwards,
    `powers` is negative where a sample was blanked and its neighbours could not stand in for it.
    """
    level, size = max(blanker.previous, blanker.current, blanker.following), powers.shape[1]
    # Three blocks of a narrow-band signal can all be weak by chance.
    blanker.usual += (blanker.current - blanker.usual) / 16
    level = max(level, min(blanker.usual, 3 * level))
    if level < 1e-30:
        return
    threshold, scale, centre = f32(_threshold(blanker)), splat(f32(1 / level)), centre_of(blanker)
    peak = second = fourth = splat(f32(0))
    k = 0
    while k < size:
        sample = centred(samples, first + k, centre)
        power = dot(sample, sample) * scale
        store(powers, 0, k, power)
        peak, second, fourth = larger(power, peak), second + power, fma(power, power, fourth)
        k = next_vector(k)
    blanker.spikes *= 1 - 1 / _SPIKE_BLOCKS if blanker.spikes > 1e-9 else 0
    blanked = blanker.blanked
    if highest(peak) > _LOWEST_THRESHOLD and highest(peak) > _spike_threshold(blanker):
        _mark_spikes(blanker, samples, first, powers, level)
        _mend(blanker, samples, first, powers, threshold, onward)
    if blanker.blanked == blanked and total(second) > 0.25 * size:
        kurtosis = clamp(size * total(fourth) / total(second) ** 2, 1.0, 4.0)
        # A short block underestimates the kurtosis by about this much.
        kurtosis += (kurtosis - 1) * 2 / BLOCK_SYMBOLS
        blanker.kurtosis += (kurtosis - blanker.kurtosis) / _KURTOSIS_BLOCKS
