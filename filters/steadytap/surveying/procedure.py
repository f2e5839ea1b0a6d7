"""A survey from start to end, and its findings in the user's units."""

from collections.abc import Callable, Iterator
from math import floor, log10
from typing import Any

from numpy.typing import ArrayLike
from pydantic import BaseModel

from steadytap.config.ranges import Rate
from steadytap.config.receiver import MAX_SAMPLES_PER_SYMBOL, MIN_SAMPLES_PER_SYMBOL
from steadytap.recordings import Recording
from steadytap.surveying.detection.overview import find_carriers, picture
from steadytap.surveying.detection.spectrograms import Spectrogram, spectrograms_of
from steadytap.surveying.examination import Finding
from steadytap.surveying.excerpt import MAX_SAMPLES, Excerpt, excerpt_of_array, excerpt_of_recording
from steadytap.surveying.result import Carrier, Signal, Survey
from steadytap.surveying.selection import Selection, find_signals

Progress = Callable[[str], None]

# The receiver is sure to find a carrier within this share of the symbol rate.
_ACQUIRED = 0.15


class SurveySettings(BaseModel, extra="forbid"):
    sample_rate: Rate | None = None
    """Samples a second, if the recording does not say."""


def _rounded(value: float, unit: float) -> float:
    """To the power of ten below `unit`."""
    return round(float(value), -floor(log10(unit))) + 0.0


def _in_band(frequency: float) -> float:
    return (frequency + 0.5) % 1 - 0.5


def _decibels(power: float, excerpt: Excerpt, frequency: float) -> float:
    """A real signal has as much again at the negative frequency."""
    return round(10 * log10(power * excerpt.scale**2 * (2 if excerpt.is_real and frequency else 1) + 1e-90), 1)


def _starting_frequency(found: Finding) -> float:
    """The receiver follows any drift once it has locked, but must first find the signal where it appears."""
    if not found.carriers or not found.symbol_rate:
        return found.band.centre
    reach = _ACQUIRED * found.symbol_rate
    return min(max(found.band.centre, found.carriers[0] - reach), found.carriers[0] + reach)


def _signal(found: Finding, excerpt: Excerpt, rate: float) -> Signal:
    width = found.band.width * rate
    carrier = _rounded(_in_band(found.band.centre) * rate, width / 1e3)
    symbol_rate = found.symbol_rate and _rounded(found.symbol_rate * rate, found.symbol_rate * rate / 1e4)
    receiver: dict[str, Any] | None = None
    if symbol_rate and MIN_SAMPLES_PER_SYMBOL / 1.001 <= rate / symbol_rate <= MAX_SAMPLES_PER_SYMBOL * 1.001:
        taken = min(max(symbol_rate, rate / MAX_SAMPLES_PER_SYMBOL), rate / MIN_SAMPLES_PER_SYMBOL * (1 - 1e-9))
        # The receiver takes no rate below a thousandth, so a recording without one is timed in symbols.
        unit = taken if rate == 1 and taken < 1e-3 else 1.0
        settings = {
            "constellation": found.constellation,
            "sample_rate": rate / unit,
            "symbol_rate": taken / unit,
            "frequency_offset": _rounded(_in_band(_starting_frequency(found)) * rate, width / 1e3) / unit,
            "rolloff": found.rolloff and min(found.rolloff, floor(100 * (rate / taken - 1)) / 100),
        }
        receiver = {name: value for name, value in settings.items() if value is not None}
    return Signal(
        frequency_offset=carrier,
        bandwidth=_rounded(width, width / 100),
        symbol_rate=symbol_rate,
        rolloff=found.rolloff,
        constellation=found.constellation,
        snr_db=round(10 * log10(found.snr), 1),
        power_db=_decibels(found.power, excerpt, carrier),
        drift=_rounded((found.carriers[-1] - found.carriers[0]) * rate, width / 1e3) if found.carriers else 0.0,
        times=[(span.start / rate, span.stop / rate) for span in excerpt.in_recording(found.spans)],
        receiver=receiver,
    )


def _notes(selection: Selection, signals: list[Signal], excerpt: Excerpt, sample_rate: float | None) -> Iterator[str]:
    def hertz(frequency: float) -> str:
        return f"{frequency * sample_rate:,.0f} Hz" if sample_rate else f"{frequency:.4g}"

    if not selection.is_complete:
        yield "The spectrum has very many peaks, and those that stand out least were not examined."
    for image in selection.images:
        yield f"What lies at {hertz(image.band.centre)} is the radio's IQ image of a signal, and is not listed."
    for number, (found, signal) in enumerate(zip(selection.signals, signals, strict=True), 1):
        if signal.constellation and not signal.receiver:
            yield (
                f"Signal {number} needs resampling: the receiver takes from {MIN_SAMPLES_PER_SYMBOL} to "
                f"{MAX_SAMPLES_PER_SYMBOL:,} samples a symbol."
            )
        elif found.symbol_rate and found.occupied.width - found.band.width > 0.5 * found.symbol_rate:
            yield (
                f"Signal {number} drifts far, so its receiver starts where it first appears. "
                "If the lock is lost on the way, it may not be found again."
            )
    if not signals and selection.passbands:
        band = selection.passbands[0].band
        yield (
            f"The noise is higher from {hertz(max(band.low, 0) if excerpt.is_real else band.low)} to "
            f"{hertz(band.high)}, as a radio's filter would make it. Steady OFDM there would look the same."
        )


def _carriers(excerpt: Excerpt, spectrogram: Spectrogram, selection: Selection, rate: float) -> Iterator[Carrier]:
    """A line within a signal's band may be a part of it."""
    lines = find_carriers(spectrogram)
    for found in selection.carriers:
        if not any(abs(at - found.band.centre) < found.band.width for at, _ in lines):
            lines.append((found.band.centre, found.power))
    for at, power in sorted(lines, key=lambda line: -line[1]):
        frequency = _rounded(at * rate, rate / spectrogram.bins / 4)
        is_apart = not any(found.occupied.low < at < found.occupied.high for found in selection.signals)
        if is_apart and (frequency >= 0 or not excerpt.is_real):
            yield Carrier(frequency, _decibels(power, excerpt, frequency))


def _survey(excerpt: Excerpt, sample_rate: float | None, progress: Progress | None) -> Survey:
    rate, progress = sample_rate or 1.0, progress or (lambda stage: None)
    progress("searching")
    spectrograms = spectrograms_of(excerpt.samples)
    selection = find_signals(excerpt, spectrograms, progress)
    result = Survey(_signal(found, excerpt, rate) for found in selection.signals)
    result.carriers = list(_carriers(excerpt, spectrograms[-1], selection, rate))
    result.sample_rate, result.samples, result.samples_surveyed = sample_rate, excerpt.total, len(excerpt.samples)
    result.notes = [*excerpt.notes, *_notes(selection, result, excerpt, sample_rate)]
    result.spectrogram = picture(excerpt, spectrograms, rate)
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
