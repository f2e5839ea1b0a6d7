"""Weighted least squares on all that the filter remembers, solved now and then.

    J = sum c conj(phi) phi^T,   G = sum c e conj(phi),   h += J^-1 G

`e` is the error of the weights of the last solution, so G holds only the samples since. Summing J directly would take
weights^2 a sample. But the features shift along a delay line, so each entry of J equals the one a tap earlier, except
where the samples' weight `c` changes. The `displacement` holds the first tap's rows of J, and below them those
differences. `c` is held constant for as long as that does no harm.
"""

from math import inf, sqrt

from steadytap.adaptive.automatic.kernels.products import correlate, window_end
from steadytap.adaptive.automatic.kernels.state import COUNTS, SCORE, SQUARE, WEIGHT, Learner
from steadytap.adaptive.kernels.state import PERIOD, Core
from steadytap.arrays import Doubles
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.simd import (
    LANES,
    WIDE,
    doubled,
    f32,
    f64,
    fma,
    if_below,
    load,
    load_wide,
    splat_wide,
    store,
    total,
)

# The sums are float32 before they enter J, so its diagonal is raised by more than their rounding.
_LOADING, _SINGLE_PERIODS, _ATTEMPTS = 1e-6, 32, 4
# Rows of `solution`, after its own two and the mask.
_PULL = 3
# A batch fit has settled the weak directions, which matter at an amplifier's rare peaks. They move only slowly.
_MODEL_LOADING = 1e-3
# That holds back part of each solution, of which this share is carried over to the next. All of it could run away.
_CARRIED = 0.85
# Before any sample, a weight is expected to have this many times the power with which one feature alone would explain
# `d`. That keeps weights small in directions that the input does not excite, and is soon outweighed in all others.
_PRIOR = 10.0
# Samples count as much as the ones before them while their noise is within this factor.
_SAME_NOISE = 1.6
# An outlier with less weight than this may come from a wild input, and is never taken for an ordinary sample.
_LEAST_LONE = 1e-8
# No direction is rare while each pivot is above the mean of the diagonal over this.
_WELL_CONDITIONED = 30.0


@routine
def change_weight(learner: Learner, end: int, weight: float) -> None:
    """Let the samples after the one whose features end at `line[end]` count `weight`."""
    core, sums, matrix = learner.core, learner.sums, learner.displacement
    size, change = core.settings.weights, sums.last - weight
    sums.last, start = weight, end - size
    if change == 0:
        return
    for row in range(core.settings.frame, size):
        real, imag = splat_wide(change * core.line[0, start + row]), splat_wide(change * core.line[1, start + row])
        for k in range(row - row % LANES, size, LANES):
            u_real, u_imag = doubled(load(core.line, 0, start + k)), doubled(load(core.line, 1, start + k))
            store(matrix, row, k, fma(real, u_real, fma(imag, u_imag, load_wide(matrix, row, k))))
            store(matrix, size + row, k, fma(real, u_imag, fma(-imag, u_real, load_wide(matrix, size + row, k))))


@routine
def _bank_products(learner: Learner) -> None:
    """Move the float32 sums into G and into the first rows of J."""
    products, size, unit = learner.products, learner.core.settings.weights, learner.sums.unit
    for part in range(2):
        for k in range(size):
            learner.gradient[part, k] += unit * products[part, k]
        for row in range(learner.core.settings.frame):
            for k in range(size):
                learner.displacement[part * size + row, k] += (1 - 2 * part) * unit * products[2 + 2 * row + part, k]
    products[:] = 0


@inline
def _even_out_counts(learner: Learner) -> None:
    """Each change of weight costs weights^2, so a run of outliers gets one weight, and a lone one gets none of its own.

    That overstates what a lone outlier tells, so it is done only while no direction of the features is rare.
    """
    period, start, outliers = learner.period, 0, 0
    for i in range(PERIOD):
        outliers += period[COUNTS, i] < 1
    while start < PERIOD:
        stop, least = start, f32(inf)
        while stop < PERIOD and 0 < period[COUNTS, stop] < 1:
            stop, least = stop + 1, min(least, period[COUNTS, stop])
        if stop > start and outliers == 1 and learner.sums.is_well_conditioned and least > _LEAST_LONE:
            period[COUNTS, start] = 1
        elif stop > start:
            for i in range(start, stop):
                period[COUNTS, i] = least
                for part in range(2):
                    period[SCORE + part, i] *= least * learner.pace.slope / period[WEIGHT, i]
        start = max(stop, start + 1)


