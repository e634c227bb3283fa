"""A client that merely breaks a rule of its own is served and noted. A strict run refuses it."""

import json

import pytest

from mcp_sub_server.app import ServerSettings
from mcp_sub_server.rules.engine import findings
from mcp_sub_server.testing import serving
from mcp_sub_server.trace import records
from tests.support.outside import official_schemas
from tests.support.wire import (
    MCP,
    MODERN,
    NEWEST_LEGACY,
    REVISIONS,
    HttpSse,
    Reply,
    Stdio,
    broken_rules,
    connect,
)


def with_headers(headers):
    return lambda client: client.post(client.request("resources/list"), headers)


def with_an_old_id(client):
    return client.post(client.request("resources/list", id=1))


def with_a_bom(client):
    body = json.dumps(client.request("resources/list")).encode("utf-8-sig")
    return client.post(body, {"Mcp-Method": "resources/list"})


A, B, C, D, E = REVISIONS
# The rule, how to break it, the revisions that have it, and a strict run's status.
SLIPS = [
    ("c.accept", with_headers({"Accept": "application/json"}), (B, C, D, E), 406),
    ("c.accept", with_headers({"Accept": "text/event-stream"}), (B, C, D, E), 406),
    ("c.accept", with_headers({"Accept": "*/*"}), (B, C, D, E), 406),
    ("c.accept", with_headers({"Accept": None}), (B, C, D, E), 406),
    ("c.id", with_an_old_id, (A, B, C, D), 400),
    ("json.syntax", with_a_bom, REVISIONS, 400),
]


@pytest.mark.rule("c.accept", "c.id", "json.syntax")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("revision", REVISIONS)
def test_slips(new_run, revision, strict):
    for rule, slip, revisions, status in SLIPS:
        run = new_run(strict=strict)
        reply = slip(connect(run, revision))
        if strict and revision in revisions:
            assert reply.refusal == (status, -32600)
            assert reply.complaint.endswith(f"(rule {rule})")
        else:
            assert "resources" in reply.message["result"]
        assert broken_rules(run) == ([rule] if revision in revisions else [])


@pytest.mark.rule("c.version-header")
@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize("revision", [A, B, C, D])
@pytest.mark.parametrize("verb", ["POST", "GET", "DELETE"])
def test_no_version_header_in_a_session(new_run, revision, strict, verb):
    run = new_run(strict=strict)
    client = connect(run, revision)
    body = client.request("ping") if verb == "POST" else None
    reply = client.send(verb, body, {"MCP-Protocol-Version": None})
    assert reply.status == (400 if strict and revision in (C, D) else 200)
    assert broken_rules(run) == (["c.version-header"] if revision in (C, D) else [])


def test_a_finding_says_who_broke_what(review):
    client = connect(review, NEWEST_LEGACY)
    assert "result" in with_an_old_id(client).message
    [finding] = review.findings()
    assert {k: v for k, v in finding.items() if k not in ("n", "time", "wire")} == {
        "record": finding["n"],
        "kind": "finding",
        "rule": "c.id",
        "level": "MUST",
        "detail": "the id 1 was used before in this session",
        "revision": NEWEST_LEGACY,
        "client": "by-hand",
        "session": client.session,
    }


@pytest.mark.rule("c.id")
def test_a_string_is_not_the_id_that_the_number_is(review):
    client = connect(review, NEWEST_LEGACY)
    assert "result" in client.exchange(client.request("ping", id="1"))
    assert broken_rules(review) == []


@pytest.mark.rule("c.version-agreed", "c.client-info")
def test_a_strict_run_serves_what_breaks_only_a_should(new_run):
    run = new_run(strict=True)
    legacy, modern = connect(run, NEWEST_LEGACY), connect(run, MODERN)
    assert "result" in with_headers({"MCP-Protocol-Version": C})(legacy).message
    anonymous = modern.request("resources/list")
    del anonymous["params"]["_meta"][f"{MCP}clientInfo"]
    assert "result" in modern.exchange(anonymous)
    assert [(it["rule"], it["level"]) for it in run.findings()] == [
        ("c.version-agreed", "SHOULD"),
        ("c.client-info", "SHOULD"),
    ]


@pytest.mark.rule("c.accept")
@pytest.mark.parametrize("strict", [False, True])
def test_a_get_must_accept_a_stream(new_run, strict):
    run = new_run(strict=strict)
    reply = connect(run, NEWEST_LEGACY).send("GET", None, {"Accept": "application/json"})
    assert reply.status == (406 if strict else 200)
    assert broken_rules(run) == ["c.accept"]


@pytest.mark.rule("json.syntax")
@pytest.mark.parametrize("strict", [False, True])
def test_a_bom_is_noted_on_the_old_transport_too(new_run, strict):
    run = new_run(strict=strict)
    client = HttpSse(run.sse_url).connect()
    reply = client.post(json.dumps(client.request("ping")).encode("utf-8-sig"))
    assert reply.status == (400 if strict else 202)
    assert broken_rules(run) == ["json.syntax"]


# What only the server's own settings make wrong

PING = {"jsonrpc": "2.0", "id": 1, "method": "ping"}
CLIENT = {"name": "c", "version": "1", "title": 5}  # 2024-11-05 has no title, so any will do
OLD_HELLO = {"protocolVersion": A, "capabilities": {}, "clientInfo": CLIENT}


@pytest.mark.parametrize(
    ("revision", "message", "rule"),
    [
        (MODERN, PING, "c.meta"),
        (MODERN, [PING], "c.body"),
        (MODERN, {"jsonrpc": "2.0", "id": 1, "result": {}}, "c.body"),
        (NEWEST_LEGACY, PING | {"method": "initialize", "params": OLD_HELLO}, "rpc.schema"),
    ],
)
def test_a_run_of_one_revision_judges_by_that_one(new_run, revision, message, rule):
    run = new_run(revisions=[revision])
    headers = {"Content-Type": "application/json", "Accept": "application/json, text/event-stream"}
    assert b'"error"' in Reply(run.url, "POST", json.dumps(message).encode(), headers).body
    assert [(each["rule"], each["revision"]) for each in run.findings()] == [(rule, revision)]


def test_what_only_the_official_schemas_refuse_is_a_finding():
    with serving(ServerSettings(port=0, log_level="silent", schemas=official_schemas())) as control:
        client = connect(control.default)
        request = client.request("resources/list")
        request["params"]["_meta"][f"{MCP}clientCapabilities"] = {"experimental": {"x": {"y": 0.5}}}
        assert "error" in client.exchange(request)
        assert broken_rules(control.default) == ["rpc.schema"]


def test_bad_input_responses_with_no_first_try_are_found_at_their_own_request(tmp_path):
    path = tmp_path / "trace.jsonl"
    client = Stdio(MODERN, "--scenario", "conformance", "--trace", path)
    call = {"name": "test_input_required_result_elicitation"}
    client.tell(
        client.request("tools/call", call | {"inputResponses": {"user_name": {"roots": []}}})
    )
    client.tell(client.request("tools/list"))
    client.finish()
    trace = records.load(path.read_text("utf-8"))["default"]
    first = next(record.n for record in trace if record.kind == "in")
    assert [(each.rule, each.records) for each in findings(trace)] == [("rpc.schema", (first,))]
