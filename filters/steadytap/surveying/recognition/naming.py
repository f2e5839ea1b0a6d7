"""Naming the modulation. Only a lock of the receiver counts, and only one that no other modulation would explain."""

from collections.abc import Iterator

import numpy as np

from steadytap.surveying.detection.bands import Band
from steadytap.surveying.recognition import shape
from steadytap.surveying.recognition.channel import Stretch
from steadytap.surveying.recognition.clocks import Clock, Feature
from steadytap.surveying.recognition.locks import Lock, Trial, try_lock
from steadytap.surveying.recognition.mimics import in_band, is_genuine, is_keyed_off
from steadytap.surveying.spans import share_within

_PSK = ("bpsk", "qpsk", "pi4-dqpsk", "8psk")
_QAM = ("16qam", "16apsk", "32apsk", "64qam", "256qam")
#: These have root-raised-cosine pulses.
SHAPED = (*_PSK, *_QAM, "oqpsk")
# The modulations that have a line in each feature, the simplest first, with their symbol rates over its frequency.
_MEANINGS: dict[Feature, list[tuple[str, float]]] = {
    "power": [(name, 1.0) for name in _PSK + _QAM],
    "square": [("bpsk", 1.0), ("gmsk", 1.0), ("oqpsk", 0.5)],
    "frequency": [("gmsk", 1.0), ("fsk", 1.0)],
}
_FEATURES = list(_MEANINGS)
_MOST_CLOCKS, _USUAL_ROLLOFF = 4, 0.35
# Over a harmonic's evidence: what its fundamental needs to be tried first, and to rule the harmonic out.
_FUNDAMENTAL, _OVERWHELMING = 0.03, 5.0
# A stretch whose clock has this much evidence is long enough for the receiver.
_AMPLE = 200
# QAM is costly to try. It needs a good SNR and so few symbols, and an envelope with at least this kurtosis.
_QAM_SYMBOLS, _LEAST_QAM_KURTOSIS = 3072, 1.25
# Nor is it tried at rates far from the band's width.
_QAM_RATES = 0.5, 1.6
# Once this many symbols have been tried in bands where nothing locked, the weaker bands get fewer trials.
_MOST_WASTED = 120_000
# A later lock replaces a blurred one if its SNR is this many times as high.
_CLEARER = 2.0
# Locks are rivals if they hold for this share of the time that the longest does.
_NEARLY = 0.7
# A lock that is not clean may be a chance among the many trials of a survey, unless it holds for this many symbols.
_PROOF = 1024


def _trials(clock: Clock, stretch: Stretch, band: Band, is_baseband: bool) -> Iterator[Trial]:
    guesses: dict[tuple[bool, float], tuple[float, float]] = {}
    for name, ratio in [("nrz", 1.0)] if is_baseband else _MEANINGS[clock.feature]:
        rate = ratio * clock.frequency
        if name in _QAM and not _QAM_RATES[0] < rate / band.width < _QAM_RATES[1]:
            return
        if (key := (name in SHAPED, rate)) not in guesses:
            if name in SHAPED:
                centre = shape.find_centre(stretch, rate)
                guesses[key] = centre, shape.find_rolloff(shape.spectrum_of([stretch], [centre]), rate)
            else:
                extent = shape.measure_extent(shape.spectrum_of([stretch], [stretch.centre]), band.width)
                guesses[key] = stretch.centre + extent.centre * (not is_baseband), _USUAL_ROLLOFF
        yield Trial(name, rate, *guesses[key])


def _harmonic(clock: Clock, base: Clock) -> int:
    """Which multiple of a rate of FSK the clock is, or 0."""
    multiple = round(clock.frequency / base.frequency)
    return multiple if base.feature == "frequency" and clock.is_at(multiple * base.frequency) else 0


def _in_order(clocks: list[Clock]) -> list[Clock]:
    """The most evident. At one rate the quickest to try comes first, and the rate of FSK comes before its harmonics."""
    ordered: list[Clock] = []
    for clock in clocks[:_MOST_CLOCKS]:
        same = sorted(
            (each for each in clocks if each.is_at(clock.frequency)), key=lambda each: _FEATURES.index(each.feature)
        )
        slower = [each for each in clocks if clock.feature != "power" and _harmonic(clock, each) > 1]
        if any(_harmonic(clock, each) > 2 and each.evidence > _OVERWHELMING * clock.evidence for each in slower):
            continue
        slower = [each for each in slower if each.evidence > _FUNDAMENTAL * clock.evidence][:1]
        ordered += [each for each in slower + same if each not in ordered]
    return ordered


