"""Sharpening a correction on a model's errors. Each part of it is kept only where the data shows it.

The weights and the correction are fitted in turn. The correction is estimated afresh in each round, on all samples.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.ndimage import binary_dilation, maximum_filter1d, uniform_filter1d

from steadytap.arrays import Doubles
from steadytap.identification.bench.cells import Cells
from steadytap.identification.bench.correction import Correction, Omission, Segment
from steadytap.identification.bench.trends import (
    SIGNIFICANT,
    common_slope,
    group_means,
    parts_of,
    slope_variance,
    wander_in,
)
from steadytap.identification.records import ENOUGH, Records, runs
from steadytap.identification.regression.problem import Problem, Structure
from steadytap.identification.regression.solver import solve
from steadytap.identification.regression.spread import Spread
from steadytap.identification.settings import IdentifySettings

# The share of the error that an offset must account for, since another recording will not have the same one.
_WORTH_REMOVING = 0.03
# A free curve must do more. It also follows what an amplifier's own slow memory does to the phase.
_WORTH_FOLLOWING = 0.15
_SETTLED, _MOST_ROUNDS = 0.01, 8
_FASTEST_CLOCK = 1e-3
# A disturbance lasts at least this many cells. Shorter ones are impulses, which the fit deals with.
_DISTURBANCE = 5


class Refined(NamedTuple):
    correction: Correction
    records: Records
    structure: Structure
    cells: Cells | None


def refine(recorded: Records, start: Refined, settings: IdentifySettings, on_pass: Callable[[], None]) -> Refined:
    correction, records, structure, _ = start
    for round_number in range(_MOST_ROUNDS):
        on_pass()
        # Until the phase is known from end to end, only a short stretch can be fitted.
        choose = Problem.throughout if round_number else Problem.pilot
        weights = solve(choose(records, structure, _pilot_size(structure))).weights
        cells = Cells.of(Problem(records, structure, [structure.rows_in(records)]), weights, correction)
        if len(cells.times) < 16 or not cells.power.any():
            break
        better, moved = _with_phase(correction, cells, settings)
        better, shifted = _with_clock(better, cells, settings)
        disturbances = _disturbances(cells) if settings.repair else ()
        steady = moved + shifted <= _SETTLED * cells.error.sum()
        if steady and not disturbances and not round_number and records.derotation is None and not correction.clock:
            break
        # Errors say where `d` is disturbed only once the other faults are out of them.
        if (steady and round_number) or round_number == _MOST_ROUNDS // 2:
            better = replace(better, omissions=better.omissions + disturbances)
        # The taps keep their place around the strongest path.
        step = better.lag - correction.lag
        correction, structure = better, replace(structure, delay=structure.delay + step, lag=structure.lag + step)
        records = correction.apply(recorded)
        if steady and round_number and not disturbances:
            break
    return _unless_needless(recorded, Refined(correction, records, structure, cells), settings)


def _unless_needless(recorded: Records, refined: Refined, settings: IdentifySettings) -> Refined:
    """A sweep meets the system's phase and delay one frequency after another, which looks like a change in time."""
    correction, structure = refined.correction, refined.structure
    if len(correction.segments) == 1 and len(correction.segments[0].times) == 1 and not correction.clock:
        return refined
    pauses = tuple(omission for omission in correction.omissions if omission.cause == "idle")
    whole, clock = Segment(range(len(recorded.d)), correction.lag), 1e-6 * (settings.clock_offset_ppm or 0)
    plain = Correction(correction.x_samples, correction.lag, (whole,), settings.carrier_offset or 0.0, clock, pauses)

    def misfit(records: Records) -> tuple[float, float]:
        weights = solve(Problem.throughout(records, structure, _pilot_size(structure))).weights
        problem = Problem.throughout(records, structure, 8 * ENOUGH)
        spread = Spread(problem, errors := problem.errors(weights))
        return spread.typical, float(spread.outliers(errors).mean())

    records = plain.apply(recorded)
    if len(structure.rows_in(records)) < 4 * structure.unknowns:
        return refined
    (spread, outliers), (its_spread, its_outliers) = misfit(records), misfit(refined.records)
    is_as_good = spread**2 < (1 + _WORTH_REMOVING) * its_spread**2 and outliers < its_outliers + 0.002
    return Refined(plain, records, structure, None) if is_as_good else refined


