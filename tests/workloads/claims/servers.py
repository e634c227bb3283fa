"""Most of these cases claim to send what the survey recorded, byte for byte."""

import json

from survey import record
from tests.workloads.claims.words import EVENTS, code

RECORD = record.load()


def replays(p, question, behaviour):
    answer = RECORD[question]["behaviours"][behaviour]["answer"]
    body = (
        answer["body"]
        .replace("{{session}}", "0")
        .replace("survey/unknown", "tools/call")
        .replace("{{id}}", json.dumps((p.request or {}).get("id")))
    )
    if "status" not in answer:
        return p.body.splitlines(keepends=True)[:1] == [body.encode()]
    return (
        (p.status, p.body) == (answer["status"], body.encode())
        and all(p.header(name) == answer["headers"].get(name) for name in ("content-type", "allow"))
        and (p.header("Transfer-Encoding") == "chunked") == (answer["framing"] == "chunked")
        and p.ending == {"complete": "end", "open": None}[answer["end"]]
    )


def probe(behaviour, question="http/probe"):
    """And initialize works afterwards."""
    return lambda t: replays(t.probe, question, behaviour) and t.hello.result


def restart(post, get=None, ending="cut"):
    return lambda t: (
        t.update.ending == ending
        and replays(t.comeback, "http/restart-get", get or post)
        and replays(t.reread, "http/restart-session", post)
    )


def only_sse(behaviour):
    return lambda t: replays(t.first_post, "sse/post-initialize", behaviour) and t.hello.result


def sse_restart(ending, behaviour):
    return lambda t: (
        t.update.ending == ending and replays(t.stale_post, "sse/restart-endpoint", behaviour)
    )


def unknown_method(behaviour, question="http/unknown-method"):
    return lambda t: replays(t.read, question, behaviour) and t.final


def delete(behaviour):
    return lambda t: replays(t.deleted, "http/delete", behaviour)


def only_tools(check):
    return lambda t: (
        list(t.hello.result["capabilities"]) == ["tools"]
        and all(map(check, t.others.values()))
        and t.final
    )


def one_list(method, check):
    """The other lists, which are declared too, have a result."""

    def claim(t):
        others = [p for asked, p in t.others.items() if asked != method]
        return check(t.others[method]) and all("result" in p.answer for p in others) and t.final

    return claim


# fmt: off
CLAIMS = {
    "probe-gets-32601-as-json": probe("200-json-error-32601"),
    "probe-gets-32601-as-event": probe("200-sse-error-32601"),
    "probe-gets-only-legacy-versions": probe("200-sse-result-legacy-only"),
    "probe-gets-400-with-other-id": probe("400-json-error-32600-other-id"),
    "probe-gets-400-with-null-id": probe("400-json-error-32000-null-id"),
    "probe-gets-400-unlabelled": probe("400-untyped-error-32000-null-id"),
    "probe-gets-400-with-stack-trace": probe("400-json"),
    "probe-gets-404": probe("404-text"),
    "probe-gets-415": probe("415-untyped"),
    "probe-gets-422": probe("422-untyped"),
    "probe-gets-500": probe("500-json"),
    "probe-gets-empty-stream": lambda t: (t.probe.status, t.probe.media_type, t.probe.body, t.probe.ending) == (200, EVENTS, b"", "end") and t.hello.result,
    "probe-gets-code-0": probe("error-0", "stdio/probe"),
    "offers-2025-03-26": lambda t: t.hello.result["protocolVersion"] == "2025-03-26" < t.revision,
    "offers-2024-11-05": lambda t: t.hello.result["protocolVersion"] == "2024-11-05" < t.revision,
    "get-gets-405-with-error": lambda t: replays(t.stream, "http/get", "405-json-error-32000-null-id") and t.first_read.result,
    "restart-gives-400-with-error": restart("400-json-error-32000-null-id", "400-html"),
    "restart-gives-400": restart("400-untyped", ending="end"),
    "restart-gives-401": restart("401-untyped"),
    "restart-gives-404-with-stack-trace": restart("404-json", "404-html"),
    "restart-gives-404-unlabelled": restart("404-untyped"),
    "restart-gives-404-with-32001": restart("404-json-error-32001-null-id"),
    "restart-gives-404-with-null-id": restart("404-json-error-32600-null-id", ending="end"),
    "restart-gives-404-with-other-id": restart("404-json-error-32600-other-id", ending="end"),
    "restart-gives-404": restart("404-text"),
    "restart-keeps-session": lambda t: (t.stream.status, t.stream.ending) == (200, "cut") and t.final,
    "unknown-method-gets-400": unknown_method("400-text"),
    "unknown-method-gets-415": unknown_method("415-untyped"),
    "unknown-method-gets-500": unknown_method("500-json"),
    "unknown-method-gets-32602": unknown_method("200-sse-error-32602"),
    "unknown-method-gets-32602-on-stdio": unknown_method("error-32602", "stdio/unknown-method"),
    "unknown-method-gets-code-0": unknown_method("error-0", "stdio/unknown-method"),
    "sse-post-gets-empty-200": lambda t: replays(t.read.post, "sse/initialize", "200-empty") and t.read.result,
    "sse-post-gets-202-with-text": lambda t: replays(t.read.post, "sse/initialize", "202-untyped") and t.read.result,
    "only-sse-gives-400": only_sse("400-text"),
    "only-sse-gives-404": only_sse("404-html"),
    "only-sse-gives-405": only_sse("405-text"),
    "sse-restart-gives-404-unlabelled": sse_restart("end", "404-untyped"),
    "sse-restart-gives-404": sse_restart("cut", "404-text"),
    "sse-restart-gives-400": sse_restart("cut", "400-html"),
    "sse-restart-gives-400-with-error": sse_restart("cut", "400-json-error-32602-null-id"),
    "delete-gets-202": delete("202-empty"),
    "delete-gets-204": delete("204-empty"),
    "delete-gets-405-with-error": delete("405-json-error-32600-other-id"),
    "only-tools": only_tools(lambda p: code(p) == -32601),
    "only-tools-and-open-refusal": only_tools(lambda p: replays(p, "http/resources-list", "200-sse-error-32601-open")),
    "only-tools-and-500": only_tools(lambda p: replays(p, "http/resources-list", "500-json")),
    "resources-without-subscribe": lambda t: t.hello.result["capabilities"]["resources"] == {} and code(t.others["resources/subscribe"]) == -32601,
    "prompt-list-fails": one_list("prompts/list", lambda p: code(p) == -32603),
    "resource-list-fails": one_list("resources/list", lambda p: code(p) == -32603),
    "template-list-not-found": one_list("resources/templates/list", lambda p: code(p) == -32601),
    "prompt-list-null": one_list("prompts/list", lambda p: p.result["prompts"] is None),
    "resource-without-name": one_list("resources/list", lambda p: list(p.result["resources"][0]) == ["uri"]),
}
# fmt: on
