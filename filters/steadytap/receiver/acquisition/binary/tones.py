"""Acquiring FSK: a discriminator gives the clock and the first bits, and the waveform of those bits gives the rest.

The signal's width is not known, so the discriminator is tried behind three filters. Within each, a frequency counts
for as much as it stands above the noise, which keeps the space between two far tones out.
"""

from cmath import phase
from collections.abc import Iterator
from math import log, pi
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from steadytap.arrays import Complexes, Doubles, Floats, Samples
from steadytap.compiler.simd import LANES
from steadytap.receiver.acquisition.binary.levels import (
    UNCLEAR,
    Judged,
    evidence_over,
    guess_size,
    judge,
    objection,
    refit,
    stretches,
)
from steadytap.receiver.acquisition.blind import SHORTEST, Attempt, surplus_of
from steadytap.receiver.acquisition.coherence import CLOCK_REACH
from steadytap.receiver.acquisition.fitting import Fit, shrunk
from steadytap.receiver.acquisition.reading import Reading, Signal, powers_of
from steadytap.receiver.baseband import joined, rows_between, through
from steadytap.receiver.demodulators.state import RUN
from steadytap.receiver.demodulators.tones import (
    LEAST_INDEX,
    MOST_INDEX,
    WIDE_INDEX,
    Detector,
    detect_levels,
    new_detector,
)
from steadytap.receiver.modem.keying import PER_SYMBOL, channel_filter, pattern_phases

# In symbol rates: the half widths of the discriminator's filters, and the bands in which the spectrum is measured.
_WIDTHS, _BANDS = (0.9, 1.7, 3.5), 32
_BANDWIDTH_TIMES = 0.3, 0.5, 0.8, 3.0
# The log-likelihood ratio, beyond what the search explains, at which a clock is worth following up.
_SEEN = 5.0
# The carrier may lie this far beyond the tones, in symbol rates.
_REACH = 0.5
# The power of PSK swings with its clock by about twice this share, and that of FSK only by what a filter has cut off.
_STEADY_ENVELOPE = 0.065
_NOISE_OVER_SCATTER, _MOST_UNEXPLAINED = 1.3, 0.14
# Without noise, each change of the bits gives twice this much evidence for its instant.
_EYE, _LEAST_EYE = 0.36, 14.0
# An Eb/N0 of about 4 dB.
_MOST_NOISE = 0.35
# Beyond this noise, about 1% of the bits are wrong.
_BLURRED = 0.18
# White noise moves the size of a symbol's match by at most about the power that it leaves unexplained.
_WHITE_SCATTER = 1.5
# Every run of five bits comes once in these, taken as a ring.
_ALL_RUNS = 0x077CB531 >> np.arange(32) & 1


def _patterns(bits: NDArray[np.int64]) -> NDArray[np.int64]:
    """Of all but the first and the last."""
    return 4 * bits[:-2] + 2 * bits[1:-1] + bits[2:]


