"""A client is one entry of the page from its first frame to its last."""

from contextlib import ExitStack

from playwright.sync_api import expect

from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.store import base
from tests.viewer.support import (
    UPDATED,
    Session,
    choose,
    initialize,
    listening,
    modern,
    modern_headers,
    modern_request,
    post,
    press,
    row,
    type_into,
    watching,
)


def test_three_processes_of_one_name_are_three_clients_through_expiry_and_reset(page, new_server):
    server = new_server(update_on="manual")  # only in the default run has each session its review
    live, run = page, server.default
    live.goto(server.origin)
    live.set_viewport_size({"width": 1200, "height": 4000})
    menu, reads = live.locator("#client"), row(live, "resources/read result")
    with ExitStack() as processes:
        for count, options in enumerate([(), (), ("--revision", "2025-11-25")], 1):
            processes.enter_context(watching(run.url, "--no-poll", *options))
            expect(reads).to_have_count(count)
        entries = menu.locator("option").all_text_contents()[1:]
        assert len(entries) == len(set(reads.locator(".chip.client").all_text_contents())) == 3
        for entry in entries:
            choose(menu, entry)
            expect(live.locator("#steps .reached")).to_have_count(4)
        choose(menu, "All clients")
        run.advance()
        expect(reads).to_have_count(6)
        for entry in reversed(entries):  # the legacy one comes last
            choose(menu, entry)
            expect(reads).to_have_count(2)
            expect(row(live, UPDATED)).to_have_count(1)
            expect(row(live, "resource/update")).to_have_count(1)
            expect(live.locator("#checklist")).not_to_contain_text("it polls")

        live.get_by_role("button", name="Expire sessions").dblclick()
        expect(live.locator("#toast")).to_have_text("Sessions expired: 1")
        expect(row(live, "resources/subscribe result")).to_have_count(2)
        press(live, "Reset")
        expect(row(live, "resources/subscribe result")).to_have_count(3)
        expect(live.locator("#level")).to_have_text("level 4 of 6")
        expect(menu.locator("option")).to_have_text(["All clients", *entries])
        expect(menu.locator("option:checked")).to_have_text(entries[0])


def test_where_the_wire_cannot_tell_two_clients_apart_nothing_is_concluded(live, run):
    with listening(run.url, "twin"), listening(run.url, "twin"):
        expect(live.locator("#level")).to_have_text("level 4 of 6")
        expect(live.locator("#client option")).to_have_count(3)
        modern(run.url, "twin", "resources/read", uri=URI)
        expect(live.locator("#checklist .doubt")).to_contain_text("draws no conclusion")
        expect(live.locator("#level, #steps")).to_have_text(["", ""])


def test_a_refused_request_is_its_clients_and_is_not_called_valid(live, run):
    discover = modern_request("refused", "server/discover", {})
    post(run.url, discover, **modern_headers("tools/list", {}))
    modern(run.url, "refused", "resources/read", uri="test://nowhere")
    expect(live.locator("#findings")).to_contain_text("refused 2 requests")
    expect(live.locator("#client option")).to_have_text(
        ["All clients", "refused · 2026-07-28 · #1"]
    )
    row(live, "resources/read").click()
    expect(live.locator("#detail .verdict")).to_have_text("refused")
    expect(live.locator("#detail .card.good")).to_have_count(0)

    for chip in ("invalid", "400"):
        type_into(live.get_by_label("Filter"), f"{chip} discover")
        expect(row(live, "server/discover")).to_have_count(1)
        expect(row(live, "resources/read")).to_have_count(0)


def test_the_chosen_client_and_its_checklist_outlast_the_trace(live, run, monkeypatch):
    monkeypatch.setattr(base, "MAX_TRACE_RECORDS", 100)
    session = Session(run.url, "first")
    session.ask("resources/subscribe", uri=URI)
    choose(live.locator("#client"), "first")
    for count in range(10, 61, 10):
        for number in range(count - 10, count):
            post(run.url, initialize(f"other {number}"))
        expect(live.locator("#client option")).to_have_count(count + 2)
    assert run.trace()[0]["kind"] == "gap"
    expect(live.locator("#client option:checked")).to_contain_text("first")
    expect(live.locator("#level")).to_have_text("level 4 of 6")
