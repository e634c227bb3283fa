"""The list of tools: its pages, its entries, and its changes."""

from typing import Any

from mcp_sub_server.faults.actions import Action, Effect, Pause
from mcp_sub_server.faults.case import (
    CALL,
    STREAMABLE,
    TOOLS,
    Fault,
    Group,
    On,
    Where,
    always,
)
from mcp_sub_server.faults.cases.common import changed, method_not_found, next_page
from mcp_sub_server.faults.cases.tools.parts import (
    CALLERS,
    ENTRY,
    listed_after,
    listed_with,
    other_tool,
)
from mcp_sub_server.faults.context import REMOVE, FaultContext
from mcp_sub_server.faults.points import InjectionPoint
from mcp_sub_server.grading.terms import Demands, Expectation
from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.changes import ToolsListChanged
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import LEGACY, MODERN, V2025_06_18, V2025_11_25, span
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.store.base import SHARED

LIST, ANSWER = InjectionPoint.LIST, InjectionPoint.ANSWER
_CHANGED = jsonrpc.notification(ToolsListChanged.method)
_CHANGES = {"offers": {"tools": True}, "demands": Demands(provoked=("tools/list",))}
# What precedes a response on its own stream should concern that request.
# Paging is a SHOULD, and only the other workloads' contracts ask for it.
_MAY_NOT_PAGE = Where(CALL, grades={"gave up": "tolerated"})
_UNRELATED = Where(STREAMABLE, kind="grey")
_ODD_CURSOR = ' {"page": 2}/+= ü%41\n'
_HOUR_MS = 3_600_000
_PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACw="

group = Group("tools", workloads=CALLERS, needs="list the tools")


def _page(ctx: FaultContext, tools: list[Json], cursor: str | None, ttl: int = 0) -> list[Action]:
    page: Json = {"tools": tools} | ({} if cursor is None else {"nextCursor": cursor})
    if ctx.revision.modern:
        page |= {"resultType": "complete", "ttlMs": ttl, "cacheScope": "private"}
    return ctx.instead(jsonrpc.result(ctx.message["id"], page))


def paged(sizes: dict[str, int], ttl: int = 0) -> Fault:
    """Each cursor is given with a page of so many other tools. The tool is on the last page."""

    def fault(ctx: FaultContext) -> list[Action]:
        given, cursors = ctx.params.get("cursor"), list(sizes)
        if given is not None and given not in cursors:
            return list(ctx.steps)  # the server's own refusal
        at = 0 if given is None else cursors.index(given) + 1
        if at == len(cursors):
            return _page(ctx, [other_tool(ctx.tool_name, description="Get the status.")], None, ttl)
        others = [other_tool(f"other_{at}_{n}") for n in range(sizes[cursors[at]])]
        return _page(ctx, others, cursors[at], ttl)

    return fault


def paging(sizes: dict[str, int]) -> Json:
    last = list(sizes)[-1]
    return {"demands": Demands(cursors=tuple(sizes)), "expects": (next_page(last),)}


def _endless(ctx: FaultContext) -> list[Action]:
    return _page(ctx, [other_tool(ctx.tool_name)], "again")


def _stale_cursor(ctx: FaultContext) -> list[Action]:
    """The first listing names a second page, which the server then refuses."""
    is_first = "cursor" not in ctx.params and not ctx.earlier_faults
    return _page(ctx, [other_tool("other")], "stale") if is_first else list(ctx.steps)


def _other_case(ctx: FaultContext) -> list[Action]:
    [own] = ctx.message["result"]["tools"]
    others = (other_tool(own["name"].upper()), other_tool(own["name"].title()))
    return ctx.changed("result tools", [others[0], own, others[1]])


def _hints(**hints: Any) -> Fault:
    return listed_with(title="Review status", annotations={"title": "", **hints}, _meta={"a/b": 1})


async def _announce_change(run: Run) -> None:
    await run.state.announce(SHARED, ToolsListChanged())


def _cached_for_an_hour(ctx: FaultContext) -> list[Action]:
    return ctx.changed("result ttlMs", _HOUR_MS) if ctx.revision.modern else list(ctx.steps)


_THREE, _UNEVEN = {"second": 0, "third": 0}, {"second": 3, "third": 1}
_LISTS_AGAIN = Expectation("list the tools again", "inconclusive", message={"method": "tools/list"})

# fmt: off
group.legal("pages", "The tool is on the third page, and the first two are empty.", "c.pages",
    _MAY_NOT_PAGE, always(LIST, paged(_THREE)), **paging(_THREE))
group.legal("short-page", "The second page is shorter than the first, and is not the last.", "c.page-size",
    _MAY_NOT_PAGE, always(LIST, paged(_UNEVEN)), **paging(_UNEVEN))
group.legal("cursor-is-opaque", "A cursor has spaces, JSON, escapes and a line break.", "c.cursor",
    _MAY_NOT_PAGE, always(LIST, paged({_ODD_CURSOR: 1})), **paging({_ODD_CURSOR: 1}))
group.legal("cursor-is-empty", "The next cursor is the empty string, which is a cursor.", "c.cursor",
    always(LIST, paged({"": 1})), **paging({"": 1}), revisions=MODERN)
