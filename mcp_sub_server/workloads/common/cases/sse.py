"""How events are spelled. Each fires on the long-lived stream and on a request's, where it can."""

from codecs import BOM_UTF8

from mcp_sub_server.faults.kinds import (
    After,
    Body,
    BreakLine,
    ByteByByte,
    ByteOrderMark,
    EventLines,
    EventName,
    HoldOpen,
    Indent,
    Instead,
    LineEnds,
    NoSpace,
    Respond,
    Split,
    Truncate,
)
from mcp_sub_server.faults.points import ACCEPTED, ANSWER, FIRST_BYTES, HELLO, OPEN
from mcp_sub_server.faults.rewrite import Fault, Pause
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expected, Variant
from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import result
from mcp_sub_server.protocol.revisions import ALL, LEGACY, MODERN
from mcp_sub_server.protocol.transports import HTTP_SSE, STREAMABLE
from mcp_sub_server.wire.steps import END, Raw
from mcp_sub_server.workloads.common.cases.parts import (
    BOTH,
    JSON,
    LINE_SEPARATORS,
    LOST,
    PY_SDK,
    SESSIONS,
    SPLIT_CHARACTER,
    UNUSABLE,
    preceded,
    text,
)
from mcp_sub_server.workloads.common.review import AWAITED

_CR, _LF, _CRLF = b"\r", b"\n", b"\r\n"
_UNFINISHED = Instead(Raw(b"event: message\ndata: ${decoy}\n"))
# Only the changelog makes it a MUST to send the request again, and that is not safe for every tool.
# So a client that reports an error instead is tolerated.
REISSUED = Variant(*MODERN, rule="c.reissue", fails="")


def _endpoint(uri: bytes) -> Fault:
    return Instead(Raw(sse.encode(uri, event="endpoint")))


def _at_post(fault: Fault) -> tuple[Trigger, ...]:
    """The POST gets this in place of its 202, and nothing comes on the stream."""
    silence = once(ANSWER, Instead(), setup=True)
    return once(ACCEPTED, fault, when={"serves_second": True}) + silence


