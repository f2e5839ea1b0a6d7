"""Symbols against their constellation, eight at a time: decisions, soft decisions and likelihoods.

A symbol is taken to be a point plus Gaussian noise or, rarely, an outlier. Likelihoods are given as ratios to that of
a Gaussian with the same power, which is what anything looks like that the receiver has not understood.
"""

from math import log

from steadytap.arrays import Floats, Samples
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.pairs import Pair, dot, load_pair, splat_pair, store_pair, times
from steadytap.compiler.record import Record, Single
from steadytap.compiler.simd import LANES, Vector, f32, fma, if_below, larger, splat, store, total

# The share of symbols that are expected to be outliers. It also bounds what one symbol can say against a lock.
OUTLIERS = 0.02
#: The slopes of the demapper's detectors are tabled from this noise down, in steps of 3 dB.
LOUDEST_NOISE = 8.0
#: The soft decision, the nearest point, the expected squared error, and the likelihood ratio.
Verdict = tuple[Pair, Pair, Vector, Vector]


class Layout(Record):
    square: bool  # the points are every pair of `levels`, so that I and Q can be weighed apart
    # Noise below this is judged as this much. Lock is about right decisions, not about the last decibels.
    least_noise: Single


class Demapper(Bundle):
    layout: Layout
    points: Samples
    levels: Samples
    # Turns under which the points do not fit: first the worst, then those under which most of them do.
    rivals: Samples
    # `exp(j pi / 4)` at every other place for pi/4-DQPSK, else ones. Two rows, one vector and a lane long.
    alternation: Floats
    # [carrier or clock, noise in steps of 3 dB]: a detector's slope with soft decisions, over that with the truth.
    slopes: Floats


@inline
def exponential(x: Vector) -> Vector:
    """`exp(x)` to 1% from -6 to 6, and tiny but not denormal below -30: a series for `x / 64`, squared six times."""
    x = larger(x, splat(f32(-30))) * splat(f32(1 / 64))
    value = fma(x, fma(x, splat(f32(0.5)), splat(f32(1))), splat(f32(1)))
    for _ in range(6):
        value = value * value
    return value


@inline
def log_product(scratch: Floats, ratios: Vector) -> float:
    store(scratch, 0, 0, ratios)
    row = scratch[0]
    return log(((row[0] * row[1]) * (row[2] * row[3])) * ((row[4] * row[5]) * (row[6] * row[7])) + f32(1e-37))


@inline
def distance(symbol: Pair, point: Pair) -> Vector:
    """Squared."""
    miss = symbol[0] - point[0], symbol[1] - point[1]
    return dot(miss, miss)


@inline
def _between_two(points: Samples, symbol: Pair, sharpness: Vector) -> tuple[Pair, Pair, Vector, Vector, Vector]:
    """`_posterior` of two points, with one exponential."""
    first, second = splat_pair(points[0]), splat_pair(points[1])
    to_first, to_second = distance(symbol, first), distance(symbol, second)
    nearest = if_below(to_second, to_first, second[0], first[0]), if_below(to_second, to_first, second[1], first[1])
    other = if_below(to_second, to_first, first[0], second[0]), if_below(to_second, to_first, first[1], second[1])
    least, most = if_below(to_second, to_first, to_second, to_first), larger(to_first, to_second)
    weight = exponential((least - most) * sharpness)
    mass = splat(f32(1)) + weight
    share = splat(f32(1)) / mass
    mean = fma(weight, other[0], nearest[0]) * share, fma(weight, other[1], nearest[1]) * share
    return mean, nearest, fma(weight, most, least) * share, least, mass


@inline
def _posterior(points: Samples, symbol: Pair, sharpness: Vector) -> tuple[Pair, Pair, Vector, Vector, Vector]:
    if len(points) == 2:
        return _between_two(points, symbol, sharpness)
    nearest = splat_pair(points[0])
    least = distance(symbol, nearest)
    for i in range(1, len(points)):
        point = splat_pair(points[i])
        square = distance(symbol, point)
        nearest = if_below(square, least, point[0], nearest[0]), if_below(square, least, point[1], nearest[1])
        least = if_below(square, least, square, least)
    mass = real = imag = error = splat(f32(0))
    for i in range(len(points)):
        point = splat_pair(points[i])
        square = distance(symbol, point)
        weight = exponential((least - square) * sharpness)
        mass, error = mass + weight, fma(weight, square, error)
        real, imag = fma(weight, point[0], real), fma(weight, point[1], imag)
    share = splat(f32(1)) / mass
    return (real * share, imag * share), nearest, error * share, least, mass


