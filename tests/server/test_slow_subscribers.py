"""A subscriber that stops reading: its backlog merges, has a bound, and holds up nobody."""

import socket
from http.client import IncompleteRead
from urllib.parse import quote

import pytest

from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.server.scenarios.review import Review
from tests.support.redis_server import RedisServer
from tests.support.wire import (
    ERAS,
    MODERN,
    NEWEST_LEGACY,
    SPRINT,
    TAG,
    UPDATED,
    Stdio,
    connect,
    events,
    gist,
    until,
)

# Several times what the sockets between the two ends can hold.
FLOOD = [f"{SPRINT}/{number}/".ljust(2000, "x") for number in range(250)]


def deaf(stream):
    stream.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 2**16)
    return stream


def flood(run):
    for uri in FLOOD:
        run.publish(UPDATED, uri)


def test_identical_updates_merge_and_nobody_else_waits(board):
    slow = deaf(connect(board).listen(SPRINT))
    flood(board)
    quick = connect(board).listen(SPRINT)
    for name in "abab":
        board.publish(UPDATED, f"{SPRINT}/{name}")
        assert gist(quick.next()) == f"{SPRINT}/{name}"
    board.end_streams()
    *told, last = slow.rest()
    assert list(map(gist, told)) == [*FLOOD, f"{SPRINT}/a", f"{SPRINT}/b"]
    assert "result" in last


@pytest.fixture(params=["memory", "redis"])
def store_options(request, tmp_path):
    if request.param == "memory":
        yield {}
    else:
        with RedisServer(tmp_path) as redis:
            yield {"redis": redis.url}


def test_a_burst_past_the_backlog_limit_reaches_a_reader(new_server, store_options, monkeypatch):
    burst = [f"{SPRINT}/{number}/".ljust(1000, "x") for number in range(600)]
    monkeypatch.setattr(
        Review, "on_due", lambda _, draft: draft.changes.extend(map(ResourceUpdated, burst))
    )
    server = new_server(max_backlog=3, backlog_stall_seconds=3600, **store_options)
    for revision, transport in ((MODERN, "http"), (NEWEST_LEGACY, "http"), ("2024-11-05", "sse")):
        run = server.create_run("review", update_on="manual")
        stream = connect(run, revision, transport).follow(SPRINT)
        run.advance()
        assert [gist(stream.next()) for _ in burst] == burst
        run.publish(UPDATED, SPRINT)
        assert gist(stream.next()) == SPRINT


@pytest.mark.parametrize("revision", ERAS)
def test_a_burst_past_the_backlog_limit_reaches_a_reader_on_stdio(revision):
    client = Stdio(revision, "--scenario", "board", "--max-backlog", 2).connect()
    # Each letter takes 12 bytes in a URI, so these updates are more than a pipe holds.
    board, tasks = "\U0001d11e" * 100, [f"{n}".ljust(100, "\U0001d11e") for n in range(50)]
    stream = client.follow(f"board://{quote(board)}")
    arguments = {"board": board, "tasks": tasks}
    client.tell(client.request("tools/call", {"name": "add_board", "arguments": arguments}))
    updated = set()
    while len(updated) < 1 + len(tasks):
        if (message := stream.next()).get("method") == UPDATED:
            updated.add(message["params"]["uri"])
    assert not [line for line in client.finish() if "reason=backlog" in line]


def test_a_backlog_has_a_bound_even_before_a_stall(new_server, monkeypatch):
    monkeypatch.setattr("mcp_sub_server.server.store.base.MAX_WAITING_CHANGES", 10)
    run = new_server(max_backlog=3, backlog_stall_seconds=3600).create_run("board")
    slow = deaf(connect(run).listen(SPRINT))
    flood(run)
    *told, last = slow.rest()
    assert len(told) < len(FLOOD) and "result" in last


@pytest.mark.rule("listen.graceful")
def test_one_that_falls_too_far_behind_is_closed_gracefully(new_server):
    run = new_server(max_backlog=3, backlog_stall_seconds=0).create_run("board")
    slow = deaf(connect(run).listen(SPRINT))
    flood(run)
    *told, last = slow.rest()
    assert 0 < len(told) < len(FLOOD)
    assert list(map(gist, told)) == FLOOD[: len(told)]
    assert last["result"]["_meta"][TAG] == slow.id


@pytest.mark.parametrize("revision", ERAS)
def test_one_that_takes_nothing_at_all_is_dropped(board, monkeypatch, revision):
    monkeypatch.setattr("mcp_sub_server.wire.steps.STALL_SECONDS", 0.2)
    slow = deaf(connect(board, revision).follow(SPRINT))
    flood(board)
    until(lambda: [it for it in board.trace() if it.get("how") == "stall"])
    with pytest.raises((IncompleteRead, ConnectionError)):
        slow.rest()


@pytest.mark.parametrize("revision", ERAS)
def test_a_drop_does_not_wait_for_a_slow_one(board, revision):
    deaf(connect(board, revision).follow(SPRINT))
    flood(board)
    board.end_streams("drop")
    assert [it for it in board.trace() if it["kind"] == "close" and it["how"] == "drop"]


@pytest.mark.rule("session.gone-404")
def test_a_legacy_one_that_falls_too_far_behind_loses_its_session(new_server):
    run = new_server(max_backlog=3, backlog_stall_seconds=0).create_run("board")
    client = connect(run, NEWEST_LEGACY)
    client.result("resources/subscribe", uri=SPRINT)
    for name in "abcabc":
        run.publish(UPDATED, f"{SPRINT}/{name}")
    assert client.result("ping") == {}
    run.publish(UPDATED, f"{SPRINT}/d")
    assert client.post(client.request("ping")).status == 404
    assert events(run.trace(), "session/end")[0]["reason"] == "backlog"


def test_updates_taken_for_a_legacy_stream_are_not_lost_when_it_breaks(board):
    client = connect(board, "2024-11-05")
    client.result("resources/subscribe", uri=SPRINT)
    flood(board)
    last = board.trace()[-1]["n"]
    client.get().close()
    until(lambda: [it for it in board.trace(last) if it["kind"] == "close"])
    if any(it.get("uri") == FLOOD[-1] for it in board.trace(last)):
        pytest.skip("this system's sockets took the whole backlog at once")
    stream = client.get()
    board.end_streams()
    assert gist(stream.rest()[-1]) == FLOOD[-1]
