"""One run of the receiver on a stretch, and what its lock is worth."""

from dataclasses import dataclass
from functools import cached_property
from math import log
from typing import Any, NamedTuple, cast

import numpy as np

from steadytap.arrays import Complexes, Samples
from steadytap.config.choices import POINTS_OF, Constellation
from steadytap.config.receiver import MAX_LOOKBACK, MAX_SAMPLES_PER_SYMBOL, MIN_SAMPLES_PER_SYMBOL
from steadytap.filter import Filter
from steadytap.output import Output
from steadytap.receiver.modem.constellations import points_of
from steadytap.surveying.recognition.channel import Stretch
from steadytap.surveying.spans import Span, total_length

_OUTPUTS: dict[str, Constellation] = POINTS_OF | {"pi4-dqpsk": "8psk"}
_FEWEST_SYMBOLS, _STEP_SYMBOLS = 48, 512
# Errors below this share of the distance between two points, rms, leave hardly any decision wrong.
_CLEAN = 0.24


class Trial(NamedTuple):
    """Settings, in cycles for each of the excerpt's samples."""

    constellation: str
    symbol_rate: float
    carrier: float
    rolloff: float


class Scatter(NamedTuple):
    snr: float  # unlike the MER, it is not flattered by wrong decisions
    likelihood: float  # its logarithm, for each symbol at unit power


def output_points(constellation: str) -> Complexes:
    """All that the receiver gives out for this modulation."""
    return points_of(cast(Constellation, _OUTPUTS.get(constellation, constellation)))


@dataclass
class Lock:
    trial: Trial  # with the carrier and the rate that the receiver found
    stretch: Stretch
    spans: list[Span]
    symbols: Samples

    @property
    def held(self) -> Stretch:
        """The stretch from the first symbol under lock to the last."""
        return self.stretch.within(Span(self.spans[0].start, self.spans[-1].stop))

    @property
    def share(self) -> float:
        return total_length(self.spans) / self.stretch.span.length

    @property
    def is_clean(self) -> bool:
        points = output_points(self.trial.constellation)
        return bool(self.scatter.snr * (_CLEAN * np.sort(np.abs(points[:, None] - points))[:, 1].min()) ** 2 > 1)

    @cached_property
    def scatter(self) -> Scatter:
        """The constellation in Gaussian noise that explains the symbols best, by expectation and maximization."""
        points = output_points(self.trial.constellation)
        symbols = self.symbols[:: max(len(self.symbols) * len(points) >> 15, 1), None].astype(np.complex128)
        products = (symbols * points.conj()).real / np.sqrt(np.mean(np.abs(symbols) ** 2))
        # A real output shows half of the noise.
        unseen = 1 if symbols.imag.any() else 2
        gain, noise, energies = 1.0, 1e-6, np.abs(points) ** 2
        for _ in range(30):
            scores = (2 * gain * products - gain**2 * energies) / noise
            weights = np.exp(scores - (best := scores.max(axis=1, keepdims=True)))
            likelihood = float(np.mean(best[:, 0] + np.log(weights.mean(axis=1)))) - 1 / noise - log(noise)
            weights /= weights.sum(axis=1, keepdims=True)
            match = float(np.sum(weights * products)) / len(symbols)
            gain = match / float(weights.mean(axis=0) @ energies)
            before, noise = noise, max(unseen * (1 - gain * match), 1e-9)
            if abs(noise / before - 1) < 0.003:
                break
        return Scatter(gain**2 / noise, likelihood)


def try_lock(stretch: Stretch, trial: Trial) -> Lock | None:
    per_symbol = stretch.rate / trial.symbol_rate
    is_possible = max(MIN_SAMPLES_PER_SYMBOL, 1 + trial.rolloff) <= per_symbol <= MAX_SAMPLES_PER_SYMBOL
    if not is_possible:
        return None
    samples, offset = stretch.samples.real.astype(np.complex64), 0.0
    if trial.constellation != "nrz":
        # At zero frequency, the receiver could take a run of equal symbols for the radio's DC.
        samples = stretch.samples * np.resize(np.array([1, 1j, -1, -1j], np.complex64), len(samples))
        offset = (((trial.carrier - stretch.centre) / stretch.rate + 0.75) % 1 - 0.5) * per_symbol
    rates = {"sample_rate": per_symbol, "symbol_rate": 1, "frequency_offset": offset, "rolloff": trial.rolloff}
    receiver = Filter(receiver={"constellation": trial.constellation, "lookback": MAX_LOOKBACK // 2, **rates})
    outputs, readings = [], list[dict[str, Any]]()
    steps = max(round(len(stretch.samples) / per_symbol / _STEP_SYMBOLS), 8)
    for part in np.array_split(samples, steps):
        outputs.append(receiver.process(part))
        if receiver.status == "locked":
            readings.append(receiver.metrics)
    output = Output.concatenate([*outputs, receiver.flush()])
    edges = [event.output_index for event in output.events if event.type in ("lock", "unlock")] + [len(output)]
    held = [span for span in map(Span, edges[::2], edges[1::2]) if span.length >= _FEWEST_SYMBOLS]
    if not held:
        return None
    carrier, clock = (
        float(np.median([reading[name] or 0 for reading in readings] or [0]))
        for name in ("carrier_offset_hz", "clock_offset_ppm")
    )
    found = trial._replace(
        carrier=trial.carrier + carrier * trial.symbol_rate, symbol_rate=trial.symbol_rate * (1 + clock * 1e-6)
    )
    start, stop = stretch.span
    spans = [Span(*(min(start + round(edge / found.symbol_rate), stop) for edge in span)) for span in held]
    return Lock(found, stretch, spans, np.concatenate([output.prediction[slice(*span)] for span in held]))
