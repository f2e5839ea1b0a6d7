"""Correntropy weighting of samples: the linear demodulator's second look at a run that impulses may have hit.

The soft decisions are modulated again and subtracted. Each sample gets a weight from the energy `E` that is left in it
and in its neighbours, to which the front end adds its clues. The weighted samples are then demodulated again:

    c = min(1, exp(ONSET - E / (2 width^2)))        the correntropy: whether the sample is free of impulses
    w = c + (1 - c) spread / (excess power)         one that is not counts by the inverse of its own power
    y = mean + sum(conj(h) w residual) / sum(|h|^2 w)

A symbol's precision is in proportion to the last sum. All this needs the symbols on both sides, so it works one run
behind. It sleeps on a clean signal, until a symbol is out of line or one of its rare looks finds a sample that is.
"""

from math import sqrt

from steadytap.adaptive.kernels.state import CVKW
from steadytap.arrays import Floats
from steadytap.compiler.jit import inline, routine
from steadytap.compiler.pairs import load_pair, store_pair
from steadytap.compiler.scalar import clamp, lesser
from steadytap.compiler.simd import LANES, Vector, c64, f32, fma, highest, if_below, larger, load, splat, store, total
from steadytap.receiver.baseband import move_back, read_matched
from steadytap.receiver.demodulators.records import turning_of, write_run
from steadytap.receiver.demodulators.remodulation import (
    FIRST,
    LAST,
    energy_of,
    learn_response,
    match_residual,
    subtract_symbols,
)
from steadytap.receiver.demodulators.state import (
    CLOCK_RANGE,
    CLUE,
    KEPT_RUNS,
    KNOWN,
    MEAN,
    NEAREST,
    POWER,
    PRECISION,
    REFERENCE,
    RESIDUAL,
    RESPONSE_TAPS,
    RUN,
    SAMPLE,
    SETTLED_RESPONSE,
    SILENCE,
    SYMBOL,
    TURN,
    VARIANCE,
    VOID,
    WEIGHT,
    Demodulator,
    Weighting,
)
from steadytap.receiver.frontend.clues import clue_at
from steadytap.receiver.modem.demapper import alternated, distance, exponential, posterior, unalternated

ONSET = 3.2
#: The width over the rms of the residual without impulses, and the least that a given width is taken to be.
WIDTH_OVER_SPREAD, _NARROWEST = 1.2, 1.0
# An error of this many times the noise's power wakes the weighting. Noise alone does so in one run of 700.
WAKING_ERROR = 10.0
# A sample with `E / (2 width^2)` above this is an impulse beyond doubt, and this many runs are then weighted.
# Within those, a smaller one starts the count again.
_BEYOND_DOUBT, _LIKELY, ALERT_RUNS = 9.0, 6.6, 32
# Asleep, it looks at one run in this many. It stays awake until the response rests on this many symbols.
_LOOK, _YOUNG = 256, 384
_SILENT, _WILD = 10.0, 1e12
# Columns of a run's entry in `readings`.
_POSITION, _STEP, _FREQUENCY, _PHASE, _GAIN, _TURNING = range(6)


@inline
def note_reading(demodulator: Demodulator) -> None:
    """Before a run: how its samples are read, and how its symbols go out."""
    sync, weighting = demodulator.sync, demodulator.weighting
    row = weighting.readings[weighting.vigil.runs % KEPT_RUNS]
    row[_POSITION], row[_STEP], row[_FREQUENCY] = sync.position, sync.step, sync.frequency
    row[_PHASE], row[_GAIN] = sync.phase, sync.gain
    for column, value in enumerate(turning_of(demodulator)):
        row[_TURNING + column] = value


@inline
def _keep_run(demodulator: Demodulator) -> None:
    work, kept = demodulator.work, demodulator.weighting.runs[demodulator.weighting.vigil.runs % KEPT_RUNS]
    for k in range(LANES, LANES + RUN, LANES):
        for row in (SYMBOL, TURN, REFERENCE):
            store_pair(kept, row, k, load_pair(work, row, k))
        for row in (KNOWN, VOID):
            store(kept, row, k, load(work, row, k))