def _enough(clock: Clock, stretch: Stretch) -> int:
    """The clearer the clock, the fewer samples the receiver needs."""
    fewest = (_QAM_SYMBOLS if clock.feature == "power" else _PROOF) / clock.frequency
    return round(max(stretch.span.length * _AMPLE / clock.clearest, fewest))


def follow(trial: Trial, stretches: list[Stretch]) -> list[Lock]:
    """The locks of this modulation on these stretches, wherever Doppler has moved it to."""
    locks = []
    for stretch in stretches:
        if trial.constellation in SHAPED:
            trial = trial._replace(carrier=shape.find_centre(stretch, trial.symbol_rate))
        locks.append(try_lock(stretch, trial))
    return list(filter(None, locks))


class Namer:
    """Remembers what has failed, since one signal shows in several bands."""

    def __init__(self) -> None:
        self._failures: list[tuple[Trial, Stretch]] = []
        self._wasted = 0.0

    def locks(self, clocks: list[Clock], stretches: list[Stretch], band: Band, is_baseband: bool) -> list[Lock]:
        """Of the first modulation that holds. Each clock is tried on its clearest stretch, and the best on two."""
        if not clocks or (not is_baseband and is_keyed_off(clocks[0].stretches[0], band.width)):
            return []
        clocks = _in_order(clocks)
        attempts = [(clock, clock.stretches[0]) for clock in clocks]
        attempts += [(clock, stretch) for clock in clocks[:2] for stretch in clock.stretches[1:2]]
        is_hurried, before, found = self._wasted > _MOST_WASTED, len(self._failures), list[Lock]()
        for clock, stretch in attempts[: 2 if is_hurried else None]:
            # A blurred lock may be FSK in disguise, so that is still tried at the same rate.
            if found and (clock.feature != "frequency" or not clock.is_at(found[0].trial.symbol_rate)):
                continue
            if not is_baseband:
                stretch = stretch.loudest(_enough(clock, stretch))
            trials = (
                each
                for each in _trials(clock, stretch, band, is_baseband)
                if not is_hurried or each.constellation not in _QAM
            )
            best = self._best(stretch, trials)
            if best and all(best.scatter.snr > _CLEARER * lock.scatter.snr for lock in found):
                locks = follow(best.trial, stretches)
                if any(lock.is_clean for lock in locks):
                    return locks
                found = locks if sum(len(lock.symbols) for lock in locks) >= _PROOF else found
        if not found:
            self._wasted += sum(trial.symbol_rate * stretch.span.length for trial, stretch in self._failures[before:])
        return found

    def _best(self, stretch: Stretch, trials: Iterator[Trial]) -> Lock | None:
        """The simplest that holds, unless it is blurred and one of the next two explains the symbols better."""
        locks: list[Lock] = []
        left = len(SHAPED)
        for trial in trials:
            if lock := self._attempt(stretch, trial):
                locks.append(lock)
                if lock.share > _NEARLY:
                    left = min(left, 3 if trial.constellation in _QAM and not lock.is_clean else 1)
            if not (left := left - 1):
                break
        most = max((lock.share for lock in locks), default=0.0)
        rivals = [lock for lock in locks if lock.share >= _NEARLY * most]
        return max(rivals, key=lambda lock: lock.scatter.likelihood, default=None)

    def _attempt(self, stretch: Stretch, trial: Trial) -> Lock | None:
        for failed, where in self._failures:
            is_same = failed.constellation == trial.constellation and share_within([stretch.span], [where.span]) > 0.5
            apart = max(100 * abs(failed.symbol_rate - trial.symbol_rate), abs(failed.carrier - trial.carrier))
            if is_same and apart < 0.1 * trial.symbol_rate and stretch.rate < 2 * where.rate:
                return None
        part = stretch
        if trial.constellation in _QAM:
            part = stretch.loudest(round(_QAM_SYMBOLS / trial.symbol_rate))
            power = np.abs(in_band(part, trial)) ** 2
            if np.mean(power**2) < _LEAST_QAM_KURTOSIS * np.mean(power) ** 2:
                return None
        if (lock := try_lock(part, trial)) and is_genuine(lock):
            return lock
        self._failures.append((trial, stretch))
        return None
