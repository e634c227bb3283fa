"""A subscriber that stops reading: its backlog merges, has a bound, and holds up nobody."""

import socket
from http.client import IncompleteRead

import pytest

from tests.support.wire import (
    ERAS,
    NEWEST_LEGACY,
    SPRINT,
    TAG,
    UPDATED,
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


@pytest.mark.rule("listen.graceful")
def test_one_that_falls_too_far_behind_is_closed_gracefully(new_server):
    run = new_server(max_backlog=3).create_run("board")
    slow = deaf(connect(run).listen(SPRINT))
    flood(run)
    *told, last = slow.rest()
    assert 0 < len(told) < len(FLOOD)
    assert list(map(gist, told)) == FLOOD[: len(told)]
    assert last["result"]["_meta"][TAG] == slow.id


@pytest.mark.parametrize("revision", ERAS)
def test_one_that_takes_nothing_at_all_is_dropped(board, monkeypatch, revision):
    monkeypatch.setattr("mcp_sub_server.wire.base.STALL_SECONDS", 0.2)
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
    run = new_server(max_backlog=3).create_run("board")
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
