"""Surveys of files: long ones, real ones, and from the command line."""

import json
import shlex

import numpy as np
import pytest

from steadytap import survey, survey_recording
from steadytap.recordings import Gap, Recording, open_recording
from steadytap.surveying import procedure
from tests.commands.running import LINK, run
from tests.surveying.scenes import bursts, linear, noise


@pytest.mark.parametrize("source", ["array", "known length", "unknown length"])
def test_a_long_recording_is_surveyed_in_pieces_from_all_over_it(monkeypatch, source):
    monkeypatch.setattr(procedure, "MAX_SAMPLES", 1 << 16)
    rng, count = np.random.default_rng(0), 600_000
    x = (bursts(count, (450_000, linear(rng, 150_000, "qpsk", 4, 0.2))) + noise(rng, count)).astype(np.complex64)
    blocks = iter(np.split(x[:, None], range(5000, count, 5000)))
    recording = Recording("long", blocks, count if source == "known length" else None)
    (found,) = result = survey(x) if source == "array" else survey_recording(recording)
    assert found.constellation == "qpsk"
    assert found.times == [pytest.approx((480_000, 570_000), abs=50_000)]
    assert (result.samples, 1 << 15 <= result.samples_surveyed <= 1 << 16) == (count, True)
    assert f"{result.samples_surveyed:,} of 600,000 samples" in result.summary


def test_lost_samples_keep_their_time():
    x = LINK[:, None]
    result = survey_recording(Recording("gap", iter([x[:10_000], Gap(5000), x[10_000:]]), sample_rate=1000))
    assert result[0].times[-1][1] == pytest.approx(25, abs=0.5)


def test_the_printed_command_receives_the_signal(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    LINK.tofile(name := "-it's $(a) <pass>.raw")
    result = run("survey", "--format", "cf32", "--sample-rate", 2e6, "--report", "r.html", "--", name)
    assert "qpsk" in result.stdout.splitlines()[1]
    program, *arguments = shlex.split(result.stdout.splitlines()[-1])
    summary = json.loads(run(*arguments, "--server", server.url, "--json").stdout)
    assert (program, summary["status"]) == ("steadytap", "locked")
    report = (tmp_path / "r.html").read_text()
    assert "Spectrogram" in report
    assert "<pass>" not in report


def test_the_command_says_that_it_found_nothing(tmp_path):
    noise(np.random.default_rng(0), 20_000).astype(np.complex64).tofile(path := tmp_path / "noise.cf32")
    assert run("survey", path).stdout.startswith("Found no signal. Looked at all 20,000 samples.")
    assert json.loads(run("survey", path, "--json").stdout)["signals"] == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "rate", "constellation", "symbol_rate", "carrier"),
    [
        ("satellite/ao73.wav", None, "bpsk", 1202, 1100),
        ("satellite/by701.wav", None, "bpsk", 9600, 11300),
        ("satellite/itasat1.wav", None, "bpsk", 1200, 1600),
        ("satellite/picsat_9k6.wav", None, "bpsk", 9570, 12193),
        ("cabled-qpsk/burst.cs16", 3.84e6, "qpsk", 480e3, 30e3),
        ("aero/oqpsk.wav", None, "oqpsk", 5250, 5757),
        ("fm-audio/irazu.wav", None, "nrz", 9600, 0),
        ("iq/orbicraft.wav", None, "gmsk", 9600, 740),
        ("iq/wmbus.cu8", 1.6e6, "fsk", 100e3, -12e3),
        ("iq/meteor.cu8", 300e3, "qpsk", 72e3, 3400),
    ],
)
def test_real_recordings(recordings, name, rate, constellation, symbol_rate, carrier):
    found = survey_recording(open_recording(recordings / name), rate)[0]
    assert found.constellation == constellation
    assert found.symbol_rate == pytest.approx(symbol_rate, rel=0.005)
    assert found.frequency_offset == pytest.approx(carrier, abs=0.05 * symbol_rate)
