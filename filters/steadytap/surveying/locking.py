"""Naming the modulation: the receiver is tried on a stretch, and only its lock counts."""

from collections.abc import Sequence
from typing import Any, NamedTuple, cast, get_args

import numpy as np

from steadytap.arrays import Samples
from steadytap.config.choices import Constellation
from steadytap.config.receiver import MAX_LOOKBACK, MAX_SAMPLES_PER_SYMBOL, MIN_SAMPLES_PER_SYMBOL
from steadytap.filter import Filter
from steadytap.output import Output
from steadytap.receiver.modem.constellations import points_of
from steadytap.surveying.channel import Stretch
from steadytap.surveying.shape import find_centre
from steadytap.surveying.spans import Span

#: The simplest comes first. A larger constellation holds the points of a smaller one, and may lock on it too.
LINEAR = ("bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "16apsk", "32apsk", "64qam", "256qam")
# A simpler modulation is preferred if it holds its lock for this share of the time that the best one does.
_NEARLY = 0.7
_FEWEST_SYMBOLS = 48
_STEP_SYMBOLS = 256
# In this share of the blocks, the symbols must be less like themselves, at any lag, than this.
_LEAST_DATA, _BLOCK, _ALIKE = 0.1, 128, 0.5
# Of two steps, the mean or the mean square is at least twice this.
_MOST_BIAS = 0.25
# MSK is also BPSK through an echo, a quarter of the symbol rate from the centre of its band.
_OFF_CENTRE = 0.15


class Trial(NamedTuple):
    """Settings, in cycles for each of the excerpt's samples."""

    constellation: str
    symbol_rate: float
    carrier: float
    rolloff: float


class Lock(NamedTuple):
    trial: Trial  # with the carrier and the rate that the receiver found
    stretch: Stretch
    spans: list[Span]
    symbols: Samples

    @property
    def share(self) -> float:
        return sum(span.length for span in self.spans) / self.stretch.span.length


def _carries_data(symbols: Samples, constellation: str) -> bool:
    """Whether some of the symbols are as varied as data of this constellation would be.

    A preamble's few tones fit many modulations at many rates. FSK can fit PSK too, but takes only two of its steps.
    """
    size = min(len(symbols), _BLOCK)
    blocks = symbols[: len(symbols) // size * size].reshape(-1, size)
    repeats = np.abs(np.fft.ifft(np.abs(np.fft.fft(blocks, 2 * size)) ** 2))
    varied = blocks[repeats[:, 1 : size // 2].max(axis=1) < _ALIKE * repeats[:, 0]]
    if len(varied) <= _LEAST_DATA * len(blocks):
        return False
    steps = np.exp(1j * np.angle(varied[:, 1:] * varied[:, :-1].conj()))
    bias = max(abs(steps.mean()), abs(np.mean(steps**2)))
    return constellation not in LINEAR[1:] or bool(bias < _MOST_BIAS + steps.size**-0.5)


def try_lock(stretch: Stretch, trial: Trial) -> Lock | None:
    per_symbol = stretch.rate / trial.symbol_rate
    is_possible = max(MIN_SAMPLES_PER_SYMBOL, 1 + trial.rolloff) <= per_symbol <= MAX_SAMPLES_PER_SYMBOL
    if not is_possible or trial.constellation not in get_args(Constellation):
        return None
    offset = (trial.carrier - stretch.centre) / trial.symbol_rate
    rates = {"sample_rate": per_symbol, "symbol_rate": 1, "frequency_offset": offset, "rolloff": trial.rolloff}
    receiver = Filter(receiver={"constellation": trial.constellation, "lookback": MAX_LOOKBACK // 2, **rates})
    outputs, readings, step = [], list[dict[str, Any]](), int(_STEP_SYMBOLS * per_symbol)
    for at in range(0, len(stretch.samples) + step, step):
        outputs.append(receiver.process(part) if len(part := stretch.samples[at : at + step]) else receiver.flush())
        if receiver.status == "locked" and len(part):
            readings.append(receiver.metrics)
    output = Output.concatenate(outputs)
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
    if (
        trial.constellation == "bpsk"
        and abs(found.carrier - find_centre(stretch, found.symbol_rate, found.carrier))
        > _OFF_CENTRE * found.symbol_rate
    ):
        return None
    symbols = np.concatenate([output.prediction[slice(*span)] for span in held])
    if not _carries_data(symbols, trial.constellation):
        return None
    start, stop = stretch.span
    spans = [Span(*(min(start + round(edge / found.symbol_rate), stop) for edge in span)) for span in held]
    return Lock(found, stretch, spans, symbols)


def best_lock(stretch: Stretch, trials: Sequence[Trial]) -> Lock | None:
    """Of trials that go from the simplest modulation to the largest."""
    locks: list[Lock] = []
    for trial in trials:
        locks += filter(None, [try_lock(stretch, trial)])
        if locks and locks[-1].share > _NEARLY:
            break
    most = max((lock.share for lock in locks), default=0.0)
    return next((lock for lock in locks if lock.share >= _NEARLY * most), None)


def symbol_snr(lock: Lock) -> float:
    """The most likely Es/N0. Unlike the MER, it is not flattered by wrong decisions."""
    name = lock.trial.constellation
    points = points_of(cast(Constellation, "8psk" if name == "pi4-dqpsk" else name))
    symbols = lock.symbols[:: max(len(lock.symbols) * len(points) >> 15, 1), None].astype(np.complex128)
    products, power = (symbols * points.conj()).real, float(np.mean(np.abs(symbols) ** 2))
    gain, noise = 1.0, 1e-6
    for _ in range(30):
        scores = (2 * gain * products - gain**2 * np.abs(points) ** 2) / noise
        weights = np.exp(scores - scores.max(axis=1, keepdims=True))
        weights /= weights.sum(axis=1, keepdims=True)
        match = float(np.sum(weights * products)) / len(symbols)
        gain = match / float(weights.mean(axis=0) @ np.abs(points) ** 2)
        before, noise = noise, max(power - gain * match, 1e-9)
        if abs(noise / before - 1) < 0.003:
            break
    return gain**2 / noise
