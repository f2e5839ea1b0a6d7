import shutil
from urllib.parse import urlsplit

import pytest

# Chromium would otherwise call its maker's servers.
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="package")
def browser():
    """For this folder only: Playwright holds the thread's event loop, which other tests need."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    playwright.expect.set_options(timeout=60_000)
    with playwright.sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=chromium, args=[*QUIET, "--no-first-run", "--disable-gpu"])


@pytest.fixture
def expected_errors():
    """What the console may say. The browser itself logs each refused request and each lost connection."""
    return []


@pytest.fixture
def page(browser, expected_errors):
    """A tab that fails its test for a console error or a request to another host.

    It notes its `questions`, and agrees to each unless `answers` has a text or `False` for it.
    """
    errors, addresses = [], []
    with browser.new_context(viewport={"width": 1280, "height": 900}) as context:
        tab = context.new_page()
        tab.questions, tab.answers = [], []

        def answer(dialog):
            tab.questions.append(dialog.message)
            given = tab.answers.pop(0) if tab.answers else ""
            dialog.dismiss() if given is False else dialog.accept(given)

        context.set_default_timeout(60_000)
        tab.on("dialog", answer)
        tab.on("pageerror", lambda error: errors.append(str(error)))
        tab.on("console", lambda message: errors.append(message.text) if message.type == "error" else None)
        tab.on("request", lambda request: addresses.append(request.url))
        tab.on("websocket", lambda socket: addresses.append(socket.url))
        yield tab
    assert [error for error in errors if not any(part in error for part in expected_errors)] == []
    assert len({urlsplit(url).netloc for url in addresses if not url.startswith(("data:", "blob:"))}) == 1