@inline
def likelihood(symbol: Pair, square: Vector, noise: float) -> Vector:
    """Of a symbol at this squared distance from the one point that it may be."""
    exponent = dot(symbol, symbol) * splat(f32(1) / (f32(1) + noise)) - square * splat(f32(1) / noise)
    return exponential(-larger(-exponent, splat(f32(-6)))) * splat((f32(1) + noise) / noise)


@inline
def or_outlier(ratio: Vector) -> Vector:
    return fma(ratio, splat(f32(1 - OUTLIERS)), splat(f32(OUTLIERS)))


@inline
def posterior(demapper: Demapper, symbol: Pair, precision: Vector) -> tuple[Pair, Pair, Vector, Vector, Vector]:
    """The mean, the nearest point, the expected squared error, the least one, and the likelihood over the nearest's."""
    if not demapper.layout.square:
        return _posterior(demapper.points, symbol, precision)
    zero = splat(f32(0))
    i = _posterior(demapper.levels, (symbol[0], zero), precision)
    q = _posterior(demapper.levels, (symbol[1], zero), precision)
    return (i[0][0], q[0][0]), (i[1][0], q[1][0]), i[2] + q[2], i[3] + q[3], i[4] * q[4]


@routine
def demap(demapper: Demapper, symbol: Pair, noise: float) -> Verdict:
    soft, nearest, error, least, mass = posterior(demapper, symbol, splat(f32(1) / noise))
    return soft, nearest, error, likelihood(symbol, least, noise) * mass * splat(f32(1 / len(demapper.points)))


@inline
def over_rival(demapper: Demapper, symbol: Pair, noise: float, fit: Vector, rival: int) -> Vector:
    """The likelihood over its mean with that of the turned symbol.

    On anything without a preferred phase, such as noise or a constellation that spins, its logarithm has a negative
    mean. A small decision error alone would not tell those from a lock.
    """
    turned = or_outlier(demap(demapper, times(symbol, splat_pair(demapper.rivals[rival])), noise)[3])
    return (fit + fit) / (fit + turned)


@inline
def unalternated(demapper: Demapper, symbol: Pair, odd: bool) -> Pair:
    real, imag = load_pair(demapper.alternation, 0, int(odd))
    return times(symbol, (real, -imag))


@inline
def alternated(demapper: Demapper, symbol: Pair, odd: bool) -> Pair:
    return times(symbol, load_pair(demapper.alternation, 0, int(odd)))


@kernel
def weigh_symbols(
    demapper: Demapper, symbols: Samples, noise: float, decisions: Samples, trusts: Floats, scratch: Floats
) -> tuple[float, float, float, float, float]:
    """Give soft decisions, and the trust in them, for whole vectors of symbols of which the first is even.

    Returns the evidence for the points over their strongest rival, then sums without the outliers: of the symbols, of
    `|y|^2`, of `Re(y conj(s))` and of `|y - s|^2`. `scratch` is four rows of zeros.
    """
    judged, evidence = max(f32(noise), demapper.layout.least_noise), scratch[3]
    count = energy = match = error = splat(f32(0))
    for k in range(0, len(symbols), LANES):
        for lane in range(LANES):
            scratch[0, lane], scratch[1, lane] = symbols[k + lane].real, symbols[k + lane].imag
        symbol = unalternated(demapper, load_pair(scratch, 0, 0), False)
        soft, _, square, ratio = demap(demapper, symbol, judged)
        fit = or_outlier(ratio)
        trust = ratio * splat(f32(1 - OUTLIERS)) / fit
        for rival in range(len(demapper.rivals)):
            evidence[rival] += log_product(scratch, over_rival(demapper, symbol, judged, fit, rival))
        store_pair(scratch, 0, 0, alternated(demapper, soft, False))
        store(scratch, 2, 0, trust)
        for lane in range(LANES):
            decisions[k + lane], trusts[k + lane] = complex(scratch[0, lane], scratch[1, lane]), scratch[2, lane]
        count, energy = count + trust, fma(trust, dot(symbol, symbol), energy)
        match, error = fma(trust, dot(symbol, soft), match), fma(trust, square, error)
    least = evidence[0]
    for rival in range(1, len(demapper.rivals)):
        # These differ in about one point in four, and no search has favoured the points over them.
        least = min(least, 4 * evidence[rival])
    return least, total(count), total(energy), total(match), total(error)
