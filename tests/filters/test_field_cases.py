"""Kinds of fault that have hurt users of other adaptive filters."""

import json
import subprocess
import sys

import numpy as np
import pytest

from steadytap import Filter, simulation
from steadytap.analysis.scoring import nmse_db, power_db, wsnr_db
from tests.signals import H, assert_same_bits, in_pieces, system

EVERY_UPDATE = pytest.mark.parametrize("update", ["gradient", "normalized", "recursive"])


def wsnr_after(*stretches, truth=H, **settings):
    adaptive = Filter(**settings)
    for x, d in stretches:
        assert np.isfinite(adaptive.process(x, d).prediction).all()
    return wsnr_db(adaptive.impulse_response, truth)


def noise(count, rms, seed=9):
    return simulation.gaussian(np.random.default_rng(seed), count, rms)


def test_clms_by_hand():
    adaptive = Filter(algorithm="clms", taps=1, step_size=0.5)
    output = adaptive.process([1, 1j], [1j, -1])
    assert output.prediction.tolist() == [0, -0.5]
    assert output.error.tolist() == [1j, -0.5]
    assert adaptive.impulse_response.tolist() == [0.75j]
    assert np.isinf(output.kernel_width).all()


def test_the_impulse_response_is_neither_conjugated_nor_reversed():
    adaptive = Filter()
    adaptive.process(*system(5000))
    np.testing.assert_allclose(adaptive.impulse_response, np.pad(H, (0, 13)), atol=1e-3)


@pytest.mark.parametrize("x_scale", [1e-14, 1e-6, 1, 32768, 1e14])
@pytest.mark.parametrize("d_scale", [1e-12, 1e-6, 1, 32768, 1e14])
def test_scale_does_not_matter(x_scale, d_scale):
    x, d = system(5000)
    reached = wsnr_after((x * x_scale, d * d_scale), truth=H * d_scale / x_scale)
    assert reached > (45 if x_scale < 1e-9 else max(wsnr_after((x, d)) - 1, 45))


def test_pieces_of_any_size_give_the_same_bits():
    signals, sizes = system(10_007), [0, 1, 7, 1023, *np.random.default_rng(0).integers(0, 600, 40)]
    assert_same_bits(in_pieces(Filter(), signals, sizes), Filter().process(*signals))


def test_a_snapshot_continues_in_a_new_process(tmp_path):
    x, d = system(10_007)
    adaptive = Filter()
    adaptive.process(x[:5001], d[:5001])
    np.save(tmp_path / "rest.npy", [x[5001:], d[5001:]])
    program = (
        "import json, sys, numpy, steadytap\n"
        "restored = steadytap.Filter.restore(json.load(sys.stdin))\n"
        "sys.stdout.buffer.write(restored.process(*numpy.load('rest.npy')).records.tobytes())"
    )
    snapshot = json.dumps(adaptive.snapshot()).encode()
    continued = subprocess.check_output([sys.executable, "-c", program], input=snapshot, cwd=tmp_path)
    assert continued == adaptive.process(x[5001:], d[5001:]).records.tobytes()


def test_reset_leaves_no_trace():
    adaptive = Filter()
    adaptive.process(*system(1000, scale=1000))
    adaptive.reset()
    assert_same_bits(adaptive.process(*system(3000)), Filter().process(*system(3000)))


@EVERY_UPDATE
@pytest.mark.parametrize("level", [0, 1e-24])
@pytest.mark.parametrize("before", [0, 2000])
def test_silence_teaches_nothing(update, level, before):
    assert wsnr_after(system(before + 1), system(100_000, 1, scale=level), system(1000, 2), update=update) > 30


@EVERY_UPDATE
@pytest.mark.parametrize("level", [1e-12, 1e-9, 1e-6, 1e-3])
def test_a_quiet_stretch_does_not_stall_learning(update, level):
    assert wsnr_after(system(100_000, scale=level), system(1000, 1), update=update) > 30
    assert wsnr_after((noise(100_000, level), noise(100_000, 0.01, 3)), system(1000, 1), update=update) > 30


@EVERY_UPDATE
def test_learning_resumes_after_a_reference_of_zero(update):
    assert wsnr_after((noise(20_000, 1), np.zeros(20_000)), system(1000), update=update) > 30


@EVERY_UPDATE
@pytest.mark.parametrize("rms", [0, 0.01])
def test_a_flipped_channel_is_followed(update, rms):
    assert wsnr_after(system(20_000, noise=rms), system(1000, 1, noise=rms, sign=-1), truth=-H, update=update) > 30


def test_a_flipped_channel_is_followed_with_a_given_step():
    assert wsnr_after(system(20_000), system(2000, 1, sign=-1), truth=-H, step_size=0.1) > 30


