"""Envelopes, ids, errors and batches."""

import pytest

from mcp_sub_server.server.scenarios import review as scenario
from mcp_sub_server.server.scenarios.base import Resource
from tests.support.wire import (
    ERAS,
    LEGACY,
    MODERN,
    PENDING,
    REVIEW,
    REVISIONS,
    UPDATED,
    broken_rules,
    connect,
    events,
    notification,
)

BATCHING = "2025-03-26"


def assert_no_readable_id(message, revision):
    assert message.get("id", "absent") == ("absent" if revision in ERAS else None)


@pytest.mark.rule("rpc.reply")
@pytest.mark.parametrize("revision", ERAS)
@pytest.mark.parametrize("id", [0, -1, 2**53 + 1, 2**64 - 1, "", "7", 'é\u2028\n"', "x" * 5000])
def test_an_id_comes_back_as_it_went(review, revision, id):
    client = connect(review, revision)
    for method, member in (("resources/list", "result"), ("no/such", "error")):
        answer = client.exchange(client.request(method, id=id))
        assert (answer["id"], type(answer["id"])) == (id, type(id))
        assert set(answer) == {"jsonrpc", "id", member}


@pytest.mark.rule("rpc.errors", "c.id")
@pytest.mark.parametrize("revision", REVISIONS)
def test_an_id_that_cannot_be_echoed_is_refused(review, revision):
    client = connect(review, revision)
    for id in (None, True, 1.5, {}, [1], 2**64, -(2**63) - 1):
        reply = client.post(client.request("resources/list") | {"id": id})
        assert reply.refusal == (400, -32600)
        assert "$.id" in reply.complaint
        assert_no_readable_id(reply.message, revision)


@pytest.mark.rule("rpc.errors", "json.syntax")
@pytest.mark.parametrize("revision", REVISIONS)
def test_what_is_not_json(review, revision):
    client = connect(review, revision)
    bodies = (b"", b"{", b'{"id":1}{}', b'"\xff"', b'"\\ud800"', b"NaN", "{}".encode("utf-16"))
    for body in bodies:
        reply = client.post(body)
        assert reply.refusal == (400, -32700)
        assert_no_readable_id(reply.message, revision)
    # A lone surrogate is JSON, and only beyond what we can read.
    assert broken_rules(review) == ["json.syntax"] * (len(bodies) - 1)


@pytest.mark.rule("rpc.errors")
@pytest.mark.parametrize("revision", REVISIONS)
def test_what_is_no_message(review, revision):
    client = connect(review, revision)
    for body in (b"null", b"1", b'"ping"', b"{}", b"[]"):
        reply = client.post(body)
        assert reply.refusal == (400, -32600)
        assert_no_readable_id(reply.message, revision)


@pytest.mark.rule("rpc.errors", "rpc.reply")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_bad_envelope_is_refused_under_its_id(review, revision):
    client = connect(review, revision)
    for fault in ({"jsonrpc": "1.0"}, {"method": 5}, {"params": []}, {"params": None}):
        request = client.request("resources/list") | fault
        reply = client.post(request)
        assert reply.refusal == (400, -32600)
        assert reply.message["id"] == request["id"]
        assert reply.complaint.startswith(f"$.{next(iter(fault))}: expected ")
    assert client.post(client.request("resources/list") | {"result": {}}).refusal == (400, -32600)


@pytest.mark.rule("rpc.errors", "rpc.schema", "res.validate")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(
    ("method", "params", "complaint"),
    [
        ("resources/read", {"uri": 5}, "$.params.uri: expected string, got 5"),
        ("resources/read", {"url": REVIEW}, "$.params.uri: expected a value, got nothing"),
        ("resources/read", {"uri": "a b"}, '$.params.uri: expected a uri, got "a b"'),
        ("resources/list", {"cursor": None}, "$.params.cursor: expected string, got null"),
    ],
)
def test_bad_params_say_where_what_was_expected_and_what_came(
    review, revision, method, params, complaint
):
    client = connect(review, revision)
    reply = client.post(client.request(method, params))
    assert (reply.refusal, reply.complaint) == ((200, -32602), complaint)
    assert "{path}: expected {expected}, got {got}".format(**reply.message["error"]["data"]) == (
        complaint
    )
    assert broken_rules(review) == ["rpc.schema"]


@pytest.mark.rule("rpc.errors", "rpc.method", "http.method-404", "caps.negotiated")
@pytest.mark.parametrize("revision", REVISIONS)
def test_an_unknown_method_or_one_of_the_other_era(review, revision):
    client = connect(review, revision)
    of_the_other_era = (
        ["initialize", "ping", "resources/subscribe", "resources/unsubscribe", "logging/setLevel"]
        if client.modern
        else ["server/discover", "subscriptions/listen"]
    )
    for method in ("no/such", "Resources/List", "roots/list", UPDATED, *of_the_other_era):
        status = 404 if client.modern else 200
        assert client.post(client.request(method)).refusal == (status, -32601)


