"""The page in a real browser, watching a real server."""

import re

import pytest
from playwright.sync_api import expect

from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.store import base
from tests.viewer.support import UPDATED, choose, initialize, post, row, type_into


def play(page, run, revision):
    choose(page.get_by_label("Revision"), revision)
    page.locator("#play").click()
    expect(page.locator("#level")).to_have_text("level 4 of 6")
    expect(row(page, "resources/read result")).to_have_count(1)
    run.wait_for_subscriber(URI)


@pytest.mark.parametrize(
    ("revision", "subscribe", "opener"),
    [
        ("2026-07-28", "subscriptions/listen", "subscriptions/listen"),
        ("2025-11-25", "resources/subscribe", "GET"),
        ("2024-11-05", "resources/subscribe", "GET"),
    ],
)
def test_the_reference_client_is_followed_live(live, run, revision, subscribe, opener):
    play(live, run, revision)
    expect(live.locator("#empty")).to_be_hidden()
    expect(row(live, opener).locator(".lane.opens")).to_have_count(1)
    run.advance()

    update = row(live, UPDATED)
    expect(update).to_contain_text(f"for #{row(live, subscribe).get_attribute('data-n')}")
    expect(update.locator(".lane.here")).to_have_count(1)
    reread = row(live, "resources/read result").nth(1)
    expect(reread).to_contain_text("status: reviewed")
    expect(reread.locator(".took")).to_have_text(re.compile(r"[\d.]+ m?s"))
    expect(live.locator("#steps .reached", has_text="was sent the update")).to_be_visible()

    update.click()
    detail = live.locator("#detail")
    expect(detail.locator(".card.good")).to_have_text(
        f"valid ResourceUpdatedNotification {revision}"
    )
    expect(detail.locator(".json")).to_contain_text(f'"uri": "{URI}"')
    sent = next(it["text"] for it in run.trace() if it.get("method") == UPDATED)
    assert detail.locator(".bytes").first.text_content() == sent.replace("\n", "\\n\n")
    expect(detail.locator(".bytes").last).to_contain_text("Content-Type: text/event-stream\\r\\n")

    live.locator("#stop").click()
    expect(live.locator(".lane.closes")).to_have_count(1)
    expect(live.locator("#stop")).to_be_disabled()
    live.get_by_label("Problems only").check()
    expect(live.locator("#no-match")).to_be_visible()


def test_the_buttons_publish_and_end_a_stream_in_each_way(live, run):
    play(live, run, "2026-07-28")
    live.get_by_role("button", name="Publish update").click()
    expect(row(live, UPDATED)).to_have_count(1)

    live.set_viewport_size({"width": 1200, "height": 2400})
    result, cancelled = "subscriptions/listen result", "notifications/cancelled"
    for count, (how, titles) in enumerate(
        {
            "result": [result, "end of stream"],
            "cancelled": [cancelled, "end of stream"],
            "both": [cancelled, result, "end of stream"],
            "drop": ["connection dropped"],
        }.items(),
        1,
    ):
        acknowledgment = row(live, "notifications/subscriptions/acknowledged").nth(count - 1)
        after = int(acknowledgment.get_attribute("data-n"))
        live.get_by_role("button", name=how, exact=True).click()
        expect(live.locator(".lane.closes")).to_have_count(count)
        on_lanes = live.locator(".from-server.on-lane").evaluate_all(
            "rows => rows.map(row => [+row.dataset.n, row.querySelector('.title').textContent])"
        )
        ending = [title for n, title in on_lanes if n > after and title != UPDATED]
        assert ending[: len(titles)] == titles


def test_a_session_is_expired_and_the_client_begins_again(live, run):
    play(live, run, "2025-06-18")
    live.get_by_role("button", name="Expire sessions").click()
    expect(row(live, "session/end")).to_contain_text("reason=expired")
    expect(row(live, "initialize")).to_have_count(2)


