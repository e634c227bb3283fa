"""What lists and reads can hold: texts, URIs, pages, sizes and cache hints."""

from typing import Any

from mcp_sub_server.faults.actions import Action
from mcp_sub_server.faults.case import (
    SUBSCRIBE,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases import common
from mcp_sub_server.faults.cases.common import (
    PY_SDK,
    SHOULD_COPE,
    TS_SDK,
    changed,
    next_page,
    unchanged,
)
from mcp_sub_server.faults.context import REMOVE, FaultContext, put
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands
from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import MODERN, V2025_06_18, span

LIST, ANSWER = InjectionPoint.LIST, InjectionPoint.ANSWER
_ITEM, _ENTRY = "result contents 0", "result resources 0"
_PIXEL = {"mimeType": "application/octet-stream", "blob": "AP8Q/w=="}
_ODD_CURSOR = ' {"page": 2}/+= ü%41\n'
group = Group("resource", workloads=(SUBSCRIBE,))


def beside(item: Json) -> Fault:
    """Another item stands ahead of the review's own."""

    def fault(ctx: FaultContext) -> list[Action]:
        own = ctx.message["result"]["contents"]
        return ctx.changed("result contents", [{"uri": ctx.texts.part_uri, **item}, *own])

    return fault


def only_decoy(path: str, value: Any) -> Fault:
    return lambda ctx: ctx.instead(put(ctx.decoy, path, value))


def _page(ctx: FaultContext, *, listed: bool, cursor: str | None) -> list[Action]:
    page: Json = {"resources": [{"uri": ctx.texts.uri, "name": "Review Status"}] if listed else []}
    if cursor is not None:
        page["nextCursor"] = cursor
    if ctx.revision.modern:
        page |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
    return ctx.instead(jsonrpc.result(ctx.message["id"], page))


def paged(*cursors: str) -> Fault:
    """The review is on the last page. A cursor that comes back altered is refused."""

    def fault(ctx: FaultContext) -> list[Action]:
        given = ctx.params.get("cursor")
        if given is not None and given not in cursors:
            return list(ctx.steps)
        following = cursors[0 if given is None else cursors.index(given) + 1 :]
        return _page(ctx, listed=not following, cursor=following[0] if following else None)

    return fault


def listing(*entries: Any) -> Fault:
    return lambda ctx: ctx.changed(
        "result resources", [*entries, *ctx.message["result"]["resources"]]
    )


def _described(ctx: FaultContext) -> list[Action]:
    annotations = {"audience": ["user"], "priority": 0.5, "lastModified": "2026-01-02T03:04:05Z"}
    more = {"title": "Review", "description": "", "size": 0, "annotations": annotations}
    return ctx.changed(_ENTRY, ctx.message["result"]["resources"][0] | more)


def _not_found(ctx: FaultContext) -> list[Action]:
    code = ctx.revision.resource_not_found_code
    return ctx.instead(ctx.error(code, "resource not found", data={"uri": ctx.texts.uri}))


def _of_size(size: int) -> Json:
    return {"text": lambda: "\n" + "0123456789abcdef" * (size // 16)}


# fmt: off
group.legal("text-in-many-scripts", "A text has Arabic, Chinese, emoji, and accents both composed and not.", "json.syntax",
    always(ANSWER, unchanged), text=lambda: "\nمراجعة 审查 \U0001f469\u200d\U0001f52c \u00e9 e\u0301 \ufb01 \ufeff \U0010fffd")
group.grey("text-with-control-characters", "A text has NUL, escape, quotes and backslashes, all properly escaped.", "json.limits",
    always(ANSWER, unchanged), text=lambda: '\n\x00\x1b[0m\x7f\b\f "\\n" \\u0041 \\')
group.legal("text-with-line-ends", "A text has CRLF and a bare CR, and ends in white space.", "rpc.schema",
    always(ANSWER, unchanged), text=lambda: "\r\none\rtwo \t\n\n ")
group.legal("several-contents", "A read returns an empty text ahead of the review's own.", "rpc.schema",
    always(ANSWER, beside({"text": ""})))
group.legal("blob-beside-text", "A read returns a blob ahead of the text.", "res.validate",
    always(ANSWER, beside(_PIXEL)))
group.legal("no-mime-type", "Contents have no mimeType.", "rpc.schema",
    always(ANSWER, changed(f"{_ITEM} mimeType", REMOVE)))
group.legal("mime-type-with-parameters", "A mimeType has a suffix and quoted parameters.", "rpc.schema",
    always(ANSWER, changed(f"{_ITEM} mimeType", 'text/x.review+plain; charset="utf-8"; v=2')))
group.legal("not-found", "A resource that was reported updated is gone when it is read.", "res.not-found",
    On(ANSWER, _not_found), ends=True)
group.legal("fresh-for-an-hour", "The first read may be cached for an hour, which the update must override.", "c.cache-stale",
    always(InjectionPoint.FIRST_ANSWER, changed("result ttlMs", 3_600_000)), revisions=MODERN, grades={"waited": "tolerated"})
group.grey("text-over-64-kib", "A message is just over 64 KiB.", "json.limits",
    always(ANSWER, unchanged), **_of_size(2**16), report="mark3labs/mcp-go/issues/61")
group.grey("text-of-2-mib", "A message is 2 MiB.", "json.limits",
    always(ANSWER, unchanged), **_of_size(2 * 2**20), report=f"{PY_SDK}/issues/3332")
group.grey("text-of-11-mib", "A message is 11 MiB.", "json.limits",
    always(ANSWER, unchanged), **_of_size(11 * 2**20), report=f"{TS_SDK}/issues/2775")
group.grey("no-contents", "A read returns an empty array.", "res.not-found",
    On(ANSWER, changed("result contents", [])))
group.grey("text-and-blob", "One item has both a text and a blob.", "rpc.schema",
    On(ANSWER, only_decoy(f"{_ITEM} blob", _PIXEL["blob"])))
group.illegal("contents-missing", "The result of a read has no contents.", "rpc.schema",
    On(ANSWER, changed("result contents", REMOVE)), sole_answer=True)
group.illegal("contents-an-object", "contents is one item, not an array.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.changed("result contents", ctx.decoy["result"]["contents"][0])))
group.illegal("text-an-object", "A text is an object.", "rpc.schema",
    On(ANSWER, lambda ctx: ctx.changed(f"{_ITEM} text", {"value": ctx.texts.decoy_text})))
group.illegal("item-without-uri", "An item has no uri.", "rpc.schema",
    On(ANSWER, only_decoy(f"{_ITEM} uri", REMOVE)))
group.illegal("mime-type-null", "A mimeType is null.", "rpc.schema",
    On(ANSWER, only_decoy(f"{_ITEM} mimeType", None)))
group.illegal("blob-not-base64", "A blob is not base64.", "res.validate",
    On(ANSWER, beside({"blob": "not base64!"})))
group.illegal("ttl-negative", "ttlMs is negative, which a server must not send and a client should take for 0.", "cache.hints",
    On(ANSWER, only_decoy("result ttlMs", -1)), grades=SHOULD_COPE)
group.illegal("cache-hints-missing", "A read has neither ttlMs nor cacheScope, which a client should take for stale at once.", "cache.hints",
    On(ANSWER, lambda ctx: ctx.instead(put(put(ctx.decoy, "result ttlMs", REMOVE), "result cacheScope", REMOVE))), grades=SHOULD_COPE)
group.legal("uri-without-authority", "The URI is a URN.", "rpc.schema",
    always(LIST, unchanged), uri="urn:example:review:status")
group.legal("uri-with-escapes", "The URI has escaped spaces, slashes and percent signs.", "rpc.schema",
    always(LIST, unchanged), uri="test://review/a%20b%2Fc%2541%C3%BC")
group.legal("uri-with-query", "The URI has a port, and a query with a plus in it.", "rpc.schema",
    always(LIST, unchanged), uri="test://review:8/status?b=1+2&a=%3D")
group.grey("uri-not-normalized", "The URI has capitals in its host and a dot segment, and the server knows only that spelling.", "rpc.schema",
    always(LIST, unchanged), uri="test://Review/./status")
group.legal("entry-in-full", "A list entry has a title, a size of 0 and annotations.", "rpc.schema",
    always(LIST, _described), revisions=span(V2025_06_18))
group.legal("pages", "The resource is on the third page, and the first two are empty.", "c.cursor",
    always(LIST, paged("second", "third")), demands=Demands(cursors=("second", "third")), expects=(next_page("third"),))
group.legal("cursor-is-opaque", "A cursor has spaces, JSON, escapes and a line break.", "c.cursor",
    always(LIST, paged(_ODD_CURSOR)), demands=Demands(cursors=(_ODD_CURSOR,)))
group.legal("cursor-is-empty", "The next cursor is the empty string, which is a cursor.", "c.cursor",
    always(LIST, paged("")), revisions=MODERN, demands=Demands(cursors=("",)), expects=(next_page(""),), report="PrefectHQ/fastmcp/issues/5025")
group.grey("cursor-repeats", "Every page has the same next cursor.", "page.cursor",
    always(LIST, lambda ctx: _page(ctx, listed=True, cursor="again")), demands=Demands(provoked=("resources/list",)), report="modelcontextprotocol/csharp-sdk/issues/1072")
group.grey("listed-twice", "The resource is in the list twice.", "rpc.schema",
    On(LIST, lambda ctx: listing(*ctx.message["result"]["resources"])(ctx)))
group.illegal("cursor-null", "The last page has nextCursor: null.", "rpc.schema",
    On(LIST, changed("result nextCursor", None)), sole_answer=True)
group.illegal("entry-without-uri", "One entry of the list has no uri, and another is null.", "rpc.schema",
    On(LIST, listing({"name": "nowhere"}, None)))
group.illegal("entry-without-name", "The resource's entry has no name.", "rpc.schema",
    On(LIST, changed(f"{_ENTRY} name", REMOVE)), sole_answer=True)
group.grey("list-not-found", "resources/list gets -32601, though resources are declared.", "caps.declare",
    On(LIST, common.method_not_found), Where(*MODERN, kind="illegal"), ends=True, report="charmbracelet/crush/issues/2227")
# fmt: on