@pytest.mark.rule("rpc.reply", "http.accepted-202")
@pytest.mark.parametrize("revision", REVISIONS)
def test_an_unknown_notification_is_accepted(review, revision):
    connect(review, revision).tell(notification("notifications/from/the/future", any="thing"))
    assert broken_rules(review) == []


@pytest.mark.rule("rpc.reply", "http.accepted-202", "rpc.schema")
@pytest.mark.parametrize("revision", REVISIONS)
@pytest.mark.parametrize(
    "message",
    [
        notification("notifications/cancelled", requestId={}),
        notification("notifications/cancelled", requestId=1) | {"jsonrpc": 2},
        notification("resources/list"),
    ],
)
def test_a_bad_notification_gets_400_and_a_finding_but_no_id(review, revision, message):
    reply = connect(review, revision).post(message)
    assert reply.status == 400
    assert set(reply.message) == {"jsonrpc", "error"}
    assert broken_rules(review) == ["rpc.schema"]


@pytest.mark.rule("http.accepted-202", "c.body")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_posted_response_is_accepted_in_the_legacy_era_alone(review, revision):
    reply = connect(review, revision).post(
        {"jsonrpc": "2.0", "id": 9, "result": {"resultType": ""}}
    )
    if revision == MODERN:
        assert (reply.refusal, "id" in reply.message) == ((400, -32600), False)
        assert broken_rules(review) == ["c.body"]
    else:
        assert (reply.status, reply.body) == (202, b"")


@pytest.mark.parametrize("revision", LEGACY)
@pytest.mark.parametrize("id", [{}, {"id": None}], ids=["absent", "null"])
def test_a_client_may_say_that_it_could_not_read_an_id(review, revision, id):
    error = {"jsonrpc": "2.0", **id, "error": {"code": -32700, "message": "Parse error"}}
    reply = connect(review, revision).post(error)
    has_a_valid_way = id and revision == LEGACY[-1]
    expected = (400, ["rpc.schema"]) if has_a_valid_way else (202, [])
    assert (reply.status, broken_rules(review)) == expected


@pytest.mark.rule("rpc.batch")
@pytest.mark.parametrize("transport", ["http", "sse"])
def test_a_batch_is_answered_member_by_member(review, transport):
    client = connect(review, BATCHING, transport)
    batch = [
        client.request("resources/read", {"uri": REVIEW}, id="a"),
        notification("notifications/roots/list_changed"),
        client.request("no/such", id="b"),
        5,
        [client.request("ping")],
        client.initialize_request() | {"id": "c"},
    ]
    read, *errors = client.exchange(batch)
    assert (read["id"], read["result"]["contents"][0]["text"]) == ("a", PENDING)
    assert [(it["id"], it["error"]["code"]) for it in errors] == [
        ("b", -32601),
        (None, -32600),
        (None, -32600),
        ("c", -32600),
    ]


@pytest.mark.rule("rpc.batch", "http.accepted-202")
def test_a_batch_of_notifications_gets_no_reply(review):
    client, fine = connect(review, BATCHING), notification("notifications/roots/list_changed")
    client.tell([fine, fine])
    reply = client.post([fine, notification("notifications/cancelled")])
    assert (reply.status, "id" in reply.message) == (400, False)


def test_a_batch_has_a_limit(review):
    client = connect(review, BATCHING)
    assert len(client.exchange([client.request("ping") for _ in range(100)])) == 100
    reply = client.post([client.request("ping") for _ in range(101)])
    assert (reply.status, reply.complaint) == (
        429,
        "too many messages in a batch: the limit is 100",
    )


@pytest.mark.rule("rpc.batch", "c.body")
@pytest.mark.parametrize("revision", [it for it in REVISIONS if it != BATCHING])
def test_no_other_revision_has_batches(review, revision):
    client = connect(review, revision)
    reply = client.post([client.request("resources/list")])
    assert (reply.refusal, reply.complaint) == ((400, -32600), f"{revision} has no batches")
    assert broken_rules(review) == ["c.channel" if revision == LEGACY[0] else "c.body"]


@pytest.mark.rule("rpc.errors", "rpc.schema")
@pytest.mark.parametrize("revision", REVISIONS)
def test_a_bad_frame_of_ours_is_logged_and_withheld(mcp_run, monkeypatch, revision):
    monkeypatch.setattr(scenario, "RESOURCE", Resource("not a uri", "broken"))
    client = connect(mcp_run, revision)
    assert client.error("resources/list") == {"code": -32603, "message": "internal error"}
    [bug] = events(mcp_run.trace(), "error")
    assert "$.result.resources[0].uri: expected a uri" in bug["message"]


@pytest.mark.rule("rpc.errors")
@pytest.mark.parametrize("revision", ERAS)
def test_a_bug_in_a_handler_costs_one_request_only(mcp_run, monkeypatch, revision):
    monkeypatch.setattr(scenario.Review, "templates", lambda _: 1 / 0)
    client = connect(mcp_run, revision)
    assert client.error("resources/templates/list") == {"code": -32603, "message": "internal error"}
    assert client.read(REVIEW) == PENDING
    assert "ZeroDivisionError" in events(mcp_run.trace(), "error")[0]["message"]
