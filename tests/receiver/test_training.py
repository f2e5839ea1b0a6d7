import numpy as np
import pytest

from steadytap import Output, simulation
from steadytap.analysis.scoring import power_db
from tests.receiver.links import receive, receiver_for, symbols
from tests.signals import assert_same_bits, in_pieces, through_json

CHANNEL = np.array([0.15 + 0.1j, 1, 0.35 - 0.25j, -0.1 + 0.15j])
CHANNEL /= np.linalg.norm(CHANNEL)


def trained(spoil, constellation="16qam", count=40_000, known=2000, seed=0, settings=None, **signal):
    sent, rng = symbols(count, constellation, seed), np.random.default_rng(seed)
    return receive(receiver_for(constellation, 1, settings, training=sent[:known], **signal), spoil(sent, rng), sent)


def test_impulses_at_one_sample_a_symbol():
    def spoil(sent, rng):
        noise = simulation.gaussian(rng, len(sent), 10 ** (-25 / 20)) + simulation.impulses(rng, len(sent), 0.01, 10)
        return simulation.through(sent, CHANNEL) + noise

    scores = [trained(spoil, count=60_000, seed=seed).score(15_000, blind=False) for seed in range(20)]
    assert np.mean([score.symbol_errors for score in scores]) <= 0.031


def test_rgklms_undoes_a_saturating_front_end():
    def spoil(sent, rng):
        compressed = simulation.saturate(simulation.through(sent, CHANNEL))
        return compressed + simulation.gaussian(rng, len(sent), compressed.std() * 10 ** (-30 / 20))

    kernel = trained(spoil, settings={"algorithm": "rgklms", "update": "recursive", "order": 3})
    linear = trained(spoil, settings={"width": "none"})
    assert kernel.score(blind=False).mer_db > linear.score(blind=False).mer_db + 3


@pytest.mark.parametrize("frozen", [False, True])
def test_decision_feedback_beats_the_linear_equalizer_on_a_notch(frozen):
    sent = symbols(20_000)
    x = simulation.through(sent, (0.407, 0.815, 0.407)) + simulation.gaussian(np.random.default_rng(0), len(sent), 0.1)
    errors = []
    for feedback in (False, True):
        # Without a width there is no second demodulation, which would take out much of the interference too.
        receiver = receiver_for("qpsk", 1, {"width": "none"}, training=sent[:1000], decision_feedback=feedback)
        first = receiver.process(x[:1500])
        receiver.retune(frozen=frozen)
        output = Output.concatenate([first, receiver.process(x[1500:])])
        errors.append(power_db(output.prediction[2001:19_001] - sent[2000:19_000]))
    assert errors[1] < min(errors[0] - 5, -13)


def test_a_frozen_equalizer_keeps_its_taps_and_still_acquires():
    sent, receiver = symbols(8000, "16qam"), receiver_for("16qam")
    receiver.process(simulation.link(sent))
    receiver.retune(frozen=True)
    taps = receiver.weights
    receiver.gap(1)
    receiver.flush()
    assert receive(receiver, 7 * simulation.link(sent, seed=1, timing=0.4), sent).score().mer_db > 22
    assert np.array_equal(receiver.weights, taps)


@pytest.mark.parametrize(
    ("constellation", "scale"), [("qpsk", 1), ("qpsk", np.sqrt(2)), ("16qam", 1), ("16qam", np.sqrt(2))]
)
def test_training_at_any_scale_gives_symbols_of_unit_power(constellation, scale):
    sent = np.concatenate([symbols(200, seed=1), symbols(3000, constellation)])
    reception = receive(receiver_for(constellation, training=scale * sent[:200]), simulation.link(sent), sent)
    assert reception.score(200).gain == pytest.approx(1, abs=0.01)


def test_training_on_the_constellation_is_used_as_given():
    sent = np.concatenate([symbols(100, seed=1) * 3 / np.sqrt(5), symbols(3000, "16qam")])
    reception = receive(receiver_for("16qam", training=sent[:100]), simulation.link(sent), sent)
    assert reception.score(100).gain == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("gain", [0.01, 100])
@pytest.mark.parametrize("samples_per_symbol", [1, 4])
def test_a_preamble_across_two_messages_is_found_once_at_its_index(gain, samples_per_symbol):
    preamble = symbols(63, seed=1)
    sent = np.concatenate([np.zeros(500), preamble, symbols(1000)])
    x = gain * simulation.link(sent, samples_per_symbol=samples_per_symbol, echoes=())
    receiver = receiver_for(samples_per_symbol=samples_per_symbol, training=preamble)
    output = in_pieces(receiver, (x,), [530 * samples_per_symbol])
    (found,) = (event for event in output.events if event.type == "preamble")
    assert (found.input_index, found.output_index) == (pytest.approx(500 * samples_per_symbol, abs=1), 500)
    assert power_db(output.prediction[563:1000] - sent[563:1000]) < -22


def packets(constellation, preamble, count, gap):
    """Bursts from different transmitters: each has its own gain, timing and carrier."""
    rng, bursts, payloads = np.random.default_rng(3), [], []
    for seed in range(count):
        payloads.append(symbols(201, constellation, seed + 10)[len(preamble) % 2 :][:200])
        sent = np.concatenate([np.zeros(rng.integers(*gap)), preamble, payloads[-1], np.zeros(8)])
        link = {"timing": rng.random(), "carrier_offset": rng.uniform(-0.05, 0.05)}
        bursts.append(10 ** rng.uniform(-1, 1) * simulation.link(sent, seed=seed, **link))
    return np.concatenate(bursts), payloads


