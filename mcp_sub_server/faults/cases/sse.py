"""How events are spelled. Each fires on the long-lived stream and on a request's, where it can."""

import re
from codecs import BOM_UTF8

import orjson

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import (
    CALL,
    HTTP_SSE,
    STREAMABLE,
    SUBSCRIBE,
    TOOLS,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases import common
from mcp_sub_server.faults.cases.common import (
    PRIMED,
    PY_SDK,
    REISSUED,
    SESSIONS,
    all_but,
    in_pieces,
)
from mcp_sub_server.faults.context import JSON, FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import FAULTED
from mcp_sub_server.protocol import jsonrpc, sse
from mcp_sub_server.protocol.revisions import LEGACY
from mcp_sub_server.wire.steps import END, Message, Raw

BOTH, ANSWER, UPDATE = InjectionPoint.BOTH, InjectionPoint.ANSWER, InjectionPoint.UPDATE
group = Group("sse", transports=(STREAMABLE, HTTP_SSE))
_OWN_STREAM = {"transports": (STREAMABLE,)}
_ENDPOINT = {"transports": (HTTP_SSE,), "revisions": LEGACY}


def _spell(ctx: FaultContext, template: bytes) -> bytes:
    """MESSAGE is the right frame, FRONT and BACK its halves, and DECOY the decoy."""
    front, comma, back = ctx.data.partition(b",")
    parts = {b"MESSAGE": ctx.data, b"FRONT": front + comma, b"BACK": back, b"DECOY": ctx.decoy_data}
    return re.sub(b"|".join(parts), lambda name: parts[name[0]], template)


def spelled(template: bytes) -> Fault:
    return lambda ctx: ctx.instead(Raw(_spell(ctx, template)))


def preceded(template: bytes) -> Fault:
    return lambda ctx: ctx.before(Raw(_spell(ctx, template)))


def _crlf_split(ctx: FaultContext) -> list[Action]:
    data = _spell(ctx, b"event: message\r\ndata: FRONT\r\ndata: BACK\r\n\r\n")
    cuts = [at + 1 for at, byte in enumerate(data) if byte == ord("\r")]
    return ctx.instead(*in_pieces(data, *cuts))


def _bom_first(ctx: FaultContext) -> list[Action]:
    """The field after the BOM is one that matters, or losing it would go unnoticed."""
    return [
        Raw(BOM_UTF8 + b"data: %b\n\n" % step.frame.data) if isinstance(step, Message)
        else Raw(BOM_UTF8 + step.data) if isinstance(step, Raw)
        else step
        for step in ctx.steps
    ]  # fmt: skip


def _pretty(ctx: FaultContext) -> list[Action]:
    lines = orjson.dumps(ctx.message, option=orjson.OPT_INDENT_2).split(b"\n")
    return ctx.instead(Raw(b"".join(b"data: %b\n" % line for line in lines) + b"\n"))


def _endpoint(ctx: FaultContext) -> bytes:
    return next(it.data for it in ctx.steps if isinstance(it, Raw)).split(b"data: ")[1].strip()


def _naming_endpoint(ctx: FaultContext, uri: bytes) -> list[Action]:
    return [ctx.head, Raw(sse.encode(uri, event="endpoint"))]


def _answer_in_post_body(ctx: FaultContext) -> list[Action]:
    text = {"text": ctx.texts.decoy_text}
    if ctx.workload == SUBSCRIBE:
        answer = {"contents": [{"uri": ctx.texts.uri, **text}]}
    else:
        answer = {"content": [{"type": "text", **text}]}
    return ctx.reply(200, JSON, jsonrpc.result(ctx.request["id"], answer))


def _asks_for_second_text(ctx: FaultContext) -> bool:
    return ctx.version == FAULTED


def _at_post(fault: Fault) -> tuple[On, On]:
    """The POST gets this in place of its 202, and nothing comes on the stream."""
    silence = On(ANSWER, lambda ctx: ctx.instead(), setup=True)
    return On(InjectionPoint.ACCEPTED, fault, when=_asks_for_second_text), silence


# fmt: off
group.legal("crlf", "Lines end in CRLF.", "sse.lines",
    always(BOTH, spelled(b"event: message\r\ndata: MESSAGE\r\n\r\n")), report="modelcontextprotocol/php-sdk/pull/401")
group.legal("bare-cr", "The lines of an event end in a bare CR, and a comment follows.", "sse.lines",
    always(BOTH, spelled(b"event: message\rdata: MESSAGE\r\r:\n")))
group.legal("cr-is-last-byte", "An event ends in a bare CR, and the next byte, which is no LF, comes only after a pause.", "sse.lines",
    always(BOTH, lambda ctx: ctx.instead(Raw(_spell(ctx, b"event: message\rdata: MESSAGE\r\r")), Pause(0.2), Raw(b":\n"))))
group.legal("mixed-line-ends", "One event has lines that end in CR, in CRLF and in LF.", "sse.lines",
    always(BOTH, spelled(b"event: message\rdata: MESSAGE\r\n\n")))
group.legal("crlf-split", "The CR and the LF of each line end come in separate writes.", "sse.lines",
    always(BOTH, _crlf_split))
group.legal("bom-opens-stream", "A byte order mark opens the long-lived stream.", "sse.lines",
    always(InjectionPoint.FIRST_BYTES, _bom_first), Where(STREAMABLE, TOOLS, CALL, triggers=()))
group.legal("bom-opens-response", "A byte order mark opens a request's stream.", "sse.lines",
    always(ANSWER, _bom_first), **_OWN_STREAM)
group.legal("unicode-line-separators", "A string holds raw U+2028, U+2029 and U+0085, which end no line.", "sse.lines",
    always(ANSWER, common.unchanged), text=lambda: common.LINE_SEPARATORS, report=f"{PY_SDK}/issues/1356")
group.legal("character-split", "A four-byte character is spread over three writes.", "sse.lines",
    always(ANSWER, common.split_in_a_character), text=lambda: common.WIDE_CHARACTER)
group.legal("byte-by-byte", "Each byte of an event comes in a write of its own.", "sse.lines",
    always(InjectionPoint.UPDATE_OR_ANSWER, common.byte_by_byte))
group.legal("comments", "Comments stand before an event and between its fields.", "sse.fields",
    always(BOTH, spelled(b": keep-alive\n\n:\nevent: message\n: inside\ndata: MESSAGE\n\n")), report="modelcontextprotocol/java-sdk/issues/685")
group.legal("comment-holds-message", "A comment holds what looks like a data line.", "sse.fields",
    always(BOTH, preceded(b":data: DECOY\n\n")))
group.legal("multi-line-data", "A message is indented over many data lines.", "sse.fields",
    always(BOTH, _pretty), report="stacklok/toolhive/issues/6102")
group.legal("no-space", "No space follows the colon.", "sse.fields",
    always(BOTH, spelled(b"event:message\ndata:MESSAGE\n\n")))
group.legal("no-event-name", "An event has only a data line, and so is a message.", "sse.fields",
    always(BOTH, spelled(b"data: MESSAGE\n\n")), **_OWN_STREAM, report="simonx1/ruby-mcp-client/pull/158")
group.legal("empty-event-name", "The event name is empty, which means message.", "sse.fields",
    always(BOTH, spelled(b"event:\ndata: MESSAGE\n\n")), **_OWN_STREAM)
group.legal("name-after-data", "The event name follows the data, and overrides an earlier one.", "sse.fields",
    always(BOTH, spelled(b"event: other\ndata: MESSAGE\nevent: message\n\n")))
group.legal("name-does-not-linger", "A named block with no data precedes an event with no name.", "sse.fields",
    always(BOTH, spelled(b"event: other\n\ndata: MESSAGE\n\n")), **_OWN_STREAM)
group.legal("unknown-fields", "An event has fields that SSE does not define.", "sse.fields",
    always(BOTH, spelled(b"origin: here\nevent: message\ndatabase: main\ndata: MESSAGE\n\n")))
group.legal("field-name-case", "A field is named Data, which is not data.", "sse.fields",
    always(BOTH, preceded(b"Data: DECOY\n\n")))
group.legal("field-without-colon", "A line holds only the word data, which adds an empty line.", "sse.fields",
    always(BOTH, spelled(b"event: message\ndata: FRONT\ndata\ndata: BACK\n\n")))
group.legal("extra-blank-lines", "Blank lines stand around an event.", "sse.fields",
    always(BOTH, spelled(b"\n\n\nevent: message\ndata: MESSAGE\n\n\n")))
group.legal("retry-not-a-number", "A retry field is no number, and so is ignored.", "sse.fields",
    always(BOTH, spelled(b"retry: soon\nevent: message\ndata: MESSAGE\n\n")))
group.legal("field-names-in-text", "A text quotes SSE fields and blank lines.", "sse.fields",
    always(ANSWER, common.unchanged), text=lambda: "\n\ndata: one\n\nevent: two\nid: 3\n: four")
group.legal("priming", "Each stream opens with an id and empty data.", "http.prime",
    always(InjectionPoint.HELLO | InjectionPoint.OPEN | BOTH, common.unchanged), resumable=True, **_OWN_STREAM, report=f"{PY_SDK}/issues/1672")
group.legal("id-without-data", "A block has an id and no data, so it is no event.", "sse.fields",
    always(BOTH, lambda ctx: ctx.before(Raw(b"id: mark:%b 1\n\n" % ctx.texts.token(ctx.point.name or "").encode()))),
    revisions=SESSIONS, **_OWN_STREAM)
group.grey("heartbeat-event", "An event named keepalive holds an empty object.", "sse.fields",
    On(BOTH, preceded(b"event: keepalive\ndata: {}\n\n")), report="IBM/mcp-context-forge/issues/689")
group.grey("message-in-other-event", "An event with another name holds a whole message.", "sse.fields",
    On(BOTH, preceded(b"event: other\ndata: DECOY\n\n")))
group.grey("long-comment", "A comment is 256 KiB long.", "sse.fields",
    On(BOTH, preceded(b":" + b"-" * 2**18 + b"\n\n")))
group.grey("cut-mid-event", "A request's stream ends in the middle of the response.", "http.stream-end",
    On(ANSWER, lambda ctx: ctx.instead(Raw(ctx.step.encode()[:60]))), REISSUED, ends=True, **_OWN_STREAM, report=f"{PY_SDK}/pull/3052")
group.grey("empty-data", "An event has empty data, in a revision with no priming.", "json.syntax",
    On(BOTH, preceded(b"event: message\ndata:\n\n")), revisions=all_but(*PRIMED), grades={"gave up": "pass"})
group.illegal("done-marker", "An event holds [DONE], as model APIs send it.", "json.syntax",
    On(BOTH, preceded(b"data: [DONE]\n\n")))
group.illegal("two-messages-in-one-event", "The blank line between two messages is missing.", "json.syntax",
    On(BOTH, preceded(b"data: DECOY\ndata: DECOY\n\n")))
group.grey("no-field-name", "A line holds a message with no data: before it, which makes it an unknown field.", "sse.fields",
    On(BOTH, preceded(b"DECOY\n\n")), forbidden_by="sse.fields")
group.grey("bom-mid-stream", "A byte order mark stands before a later data line, which makes it an unknown field.", "sse.lines",
    On(BOTH, preceded(b":\n" + BOM_UTF8 + b"data: DECOY\n\n")), forbidden_by="sse.lines")
group.grey("unfinished-at-end", "The stream ends before the blank line, so the event must be discarded.", "sse.fields",
    On(ANSWER, spelled(b"event: message\ndata: DECOY\n")), **_OWN_STREAM, forbidden_by="sse.fields", ends=True)
group.grey("unfinished-held-open", "The blank line after a response never comes, and the stream stays open.", "sse.fields",
    On(ANSWER, lambda ctx: [ctx.head, Raw(_spell(ctx, b"event: message\ndata: DECOY\n"))]), **_OWN_STREAM, forbidden_by="sse.fields", left_waiting=(STREAMABLE,), report="vercel/ai/pull/16867", grades={"gave up": "pass"})
group.legal("endpoint-absolute", "The endpoint is a whole URL.", "sse.endpoint",
    always(InjectionPoint.OPEN, lambda ctx: _naming_endpoint(ctx, f"http://{ctx.header('Host')}".encode() + _endpoint(ctx))), **_ENDPOINT)
group.grey("endpoint-relative", "The endpoint is relative to the stream's own path, though the text names no base for that.", "sse.endpoint",
    always(InjectionPoint.OPEN, lambda ctx: _naming_endpoint(ctx, _endpoint(ctx).rpartition(b"/")[2])), **_ENDPOINT)
group.illegal("endpoint-missing", "The stream ends without naming an endpoint.", "sse.endpoint",
    On(InjectionPoint.OPEN, lambda ctx: [ctx.head, END]), **_ENDPOINT)
group.legal("endpoint-with-more-query", "The endpoint has a second query parameter, with an escaped ampersand in it.", "sse.endpoint",
    always(InjectionPoint.OPEN, lambda ctx: _naming_endpoint(ctx, _endpoint(ctx).replace(b"?", b"?note=a%26session%3Db&"))), **_ENDPOINT)
group.legal("post-gets-200", "A POST to the endpoint gets 200 with a short text, which the specification leaves open.", "sse.endpoint",
    always(InjectionPoint.ACCEPTED, lambda ctx: ctx.reply(200, "text/plain", b"Accepted")), **_ENDPOINT)
group.legal("post-gets-500", "A POST to the endpoint gets 500, and no response comes on the stream.", "http.semantics",
    *_at_post(lambda ctx: ctx.reply(500, "text/plain", b"Internal Server Error")), ends=True, **_ENDPOINT)
group.grey("answer-in-post-body", "The response is in the body of the POST, and never comes on the stream.", "sse.endpoint",
    *_at_post(_answer_in_post_body), **_ENDPOINT, left_waiting=(HTTP_SSE,), grades={"gave up": "pass", "acted": "tolerated"})
# fmt: on