@routine
def _soften(demodulator: Demodulator, run: Floats, at: int, k: int, precision: Vector) -> Vector:
    """Decide about eight symbols of a run, and put their means in the window at `k`. Returns their squared errors."""
    demapper, odd, window = demodulator.demapper, demodulator.loops.odd, demodulator.weighting.window
    symbol, known, zero = load_pair(run, SYMBOL, at), load(run, KNOWN, at), splat(f32(0))
    mean, nearest, square, _, _ = posterior(demapper, unalternated(demapper, symbol, odd), precision)
    mean, nearest = alternated(demapper, mean, odd), alternated(demapper, nearest, odd)
    variance, sent = larger(square - distance(symbol, mean), zero), load_pair(run, REFERENCE, at)
    for part in range(2):
        store(run, NEAREST + part, at, nearest[part])
        store(run, REFERENCE + part, at, if_below(zero, known, sent[part], nearest[part]))
        store(window, MEAN + part, k, if_below(zero, known, sent[part], mean[part]))
    store(window, VARIANCE, k, if_below(zero, known, zero, variance))
    return if_below(zero, known, distance(symbol, sent), square)


@routine
def _take_in(demodulator: Demodulator, number: int) -> None:
    """Move the window on, and put this run's samples and first decisions at its end."""
    weighting, phases = demodulator.weighting, demodulator.baseband.shape.per_symbol
    window, run, reading = weighting.window, weighting.runs[number % KEPT_RUNS], weighting.readings[number % KEPT_RUNS]
    for row in range(SAMPLE, RESIDUAL, 2):
        move_back(window[row:], 2 * RUN, RUN)
    samples, step = weighting.samples, clamp(reading[_STEP], 1 - CLOCK_RANGE, 1 + CLOCK_RANGE)
    position, frequency = reading[_POSITION], reading[_FREQUENCY]
    read_matched(weighting.unfiltered, position, step, frequency, reading[_PHASE], reading[_GAIN], samples)
    for phase in range(phases):
        for i in range(RUN):
            sample = samples[i * phases + phase] * c64(complex(run[TURN, LANES + i], run[TURN + 1, LANES + i]))
            window[SAMPLE + 2 * phase, 2 * RUN + i] = clamp(sample.real, f32(-1e4), f32(1e4))
            window[SAMPLE + 2 * phase + 1, 2 * RUN + i] = clamp(sample.imag, f32(-1e4), f32(1e4))
            window[CLUE + phase, 2 * RUN + i] = clue_at(weighting.clues, position + (i * phases + phase) * step)
    noise = splat(f32(demodulator.loops.noise))
    for at in range(LANES, LANES + RUN, LANES):
        # A symbol far from every point is not trusted to be the nearest.
        miss = distance(load_pair(run, SYMBOL, at), load_pair(run, REFERENCE, at)) * splat(f32(1 / 3))
        _soften(demodulator, run, at, 2 * RUN + at - LANES, (splat(f32(1)) - load(run, VOID, at)) / larger(miss, noise))


@inline
def _width_for(demodulator: Demodulator, spread: float) -> float:
    settings, rms = demodulator.core.settings, sqrt(spread)
    width = WIDTH_OVER_SPREAD * rms
    if settings.kernel_width > 0:
        width = min(settings.kernel_width, width) if settings.width_rule == CVKW else settings.kernel_width
    return clamp(max(width, _NARROWEST * rms), 1e-9, 1e18)


@inline
def _excess(demodulator: Demodulator) -> float:
    """The variance of a sample in an impulse, over the power of its residual.

    Wrong decisions hide part of an impulse, and the more so against the noise, the wider the eye is open. The factor is
    the one that makes the soft bits predict their errors, from QPSK at 5 dB to 64-QAM at 28 dB.
    """
    # BPSK's eye is wider than QPSK's, but hides nothing across it.
    eye = min(7 * demodulator.demapper.layout.least_noise, 0.35)
    return clamp(sqrt(eye / demodulator.loops.noise), 1.0, 4.0)


@inline
def _quietest(window: Floats, phases: int) -> float:
    """The least mean power of the residual over eight symbols. Impulses rarely reach it, and a wrong model does."""
    least = f32(1e9)
    for k in range(FIRST, LAST, LANES):
        least = lesser(total(load(window, POWER, k) + load(window, POWER + phases - 1, k)), least)
    return least / (2 * LANES)


