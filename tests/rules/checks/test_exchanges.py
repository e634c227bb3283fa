"""The rules that headers, statuses and the order of HTTP exchanges show."""

import pytest

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from tests.rules.frames import HINTS, answer, ask, failure, handshake
from tests.rules.traces import IN_SESSION, JSON, POSTING, Trace, broken, event, session

PING, PONG = request(1, "ping"), result(1, {})
HELLO, WELCOME, INITIALIZED = handshake()
MODERN = {"MCP-Protocol-Version": "2026-07-28"}


@pytest.mark.rule("c.accept", "c.content-type", "c.session", "c.version-header", "c.version-agreed")
@pytest.mark.parametrize(
    ("headers", "rules"),
    [
        ({}, []),
        ({"Accept": "*/*"}, ["c.accept"]),
        ({"Content-Type": "text/plain"}, ["c.content-type"]),
        ({"Content-Type": "Application/JSON; charset=utf-8"}, []),
        ({"Mcp-Session-Id": None}, ["c.session"]),
        ({"MCP-Protocol-Version": None}, ["c.version-header"]),
        ({"MCP-Protocol-Version": "2025-06-18"}, ["c.version-agreed"]),
    ],
)
def test_the_headers_of_a_request_in_a_session(headers, rules):
    assert broken(session().post(PING, PONG, IN_SESSION | headers)) == rules


def test_a_server_that_gives_no_session_id_is_owed_none():
    trace = Trace().post(HELLO, WELCOME).post(PING, PONG, IN_SESSION | {"Mcp-Session-Id": None})
    assert broken(trace) == []


def test_a_browser_is_no_client():
    trace = session()
    trace.request("GET", headers={"Accept": "text/html"})
    trace.request("OPTIONS", headers={"Access-Control-Request-Headers": "mcp-session-id"})
    assert broken(trace) == []


@pytest.mark.rule("c.id")
@pytest.mark.parametrize(("status", "rules"), [(200, ["c.id"]), (307, []), (401, [])])
def test_a_request_that_http_turned_away_may_be_sent_again(status, rules):
    trace = session().post(PING, PONG if status == 200 else None, IN_SESSION, status)
    assert broken(trace.post(PING, PONG, IN_SESSION)) == rules


@pytest.mark.rule("c.token")
@pytest.mark.parametrize(("dropped", "rules"), [(False, ["c.token"]), (True, [])])
def test_a_progress_token_is_free_once_its_stream_has_broken(dropped, rules):
    trace, params = session(), {"name": "t", "_meta": {"progressToken": 7}}
    wire = trace.request("POST", request(1, "tools/call", params), POSTING | IN_SESSION)
    trace.head(wire)
    if dropped:
        trace.close(wire, "drop")
    trace.request("POST", request(2, "tools/call", params), POSTING | IN_SESSION)
    assert broken(trace) == rules


def two_404s(seconds, session_id="s", **close):
    headers = IN_SESSION | {"Mcp-Session-Id": session_id}
    trace = session().post(PING, None, headers, 404, **close).wait(seconds)
    return trace.post(request(2, "ping"), None, headers, 404)


@pytest.mark.rule("c.reinit-404")
@pytest.mark.parametrize(
    ("trace", "is_broken"),
    [
        (two_404s(3), True),
        (two_404s(0).post(HELLO, None, IN_SESSION, 404), True),
        (two_404s(0), False),
        (two_404s(3, by="client"), False),
        (two_404s(3, "of another server"), False),
        (two_404s(3).post(HELLO, WELCOME), False),
    ],
    ids=range(6),
)
def test_a_session_that_stays_in_use_after_its_404(trace, is_broken):
    assert broken(trace) == ["c.reinit-404"] * is_broken


@pytest.mark.parametrize(("status", "rules"), [(200, ["c.session"]), (404, [])])
def test_a_get_is_owed_no_session_id_once_the_session_is_gone(status, rules):
    trace = session().post(PING, PONG if status == 200 else None, IN_SESSION, status)
    trace.request("GET", headers=POSTING | IN_SESSION | {"Mcp-Session-Id": None})
    assert broken(trace) == rules


def test_a_client_that_opens_with_a_get_may_do_so_for_a_second_session():
    trace, early = Trace(), POSTING | IN_SESSION | {"Mcp-Session-Id": None}
    trace.head(trace.request("GET", headers=early), 400)
    trace.head(trace.request("POST", HELLO, POSTING), headers={"Mcp-Session-Id": "first"})
    trace.request("GET", headers=early)
    assert broken(trace) == []


def test_a_get_may_cross_the_response_that_gives_the_next_session():
    trace = session().post(PING, None, IN_SESSION, 404)
    trace.head(trace.request("POST", HELLO, POSTING), headers={"Mcp-Session-Id": "next"})
    trace.request("GET", headers=POSTING | IN_SESSION | {"Mcp-Session-Id": None})
    assert broken(trace) == []


