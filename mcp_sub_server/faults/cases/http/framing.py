"""The ways in which HTTP can label, delimit and encode a response."""

import gzip
import re

import orjson

from mcp_sub_server.faults.actions import Action, Pause, Until
from mcp_sub_server.faults.case import (
    STREAMABLE,
    SUBSCRIBE,
    TOOLS,
    Fault,
    Group,
    On,
    always,
)
from mcp_sub_server.faults.cases.common import (
    GO_SDK,
    HTTP_1_1,
    PY_SDK,
    REISSUED,
    RUST_SDK,
    uses_http_1_1,
)
from mcp_sub_server.faults.context import EVENTS, JSON, FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import FIRST
from mcp_sub_server.protocol.revisions import MODERN
from mcp_sub_server.wire.steps import END, Drop, Head, Raw

ANSWER = InjectionPoint.ANSWER
_REPLIES = InjectionPoint.HELLO | InjectionPoint.LIST | InjectionPoint.FIRST_ANSWER | ANSWER
_HEADS = _REPLIES | InjectionPoint.OPEN
_GZIP = ("Content-Encoding", "gzip")
# A server must not send chunks or a 1xx to any other (RFC 9112, 6.1; RFC 9110, 15.2).
_OFFERS_GZIP = {"needs": "offer gzip in Accept-Encoding"}
group = Group("http", transports=(STREAMABLE,))


def _offers_gzip(ctx: FaultContext) -> bool:
    codings = (ctx.header("Accept-Encoding") or "").lower().split(",")
    return any(re.fullmatch(r"gzip(\s*;\s*q=[\d.]*[1-9][\d.]*)?", it.strip()) for it in codings)


def _indented(ctx: FaultContext) -> list[Action]:
    lines = orjson.dumps(ctx.message, option=orjson.OPT_INDENT_2).split(b"\n")
    return ctx.reply(200, JSON, b"\r\n".join([b"", *lines, b""]))


def labelled(media_type: str) -> Fault:
    return lambda ctx: ctx.with_head(headers=ctx.headers(media_type))


def chunked(template: bytes) -> Fault:
    """Chunks of the case's own making, which the wire passes on as they are."""

    def fault(ctx: FaultContext) -> list[Action]:
        head = Head(200, ctx.headers(EVENTS, ("Transfer-Encoding", "chunked")), "close")
        data = ctx.step.encode()
        return [head, Raw(template % (len(data), data)), END]

    return fault


def _short_body(ctx: FaultContext) -> list[Action]:
    length = ("Content-Length", str(len(ctx.decoy_data) + 10))
    return [Head(200, ctx.headers(JSON, length), "close"), Raw(ctx.decoy_data), END]


def _corrupt_gzip(ctx: FaultContext) -> list[Action]:
    return ctx.reply(200, JSON, gzip.compress(ctx.data, mtime=0)[:10] + b"\xff" * 40, _GZIP)


def _lowercase(ctx: FaultContext) -> list[Action]:
    return ctx.with_head(headers=tuple((name.lower(), value) for name, value in ctx.head.headers))


def _padded(ctx: FaultContext) -> list[Action]:
    return ctx.with_head(headers=(*ctx.head.headers, ("X-Padding", "x" * 2**15)))


# fmt: off
group.legal("json-replies", "Requests are answered as JSON, not over SSE.", "c.reply-types",
    always(_REPLIES, lambda ctx: ctx.reply(200, JSON, ctx.data)))
group.legal("json-indented", "A JSON body has line breaks, and ends in one.", "json.syntax",
    always(ANSWER, _indented))
group.legal("json-with-charset", "application/json has a charset parameter.", "http.semantics",
    always(_REPLIES, lambda ctx: ctx.reply(200, f"{JSON}; charset=utf-8", ctx.data)))
group.legal("json-is-utf-8", "A JSON body with no charset holds text beyond ASCII.", "json.syntax",
    always(ANSWER, lambda ctx: ctx.reply(200, JSON, ctx.data)), text=lambda: "\ngrüße, 審査済み")
group.legal("events-with-charset", "text/event-stream has a charset parameter.", "http.semantics",
    always(_HEADS, labelled(f"{EVENTS}; charset=utf-8")), report="ThinkInAIXYZ/go-mcp/issues/200")
group.legal("media-type-case", "The media type has capitals.", "http.semantics",
    always(_HEADS, labelled("Text/Event-Stream")))
group.legal("header-name-case", "Content-Type and the session id's header are named in lower case.", "http.semantics",
    always(_HEADS, _lowercase))
group.legal("events-with-length", "An event stream has a Content-Length.", "http.framing",
    always(ANSWER, lambda ctx: ctx.reply(200, EVENTS, ctx.step.encode())))
group.legal("close-delimited", "Bodies have neither a length nor chunks, and end with the connection.", "http.framing",
    always(_HEADS, lambda ctx: ctx.with_head(body="close")))
group.legal("json-in-chunks", "A JSON body comes in two chunks, with a pause between.", "http.framing",
    always(ANSWER, lambda ctx: [Head(200, ctx.headers(JSON), "chunked"), Raw(ctx.data[:40]), Pause(), Raw(ctx.data[40:]), END], when=uses_http_1_1), **HTTP_1_1)
group.legal("chunk-extensions", "Chunk sizes have leading zeros and extensions.", "http.framing",
    always(ANSWER, chunked(b"00%X;note=one\r\n%b\r\n0;last\r\n\r\n"), when=uses_http_1_1), **HTTP_1_1)
