"""The whole of each transmission, and what is held back for it."""

import numpy as np
import pytest

from steadytap import Output, simulation
from tests.receiver.links import receive, receiver_for, symbols
from tests.signals import assert_same_bits, from_learnt, in_pieces

FLAGS = np.cumprod([-1, 1, 1, 1, 1, 1, 1, -1] * 100)


def burst(sent, before=500, after=400, **link):
    return simulation.link(np.pad(sent, (before, after)), **{"clock_ppm": 0, "echoes": (), "snr_db": 16} | link)


def is_carried(received, sent):
    """Up to a quarter turn."""
    turn = 1j ** np.round(np.angle(np.vdot(received, sent)) / (np.pi / 2))
    return np.abs(received * turn - sent).max() < 0.7


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk"])
@pytest.mark.parametrize("echoes", [(), simulation.ECHOES])
def test_each_burst_comes_out_whole_between_its_events(constellation, echoes):
    rng, sent = np.random.default_rng(0), [symbols(300, constellation, seed) for seed in range(12)]
    links = [{"carrier_offset": rng.uniform(-0.35, 0.35), "timing": rng.uniform(-0.4, 0.4)} for _ in sent]
    x = [burst(s, 300, 100, seed=seed, echoes=echoes, snr_db=20, **links[seed]) for seed, s in enumerate(sent)]
    reception = receive(receiver_for(constellation), np.concatenate(x), None)
    assert reception.edges == pytest.approx([700 * k + edge for k in range(12) for edge in (300, 600)], abs=3)
    for k, s in enumerate(sent):
        near = [reception.output.prediction[700 * k + 303 + lag :][:294] for lag in (-1, 0, 1)]
        assert any(is_carried(received, s[3:-3]) for received in near)


@pytest.mark.parametrize("lead_in", [FLAGS, np.tile([1, -1], 400), np.ones(800)])
def test_a_packet_after_an_idle_pattern(lead_in):
    sent = symbols(1000, "bpsk")
    reception = receive(receiver_for("bpsk"), burst(np.r_[lead_in, sent], carrier_offset=0.025), sent)
    assert reception.edges == pytest.approx([500, 2300], abs=3)
    assert is_carried(reception.output.prediction[1300:2300], sent)
    assert reception.receiver.metrics["notches_hz"] == []


@pytest.mark.parametrize("seed", range(4))
def test_long_flags_in_noise_do_not_train_the_equalizer(seed):
    sent = symbols(1000, "bpsk", seed)
    x = burst(np.r_[FLAGS, FLAGS, FLAGS, sent], seed=seed, snr_db=10, echoes=((1.0, 0.15),))
    reception = receive(receiver_for("bpsk"), x, sent)
    assert reception.events == ["lock", "unlock"]
    assert reception.score(0, 300).symbol_errors == 0


@pytest.mark.parametrize("lookback", [0, 300, 1024])
def test_it_holds_back_no_more_than_lookback_and_catches_up_after_lock(lookback):
    x, receiver = burst(symbols(3000), 3000, 0), receiver_for(lookback=lookback)
    lags = []
    for piece in np.split(x, 60):
        given, output = receiver.outputs, receiver.process(piece)
        assert all(event.output_index >= given for event in output.events)
        lags.append(receiver.samples // 4 - receiver.outputs)
    assert lookback < lags[25] and max(lags) < lookback + 170
    assert max(lags[35:]) < 120


def test_a_flush_demodulates_a_burst_that_is_too_young_to_have_been_tried():
    sent = symbols(110)
    reception = receive(receiver_for(), burst(sent, after=5, snr_db=25), sent)
    assert reception.edges[0] == 500
    assert is_carried(reception.output.prediction[500:610], sent)


def test_events_stay_in_order_and_ahead_of_the_output_through_any_flush():
    x, receiver = (
        np.concatenate([burst(symbols(400, seed=seed), 200, 50, seed=seed) for seed in range(4)]),
        receiver_for(),
    )
    kinds = []
    for piece in np.array_split(x, 23):
        for call in (lambda piece=piece: receiver.process(piece), receiver.flush):
            given, output = receiver.outputs, call()
            assert all(given <= event.output_index <= receiver.outputs for event in output.events)
            kinds += [event.type for event in output.events]
    assert kinds == ["lock", "unlock"] * (len(kinds) // 2) and len(kinds) >= 8
    assert receiver.outputs == pytest.approx(len(x) / 4, abs=3)


def test_held_symbols_survive_chunking_and_another_release():
    sent = symbols(300)
    x, receiver = burst(sent), receiver_for()
    assert_same_bits(in_pieces(receiver_for(), (x,), [13] * 400), receiver_for().process(x))
    first = receiver.process(x[:2400])
    restored = from_learnt(receiver)
    output = Output.concatenate([first, restored.process(x[2400:]), restored.flush()])
    assert [event.output_index for event in output.events] == pytest.approx([500, 800], abs=2)
    assert is_carried(output.prediction[500:800], sent)
