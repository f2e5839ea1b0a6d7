"""A command that fails, is refused or is stopped says so, and leaves what was there."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from steadytap.recordings.writers import write_signals
from steadytap.simulation.experiments import correntropy, kernel_filters
from steadytap_cli.local import local_server
from steadytap_client import Client, SteadytapError
from steadytap_client.client import Stream
from tests.commands.running import LINK, RECEIVER, assert_symbols_of, run, stream, summary

COMMAND = [sys.executable, "-m", "steadytap_cli"]
OLD = ["old.cf32", "old.npy", "old.csv", "old.sigmf-meta", "old.sigmf-data", "old.json", "old.html", "old.png"]


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture(autouse=True)
def before(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in OLD:
        Path(name).write_text("earlier work")
    LINK.tofile("link.cf32")
    Path("empty.cf32").touch()
    Path("soft.cf32").symlink_to("link.cf32")
    Path("hard.cf32").hardlink_to("link.cf32")
    described = {"core:datatype": "cf32_le", "core:dataset": "link.cf32"}
    Path("foreign.sigmf-meta").write_text(json.dumps({"global": described}))
    return contents()


@pytest.mark.parametrize(
    "arguments",
    [
        *(["empty.cf32", "-o", name, "--report", "old.html"] for name in OLD[:4]),
        ["link.cf32", "-o", "soft.cf32"],
        ["link.cf32", "-o", "hard.cf32"],
        ["foreign.sigmf-meta", "-o", "link.cf32"],
        ["link.cf32", "--training", "old.csv", "-o", "old.csv"],
    ],
)
def test_stream(server, before, arguments):
    assert stream(server, *arguments, *RECEIVER).exit_code != 0
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "simulate system old.cf32 d.wav",
        "simulate system old.cf32 d.f32",
        "simulate system - -",
        "simulate link old.sigmf-meta --symbols 100 --sent sent.s8",
        "simulate link old.sigmf-meta --symbols 100 --sent old.sigmf-data",
        "identify link.cf32 empty.cf32 -o old.json --report old.png",
        "identify link.cf32 link.cf32 -o old.csv",
        "identify link.cf32 link.cf32 -o old.json --predict link.cf32 out.f32",
        "identify link.cf32 link.cf32 --predict old.cf32 soft.cf32",
    ],
)
def test_other_commands(before, line):
    assert run(*line.split()).exit_code != 0
    assert contents() == before


@pytest.mark.parametrize(
    "line",
    [
        "simulate link old.cf32",
        "simulate system old.csv",
        "identify link.cf32 link.cf32 --taps 2 -o old.json",
        "identify link.cf32 link.cf32 --taps 2 --report old.png",
        "stream link.cf32 link.cf32 -o old.npy",
    ],
)
def test_a_file_that_cannot_be_written_to_its_end(server, before, line):
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *COMMAND, *line.split()]
    environment = os.environ | {"STEADYTAP_URL": server.url, "PYTHONDONTWRITEBYTECODE": "1"}
    result = subprocess.run(limited, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 1
    assert f"{line.split()[-1]}: File too large" in result.stderr
    assert contents() == before


def test_reproduce_that_is_stopped_half_way(monkeypatch):
    def first_half(folder, *_):
        (folder / "old.png").write_text("new")

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(correntropy, "reproduce", first_half)
    monkeypatch.setattr(kernel_filters, "reproduce", stop)
    assert run("reproduce", "-o", ".").exit_code != 0
    assert Path("old.png").read_text() == "earlier work"


@pytest.mark.parametrize("line", ["- --format cf32 -o link.cf32 < link.cf32", "link.cf32 -o - >> link.cf32"])
def test_an_input_behind_a_standard_stream(server, before, line):
    command = ["sh", "-c", f'"$@" {line}', "sh", *COMMAND, "stream", "--server", server.url, *RECEIVER]
    assert "an input" in subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert contents() == before


def test_a_replaced_file_keeps_its_link_and_its_permissions():
    Path("link.cf32").chmod(0o600)
    write_signals("soft.cf32", x=LINK[:10])
    assert Path("soft.cf32").is_symlink()
    assert (Path("link.cf32").stat().st_size, Path("link.cf32").stat().st_mode & 0o777) == (80, 0o600)


def test_delete_takes_only_a_session_that_was_streamed_to(server, client):
    session = client.create_session()["id"]
    with client.stream(session):
        assert stream(server, "link.cf32", "link.cf32", "--session", session, "--delete").exit_code == 1
    assert stream(server, "empty.cf32", "empty.cf32", "--session", session, "--delete").exit_code == 1
    assert client.session(session)["samples"] == 0
    summary(stream(server, "link.cf32", "link.cf32", "--session", session, "--delete"))
    assert session not in [listed["id"] for listed in client.sessions()]


def test_ctrl_c_in_a_file_writes_what_there_is_and_fails(server):
    os.truncate("link.cf32", 1 << 36)
    command = [*COMMAND, "stream", "link.cf32", "--server", server.url, *RECEIVER, "--json", "-o", "part.npy"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        while not Path("part.npy").exists() and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        printed, errors = process.communicate()
    assert process.returncode == 130
    assert "before the end of link.cf32" in errors
    sent = np.fromfile("link.cf32", np.complex64, json.loads(printed)["samples"])
    assert_symbols_of(sent, np.load("part.npy")["prediction"].copy())


def test_success_means_that_the_samples_outlive_the_server(tmp_path):
    with local_server(data_dir=tmp_path / "data", checkpoint_seconds=3600) as server:
        summary(stream(server, "link.cf32", *RECEIVER, "--session", "kept"))
        server.process.kill()
    with local_server(data_dir=tmp_path / "data") as server, Client(server.url) as client:
        assert client.session("kept")["samples"] == len(LINK)


def test_a_close_that_fails_is_reported_and_the_output_is_kept(server, monkeypatch):
    def fail(self, *_):
        self.close(wait=False)
        raise SteadytapError("0 samples are saved")

    monkeypatch.setattr(Stream, "__exit__", fail)
    result = stream(server, "link.cf32", *RECEIVER, "-o", "old.cf32")
    assert (result.exit_code, result.stderr) == (1, "Error: 0 samples are saved\n")
    assert_symbols_of(LINK, Path("old.cf32").read_bytes())
