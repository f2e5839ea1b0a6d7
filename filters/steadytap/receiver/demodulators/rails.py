"""The demodulator for OQPSK, GMSK and NRZ, which all send real symbols on one axis once they are turned back.

    baseband -> NCO -> matched filter -> equalizer -> carrier, quarter turns -> real part -> less predicted noise

OQPSK has two such levels in each symbol, a quarter turn apart. GMSK has one, and a bit is the change between two.
NRZ has no carrier: the carrier's loop follows its DC, and past decisions put back what a high-pass filter took out.

Nothing holds the equalizer's imaginary output in place, so the loops look at the matched filter's output instead.
"""

from math import cos, sin
from typing import Annotated

import numpy as np

from steadytap.adaptive.kernels.features import slot_of
from steadytap.adaptive.kernels.state import Core
from steadytap.arrays import Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import load_pair, times
from steadytap.compiler.record import Range, Record, new
from steadytap.compiler.scalar import clamp
from steadytap.compiler.simd import LANES, c64, f32, fma, highest, larger, load, splat, store, total
from steadytap.receiver.baseband import Power
from steadytap.receiver.demodulators.equalizer import equalize, finish_run, first_window, read_run, refill
from steadytap.receiver.demodulators.levels import (
    DECIDED,
    FIT,
    JUDGED_ROWS,
    LEVEL,
    SQUARE,
    TRUST,
    firmness,
    follow_noise,
    judge,
    weigh_changes,
    weigh_levels,
    write_levels,
)
from steadytap.receiver.demodulators.linear import (
    SLIGHT_DOUBT,
    TIMING_JITTER,
    advance,
    doubt_of,
    follow_carrier,
    follow_gain,
    idle,
    is_upset,
    retune,
    steer_clock,
    weigh_doubt,
    weigh_timing,
)
from steadytap.receiver.demodulators.state import RIVALS, RUN, SCRATCH, SOFT, TIMING_JUMP, TURN, Demodulator, Small
from steadytap.receiver.modem.demapper import log_product

#: More rows for each level: the matched filter's output along and across the axis, and its change over one symbol in
#: both; what the droop's memory was; the error; the level without the noise that its neighbours predict; its variance.
ALONG, ACROSS, RISE, SWING, MEMORY, MISS, CLEANED, _NOISE, _ROWS = range(JUDGED_ROWS, JUDGED_ROWS + 9)
#: The share of the signal that a high-pass filter may take with each symbol, and the least that its memory loses.
MOST_DROOP, LEAST_LEAK = 0.3, 1 / 64
#: How much of a neighbour's error may be expected in a level.
MOST_SHARE = 0.6
#: At this wrong phase, data fits badly, and so does every idle pattern.
RIVAL_TURN = 1j ** (2 / 3)
# The DC after a packet looks like more of it. So a longer run than this, in vectors, is held until a change follows.
_LONGEST_STILL = 3
# The droop and the shares rest on about this many runs.
_MEMORY_RUNS = 64
# The neighbours of a vector's first and last level show across the axis. This is that noise, for each level.
_EDGE_NOISE = 0.05
# `SWING` over `ALONG` is at least the root of two for a tone that the symbols can make. Data stays far below this.
_TONE_SWING = 1.2

Share = Annotated[float, Range(-MOST_SHARE, MOST_SHARE)]


class Form(Record):
    rails: int  # levels in each symbol
    differential: bool  # GMSK
    audio: bool  # NRZ
    timing_slope: float  # the fall of `RISE` for each symbol of lateness, over the main path


class Channel(Record):
    """What the equalizer leaves to be known."""

    main: Annotated[float, Range(0.05, 8)]  # the symbols' amplitude at the matched filter's output
    droop: Annotated[float, Range(0, MOST_DROOP)]
    memory: Small  # a leaky sum of the decisions
    droop_energy: Power
    still: int  # NRZ: vectors since the last change
    # The shares of the errors one and two levels away that are in each level's own.
    near: Share
    far: Share
    share_energy: Power


class Rails(Bundle):
    demodulator: Demodulator
    form: Form
    channel: Channel
    quarters: Samples  # the turn that brings each level to the real axis, from the one before an even symbol on
    rows: Floats  # the run, with a vector before it and one after
    rival: Floats  # its levels at `RIVAL_TURN` or, for NRZ, half a symbol earlier


