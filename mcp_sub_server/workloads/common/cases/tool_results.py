"""What a tool's result can hold: each kind of block, errors, texts, and structured content."""

import base64
from typing import Any

from mcp_sub_server.faults.kinds import Instead, Merge, Prepend, Remove, Set
from mcp_sub_server.faults.points import ANSWER, LIST
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import MODERN, V2025_03_26, V2025_06_18, V2025_11_25, span
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.common.cases.parts import (
    ENDS,
    PY_SDK,
    REFUSED,
    UNUSABLE,
    error,
    listed_with,
    object_schema,
    only_decoy,
    text,
    text_of_size,
)
from mcp_sub_server.workloads.common.cases.tool_lists import DRAFT_07, INTEGER, STRING
from mcp_sub_server.workloads.common.review import FINAL_ANSWER, FIRST_ANSWER

# One transparent pixel, and a WAV file with no samples.
_PNG = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII="
)
_WAV = "UklGRiQAAABXQVZFZm10IBAAAAABAAEAQB8AAEAfAAABAAgAZGF0YQAAAAA="
_SVG = base64.b64encode(b'<svg xmlns="http://www.w3.org/2000/svg"/>').decode()

# The text block that the tool gave, and its text.
_OWN, _OWN_TEXT = "${message result content 0}", "${message result content 0 text}"
_IMAGE = {"type": "image", "mimeType": "image/png", "data": _PNG}
# A decoder ignores what follows the end of a PNG.
_LARGE_IMAGE = _IMAGE | {"data": _PNG.replace("=", "A") + "${A*800000}"}
_AUDIO = {"type": "audio", "mimeType": "audio/wav", "data": _WAV}
_SECOND_TEXT = {"type": "text", "text": "note: ${token second_text}"}
_EMBEDDED_TEXT = {"uri": "${part_uri}", "text": "note: ${token embedded_resource}"}
_EMBEDDED_BLOB = {"uri": "${part_uri}", "mimeType": "application/zip", "blob": "AP8Q/w=="}
_LINK = {
    "type": "resource_link",
    "uri": "test://elsewhere/${token resource_link}",
    "name": "Not in any list",
}
_ANNOTATIONS = {
    "audience": ["user", "assistant"],
    "priority": 1,
    "lastModified": "2026-01-02T03:04:05Z",
}
_NOTE = "note: ${token structured_content}"
_STATUS = object_schema(status=STRING) | {"required": ["status"]}
_PAIR = {"type": "array", "prefixItems": [INTEGER, INTEGER], "items": False}

# A program may tell of a tool's error by its exit code.
_MAY_EXIT_WITH_ERROR = Variant("call", ends=True)
_ONE_CALL = Variant("call", actions=())


def _blocks(*blocks: Json | str) -> tuple[Trigger, ...]:
    return always(ANSWER, Set("result content", list(blocks)))


def _embedded(resource: Json) -> Json:
    return {"type": "resource", "resource": resource}


def _calls_again(rule: str) -> Expectation:
    return Expectation("call again", "tolerated", rule, message={"method": "tools/call"})


def _structured(value: Any) -> Fault:
    return Set("result structuredContent", value)


def _declaring(schema: Json, plain: Any = None, *, setup: bool = True) -> tuple[Trigger, ...]:
    """The tool is listed with this output schema, so its plain results must meet it too."""
    listed = always(LIST, listed_with(outputSchema=schema), setup=setup)
    content = _structured(plain or {"status": _OWN_TEXT})
    return listed + always((FIRST_ANSWER, FINAL_ANSWER), content, setup=True)


def _described(schema: Json, **members: Any) -> tuple[Trigger, ...]:
    """Every result has these members beside `status`, and the schema describes them."""
    declared = _declaring(schema, {"status": _OWN_TEXT, **members}, setup=False)
    return declared + always(ANSWER, _structured({"status": _NOTE, **members}))


