"""The automatic update's solvers against their equations in plain NumPy."""

import numpy as np
import pytest

from steadytap import Filter, simulation
from steadytap.analysis.scoring import nmse_db
from steadytap.reference.features import channels
from steadytap.reference.lms import delay_line
from tests.signals import in_pieces, response, system


@pytest.mark.parametrize("taps", [1, 5, 20])
def test_the_first_samples_meet_exact_least_squares(taps):
    x, d = system(60, noise=0.1)
    x /= np.abs(x)
    h, variances, expected = np.zeros(taps, complex), 1e3 * np.eye(taps), []
    for phi, reference in zip(delay_line(x, taps), d, strict=True):
        expected.append(phi @ h)
        direction = variances @ phi.conj()
        gain = direction / (1 + phi @ direction)
        h, variances = h + gain * (reference - phi @ h), variances - np.outer(gain, direction.conj())
    output = Filter(algorithm="nlms", taps=taps, input_scale=1.0).process(x, d)
    np.testing.assert_allclose(output.prediction, expected, atol=1e-3)


@pytest.mark.parametrize("missing", [0, 0.02, 0.7])
@pytest.mark.parametrize(
    ("taps", "features"),
    [(1, {}), (17, {}), (7, {"features": "widely_linear"}), (4, {"features": "polynomial", "order": 2})],
)
def test_block_solutions_are_the_least_squares_fit_of_all_samples(taps, features, missing):
    rng = np.random.default_rng(taps)
    x = np.convolve(simulation.gaussian(rng, 30_000), [0.7, 0.6, 0.3])[:30_000]
    phi = delay_line(channels(x, **features), taps)
    clean = phi @ simulation.gaussian(rng, phi.shape[1])
    d = np.where(rng.random(len(x)) < missing, np.nan, clean + simulation.gaussian(rng, len(x), 0.1))
    adaptive = Filter(algorithm="nlms", taps=taps, input_scale=1.0, **features)
    adaptive.process(x, d)
    known = ~np.isnan(d)
    fitted = phi @ np.linalg.lstsq(phi[known], d[known])[0]
    # The last samples are not solved for yet, so the two differ by a part of what the noise leaves in each.
    assert nmse_db(phi @ adaptive.weights.ravel() - fitted, fitted - clean) < -6


@pytest.mark.parametrize(("taps", "inputs"), [(129, 1), (512, 1), (700, 3), (5000, 1), (16_384, 1), (40, 16)])
def test_partitions_convolve(taps, inputs):
    rng = np.random.default_rng(taps)
    x = simulation.gaussian(rng, (taps + 3000) * inputs).reshape(-1, inputs)
    h = np.stack([response(rng, taps) for _ in range(inputs)], axis=1)
    frozen = Filter(taps=taps, inputs=inputs, input_scale=1.0, frozen=True)
    frozen.seed(h)
    expected = sum(simulation.through(x[:, k], h[:, k]) for k in range(inputs))
    assert nmse_db(in_pieces(frozen, [x], [1, 30, 500, 77]).prediction - expected, expected) < -110
    np.testing.assert_allclose(frozen.impulse_response.reshape(h.shape), h, atol=1e-6)


def partitioned_kalman(x, d, count, block, drift=2e-6):
    """The equations of `kernels/bins.py`, up to the first change of the drift."""
    bins, padded = 2 * block, np.r_[np.zeros(block), x]
    taper = np.sin(np.pi * (np.arange(bins) + 0.5) / bins) ** 2 / np.sqrt(3 / 8)
    spectra, weights, excitation = (np.zeros((count, bins), kind) for kind in (complex, complex, float))
    shape, noise, weight_power, move_power, predictions = np.exp(-4 * np.arange(count) / count), 0, 0, 0, []
    variances, mean_variance = np.zeros((count, bins)), 0
    for n in range(len(x) // block):
        recent, end = padded[n * block :][:bins], (n + 1) * block
        spectra, excitation = np.roll(spectra, 1, 0), np.roll(excitation, 1, 0)
        spectra[0] = np.fft.fft(recent)
        power = np.abs(spectra) ** 2
        excitation[0] = np.minimum(power[0], np.abs(np.fft.fft(recent * taper)) ** 2 + 0.1 * power[0])
        predictions.append(np.fft.ifft((spectra * weights).sum(0))[block:])
        errors = np.fft.fft(np.r_[np.zeros(block), d[end - block : end] - predictions[-1]])
        if n < count:
            variances[:] = shape[:, None] / shape.sum() * np.sum(np.abs(d[:end]) ** 2) / np.sum(np.abs(x[:end]) ** 2)
        squares = np.abs(errors) ** 2
        noise += (0.3 if n else 1) * ((2 * squares + np.roll(squares, 1) + np.roll(squares, -1)) / 4 - noise)
        denominator = (variances * power).sum(0) + 4 * noise
        denominator += 0.3 * denominator.mean()
        move = 1.5 * variances * spectra.conj() * errors / denominator
        weights += move
        spread = 0.1 * move_power * (variances < 0.3 * mean_variance)
        variances *= 1 - variances * excitation / (2 * denominator)
        variances += drift * block * (0.9 * np.abs(weights) ** 2 + 0.1 * weight_power) + spread
        weight_power, move_power = np.mean(np.abs(weights) ** 2), np.mean(np.abs(move) ** 2)
        mean_variance = variances.mean()
        for k in (0, *(1 + (2 * n + turn) % (count - 1) for turn in range(2))):
            weights[k] = np.fft.fft(np.fft.ifft(weights[k])[:block], bins)
    return np.concatenate(predictions)


def test_the_partitioned_kalman_filter():
    rng = np.random.default_rng(0)
    x = simulation.ofdm(rng, 22 * 64, oversampling=2)
    d = simulation.through(x, response(rng, 384)) + simulation.gaussian(rng, len(x), 0.01)
    expected = partitioned_kalman(x, d, count=6, block=64)
    output = Filter(algorithm="nlms", taps=384, input_scale=1.0).process(x, d)
    assert nmse_db(output.prediction - expected, expected) < -60
