"""The client menu, the checklist and the findings, in a real browser."""

import re

from playwright.sync_api import expect

from mcp_sub_server.server.scenarios.review import URI
from tests.viewer.support import (
    UPDATED,
    Session,
    choose,
    listening,
    modern,
    press,
    row,
    type_into,
)


def titles(page):
    return page.locator(".row .title")


def test_one_of_three_clients_is_followed_by_the_menu_or_by_its_name(live, run):
    for name in ("alice", "bob", "carol"):
        modern(run.url, name, "resources/list")
    with listening(run.url, "bob"), listening(run.url, "carol"):
        run.publish("resources/updated", URI)
        expect(row(live, UPDATED)).to_have_count(2)
        bobs = ["resources/list", "resources/list result", "subscriptions/listen"]
        bobs += ["notifications/subscriptions/acknowledged", UPDATED]

        choose(live.locator("#client"), "bob")
        expect(titles(live)).to_have_text(bobs)
        expect(live.locator("#level")).to_have_text("level 5 of 6")
        choose(live.locator("#client"), "alice")
        expect(titles(live)).to_have_text(bobs[:2])
        expect(live.locator("#level")).to_have_text("level 2 of 6")

        choose(live.locator("#client"), "All clients")
        type_into(live.get_by_label("Filter"), "bob\n\n")
        expect(live.locator("#detail h2")).to_have_text("resources/list result")
        expect(titles(live)).to_have_text(bobs)


def test_a_client_that_has_regressed_loses_its_level(live, run):
    with listening(run.url, "same"):
        modern(run.url, "same", "resources/list")
        run.advance()
        modern(run.url, "same", "resources/read", uri=URI)
        expect(live.locator("#steps .reached", has_text="was sent the update")).to_be_visible()
    expect(live.locator(".lane.closes")).to_have_count(1)

    with listening(run.url, "same"):
        expect(live.locator("#steps .reached .name")).to_have_text(
            ["connected", "subscribed to the URI"]
        )
    expect(live.locator("#client").locator("option")).to_have_count(3)
    press(live, "Reset")
    expect(live.locator("#level")).to_have_text("level 0 of 6")


def test_the_checklist_cites_rows_that_are_shown_and_keeps_the_focus(live, run):
    modern(run.url, "a", "resources/list")
    link = live.locator("#steps").get_by_role("button").first
    expect(link).to_have_text(f"#{row(live, 'resources/list').get_attribute('data-n')}")
    expect(live.locator("#unmeasured")).to_contain_text("Level 6 is the most", use_inner_text=True)

    type_into(live.get_by_label("Filter"), "nothing-has-this")
    link.click()
    expect(titles(live)).to_have_text(["resources/list"])
    expect(live.get_by_label("Filter")).to_have_value("nothing-has-this")
    expect(live.get_by_label("Every record")).not_to_be_checked()

    live.locator("#client").press("Tab")
    expect(link).to_be_focused()
    modern(run.url, "a", "resources/read", uri=URI)
    expect(live.locator("#level")).to_have_text("level 3 of 6")
    expect(link).to_be_focused()


def test_the_checklist_tells_of_a_misspelt_uri(live, run):
    Session(run.url).ask("resources/subscribe", uri="test://review/staus")
    expect(live.locator("#steps li").nth(3)).to_contain_text("it subscribed to other URIs")
    expect(live.locator("#checklist")).to_be_visible()


def test_a_client_that_only_calls_tools_gets_no_level(live, run):
    modern(run.url, "caller", "tools/call", name="get_review_status")
    expect(live.locator("#only-tools")).to_be_visible()
    expect(live.locator("#level, #steps")).to_have_text(["", ""])
    modern(run.url, "caller", "resources/read", uri=URI)
    expect(live.locator("#level")).to_have_text("level 3 of 6")
    expect(live.locator("#only-tools")).to_be_hidden()


def test_a_refused_request_is_never_shown_as_no_broken_rule(live, run):
    Session(run.url).ask("resources/read", uri="test://nowhere")
    expect(live.locator("#findings")).to_have_text(
        "The server refused 1 request. Each row says why."
    )


def test_findings_name_each_broken_rule_and_link_to_its_revision(live, run):
    findings = live.locator("#findings")
    expect(findings).to_have_text("No message has been checked.")
    session = Session(run.url)
    expect(findings).to_have_text("No broken rule in 3 messages.")

    sessionless = {"MCP-Protocol-Version": "2025-06-18"}
    session.ask("ping", session.headers | {"Content-Type": "text/plain"})
    session.ask("resources/list", sessionless)
    session.ask("resources/read", sessionless, uri=5)
    for rule in ("c.content-type", "c.session", "rpc.schema"):
        expect(findings.locator(".card", has_text=rule)).to_contain_text("by the client")
    for title in ("ping", "resources/list", "resources/read"):
        row(live, title).click()
        expect(live.locator("#detail h2")).to_have_text(title)
        expect(live.locator("#detail .card.good")).to_have_count(0)
    for panel in (findings, live.locator("#detail")):
        link = panel.get_by_role("link", name="rpc.schema")
        expect(link).to_have_attribute("href", re.compile("/specification/2025-06-18/"))
