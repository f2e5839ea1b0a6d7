"""RGKLMS: LMS on the first terms of the Gaussian kernel's Taylor series, so that the filter does not grow.

Liu, Sun and Jiang 2019, doi 10.1007/s00034-018-0862-0, Eq. 7 as its appendix quotes it:
`exp(-a (u - v)^2)` is about the sum of `f_p(u) f_p(v)` up to the order `P`.
"""

from math import factorial, sqrt

import numpy as np

from steadytap.reference.lms import Array, Result, delay_line, lms


def reduced_gaussian(u: Array, p: int, a: float = 0.1) -> Array:
    """`f_p(u)`"""
    feature: Array = sqrt((2 * a) ** p / factorial(p)) * u**p * np.exp(-a * u**2)
    return feature


def rgklms(x: Array, d: Array, taps: int, step: float, order: int, a: float) -> Result:
    """For real `x`, as in the paper. The kernel is summed over the taps."""
    u = delay_line(x, taps)
    return lms(np.hstack([reduced_gaussian(u, p, a) for p in range(order + 1)]), d, step)
