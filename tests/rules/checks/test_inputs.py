"""What a client answers when it is asked for input, in either era."""

import pytest

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from tests.rules.frames import answer, ask, failure, handshake
from tests.rules.traces import Trace, broken

ROOTS = {"method": "roots/list"}
FORM = {
    "method": "elicitation/create",
    "params": {"message": "m", "requestedSchema": {"type": "object", "properties": {}}},
}
TEXT = {"type": "text", "text": ""}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "t", "input": {}}
DECLINED = {"action": "decline"}


def roots(*uris):
    return {"roots": [{"uri": uri} for uri in uris]}


def sample(**more):
    return {"method": "sampling/createMessage", "params": {"messages": [], "maxTokens": 1, **more}}


def sampled(content):
    return {"role": "assistant", "content": content, "model": "m"}


def legacy(declared, *turns):
    hello, welcome, ready = handshake(client=declared)
    trace = Trace().stdin(hello).stdout(welcome).stdin(ready)
    for number, (asked, reply) in enumerate(turns):
        trace.stdout(request(number, asked["method"], asked.get("params")))
        trace.stdin(failure(number, reply) if isinstance(reply, int) else result(number, reply))
    return trace


def call(request_id, declared=(("roots", {}),), name="t", **params):
    return ask(
        request_id, "tools/call", {meta.CLIENT_CAPABILITIES: dict(declared)}, name=name, **params
    )


def needs(**members):
    return answer(1, resultType="input_required", **members)


WITH_TOOLS = {"sampling": {"tools": {}}}


@pytest.mark.rule("c.declare", "c.root-uri", "c.sampling-tools", "c.tool-choice")
@pytest.mark.parametrize(
    ("declared", "asked", "reply", "rules"),
    [
        ({"roots": {}}, ROOTS, roots("file:///a"), []),
        ({"roots": {}}, ROOTS, roots("https://a.example"), ["c.root-uri"]),
        ({}, ROOTS, roots("file:///a"), ["c.declare"]),
        ({"elicitation": {}}, FORM, DECLINED, []),
        ({"sampling": {}}, sample(tools=[]), sampled(TEXT), ["c.sampling-tools"]),
        (WITH_TOOLS, sample(toolChoice={"mode": "required"}), sampled(TOOL_USE), []),
        (WITH_TOOLS, sample(toolChoice={"mode": "required"}), sampled(TEXT), ["c.tool-choice"]),
        (WITH_TOOLS, sample(toolChoice={"mode": "none"}), sampled([TOOL_USE]), ["c.tool-choice"]),
        ({"roots": {}}, ROOTS, {}, ["rpc.schema"]),
    ],
)
def test_an_answer_breaks_the_same_rules_in_both_eras(declared, asked, reply, rules):
    assert broken(legacy(declared, (asked, reply))) == rules
    modern = Trace().stdin(call(1, declared)).stdout(needs(inputRequests={"k": asked}))
    assert broken(modern.stdin(call(2, declared, inputResponses={"k": reply}))) == rules


@pytest.mark.rule("c.elicit-mode", "c.no-roots")
@pytest.mark.parametrize(
    ("declared", "asked", "reply", "rules"),
    [
        ({"elicitation": {"url": {}}}, FORM, -32602, []),
        ({"elicitation": {"url": {}}}, FORM, -32603, ["c.elicit-mode"]),
        ({"elicitation": {"url": {}}}, FORM, DECLINED, ["c.elicit-mode"]),
        ({}, FORM, -32601, []),
        ({}, ROOTS, -32601, []),
        ({}, ROOTS, -32603, ["c.no-roots"]),
        ({}, ROOTS, roots(), ["c.no-roots"]),
    ],
)
def test_what_a_legacy_client_did_not_declare_is_refused(declared, asked, reply, rules):
    assert broken(legacy(declared, (asked, reply))) == rules


@pytest.mark.rule("c.roots-changed")
def test_a_change_of_roots_is_announced():
    turns = (ROOTS, roots("file:///a")), (ROOTS, roots("file:///b"))
    trace = legacy({"roots": {"listChanged": True}}, *turns)
    assert broken(trace) == ["c.roots-changed"]
    assert broken(trace.stdin(notification("notifications/roots/list_changed"))) == []
    assert broken(legacy({"roots": {}}, *turns)) == []


GIVEN = {"inputResponses": {"k": roots()}}
STATE = {"requestState": "s"}


@pytest.mark.rule("c.input-responses", "c.input-state", "c.input-id", "c.input-scope")
@pytest.mark.parametrize(
    ("state", "retry", "rules"),
    [
        (STATE, call(2, **GIVEN, **STATE), []),
        ({}, call(2, arguments={}, **GIVEN), []),
        (STATE, call(2), []),  # it may be a new call
        (STATE, call(1, **GIVEN, **STATE), ["c.input-id"]),
        (STATE, call(2, **STATE), ["c.input-responses"]),
        (STATE, call(2, **GIVEN), ["c.input-state"]),
        (STATE, call(2, requestState="S", **GIVEN), ["c.input-state"]),
        ({}, call(2, requestState="", **GIVEN), ["c.input-state"]),
        (STATE, call(2, name="other", **STATE), ["c.input-scope"]),
        ({}, call(2, name="other", **GIVEN), ["c.input-scope"]),
    ],
)
def test_a_retry_after_input_required(state, retry, rules):
    trace = Trace().stdin(call(1)).stdout(needs(inputRequests={"k": ROOTS}, **state))
    assert broken(trace.stdin(retry)) == rules


@pytest.mark.parametrize(
    ("response", "rules"), [(answer(2, content=[]), ["c.input-scope"]), (failure(2, -32603), [])]
)
def test_the_state_of_a_finished_call_does_not_go_with_the_next(response, rules):
    trace = Trace().stdin(call(1)).stdout(needs(**STATE)).stdin(call(2, **STATE))
    assert broken(trace.stdout(response).stdin(call(3, **STATE))) == rules


def test_a_retry_whose_first_try_is_not_in_the_trace_breaks_nothing():
    assert broken(Trace().stdin(call(2, **GIVEN, **STATE))) == []


def test_a_retry_of_a_call_from_before_the_trace_may_have_a_known_key():
    trace = Trace().stdin(call(1)).stdout(needs(inputRequests={"k": ROOTS}, requestState="new"))
    older = call(2, name="other", inputResponses={"k": roots()}, requestState="old")
    assert broken(trace.stdin(older)) == []
