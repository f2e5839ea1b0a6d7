"""The compiled search for coherence between the two edges of a band, over every centre and every clock rate.

Spectra of 16 symbols are taken every 8. A wide vector holds 16 bins, so the bins one symbol rate above are the next
vector. Their products, transformed along time, have a line at the clock's offset from its nominal rate.
"""

from math import hypot

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.pairs import Pair, dot, times
from steadytap.compiler.simd import WIDE, Vector, f32, fma, highest, load_wide, splat_wide, store, total
from steadytap.receiver.baseband import backwards

BINS, HOP = 2 * WIDE, 8
CLOCK_REACH = 0.035
#: The rows of `summary`. Each holds the lower and the upper bins, or real and imaginary parts, or 32 centres.
LEVELS, WHITENING, CROSS, BETWEEN, STRENGTHS, SUMMARY_ROWS = range(6)


@inline
def _get(rows: Floats, row: int) -> Pair:
    return load_wide(rows, row, 0), load_wide(rows, row, WIDE)


@inline
def _put(rows: Floats, row: int, pair: Pair) -> None:
    store(rows, row, 0, pair[0])
    store(rows, row, WIDE, pair[1])


@inline
def _spread(value: complex) -> Pair:
    return splat_wide(f32(value.real)), splat_wide(f32(value.imag))


@inline
def _add_product(left: Pair, right: Pair, summed: Pair) -> Pair:
    product = times(left, right)
    return summed[0] + product[0], summed[1] + product[1]


@routine
def _edges(samples: Floats, first: int, transform: Floats) -> tuple[Pair, Pair]:
    """One segment: the power of its lower and upper bins, and `upper conj(lower)`."""
    lower = upper = _spread(0j)
    for n in range(BINS):
        sample = splat_wide(samples[0, first + n]), splat_wide(samples[1, first + n])
        lower = _add_product(sample, _get(transform, 2 * n), lower)
        upper = _add_product(sample, _get(transform, 2 * n + 1), upper)
    return (dot(lower, lower), dot(upper, upper)), times(upper, (lower[0], -lower[1]))


@inline
def _transform_rows(rows: Floats) -> None:
    """A Fourier transform down each lane, which leaves its rows in bit-reversed order."""
    half = len(rows) // 2
    while half:
        turn, twiddle = backwards(0.5 / half), 1 + 0j
        for k in range(half):
            for row in range(k, len(rows), 2 * half):
                early, late = _get(rows, row), _get(rows, row + half)
                _put(rows, row, (early[0] + late[0], early[1] + late[1]))
                _put(rows, row + half, times((early[0] - late[0], early[1] - late[1]), _spread(twiddle)))
            twiddle *= turn
        half //= 2


@routine
def _strengths(lines: Floats, rate: int, weights: Floats, summary: Floats) -> float:
    """The log-likelihood ratio of a clock at this rate, for each centre. Returns the highest."""
    row, bit = 0, 1
    while bit < len(lines):
        row, bit = 2 * row + (rate & bit != 0), 2 * bit
    real = imag = _spread(0j)
    for pair in range(WIDE):
        low, high = _get(weights, pair)
        part, other = splat_wide(lines[row, pair]), splat_wide(lines[row, WIDE + pair])
        real, imag = (
            (fma(part, low, real[0]), fma(part, high, real[1])),
            (fma(other, low, imag[0]), fma(other, high, imag[1])),
        )
    strengths = dot((real[0], imag[0]), (real[0], imag[0])), dot((real[1], imag[1]), (real[1], imag[1]))
    _put(summary, STRENGTHS, strengths)
    return max(highest(strengths[0]), highest(strengths[1]))


