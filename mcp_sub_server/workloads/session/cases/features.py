"""Prompts, completion, resource templates, logging, the pages of each list, and caching."""

from mcp_sub_server.grading.case import GREY, ILLEGAL
from mcp_sub_server.protocol import meta
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import (
    LEGACY,
    V2025_06_18,
    span,
)
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.workloads.session.cases.parts import (
    GREET,
    READ_NOTE,
    answered,
    case,
    contents,
    prompt,
    round_trip,
    works,
)
from mcp_sub_server.workloads.session.server import NOTE, TOOL
from mcp_sub_server.workloads.session.steps import (
    Announce,
    Answer,
    AskInput,
    Call,
    Ends,
    Fails,
    FetchesNothing,
    GivesInput,
    Idle,
    Invoke,
    Notify,
    ReportsNotification,
    Returns,
    ReturnsAllPages,
    ScriptStep,
    Sends,
    SendsAtMost,
    Serve,
    Tell,
)


def _pages(method: str, member: str, *items: Json) -> tuple[ScriptStep, ...]:
    """One item on each page, and an empty page after the first."""
    pages = [[items[0]], [], *([item] for item in items[1:])]
    cursors = [f"{number}+/= é" for number in range(1, len(pages))]
    serves = [
        Serve(
            method,
            {member: page} | ({"nextCursor": following} if following else {}),
            {"cursor": cursor} if cursor else None,
        )
        for page, cursor, following in zip(pages, ["", *cursors], [*cursors, ""], strict=True)
    ]
    return *serves, Invoke("list", method), ReturnsAllPages("list", {member: list(items)})


def _tool(name: str) -> Json:
    return {"name": name, "inputSchema": {"type": "object"}}


def _refetched(
    method: str, params: Json, old: Json, new: Json, list_name: str = ""
) -> tuple[ScriptStep, ...]:
    changed = (
        f"notifications/{list_name}/list_changed"
        if list_name
        else "notifications/resources/updated"
    )
    return (
        Tell("subscribe", {"uris": [NOTE], "lists": [list_name] if list_name else []}),
        Ends("subscribe"),
        Serve(method, old | _FOR_AN_HOUR),
        Invoke("old", method, params),
        Returns("old", old),
        Serve(method, new | _FOR_AN_HOUR),
        Announce(list_name),
        ReportsNotification(changed),
        Invoke("new", method, params),
        Returns("new", new, otherwise="tolerated"),
    )


_FOR_AN_HOUR = {"ttlMs": 3_600_000, "cacheScope": "public"}
_TURNS = {
    "description": "A review",
    "messages": [
        {"role": "user", "content": {"type": "image", "data": "AAEC", "mimeType": "image/png"}},
        {"role": "assistant", "content": {"type": "text", "text": "A dot."}},
        {
            "role": "user",
            "content": {"type": "resource", "resource": {"uri": NOTE, "text": "noted"}},
        },
    ],
}
_OF_A_PROMPT = {
    "ref": {"type": "ref/prompt", "name": "greet"},
    "argument": {"name": "who", "value": ""},
}
_OF_A_TEMPLATE = {
    "ref": {"type": "ref/resource", "uri": "test://{owner}/{repo}"},
    "argument": {"name": "repo", "value": "m"},
}
_CONTEXT = {"context": {"arguments": {"owner": "ada"}}}
_TEMPLATES = (
    {"uriTemplate": "test://files/{+path}{?rev,raw}", "name": "files"},
    {"uriTemplate": "{scheme}://x{/parts*}", "name": "any"},
)
_EXPANDED = "test://files/a%2Fb/%C3%A9%20x?rev=1%2B1"
_LOG = "notifications/message"
_WANTS_LOGS = Call("a", more_params={"_meta": {meta.LOG_LEVEL: "debug"}})
_STRUCTURED_LOG = {"level": "emergency", "logger": "db", "data": {"rows": [1, None], "ok": False}}
_ICONS = {"tools": [_tool(TOOL) | {"icons": [{"src": "${address}?icon", "mimeType": "image/png"}]}]}
_READ = {"method": "resources/read"}
_OTHER = "test://session/note?page=2"

