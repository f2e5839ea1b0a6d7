"""A survey from start to end, and its findings in the user's units."""

from collections.abc import Callable
from math import floor, log10
from typing import Any

from numpy.typing import ArrayLike
from pydantic import BaseModel

from steadytap.config.ranges import Rate
from steadytap.config.receiver import MAX_SAMPLES_PER_SYMBOL, MIN_SAMPLES_PER_SYMBOL
from steadytap.recordings import Recording
from steadytap.surveying.bands import Band
from steadytap.surveying.examination import Finding
from steadytap.surveying.excerpt import MAX_SAMPLES, Excerpt, excerpt_of_array, excerpt_of_recording
from steadytap.surveying.overview import find_carriers, picture
from steadytap.surveying.result import Carrier, Signal, Survey
from steadytap.surveying.selection import find_signals
from steadytap.surveying.spectrograms import spectrograms_of

Progress = Callable[[str], None]


class SurveySettings(BaseModel, extra="forbid"):
    sample_rate: Rate | None = None
    """Samples a second, if the recording does not say."""


def _rounded(value: float, unit: float) -> float:
    """To the power of ten below `unit`."""
    return round(float(value), -floor(log10(unit))) + 0.0


def _signal(found: Finding, excerpt: Excerpt, rate: float) -> Signal:
    width = found.band.width * rate
    carrier = _rounded(((found.band.centre + 0.5) % 1 - 0.5) * rate, width / 1e3)
    symbol_rate = found.symbol_rate and _rounded(found.symbol_rate * rate, found.symbol_rate * rate / 1e4)
    receiver: dict[str, Any] | None = None
    if symbol_rate and MIN_SAMPLES_PER_SYMBOL <= rate / symbol_rate <= MAX_SAMPLES_PER_SYMBOL:
        settings = {"constellation": found.constellation, "sample_rate": rate, "symbol_rate": symbol_rate}
        settings |= {"frequency_offset": carrier, "rolloff": found.rolloff}
        receiver = {name: value for name, value in settings.items() if value is not None}
    return Signal(
        frequency_offset=carrier,
        bandwidth=_rounded(width, width / 100),
        symbol_rate=symbol_rate,
        rolloff=found.rolloff,
        constellation=found.constellation,
        snr_db=round(10 * log10(found.snr), 1),
        drift=_rounded((found.carriers[-1] - found.carriers[0]) * rate, width / 1e3) if found.carriers else 0.0,
        times=[(span.start / rate, span.stop / rate) for span in excerpt.in_recording(found.spans)],
        receiver=receiver,
    )


def _survey(excerpt: Excerpt, sample_rate: float | None, progress: Progress | None) -> Survey:
    rate, progress = sample_rate or 1.0, progress or (lambda stage: None)
    progress("searching")
    spectrograms = spectrograms_of(excerpt.samples)
    findings = find_signals(excerpt, spectrograms, progress)
    result = Survey(_signal(found, excerpt, rate) for found in sorted(findings, key=lambda found: -found.snr))
    result.carriers = [
        Carrier(_rounded(at * rate, rate / spectrograms[-1].bins / 4), round(10 * log10(power * excerpt.scale**2), 1))
        for at, power in sorted(find_carriers(spectrograms[-1]), key=lambda carrier: -carrier[1])
        if (at > -1e-6 or not excerpt.is_real) and not any(Band(at, at + 1e-9).shared(o.band) for o in findings)
    ]
    result.sample_rate, result.samples, result.samples_surveyed = sample_rate, excerpt.total, len(excerpt.samples)
    result.notes, result.spectrogram = excerpt.notes, picture(excerpt, spectrograms, rate)
    return result


def survey(x: ArrayLike, sample_rate: float | None = None, *, progress: Progress | None = None) -> Survey:
    """The signals in complex IQ or real audio, strongest first, with the settings that receive them.

    Without a `sample_rate`, frequencies are in cycles a sample. `progress` is told the name of each stage.
    """
    rate = SurveySettings(sample_rate=sample_rate).sample_rate
    return _survey(excerpt_of_array(x, MAX_SAMPLES), rate, progress)


def survey_recording(
    recording: Recording, sample_rate: float | None = None, *, progress: Progress | None = None
) -> Survey:
    """The same for an opened recording of any length, which it reads to the end. `sample_rate` overrides its own."""
    rate = SurveySettings(sample_rate=recording.sample_rate if sample_rate is None else sample_rate).sample_rate
    return _survey(excerpt_of_recording(recording, MAX_SAMPLES), rate, progress)
