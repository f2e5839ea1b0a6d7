"""`steadytap stream` without a server."""

import socket

import numpy as np
import pytest

from steadytap import simulation
from steadytap_client import rest
from tests.commands.running import LINK, RECEIVER, run, stream, summary


@pytest.fixture(autouse=True)
def no_default_server(monkeypatch, tmp_path):
    """The default address is a port of ours on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        monkeypatch.setattr(rest, "DEFAULT_URL", f"http://127.0.0.1:{held.getsockname()[1]}")
        monkeypatch.delenv("STEADYTAP_URL", raising=False)
        monkeypatch.chdir(tmp_path)
        LINK.tofile("link.cf32")
        yield


@pytest.mark.parametrize("arguments", [["link.cs16", *RECEIVER], ["x.npy", "d.npy", "--delay", "auto"]])
def test_the_same_bits_and_figures_as_through_a_server(server, tmp_path, arguments):
    signal = simulation.system(40_000)
    np.save("x.npy", signal.x)
    np.save("d.npy", np.roll(signal.d, 100))
    (4000 * LINK.view(np.float32)).astype("<i2").tofile("link.cs16")
    served = summary(stream(server, *arguments, "-o", "served.npy", "--delete"))
    result = run("stream", *arguments, "--json", "-o", "local.npy", "--report", "report.png")
    assert "runs in its own process" in result.stderr
    assert (tmp_path / "local.npy").read_bytes() == (tmp_path / "served.npy").read_bytes()
    assert summary(result)["session"] is None
    for name in ("status", "outputs", "events", "metrics"):
        assert summary(result)[name] == served[name]


def test_a_server_at_the_default_address_is_used_unless_local_is_asked_for(server, client, monkeypatch):
    monkeypatch.setattr(rest, "DEFAULT_URL", server.url)
    assert summary(run("stream", "link.cf32", *RECEIVER, "--json", "--local"))["session"] is None
    client.delete(summary(run("stream", "link.cf32", *RECEIVER, "--json"))["session"])


@pytest.mark.parametrize("named_by", ["--server", "--session", "STEADYTAP_URL"])
def test_a_server_that_was_named_is_never_replaced(monkeypatch, named_by):
    options = {"--server": ["--server", rest.DEFAULT_URL], "--session": ["--session", "kept"]}.get(named_by, [])
    if options:
        assert f"cannot go with {named_by}" in run("stream", "link.cf32", *RECEIVER, *options, "--local").stderr
    else:
        monkeypatch.setenv(named_by, rest.DEFAULT_URL)
    result = run("stream", "link.cf32", *RECEIVER, *options)
    assert result.exit_code == 1 and "no answer from" in result.stderr


@pytest.mark.parametrize(
    ("contents", "exit_code", "alarm"),
    [
        (LINK.tobytes(), 0, None),
        (LINK.tobytes()[:-3], 1, "The stream failed: link.cf32 is truncated"),
        (np.random.default_rng(0).permutation(LINK).tobytes(), 0, "The receiver never locked"),
    ],
    ids=["whole", "truncated", "noise"],
)
def test_a_report_shows_at_its_top_that_the_stream_went_wrong(tmp_path, contents, exit_code, alarm):
    (tmp_path / "link.cf32").write_bytes(contents)
    result = run("stream", "link.cf32", *RECEIVER, "--json", "--report", "report.html")
    assert bool(summary(result, exit_code)["failure"]) == bool(exit_code)
    report = (tmp_path / "report.html").read_text()
    assert f'role="alert">{alarm}' in report if alarm else 'role="alert"' not in report
