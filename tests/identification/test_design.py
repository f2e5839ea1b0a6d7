"""The passes over a recording, beside the regression matrix that they never build."""

import numpy as np
import pytest

from steadytap import FilterConfig, identify, simulation
from steadytap.identification.regression.design import Design
from steadytap.reference.features import channels
from steadytap.reference.lms import delay_line
from tests.signals import system


@pytest.mark.parametrize("features", [{}, {"features": "polynomial", "order": 1, "cross_degree": 2, "cross_lags": 2}])
@pytest.mark.parametrize("taps", [1, 5])
def test_products_match_the_explicit_matrix(features, taps):
    rng, ranges = np.random.default_rng(0), [range(3, 200), range(260, 50_000)]
    x = simulation.gaussian(rng, 50_000).astype(np.complex64)
    design = Design(FilterConfig(taps=taps, input_scale=1, **features), x[:, None], 3, ranges)
    padded = channels(np.concatenate([np.zeros(taps), x]), **features)
    newest_first = delay_line(padded, taps)[taps + np.concatenate(ranges) - 3]
    matrix = newest_first.reshape(design.rows, taps, -1)[:, ::-1].reshape(design.rows, -1)
    weights, values = simulation.gaussian(rng, design.size), simulation.gaussian(rng, design.rows).astype(np.complex64)
    np.testing.assert_allclose(design.predict(weights), matrix @ weights, atol=1e-4)
    np.testing.assert_allclose(design.project(values), matrix.conj().T @ values, atol=0.01)
    np.testing.assert_allclose(design.gram(), matrix.conj().T @ matrix, atol=0.01)
    chosen, trust = np.array([0, 196, 197, 40_000]), np.array([1, 0.5, 0.2, 0.9])
    np.testing.assert_allclose(
        design.gram_of(chosen, trust), (matrix[chosen].conj().T * trust) @ matrix[chosen], atol=1e-3
    )


def test_the_fit_is_the_fixed_point_of_the_correntropy_equation():
    x, d = system(3000, noise=0.1)
    d += simulation.impulses(np.random.default_rng(1), 3000, 0.1, 2)
    matrix, targets = delay_line(x, 3)[2:], d[2:]
    plain = response = np.linalg.lstsq(matrix, targets)[0]
    for _ in range(50):
        weighted = matrix.conj().T * np.exp(-(np.abs(targets - matrix @ response) ** 2) / (2 * 0.4**2))
        response = np.linalg.solve(weighted @ matrix, weighted @ targets)
    np.testing.assert_allclose(identify(x, d, taps=3, delay=0, kernel_width=0.4).impulse_response, response, atol=2e-4)
    np.testing.assert_allclose(
        identify(x, d, taps=3, delay=0, method="least_squares").impulse_response, plain, atol=2e-5
    )
