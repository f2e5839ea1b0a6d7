"""Each compiled stage beside a NumPy twin of its equation."""

import numpy as np
import pytest

from steadytap import simulation
from steadytap.receiver.alphabet import alphabet_of
from steadytap.receiver.fitting import Reading
from steadytap.receiver.layout import first_position
from steadytap.receiver.modem.constellations import points_of
from steadytap.receiver.modem.pulses import root_raised_cosine
from tests.receiver.links import receiver_for, symbols
from tests.signals import assert_same_bits, in_pieces


def stages_after(x, **settings):
    receiver = receiver_for(**settings)
    receiver.process(x)
    return receiver._engine.stages


def history_of(stages):
    """The front end's output, and the input time of each of its samples."""
    filled = stages.resampler.filled
    times = (np.arange(filled) + stages.intake.dropped - first_position(stages)) * stages.plan.ratio
    return (stages.history[0] + 1j * stages.history[1])[:filled][times >= 0], times[times >= 0]


@pytest.mark.parametrize("samples_per_symbol", [2, 2.5, 7.3, 40])
def test_the_mixer_and_resampler_keep_the_band_and_stop_the_rest(samples_per_symbol):
    def tones(times, *cycles_per_symbol):
        return sum(np.exp(2j * np.pi * cycles * times / samples_per_symbol) for cycles in cycles_per_symbol)

    time = np.arange(int(200 * samples_per_symbol))
    x = tones(time, 0.3 - 0.6, 0.3 + 0.13, *([0.3 + 1.3] if samples_per_symbol > 4 else []))
    history, times = history_of(stages_after(x, samples_per_symbol=samples_per_symbol, frequency_offset=0.3e5))
    expected = tones(times, -0.6, 0.13)[20:]
    turn = np.vdot(expected, history[20:]) / np.vdot(expected, expected)
    np.testing.assert_allclose(history[20:] / turn, expected, atol=0.015)
    assert abs(turn) == pytest.approx(1, abs=0.005)


def test_the_matched_filter_derotates_and_interpolates():
    stages = stages_after(simulation.link(symbols(600)))
    line, position = stages.history[0] + 1j * stages.history[1], stages.resampler.filled - 600.3
    computed = Reading(stages, position, step=1.004, frequency=0.03, phase=0.2, gain=3.0).samples(200)
    indices = np.arange(len(line))
    derotated = 3 * line * np.exp(-2j * np.pi * (0.2 + 0.03 * (indices - position)))
    offsets = indices - (position + 1.004 * np.arange(200))[:, None]
    np.testing.assert_allclose(
        computed, (root_raised_cosine(offsets / 2, 0.35) * (np.abs(offsets) < 12)) @ derotated / 2, atol=0.02
    )


def test_the_pulse_has_unit_energy_and_no_intersymbol_interference():
    pulse = root_raised_cosine(np.arange(-800, 801) / 8, 0.25)
    np.testing.assert_allclose(np.convolve(pulse, pulse)[1600::8][:20] / 8, np.eye(20)[0], atol=1e-4)


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "256qam", "16apsk"])
def test_the_slicer_finds_the_nearest_point_and_scores_noise_as_zero(constellation):
    received, points = simulation.gaussian(np.random.default_rng(0), 20_000), points_of(constellation)
    choices = np.outer(
        np.resize([1, np.exp(0.25j * np.pi) if constellation == "pi4-dqpsk" else 1], len(received)), points
    )
    decisions, score = alphabet_of(constellation).decide(received)
    np.testing.assert_allclose(np.abs(received - decisions), np.abs(received[:, None] - choices).min(axis=1), atol=1e-5)
    assert abs(score) < 0.015
    assert alphabet_of(constellation).decide(symbols(2000, constellation))[1] > 0.5


def test_the_blanker_takes_out_impulses_and_nothing_else():
    x, hit = symbols(1500), np.arange(100, 1400, 97)
    x[hit] += 20
    stages = stages_after(x, samples_per_symbol=1)
    history, _ = history_of(stages)
    x[hit] = 0
    np.testing.assert_allclose(history, x[: len(history)], atol=0.01)
    assert stages.blanker.blanked == len(hit)


def test_an_oversampled_impulse_is_replaced_from_its_neighbours():
    clean = simulation.link(symbols(600), snr_db=60)
    spoilt = clean + 30 * (np.arange(len(clean)) % 201 == 100)
    expected, mended = (history_of(stages_after(x))[0] for x in (clean, spoilt))
    assert np.abs(mended - expected).max() < 0.25


@pytest.mark.parametrize("samples_per_symbol", [1, 4])
def test_peaky_signals_and_the_edges_of_bursts_pass_the_blanker(samples_per_symbol):
    rng = np.random.default_rng(0)
    bursts = simulation.link(np.tile(np.concatenate([np.zeros(333), symbols(100)]), 50), snr_db=50)
    for x in (simulation.ofdm(rng, 400_000), bursts):
        assert stages_after(x, samples_per_symbol=samples_per_symbol).blanker.blanked == 0


@pytest.mark.parametrize("offset", [0, 0.05j, 3 - 2j])
def test_dc_is_found_where_there_is_one(offset):
    dc = stages_after(simulation.link(symbols(40_000), impulse_rate=0.002) + offset).dc
    assert complex(dc.real, dc.imag) == pytest.approx(offset, abs=0.015)


def test_the_correlator_works_on_changes_of_phase():
    training = symbols(40, "16qam")
    stages = stages_after(simulation.link(symbols(600, seed=1)), training=training)
    changes, known = stages.searched[2:] * stages.searched[:-2].conj(), training[1:] * training[:-1].conj()
    expected = [np.vdot(known, np.exp(1j * np.angle(changes[start::2][:39]))) for start in range(128)] / np.linalg.norm(
        known
    )
    np.testing.assert_allclose(stages.scores[0] + 1j * stages.scores[1], expected, atol=1e-3)


def test_invalid_samples_enter_as_zeros():
    x = simulation.link(symbols(3000))
    spoilt = x.copy()
    x[[5000, 7000]], spoilt[[5000, 7000]] = 0, [np.nan, 1e38]
    receiver = receiver_for()
    assert receiver.process(spoilt).records.tobytes() == receiver_for().process(x).records.tobytes()
    assert receiver.metrics["invalid"] == 2


@pytest.mark.parametrize("step", [0.2, 5.0, 1e20])
def test_a_step_that_is_too_large_sends_diverged_once_however_the_input_is_cut(step):
    x = simulation.link(symbols(3000))
    whole, cut = (receiver_for(settings={"algorithm": "clms", "step_size": step}) for _ in range(2))
    output = whole.process(x)
    assert [event.details for event in output.events if event.type == "diverged"] == [{"step_size": step}]
    assert whole.status.startswith(f"diverged: step_size {step:g}")
    assert_same_bits(in_pieces(cut, (x,), [7] * 400), output)
