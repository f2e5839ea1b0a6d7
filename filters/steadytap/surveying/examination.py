"""From a band to what is in it: its clocks, the receiver's lock, and the measurements."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from steadytap.surveying import shape
from steadytap.surveying.activity import Activity
from steadytap.surveying.bands import Band
from steadytap.surveying.channel import Stretch, Tuner
from steadytap.surveying.clocks import Feature, Line, find_lines
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.locking import LINEAR, Lock, Trial, best_lock, symbol_snr, try_lock
from steadytap.surveying.spans import Span, joined, total_length, without

# The length of a stretch in cycles of the band's width, which are about symbols, and the margin around a burst.
_STRETCH, _MARGIN = 6144, 24
# FM audio is no louder when there is a signal, so more of it must be looked at.
_MOST_STRETCHES, _MOST_AT_BASEBAND, _MORE_IF_SHORT = 10, 128, 4
# A pause of fewer symbols than this does not end a transmission, and a shorter burst cannot be told from chance.
_PAUSE = 100
# This many transmitters may take turns in one band.
_MOST_TURNS = 4
_MOST_CLOCKS, _SAME_CLOCK = 4, 0.004
# The modulations that have a line in each feature, with their symbol rates over its frequency.
_MEANINGS: dict[Feature, list[tuple[str, float]]] = {
    "power": [(name, 1.0) for name in LINEAR],
    "square": [("gmsk", 1.0), ("oqpsk", 0.5)],
    "frequency": [("gmsk", 1.0), ("fsk", 1.0)],
}
_SHAPED = (*LINEAR, "oqpsk")
_USUAL_ROLLOFF = 0.35


class Clock(NamedTuple):
    feature: Feature
    frequency: float
    evidence: float
    stretches: list[Stretch]  # that show it, the clearest first


@dataclass
class Finding:
    """Frequencies are in cycles a sample, and spans in the excerpt's samples."""

    band: Band  # what it occupies
    spans: list[Span]
    snr: float
    power: float
    symbol_rate: float | None = None
    rolloff: float | None = None
    constellation: str | None = None
    carriers: list[float] = field(default_factory=list)  # at each lock, in the order of time
    evidence: float = 0.0  # of its clock
    is_carrier: bool = False

    @property
    def occupied(self) -> Band:
        """Its band, over all of its drift."""
        drift = max(self.carriers, default=0.0) - min(self.carriers, default=0.0)
        return Band(self.band.low - drift / 2, self.band.high + drift / 2)

    @property
    def density(self) -> float:
        return self.power / (self.symbol_rate if self.symbol_rate and self.rolloff else self.band.width)


def _chosen_spans(excerpt: Excerpt, band: Band, activity: Activity, spans: list[Span], most: int) -> list[Span]:
    """Stretches from the whole time in which the band is on. Of each few neighbours, the one with most to show."""
    margin, parts = int(_MARGIN / band.width), list[Span]()
    for span in joined([Span(span.start - margin, span.stop + margin) for span in spans]):
        for part, _ in excerpt.split(span):
            edges = np.linspace(*part, max(round(part.length * band.width / _STRETCH), 1) + 1).astype(int).tolist()
            parts += map(Span, edges, edges[1:])

    def worth(part: Span) -> float:
        return part.length * (1 - activity.floor / max(activity.level(part), 1.05 * activity.floor, 1e-30)) ** 2

    # Short bursts cost less, so more of them are taken.
    most = round(most * min(max(_STRETCH * len(parts) / (total_length(parts) * band.width), 1), _MORE_IF_SHORT))
    groups = np.array_split(np.arange(len(parts)), min(most, len(parts)))
    return [max((parts[index] for index in group), key=worth) for group in groups]


def _clocks(stretches: list[Stretch], is_baseband: bool) -> list[Clock]:
    """The lines that the stretches agree on, the most evident first."""
    lines = [(line, stretch) for stretch in stretches for line in find_lines(stretch, is_baseband)]
    groups: list[list[tuple[Line, Stretch]]] = []
    for line, stretch in sorted(lines, key=lambda pair: -pair[0].evidence):
        for group in groups:
            if group[0][0].feature == line.feature and abs(line.frequency / group[0][0].frequency - 1) < _SAME_CLOCK:
                group += [(line, stretch)] * all(stretch is not other for _, other in group)
                break
        else:
            groups.append([(line, stretch)])
    clocks = [
        Clock(*group[0][0][:2], sum(line.evidence for line, _ in group), [stretch for _, stretch in group])
        for group in groups
    ]
    return sorted(clocks, key=lambda clock: -clock.evidence)


def _trials(clock: Clock, stretch: Stretch, band: Band, is_baseband: bool) -> Iterator[Trial]:
    guesses: dict[tuple[bool, float], tuple[float, float]] = {}
    for name, ratio in [("nrz", 1.0)] if is_baseband else _MEANINGS[clock.feature]:
        rate = ratio * clock.frequency
        if (key := (name in _SHAPED, rate)) not in guesses:
            if name in _SHAPED:
                centre = shape.find_centre(stretch, rate)
                guesses[key] = centre, shape.find_rolloff(shape.spectrum_of([stretch], [centre]), rate)
            else:
                extent = shape.measure_extent(shape.spectrum_of([stretch], [stretch.centre]), band.width)
                guesses[key] = stretch.centre + extent.centre * (not is_baseband), _USUAL_ROLLOFF
        yield Trial(name, rate, *guesses[key])


