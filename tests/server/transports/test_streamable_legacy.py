"""Sessions, the GET stream, cancellation and resumption."""

import re
from http.client import IncompleteRead

import pytest

from tests.support.wire import (
    LEGACY,
    NEWEST_LEGACY,
    SPRINT,
    UPDATED,
    WITH_SESSIONS,
    Http,
    broken_rules,
    connect,
    events,
    gist,
    notification,
    until,
)

each_revision = pytest.mark.parametrize("revision", WITH_SESSIONS)


def statuses(client):
    verbs = (("POST", client.request("ping")), ("GET", None), ("DELETE", None))
    return [client.send(verb, body).refusal[0] for verb, body in verbs]


def disconnect(run, stream):
    """Close a stream, and wait until the server knows."""
    last = run.trace()[-1]["n"]
    stream.close()
    until(lambda: [it for it in run.trace(last) if it.get("by") == "client"])


@pytest.mark.rule("session.id")
def test_session_ids_are_visible_long_and_unlike(review):
    ids = {connect(review, revision).session for revision in LEGACY * 3}
    assert len(ids) == 12
    assert all(re.fullmatch(r"[\x21-\x7e]{32,}", it) for it in ids)


@pytest.mark.rule("session.missing-400", "c.session")
@each_revision
def test_no_session_id(review, revision):
    client = connect(review, revision)
    forgetful = Http(review.url, revision, {"Mcp-Session-Id": None})
    forgetful.session = client.session
    assert statuses(forgetful) == [400] * 3
    assert forgetful.post(notification("notifications/initialized")).status == 400
    # With no version header either, only the last of the four is surely of a session.
    assert broken_rules(review) == ["c.session"] * (4 if revision >= "2025-06-18" else 1)


@pytest.mark.rule("session.gone-404")
@each_revision
@pytest.mark.parametrize("how", ["deleted", "expired"])
def test_an_ended_session(board, revision, how):
    client = connect(board, revision)
    stream = client.follow(SPRINT)
    if how == "deleted":
        assert client.send("DELETE").status == 200
    else:
        assert board.expire_sessions() == 1
    assert stream.rest() == []
    assert statuses(client) == [404] * 3
    assert client.post(client.initialize_request()).status == 404
    assert [it["reason"] for it in events(board.trace(), "session/end")] == [how]


@pytest.mark.rule("session.gone-404")
def test_a_session_belongs_to_its_run(review, board):
    stranger = Http(board.url, NEWEST_LEGACY)
    stranger.session = connect(review, NEWEST_LEGACY).session
    assert statuses(stranger) == [404] * 3


@pytest.mark.rule("http.version-400")
@pytest.mark.parametrize("revision", LEGACY[2:])
@pytest.mark.parametrize("version", ["1999-01-01", "junk", ""])
def test_an_unsupported_version_header(review, revision, version):
    client = Http(review.url, revision, {"MCP-Protocol-Version": version})
    client.session = connect(review, revision).session
    assert statuses(client) == [400] * 3


def test_a_server_from_before_the_version_header_ignores_it(new_run):
    client = connect(new_run(revisions=LEGACY[:2]), LEGACY[1])
    assert client.post(client.request("ping"), {"MCP-Protocol-Version": "junk"}).status == 200


@pytest.mark.rule("http.prime", "http.event-id")
@pytest.mark.parametrize("revision", LEGACY)
def test_ids_and_priming_only_in_the_revisions_that_have_them(board, revision):
    client = connect(board, revision)
    streams = [client.follow(SPRINT), client.post(client.request("ping"))]
    board.publish(UPDATED, SPRINT)
    board.end_streams()
    on_get, on_post = (list(iter(it.block, None)) for it in streams)
    message = {"event", "data"} if revision == LEGACY[0] else {"id", "event", "data"}
    if revision == NEWEST_LEGACY:
        assert [set(it) for it in on_post] == [{"id", "data"}, message]
        assert [set(it) for it in on_get] == [{"id", "data"}, message, {"retry"}]
        assert on_get[0]["data"] == on_post[0]["data"] == ""
    else:
        assert [set(it) for it in on_get + on_post] == [message, message]
    ids = [it["id"] for it in on_get + on_post if "id" in it]
    assert len(ids) == len(set(ids))


@pytest.mark.rule("http.get", "http.one-stream")
@each_revision
def test_a_message_goes_to_one_get_stream_and_a_response_to_none(board, revision):
    client = connect(board, revision)
    streams = client.follow(SPRINT), client.get()
    client.call("complete_task", board="sprint", task="ship")
    board.end_streams()
    assert [it.rest() for it in streams] == [[], [notification(UPDATED, uri=SPRINT)]]


@pytest.mark.rule("http.event-id")
@each_revision
def test_resuming_replays_what_followed_on_that_stream_alone(board, revision):
    client = connect(board, revision)
    stream = client.follow(SPRINT)
    board.publish(UPDATED, f"{SPRINT}/heard")
    stream.next()
    board.publish(UPDATED, f"{SPRINT}/lost")
    client.result("ping")
    disconnect(board, stream)
    board.publish(UPDATED, f"{SPRINT}/meanwhile")
    resumed = client.get(stream.last_id)
    board.end_streams()
    assert [gist(it) for it in resumed.rest()] == [f"{SPRINT}/lost", f"{SPRINT}/meanwhile"]


