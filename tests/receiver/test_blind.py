import numpy as np
import pytest

from steadytap import Output, simulation
from steadytap.analysis.scoring import power_db
from steadytap.config.choices import ALGORITHMS
from tests.receiver.links import SYMBOL_SPACED, blind, receive, receiver_for, symbols

EIGHT_POINTS = ((1, 1), (1, -1), (-1, 1), (-1, -1), (2.73, 0), (-2.73, 0), (0, 2.73), (0, -2.73))


@pytest.mark.parametrize("constellation", ["qpsk", "16qam"])
@pytest.mark.parametrize(("impulse_rate", "least_db"), [(0, 22.8), (1 / 400, 22)])
def test_a_link_with_echoes_offsets_and_impulses(constellation, impulse_rate, least_db):
    receptions = [blind(constellation, 60_000, seed, impulse_rate=impulse_rate) for seed in range(4)]
    scores = [reception.score(15_000) for reception in receptions]
    assert [reception.events for reception in receptions] == [["lock"]] * 4
    assert np.mean([score.mer_db for score in scores]) >= least_db
    assert np.mean([score.symbol_errors for score in scores]) < 0.003


@pytest.mark.parametrize(
    ("constellation", "snr_db"),
    [
        ("bpsk", 25),
        ("pi4-dqpsk", 25),
        ("8psk", 25),
        ("16apsk", 25),
        ("32apsk", 28),
        ("64qam", 32),
        ("256qam", 38),
        (EIGHT_POINTS, 25),
    ],
)
def test_every_constellation_locks_and_is_measured(constellation, snr_db):
    reception = blind(constellation, 24_000, snr_db=snr_db)
    metrics, score = reception.receiver.metrics, reception.score()
    assert reception.events == ["lock"]
    assert score.mer_db > snr_db - 2.2
    assert abs(score.gain) == pytest.approx(1, abs=0.01)
    assert metrics["mer_db"] == pytest.approx(score.mer_db, abs=0.7)
    assert metrics["evm_percent"] == pytest.approx(100 * 10 ** (-metrics["mer_db"] / 20))
    assert metrics["carrier_offset_hz"] == pytest.approx(1000, abs=10)
    assert metrics["clock_offset_ppm"] == pytest.approx(50, abs=10)
    assert metrics["blanked"] == 0
    assert len(reception.output) == pytest.approx(24_000, abs=3)


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_algorithm_follows_an_echo_that_grows_after_lock(algorithm):
    """Acquisition solves for the first equalizer, so only a channel that changes shows whether it adapts."""
    sent = symbols(24_000, "16qam")
    x = simulation.link(sent)
    x = x + 0.3j * np.clip(np.arange(len(x)) / 40_000 - 0.2, 0, 1) * np.roll(x, 12)
    adapting, frozen = (receiver_for("16qam", settings={"algorithm": algorithm}) for _ in range(2))
    frozen.process(x[:8000])
    frozen.retune(frozen=True)
    reception = receive(adapting, x, sent)
    assert reception.events == ["lock"]
    assert reception.score(18_000).mer_db > 20.5
    assert receive(frozen, x[8000:], sent).receiver.metrics["mer_db"] < 15


def test_the_gain_loop_follows_fading_that_the_equalizer_may_not():
    sent, receiver = symbols(20_000, "16qam"), receiver_for("16qam")
    x = simulation.link(sent)
    x[16_000:] *= 1 + 0.25 * np.sin(np.arange(len(x) - 16_000) / 4000)
    receiver.process(x[:16_000])
    receiver.retune(frozen=True)
    output = receiver.process(x[16_000:])
    assert not output.events
    assert power_db(output.error) < -22


def test_the_tuner_follows_doppler_out_of_the_first_passband():
    sent = symbols(400_000)
    x = simulation.link(sent, clock_ppm=0)
    # The carrier ends 0.8 of the symbol rate from where it began.
    reception = receive(receiver_for(), x * np.exp(2j * np.pi * 1e-6 * (np.arange(len(x)) / 4) ** 2), sent)
    assert reception.events == ["lock"]
    assert reception.receiver.metrics["mer_db"] > 21.5
    assert reception.receiver.metrics["carrier_offset_hz"] == pytest.approx(81_000, abs=100)


