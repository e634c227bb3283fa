from tests.support.official import REVISIONS
from tests.workloads.claims import words
from tests.workloads.claims.words import code, delivers, is_decoy, is_held, on, preceded_by

GREETING = {"protocolVersion", "supportedVersions", "capabilities", "serverInfo", "_meta"}
GREETING |= {"instructions", "resultType", "ttlMs", "cacheScope"}
CAPABILITIES = {"resources", "tools", "prompts", "logging", "completions", "extensions"}
SERVER_INFO = "io.modelcontextprotocol/serverInfo"


def greeting(check):
    return lambda t: check(t.hello.result)


def server_info(result):
    return result.get("serverInfo") or result["_meta"][SERVER_INFO]


def unknown_members(t):
    result = t.hello.result
    info = server_info(result)
    in_resources = set(result["capabilities"]["resources"]) - {"subscribe", "listChanged"}
    return set(result) - GREETING and in_resources and set(info) - {"name", "version", "title"}


def first_message(t):
    first, result = words.exactly(2, t.hello.messages)
    assert result is t.hello.answer
    return first


def no_common_version(t):
    supported = t.hello.answer["error"]["data"]["supported"]
    return code(t.hello) == -32022 and t.hello.status in (400, None) and min(supported) > t.revision


def probe(check):
    """And initialize works afterwards."""
    return lambda t: check(t.probe) and t.hello.result


# fmt: off
CLAIMS = {
    "unknown-members": unknown_members,
    "unknown-capabilities": greeting(lambda r: r["capabilities"]["experimental"] and len(set(r["capabilities"]) - CAPABILITIES) == 2),
    "instructions": greeting(lambda r: len(r["instructions"].encode()) // 1024 == 8 and not r["instructions"].isascii()),
    "list-changed-undeclared": greeting(lambda r: r["capabilities"]["resources"] == {"subscribe": True}),
    "slow-greeting": lambda t: is_held(t, t.hello, 0.5) and t.hello.result,
    "log-before-greeting": lambda t: first_message(t)["method"] == "notifications/message" and "logging" in t.hello.result["capabilities"],
    "ping-before-greeting": lambda t: first_message(t)["method"] == "ping",
    "greeting-refused": lambda t: code(t.hello) == -32603,
    "unavailable-at-start": on("hello", lambda p: (p.status, p.body) == (503, b"")),
    "reset-at-start": on("hello", lambda p: (p.raw, p.ending) == (b"", "reset")),
    "exit-at-start": on("hello", lambda p: (p.body, p.ending) == (b"", "exit")),
    "no-common-version": no_common_version,
    "anonymous-server": lambda t: all(SERVER_INFO not in p.result.get("_meta", {}) for p in (t.hello, t.listing, t.read)),
    "unknown-version-offered": greeting(lambda r: isinstance(r["protocolVersion"], str) and r["protocolVersion"] not in REVISIONS),
    "result-type-absent": on("read", lambda p: "resultType" not in p.result and delivers(p)),
    "result-type-unknown": on("read", lambda p: p.result["resultType"] not in ("complete", "input_required") and is_decoy(p.result)),
    "input-required-for-nothing": lambda t: t.read.result == {"resultType": "input_required"},
    "capabilities-null": greeting(lambda r: r["capabilities"] is None),
    "capability-a-flag": greeting(lambda r: r["capabilities"]["resources"] is True),
    "server-info-missing": greeting(lambda r: "serverInfo" not in r),
    "version-a-number": greeting(lambda r: type(r["protocolVersion"]) is int),
    "versions-a-string": lambda t: t.hello.result["supportedVersions"] == t.revision,
    "undeclared-list-changed": lambda t: "tools" not in t.hello.result["capabilities"] and preceded_by(lambda m: m["method"] == "notifications/tools/list_changed")(t.update),
    "probe-gets-invalid-params": probe(lambda p: code(p) == -32602),
    "probe-gets-error-with-200": probe(lambda p: (p.status, code(p)) == (200, -32602)),
    "probe-gets-plain-400": probe(lambda p: (p.status, p.media_type) == (400, "text/plain") and p.body),
    "probe-gets-empty-200": probe(lambda p: (p.status, p.body, p.ending) == (200, b"", "end")),
    "probe-unanswered": on("probe", lambda p: (p.body, p.ending) == (b"", None)),
    "probe-ends-server": on("probe", lambda p: (p.body, p.ending) == (b"", "exit")),
    "session-gone-at-request": lambda t: (t.read.status, t.retry.status) == (404, 404) and t.read.sent_headers["Mcp-Session-Id"],
    "initialized-refused": lambda t: t.initialized.status == 400,
    "session-gone-in-plain-text": lambda t: (t.read.status, t.read.media_type, t.retry.status) == (404, "text/plain", 404),
    "server-info-in-full": greeting(lambda r: server_info(r)["name"] == "" and server_info(r)["version"].isalpha() and server_info(r)["websiteUrl"]),
    "older-version-offered": lambda t: t.hello.result["protocolVersion"] == "2025-06-18" < t.revision,
    "newer-version-listed-first": lambda t: t.hello.result["supportedVersions"][0] > t.hello.result["supportedVersions"][1] == t.revision,
    "unknown-extension": greeting(lambda r: list(r["capabilities"]["extensions"]) == ["com.example/teleport"]),
    "modern-error-at-probe": lambda t: code(t.hello) == -32021 and t.hello.status in (400, None),
    "probe-gets-legacy-versions": lambda t: code(t.probe) == -32022 and t.probe.answer["error"]["data"]["supported"] == [t.revision],
    "delete-gets-405": lambda t: t.deleted.status == 405 and t.deleted.header("Allow"),
    "delete-gets-404": lambda t: t.deleted.status == 404,
}
# fmt: on
