import gzip

import pytest

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules.decoder import Decoder, decode
from tests.rules.traces import JSON, POSTING, STREAM, Trace, event, text

PING, PONG, NOTE = request(1, "ping"), result(1, {}), notification("a/é")


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


def said(trace):
    return [(message.sender, message.value) for message in decode(trace.records)]


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_chunks_may_be_cut_anywhere(size):
    http, pipes = Trace(), Trace()
    wire = http.request("POST", PING)
    http.head(wire).out(wire, *pieces(sse.priming("0") + event(NOTE) + event(PONG), size))
    wire = http.request("POST", PING)
    http.head(wire, 200, JSON).out(wire, *pieces(text(PONG), size)).close(wire)
    for chunk in pieces(text(PING) + b"\r\n", size):
        pipes.add("in", 1, chunk)
    pipes.add("out", 1, b"a log line\n", step="stderr")
    pipes.out(1, *pieces(text(NOTE) + b"\n" + text(PONG), size))
    expected = [("client", PING), ("server", NOTE), ("server", PONG)]
    assert said(pipes) == expected
    assert said(http) == [*expected, ("client", PING), ("server", PONG)]


def test_a_message_comes_with_the_record_that_completes_it():
    trace, decoder = Trace(), Decoder()
    wire = trace.request("POST", [PING, NOTE], POSTING | {"Authorization": "Bearer x"})
    trace.head(wire, 200, JSON | {"Content-Length": len(text(PONG))})
    trace.out(wire, text(PONG)[:5], text(PONG)[5:]).close(wire)
    (ping, note), *nothing, (pong,), closed = map(decoder.feed, trace.records)
    assert (nothing, closed, decoder.finish()) == ([[], []], [], [])
    assert (ping.record, note.index_in_batch, pong.record, pong.wire) == (1, 1, 4, wire)
    assert (pong.exchange.verb, pong.exchange.target, pong.exchange.status) == ("POST", "/mcp", 200)
    assert pong.exchange.header("Authorization") == "[redacted]"


def test_a_session_joins_the_exchange_that_named_it():
    trace = Trace()
    for session in "ab":
        trace.post(request(0, "initialize"), result(0, {}), gives={"Mcp-Session-Id": session})
    trace.post(NOTE, headers={"mcp-session-id": "a"}).post(NOTE)
    a, a_result, b, _, in_a, in_none = (it.conversation for it in decode(trace.records))
    assert a == a_result == in_a
    assert len({a, b, in_none}) == 3


@pytest.mark.parametrize(
    ("endpoint", "target"),
    [
        ("/messages?sessionId={}", "/messages?sessionId={}"),
        ("http://a.example/m/{}", "/m/{}"),
        ("post?b=a%20b&id={}", "/v1/post?id={}&b=a+b"),
        ("/m?token=secret&id={}", "/m?token=secret&id={}"),
    ],
)
def test_a_post_belongs_to_the_stream_whose_endpoint_it_goes_to(endpoint, target):
    trace = Trace()
    for name in "ab":
        wire = trace.request("GET", headers={"Accept": sse.MEDIA_TYPE}, target="/v1/sse")
        trace.head(wire).out(wire, sse.encode(endpoint.format(name).encode(), event="endpoint"))
    wire = trace.request("POST", PING, JSON, target.format("a"))
    trace.head(wire, 202, {}).out(wire, b"Accepted").close(wire)
    ping, pong, other = decode(trace.out(1, event(PONG)).out(2, event(NOTE)).records)
    assert ping.conversation == pong.conversation != other.conversation
    assert ping.transport == pong.transport == "http+sse"


def test_other_traffic_to_the_server_holds_no_messages():
    trace = Trace()
    wire = trace.request("POST", {"client_name": "n"}, JSON, "/register")
    trace.head(wire, 200, JSON).out(wire, b'{"client_id":"1"}').close(wire)
    trace.post(PING, b"<h1>Bad gateway</h1>", status=502)
    assert said(trace) == [("client", PING)]


def test_what_a_resumed_stream_repeats_counts_once():
    trace, session = Trace(), {"Mcp-Session-Id": "s"}
    for _ in range(2):
        wire = trace.request("GET", headers=session)
        trace.head(wire).out(wire, event(NOTE, "1")).close(wire)
    assert said(trace) == [("server", NOTE)]


@pytest.mark.parametrize(
    ("headers", "body", "why"),
    [
        (JSON | {"Content-Encoding": "gzip"}, gzip.compress(text(PONG)), ""),
        (STREAM | {"Content-Encoding": "GZIP"}, gzip.compress(event(PONG)), ""),
        (JSON | {"Content-Encoding": "gzip"}, text(PONG), 'coding "gzip" that does not inflate'),
        (JSON | {"Content-Encoding": "gzip"}, gzip.compress(b" " * 2**20), "more than 200 times"),
        (JSON | {"Content-Encoding": "br"}, text(PONG), 'coding "br"'),
        (JSON | {"Content-Length": 99}, text(PONG)[:9], "cut off"),
        (JSON, b"[" * 300 + b"]" * 300, "200 levels"),
        (JSON, b"[" * 3000 + b"]" * 3000, "200 levels"),
        (JSON, b"[1e400]", "no number beyond"),
        (JSON, b"[%b]" % (b"9" * 5000), "no number beyond"),
        (JSON, rb'["\ud800"]', "lone surrogate"),
    ],
    ids=range(11),
)
def test_what_we_cannot_read_is_not_the_senders_fault(headers, body, why):
    trace = Trace()
    wire = trace.request("POST", PING)
    _, message = decode(trace.head(wire, 200, headers).out(wire, body).close(wire).records)
    assert (message.value, message.not_json) == (None if why else PONG, "")
    assert why in message.unreadable


@pytest.mark.parametrize("line", [b"[NaN]", b'["\xe9"]', b"{", b'["\x00"]'])
def test_what_the_grammar_forbids_is_not_json(line):
    (message,) = decode(Trace().stdout(line).records)
    assert message.not_json
    assert not message.unreadable