def _status_with(**properties: Any) -> Json:
    return _STATUS | {"properties": {"status": STRING, **properties}}


# fmt: off
CASES = (
    # Blocks
    Case("tools/two-texts", LEGAL, "A result has two text blocks.", "rpc.schema",
         _blocks(_OWN, _SECOND_TEXT)),
    Case("tools/empty-text-first", LEGAL, "An empty text block stands ahead of the text.",
         "rpc.schema", _blocks({"type": "text", "text": ""}, _OWN)),
    Case("tools/empty-content", LEGAL, "A result has no blocks at all.", "rpc.schema", _blocks()),
    Case("tools/image-before-text", LEGAL, "An image stands ahead of the text.", "rpc.schema",
         _blocks(_IMAGE, _OWN)),
    Case("tools/image-alone", LEGAL, "A result is an image and nothing else.", "rpc.schema",
         _blocks(_IMAGE)),
    Case("tools/image-is-svg", LEGAL, "An image is of a type that few models take.", "rpc.schema",
         _blocks(_OWN, {"type": "image", "mimeType": "image/svg+xml", "data": _SVG})),
    Case("tools/image-of-800-kib", GREY, "An image is about 800 kB of base64.", "json.limits",
         _blocks(_OWN, _LARGE_IMAGE)),
    Case("tools/audio-beside-text", LEGAL, "Audio follows the text.", "rpc.schema",
         _blocks(_OWN, _AUDIO), revisions=span(V2025_03_26)),
    Case("tools/embedded-text", LEGAL,
         "An embedded text resource, with no mimeType, follows the text.", "rpc.schema",
         _blocks(_OWN, _embedded(_EMBEDDED_TEXT))),
    Case("tools/embedded-blob", LEGAL, "An embedded binary resource follows the text.",
         "rpc.schema", _blocks(_OWN, _embedded(_EMBEDDED_BLOB))),
    Case("tools/resource-link", LEGAL, "A link to a resource that cannot be read follows the text.",
         "rpc.schema", _blocks(_OWN, _LINK), revisions=span(V2025_06_18)),
    Case("tools/texts-around-other-blocks", LEGAL,
         "Two texts have every other kind of block between them.", "rpc.schema",
         _blocks(_OWN, _IMAGE, _AUDIO, _embedded(_EMBEDDED_TEXT), _LINK, _SECOND_TEXT),
         revisions=span(V2025_06_18)),
    Case("tools/block-with-annotations", LEGAL,
         "The text has an audience, a priority that is a whole number, and a date.", "rpc.schema",
         always(ANSWER, Set("result content 0 annotations", _ANNOTATIONS)),
         revisions=span(V2025_06_18)),
    Case("tools/block-with-unknown-member", LEGAL,
         "The text block has _meta, and a member that no revision defines.", "rpc.schema",
         always(ANSWER,
                Merge("result content 0",
                      {"_meta": {"com.example/note": 1}, "somethingNew": True}))),
    Case("tools/is-error", LEGAL, "The result has isError: true, and a text that says why.",
         "tool.errors", always(ANSWER, Set("result isError", True)),
         variants=(_MAY_EXIT_WITH_ERROR,)),
    Case("tools/is-error-false", LEGAL, "The result spells out isError: false.", "rpc.schema",
         always(ANSWER, Set("result isError", False))),
    # Spaced so that parsing it and writing it again would change it.
    Case("tools/text-is-json", LEGAL, "The text is JSON, and must stay the text that it is.",
         "rpc.schema",
         _blocks({"type": "text",
                  "text": '{ "status" : ${quoted message result content 0 text}, "n": 1.0 }'})),
    Case("tools/text-with-line-ends", LEGAL,
         "The text has CRLF and a bare CR, and ends in white space.", "rpc.schema",
         always(ANSWER, text("\r\none\rtwo \t\n\n "))),
    Case("tools/text-in-many-scripts", LEGAL,
         "The text has Arabic, Chinese, emoji, and accents both composed and not.", "json.syntax",
         always(ANSWER, text("\nمراجعة 审查 \U0001f469\u200d\U0001f52c \u00e9 e\u0301 \ufb01"))),
    Case("tools/text-with-control-characters", GREY,
         "The text has NUL, escape, quotes and backslashes, all properly escaped.", "json.limits",
         always(ANSWER, text('\n\x00\x1b[0m\x7f\b\f "\\n" \\u0041 \\'))),
    Case("tools/text-over-64-kib", GREY, "A result is just over 64 KiB.", "json.limits",
         always(ANSWER, text_of_size(2**16)), report="mark3labs/mcp-go/issues/61"),
    Case("tools/text-of-2-mib", GREY, "A result is 2 MiB.", "json.limits",
         always(ANSWER, text_of_size(2 * 2**20)), report=f"{PY_SDK}/issues/3332", smoke=True),
    Case("tools/unknown-tool", LEGAL,
         "One call is refused with -32602, as if the tool were unknown.", "tool.errors",
         once(ANSWER, Instead(error(errors.INVALID_PARAMS, "unknown tool"))),
         Expected(ends=True, fails="for good", actions=(_calls_again("tool.errors"),)),
         variants=(_ONE_CALL,)),
    Case("tools/error-32000", GREY,
         "One call gets -32000, which some SDKs use themselves for a closed connection.",
         "c.error-codes", once(ANSWER, Instead(error(-32000, "the backend is busy"))),
         Expected(ends=True, fails="for good", actions=(_calls_again("c.error-codes"),)),
         variants=(_ONE_CALL,)),
    Case("tools/unknown-block-type", ILLEGAL, "A block has a type that no revision defines.",
         "rpc.schema",
         only_decoy(Prepend("result content",
                            [{"type": "video", "data": "", "mimeType": "video/mp4"}])),
         Expected(fails="for good", acted="pass")),
    Case("tools/content-missing", ILLEGAL, "The result has no content.", "rpc.schema",
         once(ANSWER, Remove("result content")), UNUSABLE),
    Case("tools/content-a-string", ILLEGAL, "content is a string, not an array.", "rpc.schema",
         once(ANSWER, Set("result content", "${decoy_text}")), UNUSABLE),
    Case("tools/text-an-object", ILLEGAL, "A text is an object.", "rpc.schema",
         once(ANSWER, Set("result content 0 text", {"value": "${decoy_text}"})), UNUSABLE),
    Case("tools/block-without-type", ILLEGAL, "The text block has no type.", "rpc.schema",
         only_decoy(Remove("result content 0 type")), UNUSABLE),
    Case("tools/image-is-a-data-uri", ILLEGAL, "An image's data is a data URI, not base64.",
         "rpc.schema",
         only_decoy(Prepend("result content",
                            [_IMAGE | {"data": f"data:image/png;base64,{_PNG}"}])),
         Expected(fails="for good", acted="pass")),
    Case("tools/is-error-a-string", ILLEGAL, 'isError is the string "false".', "rpc.schema",
         only_decoy(Set("result isError", "false")), UNUSABLE),

    # Structured content, and output schemas
    Case("tools/structured-beside-text", LEGAL,
         "Structured content stands beside the text, and the tool has no output schema.",
         "rpc.schema", always(ANSWER, _structured({"status": _NOTE})), revisions=span(V2025_06_18)),
    Case("tools/structured-alone", GREY,
         "Structured content stands beside an empty content, without the text that should repeat"
         " it.",
         "tool.output", always(ANSWER, Set("result content", []), _structured({"status": _NOTE}))),
    Case("tools/output-schema", LEGAL, "The tool has an output schema, and its results meet it.",
         "tool.output", _described(_STATUS)),
    Case("tools/output-with-more-members", LEGAL,
         "Structured content has a member that its open schema does not name.", "tool.output",
         _described(_STATUS, somethingNew=[2030])),
    Case("tools/output-schema-with-defs", LEGAL,
         "The output schema has a $ref into $defs, and a type array.", "tool.output",
         _described(_status_with(by={"$ref": "#/$defs/Name"})
                    | {"$defs": {"Name": {"type": ["string", "null"]}}},
                    by=None)),
    Case("tools/output-integer-as-float", LEGAL,
         "A number that the schema calls an integer is written 1.0, which is one.", "c.dialect",
         _described(_status_with(count=INTEGER), count=1.0)),
    Case("tools/output-schema-is-2020-12", LEGAL,
         "With no $schema, the output is valid by 2020-12 but not by draft-07.", "c.dialect",
         _described(_status_with(range=_PAIR), range=[1, 2]), smoke=True),
    Case("tools/output-schema-is-draft-07", LEGAL,
         "The output schema declares draft-07, and is not valid as 2020-12. A client may refuse"
         " that dialect.",
         "c.dialect",
         _described(_status_with(range={"type": "array", "items": [INTEGER, INTEGER]})
                    | {"$schema": DRAFT_07},
                    range=[1, 2]),
         ENDS),
    Case("tools/output-schema-of-unknown-dialect", LEGAL,
         "The output schema declares a dialect that nobody knows.", "c.dialect",
         _described(_STATUS | {"$schema": "urn:example:dialect"}), REFUSED),
    Case("tools/output-breaks-a-format", GREY,
         "A string is not the date-time that its format names, which 2020-12 takes for a remark.",
         "c.dialect",
         _described(_status_with(at={"type": "string", "format": "date-time"}),
                    at="2026-01-02 03:04")),
    # The address is this run's own, so a fetch shows in its trace.
    Case("tools/output-schema-with-network-ref", LEGAL,
         "The output schema has a $ref to an HTTP address.", "c.ref-network",
         _declaring(object_schema(status={"$ref": "http://${host}${parent_path}/schema"}),
                    setup=False)
         + always(ANSWER, _structured({"status": _OWN_TEXT}), setup=True),
         Expected(ends=True, fails="for good",
                  actions=(Expectation("fetch the $ref", "fail", "c.ref-network", forbidden=True,
                                       path_ending="/schema"),)),
         transports=(STREAMABLE,)),
    Case("tools/error-without-structured", GREY,
         "A result with isError has no structured content, though the tool has an output schema.",
         "tool.errors", _declaring(_STATUS) + always(ANSWER, Set("result isError", True)),
         revisions=span(V2025_06_18), variants=(_MAY_EXIT_WITH_ERROR,)),
    Case("tools/structured-an-array", LEGAL, "Structured content is an array, as its schema says.",
         "tool.output",
         _declaring({"type": "array", "items": STRING}, [_OWN_TEXT])
         + always(ANSWER, _structured([_NOTE])),
         revisions=MODERN),
    Case("tools/structured-is-false", LEGAL, "Structured content is false, as its schema allows.",
         "tool.output",
         _declaring({"type": ["boolean", "object"]}) + always(ANSWER, _structured(False)),
         revisions=MODERN),
    # The structured content has the decoy too, since a host may show it in place of the text.
    Case("tools/structured-breaks-schema", ILLEGAL,
         "Structured content does not meet the output schema.", "tool.output",
         _declaring(_STATUS) + only_decoy(_structured({"status": 2, "note": "${decoy_text}"})),
         UNUSABLE, smoke=True),
    Case("tools/structured-missing", ILLEGAL,
         "The tool has an output schema, and a result has no structured content.", "tool.output",
         _declaring(_STATUS) + once(ANSWER, Instead("${decoy}")), UNUSABLE),
    Case("tools/structured-null", ILLEGAL,
         "Structured content is null, where it must be an object.", "rpc.schema",
         only_decoy(_structured(None)), UNUSABLE, revisions=span(V2025_06_18, V2025_11_25)),
)
# fmt: on
