import numpy as np
import pytest

from steadytap import Filter, FilterConfig, simulation
from steadytap.adaptive.core import feature_channels
from tests.filters import twin
from tests.signals import system

FEATURES = [
    {"features": "linear"},
    {"features": "widely_linear"},
    {"features": "polynomial", "order": 2},
    {"features": "polynomial", "order": 2, "cross_degree": 3, "cross_lags": 2, "conjugate": True},
    {"features": "reduced_gaussian"},
    {"features": "reduced_gaussian", "order": 1, "cross_degree": 5},
    {"features": "reduced_gaussian", "form": "split", "order": 2},
    {"features": "reduced_gaussian", "form": "split", "order": 2, "cross_degree": 3},
]
UPDATES = [
    {"update": "gradient", "step_size": 0.0005},
    {"update": "normalized", "step_size": 0.3},
    {"update": "recursive", "forgetting_factor": 0.9999},
]
WIDTHS = [
    {"width": "none"},
    {"width": "cvkw"},
    {"width": "cvkw", "kernel_width": 0.7},
    *({"width": rule, "kernel_width": 1.5} for rule in ("fixed", "amccc", "smccc")),
]


def label(settings):
    return "-".join(map(str, settings.values()))


@pytest.mark.parametrize("features", FEATURES, ids=label)
def test_features_match_their_equations(features):
    x = system(700)[0]
    computed = feature_channels(FilterConfig(input_scale=3.0, **features), 3 * x)
    np.testing.assert_allclose(computed, twin.channels(x, **features), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("features", FEATURES, ids=label)
@pytest.mark.parametrize("update", UPDATES, ids=label)
@pytest.mark.parametrize("width", WIDTHS, ids=label)
def test_each_combination_matches_the_twin(features, update, width):
    made = simulation.system(200, seed=4, noise="impulses", snr_db=20, impulse_rate=0.03)
    # At a steady magnitude, no delay line is so empty that the floor under its power would act.
    x = made.x / np.abs(made.x) ** 0.7
    output = Filter(taps=3, input_scale=1.0, **features, **update, **width).process(x, made.d)
    predictions, widths = twin.run(twin.regressors(x, 3, **features), made.d.astype(complex), **update, **width)
    np.testing.assert_allclose(output.prediction, predictions, atol=0.01, rtol=0.01)
    assert np.array_equal(output.error, made.d - output.prediction)
    if width["width"] != "none":
        np.testing.assert_allclose(output.kernel_width, widths, rtol=0.01)


@pytest.mark.parametrize("taps", [1, 7, 8, 9, 37])
def test_every_length_matches_the_twin_closely(taps):
    x, d = system(600, noise=0.1)
    output = Filter(taps=taps, update="gradient", step_size=0.01).process(x, d)
    predictions, _ = twin.run(twin.regressors(x, taps), d, update="gradient", step_size=0.01)
    np.testing.assert_allclose(output.prediction, predictions, atol=1e-4)


def test_real_input_gives_the_papers_real_filter():
    x = np.random.default_rng(0).normal(size=300)
    d = np.tanh(2 * x)
    settings = {"algorithm": "rgklms", "form": "split", "order": 3, "kernel_parameter": 0.4, "update": "gradient"}
    output = Filter(taps=1, step_size=0.2, **settings).process(x, d)
    phi = np.column_stack([twin.reduced_gaussian(x, p, a=0.4) for p in range(4)]).astype(complex)
    np.testing.assert_allclose(output.prediction, twin.run(phi, d, "none", "gradient", 0.2)[0], atol=1e-4)
    assert not output.prediction.imag.any()
    assert output.kernel_width[-1] == pytest.approx(1 / np.sqrt(2 * 0.4))


def test_the_automatic_step_matches_its_twin_through_a_burst_and_a_change():
    x, d = (
        np.concatenate(parts)
        for parts in zip(system(2048, noise=0.1), system(2048, 1, noise=0.1, sign=-1), strict=True)
    )
    d[1000:1100] += simulation.gaussian(np.random.default_rng(2), 100, 30)
    output = Filter(taps=5).process(x, d)
    np.testing.assert_allclose(output.error, twin.run_default(twin.regressors(x, 5), d), atol=1e-3)
