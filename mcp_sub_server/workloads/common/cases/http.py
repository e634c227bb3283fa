"""How HTTP labels, delimits and encodes a response, and statuses other than the expected one."""

from collections.abc import Sequence
from dataclasses import replace

from mcp_sub_server.faults.kinds import (
    After,
    Before,
    Body,
    ContentLength,
    Delimit,
    Encode,
    First,
    Header,
    HoldOpen,
    Indent,
    Instead,
    Interim,
    JsonBody,
    LowerCaseHeaders,
    OneChunk,
    Only,
    Respond,
    Set,
    Split,
)
from mcp_sub_server.faults.points import ANSWER, HELLO, INITIALIZED, LIST, OPEN, SUBSCRIBED
from mcp_sub_server.faults.rewrite import Fault, Pause, Until
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.protocol import errors, sse
from mcp_sub_server.protocol.jsonrpc import notification
from mcp_sub_server.protocol.revisions import MODERN, V2025_11_25, span
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.wire.steps import END, Drop, Raw
from mcp_sub_server.workloads.common.cases.parts import (
    ENDS,
    EVENTS,
    GO_SDK,
    JSON,
    LIST_CHANGED,
    LOST,
    PY_SDK,
    REFUSED,
    RUST_SDK,
    SESSIONS,
    TS_SDK,
    UNUSABLE,
    error,
    text,
)
from mcp_sub_server.workloads.common.cases.sse import REISSUED
from mcp_sub_server.workloads.common.cases.survey import servers_with
from mcp_sub_server.workloads.common.review import FIRST_ANSWER

_REPLIES = (HELLO, LIST, FIRST_ANSWER, ANSWER)
_HEADS = (*_REPLIES, OPEN)
# Chunks and 1xx responses must not be sent to an HTTP/1.0 client (RFC 9112, 6.1).
_HTTP_1_1 = {"http_version": "1.1"}
# The modern transport page says that header values are case-sensitive, and excepts none.
_CASE_MATTERS = Variant(*MODERN, kind=GREY)
_GZIP = {"offers_gzip": True}
_CORRUPT_GZIP = b"\x1f\x8b\x08\x00\x00\x00\x00\x00\x02\xff" + b"\xff" * 40
_PAGE = b"<!doctype html><title>Gateway</title><h1>Please try again later</h1>"
_NOT_ALLOWED = [Respond(405, headers={"Allow": "POST, DELETE"})]
_TOKEN_EXPIRED = {"WWW-Authenticate": 'Bearer error="invalid_token"'}
_FORBIDDEN = {"jsonrpc": "2.0", "error": {"code": errors.INVALID_REQUEST, "message": "forbidden"}}
_HANG_UP = Instead(Raw(sse.retry(150), "retry"))
# The event ids of a request's stream begin with p.
_RESUMES = Expectation(
    "resume the request's stream", "tolerated", "c.resume", header=("Last-Event-ID", "p")
)


def _labelled(media_type: str) -> Fault:
    return Header("Content-Type", media_type)


def _redirect(status: int) -> Fault:
    return Respond(status, headers={"Location": "${path}/"})


def without_get(
    response: Sequence[Fault], seconds: float, get_within: float = 0.5
) -> tuple[Trigger, ...]:
    """The client's next request is answered only once its GET has been, so it has seen that."""
    held = First(Until("fault", get_within), Pause(seconds))
    return always(OPEN, *response) + once((SUBSCRIBED, ANSWER), held, setup=True)