@pytest.mark.rule("http.one-stream")
def test_resuming_closes_the_connection_that_it_replaces(board):
    client = connect(board, NEWEST_LEGACY)
    old = client.follow(SPRINT)
    new = client.get(old.block()["id"])
    assert old.rest() == []
    board.publish(UPDATED, SPRINT)
    assert gist(new.next()) == SPRINT


def test_a_client_that_has_missed_too_much_is_told_to_read_everything(board, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.store.base.MAX_REPLAY_EVENTS", 1)
    client = connect(board, NEWEST_LEGACY)
    stream = client.follow(SPRINT)
    primed = stream.block()["id"]
    for name in "ab":
        board.publish(UPDATED, f"{SPRINT}/{name}")
    resumed = client.get(primed)
    board.end_streams()
    assert SPRINT in map(gist, resumed.rest())


@pytest.mark.parametrize("last_id", ["junk", "g-", "g1-" + "9" * 40])
def test_an_unknown_event_id_opens_a_new_stream(board, last_id):
    stream = connect(board, NEWEST_LEGACY).get(last_id)
    board.publish("tools/list_changed")
    assert stream.next() == notification("notifications/tools/list_changed")


def test_a_dropped_stream_leaves_the_session_and_its_subscriptions(board):
    client = connect(board, NEWEST_LEGACY)
    stream = client.follow(SPRINT)
    board.end_streams("drop")
    with pytest.raises(IncompleteRead):
        stream.rest()
    board.publish(UPDATED, SPRINT)
    assert gist(client.get(stream.last_id).next()) == SPRINT


@pytest.mark.rule("http.drop-not-cancel")
@each_revision
def test_a_request_outlives_its_connection(board, slow_reads, revision):
    client = connect(board, revision)
    reply = client.post(client.request("resources/read", {"uri": SPRINT}))
    assert slow_reads.reached.wait(30)
    disconnect(board, reply)
    slow_reads.opened.set()
    until(lambda: events(board.trace(), "resources/read"))
    assert not slow_reads.abandoned.is_set()


@pytest.mark.rule("http.get", "http.event-id")
def test_a_request_s_stream_can_be_resumed_for_its_response(board):
    client = connect(board, NEWEST_LEGACY)
    reply = client.post(client.request("resources/list"))
    primed = reply.block()["id"]
    client.result("ping")
    assert client.get(primed).rest() == reply.rest()


@pytest.mark.rule("cancel.stop")
@pytest.mark.parametrize("revision", LEGACY)
def test_a_cancelled_request_stops_and_has_no_response(board, slow_reads, revision):
    client, other = connect(board, revision), connect(board, revision)
    reply = client.post(client.request("resources/read", {"uri": SPRINT}, id=7))
    assert slow_reads.reached.wait(30)
    other.tell(notification("notifications/cancelled", requestId=7))
    client.tell(notification("notifications/cancelled", requestId="7"))
    assert client.result("ping") == {}
    assert not slow_reads.abandoned.is_set()
    client.tell(notification("notifications/cancelled", requestId=7))
    assert reply.rest() == []
    assert slow_reads.abandoned.is_set()


def test_resuming_a_cancelled_request_does_not_end_at_once_again(board, slow_reads):
    """A primed stream that ends with no response is one that a client comes back for."""
    client = connect(board, NEWEST_LEGACY)
    reply = client.post(client.request("resources/read", {"uri": SPRINT}, id=7))
    assert slow_reads.reached.wait(30)
    client.tell(notification("notifications/cancelled", requestId=7))
    assert reply.rest() == []
    assert_stays_open_and_silent(board, client, reply.last_id)


def assert_stays_open_and_silent(board, client, last_id):
    first, resumed = client.get(), client.get(last_id)
    board.publish("tools/list_changed")
    assert first.next() == notification("notifications/tools/list_changed")
    trace = board.trace()
    assert not [it for it in trace if it["kind"] == "close" and it["wire"] == last_get(trace)]
    board.end_streams()
    assert resumed.rest() == []


def last_get(trace):
    return events(trace, "stream/open")[-1]["wire"]


@pytest.mark.rule("http.one-stream")
@each_revision
@pytest.mark.parametrize("forgotten", [False, True])
def test_resuming_a_finished_request_takes_no_other_stream_s_messages(board, revision, forgotten):
    client = connect(board, revision)
    reply = client.post(client.request("resources/subscribe", {"uri": SPRINT}))
    reply.rest()
    assert_stays_open_and_silent(board, client, "p999999-1" if forgotten else reply.last_id)


@pytest.mark.rule("http.version-400", "init.version")
@pytest.mark.parametrize(
    ("header", "asked_for", "status"),
    [
        ("banana", NEWEST_LEGACY, 400),
        ("1999-01-01", NEWEST_LEGACY, 400),
        ("2026-07-28", NEWEST_LEGACY, 200),
        ("2099-01-01", "2099-01-01", 200),
    ],
)
def test_the_version_header_of_initialize(board, header, asked_for, status):
    client = Http(board.url, NEWEST_LEGACY)
    request = client.initialize_request()
    request["params"]["protocolVersion"] = asked_for
    reply = client.post(request, {"MCP-Protocol-Version": header})
    assert reply.status == status
    if status == 200:
        assert reply.message["result"]["protocolVersion"] == NEWEST_LEGACY


@pytest.mark.rule("cancel.ignore")
@pytest.mark.parametrize("revision", LEGACY)
def test_a_late_or_unknown_cancellation_is_ignored(review, revision):
    client = connect(review, revision)
    for id in (1, 99, "x", 1e30):
        client.tell(notification("notifications/cancelled", requestId=id))
    assert client.result("ping") == {}