group.legal("trailers", "A trailer field follows the last chunk.", "http.framing",
    always(ANSWER, chunked(b"%x\r\n%b\r\n0\r\nServer-Timing: total;dur=1\r\n\r\n"), when=uses_http_1_1), **HTTP_1_1)
group.legal("early-hints", "A 103 precedes the response.", "http.semantics",
    always(ANSWER, lambda ctx: [Head(103, (("Link", "</viewer>; rel=preload"),)), *ctx.steps], when=uses_http_1_1), **HTTP_1_1)
group.legal("head-before-body", "The head comes at once, and the response half a second later.", "http.reply-type",
    always(ANSWER, lambda ctx: ctx.before(Pause(0.5))))
group.legal("gzip", "A response is compressed with a coding that the client offered.", "http.semantics",
    always(ANSWER, lambda ctx: ctx.reply(200, JSON, gzip.compress(ctx.data, mtime=0), _GZIP), when=_offers_gzip),
    **_OFFERS_GZIP, report="simonx1/ruby-mcp-client/issues/45")
group.legal("gzip-events", "An event stream is compressed with a coding that the client offered.", "http.semantics",
    always(ANSWER, lambda ctx: ctx.reply(200, EVENTS, gzip.compress(ctx.step.encode(), mtime=0), _GZIP), when=_offers_gzip),
    **_OFFERS_GZIP)
group.grey("get-head-withheld", "The GET gets no head until there is something to send.", "http.get",
    On(InjectionPoint.OPEN, lambda ctx: [Until("resource/update", 600), *ctx.steps], when=lambda ctx: ctx.version == FIRST),
    workloads=(SUBSCRIBE, TOOLS), needs="open the GET stream as it starts", report=f"{GO_SDK}/issues/633")
group.grey("unknown-coding", "A response has a content coding that the client did not offer.", "http.semantics",
    On(ANSWER, lambda ctx: ctx.reply(200, JSON, ctx.data[::-1], ("Content-Encoding", "reversed"))), ends=True, report="openai/codex/issues/37228")
group.grey("large-header", "A response has a header of 32 KiB.", "http.semantics",
    On(ANSWER, _padded))
group.grey("stream-outlives-response", "A request's stream stays open after the response.", "http.stream-end",
    always(_REPLIES, lambda ctx: [step for step in ctx.steps if step != END]), report=f"{RUST_SDK}/pull/790")
group.grey("stream-ends-unanswered", "A request's stream ends properly, with no response on it.", "http.stream-end",
    On(ANSWER, lambda ctx: ctx.instead()), ends=True, report=f"{PY_SDK}/pull/3052")
group.grey("reset-before-head", "The connection is reset before any of the response.", "http.framing",
    On(ANSWER, lambda ctx: [Drop(reset=True)]), ends=True)
group.grey("drop-after-head", "The connection breaks after the head of the response.", "http.framing",
    On(ANSWER, lambda ctx: [ctx.head, Pause(), Drop()]), REISSUED, ends=True)
group.grey("drop-after-response", "The connection breaks after the response, before the last chunk.", "http.framing",
    On(ANSWER, lambda ctx: [ctx.head, ctx.step, Pause(0.1), Drop()]), ends=True)
group.illegal("corrupt-gzip", "A body that is labelled gzip does not inflate.", "http.semantics",
    On(ANSWER, _corrupt_gzip))
group.illegal("body-shorter-than-length", "The connection closes ten bytes short of Content-Length.", "http.framing",
    On(ANSWER, _short_body), forbidden_by="http.framing")
group.illegal("bad-chunk-size", "A chunk size is no number.", "http.framing",
    On(ANSWER, chunked(b"size %d\r\n%b\r\n0\r\n\r\n"), when=uses_http_1_1), **HTTP_1_1)
group.illegal("not-http", "The answer is a line of text with no HTTP head.", "http.framing",
    On(ANSWER, lambda ctx: [Raw(b"ERROR unknown command\r\n\r\n"), Pause(), Drop()]))
group.illegal("no-content-type", "A response has no Content-Type.", "http.reply-type",
    On(ANSWER, lambda ctx: ctx.reply(200, None, ctx.decoy)))
group.illegal("json-labelled-events", "A JSON body is labelled text/event-stream.", "http.reply-type",
    On(ANSWER, lambda ctx: ctx.reply(200, EVENTS, ctx.decoy)))
group.illegal("events-labelled-json", "An event stream is labelled application/json.", "http.reply-type",
    On(ANSWER, lambda ctx: ctx.reply(200, JSON, ctx.joined(ctx.decoy).data)))
group.illegal("json-with-other-id", "The JSON body, which is all the answer there will be, has another id.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.reply(200, JSON, put(ctx.decoy, "id", 987_654))), report="radareorg/radare2-mcp/issues/68")
group.illegal("json-is-a-notification", "The JSON body is a notification, not the response.", "rpc.reply",
    On(ANSWER, lambda ctx: ctx.reply(200, JSON, ctx.notification("notifications/resources/list_changed"))))
group.illegal("listen-answered-as-json", "A listen is answered with a JSON body that holds only the acknowledgment.", "rpc.reply",
    On(InjectionPoint.SUBSCRIBED, lambda ctx: ctx.reply(200, JSON, ctx.data)), revisions=MODERN)
# fmt: on
