"""OQPSK, GMSK, FSK and NRZ keep the promises of the linear receiver."""

import copy
from math import erfc

import numpy as np
import pytest
from scipy import signal

from steadytap import Filter, Output, simulation
from steadytap.state.errors import SnapshotError
from tests.receiver.links import receive, receiver_for, symbols

NAMES = ["oqpsk", "gmsk", "fsk", "nrz"]
# An Es/N0 at which no bit of a few thousand is wrong.
CLEAN = {"oqpsk": 17, "gmsk": 14, "fsk": 16, "nrz": 14}
RATE = 8


def link(name, sent, seed=0, **options):
    plain = {"samples_per_symbol": RATE, "snr_db": CLEAN.get(name, 20), "echoes": (), "timing": seed * 0.37 % 1}
    return simulation.modulated_link(sent, name, seed=seed, **plain | options)


def receiver(name, samples_per_symbol=RATE, **settings):
    return receiver_for(name, samples_per_symbol, soft_bits=True, **settings)


def transmit(name, count=3000, seed=0, sent=None, **options):
    sent = symbols(count, name, seed) if sent is None else sent
    return receive(receiver(name, options.get("samples_per_symbol", RATE)), link(name, sent, seed, **options), sent)


def bit_errors(got, start=2, stop=-2):
    """The share of wrong bits, of which a zero is one. The keyed ones must also have the right polarity."""
    name, wrong = got.receiver.config.receiver.constellation, []
    for rail in (got.sent.real, got.sent.imag)[: got.output.soft_bits.shape[1]]:
        sent = np.sign(rail[start:stop])
        matches = [signal.correlate(np.pad(np.sign(column), 99), sent, "valid") for column in got.output.soft_bits.T]
        matches = np.array(matches)
        wrong.append((len(sent) - (matches if name in ("gmsk", "fsk") else np.abs(matches)).max()) / 2 / len(sent))
    return round(np.mean(wrong), 9)


def tail(snr_db):
    return erfc(10 ** (snr_db / 20)) / 2


@pytest.mark.parametrize(
    ("name", "snr_db", "options", "most"),
    [
        ("oqpsk", 7, {}, tail(7 - 3.01 - 0.3)),
        ("nrz", 4, {}, tail(4 - 0.3)),
        ("gmsk", 5, {"bandwidth_time": 0.5}, 2 * tail(5 - 0.5)),
        ("gmsk", 5, {"bandwidth_time": 0.3}, 2 * tail(5 - 0.6)),
        # No worse than two orthogonal tones, each detected by its energy.
        *(("fsk", 8, {"index": index}, np.exp(-(10**0.8) / 2) / 2) for index in (0.7, 2)),
    ],
)
def test_bit_errors_are_near_theory_and_the_soft_bits_foretell_them(name, snr_db, options, most):
    got = transmit(name, 30_000, snr_db=snr_db, **options)
    foretold = np.mean(1 / (1 + np.exp(np.abs(got.output.soft_bits[1000:]))))
    assert bit_errors(got, 1000) < most
    assert 0.6 < foretold / bit_errors(got, 1000) < 1.5


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    "options",
    [
        {"carrier_offset": 0.3, "carrier_drift": -1e-4},
        {"clock_ppm": 25_000},
        {"samples_per_symbol": 3},
        {"samples_per_symbol": 4},
        {"echoes": simulation.ECHOES, "snr_db": 22},
        {"impulse_rate": 0.002},
    ],
    ids=["doppler", "clock", "3 samples", "4 samples", "echoes", "impulses"],
)
def test_one_lock_covers_the_whole_transmission(name, options):
    got = transmit(name, **options)
    assert got.events.count("lock") == 1
    assert bit_errors(got) == 0


@pytest.mark.parametrize("name", NAMES)
def test_the_soft_bits_know_of_impulses(name):
    sent = symbols(15_000, name)
    x = link(name, sent, samples_per_symbol=4, snr_db=CLEAN[name] - 5)
    added = simulation.impulse_noise(np.random.default_rng(1), len(x), "bursts")
    got = receive(receiver(name, 4), x + (added.real if name == "nrz" else added), sent)
    assert got.events.count("lock") == 1
    assert 0.4 < np.mean(1 / (1 + np.exp(np.abs(got.output.soft_bits)))) / bit_errors(got) < 2


@pytest.mark.parametrize("index", [0.3, 0.5, 1, 1.7, 3.9, 5])
@pytest.mark.parametrize("bandwidth_time", [0.5, 20])
def test_the_index_of_fsk_is_found_and_its_tones_are_left_alone(index, bandwidth_time):
    """The lower tone lies on DC, as far as the search allows."""
    got = transmit("fsk", 5000, index=index, bandwidth_time=bandwidth_time, carrier_offset=min(index, 1) / 2, snr_db=22)
    assert bit_errors(got) == 0
    assert got.receiver.metrics["modulation_index"] == pytest.approx(index, rel=0.05)
    assert got.receiver.metrics["notches_hz"] == []