# fmt: off
CASES = (
    Case("sse/crlf", LEGAL, "Lines end in CRLF.", "sse.lines", always(BOTH, LineEnds((_CRLF,))),
         report="modelcontextprotocol/php-sdk/pull/401"),
    Case("sse/bare-cr", LEGAL, "The lines of an event end in a bare CR, and a comment follows.",
         "sse.lines", always(BOTH, LineEnds((_CR,)), After(Raw(b":\n"))), smoke=True),
    Case("sse/cr-is-last-byte", LEGAL,
         "An event ends in a bare CR, and the next byte, which is no LF, comes only after a pause.",
         "sse.lines", always(BOTH, LineEnds((_CR,)), After(Pause(0.2), Raw(b":\n")))),
    Case("sse/mixed-line-ends", LEGAL, "One event has lines that end in CR, in CRLF and in LF.",
         "sse.lines", always(BOTH, LineEnds((_CR, _CRLF, _LF)))),
    Case("sse/crlf-split", LEGAL, "The CR and the LF of each line end come in separate writes.",
         "sse.lines", always(BOTH, BreakLine(), LineEnds((_CRLF,)), Split(rb"(?<=\r)"))),
    # The field after the mark is one that matters, or losing it would go unnoticed.
    Case("sse/bom-opens-stream", LEGAL, "A byte order mark opens the long-lived stream.",
         "sse.lines", always(FIRST_BYTES, EventName(), ByteOrderMark()),
         variants=(Variant(STREAMABLE, "tools", "call", triggers=()),), smoke=True),
    Case("sse/bom-opens-response", LEGAL, "A byte order mark opens a request's stream.",
         "sse.lines", always(ANSWER, EventName(), ByteOrderMark()), transports=(STREAMABLE,),
         smoke=True),
    Case("sse/unicode-line-separators", LEGAL,
         "A string holds raw U+2028, U+2029 and U+0085, which end no line.", "sse.lines",
         always(ANSWER, LINE_SEPARATORS), report=f"{PY_SDK}/issues/1356"),
    Case("sse/character-split", LEGAL, "A four-byte character is spread over three writes.",
         "sse.lines", always(ANSWER, *SPLIT_CHARACTER)),
    Case("sse/byte-by-byte", LEGAL, "Each byte of an event comes in a write of its own.",
         "sse.lines", always(BOTH, ByteByByte(), when=AWAITED)),
    Case("sse/comments", LEGAL, "Comments stand before an event and between its fields.",
         "sse.fields",
         always(BOTH, EventLines((b": keep-alive", b"", b":"), before_data=(b": inside",))),
         report="modelcontextprotocol/java-sdk/issues/685"),
    Case("sse/comment-holds-message", LEGAL, "A comment holds what looks like a data line.",
         "sse.fields", always(BOTH, preceded(b":data: ${decoy}\n\n"))),
    Case("sse/multi-line-data", LEGAL, "A message is indented over many data lines.", "sse.fields",
         always(BOTH, Indent(), EventName()), report="stacklok/toolhive/issues/6102"),
    Case("sse/no-space", LEGAL, "No space follows the colon.", "sse.fields",
         always(BOTH, NoSpace())),
    Case("sse/no-event-name", LEGAL, "An event has only a data line, and so is a message.",
         "sse.fields", always(BOTH, EventName()), transports=(STREAMABLE,),
         report="simonx1/ruby-mcp-client/pull/158"),
    Case("sse/empty-event-name", LEGAL, "The event name is empty, which means message.",
         "sse.fields", always(BOTH, EventName((b"event:",))), transports=(STREAMABLE,)),
    Case("sse/name-after-data", LEGAL,
         "The event name follows the data, and overrides an earlier one.", "sse.fields",
         always(BOTH, EventName((b"event: other",), after_data=(b"event: message",)))),
    Case("sse/name-does-not-linger", LEGAL,
         "A named block with no data precedes an event with no name.", "sse.fields",
         always(BOTH, EventLines((b"event: other", b"")), EventName()), transports=(STREAMABLE,)),
    Case("sse/unknown-fields", LEGAL, "An event has fields that SSE does not define.", "sse.fields",
         always(BOTH, EventLines((b"origin: here",), before_data=(b"database: main",))),
         smoke=True),
    Case("sse/field-name-case", LEGAL, "A field is named Data, which is not data.", "sse.fields",
         always(BOTH, preceded(b"Data: ${decoy}\n\n"))),
    Case("sse/field-without-colon", LEGAL,
         "A line holds only the word data, which adds an empty line.", "sse.fields",
         always(BOTH, BreakLine(2)), smoke=True),
    Case("sse/extra-blank-lines", LEGAL, "Blank lines stand around an event.", "sse.fields",
         always(BOTH, EventLines((b"", b"", b""), last=(b"",)))),
    Case("sse/retry-not-a-number", LEGAL, "A retry field is no number, and so is ignored.",
         "sse.fields", always(BOTH, EventLines((b"retry: soon",)))),
    Case("sse/field-names-in-text", LEGAL, "A text quotes SSE fields and blank lines.",
         "sse.fields", always(ANSWER, text("\n\ndata: one\n\nevent: two\nid: 3\n: four"))),
    Case("sse/priming", LEGAL, "Each stream opens with an id and empty data.", "http.prime",
         always((HELLO, OPEN, *BOTH)), transports=(STREAMABLE,), serves={"resumable": True},
         report=f"{PY_SDK}/issues/1672"),
    Case("sse/id-without-data", LEGAL, "A block has an id and no data, so it is no event.",
         "sse.fields", always(BOTH, preceded(b"id: mark:${point}-${faults_so_far} 1\n\n")),
         revisions=SESSIONS, transports=(STREAMABLE,), smoke=True),
    Case("sse/heartbeat-event", GREY, "An event named keepalive holds an empty object.",
         "sse.fields", once(BOTH, preceded(b"event: keepalive\ndata: {}\n\n")),
         report="IBM/mcp-context-forge/issues/689"),
    Case("sse/message-in-other-event", GREY, "An event with another name holds a whole message.",
         "sse.fields", once(BOTH, preceded(b"event: other\ndata: ${decoy}\n\n"))),
    Case("sse/long-comment", GREY, "A comment is 256 KiB long.", "sse.fields",
         once(BOTH, preceded(b":${-*262144}\n\n"))),
    Case("sse/cut-mid-event", GREY, "A request's stream ends in the middle of the response.",
         "http.stream-end", once(ANSWER, Truncate(60)), LOST, transports=(STREAMABLE,),
         variants=(REISSUED,), report=f"{PY_SDK}/pull/3052"),
    Case("sse/empty-data", GREY, "An event has empty data, in a revision with no priming.",
         "json.syntax", once(BOTH, preceded(b"event: message\ndata:\n\n")),
         revisions=tuple(revision for revision in ALL if not revision.priming)),
    Case("sse/done-marker", ILLEGAL, "An event holds [DONE], as model APIs send it.", "json.syntax",
         once(BOTH, preceded(b"data: [DONE]\n\n"))),
    Case("sse/two-messages-in-one-event", ILLEGAL,
         "The blank line between two messages is missing.", "json.syntax",
         once(BOTH, preceded(b"data: ${decoy}\ndata: ${decoy}\n\n"))),
    Case("sse/no-field-name", GREY,
         "A line holds a message with no data: before it, which makes it an unknown field.",
         "sse.fields", once(BOTH, preceded(b"${decoy}\n\n")), Expected(forbidden_by="sse.fields")),
    Case("sse/bom-mid-stream", GREY,
         "A byte order mark stands before a later data line, which makes it an unknown field.",
         "sse.lines", once(BOTH, preceded(b":\n" + BOM_UTF8 + b"data: ${decoy}\n\n")),
         Expected(forbidden_by="sse.lines")),
    Case("sse/unfinished-at-end", GREY,
         "The stream ends before the blank line, so the event must be discarded.", "sse.fields",
         once(ANSWER, _UNFINISHED), Expected(ends=True, fails="for now", forbidden_by="sse.fields"),
         transports=(STREAMABLE,), smoke=True),
    Case("sse/unfinished-held-open", GREY,
         "The blank line after a response never comes, and the stream stays open.", "sse.fields",
         once(ANSWER, _UNFINISHED, HoldOpen()),
         Expected(fails="for good", forbidden_by="sse.fields", times_out_on=(STREAMABLE,)),
         transports=(STREAMABLE,), report="vercel/ai/pull/16867"),
    Case("sse/endpoint-absolute", LEGAL, "The endpoint is a whole URL.", "sse.endpoint",
         always(OPEN, _endpoint(b"http://${host}${endpoint_path}?${endpoint_query}")),
         revisions=LEGACY, transports=(HTTP_SSE,)),
    Case("sse/endpoint-relative", GREY,
         "The endpoint is relative to the stream's own path, though the text names no base for"
         " that.",
         "sse.endpoint", always(OPEN, _endpoint(b"${endpoint_name}?${endpoint_query}")),
         revisions=LEGACY, transports=(HTTP_SSE,)),
    Case("sse/endpoint-missing", ILLEGAL, "The stream ends without naming an endpoint.",
         "sse.endpoint", once(OPEN, Body(END)), UNUSABLE, revisions=LEGACY, transports=(HTTP_SSE,)),
    Case("sse/endpoint-with-more-query", LEGAL,
         "The endpoint has a second query parameter, with an escaped ampersand in it.",
         "sse.endpoint",
         always(OPEN, _endpoint(b"${endpoint_path}?note=a%26session%3Db&${endpoint_query}")),
         revisions=LEGACY, transports=(HTTP_SSE,)),
    Case("sse/post-gets-200", LEGAL,
         "A POST to the endpoint gets 200 with a short text, which the specification leaves open.",
         "sse.endpoint", always(ACCEPTED, Respond(200, "text/plain", b"Accepted")),
         revisions=LEGACY, transports=(HTTP_SSE,)),
    Case("sse/post-gets-500", LEGAL,
         "A POST to the endpoint gets 500, and no response comes on the stream.", "http.semantics",
         _at_post(Respond(500, "text/plain", b"Internal Server Error")), LOST, revisions=LEGACY,
         transports=(HTTP_SSE,)),
    Case("sse/answer-in-post-body", GREY,
         "The response is in the body of the POST, and never comes on the stream.", "sse.endpoint",
         _at_post(Respond(200, JSON, result("${id}", {}) | {"result": "${decoy_result}"})),
         Expected(fails="for good", acted="tolerated", times_out_on=(HTTP_SSE,)), revisions=LEGACY,
         transports=(HTTP_SSE,)),
)
# fmt: on
