"""Statuses other than the expected one, from the server or from something in front of it."""

from mcp_sub_server.faults.actions import Action, Pause, Until
from mcp_sub_server.faults.case import STREAMABLE, Fault, Group, On, always
from mcp_sub_server.faults.cases.common import (
    GO_SDK,
    HTTP_1_1,
    RUST_SDK,
    SESSIONS,
    TS_SDK,
    uses_http_1_1,
)
from mcp_sub_server.faults.context import JSON, FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, INVALID_REQUEST, LIMIT_REACHED
from mcp_sub_server.protocol.revisions import V2025_11_25, span
from mcp_sub_server.wire.steps import END, Head

ANSWER, INITIALIZED, OPEN = InjectionPoint.ANSWER, InjectionPoint.INITIALIZED, InjectionPoint.OPEN
_PAGE = b"<!doctype html><title>Gateway</title><h1>Please try again later</h1>"
group = Group("http", transports=(STREAMABLE,))


def status(code: int, media_type: str | None = None, body: bytes = b"") -> Fault:
    return lambda ctx: ctx.reply(code, media_type, body)


def _redirect(ctx: FaultContext, code: int = 307) -> list[Action]:
    return ctx.reply(code, None, b"", ("Location", ctx.path.rstrip("/") + "/"))


def _not_allowed(ctx: FaultContext) -> list[Action]:
    return ctx.reply(405, None, b"", ("Allow", "POST, DELETE"))


def _without_get(answer: Fault, seconds: float, get_within: float = 0.5) -> tuple[On, On]:
    """The client's next step is answered only once its GET has been, so it has seen that."""

    def held(ctx: FaultContext) -> list[Action]:
        return [Until("fault", get_within), Pause(seconds), *ctx.steps]

    return always(OPEN, answer), On(InjectionPoint.SUBSCRIBED | ANSWER, held, setup=True)


_NO_GET = {"no_updates": True, "needs": "open the GET stream as it starts"}

# fmt: off
group.legal("error-500", "A request gets 500, with a JSON-RPC error.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(500, JSON, ctx.error(INTERNAL_ERROR, "internal error"))), ends=True, report="PrefectHQ/fastmcp/issues/2595")
group.legal("error-502-page", "A request gets 502, with a gateway's HTML page.", "http.semantics",
    On(ANSWER, status(502, "text/html", _PAGE)), ends=True)
group.legal("error-503-for-a-while", "Requests get an empty 503 for a second and a half.", "http.semantics",
    On(ANSWER, status(503), seconds=1.5), ends=True)
group.legal("error-429", "A request gets 429, with Retry-After.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(429, JSON, ctx.error(LIMIT_REACHED, "slow down"), ("Retry-After", "1"))), ends=True)
group.legal("error-401", "A request gets 401 in mid-session, as when a token expires.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(401, JSON, {"error": "invalid_token"}, ("WWW-Authenticate", 'Bearer error="invalid_token"'))), ends=True)
group.grey("error-403-without-id", "A request gets 403, with a JSON-RPC error that has no id.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(403, JSON, {"jsonrpc": "2.0", "error": {"code": INVALID_REQUEST, "message": "forbidden"}})), ends=True, revisions=span(V2025_11_25))
group.grey("redirect", "A request is redirected, by 307, to the same path with a slash.", "http.semantics",
    On(ANSWER, _redirect, retried=True), report="BerriAI/litellm/issues/23688")
group.grey("redirect-loop", "A request is redirected to the same place, however often it is sent.", "http.semantics",
    always(ANSWER, _redirect, retried=True), ends=True, demands=Demands(provoked=("resources/read", "tools/call")))
group.illegal("page-with-200", "A request gets 200, with an HTML page.", "http.reply-type",
    On(ANSWER, status(200, "text/html", _PAGE)))
group.illegal("empty-200", "A request gets 200, labelled JSON, with no body.", "http.reply-type",
    On(ANSWER, status(200, JSON)))
group.illegal("request-gets-202", "A request gets 202, as if it were a notification.", "http.reply-type",
    On(ANSWER, status(202)))
group.grey("result-with-500", "A request gets 500, with a proper result.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(500, JSON, ctx.decoy)), ends=True)
group.legal("empty-202-labelled-json", "The empty 202 for a notification is labelled JSON.", "http.accepted-202",
    always(INITIALIZED, status(202, JSON)), revisions=SESSIONS)
group.grey("empty-202-in-chunks", "The empty 202 for a notification is chunked.", "http.accepted-202",
    always(INITIALIZED, lambda ctx: [Head(202, (), "chunked"), END], when=uses_http_1_1), revisions=SESSIONS, **HTTP_1_1)
group.illegal("notification-gets-200", "A notification gets 200, with the body null.", "http.accepted-202",
    On(INITIALIZED, status(200, JSON, b"null")), revisions=SESSIONS, report=f"{RUST_SDK}/pull/849")
group.illegal("notification-gets-204", "A notification gets 204.", "http.accepted-202",
    On(INITIALIZED, status(204)), revisions=SESSIONS, report=f"{TS_SDK}/issues/1303")
group.illegal("notification-gets-reply", "A notification gets a JSON-RPC result with a null id.", "rpc.reply",
    On(INITIALIZED, status(200, JSON, b'{"jsonrpc":"2.0","id":null,"result":{}}')), revisions=SESSIONS)
group.legal("get-405", "The GET gets 405, and POST goes on working.", "http.get",
    *_without_get(_not_allowed, 0.2), **_NO_GET)
group.legal("get-405-on-reopening", "The GET stream closes at once, the next GET gets 405, and POST goes on working.", "http.get",
    On(OPEN, lambda ctx: [ctx.head, END], setup=True), *_without_get(_not_allowed, 0.2, get_within=1.6),
    no_updates=True, needs="open the GET stream again while a request is under way", report=f"{GO_SDK}/issues/1175")
group.illegal("get-400", "The GET gets 400 where it should get 405.", "http.get",
    *_without_get(status(400, "text/plain", b"Bad Request"), 0.2), **_NO_GET, ends=True, report=f"{GO_SDK}/issues/610")
group.illegal("get-plain-text", "Each GET gets 200, with a short text.", "http.get",
    *_without_get(status(200, "text/plain", b"MCP server is running"), 0.8), **_NO_GET, ends=True, report="malloydata/malloyyo/pull/134")
group.grey("redirect-308", "A request is redirected, by 308, to the same path with a slash.", "http.semantics",
    On(ANSWER, lambda ctx: _redirect(ctx, 308), retried=True))
# fmt: on
