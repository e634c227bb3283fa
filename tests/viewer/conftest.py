from contextlib import suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from mcp_sub_server.testing import ControlError
from tests.support import outside

WAIT_MS = 30_000
# As few processes as it can do with: starting them is much of what a page costs.
SWITCHES = [
    *("--disable-gpu", "--in-process-gpu", "--disable-software-rasterizer", "--disable-quic"),
    *("--renderer-process-limit=1", "--disable-site-isolation-trials"),
]


# For this folder only: while Playwright is open, its thread can run no async test.
@pytest.fixture(scope="package")
def tab():
    """One for all the tests, since a new one costs more than most of them do."""
    path = outside.program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=SWITCHES)
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def page(tab):
    """A test fails if its page throws, breaks its own policy, or asks anything of another host."""
    faults = []

    def note_error(error):
        faults.append(error)

    def note_request(request):
        if not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            faults.append(request.url)

    def note_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    listeners = {"pageerror": note_error, "request": note_request, "console": note_message}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1200, "height": 1200})
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto("about:blank")
    assert not faults


@pytest.fixture
def run(mcp_server):
    """The review finishes only when a test says so."""
    run = mcp_server.create_run(update_on="manual", tool=True)
    yield run
    with suppress(ControlError):  # the test may have deleted it
        run.delete()


@pytest.fixture
def live(page, mcp_server, run):
    """The page, watching `run`."""
    page.goto(f"{mcp_server.origin}/#{run.id}")
    expect(page.locator("#empty")).to_be_visible()
    return page
