"""The carrier and clock loops, as far as they concern a partitioned response."""

from math import atan2, pi

from steadytap.adaptive.automatic.kernels.bins import DENOMINATOR, ERROR, SLOPE
from steadytap.adaptive.automatic.kernels.fft import forward
from steadytap.adaptive.automatic.kernels.loops import follow_clock
from steadytap.adaptive.automatic.kernels.partitions import (
    input_index,
    spectrum,
)
from steadytap.adaptive.automatic.kernels.state import Learner
from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import WIDE, f32, fma, load_wide, splat_wide, store, total

# In radians a window: a turn that changes less than the first is steady, and one below the second needs no loop.
_STEADY_TURN, _LEAST_TURN = 0.05, 0.01
_STEADY_MEMORY = 4096.0


@inline
def compare_with_delay(learner: Learner) -> None:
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
    forward(parts.transform, work[:2], work[SLOPE : SLOPE + 2])
    forward(parts.transform, parts.predictions, work[:2])
    delayed = energy = turned = turn_energy = overlap = splat_wide(f32(0))
    for k in range(0, work.shape[1], WIDE):
        y_real, y_imag = load_wide(work, 0, k), load_wide(work, 1, k)
        s_real, s_imag = load_wide(work, SLOPE, k), load_wide(work, SLOPE + 1, k)
        e_real, e_imag, weight = (
            load_wide(work, ERROR, k),
            load_wide(work, ERROR + 1, k),
            load_wide(work, DENOMINATOR, k),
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
def delay_response(learner: Learner) -> None:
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


@inline
def check_carrier(learner: Learner, newest: int) -> None:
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
