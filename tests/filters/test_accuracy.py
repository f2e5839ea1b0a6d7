import numpy as np
import pytest

from steadytap import Filter, simulation
from steadytap.analysis.scoring import nmse_db, power_db, wsnr_db
from steadytap.recordings import read_pair
from steadytap.simulation.experiments import kernel_filters
from tests.signals import H


def paper_wsnr_db(algorithm, alpha):
    rng, values = np.random.default_rng(2027), []
    for _ in range(1000):
        made, adaptive = simulation.paper_system(rng, alpha), Filter(algorithm=algorithm, taps=2)
        adaptive.process(made.x, made.d)
        values.append(wsnr_db(adaptive.impulse_response, made.impulse_response))
    return np.mean(values)


@pytest.mark.parametrize(
    ("algorithm", "alpha", "least"),
    [
        ("mccc-cvkw", 1.5, 44),
        ("rls-cvkw", 1.5, 45.5),
        *((name, alpha, 43) for name in ("mccc-cvkw", "rls-cvkw") for alpha in (1.2, 2)),
    ],
)
def test_the_papers_setup_with_nothing_tuned(algorithm, alpha, least):
    assert paper_wsnr_db(algorithm, alpha) >= least


@pytest.mark.parametrize("drift", [1e-5, 1e-4, 1e-3])
def test_the_automatic_step_is_near_the_best_fixed_one(drift):
    rng, count = np.random.default_rng(0), 60_000
    x, taps = (
        simulation.gaussian(rng, count),
        H[:, None] + simulation.gaussian(rng, 3 * count, drift).reshape(3, -1).cumsum(axis=1),
    )
    d = sum(taps[k] * np.roll(x, k) for k in range(3)) + simulation.gaussian(rng, count, 0.03)

    def error_db(**settings):
        return power_db(Filter(**settings).process(x, d).error[20_000:])

    assert error_db() < min(error_db(algorithm="nlms", step_size=step) for step in (0.01, 0.03, 0.1, 0.3)) + 0.5 < -25


def test_rgklms_equalizes_about_as_well_as_klms():
    task = kernel_filters.TASKS["Nonlinear equalization"]
    errors = {
        name: kernel_filters.evaluate(task, task.learners[name], 1000, 20)
        for name in ("LMS", "KLMS, a = 0.1", "RGKLMS")
    }
    assert errors["RGKLMS"] < 1.1 * min(errors["KLMS, a = 0.1"], 0.058) < errors["LMS"] / 2


def test_the_amplifier_after_noise(recordings):
    x, d, _ = read_pair([recordings / "amplifier" / f"train_{name}.csv" for name in ("input", "output")])
    rng, plain, late = (
        np.random.default_rng(0),
        Filter(algorithm="rgklms", taps=20),
        Filter(algorithm="rgklms", taps=20),
    )
    late.process(simulation.gaussian(rng, 5000, x.std() / 100), simulation.gaussian(rng, 5000, d.std() / 100))
    expected, reached = (nmse_db(adaptive.process(x, d).error[-5000:], d[-5000:]) for adaptive in (plain, late))
    assert expected <= -31
    assert reached <= expected + 1
