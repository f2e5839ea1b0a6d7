"""Soft and hard bits from `steadytap stream`."""

import numpy as np
import pytest

from steadytap import Filter, Output, simulation
from tests.commands.running import LINK, run, stream, summary

# An odd number of bits a symbol, so that packed bits straddle the messages.
SETTINGS = {"constellation": "8psk", "sample_rate": 4, "symbol_rate": 1}
OPTIONS = ["link.cf32", "--constellation", "8psk", "--sample-rate", 4, "--symbol-rate", 1]


@pytest.fixture
def ratios(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sent = simulation.random_symbols(np.random.default_rng(0), 9003, "8psk")
    (x := simulation.link(sent, echoes=(), snr_db=13)).tofile("link.cf32")
    receiver = Filter(receiver=SETTINGS | {"soft_bits": True})
    ratios = Output.concatenate([receiver.process(x), receiver.flush()]).soft_bits
    assert ratios.size % 8 and np.abs(ratios).max() > 16 > np.quantile(np.abs(ratios), 0.2) > 1
    return ratios


def as_bytes(ratios, format):
    steps = np.clip(np.round(8 * ratios), -127, 127)
    arrays = {
        "f32": ratios,
        "s8": steps.astype("i1"),
        "u8": (steps + 128).astype("u1"),
        "bits": np.packbits(ratios > 0),
    }
    return arrays[format].tobytes()


@pytest.mark.parametrize("format", ["f32", "s8", "u8", "bits"])
def test_the_name_or_the_option_gives_the_type(server, tmp_path, ratios, format):
    summary(stream(server, *OPTIONS, "-o", f"out.{format}", "--delete"))
    assert (tmp_path / f"out.{format}").read_bytes() == as_bytes(ratios, format)
    piped = run("stream", "--local", *OPTIONS, "-o", "-", "--output-format", format)
    assert piped.stdout_bytes == as_bytes(ratios, format)


def test_tables_and_arrays_have_a_column_for_each_bit(ratios):
    for name in ("all.npy", "all.csv"):
        run("stream", "--local", *OPTIONS, "--soft-bits", "-o", name)
    run("stream", "--local", *OPTIONS, "--fields", "soft_bits", "-o", "bits.npy")
    np.testing.assert_array_equal(np.load("all.npy")["soft_bits"], ratios)
    np.testing.assert_array_equal(np.load("bits.npy"), ratios)
    np.testing.assert_array_equal(
        np.genfromtxt("all.csv", "f4", delimiter=",", names=True)["soft_bits_2"], ratios[:, 2]
    )


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([*OPTIONS, "--soft-bits", "-o", "out.cf32"], "cf32 cannot hold soft_bits"),
        ([*OPTIONS, "--no-soft-bits", "-o", "out.s8"], "s8 holds only a receiver's soft_bits, not prediction"),
        ([*OPTIONS, "--fields", "soft_bits,kernel_width", "-o", "out.bits"], "holds only a receiver's soft_bits"),
        ([*OPTIONS, "-o", "out.s8", "--output-format", "u8"], "names the type s8"),
        (["link.cf32", "link.cf32", "-o", "out.u8"], "u8 holds only a receiver's soft_bits"),
    ],
)
def test_a_format_that_cannot_hold_what_was_asked_for(tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    LINK.tofile("link.cf32")
    assert cause in run("stream", "--local", *arguments).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["link.cf32"]
