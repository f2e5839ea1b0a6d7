"""POST /v1/predistort, and the command that can use it."""

import json

import httpx
import numpy as np
import pytest
from click.testing import CliRunner

import steadytap
from steadytap.protocol.json_arrays import to_json
from steadytap_cli.main import main
from tests.identification.bench import recordings

X, D = (signal.astype(np.complex64) for signal in recordings(6000))


@pytest.fixture(scope="module")
def expected():
    return steadytap.predistorter(X, D, max_power_loss_db=1)


def test_uploads_and_json_give_the_librarys_result(server, client, expected):
    body = to_json({"x": X, "d": D, "max_power_loss_db": 1})
    answer = httpx.post(
        f"{server.url}/v1/predistort", content=body, headers={"content-type": "application/json"}, timeout=120
    )
    assert answer.json()["after"] == pytest.approx(expected.after, abs=0.01)
    result = client.predistort(X, D, signal=X, max_power_loss_db=1)
    assert result["after"] == pytest.approx(expected.after, abs=0.5)
    assert client.create_session(model=result["model"])["status"] == "frozen"


@pytest.mark.parametrize("remote", [False, True])
def test_the_command_applies_and_reports(server, tmp_path, expected, remote):
    x, d, drive, report, result = (tmp_path / name for name in ("x.cf32", "d.cf32", "u.cf32", "r.html", "r.json"))
    X.tofile(x)
    D.tofile(d)
    options = ["--max-power-loss-db", 1, "--apply", x, drive, "--report", report, "-o", result]
    outcome = CliRunner().invoke(main, map(str, ["predistort", x, d, *options, *["--server", server.url] * remote]))
    assert outcome.exit_code == 0, outcome.output
    assert json.loads(result.read_text())["verdict"] in outcome.output
    np.testing.assert_allclose(np.fromfile(drive, np.complex64), expected.predict(X), atol=1e-4)
    assert "AM/AM" in report.read_text()
