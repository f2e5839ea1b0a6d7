"""The demodulator for PSK, QAM and APSK: one run of symbols, its loops, and the evidence against the lock.

The loops use soft decisions, so they hold where most hard ones would mislead them. They stand still while the
symbols do not fit at all, or have jumped. A burst of noise then passes, and a slip stays in view until it has
ended the lock.
"""

from math import cos, exp, inf, log, log2, pi, sin, sqrt

from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import Pair, dot, load_pair, splat_pair, store_pair, times
from steadytap.compiler.scalar import clamp, lesser, power_of
from steadytap.compiler.simd import LANES, Vector, c64, f32, fma, highest, if_below, larger, load, splat, store, total
from steadytap.receiver.baseband import read_matched, wrapped
from steadytap.receiver.demodulators.equalizer import (
    equalize,
    equalize_eight,
    finish_run,
    first_window,
    read_run,
    refill,
)
from steadytap.receiver.demodulators.records import turning_of, write_run
from steadytap.receiver.demodulators.state import (
    CLOCK_RANGE,
    ERROR,
    KNOWN,
    LANE,
    MISFIT,
    NEAREST,
    PHASE_JUMP,
    PRECISION,
    REFERENCE,
    RIVALS,
    RUN,
    SCRATCH,
    SILENCE,
    SOFT,
    SYMBOL,
    TIMING_JUMP,
    TURN,
    VOID,
    Demodulator,
)
from steadytap.receiver.demodulators.tracker import follow
from steadytap.receiver.demodulators.weighting import WAKING_ERROR, note_reading, weigh_run
from steadytap.receiver.modem.demapper import (
    LOUDEST_NOISE,
    OUTLIERS,
    Demapper,
    alternated,
    demap,
    distance,
    likelihood,
    log_product,
    or_outlier,
    over_rival,
    unalternated,
)

# Doubts are log-likelihood ratios against the lock. Below the first, symbols are vouched for. Above the second, the
# loops stand still. A true lock reaches the third about once in a billion tries.
SLIGHT_DOUBT, _UPSET, GRAVE_DOUBT, _MOST_DOUBT = 4.0, 10.0, 20.0, 30.0
# Slopes of the two timing detectors, for each symbol of lateness.
DECISION_SLOPE, _SHAPE_SLOPE = 1.8, 1.1
# The equalizer can absorb what the decisions see of timing and gain, and would let both drift off together.
# So the pulse shape and the input power, which are noisier, get a small say.
# In strong noise the decisions know little more than the shape does, and it gets up to half.
_SHAPE_SHARE, _POWER_SHARE = 0.1, 0.015
# In symbols: a jump of the timing that counts as a slip, and the jitter that the clock may have.
_TIMING_SLIP, TIMING_JITTER = 0.25, 0.05
# The residual carrier goes to the NCO beyond this, in cycles a symbol. It then costs the matched filter -50 dB.
_RESIDUAL_REACH = 0.002
_LEAST_SAY = 2.5
MER_RUNS = 32


@inline
def weigh_doubt(demodulator: Demodulator, kind: int, evidence: float) -> None:
    demodulator.doubts[kind] = clamp(demodulator.doubts[kind] - evidence, 0.0, _MOST_DOUBT)


@inline
def _against_jump(measured: float, variance: float, jump: float) -> float:
    """The log-likelihood ratio of no jump to one of this size, either way."""
    lean = abs(jump * measured / variance)
    certain = jump * jump / (2 * variance) - lean
    return certain if certain > _MOST_DOUBT else certain + log(2 / (1 + exp(-2 * lean)))


@inline
def doubt_of(demodulator: Demodulator) -> float:
    doubt = 0.0
    for value in demodulator.doubts:
        doubt = max(doubt, value)
    return doubt


@inline
def is_upset(demodulator: Demodulator) -> bool:
    doubts = demodulator.doubts
    return bool(max(doubts[MISFIT], doubts[SILENCE], doubts[PHASE_JUMP], doubts[TIMING_JUMP]) > _UPSET)


@inline
def _slopes_at(demapper: Demapper, noise: float) -> tuple[float, float]:
    place = clamp(log2(LOUDEST_NOISE / noise), 0.0, demapper.slopes.shape[1] - 1.001)
    slopes, part = demapper.slopes[:, int(place) :], place - int(place)
    return slopes[0, 0] + part * (slopes[0, 1] - slopes[0, 0]), slopes[1, 0] + part * (slopes[1, 1] - slopes[1, 0])