@pytest.mark.rule("c.retry")
@pytest.mark.parametrize(
    ("verb", "closed_by", "last_event_id", "seconds", "is_broken"),
    [
        ("GET", "server", None, 0.5, True),
        ("GET", "server", "e1", 0.5, True),
        ("POST", "server", "e1", 0.5, True),
        ("GET", "server", "e1", 0.96, False),
        ("GET", "client", "e1", 0.5, False),
        ("GET", "server", "of another stream", 0.5, False),
        ("POST", "server", None, 0.5, False),
    ],
)
def test_reconnecting_sooner_than_retry_says(verb, closed_by, last_event_id, seconds, is_broken):
    trace = session()
    wire = trace.request(verb, PING if verb == "POST" else b"", POSTING | IN_SESSION)
    trace.head(wire).out(wire, sse.priming("e1") + sse.retry(1000)).close(wire, by=closed_by)
    headers = POSTING | IN_SESSION | {"Last-Event-ID": last_event_id}
    trace.wait(seconds).request("GET", headers=headers)
    assert broken(trace) == ["c.retry"] * is_broken


def marked(name):
    return {"type": "string", "x-mcp-header": name}


@pytest.mark.rule("c.headers")
@pytest.mark.parametrize(
    ("arguments", "headers", "is_broken"),
    [
        ({"a": "x"}, {"Mcp-Param-A": "x"}, False),
        ({"a": "é"}, {"Mcp-Param-A": "=?base64?w6k=?="}, False),
        ({"a": None}, {}, False),
        ({"key": "x"}, {"Mcp-Param-Token": "x"}, False),  # which the trace redacts
        ({"a": "x"}, {}, True),
        ({"a": "é"}, {"Mcp-Param-A": "é"}, True),
        ({"a": None}, {"Mcp-Param-A": "null"}, True),
        ({"inner": {"b": "x"}}, {}, True),
        ({}, {"Mcp-Name": "other"}, True),
        ({}, {"Mcp-Method": None}, True),
    ],
)
def test_headers_mirror_the_tool_as_it_was_listed(arguments, headers, is_broken):
    inner = {"type": "object", "properties": {"b": marked("B")}}
    properties = {"a": marked("A"), "key": marked("Token"), "inner": inner}
    tool = {"name": "t", "inputSchema": {"type": "object", "properties": properties}}
    listed = answer(1, tools=[tool], **HINTS)
    trace = Trace().post(ask(1, "tools/list"), listed, MODERN | {"Mcp-Method": "tools/list"})
    usual = MODERN | {"Mcp-Method": "tools/call", "Mcp-Name": "t"}
    trace.post(ask(2, "tools/call", name="t", arguments=arguments), None, usual | headers, 400)
    assert broken(trace) == ["c.headers"] * is_broken


@pytest.mark.rule("rpc.reply", "c.ping")
@pytest.mark.parametrize(
    ("sent", "reply", "rules"),
    [
        (PING, PONG, []),
        (PING, failure(1, -32601), ["c.ping"]),
        (PING, result(1, {"pong": True}), ["c.ping"]),
        (PING, result("1", {}), ["rpc.reply"]),
        (notification("x/y"), failure(None, -32601), ["rpc.schema", "rpc.reply"]),
        (
            notification("x/y"),
            {"jsonrpc": "2.0", "error": failure(0, -32601)["error"]},
            ["rpc.reply"],
        ),
        (b"{", {"jsonrpc": "2.0", "error": failure(0, -32700)["error"]}, []),
        (b'{"id":1,"method":"ping",}', PONG, []),
    ],
)
def test_what_a_client_replies(sent, reply, rules):
    trace = session()
    wire = trace.request("GET", headers=POSTING | IN_SESSION)
    assert broken(trace.head(wire).out(wire, event(sent)).post(reply, None, IN_SESSION)) == rules


@pytest.mark.rule("c.body")
@pytest.mark.parametrize("headers", [MODERN, {}])
def test_a_modern_client_answers_no_request_whatever_its_headers(headers):
    trace = Trace()
    sent = POSTING | MODERN | {"Mcp-Method": "tools/list"}
    wire = trace.request("POST", ask(7, "tools/list"), sent)
    assert broken(trace.head(wire).out(wire, event(PING)).post(PONG, None, headers)) == ["c.body"]


def answered_get(status, headers):
    trace = session()
    return trace.head(trace.request("GET", headers=POSTING | IN_SESSION), status, headers)


@pytest.mark.parametrize(
    ("trace", "rules"),
    [
        (session().post(PING, PONG, IN_SESSION), []),
        (session().post(PING, None, IN_SESSION, 202), ["http.reply-type"]),
        (
            session().post(PING, PONG, IN_SESSION, gives={"Content-Type": "a/b"}),
            ["http.reply-type"],
        ),
        (
            session(initialized=False).post(INITIALIZED, None, IN_SESSION, 204),
            ["http.accepted-202"],
        ),
        (answered_get(200, JSON), ["http.get"]),
        (answered_get(405, JSON), []),
        (Trace().post(HELLO, WELCOME, gives={"Mcp-Session-Id": "a b"}), ["session.id"]),
        (
            Trace().post(ask(1, "tools/list"), answer(1, tools=[], **HINTS), MODERN),
            ["http.header-mismatch"],
        ),
    ],
    ids=range(8),
)
def test_the_servers_statuses_and_headers(trace, rules):
    assert broken(trace, "server") == rules
