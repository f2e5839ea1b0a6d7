"""The live page, in headless Chromium."""

import json
import re
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import numpy as np
import pytest

from steadytap import simulation
from steadytap_cli.local import local_server
from steadytap_client import Client
from tests.identification.bench import recordings
from tests.service.servers import wait_until
from tests.service.signals import antennas

expect = pytest.importorskip("playwright.sync_api").expect

SYSTEM = simulation.system(5000, noise="impulses", snr_db=40)
# Whether a plot has anything in the signal's colour.
IS_DRAWN = """(title) => {
  const canvas = document.querySelector(`section:not([hidden]) canvas[aria-label="${title}"]`);
  const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
  return data.some((red, at) => at % 4 === 0 && data[at + 2] > red + 100);
}"""


def is_drawn(page, title):
    return page.evaluate(IS_DRAWN, title)


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def figure(within, name):
    return within.locator(f".figures:visible div:has(dt:text-is('{name}')) dd")


def decibels(shown):
    return float(shown.inner_text().removesuffix(" dB"))


def problem_beside(page, form, field):
    return page.locator(f"#{form} label:has([name='{field}'][aria-invalid]) .problem")


def chosen_session(page):
    expect(page.locator("#session-state")).to_be_visible()
    return page.url.rpartition("/")[2]


def open_session(page, client, **settings):
    page.goto(f"{client.url}/#sessions/{client.create_session(**settings)['id']}")
    expect(figure(page, "Samples")).to_have_text("0")
    return chosen_session(page)


def stream(client, session, d=SYSTEM.d):
    with client.stream(session) as writer:
        writer.process(SYSTEM.x, d)


def choose_files(page, **signals):
    for field, samples in signals.items():
        file = {"name": f"{field}.cf32", "mimeType": "application/octet-stream", "buffer": samples.tobytes()}
        page.locator(f"section:visible [name={field}]").set_input_files(file)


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
    taps = page.locator("#plots canvas[aria-label=Taps]")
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


def test_the_controls_follow_what_another_client_does(page, client):
    session = open_session(page, client)
    client.retune(session, frozen=True)
    expect(button(page, "Unfreeze")).to_be_visible()
    client.delete(session)
    expect(page.locator("#session-problem")).to_contain_text("was deleted")
    expect(page.locator("#session-state")).to_have_text("missing")


def test_divergence_and_extreme_samples_are_shown(page, client):
    session = open_session(page, client, algorithm="clms", step_size=1.9)
    with client.stream(session) as writer:
        writer.process(np.append(SYSTEM.x, [np.nan, 3e38, 9e14]), np.append(SYSTEM.d, [9e14, 1, np.inf]))
    expect(page.locator("#session-problem")).to_contain_text(re.compile("diverged.*1.9"))
    assert is_drawn(page, "Before")


def test_two_files_give_a_model_that_starts_a_session(page, client):
    page.goto(f"{client.url}/#identify")
    choose_files(page, x=SYSTEM.x)
    dropped = page.evaluate_handle(
        """(bytes) => {
          const transfer = new DataTransfer();
          transfer.items.add(new File([new Uint8Array(bytes)], "d.cf32"));
          return transfer;
        }""",
        list(np.roll(SYSTEM.d, 25).tobytes()),
    )
    page.locator("#identify .drop").last.dispatch_event("drop", {"dataTransfer": dropped})
    button(page, "Identify").click()
    expect(figure(page, "Model")).to_contain_text("linear")
    assert decibels(figure(page, "Without outliers")) == pytest.approx(-40, abs=1)
    assert float(figure(page, "Delay").inner_text().split()[0]) == pytest.approx(25, abs=0.5)
    assert all(is_drawn(page, title) for title in ("Taps", "Frequency response", "Models tried"))
    with page.expect_download() as download:
        page.locator("#fit").get_by_text("Download the result").click()
    fit = json.loads(download.value.path().read_text())
    button(page, "Start a session from this model").click()
    started = client.session(chosen_session(page))
    np.testing.assert_allclose(started["impulse_response"], fit["impulse_response"], atol=1e-5)


def test_a_predistorter_is_drawn_and_starts_frozen(page, client):
    x, d = (signal.astype(np.complex64) for signal in recordings(6000))
    page.goto(f"{client.url}/#predistort")
    choose_files(page, x=x, d=d)
    button(page, "Make a predistorter").click()
    expect(page.locator("#predistorter-verdict")).to_contain_text("should take ACPR", timeout=120_000)
    assert 0 < decibels(figure(page, "Power given up")) <= 1.5
    assert all(is_drawn(page, title) for title in ("Predicted output spectra", "AM/AM"))
    button(page, "Start a frozen session from it").click()
    assert client.session(chosen_session(page))["status"] == "frozen"


