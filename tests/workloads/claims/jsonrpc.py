import json
import re

from tests.workloads.claims import words
from tests.workloads.claims.words import (
    LIST_CHANGED,
    ahead,
    both,
    code,
    delivers,
    inner,
    is_decoy,
    is_real,
    looks,
    on,
    preceded_by,
    spoiled,
    text,
)
from tests.workloads.wires import NOT_JSON, parse

ENVELOPE = {"jsonrpc", "id", "method", "params", "result"}
KNOWN = {"_meta", "uri", "contents", "resultType", "ttlMs", "cacheScope"}
STRING = rb'"(?:[^"\\]|\\.)*"'


def note(message):
    return inner(message)["_meta"]["com.example/note"]


def noted(pattern):
    """A decoy whose note is spelled so precedes the real message."""
    return both(lambda p: is_decoy(ahead(p)) and re.search(b'/note":' + pattern, ahead(p)))


def broken(mend):
    """What precedes the real message is no JSON, but a decoy once it is mended."""
    return both(lambda p: parse(ahead(p)) == NOT_JSON and is_decoy(parse(mend(ahead(p)))))


def pings(p):
    assert delivers(p)
    return [it["id"] for it in p.calls("ping")]


def is_reversed(p):
    [message] = p.messages
    members = list(message["result"]["contents"][0]) if "id" in message else ["uri"]
    return list(message)[-1] == "jsonrpc" and members[-1] == "uri" and delivers(p)


def is_spaced(p):
    bare = re.sub(STRING, b"S", p.frames[0])
    return bare != bare.strip() and b"\t" in bare and b": " in bare and delivers(p)


def is_escaped(p):
    return all(looks(it, rb'"(\\u[0-9a-f]{4})*"') for it in re.findall(STRING, p.frames[0]))


def has_lookalike(p):
    [frame], [message] = words.exactly(1, p.frames), p.messages
    comes_first = frame.find(b'"id":') > frame.find(b'/note":') >= 0
    return {"id", "method", "error"} <= set(note(message)) and comes_first and delivers(p)


def has_twice(p):
    names = [name for name, _ in json.loads(ahead(p), object_pairs_hook=list)]
    return names.count("jsonrpc") == 2


def unknown_notification(message):
    return "id" not in message and message["method"].startswith("notifications/example/")


def stray_progress(t):
    before, real, after = words.exactly(3, t.read.messages)
    tokens = {it["params"]["progressToken"] for it in (before, after)}
    return is_real(real) and tokens.isdisjoint({"first_read", "read", "final"})


def instead_of_result(check):
    return lambda t: preceded_by(lambda m: m["id"] == t.read.id and check(m))(t.read)


PROGRESS = "notifications/progress"


def progress(p):
    """The values that came with the request's own token."""
    given = [it["params"] for it in p.calls(PROGRESS)]
    token = p.request["params"]["_meta"]["progressToken"]
    return [it["progress"] for it in given if it["progressToken"] == token]


