"""The Simulate view."""

import re

import pytest

from tests.page.browsing import button, decibels, expect, figure, is_drawn
from tests.service.servers import wait_until

pytestmark = pytest.mark.slow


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


@pytest.mark.parametrize("way", ["another view", "another page", "at once"])
def test_leaving_deletes_the_sessions(page, client, way):
    page.goto(client.url)
    expect(page.locator("[name=algorithm] option").first).to_be_attached()
    with page.expect_websocket(lambda socket: "/simulation" in socket.url) as opened:
        page.get_by_role("link", name="Simulate", exact=True).click()
    if way != "at once":
        expect(page.locator("#contenders .state")).to_have_text([re.compile("locked|searching")] * 2)
        assert client.sessions("simulated")
    if way == "another page":
        page.goto("about:blank")
    else:
        page.evaluate("location.hash = '#identify'")
        opened.value.is_closed() or opened.value.wait_for_event("close")
    wait_until(lambda: not client.sessions("simulated"))


def test_the_sliders_have_names(page, client):
    page.goto(f"{client.url}/#simulate")
    for name in ("Signal to noise", "Samples hit by impulses", "Typical impulse above the signal"):
        expect(page.get_by_role("slider", name=name, exact=True)).to_have_attribute(
            "aria-valuetext", re.compile("dB|%")
        )