def test_an_identification_can_be_cancelled(page, client):
    long = simulation.system(400_000)
    page.goto(f"{client.url}/#identify")
    choose_files(page, x=long.x, d=long.d)
    page.locator("[name=features]").select_option("linear")
    page.locator("#identify-form [name=taps]").fill("2048")
    button(page, "Identify").click()
    expect(page.locator("#identify-progress")).to_contain_text(" s")
    with page.expect_event("requestfailed"):
        button(page, "Cancel").click()
    expect(button(page, "Cancel")).to_be_hidden()
    expect(page.locator(".problem")).to_have_count(0)


def test_the_simulation_follows_its_sliders(page, client):
    page.goto(f"{client.url}/#simulate")
    default, nlms = page.locator("#contenders article").all()
    expect(default.locator(".state")).to_have_text("locked")
    # It may have locked before the page began to watch, and then the first frame has no samples.
    wait_until(lambda: is_drawn(page, "After"))

    page.locator("#simulate [name=signal]").select_option("channel")
    expect(nlms.locator("h2")).to_have_text("NLMS, step 0.001 (simulated)")
    page.locator("[name=impulse_percent]").fill("3")
    page.locator("[name=snr_db]").fill("45")
    expect(figure(default, "NMSE")).to_have_text(re.compile(r"^-4\d\.\d dB"))
    assert decibels(figure(nlms, "NMSE")) > -35
    page.locator("[name=snr_db]").fill("14")
    expect(figure(default, "NMSE")).to_have_text(re.compile(r"^-1\d\.\d dB"))

    button(page, "Stop").click()
    page.get_by_role("link", name="Sessions").click()
    expect(page.locator("#session-list").get_by_text("(simulated)")).to_have_count(0)


def test_the_servers_message_stands_beside_its_field(page, client, expected_errors):
    expected_errors.append("status of 422")
    open_session(page, client)
    page.locator("#retune-form [name=step_size]").fill("fast")
    button(page, "Apply").click()
    expect(problem_beside(page, "retune-form", "step_size")).to_contain_text("number")

    page.get_by_text("New session").click()
    page.locator("#create-form [name=taps]").fill("0")
    button(page, "Create").click()
    expect(problem_beside(page, "create-form", "taps")).to_contain_text("from 1 to")
    page.locator("#create-form [name=taps]").fill("")
    page.locator("#is-receiver").check()
    page.get_by_label("Sample rate").fill("1.2e6")
    button(page, "Create").click()
    expect(problem_beside(page, "create-form", "receiver.sample_rate")).to_contain_text("is 1.2")
    expect(page.locator("#create-form .problem")).to_have_count(1)

    page.get_by_role("link", name="Identify").click()
    button(page, "Identify").click()
    expect(problem_beside(page, "identify-form", "x")).to_contain_text("must be an uploaded file")
    choose_files(page, x=SYSTEM.x, d=0 * SYSTEM.d)
    button(page, "Identify").click()
    expect(problem_beside(page, "identify-form", "d")).to_contain_text("d has no signal")


def test_markup_in_a_name_stays_text(page, client):
    markup = "<img src=x onerror=alert(1)><i>&amp;"
    session = open_session(page, client, name=markup)
    page.get_by_label("Snapshot name").fill(markup)
    button(page, "Save snapshot").click()
    for place in (f"a[href='#sessions/{session}']", "#session-name", "#snapshot-list"):
        expect(page.locator(place)).to_contain_text(markup)
    expect(page.locator("img, i")).to_have_count(0)


