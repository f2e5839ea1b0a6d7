"""The demodulator for FSK of any index. It needs no carrier phase.

    baseband -> NCO -> channel filter -> impulse weights -> 8 templates -> best sequence with a 1, less that with a 0

Each symbol is matched with the waveform of every pattern of three bits. The matches of three symbols in a row are
added with the phases that those bits imply, as far as the transmitter's phase has proved to be continuous. The result
is taken relative to the samples' own size, so that it is the same at any gain, and small in noise of any power.
"""

from math import cos, inf, pi, sin, sqrt
from typing import Annotated

import numpy as np

from steadytap.arrays import Floats, Samples, aligned_zeros
from steadytap.compiler.bundle import Bundle
from steadytap.compiler.jit import inline, kernel, routine
from steadytap.compiler.pairs import Pair, dot, load_pair, splat_pair, store_pair, times
from steadytap.compiler.record import Range, Record, new
from steadytap.compiler.scalar import clamp, power_of
from steadytap.compiler.simd import LANES, Vector, f32, fma, highest, larger, load, root, splat, store, total
from steadytap.receiver.baseband import read_matched
from steadytap.receiver.demodulators.levels import (
    DECIDED,
    JUDGED_ROWS,
    LEVEL,
    TRUST,
    firmness,
    follow_noise,
    weigh_changes,
    weigh_levels,
    write_levels,
)
from steadytap.receiver.demodulators.linear import SLIGHT_DOUBT, advance, doubt_of, is_upset, steer_clock, weigh_timing
from steadytap.receiver.demodulators.state import RUN, TIMING_JUMP, Demodulator
from steadytap.receiver.demodulators.tracker import follow
from steadytap.receiver.modem.keying import PATTERNS, PER_SYMBOL

LEAST_INDEX, MOST_INDEX = 0.25, 5.5
#: Above this index, every other sample is too few.
WIDE_INDEX = 1.6
# More rows: each symbol's energy, the frequency that its first and its second half show, and its level's
# stretch and variance.
_ENERGY, _EARLY, _LATE, _STRETCH, _NOISE, _ROWS = range(JUDGED_ROWS, JUDGED_ROWS + 6)
# A sample beyond this many times the mean power is an impulse, and counts for less the larger it is.
_PEAK = 3.0
# Scatter of the phase from symbol to symbol costs nothing while it is well below this, in square radians.
_HARMLESS = 0.15
# In cycles a symbol: the jitter that the centre may have.
_CENTRE_JITTER = 0.02
_INDEX_RUNS = 32
# Wrong levels are as frequent as Gaussian noise of this much more power would make them.
_HEAVY_TAIL = 1.2
# Cheap transmitters' clocks wander. So only this share of a timing error counts towards a slip, and the clock's loop
# may be so wide that it jitters by this much of a symbol.
_LOOSE_CLOCK, _CLOCK_JITTER = 0.5, 0.2

Scatter = Annotated[float, Range(0, 4)]


class Keying(Record):
    index: Annotated[float, Range(LEAST_INDEX, MOST_INDEX)]
    drawn_index: Annotated[float, Range(0, MOST_INDEX)]  # that of the templates
    bandwidth_time: Annotated[float, Range(0.2, 8)]
    wide: bool  # every sample is read
    scale: Annotated[float, Range(0.1, 1e3)]  # from the detector's output to levels of 1
    # The mean square change between the matches of successive symbols: of their size, and of their phase.
    radial: Scatter
    angular: Scatter
    runs: Annotated[float, Range(0, _INDEX_RUNS)]  # behind the index


class Detector(Bundle):
    keying: Keying
    phases: Floats  # of `pattern_phases`
    templates: Samples  # the same at the index, turned backwards
    # At a low index, a bit is less certain beside another. These even that out, for 0, 1 and 2 unlike neighbours.
    stretches: Floats
    # A run with one more symbol on either side, which stands in column 0: its samples, and its matches.
    columns: Floats
    matches: Floats
    rows: Floats  # for the run itself from column 1


class Tones(Bundle):
    demodulator: Demodulator
    detector: Detector
    samples: Samples


def new_detector() -> Detector:
    return Detector(
        keying=new(Keying, index=1, bandwidth_time=1, scale=1),
        phases=np.zeros((PATTERNS, PER_SYMBOL + 1), np.float32),
        templates=np.zeros((PATTERNS, PER_SYMBOL + 1), np.complex64),
        stretches=np.ones(3, np.float32),
        columns=aligned_zeros(2 * PER_SYMBOL, RUN + LANES, np.float32),
        matches=aligned_zeros(2 * PATTERNS, RUN + LANES, np.float32),
        rows=aligned_zeros(_ROWS, RUN + LANES, np.float32),
    )


