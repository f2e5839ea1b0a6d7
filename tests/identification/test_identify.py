import json
import warnings

import numpy as np
import pytest

from steadytap import ExtrapolationWarning, IdentificationError, Model, identify, simulation
from steadytap.analysis.scoring import nmse_db, wsnr_db
from steadytap.recordings import read_pair
from tests.signals import H, system


def distorted(rms=0.2, count=30_000):
    rng = np.random.default_rng(0)
    x = rms * simulation.ofdm(rng, count)
    d = 0.03 * np.exp(1.1j) * simulation.delayed(x - 0.1 * x * np.abs(x) ** 2, 137.7)
    return x, d + simulation.gaussian(rng, count, d.std() * 10 ** (-50 / 20))


@pytest.mark.parametrize("delay", [0, 900, -500])
def test_the_delay_has_either_sign_and_the_lengths_may_differ(delay):
    x, d = system(12_000)
    d = np.concatenate([np.zeros(delay), d]) if delay >= 0 else d[-delay:]
    fit = identify(x[:9000], d, taps=8)
    assert (fit.delay, fit.peak_delay) == (delay, pytest.approx(delay, abs=0.05))
    assert wsnr_db(fit.impulse_response, H) > 60
    assert (fit.dc, fit.carrier_offset, fit.outlier_share) == (0, 0, 0)
    assert fit.nmse_db == pytest.approx(-41.1, abs=0.4)
    used = slice(fit.overlap["first"], min(fit.overlap["first"] + fit.overlap["samples"], 9000))
    assert used.start == max(delay + 7, 0)
    assert nmse_db(fit.predict(x[:9000])[used] - d[used], d[used]) < -40.5


def test_precursor_taps_are_kept():
    x, _ = system(8000)
    fit = identify(x, simulation.through(x, (0, 0, 0, 0.05, -0.2, 1, 0.3)), taps=6)
    assert fit.delay == 3
    np.testing.assert_allclose(fit.impulse_response, [0.05, -0.2, 1, 0.3, 0, 0], atol=1e-5)


@pytest.mark.parametrize("rms", [0.2, 1])
def test_a_distorted_and_fractionally_delayed_signal(rms):
    fit = identify(*distorted(rms), features="auto")
    assert fit.nmse_db < -49
    assert fit.peak_delay == pytest.approx(137.7, abs=0.05)
    assert np.angle(fit.gain) == pytest.approx(1.1, abs=0.01)
    assert fit.baseline_nmse_db > fit.nmse_db + 4
    best = min(candidate["nmse_db"] for candidate in fit.candidates)
    assert fit.model.config.weight_count == min(c["weights"] for c in fit.candidates if c["nmse_db"] <= best + 0.05)


@pytest.mark.parametrize(("offset", "count"), [(0.21, 20_000), (-3e-6, 20_000), (1.234e-5, 300_000)])
def test_a_carrier_offset_and_dc_are_removed_and_reported(offset, count):
    x, d = system(count)
    d = d * np.exp(2j * np.pi * offset * np.arange(count)) + 0.02j
    fit = identify(x, d + simulation.impulses(np.random.default_rng(1), count, 0.01, 10), sample_rate=1e6)
    assert fit.carrier_offset_hz == pytest.approx(offset * 1e6, abs=0.01)
    assert fit.dc == pytest.approx(0.02j, abs=5e-4)
    assert nmse_db((fit.predict(x) - d)[20:], d) < -40.5


@pytest.mark.parametrize("spoilt", ["impulses in d", "impulses in x", "dropouts", "invalid values", "one huge value"])
def test_outliers_are_set_aside(spoilt):
    (x, d), rng = system(20_000), np.random.default_rng(1)
    if spoilt.startswith("impulses"):
        (x if spoilt.endswith("x") else d)[:] += simulation.impulses(rng, 20_000, 0.01, 10)
    elif spoilt == "dropouts":
        d[rng.random(20_000) < 0.05] = 0
    elif spoilt == "invalid values":
        x[::1000], d[5::300] = np.inf, np.nan
    else:
        d[7000] = 1e12
    fit = identify(x, d, taps=3)
    assert fit.delay == 0
    assert wsnr_db(fit.impulse_response, H) > 60
    assert fit.robust_nmse_db < (-25 if spoilt == "impulses in x" else -40)
    assert fit.outlier_share + fit.overlap["invalid"] > 0


