"""Impulse blanking. In an equalizer the impulses are in `x`, where correntropy cannot see them."""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import f32, fma, highest, larger, load, next_vector, splat, store, total
from steadytap.receiver.kernels.state import Blanker, Stages

# No sample below this many times the mean power is an impulse.
_LOWEST_THRESHOLD = 6.0
# Gaussian noise and OFDM pass this many times their mean power about once in a hundred million samples.
_GAUSSIAN_THRESHOLD = 18.0
_TRIM = 3.0
_KURTOSIS_SYMBOLS = 512.0


@inline
def _threshold(blanker: Blanker) -> float:
    """Peaky signals get more room. The kurtosis is 1 for a constant envelope, and 2 for Gaussian noise."""
    return max(_LOWEST_THRESHOLD, _GAUSSIAN_THRESHOLD * (blanker.kurtosis - 1) ** 2)


@inline
def _mean_below(powers: Floats, ceiling: float) -> float:
    energy, count = f32(0), 0
    for power in powers:
        kept = power <= ceiling
        energy += power if kept else f32(0)
        count += kept
    return energy / f32(max(count, 1))


@inline
def measure_block(stages: Stages) -> tuple[float, complex]:
    """The power and the mean of the newest block about the DC estimate, with impulses set aside."""
    size, blocks, powers = stages.plan.block, stages.blocks, stages.powers
    dc_real, dc_imag = f32(stages.dc.real), f32(stages.dc.imag)
    energy = peak = real_sum = imag_sum = splat(f32(0))
    k = 0
    while k < size:
        real, imag = load(blocks, 0, size + k) - splat(dc_real), load(blocks, 1, size + k) - splat(dc_imag)
        power = fma(real, real, imag * imag)
        store(powers, 0, k, power)
        energy, peak, real_sum, imag_sum = (
            energy + power,
            larger(power, peak),
            real_sum + real,
            imag_sum + imag,
        )
        k = next_vector(k)
    level, mean = total(energy) / f32(size), complex(total(real_sum), total(imag_sum)) / size
    if highest(peak) > f32(_LOWEST_THRESHOLD) * level:
        # Each pass drops the impulses that hid smaller ones from the pass before.
        for _ in range(4):
            before, level = level, _mean_below(powers[0], f32(_TRIM) * level)
            if level > f32(0.6) * before:
                break
        ceiling = f32(max(_threshold(stages.blanker), _GAUSSIAN_THRESHOLD)) * level
        level = _mean_below(powers[0], ceiling)
        for i in range(size):
            if powers[0, i] > ceiling:
                mean -= complex(blocks[0, size + i] - dc_real, blocks[1, size + i] - dc_imag) / size
    return level, mean


@inline
def _mend(stages: Stages, first: int, ceiling: float) -> None:
    """Replace each impulse. An oversampled signal changes slowly, so the neighbours know more than zero does."""
    mixed, powers, size = stages.mixed, stages.powers[0], stages.plan.block
    for i in range(size):
        if powers[i] > ceiling:
            stages.blanker.blanked += 1
            next_is_clean = i + 1 < size and powers[i + 1] <= ceiling
            for part in range(2):
                following = mixed[part, first + i + 1] if next_is_clean else f32(0)
                mixed[part, first + i] = stages.plan.mending * (mixed[part, first + i - 1] + following)


@inline
def blank(stages: Stages, following_level: float) -> None:
    """Blank the block at the end of `mixed`.

    The level is the highest of three blocks in a row, so the start and the end of a burst pass.
    """
    blanker, mixed, size = stages.blanker, stages.mixed, stages.plan.block
    blanker.previous, blanker.current, blanker.following = blanker.current, blanker.following, following_level
    level = max(blanker.previous, blanker.current, blanker.following)
    # Three blocks of a narrow-band signal can all be weak by chance.
    blanker.usual += (blanker.current - blanker.usual) / 16
    level = max(level, min(blanker.usual, 3 * level))
    if level < 1e-30:
        return
    first, threshold, scale = mixed.shape[1] - size, f32(_threshold(blanker)), splat(f32(1 / level))
    peak = second = fourth = splat(f32(0))
    k = 0
    while k < size:
        real, imag = load(mixed, 0, first + k), load(mixed, 1, first + k)
        power = fma(real, real, imag * imag) * scale
        store(stages.powers, 0, k, power)
        peak, second, fourth = larger(power, peak), second + power, fma(power, power, fourth)
        k = next_vector(k)
    if highest(peak) > threshold:
        _mend(stages, first, threshold)
    elif total(second) > 0.25 * size:
        kurtosis = clamp(size * total(fourth) / total(second) ** 2, 1.0, 4.0)
        # A short block underestimates the kurtosis by about this much.
        kurtosis += (kurtosis - 1) * 2 / stages.plan.symbols_per_block
        blanker.kurtosis += (kurtosis - blanker.kurtosis) * stages.plan.symbols_per_block / _KURTOSIS_SYMBOLS
