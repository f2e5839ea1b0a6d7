"""What holds for the whole page: refusals in words, narrow screens, and the keyboard."""

import httpx
import pytest

from tests.page.browsing import (
    SYSTEM,
    button,
    choose_files,
    chosen_session,
    expect,
    figure,
    open_session,
    problem_beside,
)

pytestmark = pytest.mark.slow


def test_the_servers_message_stands_beside_its_field(page, client, expected_errors):
    expected_errors.append("status of 422")
    open_session(page, client)
    page.locator("#retune-form [name=step_size]").fill("fast")
    button(page, "Apply").click()
    expect(problem_beside(page, "retune-form", "step_size")).to_contain_text("number")

    page.get_by_label("Snapshot name").fill("a/b")
    button(page, "Save snapshot").click()
    expect(problem_beside(page, "snapshot-form", "name")).to_contain_text("must not start with a dot, nor hold a slash")

    page.get_by_text("New session").click()
    page.locator("#create-form [name=taps]").fill("0")
    button(page, "Create").click()
    expect(problem_beside(page, "create-form", "taps")).to_contain_text("from 1 to")
    page.locator("#create-form [name=taps]").fill("")
    page.locator("#is-receiver").check()
    page.locator("[name='receiver.sample_rate']").fill("1.2e6")
    button(page, "Create").click()
    expect(problem_beside(page, "create-form", "receiver.sample_rate")).to_contain_text("is 1.2")
    expect(page.locator("#create-form .problem")).to_have_count(1)

    page.get_by_role("link", name="Identify").click()
    button(page, "Identify").click()
    expect(problem_beside(page, "identify-form", "x")).to_contain_text("must be an uploaded file")
    choose_files(page, x=SYSTEM.x, d=0 * SYSTEM.d)
    button(page, "Identify").click()
    expect(problem_beside(page, "identify-form", "d")).to_contain_text("d has no signal")


@pytest.mark.parametrize("view", ["sessions", "survey", "simulate", "identify", "predistort"])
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
        for _ in range(30):
            page.keyboard.press("Shift+Tab" if backwards else "Tab")
            if page.locator(f"{selector}:focus").count():
                return page.keyboard.press(key)
        pytest.fail(f"the keyboard does not reach {selector}")

    for listed in client.sessions():
        client.delete(listed["id"])
    page.goto(client.url)
    expect(page.locator("#no-sessions")).to_be_visible()
    tab_to("#create > summary")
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
    expect(page.locator("#simulate .value").first).to_have_text("26 dB")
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


def test_a_browser_may_not_keep_the_files_of_an_older_release(server):
    for path in ("/", "/page/sessions/list.js"):
        assert httpx.get(server.url + path, trust_env=False).headers["cache-control"] == "no-cache"