@inline
def _around(window: Floats, row: int, phases: int, phase: int, k: int) -> tuple[Vector, Vector]:
    """The sum over five samples, and a mean over three. At one sample a symbol, an impulse reaches no neighbour."""
    own = load(window, row + phase, k)
    if phases == 1:
        return own, own
    beside = load(window, row + 1 - phase, k - 1 + phase) + load(window, row + 1 - phase, k + phase)
    beyond = load(window, row + phase, k - 1) + load(window, row + phase, k + 1)
    return own + beside + beyond, fma(own, splat(f32(0.5)), beside * splat(f32(0.25)))


@routine
def weigh_samples(window: Floats, phases: int, spread: float, width: float, excess: float) -> tuple[float, float]:
    """Write the weights, and multiply the residual by them.

    Returns, of the middle run without clues, the largest `E / (2 width^2)`, and the mean power where it is clean.
    """
    sharpness, one, zero = splat(f32(0.5 / width**2)), splat(f32(1)), splat(f32(0))
    worst, clean, summed = zero, splat(f32(1e-3)), splat(f32(1e-3 * spread))
    for phase in range(phases):
        for k in range(FIRST, LAST, LANES):
            (energy, power), clues = _around(window, POWER, phases, phase, k), _around(window, CLUE, phases, phase, k)
            exponent = fma(fma(clues[0], splat(f32(spread)), energy), sharpness, splat(f32(-ONSET)))
            correntropy, loudness = exponential(-larger(exponent, zero)), fma(power, splat(f32(1 / spread)), clues[1])
            weight = correntropy + (one - correntropy) / larger(loudness * splat(f32(excess)), one)
            residual = load_pair(window, RESIDUAL + 2 * phase, k)
            store(window, WEIGHT + phase, k, weight)
            store_pair(window, RESIDUAL + 2 * phase, k, (weight * residual[0], weight * residual[1]))
            if RUN <= k < 2 * RUN:
                worst, clean = larger(energy, worst), clean + correntropy
                summed = fma(correntropy, load(window, POWER + phase, k), summed)
    return highest(worst * sharpness), total(summed) / total(clean)


@routine
def _demodulate_again(demodulator: Demodulator, run: Floats, spread: float, most_kept: float) -> float:
    """Replace the symbols that keep less than this share of their samples. Returns the noise of a clean symbol."""
    weighting, window, one = demodulator.weighting, demodulator.weighting.window, splat(f32(1))
    scale, clean = splat(f32(1) / energy_of(weighting.response)), splat(f32(1 / (weighting.vigil.share * spread)))
    errors, count = splat(f32(0)), splat(f32(1e-9))
    for at in range(LANES, LANES + RUN, LANES):
        k = RUN + at - LANES
        matched, kept = match_residual(window, weighting.response, k)
        mean, before, inverse = load_pair(window, MEAN, k), load_pair(run, SYMBOL, at), one / kept
        kept, enough = kept * scale * (one - load(run, VOID, at)), splat(f32(most_kept))
        symbol = fma(matched[0], inverse, mean[0]), fma(matched[1], inverse, mean[1])
        store_pair(run, SYMBOL, at, symbol)
        errors, count = fma(kept * kept, _soften(demodulator, run, at, k, kept * clean), errors), count + kept
        if most_kept < 1:
            for part in range(2):
                store(run, SYMBOL + part, at, if_below(kept, enough, symbol[part], before[part]))
            _soften(demodulator, run, at, k, kept * clean)
        store(run, PRECISION, at, kept * clean)
    return total(errors) / total(count)


@inline
def _write_again(demodulator: Demodulator, number: int, out: Floats, first: int, width: float) -> None:
    weighting, loops = demodulator.weighting, demodulator.loops
    run, noted = weighting.runs[number % KEPT_RUNS], weighting.readings[number % KEPT_RUNS, _TURNING:]
    power = write_run(demodulator, run, (noted[0], noted[1], noted[2], noted[3], noted[4]), width, out, first)
    if weighting.vigil.counted >= 0 and loops.error_runs > 1:
        # The error figure follows the symbols that go out.
        change = (power - weighting.vigil.counted) * (1 - 1 / loops.error_runs) / loops.error_runs
        loops.error_power = max(loops.error_power + change, loops.error_power / 4)