@inline
def _whiten(powers: Floats, lines: Floats, summary: Floats) -> None:
    """Every bin counts alike, whatever its power, and no segment for more than twice the usual."""
    lower, upper = _get(summary, LEVELS)
    floor, one = splat_wide(f32(1e-4 / BINS) * total(lower + upper) + f32(1e-36)), splat_wide(f32(1))
    whitening = one / (lower + floor), one / (upper + floor)
    for pair in range(WIDE):
        both = float(summary[LEVELS, pair] + highest(floor)) * float(summary[LEVELS, WIDE + pair] + highest(floor))
        summary[WHITENING, pair] = min((both * len(powers)) ** -0.5, 1e37)
    for segment in range(len(powers)):
        loudness = max(total(dot(_get(powers, segment), whitening)) / f32(2 * BINS), f32(1))
        scale: Vector = load_wide(summary, WHITENING, 0) * splat_wide(f32(1) / loudness)
        real, imag = _get(lines, segment)
        _put(lines, segment, (real * scale, imag * scale))


@kernel
def search_clock(
    samples: Floats, first: int, transform: Floats, weights: Floats, powers: Floats, lines: Floats, summary: Floats
) -> tuple[float, float, int, float]:
    """Returns the highest strength, that at the nominal rate, and the centre and the excess rate that give it.

    `powers` has a row for each segment, and `lines` is zeros, at least twice as many and a power of two.
    """
    levels, share = _spread(0j), splat_wide(f32(1 / len(powers)))
    for segment in range(len(powers)):
        power, product = _edges(samples, first + 2 * HOP * segment, transform)
        _put(powers, segment, power)
        _put(lines, segment, product)
        levels = fma(power[0], share, levels[0]), fma(power[1], share, levels[1])
    _put(summary, LEVELS, levels)
    _whiten(powers, lines, summary)
    _transform_rows(lines)
    reach, best, strongest = int(CLOCK_REACH * HOP * len(lines)), 0, 0.0
    for rate in range(-reach, reach + 1):
        strength = _strengths(lines, rate, weights, summary)
        best, strongest = (rate, strength) if strength > strongest else (best, strongest)
    nominal = _strengths(lines, 0, weights, summary)
    before, after = (
        _strengths(lines, best - 1, weights, summary) ** 0.5,
        _strengths(lines, best + 1, weights, summary) ** 0.5,
    )
    between = (after - before) / (4 * _strengths(lines, best, weights, summary) ** 0.5 - 2 * (before + after) + 1e-9)
    centre = 0
    for candidate in range(BINS):
        centre = candidate if summary[STRENGTHS, candidate] > summary[STRENGTHS, centre] else centre
    return strongest, nominal, centre, (best + min(max(between, -1.0), 1.0)) / (len(lines) * HOP)


@kernel
def measure_clock(
    samples: Floats, first: int, transform: Floats, weights: Floats, segments: int, excess: float, summary: Floats
) -> tuple[complex, complex, float]:
    """After `search_clock`, with the weights of one centre: the line at this rate, the same from the
    segments half way between, and the power in a bin that the line leaves unexplained."""
    for odd in range(2):
        summed, count = _spread(0j), segments - odd
        for segment in range(count):
            half_hops = 2 * segment + odd
            _, product = _edges(samples, first + HOP * half_hops, transform)
            summed = _add_product(product, _spread(backwards(excess * HOP * (half_hops / 2 + 1)) / count), summed)
        _put(summary, CROSS + odd, summed)
    line = again = 0j
    noise = mass = 0.0
    for pair in range(WIDE):
        weight, lower, upper = float(weights[pair]), float(summary[LEVELS, pair]), float(summary[LEVELS, WIDE + pair])
        cross = complex(summary[CROSS, pair], summary[CROSS, WIDE + pair]) + 0j
        line += weight * summary[WHITENING, pair] * cross
        again += weight * summary[WHITENING, pair] * complex(summary[BETWEEN, pair], summary[BETWEEN, WIDE + pair])
        noise, mass = (
            noise + weight**4 * ((upper + lower) / 2 - hypot((upper - lower) / 2, abs(cross))),
            mass + weight**4,
        )
    return line, again, noise / mass
