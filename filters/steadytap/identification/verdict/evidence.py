"""One lively stretch of a finished fit, which the verdict and the plots are drawn from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from steadytap.analysis.views import spectrum_view
from steadytap.arrays import Complexes, Flags, Samples
from steadytap.identification.bench.resampling import resample
from steadytap.identification.records import Records
from steadytap.identification.regression.design import Design
from steadytap.identification.regression.problem import Problem, Structure
from steadytap.identification.regression.spread import Spread

_SAMPLES, _POINTS = 1 << 14, 1500


@dataclass(frozen=True)
class Evidence:
    """The signals line up with each other, and have no DC term."""

    problem: Problem
    #: The strongest input, at its strongest path.
    inputs: Samples
    outputs: Samples
    #: Zero for invalid samples and outliers.
    errors: Samples
    measured: Samples
    inliers: Flags

    @classmethod
    def of(cls, records: Records, structure: Structure, weights: Complexes, peak_delay: float, column: int) -> Self:
        problem = Problem.pilot(records, structure, _SAMPLES)
        (rows,), errors = problem.ranges, problem.errors(weights)
        inputs = resample(records.x[:, column], rows.start - peak_delay, 1.0, len(rows))
        outputs = problem.design.predict(weights[: problem.design.size])
        inliers = problem.usable & ~Spread(problem, errors).outliers(errors)
        errors *= inliers
        return cls(problem, inputs, outputs, errors, outputs + errors, inliers)

    @cached_property
    def expansion(self) -> float:
        """The gain at the peaks over that at middle levels, each against the best linear model. One if in doubt."""
        structure, (rows,) = self.problem.structure, self.problem.ranges
        shape = structure.shape.model_copy(
            update={"features": "linear", "cross_degree": 0, "conjugate": False, "taps": 9}
        )
        design = Design(shape, self.problem.records.x, structure.lag - 4, [rows])
        gram = design.gram()
        gram[np.diag_indices(len(gram))] *= 1 + 1e-7
        weights = np.linalg.lstsq(gram, design.project(self.measured))[0]
        linear = design.predict(np.asarray(weights, np.complex128)).astype(np.complex128)
        ranked = np.argsort(np.abs(linear))
        if np.linalg.norm(self.measured - linear) > 0.3 * np.linalg.norm(linear):
            return 1.0
        gains, doubt = [], 0.0
        for part in (ranked[len(ranked) // 4 : len(ranked) * 3 // 4], ranked[-len(ranked) // 50 :]):
            power = np.vdot(linear[part], linear[part]).real + 1e-300
            gains.append(np.vdot(linear[part], self.measured[part]) / power)
            doubt += np.mean(np.abs(self.measured[part] - gains[-1] * linear[part]) ** 2) / power
        ratio = float(abs(gains[1]) / (abs(gains[0]) + 1e-300))
        return ratio if (ratio - 1) ** 2 > 50 * doubt else 1.0

    def views(self, sample_rate: float | None) -> dict[str, Any]:
        few = np.flatnonzero(self.inliers)[:: -(-len(self.inputs) // _POINTS)]
        signals = {"input": self.inputs, "output": self.measured, "residual": self.errors}
        return {
            "input": self.inputs[few],
            "measured": self.measured[few],
            "model": self.outputs[few],
            "spectra": {name: spectrum_view(signal, sample_rate) for name, signal in signals.items()},
        }