@routine
def gather(learner: Learner, first: int, uneven: bool) -> None:
    """Add the period that begins with output `first`. `uneven` says that it has outliers or missing references."""
    core, period, sums, pace = learner.core, learner.period, learner.sums, learner.pace
    frame, end, unit = core.settings.frame, window_end(core, first), pace.slope / pace.noise
    if not sums.unit / _SAME_NOISE < unit < sums.unit * _SAME_NOISE:
        _bank_products(learner)
        sums.unit = unit
    elif first % (_SINGLE_PERIODS * PERIOD) == 0:
        _bank_products(learner)
    if uneven:
        _even_out_counts(learner)
    for i in range(PERIOD if uneven else 1):
        if sums.unit * period[COUNTS, i] != sums.last:
            change_weight(learner, end + (i - 1) * frame, sums.unit * period[COUNTS, i])
    start, energy = end - core.settings.weights, splat_wide(f32(0))
    for k in range(0, PERIOD, WIDE):
        square = load_wide(period, SQUARE, k)
        energy = energy + if_below(
            square, splat_wide(f32(inf)), load_wide(period, COUNTS, k) * square, splat_wide(f32(0))
        )
    sums.error_energy = min(sums.error_energy + sums.unit * total(energy) / pace.slope**2, 1e300)
    for part in range(2):
        for k in range(0, PERIOD, WIDE):
            store(period, SCORE + part, k, load_wide(period, SCORE + part, k) * splat_wide(f32(1 / pace.slope)))
            if frame == 1:
                store(period, SCORE + 2 + part, k, load_wide(period, COUNTS, k) * load_wide(core.line, part, start + k))
        for row in range(frame if frame > 1 else 0):
            for i in range(PERIOD):
                period[SCORE + 2 + 2 * row + part, i] = period[COUNTS, i] * core.line[part, start + i * frame + row]
    correlate(core, first, period[SCORE:], learner.products)


@routine
def forget(learner: Learner, kept: float) -> None:
    """Keep this share of the information. Only just after a solution, when no sum is under way."""
    matrix = learner.displacement
    for row in range(matrix.shape[0]):
        for k in range(0, matrix.shape[1], LANES):
            store(matrix, row, k, load_wide(matrix, row, k) * splat_wide(f64(kept)))
    for part in range(2):
        for k in range(learner.gradient.shape[1]):
            learner.gradient[part, k] *= min(kept, 1.0)
    learner.pace.information *= kept


@routine
def drop_sums(learner: Learner) -> None:
    """Keep how much is known, but take the directions in which it lies from the samples to come."""
    sums = learner.sums
    learner.displacement[:] = 0
    learner.gradient[:] = 0
    learner.products[:] = 0
    sums.elapsed = sums.count = 0
    sums.last = sums.error_energy = 0.0
    sums.shapeless = True


@routine
def _restore_covariance(learner: Learner, matrix: Doubles) -> float:
    """Write the upper triangle of J, and zeros beside it. Returns the mean of its diagonal."""
    size, frame, trace = learner.core.settings.weights, learner.core.settings.frame, 0.0
    matrix[:] = 0
    for row in range(size):
        for at in (row, size + row):
            target, source = matrix[at, row:size], learner.displacement[at, row:size]
            earlier, share = (matrix[at - frame, row - frame :], 1.0) if row >= frame else (source, 0.0)
            for k in range(len(target)):
                target[k] = fma(share, earlier[k], source[k])
        trace += matrix[row, row]
    return trace / size


@inline
def prior_variance(core: Core) -> float:
    """Of a weight of the first channel. Nonlinear features are laid out so that this channel has about unit power."""
    settings, state = core.settings, core.state
    level = state.feature_power / settings.weights if settings.scale_free else 1 / settings.frame
    return _PRIOR * (state.reference_power + 1e-60) / (level + 1e-60)


@inline
def _load_diagonal(learner: Learner, matrix: Doubles, caution: float) -> None:
    """Also writes G, with the prior's pull on the weights, where `_solve_in_place` takes it from."""
    core, size, frame = learner.core, learner.core.settings.weights, learner.core.settings.frame
    from_model = learner.pace.from_model and core.settings.channels > 2
    first = 0.0
    for channel in range(frame):
        largest = 0.0
        for row in range(channel, size, frame):
            largest = max(largest, matrix[row, row])
        first = largest if channel == 0 else first
        # A channel's weights are expected to be the smaller, the stronger it is.
        strength = 1.0 if core.settings.scale_free or not first > 0 else max(largest / first, _LOADING)
        ridge = 0.0 if from_model else strength / prior_variance(core)
        loading = caution * (_MODEL_LOADING if from_model else _LOADING) * largest
        learner.loading[channel] = 0.0 if from_model or caution > 1 else loading
        for row in range(channel, size, frame):
            matrix[row, row] = max(matrix[row, row], 0.0) + loading + ridge
            for part in range(2):
                learner.solution[_PULL + part, row] = learner.gradient[part, row] - ridge * learner.held[part, row]
            learner.sums.prior_energy += ridge * (float(learner.held[0, row]) ** 2 + float(learner.held[1, row]) ** 2)


