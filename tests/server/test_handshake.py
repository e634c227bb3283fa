"""initialize and server/discover, and what each era may then expect."""

import re

import pytest

from mcp_sub_server import __version__
from tests.support.wire import (
    LEGACY,
    MCP,
    MODERN,
    NEWEST_LEGACY,
    REVIEW,
    REVISIONS,
    ROUTES,
    Http,
    HttpSse,
    broken_rules,
    connect,
    notification,
)

RESOURCES = {"resources": {"subscribe": True, "listChanged": True}}
SERVER_INFO = {"name": "mcp-sub-server", "version": __version__}


@pytest.mark.rule("init.version", "caps.declare", "rpc.schema")
@pytest.mark.parametrize(("revision", "transport"), [it for it in ROUTES if it[0] != MODERN])
def test_a_known_version_is_echoed(review, revision, transport):
    assert connect(review, revision, transport).hello == {
        "protocolVersion": revision,
        "capabilities": RESOURCES,
        "serverInfo": SERVER_INFO,
    }
    assert broken_rules(review) == []


@pytest.mark.rule("init.version")
@pytest.mark.parametrize(
    ("known", "asked", "offered"),
    [
        (REVISIONS, "1999-01-01", NEWEST_LEGACY),
        (REVISIONS, "", NEWEST_LEGACY),
        (REVISIONS, MODERN, NEWEST_LEGACY),
        (["2025-03-26", "2024-11-05"], NEWEST_LEGACY, "2025-03-26"),
        (["2025-06-18", MODERN], "2024-11-05", "2025-06-18"),
    ],
)
def test_any_other_version_is_offered_the_newest_legacy_one(new_run, known, asked, offered):
    client = Http(new_run(revisions=known).url, offered)
    answer = client.exchange(client.initialize_request() | {"params": _asking(asked)})
    assert answer["result"]["protocolVersion"] == offered
    assert client.result("ping") == {}


def _asking(version):
    return Http("", NEWEST_LEGACY).initialize_request()["params"] | {"protocolVersion": version}


def test_a_session_is_initialized_once(review):
    client = connect(review, NEWEST_LEGACY)
    assert client.post(client.initialize_request("2025-03-26")).refusal == (400, -32600)
    assert client.uris() == [REVIEW]


def test_a_faulty_initialize_makes_no_session(review):
    client = Http(review.url, NEWEST_LEGACY)
    reply = client.post(client.request("initialize", {"protocolVersion": NEWEST_LEGACY}))
    assert reply.refusal == (200, -32602)
    assert "Mcp-Session-Id" not in reply.headers
    assert review.expire_sessions() == 0


@pytest.mark.rule("ping.reply")
@pytest.mark.parametrize("revision", LEGACY)
def test_ping(review, revision):
    assert connect(review, revision).result("ping") == {}


@pytest.mark.rule("ping.reply", "c.init-first")
def test_only_ping_is_served_before_initialize(review):
    client = HttpSse(review.sse_url)
    assert client.result("ping") == {}
    assert client.post(client.request("resources/list")).refusal == (400, -32600)
    assert broken_rules(review) == ["c.init-first"]


@pytest.mark.rule("init.quiet")
def test_nothing_is_sent_before_initialized(board):
    client = HttpSse(board.sse_url)
    client.exchange(client.initialize_request())
    board.publish("tools/list_changed")
    client.tell(notification("notifications/initialized"))
    board.publish("prompts/list_changed")
    assert client.next() == notification("notifications/prompts/list_changed")


@pytest.mark.rule("ver.discover", "caps.declare")
def test_discover(review):
    assert connect(review).hello == {
        "resultType": "complete",
        "supportedVersions": [MODERN],
        "capabilities": RESOURCES,
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": {f"{MCP}serverInfo": SERVER_INFO},
    }


@pytest.mark.rule("caps.declare", "caps.negotiated", "c.caps")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(
    ("settings", "declared"),
    [
        ({}, {}),
        ({"tool": True}, {"tools": {}}),
        ({"scenario": "board"}, {name: {"listChanged": True} for name in ("tools", "prompts")}),
    ],
)
def test_what_is_declared_is_served_and_nothing_else(new_run, revision, settings, declared):
    run = new_run(**settings)
    client = connect(run, revision)
    assert client.hello["capabilities"] == RESOURCES | declared
    for name in ("tools", "prompts"):
        if name in declared:
            assert name in client.result(f"{name}/list")
        else:
            assert client.error(f"{name}/list")["code"] == -32601
    assert broken_rules(run) == ([] if client.modern else ["c.caps"] * (2 - len(declared)))


@pytest.mark.rule("rpc.result-type", "meta.server-info", "meta.keys", "cache.hints")
@pytest.mark.parametrize(
    ("method", "params", "cacheable"),
    [
        ("server/discover", {}, True),
        ("resources/list", {}, True),
        ("resources/templates/list", {}, True),
        ("resources/read", {"uri": "board://sprint"}, True),
        ("tools/list", {}, True),
        ("prompts/list", {}, True),
        ("tools/call", {"name": "sprint_report"}, False),
        ("prompts/get", {"name": "summarize_board", "arguments": {"board": "sprint"}}, False),
    ],
)
def test_what_a_modern_result_carries(board, method, params, cacheable):
    client = connect(board)
    client.call("enable_reports")
    result = client.result(method, **params)
    assert result["resultType"] == "complete"
    assert result["_meta"] == {f"{MCP}serverInfo": SERVER_INFO}
    assert all(re.fullmatch(r"([a-z]+\.)+[a-z]+/[A-Za-z]+", key) for key in result["_meta"])
    hints = {name: result[name] for name in ("ttlMs", "cacheScope") if name in result}
    assert hints == ({"ttlMs": 0, "cacheScope": "private"} if cacheable else {})
