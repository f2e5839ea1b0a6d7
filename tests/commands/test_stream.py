import pytest

from steadytap.recordings import open_recording
from tests.commands.running import LINK, RECEIVER, assert_symbols_of, stream, summary


@pytest.fixture
def link(tmp_path):
    LINK.tofile(tmp_path / "link.cf32")
    return tmp_path / "link.cf32"


@pytest.mark.parametrize("suffix", [".cf32", ".cf64", ".bin", ".npy", ".csv", ".tsv", ".sigmf-meta"])
def test_each_output_format_holds_the_symbols_of_the_library(server, link, suffix):
    output = link.with_name(f"symbols{suffix}")
    assert summary(stream(server, link, *RECEIVER, "-o", output, "--fields", "prediction"))["mer_db"] > 21
    assert_symbols_of(LINK, open_recording(output, "cf32" if suffix == ".bin" else None).read())


@pytest.mark.parametrize("suffix", [".cs16", ".complex32s", ".cs32", ".cu16"])
def test_integer_output_leaves_room_for_the_outer_symbols(server, link, suffix):
    summary(stream(server, link, *RECEIVER, "-o", output := link.with_name(f"symbols{suffix}")))
    assert_symbols_of(LINK, 4 * open_recording(output).read(), rounding=1e-4)


def test_a_truncated_file_is_named_and_the_rest_is_written(server, link):
    link.write_bytes(LINK.tobytes()[:-3])
    result = stream(server, link, *RECEIVER, "-o", "-")
    assert result.exit_code == 1
    assert "truncated" in result.stderr
    assert_symbols_of(LINK[:-1], result.stdout_bytes)


def test_a_session_goes_on_but_not_with_other_settings(server, client, link):
    summary(stream(server, link, *RECEIVER, "--session", "going-on", "--samples", 1000))
    summary(stream(server, link, "--session", "going-on"))
    assert client.session("going-on")["samples"] == 1000 + len(LINK)
    assert "other settings (taps)" in stream(server, link, "--session", "going-on", "--taps", 4).stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["-o", "link.cf32"], "would overwrite an input"),
        (["-o", "nowhere/out.npy"], "no folder nowhere"),
        (["-o", "out.cs16", "--fields", "prediction,error"], "holds one complex field"),
        (["-o", "out.f32", "--fields", "prediction"], "f32 holds real numbers"),
        (["-o", "out.cf32", "--fields", "kernel_width"], "use .f32"),
        *((["-o", name], "cannot write the type") for name in ("a.s16", "a.int16", "a.wav", "a.cf32.gz", "a.sigmf.gz")),
        (["--columns", "1,2"], "link.cf32 is cf32"),
        (["--symbol-rate", "1.5e6"], "samples a symbol"),
        (["--frequency", "1e5"], "--frequency-offset"),
    ],
)
def test_a_refusal_leaves_no_session(server, client, link, monkeypatch, arguments, cause):
    monkeypatch.chdir(link.parent)
    before = client.sessions()
    assert cause in stream(server, link, *RECEIVER, *arguments).stderr
    assert len(client.sessions()) == len(before)
    assert link.read_bytes() == LINK.tobytes()


def test_markup_in_a_file_name_stays_text_in_the_report(server, link):
    source, report = link.rename(link.with_name("<b>$x^$.cf32")), link.with_name("report.html")
    summary(stream(server, source, *RECEIVER, "--report", report))
    assert "&lt;b&gt;$x^$.cf32" in report.read_text()
    assert "<b>" not in report.read_text()