@pytest.mark.parametrize(("constellation", "length"), [("bpsk", 32), ("qpsk", 32), ("pi4-dqpsk", 63), ("16qam", 63)])
@pytest.mark.parametrize("gap", [(10, 30), (300, 900)])
def test_short_packets_decode_from_their_first_symbol(constellation, length, gap):
    preamble = symbols(length, constellation, seed=1)
    x, payloads = packets(constellation, preamble, 25, gap)
    output = receive(receiver_for(constellation, training=preamble, decisions=True), x, None).output
    starts = [event.output_index + length for event in output.events if event.type == "preamble"]
    assert len(starts) == 25
    wrong = [
        np.abs(output.decision[start : start + 200] - payload) > 1e-3
        for start, payload in zip(starts, payloads, strict=True)
    ]
    assert np.mean(wrong) < 0.002


def test_a_preamble_in_every_frame_of_a_steady_link_costs_nothing():
    preamble = symbols(32, seed=1)
    sent = np.concatenate([part for seed in range(60) for part in (preamble, symbols(300, "16qam", seed))])
    reception = receive(receiver_for("16qam", training=preamble), simulation.link(sent), sent)
    assert reception.events == ["preamble", "lock", *["preamble"] * 59]
    assert reception.score(blind=False).mer_db > 22.8


@pytest.mark.parametrize("constellation", ["bpsk", "qpsk"])
def test_random_data_is_not_taken_for_a_preamble(constellation):
    sent = symbols(200_000, constellation)
    receiver = receiver_for(constellation, 1, training=symbols(32, constellation, seed=1))
    assert receive(receiver, simulation.link(sent, samples_per_symbol=1), sent).events == ["lock"]


@pytest.mark.parametrize("signal", [{}, {"decision_feedback": True, "decisions": True}])
def test_chunks_and_snapshots_change_no_bit(signal):
    preamble = symbols(63, seed=1)
    x = np.concatenate([simulation.link(symbols(1500), impulse_rate=0.002), packets("qpsk", preamble, 4, (10, 600))[0]])
    whole = receiver_for(training=preamble, **signal).process(x)
    sizes = [0, 1, 7, 1023, *np.random.default_rng(0).integers(0, 400, 100)]
    assert_same_bits(in_pieces(receiver_for(training=preamble, **signal), (x,), sizes), whole)
    receiver, pieces = receiver_for(training=preamble, **signal), []
    for piece in np.array_split(x, 37):
        receiver = through_json(receiver)
        pieces.append(receiver.process(piece))
    assert_same_bits(Output.concatenate(pieces), whole)


def test_a_flush_gives_each_symbol_once_and_does_not_disturb_the_stream():
    x, receiver = simulation.link(symbols(4000), clock_ppm=0), receiver_for()
    whole = receiver_for().process(x)
    first = Output.concatenate([receiver.process(x[:8000]), receiver.flush(), receiver.flush()])
    assert len(first) == receiver.outputs == pytest.approx(2000, abs=1)
    assert through_json(receiver).process(x[8000:]).records.tobytes() == whole.records[len(first) :].tobytes()


@pytest.mark.parametrize("starts", [0, 1000])
def test_an_inverted_spectrum_is_put_right(starts):
    sent = symbols(3000)
    reception = receive(receiver_for(training=sent[starts:][:64]), 1j * simulation.link(sent).conj(), sent)
    assert reception.score(1100, blind=False).mer_db > 22


@pytest.mark.parametrize("starts", [0, 1000])
def test_training_on_a_turned_constellation_gives_the_symbols_on_that_one(starts):
    sent = symbols(3000, "8psk") * np.exp(1j * np.pi / 8)
    reception = receive(receiver_for("8psk", training=sent[starts:][:64]), simulation.link(sent), sent)
    assert reception.score(1100, blind=False).mer_db > 22
    assert reception.receiver.metrics["phase_ambiguity_degrees"] == 0


@pytest.mark.parametrize("repeated", [np.tile([1 + 1j, -1 - 1j], 16), np.tile(symbols(13, seed=2) * np.sqrt(2), 4)])
def test_a_periodic_header_is_found_once_and_not_again_in_data_that_repeats_it(repeated):
    header = np.r_[repeated / np.sqrt(2), symbols(8, seed=3)]
    data = np.r_[symbols(100), repeated / np.sqrt(2), symbols(100, seed=4)]
    x = simulation.link(np.pad(np.r_[header, data], 300), echoes=(), snr_db=20, timing=0.3)
    output = receive(receiver_for(training=header, decisions=True), x, None).output
    assert [event.output_index for event in output.events if event.type == "preamble"] == [300]
    np.testing.assert_allclose(output.decision[300 + len(header) :][: len(data)], data, atol=1e-3)


@pytest.mark.parametrize("before", [np.zeros(500), symbols(500, seed=2)])
@pytest.mark.parametrize("cut", [505, 530, 560, 600])
def test_a_flush_within_the_sequence_loses_no_event(before, cut):
    sent = np.r_[before, symbols(1000)]
    x, receiver = simulation.link(sent, clock_ppm=0), receiver_for(training=sent[500:564])
    output = Output.concatenate([receiver.process(x[: 4 * cut]), receiver.flush(), receiver.process(x[4 * cut :])])
    (found,) = (event for event in output.events if event.type == "preamble")
    assert found.output_index + found.details["symbols"] == 564
    assert power_db(output.prediction[620:1000] - sent[620:1000]) < -20
