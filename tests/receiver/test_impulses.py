"""Impulses as a front end delivers them: what the weighting of samples gains, and that it harms nothing else."""

from functools import cache

import numpy as np
import pytest
from scipy.special import expit

from steadytap import Output, simulation
from steadytap.config.choices import BITS_PER_SYMBOL
from tests.receiver.links import receive, receiver_for, symbols
from tests.signals import from_learnt, through_json

WORD, FRAME = f"{0x034776C7272895B0:064b}", 1200
BLANKER_ALONE = {"width": "none"}


@cache
def hit(kind, name="qpsk", snr_db=8, count=24_000, samples_per_symbol=4, echoes=()):
    """The one frame that is sent again and again, and the samples."""
    rng = np.random.default_rng(0)
    frame = np.r_[list(map(int, WORD)), rng.integers(2, size=FRAME - len(WORD))]
    sent = simulation.symbols_of(np.resize(frame, count * BITS_PER_SYMBOL[name]), name)
    x = simulation.link(sent, snr_db=snr_db, echoes=echoes, samples_per_symbol=samples_per_symbol)
    return frame, x + (simulation.impulse_noise(rng, len(x), kind, samples_per_symbol) if kind else 0)


def agreement(frame, x, name="qpsk", samples_per_symbol=4, settings=None):
    """The soft bits of each settled frame, positive where they are right."""
    output = receive(receiver_for(name, samples_per_symbol, settings, soft_bits=True, sync_word=WORD), x, None).output
    words = [event.output_index for event in output.events if event.type == "sync"]
    length = FRAME // BITS_PER_SYMBOL[name]
    return output.soft_bits[words[3] :][: (words[-1] - words[3]) // length * length].reshape(-1, FRAME) * (
        2 * frame - 1
    )


def lost(agreeing):
    """The share of the information that a decoder does not get."""
    return np.logaddexp(0, -agreeing).mean() / np.log(2)


@pytest.mark.parametrize(
    ("kind", "name", "snr_db", "samples_per_symbol", "echoes"),
    [
        ("ringing", "qpsk", 8, 4, ()),
        ("bursts", "qpsk", 8, 4, ()),
        ("bursts", "bpsk", 7, 10.5, ()),
        ("ringing", "8psk", 16, 2.5, ()),
        ("ringing", "pi4-dqpsk", 10, 4, ()),
        ("ringing", "16qam", 22, 4, simulation.ECHOES),
    ],
)
def test_the_soft_bits_know_of_impulses(kind, name, snr_db, samples_per_symbol, echoes):
    signal = hit(kind, name, snr_db, samples_per_symbol=samples_per_symbol, echoes=echoes)
    weighted, blanked = (agreement(*signal, name, samples_per_symbol, given) for given in (None, BLANKER_ALONE))
    assert lost(weighted) < 0.7 * lost(blanked)
    assert 0.7 < expit(-np.abs(weighted)).mean() / np.mean(weighted < 0) < 1.35


def test_frequent_spikes_lower_the_blankers_threshold():
    assert lost(agreement(*hit("stable", snr_db=5))) < 0.235


def test_the_reported_width_decides_what_is_an_impulse():
    receiver, signal = receiver_for(), hit("bursts")
    widths = receiver.process(signal[1]).kernel_width
    assert receiver.metrics["kernel_width"] == pytest.approx(np.median(widths), rel=0.2)
    assert np.median(widths) == pytest.approx(np.median(receiver_for().process(hit(None)[1]).kernel_width), rel=0.15)
    wide = {"algorithm": "mccc", "update": "normalized", "kernel_width": 50.0}
    assert np.median(receiver_for(settings=wide).process(signal[1]).kernel_width) == 50
    assert lost(agreement(*signal, settings=wide)) > 2 * lost(agreement(*signal))


def test_a_clean_signal_is_not_held_back_or_changed():
    x = hit(None, snr_db=15)[1]
    weighted, plain = (receiver_for(settings={"frozen": True} | given).process(x) for given in ({}, BLANKER_ALONE))
    assert np.array_equal(weighted.prediction, plain.prediction)