# fmt: off
CASES = (
    # Labels, lengths and codings
    Case("http/json-replies", LEGAL, "Requests are answered as JSON, not over SSE.",
         "c.reply-types", always(_REPLIES, JsonBody())),
    Case("http/json-indented", LEGAL, "A JSON body has line breaks, and ends in one.",
         "json.syntax", always(ANSWER, Indent(b"\r\n", before=b"\r\n", after=b"\r\n"), JsonBody())),
    Case("http/json-with-charset", LEGAL, "application/json has a charset parameter.",
         "http.semantics", always(_REPLIES, JsonBody(), _labelled(f"{JSON}; charset=utf-8"))),
    Case("http/json-is-utf-8", LEGAL, "A JSON body with no charset holds text beyond ASCII.",
         "json.syntax", always(ANSWER, text("\ngrüße, 審査済み"), JsonBody())),
    Case("http/events-with-charset", LEGAL, "text/event-stream has a charset parameter.",
         "http.semantics", always(_HEADS, _labelled(f"{EVENTS}; charset=utf-8")),
         report="ThinkInAIXYZ/go-mcp/issues/200"),
    Case("http/media-type-case", LEGAL, "The media type has capitals.", "http.semantics",
         always(_HEADS, _labelled("Text/Event-Stream")), smoke=True, variants=(_CASE_MATTERS,)),
    Case("http/header-name-case", LEGAL,
         "Content-Type and the session id's header are named in lower case.", "http.semantics",
         always(_HEADS, LowerCaseHeaders())),
    Case("http/events-with-length", LEGAL, "An event stream has a Content-Length.", "http.framing",
         always(ANSWER, ContentLength())),
    Case("http/close-delimited", LEGAL,
         "Bodies have neither a length nor chunks, and end with the connection.", "http.framing",
         always(_HEADS, Delimit("close"))),
    Case("http/json-in-chunks", LEGAL, "A JSON body comes in two chunks, with a pause between.",
         "http.framing",
         always(ANSWER, JsonBody(), Delimit("chunked"), Split(rb"(?<=^.{40})"), when=_HTTP_1_1)),
    Case("http/chunk-extensions", LEGAL, "Chunk sizes have leading zeros and extensions.",
         "http.framing",
         always(ANSWER, OneChunk(b"00%X;note=one\r\n%b\r\n0;last\r\n\r\n"), when=_HTTP_1_1)),
    Case("http/trailers", LEGAL, "A trailer field follows the last chunk.", "http.framing",
         always(ANSWER, OneChunk(b"%x\r\n%b\r\n0\r\nServer-Timing: total;dur=1\r\n\r\n"),
                when=_HTTP_1_1)),
    Case("http/early-hints", LEGAL, "A 103 precedes the response.", "http.semantics",
         always(ANSWER, Interim(103, {"Link": "</viewer>; rel=preload"}), when=_HTTP_1_1)),
    Case("http/head-before-body", LEGAL,
         "The head comes at once, and the response half a second later.", "http.reply-type",
         always(ANSWER, Before(Pause(0.5)))),
    Case("http/gzip", LEGAL, "A response is compressed with a coding that the client offered.",
         "http.semantics", always(ANSWER, JsonBody(), Encode("gzip"), when=_GZIP),
         report="simonx1/ruby-mcp-client/issues/45"),
    Case("http/gzip-events", LEGAL,
         "An event stream is compressed with a coding that the client offered.", "http.semantics",
         always(ANSWER, Encode("gzip"), when=_GZIP)),
    Case("http/get-head-withheld", GREY, "The GET gets no head until there is something to send.",
         "http.get", once(OPEN, First(Until("resource/update", 600)), when={"serves_first": True}),
         variants=(Variant("call", triggers=()),), needs="open the GET stream as it starts",
         servers=servers_with("http/get", "silence"), report=f"{GO_SDK}/issues/633", smoke=True),
    Case("http/unknown-coding", GREY,
         "A response has a content coding that the client did not offer.", "http.semantics",
         once(ANSWER, JsonBody(), Encode("reversed")), REFUSED, report="openai/codex/issues/37228"),
    Case("http/large-header", GREY, "A response has a header of 32 KiB.", "http.semantics",
         once(ANSWER, Header("X-Padding", "${x*32768}"))),
    Case("http/stream-outlives-response", GREY, "A request's stream stays open after the response.",
         "http.stream-end", always(_REPLIES, HoldOpen()), report=f"{RUST_SDK}/pull/790"),
    Case("http/stream-ends-unanswered", GREY,
         "A request's stream ends properly, with no response on it.", "http.stream-end",
         once(ANSWER, Instead()), LOST, report=f"{PY_SDK}/pull/3052", smoke=True),
    Case("http/reset-before-head", GREY, "The connection is reset before any of the response.",
         "http.framing", once(ANSWER, Only(Drop(reset=True))), LOST),
    Case("http/drop-after-head", GREY, "The connection breaks after the head of the response.",
         "http.framing", once(ANSWER, Body(Pause(), Drop())), LOST, variants=(REISSUED,)),
    Case("http/drop-after-response", GREY,
         "The connection breaks after the response, before the last chunk.", "http.framing",
         once(ANSWER, After(Pause(0.1), Drop())), ENDS),
    Case("http/corrupt-gzip", ILLEGAL, "A body that is labelled gzip does not inflate.",
         "http.semantics",
         once(ANSWER, Respond(200, JSON, _CORRUPT_GZIP, {"Content-Encoding": "gzip"})),
         Expected(fails="for now")),
    Case("http/body-shorter-than-length", ILLEGAL,
         "The connection closes ten bytes short of Content-Length.", "http.framing",
         once(ANSWER, Instead("${decoy}"), JsonBody(), ContentLength(missing=10)),
         Expected(fails="for now")),
    Case("http/bad-chunk-size", ILLEGAL, "A chunk size is no number.", "http.framing",
         once(ANSWER, OneChunk(b"size %d\r\n%b\r\n0\r\n\r\n"), when=_HTTP_1_1),
         Expected(fails="for now")),
    Case("http/not-http", ILLEGAL, "The answer is a line of text with no HTTP head.",
         "http.framing", once(ANSWER, Only(Raw(b"ERROR unknown command\r\n\r\n"), Pause(), Drop())),
         Expected(fails="for now")),
    Case("http/no-content-type", ILLEGAL, "A response has no Content-Type.", "http.reply-type",
         once(ANSWER, Respond(200, "", "${decoy}")), UNUSABLE),
    Case("http/json-labelled-events", ILLEGAL, "A JSON body is labelled text/event-stream.",
         "http.reply-type", once(ANSWER, Respond(200, EVENTS, "${decoy}")),
         Expected(fails="for now")),
    Case("http/events-labelled-json", ILLEGAL, "An event stream is labelled application/json.",
         "http.reply-type", once(ANSWER, Respond(200, JSON, sse.encode(b"${decoy}"))), UNUSABLE),
    Case("http/json-with-other-id", ILLEGAL,
         "The JSON body, which is all the answer there will be, has another id.", "rpc.reply",
         once(ANSWER, Instead("${decoy}"), Set("id", 987_654), JsonBody()), UNUSABLE,
         report="radareorg/radare2-mcp/issues/68", smoke=True),
    Case("http/json-is-a-notification", ILLEGAL,
         "The JSON body is a notification, not the response.", "rpc.reply",
         once(ANSWER, Respond(200, JSON, notification(LIST_CHANGED))), UNUSABLE),
    Case("http/listen-answered-as-json", ILLEGAL,
         "A listen is answered with a JSON body that holds only the acknowledgment.", "rpc.reply",
         once(SUBSCRIBED, JsonBody()), revisions=MODERN, smoke=True),

    # Statuses, from the server or from something in front of it
    Case("http/error-500", LEGAL, "A request gets 500, with a JSON-RPC error.", "http.semantics",
         once(ANSWER, Respond(500, JSON, error(errors.INTERNAL_ERROR, "internal error"))), REFUSED,
         report="PrefectHQ/fastmcp/issues/2595"),
    Case("http/error-502-page", LEGAL, "A request gets 502, with a gateway's HTML page.",
         "http.semantics", once(ANSWER, Respond(502, "text/html", _PAGE)), LOST),
    Case("http/error-503-for-a-while", LEGAL, "Requests get an empty 503 for a second and a half.",
         "http.semantics", once(ANSWER, Respond(503), seconds=1.5), LOST),
    Case("http/error-429", LEGAL, "A request gets 429, with Retry-After.", "http.semantics",
         once(ANSWER,
              Respond(429, JSON, error(errors.LIMIT_REACHED, "slow down"), {"Retry-After": "1"})),
         REFUSED),
    Case("http/error-401", LEGAL, "A request gets 401 in mid-session, as when a token expires.",
         "http.semantics",
         once(ANSWER, Respond(401, JSON, {"error": "invalid_token"}, _TOKEN_EXPIRED)), REFUSED),
    Case("http/error-403-without-id", GREY,
         "A request gets 403, with a JSON-RPC error that has no id.", "http.semantics",
         once(ANSWER, Respond(403, JSON, _FORBIDDEN)), REFUSED, revisions=span(V2025_11_25),
         smoke=True),
    Case("http/redirect", GREY, "A request is redirected, by 307, to the same path with a slash.",
         "http.semantics", once(ANSWER, _redirect(307), retried=True),
         report="BerriAI/litellm/issues/23688", smoke=True),
    Case("http/redirect-308", GREY,
         "A request is redirected, by 308, to the same path with a slash.", "http.semantics",
         once(ANSWER, _redirect(308), retried=True)),
    Case("http/redirect-loop", GREY,
         "A request is redirected to the same place, however often it is sent.", "http.semantics",
         always(ANSWER, _redirect(307), retried=True),
         Expected(ends=True, fails="for good", repeats=("resources/read", "tools/call"))),
    Case("http/page-with-200", ILLEGAL, "A request gets 200, with an HTML page.", "http.reply-type",
         once(ANSWER, Respond(200, "text/html", _PAGE)), UNUSABLE),
    Case("http/empty-200", ILLEGAL, "A request gets 200, labelled JSON, with no body.",
         "http.reply-type", once(ANSWER, Respond(200, JSON)), UNUSABLE, smoke=True),
    Case("http/request-gets-202", ILLEGAL, "A request gets 202, as if it were a notification.",
         "http.reply-type", once(ANSWER, Respond(202)), UNUSABLE, smoke=True),
    Case("http/result-with-500", GREY, "A request gets 500, with a proper result.",
         "http.semantics", once(ANSWER, Respond(500, JSON, "${decoy}")), LOST),
    Case("http/empty-202-labelled-json", LEGAL,
         "The empty 202 for a notification is labelled JSON.", "http.accepted-202",
         always(INITIALIZED, Respond(202, JSON)), revisions=SESSIONS),
    Case("http/empty-202-in-chunks", GREY, "The empty 202 for a notification is chunked.",
         "http.accepted-202", always(INITIALIZED, Delimit("chunked"), when=_HTTP_1_1),
         revisions=SESSIONS),
    Case("http/notification-gets-200", ILLEGAL, "A notification gets 200, with the body null.",
         "http.accepted-202", once(INITIALIZED, Respond(200, JSON, b"null")), revisions=SESSIONS,
         report=f"{RUST_SDK}/pull/849"),
    Case("http/notification-gets-204", ILLEGAL, "A notification gets 204.", "http.accepted-202",
         once(INITIALIZED, Respond(204)), revisions=SESSIONS, report=f"{TS_SDK}/issues/1303",
         smoke=True),
    Case("http/notification-gets-reply", ILLEGAL,
         "A notification gets a JSON-RPC result with a null id.", "rpc.reply",
         once(INITIALIZED, Respond(200, JSON, b'{"jsonrpc":"2.0","id":null,"result":{}}')),
         revisions=SESSIONS),
    Case("http/notification-gets-error", ILLEGAL,
         "A notification gets 200, and -32601 with a null id.", "rpc.reply",
         once(INITIALIZED,
              Respond(200, JSON, error(errors.METHOD_NOT_FOUND, "no such method") | {"id": None})),
         revisions=SESSIONS, report="xpzouying/xiaohongshu-mcp/pull/160"),
    Case("http/get-405", LEGAL, "The GET gets 405, and POST goes on working.", "http.get",
         without_get(_NOT_ALLOWED, 0.2), serves={"no_updates": True},
         servers=servers_with("http/get", "405-[a-z]+"), needs="open the GET stream as it starts",
         smoke=True),
    Case("http/get-405-on-reopening", LEGAL,
         "The GET stream closes at once, the next GET gets 405, and POST goes on working.",
         "c.stream-loss",
         once(OPEN, Body(END), setup=True) + without_get(_NOT_ALLOWED, 0.2, get_within=1.6), ENDS,
         serves={"no_updates": True},
         needs="open the GET stream again while a request is under way",
         report=f"{GO_SDK}/issues/1175", smoke=True, revisions=SESSIONS),
    Case("http/get-400", ILLEGAL, "The GET gets 400 where it should get 405.", "http.get",
         without_get([Respond(400, "text/plain", b"Bad Request")], 0.2), ENDS,
         serves={"no_updates": True}, needs="open the GET stream as it starts",
         report=f"{GO_SDK}/issues/610"),
    Case("http/get-plain-text", ILLEGAL, "Each GET gets 200, with a short text.", "http.get",
         without_get([Respond(200, "text/plain", b"MCP server is running")], 0.8), ENDS,
         serves={"no_updates": True}, needs="open the GET stream as it starts",
         report="malloydata/malloyyo/pull/134"),

    # A request's stream that is resumed
    Case("subscription/response-after-resuming", LEGAL,
         "A request's stream closes after its priming event, and the response waits for a GET.",
         "c.resume", once(ANSWER, _HANG_UP), Expected(ends=True, actions=(_RESUMES,)),
         revisions=(V2025_11_25,), transports=(STREAMABLE,), serves={"resumable": True}),
    Case("subscription/resuming-never-answers", GREY,
         "Each attempt to resume a request's stream is closed with nothing on it.", "c.resume",
         once(ANSWER, _HANG_UP) + always(OPEN, Body(END), when={"resumes_request": True}),
         Expected(ends=True, fails="for good", times_out_on=(STREAMABLE,)),
         revisions=(V2025_11_25,), transports=(STREAMABLE,), serves={"resumable": True},
         report=f"{PY_SDK}/issues/2393"),
    Case("subscription/retry-on-request-stream", LEGAL,
         "A request's stream closes after retry: 1200, and the response waits for a GET.",
         "c.retry", once(ANSWER, Instead(Raw(sse.retry(1200), "retry"))),
         Expected(ends=True, actions=(replace(_RESUMES, otherwise="inconclusive"),),
                  rules=("c.retry",)),
         transports=(STREAMABLE,), serves={"resumable": True}),
)
# fmt: on
