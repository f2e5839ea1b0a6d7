"""What a survey finds, and what it must not."""

import numpy as np
import pytest
from scipy import signal

from steadytap import Filter, simulation, survey
from tests.surveying.scenes import bursts, fsk, keyed, linear, noise, speech_fm, turn

COUNT = 40_000
TIME = np.arange(COUNT)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def locks(settings, x):
    receiver = Filter(receiver=settings)
    receiver.process(x)
    return receiver.status == "locked"


@pytest.mark.parametrize(
    ("name", "snr"),
    [("bpsk", 2), ("bpsk", 35), ("qpsk", 35), ("pi4-dqpsk", 15), ("8psk", 16), ("16qam", 22), ("16apsk", 20)],
)
def test_a_signal_is_measured_and_gets_its_own_name(rng, name, snr):
    x = linear(rng, COUNT, name, 12.5, 0.11, snr, rolloff=0.5) + noise(rng, COUNT)
    (found,) = survey(x, 1e6)
    assert found.constellation == name
    assert found.symbol_rate == pytest.approx(80e3, rel=3e-4)
    assert found.frequency_offset == pytest.approx(110e3, abs=400)
    assert found.rolloff == pytest.approx(0.5, abs=0.15)
    assert found.bandwidth == pytest.approx(120e3, rel=0.1)
    assert found.snr_db == pytest.approx(snr, abs=1.5)
    assert found.power_db == pytest.approx(snr - 10 * np.log10(12.5), abs=1)
    assert found.times == [pytest.approx((0, 0.04), abs=1e-3)]
    assert locks(found.receiver, x)


KEYED = {
    "oqpsk": lambda rng: linear(rng, COUNT, "oqpsk", 20, 0.2, 20, rolloff=1.0),
    "gmsk": lambda rng: fsk(rng, COUNT, 0.5, 20, 0.2, 20, bt=0.3),
    "fsk": lambda rng: fsk(rng, COUNT, 1.0, 20, 0.2, 20),
    "wide fsk": lambda rng: fsk(rng, COUNT, 4.0, 20, 0.2, 20),
}


@pytest.mark.parametrize("kind", KEYED)
def test_modulations_that_pass_for_each_other_are_told_apart(rng, kind):
    x = KEYED[kind](rng) + noise(rng, COUNT)
    (found,) = survey(x, 1e6)
    assert found.constellation == kind.split()[-1]
    assert (found.symbol_rate, found.frequency_offset) == pytest.approx((50e3, 200e3), rel=3e-3)
    assert locks(found.receiver, x)


def test_a_packet_in_fm_audio_is_found_though_it_is_quieter_than_the_noise(rng):
    audio = 4 * noise(rng, 3 * COUNT).real
    audio[50_000:60_000] = 0.02 * audio[:10_000] + keyed(rng, 10_000, 5, smoothing=0.25)
    audio = signal.sosfilt(signal.butter(2, 8000, fs=48e3, output="sos"), audio)
    (found,) = survey(audio, 48e3)
    assert (found.constellation, found.symbol_rate) == ("nrz", pytest.approx(9600, rel=1e-3))
    assert found.times == [pytest.approx((50 / 48, 60 / 48), abs=0.02)]
    assert locks(found.receiver, audio[:59_000])


def test_a_crowded_band_on_sloping_noise_with_a_spur_and_impulses(rng):
    sent = [("qpsk", 20, -0.2, 30), ("bpsk", 16, -0.12, 20), ("qpsk", 25, 0.3, 12)]
    x = sum(linear(rng, COUNT, *each) for each in sent) + signal.lfilter([0.6], [1, -0.5], noise(rng, COUNT))
    found = survey(x + 3 * turn(0.1 * TIME) + simulation.impulses(rng, COUNT, 1e-3, 100), 1)
    assert [(each.constellation, round(1 / each.symbol_rate), round(each.frequency_offset, 2)) for each in found] == [
        each[:3] for each in sent
    ]
    (spur,) = found.carriers
    assert (spur.frequency_offset, spur.power_db) == (pytest.approx(0.1, abs=1e-4), pytest.approx(9.5, abs=0.5))


def test_real_audio_through_a_radios_filter(rng):
    audio = (bursts(2 * COUNT, (20_000, linear(rng, COUNT, "bpsk", 40, 1500 / 48e3, 15))) + noise(rng, 2 * COUNT)).real
    audio = signal.sosfilt(signal.butter(8, [300, 2700], "band", fs=48e3, output="sos"), audio)
    (found,) = survey((audio * 3000).astype(np.int16), 48e3)
    assert (found.constellation, round(found.symbol_rate), round(found.frequency_offset, -1)) == ("bpsk", 1200, 1500)
    assert found.times == [pytest.approx((20 / 48, 60 / 48), abs=0.03)]


def test_transmitters_that_take_turns(rng):
    first, second, third = (
        linear(rng, 4000, *each) for each in [("qpsk", 8, 0.2), ("bpsk", 9, 0.2, 15), ("qpsk", 8, 0.2)]
    )
    one, other = survey(bursts(300_000, (10_000, first), (100_000, second), (250_000, third)) + noise(rng, 300_000))
    assert (one.constellation, other.constellation) == ("qpsk", "bpsk")
    np.testing.assert_allclose(one.times + other.times, [(10e3, 14e3), (250e3, 254e3), (100e3, 104e3)], atol=400)


