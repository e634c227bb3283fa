"""Starting, choosing and losing runs, and losing the server, in a real browser."""

import re
import signal
import sys

import pytest
from playwright.sync_api import expect

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.testing import serving
from tests.support.server import server_process
from tests.viewer.support import (
    POSTING,
    choose,
    downloaded,
    initialize,
    post,
    press,
    row,
    send,
    type_into,
)


def run_ids(control):
    return {it["id"] for it in control.request("GET", "/api/runs")["runs"]}


def test_a_double_click_starts_one_run_which_can_be_deleted(live, run, mcp_server):
    post(run.url, initialize("earlier"))
    expect(live.locator("#checklist .reached")).to_have_count(1)
    before = run_ids(mcp_server)
    press(live, "New run…")
    choose(live.get_by_label("Scenario"), "board")
    live.get_by_role("button", name="Start run").dblclick()
    expect(live.locator("#uri")).to_have_value(re.compile("board://"))
    expect(live.locator("#checklist")).to_be_hidden()
    expect(live.locator(".row")).to_have_count(0)
    assert run_ids(mcp_server) - before == {live.url.partition("#")[2]}

    live.once("dialog", lambda dialog: dialog.accept())
    press(live, "Delete run")
    expect(live.locator("#run option:checked")).to_have_text("default · review")
    expect(live.locator("#delete-run")).to_be_hidden()
    assert run_ids(mcp_server) == before
    choose(live.get_by_label("Run", exact=True), run.id[:8])
    expect(row(live, "initialize")).to_have_count(1)


def test_the_page_asks_for_its_token_and_then_carries_it(page):
    with serving(ServerSettings(port=0, log_level="silent", token="s3cret/+")) as control:
        assert page.goto(control.origin).status == 401
        notice = page.locator("#needs-token")
        expect(notice).to_contain_text("/?token=TOKEN", use_inner_text=True)
        type_into(page.get_by_label("Token"), "guess€\n")
        expect(notice).to_contain_text("is wrong", use_inner_text=True)
        type_into(page.get_by_label("Token"), "s3cret/+\n")

        page.locator("#first-play").click()
        expect(notice).to_be_hidden()
        expect(row(page, "resources/read result").first).to_be_visible()
        expect(page.locator("#client-token")).to_be_visible()
        page.goto(f"{control.origin}/?token=s3cret/+")  # as it was pasted
        row(page, "server/discover").click()
        expect(page.locator(".bytes").first).to_contain_text("Authorization: [redacted]")
        assert not [it for it in control.default.trace() if it.get("event") == "refused"]


def test_the_page_says_what_to_do_when_its_server_or_run_is_gone(page):
    with serving() as control:
        page.goto(f"{control.origin}/#{control.create_run(scenario='board').id}")
        expect(page.locator("#first-play")).to_be_visible()
    expect(page.locator("#offline")).to_be_visible()
    expect(page.locator("#play")).to_be_disabled()
    expect(page.locator("#empty")).to_have_text("Nothing on the wire yet", use_inner_text=True)

    same_port = ServerSettings(port=int(control.origin.rpartition(":")[2]), log_level="silent")
    with serving(same_port) as control:
        expect(page.locator("#ended")).to_be_visible()
        expect(page.locator("#offline")).to_be_hidden()
        expect(page.locator("#play")).to_be_disabled()
        press(page, "Start one like it")
        expect(page.locator("#status")).to_have_text("live")
        expect(page.locator("#run option:checked")).to_contain_text("board")

        choose(page.get_by_label("Run", exact=True), "default")
        post(control.default.url, initialize("before"))
        expect(row(page, "initialize")).to_have_count(1)
    expect(page.locator("#status")).to_have_text("offline")

    with serving(same_port) as control:
        send("POST", control.default.url, b"{", POSTING)
        expect(page.locator(".row").first).to_contain_text("not JSON")
        expect(row(page, "initialize")).to_have_count(0)
        expect(page.locator("#news")).to_contain_text("This is its new trace")


def test_the_dialog_finds_a_case_of_any_workload_and_says_what_it_will_start(live):
    live.set_viewport_size({"width": 360, "height": 560})
    plan = live.locator("#run-plan")
    press(live, "New run…")
    live.keyboard.type("tools/output-schema-is-2020-12")
    expect(plan).to_contain_text("Starts tools/output-schema-is-2020-12 with the workload tools")
    expect(live.get_by_label("Scenario")).to_be_hidden()
    expect(live.locator("#run-start")).to_be_in_viewport(ratio=1)
    press(live, "Cancel")
    press(live, "New run…")
    choose(live.get_by_label("Scenario"), "board")
    expect(plan).to_have_text("Starts the scenario board, with no fault.")
    expect(live.get_by_label("Workload")).to_be_hidden()


def test_a_board_is_changed_from_the_page_and_a_deletion_elsewhere_is_named(page, mcp_server):
    run = mcp_server.create_run(scenario="board")
    page.goto(f"{mcp_server.origin}/#{run.id}")
    page.locator("#first-play").click()
    expect(row(page, "resources/read result")).to_have_count(1)
    press(page, "Call a tool…")
    type_into(page.get_by_label("board", exact=True), "sprint")
    type_into(page.get_by_label("task", exact=True), "nothing\n")
    expect(page.locator("#tool-error")).to_contain_text("no task named")
    type_into(page.get_by_label("task", exact=True), "design\n")
    expect(page.locator("#toast")).to_have_text("design: done")
    expect(page.locator(".subscription")).to_contain_text("It worked")

    press(page, "Stop")
    run.delete()
    expect(page.locator("#ended")).to_contain_text("This run was deleted", use_inner_text=True)
    assert b"complete_task" in downloaded(page)
    page.reload()
    expect(page.locator("#news")).to_contain_text("it was deleted")


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGSTOP")
def test_a_suspended_server_is_not_called_live(page):
    with server_process() as server:
        page.goto(server.origin)
        expect(page.locator("#status")).to_have_text("live")
        server.process.send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("#status")).to_have_text("not answering")
        finally:
            server.process.send_signal(signal.SIGCONT)
        expect(page.locator("#status")).to_have_text("live")
