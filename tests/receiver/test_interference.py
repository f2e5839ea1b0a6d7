"""Neighbours, carriers, DC and IQ imbalance, and data that only looks like them."""

import numpy as np
import pytest

from steadytap import simulation
from tests.receiver.links import receive, receiver_for, symbols
from tests.signals import from_learnt


@pytest.mark.parametrize(("rolloff", "spacing", "stronger_db"), [(0.2, 1.2, 0), (0.35, -1.39, 20)])
def test_beside_a_neighbour(rolloff, spacing, stronger_db):
    sent, link = symbols(5000), {"samples_per_symbol": 8, "rolloff": rolloff, "echoes": ()}
    neighbour = simulation.link(symbols(5000, seed=1), carrier_offset=spacing + 0.01, snr_db=99, **link)
    x = simulation.link(sent, **link) + 10 ** (stronger_db / 20) * neighbour
    reception = receive(receiver_for(samples_per_symbol=8, rolloff=rolloff), x, sent)
    assert reception.events == ["lock"]
    assert reception.score(200).symbol_errors == 0


@pytest.mark.parametrize(
    ("level_db", "starts", "stops"), [(6, 0, 16), (-3, 0, 16), (6, 4, 16), (-20, 2, 16), (6, 0, 6)]
)
def test_a_steady_carrier_is_notched_while_it_lasts(level_db, starts, stops):
    sent, time = symbols(16_000), np.arange(64_000) / 4
    tone = 10 ** (level_db / 20) * np.exp(2j * np.pi * 0.23 * time) * (time >= 1000 * starts) * (time < 1000 * stops)
    reception = receive(receiver_for(), simulation.link(sent, echoes=(), snr_db=20) + tone, sent)
    assert reception.score(10_000).mer_db > 19.3
    assert reception.receiver.metrics["notches_hz"] == pytest.approx([23_000] * (stops == 16), abs=5)


@pytest.mark.parametrize("offset", [0, 0.05j, 3 - 2j])
def test_dc_is_notched_where_there_is_one(offset):
    sent = symbols(20_000, "16qam")
    reception = receive(receiver_for("16qam"), simulation.link(sent, impulse_rate=0.002) + offset, sent)
    assert reception.receiver.metrics["notches_hz"] == [0] * bool(offset)
    assert reception.score().mer_db > 22.4


@pytest.mark.parametrize(("constellation", "offset"), [("bpsk", 0), ("qpsk", 0), ("qpsk", 0.02)])
def test_data_that_is_mostly_one_symbol_is_no_carrier_and_no_imbalance(constellation, offset):
    sent = symbols(12_000, constellation)
    sent[np.random.default_rng(0).random(len(sent)) < 0.5] = sent[0]
    reception = receive(receiver_for(constellation), simulation.link(sent, echoes=(), carrier_offset=offset), sent)
    assert reception.events == ["lock"]
    assert reception.score().mer_db > 24.3
    assert (reception.receiver.metrics["notches_hz"], reception.receiver.metrics["iq_image_db"]) == ([], None)


def test_iq_imbalance_is_taken_out_and_reported():
    sent = symbols(16_000, "64qam")
    x = simulation.link(sent, echoes=(), snr_db=30)
    reception = receive(receiver_for("64qam"), x + 0.07j * x.conj(), sent)
    assert reception.score().mer_db > 29
    assert reception.receiver.metrics["iq_image_db"] == pytest.approx(20 * np.log10(0.07), abs=1)
    assert receive(receiver_for("64qam"), x, sent).receiver.metrics["iq_image_db"] is None


def test_a_carrier_is_notched_in_samples_from_before_a_restore():
    sent, receiver = symbols(6000), receiver_for()
    x = simulation.link(sent, echoes=(), snr_db=20) + 2 * np.exp(2j * np.pi * 0.23 / 4 * np.arange(24_000))
    assert len(receiver.process(x[:700])) == 0
    reception = receive(from_learnt(receiver), x[700:], sent)
    assert reception.events == ["lock"]
    assert reception.score(1000).symbol_errors == 0