@pytest.mark.parametrize("view", ["sessions", "simulate", "identify"])
def test_nothing_is_wider_than_a_phone(page, client, view):
    page.set_viewport_size({"width": 360, "height": 740})
    open_session(page, client, name="w" * 200, id=view.ljust(64, "w"))
    if view != "sessions":
        page.locator(f"nav a[href='#{view}']").click()
    expect(page.locator(f"#{view}")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_everything_works_from_the_keyboard(page, client):
    def tab_to(selector, key="Enter", backwards=False):
        expect(page.locator(selector)).to_be_visible()
        for _ in range(20):
            page.keyboard.press("Shift+Tab" if backwards else "Tab")
            if page.locator(f"{selector}:focus").count():
                return page.keyboard.press(key)
        pytest.fail(f"the keyboard does not reach {selector}")

    for listed in client.sessions():
        client.delete(listed["id"])
    page.goto(client.url)
    expect(page.locator("#no-sessions")).to_be_visible()
    tab_to("summary")
    tab_to("#create-form [name=name]", "k")
    page.keyboard.press("Enter")
    session = chosen_session(page)
    expect(page.locator("#session-name")).to_be_focused()
    tab_to("#freeze", "Space")
    expect(page.locator("#session-state")).to_have_text("frozen")
    tab_to("#retune-form [name=step_size]", "1")
    page.keyboard.press("Enter")
    expect(figure(page, "Step")).to_have_text("1")
    tab_to("#snapshot-form [name=name]")
    with page.expect_response("**/restore"):
        tab_to("[name=Restore]")
    tab_to("[name=Remove]")
    expect(page.locator("#snapshot-form [name=name]")).to_be_focused()
    with page.expect_response("**/reset"):
        tab_to("[value=reset]", backwards=True)
    assert (client.session(session)["epoch"], client.snapshots(session)) == (2, [])
    tab_to("[value=delete]")
    expect(page.locator("#no-sessions")).to_be_visible()

    tab_to("nav a[href='#simulate']", backwards=True)
    tab_to("[name=snr_db]", "ArrowRight")
    expect(page.locator("output").first).to_have_text("26")
    tab_to("#simulation-toggle")
    expect(button(page, "Start")).to_be_visible()
    tab_to("nav a[href='#identify']", backwards=True)
    with page.expect_file_chooser():
        tab_to("#identify [name=x]", "Space")


def test_the_api_documentation_works_offline(page, server):
    page.goto(f"{server.url}/docs")
    page.locator("[data-path='/v1/identify']").click()
    expect(page.get_by_text("Fit a model to two recordings")).to_be_visible()
    expect(page.locator(".errors-wrapper")).to_have_count(0)


def test_the_page_asks_for_the_token_and_outlives_its_server(page, tmp_path, expected_errors):
    settings = {"token": "s3cret+/=?", "data_dir": tmp_path}
    expected_errors += ["status of 401", "net::ERR_", "WebSocket connection"]
    with local_server(**settings) as server, Client(server.url, settings["token"]) as client:
        page.goto(f"{server.url}/#sessions/{client.create_session(id='kept')['id']}")
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(problem_beside(page, "token-form", "token")).to_contain_text("needs its token")
        page.locator("[name=token]").fill(settings["token"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()
        stream(client, "kept")
        expect(figure(page, "Samples")).to_have_text("5k")
    expect(page.locator("#offline")).to_contain_text("The server does not answer")

    with local_server(port=urlsplit(server.url).port, **settings), Client(server.url, settings["token"]) as client:
        expect(page.locator("#offline")).to_be_hidden()
        stream(client, "kept")
        expect(figure(page, "Samples")).to_have_text("10k")


@pytest.mark.slow
def test_a_damaged_session_can_be_restored_and_a_simulation_starts_again(page, tmp_path, expected_errors):
    expected_errors += ["status of 409", "net::ERR_", "WebSocket connection"]
    with local_server(data_dir=tmp_path) as server, Client(server.url) as client:
        stream(client, client.create_session(id="hurt")["id"])
        client.save_snapshot("hurt", "whole")
        page.goto(f"{server.url}/#simulate")
        expect(page.locator("#contenders .state").first).to_have_text("locked")
        page.evaluate("location.hash = '#sessions/hurt'")
        expect(figure(page, "Samples")).to_have_text("5k")
    with closing(sqlite3.connect(tmp_path / "sessions.sqlite")) as store, store:
        assert store.execute("update sessions set latest = x'00'").rowcount == 1

    with local_server(data_dir=tmp_path, port=urlsplit(server.url).port):
        expect(page.locator("#session-problem")).to_contain_text("cannot be opened")
        expect(page.locator("#plots")).to_be_hidden()
        button(page, "Restore whole").click()
        expect(figure(page, "Samples")).to_have_text("5k")
        expect(page.locator("#session-problem")).to_be_hidden()
        expect(page.locator("#session-list").get_by_text("(simulated)")).to_have_count(2)


def test_the_delay_the_offset_and_the_diagnosis_are_shown(page, client):
    (x, d), session = antennas(2, -200), open_session(page, client, inputs=2, delay="auto")
    expect(figure(page, "Delay")).to_have_text("not found")
    expect(page.locator("#diagnosis")).to_be_hidden()
    with client.stream(session) as writer:
        writer.process(x, d * np.exp(2j * np.pi * 1e-5 * np.arange(len(d))) + 0.02)
    metrics = client.session(session)["metrics"]
    expect(figure(page, "Samples")).to_have_text("20k")
    expect(figure(page, "Delay")).to_have_text(f"{metrics['delay']} samples")
    expect(figure(page, "Held back")).to_have_text(f"{metrics['held']} samples")
    expect(figure(page, "Carrier offset")).to_contain_text("cycles/sample")
    expect(page.locator("#diagnosis")).to_contain_text("d holds a constant")
    assert is_drawn(page, "Taps")


def test_markup_in_a_diagnosis_stays_text(page, client):
    def with_markup(socket):
        def forward(text):
            socket.send(text.replace('"diagnosis":null', '"diagnosis":"<b>turn it up</b>"'))

        socket.connect_to_server().on_message(forward)

    page.route_web_socket(re.compile("/watch$"), with_markup)
    open_session(page, client)
    expect(page.locator("#diagnosis")).to_have_text("<b>turn it up</b>")
