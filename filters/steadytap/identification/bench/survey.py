"""A first correction, from the delay of each block: the clocks' drift, its jumps, and the stretches to leave out."""

from dataclasses import replace

import numpy as np

from steadytap.arrays import Doubles, Integers, Samples
from steadytap.config import FilterConfig
from steadytap.identification.bench.alignment import CONVINCING, Alignment, tamed
from steadytap.identification.bench.correction import Correction, Omission, Segment
from steadytap.identification.bench.matching import Matcher, Matches
from steadytap.identification.bench.resampling import resample
from steadytap.identification.bench.trends import common_slope
from steadytap.identification.records import BLOCK, Records, active_blocks, magnitudes, rotation, runs, typical_rms
from steadytap.identification.regression.design import Design
from steadytap.identification.regression.problem import Problem, Structure
from steadytap.identification.regression.solver import solve
from steadytap.identification.regression.spread import powers
from steadytap.identification.settings import IdentifySettings

_TEMPLATE_REACH = 6
# Left out on either side of a jump, where the system's memory has samples from the other side.
_JUMP_MARGIN = 24
# A pause is cut out only beyond this many samples after the signal and before it, which hold the response's tail.
_PAUSE_MARGIN = 512


def survey(records: Records, found: Alignment, settings: IdentifySettings) -> Correction:
    clock = (settings.clock_offset_ppm or 0) * 1e-6
    whole = Segment(range(len(records.d)), found.lag + clock * ((found.rows.start + found.rows.stop) / -2 + found.lag))
    correction = Correction(len(records.x), found.lag, (whole,), found.carrier_offset, clock)
    if not settings.repair or found.strength < CONVINCING:
        return correction.from_first_sample()
    if len(found.rows) >= 20 * _TEMPLATE_REACH * records.x.shape[1] + 128:
        d = tamed(records.d)
        if found.carrier_offset:
            d *= rotation(-found.carrier_offset, 0, len(d))
        template = _template(records, d, found)
        if (matcher := Matcher(template, d, found.lag, found.rows)).can_follow:
            correction = _from_matches(correction, matcher.follow(), template, d, settings)
    correction = correction.from_first_sample()
    return replace(correction, omissions=correction.omissions + _pauses(records, correction, settings.taps or 0))


def _template(records: Records, d: Samples, found: Alignment) -> Samples:
    shape = FilterConfig(taps=2 * _TEMPLATE_REACH + 1, inputs=records.x.shape[1], input_scale=records.x_rms)
    structure = Structure(shape, found.lag - _TEMPLATE_REACH, found.lag, dc=True)
    weights = solve(Problem(replace(records, d=d), structure, [found.rows])).weights[:-1]
    outputs = Design(shape, records.x, -_TEMPLATE_REACH, [range(len(records.x))]).predict(weights)
    return tamed(outputs, typical_rms(outputs[found.rows.start - found.lag : found.rows.stop - found.lag]) / 4)