def test_fsk_follows_a_clock_that_wanders():
    sent, times = symbols(800, "fsk"), np.arange(800 * RATE) / RATE
    x = simulation.modulations.frequency_keyed(sent, times + np.sin(times / 200), 1.0, 2.0)
    got = receive(receiver("fsk"), x + simulation.gaussian(np.random.default_rng(0), len(x), 0.4), sent)
    assert got.events.count("lock") == 1
    assert bit_errors(got, stop=-4) == 0


def test_nrz_undoes_audio_filters_droop_and_dc():
    sent = symbols(12_000, "nrz")
    audio = signal.lfilter(*signal.butter(2, 0.8 / RATE), link("nrz", sent, droop=0.12, snr_db=99).real)
    x = audio + 3 + np.random.default_rng(0).normal(size=len(audio)) * 0.3
    got = receive(receiver("nrz"), x, sent)
    assert got.events.count("lock") == 1
    assert bit_errors(got) == 0
    frozen = receive(receiver_for("nrz", RATE, {"frozen": True}), x, sent)
    assert got.receiver.metrics["mer_db"] > frozen.receiver.metrics["mer_db"] + 3


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("lead_in", [[], [1, -1] * 200, [1] * 400], ids=["bare", "reversals", "steady"])
def test_bursts_are_whole(name, lead_in):
    for seed in range(3):
        data, before = symbols(300, name, seed), 1500 + 77 * seed
        burst = np.r_[np.array(lead_in) * data[0], data]
        got = transmit(name, seed=seed, sent=np.pad(burst, before))
        assert len(got.edges) == 2
        assert before - 10 <= got.edges[0] <= before + len(lead_in) + 2
        assert -2 <= got.edges[1] - before - len(burst) <= 12
        assert bit_errors(got, before + len(lead_in) + 1, -before - 1) == 0
        assert not got.output.soft_bits[got.edges[1] :].any()


@pytest.mark.parametrize("silence", [0, 30], ids=["squelch", "hiss"])
def test_a_packet_in_an_fm_receivers_audio_is_found_without_a_rise_in_power(silence):
    sent, rng = symbols(600, "nrz"), np.random.default_rng(0)
    hiss = signal.lfilter(*signal.butter(3, 1.6 / RATE), rng.normal(size=4000 * RATE) * silence).clip(-2, 2)
    got = receive(receiver("nrz"), np.r_[hiss, link("nrz", sent, snr_db=20).real + 0.3, hiss[::-1]], sent)
    assert np.abs(np.array(got.edges) - [4000, 4600]).max() <= 12


def test_the_dc_after_a_packet_is_not_taken_for_more_of_it():
    sent = np.pad(symbols(1500, "nrz"), 1000)
    got = receive(receiver("nrz"), link("nrz", sent).real + 1.5 * np.abs(sent).repeat(RATE), sent)
    assert 2498 <= got.edges[-1] <= 2550


@pytest.mark.parametrize("name", ["oqpsk", "gmsk", "fsk"])
def test_a_steady_carrier_in_the_band_is_notched(name):
    sent = symbols(6000, name)
    x = link(name, sent, index=0.7) + 1.2 * np.exp(2j * np.pi * 0.17 / RATE * np.arange(6000 * RATE))
    got = receive(receiver(name), x, sent)
    assert got.receiver.metrics["notches_hz"] == pytest.approx([17_000], abs=50)
    assert bit_errors(got, 500) < 1e-3


def refusal(name, x):
    got = receive(receiver(name), x.real if name == "nrz" else x, None)
    assert "lock" not in got.events
    assert not got.output.soft_bits.any()
    return got.receiver.metrics["diagnosis"]


@pytest.mark.parametrize("name", NAMES)
def test_noise_and_carriers_give_no_lock(name):
    noise = simulation.gaussian(np.random.default_rng(0), 10_000 * RATE)
    assert refusal(name, noise) == "no signal"
    assert refusal(name, np.sign(signal.lfilter(*signal.butter(5, 0.1), noise.real)))
    for frequency in (0.0, 0.25, 0.5):
        assert refusal(name, 0.1 * noise[:20_000] + np.exp(2j * np.pi * frequency / RATE * np.arange(20_000)))


def test_noise_that_fills_only_part_of_the_baseband_of_fsk_is_no_signal():
    got = receive(receiver("fsk", 4), simulation.gaussian(np.random.default_rng(0), 12_000), None)
    assert (got.events, got.receiver.metrics["diagnosis"]) == ([], "no signal")


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("factor", [0.5, 0.9, 1.5])
def test_a_wrong_symbol_rate_is_named(name, factor):
    said = refusal(name, link(name, symbols(3000, name), samples_per_symbol=RATE / factor))
    assert float(said.removeprefix("symbol rate looks like ").replace(",", "")) == pytest.approx(1e5 * factor, rel=0.01)


@pytest.mark.parametrize(
    ("name", "sent", "said"),
    [
        ("oqpsk", "qpsk", "looks like qpsk"),
        ("oqpsk", "bpsk", "looks like bpsk"),
        ("gmsk", "bpsk", "looks like bpsk"),
        ("gmsk", "fsk", "looks like fsk"),
        ("fsk", "qpsk", ""),
    ],
)
def test_another_modulation_gives_no_lock(name, sent, said):
    assert refusal(name, link(sent, symbols(3000, sent), index=0.8)).startswith(said)


