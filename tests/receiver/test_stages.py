"""Each compiled stage beside a NumPy twin of its equation."""

import numpy as np
import pytest

from steadytap import simulation
from steadytap.receiver.acquisition.clock import find_clock, measure_noise
from steadytap.receiver.acquisition.reading import Reading
from steadytap.receiver.baseband import joined
from steadytap.receiver.control.audit import centre_passband
from steadytap.receiver.demodulators.tracker import GAINS
from steadytap.receiver.modem.alphabet import alphabet_of
from steadytap.receiver.modem.constellations import points_of
from steadytap.receiver.modem.pulses import root_raised_cosine
from tests.receiver.links import receiver_for, symbols
from tests.signals import assert_same_bits, in_pieces


def lock_after(x, passband=0.0, **settings):
    receiver = receiver_for(**settings)
    centre_passband(receiver._engine.stages, passband)
    receiver.process(x)
    return receiver._engine.lock


def stages_after(x, **settings):
    return lock_after(x, **settings).stages


def history_of(stages):
    """The front end's output, and the input time of each of its samples."""
    span, front = stages.baseband.span, stages.front
    times = front.intake.origin + (span.first + np.arange(span.filled)) * front.resampler.rates.ratio
    return joined(stages.baseband.samples)[: span.filled][times >= 0], times[times >= 0]


@pytest.mark.parametrize("passband", [0, -0.15])
@pytest.mark.parametrize("samples_per_symbol", [1.6, 2, 2.5, 7.3, 40])
def test_the_resampler_keeps_the_band_and_stops_the_rest_wherever_it_is_tuned(samples_per_symbol, passband):
    def tones(times, *cycles_per_symbol):
        return sum(np.exp(2j * np.pi * cycles * times / samples_per_symbol) for cycles in cycles_per_symbol)

    time = np.arange(int(150 * samples_per_symbol))
    x = tones(time, 0.3 - 0.6, 0.3 + 0.13, *([0.3 + 1.3] if samples_per_symbol > 4 else []))
    stages = stages_after(x, passband=passband, samples_per_symbol=samples_per_symbol, frequency_offset=0.3e5)
    history, times = history_of(stages)
    expected = tones(times, -0.6, 0.13)[30:]
    turn = np.vdot(expected, history[30:]) / np.vdot(expected, expected)
    np.testing.assert_allclose(history[30:] / turn, expected, atol=0.015)
    assert abs(turn) == pytest.approx(1, abs=0.005)


def test_the_matched_filter_derotates_and_interpolates():
    lock = lock_after(simulation.link(symbols(600)))
    baseband = lock.stages.baseband
    line, position = joined(baseband.samples), baseband.span.filled - 600.3
    computed = Reading(lock.signal, baseband.span.first + position, 1.004, 0.03, phase=0.2, gain=3.0).samples(200)
    indices = np.arange(len(line))
    derotated = 3 * line * np.exp(-2j * np.pi * (0.2 + 0.03 * (indices - position)))
    offsets = indices - (position + 1.004 * np.arange(200))[:, None]
    np.testing.assert_allclose(
        computed, (root_raised_cosine(offsets / 2, 0.35) * (np.abs(offsets) < 12)) @ derotated / 2, atol=0.02
    )


@pytest.mark.parametrize(("ppm", "offset", "timing"), [(0, 0, 0.3), (25_000, -0.3, 0.1), (-3000, 0.2, 0.8)])
def test_the_edges_of_the_band_give_the_clock_the_centre_and_the_noise(ppm, offset, timing):
    link = {"echoes": (), "snr_db": 10, "clock_ppm": ppm, "carrier_offset": offset, "timing": timing}
    lock = lock_after(simulation.link(symbols(3000, "16qam"), **link), constellation="bpsk")
    reading = find_clock(lock.signal, 500, 2048, 0).reading
    assert 1e6 * (1 / reading.step - 1) == pytest.approx(ppm, abs=30)
    assert reading.carrier == pytest.approx(offset, abs=0.035)
    assert (lock.input_index(reading.position) / 4 * (1 + ppm / 1e6) - timing + 0.5) % 1 == pytest.approx(0.5, abs=0.04)
    assert measure_noise(reading, 2048)[0] == pytest.approx(0.1, rel=0.15)


def test_the_carrier_loop_narrows_on_a_steady_carrier_and_widens_in_phase_noise():
    x = simulation.link(symbols(20_000))
    shaky = x * np.exp(1j * simulation.gaussian(np.random.default_rng(0), len(x), 0.01).real.cumsum())
    steady, wide = (GAINS[stages_after(signal).demodulator.carrier[9].argmin()] for signal in (x, shaky))
    assert steady < 0.03 and wide > 0.3


def test_the_pulse_has_unit_energy_and_no_intersymbol_interference():
    pulse = root_raised_cosine(np.arange(-800, 801) / 8, 0.25)
    np.testing.assert_allclose(np.convolve(pulse, pulse)[1600::8][:20] / 8, np.eye(20)[0], atol=1e-4)


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "256qam", "16apsk"])
@pytest.mark.parametrize("noise", [0.1, 0.6])
def test_the_demapper_gives_the_mean_of_the_points_and_no_evidence_from_noise(constellation, noise):
    rng, alphabet, points = np.random.default_rng(0), alphabet_of(constellation), points_of(constellation)
    received = (symbols(8000, constellation) + simulation.gaussian(rng, 8000, noise**0.5)).astype(np.complex64)
    choices = np.outer(np.resize([1, np.exp(0.25j * np.pi) if constellation == "pi4-dqpsk" else 1], 8000), points)
    weights = np.exp(-(np.abs(received[:, None] - choices) ** 2) / noise)
    decisions, _, _ = alphabet.weigh(received, noise)
    np.testing.assert_allclose(decisions, (weights * choices).sum(axis=1) / weights.sum(axis=1), atol=2e-3)
    assert alphabet.weigh(simulation.gaussian(rng, 8000).astype(np.complex64), alphabet.open_noise)[2][0] < 0
    assert alphabet.weigh(symbols(2000, constellation).astype(np.complex64), alphabet.open_noise)[2][0] > 200


def test_the_blanker_takes_out_impulses_and_nothing_else():
    x, hit = symbols(1500), np.arange(100, 1400, 97)
    x[hit] += 20
    stages = stages_after(x, samples_per_symbol=1)
    history, _ = history_of(stages)
    x[hit] = 0
    np.testing.assert_allclose(history, x[: len(history)], atol=0.15)
    assert stages.front.blanker.blanked == len(hit)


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
        assert stages_after(x, samples_per_symbol=samples_per_symbol).front.blanker.blanked == 0


def test_the_correlator_works_on_changes_of_phase():
    training = symbols(40, "16qam")
    correlator = stages_after(simulation.link(symbols(600, seed=1)), training=training).correlator
    changes, known = correlator.searched[2:] * correlator.searched[:-2].conj(), training[1:] * training[:-1].conj()
    for row, template in ((0, known), (2, known.conj())):
        expected = [np.vdot(template, np.exp(1j * np.angle(changes[start::2][:39]))) for start in range(128)]
        np.testing.assert_allclose(
            joined(correlator.scores[row : row + 2]), expected / np.linalg.norm(known), atol=1e-3
        )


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
