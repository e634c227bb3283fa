"""Each rule that a check holds: captures that break it, and sound ones that look as if they do."""
# ruff: noqa: E501

import pytest

from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import notification, request, result
from mcp_sub_server.rules.engine import findings
from tests.rules.frames import (
    CONTENTS,
    HINTS,
    UPDATED,
    URI,
    ack,
    answer,
    ask,
    checked,
    failure,
    found,
    goodbye,
    handshake,
    listen,
    notes,
    tagged,
    update,
)
from tests.rules.traces import IN_SESSION, Trace, broken, session

HELLO = handshake()
BATCHING = handshake("2025-03-26")
SAMPLING = handshake(client={"sampling": {}})
PING, PONG = request(1, "ping"), result(1, {})
SUBSCRIBE = request(1, "resources/subscribe", {"uri": URI})
CHANGED = notification(UPDATED, {"uri": URI})
READ = ask(1, "resources/read", uri=URI)
CALL = ask(1, "tools/call", {"progressToken": "t"}, name="t")
CALLED = answer(1, content=[])
TOOLS = "notifications/tools/list_changed"
LOG = notification("notifications/message", {"level": "info", "data": 1})
ROOTS = {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}}
SAMPLE = request(1, "sampling/createMessage", {"messages": [], "maxTokens": 1})
SAMPLED = result(1, {"role": "user", "content": {"type": "text", "text": ""}, "model": "m"})
DISCOVER = ask(0, "server/discover")
NO_ID = {"jsonrpc": "2.0", "error": {"code": -32600, "message": "m"}}
TOOL = {"name": "t", "inputSchema": {"type": "object"}}


def page(request_id, kind, cursor):
    return request(request_id, f"{kind}/list", {"cursor": cursor})


def progress(value, token="t"):
    return notification("notifications/progress", {"progressToken": token, "progress": value})


def cancel(request_id):
    return notification("notifications/cancelled", {"requestId": request_id})


def without(message, key):
    keys = {name: value for name, value in message["params"]["_meta"].items() if name != key}
    return {**message, "params": {**message["params"], "_meta": keys}}


def case(name, messages, *expected):
    rules = [word.split()[1].rstrip("?") for word in expected if not word.endswith("-")]
    return pytest.param(
        messages, list(expected), id=name, marks=[pytest.mark.rule(*rules)][: len(rules)]
    )