def new_rails(demodulator: Demodulator, modulation: str) -> Rails:
    rails, places = 1 + (modulation == "oqpsk"), np.arange(-1, 2 * RUN + LANES)
    # GMSK's higher frequency turns it a quarter forwards. With another quarter, that is a change of sign.
    quarters = 1j ** (places % 4) if modulation == "gmsk" else (-1j) ** (places % rails)
    slope = {"oqpsk": 2.6, "gmsk": 1.2, "nrz": 2.6}[modulation]
    return Rails(
        demodulator=demodulator,
        form=new(Form, rails=rails, differential=modulation == "gmsk", audio=modulation == "nrz", timing_slope=slope),
        channel=new(Channel, main=1),
        quarters=quarters.astype(np.complex64),
        rows=aligned_zeros(_ROWS, 2 * RUN + 2 * LANES, np.float32),
        rival=aligned_zeros(JUDGED_ROWS, 2 * RUN + 2 * LANES, np.float32),
    )


@routine
def _equalize_early(core: Core, window: int, missing: int) -> complex:
    """The output for a window whose newest features have not been read yet."""
    output = c64(0)
    whole = max(core.weights.shape[1] - missing, 0) // LANES * LANES
    for k in range(0, whole, LANES):
        product = times(load_pair(core.weights, 0, k), load_pair(core.line, 0, window + k))
        output += c64(complex(total(product[0]), total(product[1])))
    for k in range(whole, core.weights.shape[1] - missing):
        weight = c64(complex(core.weights[0, k], core.weights[1, k]))
        output += weight * c64(complex(core.line[0, window + k], core.line[1, window + k]))
    return output


@routine
def _read_levels(rails: Rails, first: int, count: int, middle: float) -> None:
    """Levels of this run, from number `first`. The carrier is that of the symbol `middle`, which may be a fraction.

    A symbol's position is that of its last level.
    """
    demodulator, form, channel, rows = rails.demodulator, rails.form, rails.channel, rails.rows
    core, loops, work = demodulator.core, demodulator.loops, demodulator.work
    stride, half, scale = 2 // form.rails, core.settings.frame // 2, f32(1 + loops.noise)
    place, window = first * stride + 1 - form.rails, first_window(core)
    main = 2 * (slot_of(core, core.state.outputs) - demodulator.structure.cursor) + 1
    phase, slope = loops.phase + loops.slope * (place / 2 - middle) / LANES, loops.slope * stride / (2 * LANES)
    offset, tilt, phase, slope = (phase, slope, 0.0, 0.0) if form.audio else (0.0, 0.0, phase, slope)
    carrier, step = c64(complex(cos(phase), -sin(phase))), c64(complex(1 - slope * slope / 2, -slope))
    droop, kept, memory = f32(channel.droop), f32(1 - max(channel.droop, LEAST_LEAK)), f32(channel.memory)
    odd, audio, unscale = 1 + (loops.odd & form.differential), form.audio, f32(-1) / scale
    for n in range(first, first + count):
        # Indices that are known not to be negative cost less.
        at, here, beyond = max(LANES + n, 0), max(main + place, 1), place - 2 * RUN + 2
        turn = carrier * rails.quarters[max(odd + n, 0)]
        if beyond > 0:
            output = _equalize_early(core, window + place * half, beyond * half)
        else:
            output, seen = equalize(core, window + place * half), core.inputs[here] * turn
            rows[ALONG, at], rows[ACROSS, at] = seen.real, seen.imag
            change = (core.inputs[here + 1] - core.inputs[here - 1]) * turn
            rows[RISE, at], rows[SWING, at] = change.real, change.imag
        restored = droop * memory - f32(offset)
        output *= turn
        rival = (output * c64(RIVAL_TURN)).real
        if audio and beyond <= 0:
            rival = equalize(core, window + (place - 1) * half).real
        rails.rival[LEVEL, at] = clamp(scale * rival + restored, f32(-1e3), f32(1e3))
        rows[LEVEL, at] = level = clamp(scale * output.real + restored, f32(-1e3), f32(1e3))
        if audio:
            rows[MEMORY, at], memory = memory, kept * memory + clamp(level + level, f32(-1), f32(1))
        if beyond <= 0 and place & 1 == 0 and place >= 0:
            # What the equalizer is taught, but for the decision.
            k = LANES + (place >> 1)
            work[TURN, k], work[TURN + 1, k], work[SOFT, k] = turn.real, turn.imag, restored * unscale
        place, carrier, offset = place + stride, carrier * step, offset + tilt
    channel.memory = memory if first < RUN * form.rails else channel.memory