@inline
def _worst_fit(demapper: Demapper, noise: float) -> float:
    """The most that one vector says against the lock: about what two good ones say for it.

    In strong noise that is little, and a few impulses in a row would otherwise end a true lock.
    """
    return -max(2 * LANES * log((1 + 1 / noise) / len(demapper.points)), _LEAST_SAY)


@inline
def _absence(demodulator: Demodulator) -> float:
    """The doubt that the signal is there at all."""
    return float(max(demodulator.doubts[MISFIT], demodulator.doubts[SILENCE]))


@inline
def _is_void(demodulator: Demodulator, before: float, fitting: float) -> bool:
    """Whether a vector holds no signal. The first that does not fit may still hold the end of a packet.

    Once the gain has followed a burst of noise, its symbols look ordinary.
    """
    moved = demodulator.sync.gain != demodulator.loops.steady_gain
    return (before > GRAVE_DOUBT and _absence(demodulator) >= _MOST_DOUBT) or (moved and fitting < 0)


@inline
def _has_quiet_part(demodulator: Demodulator) -> bool:
    """Whether part of the run is no louder than usual. A rise in its power is then an impulse, not a jump of gain."""
    work, least = demodulator.work, f32(inf)
    for k in range(LANES, LANES + RUN, LANES):
        least = lesser(total(dot(load_pair(work, SYMBOL, k), load_pair(work, SYMBOL, k))), least)
    usual = 1.5 * LANES * (1 + demodulator.loops.noise)
    return least < usual and demodulator.sync.gain == demodulator.loops.steady_gain


@inline
def _turn_of(radians: float) -> complex:
    """`exp(j radians)`. Within a turn either way it is a series for an eighth of the angle, squared three times."""
    if abs(radians) > 2 * pi:
        return complex(cos(radians), sin(radians))
    angle, square = radians / 8, radians * radians / 64
    real = fma(square, fma(square, fma(square, fma(square, 1 / 40320, -1 / 720), 1 / 24), -1 / 2), 1.0)
    turn = complex(real, angle * fma(square, fma(square, fma(square, -1 / 5040, 1 / 120), -1 / 6), 1.0))
    for _ in range(3):
        turn *= turn
    return turn


@inline
def _mark_known(demodulator: Demodulator) -> int:
    """Lay out the known symbols of this run as the demodulator will see them. Returns how many there are."""
    work, first, orientation = demodulator.work, demodulator.loops.training_at, demodulator.orientation
    work[KNOWN] = 0
    start, stop = max(-first, 0), min(len(demodulator.training) - first, RUN)
    back = _turn_of(-orientation.next_turn) if start < stop else 0j
    for i in range(start, stop):
        known = demodulator.training[first + i] * back
        work[KNOWN, LANES + i], work[REFERENCE, LANES + i] = 1, known.real
        work[REFERENCE + 1, LANES + i] = -known.imag if orientation.next_mirrored else known.imag
    return max(stop - start, 0)


@routine
def _feed_back(demodulator: Demodulator, at: int, window: int) -> None:
    """Put the decision before the symbol `at` into the delay line, as the equalizer would have given it."""
    core, work = demodulator.core, demodulator.work
    before = c64(complex(work[REFERENCE, at - 1], work[REFERENCE + 1, at - 1]))
    if at % LANES and not work[KNOWN, at - 1]:
        seen = c64(complex(work[SYMBOL, at - 1], work[SYMBOL + 1, at - 1]))
        alternation, lane = demodulator.demapper.alternation, (at - 1 + demodulator.loops.odd) % 2
        least = f32(inf)
        for plain in demodulator.demapper.points:
            point = plain * c64(complex(alternation[0, lane], alternation[1, lane]))
            before, least = point if power_of(seen - point) < least else before, lesser(power_of(seen - point), least)
    before *= c64(complex(work[TURN, at - 1], -work[TURN + 1, at - 1]))
    newest = window + core.weights.shape[1] - 1
    core.line[0, newest], core.line[1, newest] = before.real, before.imag