# fmt: off
CLAIMS = {
    "members-reversed": both(is_reversed),
    "whitespace": both(is_spaced),
    "everything-escaped": lambda t: both(lambda p: is_escaped(p) and delivers(p))(t) and max(text(t.read)) > "\uffff",
    "escaped-slashes": both(lambda p: p.body.count(b"/") == p.body.count(b"\\/") > 0 and delivers(p)),
    "number-spellings": both(lambda p: all(it in p.body for it in (b"[-0,", b"1E+2", b"0.5e-3")) and 100 in note(p.messages[0]) and delivers(p)),
    "envelope-lookalike": both(has_lookalike),
    "prototype-names": both(spoiled(lambda m: set(note(m)) == {"__proto__", "constructor", ""})),
    "duplicate-members": both(has_twice),
    "id-as-fraction": lambda t: spoiled(lambda m: repr(m["id"]) == f"{t.read.id}.0")(t.read),
    "huge-numbers": noted(rb"\[1e400,\d{5000}\]"),
    "deep-nesting": noted(rb"\[{20000}\]{20000}\}"),
    "lone-surrogate": both(spoiled(lambda m: re.fullmatch("[\ud800-\udfff]", note(m)))),
    "truncated": broken(lambda frame: frame + b"}}"),
    "trailing-text": broken(lambda frame: re.sub(rb"[ a-z]+$", b"", frame)),
    "trailing-comma": broken(lambda frame: frame.replace(b",}", b"}")),
    "not-a-number": broken(lambda frame: frame.replace(b"[NaN,Infinity]", b"0")),
    "raw-control-character": noted(rb'"\w*\x00\w*\x1b\w*"'),
    "invalid-utf-8": broken(lambda frame: frame.decode(errors="replace").encode()),
    "unknown-members": both(lambda p: set(inner(p.messages[0])) - KNOWN and delivers(p)),
    "error-with-data": on("read", lambda p: code(p) > 0 and isinstance(p.answer["error"]["data"], list)),
    "log-before-response": lambda t: "logging" in t.hello.result["capabilities"] and len(t.read.writes) == 1 and parse(ahead(t.read))["method"] == "notifications/message",
    "progress-before-response": on("read", preceded_by(lambda m: (m["method"], m["params"]["progressToken"]) == ("notifications/progress", "read"))),
    "ping": lambda t: len(set(pings(t.update))) == 2,
    "ping-with-falsy-id": lambda t: pings(t.update) == [0],
    "ping-with-numeric-string-id": lambda t: pings(t.update) == ["0042"],
    "ping-with-pending-id": lambda t: pings(t.read) == [t.read.id],
    "ping-refused": lambda t: code(t.pong) == -32601,
    "batch-of-responses": on("read", lambda p: p.messages == [[p.answer]] and is_real(p.answer)),
    "batch-of-notifications": on("update", lambda p: p.messages == [p.objects] and p.objects[0]["method"] == LIST_CHANGED and is_real(p.objects[1])),
    "unknown-envelope-member": both(spoiled(lambda m: set(m) - ENVELOPE - {"error"})),
    "unknown-notification": both(preceded_by(unknown_notification)),
    "unknown-request": on("update", preceded_by(lambda m: m["id"] and m["method"].startswith("example/"))),
    "cancel-unknown-request": both(preceded_by(lambda m: m["method"] == "notifications/cancelled" and m["params"]["requestId"])),
    "error-without-id": on("read", preceded_by(lambda m: set(m) == {"jsonrpc", "error"})),
    "no-version": both(spoiled(lambda m: isinstance(m, dict) and "jsonrpc" not in m)),
    "wrong-version": both(spoiled(lambda m: m["jsonrpc"] == "1.0")),
    "not-an-object": both(lambda p: [type(it) for it in p.messages] == [type(None), int, str, dict] and NOT_JSON not in p.messages and delivers(p)),
    "empty-batch": both(preceded_by(lambda m: m == [])),
    "batch-where-none": both(spoiled(lambda m: isinstance(m, list))),
    "id-retyped": lambda t: spoiled(lambda m: m["id"] == str(t.read.id))(t.read),
    "id-never-issued": lambda t: spoiled(lambda m: type(m["id"]) is int and m["id"] not in t.asked)(t.read),
    "id-an-object": on("read", spoiled(lambda m: isinstance(m["id"], dict))),
    "id-missing": on("read", spoiled(lambda m: set(m) == {"jsonrpc", "result"})),
    "error-with-null-id": on("read", lambda p: [(it["id"], "error" in it) for it in p.messages] == [(None, True)]),
    "second-response": on("read", lambda p: [it["id"] for it in p.messages] == [p.id] * 2 and is_real(p.messages[0]) and is_decoy(p.messages[1])),
    "result-and-error": instead_of_result(lambda m: is_decoy(m["result"]) and m["error"]["code"]),
    "result-and-null-error": instead_of_result(lambda m: is_decoy(m["result"]) and m["error"] is None),
    "neither-result-nor-error": instead_of_result(lambda m: set(m) == {"jsonrpc", "id"}),
    "result-null": instead_of_result(lambda m: m["result"] is None),
    "error-a-string": instead_of_result(lambda m: isinstance(m["error"], str)),
    "error-code-a-string": instead_of_result(lambda m: isinstance(m["error"]["code"], str) and "message" not in m["error"]),
    "method-not-a-string": on("update", spoiled(lambda m: isinstance(m["method"], list))),
    "params-null": on("update", preceded_by(lambda m: m["params"] is None)),
    "params-an-array": on("update", spoiled(lambda m: isinstance(m["params"], list))),
    "notification-with-null-id": on("update", spoiled(lambda m: m["id"] is None)),
    "meta-not-an-object": both(spoiled(lambda m: isinstance(inner(m)["_meta"], str))),
    "progress-for-no-request": stray_progress,
    "request-in-modern-era": both(preceded_by(lambda m: m["id"] and m["method"] == "sampling/createMessage")),
    "progress-in-fractions": lambda t: progress(t.read) == [0, 0.5, 1] and delivers(t.read),
    "progress-flood": lambda t: progress(t.read) == list(range(2000)) and delivers(t.read),
    "progress-goes-back": lambda t: progress(t.read) == [2, 1, 3] and t.read.messages[2]["params"]["total"] == 2,
    "progress-token-retyped": lambda t: t.read.calls(PROGRESS)[0]["params"]["progressToken"] not in ("read", "final") and delivers(t.read),
    "progress-after-response": lambda t: [it["params"]["progressToken"] for it in t.stream.calls(PROGRESS)] == ["read"] and t.read.messages[0] is t.read.answer,
    "log-data-of-any-type": lambda t: [type(it["params"]["data"]) for it in t.read.messages[:-1]] == [str, int, type(None)] and "logging" in t.hello.result["capabilities"],
    "cancel-names-clients-request": lambda t: preceded_by(lambda m: m["method"] == "notifications/cancelled" and m["params"]["requestId"] == t.read.id)(t.read),
    "response-after-timeout": lambda t: t.was_left_waiting and [it["id"] for it in t.final.objects] == [t.read.id, t.final.id] and is_decoy(t.final.objects[0]),
}
# fmt: on