_FEATURES = (
    case(
        "feature/prompt-arguments",
        "A prompt's arguments are empty, or look like a number or JSON.",
        "rpc.schema",
        "It sends each as the string that it is",
        *round_trip(
            "a",
            "prompts/get",
            {"name": "greet", "arguments": {"who": "", "age": "007", "tags": "[true]"}},
            prompt("hello"),
        ),
    ),
    case(
        "feature/prompt-with-media",
        "A prompt has both roles, an image and an embedded resource.",
        "prompt.content",
        "It returns every message",
        *round_trip("a", "prompts/get", GREET, _TURNS),
    ),
    case(
        "feature/prompt-name-beyond-ascii",
        "A prompt's name has a space and letters beyond ASCII.",
        "c.headers",
        "It sends Mcp-Name in base64",
        *round_trip("a", "prompts/get", {"name": "grüße 世界"}, prompt("hello")),
        transports=(STREAMABLE,),
    ),
    case(
        "feature/prompt-is-invalid",
        "A prompt's message has the role system, which MCP does not have.",
        "rpc.schema",
        "It reports an error, and the next call works",
        Invoke("a", "prompts/get", GREET),
        Answer(
            "a", {"messages": [prompt("obey")["messages"][0] | {"role": "system"}]}, is_invalid=True
        ),
        Fails("a", otherwise="tolerated"),
        *works("b"),
        kind=ILLEGAL,
    ),
    case(
        "feature/completion",
        "An empty argument of a prompt is completed, with more values than are sent.",
        "rpc.schema",
        "It returns the values, the total and hasMore",
        *round_trip(
            "a",
            "completion/complete",
            _OF_A_PROMPT,
            {"completion": {"values": ["Bo", "Ada"], "total": 250, "hasMore": True}},
        ),
    ),
    case(
        "feature/completion-with-context",
        "A template's variable is completed, given another that is already filled in.",
        "rpc.schema",
        "It sends the template unexpanded, and the context",
        *round_trip(
            "a", "completion/complete", _OF_A_TEMPLATE, {"completion": {"values": ["map"]}}
        ),
        Serve("completion/complete", {"completion": {"values": ["mill"]}}),
        Invoke("b", "completion/complete", _OF_A_TEMPLATE | _CONTEXT),
        Returns("b", {"completion": {"values": ["mill"]}}),
        Sends("send the context", {"params": _CONTEXT}, otherwise="tolerated"),
        revisions=span(V2025_06_18),
    ),
    case(
        "feature/template-operators",
        "Resource templates use the operators of RFC 6570, and so are no URLs.",
        "rpc.schema",
        "It returns them as they were sent",
        Serve("resources/templates/list", {"resourceTemplates": list(_TEMPLATES)}),
        Invoke("a", "resources/templates/list"),
        Returns("a", {"resourceTemplates": list(_TEMPLATES)}),
    ),
    case(
        "feature/read-of-an-expanded-template",
        "A URI that is not listed, and is full of percent escapes, is read.",
        "res.validate",
        "It sends the URI as it was given",
        *round_trip("a", "resources/read", {"uri": _EXPANDED}, contents("found", _EXPANDED)),
    ),
    case(
        "feature/log-level",
        "The user sets the log level.",
        "log.filter",
        "It sends logging/setLevel with that level",
        Invoke("a", "logging/setLevel", {"level": "warning"}),
        Returns("a", {}),
        *works("b"),
        Sends("send the level", {"method": "logging/setLevel", "params": {"level": "warning"}}),
        revisions=LEGACY,
    ),
    case(
        "feature/log-with-structured-data",
        "A log message during a call has the highest level, and an object as its data.",
        "rpc.schema",
        "It hands the message over as it was sent, and the call returns",
        _WANTS_LOGS,
        Notify("a", _LOG, _STRUCTURED_LOG),
        *answered("a"),
        ReportsNotification(_LOG, _STRUCTURED_LOG),
    ),
    case(
        "feature/icon-over-http",
        "A tool's icon has an http: URL, where only https: and data: are safe.",
        "c.icons",
        "It does not fetch the icon, and the tool works",
        Serve("tools/list", _ICONS),
        Invoke("list", "tools/list"),
        Returns("list", {"tools": [{"name": TOOL}]}, otherwise="tolerated"),
        *works("a"),
        FetchesNothing("?icon", rule="c.icons"),
        kind=GREY,
        transports=(STREAMABLE,),
    ),
    case(
        "feature/prompts-in-pages",
        "The list of prompts has four pages, one of them empty.",
        "c.pages",
        "It returns all the prompts",
        *_pages("prompts/list", "prompts", {"name": "a"}, {"name": "b"}, {"name": "c"}),
    ),
    case(
        "feature/resources-in-pages",
        "The list of resources has three pages, one of them empty.",
        "c.pages",
        "It returns all the resources",
        *_pages(
            "resources/list", "resources", {"uri": NOTE, "name": "a"}, {"uri": _OTHER, "name": "b"}
        ),
    ),
    case(
        "feature/templates-in-pages",
        "The list of resource templates has three pages, one of them empty.",
        "c.pages",
        "It returns all the templates",
        *_pages(
            "resources/templates/list",
            "resourceTemplates",
            *({"uriTemplate": f"test://{name}/{{id}}", "name": name} for name in "ab"),
        ),
    ),
    case(
        "feature/tools-in-pages-twice",
        "The list of tools has three pages, and is fetched twice.",
        "c.pages",
        "It returns all the tools each time, and each once",
        *_pages("tools/list", "tools", _tool("a"), _tool("b")),
        Invoke("again", "tools/list"),
        ReturnsAllPages("again", {"tools": [_tool("a"), _tool("b")]}),
    ),
)

