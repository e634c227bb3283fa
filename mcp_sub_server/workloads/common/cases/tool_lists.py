"""The list of tools: its pages, its entries, its changes, and the tools' input schemas.

No schema requires an argument, so each tool can be called.
"""

from typing import Any

from mcp_sub_server.faults.kinds import Before, Merge, Remove, Repeat, Set
from mcp_sub_server.faults.points import ANSWER, LIST
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expectation, Expected, Variant
from mcp_sub_server.protocol.changes import ToolsListChanged
from mcp_sub_server.protocol.jsonrpc import Json, notification
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_06_18, V2025_11_25, span
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.common.cases.parts import (
    ENDS,
    HOUR_MS,
    NOT_FOUND,
    ODD_CURSOR,
    REFUSED,
    SOLE_ANSWER,
    UNUSABLE,
    UNUSABLE_SOLE_ANSWER,
    listed_after,
    listed_with,
    next_page,
    object_schema,
    other_tool,
    page,
    pages,
)

DRAFT_07 = "http://json-schema.org/draft-07/schema#"
STRING, INTEGER = {"type": "string"}, {"type": "integer"}
_CHANGED = notification(ToolsListChanged.method)
_HINTS = {
    "readOnlyHint": True,
    "destructiveHint": False,
    "idempotentHint": True,
    "openWorldHint": False,
}
_ICON = {"src": "data:image/gif;base64,R0lGODlhAQABAAAAACw=", "mimeType": "image/gif"}
_NODE = object_schema(children={"type": "array", "items": {"$ref": "#/$defs/Node"}})
# What precedes a response on its own stream should concern that request.
_UNRELATED = Variant(STREAMABLE, kind=GREY)


def _paged(sizes: dict[str, int], *more: Fault) -> tuple[Trigger, ...]:
    """Each cursor comes with a page of so many other tools."""
    others = {
        cursor: [other_tool(f"other_{at}_{n}") for n in range(size)]
        for at, (cursor, size) in enumerate(sizes.items())
    }
    return pages("tools", others, *more)


def _schema(schema: Json) -> tuple[Trigger, ...]:
    return always(LIST, listed_with(inputSchema=schema))


def _taking(root: Json | None = None, /, **properties: Any) -> tuple[Trigger, ...]:
    return _schema(object_schema(**properties) | (root or {}))


def _nested(depth: int) -> Json:
    return object_schema(inner=_nested(depth - 1)) if depth else STRING


