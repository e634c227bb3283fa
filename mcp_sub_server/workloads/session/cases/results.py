"""Fidelity: what a library returns is what the server sent, and the other way round."""

from typing import Any

from mcp_sub_server.grading.case import GREY, Case
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import (
    MODERN,
    V2025_06_18,
    V2025_11_25,
    span,
)
from mcp_sub_server.workloads.session.cases.parts import (
    READ_NOTE,
    answered,
    case,
    round_trip,
)
from mcp_sub_server.workloads.session.server import NOTE, TOOL, text_result, usual_result
from mcp_sub_server.workloads.session.steps import (
    Answer,
    AnswerError,
    Call,
    Fails,
    Invoke,
    Returns,
    Sends,
    Serve,
)


def _returned(
    name: str, description: str, result: Json, rule: str = "rpc.schema", **more: Any
) -> Case:
    steps = Call("a"), *answered("a", result)
    return case(
        f"fidelity/{name}",
        description,
        rule,
        "It returns the result as it was sent",
        *steps,
        **more,
    )


def _structured(value: object) -> Json:
    return text_result("see structuredContent") | {"structuredContent": value}


_STRUCTURED = span(V2025_06_18)
# The first integer that a double cannot hold.
_LARGE = 2**53 + 1
_VALUES: Json = {
    "none": None,
    "no": False,
    "zero": 0,
    "empty": "",
    "list": [],
    "deep": {"list": [None, {}]},
}
_TEXT = {"type": "text", "text": "plain"}
_BLOCKS = [
    _TEXT,
    {"type": "image", "data": "+/8=", "mimeType": "image/png"},
    {"type": "audio", "data": "AAEC", "mimeType": "audio/wav"},
    {"type": "resource_link", "uri": NOTE, "name": "note"},
    {"type": "resource", "resource": {"uri": NOTE, "blob": "AAEC"}},
    _TEXT,
]
_OWN_META = {"_meta": {"com.example/trace_id": {"spanId": [1, "2"]}}}
_PARTS = {
    "contents": [
        {"uri": NOTE, "mimeType": "text/plain", "text": "noted"},
        {"uri": f"{NOTE}/raw", "mimeType": "application/octet-stream", "blob": "AP+A/w=="},
    ]
}
_DEFINITION = {
    "tools": [
        {
            "name": TOOL,
            "inputSchema": {
                "type": "object",
                "properties": {"id": {"$ref": "#/$defs/id"}},
                "$defs": {"id": {"type": ["string", "null"]}},
                "additionalProperties": False,
            },
            "title": "Work",
            "annotations": {"destructiveHint": False},
        }
    ]
}

CASES = (
    _returned(
        "is-error",
        "A result has isError, and a text that explains it.",
        text_result("the disk is full") | {"isError": True},
        "tool.errors",
        smoke=True,
    ),
    _returned(
        "structured-content",
        "Structured content has null, false, 0 and empty values.",
        _structured(_VALUES),
        revisions=_STRUCTURED,
    ),
    _returned(
        "structured-names",
        "The names in structured content are in several styles, and some are the protocol's own.",
        _structured({"snake_case": 1, "camelCase": 2, "_meta": 3, "isError": True, "": 4}),
        revisions=_STRUCTURED,
    ),
    _returned(
        "structured-strings",
        "Strings in structured content look like a date, a number and JSON.",
        _structured({"at": "2026-01-01T01:00:00.000+01:00", "zip": "01234", "json": '{"a": 1}'}),
        revisions=_STRUCTURED,
    ),
    _returned(
        "structured-array",
        "Structured content is an array.",
        _structured([1, "two"]),
        revisions=MODERN,
    ),
    _returned(
        "fractions",
        "Structured content has numbers that need all the digits of a double.",
        _structured({"sum": 0.30000000000000004, "tiny": 1e-300, "ms": 1767225600123}),
        revisions=_STRUCTURED,
    ),
    _returned(
        "every-kind-of-block",
        "A result has each kind of content block, and two that are equal.",
        {"content": _BLOCKS},
        revisions=_STRUCTURED,
    ),
    _returned(
        "annotations",
        "A content block has an audience, and a priority of 0.",
        {"content": [_TEXT | {"annotations": {"audience": ["user"], "priority": 0}}]},
    ),
    _returned(
        "result-meta",
        "A result has a _meta key of the server's own.",
        text_result("plain") | _OWN_META,
    ),
    _returned(
        "block-meta",
        "A content block has a _meta key of the server's own.",
        {"content": [_TEXT | _OWN_META]},
        revisions=_STRUCTURED,
    ),
    case(
        "fidelity/reserved-meta",
        "A result has a _meta key that is reserved for MCP and not yet defined.",
        "c.reserved-meta",
        "It returns the result",
        Call("a"),
        Answer("a", usual_result("a") | {"_meta": {"io.modelcontextprotocol/future": [None, 1]}}),
        Returns("a", rule="c.reserved-meta"),
        kind=GREY,
    ),
    case(
        "fidelity/large-integer",
        "Structured content has an integer that a double cannot hold.",
        "json.limits",
        "It returns the integer exactly",
        Call("a"),
        Answer("a", _structured({"id": _LARGE})),
        Returns("a", _structured({"id": _LARGE}), otherwise="tolerated"),
        kind=GREY,
        revisions=_STRUCTURED,
    ),
    case(
        "fidelity/arguments",
        "A call's arguments have null, false, 0 and empty values.",
        "rpc.schema",
        "It sends each of them",
        Call("a", _VALUES),
        *answered("a"),
    ),
    case(
        "fidelity/request-meta",
        "The user gives a call a _meta key, and asks for progress too.",
        "meta.keys",
        "It sends that key beside its own",
        Call("plain", more_params=_OWN_META),
        *answered("plain"),
        Sends("pass on a _meta key at all", {"params": _OWN_META}, otherwise="inconclusive"),
        Call("a", more_params=_OWN_META, progress=True),
        *answered("a"),
        Sends("keep the user's _meta key", {"params": {"arguments": {"call": "a"}, **_OWN_META}}),
    ),
    case(
        "fidelity/error-code",
        "A call gets an error with a code of the application's own.",
        "rpc.reply",
        "It reports that code",
        Call("a"),
        AnswerError("a", {"code": 4711, "message": "over quota", "data": [1]}),
        Fails("a", 4711, needs_code=True),
    ),
    case(
        "fidelity/text-and-blob",
        "A read returns a text and a blob that is no UTF-8.",
        "res.validate",
        "It returns both",
        *round_trip("a", "resources/read", READ_NOTE, _PARTS),
    ),
    case(
        "fidelity/tool-definition",
        "A tool has a title, a hint that is false, and a schema with $defs.",
        "rpc.schema",
        "It returns the definition as it was sent",
        Serve("tools/list", _DEFINITION),
        Invoke("a", "tools/list"),
        Returns("a", _DEFINITION),
        revisions=span(V2025_11_25),
    ),
)