@inline
def _follow_spread(weighting: Weighting, spread: float, measured: float, noise: float) -> None:
    vigil = weighting.vigil
    rate = max(RUN / (vigil.age + RUN), 1 / 16)
    vigil.share = clamp(vigil.share + rate / 2 * (min(noise / spread, 2 * vigil.share) - vigil.share), 1e-3, 10.0)
    if vigil.age == 0 or measured < vigil.spread / 2:
        vigil.spread = clamp(1.3 * measured, 1e-9, 1e3)
    else:
        vigil.spread = clamp(vigil.spread + rate * (min(measured, 2 * vigil.spread) - vigil.spread), 1e-9, 1e3)
    # Where even the quietest samples are loud, the channel has moved.
    vigil.age = max(vigil.age // 2, RUN) if spread > 1.5 * vigil.spread else min(vigil.age + RUN, SETTLED_RESPONSE)


@inline
def _has_ended(demodulator: Demodulator) -> bool:
    """Whether the signal seems to have stopped. Silence fits no symbols, but must not cost the last their weight."""
    faded = demodulator.sync.gain > 1.25 * demodulator.loops.steady_gain
    return bool(faded or demodulator.doubts[SILENCE] > _SILENT)


@routine
def _look(demodulator: Demodulator, out: Floats, index: int, sound: bool) -> None:
    """Weigh the run before the one at `index`, and write it again if it was held for that."""
    weighting, phases, noise = demodulator.weighting, demodulator.baseband.shape.per_symbol, demodulator.loops.noise
    vigil, window = weighting.vigil, weighting.window
    for back in range(1 if vigil.is_loaded else 3, 0, -1):
        _take_in(demodulator, vigil.runs - back)
    # Samples may hold much that the filters take out, such as a neighbour. Weights would spread it into the band.
    is_white = vigil.spread < 2 * phases * noise and vigil.share * vigil.spread < 1.3 * noise and vigil.age >= 2 * RUN
    is_harmless = vigil.spread < 2 * phases * max(noise, demodulator.demapper.layout.least_noise) and vigil.age > 0
    # Unless the response explains the symbols as well as the equalizer does, only those near an impulse gain.
    is_better = is_white and vigil.share * vigil.spread < 1.05 * noise and vigil.age >= _YOUNG
    subtract_symbols(window, weighting.response)
    spread = max(vigil.spread, _quietest(window, phases))
    width, run = _width_for(demodulator, spread), weighting.runs[(vigil.runs - 2) % KEPT_RUNS]
    worst, measured = weigh_samples(window, phases, spread, width, _excess(demodulator))
    left = _demodulate_again(demodulator, run, spread, 2.0 if is_better else 0.8)
    if not left + measured < _WILD:
        # Only a damaged snapshot gets here.
        for row in range(len(weighting.pulse)):
            for j in range(0, RESPONSE_TAPS, LANES):
                store(weighting.response, row, j, load(weighting.pulse, row, j))
        vigil.age = 0
        return
    if is_white and worst > (_LIKELY if vigil.alert else _BEYOND_DOUBT):
        vigil.alert = ALERT_RUNS
    if vigil.holds > 0 and (vigil.alert > 0 if is_white else is_harmless and vigil.alarm > 0 and worst > _BEYOND_DOUBT):
        _write_again(demodulator, vigil.runs - 2, out, index - RUN, width)
    if sound:
        if vigil.age < SETTLED_RESPONSE or not vigil.is_loaded or vigil.runs % 4 == 0:
            learn_response(window, weighting.response, 2 / (vigil.age + RUN))
        _follow_spread(weighting, spread, measured, left)


@inline
def weigh_run(demodulator: Demodulator, out: Floats, index: int, alarmed: bool, sound: bool, energy: float) -> None:
    """After the run at `index` has been written. `energy` is what it gave the error figure, if it was `sound`."""
    vigil, noise = demodulator.weighting.vigil, demodulator.loops.noise
    _keep_run(demodulator)
    vigil.runs += 1
    due = vigil.holds > 0 or vigil.age < _YOUNG or vigil.runs % _LOOK == 0
    awake = due and vigil.runs >= 3 and not _has_ended(demodulator)
    if awake:
        _look(demodulator, out, index, sound)
    else:
        vigil.spread = clamp(vigil.spread * noise / vigil.noise, 1e-9, 1e3)
    vigil.alarm, vigil.alert = 2 if alarmed else max(vigil.alarm - 1, 0), max(vigil.alert - 1, 0)
    demodulator.weighting.clues.gathering.wanted = vigil.alert > 0
    vigil.holds = RUN if vigil.alarm or vigil.alert else 0
    vigil.is_loaded, vigil.noise, vigil.counted = awake, noise, energy if sound else -1.0
    vigil.width = _width_for(demodulator, vigil.spread)