@pytest.mark.parametrize(("name", "snr_db"), [("bpsk", 14), ("qpsk", 16), ("qpsk", 40), ("16qam", 25)])
def test_the_end_of_a_packet_is_no_impulse(name, snr_db):
    known = symbols(64, name)
    for length in range(480, 512):
        bits = np.random.default_rng(length).integers(2, size=(length, BITS_PER_SYMBOL[name]))
        x = simulation.link(np.pad(np.r_[known, simulation.symbols_of(bits, name)], 300), snr_db=snr_db, echoes=())
        output = receive(receiver_for(name, training=known, soft_bits=True), x, None).output
        start = next(event.output_index for event in output.events if event.type == "preamble") + len(known)
        assert (output.soft_bits[start:][:length] * (2 * bits - 1)).min() > 1


def test_impulses_in_strong_noise_do_not_end_the_lock():
    assert receive(receiver_for(), hit("ringing", snr_db=4, count=60_000)[1], None).events == ["lock"]


@pytest.mark.parametrize("snr_db", [10, 20])
def test_a_long_burst_of_noise_gives_no_sure_bits(snr_db):
    frame, x = hit(None, snr_db=snr_db)
    x = x + np.pad(simulation.gaussian(np.random.default_rng(1), 400, 30), (40_000, len(x) - 40_400))
    agreeing = agreement(frame, x)
    assert np.sum(agreeing < -6) <= np.sum(agreement(frame, hit(None, snr_db=snr_db)[1]) < -6) + 2
    assert lost(agreeing[-10:]) < 1.2 * lost(agreeing[:10]) + 1e-3


def test_a_neighbour_that_comes_and_goes_is_no_impulse():
    frame, x = hit(None, snr_db=14)
    neighbour = simulation.link(symbols(24_000) * (np.arange(24_000) % 300 < 40), carrier_offset=1.4, snr_db=99)
    weighted, blanked = (agreement(frame, x + neighbour / 2, settings=given) for given in (None, BLANKER_ALONE))
    assert lost(weighted) < lost(blanked) + 1e-3


@pytest.mark.parametrize("signal", [{}, {"decisions": True, "lookback": 0}, {"soft_bits": True, "sync_word": WORD}])
def test_chunks_and_snapshots_change_no_bit(signal):
    x = hit("ringing", count=4000)[1]
    cut, pieces = receiver_for(**signal), []
    for number, chunk in enumerate(np.array_split(x, 61)):
        pieces.append(cut.process(chunk))
        cut = through_json(cut) if number % 9 == 8 else cut
    expected, output = receiver_for(**signal).process(x), Output.concatenate(pieces)
    assert (output.records.tobytes(), output.events) == (expected.records.tobytes(), expected.events)


def test_the_learnt_layer_alone_goes_on_weighting():
    x = hit("ringing", "16qam", 22, echoes=simulation.ECHOES)[1]
    receiver = receiver_for("16qam", soft_bits=True)
    receiver.process(x[:40_000])
    restored, original = (
        each.process(x[40_000:42_000]).soft_bits[64:400] for each in (from_learnt(receiver), receiver)
    )
    assert np.sum(np.abs(original) < 1) > 20
    assert np.corrcoef(restored.ravel(), original.ravel())[0, 1] > 0.98


@pytest.mark.parametrize(("kind", "share"), [("spikes", 0.0025), ("bursts", 0.04)])
def test_the_simulation_hits_as_many_samples_as_it_says(kind, share):
    rng = np.random.default_rng(0)
    assert np.mean(simulation.impulse_noise(rng, 400_000, kind) != 0) == pytest.approx(share, rel=0.1)
    assert np.mean(simulation.impulse_noise(rng, 400_000, kind, 8, rate=0.02) != 0) == pytest.approx(0.02, rel=0.15)
    with pytest.raises(ValueError, match="takes no impulse rate"):
        simulation.impulse_noise(rng, 10, "stable", rate=0.1)
