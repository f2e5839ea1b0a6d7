"""The carrier and clock loops. An offset of either moves all the weights together, so one number follows it best."""

from math import atan2, cos, inf, pi, sin, sqrt

from steadytap.adaptive.automatic.kernels.state import (
    COUNTS,
    INNER,
    PARTITIONED,
    PREDICTION,
    ROTATION,
    SCORE,
    Learner,
    TrackingLoop,
)
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import WIDE, f32, fma, load_wide, splat_wide, store, total

# A run of errors of one sign, as a cumulative sum in standard deviations: what each update must exceed, the most
# that it can add, and the sum that makes the loop faster.
_ALLOWANCE, _CLIP, _PERSISTENT = 0.5, 2.0, 10.0
# What a model misses can look like an offset for a while. So a loop starts only on a run of about this many samples.
_FIRST_RUN = 1280.0
# The fewest updates that a loop remembers. A clock only ever drifts slowly.
_CARRIER_MEMORY, _CLOCK_MEMORY = 4.0, 16.0
_FASTEST_CARRIER, _FASTEST_CLOCK = 2 * pi / PERIOD, 1e-3
# The mean turn between updates, over this many, counts at this length, once the phase has slipped so many cycles.
_PULL_IN_UPDATES, _STEADY_TURN, _SLIPS = 16, 0.7, 2.5
_END_SHARE = 0.02
#: The clock moves the weights by a differentiator that reaches this many taps each way.
REACH = 8
_DIFFERENTIATOR = tuple(f32((-1) ** (k + 1) / k * cos(pi * k / (2 * REACH + 2)) ** 2) for k in range(1, REACH + 1))


@routine
def _update(loop: TrackingLoop, shortest: float, fastest: float) -> None:
    """`product / energy` is the loop's error, and `1 / (2 energy)` is its variance in white noise.

    The gains are those of a straight line fitted to the last `memory` updates. The memory grows by itself, and is cut
    when the errors keep one sign: to where the loop's own noise would be of their size.
    """
    product, energy, elapsed = loop.product, loop.energy, loop.elapsed
    loop.product = loop.in_phase = loop.energy = 0.0
    loop.elapsed = 0
    if not (0 < energy < 1e300 and abs(product) < 1e150):
        return
    # The change from one update to the next shows the noise, whatever error lasts. A wanted signal raises it at once.
    normalized = product * sqrt(2 / energy)
    excess = (normalized - loop.last_normalized) ** 2 / 2 - loop.variance
    loop.variance, loop.last_normalized = (
        max(loop.variance + excess / (4 if excess > 3 * loop.variance else 32), 0.5),
        normalized,
    )
    score = clamp(normalized / sqrt(loop.variance), -_CLIP, _CLIP)
    if loop.run == 0 or (loop.run > 0) != (loop.run + score > 0) or abs(loop.run + score) <= _ALLOWANCE:
        loop.run = loop.run_product = loop.run_energy = 0.0
        loop.run_length = 0
    loop.run += score
    loop.run -= clamp(loop.run, -_ALLOWANCE, _ALLOWANCE)
    loop.run_product, loop.run_energy = loop.run_product + product, loop.run_energy + energy
    loop.run_length += 1
    loop.run = 0.0 if loop.is_steady else loop.run
    if abs(loop.run) > (_PERSISTENT if loop.memory > 0 else max(_PERSISTENT, _FIRST_RUN / elapsed)):
        fitting = 8 * loop.variance * loop.run_length * loop.run_energy / (loop.run_product**2 + 1e-300)
        loop.memory = clamp(min(fitting, loop.memory / 2 if loop.memory > 0 else inf), shortest, 1e9)
        loop.run, loop.usual_energy = 0.0, loop.run_energy / loop.run_length
    if loop.memory > 0:
        memory = loop.memory
        # Updates in a pause, or under a wanted signal, know less than the usual ones and count for less.
        loop.usual_energy = max(loop.usual_energy + (energy - loop.usual_energy) / max(memory, 32.0), 1e-300)
        error = product / max(energy, loop.usual_energy)
        loop.memory += min(energy / loop.usual_energy, 1.0) / 2
        step = (4 * memory - 2) / (memory * (memory + 1)) * error
        loop.position, loop.travelled = loop.position + step, loop.travelled + step
        loop.rate = clamp(loop.rate + 6 / (memory * (memory + 1)) * error / elapsed, -fastest, fastest)


