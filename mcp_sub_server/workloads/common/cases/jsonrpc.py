"""How JSON is spelled; envelopes and ids; and what comes while the client awaits a response."""

from typing import Any

from mcp_sub_server.faults.kinds import (
    After,
    Before,
    Edited,
    EscapeAll,
    Indent,
    Instead,
    OneWrite,
    Remove,
    Repeat,
    ReverseMembers,
    Set,
    Substitute,
)
from mcp_sub_server.faults.points import ANSWER, PONG, UPDATE
from mcp_sub_server.faults.rewrite import Ask, Fault, Pause
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.jsonrpc import Json, notification, request
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.protocol.revisions import (
    LEGACY,
    MODERN,
    V2025_03_26,
    V2025_06_18,
    V2025_11_25,
    span,
)
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO
from mcp_sub_server.workloads.common.cases.parts import (
    BOTH,
    LIST_CHANGED,
    LOGGING,
    PY_SDK,
    REFUSED,
    RUST_SDK,
    SHOULD_COPE,
    UNUSABLE,
    error,
    spoiled,
    tagged,
    text,
)
from mcp_sub_server.workloads.common.review import AWAITED

_ERROR = {"code": errors.INTERNAL_ERROR, "message": "internal error"}
_NOT_JSON = {"jsonrpc": "2.0", "error": {"code": errors.PARSE_ERROR, "message": "not JSON"}}
_LOOKALIKE = b'{"id":987654,"method":"ping","error":"}{\\\\","jsonrpc":"]\\""}'
_SAMPLE = {"messages": [], "maxTokens": 1}
_HAS_TOKEN = {"has_progress_token": True}


def _note(spelled: bytes) -> Fault:
    """A value, as it is spelled, in a `_meta` member that means nothing to the client."""
    return Set("${body} _meta com.example/note", spelled)


def _bare(**members: object) -> Fault:
    return Before({"jsonrpc": "2.0", "id": "${id}", **members})


def _spoiled_notification(path: str, value: object) -> tuple[Trigger, ...]:
    return once(BOTH, Before(Edited("${decoy_notification}", Set(path, value))), when=AWAITED)


def _pings(*ids: int | str) -> tuple[Trigger, ...]:
    return once(BOTH, Before(*(Ask(request(each, "ping")) for each in ids)), when=AWAITED)


def _log(level: str, data: Any) -> Json:
    return notification("notifications/message", {"level": level, "data": data})


def _progress(progress: object, token: str = "${progress_token}", **more: Any) -> Json:
    params = {"progressToken": token, "progress": progress, **more}
    return notification("notifications/progress", params)


