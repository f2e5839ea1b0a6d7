"""The Sessions view, in headless Chromium."""

import json
import re
import shlex
from typing import get_args

import numpy as np
import pytest

from steadytap import Filter, FilterConfig, ReceiverConfig, simulation
from steadytap.config.choices import Constellation
from tests.commands.running import LINK, run
from tests.page.browsing import (
    SYSTEM,
    button,
    chosen_session,
    decibels,
    downloaded,
    expect,
    figure,
    file_of,
    is_drawn,
    open_session,
    other_session,
    stream,
)
from tests.service.signals import antennas

pytestmark = pytest.mark.slow


def test_a_session_from_creation_to_deletion(page, client):
    page.goto(client.url)
    page.get_by_text("New session").click()
    page.locator("#create-form [name=name]").fill("bench")
    page.locator("#create-form [name=taps]").fill("4")
    button(page, "Create").click()
    session = chosen_session(page)
    expect(figure(page, "Samples")).to_have_text("0")
    assert client.session(session)["config"]["taps"] == 4
    plots = ["Before", "After", "Error and kernel width", "Frequency response", "Input spectrum"]
    assert not any(is_drawn(page, title) for title in plots)

    stream(client, session)
    expect(figure(page, "Samples")).to_have_text("5k")
    assert all(is_drawn(page, title) for title in plots)
    assert decibels(figure(page, "NMSE")) < -30
    taps = page.locator("#live canvas[aria-label=Taps]")
    learnt = taps.evaluate("canvas => canvas.toDataURL()")
    page.get_by_label("Snapshot name").fill("good? 100%")
    button(page, "Save snapshot").click()
    expect(page.locator("#snapshot-list")).to_contain_text("good? 100% (at sample 5,000)")

    stream(client, session, np.roll(SYSTEM.x, 3))
    expect(figure(page, "Samples")).to_have_text("10k")
    assert taps.evaluate("canvas => canvas.toDataURL()") != learnt

    page.locator("#retune-form [name=step_size]").fill("0.05")
    button(page, "Apply").click()
    expect(figure(page, "Step")).to_have_text("0.05")
    button(page, "Freeze").click()
    expect(page.locator("#session-state")).to_have_text("frozen")
    assert client.session(session)["config"]["frozen"]
    button(page, "Unfreeze").click()
    expect(page.locator("#session-state")).to_have_text("adapting")
    button(page, "Reset").click()
    expect(figure(page, "Samples")).to_have_text("0")
    assert not any(is_drawn(page, title) for title in plots)

    button(page, "Restore good? 100%").click()
    expect(figure(page, "Samples")).to_have_text("5k")
    assert taps.evaluate("canvas => canvas.toDataURL()") == learnt
    expect(page.locator("#retune-form [name=step_size]")).to_have_value("")

    button(page, "Delete").click()
    expect(page.locator(f"a[href='#sessions/{session}']")).to_have_count(0)
    assert session not in [listed["id"] for listed in client.sessions()]


def test_divergence_and_extreme_samples_are_shown(page, client):
    session = open_session(page, client, algorithm="clms", step_size=1.9)
    with client.stream(session) as writer:
        writer.process(np.append(SYSTEM.x, [np.nan, 3e38, 9e14]), np.append(SYSTEM.d, [9e14, 1, np.inf]))
    expect(page.locator("#live .diagnosis")).to_contain_text(re.compile("diverged.*1.9"))
    assert is_drawn(page, "Before")


def test_the_delay_the_offset_and_the_diagnosis_are_shown(page, client):
    (x, d), session = antennas(2, -200), open_session(page, client, inputs=2, delay="auto")
    expect(figure(page, "Delay")).to_have_text("not found")
    expect(page.locator("#live .diagnosis")).to_be_hidden()
    with client.stream(session) as writer:
        writer.process(x, d * np.exp(2j * np.pi * 1e-5 * np.arange(len(d))) + 0.02)
    metrics = client.session(session)["metrics"]
    expect(figure(page, "Samples")).to_have_text("20k")
    expect(figure(page, "Delay")).to_have_text(f"{metrics['delay']} samples")
    expect(figure(page, "Held back")).to_have_text(f"{metrics['held']} samples")
    expect(figure(page, "Carrier offset")).to_contain_text("cycles/sample")
    expect(page.locator("#live .diagnosis")).to_contain_text("d holds a constant")
    assert is_drawn(page, "Taps")


def test_markup_in_a_name_stays_text(page, client):
    markup = "<img src=x onerror=alert(1)><i>&amp;"
    session = open_session(page, client, name=markup)
    page.get_by_label("Snapshot name").fill(markup)
    button(page, "Save snapshot").click()
    for place in (f"a[href='#sessions/{session}']", "#session-name", "#snapshot-list"):
        expect(page.locator(place)).to_contain_text(markup)
    expect(page.locator("img, i")).to_have_count(0)


def test_markup_in_a_diagnosis_stays_text(page, client):
    def with_markup(socket):
        def forward(text):
            socket.send(text.replace('"diagnosis":null', '"diagnosis":"<b>turn it up</b>"'))

        socket.connect_to_server().on_message(forward)

    page.route_web_socket(re.compile("/watch$"), with_markup)
    open_session(page, client)
    expect(page.locator("#live .diagnosis")).to_have_text("Diagnosis: <b>turn it up</b>")


