"""What the tests in a browser do again and again."""

import pytest

from steadytap import simulation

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
    return within.locator(f".figures:visible > div:has(dt:text-is('{name}')) dd")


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
        page.locator(f"section:visible [name={field}]").set_input_files(file_of(f"{field}.cf32", samples))


def file_of(name, contents):
    return {"name": name, "mimeType": "application/octet-stream", "buffer": bytes(contents)}


def drop(page, zone, name, contents):
    make = """([name, bytes]) => {
      const transfer = new DataTransfer();
      transfer.items.add(new File([new Uint8Array(bytes)], name));
      return transfer;
    }"""
    zone.dispatch_event("drop", {"dataTransfer": page.evaluate_handle(make, [name, list(bytes(contents))])})


def downloaded(page, control):
    with page.expect_download() as download:
        control.click()
    return download.value.path()


def other_session(page, than):
    page.wait_for_url(lambda url: "#sessions/" in url and not url.endswith(than))
    return chosen_session(page)