group.legal("pages-fresh-for-an-hour", "Each page may be cached for an hour, but only under its own cursor.", "c.cache-key",
    _MAY_NOT_PAGE, always(LIST, paged({"second": 1}, _HOUR_MS)), **paging({"second": 1}))
group.legal("cursor-goes-stale", "The second page is refused with -32602, and a fresh listing works.", "c.cache-pages",
    On(LIST, _stale_cursor, times=2), ends=True, grades={"gave up": "tolerated"})
group.grey("cursor-repeats", "Every page has the same next cursor.", "page.cursor",
    always(LIST, _endless), demands=Demands(provoked=("tools/list",)), report="modelcontextprotocol/csharp-sdk/issues/1072")
group.illegal("cursor-null", "The last page has nextCursor: null.", "rpc.schema",
    On(LIST, changed("result nextCursor", None)), sole_answer=True)
group.grey("many-tools", "The tool is the last of 300 on one page.", "json.limits",
    always(LIST, listed_after(*(other_tool(f"other_{n}") for n in range(299)))))
group.legal("names-differ-in-case", "Two other tools have the same name in other letter cases.", "c.tool-names",
    always(LIST, _other_case), grades={"gave up": "tolerated"})
group.legal("name-with-dots", "Another tool has dots and a hyphen in its name.", "tool.name",
    always(LIST, listed_after(other_tool("admin.tools.list-all"))))
group.legal("name-of-128-characters", "Another tool has a name of the greatest length that is recommended.", "tool.name",
    always(LIST, listed_after(other_tool("n" * 128))))
group.grey("name-with-spaces", "Another tool has spaces, a slash and an accent in its name.", "tool.name",
    always(LIST, listed_after(other_tool("read / résumé"))))
group.grey("listed-twice", "The tool is in the list twice.", "tool.name",
    always(LIST, lambda ctx: listed_after(*ctx.message["result"]["tools"])(ctx)))
group.legal("no-description", "The tool has no description.", "rpc.schema",
    always(LIST, changed(f"{ENTRY} description", REMOVE)))
group.legal("long-description", "The description is 8 KiB long, in several scripts.", "rpc.schema",
    always(LIST, listed_with(description="Read, 読む, читать.\n" * 300)))
group.legal("entry-in-full", "The tool has a title, _meta and every hint.", "rpc.schema",
    always(LIST, _hints(readOnlyHint=True, destructiveHint=False, idempotentHint=True, openWorldHint=False)), revisions=span(V2025_06_18))
group.legal("entry-with-icons", "The tool has an icon, as a data URI with a list of sizes.", "rpc.schema",
    always(LIST, listed_with(icons=[{"src": _PIXEL, "mimeType": "image/gif", "sizes": ["1x1", "any"], "theme": "dark"}])), revisions=span(V2025_11_25))
group.legal("entry-with-unknown-member", "The tool's entry has a member that no revision defines.", "rpc.schema",
    always(LIST, listed_with(somethingNew={"since": 2030})))
group.legal("task-support-optional", "The tool says that it can run as a task, on a server that declares no tasks.", "rpc.schema",
    always(LIST, listed_with(execution={"taskSupport": "optional"})), revisions=(V2025_11_25,),
    expects=(Expectation("ask for a task", "fail", "c.caps", forbidden=True, message={"params": {"task": {}}}),))
group.illegal("description-null", "The description is null.", "rpc.schema",
    On(LIST, listed_with(description=None)), sole_answer=True)
group.illegal("entry-without-name", "One entry of the list has no name, and another is null.", "rpc.schema",
    On(LIST, listed_after({"inputSchema": {"type": "object"}}, None)))
group.illegal("entry-without-schema", "Another tool has no inputSchema.", "rpc.schema",
    On(LIST, listed_after({"name": "other"})))
group.illegal("list-null", "The list is null, as a nil slice comes out in Go.", "rpc.schema",
    On(LIST, changed("result tools", None)))
group.grey("list-not-found", "tools/list gets -32601, though tools are declared.", "caps.declare",
    On(LIST, method_not_found), Where(*MODERN, kind="illegal"), ends=True)
group.legal("list-changes", "Between two calls, a change of the list is announced on the long-lived stream.", "list.changed",
    always(LIST, _cached_for_an_hour, setup=True), On(InjectionPoint.FIRST_ANSWER, lambda ctx: [Effect(_announce_change), Pause(0.3), *ctx.steps]),
    On(ANSWER, lambda ctx: [Pause(0.3), *ctx.steps], setup=True), **_CHANGES, expects=(_LISTS_AGAIN,), workloads=(TOOLS,))
group.legal("change-before-response", "A list change stands just ahead of the result that the client waits for.", "list.changed",
    On(ANSWER, lambda ctx: ctx.before(_CHANGED)), _UNRELATED, **_CHANGES, revisions=LEGACY, needs="", report="microsoft/agent-framework/issues/4896")
group.legal("change-during-first-list", "A list change comes while the first listing is under way.", "list.changed",
    On(LIST, lambda ctx: ctx.before(_CHANGED)), _UNRELATED, **_CHANGES, revisions=LEGACY)
group.grey("flood-of-changes", "Two hundred list changes come in one write.", "list.changed",
    On(ANSWER, lambda ctx: ctx.before(ctx.joined(*[_CHANGED] * 200))), **_CHANGES, revisions=LEGACY, needs="")
# fmt: on
