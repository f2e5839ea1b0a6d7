import numpy as np
import pytest

from steadytap import Filter, identify
from tests.commands.running import run, stream, summary
from tests.service.signals import antennas

X, D = antennas(2, -200)
BOTH = np.column_stack([X, D])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, samples in {"a": X[:, 0], "b": X[:, 1], "d": D, "x": X, "all": BOTH, "short": D[:-1]}.items():
        samples.tofile(f"{name}.cf32")
        np.save(name, samples)
    np.savez("iq", i=D.real, q=D.imag)


@pytest.mark.parametrize(
    "arguments",
    [
        "a.cf32 b.npy d.cf32",
        "x.npy d.cf32 --inputs 2",
        "x.cf32 d.cf32 --inputs 2 --interleaved",
        "all.npy --inputs 2",
        "all.cf32 --inputs 2 --interleaved",
        "all.npy all.npy all.npy --columns 1:2:3",
        "all.npy all.npy --inputs 2 --columns 1:2:3",
        "all.npy d.cf32 --inputs 2 --columns 1:2",
    ],
)
def test_files_and_channels_give_the_errors_of_the_library(server, arguments):
    result = summary(stream(server, *arguments.split(), "--delay", "auto", "-o", "e.cf32", "--fields", "error"))
    twin = Filter(inputs=2, delay="auto")
    assert np.fromfile("e.cf32", np.complex64).tobytes() == twin.process(X, D).error.tobytes()
    assert result["nmse_db"] < -35
    assert result["events"][0]["held"] == result["metrics"]["held"] >= 200


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.cf32 b.cf32 d.cf32 --inputs 3", "inputs=3 takes 4 sources (x1, x2, x3, d), not 3"),
        ("a.cf32 b.cf32 d.cf32 --inputs 1", "inputs=1 takes 2 sources (x, d), not 3"),
        ("a.cf32 d.cf32 --inputs 2", "need 3 files, not 2"),
        ("all.npy d.npy --inputs 2", "all.npy must hold 2 signals (x1, x2)"),
        ("x.npy --inputs 2", "x.npy must hold 3 signals (x1, x2, d)"),
        ("iq.npz --inputs 2", "iq.npz must hold 3 signals (x1, x2, d)"),
        ("a.cf32 short.cf32 d.cf32", "short.cf32 ends first, after 19999 samples"),
        ("a.npy b.npy d.npy --columns 1:1", "chooses 2 signals, and the filter takes 3"),
        ("x.npy d.npy --inputs two", "from 1 to 16, not two"),
    ],
)
def test_a_wrong_number_is_named(server, arguments, cause):
    result = stream(server, *arguments.split())
    assert result.exit_code in (1, 2)
    assert cause in result.stderr


def test_a_session_that_goes_on_knows_its_inputs(server, client):
    session = client.create_session(inputs=2, delay="auto")["id"]
    assert summary(stream(server, "all.npy", "--session", session))["nmse_db"] < -35
    assert "takes 3 sources" in stream(server, "a.npy", "b.npy", "b.npy", "d.npy", "--session", session).stderr


def test_the_summary_and_the_report_give_the_delay_the_offset_and_the_diagnosis(server, tmp_path):
    (D * np.exp(2j * np.pi * 1e-5 * np.arange(len(D))) + 0.02).astype(np.complex64).tofile("turning.cf32")
    arguments = ["x.npy", "turning.cf32", "--inputs", 2, "--delay", "auto", "--sample-rate", "1e6"]
    metrics = summary(stream(server, *arguments))["metrics"]
    assert metrics["carrier_offset"] == pytest.approx(1e-5, rel=0.1)
    printed = run("stream", "--server", server.url, *arguments, "--report", "report.html").stdout
    for text in (printed, (tmp_path / "report.html").read_text()):
        assert f"{metrics['delay']} samples" in text
        assert f"{metrics['held']} samples: the error comes" in text
        assert f"{metrics['carrier_offset'] * 1e6:.6g} Hz" in text
        assert "d holds a constant" in text


@pytest.mark.parametrize("arguments", ["a.cf32 b.npy d.cf32", "x.npy d.cf32 --inputs 2"])
def test_identify_takes_the_same_files(arguments):
    result = summary(run("identify", *arguments.split(), "--json"))
    assert result["nmse_db"] == pytest.approx(identify(X, D, inputs=2).nmse_db) and result["nmse_db"] < -35
