"""Learning a long response: each block's steps, and the drift that the evidence calls for."""

from math import exp

from steadytap.adaptive.automatic.kernels.bins import (
    DENOMINATOR,
    ERROR,
    GAIN,
    expect_error,
    follow_levels,
    move_weights,
    weigh_bins,
)
from steadytap.adaptive.automatic.kernels.evidence import add_product, conclude
from steadytap.adaptive.automatic.kernels.long_loops import check_carrier, compare_with_delay, delay_response
from steadytap.adaptive.automatic.kernels.loops import allow_clock
from steadytap.adaptive.automatic.kernels.partitions import (
    apply_spectra,
    constrain,
    head_size,
    note_features,
    predict_tail,
    transform_block,
)
from steadytap.adaptive.automatic.kernels.state import PREDICTION, SCORE, Learner
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import WIDE, f32, fma, load_wide, splat_wide, store, total

# Beside the first, this many partitions are cut to their length after each block.
_CONSTRAINED = 2
# The drift, as a share of the weights' power that they gain in variance with each sample.
FIRST_DRIFT, _LEAST_DRIFT = 2e-6, 1e-14
# Within one length of the response, the drift is at most this many times the share of the reference that is left.
_FASTEST, _UNCANCELLED = 2.0, 0.05
# The log of the drift moves this far for each standard deviation of evidence.
_DRIFT_STEP = 0.3
_HARMFUL = 1.3
_SHORTEST_WINDOW = 16


@inline
def _try_probe(learner: Learner, newest: int) -> None:
    parts, work = learner.partitions, learner.partitions.work
    apply_spectra(learner, parts.probe, newest, 0, work[:2])
    product = energy = splat_wide(f32(0))
    for k in range(0, work.shape[1], WIDE):
        real, imag = load_wide(work, 0, k), load_wide(work, 1, k)
        product = fma(real, load_wide(work, ERROR, k), fma(imag, load_wide(work, ERROR + 1, k), product))
        energy = fma(fma(real, real, imag * imag), load_wide(work, DENOMINATOR, k), energy)
    # Scaled so that a probe which explains the errors whole has a share of 1.
    add_product(learner.evidence, 2.0 * total(product), 0.5 * total(energy), parts.layout.block, 1)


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
    pace, state, parts = learner.pace, learner.core.state, learner.partitions
    score, share = conclude(learner.evidence)
    pace.drift = pace.drift * exp(_DRIFT_STEP * score)
    # No wanted signal makes the errors larger than the reference.
    share = 1.0 if state.calm_error_power > _HARMFUL * state.calm_reference_power else share
    if share > 0:
        expect_error(learner, min(4 * share, 1.0) * pace.noise, True)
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
        expect_error(learner, min(2 * weights / pace.seeded_memory, 1.0) * pace.noise, False)
        progress.blocks, pace.inflow = 4 * parts.layout.count, min(weights / pace.seeded_memory, 1.0)
        pace.seeded_memory = 0.0
    progress.blocks += 1
    if progress.blocks <= parts.layout.count:
        reference = progress.reference_energy / progress.known
        progress.reference_power += (reference - progress.reference_power) / progress.blocks
        expect_error(learner, progress.reference_power, False)


@routine
def _learn_block(learner: Learner, newest: int) -> None:
    parts, evidence, count = learner.partitions, learner.evidence, learner.partitions.layout.count
    step = weigh_bins(learner, newest) * GAIN / 2
    # Their ratio is the memory of a normalized update with that step.
    learner.pace.information = float(learner.core.settings.weights)
    learner.pace.inflow += (step - learner.pace.inflow) / min(parts.progress.blocks, 4 * count) if step > 0 else 0.0
    # Speech stays like itself for about as long as a room's response lasts, which no short measure of it shows.
    horizon = max(count * parts.layout.block, learner.pace.horizon)
    if evidence.elapsed >= horizon:
        _try_probe(learner, newest)
    evidence.elapsed += parts.layout.block
    if learner.pace.can_shift:
        compare_with_delay(learner)
    move_weights(learner, newest)
    if evidence.elapsed >= horizon + max(horizon, _SHORTEST_WINDOW * parts.layout.block):
        if parts.progress.is_complex:
            check_carrier(learner, newest)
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
    newest, power = first // block, follow_levels(learner)
    transform_block(learner, newest)
    if progress.known > 0 and (power > 0 or progress.blocks > 0):
        _start_block(learner)
        _learn_block(learner, newest)
        if learner.clock.position != 0:
            delay_response(learner)
        constrain(learner, 0)
        for turn in range(min(_CONSTRAINED, parts.layout.count - 1)):
            constrain(learner, 1 + (_CONSTRAINED * newest + turn) % (parts.layout.count - 1))
    progress.known, progress.reference_energy = 0, 0.0
    predict_tail(learner)
