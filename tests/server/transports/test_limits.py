"""Each stated limit gives a clear refusal, and what is not even HTTP gets one too."""

import gc
import json
import socket
import tracemalloc
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from mcp_sub_server.testing import ControlError
from tests.support.wire import (
    ERAS,
    LEGACY,
    MCP,
    NEWEST_LEGACY,
    REVIEW,
    Http,
    Reply,
    connect,
    events,
    until,
)

POST = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"


@contextmanager
def raw(server, data):
    with socket.create_connection(("127.0.0.1", urlsplit(server.origin).port), 30) as sock:
        sock.sendall(data)
        with sock.makefile("rb") as answer:
            yield sock, answer


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


@pytest.mark.rule("json.limits")
@pytest.mark.parametrize("revision", ERAS)
def test_size(review, revision):
    client = connect(review, revision)
    body = json.dumps(client.request("resources/list")).encode()
    headers = {"Mcp-Method": "resources/list"}
    assert "result" in client.post(body.ljust(2**20), headers).message
    reply = client.post(body.ljust(2**20 + 1), headers)
    assert (reply.status, reply.complaint) == (
        413,
        "the message is too large: the limit is 1048576 bytes",
    )


@pytest.mark.rule("json.limits")
@pytest.mark.parametrize("revision", ERAS)
def test_nesting(review, revision):
    client = connect(review, revision)
    assert "resources" in client.result("resources/list", extra=nested(62))
    for body in (client.request("resources/list", {"extra": nested(63)}), b"[" * 100_000):
        reply = client.post(body)
        assert (reply.status, reply.complaint) == (
            400,
            "JSON is nested too deeply: the limit is 64 levels",
        )


def test_a_fault_at_the_deepest_level_is_still_explained(review):
    client = connect(review)
    request = client.request("resources/list", {"cursor": 5})
    request["params"]["_meta"][f"{MCP}clientCapabilities"] = {
        "experimental": {"a": {"b": nested(58)}}
    }
    assert client.post(request).complaint == "$.params.cursor: expected string, got 5"


def test_streams_of_all_kinds_share_one_limit(new_server):
    run = new_server(max_streams=3).default
    modern, legacy = connect(run), connect(run, NEWEST_LEGACY)
    first, *_ = modern.listen(), legacy.get(), connect(run, LEGACY[0], "sse")
    listen = modern.request("subscriptions/listen", {"notifications": {}})
    for reply in (modern.post(listen), legacy.send("GET"), Reply(run.sse_url)):
        assert reply.refusal == (429, -31000)
        assert reply.complaint == "too many open streams: the limit is 3"
    first.close()
    until(lambda: events(run.trace(), "subscriptions/end"))
    assert modern.listen().honored == {}


def test_sessions(new_server):
    server = new_server(max_sessions=2)
    run = server.create_run()
    first, _ = connect(server.default, NEWEST_LEGACY), connect(run, NEWEST_LEGACY)
    late = Http(run.url, NEWEST_LEGACY)
    for reply in (late.post(late.initialize_request()), Reply(run.sse_url)):
        assert (reply.status, reply.complaint) == (429, "too many sessions: the limit is 2")
    assert first.send("DELETE").status == 200
    assert late.connect().uris() == [REVIEW]


def test_runs(new_server):
    server = new_server(max_runs=1)
    first = server.create_run()
    with pytest.raises(ControlError, match="too many runs: the limit is 1") as refused:
        server.create_run()
    assert refused.value.status == 429
    first.delete()
    assert connect(server.create_run()).uris() == [REVIEW]


def test_what_is_idle_expires_and_what_has_a_stream_does_not(new_server):
    server = new_server(session_idle_seconds=2, run_idle_seconds=2)
    watched = server.create_run(update_on="manual")
    connect(watched).listen(REVIEW)
    streaming = connect(server.default, NEWEST_LEGACY)
    streaming.get()
    idle, abandoned = connect(server.default, NEWEST_LEGACY), server.create_run()

    def ids():
        return [it["id"] for it in server.request("GET", "/api/runs")["runs"]]

    assert until(lambda: abandoned.id not in ids() and ids()) == ["default", watched.id]
    [end] = until(lambda: events(server.default.trace(), "session/end"))
    assert (end["session"], end["reason"]) == (idle.session, "idle")
    assert streaming.result("ping") == {}
    assert "it may have expired" in Reply(abandoned.url, "POST").complaint


