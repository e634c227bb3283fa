"""Meeting the server: the handshake, finding the era, and sessions."""

from dataclasses import replace

from mcp_sub_server.faults.kinds import (
    Before,
    First,
    Instead,
    Merge,
    Only,
    Refuse,
    Remove,
    Respond,
    Set,
)
from mcp_sub_server.faults.points import ANSWER, DELETE, HELLO, INITIALIZED, LIST, PROBE, UPDATE
from mcp_sub_server.faults.rewrite import Effect, Fault, Pause
from mcp_sub_server.faults.triggers import always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.grading.verdict import Grade
from mcp_sub_server.protocol import errors, headers
from mcp_sub_server.protocol.jsonrpc import notification, request
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_06_18, V2025_11_25, span
from mcp_sub_server.protocol.transports import STDIO, STREAMABLE
from mcp_sub_server.wire.steps import Drop
from mcp_sub_server.workloads.common.cases.parts import (
    ENDS,
    GO_SDK,
    JSON,
    LOGGING,
    REFUSED,
    RUST_SDK,
    SESSION_GONE,
    SESSIONS,
    SHOULD_COPE,
    SOLE_ANSWER,
    TS_SDK,
    UNUSABLE_SOLE_ANSWER,
    error,
    offers_version,
)
from mcp_sub_server.workloads.common.cases.survey import servers_with
from mcp_sub_server.workloads.common.review import EVERY_ANSWER

_NEW = {"since": 2030}
# A modern client can do without the result of server/discover.
_NEEDS_NO_DISCOVERY = Variant(*MODERN, fails="")
_CAPABILITY = "result capabilities ${capability}"
_INVALID_PARAMS = error(errors.INVALID_PARAMS, "Invalid request parameters")
_LOG = notification("notifications/message", {"level": "info", "data": "starting"})
_EXPIRED = First(Effect("expire sessions"))
_SERVER_INFO = {"name": "", "title": "Révision", "version": "nightly", "description": "A server."}
_NEEDS_SAMPLING = error(
    errors.MISSING_CAPABILITY, "needs sampling", data={"requiredCapabilities": {"sampling": {}}}
)
# A program that makes one call has no later request for a new session.
_ONE_CALL = Variant("call", actions=())


def _supports_only(version: str, requested: str) -> Fault:
    data = {"supported": [version], "requested": requested}
    return Refuse(error(errors.UNSUPPORTED_VERSION, "unsupported protocol version", data=data), 400)


def _never_sends(action: str, rule: str, method: str, grade: Grade = "tolerated") -> Expectation:
    return Expectation(action, grade, rule, forbidden=True, message={"method": method})


def _keeps_to_the_version(method: str) -> Expectation:
    action = f"send {method} in the version that it had asked for"
    header = (headers.PROTOCOL_VERSION, V2025_11_25.name)
    return replace(_never_sends(action, "c.caps", method, "fail"), header=header)


