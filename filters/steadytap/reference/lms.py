"""The filter that every rule runs in: `y = w^H phi`, `e = d - y`, and `w += step g conj(e) phi`.

Aquino et al. 2019, doi 10.1186/s13634-019-0652-2, Eqs. 11 and 33, with their constants folded into the step.
The normalized update, which divides by `|phi|^2`, is not in the paper.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
#: From a sample's error and its reference, the weight `g` and the kernel width that gave it.
Rule = Callable[[complex, complex], tuple[float, float]]


class Result(NamedTuple):
    prediction: Array
    kernel_width: Array
    w: Array  # a linear filter's impulse response is `conj(w)`


def delay_line(features: Array, taps: int) -> Array:
    """`phi[n]`: the features of the samples `n`, `n - 1`, ..., with zeros before the first."""
    rows = features.reshape(len(features), -1)
    padded = np.vstack([np.zeros((taps - 1, rows.shape[1])), rows])
    return np.hstack([padded[taps - 1 - k : len(padded) - k] for k in range(taps)])


def lms(phi: Array, d: Array, step: float, rule: Rule | None = None, normalized: bool = False) -> Result:
    """Without a rule, this is complex LMS."""
    w, y, widths = np.zeros(phi.shape[1], complex), np.zeros(len(d), complex), np.zeros(len(d))
    for n, u in enumerate(phi):
        y[n] = np.vdot(w, u)
        g, widths[n] = rule(d[n] - y[n], d[n]) if rule else (1.0, np.inf)
        w += step * g * np.conj(d[n] - y[n]) * u / (np.vdot(u, u).real if normalized else 1)
    return Result(y, widths, w)
