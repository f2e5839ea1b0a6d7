import json
import subprocess
import sys

import numpy as np
import pytest

from tests.commands.running import run, summary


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
    assert float(next(line for line in lines if line.startswith("MCCC-CVKW")).split()[2]) > 22


@pytest.mark.slow
def test_reproduce(tmp_path):
    assert run("reproduce", "--trials", 2, "-o", tmp_path).exit_code == 0
    assert json.loads((tmp_path / "results.json").read_text())["trials"] == 2
