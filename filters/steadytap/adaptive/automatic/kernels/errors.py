"""A period's errors, their level, and the weight that each one gets."""

from math import inf

from steadytap.adaptive.automatic.kernels.products import window_end
from steadytap.adaptive.automatic.kernels.state import (
    COUNTS,
    ERROR,
    PREDICTION,
    ROTATION,
    SCORE,
    SQUARE,
    WEIGHT,
    Learner,
)
from steadytap.adaptive.kernels.loop import WILD
from steadytap.adaptive.kernels.state import NO_WIDTH, PERIOD, SEGMENT
from steadytap.adaptive.kernels.width import WIDTH_OVER_SPREAD, weigh, widens
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp, exp2
from steadytap.compiler.simd import (
    WIDE,
    Vector,
    deinterleave,
    f32,
    float_bits,
    fma,
    highest,
    if_below,
    larger,
    load_wide,
    root,
    splat_wide,
    store,
    total,
)
from steadytap.output import REJECTED_WIDTHS

# `float_bits(v) / _BITS_PER_OCTAVE - _BITS_OF_ONE` is log2(v), on average.
_BITS_PER_OCTAVE, _BITS_OF_ONE = 2.0**23, 126.943
# For complex and for real Gaussian errors: log2 of their power less the mean of log2 |e|^2, and that log's deviation.
_COMPLEX_LOG, _REAL_LOG = (0.833, 1.85), (1.833, 3.2)
# A period's level this many deviations from the noise so far replaces it at once. Lesser ones move it this slowly.
_SUDDEN, _NOISE_SAMPLES = 4.5, 320
# An error of more than this many times the noise power is no sample of that noise.
_OUTLIER = 16.0
_LEAST_NOISE = 1e-36


@routine
def find_errors(learner: Learner, first: int, tally: bool) -> int:
    """Compare the period's references with the held weights' predictions, and follow the level of the errors.

    With `tally`, these are also the errors that the filter gave out. Returns how many references there were.
    """
    core, period, pace, at = learner.core, learner.period, learner.pace, 2 * (first % SEGMENT)
    zero, one, wild = splat_wide(f32(0)), splat_wide(f32(1)), splat_wide(f32(WILD**2))
    # Exact zeros have no logarithm.
    least = splat_wide(f32(max(1e-4 * pace.noise, 1e-14 * core.state.reference_power, _LEAST_NOISE)))
    known = logs = imaginary = energy = reference = sum_real = sum_imag = zero
    for k in range(0, PERIOD, WIDE):
        parts = core.target_parts
        d_real, d_imag = deinterleave(load_wide(parts, 0, at + 2 * k), load_wide(parts, 0, at + 2 * k + WIDE))
        d_power = fma(d_real, d_real, d_imag * d_imag)
        d_real, d_imag = d_real - splat_wide(f32(learner.offset.real)), d_imag - splat_wide(f32(learner.offset.imag))
        cosine, sine = load_wide(period, ROTATION, k), load_wide(period, ROTATION + 1, k)
        y_real, y_imag = load_wide(period, PREDICTION, k), load_wide(period, PREDICTION + 1, k)
        real, imag = fma(d_real, cosine, d_imag * sine) - y_real, fma(d_imag, cosine, -(d_real * sine)) - y_imag
        square = fma(real, real, imag * imag)
        real, imag = if_below(square, wild, real, zero), if_below(square, wild, imag, zero)
        store(period, PREDICTION, k, if_below(square, wild, y_real, zero))
        store(period, PREDICTION + 1, k, if_below(square, wild, y_imag, zero))
        store(period, ERROR, k, real)
        store(period, ERROR + 1, k, imag)
        store(period, SQUARE, k, if_below(square, wild, square, splat_wide(f32(inf))))
        known = known + if_below(square, wild, one, zero)
        logs = logs + if_below(square, wild, float_bits(larger(square, least)), zero)
        imaginary = larger(imaginary, larger(imag, -imag))
        energy, reference = (
            energy + if_below(square, wild, square, zero),
            reference + if_below(square, wild, d_power, zero),
        )
        sum_real, sum_imag = sum_real + real, sum_imag + imag
    count, main = int(total(known)), core.main
    if tally:
        for k in range(0, PERIOD, WIDE):
            store(core.squares, 0, k, load_wide(period, SQUARE, k))
        main.count, main.imaginary = count, highest(imaginary)
        main.error_energy, main.reference_energy = total(energy), total(reference)
        main.error_real, main.error_imag = total(sum_real), total(sum_imag)
        main.feature_energy = _feature_power(learner, first) * f32(count)
    if count > 0:
        _follow_noise(
            learner, total(logs) * (1 / _BITS_PER_OCTAVE) / count - _BITS_OF_ONE, count, highest(imaginary) > 0
        )
    return count


