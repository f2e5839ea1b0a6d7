"""The page tells the truth while other tabs, the network and the server change things under it."""

import re
import sqlite3
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from steadytap_cli.local import local_server
from steadytap_client import Client
from tests.page.browsing import button, expect, figure, is_drawn, open_session, problem_beside, stream
from tests.service.servers import wait_until

pytestmark = pytest.mark.slow


def test_two_tabs_keep_each_others_changes(page, client):
    session, other = open_session(page, client, algorithm="mccc", step_size=0.01), page.context.new_page()
    step, width = (page.locator(f"#retune-form [name={name}]") for name in ("step_size", "kernel_width"))
    width.fill("3")
    other.goto(page.url)
    other.get_by_label("Step size").fill("0.02")
    button(other, "Apply").click()
    expect(step).to_have_value("0.02")
    expect(width).to_have_value("3")
    with page.expect_request(lambda request: request.method == "PATCH") as sent:
        button(page, "Apply").click()
    assert sent.value.post_data_json == {"kernel_width": 3}
    expect(other.locator("#retune-form [name=kernel_width]")).to_have_value("3")

    step.fill("0.5")
    client.retune(session, step_size=0.03, frozen=True, name="renamed")
    client.save_snapshot(session, "from afar")
    expect(page.get_by_text("Changed elsewhere to 0.03")).to_be_visible()
    expect(step).to_have_value("0.5")
    expect(button(page, "Unfreeze")).to_be_visible()
    expect(page.locator("#session-name")).to_have_text("renamed")
    expect(button(page, "Restore from afar")).to_be_visible()


@pytest.mark.parametrize("cut", ["closed", "silent"])
def test_figures_are_marked_stale_until_the_watch_is_back(page, client, cut):
    sockets, is_cut = [], False

    def relay(socket):
        sockets.append(socket)
        if not is_cut:
            socket.connect_to_server().on_message(lambda text: is_cut or socket.send(text))

    page.clock.install()
    page.route_web_socket(re.compile("/watch$"), relay)
    session = open_session(page, client)
    is_cut = True
    sockets[-1].close(code=1001) if cut == "closed" else page.clock.fast_forward(5000)
    expect(page.locator("#session-state")).to_have_text("stale")
    expect(page.locator("#live .stale")).to_contain_text("What you see is from")
    expect(page.locator("#live .figures")).to_have_css("opacity", "0.4")
    stream(client, session)
    is_cut = False
    sockets[-1].close(code=1001)
    expect(figure(page, "Samples")).to_have_text("5k")
    expect(page.locator("#session-state")).to_have_text("adapting")
    expect(page.locator("#live .stale")).to_be_hidden()


def test_a_deleted_session_that_is_made_again_loses_its_mark(page, client, expected_errors):
    expected_errors += ["status of 404", "WebSocket connection"]
    session = open_session(page, client)
    client.delete(session)
    expect(page.locator("#session-state")).to_have_text("missing")
    expect(page.locator("#live")).to_be_hidden()
    stream(client, client.create_session(id=session, algorithm="nlms")["id"])
    expect(figure(page, "Samples")).to_have_text("5k")
    expect(page.locator("#session-problem")).to_be_hidden()
    expect(page.locator("#session-name")).to_have_text("nlms")


def test_a_server_with_a_token_dies_and_comes_back_with_a_damaged_session(page, tmp_path, expected_errors):
    """One test, since a server is slow to start."""
    settings = {"token": "s3cret+/=?", "data_dir": tmp_path}
    expected_errors += ["status of 401", "status of 404", "status of 409", "net::ERR_", "WebSocket connection"]
    with local_server(**settings) as server, Client(server.url, settings["token"]) as client:
        for session in ("kept", "hurt", "mended"):
            stream(client, client.create_session(id=session)["id"])
            client.save_snapshot(session, "whole")
        page.goto(f"{server.url}/#simulate")
        page.get_by_label("Token", exact=True).fill("wrong")
        page.keyboard.press("Enter")
        expect(problem_beside(page, "token-form", "token")).to_contain_text("needs its token")
        page.locator("[name=token]").fill(settings["token"])
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_hidden()
        expect(page.locator("#contenders .state").first).to_have_text("locked")
        crashed = {session["id"] for session in client.sessions("simulated")}
        server.process.kill()
    expect(page.locator("#offline")).to_contain_text("The server does not answer")
    expect(page.locator("#contenders .state")).to_have_text(["stale", "stale"])
    with closing(sqlite3.connect(tmp_path / "sessions.sqlite")) as store, store:
        store.execute("update sessions set latest = x'00' where id in ('hurt', 'mended')")

    with local_server(port=urlsplit(server.url).port, **settings), Client(server.url, settings["token"]) as client:
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#contenders .state").first).to_have_text("locked")
        assert len(crashed) == 2
        wait_until(lambda: not crashed & {session["id"] for session in client.sessions()})

        page.evaluate("location.hash = '#sessions/kept'")
        expect(figure(page, "Samples")).to_have_text("5k")
        assert all(is_drawn(page, title) for title in ("Before", "After", "Error and kernel width", "Input spectrum"))

        for session in ("hurt", "mended"):
            page.locator(f"a[href='#sessions/{session}']").click()
            expect(page.locator("#session-problem")).to_contain_text(f"'{session}' cannot be opened")
            expect(page.locator("#live")).to_be_hidden()
            button(page, "Restore whole").click() if session == "hurt" else client.restore(session, "whole")
            expect(figure(page, "Samples")).to_have_text("5k")
            expect(page.locator("#session-problem")).to_be_hidden()
            expect(page.locator("#session-list [data-state=damaged]")).to_have_count(0)
