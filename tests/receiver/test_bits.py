"""Soft bits, differential decoding and sync words, through the whole receiver."""

import json
from contextlib import suppress

import numpy as np
import pytest
from scipy.special import expit

from steadytap import Filter, Output, SnapshotError, simulation
from steadytap.config.choices import BITS_PER_SYMBOL
from tests.filters.test_edited_snapshots import WRONG_TYPES, edited, edits_of
from tests.receiver.links import receive, receiver_for
from tests.signals import from_learnt, through_json

WORD = f"{0x1ACFFC1D:032b}"
FRAME = 1201  # bits, so that the word starts anywhere within a symbol


def framed(name, frames=12, seed=0, differential=False, **link):
    size = BITS_PER_SYMBOL[name]
    bits = np.random.default_rng(seed).integers(2, size=(frames * size, FRAME))
    bits[:, -len(WORD) - 500 : -500] = list(map(int, WORD))
    sent = simulation.symbols_of(bits.ravel(), name, differential)
    return bits.ravel(), simulation.link(sent, seed=seed, **{"echoes": (), "snr_db": 32} | link)


def word_starts(output):
    size = output.soft_bits.shape[1]
    return [event.output_index * size + event.details["bit"] for event in output.events if event.type == "sync"]


def after_first_word(output, bits):
    """The soft bits from the first word on, and the bits that were sent there."""
    start, first = word_starts(output)[0], FRAME - len(WORD) - 500
    sent = bits[first + round((start - first) / FRAME) * FRAME : -200]
    return output.soft_bits.ravel()[start:][: len(sent)], sent


@pytest.mark.parametrize(
    ("name", "differential"),
    [(name, False) for name in ("bpsk", "qpsk", "pi4-dqpsk", "8psk", "16qam", "64qam", "16apsk", "32apsk")]
    + [(name, True) for name in ("bpsk", "qpsk", "pi4-dqpsk", "8psk")],
)
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_word_gives_the_very_bits(name, differential, mirrored):
    bits, x = framed(name, 4, seed=mirrored + 1, differential=differential)
    receiver = receiver_for(name, soft_bits=True, decisions=True, differential=differential, sync_word=WORD)
    output = receive(receiver, x.conj() if mirrored else x, None).output
    soft, sent = after_first_word(output, bits)
    assert np.array_equal(soft > 0, sent)
    assert set(np.diff(word_starts(output))) == {FRAME}
    assert (receiver.metrics["phase_ambiguity_degrees"] == 0) != differential
    if name != "pi4-dqpsk":
        settled = slice(word_starts(output)[0], -50)
        labelled = simulation.symbols_of(1 * (output.soft_bits[settled] > 0), name)
        np.testing.assert_allclose(output.decision[settled], labelled, atol=1e-4)


@pytest.mark.parametrize(("name", "snr_db"), [("bpsk", 0), ("qpsk", 5), ("8psk", 11), ("16qam", 14), ("32apsk", 19)])
def test_the_ratios_predict_the_errors(name, snr_db):
    bits, x = framed(name, 25, snr_db=snr_db)
    soft, sent = after_first_word(receive(receiver_for(name, soft_bits=True, sync_word=WORD), x, None).output, bits)
    assert expit(-np.abs(soft)).mean() == pytest.approx(np.mean((soft > 0) != sent), rel=0.15)


def test_soft_bits_are_zero_exactly_where_there_is_no_lock():
    noise = simulation.gaussian(np.random.default_rng(1), 9000, 0.05)
    reception = receive(receiver_for(soft_bits=True), np.r_[noise, framed("qpsk", 2)[1], noise], None)
    start, end = reception.edges
    assert np.array_equal(np.flatnonzero(reception.output.soft_bits.any(axis=1)), np.arange(start, end))


def test_the_next_word_resolves_a_step_of_the_phase_that_the_lock_cannot_see():
    bits, x = framed("qpsk", 5)
    x[12_000:] *= 1j
    soft, sent = after_first_word(receive(receiver_for(soft_bits=True, sync_word=WORD), x, None).output, bits)
    assert np.array_equal(soft[FRAME * 5 :] > 0, sent[FRAME * 5 :])


