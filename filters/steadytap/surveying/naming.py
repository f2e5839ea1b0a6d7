"""Naming the modulation. Only a lock of the receiver counts, and only one that no other modulation would explain."""

from collections.abc import Iterator

import numpy as np

from steadytap.surveying import shape
from steadytap.surveying.bands import Band
from steadytap.surveying.channel import Stretch
from steadytap.surveying.clocks import Clock, Feature
from steadytap.surveying.locks import Lock, Trial, try_lock
from steadytap.surveying.mimics import in_band, is_genuine
from steadytap.surveying.spans import share_within

_PSK = ("bpsk", "qpsk", "pi4-dqpsk", "8psk")
_QAM = ("16qam", "16apsk", "32apsk", "64qam", "256qam")
#: These have root-raised-cosine pulses.
SHAPED = (*_PSK, *_QAM, "oqpsk")
# The modulations that have a line in each feature, the simplest first, with their symbol rates over its frequency.
_MEANINGS: dict[Feature, list[tuple[str, float]]] = {
    "power": [(name, 1.0) for name in _PSK + _QAM],
    "square": [("gmsk", 1.0), ("oqpsk", 0.5)],
    "frequency": [("gmsk", 1.0), ("fsk", 1.0)],
}
_MOST_CLOCKS, _USUAL_ROLLOFF = 4, 0.35
# QAM is costly to try. It needs a good SNR and so few symbols, and an envelope with at least this kurtosis.
_QAM_SYMBOLS, _LEAST_QAM_KURTOSIS = 3072, 1.25
# Nor is it tried at rates far from the band's width.
_QAM_RATES = 0.5, 1.6
# Once this many symbols have been tried in bands where nothing locked, the weaker bands get fewer trials.
_MOST_WASTED = 250_000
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
        attempts = [(clock, clock.stretches[0]) for clock in clocks[:_MOST_CLOCKS]]
        attempts += [(clock, stretch) for clock in clocks[:2] for stretch in clock.stretches[1:2]]
        is_hurried, before = self._wasted > _MOST_WASTED, len(self._failures)
        for clock, stretch in attempts[: 2 if is_hurried else None]:
            trials = _trials(clock, stretch, band, is_baseband)
            if best := self._best(
                stretch, (each for each in trials if not is_hurried or each.constellation not in _QAM)
            ):
                locks = follow(best.trial, stretches)
                if any(lock.is_clean for lock in locks) or sum(len(lock.symbols) for lock in locks) >= _PROOF:
                    return locks
        self._wasted += sum(trial.symbol_rate * stretch.span.length for trial, stretch in self._failures[before:])
        return []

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
