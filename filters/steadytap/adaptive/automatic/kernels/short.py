"""Learning a short response: which solver has the weights, and how much of the past they may use."""

from math import exp, inf, sqrt

from steadytap.adaptive.automatic.kernels.evidence import add_product, clear_window, conclude
from steadytap.adaptive.automatic.kernels.least_squares import (
    change_weight,
    drop_sums,
    forget,
    gather,
    prior_variance,
    solve,
)
from steadytap.adaptive.automatic.kernels.loops import allow_clock, delay_weights
from steadytap.adaptive.automatic.kernels.products import convolve, window_end
from steadytap.adaptive.automatic.kernels.state import (
    COUNTS,
    LONGEST_HORIZON,
    PROBE,
    ROTATION,
    SCORE,
    SHORTEST_HORIZON,
    SOLVING,
    STARTING,
    TRACKING,
    Learner,
)
from steadytap.adaptive.kernels.recursive import add_variance, is_restarted, restart_inverse, tend_inverse
from steadytap.adaptive.kernels.state import PERIOD
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import LANES, WIDE, f32, fma, load, load_wide, splat_wide, total

# With a shorter memory than this, blocks would lag too much, and the Kalman filter takes over.
_SHORTEST_MEMORY, _HYSTERESIS = 256.0, 1.5
# The log of the drift moves this far for each standard deviation of evidence. The Kalman filter's windows are short
# and many. Without evidence, the drift under least squares fades.
_SOLVING_STEP, _TRACKING_STEP, _FADING = 0.4, 0.15, 0.1
# At most, the weights are thought to move by this many times the noise within one sample for each weight.
_FASTEST = 8.0
# Errors of this many times the usual power end a window early.
_ALARM = 2.0
# While the errors are this share of the reference, short windows alternate with the long ones.
_UNEXPLAINED = 0.25
_LONGEST_WINDOW = 1024
_GOLDEN = (sqrt(5) - 1) / 2
# The clock's shift is made in steps of about this many samples.
_CLOCK_STEP = 0.002
_NARROW = 0.5
# The first samples met a wide kernel, and so count this many times less than later ones.
_FIRST_DOUBT = 2.0


@routine
def copy_weights(learner: Learner, to_core: bool) -> None:
    weights, size = learner.core.weights, learner.core.settings.weights
    padding = weights.shape[1] - size
    for part in range(2):
        for k in range(size):
            if to_core:
                weights[part, padding + k] = learner.held[part, k]
            else:
                learner.moved[part, k] += weights[part, padding + k] - learner.held[part, k]
                learner.held[part, k] = weights[part, padding + k]


@inline
def _stretch(learner: Learner) -> int:
    """Beside a narrow wanted signal the probe is a narrow filter, whose output stays like itself for all its length."""
    memory = learner.core.settings.memory
    return max(learner.pace.horizon, memory if learner.evidence.narrowness > _NARROW else min(memory, WIDE))


@inline
def _follow_narrowness(learner: Learner) -> None:
    """How much the errors are like themselves some samples later. Two lags, since a real tone can miss one."""
    period, evidence, likeness = learner.period, learner.evidence, 0.0
    real, imag = load_wide(period, SCORE, WIDE), load_wide(period, SCORE + 1, WIDE)
    unit = splat_wide(f32(1 / learner.pace.noise))
    for at in (0, 5):
        before_real, before_imag = load_wide(period, SCORE, at) * unit, load_wide(period, SCORE + 1, at) * unit
        product = complex(
            total(fma(real, before_real, imag * before_imag)), total(fma(imag, before_real, -(real * before_imag)))
        )
        energies = total(fma(real, real, imag * imag) * unit) * total(
            fma(before_real, before_real, before_imag * before_imag) / unit
        )
        likeness = max(likeness, power_of(product) / (energies + 1e-30))
    evidence.narrowness += (min(likeness, 1.0) - evidence.narrowness) / 4


@inline
def _try_probe(learner: Learner, first: int) -> None:
    period, evidence, pace = learner.period, learner.evidence, learner.pace
    # In a long, calm window a quarter of the periods say enough.
    if evidence.elapsed + PERIOD <= pace.horizon or (
        evidence.elapsed > 256 + 4 * pace.horizon and first % (4 * PERIOD)
    ):
        return
    if learner.core.settings.memory > WIDE:
        _follow_narrowness(learner)
    convolve(learner.core, first, learner.probe, learner.core.settings.weights, period, PROBE)
    for k in range(max(pace.horizon - evidence.elapsed, 0), PERIOD, LANES):
        real, imag = load(period, PROBE, k), load(period, PROBE + 1, k)
        product = total(fma(real, load(period, SCORE, k), imag * load(period, SCORE + 1, k)))
        energy = total(load(period, COUNTS, k) * fma(real, real, imag * imag))
        add_product(
            evidence, product / (pace.slope * pace.noise), energy / pace.noise, SHORTEST_HORIZON, _stretch(learner)
        )


