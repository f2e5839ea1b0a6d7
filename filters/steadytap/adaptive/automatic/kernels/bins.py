"""A Kalman filter for each bin of each partition.

With X the inputs' spectra, A their power without leakage, E the spectrum of the block's weighted errors, S its recent
power, and P the weights' variances:

    D = sum P |X|^2 + 4 S,    H += 1.5 P conj(X) E / D,    P *= 1 - P A / 2 D,    P += drift

Each bin sets its own step, so the input's spectrum does not matter, and a wanted signal slows the bins that it is in.
"""

from math import exp

from steadytap.adaptive.automatic.kernels.fft import forward
from steadytap.adaptive.automatic.kernels.partitions import (
    input_index,
    spectrum,
)
from steadytap.adaptive.automatic.kernels.state import Learner
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import WIDE, f32, fma, if_below, larger, load_wide, splat_wide, store, total

# Rows of `work`, after the two that the partitions use.
ERROR, DENOMINATOR, POWER, SLOPE = 2, 4, 5, 6
# The bins of neighbouring partitions are not independent, as the equations take them to be. These factors make up for
# it on speech in real rooms, and cost white input nothing. With 1 and 2 they would be the plain Kalman filter's.
GAIN, _NOISE_WEIGHT = 1.5, 4.0
# A block's errors leak into all bins, so D is raised by this share of its mean.
_FLOOR = 0.3
_ERROR_SMOOTHING = 0.3
# At first, a response is expected to fall by this many nepers of power along its length.
_DECAY = 4.0
# Input this far below its mean is a pause, in which the weights are taken to stand still.
_PAUSE = 0.01
# Most of the drift goes to the bins in proportion to their power, and this share to all alike.
_EVEN_DRIFT = 0.1
# Cutting a partition to its length spreads about this share of each move over all bins. That matters to those whose
# variance is below this share of the mean: the bins inside the band of a signal that does not fill it.
_SPREAD, _CERTAIN = 0.1, 0.3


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
def expect_error(learner: Learner, power: float, at_least: bool) -> None:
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
def follow_levels(learner: Learner) -> float:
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
def weigh_bins(learner: Learner, newest: int) -> float:
    """Find D, and leave E / D in place of E. Returns the variances' share of D, where the input is."""
    parts, work, frame, bins = (
        learner.partitions,
        learner.partitions.work,
        learner.core.settings.frame,
        learner.partitions.work.shape[1],
    )
    forward(parts.transform, parts.scores, work[ERROR : ERROR + 2])
    quarter = splat_wide(f32(0.25 * parts.layout.block / parts.progress.known))
    for k in range(0, bins, WIDE):
        real, imag = load_wide(work, ERROR, k), load_wide(work, ERROR + 1, k)
        store(work, POWER, k, quarter * fma(real, real, imag * imag))
    share = f32(_ERROR_SMOOTHING if parts.progress.blocks > 1 else 1)
    for k in range(bins):
        power = f32(2) * work[POWER, k] + work[POWER, parts.neighbours[0, k]] + work[POWER, parts.neighbours[1, k]]
        parts.error_power[0, k] += share * (power - parts.error_power[0, k])
    work[DENOMINATOR] = 0
    for row in range(parts.layout.count * frame):
        x = spectrum(parts.inputs, input_index(learner, newest, row // frame) + row % frame)
        for k in range(0, bins, WIDE):
            real, imag = load_wide(x, 0, k), load_wide(x, 1, k)
            store(
                work,
                DENOMINATOR,
                k,
                fma(load_wide(parts.variances, row, k), fma(real, real, imag * imag), load_wide(work, DENOMINATOR, k)),
            )
    doubts = wholes = heard = splat_wide(f32(0))
    for k in range(0, bins, WIDE):
        doubt = load_wide(work, DENOMINATOR, k)
        whole = fma(splat_wide(f32(_NOISE_WEIGHT)), load_wide(parts.error_power, 0, k), doubt + splat_wide(f32(1e-36)))
        store(work, DENOMINATOR, k, whole)
        power = load_wide(parts.excitation, input_index(learner, newest, 0), k)
        doubts, wholes, heard = fma(power, doubt / whole, doubts), wholes + whole, heard + power
    floor = splat_wide(total(wholes) * f32(_FLOOR / bins))
    for k in range(0, bins, WIDE):
        reciprocal = splat_wide(f32(1)) / (load_wide(work, DENOMINATOR, k) + floor)
        store(work, DENOMINATOR, k, reciprocal)
        store(work, ERROR, k, load_wide(work, ERROR, k) * reciprocal)
        store(work, ERROR + 1, k, load_wide(work, ERROR + 1, k) * reciprocal)
    return float(total(doubts)) / total(heard) if total(heard) > 0 else 0.0


@inline
def move_weights(learner: Learner, newest: int) -> None:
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
                load_wide(work, ERROR, k),
                load_wide(work, ERROR + 1, k),
                splat_wide(f32(GAIN)) * variance,
            )
            real, imag = step * fma(x_real, e_real, x_imag * e_imag), step * fma(x_real, e_imag, -(x_imag * e_real))
            moves = moves + fma(real, real, imag * imag)
            real, imag = real + load_wide(h, 0, k), imag + load_wide(h, 1, k)
            store(h, 0, k, real)
            store(h, 1, k, imag)
            learnt = variance * load_wide(parts.excitation, source, k) * load_wide(work, DENOMINATOR, k)
            power = fma(real, real, imag * imag)
            # In a bin that the input does not excite, noise and drift would feed each other without these two limits.
            gained = if_below(variance, loudest, fma(own, if_below(power, loudest, power, loudest), even), zero)
            variance = fma(shrink * learnt, variance, variance) + gained + if_below(variance, certain, spread, zero)
            store(parts.variances, row, k, variance)
            powers, variances = powers + power, variances + variance
    bins = rows * work.shape[1]
    progress.weight_power, progress.move_power = total(powers) / bins, total(moves) / bins
    progress.variance = total(variances) / bins