def test_subscriptions(new_server):
    run = new_server(max_subscriptions=3).default
    uris = [f"test://{number}" for number in range(4)]
    modern, legacy = connect(run), connect(run, NEWEST_LEGACY)
    error = modern.error("subscriptions/listen", notifications={"resourceSubscriptions": uris})
    assert error["message"] == "too many URIs in a filter: the limit is 3"
    last = [legacy.ask("resources/subscribe", {"uri": uri}) for uri in uris][-1]
    assert last["error"]["message"] == "too many subscriptions in a session: the limit is 3"


def test_the_length_of_a_uri_and_of_a_listen_s_id(review):
    modern, legacy = connect(review), connect(review, NEWEST_LEGACY)
    uri = "test://".ljust(8193, "x")
    assert "8192" in legacy.error("resources/subscribe", uri=uri)["message"]
    wanted = {"notifications": {"resourceSubscriptions": [uri]}}
    assert "8192" in modern.post(modern.request("subscriptions/listen", wanted)).complaint
    request = modern.request("subscriptions/listen", {"notifications": {}}, id="x" * 1025)
    assert "1024" in modern.post(request).complaint


@pytest.mark.rule("http.framing", "http.semantics")
@pytest.mark.parametrize(
    ("data", "status", "complaint"),
    [
        (b"hello\r\n\r\n", 400, "bad HTTP request"),
        (b"\x16\x03\x01\x02\x00\x01\r\n\r\n", 400, "bad HTTP request"),
        (POST + b"X: " + b"x" * 17_000 + b"\r\n\r\n", 400, "bad HTTP request"),
        (POST + b"Content-Length: x\r\n\r\n", 400, "bad HTTP request"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, ""),
        (POST + b"Content-Length: 99999999\r\nExpect: 100-continue\r\n\r\n", 413, "too large"),
        (POST + b"Transfer-Encoding: chunked\r\n\r\n800\r\n" + b" " * 2048, 413, "too large"),
        (POST + b"Content-Length: 5\r\n\r\n{", 408, "did not arrive"),
    ],
    ids=["text", "tls", "header", "length", "chunk", "expect", "endless", "stalled"],
)
def test_bad_http(new_server, monkeypatch, data, status, complaint):
    monkeypatch.setattr("mcp_sub_server.wire.listener.BODY_SECONDS", 0.1)
    with raw(new_server(max_body_bytes=1000), data) as (_, answer):
        head = b"".join(iter(answer.readline, b"\r\n")).decode()
        body = answer.read(int(head.partition("Content-Length: ")[2].split()[0]))
    assert int(head.split()[1]) == status
    assert complaint in json.loads(body)["error"]["message"]


@pytest.mark.parametrize("name", [b"Accept", b"Access-Control-Request-Headers"])
def test_no_cache_keeps_a_large_head(new_server, monkeypatch, name):
    monkeypatch.setattr("mcp_sub_server.server.store.base.MAX_TRACE_BYTES", 1)
    server = new_server(allow_origins=("*",))
    preflight = b"OPTIONS /mcp HTTP/1.1\r\nHost: localhost\r\nOrigin: http://localhost\r\n"
    preflight += b"Access-Control-Request-Method: POST\r\nConnection: close\r\n"
    tracemalloc.start()
    try:
        for number in range(30):
            large = b"%b: %016000d\r\n" % (name, number) * 60
            with raw(server, preflight + large + b"\r\n") as (_, answer):
                assert answer.read().startswith(b"HTTP/1.1 204")
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 15 * 2**20  # half of what was sent
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("data", [b"", POST], ids=["silent", "endless-head"])
def test_a_connection_that_asks_nothing_is_closed(new_server, monkeypatch, data):
    monkeypatch.setattr("mcp_sub_server.wire.connection.IDLE_SECONDS", 0.1)
    with raw(new_server(), data) as (_, answer):
        assert answer.read() == b""


@pytest.mark.rule("http.semantics", "http.framing")
def test_a_client_that_waits_for_100_continue_and_one_of_http_1_0(mcp_server):
    body = json.dumps(Http("", LEGACY[0]).initialize_request()).encode()
    head = POST + b"Content-Length: %d\r\n" % len(body)
    with raw(mcp_server, head + b"Expect: 100-continue\r\n\r\n") as (sock, answer):
        assert answer.readline() + answer.readline() == b"HTTP/1.1 100 Continue\r\n\r\n"
        sock.sendall(body)
        assert answer.readline() == b"HTTP/1.1 200 OK\r\n"
    with raw(mcp_server, head.replace(b"1.1", b"1.0") + b"\r\n" + body) as (_, answer):
        assert answer.read().partition(b"\r\n\r\n")[2].startswith(b"event: message\ndata: {")
