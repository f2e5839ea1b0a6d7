"""What lies between the recordings besides the system: where the taps start, a carrier offset, and DC."""

from dataclasses import replace

import numpy as np

from steadytap.analysis.spectra import strongest_line
from steadytap.arrays import Complexes, Floats, Samples
from steadytap.identification.design import span_of
from steadytap.identification.problem import Problem, Structure
from steadytap.identification.records import ENOUGH, Records
from steadytap.identification.solver import Solution, correntropy, solve
from steadytap.identification.spread import Spread, powers

# In variances: what a term must explain before it counts as shown by the data.
_SIGNIFICANT = 16.0
# An offset is also left alone unless it accounts for this share of the error: new input will not share it.
_WORTH_REMOVING = 0.03
_BLOCKS = 256


def pilot_problem(records: Records, structure: Structure, count: int = ENOUGH) -> Problem:
    rows = records.overlap(structure.delay, span_of(structure.shape))
    return Problem(records, structure, [records.liveliest(rows, structure.delay, count)])


def _trusted_errors(problem: Problem, solution: Solution) -> tuple[Samples, Floats]:
    errors = problem.errors(solution.weights)
    trust = problem.usable * correntropy(Spread(problem, errors).relative_squares(errors), 3.0)
    return errors, trust


def place_taps(records: Records, structure: Structure) -> int:
    """The delay of the first tap: the latest at which a linear fit is as good as at any."""
    taps, lag = structure.shape.taps, structure.lag
    reach = min(taps - 1, 1024 - taps // 2, len(records.overlap(lag, 1)) // 8 - taps // 2)
    if reach <= 0:
        return lag
    wide = structure.shape.model_copy(
        update={"features": "linear", "conjugate": False, "cross_degree": 0, "taps": taps + reach}
    )
    # Too little data for every placement leaves those with the strongest path nearest the start.
    problem = pilot_problem(records, replace(structure, shape=wide, delay=lag - reach, dc=True), ENOUGH // 2)
    solution = solve(problem)
    gram, response = problem.gram[:-1, :-1], solution.weights[:-1]
    projection = gram @ response

    def explained(first: int) -> float:
        kept = slice(first, first + taps)
        block = gram[kept, kept] + 1e-9 * gram[0, 0].real * np.eye(taps)
        return float(np.vdot(projection[kept], np.linalg.solve(block, projection[kept])).real)

    # Columns run from the oldest tap, so the first window has the latest start. Search coarsely, then finely.
    scores: dict[int, float] = {}
    centre, stride = reach // 2, max(reach // 16, 1)
    candidates = range(0, reach + 1, stride)
    while True:
        scores |= {first: explained(first) for first in candidates if first not in scores}
        chance = (_SIGNIFICANT + np.sqrt(taps) * 2) * solution.spread**2 + 1e-9 * max(scores.values())
        centre = min(first for first, score in scores.items() if score >= max(scores.values()) - chance)
        if stride == 1:
            return lag - centre
        candidates = range(max(centre - stride, 0), min(centre + stride, reach) + 1, stride := max(stride // 4, 1))


def _remaining_offset(problem: Problem, solution: Solution) -> tuple[float, bool]:
    """The carrier offset left in a fit's errors, and whether the data really shows it."""
    errors, trust = _trusted_errors(problem, solution)
    outputs = problem.targets - errors
    if problem.structure.dc:
        outputs -= np.complex64(solution.weights[-1]) * problem.constant
    outputs *= np.float32(1 / solution.spread)
    errors *= trust / np.float32(solution.spread)
    size = max(len(errors) // _BLOCKS, 1)

    def by_block(values: Samples | Floats) -> Complexes:
        return np.asarray(values[: len(values) // size * size].reshape(-1, size).sum(axis=1), np.complex128)

    energy, missed = by_block(powers(outputs) * trust).real, by_block(errors * outputs.conj())
    time = np.arange(len(energy)) - np.average(np.arange(len(energy)), weights=energy + 1e-30)
    leverage = float(energy @ time**2) + 1e-30
    slope = float(time @ missed.imag) / leverage
    chance = float(np.sum((time * (missed.imag - slope * time * energy)) ** 2)) / leverage**2
    shown = slope**2 > _SIGNIFICANT * chance and slope**2 * leverage > _WORTH_REMOVING * float(trust.sum())
    return slope / (2 * np.pi * size), shown


def _coarse_offset(problem: Problem, solution: Solution) -> float:
    """The offset left over a long recording, which may be several turns."""
    outputs = problem.design.predict(solution.weights[: problem.design.size])
    level = float(np.abs(outputs[problem.telling]).mean()) + 1e-30
    product = (problem.targets / np.float32(level)) * (outputs / np.float32(level)).conj()
    product /= np.maximum(np.abs(product) / 10, 1)
    size = max(len(product) // 4096, 1)
    blocks = product[: len(product) // size * size].reshape(-1, size).sum(axis=1).astype(np.complex128)
    line = strongest_line(blocks)
    return line.frequency / size if abs(line.value) > 1.02 * abs(blocks.mean()) else 0.0


def refine_carrier(records: Records, structure: Structure) -> float:
    """Sharpen the carrier offset on a pilot fit and then on the whole overlap. Zero unless the data shows one."""
    whole = records.overlap(structure.delay, span_of(structure.shape))
    problem = pilot_problem(records, structure)
    solution = solve(problem)
    if len(whole) > ENOUGH:
        offset = structure.carrier_offset + _coarse_offset(Problem(records, structure, [whole]), solution)
        structure = replace(structure, carrier_offset=offset)
        # Stretches from end to end have the leverage of the whole.
        stride = len(whole) // 16
        problem = Problem(
            records,
            structure,
            [whole[start : start + min(stride, ENOUGH // 16)] for start in range(0, 16 * stride, stride)],
        )
        solution = solve(problem)
    scale = sum(map(len, problem.ranges)) / len(whole) if len(problem.ranges) > 1 else 1.0
    for _ in range(8):
        remaining, shown = _remaining_offset(problem, solution)
        if not shown and (structure.carrier_offset == 0 or abs(remaining) * len(problem.targets) < 1e-5):
            break
        structure = replace(structure, carrier_offset=structure.carrier_offset + remaining * scale)
        problem = Problem(records, structure, problem.ranges)
        solution = solve(problem)
    if structure.carrier_offset and abs(structure.carrier_offset) * len(whole) < 2:
        steady = solve(Problem(records, replace(structure, carrier_offset=0.0), problem.ranges))
        if steady.spread**2 < (1 + _WORTH_REMOVING) * solution.spread**2:
            return 0.0
    return structure.carrier_offset


def shows_dc(records: Records, structure: Structure) -> bool:
    problem = pilot_problem(records, replace(structure, dc=True))
    solution = solve(problem)
    errors, trust = _trusted_errors(problem, solution)
    # The errors may be coloured, so their density at DC is judged from block sums.
    size = max(len(errors) // _BLOCKS, 1)
    residue = (errors * trust * problem.constant.conj())[: len(errors) // size * size].astype(np.complex128)
    density = max(float(np.mean(np.abs(residue.reshape(-1, size).sum(axis=1)) ** 2)) / size, solution.spread**2 / 4)
    loaded = problem.gram + np.diag(1e-9 * problem.gram.diagonal().real + 1e-9)
    variance = density * np.linalg.solve(loaded, np.eye(len(loaded))[-1])[-1].real
    return bool(abs(solution.weights[-1]) ** 2 > _SIGNIFICANT * variance)