def _groups(steady: Doubles, tolerance: float) -> Integers:
    """Number the runs of blocks that have the same lag."""
    groups, start, values = np.zeros(len(steady), np.int64), 0, steady.tolist()
    for at in range(1, len(values)):
        recent = sorted(values[max(start, at - 5) : at])
        if abs(values[at] - recent[len(recent) // 2]) > tolerance:
            start, groups[at] = at, 1
    return np.cumsum(groups)


def _from_matches(
    start: Correction, matches: Matches, template: Samples, d: Samples, settings: IdentifySettings
) -> Correction:
    size, blocks = matches.size, np.flatnonzero(np.isfinite(matches.lags))
    if len(blocks) < 4:
        return start
    times, lags = (blocks + 0.5) * size, matches.lags[blocks]
    tolerance = max(0.6, 6 * float(np.median(np.abs(np.diff(lags, 2)))) / 1.65)
    slope = float(np.median(np.diff(lags) / np.diff(times)))
    for _ in range(3):
        groups = _groups(lags - slope * times, tolerance)
        # A block that has a jump in it belongs to neither side.
        kept = np.bincount(groups)[groups] > 1
        slope, leverage, rest = common_slope(times, lags, kept.astype(np.float64), groups)
    if not kept.any():
        return start
    # A smaller drift is left to the model's errors, which show it far better.
    if abs(slope) * np.ptp(times) < 0.3 or slope**2 * leverage < 25 * np.mean(rest[kept] ** 2):
        slope = 0.0
    clock = start.clock if settings.clock_offset_ppm is not None else slope / (1 - slope)
    offsets = lags * (1 + clock) - clock * times
    members = [np.flatnonzero(groups == group) for group in np.unique(groups[kept])]
    in_part = matches.active & ~matches.unrelated & np.isnan(matches.lags)
    joined, bounds = [members[0]], [0]
    for later in members[1:]:
        before, after = float(np.median(offsets[joined[-1][-16:]])), float(np.median(offsets[later[:16]]))
        rows = range(max(blocks[joined[-1][-1]] * size - size, bounds[-1]), (blocks[later[0]] + 2) * size)
        slides = np.count_nonzero(in_part[blocks[joined[-1][-1]] : blocks[later[0]]]) > 4
        if (
            abs(after - before) > tolerance
            and not slides
            and (cut := _jump(template, d, rows, size, (before, after), clock))
        ):
            joined.append(later)
            bounds += [cut.start, cut.stop]
        else:
            joined[-1] = np.append(joined[-1], later)
    segments, first = [], float(np.median(offsets[joined[0]]))
    phases = np.angle(matches.correlations[blocks])
    turns = settings.carrier_offset is None and np.abs(phases[kept]).max() > 0.5
    for own, rows in zip(joined, map(range, bounds[::2], [*bounds[1::2], len(d)]), strict=True):
        offset = float(np.median(offsets[own]))
        segment = Segment(rows, offset if clock else first + round(offset - first))
        if turns or (len(joined) > 1 and d.imag.any()):
            segment = replace(segment, times=times[own], phases=np.unwrap(phases[own]))
        segments.append(segment)
    # If many blocks match only in part, the template does not suit the system, and a miss says nothing.
    is_clear_cut = np.count_nonzero(in_part) < 4 + len(blocks) / 8
    # A disturbance reaches into the blocks on either side.
    omissions = [
        Omission(
            range(
                max(run.start * size - size // 2, 0),
                len(d) if run.stop == len(matches.lags) else run.stop * size + size // 2,
            ),
            "unrelated",
        )
        for run in runs(matches.unrelated)
        if len(run) > 1 and is_clear_cut
    ]
    return replace(start, segments=tuple(segments), clock=clock, omissions=tuple(omissions))


def _jump(
    template: Samples, d: Samples, rows: range, size: int, offsets: tuple[float, float], clock: float
) -> range | None:
    """The samples to leave out where the lag jumps within `rows`. None, if it only slides, as it does in fading."""
    heard = d[rows.start : rows.stop]
    expected = [resample(template, (rows.start - at) / (1 + clock), 1 / (1 + clock), len(heard)) for at in offsets]
    ends = slice(0, size), slice(-size, None)

    def coherence(side: int, end: slice) -> float:
        one, other = expected[side][end], heard[end]
        return float(abs(np.vdot(one, other)) ** 2 / (np.vdot(one, one).real * np.vdot(other, other).real + 1e-20))

    misfits = []
    for side, end in enumerate(ends):
        right, wrong = coherence(side, end), coherence(1 - side, end)
        both, part = np.stack([signal[end] for signal in expected], axis=1), heard[end]
        together = np.linalg.norm(both @ np.linalg.lstsq(both, part)[0]) ** 2 / (np.vdot(part, part).real + 1e-20)
        if right - wrong < 0.3 * right * (1 - right) or together - right > max(0.5 * (1 - right), 0.1 * right):
            return None
        gain = np.vdot(expected[side][end], heard[end]) / np.vdot(expected[side][end], expected[side][end])
        misfits.append(np.cumsum(powers(heard - gain * expected[side]) - powers(heard), dtype=np.float64))
    # When the lag grows, `d` has that many samples which belong to neither side.
    extra = min(max(round(offsets[1] - offsets[0]), 0), len(heard) - 1)
    cut = rows.start + int(np.argmin(misfits[0][: len(heard) - extra] - misfits[1][extra:])) + 1
    return range(cut - _JUMP_MARGIN, cut + extra + _JUMP_MARGIN)


def _pauses(records: Records, correction: Correction, taps: int) -> tuple[Omission, ...]:
    margin, pauses = _PAUSE_MARGIN + taps, []
    idle = ~active_blocks(magnitudes(records.x))
    for run in runs(idle):
        if len(run) * BLOCK < 4 * margin:
            continue
        start = run.start * BLOCK + margin if run.start else 0
        stop = run.stop * BLOCK - margin if run.stop < len(idle) else len(records.x)
        for segment in correction.segments:
            first, last = (round(at * (1 + correction.clock) + segment.offset) for at in (start, stop))
            if rows := range(max(first, segment.rows.start), min(last, segment.rows.stop)):
                pauses.append(Omission(rows, "idle"))
    return tuple(pauses)