def test_a_fade_is_not_a_pause(rng):
    (found,) = survey(linear(rng, COUNT, snr_db=20) * (1 + 0.6 * np.sin(TIME / 5000)) + noise(rng, COUNT))
    assert found.times == [pytest.approx((0, COUNT), abs=400)]


def test_a_pass_that_drifts_further_than_the_receiver_searches(rng):
    count = 300_000
    x = linear(rng, count, "bpsk", 10, 0, 15) * turn(np.cumsum(np.linspace(0.25, 0.15, count))) + noise(rng, count)
    (found,) = result = survey(x, 1)
    assert (found.frequency_offset, found.drift) == (pytest.approx(0.2, abs=0.01), pytest.approx(-0.09, abs=0.015))
    assert locks(found.receiver, x[:10_000])
    assert "drifts far" in result.notes[0]


@pytest.mark.slow
@pytest.mark.parametrize("per_symbol", [1200, 2500])
def test_a_narrow_signal_in_a_wide_band(rng, per_symbol):
    count = 500 * per_symbol
    x = signal.resample(linear(rng, 2000, "bpsk", 4), count) * np.sqrt(4 / per_symbol) * turn(0.3 * np.arange(count))
    (found,) = result = survey(x + noise(rng, count))
    assert (found.constellation, 1 / found.symbol_rate) == ("bpsk", pytest.approx(per_symbol, rel=2e-3))
    assert locks(found.receiver, x) if per_symbol < 2048 else "needs resampling" in result.notes[0]


def test_an_iq_image_is_no_signal(rng):
    x = linear(rng, COUNT, "qpsk", 10, 0.2, 40)
    (found,) = result = survey(x + 0.05 * x.conj() + noise(rng, COUNT), 1e6)
    assert found.frequency_offset > 0
    assert "IQ image" in result.notes[0]


UNKNOWN = {
    "speech": (lambda rng: speech_fm(rng, COUNT, 0.04, 0.2, 25), None),
    "OFDM": (lambda rng: 2 * simulation.ofdm(rng, COUNT, 8) * turn(0.2 * TIME), None),
    "on-off keying": (lambda rng: (keyed(rng, COUNT, 30, smoothing=0.2) + 1) * turn(0.2 * TIME), 30),
    "4-FSK": (lambda rng: fsk(rng, COUNT, 1.5, 30, 0.2, 25, levels=4), 30),
}


@pytest.mark.slow
@pytest.mark.parametrize("kind", UNKNOWN)
def test_what_the_receiver_cannot_take_is_listed_without_a_name(rng, kind):
    make, per_symbol = UNKNOWN[kind]
    (found,) = result = survey(make(rng) + noise(rng, COUNT))
    assert (found.constellation, found.command("x.cf32"), result.strongest_receivable) == (None, None, None)
    assert found.frequency_offset == pytest.approx(0.2, abs=0.01)
    assert found.symbol_rate == (per_symbol and pytest.approx(1 / per_symbol, rel=2e-3))


NOTHING = {
    "white": lambda x: x,
    "real": lambda x: x.real,
    "filtered": lambda x: signal.lfilter(*signal.butter(6, 0.2), x) + 0.03 * x,
    "sloping": lambda x: signal.lfilter([1], [1, -0.99], x),
    "a step in gain": lambda x: x * (1 + 2 * (TIME > 9000)),
    "carriers": lambda x: x + 100 * turn(0.1 * TIME) + turn(-0.2 * TIME) + 0.3 * turn(-0.21 * TIME) + 30,
    "a drifting carrier": lambda x: x + 3 * turn(0.1 * TIME + 0.004 * TIME**2 / COUNT),
    "silence": lambda x: 0 * x,
    "five samples": lambda x: x[:5],
    "nothing finite": lambda x: x * np.nan,
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", NOTHING)
def test_noise_holds_nothing(rng, kind):
    found = survey(NOTHING[kind](noise(rng, COUNT)), 1e6)
    assert found == []
    assert found.summary.startswith("Found no signal")
    assert len(found.carriers) == {"carriers": 4, "a drifting carrier": 1}.get(kind, 0)


@pytest.mark.parametrize(
    ("x", "rate", "cause"),
    [([], 1, "no samples"), (np.ones((9, 2)), 1, "one-dimensional"), (["a"], 1, "numbers"), ([1], 0, "sample_rate")],
)
def test_bad_input_is_named(x, rate, cause):
    with pytest.raises(ValueError, match=cause):
        survey(x, rate)


@pytest.mark.parametrize("kind", ["ringing", "bursts"])
def test_impulses_do_not_hide_a_signal(rng, kind):
    x = simulation.link(simulation.random_symbols(rng, 20_000, "qpsk"))
    strongest = survey(x + simulation.impulse_noise(rng, len(x), kind), 4)[0]
    assert (strongest.constellation, strongest.symbol_rate) == ("qpsk", pytest.approx(1, abs=1e-3))
