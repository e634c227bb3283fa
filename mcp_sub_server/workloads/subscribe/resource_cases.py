"""What lists and reads of resources can hold: texts, URIs, pages, sizes and cache hints."""

from mcp_sub_server.faults.kinds import Instead, Merge, Prepend, Remove, Set
from mcp_sub_server.faults.points import ANSWER, HELLO, LIST
from mcp_sub_server.faults.rewrite import Fault
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expected, Variant
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_06_18, Revision, span
from mcp_sub_server.workloads.common.cases.parts import (
    HOUR_MS,
    NOT_FOUND,
    ODD_CURSOR,
    PY_SDK,
    REFUSED,
    SHOULD_COPE,
    TS_SDK,
    UNUSABLE,
    UNUSABLE_SOLE_ANSWER,
    error,
    next_page,
    only_decoy,
    page,
    pages,
    text,
    text_of_size,
)
from mcp_sub_server.workloads.common.review import FIRST_ANSWER

_ITEM, _ENTRY = "result contents 0", "result resources 0"
_BLOB = "AP8Q/w=="
_ANNOTATIONS = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-02T03:04:05Z"}


def _beside(**item: str) -> Fault:
    """Another item stands ahead of the review's own."""
    return Prepend("result contents", [{"uri": "${part_uri}", **item}])


def _paged(*cursors: str) -> tuple[Trigger, ...]:
    return pages("resources", {cursor: [] for cursor in cursors})


def _not_found(revision: Revision) -> tuple[Trigger, ...]:
    gone = error(revision.resource_not_found_code, "resource not found", data={"uri": "${uri}"})
    return once(ANSWER, Instead(gone), when={"modern": revision.modern})


