"""Learning a long response: a Kalman filter for each bin of each partition.

With X the inputs' spectra, A their power without leakage, E the spectrum of the block's weighted errors, S its recent
power, and P the weights' variances:

    D = sum P |X|^2 + 4 S,    H += 1.5 P conj(X) E / D,    P *= 1 - P A / 2 D,    P += drift

Each bin sets its own step, so the input's spectrum does not matter, and a wanted signal slows the bins that it is in.
"""

from math import atan2, exp, pi

from steadytap.adaptive.automatic.kernels.evidence import add_product, conclude
from steadytap.adaptive.automatic.kernels.fft import forward
from steadytap.adaptive.automatic.kernels.loops import allow_clock, follow_clock
from steadytap.adaptive.automatic.kernels.partitions import (
    apply_spectra,
    constrain,
    head_size,
    input_index,
    note_features,
    predict_tail,
    spectrum,
    transform_block,
)
from steadytap.adaptive.automatic.kernels.state import PREDICTION, SCORE, Learner
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import WIDE, f32, fma, if_below, larger, load_wide, splat_wide, store, total

# Rows of `work`, after the two that the partitions use.
_ERROR, _DENOMINATOR, _POWER, _SLOPE = 2, 4, 5, 6
# The bins of neighbouring partitions are not independent, as the equations take them to be. These factors make up for
# it on speech in real rooms, and cost white input nothing. With 1 and 2 they would be the plain Kalman filter's.
_GAIN, _NOISE_WEIGHT = 1.5, 4.0
# A block's errors leak into all bins, so D is raised by this share of its mean.
_FLOOR = 0.3
_ERROR_SMOOTHING = 0.3
# Beside the first, this many partitions are cut to their length after each block.
_CONSTRAINED = 2
# At first, a response is expected to fall by this many nepers of power along its length.
_DECAY = 4.0
# The drift, as a share of the weights' power that they gain in variance with each sample.
FIRST_DRIFT, _LEAST_DRIFT = 2e-6, 1e-14
# Within one length of the response, the drift is at most this many times the share of the reference that is left.
_FASTEST, _UNCANCELLED = 2.0, 0.05
# Input this far below its mean is a pause, in which the weights are taken to stand still.
_PAUSE = 0.01
# Most of the drift goes to the bins in proportion to their power, and this share to all alike.
_EVEN_DRIFT = 0.1
# Cutting a partition to its length spreads about this share of each move over all bins. That matters to those whose
# variance is below this share of the mean: the bins inside the band of a signal that does not fill it.
_SPREAD, _CERTAIN = 0.1, 0.3
# The log of the drift moves this far for each standard deviation of evidence.
_DRIFT_STEP = 0.3
_HARMFUL = 1.3
# In radians a window: a turn that changes less than the first is steady, and one below the second needs no loop.
_STEADY_TURN, _LEAST_TURN = 0.05, 0.01
_STEADY_MEMORY = 4096.0
_SHORTEST_WINDOW = 16


@inline
def _level_of(learner: Learner, channel: int) -> float:
    """A channel's power. The weak features of a nonlinear map are weak because they should matter little."""
    settings, levels = learner.core.settings, learner.partitions.levels
    return float(
        max(
            levels[channel], (1e-6 if settings.scale_free else 1e-2) * learner.pace.mean_power / settings.weights, 1e-30
        )
    )