@routine
def follow_loops(learner: Learner) -> None:
    """Compare the period's errors with what a turn, and a delay, would add to its predictions."""
    period = learner.period
    energy = in_phase = turned = slope_energy = slope_turned = delayed = splat_wide(f32(0))
    unit = splat_wide(f32(1 / sqrt(learner.pace.noise)))
    for k in range(0, PERIOD, WIDE):
        counts = load_wide(period, COUNTS, k)
        e_real, e_imag = load_wide(period, SCORE, k) * unit, load_wide(period, SCORE + 1, k) * unit
        y_real, y_imag = load_wide(period, PREDICTION, k) * unit, load_wide(period, PREDICTION + 1, k) * unit
        energy = fma(counts, fma(y_real, y_real, y_imag * y_imag), energy)
        in_phase = fma(y_real, e_real, fma(y_imag, e_imag, in_phase))
        turned = fma(y_real, e_imag, fma(-y_imag, e_real, turned))
        # A delay adds minus the derivative. It needs both neighbours, and they must have had a reference.
        both = load_wide(period, INNER, k) * load_wide(period, COUNTS, k - 1) * load_wide(period, COUNTS, k + 1)
        half = both * unit * splat_wide(f32(0.5))
        s_real = (load_wide(period, PREDICTION, k - 1) - load_wide(period, PREDICTION, k + 1)) * half
        s_imag = (load_wide(period, PREDICTION + 1, k - 1) - load_wide(period, PREDICTION + 1, k + 1)) * half
        slope_energy = fma(counts, fma(s_real, s_real, s_imag * s_imag), slope_energy)
        slope_turned = fma(counts, fma(y_real, s_imag, -(y_imag * s_real)), slope_turned)
        delayed = fma(s_real, e_real, fma(s_imag, e_imag, delayed))
    slope, whole = learner.pace.slope, float(total(energy))
    if not whole > 0:
        return
    _follow_carrier(learner, total(turned), total(in_phase), slope * whole)
    if learner.pace.can_shift and learner.pace.mode != PARTITIONED:
        sums = total(delayed), slope * total(slope_energy), total(turned), slope * whole, slope * total(slope_turned)
        follow_clock(learner, PERIOD, *sums)


@inline
def _follow_carrier(learner: Learner, turned: float, in_phase: float, energy: float) -> None:
    """From the errors' products with the predictions, across and along them, and the predictions' energy."""
    carrier = learner.carrier
    carrier.product, carrier.in_phase = carrier.product + turned, carrier.in_phase + in_phase
    carrier.energy, carrier.elapsed = carrier.energy + energy, carrier.elapsed + PERIOD
    if carrier.elapsed >= max(learner.pace.horizon, learner.partitions.layout.block):
        if abs(carrier.product) + abs(carrier.in_phase) > 0.1 * carrier.energy:
            if learner.pace.horizon <= PERIOD:
                _pull_in(carrier)
            carrier.product = carrier.energy * atan2(carrier.product, carrier.energy + carrier.in_phase)
        # Only a model can have given the loop a faster carrier than it could find.
        _update(carrier, _CARRIER_MEMORY, pi if abs(carrier.rate) > _FASTEST_CARRIER else _FASTEST_CARRIER)


@inline
def _pull_in(carrier: TrackingLoop) -> None:
    """An offset that turns the errors round too fast for a run of one sign shows as a steady turn between updates."""
    now = complex(carrier.energy + carrier.in_phase, carrier.product)
    now *= 1 / (sqrt(power_of(now)) + 1e-300)
    latest, turn = now * complex(carrier.last_real, -carrier.last_imag), complex(carrier.turn_real, carrier.turn_imag)
    turn += (latest - turn) / _PULL_IN_UPDATES
    carrier.wound += (atan2(latest.imag, latest.real) if latest.imag != 0 else 0.0) - carrier.wound / (
        16 * _PULL_IN_UPDATES
    )
    if power_of(turn) > _STEADY_TURN**2 and abs(carrier.wound) > _SLIPS * 2 * pi and carrier.wound * turn.imag > 0:
        carrier.wound = 0.0
        fastest = pi if abs(carrier.rate) > _FASTEST_CARRIER else _FASTEST_CARRIER
        carrier.rate = clamp(carrier.rate + atan2(turn.imag, turn.real) / carrier.elapsed, -fastest, fastest)
        carrier.memory, carrier.usual_energy, turn = _CARRIER_MEMORY, carrier.energy, 0j
    carrier.last_real, carrier.last_imag, carrier.turn_real, carrier.turn_imag = (
        now.real,
        now.imag,
        turn.real,
        turn.imag,
    )


