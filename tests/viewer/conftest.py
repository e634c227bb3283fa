import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support import outside

WAIT_MS = 30_000


# For a module only: while Playwright is open, its thread can run no async test.
@pytest.fixture(scope="module")
def browser():
    path = outside.program("chromium", "chromium-browser", "google-chrome")
    expect.set_options(timeout=WAIT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=path, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.fixture
def page(browser):
    """A test fails if its page throws, breaks its own policy, or asks anything of another host."""
    context = browser.new_context(
        viewport={"width": 1440, "height": 1200}, permissions=["clipboard-read", "clipboard-write"]
    )
    page, faults = context.new_page(), []

    def note_request(request):
        if not request.url.removeprefix("blob:").startswith("http://127.0.0.1:"):
            faults.append(request.url)

    def note_message(message):
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    page.on("pageerror", faults.append)
    page.on("request", note_request)
    page.on("console", note_message)
    yield page
    context.close()
    assert not faults


@pytest.fixture
def run(mcp_server):
    """The review finishes only when a test says so."""
    run = mcp_server.create_run(update_on="manual")
    yield run
    run.delete()


@pytest.fixture
def live(page, mcp_server, run):
    """The page, watching `run`."""
    page.goto(f"{mcp_server.origin}/#{run.id}")
    expect(page.locator("#empty")).to_be_visible()
    return page