@inline
def _solve_safely(learner: Learner) -> None:
    """No solution can explain more than the errors that there were. One that claims to comes from rounding in J."""
    core, sums, solution, caution = learner.core, learner.sums, learner.solution, 1.0
    for _ in range(_ATTEMPTS):
        sums.prior_energy = 0.0
        _load_diagonal(learner, core.inverse, caution)
        complete = _solve_in_place(core.inverse, solution[_PULL:], solution)
        explained = 0.0
        for k in range(core.settings.weights):
            explained += solution[_PULL, k] ** 2 + solution[_PULL + 1, k] ** 2
        if complete and explained <= 4 * (sums.error_energy + sums.prior_energy):
            return
        caution *= 30
        _restore_covariance(learner, core.inverse)
    solution[:2] = 0


@routine
def _solve_in_place(matrix: Doubles, vector: Doubles, solution: Doubles) -> bool:
    """Cholesky: J = U^H U overwrites J, with the reciprocals of its diagonal, and U^-H G overwrites G.

    Returns false if J is not positive.
    """
    size = matrix.shape[0] // 2
    for row in range(size):
        first, whole = row - row % LANES, matrix[row, row]
        for k in range(first, size, LANES):
            real, imag = load_wide(matrix, row, k), load_wide(matrix, size + row, k)
            real_cross = imag_cross = splat_wide(0.0)
            for above in range(row):
                a_real, a_imag = splat_wide(matrix[above, row]), splat_wide(matrix[size + above, row])
                u_real, u_imag = load_wide(matrix, above, k), load_wide(matrix, size + above, k)
                real, real_cross = fma(-a_real, u_real, real), fma(a_imag, u_imag, real_cross)
                imag, imag_cross = fma(-a_real, u_imag, imag), fma(a_imag, u_real, imag_cross)
            store(matrix, row, k, real - real_cross)
            store(matrix, size + row, k, imag + imag_cross)
        if whole > 0 and not matrix[row, row] > 0.25 * _LOADING * whole:
            return False
        reciprocal = 1 / sqrt(matrix[row, row]) if whole > 0 else 0.0
        z_real, z_imag = vector[0, row] * reciprocal, vector[1, row] * reciprocal
        for k in range(first, size, LANES):
            u_real, u_imag = (
                load_wide(matrix, row, k) * splat_wide(reciprocal),
                load_wide(matrix, size + row, k) * splat_wide(reciprocal),
            )
            if k == first:
                above_diagonal = load_wide(solution, 2, LANES - 1 - row % LANES)
                u_real, u_imag = u_real * above_diagonal, u_imag * above_diagonal
            store(matrix, row, k, u_real)
            store(matrix, size + row, k, u_imag)
            store(vector, 0, k, load_wide(vector, 0, k) - fma(u_real, splat_wide(z_real), u_imag * splat_wide(z_imag)))
            store(
                vector, 1, k, load_wide(vector, 1, k) - fma(u_real, splat_wide(z_imag), -(u_imag * splat_wide(z_real)))
            )
        matrix[row, row], vector[0, row], vector[1, row] = reciprocal, z_real, z_imag
    solution[:2] = 0
    for row in range(size - 1, -1, -1):
        real = imag = splat_wide(0.0)
        for k in range(row - row % LANES, size, LANES):
            u_real, u_imag = load_wide(matrix, row, k), load_wide(matrix, size + row, k)
            x_real, x_imag = load_wide(solution, 0, k), load_wide(solution, 1, k)
            real, imag = fma(u_real, x_real, fma(-u_imag, x_imag, real)), fma(u_real, x_imag, fma(u_imag, x_real, imag))
        solution[0, row] = (vector[0, row] - total(real)) * matrix[row, row]
        solution[1, row] = (vector[1, row] - total(imag)) * matrix[row, row]
    return True


@routine
def solve(learner: Learner) -> None:
    """Move the held weights to the best fit of all that is remembered, and forget what the drift has outdated."""
    core, sums, pace, size = learner.core, learner.sums, learner.pace, learner.core.settings.weights
    change_weight(learner, window_end(core, core.state.outputs - 1), 0.0)
    _bank_products(learner)
    information = _restore_covariance(learner, core.inverse)
    if sums.shapeless and information > 0:
        forget(learner, 1 + pace.information / information)
        sums.shapeless = False
        information = _restore_covariance(learner, core.inverse)
    _solve_safely(learner)
    # What is carried over still stands for errors.
    sums.error_energy *= _CARRIED
    for part in range(2):
        for k in range(size):
            learner.held[part, k] += learner.solution[part, k]
            learner.moved[part, k] += learner.solution[part, k]
            learner.gradient[part, k] = _CARRIED * learner.loading[k % core.settings.frame] * learner.solution[part, k]
    sums.is_well_conditioned = True
    for row in range(size):
        sums.is_well_conditioned &= 0 < core.inverse[row, row] ** 2 * information < _WELL_CONDITIONED
    if information > 0:
        pace.information = information
        if pace.drift > 0:
            forget(learner, 1 / (1 + pace.drift * sums.elapsed * information))
    sums.elapsed = sums.count = 0
