"""MCCC: the maximum complex correntropy criterion, with a fixed kernel width.

Aquino et al. 2019, doi 10.1186/s13634-019-0652-2, Eq. 11.
"""

from math import exp, sqrt

from steadytap.reference.lms import Rule


def weight(error: complex, variance: float, width: float) -> tuple[float, float]:
    """Eq. 11 for a kernel of this variance, scaled to be 1 for no error at the base `width`."""
    sigma = sqrt(variance)
    return (width / sigma) ** 3 * exp(-(abs(error) ** 2) / (2 * variance)), sigma


def mccc(width: float) -> Rule:
    return lambda error, _: weight(error, width**2, width)