# fmt: off
CASES = [
    case("legacy flow", [*HELLO, SUBSCRIBE, PONG, CHANGED]),
    case("modern flow", [listen(), ack(), update(), ask(2, "resources/read", uri=URI), answer(2, contents=CONTENTS, **HINTS), goodbye()]),
    case("both eras on one pipe", [*HELLO, listen(2), ack(2), SUBSCRIBE, PONG, CHANGED, update(2)]),
    case("probe, then fall back", [ask(0, "server/discover"), failure(0, -32601), *HELLO]),
    case("probe refused with a null id", [ask(0, "server/discover"), failure(None, -32000), *handshake("2025-06-18")], "2 -"),
    case("two sessions", [*HELLO, PING, PONG, *HELLO, PING, PONG]),

    case("result of another method", [*HELLO, request(1, "resources/list"), result(1, {"tools": []})], "5 rpc.schema"),
    case("no message", [PING, {"hello": 1}, 7], "2 rpc.schema", "3 rpc.schema"),
    case("unknown method", [*HELLO, request(1, "x/y"), PONG], "4 -", "5 -"),
    case("unknown method, bad envelope", [{"jsonrpc": "1.0", "method": "x/y"}], "1 rpc.schema"),
    case("method of the other era", [ask(1, "ping")], "1 rpc.method?", "1 -"),
    case("misnamed method", [*HELLO, request(1, "list_tools")], "4 rpc.method?", "4 -"),
    case("made-up method among MCP's", [*HELLO, request(1, "tools/execute")], "4 rpc.method?", "4 -"),
    case("methods that we do not cover", [*HELLO, request(1, "tasks/list"), notification("notifications/acme/ready")], "4 -", "5 -"),
    case("task", [*HELLO, request(1, "tools/call", {"name": "t", "task": {}, "_meta": {"progressToken": "t"}}), result(1, {"task": {}}), progress(1)], "5 -"),
    case("unknown legacy revision", [*handshake("2030-01-01"), PING], "3 -", "4 -"),
    case("unknown modern revision", [ask(1, "tools/list", {meta.PROTOCOL_VERSION: "1900-01-01"}), failure(1, -32022, data={"supported": [], "requested": ""})], "1 -"),
    case("modern version in initialize", handshake("2026-07-28")[:2], "2 init.version"),

    case("null id", [*HELLO, request(None, "ping")], "4 c.id"),
    case("id reused in a session", [*HELLO, SUBSCRIBE, PONG, SUBSCRIBE], "6 c.id"),
    case("modern id reused when free", [CALL, CALLED, CALL, cancel(1), CALL]),
    case("modern id reused in flight", [READ, READ, failure(1, -32602)], "2 c.id"),
    case("reply id of another type", [*HELLO, PING, result("1", {})], "5 rpc.reply"),
    case("two replies", [*HELLO, PING, PONG, PONG], "6 rpc.reply"),
    case("null error id, old", [*BATCHING, failure(None, -32700)]),
    case("null error id, new", [*HELLO, failure(None, -32700)], "4 rpc.schema"),
    case("notification answered, null id", [*BATCHING, failure(None, -32601)], "4 rpc.reply?"),
    case("notification answered, no id", [*HELLO, NO_ID], "4 rpc.reply?"),
    case("notification answered with a result", [*HELLO, result(None, {})], "4 rpc.schema", "4 rpc.reply"),
    case("misshapen notification answered", [*HELLO, {"method": "x/y"}, HELLO[2], NO_ID], "4 rpc.schema"),
    case("reply to a request before the capture", [PING, result(7, {})], "2 rpc.reply?", "2 -"),
    case("the same, but the capture has the start", [*HELLO, PING, result(7, {})], "5 rpc.reply"),
    case("two lists paged in turn", [page(1, "tools", "t1"), result(1, {"tools": [], "nextCursor": "t2"}), page(2, "prompts", "p1"), result(2, {"prompts": []}), page(3, "tools", "t2")]),
    case("one list from its start, one not", [request(1, "tools/list"), result(1, {"tools": [], "nextCursor": "t2"}), page(2, "prompts", "p1"), page(3, "tools", "T2")], "4 c.cursor"),
    case("both sides use one id", [*SAMPLING, request(1, "tools/call", {"name": "t"}), SAMPLE, SAMPLED, result(1, {"content": []})]),
    case("and answer out of order", [*SAMPLING, request(1, "tools/call", {"name": "t"}), SAMPLE, result(1, {"content": []}), SAMPLED]),
    case("stdout alone", [HELLO[1], SAMPLE, result(1, {"content": []}), CHANGED], "3 -"),
    case("stdin alone", [HELLO[0], HELLO[2], SUBSCRIBE, SAMPLED], "4 -"),
    case("ping answered with content", [*HELLO, PING, result(1, {"pong": 1})], "5 ping.reply"),

    case("batch", [*BATCHING, [PING, request(2, "ping")], [result(2, {}), PONG]]),
    case("batch in another revision", [*HELLO, [PING]], "4 rpc.batch"),
    case("empty batch", [*BATCHING, []], "4 rpc.schema"),
    case("mixed batch", [*BATCHING, [PING, PONG]], "4 rpc.batch"),
    case("batched initialize", [[{**HELLO[0], "params": {**HELLO[0]["params"], "protocolVersion": "2025-03-26"}}], BATCHING[1]], "1 c.init-first"),

    case("work before initialize", [request(9, "tools/list"), *HELLO], "1 c.init-first"),
    case("no initialized", [*HELLO[:2], request(1, "tools/list"), request(2, "tools/list")], "3 c.initialized"),
    case("initialized overtaken", [*HELLO[:2], request(1, "tools/list"), HELLO[2]]),
    case("initialize cancelled", [HELLO[0], cancel(0)], "2 c.init-first"),
    case("probe cancelled, then fall back", [ask(9, "server/discover"), cancel(9), *HELLO]),
    case("undeclared by the server", [*HELLO, request(1, "prompts/list")], "4 c.caps"),
    case("the same, when it was a SHOULD", [*BATCHING, request(1, "prompts/list")], "4 c.caps?"),
    case("undeclared by the client", [*HELLO, SAMPLE], "4 caps.negotiated"),
    case("undeclared listChanged", [*HELLO, notification(TOOLS)], "4 caps.negotiated"),
    case("update with no subscription", [*HELLO, CHANGED], "4 res.updated?"),

    case("no capabilities", [without(READ, meta.CLIENT_CAPABILITIES)], "1 c.meta"),
    case("no _meta among modern frames", [READ, request(2, "tools/list")], "2 c.meta"),
    case("no client info", [without(READ, meta.CLIENT_INFO)], "1 c.client-info?"),
    case("bad _meta key", [ask(1, "tools/list", {"com.example/ok": 1, "1.bad/key": 1})], "1 meta.keys"),
    case("trace context", [ask(1, "tools/list", {"traceparent": f"00-{'a' * 32}-{'1' * 16}-01", "tracestate": "a=1, b@c=x y", "baggage": "userId=a%20b;p=1, k = v"})]),
    case("bad trace context", [ask(1, "tools/list", {"traceparent": f"00-{'0' * 32}-{'1' * 16}-01", "tracestate": "A=1", "baggage": {"k": "v"}})], *["1 c.trace-context"] * 3),
    case("extension with no prefix", [ask(1, "tools/list", {meta.CLIENT_CAPABILITIES: {"extensions": {"tasks": {}}}})], "1 c.extension-name"),
    case("no resultType", [CALL, result(1, {"content": []})], "2 rpc.result-type"),
    case("unknown resultType", [CALL, answer(1, resultType="done")], "2 rpc.result-type"),
    case("resultType of an extension", [ask(1, "tools/call", {meta.CLIENT_CAPABILITIES: {"extensions": {"a.b/c": {}}}}, name="t"), answer(1, resultType="task")], "2 -"),
    case("no server info", [CALL, result(1, {"resultType": "complete", "content": []})], "2 meta.server-info?"),
    case("no cache hints", [READ, answer(1, contents=CONTENTS)], "2 cache.hints"),
    case("retired code", [READ, failure(1, -32002)], "2 rpc.codes"),
    case("reserved code", [READ, failure(1, -32050)], "2 rpc.codes"),
    case("the same code in its own era", [*HELLO, SUBSCRIBE, failure(1, -32002)]),
    case("a modern server asks", [READ, request(5, "roots/list")], "2 rpc.no-requests"),
    case("input for a list", [ask(1, "tools/list"), answer(1, **ROOTS)], "2 rpc.schema", "2 input.result"),
    case("input of nothing", [CALL, answer(1, resultType="input_required")], "2 input.result"),
    case("input of an undeclared kind", [CALL, answer(1, **ROOTS)], "2 input.declared"),
    case("input of a declared kind", [ask(1, "tools/call", {meta.CLIENT_CAPABILITIES: {"roots": {}}}, name="t"), answer(1, **ROOTS)]),
    case("tool names", [ask(1, "tools/list"), answer(1, tools=[TOOL, TOOL, {**TOOL, "name": "a b"}], **HINTS)], "2 tool.name?", "2 tool.name?"),
    case("log not asked for", [DISCOVER, CALL, LOG], "3 log.opt-in"),
    case("log for a request before the capture", [CALL, LOG], "2 log.opt-in?"),
    case("log asked for", [ask(1, "tools/call", {meta.LOG_LEVEL: "info"}, name="t"), LOG]),

    case("progress", [CALL, progress(1), progress(1.5), CALLED]),
    case("progress stands still", [CALL, progress(1), progress(1)], "3 progress.order"),
    case("progress after the end", [CALL, CALLED, progress(1)], "3 progress.order"),
    case("progress with no request in sight", [progress(1)]),
    case("token in use", [CALL, {**CALL, "id": 2}, CALLED], "2 c.token"),
    case("cancelling what was never sent", [DISCOVER, CALL, cancel(7)], "3 c.cancel"),
    case("cancelling a request before the capture", [CALL, cancel(7)], "2 c.cancel?"),
    case("progress of a request before the capture", [CALL, progress(1, "u")], "2 progress.order?"),
    case("server ends a listen from before the capture", [CALL, tagged(2, "notifications/cancelled", requestId=2)], "2 cancel.listen-only?"),
    case("a reply may cross a cancellation", [CALL, cancel(1), CALLED]),
    case("server cancels a call", [listen(2), ack(2), CALL, tagged(2, "notifications/cancelled", requestId=1)], "4 cancel.listen-only"),
    case("server cancels a listen", [listen(), ack(), tagged(1, "notifications/cancelled", requestId=1), goodbye()]),

    case("update before the ack", [listen(), update(), update(), ack()], "2 listen.ack-first"),
    case("the same, on stdout alone", [update(), ack()], "1 listen.ack-first"),
    case("joined in the middle", [update(), update(2)]),
    case("result with no ack", [listen(), goodbye()], "2 listen.ack-first"),
    case("listen refused", [listen(), failure(1, -32603)]),
    case("two listens interleave", [listen(), listen("1"), ack(), update(), ack("1"), update("1")]),
    case("untagged", [listen(), ack(), CHANGED], "3 listen.tag"),
    case("tag of another type", [listen(), ack(), update("1")], "3 listen.tag"),
    case("ack with a made-up tag", [listen(), ack("sub-1")], "2 listen.tag"),
    case("foreign tag, on stdout alone", [ack(), update(2)], "2 listen.tag?"),
    case("tag of a listen before the capture", [listen(), ack(), update(2)], "3 listen.tag?"),
    case("foreign tag", [DISCOVER, listen(), ack(), update(2)], "4 listen.tag"),
    case("result with another tag", [listen(), ack(), goodbye(1, 2)], "3 listen.tag"),
    case("update after the end", [listen(), ack(), goodbye(), update()], "4 listen.tag"),
    case("id used for a second listen", [listen(), ack(), goodbye(), listen(), ack(), update()]),
    case("kind not asked for", [listen(), ack(), tagged(1, TOOLS)], "3 listen.filter"),
    case("the same, by the ack alone", [ack(), tagged(1, TOOLS)], "2 listen.filter"),
    case("kind not acknowledged", [listen(), ack(1, {}), update()], "3 listen.filter?"),
    case("ack adds a kind", [listen(), ack(1, {"toolsListChanged": True})], "2 listen.filter?"),
    case("and then sends it", [listen(), ack(1, {"toolsListChanged": True}), tagged(1, TOOLS)], "2 listen.filter?", "3 listen.filter"),
    case("ack adds a URI", [listen(), ack(1, {"resourceSubscriptions": ["a:b"]})], "2 listen.filter?"),
    case("log on a listen", [ack(), tagged(1, LOG["method"], **LOG["params"])], "2 listen.filter"),
    case("sub-resource", [listen(), ack(), update(1, f"{URI}/part")]),
    case("another resource", [listen(), ack(), update(1, "a:b")], "3 res.updated?"),
]
# fmt: on