@pytest.mark.parametrize(("alpha", "least_db"), [(1.5, 46.3), (1.2, 47.3), (2, None)])
@pytest.mark.slow
def test_the_papers_setup(alpha, least_db):
    rng, scores = np.random.default_rng(2027), []
    for _ in range(600):
        made = simulation.paper_system(rng, alpha)
        fits = (identify(made.x, made.d, taps=2, delay=0, method=method) for method in ("correntropy", "least_squares"))
        scores.append([wsnr_db(fit.impulse_response, made.impulse_response) for fit in fits])
    robust, plain = np.mean(scores, axis=0)
    assert robust >= (least_db or plain - 0.4)


@pytest.mark.parametrize(
    ("extra", "features", "taps"),
    [
        (lambda x: 0, "linear", 3),
        (lambda x: 0.05 * x.conj(), "widely_linear", 3),
        (lambda x: 0.1 * np.roll(x, 70), "linear", 71),
    ],
)
def test_auto_takes_the_smallest_model_that_fits(extra, features, taps):
    x, d = system(12_000)
    fit = identify(x, d + extra(x), features="auto")
    assert (fit.features, fit.taps, fit.delay) == (features, taps, 0)


def test_one_online_pass_has_its_curves():
    fit = identify(*system(10_000), method="online", taps=4)
    assert wsnr_db(fit.impulse_response, H) > 55
    assert fit.curves["error_db"][0] > -20 > -38 > fit.curves["error_db"][-20:].mean()
    assert fit.curves["kernel_width"][-1] == pytest.approx(0.02, rel=0.4)


def test_a_model_travels_as_json_and_seeds_a_stream():
    made = simulation.system(20_000, nonlinear=True, snr_db=50)
    d = np.roll(made.d, 5) + 0.1
    fit = identify(made.x, d, features="reduced_gaussian", taps=4)
    model = Model.from_dict(json.loads(json.dumps(fit.to_dict(), allow_nan=False))["model"])
    assert np.array_equal(model.predict(made.x), fit.predict(made.x))
    np.testing.assert_allclose(model.filter(frozen=True).process(made.x).prediction, fit.predict(made.x), atol=1e-4)
    assert nmse_db(model.filter().process(made.x, d).error[20:500], d) < fit.nmse_db + 1.5 < -35


def test_a_model_says_when_it_is_extrapolating():
    x, d = distorted()
    fit = identify(x, d, features="polynomial")
    with warnings.catch_warnings(action="error"):
        fit.predict(0.2 * simulation.ofdm(np.random.default_rng(1), 5000))
    with pytest.warns(ExtrapolationWarning, match="extrapolating"):
        fit.predict(3 * x)


@pytest.mark.parametrize("features", ["linear", "auto"])
@pytest.mark.parametrize("make", [simulation.gaussian, simulation.ofdm])
@pytest.mark.parametrize("count", [500, 20_000])
def test_unrelated_recordings_are_refused(features, make, count):
    rng = np.random.default_rng(count)
    with pytest.raises(IdentificationError, match="no relation was found"):
        identify(make(rng, count), make(rng, count) + 0.5, features=features)


@pytest.mark.parametrize(
    ("x", "d", "settings", "message"),
    [
        ([], [1], {}, "x is empty"),
        ([1] * 50, [0] * 50, {}, "d has no signal"),
        (*system(20), {}, "leaves 5 samples for 16 weights"),
        (*system(500), {"delay": 490}, "leaves 0 samples for 16 weights"),
        (*system(500), {"features": "polynomial", "taps": 500}, "2500 weights"),
        (*system(500), {"step_size": 0.1}, "online"),
    ],
)
def test_a_refusal_names_its_cause(x, d, settings, message):
    with pytest.raises(ValueError, match=message):
        identify(x, d, **settings)


def test_the_measured_amplifier(recordings):
    (x, d, _), (test_x, test_d, _) = (
        read_pair([recordings / "amplifier" / f"{part}_{side}.csv" for side in ("input", "output")])
        for part in ("train", "test")
    )
    hit = d + simulation.impulses(np.random.default_rng(2027), len(d), 0.01, 10 * d.std())
    fits = (identify(x, outputs, features="auto") for outputs in (d, hit))
    clean, spoilt = (nmse_db((fit.predict(test_x) - test_d)[64:-64], test_d[64:-64]) for fit in fits)
    assert clean <= -35.3
    assert spoilt < clean + 0.2
