"""Meeting the server: the handshake, finding the era, and sessions."""

from mcp_sub_server.faults.actions import Action, Effect, Pause
from mcp_sub_server.faults.case import (
    CALL,
    STDIO,
    STREAMABLE,
    SUBSCRIBE,
    TOOLS,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases.common import (
    GO_SDK,
    LOGGING,
    NEW_SESSION,
    RUST_SDK,
    SESSIONS,
    SHOULD_COPE,
    TS_SDK,
    changed,
    refused_with,
)
from mcp_sub_server.faults.context import JSON, REMOVE, FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol import errors, meta
from mcp_sub_server.protocol.jsonrpc import Json, notification, request
from mcp_sub_server.protocol.methods import INITIALIZED
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_06_18, V2025_11_25, span
from mcp_sub_server.server import operations
from mcp_sub_server.wire.steps import Drop

HELLO, PROBE, ANSWER = InjectionPoint.HELLO, InjectionPoint.PROBE, InjectionPoint.ANSWER
_PROBED = {"revisions": LEGACY, "needs": "try server/discover on a legacy server"}
_GREETED = {"needs": "send server/discover, which the modern era leaves to it"}
_OVER_HTTP = {"transports": (STREAMABLE,)}
_LOG = notification("notifications/message", {"level": "info", "data": "starting"})
group = Group("lifecycle")


def _capability(ctx: FaultContext) -> str:
    """The path of the one that the workload needs."""
    return f"result capabilities {'resources' if ctx.workload == SUBSCRIBE else 'tools'}"


def _server_info(ctx: FaultContext) -> str:
    return f"result _meta {meta.SERVER_INFO}" if ctx.revision.modern else "result serverInfo"


def _unknown_members(ctx: FaultContext) -> list[Action]:
    message = ctx.message
    for place in ("result", _capability(ctx), _server_info(ctx)):
        message = put(message, f"{place} somethingNew", {"since": 2030})
    return ctx.instead(message)


def _unknown_capabilities(ctx: FaultContext) -> list[Action]:
    message = put(ctx.message, "result capabilities teleport", {"range": 3})
    return ctx.instead(put(message, "result capabilities experimental", {"com.example/x": {}}))


def _no_common_version(ctx: FaultContext) -> list[Action]:
    data = {"supported": ["2099-01-01"], "requested": ctx.revision.name}
    error = ctx.error(errors.UNSUPPORTED_VERSION, "unsupported protocol version", data=data)
    return ctx.instead(error) if ctx.transport == STDIO else ctx.reply(400, JSON, error)


def _invalid_params(ctx: FaultContext) -> Json:
    return ctx.error(errors.INVALID_PARAMS, "Invalid request parameters")


def _session_gone(ctx: FaultContext) -> list[Action]:
    error = ctx.error(errors.INVALID_REQUEST, "there is no such session")
    return [Effect(operations.expire_sessions), *ctx.reply(404, JSON, error)]


def _session_gone_plainly(ctx: FaultContext) -> list[Action]:
    return [Effect(operations.expire_sessions), *ctx.reply(404, "text/plain", b"Not Found")]


def _server_info_in_full(ctx: FaultContext) -> list[Action]:
    info = {"name": "", "title": "Révision", "version": "nightly", "description": "A server."}
    info["websiteUrl"] = "https://example.com/"
    return ctx.changed(_server_info(ctx), info)


def _only_legacy_versions(ctx: FaultContext) -> list[Action]:
    data = {"supported": [ctx.revision.name], "requested": MODERN[-1].name}
    error = ctx.error(errors.UNSUPPORTED_VERSION, "unsupported protocol version", data=data)
    return ctx.instead(error) if ctx.transport == STDIO else ctx.reply(400, JSON, error)


def _modern_refusal(ctx: FaultContext) -> list[Action]:
    data: Json = {"requiredCapabilities": {"sampling": {}}}
    return refused_with(400, ctx, ctx.error(errors.MISSING_CAPABILITY, "needs sampling", data=data))


_STAYS_MODERN = Expectation(
    "fall back to initialize",
    "tolerated",
    "c.read-400",
    forbidden=True,
    message={"method": "initialize"},
)
_DELETES = {
    "revisions": SESSIONS,
    "transports": (STREAMABLE,),
    "workloads": (TOOLS, CALL),
    "needs": "end its session with DELETE",
}

# fmt: off
group.legal("unknown-members", "The server's greeting has unknown members at every level.", "rpc.schema",
    always(HELLO, _unknown_members), report="modelcontextprotocol/java-sdk/issues/76", **_GREETED)
group.legal("unknown-capabilities", "The server declares a capability of its own, and an experimental one.", "rpc.schema",
    always(HELLO, _unknown_capabilities), **_GREETED)
group.legal("instructions", "The greeting has 8 KiB of instructions, in several scripts.", "rpc.schema",
    always(HELLO, changed("result instructions", "Read, 読む, читать.\n" * 300)), **_GREETED)
group.legal("list-changed-undeclared", "The server offers subscriptions, but not listChanged.", "caps.declare",
    always(HELLO, changed("result capabilities resources", {"subscribe": True})), revisions=LEGACY, workloads=(SUBSCRIBE,))
group.legal("slow-greeting", "The greeting takes half a second.", "req.timeout",
    On(HELLO, lambda ctx: [Pause(0.5), *ctx.steps]), **_GREETED)
group.legal("log-before-greeting", "A log message precedes the result of initialize.", "init.quiet",
    always(HELLO, lambda ctx: ctx.before(_LOG)), offers=LOGGING, report=f"{RUST_SDK}/issues/468")
group.legal("ping-before-greeting", "A ping precedes the result of initialize.", "init.quiet",
    On(HELLO, lambda ctx: ctx.before(request("early", "ping"))), transports=(STDIO,))
group.legal("greeting-refused", "The greeting is an error, each time.", "rpc.errors",
    always(HELLO, lambda ctx: ctx.instead(ctx.error(errors.INTERNAL_ERROR, "not ready"))), ends=True, **_GREETED)
group.legal("no-common-version", "The server knows only a version from the future, and refuses each request.", "c.version-retry",
    always(HELLO | InjectionPoint.LIST | InjectionPoint.EVERY_ANSWER, _no_common_version, retried=True), ends=True)
group.legal("anonymous-server", "Results do not name the server.", "meta.server-info",
    always(HELLO | InjectionPoint.LIST | ANSWER, changed("result _meta", REMOVE)), revisions=MODERN)
group.grey("unknown-version-offered", "The server offers a version that nobody knows.", "c.version",
    always(HELLO, changed("result protocolVersion", "2099-01-01")), revisions=LEGACY, ends=True,
    expects=(Expectation("use the session", "tolerated", "c.version", forbidden=True, message={"method": INITIALIZED}),))
group.illegal("result-type-absent", "A result has no resultType, which a client is to take for complete when an older server sends it.", "rpc.result-type",
    On(ANSWER, changed("result resultType", REMOVE)), grades=SHOULD_COPE)
group.illegal("result-type-unknown", "A result has a resultType that nobody has defined.", "c.result-type",
    On(ANSWER, lambda ctx: ctx.instead(put(ctx.decoy, "result resultType", "partial"))), revisions=MODERN, forbidden_by="c.result-type")
group.illegal("input-required-for-nothing", "A result asks for input, and names neither a request nor a state.", "input.result",
    On(ANSWER, changed("result", {"resultType": "input_required"})), revisions=MODERN, sole_answer=True)
group.illegal("capabilities-null", "The greeting has capabilities: null.", "rpc.schema",
    On(HELLO, changed("result capabilities", None)), sole_answer=True, **_GREETED)
group.illegal("capability-a-flag", "The capability that the client needs is true, not an object.", "rpc.schema",
    On(HELLO, lambda ctx: ctx.changed(_capability(ctx), True)), sole_answer=True, **_GREETED)
group.illegal("server-info-missing", "The result of initialize has no serverInfo.", "rpc.schema",
    On(HELLO, changed("result serverInfo", REMOVE)), revisions=LEGACY, sole_answer=True)
group.illegal("version-a-number", "The agreed version is a number.", "rpc.schema",
    On(HELLO, changed("result protocolVersion", 20241105)), revisions=LEGACY, sole_answer=True)
group.illegal("versions-a-string", "supportedVersions is one string, not an array.", "rpc.schema",
    On(HELLO, lambda ctx: ctx.changed("result supportedVersions", ctx.revision.name)), revisions=MODERN, sole_answer=True, **_GREETED)
group.illegal("undeclared-list-changed", "A change of the tool list is announced, by a server that declares no tools.", "caps.negotiated",
    On(InjectionPoint.UPDATE, lambda ctx: ctx.before(notification("notifications/tools/list_changed"))), revisions=span(V2025_06_18, V2025_11_25), workloads=(SUBSCRIBE,))
group.legal("probe-gets-invalid-params", "A legacy server refuses server/discover with -32602.", "c.fallback",
    always(PROBE, lambda ctx: ctx.instead(_invalid_params(ctx))), transports=(STDIO,), **_PROBED, report=f"{RUST_SDK}/issues/1040")
group.grey("probe-gets-error-with-200", "A legacy server refuses server/discover with -32602 under 200, where only 400 has a rule.", "c.probe",
    always(PROBE, lambda ctx: ctx.reply(200, JSON, _invalid_params(ctx))), **_OVER_HTTP, **_PROBED)
group.legal("probe-gets-plain-400", "A legacy server refuses server/discover with a 400 in plain text.", "c.read-400",
    always(PROBE, lambda ctx: ctx.reply(400, "text/plain", b"Bad Request")), **_OVER_HTTP, **_PROBED, grades={"gave up": "tolerated"})
group.illegal("probe-gets-empty-200", "A legacy server answers server/discover with an empty 200.", "http.reply-type",
    always(PROBE, lambda ctx: ctx.reply(200)), **_OVER_HTTP, **_PROBED | {"revisions": SESSIONS}, report=f"{TS_SDK}/pull/2620")
group.grey("probe-unanswered", "A legacy server ignores server/discover.", "c.probe",
    always(PROBE, lambda ctx: []), transports=(STDIO,), left_waiting=(STDIO,), **_PROBED)
group.grey("probe-ends-server", "A legacy server exits when its first message is not initialize.", "c.probe",
    always(PROBE, lambda ctx: [Drop()]), transports=(STDIO,), ends=True, **_PROBED, report=f"{GO_SDK}/issues/1177")
group.legal("session-gone-at-request", "The session expires, and a request gets 404.", "c.reinit-404",
    On(ANSWER, _session_gone), Where(CALL, expects=()), expects=(NEW_SESSION,), graded_rules=("c.reinit-404",), ends=True, **_OVER_HTTP, report=f"{RUST_SDK}/issues/733")
group.legal("initialized-refused", "notifications/initialized gets 400.", "http.accepted-202",
    On(InjectionPoint.INITIALIZED, lambda ctx: ctx.reply(400)), revisions=SESSIONS, ends=True, **_OVER_HTTP)
group.legal("session-gone-in-plain-text", "The session expires, and the 404 has no JSON-RPC error in it.", "c.reinit-404",
    On(ANSWER, _session_gone_plainly), Where(CALL, expects=()), expects=(NEW_SESSION,), graded_rules=("c.reinit-404",), ends=True, **_OVER_HTTP)
group.legal("server-info-in-full", "The server has an empty name, a title, a website, and a version that is a word.", "rpc.schema",
    always(HELLO, _server_info_in_full), revisions=span(V2025_11_25), **_GREETED)
group.legal("older-version-offered", "The server answers with 2025-06-18, which the client must then use, or leave.", "init.version",
    always(HELLO, changed("result protocolVersion", V2025_06_18.name)), revisions=(V2025_11_25,), graded_rules=("c.version-agreed",), ends=True)
group.legal("newer-version-listed-first", "supportedVersions begins with one from the future.", "ver.discover",
    always(HELLO, lambda ctx: ctx.changed("result supportedVersions", ["2099-01-01", ctx.revision.name])), **_GREETED)
group.legal("unknown-extension", "The server declares an extension that the client does not know.", "rpc.schema",
    always(HELLO, changed("result capabilities extensions", {"com.example/teleport": {"range": 3}})), revisions=MODERN, **_GREETED)
group.legal("modern-error-at-probe", "server/discover gets -32021, which only a modern server sends, so initialize is of no use.", "c.read-400",
    always(HELLO, _modern_refusal, when=lambda ctx: ctx.revision.modern), expects=(_STAYS_MODERN,), ends=True, **_GREETED)
group.grey("probe-gets-legacy-versions", "server/discover gets -32022, which lists only a version that needs initialize.", "c.version-retry",
    always(PROBE, _only_legacy_versions), transports=(STREAMABLE, STDIO), ends=True, **_PROBED)
group.legal("delete-gets-405", "The DELETE that ends the session gets 405.", "c.delete",
    always(InjectionPoint.DELETE, lambda ctx: ctx.reply(405, None, b"", ("Allow", "GET, POST"))), **_DELETES)
group.legal("delete-gets-404", "The DELETE gets 404, since the session had ended already.", "session.gone-404",
    always(InjectionPoint.DELETE, lambda ctx: ctx.reply(404)), ends=True, **_DELETES)
# fmt: on