@pytest.mark.parametrize(("messages", "expected"), CASES)
def test_a_capture_gets_exactly_these_problems(messages, expected):
    assert found(messages) == expected


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([*HELLO, SUBSCRIBE], ["4 resources/subscribe (id 1) got no answer"]),
        (
            [*HELLO, SUBSCRIBE, cancel(1)],
            ["4 resources/subscribe (id 1) got no answer, and was cancelled"],
        ),
        ([*HELLO, SUBSCRIBE, PONG], [f'4 no update of "{URI}" followed']),
        ([*HELLO, SUBSCRIBE, PONG, CHANGED], []),
        ([HELLO[0], HELLO[2], SUBSCRIBE], []),
        ([listen(), ack(), update()], []),
        ([listen(), ack()], ["1 it was acknowledged, and no change followed"]),
        ([listen(), ack(1, {})], ["1 the acknowledgment leaves out resourceSubscriptions"]),
    ],
    ids=range(8),
)
def test_what_breaks_no_rule_but_may_explain_a_failure_gets_a_note(messages, expected):
    assert notes(messages) == expected


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ("list_tools", "tools/list"),
        ("listTools", "tools/list"),
        ("mcp.tools.call", "tools/call"),
        ("resource/read", "resources/read"),
        ("tools/lsit", "tools/list"),
        ("initialized", "notifications/initialized"),
        ("notifications/tools/listChanged", "notifications/tools/list_changed"),
    ],
)
def test_a_misnamed_method_is_told_its_name(sent, meant):
    [problem] = checked([request(1, sent)])[0].problems
    assert problem.got == f'"{sent}": there is no such method; did you mean "{meant}"?'


def test_a_response_without_an_id_is_judged_by_its_transport():
    def on_a_pipe(*sent):
        trace = Trace().stdin(HELLO[0]).stdout(HELLO[1]).stdin(*sent)
        return trace.stdout({**NO_ID, "error": {"code": -32601, "message": "m"}}).records

    [finding] = findings(on_a_pipe(HELLO[2]), "server")
    assert finding.level == "MUST"
    assert finding.detail == 'the server answered a notification, "notifications/initialized"'
    [finding] = findings(on_a_pipe(HELLO[2], PING), "server")
    assert finding.detail == "$.id: expected 1, the id of the request, got none"
    assert broken(session().post(HELLO[2], NO_ID, IN_SESSION, status=400), "server") == []
    assert "rpc.reply" in broken(session().post(HELLO[2], NO_ID, IN_SESSION), "server")
