"""The kernels against `steadytap.reference`. `pytest -k NAME` selects the tests of one algorithm."""

from importlib import import_module
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from steadytap import Filter, FilterConfig, simulation
from steadytap.adaptive.core import feature_channels
from steadytap.config.choices import Width
from steadytap.reference.features import channels
from steadytap.reference.lms import delay_line, lms
from steadytap.reference.rgklms import reduced_gaussian, rgklms
from steadytap.reference.rls import rls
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
# Every width rule has a reference of its own name. The paper's name for a fixed width is MCCC.
RULES = {"mccc" if width == "fixed" else width: width for width in get_args(Width)}


def rule_of(name, *width):
    return None if name == "none" else getattr(import_module(f"steadytap.reference.{name}"), name)(*width)


def label(settings):
    return "-".join(map(str, settings.values())).replace("reduced_gaussian", "rgklms")


@pytest.mark.parametrize("features", FEATURES, ids=label)
def test_features_match_their_equations(features):
    x = system(700)[0]
    computed = feature_channels(FilterConfig(input_scale=3.0, **features), 3 * x)
    np.testing.assert_allclose(computed, channels(x, **features), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("features", FEATURES, ids=label)
@pytest.mark.parametrize("update", UPDATES, ids=label)
@pytest.mark.parametrize("name", RULES)
def test_each_combination_matches_its_reference(features, update, name):
    made = simulation.system(200, seed=4, noise="impulses", snr_db=20, impulse_rate=0.03)
    # At a steady magnitude, no delay line is so empty that the floor under its power would act.
    x, d = made.x / np.abs(made.x) ** 0.7, made.d.astype(complex)
    width = {"width": RULES[name], "kernel_width": None if name == "none" else 1.5}
    output = Filter(taps=3, input_scale=1.0, **features, **update, **width).process(x, d)
    padded = channels(np.concatenate([np.zeros(2), x]), **features)
    phi, rule = delay_line(padded, 3)[2:], rule_of(name, 1.5)
    if update["update"] == "recursive":
        expected = rls(phi, d, update["forgetting_factor"], rule)
    else:
        expected = lms(phi, d, update["step_size"], rule, normalized=update["update"] == "normalized")
    np.testing.assert_allclose(output.prediction, expected.prediction, atol=0.01, rtol=0.01)
    assert np.array_equal(output.error, made.d - output.prediction)
    if rule:
        np.testing.assert_allclose(output.kernel_width, expected.kernel_width, rtol=0.01)


@pytest.mark.parametrize("name", RULES)
def test_each_rule_matches_its_reference_closely_on_errors_of_every_size(name):
    x, d = system(600, noise=0.1)
    d[100::10] += np.geomspace(0.1, 100, 50)
    width = {"width": RULES[name], "kernel_width": None if name == "none" else 1.5}
    adaptive = Filter(taps=3, update="gradient", step_size=0.05, **width)
    expected = lms(delay_line(x, 3), d, 0.05, rule_of(name, 1.5))
    np.testing.assert_allclose(adaptive.process(x, d).prediction, expected.prediction, atol=1e-4)
    np.testing.assert_allclose(adaptive.impulse_response, expected.w.conj(), atol=1e-4)


@pytest.mark.parametrize("taps", [1, 7, 8, 9, 37])
@pytest.mark.parametrize("part", [np.asarray, np.real], ids=["complex", "real"])
def test_cvkw_without_a_ceiling_matches_at_every_length(taps, part):
    x, d = map(part, system(600, noise=0.1))
    output = Filter(taps=taps, update="gradient", step_size=0.01).process(x, d)
    expected = lms(delay_line(x, taps), d, 0.01, rule_of("cvkw"))
    np.testing.assert_allclose(output.prediction, expected.prediction, atol=1e-4)
    np.testing.assert_allclose(output.kernel_width, expected.kernel_width, rtol=0.01)


def test_rgklms_on_real_input_is_the_papers_filter():
    x = np.random.default_rng(0).normal(size=300)
    d = np.tanh(2 * x)
    settings = {"algorithm": "rgklms", "form": "split", "order": 3, "kernel_parameter": 0.4, "update": "gradient"}
    output = Filter(taps=3, step_size=0.2, **settings).process(x, d)
    np.testing.assert_allclose(output.prediction, rgklms(x, d, 3, 0.2, order=3, a=0.4).prediction, atol=1e-4)
    assert not output.prediction.imag.any()
    assert output.kernel_width[-1] == pytest.approx(1 / np.sqrt(2 * 0.4))


def test_rgklms_features_sum_to_the_gaussian_kernel():
    u, v = np.random.default_rng(0).uniform(-1, 1, (2, 100))
    kernel = sum(reduced_gaussian(u, p, 0.4) * reduced_gaussian(v, p, 0.4) for p in range(9))
    np.testing.assert_allclose(kernel, np.exp(-0.4 * (u - v) ** 2), atol=1e-6)


@pytest.mark.parametrize("name", ["lms", "mccc", "amccc", "smccc", "cvkw", "rgklms"])
def test_the_docs_show_the_reference_as_it_is(name):
    source = Path(import_module(f"steadytap.reference.{name}").__file__).read_text()
    assert f"```python\n{source}```" in (Path(__file__).parents[2] / "docs" / "papers.md").read_text()
