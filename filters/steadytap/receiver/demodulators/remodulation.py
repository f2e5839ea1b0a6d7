"""Between symbols and the samples that carry them, through a response that is learnt: the pulse with its echoes.

All works on a window of three runs. Its samples are in step with the symbols, and free of the carrier. They are kept
apart by their phase within a symbol, so that each filter is a plain one at the symbol rate.
"""

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import Pair, dot, load_pair, splat_pair, store_pair, times
from steadytap.compiler.simd import LANES, Vector, f32, fma, load, next_vector, splat, store, total
from steadytap.receiver.demodulators.state import (
    MAIN_TAP,
    MEAN,
    POWER,
    RESIDUAL,
    RESPONSE_TAPS,
    RUN,
    SAMPLE,
    VARIANCE,
    WEIGHT,
)

#: The samples that bear on the middle run, in whole vectors.
FIRST, LAST = RUN - 2 * LANES, 2 * RUN + 2 * LANES


@inline
def _add_product(sums: tuple[Pair, Pair], real: Vector, imag: Vector, other: Pair) -> tuple[Pair, Pair]:
    """Four separate sums, so that none waits for another."""
    (a, b), (c, d) = sums
    return (fma(real, other[0], a), fma(real, other[1], b)), (fma(imag, other[0], c), fma(imag, other[1], d))


@routine
def subtract_symbols(window: Floats, response: Floats) -> None:
    """Write what the symbols' means leave of each sample, and the power to expect of it, their variances included."""
    zero = splat(f32(0))
    for phase in range(len(response) // 2):
        for k in range(FIRST, LAST, LANES):
            sums, doubt = ((zero, zero), (zero, zero)), zero
            for j in range(RESPONSE_TAPS):
                tap = splat(response[2 * phase, j]), splat(response[2 * phase + 1, j])
                sums = _add_product(sums, tap[0], tap[1], load_pair(window, MEAN, k - MAIN_TAP + j))
                doubt = fma(dot(tap, tap), load(window, VARIANCE, k - MAIN_TAP + j), doubt)
            sample = load_pair(window, SAMPLE + 2 * phase, k)
            left = sample[0] - (sums[0][0] - sums[1][1]), sample[1] - (sums[0][1] + sums[1][0])
            store_pair(window, RESIDUAL + 2 * phase, k, left)
            store(window, POWER + phase, k, dot(left, left) + doubt)


@inline
def energy_of(response: Floats) -> float:
    energy = splat(f32(1e-6))
    for row in range(0, len(response), 2):
        for j in range(0, RESPONSE_TAPS, LANES):
            energy = energy + dot(load_pair(response, row, j), load_pair(response, row, j))
    return total(energy)


@inline
def match_residual(window: Floats, response: Floats, k: int) -> tuple[Pair, Vector]:
    """For eight symbols: the filter that is matched to the response, on the residual, and the energy that it kept.

    The residual must have been multiplied by the weights.
    """
    zero = splat(f32(0))
    sums, kept = ((zero, zero), (zero, zero)), splat(f32(1e-12))
    for phase in range(len(response) // 2):
        for j in range(RESPONSE_TAPS):
            tap = splat(response[2 * phase, j]), splat(response[2 * phase + 1, j])
            sums = _add_product(sums, tap[0], tap[1], load_pair(window, RESIDUAL + 2 * phase, k + MAIN_TAP - j))
            kept = fma(dot(tap, tap), load(window, WEIGHT + phase, k + MAIN_TAP - j), kept)
    return (sums[0][0] + sums[1][1], sums[0][1] - sums[1][0]), kept


@routine
def learn_response(window: Floats, response: Floats, step: float) -> None:
    """Weighted least mean squares over the middle run. The means are not the symbols, so their variance is a leak."""
    energy = leak = splat(f32(0))
    for k in range(FIRST, LAST, LANES):
        energy = energy + dot(load_pair(window, MEAN, k), load_pair(window, MEAN, k))
    for k in range(RUN, 2 * RUN, LANES):
        leak = fma(load(window, WEIGHT, k), load(window, VARIANCE, k), leak)
    # No pattern of symbols makes this step unstable.
    rate = f32(min(step, 1 / (total(energy) + RUN / 2)))
    keep = splat(max(f32(1) - rate * total(leak) / f32(RUN), f32(0)))
    for k in range(RUN, 2 * RUN):
        for row in range(0, len(response), 2):
            real = imag = splat(f32(0))
            j = 0
            while j < RESPONSE_TAPS:
                product = times(load_pair(response, row, j), load_pair(window, MEAN, k - MAIN_TAP + j))
                real, imag, j = real + product[0], imag + product[1], next_vector(j)
            miss = complex(window[SAMPLE + row, k] - total(real), window[SAMPLE + row + 1, k] - total(imag))
            error, j = splat_pair(miss * (rate * window[WEIGHT + row // 2, k])), 0
            while j < RESPONSE_TAPS:
                mean, taps = load_pair(window, MEAN, k - MAIN_TAP + j), load_pair(response, row, j)
                move = times(error, (mean[0], -mean[1]))
                store_pair(response, row, j, (fma(keep, taps[0], move[0]), fma(keep, taps[1], move[1])))
                j = next_vector(j)
