"""CVKW: the kernel width follows the size of the errors.

Aquino et al. 2019, doi 10.1186/s13634-019-0652-2, Eqs. 33 and 36. Eq. 36 is `sigma = 2 k |e|`. Taken for each
error alone, that would give every error the same weight, so `|e|` is a smoothed figure that impulses do not reach.
The smoothing is ours.
"""

from math import exp, inf

import numpy as np

from steadytap.reference.lms import Rule

PERIOD = 32
# The rms of Gaussian errors over the mean of the least of eight, for complex errors and for real ones.
COMPLEX_RATIO, REAL_RATIO = 3.19, 7.08


def cvkw(width: float = inf) -> Rule:
    """`width` is a ceiling. The rule remembers its errors, so make one for each run."""
    errors: list[complex] = []
    spread, measured = inf, False

    def rule(error: complex, reference: complex) -> tuple[float, float]:
        nonlocal spread, measured
        if not measured:
            spread = min(spread, COMPLEX_RATIO * abs(reference) or inf)
        sigma = min(2 * spread, width)  # Eq. 36
        errors.append(error)
        if len(errors) == PERIOD:
            least = np.abs(errors).reshape(8, -1).min(axis=0).mean()
            rms = max((COMPLEX_RATIO if np.imag(errors).any() else REAL_RATIO) * least, 1e-18)
            # It rises by at most 1% a sample, so that a burst does not open the kernel.
            spread = min(spread + 0.35 * (rms - spread), spread * 1.01**PERIOD) if measured else rms
            measured = True
            errors.clear()
        return exp(-(abs(error) ** 2) / (2 * sigma**2)), sigma  # Eq. 33

    return rule