@inline
def _equalize_vector(demodulator: Demodulator, first: int, window: int) -> Pair:
    """The next eight symbols. A least-squares equalizer shrinks them by `1 + noise`, which is undone here."""
    core, work, loops = demodulator.core, demodulator.work, demodulator.loops
    angle = load(work, LANE, 0) * splat(f32(-loops.slope))
    across = fma(angle * angle, splat(f32(-0.5)), splat(f32(1))), angle
    turn, scale = times(across, splat_pair(_turn_of(-loops.phase))), f32(1 + loops.noise)
    store_pair(work, TURN, first, turn)
    if not demodulator.structure.feedback:
        symbols = times(equalize_eight(core, window), (splat(scale) * turn[0], splat(scale) * turn[1]))
        store_pair(work, SYMBOL, first, symbols)
        return symbols
    for at in range(first, first + LANES):
        _feed_back(demodulator, at, window)
        symbol = equalize(core, window) * c64(complex(scale * work[TURN, at], scale * work[TURN + 1, at]))
        work[SYMBOL, at], work[SYMBOL + 1, at] = symbol.real, symbol.imag
        window += core.settings.frame
    return load_pair(work, SYMBOL, first)


@inline
def _either(known: Vector, then: Pair, otherwise: Pair) -> Pair:
    half = splat(f32(0.5))
    return if_below(half, known, then[0], otherwise[0]), if_below(half, known, then[1], otherwise[1])


@inline
def _decide(
    demodulator: Demodulator, first: int, symbol: Pair, noise: float, worst_fit: float
) -> tuple[Pair, Vector, Vector, float]:
    """Returns the soft decisions, their squared errors, the trust in them, and the evidence for a steady phase."""
    demapper, work, odd = demodulator.demapper, demodulator.work, demodulator.loops.odd
    plain, scratch, half = unalternated(demapper, symbol, odd), work[SCRATCH:], splat(f32(0.5))
    soft, nearest, square, ratio = demap(demapper, plain, noise)
    soft, nearest = alternated(demapper, soft, odd), alternated(demapper, nearest, odd)
    known, sent = load(work, KNOWN, first), load_pair(work, REFERENCE, first)
    soft, reference = _either(known, sent, soft), _either(known, sent, nearest)
    if total(known) > 0:
        square = if_below(half, known, distance(symbol, reference), square)
        ratio = if_below(half, known, likelihood(symbol, square, noise), ratio)
    fit, proof = or_outlier(ratio), 0.0
    fitting, before = log_product(scratch, fit), _absence(demodulator)
    weigh_doubt(demodulator, MISFIT, max(fitting, worst_fit))
    silent = log_product(scratch, or_outlier(likelihood(symbol, dot(symbol, symbol), noise)))
    weigh_doubt(demodulator, SILENCE, fitting - silent)
    for rival in range(len(demapper.rivals)):
        over = if_below(half, known, splat(f32(2)), over_rival(demapper, plain, noise, fit, rival))
        evidence = log_product(scratch, over)
        weigh_doubt(demodulator, RIVALS + rival, evidence)
        proof = proof if rival else evidence
    store(work, VOID, first, splat(f32(_is_void(demodulator, before, fitting))))
    trust = ratio * splat(f32(1 - OUTLIERS)) / fit
    store_pair(work, SOFT, first, soft)
    store_pair(work, NEAREST, first, nearest)
    store_pair(work, REFERENCE, first, reference)
    store_pair(work, ERROR, first, (trust * (soft[0] - symbol[0]), trust * (soft[1] - symbol[1])))
    return soft, square, trust, proof


@inline
def follow_carrier(demodulator: Demodulator, lead: float, variance: float) -> None:
    loops, tolerance = demodulator.loops, demodulator.structure.phase_tolerance
    weigh_doubt(demodulator, PHASE_JUMP, _against_jump(lead, max(loops.phase_scatter, variance), tolerance))
    if is_upset(demodulator):
        variance = inf
    else:
        loops.phase_scatter = clamp(loops.phase_scatter + (lead * lead - loops.phase_scatter) / 64, 1e-9, 1e3)
    phase, slope, curve = follow(demodulator.carrier, lead, variance, 0.4 * tolerance)
    loops.phase = 2 * pi * wrapped((loops.phase + loops.slope + loops.curve / 2 + phase) / (2 * pi))
    loops.slope, loops.curve = (
        clamp(loops.slope + loops.curve + slope, -2.0, 2.0),
        clamp(loops.curve + curve, -1.0, 1.0),
    )


@inline
def weigh_timing(demodulator: Demodulator, late: float, least: float) -> None:
    """`late` is in symbols, and `least` is the lowest variance that it can have."""
    variance = max(demodulator.loops.timing_scatter, 2 * least)
    weigh_doubt(demodulator, TIMING_JUMP, _against_jump(late, variance, _TIMING_SLIP))


