"""Runs with a fault case, in a real browser."""

import re
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from mcp_sub_server.workloads.catalogue import CASES
from tests.grading.trials import PLAIN
from tests.support.server import COMMAND, environment
from tests.viewer.support import UPDATED, choose, downloaded, open_file, press, row, type_into

FOREIGN_ID = "subscription/update-foreign-id"


@pytest.fixture
def start(live, mcp_server, run):
    """Starts a run through the dialog."""

    def start(case, workload="subscribe"):
        press(live, "New run…")
        live.get_by_label("Fault case", exact=True).fill(case)
        expect(live.locator("#case-about b")).to_have_text(case)
        if live.locator("#workload").input_value() != workload:
            choose(live.locator("#workload"), workload)
            live.locator("#case-filter").click()
        live.keyboard.press("Enter")
        expect(live.locator("#case .fault")).to_contain_text(case)
        expect(live.locator("#run-dialog")).to_be_hidden()
        started.append(live.url.partition("#")[2])

    started = []
    yield start
    for run_id in started:
        mcp_server.request("DELETE", f"/api/runs/{run_id}")


def test_a_case_is_started_and_its_fault_and_verdict_are_shown(live, start):
    start(FOREIGN_ID)
    expect(live.locator("#checklist")).to_be_hidden()
    expect(live.get_by_label("Revision").locator("option")).to_have_text(["2026-07-28"])
    live.locator("#first-play").click()
    verdict = live.locator("#case .verdict")
    expect(verdict).to_have_text("pass")

    injected = live.locator(".row", has=live.locator(".chip.fault"))
    expect(injected.locator(".title")).to_have_text([UPDATED])
    injected.click()
    detail = live.locator("#detail")
    expect(detail.locator(".card.fault")).to_contain_text(f"{FOREIGN_ID} illegal")
    expect(detail.locator(".card.bad")).to_contain_text("listen.tag")
    expect(detail.locator(".faulty")).to_contain_text("subscriptionId")

    row(live, UPDATED).last.click()
    expect(detail.locator(".ties")).to_contain_text("After the fault")
    expect(detail.locator(".card")).to_have_text("valid ResourceUpdatedNotification 2026-07-28")
    live.locator("#case .good .link").first.click()
    expect(live.locator(".is-fault")).to_have_attribute("aria-selected", "true")

    # The fault fires only once, so playing again starts the case over.
    live.locator("#play").click()
    expect(injected).to_have_count(2)
    second = live.locator(".is-fault").last.get_attribute("data-n")
    expect(live.locator("#case .good .link").first).to_have_text(f"#{second}")

    shown = live.locator("#case").text_content()
    open_file(live, downloaded(live))
    expect(live.locator("#status")).to_have_text("saved")
    expect(live.locator("#case")).to_have_text(shown)


def test_a_case_of_the_old_transport_is_offered_and_played_there(live, start):
    start("sse/endpoint-relative")
    expect(live.locator("#empty-url")).to_have_text(re.compile(r"/r/\w+/sse$"))
    live.locator("#first-play").click()
    expect(live.locator("#case .verdict")).to_have_text("pass")


@pytest.mark.parametrize(
    "choice",
    [("sse/bom-opens-stream", "subscribe"), ("jsonrpc/progress-after-response", "tools")],
)
def test_play_gives_the_verdict_of_fuzz_in_the_revision_that_is_offered(live, start, choice):
    start(*choice)
    live.locator("#first-play").click()
    expect(live.locator("#case .verdict")).to_have_text("pass", timeout=30_000)


def test_the_findings_list_the_rule_that_the_verdict_cites(live, tmp_path):
    fuzz = [*COMMAND, "fuzz", "--cases", "lifecycle/session-gone-at-request", "--traces", tmp_path]
    client = [*PLAIN, "--habit", "gives-up"]
    subprocess.run([*fuzz, "--revision", "2025-11-25", "--", *client], env=environment())
    (trace,) = tmp_path.glob("*session-gone*.jsonl")
    open_file(live, trace.read_bytes())
    expect(live.locator("#case .bad")).to_contain_text("c.reinit-404")
    expect(live.locator("#findings")).to_contain_text("c.reinit-404")
    expect(live.locator("#client option")).to_have_count(2)  # one is "All clients"