@inline
def _set_probe(learner: Learner, kept: float) -> None:
    """Make the weights' move the probe, at a size that float32 holds, and keep this share of it for the next."""
    moved, largest = learner.moved, 1e-300
    for part in range(2):
        for k in range(moved.shape[1]):
            largest = max(largest, abs(moved[part, k]))
    for part in range(2):
        for k in range(moved.shape[1]):
            learner.probe[part, k] = moved[part, k] / largest
            moved[part, k] *= kept


@inline
def _follow_jump(learner: Learner, share: float) -> None:
    """The probe explains this share of the errors. It is a noisy guess of the way to go, so the weights lack more."""
    pace, evidence, core = learner.pace, learner.evidence, learner.core
    variance = 2 * min(share, 1.0) / (core.settings.weights * pace.inflow)
    # One jump is an event. Two say how fast the system moves.
    drift = variance / (2 * evidence.since_jump)
    pace.drift = max(pace.drift, min(drift, evidence.jump_drift))
    evidence.jump_drift, evidence.since_jump = drift, 0
    if pace.mode == SOLVING:
        forget(learner, 1 / (1 + variance * pace.information))
    elif core.main.capped > 0 and not is_restarted(core):
        add_variance(core, variance)


@inline
def _shortest_window(learner: Learner) -> int:
    return max(2 * PERIOD, 4 * _stretch(learner))


@routine
def plan_window(learner: Learner) -> None:
    """Choose the solver, and when next to solve and to judge."""
    core, pace, size = learner.core, learner.pace, learner.core.settings.weights
    steady_memory = 1 / sqrt(pace.drift * pace.inflow) if pace.drift * pace.inflow > 0 else inf
    is_fast = steady_memory < _SHORTEST_MEMORY * (_HYSTERESIS if pace.mode == TRACKING else 1)
    mode = TRACKING if is_fast else SOLVING
    if pace.mode == TRACKING:
        pace.information = clamp(min(steady_memory, 4 * _SHORTEST_MEMORY) * pace.inflow, 1e-100, 1e100)
    if mode != pace.mode:
        pace.mode = mode
        restart_inverse(core)
        drop_sums(learner)
    memory = min(pace.information / pace.inflow, float(pace.age))
    length = max(min(memory / 4, float(max(_LONGEST_WINDOW, size * size))), 4.0 * pace.horizon)
    # Windows of one length would fall into step with a wanted signal that repeats, or that beats with x.
    learner.evidence.length = int(length * (0.75 + 0.5 * (learner.evidence.windows * _GOLDEN % 1)))
    learner.evidence.windows += 1
    # Newer samples improve the fit at once, so a small one, which is cheap, is solved more often.
    # While the system moves, the weights stand still through a window, or its test would not see their noise.
    learner.sums.interval = (
        int(memory * clamp(size / 128, 1 / 32, 1 / 4)) if pace.drift == 0 else learner.evidence.length
    )
    # A system that moves much within a window explains nothing, and looks like one that is unrelated to x.
    evidence, unexplained = learner.evidence, pace.noise > _UNEXPLAINED * core.state.calm_reference_power
    if unexplained and (evidence.glances < 2 or evidence.suspicion > 0):
        evidence.length, evidence.glances = min(evidence.length, _shortest_window(learner)), evidence.glances + 1
    else:
        evidence.glances = 0


@inline
def _take_out_constant(learner: Learner) -> None:
    """The weights would have to chase a constant round against the carrier. In the offset it stands still."""
    core, settings, constant = learner.core, learner.core.settings, 0j
    feature = core.coefficients[len(core.coefficients) - 1]
    for k in range(core.weights.shape[1] - 1, core.weights.shape[1] - 1 - settings.weights, -settings.channels):
        constant += complex(core.weights[0, k], core.weights[1, k]) * feature
        core.weights[0, k] = core.weights[1, k] = 0
    constant *= complex(learner.period[ROTATION, PERIOD - 1], learner.period[ROTATION + 1, PERIOD - 1])
    offset = learner.offset
    offset.real, offset.imag = (
        clamp(offset.real + constant.real, -1e18, 1e18),
        clamp(offset.imag + constant.imag, -1e18, 1e18),
    )


