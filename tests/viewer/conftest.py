from contextlib import suppress

import pytest
from playwright.sync_api import expect, sync_playwright

from mcp_sub_server.testing import ControlError
from tests.support import outside

WAIT_MS = 30_000
BLANK, VIEWPORT = "about:blank", {"width": 1200, "height": 1200}
# Undoes what outlasts a change of run. The default run is never deleted, so its feed would go on.
TIDY = """() => {
  document.querySelector("dialog[open]")?.close();
  document.activeElement.blur();
  document.getElementById("everything").checked = false;
  document.getElementById("toast").replaceChildren();
  return document.getElementById("run").value !== "default";
}"""
# As few processes as it can do with: starting them is much of what a page costs.
SWITCHES = [
    *("--disable-gpu", "--in-process-gpu", "--disable-software-rasterizer", "--disable-quic"),
    *("--renderer-process-limit=1", "--disable-site-isolation-trials"),
]


# For this folder only: while Playwright is open, its thread can run no async test.
@pytest.fixture(scope="package")
def tab():
    """One for all the tests, since a new one costs more than most of them do."""
    # The first is Chromium without its user interface, which saves much of the CPU time.
    path = outside.program(
        "chromium-headless-shell", "chromium", "chromium-browser", "google-chrome"
    )
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=SWITCHES)
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])
        browser.close()


@pytest.fixture
def guarded_tab(tab):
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
    if tab.viewport_size != VIEWPORT:
        tab.set_viewport_size(VIEWPORT)
    yield tab
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not faults


@pytest.fixture
def page(guarded_tab):
    """Blank, before the test and after it."""
    if guarded_tab.url != BLANK:
        guarded_tab.goto(BLANK)
    yield guarded_tab
    guarded_tab.goto(BLANK)


@pytest.fixture
def run(mcp_server):
    """The review finishes only when a test says so."""
    run = mcp_server.create_run(update_on="manual", tool=True)
    yield run
    with suppress(ControlError):  # the test may have deleted it
        run.delete()


@pytest.fixture
def live(guarded_tab, mcp_server, run):
    """The page, watching `run`. Loading it costs more than most tests do, so it is used again."""
    guarded_tab.goto(f"{mcp_server.origin}/#{run.id}")
    expect(guarded_tab.locator("#empty-url:visible")).to_have_text(run.url)
    yield guarded_tab
    if not guarded_tab.evaluate(TIDY):
        guarded_tab.goto(BLANK)
