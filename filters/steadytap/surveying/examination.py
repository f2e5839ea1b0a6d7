"""From a band to what is in it: its clocks, the receiver's lock, and the measurements."""

from dataclasses import dataclass, field

import numpy as np

from steadytap.surveying.detection.activity import Activity
from steadytap.surveying.detection.bands import Band
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.recognition import shape
from steadytap.surveying.recognition.channel import Stretch, Tuner
from steadytap.surveying.recognition.clocks import SAME_RATE, Clock, find_clocks
from steadytap.surveying.recognition.locks import Lock, Trial
from steadytap.surveying.recognition.mimics import in_band
from steadytap.surveying.recognition.naming import SHAPED, Namer, follow
from steadytap.surveying.spans import Span, joined, total_length, without

# The length of a stretch in cycles of the band's width, which are about symbols, and the margin around a burst.
_STRETCH, _MARGIN = 6144, 24
# FM audio is no louder when there is a signal, so more of it must be looked at.
_MOST_STRETCHES, _MOST_AT_BASEBAND, _MORE_IF_SHORT = 10, 128, 4
# A pause of fewer symbols than this does not end a transmission, and a shorter burst cannot be told from chance.
_PAUSE = 100
# A radio's gain wanders by less than this, in power.
_KEYED = 5.0
# The lower quartile of a constant envelope's power over the upper. PSK has at most 0.65.
_CONSTANT = 0.7
# This many transmitters may take turns in one band.
_MOST_TURNS = 4
# With neither lock nor clock, the SNR must pass 1 by this, over the root of the number of cycles that were seen.
_SIGNIFICANT = 30.0
# No symbol rate is this many times a signal's width. Such a clock is that of OQPSK's half symbols.
_FASTEST = 1.6


@dataclass(eq=False)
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
    is_strong_fsk: bool = False  # it has a clock and a constant envelope, but gave no lock
    is_keyed: bool = False  # it is off for much of the time, and not merely weaker
    stands_out: bool = True  # from noise, if only by its power

    @property
    def occupied(self) -> Band:
        """Its band, over all of its drift."""
        drift = max(self.carriers, default=0.0) - min(self.carriers, default=0.0)
        return Band(self.band.low - drift / 2, self.band.high + drift / 2)

    def has_rate(self, rate: float | None, tolerance: float = SAME_RATE) -> bool:
        return bool(rate and self.symbol_rate and abs(rate / self.symbol_rate - 1) < tolerance)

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


def _locked(locks: list[Lock], band: Band, spans: list[Span]) -> Finding:
    name, weights = locks[0].trial.constellation, [len(lock.symbols) for lock in locks]
    carriers = [lock.trial.carrier for lock in locks]
    rate = float(np.average([lock.trial.symbol_rate for lock in locks], weights=weights))
    spectrum = shape.spectrum_of([lock.held for lock in locks], carriers)
    extent = shape.measure_extent(spectrum, rate if name in SHAPED else band.width)
    if name in SHAPED:
        rolloff = shape.find_rolloff(spectrum, rate)
        width = rate * (1 + rolloff)
    else:
        rolloff, width = None, extent.width
    snr = np.exp(np.average([np.log(lock.scatter.snr) for lock in locks], weights=weights))
    centre = (min(carriers) + max(carriers)) / 2
    occupied = Band(centre - width / 2, centre + width / 2)
    return Finding(occupied, spans, float(snr), extent.power, rate, rolloff, name, carriers)