@pytest.mark.parametrize("algorithm", ["mccc-cvkw", "nlms", "rls", "rgklms"])
@pytest.mark.parametrize(
    ("signal", "value"), [(0, np.nan), (0, np.inf), (0, 1e38), (1, -np.inf), (1, 1e38j), (1, 1e300)]
)
def test_invalid_values_are_counted_and_not_learnt_from(algorithm, signal, value):
    signals, adaptive = system(3000), Filter(algorithm=algorithm)
    signals[signal][2990] = value
    adaptive.process(signals[0][:2990], signals[1][:2990])
    before = adaptive.weights
    output = adaptive.process(*(values[2990 : 2991 if signal else 3000] for values in signals))
    assert before.any() and np.array_equal(adaptive.weights, before)
    assert np.isfinite(output.prediction).all()
    assert json.loads(json.dumps(adaptive.metrics, allow_nan=False))["invalid"] == 1


def test_a_missing_reference_predicts_without_adapting():
    adaptive, (x, d) = Filter(), system(4000)
    adaptive.process(x[:3000], d[:3000])
    before, output = adaptive.weights, adaptive.process(x[3000:], np.full(1000, np.nan))
    assert np.array_equal(adaptive.weights, before)
    assert np.isnan(output.error).all()
    assert nmse_db(output.prediction - d[3000:], d[3000:]) < -39
    assert adaptive.metrics["invalid"] == 0


def test_sparse_pilots_are_enough():
    x, d = system(30_000)
    assert wsnr_after((x, np.where(np.arange(30_000) % 12 == 0, d, np.nan))) > 50


@EVERY_UPDATE
@pytest.mark.parametrize("at", [0, 100, 500])
def test_one_huge_input_does_not_hold_learning_up(update, at):
    x, d = system(1500)
    x[at] = 1e9
    assert wsnr_after((x, d), update=update) > 45


@EVERY_UPDATE
@pytest.mark.parametrize("length", [200, 3000])
def test_a_burst_does_not_move_the_weights(update, length):
    adaptive, (x, d) = Filter(update=update), system(9000)
    d[5000 : 5000 + length] += noise(length, 30)
    adaptive.process(x[:5000], d[:5000])
    for start in range(5000, 9000, 20):
        adaptive.process(x[start : start + 20], d[start : start + 20])
        assert wsnr_db(adaptive.impulse_response, H) > 45


@EVERY_UPDATE
def test_a_small_change_is_followed_after_a_long_calm(update):
    x, d = system(6000, 1)
    assert wsnr_after(system(600_000), (x, 1.012 * d), truth=1.012 * H, update=update) > 48


@pytest.mark.parametrize("step", [0.2, 5, 1e6])
def test_too_large_a_step_is_named(step):
    adaptive = Filter(algorithm="clms", step_size=step)
    output = adaptive.process(*system(3000))
    assert adaptive.status.startswith(f"diverged: step_size {step:g}")
    assert [event.type for event in output.events] == ["diverged"]
    assert np.isfinite(output.prediction).all()
    adaptive.retune(step_size=0.02)
    adaptive.process(*system(3000))
    assert adaptive.status == "adapting"
    assert wsnr_db(adaptive.impulse_response, H) > 40


@pytest.mark.parametrize("settings", [{"algorithm": "rls-cvkw"}, {"algorithm": "rls", "forgetting_factor": 0.99}])
def test_the_recursive_update_does_not_wind_up_on_a_narrow_band(settings):
    count = 100_000
    x = np.exp(2j * np.pi * np.outer(np.arange(count), [0.01, 0.0101])).sum(axis=1)
    d = sum(tap * np.roll(x, k) for k, tap in enumerate(H)) + noise(count, 0.01)
    adaptive = Filter(taps=8, **settings)
    errors = [power_db(adaptive.process(x, d).error) for _ in range(100)]
    assert errors[-1] < min(errors[1] + 0.1, -39.5)
    assert np.abs(adaptive.impulse_response).max() < 10


@pytest.mark.parametrize("level", [0.01, 0.3, 100])
def test_features_are_laid_out_again_when_the_level_changes(level):
    made = simulation.system(30_000, nonlinear=True, snr_db=50)
    plain, late = (Filter(algorithm="rgklms", taps=4) for _ in range(2))
    late.process(noise(5000, level), noise(5000, level, 1))
    expected, output = plain.process(made.x, made.d), late.process(made.x, made.d)
    assert power_db(output.error[-5000:]) < power_db(expected.error[-5000:]) + 1
    assert [event.type for event in output.events] == ["rescale"]
    assert not expected.events


@pytest.mark.parametrize("delay", [-40, -1, 3, 700])
def test_delay_means_one_thing(delay):
    x, d = system(6000)
    assert wsnr_after((x, np.roll(d, delay)), delay=delay) > 50


def test_nothing_is_learnt_across_a_gap():
    adaptive, (x, d) = Filter(algorithm="nlms", step_size=0.5), system(3000, noise=0)
    adaptive.process(x[:2000], d[:2000])
    adaptive.gap(400)
    adaptive.gap(100)
    (event,) = adaptive.process(x[2500:2520], d[2500:2520]).events
    assert (event.type, event.input_index, event.output_index, event.details) == ("gap", 2000, 2000, {"samples": 500})
    assert wsnr_db(adaptive.impulse_response, H) > 100
    assert (adaptive.samples, adaptive.metrics["lost"]) == (2020, 500)
