"""What Streamable HTTP is in both eras, and how they are told apart."""

import pytest

from tests.support.wire import (
    ERAS,
    LEGACY,
    MODERN,
    NEWEST_LEGACY,
    PENDING,
    REVIEW,
    REVISIONS,
    Http,
    Reply,
    connect,
)


@pytest.mark.rule("http.reply-type", "http.stream-end", "http.no-buffering", "http.related")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_request_is_answered_on_a_stream_that_then_ends(review, revision):
    client = connect(review, revision)
    reply = client.post(client.request("resources/list"))
    assert (reply.status, reply.is_stream) == (200, True)
    assert reply.headers["X-Accel-Buffering"] == "no"
    assert [message["id"] for message in reply.rest()] == [2]


@pytest.mark.rule("http.reply-type")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(
    ("json_response", "accept", "media_type"),
    [
        (True, "application/json, text/event-stream", "application/json"),
        (True, "text/event-stream", "text/event-stream"),
        (True, "text/event-stream, text/html", "text/event-stream"),
        (False, "application/json", "application/json"),
        (False, "application/json, text/event-stream;q=0", "application/json"),
        (False, "*/*", "text/event-stream"),
    ],
)
def test_the_type_of_the_answer(new_run, revision, json_response, accept, media_type):
    client = connect(new_run("board", json_response=json_response), revision)
    for method, params in (("resources/list", None), ("tools/call", {"name": "enable_reports"})):
        reply = client.post(client.request(method, params), {"Accept": accept})
        assert reply.headers["Content-Type"] == media_type
        assert "result" in reply.message


@pytest.mark.parametrize("revision", ERAS)
def test_a_trailing_slash_is_served(mcp_server, review, revision):
    for url in (review.url, mcp_server.default.url):
        assert Http(f"{url}/", revision).connect().uris() == [REVIEW]


@pytest.mark.parametrize(
    "path", ["/nope", "/mcp/x", "/MCP", "/r/none/mcp", "/r/default/x", "/%ff", "/.well-known/x"]
)
@pytest.mark.parametrize("verb", ["GET", "POST"])
def test_an_unknown_path(mcp_server, verb, path):
    assert Reply(mcp_server.origin + path, verb).refusal == (404, -32600)


@pytest.mark.rule("http.semantics")
@pytest.mark.parametrize("verb", ["PUT", "PATCH", "OPTIONS"])
def test_an_unknown_verb(review, verb):
    reply = Reply(review.url, verb)
    assert (reply.refusal, reply.headers["Allow"]) == ((405, -32600), "GET, POST, DELETE")


@pytest.mark.rule("http.semantics")
@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Content-Type": "Application/JSON; charset=utf-8"}, 200),
        ({"Content-Type": "text/plain"}, 415),
        ({"Content-Type": None}, 415),
        ({"Content-Encoding": "gzip"}, 415),
    ],
)
def test_the_body_must_be_plain_json(review, headers, status):
    client = Http(review.url)
    reply = client.post(client.request("resources/list"), headers)
    assert (reply.status, "error" in reply.message) == (status, status != 200)


def test_both_eras_are_served_side_by_side(review):
    clients = [connect(review, revision) for revision in REVISIONS]
    assert [client.read(REVIEW) for client in clients] == [PENDING] * len(REVISIONS)


def test_meta_makes_a_request_modern_whatever_session_it_names(review):
    client = Http(review.url)
    for session in (connect(review, NEWEST_LEGACY).session, "unknown"):
        reply = client.post(client.request("resources/list"), {"Mcp-Session-Id": session})
        assert reply.message["result"]["resultType"] == "complete"


def test_initialize_is_legacy_whatever_version_its_header_names(review):
    client = Http(review.url, NEWEST_LEGACY)
    reply = client.post(client.initialize_request(), {"MCP-Protocol-Version": MODERN})
    assert reply.message["result"]["protocolVersion"] == NEWEST_LEGACY


@pytest.mark.rule("meta.required", "session.missing-400")
def test_a_request_of_no_era_is_told_of_both(review):
    client = Http(review.url, LEGACY[1])
    reply = client.post(client.request("resources/list"))
    assert reply.refusal == (400, -32602)
    assert "initialize" in reply.complaint and "_meta" in reply.complaint


@pytest.mark.rule("http.modern-only", "http.semantics")
@pytest.mark.parametrize("known", [REVISIONS, [MODERN]])
@pytest.mark.parametrize("verb", ["GET", "DELETE"])
def test_the_modern_era_has_only_post(new_run, known, verb):
    reply = Http(new_run(revisions=known).url).send(verb)
    assert (reply.refusal, reply.headers["Allow"]) == ((405, -32600), "POST")


@pytest.mark.rule("http.modern-only")
def test_a_modern_only_server_ignores_session_and_event_ids(new_run):
    run = new_run(revisions=[MODERN])
    old = {"Mcp-Session-Id": "abc", "Last-Event-ID": "g1-1"}
    client = Http(run.url, MODERN, old)
    reply = client.post(client.request("resources/list"))
    assert set(reply.block()) == {"event", "data"}
    assert "Mcp-Session-Id" not in reply.headers
    assert Reply(run.url, headers=old).status == 405
    assert Reply(run.sse_url).refusal == (404, -32600)


@pytest.mark.rule("ver.name-versions")
def test_a_modern_only_server_names_its_versions_to_initialize(new_run):
    client = Http(new_run(revisions=[MODERN]).url, NEWEST_LEGACY)
    reply = client.post(client.initialize_request())
    assert reply.refusal == (400, -32022)
    assert MODERN in reply.complaint
    assert reply.message["error"]["data"] == {"supported": [MODERN], "requested": NEWEST_LEGACY}


@pytest.mark.parametrize("known", [LEGACY, *([it] for it in LEGACY)])
def test_a_legacy_only_server_lets_a_modern_client_fall_back(new_run, known):
    """Any modern code, or a word of the modern revision, would stop it from doing so."""
    run = new_run(revisions=known)
    client = Http(run.url)
    reply = client.post(client.request("server/discover"))
    assert reply.refusal == (400, -32600)
    assert MODERN not in reply.complaint
    assert connect(run, known[-1]).read(REVIEW) == PENDING


@pytest.mark.rule("http.drop-cancels", "cancel.stop")
def test_a_disconnect_stops_a_modern_request(board, slow_reads):
    client = connect(board)
    reply = client.post(client.request("resources/read", {"uri": "board://sprint"}))
    assert slow_reads.reached.wait(30)
    reply.close()
    assert slow_reads.abandoned.wait(30)
    assert not [it for it in board.trace() if it.get("answers") == "resources/read"]


@pytest.mark.parametrize("revision", ERAS)
def test_a_quiet_stream_gets_comments(new_server, revision):
    run = new_server(keep_alive_seconds=0.02).default
    stream = connect(run, revision).follow()
    assert {"": "keep-alive"} in (stream.block() for _ in range(3))


def test_one_connection_carries_many_requests(review):
    client = Http(review.url)
    reply = client.post(client.request("server/discover"))
    assert "result" in reply.message
    socket = reply.connection.sock
    reply.connection.request("GET", "/healthz")
    assert reply.connection.getresponse().read() == b'{"ok":true}'
    assert reply.connection.sock is socket
