"""`steadytap stream --auto`"""

import numpy as np
import pytest

from steadytap import simulation
from steadytap.analysis.scoring import score_symbols
from tests.commands.running import run, summary
from tests.receiver.links import symbols

SENT = {"qpsk": symbols(4000, "qpsk"), "bpsk": symbols(4000, "bpsk", seed=1)}


@pytest.fixture(autouse=True)
def band(tmp_path, monkeypatch):
    """QPSK at -200 kHz and weaker BPSK at 300 kHz, both at 62,500 Bd."""
    monkeypatch.chdir(tmp_path)
    link = {"samples_per_symbol": 16, "echoes": ()}
    strong = simulation.link(SENT["qpsk"], carrier_offset=-3.2, snr_db=28, **link)
    (strong + 0.3 * simulation.link(SENT["bpsk"], carrier_offset=4.8, snr_db=99, **link)).tofile("band_1Msps.cf32")


@pytest.mark.parametrize(("options", "name", "number"), [([], "qpsk", 1), (["--frequency-offset", 280e3], "bpsk", 2)])
def test_it_receives_the_strongest_signal_or_the_one_near_an_offset(options, name, number):
    result = run("stream", "band_1Msps.cf32", "--auto", "--local", "--json", "-o", "out.cf32", *options)
    assert summary(result)["locked_outputs"] > 3900
    assert f"signal {number} of 2, with --constellation {name}" in result.stderr
    assert score_symbols(np.fromfile("out.cf32", "c8"), SENT[name], 100, -50, True).symbol_errors == 0


@pytest.mark.parametrize(
    ("sources", "cause"),
    [
        (["noise.cf32"], "nothing to receive in noise.cf32. Found no signal"),
        (["-"], "reads its file twice"),
        (["noise.cf32", "noise.cf32"], "takes one file"),
    ],
)
def test_a_refusal_names_the_cause_and_writes_nothing(tmp_path, sources, cause):
    simulation.gaussian(np.random.default_rng(0), 50_000).astype("c8").tofile("noise.cf32")
    result = run("stream", *sources, "--auto", "--local", "-o", "out.s8")
    assert result.exit_code and cause in result.stderr
    assert not (tmp_path / "out.s8").exists()