@pytest.mark.parametrize("offset", [1e-4, 1e-3, -0.01, 0.05])
def test_a_carrier_offset_costs_nothing_and_is_reported(offset):
    reception = blind(count=30_000, **SYMBOL_SPACED | {"carrier_offset": offset})
    assert reception.score().mer_db > blind(count=30_000, **SYMBOL_SPACED).score().mer_db - 0.2 > 21
    assert reception.receiver.metrics["carrier_offset_hz"] == pytest.approx(offset * 1e5, abs=5)


@pytest.mark.parametrize("offset", [-0.4, -0.15, 0.3])
def test_the_search_finds_a_carrier_far_from_where_it_was_said_to_be(offset):
    reception = blind(carrier_offset=offset)
    assert reception.score().mer_db > 22.3
    assert reception.receiver.metrics["carrier_offset_hz"] == pytest.approx(offset * 1e5, abs=20)


@pytest.mark.parametrize("samples_per_symbol", [2, 2.5, 4, 8, 40])
def test_any_timing_phase_and_a_clock_half_a_percent_off(samples_per_symbol):
    link = {"count": 5000, "samples_per_symbol": samples_per_symbol}
    receptions = [blind(timing=phase / 6, clock_ppm=5000 * (-1) ** phase, **link) for phase in range(6)]
    mers = [reception.score(stop=4900).mer_db for reception in receptions]
    assert all(reception.events[0] == "lock" for reception in receptions)
    assert min(mers) > max(max(mers) - 1, 22)


def test_the_taps_stay_bounded_over_a_million_symbols():
    reception = blind(count=1_000_000, samples_per_symbol=2, clock_ppm=-5000, echoes=())
    taps = np.abs(reception.receiver.impulse_response)
    assert reception.events == ["lock"]
    assert taps.max() < 1.5
    assert abs(np.argmax(taps) - 12) <= 1
    assert reception.score(900_000, 910_000).mer_db > 24.5


@pytest.mark.parametrize("degrees", [37, 127])
def test_a_blind_lock_lies_on_the_grid_and_known_symbols_fix_its_rotation(degrees):
    sent = symbols(8000)
    x = simulation.through(sent, simulation.CHANNEL) + simulation.gaussian(np.random.default_rng(0), 8000, 0.05)
    x *= np.exp(1j * np.radians(degrees))
    alone = receive(receiver_for(samples_per_symbol=1), x, sent)
    assert alone.score().gain ** 4 == pytest.approx(1, abs=0.03)
    assert alone.receiver.metrics["phase_ambiguity_degrees"] == 90
    for start in (0, 3000):
        told = receive(receiver_for(samples_per_symbol=1, training=sent[start : start + 32]), x, sent)
        assert told.score(blind=False).mer_db > 21
        assert told.receiver.metrics["phase_ambiguity_degrees"] == 0


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk", "8psk", "16qam"])
@pytest.mark.parametrize("samples_per_symbol", [1, 4])
def test_noise_or_a_bare_carrier_never_locks(constellation, samples_per_symbol):
    rng, time = np.random.default_rng(1), np.arange(60_000)
    tones = [np.exp(2j * np.pi * cycles / samples_per_symbol * time) for cycles in (0, 0.01, 0.25)]
    noisy = [tone + simulation.gaussian(rng, len(time), rms) for tone in tones for rms in (0, 0.05, 0.7)]
    for x in (
        simulation.gaussian(rng, len(time)),
        simulation.alpha_stable(rng, len(time), 1.2, 1),
        0 * time,
        tones[1].real,
        *noisy,
    ):
        output = receive(receiver_for(constellation, samples_per_symbol), x, None).output
        assert not output.events
        assert len(output) == pytest.approx(len(time) / samples_per_symbol, abs=1)