def test_a_broken_frame_shows_its_path_and_rule(live, run):
    post(run.url, initialize(5, request_id=2**53 + 1))
    live.locator("#findings").get_by_role("button").click()
    expect(live.locator("[aria-selected=true]")).to_contain_text("initialize")
    card = live.locator("#detail .card.bad")
    expect(card).to_contain_text("invalid InitializeRequest 2025-11-25")
    expect(card).to_contain_text("$.params.clientInfo.nameexpected string, got 5")
    expect(card.get_by_role("link", name="rpc.schema")).to_have_attribute(
        "href", re.compile(r"https://modelcontextprotocol\.io/specification/")
    )
    expect(live.locator(".faulty")).to_have_text('"name": 5,')
    expect(live.locator(".json")).to_contain_text('"id": 9007199254740993')


def test_the_arrow_keys_work_straight_after_a_button(live, run):
    play(live, run, "2026-07-28")
    for title in ("server/discover", "server/discover result"):
        live.keyboard.press("ArrowDown")
        expect(live.locator("#detail h2")).to_have_text(title)


def test_filter_and_selection_work_by_keyboard(live, run):
    post(run.url, initialize("first"))
    post(run.url, initialize("second"))
    expect(live.locator(".row")).to_have_count(4)
    title, keys = live.locator("#detail h2"), live.keyboard

    keys.press("/")
    keys.type("INITIALIZE -first -result")
    expect(live.locator(".row")).to_have_count(1)
    keys.press("Enter")
    expect(live.locator("#detail .json")).to_contain_text("second")
    keys.press("Enter")  # to its response, which the filter was hiding
    expect(title).to_have_text("initialize result")
    expect(live.locator(".row")).to_have_count(2)
    expect(live.get_by_label("Filter")).to_have_value("INITIALIZE -first -result")
    type_into(live.get_by_label("Filter"), "")
    expect(live.locator(".row")).to_have_count(4)
    live.locator(".row").last.click()
    keys.press("Home")
    expect(live.locator("#detail .json")).to_contain_text("first")
    keys.press("ArrowDown")
    expect(live.locator("#scroller")).to_have_attribute(
        "aria-activedescendant", live.locator(".row").nth(1).get_attribute("id")
    )
    expect(live.locator(".related .title")).to_have_text("initialize")
    keys.press("c")
    expect(live.locator("#toast")).to_have_text("Copied")
    assert '"name":"first"' in live.evaluate("navigator.clipboard.readText()")

    live.get_by_label("Every record").check()
    expect(live.locator(".row")).to_have_count(len(run.trace()))


def test_a_selected_row_stays_in_sight_while_records_arrive(live, run):
    def send_requests(total):
        for _ in range(10):
            post(run.url, initialize("busy"))
        expect(live.locator("#shown")).to_contain_text(f"{total} of")

    live.set_viewport_size({"width": 1200, "height": 500})
    send_requests(20)
    expect(live.locator(".row").last).to_be_in_viewport()
    live.locator(".row").nth(-5).click()
    live.keyboard.press("ArrowUp")
    send_requests(40)
    selected = live.locator(".row[aria-selected=true]")
    expect(selected).to_be_in_viewport()

    live.locator("#latest").click()
    send_requests(60)
    expect(live.locator(".row").last).to_be_in_viewport()
    expect(selected).not_to_be_in_viewport()
    active = live.locator("#scroller").get_attribute("aria-activedescendant")
    assert active == selected.get_attribute("id")


def test_a_lane_outlasts_the_start_of_its_trace(live, run, monkeypatch):
    play(live, run, "2026-07-28")
    expect(row(live, "resources/list result")).to_have_count(2)
    monkeypatch.setattr(base, "MAX_TRACE_RECORDS", 12)
    for count in range(1, 4):
        run.publish("resources/updated", URI)
        expect(row(live, "resources/read result")).to_have_count(1 + count)
    expect(row(live, UPDATED).locator(".lane.here")).to_have_count(3)
    assert run.trace()[0]["kind"] == "gap"
    live.locator("#stop").click()
    expect(live.locator(".lane.closes")).to_have_count(1)
