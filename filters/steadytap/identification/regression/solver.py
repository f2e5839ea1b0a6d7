"""The batch correntropy problem, by fixed-point iteration.

The maximum of `sum exp(-|e|^2 / 2 sigma^2)` satisfies `X^H G e = 0`, with `G = diag(g(e))`. The usual iteration
builds `X^H G X` anew each time. Here the step is `w += R^-1 X^H G e`, where `R` is the plain Gram matrix less the
few rows that are doubted: the fixed point is the same, and a step costs two passes over the samples.

The kernel starts wide, where it rejects only what is far out. It is narrowed if that lowers the weights' scatter,
and if the weights then move no more than noise explains. A larger move means that the large errors belong to the
system, which the model must not be allowed to ignore.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import LinAlgError, cho_factor, cho_solve

from steadytap.arrays import Complexes, Floats
from steadytap.identification.regression.problem import Problem
from steadytap.identification.regression.spread import Spread, powers, spread_of
from steadytap.identification.settings import IdentificationError

_MOST_STEPS = 30
# Rows are taken out of the Gram matrix only while that costs less than about this many multiplications.
_AFFORDABLE = 2e9
# Iteration ends when a step is this small beside the scatter that noise gives the weights anyway.
_SETTLED = 0.01
# Kernel widths over the errors' spread.
_WIDE, _NARROWER = 6.0, np.array([1.2, 1.5, 2.0, 3.0])


@dataclass(frozen=True)
class Solution:
    weights: Complexes
    spread: float  # the errors' rms, with outliers set aside
    kernel_width: float


def correntropy(relative_squares: Floats, width: float) -> Floats:
    trust: Floats = np.exp(np.maximum(relative_squares * np.float32(-0.5 / width**2), -80))
    return trust


def _scatter(relative_squares: Floats, width: float, is_real: bool) -> float:
    """The variance of the weights at this width, by the sandwich formula."""
    squares = np.minimum(relative_squares, 1e4)
    trust = correntropy(squares, width)
    slope = np.mean(trust * (1 - squares / width**2 * (1 if is_real else 0.5)))
    return float(np.mean(trust**2 * squares) / max(float(slope), 1e-3) ** 2)


class _Iteration:
    def __init__(self, problem: Problem, weights: Complexes, on_pass: Callable[[], None]) -> None:
        self.problem, self.weights, self._on_pass = problem, weights, on_pass
        self.level = spread_of(problem.targets[problem.telling])
        self._measure()

    def _measure(self) -> None:
        self._on_pass()
        self.errors = self.problem.errors(self.weights)
        self.spread = Spread(self.problem, self.errors)

    def step(self, trust: Floats) -> bool:
        """Move the weights, and say whether they have settled."""
        problem, unknowns = self.problem, len(self.weights)
        doubted = np.flatnonzero(trust < 0.5)
        exact = 0 < len(doubted) * unknowns**2 < _AFFORDABLE and len(doubted) < len(trust) - 2 * unknowns
        gram = problem.gram_without(1 - trust, doubted) if exact else problem.gram.copy()
        # A weak prior, in units of one sample, stops large models from blowing up on inputs unlike the training.
        # A kernel's high orders are small by construction, and need large weights: they get as much less of it.
        sizes = np.clip(problem.gram.diagonal().real / len(trust), 1e-12, 1)
        ridge = sizes * (min(30 * (self.spread.typical / self.level) ** 2, 0.02) + 1e-9)
        # Features may repeat each other, and taking rows out of a sum cancels digits.
        gram[np.diag_indices(unknowns)] += ridge + 1e-10 * problem.gram.diagonal().real
        self.errors *= trust
        gradient = problem.project(self.errors) - ridge * self.weights
        try:
            change = cho_solve(cho_factor(gram, overwrite_a=True, check_finite=False), gradient, check_finite=False)
        except LinAlgError:
            raise IdentificationError("the fit cannot be solved: the input does not excite this model") from None
        self.weights = self.weights + change
        self._measure()
        return bool(np.vdot(change, gradient).real < _SETTLED * unknowns * self.spread.typical**2)

    def settle(self, trust_in_errors: Callable[[], Floats]) -> None:
        for _ in range(_MOST_STEPS):
            if self.step(trust_in_errors() * self.problem.usable):
                return

    def settle_relative(self, width: float) -> Solution:
        self.settle(lambda: correntropy(self.spread.relative_squares(self.errors), width))
        return Solution(self.weights, self.spread.typical, width * self.spread.typical)


def _narrow(iteration: _Iteration, wide: Solution) -> Solution:
    problem = iteration.problem
    squares = iteration.spread.relative_squares(iteration.errors)[problem.telling]
    is_real = not iteration.errors[problem.telling].imag.any()
    scatters = np.array([_scatter(squares, width, is_real) for width in _NARROWER])
    wide_scatter = _scatter(squares, _WIDE, is_real)
    if wide_scatter < 1.05 * scatters.min() or iteration.spread.depends_on_input:
        return wide
    narrow = iteration.settle_relative(float(_NARROWER[scatters <= 1.02 * scatters.min()][-1]))
    move, unknowns = narrow.weights - wide.weights, len(wide.weights)
    by_chance = wide_scatter * wide.spread**2 * (2 * unknowns + 12)
    return narrow if np.vdot(move, problem.gram @ move).real < by_chance else wide


def solve(
    problem: Problem,
    *,
    robust: bool = True,
    kernel_width: float | None = None,
    start: Complexes | None = None,
    on_pass: Callable[[], None] = lambda: None,
) -> Solution:
    """Fit the weights; by plain least squares unless `robust`."""
    unknowns, valid = problem.structure.unknowns, np.count_nonzero(problem.usable)
    if valid < unknowns:
        raise IdentificationError(f"only {valid} samples are valid, and the model has {unknowns} weights")
    iteration = _Iteration(problem, np.zeros(unknowns, np.complex128) if start is None else start, on_pass)
    if not robust:
        iteration.settle(lambda: np.ones(len(problem.targets), np.float32))
        return Solution(iteration.weights, iteration.spread.typical, np.inf)
    wide = iteration.settle_relative(_WIDE)
    if kernel_width is None:
        return _narrow(iteration, wide)
    iteration.settle(lambda: correntropy(powers(iteration.errors / np.float32(kernel_width)), 1.0))
    return Solution(iteration.weights, iteration.spread.typical, kernel_width)