@routine
def _expect_error(learner: Learner, power: float, at_least: bool) -> None:
    """Set the variances to those of weights that cause errors of this power."""
    parts, frame, count = learner.partitions, learner.core.settings.frame, learner.partitions.layout.count
    shares = frame * (1 - exp(-_DECAY)) / (1 - exp(-_DECAY / count))
    for row in range(count * frame):
        level = _level_of(learner, row % frame)
        variance = splat_wide(f32(clamp(power * exp(-_DECAY * (row // frame) / count) / (shares * level), 1e-36, 1e36)))
        for k in range(0, parts.variances.shape[1], WIDE):
            store(
                parts.variances, row, k, larger(load_wide(parts.variances, row, k), variance) if at_least else variance
            )


@inline
def _follow_levels(learner: Learner) -> float:
    """Returns the power of the block's features."""
    parts, block, power = learner.partitions, learner.partitions.layout.block, 0.0
    share = 1 / min(parts.progress.blocks + 1, 4 * parts.layout.count)
    for channel in range(learner.core.settings.frame):
        real = imag = splat_wide(f32(0))
        for k in range(block, 2 * block, WIDE):
            u_real, u_imag = load_wide(parts.recent, 2 * channel, k), load_wide(parts.recent, 2 * channel + 1, k)
            real, imag = fma(u_real, u_real, real), fma(u_imag, u_imag, imag)
        parts.progress.is_complex |= total(imag) > 0
        level = (float(total(real)) + total(imag)) / block
        parts.levels[channel] += share * (level - parts.levels[channel])
        power += level
    return power


@inline
def _weigh_bins(learner: Learner, newest: int) -> float:
    """Find D, and leave E / D in place of E. Returns the variances' share of D, where the input is."""
    parts, work, frame, bins = (
        learner.partitions,
        learner.partitions.work,
        learner.core.settings.frame,
        learner.partitions.work.shape[1],
    )
    forward(parts.transform, parts.scores, work[_ERROR : _ERROR + 2])
    quarter = splat_wide(f32(0.25 * parts.layout.block / parts.progress.known))
    for k in range(0, bins, WIDE):
        real, imag = load_wide(work, _ERROR, k), load_wide(work, _ERROR + 1, k)
        store(work, _POWER, k, quarter * fma(real, real, imag * imag))
    share = f32(_ERROR_SMOOTHING if parts.progress.blocks > 1 else 1)
    for k in range(bins):
        power = f32(2) * work[_POWER, k] + work[_POWER, parts.neighbours[0, k]] + work[_POWER, parts.neighbours[1, k]]
        parts.error_power[0, k] += share * (power - parts.error_power[0, k])
    work[_DENOMINATOR] = 0
    for row in range(parts.layout.count * frame):
        x = spectrum(parts.inputs, input_index(learner, newest, row // frame) + row % frame)
        for k in range(0, bins, WIDE):
            real, imag = load_wide(x, 0, k), load_wide(x, 1, k)
            store(
                work,
                _DENOMINATOR,
                k,
                fma(load_wide(parts.variances, row, k), fma(real, real, imag * imag), load_wide(work, _DENOMINATOR, k)),
            )
    doubts = wholes = heard = splat_wide(f32(0))
    for k in range(0, bins, WIDE):
        doubt = load_wide(work, _DENOMINATOR, k)
        whole = fma(splat_wide(f32(_NOISE_WEIGHT)), load_wide(parts.error_power, 0, k), doubt + splat_wide(f32(1e-36)))
        store(work, _DENOMINATOR, k, whole)
        power = load_wide(parts.excitation, input_index(learner, newest, 0), k)
        doubts, wholes, heard = fma(power, doubt / whole, doubts), wholes + whole, heard + power
    floor = splat_wide(total(wholes) * f32(_FLOOR / bins))
    for k in range(0, bins, WIDE):
        reciprocal = splat_wide(f32(1)) / (load_wide(work, _DENOMINATOR, k) + floor)
        store(work, _DENOMINATOR, k, reciprocal)
        store(work, _ERROR, k, load_wide(work, _ERROR, k) * reciprocal)
        store(work, _ERROR + 1, k, load_wide(work, _ERROR + 1, k) * reciprocal)
    return float(total(doubts)) / total(heard) if total(heard) > 0 else 0.0


@inline
def _try_probe(learner: Learner, newest: int) -> None:
    parts, work = learner.partitions, learner.partitions.work
    apply_spectra(learner, parts.probe, newest, 0, work[:2])
    product = energy = splat_wide(f32(0))
    for k in range(0, work.shape[1], WIDE):
        real, imag = load_wide(work, 0, k), load_wide(work, 1, k)
        product = fma(real, load_wide(work, _ERROR, k), fma(imag, load_wide(work, _ERROR + 1, k), product))
        energy = fma(fma(real, real, imag * imag), load_wide(work, _DENOMINATOR, k), energy)
    # Scaled so that a probe which explains the errors whole has a share of 1.
    add_product(learner.evidence, 2.0 * total(product), 0.5 * total(energy), parts.layout.block, 1)


@inline
def _compare_with_delay(learner: Learner) -> None:
    """The clock loop's error, with each bin counting by its own noise. In speech, a few bins would otherwise decide."""
    parts, work = learner.partitions, learner.partitions.work
    block, half = parts.layout.block, f32(0.5)
    for part in range(2):
        work[part] = 0
        before, after, slope = (
            parts.predictions[part, block:],
            parts.predictions[part, block + 2 :],
            work[part, block + 1 :],
        )
        for k in range(len(after)):
            slope[k] = half * (before[k] - after[k])
    forward(parts.transform, work[:2], work[_SLOPE : _SLOPE + 2])
    forward(parts.transform, parts.predictions, work[:2])
    delayed = energy = turned = turn_energy = overlap = splat_wide(f32(0))
    for k in range(0, work.shape[1], WIDE):
        y_real, y_imag = load_wide(work, 0, k), load_wide(work, 1, k)
        s_real, s_imag = load_wide(work, _SLOPE, k), load_wide(work, _SLOPE + 1, k)
        e_real, e_imag, weight = (
            load_wide(work, _ERROR, k),
            load_wide(work, _ERROR + 1, k),
            load_wide(work, _DENOMINATOR, k),
        )
        delayed, turned = (
            fma(s_real, e_real, fma(s_imag, e_imag, delayed)),
            fma(y_real, e_imag, fma(-y_imag, e_real, turned)),
        )
        energy = fma(weight, fma(s_real, s_real, s_imag * s_imag), energy)
        turn_energy = fma(weight, fma(y_real, y_real, y_imag * y_imag), turn_energy)
        overlap = fma(weight, fma(y_real, s_imag, -(y_imag * s_real)), overlap)
    if total(turn_energy) > 0:
        sums = total(delayed), total(energy), total(turned), total(turn_energy), total(overlap)
        follow_clock(learner, parts.layout.block, *sums)


@inline
def _move_weights(learner: Learner, newest: int) -> None:
    core, parts, progress = learner.core, learner.partitions, learner.partitions.progress
    work, frame, block = parts.work, core.settings.frame, parts.layout.block
    paused = core.main.feature_energy < _PAUSE * learner.pace.mean_power * core.main.count
    drift, rows = 0.0 if paused else learner.pace.drift * block, parts.layout.count * frame
    own = splat_wide(f32((1 - _EVEN_DRIFT) * drift))
    even = splat_wide(f32(_EVEN_DRIFT * drift * progress.weight_power + 1e-36))
    spread, certain = splat_wide(f32(_SPREAD * progress.move_power)), splat_wide(f32(_CERTAIN * progress.variance))
    shrink, reference = (
        splat_wide(f32(-0.5 * progress.known / block)),
        max(core.state.calm_reference_power, progress.reference_power),
    )
    zero = powers = moves = variances = splat_wide(f32(0))
    for row in range(rows):
        source = input_index(learner, newest, row // frame) + row % frame
        x, h = spectrum(parts.inputs, source), spectrum(parts.weights, row)
        loudest = splat_wide(f32(min(reference / _level_of(learner, row % frame), 1e36)))
        for k in range(0, work.shape[1], WIDE):
            x_real, x_imag, variance = load_wide(x, 0, k), load_wide(x, 1, k), load_wide(parts.variances, row, k)
            e_real, e_imag, step = (
                load_wide(work, _ERROR, k),
                load_wide(work, _ERROR + 1, k),
                splat_wide(f32(_GAIN)) * variance,
            )
            real, imag = step * fma(x_real, e_real, x_imag * e_imag), step * fma(x_real, e_imag, -(x_imag * e_real))
            moves = moves + fma(real, real, imag * imag)
            real, imag = real + load_wide(h, 0, k), imag + load_wide(h, 1, k)
            store(h, 0, k, real)
            store(h, 1, k, imag)
            learnt = variance * load_wide(parts.excitation, source, k) * load_wide(work, _DENOMINATOR, k)
            power = fma(real, real, imag * imag)
            # In a bin that the input does not excite, noise and drift would feed each other without these two limits.
            gained = if_below(variance, loudest, fma(own, if_below(power, loudest, power, loudest), even), zero)
            variance = fma(shrink * learnt, variance, variance) + gained + if_below(variance, certain, spread, zero)
            store(parts.variances, row, k, variance)
            powers, variances = powers + power, variances + variance
    bins = rows * work.shape[1]
    progress.weight_power, progress.move_power = total(powers) / bins, total(moves) / bins
    progress.variance = total(variances) / bins


@inline
def _delay_response(learner: Learner) -> None:
    """Make the shift that the clock loop has called for."""
    parts, delay = learner.partitions, splat_wide(f32(clamp(learner.clock.position, -0.25, 0.25)))
    learner.clock.position, one = 0.0, splat_wide(f32(1))
    for k in range(0, parts.work.shape[1], WIDE):
        # (1 - j t) / (1 + j t) has a magnitude of 1, and an angle of -2 t for small t.
        t = delay * load_wide(parts.frequencies, 0, k) * splat_wide(f32(0.5))
        cosine, sine = (one - t * t) / fma(t, t, one), -(t + t) / fma(t, t, one)
        for row in range(0, parts.weights.shape[0], 2):
            real, imag = load_wide(parts.weights, row, k), load_wide(parts.weights, row + 1, k)
            store(parts.weights, row, k, fma(real, cosine, -(imag * sine)))
            store(parts.weights, row + 1, k, fma(imag, cosine, real * sine))


@routine
def mark_weights(learner: Learner) -> None:
    """Take the weights' move since the last mark for the next probe."""
    parts = learner.partitions
    for row in range(parts.weights.shape[0]):
        for k in range(0, parts.weights.shape[1], WIDE):
            store(parts.probe, row, k, load_wide(parts.weights, row, k) - load_wide(parts.earlier, row, k))
            store(parts.earlier, row, k, load_wide(parts.weights, row, k))


@inline
def _check_carrier(learner: Learner, newest: int) -> None:
    """Take a steady carrier offset from how far the loop and the weights have turned together.

    The loop weighs the errors otherwise than the weights do, and could turn for ever while they turn back.
    """
    parts, carrier, progress, frame = (
        learner.partitions,
        learner.carrier,
        learner.partitions.progress,
        learner.core.settings.frame,
    )
    along = across = splat_wide(f32(0))
    for row in range(len(parts.variances)):
        now, before = spectrum(parts.weights, row), spectrum(parts.earlier, row)
        for k in range(0, now.shape[1], WIDE):
            power = load_wide(parts.excitation, input_index(learner, newest, row // frame) + row % frame, k)
            real, imag = load_wide(before, 0, k) * power, load_wide(before, 1, k) * power
            along = fma(real, load_wide(now, 0, k), fma(imag, load_wide(now, 1, k), along))
            across = fma(real, load_wide(now, 1, k), fma(-imag, load_wide(now, 0, k), across))
    samples = learner.core.state.outputs - progress.judged
    turn = carrier.travelled + clamp(atan2(float(total(across)), float(total(along))), -pi, pi)
    change = abs(turn - progress.turn)
    carrier.is_steady, carrier.travelled, progress.turn, progress.judged = (
        change < _STEADY_TURN,
        0.0,
        turn,
        learner.core.state.outputs,
    )
    if carrier.is_steady and (carrier.memory > 0 or abs(turn) > max(2 * change, _LEAST_TURN)):
        carrier.rate += (turn / max(samples, 1) - carrier.rate) / 2
        carrier.memory = max(carrier.memory, _STEADY_MEMORY)


@inline
def _judge_window(learner: Learner) -> None:
    pace, state, parts = learner.pace, learner.core.state, learner.partitions
    score, share = conclude(learner.evidence)
    pace.drift = pace.drift * exp(_DRIFT_STEP * score)
    # No wanted signal makes the errors larger than the reference.
    share = 1.0 if state.calm_error_power > _HARMFUL * state.calm_reference_power else share
    if share > 0:
        _expect_error(learner, min(4 * share, 1.0) * pace.noise, True)
        pace.drift = max(pace.drift, FIRST_DRIFT * min(4 * share, 1.0))
    # More would only add noise, since the step is then as large as it can be.
    left = (state.calm_error_power + 1e-60) / (state.calm_reference_power + 1e-60)
    pace.drift = clamp(
        pace.drift, _LEAST_DRIFT, _FASTEST * min(left, _UNCANCELLED) / (parts.layout.count * parts.layout.block)
    )
    allow_clock(learner, head_size(learner), parts.progress.weight_power * len(parts.variances), False)
    mark_weights(learner)


@inline
def _start_block(learner: Learner) -> None:
    """Until the input has filled the delay line, all of the reference counts as error that the weights will explain."""
    parts, progress, pace = learner.partitions, learner.partitions.progress, learner.pace
    if pace.seeded_memory > 0:
        weights, frame = learner.core.settings.weights, learner.core.settings.frame
        for channel in range(frame):
            parts.levels[channel] = max(parts.levels[channel], learner.core.state.feature_power / weights)
        _expect_error(learner, min(2 * weights / pace.seeded_memory, 1.0) * pace.noise, False)
        progress.blocks, pace.inflow = 4 * parts.layout.count, min(weights / pace.seeded_memory, 1.0)
        pace.seeded_memory = 0.0
    progress.blocks += 1
    if progress.blocks <= parts.layout.count:
        reference = progress.reference_energy / progress.known
        progress.reference_power += (reference - progress.reference_power) / progress.blocks
        _expect_error(learner, progress.reference_power, False)


@routine
def _learn_block(learner: Learner, newest: int) -> None:
    parts, evidence, count = learner.partitions, learner.evidence, learner.partitions.layout.count
    step = _weigh_bins(learner, newest) * _GAIN / 2
    # Their ratio is the memory of a normalized update with that step.
    learner.pace.information = float(learner.core.settings.weights)
    learner.pace.inflow += (step - learner.pace.inflow) / min(parts.progress.blocks, 4 * count) if step > 0 else 0.0
    # Speech stays like itself for about as long as a room's response lasts, which no short measure of it shows.
    horizon = max(count * parts.layout.block, learner.pace.horizon)
    if evidence.elapsed >= horizon:
        _try_probe(learner, newest)
    evidence.elapsed += parts.layout.block
    if learner.pace.can_shift:
        _compare_with_delay(learner)
    _move_weights(learner, newest)
    if evidence.elapsed >= horizon + max(horizon, _SHORTEST_WINDOW * parts.layout.block):
        if parts.progress.is_complex:
            _check_carrier(learner, newest)
        _judge_window(learner)


@routine
def learn_long(learner: Learner, first: int, count: int) -> None:
    """After the period that begins with output `first`, and that had `count` references to learn from."""
    core, parts, progress, block = (
        learner.core,
        learner.partitions,
        learner.partitions.progress,
        learner.partitions.layout.block,
    )
    note_features(learner, first)
    for part in range(2):
        for k in range(0, PERIOD, WIDE):
            score = load_wide(learner.period, SCORE + part, k) if count > 0 else splat_wide(f32(0))
            store(parts.scores, part, block + first % block + k, score)
            store(parts.predictions, part, block + first % block + k, load_wide(learner.period, PREDICTION + part, k))
    progress.known += count
    progress.reference_energy += core.main.reference_energy if count > 0 else 0
    progress.is_complex |= core.main.imaginary > 0
    if core.state.outputs % block > 0:
        return
    newest, power = first // block, _follow_levels(learner)
    transform_block(learner, newest)
    if progress.known > 0 and (power > 0 or progress.blocks > 0):
        _start_block(learner)
        _learn_block(learner, newest)
        if learner.clock.position != 0:
            _delay_response(learner)
        constrain(learner, 0)
        for turn in range(min(_CONSTRAINED, parts.layout.count - 1)):
            constrain(learner, 1 + (_CONSTRAINED * newest + turn) % (parts.layout.count - 1))
    progress.known, progress.reference_energy = 0, 0.0
    predict_tail(learner)
