"""A tracking loop that finds its own bandwidth: eight Kalman filters, one in each lane of a vector.

Each follows a value, its slope and its curvature, and each expects the value to wander more slowly than the one
before. All hear the same measurements. The one that has lately predicted them best steers the oscillator, and every
lane holds only its difference from that oscillator.
"""

import numpy as np

from steadytap.arrays import Doubles, aligned_zeros
from steadytap.compiler.jit import routine
from steadytap.compiler.simd import fma, highest, larger, load_wide, splat_wide, store

#: About the share of an error that each lane corrects in one step, once it has settled.
GAINS = 0.8 / 2.4 ** np.arange(8)
_VALUE, _SLOPE, _CURVE, _VV, _VS, _VC, _SS, _SC, _CC, _COST, _GAIN, _VALUE_NOISE, _SLOPE_NOISE, _CURVE_NOISE = range(14)
# A lane's log-likelihood is never more than this behind the best one's, so that it can soon take over.
_MOST_COST = 12.0
_BARRED = 1e3


def new_tracker(curved: bool) -> Doubles:
    """Covariances are in units of the variance of one measurement."""
    lanes = aligned_zeros(_CURVE_NOISE + 1, len(GAINS), np.float64)
    lanes[_GAIN:] = GAINS, GAINS**2 / 4, GAINS**4 / 8, curved * GAINS**6 / 256
    return lanes


def start_tracker(lanes: Doubles, steps: float, slope_steps: float) -> None:
    """Go on from a fit to this many measurements. The slope may be known as if from more."""
    curved = lanes[_CURVE_NOISE, 0] > 0
    lanes[:_GAIN] = 0
    lanes[_VV], lanes[_SS], lanes[_CC] = 4 / steps, 24 / slope_steps**3, curved * 720 / max(slope_steps, 16) ** 5
    lanes[_COST] = np.abs(np.log(GAINS * steps / 4))


def steps_behind(lanes: Doubles) -> float:
    """How many measurements the steering lane rests on."""
    return float(4 / (abs(lanes[_VV, lanes[_COST].argmin()]) + 1e-6))


@routine
def follow(lanes: Doubles, measured: float, variance: float, tolerance: float) -> tuple[float, float, float]:
    """Take in how far the truth is from the oscillator. Returns what to add to it, after its own next step.

    An infinite variance means that nothing was measured. Lanes whose rms jitter would pass `tolerance` do not steer.
    """
    heard, half = splat_wide(1.0 if variance < np.inf else 0.0), splat_wide(0.5)
    vv, vs, vc = load_wide(lanes, _VV, 0), load_wide(lanes, _VS, 0), load_wide(lanes, _VC, 0)
    ss, sc, cc = load_wide(lanes, _SS, 0), load_wide(lanes, _SC, 0), load_wide(lanes, _CC, 0)
    share, miss = heard / (vv + splat_wide(1.0)), splat_wide(measured) - load_wide(lanes, _VALUE, 0)
    value = fma(vv * share, miss, load_wide(lanes, _VALUE, 0))
    slope = fma(vs * share, miss, load_wide(lanes, _SLOPE, 0))
    curve = fma(vc * share, miss, load_wide(lanes, _CURVE, 0))
    ss, sc, cc = ss - vs * vs * share, sc - vs * vc * share, cc - vc * vc * share
    vs, vc, vv = vs - vv * vs * share, vc - vv * vc * share, vv - vv * vv * share
    # One step on: value += slope + curve / 2, and slope += curve.
    value_value, value_slope, value_curve = vv + vs + half * vc, vs + ss + half * sc, vc + sc + half * cc
    store(lanes, _VV, 0, value_value + value_slope + half * value_curve + load_wide(lanes, _VALUE_NOISE, 0))
    store(lanes, _VS, 0, value_slope + value_curve)
    store(lanes, _VC, 0, value_curve)
    store(lanes, _SS, 0, ss + sc + sc + cc + load_wide(lanes, _SLOPE_NOISE, 0))
    store(lanes, _SC, 0, sc + cc)
    store(lanes, _CC, 0, cc + load_wide(lanes, _CURVE_NOISE, 0))
    value, slope = value + slope + half * curve, slope + curve
    store(lanes, _VALUE, 0, value)
    store(lanes, _SLOPE, 0, slope)
    store(lanes, _CURVE, 0, curve)
    cost = fma(miss * miss, splat_wide(0.5 / variance), load_wide(lanes, _COST, 0))
    if variance < np.inf:
        widest = max(tolerance * tolerance / variance, lanes[_GAIN, len(GAINS) - 1])
        cost = cost + larger(load_wide(lanes, _GAIN, 0) - splat_wide(widest), splat_wide(0.0)) * splat_wide(
            _BARRED / widest
        )
    store(lanes, _COST, 0, -larger(-cost - splat_wide(highest(-cost)), splat_wide(-_MOST_COST)))
    best = 0
    for lane in range(len(GAINS)):
        best = lane if lanes[_COST, lane] == 0 else best
    steer = lanes[_VALUE, best], lanes[_SLOPE, best], lanes[_CURVE, best]
    store(lanes, _VALUE, 0, value - splat_wide(steer[0]))
    store(lanes, _SLOPE, 0, slope - splat_wide(steer[1]))
    store(lanes, _CURVE, 0, curve - splat_wide(steer[2]))
    return steer