def new_tones(demodulator: Demodulator) -> Tones:
    return Tones(
        demodulator=demodulator, detector=new_detector(), samples=np.zeros((RUN + 2) * PER_SYMBOL, np.complex64)
    )


@inline
def _samples_of(keying: Keying) -> int:
    return PER_SYMBOL if keying.wide else PER_SYMBOL // 2


@inline
def _coherence(keying: Keying) -> float:
    """How much a neighbour's phase counts: 1 if only noise moves it, and 0 if it is arbitrary."""
    return 1 / (1 + 2 * max(keying.angular - keying.radial, 0.0) / max(keying.radial, _HARMLESS))


@inline
def _size(pair: Pair) -> Vector:
    return root(dot(pair, pair))


@inline
def _match(detector: Detector, count: int, at: int) -> None:
    """Weigh the samples of eight symbols, and match them with each template."""
    columns, rows, peak = detector.columns, detector.rows, splat(f32(_PEAK))
    energy = early = late = splat(f32(0))
    for n in range(count):
        sample = load_pair(columns, 2 * n, at)
        power = dot(sample, sample)
        weight = peak / larger(power, peak)
        sample = sample[0] * weight, sample[1] * weight
        store_pair(columns, 2 * n, at, sample)
        energy = fma(power, weight, energy)
        if n and 2 * n != count:
            before = load_pair(columns, 2 * n - 2, at)
            turn = sample[1] * before[0] - sample[0] * before[1]
            early, late = (early + turn, late) if 2 * n < count else (early, late + turn)
    store(rows, _ENERGY, at, energy)
    store(rows, _EARLY, at, early)
    store(rows, _LATE, at, late)
    for pattern in range(PATTERNS):
        real = imag = splat(f32(0))
        for n in range(count):
            product = times(load_pair(columns, 2 * n, at), splat_pair(detector.templates[pattern, n]))
            real, imag = real + product[0], imag + product[1]
        store_pair(detector.matches, 2 * pattern, at, (real, imag))


