"""Which bands are worth examining, and which findings are signals of their own."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from steadytap.surveying.detection.activity import Activity
from steadytap.surveying.detection.bands import Band, find_bands
from steadytap.surveying.detection.spectrograms import Spectrogram
from steadytap.surveying.examination import Examiner, Finding
from steadytap.surveying.excerpt import Excerpt
from steadytap.surveying.spans import share_within, total_length

# Nothing that came through the antenna lies this far below the noise that did.
_BELOW_NOISE = 30.0
# A transmitter's own splatter, or a radio's image of it, lies at least this far below it.
_SPLATTER = 10.0
# The search ends after this many bands without a lock. They come in the order in which they stand out.
_MOST_FRUITLESS = 100
# The SNR at which a lock is just possible, and one that a signal with a visibly constant envelope would pass.
_BARELY, _BLURRED = 3.0, 8.0
# Sidelobes reach this many widths from a signal's centre.
_SIDELOBES = 3.0


def _explains(found: Finding, band: Band, activity: Activity) -> bool:
    """Whether the band is a part of this signal, or holds little else."""
    if not found.constellation or share_within(activity.spans, found.spans) < 0.5:
        return False
    shared = found.occupied.shared(band)
    power = (
        band.width * sum(activity.level(span) * span.length for span in activity.spans) / total_length(activity.spans)
    )
    is_part = shared > 0.5 * band.width and (found.snr > _BLURRED or power < 3 * found.power)
    return is_part or (shared > 0.5 * found.band.width and found.power > 0.7 * power)


def _overlap(one: Finding, other: Finding) -> bool:
    shared = one.occupied.shared(other.band) > 0.5 * min(one.band.width, other.band.width)
    return shared and max(share_within(one.spans, other.spans), share_within(other.spans, one.spans)) > 0.5


def _is_passband(found: Finding, excerpt: Excerpt) -> bool:
    """Noise that a radio's filter has shaped: featureless, mostly there, and around or near zero frequency."""
    is_central = abs(found.band.centre) < found.band.width * (1.0 if excerpt.is_real else 0.25)
    return is_central and not (found.is_keyed or found.symbol_rate or found.is_carrier)


def _is_weaker_copy(found: Finding, source: Finding) -> bool:
    return found.density * _SPLATTER < source.density and share_within(found.spans, source.spans) > 0.5


def _is_image(found: Finding, source: Finding) -> bool:
    is_opposite = abs(found.band.centre + source.band.centre) < 0.02 * source.band.width
    is_alike = found.constellation in (None, source.constellation) and found.has_rate(source.symbol_rate, 1e-4)
    return is_opposite and is_alike and _is_weaker_copy(found, source)


def _is_sidelobe(found: Finding, source: Finding) -> bool:
    """The sidelobes of square pulses carry the same data, and may just give a lock."""
    is_alike = found.constellation == source.constellation and found.has_rate(source.symbol_rate, 1e-4)
    return is_alike and found.snr < _BARELY and found.density * _SPLATTER**2 < source.density


def _is_fragment(found: Finding, whole: Finding) -> bool:
    """Parts of FSK with more than two levels give blurred locks, or locks at a multiple of its rate."""
    if not (whole.is_strong_fsk and found.constellation and found.symbol_rate and _overlap(whole, found)):
        return False
    return found.snr < _BLURRED or any(whole.has_rate(found.symbol_rate / multiple) for multiple in (2, 3, 4))


def _is_splatter(found: Finding, source: Finding) -> bool:
    """Far weaker than another signal, and beside it with no clock of its own, or coming and going with it."""
    is_beside = abs(found.band.centre - source.band.centre) < _SIDELOBES * source.band.width and not found.symbol_rate
    return _is_weaker_copy(found, source) and (is_beside or source.is_keyed or found.has_rate(source.symbol_rate, 1e-3))


def _examined(
    excerpt: Excerpt, spectrograms: list[Spectrogram], progress: Callable[[str], None]
) -> tuple[list[Finding], bool]:
    """The findings, and whether every peak was examined."""
    examiner, findings = Examiner(excerpt), list[Finding]()
    fruitless = Counter[bool]()
    for band in find_bands(spectrograms):
        if fruitless[band.is_half_power] >= _MOST_FRUITLESS:
            continue
        if excerpt.is_real and (band.high <= 0 or band.high > 0.5):
            continue
        if excerpt.is_real and band.low < 0:
            band = band._replace(low=-(reach := max(band.high, -band.low)), high=reach)
        activity = Activity(spectrograms, band, len(excerpt.samples))
        if not any(_explains(found, band, activity) for found in findings):
            progress("examining")
            findings += (new := examiner.examine(band, activity))
            fruitless[band.is_half_power] += not any(found.constellation for found in new)
    return findings, fruitless[True] < _MOST_FRUITLESS


class Selection(NamedTuple):
    signals: list[Finding]  # the strongest first
    images: list[Finding]
    passbands: list[Finding]
    carriers: list[Finding]  # that drift, and so are no lines
    is_complete: bool


def find_signals(excerpt: Excerpt, spectrograms: list[Spectrogram], progress: Callable[[str], None]) -> Selection:
    (findings, is_complete), kept = _examined(excerpt, spectrograms, progress), list[Finding]()
    findings = [found for found in findings if not any(_is_fragment(found, whole) for whole in findings)]
    passbands = [found for found in findings if _is_passband(found, excerpt)]
    noises = [found.density / found.snr for found in findings if found.constellation]
    noise = max(noises + [found.density for found in passbands], default=0.0)

    def rank(found: Finding) -> tuple[float, ...]:
        """Of findings that overlap, a lock counts most, and then a clock. Audio is seldom itself the signal."""
        return not found.constellation, excerpt.is_real and found.band.low < 0, -found.evidence, -found.power

    for found in sorted(findings, key=rank):
        if found.is_carrier or found in passbands or any(_overlap(other, found) for other in kept):
            continue
        if any(_is_sidelobe(found, other) for other in kept):
            continue
        stands_out = found.symbol_rate or found.stands_out
        is_own = not any(_is_splatter(found, other) for other in findings if other not in passbands)
        if found.constellation or (stands_out and is_own and found.density * _BELOW_NOISE > noise):
            kept.append(found)
    images = [found for found in kept if any(_is_image(found, other) for other in kept)]
    signals = sorted((found for found in kept if found not in images), key=lambda found: -found.power)
    # Noise that rises towards zero frequency is as peaked as a carrier.
    carriers = [found for found in findings if found.is_carrier and abs(found.band.centre) > found.band.width]
    return Selection(signals, images, passbands, [found for found in carriers if found.snr > 1], is_complete)
