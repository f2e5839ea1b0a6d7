"""The default on signals as users have them. The noise is 40 dB below the echo, so -40 dB is all that can be had."""

import numpy as np
import pytest
from scipy import signal

from steadytap import Filter, identify, simulation
from steadytap.analysis.scoring import power_db
from tests.signals import (
    assert_same_bits,
    echo,
    from_learnt,
    in_pieces,
    noisy,
    response,
    through_json,
    turning,
    unit,
    with_clock,
)


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def low_pass(rng, count):
    return unit(signal.lfilter([1], [1, -0.95], simulation.gaussian(rng, count)))


def fading(rng, x, doppler):
    gains = [
        sum(turning(doppler * np.cos(a), len(x)) * np.exp(1j * b) for a, b in rng.uniform(0, 7, (8, 2)))
        for _ in range(3)
    ]
    return unit(sum(gain * np.roll(x, k) for k, gain in enumerate(gains)))


def late_db(error):
    return power_db(error[len(error) // 2 : -64])


@pytest.mark.parametrize("make", [simulation.gaussian, simulation.ofdm, low_pass])
@pytest.mark.parametrize("taps", [16, 64])
def test_the_spectrum_of_the_input_does_not_slow_convergence(rng, make, taps):
    x = make(rng, 12 * taps + 200)
    error = Filter(taps=taps).process(x, noisy(rng, echo(rng, x, taps))).error
    assert power_db(error[8 * taps :][:200]) < -38


@pytest.mark.parametrize("make", [simulation.ofdm, low_pass])
@pytest.mark.parametrize("taps", [200, 2048])
def test_long_filters_on_coloured_input_with_impulses(rng, make, taps):
    x = make(rng, 250_000)
    impulses = simulation.impulses(rng, len(x), 0.01, 30.0)
    error = Filter(taps=taps).process(x, noisy(rng, echo(rng, x, taps)) + impulses).error
    assert late_db(error - impulses) < -37


@pytest.mark.parametrize(("make", "doppler", "limit"), [(simulation.gaussian, 1e-3, -29), (simulation.ofdm, 1e-4, -34)])
def test_fading_is_followed(rng, make, doppler, limit):
    x = make(rng, 60_000)
    assert late_db(Filter(taps=4).process(x, noisy(rng, fading(rng, x, doppler))).error) < limit


@pytest.mark.parametrize("taps", [64, 128, 1024])
def test_a_new_response_is_learnt_within_forty_samples_a_tap(rng, taps):
    x = simulation.gaussian(rng, 140 * taps)
    d = np.where(np.arange(len(x)) < 90 * taps, echo(rng, x, taps), echo(rng, x, taps))
    assert power_db(Filter(taps=taps).process(x, noisy(rng, d)).error[130 * taps :]) < -35


def wanted_signal(rng, kind, count):
    if kind == "voice":
        narrow = signal.lfilter(*signal.butter(4, 0.05), simulation.gaussian(rng, count))
        return unit(narrow * (np.sin(np.arange(count) / 700) > 0))
    return simulation.ofdm(rng, count) if kind == "ofdm" else turning(0.02, count)


@pytest.mark.parametrize("kind", ["ofdm", "voice", "tone"])
@pytest.mark.parametrize(
    ("settings", "limit"),
    [({}, -35), ({"algorithm": "rls-cvkw"}, -35), ({"algorithm": "rgklms", "taps": 8}, -35), ({"taps": 400}, -26)],
    ids=str,
)
def test_a_wanted_signal_is_left_alone(rng, kind, settings, limit):
    x = simulation.ofdm(rng, 120_000)
    wanted = wanted_signal(rng, kind, len(x)) * (np.arange(len(x)) >= 60_000)
    error = Filter(**settings).process(x, noisy(rng, echo(rng, x, 6)) + wanted).error
    assert late_db(error - wanted) < limit


@pytest.mark.parametrize("doppler", [4e-4, 1e-3])
def test_a_weak_target_beside_a_carrier_is_not_taken_for_a_moving_channel(rng, doppler):
    x = 1 + 0.3 * simulation.ofdm(rng, 200_000, oversampling=8)
    target = 0.03 * np.roll(x, 5) * turning(doppler, len(x))
    error = Filter(taps=32).process(x, echo(rng, x, 8) + target + simulation.gaussian(rng, len(x), 0.06)).error
    assert np.vdot(target[100_000:], error[100_000:]).real / np.sum(np.abs(target[100_000:]) ** 2) > 0.9


@pytest.mark.parametrize(("taps", "offset"), [(16, 1e-5), (16, -8e-3), (64, 1e-3), (512, 1e-4)])
def test_a_carrier_offset_is_tracked_and_reported(rng, taps, offset):
    x, h = simulation.gaussian(rng, 80_000), response(rng, taps)
    rotation, adaptive = turning(offset, len(x) + 1), Filter(taps=taps)
    error = adaptive.process(x, noisy(rng, simulation.through(x, h) * rotation[:-1])).error
    assert late_db(error) < -39
    assert adaptive.metrics["carrier_offset"] == pytest.approx(offset, abs=1e-7)
    np.testing.assert_allclose(adaptive.impulse_response, h * rotation[-1], atol=0.003)


@pytest.mark.parametrize("interruption", ["gap", "freeze", "restore", "given step"])
def test_the_carrier_goes_on_through(rng, interruption):
    x = simulation.gaussian(rng, 42_000)
    d, adaptive, start = noisy(rng, echo(rng, x, 4) * turning(1e-5, len(x))), Filter(), 40_007
    adaptive.process(x[:start], d[:start])
    if interruption == "gap":
        adaptive.gap(1500)
        start += 1500
    elif interruption == "restore":
        adaptive = from_learnt(adaptive)
    else:
        adaptive.retune(**{"frozen": True} if interruption == "freeze" else {"step_size": 0.3})
    assert power_db(adaptive.process(x[start:], d[start:]).error[16:]) < -38


def test_a_constant_does_not_turn_with_the_carrier(rng):
    x = simulation.gaussian(rng, 80_000)
    assert late_db(Filter(dc=True).process(x, noisy(rng, echo(rng, x, 4) * turning(1e-4, len(x))) + 0.3).error) < -39


@pytest.mark.parametrize(("taps", "ppm", "limit"), [(32, 20, -37), (32, -40, -37), (512, 30, -32)])
def test_a_clock_offset_is_tracked_and_reported(rng, taps, ppm, limit):
    x, adaptive = simulation.ofdm(rng, 150_000), Filter(taps=taps)
    error = adaptive.process(x, noisy(rng, with_clock(echo(rng, x, taps // 8, lead=14), ppm))).error
    assert late_db(error) < limit
    assert adaptive.metrics["clock_offset_ppm"] == pytest.approx(ppm, rel=0.2)


def test_a_still_system_reports_no_offset_and_real_signals_stay_real(rng):
    x = rng.normal(size=50_000)
    for taps in (16, 300):
        adaptive = Filter(taps=taps)
        output = adaptive.process(x, np.convolve(x, [0] * 8 + [1, 0.5])[: len(x)] + 0.01 * rng.normal(size=len(x)))
        assert (adaptive.metrics["carrier_offset"], adaptive.metrics["clock_offset_ppm"]) == (0, 0)
        assert not output.prediction.imag.any() and adaptive.metrics["diagnosis"] is None


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"taps": 600},
        {"step_size": 0.1},
        {"step_size": 0.1, "dc": True},
        {"algorithm": "rls", "forgetting_factor": 0.999},
        {"algorithm": "rgklms", "taps": 4},
        {"algorithm": "rgklms", "taps": 4, "update": "recursive", "forgetting_factor": 0.999},
    ],
    ids=str,
)
def test_a_pause_harms_nothing(rng, settings):
    x = simulation.gaussian(rng, 61_000) * np.where(np.abs(np.arange(61_000) - 45_000) < 15_000, 1e-3, 1)
    output = Filter(**settings).process(x, noisy(rng, simulation.through(x, response(rng, 4))))
    assert power_db(output.error[60_000:60_500]) < power_db(output.error[29_500:30_000]) + 2
    assert not output.events


@pytest.mark.parametrize("gain", [1, 1000])
def test_a_given_step_goes_on_learning_from_input_that_stays_quiet(rng, gain):
    x, h, adaptive = simulation.gaussian(rng, 10_000), response(rng, 4), Filter(step_size=0.2)
    adaptive.process(x, noisy(rng, simulation.through(x, h)))
    adaptive.process(x / 1000, noisy(rng, simulation.through(x, -h)) * gain / 1000)
    np.testing.assert_allclose(adaptive.impulse_response[:4], -gain * h, atol=0.01 * gain)


def test_noise_before_the_signal_leaves_no_large_weights(rng):
    x = np.r_[
        simulation.gaussian(rng, 5000, 1e-4), signal.lfilter(*signal.butter(8, 0.1), simulation.gaussian(rng, 9000))
    ]
    adaptive = Filter(taps=32)
    adaptive.process(x, noisy(rng, simulation.through(x, response(rng, 4))))
    assert np.abs(adaptive.impulse_response).max() < 2


@pytest.mark.parametrize("settings", [{}, {"step_size": 0.1}, {"taps": 300}], ids=str)
def test_with_dc_a_change_of_level_keeps_the_weights(rng, settings):
    x = simulation.gaussian(rng, 44_000) * np.where(np.arange(44_000) < 40_000, 1, 4)
    output = Filter(dc=True, **settings).process(x, noisy(rng, simulation.through(x, response(rng, 8))) + 0.3)
    assert power_db(output.error[40_000:]) < -36 and not output.events


def test_dc_does_not_change_what_a_step_means(rng):
    x = 100 * simulation.gaussian(rng, 600)
    d = simulation.through(x, response(rng, 4))
    plain, constant = (
        power_db(Filter(algorithm="clms", step_size=5e-7, dc=dc).process(x, d).error[-200:]) for dc in (0, 1)
    )
    assert constant == pytest.approx(plain, abs=1)


@pytest.mark.parametrize("settings", [{}, {"step_size": 0.05}], ids=str)
def test_a_constant_without_dc_is_pointed_out(rng, settings):
    x, adaptive = simulation.gaussian(rng, 5000), Filter(**settings)
    adaptive.process(x, noisy(rng, echo(rng, x, 4)) + 0.1)
    assert "constant of about 0.1" in adaptive.metrics["diagnosis"]


@pytest.mark.parametrize(
    "settings",
    [
        {"taps": 6},
        {"taps": 150},
        {"taps": 6, "step_size": 0.2},
        {"taps": 6, "features": "polynomial", "order": 1, "cross_degree": 2},
    ],
    ids=str,
)
def test_several_inputs(rng, settings):
    x, h = simulation.gaussian(rng, 3 * 40_000).reshape(-1, 3), np.stack([response(rng, 6) for _ in range(3)], axis=1)
    d, adaptive = noisy(rng, sum(simulation.through(x[:, k], h[:, k]) for k in range(3))), Filter(inputs=3, **settings)
    assert late_db(adaptive.process(x, d).error) < -39
    np.testing.assert_allclose(adaptive.impulse_response[:6], h, atol=0.01)


@pytest.mark.parametrize(("inputs", "shape"), [(2, (10,)), (2, (10, 3)), (1, (10, 2)), (3, (3, 10))])
def test_a_wrong_number_of_columns_is_named(inputs, shape):
    with pytest.raises(ValueError, match=rf"inputs={inputs}, but its shape is \({shape[0]},"):
        Filter(inputs=inputs).process(np.ones(shape), np.ones(10))


@pytest.mark.parametrize(
    "settings",
    [
        {"taps": 8},
        {"taps": 40, "dc": True},
        {"taps": 700},
        {"taps": 200, "inputs": 2},
        {"taps": 3, "inputs": 2, "delay": 5},
    ],
    ids=str,
)
@pytest.mark.parametrize("moving", [False, True])
def test_chunks_and_snapshots_change_no_bit_in_any_mode(rng, settings, moving):
    x = simulation.ofdm(rng, 30_000 * settings.get("inputs", 1)).reshape(-1, 30_000).T.squeeze()
    source = np.roll(x.reshape(len(x), -1)[:, 0], settings.get("delay", 0))
    d = fading(rng, source, 3e-4) if moving else with_clock(echo(rng, source, 2, lead=3), 50) * turning(2e-4, len(x))
    d = np.where(rng.random(len(x)) < 0.01, np.nan, noisy(rng, d) + simulation.impulses(rng, len(x), 0.01, 10.0))
    whole, first = Filter(**settings).process(x, d), Filter(**settings)
    assert_same_bits(in_pieces(Filter(**settings), (x, d), rng.integers(0, 400, 150)), whole)
    for start, stop in ((0, 37), (37, 11_111), (11_111, 20_001), (20_001, 30_000)):
        assert first.process(x[start:stop], d[start:stop]).records.tobytes() == whole.records[start:stop].tobytes()
        first = through_json(first)


@pytest.mark.parametrize(("taps", "doppler"), [(16, 0), (6, 3e-4), (1000, 0)])
def test_what_was_learnt_is_enough_to_go_on(rng, taps, doppler):
    x, adaptive = low_pass(rng, 64_000), Filter(taps=taps)
    d = noisy(rng, fading(rng, x, doppler) if doppler else echo(rng, x, taps))
    adaptive.process(x[:60_013], d[:60_013])
    restored, kept = (
        power_db(each.process(x[60_013:], d[60_013:]).error) for each in (from_learnt(adaptive), adaptive)
    )
    assert restored < kept + 0.5


@pytest.mark.parametrize("taps", [16, 300])
def test_a_gap_and_a_change_of_update_keep_the_weights(rng, taps):
    x, adaptive = simulation.gaussian(rng, 40_000), Filter(taps=taps)
    d = noisy(rng, echo(rng, x, taps))
    adaptive.process(x[:30_011], d[:30_011])
    adaptive.gap(989)
    assert power_db(adaptive.process(x[31_000:34_001], d[31_000:34_001]).error[taps:]) < -39
    for step, stretch in ((0.01, slice(34_001, 37_003)), (None, slice(37_003, None))):
        adaptive.retune(step_size=step)
        assert power_db(adaptive.process(x[stretch], d[stretch]).error) < -39


def test_settings_do_what_they_say(rng):
    x = simulation.gaussian(rng, 3000)
    d, retuned = noisy(rng, x), Filter(algorithm="mccc", kernel_width=5)
    assert Filter(retuned.config, algorithm="rls-cvkw").config.update == "recursive"
    live = identify(x, d, taps=2, features="widely_linear").filter(algorithm="rls").config
    assert (live.features, live.width, live.update) == ("widely_linear", "none", "recursive")
    with pytest.raises(ValueError, match="other features than this model's"):
        identify(x, d, taps=2).filter(algorithm="rgklms")
    retuned.process(x, d)
    retuned.retune(kernel_width=None)
    assert 0.005 < retuned.process(x, d).kernel_width[-1] < 0.02


def test_the_recursive_update_stays_exact_least_squares_at_every_length(rng):
    x = low_pass(rng, 3000)
    assert power_db(Filter(algorithm="rls", taps=200).process(x, noisy(rng, echo(rng, x, 200))).error[1500:]) < -39


def test_a_polynomial_of_high_order_learns_a_saturated_amplifier(rng):
    x = simulation.ofdm(rng, 60_000)
    d = unit(x / (1 + np.abs(1.2 * x) ** 4) ** 0.25) + simulation.gaussian(rng, len(x), 0.003)
    error = Filter(features="polynomial", order=8, taps=2, cross_degree=5, cross_lags=3).process(x, d).error
    assert late_db(error) < -35 and np.median(np.abs(error[30_000:])) < 0.005


@pytest.mark.parametrize("settings", [{"taps": 4}, {"taps": 4, "algorithm": "rgklms"}, {"taps": 200}], ids=str)
@pytest.mark.parametrize("doppler", [0, 1e-3])
def test_no_prediction_knows_its_own_reference(rng, settings, doppler):
    x = simulation.gaussian(rng, 6000)
    d = noisy(rng, fading(rng, x, doppler))
    whole = Filter(**settings).process(x, d).prediction
    for cut in (10, 5000, 5055):
        changed = Filter(**settings).process(x, np.where(np.arange(6000) < cut, d, -d)).prediction
        assert np.array_equal(changed[: cut + 1], whole[: cut + 1]) and changed[-1] != whole[-1]
