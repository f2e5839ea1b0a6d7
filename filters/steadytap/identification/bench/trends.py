"""Lines and smooth curves through noisy readings, in groups that each have a level of their own."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import solveh_banded

from steadytap.arrays import Doubles, Integers

#: In variances: what a term must explain before it counts as shown by the data.
SIGNIFICANT = 16.0
_PARTS = 32


class Slope(NamedTuple):
    slope: float
    #: The weighted squares that a slope of one accounts for.
    leverage: float
    rest: Doubles


def group_means(values: Doubles, weights: Doubles, groups: Integers, count: int = 0) -> Doubles:
    return np.bincount(groups, weights * values, count) / (np.bincount(groups, weights, count) + 1e-300)


def _centred(values: Doubles, weights: Doubles, groups: Integers) -> Doubles:
    return values - group_means(values, weights, groups)[groups]


def common_slope(times: Doubles, values: Doubles, weights: Doubles, groups: Integers) -> Slope:
    times, values = _centred(times, weights, groups), _centred(values, weights, groups)
    leverage = float(weights @ times**2) + 1e-300
    slope = float((weights * times) @ values) / leverage
    return Slope(slope, leverage, values - slope * times)


def parts_of(weights: Doubles) -> Integers:
    """Number some successive parts of equal weight. Sums over them show chance even when neighbours are alike."""
    return np.asarray((np.cumsum(weights) - weights / 2) / (weights.sum() + 1e-300) * _PARTS, np.int64)


def slope_variance(times: Doubles, line: Slope, weights: Doubles, groups: Integers) -> float:
    pulls = np.bincount(parts_of(weights), weights * _centred(times, weights, groups) * line.rest)
    return float(pulls @ pulls) / line.leverage / line.leverage


class Wander(NamedTuple):
    curve: Doubles
    #: The weighted squares that it accounts for in readings that it has not seen. Zero unless that is beyond chance.
    explained: float


def _smoothed(times: Doubles, values: Doubles, weights: Doubles, groups: Integers, stiffness: float) -> Doubles:
    """The likeliest random walk."""
    ties = stiffness / np.diff(times) * (np.diff(groups) == 0)
    diagonal = (weights + np.append(ties, 0) + np.append(0, ties)) * (1 + 1e-14) + 1e-9
    curve: Doubles = solveh_banded([np.append(0, -ties), diagonal], weights * values, check_finite=False)
    return curve


def wander_in(times: Doubles, values: Doubles, weights: Doubles, groups: Integers) -> Wander:
    """The curve is as stiff as is best for predicting every other reading from the rest."""
    if len(times) < _PARTS or not weights.any():
        return Wander(np.zeros(len(times)), 0.0)
    shares, unseen = weights / weights.mean(), np.arange(len(times)) % 2
    spacing = float(np.median(np.diff(times)))
    gains = {}
    for stiffness in spacing * 4.0 ** np.arange(-1, min(np.log2(len(times)) - 2, 10)):
        misses = values - _smoothed(times, values, shares * (1 - unseen), groups, stiffness)
        gains[stiffness] = 2 * weights * unseen * (values**2 - misses**2)
    best = max(gains, key=lambda stiffness: gains[stiffness].sum())
    explained = float(gains[best].sum())
    shown = explained**2 > SIGNIFICANT * float(gains[best] @ gains[best])
    return Wander(_smoothed(times, values, shares, groups, best), max(explained, 0.0) if shown else 0.0)