@inline
def _judge_window(learner: Learner, alarm: bool) -> None:
    core, pace, evidence = learner.core, learner.pace, learner.evidence
    elapsed, tracking = evidence.elapsed, pace.mode == TRACKING
    pace.inflow = clamp(evidence.inflow / elapsed, 1e-100, 1e100)
    evidence.usual_noise = 1.3 * evidence.usual_noise if alarm else pace.noise
    score, share = conclude(evidence)
    pace.drift *= exp(_TRACKING_STEP * score if tracking else _SOLVING_STEP * clamp(score, -4.0, 3.0) - _FADING)
    if share > 0:
        _follow_jump(learner, share)
    fastest = (_FASTEST / core.settings.weights) ** 2 * pace.tracker_noise / (pace.inflow * pace.noise)
    # The narrower the input, the less a short memory can be told from cancelling a wanted signal.
    fastest = min(fastest, 1 / (pace.inflow * (pace.horizon**2 / LONGEST_HORIZON) ** 2))
    pace.drift = min(pace.drift, fastest) if pace.drift * pace.inflow > 1e-18 else 0.0
    if tracking:
        if core.settings.constant and learner.carrier.memory > 0:
            _take_out_constant(learner)
        copy_weights(learner, False)
    energy = 0.0
    for k in range(core.settings.weights):
        energy += float(learner.held[0, k]) ** 2 + float(learner.held[1, k]) ** 2
    allow_clock(learner, core.settings.weights, energy, True)
    _set_probe(learner, exp(-elapsed * sqrt(pace.drift * pace.inflow)) if tracking and not alarm else 0.0)
    plan_window(learner)


@routine
def take_seed(learner: Learner, noise: float) -> None:
    """Go on from the core's weights, which `seeded_memory` samples with this noise have taught."""
    core, pace = learner.core, learner.pace
    copy_weights(learner, False)
    learner.moved[:] = 0
    learner.probe[:] = 0
    pace.inflow = clamp(core.state.feature_power / (core.settings.weights * noise), 1e-100, 1e100)
    pace.information, pace.age = pace.seeded_memory * pace.inflow, int(min(pace.seeded_memory, 1e15))
    pace.seeded_memory, pace.tracker_noise, learner.evidence.usual_noise = 0.0, noise, noise
    drop_sums(learner)
    clear_window(learner.evidence)
    plan_window(learner)


@routine
def skip_period(learner: Learner, first: int) -> None:
    """Nothing is learnt from output `first` on."""
    if learner.pace.mode == SOLVING:
        change_weight(learner, window_end(learner.core, first) - learner.core.settings.frame, 0.0)


@inline
def _start(learner: Learner, count: int) -> None:
    core, pace = learner.core, learner.pace
    # By then the errors are mostly noise, and say how well the weights are known.
    if pace.age >= 2 * core.settings.weights + 2 * PERIOD:
        noise = max(_FIRST_DOUBT * float(core.main.error_energy) / count, 1e-36)
        pace.mode, pace.seeded_memory, pace.noise = SOLVING, float(pace.age), 0.0
        take_seed(learner, noise)


@routine
def learn_short(learner: Learner, first: int, count: int, uneven: bool) -> None:
    """After the period that begins with output `first`, and that had `count` references to learn from."""
    core, pace, evidence, sums, main = learner.core, learner.pace, learner.evidence, learner.sums, learner.core.main
    size = core.settings.weights
    pace.age += count
    if pace.mode == STARTING:
        _start(learner, count)
        return
    if pace.seeded_memory > 0:
        take_seed(learner, pace.noise)
    # Errors that outrun the kernel width are a burst or a change, and until that is known they count for little.
    pace.tracker_noise = pace.noise if main.capped > 1 else clamp(float(main.spread) ** 2, 1e-36, pace.noise)
    _try_probe(learner, first)
    evidence.elapsed += PERIOD
    evidence.inflow += pace.slope * main.feature_energy / (size * pace.noise)
    alarm = pace.noise > _ALARM * evidence.usual_noise
    ends = evidence.elapsed >= (_shortest_window(learner) if alarm else evidence.length)
    if pace.mode == SOLVING:
        gather(learner, first, uneven)
        sums.elapsed, sums.count = sums.elapsed + PERIOD, sums.count + count
        if sums.shapeless and sums.count < 2 * size:
            ends = False
        elif ends or sums.elapsed >= sums.interval:
            solve(learner)
    else:
        tend_inverse(core, prior_variance(core))
    if abs(learner.clock.position) > _CLOCK_STEP:
        delay, learner.clock.position = clamp(learner.clock.position, -0.1, 0.1), 0.0
        delay_weights(learner, learner.held, 0, delay)
        delay_weights(learner, core.weights, core.weights.shape[1] - size, delay)
    if ends:
        if pace.mode == SOLVING:
            copy_weights(learner, True)
        _judge_window(learner, alarm)