def _unlocked(stretches: list[Stretch], clocks: list[Clock], band: Band, spans: list[Span]) -> Finding:
    extent = shape.measure_extent(shape.spectrum_of(stretches, [band.centre] * len(stretches)), band.width)
    centre = band.centre + extent.centre
    occupied = band._replace(low=centre - extent.width / 2, high=centre + extent.width / 2)
    finding = Finding(occupied, spans, extent.power / extent.noise / extent.width, extent.power)
    needed = 1 + _SIGNIFICANT / (total_length(stretch.span for stretch in stretches) * band.width) ** 0.5
    finding.stands_out = band.is_half_power and extent.power > needed * extent.higher_foot * extent.width
    finding.is_carrier = shape.is_carrier(max(stretches, key=lambda stretch: stretch.span.length), extent.noise)
    if clocks and 2 * len(clocks[0].stretches) >= len(stretches) and not finding.is_carrier:
        rate = clocks[0].frequency / (2 if clocks[0].frequency > _FASTEST * extent.width else 1)
        finding.symbol_rate, finding.evidence, finding.snr = (
            rate,
            clocks[0].evidence,
            extent.power / extent.noise / rate,
        )
        power = np.abs(in_band(clocks[0].stretches[0], Trial("", extent.width, centre, 0.0))) ** 2
        finding.is_strong_fsk = bool(np.quantile(power, 0.25) > _CONSTANT * np.quantile(power, 0.75))
    return finding


def _times(locks: list[Lock], clocks: list[Clock], stretches: list[Stretch], spans: list[Span]) -> list[Span]:
    """When a signal is on: where it locked or showed its clock, and in what was not examined of `spans`."""
    rate, locked = locks[0].trial.symbol_rate, {lock.stretch.span for lock in locks}
    seen = [
        stretch.span for clock in clocks if clock.is_at(rate) or clock.is_at(2 * rate) for stretch in clock.stretches
    ]
    held = [span for lock in locks for span in lock.spans] + [span for span in seen if span not in locked]
    return joined(held + without(spans, joined(stretch.span for stretch in stretches)), _PAUSE / rate)


class Examiner:
    def __init__(self, excerpt: Excerpt) -> None:
        self._excerpt, self._tuner, self._namer = excerpt, Tuner(excerpt), Namer()
        self._always = [Span(0, len(excerpt.samples))]

    def examine(self, band: Band, activity: Activity) -> list[Finding]:
        """What is in the band. Where one signal is not, another may be."""
        is_baseband, findings = self._excerpt.is_real and band.centre == 0, list[Finding]()
        spans, most = (self._always, _MOST_AT_BASEBAND) if is_baseband else (activity.spans, _MOST_STRETCHES)
        for _ in range(_MOST_TURNS):
            if total_length(spans) * band.width < _PAUSE:
                break
            stretches = self._stretches(band, activity, spans, most)
            clocks = find_clocks(stretches, is_baseband)
            if locks := self._namer.locks(clocks, stretches, band, is_baseband):
                found = _locked(locks, band, _times(locks, clocks, stretches, spans))
                if not findings and not is_baseband and self._is_never_off(band, activity, locks[0]):
                    found.spans = joined(found.spans + without(self._always, spans), _PAUSE / band.width)
            else:
                found = _unlocked(stretches, clocks, band, spans)
            found.is_keyed = activity.step > _KEYED and total_length(activity.spans) < 0.6 * self._always[0].length
            same = (each for each in findings if found.constellation in (None, each.constellation))
            rates = [found.symbol_rate] if locks else [clock.frequency for clock in clocks[:1]]
            if known := next((each for each in same if any(map(each.has_rate, rates))), None):
                known.spans = joined(known.spans + found.spans, _PAUSE / band.width)
            elif found.symbol_rate or not findings:
                findings.append(found)
            spans = [span for span in without(spans, found.spans) if span.length * band.width > _PAUSE]
        return findings

    def _stretches(self, band: Band, activity: Activity, spans: list[Span], most: int) -> list[Stretch]:
        return self._tuner.stretches(band, _chosen_spans(self._excerpt, band, activity, spans, most))

    def _is_never_off(self, band: Band, activity: Activity, lock: Lock) -> bool:
        """Whether the band's lowest level is still this signal, in a fade."""
        quiet = without(self._always, activity.spans)
        if total_length(quiet) * band.width < 4 * _PAUSE:
            return False
        probes = self._stretches(band, activity, quiet, 1)
        return sum(each.share for each in follow(lock.trial, probes)) > 0.8 * len(probes)
