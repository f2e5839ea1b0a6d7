"""Which bands are worth examining, and which findings are signals of their own."""

from collections.abc import Callable

from steadytap.surveying.activity import Activity
from steadytap.surveying.bands import Band, find_bands
from steadytap.surveying.channel import Tuner
from steadytap.surveying.examination import Finding, examine
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.spans import Span, share_within, total_length
from steadytap.surveying.spectrograms import Spectrogram

# Nothing that came through the antenna lies this far below the noise that did.
_BELOW_NOISE = 30.0
# A transmitter's own splatter lies at least this far below it.
_SPLATTER = 10.0


def _covers(found: Finding, band: Band, spans: list[Span]) -> bool:
    return found.occupied.shared(band) > 0.5 * band.width and share_within(spans, found.spans) > 0.5


def _overlap(one: Finding, other: Finding) -> bool:
    shared = one.occupied.shared(other.band) > 0.5 * min(one.band.width, other.band.width)
    return shared and max(share_within(one.spans, other.spans), share_within(other.spans, one.spans)) > 0.5


def _is_passband(found: Finding, samples: int) -> bool:
    """Noise that a radio's filter has shaped: featureless, nearly always there, and near zero frequency."""
    is_steady = total_length(found.spans) > 0.9 * samples
    return is_steady and not found.symbol_rate and not found.is_carrier and abs(found.band.centre) < found.band.width


def _is_splatter(found: Finding, source: Finding, samples: int) -> bool:
    """Weaker than another signal, and with its clock, or coming and going with it."""
    if found.density * _SPLATTER > source.density or share_within(found.spans, source.spans) < 0.5:
        return False
    if found.symbol_rate and source.symbol_rate and abs(found.symbol_rate / source.symbol_rate - 1) < 1e-3:
        return True
    return total_length(source.spans) < 0.6 * samples


def _examined(excerpt: Excerpt, spectrograms: list[Spectrogram], progress: Callable[[str], None]) -> list[Finding]:
    tuner, findings = Tuner(excerpt), list[Finding]()
    for band in find_bands(spectrograms):
        if excerpt.is_real and band.low < 0:
            if band.high <= 0:
                continue
            band = band._replace(low=-(reach := max(band.high, -band.low)), high=reach)
        activity = Activity(spectrograms, band, len(excerpt.samples))
        if not any(found.constellation and _covers(found, band, activity.spans) for found in findings):
            progress("examining")
            findings += examine(excerpt, tuner, band, activity)
    return findings


def find_signals(excerpt: Excerpt, spectrograms: list[Spectrogram], progress: Callable[[str], None]) -> list[Finding]:
    """Of findings that overlap, a lock counts most, and then a clock."""
    samples, findings, kept = len(excerpt.samples), _examined(excerpt, spectrograms, progress), list[Finding]()
    passbands = [found for found in findings if _is_passband(found, samples)]
    noises = [found.density / found.snr for found in findings if found.constellation]
    noise = max(noises + [found.density for found in passbands], default=0.0)
    for found in sorted(findings, key=lambda found: (not found.constellation, -found.evidence, -found.power)):
        if found.is_carrier or found in passbands or any(_overlap(other, found) for other in kept):
            continue
        stands_out = found.symbol_rate or (found.snr > 1 and found.band.is_half_power)
        is_own = not any(_is_splatter(found, other, samples) for other in findings)
        if found.constellation or (stands_out and is_own and found.density * _BELOW_NOISE > noise):
            kept.append(found)
    return kept
