"""Kernel LMS and its quantized form, as references. Their memory grows, so they are not in the library."""

from math import exp

import numpy as np

from steadytap.arrays import Doubles
from steadytap.compiler.jit import kernel


@kernel
def _run(
    inputs: Doubles,
    targets: Doubles,
    a: float,
    step: float,
    quantum: float,
    centres: Doubles,
    gains: Doubles,
    out: Doubles,
) -> int:
    size = 0
    for n in range(len(targets)):
        prediction, nearest, least = 0.0, 0, np.inf
        for centre in range(size):
            distance = 0.0
            for k in range(inputs.shape[1]):
                distance += (inputs[n, k] - centres[centre, k]) ** 2
            prediction += gains[centre] * exp(-a * distance)
            if distance < least:
                nearest, least = centre, distance
        out[n] = prediction
        if np.isnan(targets[n]):
            continue
        if least > quantum * quantum:
            for k in range(inputs.shape[1]):
                centres[size, k] = inputs[n, k]
            nearest, size = size, size + 1
        gains[nearest] += step * (targets[n] - prediction)
    return size


def klms(x: Doubles, d: Doubles, taps: int, a: float, step: float, quantum: float = 0.0) -> tuple[Doubles, int]:
    """Predictions, and how many centres were kept. The kernel is `exp(-a |u - c|^2)`.

    Each input becomes a centre, unless one lies within `quantum` of it. A NaN in `d` is not learnt from.
    """
    inputs = np.lib.stride_tricks.sliding_window_view(np.pad(x, (taps - 1, 0)), taps).copy()
    out = np.empty(len(x))
    size = _run(inputs, d, float(a), float(step), float(quantum), np.empty_like(inputs), np.zeros(len(x)), out)
    return out, size