# fmt: off
CASES = (
    Case("lifecycle/unknown-members", LEGAL,
         "The result of initialize or server/discover has unknown members at every level.",
         "rpc.schema",
         always(HELLO,
                *(Set(f"{at} somethingNew", _NEW) for at in ("result", _CAPABILITY,
                      "${server_info}"))),
         report="modelcontextprotocol/java-sdk/issues/76"),
    Case("lifecycle/unknown-capabilities", LEGAL,
         "The server declares a capability of its own, and an experimental one.", "rpc.schema",
         always(HELLO,
                Merge("result capabilities",
                      {"teleport": {"range": 3}, "experimental": {"com.example/x": {}}}))),
    Case("lifecycle/instructions", LEGAL,
         "The result of initialize or server/discover has 8 KiB of instructions, in several"
         " scripts.",
         "rpc.schema", always(HELLO, Set("result instructions", "${Read, 読む, читать.\n*300}"))),
    Case("lifecycle/slow-greeting", LEGAL,
         "The response to initialize or server/discover takes half a second.", "req.timeout",
         once(HELLO, First(Pause(0.5)))),
    Case("lifecycle/log-before-greeting", LEGAL, "A log message precedes the result of initialize.",
         "init.quiet", always(HELLO, Before(_LOG)), serves=LOGGING,
         report=f"{RUST_SDK}/issues/468"),
    Case("lifecycle/ping-before-greeting", LEGAL, "A ping precedes the result of initialize.",
         "init.quiet", once(HELLO, Before(request("early", "ping"))), transports=(STDIO,)),
    Case("lifecycle/greeting-refused", LEGAL,
         "initialize or server/discover gets an error, each time.", "rpc.errors",
         always(HELLO, Instead(error(errors.INTERNAL_ERROR, "not ready"))), REFUSED),
    Case("lifecycle/unavailable-at-start", LEGAL,
         "initialize or server/discover gets an empty 503, each time.", "http.semantics",
         always(HELLO, Respond(503)), REFUSED, transports=(STREAMABLE,),
         report="shaharia-lab/goai/issues/36"),
    Case("lifecycle/reset-at-start", GREY,
         "The connection is reset before the response to initialize or server/discover, each time.",
         "http.framing", always(HELLO, Only(Drop(reset=True))), REFUSED, transports=(STREAMABLE,)),
    Case("lifecycle/exit-at-start", GREY,
         "The server crashes before it answers initialize or server/discover, each time.",
         "c.server-exit", always(HELLO, Only(Drop())), REFUSED, transports=(STDIO,)),
    Case("lifecycle/no-common-version", LEGAL,
         "The server knows only a version from the future, and refuses each request.",
         "c.version-retry",
         always((HELLO, LIST, *EVERY_ANSWER), _supports_only("2099-01-01", "${revision}"),
                retried=True),
         REFUSED),
    Case("lifecycle/anonymous-server", LEGAL, "Results do not name the server.", "meta.server-info",
         always((HELLO, LIST, ANSWER), Remove("result _meta"))),
    Case("lifecycle/unknown-version-offered", GREY,
         "The server offers a version that nobody knows.", "c.version",
         always(HELLO, Set("result protocolVersion", "2099-01-01")),
         Expected(ends=True, fails="for good",
                  actions=(_never_sends("use the session", "c.version", "notifications/initialized",
                                        "fail"),))),
    Case("lifecycle/result-type-absent", ILLEGAL,
         "A result has no resultType, which a client is to take for complete when an older server"
         " sends it.",
         "rpc.result-type", once(ANSWER, Remove("result resultType")), SHOULD_COPE, smoke=True),
    Case("lifecycle/result-type-unknown", ILLEGAL,
         "A result has a resultType that nobody has defined.", "c.result-type",
         once(ANSWER, Instead("${decoy}"), Set("result resultType", "partial")),
         Expected(fails="for good", forbidden_by="c.result-type"), smoke=True),
    Case("lifecycle/input-required-for-nothing", ILLEGAL,
         "A result asks for input, and names neither a request nor a state.", "input.result",
         once(ANSWER, Set("result", {"resultType": "input_required"})), SOLE_ANSWER),
    Case("lifecycle/capabilities-null", ILLEGAL,
         "The result of initialize or server/discover has capabilities: null.", "rpc.schema",
         once(HELLO, Set("result capabilities", None)),
         UNUSABLE_SOLE_ANSWER, variants=(_NEEDS_NO_DISCOVERY,)),
    Case("lifecycle/capability-a-flag", ILLEGAL,
         "The capability that the client needs is true, not an object.", "rpc.schema",
         once(HELLO, Set(_CAPABILITY, True)), UNUSABLE_SOLE_ANSWER,
         variants=(_NEEDS_NO_DISCOVERY,)),
    Case("lifecycle/server-info-missing", ILLEGAL, "The result of initialize has no serverInfo.",
         "rpc.schema", once(HELLO, Remove("result serverInfo")),
         UNUSABLE_SOLE_ANSWER, revisions=LEGACY),
    Case("lifecycle/version-a-number", ILLEGAL, "The agreed version is a number.", "rpc.schema",
         once(HELLO, Set("result protocolVersion", 20241105)),
         UNUSABLE_SOLE_ANSWER, revisions=LEGACY),
    Case("lifecycle/versions-a-string", ILLEGAL, "supportedVersions is one string, not an array.",
         "rpc.schema", once(HELLO, Set("result supportedVersions", "${revision}")), SOLE_ANSWER,
         revisions=MODERN),
    Case("lifecycle/undeclared-list-changed", ILLEGAL,
         "A change of the tool list is announced, by a server that declares no tools.",
         "caps.negotiated", once(UPDATE, Before(notification("notifications/tools/list_changed"))),
         revisions=span(V2025_06_18, V2025_11_25)),
    Case("lifecycle/probe-gets-invalid-params", LEGAL,
         "A legacy server refuses server/discover with -32602.", "c.fallback",
         always(PROBE, Instead(_INVALID_PARAMS)), revisions=LEGACY, transports=(STDIO,),
         report=f"{RUST_SDK}/issues/1040",
         servers=servers_with("stdio/probe", "error-32602"), smoke=True),
    Case("lifecycle/probe-gets-error-with-200", GREY,
         "A legacy server refuses server/discover with -32602 under 200, where only 400 has a"
         " rule.", "c.probe", always(PROBE, Respond(200, JSON, _INVALID_PARAMS)), revisions=LEGACY,
         transports=(STREAMABLE,)),
    Case("lifecycle/probe-gets-plain-400", LEGAL,
         "A legacy server refuses server/discover with a 400 in plain text.", "c.read-400",
         always(PROBE, Respond(400, "text/plain", b"Bad Request")), ENDS,
         revisions=LEGACY, transports=(STREAMABLE,),
         servers=servers_with("http/probe", "400-text"), smoke=True),
    Case("lifecycle/probe-gets-empty-200", ILLEGAL,
         "A legacy server answers server/discover with an empty 200.", "http.reply-type",
         always(PROBE, Respond(200)), revisions=SESSIONS, transports=(STREAMABLE,),
         report=f"{TS_SDK}/pull/2620"),
    Case("lifecycle/probe-unanswered", GREY, "A legacy server ignores server/discover.", "c.probe",
         always(PROBE, Only()), Expected(times_out_on=(STDIO,)), revisions=LEGACY,
         transports=(STDIO,)),
    Case("lifecycle/probe-ends-server", GREY,
         "A legacy server exits when its first message is not initialize.", "c.probe",
         always(PROBE, Only(Drop())), ENDS, revisions=LEGACY, transports=(STDIO,),
         report=f"{GO_SDK}/issues/1177", servers=servers_with("stdio/probe", "exit"), smoke=True),
    Case("lifecycle/probe-gets-legacy-versions", GREY,
         "server/discover gets -32022, which lists only a version that needs initialize.",
         "c.version-retry", always(PROBE, _supports_only("${revision}", MODERN[-1].name)), ENDS,
         revisions=LEGACY, transports=(STREAMABLE, STDIO)),
    Case("lifecycle/session-gone-at-request", LEGAL, "The session expires, and a request gets 404.",
         "c.reinit-404",
         once(ANSWER, _EXPIRED,
              Respond(404, JSON, error(errors.INVALID_REQUEST, "there is no such session"))),
         SESSION_GONE, transports=(STREAMABLE,), variants=(_ONE_CALL,),
         report=f"{RUST_SDK}/issues/733", smoke=True),
    Case("lifecycle/session-gone-in-plain-text", LEGAL,
         "The session expires, and the 404 has no JSON-RPC error in it.", "c.reinit-404",
         once(ANSWER, _EXPIRED, Respond(404, "text/plain", b"Not Found")), SESSION_GONE,
         transports=(STREAMABLE,), variants=(_ONE_CALL,)),
    Case("lifecycle/initialized-refused", LEGAL, "notifications/initialized gets 400.",
         "http.accepted-202", once(INITIALIZED, Respond(400)), REFUSED, revisions=SESSIONS,
         transports=(STREAMABLE,)),
    Case("lifecycle/server-info-in-full", LEGAL,
         "The server has an empty name, a title, a website, and a version that is a word.",
         "rpc.schema",
         always(HELLO,
                Set("${server_info}", _SERVER_INFO | {"websiteUrl": "https://example.com/"})),
         revisions=span(V2025_11_25)),
    Case("lifecycle/older-version-offered", LEGAL,
         "The server answers with 2025-06-18, which the client must then use.",
         "init.version", offers_version(V2025_06_18),
         Expected(ends=True,
                  actions=tuple(map(_keeps_to_the_version, ("tools/call", "resources/read"))),
                  rules=("c.version-agreed",)),
         revisions=(V2025_11_25,),
         servers=servers_with(".*/initialize-after-probe", ".*-2025-06-18"), smoke=True),
    Case("lifecycle/newer-version-listed-first", LEGAL,
         "supportedVersions begins with one from the future.", "ver.discover",
         always(HELLO, Set("result supportedVersions", ["2099-01-01", "${revision}"]))),
    Case("lifecycle/unknown-extension", LEGAL,
         "The server declares an extension that the client does not know.", "rpc.schema",
         always(HELLO,
                Set("result capabilities extensions", {"com.example/teleport": {"range": 3}})),
         revisions=MODERN),
    Case("lifecycle/modern-error-at-probe", LEGAL,
         "server/discover gets -32021, which only a modern server sends, so initialize is of no"
         " use.", "c.read-400", always(HELLO, Refuse(_NEEDS_SAMPLING, 400), when={"modern": True}),
         Expected(ends=True, fails="for good",
                  actions=(_never_sends("fall back to initialize", "c.read-400", "initialize"),)),
         smoke=True),
)
AT_THE_END = (
    Case("lifecycle/delete-gets-405", LEGAL, "The DELETE that ends the session gets 405.",
         "c.delete", always(DELETE, Respond(405, headers={"Allow": "GET, POST"})),
         transports=(STREAMABLE,), servers=servers_with("http/delete", "405-[a-z]+"), smoke=True),
    Case("lifecycle/delete-gets-404", LEGAL,
         "The DELETE gets 404, since the session had ended already.", "session.gone-404",
         always(DELETE, Respond(404)), ENDS, transports=(STREAMABLE,)),
)
# fmt: on