# fmt: off
CASES = (
    # Reads
    Case("resource/text-in-many-scripts", LEGAL,
         "A text has Arabic, Chinese, emoji, and accents both composed and not.", "json.syntax",
         always(ANSWER,
                text("\nمراجعة 审查 \U0001f469\u200d\U0001f52c \u00e9 e\u0301 \ufb01 \ufeff"
                     " \U0010fffd"))),
    Case("resource/text-with-control-characters", GREY,
         "A text has NUL, escape, quotes and backslashes, all properly escaped.", "json.limits",
         always(ANSWER, text('\n\x00\x1b[0m\x7f\b\f "\\n" \\u0041 \\'))),
    Case("resource/text-with-line-ends", LEGAL,
         "A text has CRLF and a bare CR, and ends in white space.", "rpc.schema",
         always(ANSWER, text("\r\none\rtwo \t\n\n "))),
    Case("resource/several-contents", LEGAL,
         "A read returns an empty text ahead of the review's own.", "rpc.schema",
         always(ANSWER, _beside(text=""))),
    Case("resource/blob-beside-text", LEGAL, "A read returns a blob ahead of the text.",
         "res.validate", always(ANSWER, _beside(mimeType="application/octet-stream", blob=_BLOB))),
    Case("resource/no-mime-type", LEGAL, "Contents have no mimeType.", "rpc.schema",
         always(ANSWER, Remove(f"{_ITEM} mimeType"))),
    Case("resource/mime-type-with-parameters", LEGAL,
         "A mimeType has a suffix and quoted parameters.", "rpc.schema",
         always(ANSWER, Set(f"{_ITEM} mimeType", 'text/x.review+plain; charset="utf-8"; v=2'))),
    Case("resource/not-found", LEGAL,
         "A resource that was reported updated is gone when it is read.", "res.not-found",
         _not_found(LEGACY[-1]) + _not_found(MODERN[-1]), REFUSED),
    Case("resource/fresh-for-an-hour", LEGAL,
         "The first read may be cached for an hour, which the update must override.",
         "c.cache-stale", always(FIRST_ANSWER, Set("result ttlMs", HOUR_MS)),
         Expected(waited="tolerated")),
    Case("resource/text-over-64-kib", GREY, "A message is just over 64 KiB.", "json.limits",
         always(ANSWER, text_of_size(2**16)), report="mark3labs/mcp-go/issues/61"),
    Case("resource/text-of-2-mib", GREY, "A message is 2 MiB.", "json.limits",
         always(ANSWER, text_of_size(2 * 2**20)), report=f"{PY_SDK}/issues/3332", smoke=True),
    Case("resource/text-of-11-mib", GREY, "A message is 11 MiB.", "json.limits",
         always(ANSWER, text_of_size(11 * 2**20)), report=f"{TS_SDK}/issues/2775"),
    Case("resource/no-contents", GREY, "A read returns an empty array.", "res.not-found",
         once(ANSWER, Set("result contents", []))),
    Case("resource/text-and-blob", GREY, "One item has both a text and a blob.", "rpc.schema",
         only_decoy(Set(f"{_ITEM} blob", _BLOB))),
    Case("resource/contents-missing", ILLEGAL, "The result of a read has no contents.",
         "rpc.schema", once(ANSWER, Remove("result contents")), UNUSABLE_SOLE_ANSWER),
    Case("resource/contents-an-object", ILLEGAL, "contents is one item, not an array.",
         "rpc.schema", once(ANSWER, Set("result contents", "${decoy result contents 0}")),
         UNUSABLE),
    Case("resource/text-an-object", ILLEGAL, "A text is an object.", "rpc.schema",
         once(ANSWER, Set(f"{_ITEM} text", {"value": "${decoy_text}"})), UNUSABLE),
    Case("resource/item-without-uri", ILLEGAL, "An item has no uri.", "rpc.schema",
         only_decoy(Remove(f"{_ITEM} uri")), UNUSABLE),
    Case("resource/mime-type-null", ILLEGAL, "A mimeType is null.", "rpc.schema",
         only_decoy(Set(f"{_ITEM} mimeType", None)), UNUSABLE, smoke=True),
    Case("resource/blob-not-base64", ILLEGAL, "A blob is not base64.", "res.validate",
         once(ANSWER, _beside(blob="not base64!")), UNUSABLE),
    Case("resource/ttl-negative", ILLEGAL,
         "ttlMs is negative, which a server must not send and a client should take for 0.",
         "cache.hints", only_decoy(Set("result ttlMs", -1)), SHOULD_COPE),
    Case("resource/cache-hints-missing", ILLEGAL,
         "A read has neither ttlMs nor cacheScope, which a client should take for stale at once.",
         "cache.hints", only_decoy(Remove("result ttlMs"), Remove("result cacheScope")),
         SHOULD_COPE, smoke=True),

    # Lists
    Case("resource/uri-without-authority", LEGAL, "The URI is a URN.", "rpc.schema", always(LIST),
         serves={"uri": "urn:example:review:status"}),
    Case("resource/uri-with-escapes", LEGAL,
         "The URI has escaped spaces, slashes and percent signs.", "rpc.schema", always(LIST),
         serves={"uri": "test://review/a%20b%2Fc%2541%C3%BC"}),
    Case("resource/uri-with-query", LEGAL, "The URI has a port, and a query with a plus in it.",
         "rpc.schema", always(LIST), serves={"uri": "test://review:8/status?b=1+2&a=%3D"}),
    Case("resource/uri-not-normalized", GREY,
         "The URI has capitals in its host and a dot segment, and the server knows only that"
         " spelling.",
         "rpc.schema", always(LIST), serves={"uri": "test://Review/./status"}, smoke=True),
    Case("resource/entry-in-full", LEGAL, "A list entry has a title, a size of 0 and annotations.",
         "rpc.schema",
         always(LIST,
                Merge(_ENTRY,
                      {"title": "Review", "description": "", "size": 0,
                       "annotations": _ANNOTATIONS})),
         revisions=span(V2025_06_18)),
    Case("resource/pages", LEGAL, "The resource is on the third page, and the first two are empty.",
         "c.cursor", _paged("second", "third"),
         Expected(actions=(next_page("third"),), rules=("c.cursor",))),
    Case("resource/cursor-is-opaque", LEGAL, "A cursor has spaces, JSON, escapes and a line break.",
         "c.cursor", _paged(ODD_CURSOR), Expected(rules=("c.cursor",))),
    Case("resource/cursor-is-empty", LEGAL,
         "The second page's next cursor is the empty string, which is a cursor.", "c.cursor",
         _paged("second", ""), Expected(actions=(next_page(""),), rules=("c.cursor",)),
         revisions=MODERN, report="PrefectHQ/fastmcp/issues/5025"),
    Case("resource/cursor-repeats", GREY, "Every page has the same next cursor.", "page.cursor",
         always(LIST, *page("resources", "${entries}", "again")),
         Expected(repeats=("resources/list",)),
         report="modelcontextprotocol/csharp-sdk/issues/1072"),
    Case("resource/listed-twice", GREY, "The resource is in the list twice.", "rpc.schema",
         once(LIST, Prepend("result resources", ["${message result resources 0}"]))),
    Case("resource/cursor-null", ILLEGAL, "The last page has nextCursor: null.", "rpc.schema",
         once(LIST, Set("result nextCursor", None)), UNUSABLE_SOLE_ANSWER),
    Case("resource/entry-without-uri", ILLEGAL,
         "One entry of the list has no uri, and another is null.", "rpc.schema",
         once(LIST, Prepend("result resources", [{"name": "nowhere"}, None])), UNUSABLE),
    Case("resource/entry-without-name", ILLEGAL, "The resource's entry has no name.", "rpc.schema",
         once(LIST, Remove(f"{_ENTRY} name")), UNUSABLE_SOLE_ANSWER),
    Case("resource/list-not-found", GREY,
         "resources/list gets -32601, though resources are declared.", "caps.declare",
         once(LIST, NOT_FOUND), REFUSED, variants=(Variant(*MODERN, kind=ILLEGAL),),
         report="charmbracelet/crush/issues/2227"),
    Case("lifecycle/list-changed-undeclared", LEGAL,
         "The server offers subscriptions, but not listChanged.", "caps.declare",
         always(HELLO, Set("result capabilities resources", {"subscribe": True})),
         revisions=LEGACY),
)
# fmt: on
