"""The review: its texts, its trigger, and how it is there again for the next client."""

import time

import pytest

from tests.support.wire import (
    ERAS,
    LIST_CHANGED,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVIEWED,
    ROUTES,
    Http,
    broken_rules,
    connect,
    events,
    gist,
    told,
    until,
)


def follow_to_the_end(client):
    assert client.read(REVIEW) == PENDING
    stream = client.follow(REVIEW)
    assert gist(stream.next()) == REVIEW
    assert client.read(REVIEW) == REVIEWED
    return stream


def leave(run, stream):
    ended = len(events(run.trace(), "subscriptions/end"))
    stream.close()
    until(lambda: len(events(run.trace(), "subscriptions/end")) > ended)


@pytest.mark.rule("res.updated", "res.scheme")
@pytest.mark.parametrize(("revision", "transport"), ROUTES)
def test_the_flow(new_run, revision, transport):
    run = new_run(update_delay_seconds=0, strict=True)
    client = connect(run, revision, transport)
    assert client.result("resources/list")["resources"] == [
        {"uri": REVIEW, "name": "Review Status", "mimeType": "text/plain"}
    ]
    assert client.result("resources/templates/list")["resourceTemplates"] == []
    assert told(run, follow_to_the_end(client)) == []
    assert broken_rules(run) == []


@pytest.mark.parametrize("revision", ERAS)
def test_the_update_is_not_early_and_subscribing_again_adds_none(new_run, revision):
    run = new_run(update_delay_seconds=0.25)
    client = connect(run, revision)
    before = time.time()
    client.follow(REVIEW)
    client.follow(REVIEW)
    [update] = until(lambda: events(run.trace(), "resource/update"))
    assert update["time"] >= before + 0.25


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("update_on", ["subscribe", "read", "manual"])
def test_nothing_else_starts_the_delay(new_run, revision, update_on):
    run = new_run(update_delay_seconds=0, update_on=update_on)
    client = connect(run, revision)
    client.follow("test://review", "test://other")
    if update_on != "subscribe":
        client.follow(REVIEW)
    if update_on != "read":
        client.read(REVIEW)
    assert client.uris() == [REVIEW]
    assert not events(run.trace(), "resource/update")


@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("by_tool", [False, True])
def test_update_on_read(new_run, revision, by_tool):
    run = new_run(update_delay_seconds=0, update_on="read", tool=True)
    client = connect(run, revision)

    def read():
        return (
            client.call("get_review_status")["content"][0]["text"]
            if by_tool
            else client.read(REVIEW)
        )

    assert read() == PENDING
    until(lambda: events(run.trace(), "resource/update"))
    assert read() == REVIEWED


def test_the_tool_is_read_only(new_run):
    [tool] = connect(new_run(tool=True)).result("tools/list")["tools"]
    assert (tool["name"], tool["annotations"]) == ("get_review_status", {"readOnlyHint": True})


@pytest.mark.parametrize("revision", ERAS)
def test_list_changed_follows_the_update_if_configured(new_run, revision):
    run = new_run(update_on="manual", send_list_changed=True)
    stream, unasking = connect(run, revision).follow(REVIEW), connect(run).listen(REVIEW)
    run.advance()
    run.advance()
    assert told(run, stream) == [REVIEW, LIST_CHANGED]
    assert told(run, unasking) == [REVIEW]


def test_the_statuses_and_the_marker(new_run):
    run = new_run(initial_status="än\u2028fang", updated_status="done", marker="m4rk")
    client = connect(run)
    assert client.read(REVIEW) == PENDING.replace("pending", "än\u2028fang")
    run.advance()
    assert client.read(REVIEW) == REVIEWED.replace("reviewed", "done") + "\nmarker: m4rk"


@pytest.fixture
def plain(new_server):
    return new_server(update_delay_seconds=0).default


def test_on_plain_mcp_each_legacy_session_has_its_own(plain):
    bystander = connect(plain, NEWEST_LEGACY)
    for transport in ("http", "sse", "http"):
        follow_to_the_end(connect(plain, NEWEST_LEGACY, transport))
    assert bystander.read(REVIEW) == connect(plain).read(REVIEW) == PENDING


def test_modern_clients_share_one_that_starts_over_at_discover(plain):
    for _ in range(2):
        leave(plain, follow_to_the_end(connect(plain)))
        assert Http(plain.url).read(REVIEW) == REVIEWED
        assert connect(plain, NEWEST_LEGACY).read(REVIEW) == PENDING


def test_it_does_not_start_over_under_an_open_stream(plain, monkeypatch):
    follow_to_the_end(connect(plain))
    monkeypatch.setattr("mcp_sub_server.server.scenario_state.RESTART_IDLE_SECONDS", 0)
    assert connect(plain).read(REVIEW) == REVIEWED


def test_listening_again_does_not_reset_it(plain):
    client = connect(plain)
    leave(plain, follow_to_the_end(client))
    stream = client.listen(REVIEW)
    assert client.read(REVIEW) == REVIEWED
    assert told(plain, stream) == []


def test_it_starts_over_once_it_has_been_idle(plain, monkeypatch):
    client = Http(plain.url)
    leave(plain, follow_to_the_end(client))
    monkeypatch.setattr("mcp_sub_server.server.scenario_state.RESTART_IDLE_SECONDS", 0)
    assert client.read(REVIEW) == PENDING


def test_a_run_is_shared_by_all_and_never_starts_over(new_run, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.scenario_state.RESTART_IDLE_SECONDS", 0)
    run = new_run(update_delay_seconds=0)
    leave(run, follow_to_the_end(connect(run)))
    assert [connect(run, revision).read(REVIEW) for revision in ERAS] == [REVIEWED] * 2