def shape_templates(detector: Detector) -> None:
    """Make the detector follow its `keying`."""
    keying = detector.keying
    phases = pattern_phases(keying.bandwidth_time, PER_SYMBOL if keying.wide else PER_SYMBOL // 2)
    detector.phases[:, : phases.shape[1]], keying.drawn_index, detector.stretches[:] = phases, 0.0, 1
    bits = _ALL_RUNS.take(np.arange(-2, RUN + 2), mode="wrap")
    angles, levels = keying.index * phases[_patterns(bits)], np.empty(RUN, np.float32)
    angles = angles[:, :-1] + np.cumsum(angles[:, -1:], axis=0) - angles[:, -1:]
    detect_levels(detector, np.exp(1j * angles).astype(np.complex64).ravel(), levels)
    unlike = np.abs(np.diff(bits[1:-1]))
    sizes = np.bincount(unlike[1:] + unlike[:-1], np.abs(levels)) / [8, 16, 8]
    stretches = sizes.max() / np.maximum(sizes, sizes.max() / 8 + 1e-30) + 1e-30
    detector.stretches[:] = stretches / (stretches @ [0.25, 0.5, 0.25])


class _Clock(NamedTuple):
    strength: float
    first: float  # the middle of the first symbol, in samples
    rate: float
    symbols: int
    row: int  # of the filter


def _moving_sum(values: Floats, length: int) -> Doubles:
    """Along the last axis. Sum `k` is centred half a sample before value `k`."""
    sums = np.cumsum(np.pad(values, [(0, 0), (length // 2 + 1, length // 2 - 1)]), axis=1, dtype=np.float64)
    return sums[:, length:] - sums[:, :-length]


def _filtered(samples: Samples, middle: float, sampled: float) -> Samples | None:
    """`[filter, sample]`, around the frequency `middle`. None if the spectrum is flat, as far as it was `sampled`."""
    count, powers = len(samples) // PER_SYMBOL, powers_of(samples)
    usual = powers.reshape(-1, 8 * PER_SYMBOL).mean(axis=1).repeat(8 * PER_SYMBOL)
    spectrum = np.roll(
        np.fft.fft(samples * np.minimum(4 * usual / (powers + 1e-30), 1)), len(samples) // 2 - round(middle * count)
    )
    levels = np.convolve(powers_of(spectrum).reshape(_BANDS, -1).mean(axis=1), [0.25, 0.5, 0.25], "same") + 1e-30
    floor = float(np.sort(levels[4:-4])[6])
    reach = min(max(int(sampled * _BANDS / PER_SYMBOL), 3), _BANDS // 2 - 3)
    heard = np.sort(levels[_BANDS // 2 - reach : _BANDS // 2 + reach])
    if heard[-1] < (1.1 + 7 / count**0.5) * heard[reach // 2]:
        return None
    frequencies = np.arange(len(samples)) / count - PER_SYMBOL / 2
    shares = np.interp(
        frequencies,
        (np.arange(_BANDS) + 0.5) * PER_SYMBOL / _BANDS - PER_SYMBOL / 2,
        np.maximum(1 - floor / levels, 0.05),
    )
    masks = (np.array(_WIDTHS)[:, None] + 0.2 - np.abs(frequencies)).clip(0, 0.4) * shares
    return np.fft.ifft(np.fft.ifftshift(spectrum * masks.astype(np.float32), axes=1)).astype(np.complex64)


def _bursts(powers: Doubles) -> list[tuple[int, int]]:
    """From the power of each symbol."""
    smooth = np.convolve(powers, np.ones(16) / 16, "valid")
    high = float(smooth.max()) + 1e-60
    low = max(float(np.partition(smooth, 8)[8]), high / 1e4)
    if high < 2.5 * low:
        return [(0, len(powers))]
    threshold = min((low * high) ** 0.5, 5 * low)
    return stretches(np.log(powers / threshold + 1e-9).clip(-1, 1) * 1.5)


def _two_means(values: Doubles) -> float:
    """Half way between the two levels."""
    middle = float(values.mean())
    for _ in range(3):
        high = values > middle
        middle = float(values @ high / max(high.sum(), 1) + values @ ~high / max((~high).sum(), 1)) / 2
    return middle


def _find_clock(frequency: Doubles, first: int, count: int, row: int) -> _Clock:
    """The frequency is furthest from its middle in the middle of each symbol."""
    stretch = frequency[first * PER_SYMBOL : (first + count) * PER_SYMBOL : 2]
    swing = np.abs(stretch - _two_means(stretch))
    spectrum, reach = np.fft.rfft(swing - swing.mean(), 4 * len(swing)), int(4 * count * CLOCK_REACH)
    powers = np.abs(spectrum[3 * count : 5 * count + 1]) ** 2
    at = count - reach + int(powers[count - reach : count + reach + 1].argmax())
    strength = float(powers[at] / (np.median(powers) / log(2) + 1e-4 * powers.max() + 1e-300))
    rate = (3 * count + at) / (4 * count)
    middle = first * PER_SYMBOL - 1 + (-phase(spectrum[3 * count + at]) / (2 * pi) % 1) * PER_SYMBOL / rate
    return _Clock(strength - _SEEN - log(reach), middle, rate, int(count * rate) // LANES * LANES, row)


def _sampled(frequency: Doubles, clock: _Clock, shift: float = 0.0) -> Doubles:
    places = clock.first + 1 + (np.arange(clock.symbols) + shift) * PER_SYMBOL / clock.rate
    values: Doubles = np.interp(places, np.arange(len(frequency)), frequency)
    return values


def _steered(frequency: Doubles, clock: _Clock, bits: Doubles | Floats) -> _Clock:
    """Move the clock until the frequency passes its middle where the bits change."""
    values, changes = _sampled(frequency, clock), np.flatnonzero(bits[1:] * bits[:-1] < 0) + 1
    if len(changes) < 8:
        return clock
    middle = _two_means(values)
    lateness = (_sampled(frequency, clock, -0.5) - middle)[changes] * np.sign(bits[changes])
    lateness /= 2.2 * float(np.abs(values - middle).mean()) + 1e-60
    centre, excess = float(changes.mean()), clock.rate - 1
    spread = float(np.sum((changes - centre) ** 2))
    slip = shrunk(excess + float(lateness @ (changes - centre)) / spread, float(lateness.var()) / spread, 3) - excess
    return clock._replace(
        first=clock.first + (slip * centre - float(lateness.mean())) * PER_SYMBOL, rate=clock.rate + slip
    )


class ToneFit(Fit):
    """The index and the shape are in `detector.keying`, and the centre is the reading's frequency."""

    judged: Judged
    impurity: float  # the power that the waveform leaves, over that which it explains

    def __init__(self, reading: Reading, count: int, index: float) -> None:
        super().__init__(reading, count, 1.0)
        self.detector, self.freedom = new_detector(), 4.0
        self.detector.keying.index = index

    def samples_of(self, first: float, count: int, samples: int = PER_SYMBOL) -> Samples:
        """`[symbol, sample]`, behind the channel filter."""
        reading = self.reading.later(first - (samples - 1) / (2 * samples))
        baseband = through(reading.signal.baseband, channel_filter(self.detector.keying.index))
        reading = reading._replace(signal=reading.signal._replace(baseband=baseband))
        return reading.samples(count * samples, PER_SYMBOL / samples).reshape(count, samples)

    def fit_waveform(self, bits: Doubles | Floats, shapes: tuple[float, ...]) -> None:
        """The centre, the index and the shape at which these bits explain the samples best."""
        samples, ones = self.samples_of(0, self.count), (bits > 0).astype(int)
        size = float(np.median(np.abs(samples))) + 1e-30
        samples = (samples * np.float32(1 / size))[1:-1]
        samples *= np.minimum(3 / (powers_of(samples) + 1e-9), 1)
        patterns, keying = _patterns(ones), self.detector.keying
        tried = [(*_fit_shape(samples, patterns, keying.index, shape), shape) for shape in shapes]
        _, offset, index, keying.radial, keying.angular, self.impurity, keying.bandwidth_time = max(tried)
        keying.index, keying.wide = min(max(index, LEAST_INDEX), MOST_INDEX), index > WIDE_INDEX
        self.reading = self.reading.offset(offset).at_unit_power(size**2)

    def detect(self, late: float = 0.0) -> Floats:
        keying, runs = self.detector.keying, -(-self.count // RUN) * RUN
        shape_templates(self.detector)
        levels, samples = (
            np.empty(runs, np.float32),
            self.samples_of(late - 1, runs + 2, PER_SYMBOL // (2 - keying.wide)),
        )
        detect_levels(self.detector, samples.ravel(), levels)
        return levels[: self.count]

    def decide(self) -> None:
        levels, keying = self.detect(), self.detector.keying
        size, self.noise = guess_size(levels)
        for _ in range(2):
            self.judged = judge(levels / max(size, 1e-6), self.noise)
            size *= refit(self, self.judged)
        keying.scale = min(max(keying.scale / size, 0.1), 1e3)


def _fit_shape(samples: Samples, patterns: NDArray[np.int64], index: float, shape: float) -> tuple[float, ...]:
    """Take the waveform out, and regress what the phase still does from one half symbol to the next.

    Returns how well it fits, the centre's offset, the index, the two scatters of `Keying`, and the impurity.
    """
    table, offset, times = (
        pattern_phases(shape, PER_SYMBOL),
        0.0,
        (np.arange(PER_SYMBOL + 1) + 0.5).clip(0, PER_SYMBOL) / PER_SYMBOL,
    )
    means, ends = table[:, :-1].reshape(-1, 2, PER_SYMBOL // 2).mean(axis=2)[patterns], table[patterns[:-1], -1]
    steps = np.concatenate([means[:, 1] - means[:, 0], ends + means[1:, 0] - means[:-1, 1]])
    basis = np.array([np.full(len(steps), pi), steps])
    for rounds in range(4):
        back: Complexes = np.exp(-1j * (index * table + 2 * pi * offset * times))[patterns]
        halves = (samples * back[:, :-1]).reshape(-1, 2, PER_SYMBOL // 2).mean(axis=2)
        if rounds < 3:
            turns = np.concatenate(
                [halves[:, 1] * halves[:, 0].conj(), halves[1:, 0] * halves[:-1, 1].conj() * back[:-1, -1]]
            )
            weighted = basis * np.abs(turns)
            change = np.linalg.solve(weighted @ basis.T + np.eye(2), weighted @ np.angle(turns))
            offset, index = offset + float(change[0]), index + float(change[1])
    matches = halves.mean(axis=1)
    later, earlier = matches[1:] * back[:-1, -1], matches[:-1]
    products = 2 * later * earlier.conj() / (np.abs(later) ** 2 + np.abs(earlier) ** 2 + 1e-12)
    radial, angular = 2 * float(np.mean(1 - np.abs(products))), 2 * float(np.mean(np.abs(products) - products.real))
    impurity = float(powers_of(samples).mean() / (powers_of(matches).mean() + 1e-30)) - 1
    return float(np.abs(matches).sum() + np.abs(later + earlier).sum() / 2), offset, index, radial, angular, impurity


def _tones_of(filtered: Samples, clock: _Clock, bits: Doubles) -> tuple[float, float]:
    """The mean frequency of the zeros and of the ones, in symbol rates."""
    starts = np.rint(clock.first + np.arange(clock.symbols) * PER_SYMBOL / clock.rate - 2.5).astype(int)
    symbols = filtered.take(starts[:, None] + np.arange(6), mode="clip")
    turns = (symbols[:, 1:] * symbols[:, :-1].conj()).sum(axis=1)
    low, high = (phase(complex(turns @ (side * bits > 0))) * PER_SYMBOL / (2 * pi) for side in (-1, 1))
    return low, high


def _objection(fit: ToneFit, middle: float) -> str | int | None:
    index, offset = fit.detector.keying.index, fit.reading.carrier - middle
    # The detector makes two levels of almost any change of frequency, but only FSK shows them at its instants alone.
    # Only the changes bear on that, which are half of the bits.
    eye = evidence_over(fit, fit.judged, fit.detect(0.5))
    fit.evidence = min(fit.evidence, 2 * eye)
    if (
        surplus_of(fit) < 0
        or fit.trusted < 0.8 * fit.count
        or fit.noise > _MOST_NOISE
        or not LEAST_INDEX < index < MOST_INDEX
    ):
        return UNCLEAR
    changes = np.count_nonzero(np.diff(fit.judged.levels > 0))
    if eye < max(_EYE * changes * (1 - fit.noise / _MOST_NOISE), _LEAST_EYE):
        return UNCLEAR
    if abs(offset) > _REACH + index / 2:
        return f"the signal lies {offset:.1f} symbol rates from frequency_offset"
    powers = np.minimum(powers_of(fit.samples_of(0, fit.count)), 4)
    swings = powers @ np.exp(2j * pi * np.arange(PER_SYMBOL) / PER_SYMBOL) / powers.sum(axis=1).mean()
    # PSK's changes of phase pass for blurred levels. So white noise must explain those, beyond doubt.
    is_blurred = fit.noise > _BLURRED
    doubt = 0.0 if is_blurred else 1.5 * swings.std() / fit.count**0.5
    is_uneven = is_blurred and fit.detector.keying.radial > _WHITE_SCATTER * fit.impurity
    if index < 1.2 and (abs(swings.mean()) > _STEADY_ENVELOPE + doubt or is_uneven):
        return "looks like PSK or QAM"
    # What a symbol's own waveform leaves of its power must be the noise that its matches show.
    noise = _NOISE_OVER_SCATTER * fit.detector.keying.radial * (index + 1)
    if fit.impurity - noise > _MOST_UNEXPLAINED:
        return "there is a signal at this symbol rate, but it does not keep to two tones"
    return objection(fit.judged, fit.noise)


def _clocks(filtered: Samples) -> Iterator[tuple[Doubles, _Clock]]:
    """For each burst in turn: the discriminator's output that shows its clock best, and that clock."""
    powers, turns = powers_of(filtered), (filtered[:, 1:] * filtered[:, :-1].conj()).imag
    sizes = _moving_sum(powers, 4 * PER_SYMBOL)[:, 1:]
    frequencies = np.pad(_moving_sum(turns, PER_SYMBOL - 2) / (sizes + 1e-6 * sizes.max() + 1e-60), [(0, 0), (1, 0)])
    clocks = [
        _find_clock(frequencies[row], first, last - first, row)
        for row, each in enumerate(powers.reshape(len(powers), -1, PER_SYMBOL).mean(axis=2, dtype=np.float64))
        for first, last in _bursts(each)
        if last - first >= SHORTEST + LANES
    ]
    clocks = [clock for clock in clocks if clock.strength > 0]
    while clocks:
        earliest = min(clocks, key=lambda clock: clock.first)
        same = [clock for clock in clocks if clock.first < earliest.first + earliest.symbols * PER_SYMBOL / 2]
        clocks = [clock for clock in clocks if clock not in same]
        for clock in sorted(same, reverse=True)[:2]:
            yield frequencies[clock.row], clock


def _fit_burst(reading: Reading, filtered: Samples, frequency: Doubles, clock: _Clock) -> ToneFit:
    """`reading` starts at the first sample, and has the filters' centre."""

    def timed(reading: Reading, start: float) -> Reading:
        return reading._replace(position=start + clock.first, step=1.0).stretched(1 / clock.rate)

    for _ in range(2):
        values = _sampled(frequency, clock)
        clock = _steered(frequency, clock, bits := values - _two_means(values))
    low, high = _tones_of(filtered, clock, bits)
    fit = ToneFit(
        timed(reading, reading.position).offset((low + high) / 2),
        clock.symbols,
        min(max(1.1 * (high - low), LEAST_INDEX), MOST_INDEX),
    )
    fit.fit_waveform(bits, _BANDWIDTH_TIMES[1::2])
    levels = fit.detect()
    clock = _steered(frequency, clock, levels)
    fit.reading = timed(fit.reading, reading.position)
    fit.fit_waveform(levels, _BANDWIDTH_TIMES)
    fit.decide()
    return fit


def _trim(fit: ToneFit, earliest: float) -> bool:
    """Move the fit's ends to those of its signal, back to the position `earliest`. False if too little is left."""
    back = max(min(int((fit.reading.position - earliest) / fit.reading.symbol), 2 * RUN), 0)
    count, fit.reading, fit.count = fit.count, fit.reading.later(-back), (fit.count + back) // LANES * LANES
    found = stretches(judge(fit.detect(), fit.noise).membership, 8)
    first, last = max(found, key=lambda ends: min(ends[1], back + count) - max(ends[0], back), default=(0, 0))
    if last - first < SHORTEST:
        return False
    fit.reading, fit.count = fit.reading.later(first), (last - first) // LANES * LANES
    fit.decide()
    return True


def acquire_tones(signal: Signal, start: int, count: int, middle: float, earliest: float, sampled: float) -> Attempt:
    """Try to make sense of `count` symbols from the position `start`. The signal may go back to `earliest`.

    The input's band reaches `sampled` symbol rates to either side.
    """
    start, count = start + PER_SYMBOL * (count % LANES), count // LANES * LANES
    samples = joined(rows_between(signal.baseband, start, start + count * PER_SYMBOL))
    gain, middle = 1 / (float(np.abs(samples).max(initial=0)) + 1e-30), round(middle * count) / count
    if (
        len(samples) < count * PER_SYMBOL
        or (filtered := _filtered(samples * np.float32(gain), middle, sampled)) is None
    ):
        return Attempt(peaked=False)
    attempt, reading = Attempt(), Reading(signal, start, 1.0, middle / PER_SYMBOL).at_unit_power(gain**-2)
    for frequency, clock in _clocks(filtered):
        fit = _fit_burst(reading, filtered[clock.row], frequency, clock)
        if surplus_of(fit) > 0 and not _trim(fit, min(earliest, start)):
            continue
        if note := _objection(fit, middle):
            attempt = Attempt(reading, count, note=note)
        elif fit.reading.position < start and earliest < start - 2 * RUN * PER_SYMBOL:
            back = int(start - earliest) // PER_SYMBOL
            longer = acquire_tones(signal, start - back * PER_SYMBOL, count + back, middle, np.inf, sampled)
            return (
                longer
                if longer.fit and longer.fit.reading.position < fit.reading.position
                else Attempt(reading, count, fit)
            )
        else:
            return Attempt(reading, count, fit)
    return attempt
