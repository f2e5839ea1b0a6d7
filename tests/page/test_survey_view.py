"""The Survey view."""

import json
import re
import shlex

import numpy as np
import pytest

from steadytap import simulation
from tests.commands.running import LINK, run
from tests.page.browsing import (
    button,
    choose_files,
    chosen_session,
    drop,
    expect,
    figure,
    file_of,
    is_drawn,
)

pytestmark = pytest.mark.slow


NAME = "it's a <i>pass.cf32"


def test_a_dropped_recording_gives_a_picture_a_command_and_a_session(page, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x = (LINK * np.exp(2j * np.pi * 0.2 * np.arange(len(LINK)))).astype(np.complex64)
    x.tofile(NAME)
    page.goto(f"{client.url}/#survey")
    page.locator("#survey [name=sample_rate]").fill("2e6")
    drop(page, page.locator("#survey .drop"), NAME, x)
    expect(page.locator("#survey .details h3")).to_have_text(["Signal 1: qpsk"])
    expect(page.locator("#survey .result h2")).to_have_text(NAME)
    expect(figure(page, "Symbol rate")).to_have_text(re.compile(r"(500,0|499,9)\d\d Bd"))
    assert all(is_drawn(page, title) for title in ("Spectrum", "Spectrogram"))

    _, *words = shlex.split(page.locator("#survey .command code").inner_text())
    assert json.loads(run(*words, "--local", "--json").stdout)["status"] == "locked"
    button(page, "Make a session").click()
    with client.stream(chosen_session(page)) as writer:
        writer.process(x)
    expect(page.locator("#session-state")).to_have_text("locked")


def test_noise_gives_no_signal_and_keeps_nothing_of_the_file_before(page, client):
    page.goto(f"{client.url}/#survey")
    page.locator("#survey [name=sample_rate]").fill("2e6")
    with page.expect_request("**/v1/survey"):
        choose_files(page, x=LINK)
    noise = simulation.gaussian(np.random.default_rng(0), 20_000, 1).astype(np.complex64)
    page.locator("#survey [name=x]").set_input_files(file_of("noise_48ksps.cf32", noise))
    expect(page.locator("#survey .verdict")).to_contain_text("Found no signal")
    expect(page.locator("#survey .verdict")).to_contain_text("48,000 Hz")
    expect(page.locator("#survey .details form")).to_have_count(0)


def test_a_signal_of_unknown_modulation_fills_in_the_form_for_a_session(page, client):
    x = simulation.link(simulation.gaussian(np.random.default_rng(0), 20_000, 1), echoes=())
    page.goto(f"{client.url}/#survey")
    page.locator("#survey [name=x]").set_input_files(file_of("odd_4Msps.cf32", x))
    expect(page.locator("#survey .details h3")).to_have_text(["Signal 1: unknown modulation"])
    expect(page.locator("#survey .command")).to_have_count(0)
    button(page, "Make a session with a constellation that you choose").click()
    page.locator("[name='receiver.constellation']").select_option("8psk")
    button(page, "Create").click()
    receiver = client.session(chosen_session(page))["config"]["receiver"]
    assert (receiver["constellation"], receiver["symbol_rate"]) == ("8psk", pytest.approx(1e6, rel=1e-3))