@inline
def _weigh_rival(rails: Rails, at: int) -> float:
    """The real part of any steady envelope seems to have two levels, but at any phase; clipped noise at any time."""
    demodulator, fit = rails.demodulator, load(rails.rows, FIT, at)
    judge(rails.rival, at, demodulator.loops.noise)
    evidence = log_product(demodulator.work[SCRATCH:], (fit + fit) / (fit + load(rails.rival, FIT, at)))
    if rails.form.audio:
        weigh_changes(demodulator, evidence)
        soft = load(rails.rows, DECIDED, at)
        rails.channel.still = 0 if min(highest(soft), highest(-soft)) > 0.5 else rails.channel.still + 1
    else:
        weigh_doubt(demodulator, RIVALS, evidence)
    return evidence


@inline
def _weigh_group(rails: Rails, first: int) -> float:
    """Judge the levels of eight symbols, and steer the carrier by them. Returns their evidence for the lock."""
    demodulator, rows, count = rails.demodulator, rails.rows, LANES * rails.form.rails
    noise, lead, evidence = demodulator.loops.noise, splat(f32(0)), 0.0
    for at in range(LANES + first, LANES + first + count, LANES):
        weigh_levels(demodulator, rows, at)
        evidence += _weigh_rival(rails, at)
        trust, soft = load(rows, TRUST, at), load(rows, DECIDED, at)
        miss = trust * (load(rows, LEVEL, at) - soft)
        store(rows, MISS, at, miss)
        lead = lead + (miss if rails.form.audio else trust * soft * load(rows, ACROSS, at))
    slope = count * firmness(noise)
    measured = total(lead) / (slope * (1.0 if rails.form.audio else rails.channel.main))
    follow_carrier(demodulator, measured, (noise + (1e-4 if rails.form.audio else _EDGE_NOISE)) / slope)
    return evidence


@inline
def _follow_clock(rails: Rails) -> None:
    """The matched filter's output, along each decision, is level at the right instant."""
    demodulator, channel, rows, count = rails.demodulator, rails.channel, rails.rows, RUN * rails.form.rails
    rise = along = swing = across = alike = splat(f32(0))
    for at in range(LANES, LANES + count, LANES):
        weight = load(rows, TRUST, at) * load(rows, DECIDED, at)
        rise, along = fma(weight, load(rows, RISE, at), rise), fma(weight, load(rows, ALONG, at), along)
        swing, across = fma(weight, load(rows, SWING, at), swing), fma(weight, load(rows, ACROSS, at), across)
        alike = fma(weight, load(rows, DECIDED, at - rails.form.rails), alike)
    # Reversals show the timing twice as steeply as data does.
    noise, mass = demodulator.loops.noise, count if rails.form.differential else max(count - total(alike), 0.7 * count)
    slope = mass * rails.form.timing_slope * firmness(noise)
    # Where the symbols make a tone, an error of the phase looks like one of the timing.
    by_phase = -total(swing) * total(across) / max(total(along), count * channel.main / 2)
    late, least = (by_phase - total(rise)) / (slope * channel.main), (noise + _EDGE_NOISE) / slope
    is_still = not rails.form.differential and total(alike) > 0.85 * count
    if not is_still and abs(total(swing)) < _TONE_SWING * total(along):
        weigh_timing(demodulator, late, least)
        steer_clock(demodulator, late, least, TIMING_JITTER)
    else:
        demodulator.doubts[TIMING_JUMP] = 0
    if not is_upset(demodulator):
        channel.main = clamp(channel.main + (total(along) / count - channel.main) / 16, 0.05, 8.0)


