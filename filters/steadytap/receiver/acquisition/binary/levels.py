"""A stretch of levels: their size and noise, where the signal is among them, and whether they are two-level data."""

from math import log, pi
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from steadytap.arrays import Doubles, Floats
from steadytap.receiver.acquisition.fitting import Fit
from steadytap.receiver.demodulators.levels import (
    DECIDED,
    FIT,
    JUDGED_ROWS,
    LEVEL,
    MOST_NOISE,
    SILENT,
    TRUST,
    judge_levels,
)

# Bits that correlate by more than this with those up to 16 places before are an idle pattern or a tone.
_IDLE, _LONGEST_PERIOD, _BLOCK = 0.72, 16, 32
_LEAST_DATA = 56
# The evidence at which a stretch is taken to have begun or ended.
_EDGE = 12.0
_CLEAR = 6.0
#: An objection that does not name the cause.
UNCLEAR = "there is a signal at this symbol rate, but it is too weak or too distorted, or has another modulation"


class Judged(NamedTuple):
    levels: Floats  # at the size of 1
    decisions: Floats
    trust: Floats
    fit: Floats  # likelihood ratios to a Gaussian with the same power
    silent: Floats  # and those of noise alone

    @property
    def membership(self) -> Floats:
        """The evidence that each level is signal, and not noise of either power."""
        evidence: Floats = np.log(2 * self.fit / (1 + self.silent))
        return evidence


def judge(levels: Floats | Doubles, noise: float) -> Judged:
    """Of whole vectors of levels."""
    rows = np.empty((JUDGED_ROWS, len(levels)), np.float32)
    rows[LEVEL] = levels.clip(-1e3, 1e3)
    judge_levels(rows, noise)
    return Judged(rows[LEVEL], rows[DECIDED], rows[TRUST], rows[FIT], rows[SILENT])


def guess_size(levels: Floats | Doubles) -> tuple[float, float]:
    """The size of the levels and the noise over its square, from their second and fourth moments."""
    squares = np.square(levels, dtype=np.float64)
    squares = np.minimum(squares, 8 * np.median(squares)) + 1e-60
    power = float(squares.mean())
    share = min(max((3 - float(squares @ squares) / len(squares) / power**2) / 2, 0.25), 0.98) ** 0.5
    return (power * share) ** 0.5, 1 / share - 1


def refit(fit: Fit, judged: Judged) -> float:
    """Make the fit's noise and evidence those of these levels. Returns the size that the levels turn out to have."""
    trusted, weighted = float(judged.trust.sum()) + 1e-3, judged.trust * judged.levels
    size = min(max(float(weighted @ judged.decisions) / trusted, 0.1), 10)
    fit.noise = min(max(float(weighted @ judged.levels) / trusted / size**2 - 1, 1e-6), MOST_NOISE)
    fit.evidence, fit.trusted = float(np.log(judged.fit).sum()), trusted * fit.count / len(weighted)
    return size


def evidence_over(fit: Fit, judged: Judged, rival: Floats | Doubles) -> float:
    """That the levels fit better than the same read wrongly, in the stretch that shows it best. Idle ones may not."""
    sums = np.cumsum(np.log(2 * judged.fit / (judged.fit + judge(rival, fit.noise).fit)))
    return float((sums - np.minimum(np.minimum.accumulate(sums), 0)).max()) - log(len(sums)) / 2


def stretches(evidence: Floats | Doubles, most: int = 3) -> list[tuple[int, int]]:
    """The first few stretches in which the evidence adds up. A short end stays in unless it speaks against itself."""
    sums, start = np.concatenate([[0.0], np.cumsum(evidence)]), 0
    found: list[tuple[int, int]] = []
    while len(found) < most and (risen := sums[start:] - np.minimum.accumulate(sums[start:]) > _EDGE).any():
        inside = start + int(risen.argmax())
        first = start + int(sums[start:inside].argmin())
        fallen = np.maximum.accumulate(sums[inside:]) - sums[inside:] > _EDGE
        start = inside + int(fallen.argmax()) if fallen.any() else len(sums)
        last = inside + int(sums[inside:start].argmax())
        ends_well = start == len(sums) and sums[last] - sums[-1] < _CLEAR / 2
        found.append((first * (sums[first] < -_CLEAR / 2), len(evidence) if ends_well else last))
    return found


def _log_likelihood(sizes: Floats, points: Doubles, noise: float) -> float:
    both = np.concatenate([points, -points])[:, None]
    density = np.exp(-np.minimum((sizes - both) ** 2 / (2 * noise), 60)).mean(axis=0) / (2 * pi * noise) ** 0.5
    return float(np.log(density + 0.004).sum())


def has_more_levels(levels: Floats, noise: float) -> bool:
    """Four levels at equal steps pass for two and a noise of a quarter, and three for two and a noise of a half."""
    sizes = np.abs(levels[-2048:])
    power = float(np.mean(np.minimum(sizes, 2.5) ** 2))
    more = max(
        _log_likelihood(sizes, np.sqrt(np.array(squares) * power * (1 - share)), power * share)
        for squares in ((0.2, 1.8), (0.0, 2.0))
        for share in (0.01, 0.03, 0.08, 0.16)
    )
    return more > _log_likelihood(sizes, np.ones(1), max(noise, 0.01)) + _CLEAR / 2


def is_data(levels: Floats, rails: int = 1) -> NDArray[np.bool_]:
    """Which levels lie in blocks that do not repeat themselves, on any rail."""
    bits = np.sign(levels).reshape(-1, rails).T
    bits = np.pad(bits, [(0, 0), (_LONGEST_PERIOD, -bits.shape[1] % _BLOCK)])
    products = sliding_window_view(bits[:, :-1], _LONGEST_PERIOD, axis=1) * bits[:, _LONGEST_PERIOD:, None]
    blocks = products.reshape(rails, -1, _BLOCK, _LONGEST_PERIOD)
    repeats = np.abs(blocks.sum(axis=2)) - _IDLE * np.abs(blocks).sum(axis=2)
    data: NDArray[np.bool_] = (repeats.max(axis=(0, 2)) <= 0).repeat(_BLOCK * rails)[: len(levels)]
    return data


def _is_copied(bits: Floats) -> bool:
    """Whether every other one repeats one nearby."""
    inner = bits[1::2][4:-4]
    signs = (-1) ** np.arange(len(inner))
    others = sliding_window_view(bits[::2], len(inner))
    return bool(np.abs(others @ np.array([inner, inner * signs]).T).max() > _IDLE * len(inner))


def slower_rate(changes: NDArray[np.bool_]) -> int:
    """How many symbols there are for each place at which these happen."""
    gaps = np.diff(np.flatnonzero(changes))
    for slower in (4, 3, 2, 5):
        if np.count_nonzero(gaps % slower == 0) > (0.7 if slower == 2 else 0.55) * len(gaps) + 2:
            return slower
    return 1


def objection(judged: Judged, noise: float, rails: int = 1) -> str | int | None:
    """Why levels that fit are not data at this rate all the same, if they are not. A number is a `slower_rate`."""
    bits, data = np.sign(judged.levels), is_data(judged.levels, rails)
    if data.sum() < _LEAST_DATA * rails:
        return "there is a tone or an idle pattern, but no data"
    # An equalizer can put a signal with one rail on both.
    if rails == 2 and _is_copied(bits[data]):
        return UNCLEAR
    if (slower := slower_rate((np.diff(bits[::rails]) != 0) & data[rails::rails])) > 1:
        return slower
    return "there are more than two levels" if noise > 0.1 and has_more_levels(judged.levels[data], noise) else None
