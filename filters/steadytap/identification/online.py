"""Identification by one pass of a streaming filter."""

from typing import Any, NamedTuple

import numpy as np

from steadytap.arrays import Complexes, Samples
from steadytap.config import FilterConfig
from steadytap.filter import Filter
from steadytap.identification.regression.design import span_of
from steadytap.identification.regression.problem import Problem
from steadytap.identification.settings import IdentificationError

_CURVE_POINTS = 500


class Pass(NamedTuple):
    weights: Complexes  # in the order of the problem's unknowns
    errors: Samples  # each from before the filter learnt from its sample
    curves: dict[str, Any]


def run_online(problem: Problem, config: FilterConfig, dc: complex) -> Pass:
    (rows,), structure = problem.ranges, problem.structure
    first, stop = rows.start - structure.delay, rows.stop - structure.delay
    streaming = Filter(config)
    streaming.process(problem.records.x[first - span_of(config) + 1 : first])
    targets = np.where(problem.usable, problem.targets - np.complex64(dc) * problem.constant, np.nan)
    output = streaming.process(problem.records.x[first:stop], targets)
    if streaming.status.startswith("diverged"):
        raise IdentificationError(f"the online pass {streaming.status}")
    errors, size = np.nan_to_num(output.error), max(len(rows) // _CURVE_POINTS, 1)
    squares = np.abs(errors[: len(rows) // size * size].reshape(-1, size)).astype(np.float64) ** 2
    curves = {
        "sample": rows.start + size * np.arange(len(squares)),
        "error_db": 10 * np.log10(squares.mean(axis=1) + 1e-300),
        "kernel_width": output.kernel_width[: squares.size : size],
    }
    weights = streaming.weights[::-1].ravel()
    return Pass(np.append(weights, dc) if structure.dc else weights, errors, curves)