@inline
def _feature_power(learner: Learner, first: int) -> float:
    """The mean of |phi|^2, judged from the period's newest frames."""
    core, energy = learner.core, splat_wide(f32(0))
    frame, start = core.settings.frame, window_end(core, first) - core.settings.frame
    for k in range(start, start + PERIOD * frame, WIDE):
        real, imag = load_wide(core.line, 0, k), load_wide(core.line, 1, k)
        energy = fma(real, real, fma(imag, imag, energy))
    return total(energy) * f32(core.settings.weights / (PERIOD * frame))


@inline
def _follow_noise(learner: Learner, mean_log: float, count: int, is_complex: bool) -> None:
    """The level comes from the errors' geometric mean, which impulses hardly move and which needs no first guess."""
    pace = learner.pace
    bias, deviation = _COMPLEX_LOG if is_complex else _REAL_LOG
    change = mean_log + bias - pace.log_noise
    sudden = pace.noise == 0 or change * change * count > (_SUDDEN * deviation) ** 2
    pace.log_noise = clamp(pace.log_noise + (change if sudden else change * count / _NOISE_SAMPLES), -120.0, 120.0)
    pace.noise = exp2(f32(pace.log_noise))


@inline
def _gaussian(exponent: Vector) -> Vector:
    """`exp(-t)` as `(1 - t / 256)^256`."""
    weight = larger(fma(exponent, splat_wide(f32(-1 / 256)), splat_wide(f32(1))), splat_wide(f32(0.875)))
    for _ in range(8):
        weight = weight * weight
    return weight


@routine
def weigh_errors(learner: Learner, own_width: bool) -> bool:
    """Give each error its correntropy weight: with the filter's kernel width, or with one from these errors' level.

    An error beyond the kernel counts as noise of its own size, `g = noise / (noise + |e|^2)`. That is next to nothing
    for an impulse. But it lets the fit learn from rare inputs that nothing else tells it about, such as a signal's
    peaks or the edges between its symbols. Returns whether there was such an error, or a missing one.
    """
    period, main, rule = learner.period, learner.core.main, learner.core.settings.width_rule
    noise, one, zero = splat_wide(f32(learner.pace.noise)), splat_wide(f32(1)), splat_wide(f32(0))
    sharpness = f32(0.5 / (WIDTH_OVER_SPREAD**2 * learner.pace.noise)) if own_width else main.sharpness
    by_rule = widens(rule) and not own_width
    if by_rule:
        for i in range(PERIOD):
            period[WEIGHT, i] = weigh(rule, main, period[SQUARE, i])[0] if period[SQUARE, i] < inf else 0
    limit = splat_wide(f32(inf if rule == NO_WIDTH else _OUTLIER * learner.pace.noise))
    ordinary = slopes = rejected = zero
    # A complex error rises in one of its two directions only.
    falling = splat_wide(f32(0 if rule == NO_WIDTH else 1 if main.imaginary > 0 else 2))
    for k in range(0, PERIOD, WIDE):
        square = load_wide(period, SQUARE, k)
        known, exponent = if_below(square, splat_wide(f32(inf)), one, zero), square * splat_wide(sharpness)
        kernel = load_wide(period, WEIGHT, k) if by_rule else one if rule == NO_WIDTH else _gaussian(exponent)
        tail = noise / (noise + square)
        # Where some inputs are rare, their errors start large, and would take too long to be believed.
        tail = tail if learner.sums.is_well_conditioned else root(tail)
        weight = known * larger(kernel, tail)
        store(period, WEIGHT, k, weight)
        store(period, COUNTS, k, if_below(square, limit, one, weight))
        store(period, SCORE, k, weight * load_wide(period, ERROR, k))
        store(period, SCORE + 1, k, weight * load_wide(period, ERROR + 1, k))
        # The weighted error g e rises with e more slowly than g says, since g falls.
        slope = weight * (one - falling * if_below(tail, kernel, exponent, one - weight))
        ordinary, slopes = ordinary + if_below(square, limit, one, zero), slopes + if_below(square, limit, slope, zero)
        rejected = rejected + if_below(splat_wide(f32(REJECTED_WIDTHS**2 / 2)), exponent, known, zero)
    if not (own_width or by_rule or rule == NO_WIDTH):
        main.rejected += int(total(rejected))
    if total(ordinary) > 0:
        learner.pace.slope += (max(total(slopes) / total(ordinary), 0.3) - learner.pace.slope) / 4
    return total(ordinary) < PERIOD