@inline
def steer_clock(demodulator: Demodulator, late: float, least: float, jitter: float) -> None:
    loops, sync, late, variance = demodulator.loops, demodulator.sync, clamp(late, -4.0, 4.0), inf
    if not is_upset(demodulator):
        loops.timing_scatter = variance = max(
            loops.timing_scatter + (late * late - loops.timing_scatter) / 32, least, 1e-9
        )
    shift, stretch, _ = follow(demodulator.clock, -late, variance, jitter)
    shift = demodulator.baseband.shape.per_symbol * clamp(shift - stretch / 2, -0.5, 0.5)
    sync.position, sync.phase = sync.position + shift, sync.phase + shift * sync.frequency
    sync.step = clamp(sync.step + stretch / RUN, 1 - CLOCK_RANGE, 1 + CLOCK_RANGE)


@inline
def _follow_clock(demodulator: Demodulator, by_shape: float, slope: float) -> None:
    """Mueller and Mueller's detector, on the errors and the soft decisions."""
    loops, work, summed = demodulator.loops, demodulator.work, splat(f32(0))
    for k in range(LANES, LANES + RUN, LANES):
        summed = summed + dot(load_pair(work, ERROR, k), load_pair(work, SOFT, k - 1))
        summed = summed - dot(load_pair(work, ERROR, k - 1), load_pair(work, SOFT, k))
    late = total(summed) / (RUN * DECISION_SLOPE * slope)
    # An idle pattern shows neither the timing nor the detector's noise.
    least = loops.noise / (RUN * DECISION_SLOPE**2 * slope)
    weigh_timing(demodulator, late, least)
    share = min(_SHAPE_SHARE + loops.noise / 2, 0.5)
    steer_clock(demodulator, late + share * (by_shape * (1 + loops.noise) / _SHAPE_SLOPE - late), least, TIMING_JITTER)


@inline
def follow_gain(demodulator: Demodulator, power: float, too_weak: float) -> bool:
    """Fine gain from the decisions. Returns whether the gain jumped instead, to follow a jump in power."""
    loops, sync, before = demodulator.loops, demodulator.sync, demodulator.sync.gain
    if is_upset(demodulator):
        ratio = power * (loops.steady_gain / before) ** 2 / loops.power
        sync.gain = loops.steady_gain if 0.5 < ratio < 2 or ratio == 0 else loops.steady_gain / sqrt(ratio)
    else:
        share = clamp(0.02 / loops.noise, 0.05, 0.35)
        sync.gain *= 1 + share * (clamp(too_weak, -0.3, 0.3) + _POWER_SHARE * clamp(1 - power, -1.0, 1.0))
        loops.power = clamp(loops.power + (min(power, 2 * loops.power) - loops.power) / 16, 1e-3, 1e3)
    sync.gain = clamp(sync.gain, 1e-16, 1e16)
    loops.steady_gain = loops.steady_gain if is_upset(demodulator) else sync.gain
    return not 0.8 < sync.gain / before < 1.25


@inline
def retune(demodulator: Demodulator) -> bool:
    """Hand the residual carrier to the NCO, so that the signal stays in the middle of the matched filter."""
    loops, sync, offset = demodulator.loops, demodulator.sync, demodulator.loops.slope / (2 * pi * LANES)
    if abs(offset) < _RESIDUAL_REACH:
        return False
    sync.frequency = clamp(sync.frequency + offset / (demodulator.baseband.shape.per_symbol * sync.step), -1e4, 1e4)
    loops.phase, loops.slope = loops.phase - loops.slope * (LANES - 1) / (2 * LANES), 0.0
    return True


@routine
def write_records(demodulator: Demodulator, out: Floats, first: int) -> float:
    """Write the run to a ring of records, whose length is a power of two. Returns the mean power of its errors."""
    work, orientation, loops = demodulator.work, demodulator.orientation, demodulator.loops
    noise, one = splat(f32(max(loops.noise, 1e-6))), splat(f32(1))
    for k in range(LANES, LANES + RUN, LANES):
        # A symbol that is far from every point has met more than the usual noise.
        miss = distance(load_pair(work, SYMBOL, k), load_pair(work, REFERENCE, k)) * splat(f32(1 / 8))
        store(work, PRECISION, k, (one - load(work, VOID, k)) / larger(miss, noise))
    width = demodulator.weighting.vigil.width or demodulator.core.main.width
    power = write_run(demodulator, work, turning_of(demodulator), width, out, first)
    if -RUN < loops.training_at <= 0:
        orientation.turn, orientation.mirrored = orientation.next_turn, orientation.next_mirrored
    if not is_upset(demodulator):
        loops.error_runs = min(loops.error_runs + 1, MER_RUNS)
        loops.error_power += (power - loops.error_power) / loops.error_runs
    return power