def test_the_list_is_searched_and_renamed(page, client):
    wanted, _ = (client.create_session(name=name)["id"] for name in ("Meteor pass 50%", "Meteor pass 500"))
    page.goto(f"{client.url}/#sessions/{wanted}")
    page.get_by_role("searchbox").fill("50% meteor")
    expect(page.locator("#session-list b")).to_have_text(["Meteor pass 50%"])
    page.answers.append("Aurora")
    button(page, "Rename Meteor pass 50%").click()
    expect(page.locator("#no-match")).to_be_visible()
    expect(page.locator("#session-name")).to_have_text("Aurora")
    page.get_by_role("searchbox").fill(wanted)
    expect(page.locator("#session-list b")).to_have_text(["Aurora"])


def test_the_command_that_is_shown_streams_to_the_session(page, client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    session = open_session(page, client, id="-dash", algorithm="nlms", taps=4, step_size=0.25)
    expect(page.locator("#settings dd")).to_have_text(["nlms", "4", "0.25"])
    program, *words = shlex.split(page.locator("#stream-command code").inner_text())
    SYSTEM.x.tofile("X")
    SYSTEM.d.tofile("D")
    assert (program, run(*words, "--format", "cf32").exit_code) == ("steadytap", 0)
    assert client.session(session)["samples"] == 5000


def test_a_command_is_quoted_for_the_shell(page, client):
    words = ["plain", "http://[::1]:8000", "it's $(one) `word`; *", "", "two\nlines", "~"]
    page.goto(client.url)
    line = page.evaluate("async (words) => (await import('/page/shell.js')).commandLine(words)", words)
    assert line == shlex.join(words)


def test_a_wrong_setting_is_diagnosed_after_the_recording_and_a_copy_corrects_it(page, client):
    receiver = {"sample_rate": 2e6, "symbol_rate": 6e5, "decisions": True}
    session = client.create_session(receiver=receiver, taps=12)["id"]
    with client.stream(session) as writer:
        writer.process(LINK)
        writer.flush()
    page.goto(f"{client.url}/#sessions/{session}")
    expect(page.locator("#live .diagnosis")).to_contain_text("symbol rate looks like")
    page.get_by_role("button", name="Make a copy with symbol_rate").click()
    copy = client.session(other_session(page, session))
    assert (copy["config"]["taps"], copy["config"]["receiver"]["decisions"]) == (12, True)
    with client.stream(copy["id"]) as writer:
        writer.process(LINK)
    expect(page.locator("#session-state")).to_have_text("locked")
    expect(page.locator("#correct-form")).to_be_hidden()


def test_a_copy_keeps_every_setting_that_is_not_edited(page, client):
    receiver = {"constellation": [1, 1j, -1], "training": [1, -1] * 8, "blanking": False, "rolloff": 0.2}
    session = open_session(page, client, algorithm="nlms", width="cvkw", receiver=receiver)
    button(page, "Copy with other settings").click()
    page.locator("#create-form [name=taps]").fill("9")
    button(page, "Create").click()
    assert client.session(other_session(page, session))["config"] == client.session(session)["config"] | {"taps": 9}


def test_the_form_offers_what_the_server_takes(page, client):
    page.goto(client.url)
    choices = page.locator("[name='receiver.constellation'] option")
    expect(choices).to_have_text(list(get_args(Constellation)))
    names = set(page.locator("#create-form [name]").evaluate_all("fields => fields.map(({ name }) => name)"))
    settings = {*FilterConfig.model_fields, *(f"receiver.{name}" for name in ReceiverConfig.model_fields)}
    assert settings - names == {"receiver", "receiver.training"}


def test_restoring_asks_first(page, client):
    session = open_session(page, client)
    client.save_snapshot(session, "empty")
    stream(client, session)
    file = file_of("empty.json", json.dumps(Filter().snapshot()).encode())
    page.answers += [False, False]
    button(page, "Restore empty").click()
    with page.expect_event("dialog"):
        page.get_by_label("Restore from a file").set_input_files(file)
    assert ['"empty"' in page.questions[0], '"empty.json"' in page.questions[1]] == [True, True]
    assert client.session(session)["samples"] == 5000
    expect(figure(page, "Samples")).to_have_text("5k")
    page.get_by_label("Restore from a file").set_input_files(file)
    expect(figure(page, "Samples")).to_have_text("0")
    assert client.session(session)["epoch"] == 1


def test_a_downloaded_snapshot_makes_a_session_with_the_same_state(page, client):
    session = open_session(page, client)
    stream(client, session)
    client.save_snapshot(session, "good")
    present = downloaded(page, button(page, "Download the present state")).read_bytes()
    assert json.loads(downloaded(page, button(page, "Download good")).read_bytes()) == json.loads(present)
    page.get_by_text("New session").click()
    chooser = page.get_by_label("from a snapshot or a model")
    chooser.set_input_files(file_of("cut.json", present[:1000]))
    expect(page.locator("#file-form .problem")).to_contain_text("cut.json is neither a snapshot nor a model")
    chooser.set_input_files(file_of('a "good" one.json', present))
    assert client.snapshot(other_session(page, session)) == client.snapshot(session)
    expect(page.locator("#session-name")).to_have_text('a "good" one')


def test_fsk_shows_its_index_and_no_equalizer(page, client):
    rng = np.random.default_rng(0)
    phase = np.cumsum(np.repeat(rng.choice([-1, 1], 3000), 8)) * np.pi / 8
    session = open_session(page, client, receiver={"constellation": "fsk", "sample_rate": 8e3, "symbol_rate": 1e3})
    with client.stream(session) as writer:
        writer.process(np.exp(1j * phase) + simulation.gaussian(rng, len(phase), 0.1))
    expect(figure(page, "Modulation index")).to_have_text(re.compile(r"0\.9|1\.0"))
    expect(page.locator("#live figcaption:visible")).to_have_count(4)
    expect(page.locator("#retune-form")).to_be_hidden()
