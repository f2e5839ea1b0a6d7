"""Learning a long response: a Kalman filter for each bin of each partition.

With X the inputs' spectra, E that of the block's weighted errors, S its recent power, and P the weights' variances:

    D = sum P |X|^2 + 4 S,    H += 1.5 P conj(X) E / D,    P *= 1 - P |X|^2 / 2 D,    P += drift

Each bin sets its own step, so the input's spectrum does not matter, and a wanted signal slows the bins that it is in.
"""

from math import exp

from steadytap.adaptive.automatic.kernels.evidence import add_product, conclude
from steadytap.adaptive.automatic.kernels.fft import forward
from steadytap.adaptive.automatic.kernels.loops import follow_clock
from steadytap.adaptive.automatic.kernels.partitions import (
    apply_spectra,
    constrain,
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
from steadytap.compiler.simd import WIDE, f32, fma, larger, load_wide, splat_wide, store, total

# Rows of `work`, after the two that the partitions use.
_ERROR, _DENOMINATOR, _POWER = 2, 4, 5
# The bins of neighbouring partitions are not independent, as the equations take them to be. These factors make up for
# it on speech in real rooms, and cost white input nothing. With 1 and 2 they would be the plain Kalman filter's.
_GAIN, _NOISE_WEIGHT = 1.5, 4.0
_ERROR_SMOOTHING = 0.3
# Beside the first, this many partitions are cut to their length after each block.
_CONSTRAINED = 2
# At first, a response is expected to fall by this many nepers of power along its length.
_DECAY = 4.0
# The drift, as a share of the weights' power that they gain in variance with each sample.
FIRST_DRIFT, _LEAST_DRIFT, _MOST_DRIFT = 2e-6, 1e-12, 4e-4
# Most of the drift goes to the bins in proportion to their power, and this share to all alike.
_EVEN_DRIFT = 0.1
# The log of the drift moves this far for each standard deviation of evidence.
_DRIFT_STEP = 0.3
_SHORTEST_WINDOW = 16


@routine
def _expect_error(learner: Learner, power: float, at_least: bool) -> None:
    """Set the variances to those of weights that cause errors of this power."""
    parts, frame, count = learner.partitions, learner.core.settings.frame, learner.partitions.layout.count
    shares, loudest = 0.0, 0.0
    for partition in range(count):
        shares += exp(-_DECAY * partition / count) * frame
    for channel in range(frame):
        loudest = max(loudest, parts.levels[channel])
    for row in range(count * frame):
        # Weak features of a nonlinear map are weak because they should matter little.
        level = max(parts.levels[row % frame], (1e-6 if learner.core.settings.scale_free else 1e-2) * loudest, 1e-30)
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
    """Find D, and leave E / D in place of E. Returns the share of D that the weights' variance makes up."""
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
    doubts = wholes = splat_wide(f32(0))
    for k in range(0, bins, WIDE):
        doubt = load_wide(work, _DENOMINATOR, k)
        whole = fma(splat_wide(f32(_NOISE_WEIGHT)), load_wide(parts.error_power, 0, k), doubt + splat_wide(f32(1e-36)))
        reciprocal = splat_wide(f32(1)) / whole
        store(work, _DENOMINATOR, k, reciprocal)
        store(work, _ERROR, k, load_wide(work, _ERROR, k) * reciprocal)
        store(work, _ERROR + 1, k, load_wide(work, _ERROR + 1, k) * reciprocal)
        doubts, wholes = doubts + doubt, wholes + whole
    return float(total(doubts)) / total(wholes)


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
    forward(parts.transform, parts.predictions, work[:2])
    delayed = energy = turned = turn_energy = overlap = splat_wide(f32(0))
    for k in range(0, work.shape[1], WIDE):
        real, imag, frequency = load_wide(work, 0, k), load_wide(work, 1, k), load_wide(parts.frequencies, 0, k)
        turn = fma(real, load_wide(work, _ERROR + 1, k), -(imag * load_wide(work, _ERROR, k)))
        power = fma(real, real, imag * imag) * load_wide(work, _DENOMINATOR, k)
        delayed, turned, turn_energy = fma(-frequency, turn, delayed), turned + turn, turn_energy + power
        energy, overlap = fma(frequency * frequency, power, energy), fma(-frequency, power, overlap)
    if total(turn_energy) > 0:
        sums = total(delayed), total(energy), total(turned), total(turn_energy), total(overlap)
        follow_clock(learner, parts.layout.block, *sums)


@inline
def _move_weights(learner: Learner, newest: int) -> None:
    parts, work, frame, progress = (
        learner.partitions,
        learner.partitions.work,
        learner.core.settings.frame,
        learner.partitions.progress,
    )
    drift, rows = learner.pace.drift * parts.layout.block, parts.layout.count * frame
    own, even = (
        splat_wide(f32((1 - _EVEN_DRIFT) * drift)),
        splat_wide(f32(max(_EVEN_DRIFT * drift * progress.weight_power, 1e-36))),
    )
    shrink, gain, powers = (
        splat_wide(f32(-0.5 * progress.known / parts.layout.block)),
        splat_wide(f32(_GAIN)),
        splat_wide(f32(0)),
    )
    for row in range(rows):
        x, h = (
            spectrum(parts.inputs, input_index(learner, newest, row // frame) + row % frame),
            spectrum(parts.weights, row),
        )
        for k in range(0, work.shape[1], WIDE):
            x_real, x_imag, variance = load_wide(x, 0, k), load_wide(x, 1, k), load_wide(parts.variances, row, k)
            e_real, e_imag, step = load_wide(work, _ERROR, k), load_wide(work, _ERROR + 1, k), gain * variance
            real = fma(step, fma(x_real, e_real, x_imag * e_imag), load_wide(h, 0, k))
            imag = fma(step, fma(x_real, e_imag, -(x_imag * e_real)), load_wide(h, 1, k))
            store(h, 0, k, real)
            store(h, 1, k, imag)
            learnt = variance * fma(x_real, x_real, x_imag * x_imag) * load_wide(work, _DENOMINATOR, k)
            power = fma(real, real, imag * imag)
            store(parts.variances, row, k, fma(shrink * learnt, variance, variance) + fma(own, power, even))
            powers = powers + power
    progress.weight_power = total(powers) / (rows * work.shape[1])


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
def _judge_window(learner: Learner) -> None:
    pace = learner.pace
    score, share = conclude(learner.evidence)
    pace.drift = clamp(pace.drift * exp(_DRIFT_STEP * score), _LEAST_DRIFT, _MOST_DRIFT)
    if share > 0:
        _expect_error(learner, min(4 * share, 1.0) * pace.noise, True)
        pace.drift = max(pace.drift, FIRST_DRIFT * min(4 * share, 1.0))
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
        progress.blocks = parts.layout.count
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
    learner.pace.inflow, learner.pace.information = step, float(learner.core.settings.weights)
    # Speech stays like itself for about as long as a room's response lasts, which no short measure of it shows.
    horizon = max(count * parts.layout.block, learner.pace.horizon)
    if evidence.elapsed >= horizon:
        _try_probe(learner, newest)
    evidence.elapsed += parts.layout.block
    _compare_with_delay(learner)
    _move_weights(learner, newest)
    if evidence.elapsed >= horizon + max(horizon, _SHORTEST_WINDOW * parts.layout.block):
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