def _noise(count, rms):
    return simulation.gaussian(np.random.default_rng(5), count, rms)


UPSETS = {
    "gain up": (False, lambda x: 10 * x),
    "gain down": (False, lambda x: x / 100),
    "burst of noise": (False, lambda x: np.concatenate([x[:200] + _noise(200, 20), x[200:]])),
    "fading": (False, lambda x: x * (1 + 0.5 * np.sin(np.arange(len(x)) / 4000))),
    "doppler": (False, lambda x: x * np.exp(2j * np.pi * 1e-6 * (np.arange(len(x)) / 4) ** 2)),
    "phase noise": (False, lambda x: x * np.exp(1j * _noise(len(x), 0.007).real.cumsum())),
    "deep fade": (True, lambda x: np.concatenate([_noise(8000, 0.1), x[8000:]])),
    "silence": (True, lambda x: np.concatenate([np.zeros(8000), x[8000:]])),
    "noise as strong": (True, lambda x: np.concatenate([_noise(8001, 1), x[8000:]])),
    "unannounced slip": (True, lambda x: x[1234:]),
}


@pytest.mark.parametrize("constellation", ["qpsk", "16qam"])
@pytest.mark.parametrize("upset", UPSETS)
def test_it_holds_or_acquires_again(constellation, upset):
    loses_lock, spoil = UPSETS[upset]
    sent = symbols(20_000, constellation)
    x = simulation.link(sent)
    reception = receive(receiver_for(constellation), np.concatenate([x[:32_000], spoil(x[32_000:])]), sent)
    assert reception.events == (["lock", "unlock", "lock"] if loses_lock else ["lock"])
    assert reception.score(14_000).mer_db > 21.5
    assert np.abs(reception.output.prediction).max() < 30


def test_a_declared_gap():
    x, receiver = simulation.link(symbols(12_000, "16qam"), clock_ppm=0), receiver_for("16qam")
    before = receiver.process(x[:20_000])
    receiver.gap(1234)
    output = Output.concatenate([before, receiver.process(x[21_234:]), receiver.flush()])
    assert [event.type for event in output.events] == ["lock", "gap", "unlock", "lock"]
    assert (output.events[1].input_index, output.events[1].output_index) == (20_000, pytest.approx(5000, abs=1))
    assert output.events[3].output_index < 5600
    assert len(output) == receiver.outputs == pytest.approx(12_000 - 1234 / 4, abs=2)
    assert power_db(output.error[4000:4990]) < -22 > power_db(output.error[7000:-10])


@pytest.mark.parametrize(("gain", "dc"), [(1e-9, 0), (32768, 3000), (0.01, 0.5 - 0.5j)])
def test_gain_and_dc_do_not_matter(gain, dc):
    sent = symbols(12_000, "16qam")
    assert receive(receiver_for("16qam"), gain * simulation.link(sent) + dc, sent).score().mer_db > 22.5


def test_a_real_signal_on_a_subcarrier():
    sent = symbols(8000, "bpsk")
    x = simulation.link(sent, samples_per_symbol=5, carrier_offset=1.27, echoes=(), snr_db=20).real
    assert receive(receiver_for("bpsk", 5, frequency_offset=125e3), x, sent).score().mer_db > 16.5


def test_16apsk_does_not_stay_on_a_turn_that_fits_only_its_outer_ring():
    sent = symbols(8000, "16apsk")
    x = simulation.link(sent)
    x[12_000:] *= np.exp(1j * np.pi / 6)
    assert receive(receiver_for("16apsk"), x, sent).score().gain ** 4 == pytest.approx(1, abs=0.05)


def test_qam_does_not_stay_locked_on_its_inner_points():
    sent = symbols(12_000, "16qam")
    x = simulation.link(sent)
    for turn in (0.45, -0.45):
        spoilt = np.concatenate([x[:12_000], 0.72 * np.exp(1j * turn) * x[12_000:]])
        assert receive(receiver_for("16qam"), spoilt, sent).score().gain ** 4 == pytest.approx(1, abs=0.05)
