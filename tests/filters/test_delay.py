"""`delay="auto"`"""

import numpy as np
import pytest

from steadytap import Filter, Output, simulation
from steadytap.analysis.scoring import power_db
from tests.signals import assert_same_bits, echo, from_learnt, in_pieces, noisy, through_json, turning, with_clock


@pytest.fixture
def rng():
    return np.random.default_rng(4)


@pytest.mark.parametrize("late", [3, 1234, 8000, -77, -5000])
@pytest.mark.parametrize("settings", [{}, {"step_size": 0.3}, {"taps": 256}], ids=str)
def test_the_delay_is_found_either_way(rng, late, settings):
    x, adaptive = simulation.gaussian(rng, 60_000), Filter(delay="auto", **settings)
    assert adaptive.metrics["delay"] is None
    output = adaptive.process(x, noisy(rng, np.roll(echo(rng, x, 4), late)))
    (event,), metrics = output.events, adaptive.metrics
    assert (event.type, event.details["delay"], event.details["held"]) == ("delay", metrics["delay"], metrics["held"])
    assert late + 4 - adaptive.config.taps <= metrics["delay"] <= late
    assert power_db(output.error[-5000:]) < -38.5


def test_d_is_held_no_further_than_the_fit_needs_and_no_sample_comes_twice(rng):
    x, adaptive = simulation.gaussian(rng, 20_000), Filter(delay="auto")
    d = noisy(rng, np.roll(simulation.through(x, (1, 0.3)), -77)).astype(np.complex64)
    output = adaptive.process(x, d)
    assert adaptive.metrics["held"] == 77
    given = (output.prediction + output.error)[~np.isnan(output.error)]
    np.testing.assert_allclose(given, d[:-77], atol=1e-4)


@pytest.mark.parametrize("disturbance", ["carrier", "impulses", "wanted"])
def test_it_is_found_through(rng, disturbance):
    x, adaptive = simulation.ofdm(rng, 80_000), Filter(delay="auto")
    d = np.roll(echo(rng, x, 4), 3000) * turning(1e-3 * (disturbance == "carrier"), len(x))
    added = {"impulses": simulation.impulses(rng, len(x), 0.01, 30.0), "wanted": simulation.ofdm(rng, len(x))}
    error = adaptive.process(x, noisy(rng, d) + added.get(disturbance, 0)).error
    assert power_db((error - added.get(disturbance, 0))[-10_000:]) < -28


def test_a_jump_is_followed_whatever_the_chunks_and_across_snapshots(rng):
    x = simulation.ofdm(rng, 90_000)
    d, x = np.delete(noisy(rng, np.roll(echo(rng, x, 4), 100)), 40_000 + np.arange(300)), x[:-300]
    whole = Filter(delay="auto").process(x, d)
    found, moved = whole.events
    assert 40_000 < moved.output_index < 50_000 and abs(found.details["delay"] - moved.details["delay"] - 300) < 9
    assert power_db(whole.error[70_000:]) < -37
    assert_same_bits(in_pieces(Filter(delay="auto"), (x, d), rng.integers(0, 3000, 60)), whole)
    adaptive, outputs = Filter(delay="auto"), []
    for stretch in np.array_split(np.arange(len(x)), 9):
        outputs.append(adaptive.process(x[stretch], d[stretch]))
        before, adaptive = adaptive, through_json(adaptive)
    assert_same_bits(Output.concatenate(outputs), whole)
    assert from_learnt(before).metrics["delay"] == moved.details["delay"]


def test_a_drift_moves_the_delay_and_keeps_the_weights_until_the_limit(rng):
    x = simulation.ofdm(rng, 200_000)
    d = noisy(rng, with_clock(echo(rng, x, 3, lead=30), 150))
    free, limited = Filter(delay="auto"), Filter(delay="auto", max_delay=32)
    output = free.process(x, d)
    assert 60 - 16 < output.events[-1].details["delay"] < 60 and len(output.events) > 5
    assert power_db(output.error[50_000:-64]) < -35
    assert any(event.details["at_limit"] for event in limited.process(x, d).events)
    assert "drifted past max_delay, 32" in limited.metrics["diagnosis"]


def test_unrelated_signals_are_named(rng):
    adaptive = Filter(delay="auto")
    assert not adaptive.process(simulation.ofdm(rng, 100_000), simulation.gaussian(rng, 100_000)).events
    assert "no relation" in adaptive.metrics["diagnosis"] and adaptive.metrics["delay"] is None


@pytest.mark.parametrize("value", [0, np.nan, 1e38])
def test_silence_and_invalid_samples_give_no_delay(value):
    assert not Filter(delay="auto", inputs=2).process(np.full((9000, 2), value), np.full(9000, value)).events


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"delay": "soon"}, "or 'auto', not soon"),
        ({"max_delay": 9}, "needs delay='auto'"),
        ({"delay": "auto", "receiver": {}}, "must be 0"),
    ],
)
def test_settings_that_do_not_fit_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Filter(**settings)