def _pilot_size(structure: Structure) -> int:
    return max(ENOUGH // 4, 40 * structure.unknowns)


def _disturbances(cells: Cells) -> tuple[Omission, ...]:
    """Stretches whose errors are large, both beside the usual ones and for the signal that has lately gone in."""
    often = uniform_filter1d(cells.large, _DISTURBANCE) > 0.45
    lately = maximum_filter1d(cells.level, 33, origin=16)
    calm = ~often & (cells.level > 0.1 * cells.level.mean())
    if not often.any() or not calm.any():
        return ()
    # Where the errors' size varies anyway, as with speech, a large one is no sign of anything.
    low, high = np.quantile(uniform_filter1d(cells.error, _DISTURBANCE)[calm], [0.1, 0.9])
    if high > 5 * low:
        return ()
    bad = often & (lately < 2 * np.quantile(lately[calm], 0.9)) | (uniform_filter1d(cells.large, _DISTURBANCE) > 0.9)
    half = cells.size / 2
    return tuple(
        Omission(range(round(cells.times[run.start] - half), round(cells.times[run[-1]] + half) + 1), "disturbed")
        for run in runs(binary_dilation(bad, iterations=2))
        if len(run) >= _DISTURBANCE + 3
    )


def _own_phases(correction: Correction, cells: Cells) -> Doubles:
    bounds = np.searchsorted(cells.segments, np.arange(len(correction.segments) + 1))
    each = zip(correction.segments, bounds, bounds[1:], strict=False)
    return np.concatenate([np.interp(cells.times[start:stop], s.times, s.phases) for s, start, stop in each])


def _unwrapped(angles: Doubles, weights: Doubles) -> Doubles:
    """Along a mean over enough cells that noise adds no whole turns."""
    phasors, width = weights * np.exp(1j * angles), int(min(60 / (np.median(weights) + 1e-9), len(angles) / 8)) | 1
    guide = np.unwrap(np.angle(uniform_filter1d(phasors, width, mode="constant")))
    return np.asarray(guide + np.angle(np.exp(1j * (angles - guide))), np.float64)


def _shows_a_walk_with_slope(slope: float, rest: Doubles, cells: Cells) -> bool:
    """A random walk ends somewhere too. A carrier offset takes the phase further than its steps explain."""
    parts = parts_of(cells.power)
    filled = np.bincount(parts, cells.power) > 0
    levels, times = (group_means(values, cells.power, parts)[filled] for values in (rest, cells.times))
    return bool((slope * np.ptp(times)) ** 2 > SIGNIFICANT * 1.5 * np.sum(np.diff(levels) ** 2))


def _with_phase(correction: Correction, cells: Cells, settings: IdentifySettings) -> tuple[Correction, float]:
    """With the carrier offset and the phase that the cells show; and the error that the change accounts for."""
    # Where `d` has dropped out, it has no phase.
    times, weights, groups = cells.times, cells.power * np.minimum(np.abs(cells.gains), 1) ** 2, cells.segments
    own, error = _own_phases(correction, cells), _least_error(cells)
    if not cells.gains.imag.any() or not weights.any():
        return correction, 0.0
    phases, carrier, is_free = own + np.angle(cells.gains), correction.carrier, settings.carrier_offset is None
    # Whole turns across a pause can be counted only with the slope that the pieces show by themselves.
    slope = common_slope(times, _unwrapped(phases, weights), weights, cells.pieces).slope if is_free else 0.0
    phases = _unwrapped(phases - slope * times, weights) + slope * times
    curve = np.zeros(len(times))
    if is_free:
        line = common_slope(times, phases, weights, groups)
        slope, wander = line.slope + 2 * np.pi * carrier, wander_in(times, line.rest, weights, groups)
        wanders = settings.repair and wander.explained > _WORTH_FOLLOWING * error
        chance = max(slope_variance(times, line, weights, groups), 0.5 / line.leverage)
        shown = slope**2 > SIGNIFICANT * chance and slope**2 * line.leverage > _WORTH_REMOVING * error
        shown = _shows_a_walk_with_slope(slope, line.rest, cells) if wanders else shown
        carrier = slope / (2 * np.pi) if shown else 0.0
        phases = phases - 2 * np.pi * (carrier - correction.carrier) * times
        if wanders:
            curve = wander.curve + (0 if shown else slope * times)
    levels = group_means(phases - curve, weights, groups, len(correction.segments))
    curve, segments = curve + levels[groups], []
    # The weights have the phase of the first segment.
    first = float(group_means(curve, weights, groups)[groups[0]])
    for index, segment in enumerate(correction.segments):
        own_curve = curve[groups == index] - first
        if len(own_curve) and np.ptp(own_curve):
            segments.append(replace(segment, times=times[groups == index], phases=own_curve))
        else:
            segments.append(replace(segment, times=np.zeros(1), phases=np.array([levels[index] - levels[groups[0]]])))
    change = np.angle(np.exp(1j * (curve + 2 * np.pi * (carrier - correction.carrier) * times - own)))
    change -= np.average(change, weights=weights)
    return replace(correction, carrier=carrier, segments=tuple(segments)), float(weights @ change**2)


def _least_error(cells: Cells) -> float:
    """About what would be left if each cell had its own phase."""
    return float(np.sum(np.maximum(cells.error - cells.power * np.abs(cells.gains - 1) ** 2, 0))) + 1e-30


def _with_clock(correction: Correction, cells: Cells, settings: IdentifySettings) -> tuple[Correction, float]:
    """With the clock offset that the cells show; and the error that the change accounts for."""
    times, weights, groups = cells.times, cells.delay_power, cells.segments
    clock, count = correction.clock, len(correction.segments)
    if settings.clock_offset_ppm is None:
        line = common_slope(times, cells.delays, weights, groups)
        clock = float(np.clip(clock + line.slope, -_FASTEST_CLOCK, _FASTEST_CLOCK))
        chance = max(slope_variance(times, line, weights, groups), 0.5 / line.leverage)
        if clock**2 < SIGNIFICANT * chance or clock**2 * line.leverage < _WORTH_REMOVING * _least_error(cells):
            clock = 0.0
    if not clock and not correction.clock:
        return correction, 0.0
    # Each segment keeps its alignment at its centre, but for the delay that it asks for beyond the others.
    centres, delays = (group_means(values, weights, groups, count) for values in (times, cells.delays))
    delays -= np.average(cells.delays, weights=weights + 1e-300)
    before = np.array([segment.offset for segment in correction.segments])
    centres = np.where(np.bincount(groups, weights, count) > 0, centres, [s.rows.start for s in correction.segments])
    offsets = centres - (centres - before - delays) * (1 + clock) / (1 + correction.clock)
    if not clock:
        offsets = offsets[0] + np.rint(offsets - offsets[0])
    segments = tuple(replace(s, offset=float(at)) for s, at in zip(correction.segments, offsets, strict=True))
    change = (clock - correction.clock) * (times - centres[groups]) + delays[groups]
    return replace(correction, clock=clock, segments=segments).from_first_sample(), float(weights @ change**2)
