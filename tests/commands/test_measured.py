import numpy as np
import pytest

from tests.commands.running import stream, summary
from tests.receiver.ax25 import count_frames

BPSK = ["--constellation", "bpsk", "--symbol-rate", 9600]
STATED = ["--form", "split", "--order", 3, "--kernel-parameter", 0.1, "--step-size", 0.5]


@pytest.mark.parametrize(("settings", "nmse_db"), [([], -31), (["--update", "recursive"], -34.5)])
def test_amplifier(server, recordings, settings, nmse_db):
    files = [recordings / "amplifier" / f"train_{side}.csv" for side in ("input", "output")]
    assert summary(stream(server, *files, "--algorithm", "rgklms", "--taps", 20, *settings))["nmse_db"] <= nmse_db


@pytest.mark.parametrize(("settings", "mse_db"), [([], -9.2), (STATED, -11.0)])
def test_testbed(server, recordings, settings, mse_db):
    table = [recordings / "testbed/mimotestbed8K.dat", "--format", "csv", "--tail", 7000]
    assert summary(stream(server, *table, "--algorithm", "rgklms", "--taps", 4, *settings))["mse_db"] <= mse_db


def test_picsat(server, recordings, tmp_path):
    output = tmp_path / "symbols.cf32"
    summary(stream(server, recordings / "satellite/picsat_9k6.wav", *BPSK, "--frequency-offset", 12000, "-o", output))
    assert count_frames(np.fromfile(output, np.complex64)) >= 57


def test_lilacsat(server, recordings, tmp_path):
    output = tmp_path / "symbols.cf32"
    summary(stream(server, recordings / "satellite/lilacsat1.wav", *BPSK, "--frequency-offset", 12100, "-o", output))
    symbols = np.fromfile(output, np.complex64)[3 * 9600 : 21 * 9600]
    assert -10 * np.log10(np.mean(np.abs(symbols - np.sign(symbols.real)) ** 2)) >= 11


def test_cabled_burst(server, recordings):
    rates = ["--sample-rate", 3.84e6, "--symbol-rate", 480e3]
    result = summary(stream(server, recordings / "cabled-qpsk/burst.cs16", *rates, "--tail", 100))
    assert (result["status"], result["tail"]) == ("locked", 100)
    assert result["mer_db"] > 24
