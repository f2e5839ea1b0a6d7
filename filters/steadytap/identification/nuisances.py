"""What a model needs besides its weights: where its taps start, and whether it has a DC term."""

from dataclasses import replace

import numpy as np

from steadytap.identification.bench.trends import SIGNIFICANT
from steadytap.identification.records import ENOUGH, Records
from steadytap.identification.regression.problem import Problem, Structure
from steadytap.identification.regression.solver import correntropy, solve
from steadytap.identification.regression.spread import Spread

_BLOCKS = 256


def place_taps(records: Records, structure: Structure) -> int:
    """The delay of the first tap: the latest at which a linear fit is as good as at any."""
    taps, inputs, lag = structure.shape.taps, structure.shape.inputs, structure.lag
    reach = min(taps - 1, 1024 // inputs - taps // 2, len(records.overlap(lag, 1)) // (8 * inputs) - taps // 2)
    if reach <= 0:
        return lag
    wide = structure.shape.model_copy(
        update={"features": "linear", "conjugate": False, "cross_degree": 0, "taps": taps + reach}
    )
    # Too little data for every placement leaves those with the strongest path nearest the start.
    problem = Problem.pilot(records, replace(structure, shape=wide, delay=lag - reach, dc=True), ENOUGH // 2)
    solution = solve(problem)
    gram, response = problem.gram[:-1, :-1], solution.weights[:-1]
    projection = gram @ response

    def explained(first: int) -> float:
        kept = slice(first * inputs, (first + taps) * inputs)
        block = gram[kept, kept] + 1e-9 * gram.diagonal().real.max() * np.eye(taps * inputs)
        return float(np.vdot(projection[kept], np.linalg.solve(block, projection[kept])).real)

    # Columns run from the oldest tap, so the first window has the latest start. Search coarsely, then finely.
    scores: dict[int, float] = {}
    centre, stride = reach // 2, max(reach // 16, 1)
    candidates = range(0, reach + 1, stride)
    while True:
        scores |= {first: explained(first) for first in candidates if first not in scores}
        chance = (SIGNIFICANT + np.sqrt(taps * inputs) * 2) * solution.spread**2 + 1e-9 * max(scores.values())
        centre = min(first for first, score in scores.items() if score >= max(scores.values()) - chance)
        if stride == 1:
            return lag - centre
        candidates = range(max(centre - stride, 0), min(centre + stride, reach) + 1, stride := max(stride // 4, 1))


def shows_dc(records: Records, structure: Structure) -> bool:
    problem = Problem.pilot(records, replace(structure, dc=True))
    solution = solve(problem)
    errors = problem.errors(solution.weights)
    trust = problem.usable * correntropy(Spread(problem, errors).relative_squares(errors), 3.0)
    # The errors may be coloured, so their density at DC is judged from block sums.
    size = max(len(errors) // _BLOCKS, 1)
    residue = (errors * trust * problem.constant.conj())[: len(errors) // size * size].astype(np.complex128)
    density = max(float(np.mean(np.abs(residue.reshape(-1, size).sum(axis=1)) ** 2)) / size, solution.spread**2 / 4)
    loaded = problem.gram + np.diag(1e-9 * problem.gram.diagonal().real + 1e-9)
    variance = density * np.linalg.solve(loaded, np.eye(len(loaded))[-1])[-1].real
    return bool(abs(solution.weights[-1]) ** 2 > SIGNIFICANT * variance)
