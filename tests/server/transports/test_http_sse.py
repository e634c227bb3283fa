"""The HTTP+SSE transport of 2024-11-05."""

import re

import pytest

from tests.support.wire import (
    LEGACY,
    MODERN,
    PENDING,
    REVIEW,
    SPRINT,
    Http,
    HttpSse,
    Reply,
    connect,
    events,
    notification,
    until,
)


@pytest.mark.rule("sse.endpoint")
@pytest.mark.parametrize("revision", LEGACY)
@pytest.mark.parametrize("slash", ["", "/"])
def test_the_endpoint_comes_first_and_then_only_messages(review, revision, slash):
    client = HttpSse(review.sse_url + slash, revision)
    assert client.opening["event"] == "endpoint"
    assert re.fullmatch(rf"/r/{review.id}/messages\?session=\w+", client.opening["data"])
    client.tell(client.initialize_request())
    block = client.stream.block()
    assert (set(block), block["event"]) == ({"event", "data"}, "message")
    assert client.read(REVIEW) == PENDING


def test_errors_of_a_method_come_on_the_stream_and_refusals_on_the_post(review):
    client = connect(review, LEGACY[0], "sse")
    assert client.error("no/such")["code"] == -32601
    assert client.post(b"{").refusal == (400, -32700)
    assert client.result("ping") == {}


def test_the_session_is_the_connection(review):
    client = connect(review, LEGACY[0], "sse")
    client.stream.close()
    [end] = until(lambda: events(review.trace(), "session/end"))
    assert end["reason"] == "disconnected"
    assert client.post(client.request("ping")).refusal == (404, -32600)


def test_an_expired_session_loses_its_stream(review):
    client = connect(review, LEGACY[0], "sse")
    assert review.expire_sessions() == 1
    assert client.rest() == []


@pytest.mark.parametrize(("verb", "path"), [("POST", "/sse"), ("GET", "/messages")])
def test_the_other_verb_gets_the_405_that_a_client_falls_back_on(review, verb, path):
    assert Reply(review.url.replace("/mcp", path), verb).refusal == (405, -32600)


def test_the_modern_era_is_not_spoken_here(review):
    client = HttpSse(review.sse_url, LEGACY[-1])
    probe = Http("", MODERN).request("server/discover", id="probe")
    assert client.exchange(probe)["error"]["code"] == -32601
    assert client.exchange(client.initialize_request(MODERN))["result"]["protocolVersion"] in LEGACY


@pytest.mark.rule("cancel.stop")
def test_a_cancelled_request_has_no_response(board, slow_reads):
    client = connect(board, LEGACY[0], "sse")
    client.tell(client.request("resources/read", {"uri": SPRINT}, id=7))
    assert slow_reads.reached.wait(30)
    client.tell(notification("notifications/cancelled", requestId=7))
    assert slow_reads.abandoned.wait(30)
    assert client.result("ping") == {}
