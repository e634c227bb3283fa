"""A client that merely breaks a rule of its own is served and noted. A strict run refuses it."""

import json

import pytest

from tests.support.wire import (
    MCP,
    MODERN,
    NEWEST_LEGACY,
    REVISIONS,
    HttpSse,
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
