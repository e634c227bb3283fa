"""The page on a trace that has a recorder and no run, as the tap's has."""

import asyncio
import threading

import pytest
from playwright.sync_api import expect

from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.server.store.memory import TraceBuffer
from mcp_sub_server.trace import records
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.web.viewer.feed import Feed
from mcp_sub_server.web.viewer.single_trace import viewer_site
from mcp_sub_server.wire.connection import Capacity
from mcp_sub_server.wire.listener import Guards, HttpListener
from tests.viewer.support import acknowledged, listen, piped, row, tagged, type_into


@pytest.fixture
def record(page):
    """Opens the page, and gives a function that adds records to its trace."""
    loop, store = asyncio.new_event_loop(), TraceBuffer("tap")
    recorder = Recorder(store, [])
    guards = Guards(exposed=False, origins=(), hosts=())
    check = LiveCheck(store, recorder, sides=())
    site = viewer_site(Feed(), check, store, guards, title="tap of their server")
    thread = threading.Thread(target=loop.run_forever)
    thread.start()

    def on_loop(work):
        return asyncio.run_coroutine_threadsafe(work, loop).result(30)

    async def start():
        listener = HttpListener(site.serve_alone, Capacity(100, 2**20))
        return listener, await listener.listen("127.0.0.1", 0)

    def record(*entries):
        for it in piped(*entries):
            loop.call_soon_threadsafe(recorder.record, it.kind, it.wire, it.fields, it.data)

    listener, port = on_loop(start())
    page.goto(f"http://127.0.0.1:{port}/")
    yield record
    page.goto("about:blank")
    on_loop(listener.close())
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


def test_it_is_followed_live_with_no_control_of_a_run(page, record):
    expect(page.locator("#empty")).to_have_text("Nothing on the wire yet", use_inner_text=True)
    expect(page.get_by_role("button")).to_have_text(["Open file…", "Download"])
    expect(page.locator("#run")).to_have_text("tap of their server")

    record(("in", listen(1)), ("out", acknowledged(1)))
    expect(row(page, "notifications/subscriptions/acknowledged")).to_contain_text("for #1")
    expect(page.locator("#checklist")).to_be_hidden()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    assert [it.kind for it in records.load(download.value.path().read_text())["tap"]] == [
        "in",
        "out",
    ]


def test_the_rules_broken_by_either_side_are_listed(page, record):
    record(("in", listen(1)), ("out", acknowledged(1)), ("out", tagged(9, uri="a://b")))
    record(("in", listen(2) | {"method": "resources/read"}))
    cards = page.locator("#findings .card")
    expect(cards.filter(has_text="listen.tag")).to_contain_text("by the server")
    expect(cards.filter(has_text="rpc.schema")).to_contain_text("by the client")
    expect(page.locator("#client")).to_contain_text("piped · 2026-07-28")


def test_an_old_row_changes_when_a_later_record_changes_its_meaning(page, record):
    def answered(request_id):
        return "out", {"jsonrpc": "2.0", "id": request_id, "result": {}}

    def ping(request_id):
        return "in", {"jsonrpc": "2.0", "id": request_id, "method": "ping"}

    type_into(page.get_by_label("Filter"), "slow")
    record(ping("slow"), *(entry(n) for n in range(100) for entry in (ping, answered)))
    expect(page.locator("#shown")).to_have_text("1 of 201 records")
    expect(row(page, "ping")).to_contain_text("note")
    record(answered("slow"))
    expect(row(page, "ping result")).to_be_visible()
    expect(row(page, "ping")).not_to_contain_text("note")
