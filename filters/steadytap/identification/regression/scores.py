"""How well a model does on samples that it has not seen."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from steadytap.analysis.spectra import power_spectrum
from steadytap.arrays import Flags, Samples
from steadytap.config import FilterConfig
from steadytap.identification.records import Records
from steadytap.identification.regression.problem import Problem, Structure
from steadytap.identification.regression.solver import solve
from steadytap.identification.regression.spread import Spread, powers
from steadytap.identification.settings import IdentificationError


class Score(NamedTuple):
    plain_db: float
    robust_db: float
    inliers: Flags


def score(problem: Problem, errors: Samples, inliers: Flags | None = None) -> Score:
    squares, references = powers(errors), powers(problem.targets)
    if inliers is None:
        inliers = problem.usable & ~Spread(problem, errors).outliers(errors)

    def ratio_db(kept: Flags) -> float:
        error, reference = (float(np.sum(values, where=kept, dtype=np.float64)) for values in (squares, references))
        return float(10 * np.log10(error / reference + 1e-20)) if reference > 0 else 0.0

    return Score(ratio_db(problem.usable), ratio_db(inliers), inliers)


def check_relation(problem: Problem, errors: Samples, inliers: Flags) -> None:
    """The model must predict fresh samples better than a constant does, by more than chance."""
    targets = (problem.targets * problem.constant.conj())[inliers].astype(np.complex128)
    variation = float(np.sum(np.abs(targets - targets.mean()) ** 2)) if len(targets) else 0.0
    unexplained = float(powers(errors)[inliers].sum(dtype=np.float64))
    # A narrow-band signal has fewer independent samples, and so more room for chance.
    spectrum = power_spectrum(targets - targets.mean(), 64) + 1e-300 if len(targets) >= 256 else np.ones(1)
    independent = max(len(targets), 1) / np.mean((spectrum / spectrum.mean()) ** 2)
    if not unexplained < (1 - min(max(20 / independent, 0.002), 0.7)) * variation:
        raise IdentificationError(
            "no relation was found between x and d: the best model predicts held-out samples no better than a "
            "constant. Check that they are the input and the output of one system, at one sample rate"
        )


def linear_baseline(
    records: Records, structure: Structure, training: list[range], held: Problem, inliers: Flags
) -> Score:
    shape = FilterConfig(taps=structure.shape.taps, inputs=structure.shape.inputs, input_scale=records.x_rms)
    linear = replace(structure, shape=shape)
    solution = solve(Problem(records, linear, training), robust=False)
    problem = Problem(records, linear, held.ranges)
    return score(problem, problem.errors(solution.weights), inliers)