def _first_lock(clocks: list[Clock], band: Band, is_baseband: bool) -> Lock | None:
    """Each clock on its clearest stretch, and the best clock on a second one."""
    attempts = [(clock, clock.stretches[0]) for clock in clocks[:_MOST_CLOCKS]]
    attempts += [(clock, stretch) for clock in clocks[:1] for stretch in clock.stretches[1:2]]
    locks = (best_lock(stretch, list(_trials(clock, stretch, band, is_baseband))) for clock, stretch in attempts)
    return next(filter(None, locks), None)


def _follow(first: Lock, stretches: list[Stretch]) -> list[Lock]:
    """The locks of the same modulation on these stretches, wherever Doppler has moved it to."""
    locks = []
    for stretch in stretches:
        trial = first.trial
        if trial.constellation in _SHAPED:
            trial = trial._replace(carrier=shape.find_centre(stretch, trial.symbol_rate))
        locks.append(first if stretch is first.stretch else try_lock(stretch, trial))
    return list(filter(None, locks))


def _locked(locks: list[Lock], band: Band, spans: list[Span]) -> Finding:
    name, weights = locks[0].trial.constellation, [len(lock.symbols) for lock in locks]
    carriers = [lock.trial.carrier for lock in locks]
    rate = float(np.average([lock.trial.symbol_rate for lock in locks], weights=weights))
    spectrum = shape.spectrum_of([lock.stretch for lock in locks], carriers)
    extent = shape.measure_extent(spectrum, rate if name in _SHAPED else band.width)
    if name in _SHAPED:
        rolloff = shape.find_rolloff(spectrum, rate)
        width, snr = rate * (1 + rolloff), 1 / np.average([1 / symbol_snr(lock) for lock in locks], weights=weights)
    else:
        rolloff, width, snr = None, extent.width, extent.power / extent.noise / rate
    centre = (min(carriers) + max(carriers)) / 2
    occupied = Band(centre - width / 2, centre + width / 2)
    return Finding(occupied, spans, float(snr), extent.power, rate, rolloff, name, carriers)


def _unlocked(stretches: list[Stretch], clocks: list[Clock], band: Band, spans: list[Span]) -> Finding:
    extent = shape.measure_extent(shape.spectrum_of(stretches, [band.centre] * len(stretches)), band.width)
    centre = band.centre + extent.centre
    occupied = band._replace(low=centre - extent.width / 2, high=centre + extent.width / 2)
    finding = Finding(occupied, spans, extent.power / extent.noise / extent.width, extent.power)
    finding.is_carrier = shape.is_carrier(max(stretches, key=lambda stretch: stretch.span.length))
    # The distance between two lines could be one symbol rate or two.
    clock = next((clock for clock in clocks if clock.feature != "square"), None)
    if clock and 2 * len(clock.stretches) >= len(stretches) and not finding.is_carrier:
        finding.symbol_rate, finding.evidence = clock.frequency, clock.evidence
        finding.snr = extent.power / extent.noise / clock.frequency
    return finding


def _is_never_off(excerpt: Excerpt, tuner: Tuner, band: Band, activity: Activity, first: Lock) -> bool:
    """Whether the band's lowest level is still this signal, in a fade."""
    quiet = without([Span(0, len(excerpt.samples))], activity.spans)
    if total_length(quiet) * band.width < 4 * _PAUSE:
        return False
    probes = tuner.stretches(band, _chosen_spans(excerpt, band, activity, quiet, 1))
    return sum(lock.share for lock in _follow(first, probes)) > 0.8 * len(probes)


def examine(excerpt: Excerpt, tuner: Tuner, band: Band, activity: Activity) -> Iterator[Finding]:
    """What is in the band. Where one signal is not, another may be."""
    is_baseband, everything = excerpt.is_real and band.centre == 0, [Span(0, len(excerpt.samples))]
    spans, most = (everything, _MOST_AT_BASEBAND) if is_baseband else (activity.spans, _MOST_STRETCHES)
    for turn in range(_MOST_TURNS):
        if total_length(spans) * band.width < _PAUSE:
            return
        stretches = tuner.stretches(band, _chosen_spans(excerpt, band, activity, spans, most))
        clocks = _clocks(stretches, is_baseband)
        if not (first := _first_lock(clocks, band, is_baseband)):
            if (finding := _unlocked(stretches, clocks, band, spans)).symbol_rate or not turn:
                yield finding
            return
        locks = _follow(first, stretches)
        is_held = {lock.stretch.span for lock in locks}
        held = [span for lock in locks for span in lock.spans]
        # A stretch with the signal's clock but no lock is the same signal, too weak.
        rate = first.trial.symbol_rate
        same = [clock for clock in clocks if min(abs(clock.frequency / rate - k) for k in (1, 2)) < _SAME_CLOCK]
        held += [stretch.span for clock in same for stretch in clock.stretches if stretch.span not in is_held]
        examined = joined(stretch.span for stretch in stretches)
        on = joined(held + without(spans, examined), _PAUSE / rate)
        if not turn and not is_baseband and _is_never_off(excerpt, tuner, band, activity, first):
            on = joined(on + without(everything, spans), _PAUSE / rate)
        yield _locked(locks, band, on)
        spans = [span for span in without(spans, on) if span.length * band.width > _PAUSE]
