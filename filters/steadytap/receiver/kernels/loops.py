"""The carrier, timing and gain loops. The carrier's phase moves with every symbol, the rest once a run."""

from math import pi, sqrt

from steadytap.adaptive.kernels.state import PERIOD
from steadytap.arrays import Samples
from steadytap.compiler.jit import inline
from steadytap.compiler.scalar import clamp, lesser, power_of
from steadytap.compiler.simd import c64, f32, fma
from steadytap.receiver.kernels.mixer import tune_oscillator, wrapped
from steadytap.receiver.kernels.state import CLOCK_RANGE, Loops, Stages, Sums

FIRST_BANDWIDTH = 0.06
NARROWEST, WIDEST = 0.012, 0.25
FASTEST_RATE = 0.1
# Slopes of the two timing detectors, for each symbol of lateness.
DECISION_SLOPE, _SHAPE_SLOPE = 1.8, 1.1
# The equalizer can absorb what the decisions see of timing and gain, and would let both drift off together.
# So the pulse shape and the input power, which are noisier, get a small say.
_SHAPE_SHARE, _POWER_SHARE = 0.1, 0.002
_GAIN_SHARE = 0.35
OLDEST_TIMING = 48.0
# An offset beyond this, in cycles a symbol, is handed to the mixer, so that the signal stays in the passband.
_COMFORTABLE_OFFSET = 0.1
# No sample counts for more than this power in the sums, so an impulse that got through moves no loop.
_LOUDEST = 16.0


@inline
def steer_carrier(loops: Loops, sums: Sums, turn: complex, lead: float, trusted: bool) -> complex:
    """A second-order loop on `lead`, the phase by which the symbol is ahead of its reference."""
    lead = clamp(lead, f32(-0.5), f32(0.5))
    angle = -fma(loops.bandwidth, lead, loops.rate)
    if trusted:
        loops.rate = fma(f32(0.25) * loops.bandwidth * loops.bandwidth, lead, loops.rate)
    sums.too_slow = fma(lead, loops.sensitivity, sums.too_slow)
    sums.phase_energy = fma(lead, lead, sums.phase_energy)
    loops.sensitivity = fma(f32(1) - loops.bandwidth, loops.sensitivity, lead)
    return turn * c64(complex(fma(f32(-0.5) * angle, angle, f32(1)), angle))


@inline
def measure_inputs(sums: Sums, inputs: Samples, oversampled: bool) -> None:
    """The power at the symbol instants, and Gardner's timing detector. `inputs` starts one symbol early."""
    power, late = f32(0), f32(0)
    if oversampled:
        for k in range(3, len(inputs), 2):
            power += lesser(power_of(inputs[k]), f32(1e30))
            change, middle = inputs[k] - inputs[k - 2], inputs[k - 1]
            late += clamp(fma(change.real, middle.real, change.imag * middle.imag), f32(-_LOUDEST), f32(_LOUDEST))
    else:
        for k in range(1, len(inputs)):
            power += lesser(power_of(inputs[k]), f32(1e30))
    sums.input_power, sums.late_by_shape = power / f32(sums.count), late


@inline
def follow_carrier(stages: Stages, trusted: bool) -> None:
    """Widen the loop while its errors keep their sign, and hand its frequency to the stages before it."""
    loops, sums, sync = stages.loops, stages.sums, stages.sync
    size = sqrt(loops.turn_real**2 + loops.turn_imag**2)
    loops.turn_real, loops.turn_imag = (loops.turn_real / size, loops.turn_imag / size) if size > 0.1 else (1, 0)
    loops.rate = clamp(loops.rate, -FASTEST_RATE, FASTEST_RATE)
    if not trusted:
        return
    urge = sums.too_slow * sqrt(loops.bandwidth) / (sums.phase_energy + 1e-12)
    loops.bandwidth = clamp(loops.bandwidth * (1 + 0.2 * clamp(urge, -0.5, 0.5)), NARROWEST, WIDEST)
    handed = loops.rate / 64
    loops.rate -= handed
    sync.frequency = wrapped(sync.frequency + handed / (2 * pi * stages.plan.inputs))


@inline
def follow_doppler(stages: Stages) -> None:
    sync, plan = stages.sync, stages.plan
    comfortable = _COMFORTABLE_OFFSET / plan.inputs
    if plan.inputs > 1 and abs(sync.frequency) > comfortable:
        handed = (sync.frequency - clamp(sync.frequency, -comfortable, comfortable)) / 2048
        sync.frequency -= handed
        stages.mixer.frequency = wrapped(stages.mixer.frequency + handed / plan.ratio)
        tune_oscillator(stages)


@inline
def follow_timing(stages: Stages) -> None:
    """A second-order loop whose gains fall like those of a straight-line fit to ever more runs."""
    loops, sums, sync = stages.loops, stages.sums, stages.sync
    late = sums.late_by_decisions / DECISION_SLOPE + _SHAPE_SHARE * sums.late_by_shape / _SHAPE_SLOPE
    late = clamp(late / PERIOD, -0.25, 0.25)
    loops.timing_age = min(loops.timing_age + sums.count / PERIOD, OLDEST_TIMING)
    runs = loops.timing_age + 4
    shift = -2 * late * 4 / runs
    sync.position += shift
    sync.phase += shift * sync.frequency
    sync.step = clamp(sync.step - late * 6 / (runs * runs * PERIOD), 1 - CLOCK_RANGE, 1 + CLOCK_RANGE)


@inline
def follow_gain(stages: Stages, by_decisions: bool) -> None:
    """Fine gain from the decisions while they are good; otherwise straight to unit power."""
    loops, sums = stages.loops, stages.sums
    power = sums.input_power
    if by_decisions:
        loops.gain_age = 0.0
        change = (
            1 + _GAIN_SHARE * clamp(sums.too_weak / PERIOD, -0.2, 0.2) + _POWER_SHARE * clamp(1.0 - power, -1.0, 1.0)
        )
    elif power > 0:
        loops.gain_age = min(loops.gain_age + 1, 16.0) if 0.5 < power < 2 else 1.0
        change = 1 / sqrt(1 + (power - 1) / loops.gain_age) if loops.gain_age > 1 else 1 / sqrt(power)
    else:
        change = 1.0
    stages.sync.gain = clamp(stages.sync.gain * change, 1e-16, 1e16)