# fmt: off
CASES = (
    # Pages
    Case("tools/pages", LEGAL, "The tool is on the third page, and the first two are empty.",
         "c.pages", _paged({"second": 0, "third": 0}),
         Expected(actions=(next_page("third"),), rules=("c.cursor",)), smoke=True),
    Case("tools/short-page", LEGAL,
         "The second page is shorter than the first, and is not the last.", "c.page-size",
         _paged({"second": 3, "third": 1}),
         Expected(actions=(next_page("third"),), rules=("c.cursor",))),
    Case("tools/cursor-is-opaque", LEGAL, "A cursor has spaces, JSON, escapes and a line break.",
         "c.cursor", _paged({ODD_CURSOR: 1}),
         Expected(actions=(next_page(ODD_CURSOR),), rules=("c.cursor",))),
    Case("tools/cursor-is-empty", LEGAL,
         "The second page's next cursor is the empty string, which is a cursor.", "c.cursor",
         _paged({"second": 1, "": 1}), Expected(actions=(next_page(""),), rules=("c.cursor",)),
         revisions=MODERN),
    Case("tools/pages-fresh-for-an-hour", LEGAL,
         "Each page may be cached for an hour, but only under its own cursor.", "c.cache-key",
         _paged({"second": 1}, Merge("result", {"ttlMs": HOUR_MS})),
         Expected(actions=(next_page("second"),), rules=("c.cursor",))),
    Case("tools/cursor-goes-stale", LEGAL,
         "The second page is refused with -32602, and a fresh listing works.", "c.cache-pages",
         once(LIST, *page("tools", [other_tool("other")], "stale"), when={"cursor": None})
         + once(LIST),
         ENDS),
    Case("tools/cursor-repeats", GREY, "Every page has the same next cursor.", "page.cursor",
         always(LIST, *page("tools", "${entries}", "again")), Expected(repeats=("tools/list",)),
         report="modelcontextprotocol/csharp-sdk/issues/1072"),
    Case("tools/cursor-null", ILLEGAL, "The last page has nextCursor: null.", "rpc.schema",
         once(LIST, Set("result nextCursor", None)), UNUSABLE_SOLE_ANSWER),

    # Entries
    Case("tools/many-tools", GREY, "The tool is the last of 300 on one page.", "json.limits",
         always(LIST, listed_after(*(other_tool(f"other_{n}") for n in range(299))))),
    Case("tools/names-differ-in-case", LEGAL,
         "Two other tools have the same name in other letter cases.", "c.tool-names",
         always(LIST,
                Set("result tools",
                    [other_tool("${tool_name upper}"), "${message result tools 0}",
                     other_tool("${tool_name title}")])),
         Expected(gave_up="tolerated")),
    Case("tools/name-with-dots", LEGAL, "Another tool has dots and a hyphen in its name.",
         "tool.name", always(LIST, listed_after(other_tool("admin.tools.list-all")))),
    Case("tools/name-of-128-characters", LEGAL,
         "Another tool has a name of the greatest length that is recommended.", "tool.name",
         always(LIST, listed_after(other_tool("n" * 128)))),
    Case("tools/name-with-spaces", GREY,
         "Another tool has spaces, a slash and an accent in its name.", "tool.name",
         always(LIST, listed_after(other_tool("read / résumé")))),
    Case("tools/listed-twice", GREY, "The tool is in the list twice.", "tool.name",
         always(LIST, listed_after("${message result tools 0}"))),
    Case("tools/no-description", LEGAL, "The tool has no description.", "rpc.schema",
         always(LIST, Remove("result tools 0 description"))),
    Case("tools/long-description", LEGAL, "The description is 8 KiB long, in several scripts.",
         "rpc.schema", always(LIST, listed_with(description="${Read, 読む, читать.\n*300}"))),
    Case("tools/entry-in-full", LEGAL, "The tool has a title, _meta and every hint.", "rpc.schema",
         always(LIST,
                listed_with(title="Review status", annotations={"title": "", **_HINTS},
                            _meta={"a/b": 1})),
         revisions=span(V2025_06_18)),
    Case("tools/entry-with-icons", LEGAL,
         "The tool has an icon, as a data URI with a list of sizes.", "rpc.schema",
         always(LIST, listed_with(icons=[_ICON | {"sizes": ["1x1", "any"], "theme": "dark"}])),
         revisions=span(V2025_11_25)),
    Case("tools/entry-with-unknown-member", LEGAL,
         "The tool's entry has a member that no revision defines.", "rpc.schema",
         always(LIST, listed_with(somethingNew={"since": 2030}))),
    Case("tools/task-support-optional", LEGAL,
         "The tool says that it can run as a task, on a server that declares no tasks.",
         "rpc.schema", always(LIST, listed_with(execution={"taskSupport": "optional"})),
         Expected(actions=(Expectation("ask for a task", "fail", "c.caps", forbidden=True,
                                       message={"params": {"task": {}}}),)),
         revisions=(V2025_11_25,)),
    Case("tools/description-null", ILLEGAL, "The description is null.", "rpc.schema",
         once(LIST, listed_with(description=None)), UNUSABLE_SOLE_ANSWER),
    Case("tools/entry-without-name", ILLEGAL,
         "One entry of the list has no name, and another is null.", "rpc.schema",
         once(LIST, listed_after({"inputSchema": {"type": "object"}}, None)), UNUSABLE, smoke=True),
    Case("tools/entry-without-schema", ILLEGAL, "Another tool has no inputSchema.", "rpc.schema",
         once(LIST, listed_after({"name": "other"})), UNUSABLE),
    Case("tools/list-null", ILLEGAL, "The list is null, as a nil slice comes out in Go.",
         "rpc.schema", once(LIST, Set("result tools", None)), UNUSABLE),
    Case("tools/list-not-found", GREY, "tools/list gets -32601, though tools are declared.",
         "caps.declare", once(LIST, NOT_FOUND), REFUSED,
         variants=(Variant(*MODERN, kind=ILLEGAL),)),

    # Changes
    Case("tools/change-before-response", LEGAL,
         "A list change stands just ahead of the result that the client waits for.", "list.changed",
         once(ANSWER, Before(_CHANGED)), Expected(repeats=("tools/list",)), revisions=LEGACY,
         variants=(_UNRELATED,), serves={"offers": {"tools": True}},
         report="microsoft/agent-framework/issues/4896"),
    Case("tools/change-during-first-list", LEGAL,
         "A list change comes while the first listing is under way.", "list.changed",
         once(LIST, Before(_CHANGED)), Expected(repeats=("tools/list",)), revisions=LEGACY,
         variants=(_UNRELATED,), serves={"offers": {"tools": True}}),
    Case("tools/flood-of-changes", GREY, "Two hundred list changes come in one write.",
         "list.changed", once(ANSWER, Before(Repeat(200, _CHANGED))),
         Expected(repeats=("tools/list",)), revisions=LEGACY, serves={"offers": {"tools": True}}),

    # Input schemas
    Case("tools/schema-without-properties", LEGAL,
         "The schema says only that the arguments are an object.", "rpc.schema",
         _schema({"type": "object"})),
    Case("tools/schema-of-no-arguments", LEGAL,
         "The schema has additionalProperties: false, as is recommended for no arguments.",
         "rpc.schema", _schema({"type": "object", "additionalProperties": False})),
    Case("tools/schema-of-a-map", LEGAL,
         "A property is a map, whose additionalProperties is a schema.", "rpc.schema",
         _taking(labels={"type": "object", "additionalProperties": STRING})),
    Case("tools/schema-with-defs", LEGAL, "A property is a $ref into $defs.", "rpc.schema",
         _taking({"$defs": {"Filter": object_schema(author=STRING)}},
                 filter={"$ref": "#/$defs/Filter"})),
    Case("tools/schema-is-recursive", LEGAL, "A definition refers to itself.", "rpc.schema",
         _taking({"$defs": {"Node": _NODE}}, tree={"$ref": "#/$defs/Node"})),
    Case("tools/schema-with-one-of", LEGAL,
         "A property is one of a string and an integer, and has no type of its own.", "rpc.schema",
         _taking(review={"oneOf": [STRING, INTEGER]})),
    Case("tools/schema-of-optional-argument", LEGAL,
         "A property is anyOf a string and null, with the default null, as Pydantic writes an"
         " optional argument.",
         "rpc.schema",
         _taking(review={"anyOf": [STRING, {"type": "null"}], "default": None, "title": "Review"}),
         Expected(withheld="fragile"), report="openai/codex/issues/2058", smoke=True),
    Case("tools/schema-with-any-of-at-root", LEGAL, "anyOf stands at the root, beside the type.",
         "rpc.schema", _taking({"anyOf": [{"required": ["id"]}, {"maxProperties": 0}]}, id=STRING)),
    Case("tools/schema-with-type-array", LEGAL, "A property's type is an array, with null in it.",
         "rpc.schema", _taking(since={"type": ["string", "null"], "default": None})),
    Case("tools/schema-with-boolean-property", LEGAL,
         "A property's schema is true, which only the modern era allows there.", "rpc.schema",
         _taking(anything=True), variants=(Variant(*LEGACY, kind=ILLEGAL, sole_answer=True),)),
    Case("tools/schema-with-boolean-items", LEGAL, "An array's items are the schema true.",
         "rpc.schema", _taking(values={"type": "array", "items": True})),
    Case("tools/schema-with-empty-property", LEGAL,
         "A property's schema is empty, and so allows anything.", "rpc.schema", _taking(value={})),
    Case("tools/schema-of-array-without-items", LEGAL, "An array does not say what its items are.",
         "rpc.schema", _taking(values={"type": "array"})),
    Case("tools/schema-with-mixed-enum", LEGAL, "An enum has integers, an empty string and null.",
         "rpc.schema", _taking(level={"enum": [1, 2, "", None]})),
    Case("tools/schema-with-exclusive-bounds", LEGAL,
         "exclusiveMinimum is a number, and another property has a const.", "rpc.schema",
         _taking(limit={"type": "number", "exclusiveMinimum": 0}, kind={"const": "review"})),
    Case("tools/schema-with-unknown-format", LEGAL,
         "An integer has the format uint32, as Rust servers write it.", "rpc.schema",
         _taking(limit={"type": "integer", "format": "uint32", "minimum": 0})),
    Case("tools/schema-with-unicode-pattern", GREY,
         "A pattern has a Unicode property and a lookahead, which JSON Schema allows but advises"
         " against.",
         "rpc.schema", _taking(author={"type": "string", "pattern": "^(?!-)\\p{L}+$"})),
    Case("tools/schema-with-odd-property-names", LEGAL,
         "Properties are named type, properties, $ref and filter[a.b].", "rpc.schema",
         _taking(**dict.fromkeys(("type", "properties", "$ref", "filter[a.b]"), STRING)),
         smoke=True),
    Case("tools/schema-with-unknown-keywords", LEGAL,
         "The schema has keywords that JSON Schema does not define.", "rpc.schema",
         _taking({"x-order": ["note"]}, note={"type": "string", "x-widget": "textarea"})),
    Case("tools/schema-declares-2020-12", LEGAL,
         "The schema declares 2020-12, and uses prefixItems.", "c.dialect",
         _taking({"$schema": "https://json-schema.org/draft/2020-12/schema"},
                 range={"type": "array", "prefixItems": [INTEGER, INTEGER]})),
    Case("tools/schema-declares-draft-07", LEGAL,
         "The schema declares draft-07, where items may be an array. A client may refuse that"
         " dialect.",
         "c.dialect",
         _taking({"$schema": DRAFT_07}, range={"type": "array", "items": [INTEGER, INTEGER]}),
         ENDS),
    Case("tools/schema-is-deep", GREY, "Objects are nested 40 levels deep.", "json.limits",
         _taking(inner=_nested(40))),
    Case("tools/schema-with-dangling-ref", GREY, "A $ref names a definition that is not there.",
         "tool.schema", _taking(filter={"$ref": "#/$defs/Missing"})),
    Case("tools/schema-with-required-flag", ILLEGAL,
         "A property has required: true, as in draft-03.", "tool.schema",
         _taking(note={"type": "string", "required": True}), SOLE_ANSWER),
    Case("tools/schema-is-empty", ILLEGAL, "The schema is {}, with no type.", "rpc.schema",
         _schema({}), UNUSABLE_SOLE_ANSWER),
)
# fmt: on