# fmt: off
CASES = (
    # How JSON is spelled
    Case("jsonrpc/members-reversed", LEGAL, "Every object has its members in reverse order.",
         "json.syntax", always(BOTH, ReverseMembers())),
    Case("jsonrpc/whitespace", LEGAL,
         "Tabs and spaces stand between members, and around the message.", "json.syntax",
         always(BOTH, Indent(b"\t", before=b"\t ", after=b" \t"))),
    Case("jsonrpc/everything-escaped", LEGAL,
         "Each character of each name and string is a \\u escape, surrogate pairs too.",
         "json.syntax",
         always(UPDATE, EscapeAll()) + always(ANSWER, text("\n\U0001f9ea"), EscapeAll())),
    Case("jsonrpc/escaped-slashes", LEGAL, "Slashes are written as \\/.", "json.syntax",
         always(BOTH, Substitute(b"/", rb"\\/"))),
    Case("jsonrpc/number-spellings", LEGAL,
         "An unknown member holds -0, 1E+2, 0.5e-3 and the like.", "json.syntax",
         always(BOTH, _note(b"[-0,-0.0,1E+2,0.5e-3,1.0,null,true]"))),
    Case("jsonrpc/envelope-lookalike", LEGAL,
         "An unknown member that precedes the id has members named id, method and error.",
         "json.syntax", always(BOTH, _note(_LOOKALIKE), ReverseMembers())),
    Case("jsonrpc/prototype-names", GREY,
         "An unknown member has members named __proto__ and constructor, which some parsers refuse"
         " on purpose, and one with no name.",
         "json.limits",
         once(BOTH, spoiled(_note(b'{"__proto__":{"text":"x"},"constructor":null,"":0}')))),
    Case("jsonrpc/duplicate-members", GREY, "The member jsonrpc stands twice.", "json.syntax",
         once(BOTH, spoiled(Substitute(b"^{", b'{"jsonrpc":"2.0",')))),
    Case("jsonrpc/id-as-fraction", GREY, "An integer id comes back with .0 after it.", "rpc.reply",
         once(ANSWER, spoiled(Set("id", b"${id}.0")), when={"has_integer_id": True})),
    Case("jsonrpc/huge-numbers", GREY,
         "An unknown member holds 1e400 and an integer of 5,000 digits.", "json.limits",
         once(BOTH, spoiled(_note(b"[1e400,${9*5000}]")))),
    Case("jsonrpc/deep-nesting", GREY, "An unknown member is nested 20,000 levels deep.",
         "json.limits", once(BOTH, spoiled(_note(b"${[*20000}${]*20000}")))),
    Case("jsonrpc/lone-surrogate", GREY,
         "An unknown member holds an escaped surrogate with no partner.", "json.syntax",
         once(BOTH, spoiled(_note(b'"\\ud83e"')))),
    Case("jsonrpc/truncated", ILLEGAL, "A message lacks its last bytes.", "json.syntax",
         once(BOTH, spoiled(Substitute(b"..$", b"")))),
    Case("jsonrpc/trailing-text", ILLEGAL, "Text follows the message.", "json.syntax",
         once(BOTH, Before(b"${decoy} ok"))),
    Case("jsonrpc/trailing-comma", ILLEGAL, "A comma follows the last member.", "json.syntax",
         once(BOTH, spoiled(Substitute(b"}$", b",}")))),
    Case("jsonrpc/not-a-number", ILLEGAL, "An unknown member holds NaN and Infinity.",
         "json.syntax", once(BOTH, spoiled(_note(b"[NaN,Infinity]")))),
    Case("jsonrpc/raw-control-character", ILLEGAL, "A string holds a raw NUL and a raw ESC byte.",
         "json.syntax", once(BOTH, spoiled(_note(b'"a\x00b\x1bc"')))),
    Case("jsonrpc/invalid-utf-8", ILLEGAL, "A string holds bytes that are not UTF-8.",
         "json.syntax", once(BOTH, spoiled(_note(b'"caf\xe9 \xff\xc0\xaf"'))), smoke=True),

    # Envelopes and ids
    Case("jsonrpc/unknown-members", LEGAL,
         "A result and a notification's params have a member that no revision defines.",
         "rpc.schema", always(BOTH, Set("${body} somethingNew", {"since": [2030]}))),
    Case("jsonrpc/error-with-data", LEGAL,
         "A request gets an error with a positive code, and an array as its data.", "rpc.schema",
         once(ANSWER, Instead(error(7, "", data=[None, {"retry": False}]))), REFUSED),
    Case("jsonrpc/log-before-response", LEGAL,
         "A log message precedes the response, in the same write.", "rpc.reply",
         always(ANSWER, Before(_log("emergency", {"step": [1, None]})), OneWrite()),
         revisions=LEGACY, serves=LOGGING, report=f"{RUST_SDK}/issues/468"),
    Case("jsonrpc/progress-before-response", LEGAL,
         "Progress, with the request's own token, precedes the response.", "progress.order",
         always(ANSWER, Before(_progress(1)), when=_HAS_TOKEN),
         report="simonx1/ruby-mcp-client/pull/158"),
    Case("jsonrpc/ping", LEGAL, "The server pings twice, ahead of the update or the response.",
         "c.ping", _pings(9001, "second"), report="modelcontextprotocol/csharp-sdk/issues/1390"),
    Case("jsonrpc/ping-with-falsy-id", LEGAL, "The server pings with the id 0.", "c.ping",
         _pings(0)),
    Case("jsonrpc/ping-with-numeric-string-id", LEGAL,
         'The server pings with the id "0042", which must come back as that string.', "c.ping",
         _pings("0042")),
    Case("jsonrpc/ping-with-pending-id", LEGAL,
         "A ping with the id of the client's own request precedes the response.", "c.ping",
         once(ANSWER, Before(Ask(request("${id}", "ping"))))),
    Case("jsonrpc/ping-refused", ILLEGAL, "The client's own ping gets -32601.", "ping.reply",
         once(PONG, Instead(error(errors.METHOD_NOT_FOUND, "method not found"))),
         report="google-gemini/gemini-cli/issues/25599"),
    Case("jsonrpc/batch-of-responses", GREY,
         "A request that was in no batch is answered with a batch of one.", "rpc.batch",
         once(ANSWER, Instead(["${message}"]))),
    Case("jsonrpc/batch-of-notifications", LEGAL, "Two notifications come as a batch.", "rpc.batch",
         always(UPDATE, Instead([notification(LIST_CHANGED), "${message}"]))),
    Case("jsonrpc/unknown-envelope-member", GREY,
         "The envelope has a member that JSON-RPC does not define.", "rpc.schema",
         once(BOTH, spoiled(Set("traceId", "4bf92f35")))),
    Case("jsonrpc/unknown-notification", GREY,
         "A notification has a method that no revision defines, and must get no reply.",
         "rpc.reply", once(BOTH, Before(tagged("notifications/example/tick"), Pause(0.2))),
         Expected(rules=("rpc.reply",)),
         variants=(Variant(*MODERN, "subscribe", kind=ILLEGAL, rule="listen.filter"),)),
    Case("jsonrpc/unknown-request", GREY,
         "The server sends a request with a method that no revision defines.", "rpc.reply",
         once(BOTH, Before(Ask(request("unknown", "example/ask"))), when=AWAITED),
         Expected(actions=(Expectation("answer it with an error", "fail", "rpc.reply",
                                       message={"id": "unknown", "error": {}}),)),
         revisions=LEGACY),
    Case("jsonrpc/cancel-unknown-request", ILLEGAL,
         "The server cancels a request that it never sent, which a client should ignore.",
         "cancel.own", once(BOTH, Before(notification(CANCELLED, {"requestId": "never sent"}))),
         SHOULD_COPE),
    Case("jsonrpc/error-without-id", GREY, "An error with no id precedes the response.",
         "rpc.reply", once(ANSWER, Before(_NOT_JSON)), revisions=span(V2025_11_25)),
    Case("jsonrpc/no-version", ILLEGAL, "The member jsonrpc is missing.", "rpc.schema",
         once(BOTH, spoiled(Remove("jsonrpc"))), UNUSABLE,
         report="charmbracelet/crush/issues/2046"),
    Case("jsonrpc/wrong-version", ILLEGAL, "The member jsonrpc is 1.0.", "rpc.schema",
         once(BOTH, spoiled(Set("jsonrpc", "1.0"))), UNUSABLE),
    Case("jsonrpc/not-an-object", ILLEGAL, "Messages are null, a number and a string.",
         "rpc.schema", once(BOTH, Before(b"null", b"42", b'"ready"'))),
    Case("jsonrpc/empty-batch", ILLEGAL, "A message is an empty array.", "rpc.schema",
         once(BOTH, Before([]))),
    Case("jsonrpc/batch-where-none", ILLEGAL, "A batch comes in a revision that has removed them.",
         "rpc.schema", once(BOTH, Before(["${decoy}"])), revisions=span(V2025_06_18)),
    Case("jsonrpc/id-retyped", ILLEGAL, "A response has the right id in the wrong type.",
         "rpc.reply", once(ANSWER, spoiled(Set("id", "${retyped id}"))),
         report=f"{PY_SDK}/pull/1720", smoke=True),
    Case("jsonrpc/id-never-issued", ILLEGAL, "A response has an id that the client never used.",
         "rpc.reply", once(ANSWER, spoiled(Set("id", 987_654))),
         report="radareorg/radare2-mcp/issues/68", smoke=True),
    Case("jsonrpc/id-an-object", ILLEGAL, "A response has an object as its id.", "rpc.schema",
         once(ANSWER, spoiled(Set("id", {"id": "${id}"})))),
    Case("jsonrpc/id-missing", ILLEGAL, "A result has no id.", "rpc.reply",
         once(ANSWER, spoiled(Remove("id")))),
    Case("jsonrpc/error-with-null-id", ILLEGAL,
         "A readable request gets only an error with a null id.", "rpc.reply",
         once(ANSWER, Instead({"jsonrpc": "2.0", "id": None, "error": _ERROR})),
         Expected(fails="for good", times_out_on=(HTTP_SSE, STDIO)),
         report="helidon-io/helidon-mcp/issues/65"),
    Case("jsonrpc/second-response", ILLEGAL, "A request is answered twice.", "rpc.reply",
         once(ANSWER, After("${decoy}"))),
    Case("jsonrpc/result-and-error", ILLEGAL, "A response has both a result and an error.",
         "rpc.reply", once(ANSWER, spoiled(Set("error", _ERROR))), UNUSABLE),
    Case("jsonrpc/result-and-null-error", ILLEGAL,
         "A result has error: null beside it, as in JSON-RPC 1.0.", "rpc.reply",
         once(ANSWER, spoiled(Set("error", None))), UNUSABLE),
    Case("jsonrpc/neither-result-nor-error", ILLEGAL, "A response has an id and nothing else.",
         "rpc.reply", once(ANSWER, _bare()), UNUSABLE),
    Case("jsonrpc/result-null", ILLEGAL, "A result is null.", "rpc.schema",
         once(ANSWER, _bare(result=None)), UNUSABLE),
    Case("jsonrpc/error-a-string", ILLEGAL, "An error is a string.", "rpc.schema",
         once(ANSWER, _bare(error="it broke")), UNUSABLE),
    Case("jsonrpc/error-code-a-string", ILLEGAL,
         "An error has a string as its code, and no message.", "rpc.schema",
         once(ANSWER, _bare(error={"code": "E_FAIL"})), UNUSABLE),
    Case("jsonrpc/method-not-a-string", ILLEGAL, "A method is an array.", "rpc.schema",
         _spoiled_notification("method", ["${decoy_notification method}"])),
    Case("jsonrpc/params-null", ILLEGAL, "A notification has params: null.", "rpc.schema",
         _spoiled_notification("params", None)),
    Case("jsonrpc/params-an-array", ILLEGAL, "A notification has its params by position.",
         "rpc.schema", _spoiled_notification("params", ["${decoy_uri}"])),
    Case("jsonrpc/notification-with-null-id", ILLEGAL, "A notification has id: null.", "rpc.schema",
         _spoiled_notification("id", None)),
    Case("jsonrpc/meta-not-an-object", ILLEGAL, "_meta is a string.", "rpc.schema",
         once(BOTH, spoiled(Set("${body} _meta", "none"))), UNUSABLE),
    Case("jsonrpc/progress-for-no-request", ILLEGAL,
         "Progress, for a token that nobody gave, comes before and after a response.",
         "progress.order",
         once(ANSWER, Before(_progress(1, "nobody's")), After(_progress(1, "nobody's"))),
         report="anthropics/claude-code/issues/47765"),
    Case("jsonrpc/request-in-modern-era", ILLEGAL,
         "The server asks for sampling, in a revision where it sends no requests.",
         "rpc.no-requests",
         once(BOTH, Before(request("ask-${point}", "sampling/createMessage", _SAMPLE), Pause(0.3))),
         Expected(rules=("c.body", "c.channel")), smoke=True),

    # Progress, logs and cancellation
    Case("jsonrpc/progress-in-fractions", LEGAL,
         "Progress goes from 0 to 1 in fractions, with a total and a message.", "progress.order",
         always(ANSWER,
                Before(*(_progress(n, total=1, message="at work") for n in (0, 0.5, 1)),
                       Pause(0.1)),
                when=_HAS_TOKEN),
         revisions=span(V2025_03_26)),
    Case("jsonrpc/progress-flood", GREY,
         "Two thousand progress notifications precede the response.", "progress.order",
         once(ANSWER, Before(Repeat(2000, _progress("${n}"))), when=_HAS_TOKEN)),
    Case("jsonrpc/progress-goes-back", ILLEGAL, "Progress falls, and then passes its total.",
         "progress.order",
         once(ANSWER, Before(*(_progress(n, total=2) for n in (2, 1, 3)), Pause(0.1)),
              when=_HAS_TOKEN)),
    Case("jsonrpc/progress-token-retyped", ILLEGAL,
         "Progress has the right token in the wrong type.", "progress.order",
         once(ANSWER, Before(_progress(1, "${retyped progress_token}")), when=_HAS_TOKEN)),
    Case("jsonrpc/progress-after-response", ILLEGAL,
         "Progress, with the request's own token, follows its response.", "progress.order",
         once(ANSWER, After(_progress(1)), when=_HAS_TOKEN), transports=(HTTP_SSE, STDIO),
         report="anthropics/claude-code/issues/47765", smoke=True),
    Case("jsonrpc/log-data-of-any-type", LEGAL,
         "Log messages have a string, a number and null as their data.", "rpc.schema",
         always(ANSWER, Before(*(_log("error", data) for data in ("it is slow", 0, None)))),
         revisions=LEGACY, serves=LOGGING),
    Case("jsonrpc/cancel-names-clients-request", ILLEGAL,
         "The server cancels the client's own request, and then answers it.", "cancel.own",
         once(ANSWER, Before(notification(CANCELLED, {"requestId": "${id}"}), Pause(0.1))),
         SHOULD_COPE),
)
# fmt: on