@inline
def _best_sequence(detector: Detector, count: int, at: int, pattern: int, coherence: float) -> Vector:
    """The largest sum of three symbols' matches in which the middle one has this pattern."""
    matches, templates, loose = detector.matches, detector.templates, splat(f32(1 - coherence))
    middle, onward = load_pair(matches, 2 * pattern, at), splat_pair(templates[pattern, count] * f32(coherence))
    one, other = load_pair(matches, 4 * (pattern % 4), at + 1), load_pair(matches, 4 * (pattern % 4) + 2, at + 1)
    one_size, other_size, one, other = _size(one), _size(other), times(one, onward), times(other, onward)
    best = splat(f32(0))
    for earlier in (pattern // 2, pattern // 2 + 4):
        before = load_pair(matches, 2 * earlier, at - 1)
        turned = times(before, splat_pair(templates[earlier, count].conjugate() * f32(coherence)))
        real, imag = middle[0] + turned[0], middle[1] + turned[1]
        summed = larger(
            fma(loose, one_size, _size((real + one[0], imag + one[1]))),
            fma(loose, other_size, _size((real + other[0], imag + other[1]))),
        )
        best = larger(fma(loose, _size(before), summed), best)
    return best


@routine
def _detect(detector: Detector, samples: Samples) -> None:
    """The levels of a run, from samples of unit power that start a symbol before it and end a symbol after."""
    keying, rows, count = detector.keying, detector.rows, _samples_of(detector.keying)
    if abs(keying.index - keying.drawn_index) > 0.004:
        keying.drawn_index = keying.index
        for pattern in range(PATTERNS):
            for n in range(count + 1):
                angle = keying.index * detector.phases[pattern, n]
                detector.templates[pattern, n] = complex(cos(angle), -sin(angle))
    for n in range(count):
        real, imag = detector.columns[2 * n], detector.columns[2 * n + 1]
        for k in range(RUN + 2):
            real[k], imag[k] = samples[k * count + n].real, samples[k * count + n].imag
    for at in range(0, RUN + LANES, LANES):
        _match(detector, count, at)
    coherence = _coherence(keying)
    for at in range(1, RUN + 1, LANES):
        zero = one = splat(f32(0))
        for pattern in range(PATTERNS):
            best = _best_sequence(detector, count, at, pattern, coherence)
            zero, one = (zero, larger(best, one)) if pattern & 2 else (larger(best, zero), one)
        energy = load(rows, _ENERGY, at - 1) + load(rows, _ENERGY, at) + load(rows, _ENERGY, at + 1)
        size = root(fma(energy, splat(f32(count / 3)), splat(f32(1e-12))))
        store(rows, LEVEL, at, (one - zero) * splat(f32(keying.scale)) / size)
    for at in (0, RUN + 1):
        rows[LEVEL, at] = rows[_EARLY, at] + rows[_LATE, at]
    for at in range(1, RUN + 1):
        bit = rows[LEVEL, at] > 0
        stretch = detector.stretches[int((rows[LEVEL, at - 1] > 0) != bit) + int((rows[LEVEL, at + 1] > 0) != bit)]
        rows[LEVEL, at], rows[_STRETCH, at] = rows[LEVEL, at] * stretch, stretch


@kernel
def detect_levels(detector: Detector, samples: Samples, levels: Floats) -> None:
    """The same for whole runs."""
    for first in range(0, len(levels), RUN):
        _detect(detector, samples[first * _samples_of(detector.keying) :])
        for k in range(RUN):
            levels[first + k] = detector.rows[LEVEL, 1 + k]


@inline
def _compare_phases(detector: Detector, learning: bool) -> tuple[float, float, float]:
    """Set each symbol's match against the one before, which shows the index and how continuous the phase is.

    Returns the sum of the phase errors and the weight behind it, and their sum along the changes of the bits.
    """
    keying, rows, matches = detector.keying, detector.rows, detector.matches
    count, coherence, pattern, before = _samples_of(keying), _coherence(keying), 0, 0j
    lead = weight = along = steady = across = radial = change = trusted = 0.0
    for k in range(1, RUN + 1):
        pattern = 2 * pattern % PATTERNS + int(rows[LEVEL, k] > 0)
        match = complex(matches[2 * pattern, k - 1], matches[2 * pattern + 1, k - 1]) + 0j
        if k > 3:
            earlier, later, trust = rows[DECIDED, k - 2], rows[DECIDED, k - 1], rows[TRUST, k - 2] * rows[TRUST, k - 1]
            product = match * before.conjugate() * (2 / (power_of(match) + power_of(before) + 1e-12))
            counts, size = trust * (1.0 if earlier * later > 0 else coherence), sqrt(power_of(product))
            lead, weight = lead + counts * product.imag, weight + counts
            along, steady = along + trust * product.imag * (later + earlier) / 2, steady + (earlier * later > 0)
            across += trust * product.imag * (later - earlier) / 2
            radial, change, trusted = (
                radial + trust * (1 - size),
                change + trust * (size - product.real),
                trusted + trust,
            )
        before = match * detector.templates[pattern, count].conjugate()
    if learning:
        keying.runs = min(keying.runs + steady / (RUN / 2), _INDEX_RUNS)
        keying.index = clamp(keying.index + along / (pi * (RUN / 2) * max(keying.runs, 1.0)), LEAST_INDEX, MOST_INDEX)
        keying.radial = clamp(keying.radial + (2 * radial - trusted * keying.radial) / (8 * RUN), 0.0, 4.0)
        keying.angular = clamp(keying.angular + (2 * change - trusted * keying.angular) / (8 * RUN), 0.0, 4.0)
    return lead, weight, across


@inline
def _follow_centre(tones: Tones, lead: float, weight: float) -> None:
    """The carrier's loop follows a frequency here, once a run."""
    demodulator, keying = tones.demodulator, tones.detector.keying
    sync, loops, run = demodulator.sync, demodulator.loops, 2 * pi * LANES**2 / RUN
    heard = weight > 2 and not is_upset(demodulator)
    variance = (keying.angular + 0.01) / (4 * pi * pi * weight) if heard else inf
    shift, drift, _ = follow(demodulator.carrier, lead / (2 * pi * max(weight, 1.0)), variance, _CENTRE_JITTER)
    sync.frequency = clamp(sync.frequency + (loops.curve / run + shift) / PER_SYMBOL, -1e4, 1e4)
    loops.curve = clamp(loops.curve + drift * run, -1.0, 1.0)


@inline
def _follow_clock(tones: Tones, across: float) -> None:
    """At the right instant, the frequency around a change of the bits averages to the centre.

    A wide signal's phase shows the timing far more finely, but repeats itself, so it only gets a part of the say.
    """
    demodulator, keying, rows = tones.demodulator, tones.detector.keying, tones.detector.rows
    count, columns, noise = _samples_of(keying), tones.detector.columns, demodulator.loops.noise
    summed, rows[DECIDED, RUN + 1] = splat(f32(0)), rows[DECIDED, RUN]
    for at in range(1, RUN + 1, LANES):
        last, first = load_pair(columns, 2 * count - 2, at), load_pair(columns, 0, at + 1)
        turn = load(rows, _LATE, at) + load(rows, _EARLY, at + 1) + first[1] * last[0] - first[0] * last[1]
        change = load(rows, DECIDED, at + 1) - load(rows, DECIDED, at)
        summed = fma(change * load(rows, TRUST, at), turn, summed)
    changes = RUN / 2 * firmness(noise)
    late = total(summed) / (4 * changes * count * sin(pi * keying.index / count)) * (1 + noise * count / 2)
    share = 0.75 * _coherence(keying) * keying.index**2 / (1 + keying.index**2)
    least = (noise * (1 + noise * count * count / 2) + 0.01) / (4 * changes)
    weigh_timing(demodulator, late * _LOOSE_CLOCK, least)
    steer_clock(
        demodulator,
        late + share * (across / (2 * pi * keying.index * changes) - late),
        least * (1 - share),
        _CLOCK_JITTER,
    )


@inline
def _follow_gain(tones: Tones, count: int) -> None:
    """The gain only says what an impulse is. It follows a jump of the power within a run or two."""
    sync, loud = tones.demodulator.sync, f32(0)
    for k in range(count // 2, RUN * count, count):
        loud += sqrt(power_of(tones.samples[k]))
    sync.gain = clamp(sync.gain / sqrt(loud / RUN) if loud > 0 else sync.gain, 1e-16, 1e16)
    tones.demodulator.loops.steady_gain = sync.gain


@inline
def _write_run(tones: Tones, out: Floats, index: int) -> None:
    rows, noise = tones.detector.rows, f32(_HEAVY_TAIL * tones.demodulator.loops.noise)
    for k in range(RUN):
        rows[_NOISE, k] = noise * rows[_STRETCH, 1 + k]
    write_levels(tones.demodulator, rows[LEVEL, 1 : RUN + 1], rows[_NOISE, :RUN], out, index)


@routine
def demodulate_tones(tones: Tones, out: Floats, index: int) -> tuple[int, float]:
    """Write the next run to `out` at `index`. Returns how many of it are vouched for, and the evidence for the lock."""
    demodulator, detector, keying = tones.demodulator, tones.detector, tones.detector.keying
    sync, rows, count = demodulator.sync, detector.rows, _samples_of(keying)
    step, samples = sync.step * PER_SYMBOL / count, tones.samples[: (RUN + 2) * count]
    read_matched(
        demodulator.baseband, sync.position - (3 * count - 1) / 2 * step, step, sync.frequency, 0.0, sync.gain, samples
    )
    _detect(detector, samples)
    vouched, proof = 0, 0.0
    for first in range(0, RUN, LANES):
        proof += weigh_levels(demodulator, rows, 1 + first)
        levels = load(rows, LEVEL, 1 + first)
        weigh_changes(demodulator, 4.0 * (highest(levels) > 0 and highest(-levels) > 0))
        vouched = first + LANES if doubt_of(demodulator) < SLIGHT_DOUBT else vouched
    trusted, too_weak = follow_noise(demodulator, rows, 1, RUN)
    sound = trusted > 0.5 and not is_upset(demodulator)
    lead, weight, across = _compare_phases(detector, sound)
    advance(demodulator)
    _follow_centre(tones, lead, weight)
    _follow_clock(tones, across)
    _follow_gain(tones, count)
    keying.scale = clamp(keying.scale * (1 + sound * clamp(too_weak, -0.3, 0.3) / 8), 0.1, 1e3)
    _write_run(tones, out, index)
    return vouched if demodulator.doubts[TIMING_JUMP] < SLIGHT_DOUBT else 0, proof


@routine
def idle_tones(tones: Tones, frequency: float, out: Floats, index: int) -> float:
    """Without a hypothesis: write a run of a discriminator's output. Returns the power in the band."""
    demodulator, baseband, power = tones.demodulator, tones.demodulator.baseband, 0.0
    sync, back = demodulator.sync, complex(cos(2 * pi * frequency), -sin(2 * pi * frequency))
    for k in range(RUN):
        place = sync.position - baseband.span.first + (k * sync.step - 0.5) * PER_SYMBOL
        at = int(clamp(place, 0.0, baseband.samples.shape[1] - LANES - 1.0))
        before, now = load_pair(baseband.samples, 0, at), load_pair(baseband.samples, 0, at + 1)
        turn, energy = times(times(now, (before[0], -before[1])), splat_pair(back))[1], total(dot(now, now)) + 1e-36
        tones.detector.rows[LEVEL, 1 + k] = clamp(2 * total(turn) / energy, -2.0, 2.0)
        power += energy / (RUN * LANES)
    tones.detector.rows[_STRETCH] = 1
    _write_run(tones, out, index)
    advance(demodulator)
    return min(power, 1e38)