@pytest.mark.parametrize("offset", [0.0, 0.2, 0.4])
def test_half_of_the_band_of_faster_bpsk_is_not_oqpsk(offset):
    x = link("bpsk", symbols(3000, "bpsk"), samples_per_symbol=RATE / 2, carrier_offset=offset / 2)
    assert "lock" not in receive(receiver("oqpsk", rolloff=1.0), x, None).events


@pytest.mark.parametrize(("name", "options"), [("nrz", {}), ("fsk", {"index": 0.8}), ("fsk", {"index": 3})])
def test_four_levels_are_not_taken_for_two(name, options):
    sent = np.random.default_rng(0).choice([-1, -1 / 3, 1 / 3, 1], 3000) + 0j
    assert refusal(name, link(name, sent, snr_db=22, **options))


def bursts(name):
    return link(name, np.r_[np.zeros(400), symbols(900, name), np.zeros(400), symbols(700, name, 1)], droop=0.05)


@pytest.mark.parametrize("name", NAMES)
def test_neither_chunks_nor_snapshots_change_the_output(name):
    x = bursts(name)
    whole, running, pieces = receiver(name).process(x), receiver(name), []
    for piece in np.split(x, np.sort(np.random.default_rng(0).integers(len(x), size=12))):
        pieces.append(running.process(piece))
        running.metrics  # noqa: B018  (a diagnosis must change nothing)
        running = Filter.restore(running.snapshot())
    assert [event.type for event in whole.events] == ["lock", "unlock", "lock"]
    assert Output.concatenate(pieces).records.tobytes() == whole.records.tobytes()
    assert Output.concatenate(pieces).events == whole.events


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("cut", [60, 1501, 1777])
def test_what_was_learnt_is_enough_to_go_on(name, cut):
    sent, first = symbols(3000, name), receiver(name)
    x = link(name, sent, droop=0.05, index=2.3)
    before, snapshot = first.process(x[: cut * RATE]), first.snapshot()
    snapshot["state"]["working"] = None
    got = receive(Filter.restore(snapshot), x[cut * RATE :], sent)
    got = got._replace(output=Output.concatenate([before, got.output]))
    assert got.events == ["lock"]
    assert bit_errors(got) == 0


@pytest.mark.parametrize(("name", "section"), [("gmsk", "restoration"), ("fsk", "keying")])
def test_a_snapshot_without_the_modulations_own_section_is_refused(name, section):
    snapshot = copy.deepcopy(receiver(name).snapshot())
    snapshot["state"]["learnt"]["receiver"][section] = None
    with pytest.raises(SnapshotError, match=section):
        Filter.restore(snapshot)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_the_units_do_not_matter(name, scale):
    sent = symbols(1000, name)
    assert bit_errors(receive(receiver(name), link(name, sent) * np.float32(scale), sent)) == 0


@pytest.mark.parametrize("name", NAMES)
def test_a_sync_word_resolves_every_ambiguity(name):
    word, size = f"{0x1ACFFC1D:032b}", 1 + (name == "oqpsk")
    for seed in range(4):
        bits = np.random.default_rng(seed).integers(2, size=(4, 512))
        bits[:, :32] = list(map(int, word))
        x = link(name, simulation.symbols_of(np.r_[bits[0, 32:], bits.ravel()], name), seed)
        output = receive(receiver(name, sync_word=word), -x.conj() if seed % 2 else x, None).output
        first = next(event.output_index for event in output.events if event.type == "sync")
        assert np.array_equal(output.soft_bits[first:][: 1536 // size].ravel() > 0, bits[:3].ravel())


@pytest.mark.parametrize(
    ("name", "own", "settings", "named"),
    [
        ("oqpsk", {"training": symbols(32)}, {}, "training"),
        ("gmsk", {"decision_feedback": True}, {}, "decision_feedback"),
        ("gmsk", {"rolloff": 0.5}, {}, "rolloff"),
        ("fsk", {"rolloff": 0.5}, {}, "rolloff"),
        ("nrz", {"frequency_offset": 1000}, {}, "frequency_offset"),
        ("oqpsk", {"sample_rate": 1e5}, {}, "sample_rate"),
        ("fsk", {}, {"taps": 8}, "taps"),
        ("nrz", {}, {"taps": 2}, "taps"),
        ("gmsk", {}, {"update": "recursive"}, "update"),
    ],
)
def test_a_setting_that_does_not_fit_is_refused_by_name(name, own, settings, named):
    with pytest.raises(ValueError, match=rf"{named}.* {name}|{name}.* {named}"):
        receiver_for(name, RATE, settings, **own)


def test_nrz_refuses_an_imaginary_part_and_loses_nothing():
    sent, taking = symbols(1000, "nrz"), receiver("nrz")
    with pytest.raises(ValueError, match="sample 2 of x has an imaginary part"):
        taking.process([1, np.nan * 1j, 1j])
    assert taking.samples == 0
    assert bit_errors(receive(taking, link("nrz", sent), sent)) == 0
