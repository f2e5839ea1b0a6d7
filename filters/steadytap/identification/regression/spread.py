"""How large an ordinary error is.

Impulses strike whatever the input does, but a model's own errors gather at the input's peaks. One spread for all
samples would take those for impulses, and the fit would give up on the part of an amplifier that matters most. So
the spread is measured apart for each level of the input.
"""

import numpy as np

from steadytap.arrays import Flags, Floats, Samples
from steadytap.identification.regression.problem import Problem

# An error beyond this many spreads is an outlier. Gaussian noise gets there once in 1e8 samples.
OUTLIER = 4.3
# A level keeps the common spread unless its own is this much larger.
_NOTABLY = 1.5


def powers(values: Samples | Floats) -> Floats:
    with np.errstate(over="ignore"):
        squares: Floats = np.minimum(np.square(np.abs(values)), 1e37)
    return squares


def spread_of(errors: Samples) -> float:
    """The rms of Gaussian errors with the same median."""
    if not len(errors):
        return 1e-18
    median = np.partition(powers(errors), len(errors) // 2)[len(errors) // 2]
    return max(float(np.sqrt(median / (np.log(2) if errors.imag.any() else 0.455))), 1e-18)


class Spread:
    def __init__(self, problem: Problem, errors: Samples) -> None:
        level = spread_of(problem.targets[problem.telling])
        # Rounding to 32 bits is no noise to be robust against.
        self.typical = max(spread_of(errors[problem.telling]), 1e-6 * level)
        self._problem = problem
        own = np.array([spread_of(errors[rows]) for rows in problem.telling_by_level])
        # Errors as large as the signal come from impulses in the input, not from the model.
        own = np.where(own > level, 0, np.minimum(np.maximum.accumulate(own), 0.25 * level))
        self.depends_on_input = bool(own.max() > _NOTABLY * self.typical)
        self._by_level = np.where(own > _NOTABLY * self.typical, own, self.typical)
        # The highest level has no upper end.
        self._by_level[-1] *= 2 if own[-1] > _NOTABLY * self.typical else 1

    def relative_squares(self, errors: Samples) -> Floats:
        scales = (1 / self._by_level).astype(np.float32)
        with np.errstate(over="ignore"):
            return powers(np.abs(errors) * (scales[self._problem.input_levels] if self.depends_on_input else scales[0]))

    def outliers(self, errors: Samples) -> Flags:
        return self.relative_squares(errors) > OUTLIER**2