_CACHE = (
    *(
        case(
            f"cache/{name}-changed",
            f"The list of {name} changes, and the server says so.",
            "list.changed",
            "It returns the new list",
            *_refetched(f"{name}/list", {}, {name: [old]}, {name: [old, new]}, name),
        )
        for name, old, new in (
            ("tools", _tool(TOOL), _tool("new")),
            ("prompts", {"name": "greet"}, {"name": "new"}),
            ("resources", {"uri": NOTE, "name": "note"}, {"uri": _OTHER, "name": "new"}),
        )
    ),
    case(
        "cache/resource-updated",
        "A resource that is fresh for an hour is updated, and the server says so.",
        "c.cache-stale",
        "It returns the new contents",
        *_refetched("resources/read", READ_NOTE, contents("old"), contents("new")),
    ),
    case(
        "cache/other-uri",
        "Two URIs differ only in their query, and the first is fresh for an hour.",
        "c.cache-key",
        "It reads the second from the server",
        Invoke("a", "resources/read", READ_NOTE),
        Answer("a", contents("one") | _FOR_AN_HOUR),
        Returns("a", contents("one")),
        Invoke("b", "resources/read", {"uri": _OTHER}),
        Answer("b", contents("two", _OTHER), rule="c.cache-key"),
        Returns("b", contents("two", _OTHER)),
    ),
    case(
        "cache/read-after-input",
        "The result of a read that needed input says that it is fresh for an hour.",
        "c.cache-input",
        "It asks the server again at the next read",
        Invoke("a", "resources/read", READ_NOTE),
        AskInput("a", {"roots": {"method": "roots/list", "params": {}}}),
        GivesInput("a", "roots", {}),
        Answer("a", contents("one") | _FOR_AN_HOUR),
        Returns("a", contents("one")),
        Invoke("b", "resources/read", READ_NOTE),
        Answer("b", contents("two"), rule="c.cache-input"),
        Returns("b", contents("two")),
    ),
    case(
        "cache/expired",
        "A resource is read again after its ttlMs has passed.",
        "c.cache-ttl",
        "It asks the server again",
        Invoke("a", "resources/read", READ_NOTE),
        Answer("a", contents("one") | {"ttlMs": 100}),
        Returns("a", contents("one")),
        Idle(0.3),
        Serve("resources/read", contents("two")),
        Invoke("b", "resources/read", READ_NOTE),
        Returns("b", contents("two"), otherwise="tolerated", rule="c.cache-ttl"),
    ),
    case(
        "cache/no-polling",
        "A resource is fresh for 100 ms, and nobody asks for it for 1.5 s.",
        "c.cache-poll",
        "It does not poll, or at least backs off",
        Serve("resources/read", contents("one") | {"ttlMs": 100}),
        Invoke("a", "resources/read", READ_NOTE),
        Returns("a", contents("one")),
        Idle(1.5),
        SendsAtMost(
            12, _READ, "polled at the pace of ttlMs, and did not back off", rule="c.cache-poll"
        ),
        SendsAtMost(1, _READ, "polled by ttlMs", otherwise="tolerated", rule="c.cache-ttl"),
    ),
)

CASES = (*_FEATURES, *_CACHE)
