"""A lock is a promise that the symbols are the sent ones. Without one, the diagnosis says what is there."""

import numpy as np
import pytest

from benchmarks.sweep import outcomes_of
from steadytap import Filter, simulation
from tests.receiver.links import blind, receive, receiver_for, symbols


def refusal(x, **stated):
    receiver = Filter(receiver={"sample_rate": 76_800, "symbol_rate": 9600} | stated)
    assert not receiver.process(x).events
    return receiver.metrics["diagnosis"]


def plain_link(sent, **link):
    return simulation.link(sent, **{"samples_per_symbol": 8, "echoes": (), "clock_ppm": 0} | link)


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk", "16qam"])
@pytest.mark.parametrize("factor", [0.5, 0.92, 1.09, 1.125, 1.26])
def test_a_wrong_symbol_rate_is_refused_and_named(constellation, factor):
    x = plain_link(symbols(5000, constellation))
    diagnosis = refusal(x, constellation=constellation, symbol_rate=9600 / factor)
    assert diagnosis.startswith("symbol rate looks like ")
    assert float(diagnosis.split()[-1].replace(",", "")) == pytest.approx(9600, abs=5)


@pytest.mark.parametrize(
    ("sent", "stated"),
    [("16qam", "qpsk"), ("qpsk", "bpsk"), ("8psk", "16qam"), ("64qam", "16qam"), ("pi4-dqpsk", "qpsk")],
)
def test_another_constellation_is_refused_and_named(sent, stated):
    assert refusal(plain_link(symbols(5000, sent), snr_db=27), constellation=stated) == f"looks like {sent}"


def test_offset_qpsk_is_refused_and_named():
    sent = symbols(5000)
    assert "OQPSK" in refusal(plain_link(sent.real + 0j) + plain_link(1j * sent.imag, timing=0.5, snr_db=99))


def test_noise_is_named_and_a_lock_needs_no_advice():
    assert refusal(simulation.gaussian(np.random.default_rng(0), 40_000)) == "no signal"
    assert blind(count=2000).receiver.metrics["diagnosis"] is None


def test_a_slice_of_the_sweep():
    outcomes = outcomes_of(range(60))
    assert not [outcome.link for outcome in outcomes if outcome.lies]
    assert np.mean([outcome.holds for outcome in outcomes if outcome.decodable]) > 0.9


@pytest.mark.parametrize("constellation", ["8psk", "pi4-dqpsk"])
@pytest.mark.parametrize("turn", range(8))
def test_an_echo_that_tilts_the_band_does_not_move_the_carrier(constellation, turn):
    reception = blind(constellation, 4000, turn, echoes=((0.5, 0.8 * np.exp(0.25j * np.pi * turn)),))
    assert reception.events == ["lock"]
    assert reception.score().symbol_errors < 0.01


def test_hard_clipping_does_not_pass_for_a_carrier_at_zero():
    sent = symbols(6000)
    x = np.repeat(sent, 8) * np.exp(2j * np.pi * 0.06 * np.arange(48_000) / 8)
    x += simulation.gaussian(np.random.default_rng(0), len(x), 0.1)
    reception = receive(receiver_for(samples_per_symbol=8), x.real.clip(-0.3, 0.3) + 1j * x.imag.clip(-0.3, 0.3), sent)
    assert not reception.events or reception.score().symbol_errors < 0.1


@pytest.mark.parametrize(("lost", "turn"), [(75, 0), (189, 0), (1002, 0), (0, 0.6), (0, -1.0)])
def test_a_slip_ends_the_lock_and_the_ambiguity_returns(lost, turn):
    sent = symbols(6000)
    x = simulation.link(sent, echoes=(), snr_db=18, clock_ppm=0)
    x = np.r_[x[:12_000], x[12_000 + lost :] * np.exp(1j * turn)]
    reception = receive(receiver_for(training=sent[200:264]), x, sent)
    assert reception.events == ["lock", "preamble", "unlock", "lock"]
    assert reception.edges[1:] == pytest.approx([3000, 3000], abs=40)
    assert reception.receiver.metrics["phase_ambiguity_degrees"] == 90


@pytest.mark.parametrize(("constellation", "snr_db"), [("bpsk", -3), ("qpsk", 1), ("8psk", 7), ("16qam", 10)])
def test_it_locks_where_codes_work(constellation, snr_db):
    reception = blind(constellation, 60_000, echoes=(), snr_db=snr_db, clock_ppm=0)
    assert reception.events == ["lock"]
    assert reception.edges[0] < 35_000
    # The score's gain shrinks the symbols, which adds one to the ratio.
    assert 10 * np.log10(10 ** (reception.score(36_000).mer_db / 10) - 1) > snr_db - 0.3


@pytest.mark.parametrize("hertz_a_second", [-150, 40])
def test_the_doppler_of_a_low_orbit_at_1200_baud(hertz_a_second):
    drift = hertz_a_second / 1200**2
    reception = blind("bpsk", samples_per_symbol=8, snr_db=12, echoes=(), carrier_drift=drift)
    assert reception.edges == [0]
    assert reception.score(10).mer_db > 11.7


@pytest.mark.parametrize(("samples_per_symbol", "ppm"), [(1.5, 50), (140 / 72, 50), (5, -30_000), (4, 30_000)])
def test_few_samples_a_symbol_and_clocks_far_off(samples_per_symbol, ppm):
    reception = blind(count=6000, samples_per_symbol=samples_per_symbol, clock_ppm=ppm)
    assert reception.edges[0] < 2
    assert reception.score(10, 5800).mer_db > 21.5


def test_a_lock_at_a_wrong_rate_ends_although_weak_bpsk_fits_at_any_timing():
    sent, receiver = symbols(40_000, "bpsk"), receiver_for("bpsk")
    x = simulation.link(sent, echoes=(), snr_db=-3)
    receiver.process(x[:60_000])
    snapshot = receiver.snapshot()
    assert receiver.status == "locked"
    snapshot["state"]["learnt"]["receiver"]["clock_offset_ppm"] = -11_000.0
    reception = receive(Filter.restore(snapshot), x[60_000:], sent)
    assert reception.events == ["unlock", "lock"]
    assert reception.edges[0] < receiver.outputs + 5000
    assert reception.receiver.metrics["clock_offset_ppm"] == pytest.approx(50, abs=200)


@pytest.mark.parametrize("sent", ["qpsk", "8psk", "pi4-dqpsk"])
@pytest.mark.parametrize(("echoes", "snr_db"), [(simulation.ECHOES, 25), ((), 12)])
def test_psk_does_not_lock_as_fsk(sent, echoes, snr_db):
    assert refusal(plain_link(symbols(6000, sent), echoes=echoes, snr_db=snr_db), constellation="fsk")


def test_bpsk_on_both_rails_does_not_lock_as_oqpsk():
    x = simulation.link(simulation.random_symbols(np.random.default_rng(1), 8000, "bpsk"), seed=1, echoes=())
    assert refusal(x, constellation="oqpsk", sample_rate=38_400)