def test_a_client_that_gives_up_says_why(live, start):
    start("lifecycle/greeting-refused")
    live.locator("#first-play").click()
    expect(live.locator("#gave-up")).to_be_visible()
    expect(live.locator("#case .verdict")).to_have_text("pass")
    expect(live.locator("#case .outcome")).to_have_text("gave up")
    refusal = live.locator(".is-error", has=live.locator(".chip.fault")).last
    expect(live.locator("#gave-up")).to_contain_text(refusal.locator(".gist").text_content())


def test_the_catalogue_is_searched_and_chosen_from_by_keyboard(live):
    def listed():
        return [it.partition(" ")[0] for it in live.locator("#cases option").all_text_contents()]

    press(live, "New run…")
    keys, about = live.keyboard, live.locator("#case-about b")
    keys.type("bom")
    assert "sse/bom-opens-stream" in listed()
    assert FOREIGN_ID not in listed()
    keys.press("ArrowDown")
    expect(about).to_have_text(listed()[1])
    keys.press("Tab")
    keys.press("ArrowUp")
    expect(live.locator("#cases")).to_be_focused()
    expect(about).to_have_text(listed()[0])

    type_into(live.locator("#case-filter"), "legal")
    assert {CASES[it].kind for it in listed()} == {"legal"}
    keys.press("Tab")
    keys.press("Escape")
    expect(live.locator("#run-dialog")).to_be_hidden()


@pytest.mark.parametrize(("workload", "calls"), [("tools", 3), ("call", 1)])
def test_each_workload_is_played(live, start, workload, calls):
    start("sse/crlf", workload)
    expect(live.locator("#publish")).to_be_hidden()
    live.locator("#first-play").click()
    expect(live.locator("#case .good .outcome")).to_have_text("coped")
    expect(row(live, "tools/call")).to_have_count(calls)
    expect(live.locator("#checklist")).to_be_hidden()


def test_what_is_beyond_our_limits_is_not_called_invalid(live, start):
    start("jsonrpc/huge-numbers")
    live.locator("#first-play").click()
    injected = live.locator(".row", has=live.locator(".chip.fault")).first
    expect(injected.locator(".title")).to_have_text("not checked")
    expect(live.locator("#findings")).to_contain_text("could not be checked")
    expect(live.locator("#findings")).not_to_contain_text("json.syntax")


def test_problems_only_keeps_what_the_verdict_cites(live, start):
    start("sse/bom-opens-stream")
    live.locator("#first-play").click()
    expect(row(live, "exit")).to_have_count(1)
    live.get_by_label("Problems only").check()
    expect(row(live, "resources/read")).to_have_count(0)
    expect(row(live, "stdout")).to_have_count(1)
    for link in live.locator("#case .good .link").all():
        expect(live.locator(f"#record-{link.text_content()[1:]}")).to_be_visible()


def test_a_control_run_that_failed_says_why(live, tmp_path):
    """The client follows the whole review, which a case would pass, but then exits with 3."""
    client = "import atexit, os, runpy; atexit.register(os._exit, 3); "
    client += "runpy.run_module('mcp_sub_server.followers.reference', run_name='__main__')"
    fuzz = [*COMMAND, "fuzz", "--cases", "sse/crlf", "--traces", tmp_path, "--"]
    subprocess.run([*fuzz, sys.executable, "-c", client], env=environment(), capture_output=True)
    (trace,) = tmp_path.glob("*control.jsonl")
    open_file(live, trace.read_bytes())
    expect(live.locator("#case .bad")).to_contain_text("the control run failed")
    expect(live.locator("#case .bad")).to_contain_text("must then exit 0")
    expect(live.locator("#case .good")).to_have_count(0)