@inline
def advance(demodulator: Demodulator) -> None:
    sync = demodulator.sync
    distance = RUN * demodulator.baseband.shape.per_symbol * sync.step
    sync.position, sync.phase = sync.position + distance, wrapped(sync.phase + distance * sync.frequency)


@routine
def demodulate(demodulator: Demodulator, out: Floats, index: int) -> tuple[int, float]:
    """Write the next run to `out` at `index`. Returns how many of it are vouched for, and the evidence for the lock."""
    core, loops, work = demodulator.core, demodulator.loops, demodulator.work
    note_reading(demodulator)
    power, by_shape = read_run(demodulator)
    known, window = _mark_known(demodulator), first_window(core)
    noise = max(f32(loops.noise), demodulator.demapper.layout.least_noise)
    phase_slope, timing_slope = (1.0, 1.0) if known == RUN else _slopes_at(demodulator.demapper, noise)
    variance = max(loops.noise, 1e-5) / (2 * LANES * phase_slope)
    worst_fit = _worst_fit(demodulator.demapper, noise)
    count = error = match = energy = worst = splat(f32(0))
    vouched, proof = 0, 0.0
    for first in range(LANES, LANES + RUN, LANES):
        symbol = _equalize_vector(demodulator, first, window)
        soft, square, trust, evidence = _decide(demodulator, first, symbol, noise, worst_fit)
        lead = total(trust * (symbol[1] * soft[0] - symbol[0] * soft[1])) / (LANES * phase_slope)
        follow_carrier(demodulator, lead, variance)
        along, worst = dot(symbol, soft), larger(square, worst)
        count, error, match = count + trust, fma(trust, square, error), fma(trust, along, match)
        energy = fma(trust, square + along + along - dot(symbol, symbol), energy)
        vouched, proof = first if doubt_of(demodulator) < SLIGHT_DOUBT else vouched, proof + evidence
        window += LANES * core.settings.frame
    advance(demodulator)
    if demodulator.baseband.shape.per_symbol > 1:
        _follow_clock(demodulator, by_shape, timing_slope)
    error_power, sound = write_records(demodulator, out, index), not is_upset(demodulator)
    if demodulator.structure.weighted:
        weigh_run(demodulator, out, index, highest(worst) > WAKING_ERROR * loops.noise, sound, error_power)
    if sound:
        loops.noise = clamp(loops.noise + (total(error) - total(count) * loops.noise) / (16 * RUN), 1e-9, LOUDEST_NOISE)
    elif _has_quiet_part(demodulator):
        power = min(power, loops.power)
    finish_run(demodulator, sound and total(count) > RUN / 2)
    if follow_gain(demodulator, power, (total(energy) - total(match)) / RUN) | retune(demodulator):
        refill(demodulator)
    for row in range(TURN, KNOWN):
        store(work, row, 0, load(work, row, RUN))
    loops.training_at = min(loops.training_at + RUN, len(demodulator.training))
    return vouched if demodulator.doubts[TIMING_JUMP] < SLIGHT_DOUBT else 0, proof


@routine
def idle(demodulator: Demodulator, frequency: float, out: Floats, index: int) -> float:
    """Without a hypothesis: write a run of the matched filter's output at unit power. Returns the power it had."""
    sync, work, demapper = demodulator.sync, demodulator.work, demodulator.demapper
    symbols, step = demodulator.unequalized, demodulator.baseband.shape.per_symbol * sync.step
    read_matched(demodulator.baseband, sync.position, step, frequency, wrapped(sync.position * frequency), 1.0, symbols)
    power = 0.0
    for i in range(RUN):
        power += power_of(symbols[i] + 0j) / RUN
    if power > 0:
        ratio = power * sync.gain**2
        sync.gain = clamp(sync.gain / sqrt(1 + (ratio - 1) / 8 if 0.5 < ratio < 2 else ratio), 1e-16, 1e16)
    for i in range(RUN):
        work[SYMBOL, LANES + i], work[SYMBOL + 1, LANES + i] = sync.gain * symbols[i].real, sync.gain * symbols[i].imag
    for first in range(LANES, LANES + RUN, LANES):
        plain = unalternated(demapper, load_pair(work, SYMBOL, first), False)
        nearest = alternated(demapper, demap(demapper, plain, f32(1))[1], False)
        store_pair(work, NEAREST, first, nearest)
        store_pair(work, REFERENCE, first, nearest)
    write_records(demodulator, out, index)
    advance(demodulator)
    return min(power, 1e38)
