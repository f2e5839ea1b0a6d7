import json
import subprocess
import sys

import numpy as np
import pytest

from steadytap import Filter
from tests.commands.running import run, stream, summary


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "steadytap_cli", "--help"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "click" in imported
    assert not imported & {"numpy", "numba", "fastapi", "pydantic", "httpx"}


@pytest.mark.parametrize("remote", [False, True])
def test_identify_finds_a_simulated_channel(server, tmp_path, remote):
    run("simulate", "system", both := tmp_path / "both.csv", "--samples", 4000, "--noise", "impulses")
    fit = summary(run("identify", both, "--taps", 3, "--delay", 0, "--json", *(["--server", server.url] * remote)))
    np.testing.assert_allclose(fit["impulse_response"], [[1, 0], [0.4, 0.3], [0, -0.2]], atol=0.005)


@pytest.mark.slow
def test_demo():
    lines = run("demo").stdout.splitlines()
    ours, nlms = (
        float(next(line for line in lines if line.startswith(name)).split()[-3].rstrip("%"))
        for name in ("MCCC-CVKW", "NLMS")
    )
    assert ours < nlms / 5


@pytest.mark.slow
def test_reproduce(tmp_path):
    assert run("reproduce", "--trials", 2, "-o", tmp_path).exit_code == 0
    assert json.loads((tmp_path / "results.json").read_text())["trials"] == 2


def test_columns_in_identify_and_stream(server, tmp_path):
    x = np.random.default_rng(0).normal(size=500)
    np.savetxt(scope := tmp_path / "scope.csv", np.c_[3 * x, x], delimiter=",", header="CH1,CH2", comments="")
    assert "--columns" in run("identify", scope).stderr
    for place in ([], ["--server", server.url]):
        predict = ["--predict", scope, tmp_path / "y.npy", "--predict-columns", "2"]
        summary(run("identify", scope, "--columns", "CH2:CH1", "--taps", 1, "--json", *predict, *place))
        np.testing.assert_allclose(np.load(tmp_path / "y.npy"), 3 * x, atol=1e-3)
    summary(stream(server, scope, scope, "--columns", "2:1", "--taps", 1, "-o", tmp_path / "y.cf32"))
    np.testing.assert_allclose(np.fromfile(tmp_path / "y.cf32", np.complex64)[-50:], 3 * x[-50:], atol=0.01)


@pytest.mark.parametrize(
    ("name", "options"),
    [("oqpsk", []), ("gmsk", ["--bandwidth-time", 0.3]), ("fsk", ["--index", 1.5]), ("nrz", ["--droop", 0.05])],
)
def test_simulate_makes_what_the_receiver_of_each_modulation_takes(tmp_path, name, options):
    run("simulate", "link", path := tmp_path / "x.cf32", "--constellation", name, "--symbols", 1000, *options)
    receiver = Filter(receiver={"constellation": name, "sample_rate": 4})
    receiver.process(np.fromfile(path, np.complex64))
    assert receiver.status == "locked"