@inline
def follow_clock(
    learner: Learner, samples: int, delayed: float, energy: float, turned: float, turn_energy: float, overlap: float
) -> None:
    """From the errors' products with a delay and with a turn of the predictions, their energies, and their overlap.

    Off the centre of the band, a delay is partly a turn. That part is the carrier loop's.
    """
    clock, shared = learner.clock, overlap / turn_energy
    clock.product += delayed - shared * turned
    clock.energy += max(energy - shared * overlap, 1e-3 * energy)
    clock.elapsed += samples
    if clock.elapsed >= learner.pace.horizon:
        _update(clock, _CLOCK_MEMORY, _FASTEST_CLOCK)


@routine
def allow_clock(learner: Learner, size: int, whole: float, both_ends: bool) -> None:
    """Shifting a response that reaches the end of the taps is no delay of it, and the loop would pull against the
    weights. A narrow signal hardly shows a delay. In both cases the weights follow a clock as they do any change.

    `whole` is the energy of the response, whose newest `size` weights are the held ones.
    """
    frame, ends = learner.core.settings.frame, 0.0
    for k in range(size):
        if k >= size - frame or (both_ends and k < frame):
            ends += float(learner.held[0, k]) ** 2 + float(learner.held[1, k]) ** 2
    learner.pace.can_shift = ends < _END_SHARE * whole and not (both_ends and learner.pace.horizon > 2 * PERIOD)
    if not learner.pace.can_shift:
        learner.clock.rate = learner.clock.memory = 0.0


@routine
def set_rotation(learner: Learner) -> None:
    """Fill in the carrier of the present period. The loop's phase is that of its first sample."""
    carrier, period = learner.carrier, learner.period
    carrier.position %= 2 * pi
    rotation, stride = (
        complex(cos(carrier.position), sin(carrier.position)),
        complex(cos(carrier.rate), sin(carrier.rate)),
    )
    for i in range(PERIOD):
        period[ROTATION, i], period[ROTATION + 1, i] = rotation.real, rotation.imag
        rotation *= stride


@routine
def follow_offset(learner: Learner) -> None:
    offset, period, mean = learner.offset, learner.period, 0j
    for i in range(PERIOD):
        mean += complex(period[SCORE, i], period[SCORE + 1, i]) * complex(period[ROTATION, i], period[ROTATION + 1, i])
    offset.periods += 1
    # It forgets as the carrier loop does, which it can disturb.
    mean /= PERIOD * clamp(min(float(offset.periods), learner.carrier.memory), 4.0, 1024.0)
    offset.real, offset.imag = clamp(offset.real + mean.real, -1e18, 1e18), clamp(offset.imag + mean.imag, -1e18, 1e18)


@routine
def delay_weights(learner: Learner, weights: Floats, first: int, delay: float) -> None:
    """Delay the response in `weights[:, first:]` by a small part of a sample."""
    size, frame, padded = learner.core.settings.weights, learner.core.settings.frame, learner.shifted
    start = REACH * frame
    for part in range(2):
        for k in range(size):
            padded[0, start + k] = weights[part, first + k]
        # The oldest tap comes first, so a later response lies at lower indices.
        for k in range(0, size, WIDE):
            change = splat_wide(f32(0))
            for reach in range(1, REACH + 1):
                difference = load_wide(padded, 0, start + k + reach * frame) - load_wide(
                    padded, 0, start + k - reach * frame
                )
                change = fma(splat_wide(_DIFFERENTIATOR[reach - 1]), difference, change)
            store(padded, 1, k, change)
        for k in range(size):
            weights[part, first + k] += f32(delay) * padded[1, k]