@pytest.mark.parametrize("differential", [False, True])
def test_chunks_and_snapshots_change_no_bit(differential):
    x = framed("qpsk", 3, differential=differential, snr_db=15)[1].conj()
    whole, cut, aged = (receiver_for(soft_bits=True, sync_word=WORD, differential=differential) for _ in range(3))
    expected, pieces, aged_pieces = whole.process(x), [], []
    for number, chunk in enumerate(np.array_split(x, 37)):
        pieces.append(cut.process(chunk))
        aged_pieces.append(aged.process(chunk))
        if number % 6 == 5:
            cut, aged = through_json(cut), from_learnt(aged)
    output, aged_output = Output.concatenate(pieces), Output.concatenate(aged_pieces)
    assert (output.records.tobytes(), output.events) == (expected.records.tobytes(), expected.events)
    assert word_starts(aged_output) == word_starts(expected)
    assert np.array_equal(np.sign(aged_output.soft_bits[:3400]), np.sign(expected.soft_bits[:3400]))


@pytest.mark.parametrize("symbols_in", [-3, 4, 14, 20])
def test_a_flush_near_a_word_reports_it_once(symbols_in):
    x = framed("qpsk", 3)[1]
    expected = word_starts(receive(receiver_for(soft_bits=True, sync_word=WORD), x, None).output)
    receiver, cut = receiver_for(soft_bits=True, sync_word=WORD), 4 * (expected[2] // 2 + symbols_in)
    pieces = [receiver.process(x[:cut]), receiver.flush(), receiver.process(x[cut:]), receiver.flush()]
    assert word_starts(Output.concatenate(pieces)) == expected


def test_your_own_points_carry_their_places_in_the_list():
    points = np.exp(1j * np.pi * np.array([1, 7, 15, 9, 3, 5, 13, 11]) / 8)
    bits = framed("8psk", 3)[0]
    x = simulation.link(points[bits.reshape(-1, 3) @ [4, 2, 1]], echoes=())
    soft, sent = after_first_word(receive(receiver_for(points, soft_bits=True, sync_word=WORD), x, None).output, bits)
    assert np.array_equal(soft > 0, sent)


@pytest.mark.parametrize("samples_per_symbol", [1, 4])
def test_with_training_the_word_only_marks_the_frames(samples_per_symbol):
    bits, x = framed("qpsk", 2, samples_per_symbol=samples_per_symbol)
    known = simulation.symbols_of(bits[:128], "qpsk")
    receiver = receiver_for("qpsk", samples_per_symbol, training=known, soft_bits=True, sync_word=WORD)
    output = receive(receiver, x.conj(), None).output
    assert np.array_equal(output.soft_bits.ravel()[:4000] > 0, bits[:4000])
    assert word_starts(output) == list(range(FRAME - 532, len(bits), FRAME))


def test_a_gap_ends_what_the_word_has_shown():
    bits, x = framed("qpsk", 4)
    receiver = receiver_for(soft_bits=True, sync_word=WORD)
    receiver.process(x)
    receiver.gap(1000)
    receiver.flush()
    assert receiver.metrics["phase_ambiguity_degrees"] == 90
    first, output = 2 * receiver.outputs, receive(receiver, 1j * x, None).output
    start = word_starts(output)[0] - first
    assert np.array_equal(output.soft_bits.ravel()[start:][:5000] > 0, bits[FRAME - 532 :][:5000])


def test_an_edited_snapshot_is_refused_or_gives_finite_bits():
    x = framed("qpsk", 2, differential=True, snr_db=12)[1]
    x += simulation.impulse_noise(rng := np.random.default_rng(0), len(x), "ringing")
    receiver = receiver_for(soft_bits=True, differential=True, sync_word=WORD)
    receiver.process(x[:6000])
    text, went_on = json.dumps(receiver.snapshot()), 0
    for section in ("decoding", "sample_weights"):
        for name, value in json.loads(text)["state"]["learnt"]["receiver"][section].items():
            for edit in edits_of(value, rng)[len(WRONG_TYPES) - 1 :: 3]:
                with suppress(SnapshotError):
                    restored = Filter.restore(edited(text, ("state", "learnt", "receiver", section, name), edit))
                    assert np.isfinite(restored.process(x[6000:]).records.view(np.float32)).all()
                    went_on += 1
    assert went_on > 30


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"constellation": "16qam", "differential": True}, "differential needs .* not 16qam"),
        ({"sync_word": "1ACFFC1D"}, "sync_word must be .* each 0 or 1"),
        ({"sync_word": "0110"}, "sync_word must be 8 to 256"),
        ({"constellation": [1, 1j, -1 - 1j], "soft_bits": True}, "soft_bits needs .* has 3"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused_by_name(settings, cause):
    with pytest.raises(ValueError, match=cause):
        Filter(receiver=settings)