@inline
def _clean(rails: Rails, learning: bool) -> None:
    """An equalizer leaves coloured noise. Take from each level what the errors on both sides of it predict."""
    channel, rows, count = rails.channel, rails.rows, RUN * rails.form.rails
    judge(rows, LANES + count, rails.demodulator.loops.noise)
    after = load(rows, LEVEL, LANES + count) - load(rows, DECIDED, LANES + count)
    store(rows, MISS, LANES + count, load(rows, TRUST, LANES + count) * after)
    near_sum = far_sum = energy = droop_sum = droop_energy = splat(f32(0))
    for at in range(LANES, LANES + count, LANES):
        near, far = (
            load(rows, MISS, at - 1) + load(rows, MISS, at + 1),
            load(rows, MISS, at - 2) + load(rows, MISS, at + 2),
        )
        predicted = fma(near, splat(f32(channel.near)), far * splat(f32(channel.far)))
        store(rows, CLEANED, at, load(rows, LEVEL, at) - predicted)
        store(
            rows,
            _NOISE,
            at,
            larger(load(rows, SQUARE, at) * splat(f32(1 / 12)), splat(f32(rails.demodulator.loops.noise))),
        )
        miss, memory = load(rows, MISS, at), load(rows, MEMORY, at)
        near_sum, far_sum = fma(miss - predicted, near, near_sum), fma(miss - predicted, far, far_sum)
        energy, droop_sum = fma(near, near, fma(far, far, energy)), fma(miss, memory, droop_sum)
        droop_energy = fma(memory, memory, droop_energy)
    if learning:
        channel.share_energy += total(energy) / 2 - channel.share_energy / _MEMORY_RUNS + 1e-9
        channel.near = clamp(channel.near + total(near_sum) / channel.share_energy, -MOST_SHARE, MOST_SHARE)
        channel.far = clamp(channel.far + total(far_sum) / channel.share_energy, -MOST_SHARE, MOST_SHARE)
        channel.droop_energy += total(droop_energy) - channel.droop_energy * 4 / _MEMORY_RUNS + 1e-9
        channel.droop = clamp(channel.droop - total(droop_sum) / channel.droop_energy, 0.0, MOST_DROOP)


@inline
def _change(before: float, now: float, noise: float) -> float:
    """The level whose odds are those of a change of sign between two. `log(1 + exp(-x))` is taken as a line."""
    one, other, knee = abs(before), abs(now), f32(1.25 * noise)
    size = min(one, other) - f32(0.277) * (max(knee - abs(one - other), f32(0)) - max(knee - one - other, f32(0)))
    return size if (before < 0) != (now < 0) else -size


@inline
def _write_run(rails: Rails, out: Floats, index: int) -> None:
    """Also gives the equalizer its lesson."""
    demodulator, form, rows = rails.demodulator, rails.form, rails.rows
    for k in range(RUN):
        demodulator.work[SOFT, LANES + k] += rows[DECIDED, LANES + form.rails * (k + 1) - 1]
    if form.differential:
        for at in range(LANES, LANES + RUN):
            rows[LEVEL, at] = _change(rows[CLEANED, at - 1], rows[CLEANED, at], rows[_NOISE, at])
    levels, end = rows[LEVEL if form.differential else CLEANED], LANES + RUN * form.rails
    write_levels(demodulator, levels[LANES:end], rows[_NOISE, LANES:end], out, index)


@inline
def idle_rails(rails: Rails, frequency: float, out: Floats, index: int) -> float:
    return idle(rails.demodulator, frequency, out, index)


@routine
def demodulate_rails(rails: Rails, out: Floats, index: int) -> tuple[int, float]:
    """Write the next run to `out` at `index`. Returns how many of it are vouched for, and the evidence for the lock."""
    demodulator, form, rows = rails.demodulator, rails.form, rails.rows
    power, count, middle = read_run(demodulator)[0], RUN * form.rails, (LANES - 1) / 2
    if form.differential and rows[CLEANED, LANES - 1] == 0:
        _read_levels(rails, -1, 1, middle)
        rows[CLEANED, LANES - 1] = rows[LEVEL, LANES - 1]
    vouched, proof = 0, 0.0
    for first in range(0, RUN, LANES):
        _read_levels(rails, first * form.rails, LANES * form.rails, first + middle)
        proof += _weigh_group(rails, first * form.rails)
        is_sure = doubt_of(demodulator) < SLIGHT_DOUBT and rails.channel.still <= _LONGEST_STILL
        vouched = first + LANES if is_sure else vouched
    _read_levels(rails, count, 2, RUN + middle)
    advance(demodulator)
    _follow_clock(rails)
    trusted, too_weak = follow_noise(demodulator, rows, LANES, count)
    sound = trusted > 0.5 and not is_upset(demodulator)
    _clean(rails, sound)
    _write_run(rails, out, index)
    finish_run(demodulator, sound)
    if follow_gain(demodulator, power, too_weak) | (not form.audio and retune(demodulator)):
        refill(demodulator)
    for row in (DECIDED, MISS, CLEANED):
        store(rows, row, 0, load(rows, row, count))
    store(demodulator.work, SOFT, 0, load(demodulator.work, SOFT, RUN))
    return vouched if demodulator.doubts[TIMING_JUMP] < SLIGHT_DOUBT else 0, proof
