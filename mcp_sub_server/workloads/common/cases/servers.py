"""Servers as they are: starting up against one, and going on after it has restarted.

Most cases replay an answer from the survey, and name the servers that gave it. A client that cannot
work with one of them is fragile even where the server is at fault, since its users meet that
server. The other cases come from public reports, and are graded alike. A few cases of other groups
name servers too, since they already send what those servers do.
"""

from dataclasses import replace
from typing import Any

from mcp_sub_server.faults.kinds import (
    After,
    Body,
    Delimit,
    First,
    Instead,
    Only,
    Remove,
    Respond,
    Set,
)
from mcp_sub_server.faults.points import (
    ACCEPTED,
    ANSWER,
    DELETE,
    HELLO,
    NO_SESSION,
    OPEN,
    OTHER_FEATURE,
    PROBE,
    STREAM_URL,
    UPDATE,
)
from mcp_sub_server.faults.rewrite import Effect, Fault, Pause, Until
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import GREY, ILLEGAL, LEGAL, Case, Expected, Legality, Variant
from mcp_sub_server.protocol import errors
from mcp_sub_server.protocol.revisions import LEGACY, V2024_11_05, V2025_03_26, V2025_11_25
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE
from mcp_sub_server.wire.steps import END, Drop
from mcp_sub_server.workloads.common.cases.http import without_get
from mcp_sub_server.workloads.common.cases.parts import (
    EVENTS,
    LOST,
    NOT_FOUND,
    REFUSED,
    SESSION_GONE,
    SESSIONS,
    error,
    offers_version,
)
from mcp_sub_server.workloads.common.cases.survey import replay, servers_with

GOOSE = "aaif-goose/goose"

_MUST_WORK = Expected(ends=True, gave_up="fragile", acted="pass")
_FORGET = Effect("expire sessions")
# A program that makes one call has no later request.
_NO_LATER_CALL = Variant("call", triggers=())


def _probe(name: str, kind: Legality, gets: str, behaviour: str, report: str = "") -> Case:
    return Case(
        f"servers/probe-gets-{name}",
        kind,
        f"A legacy server answers server/discover with {gets}.",
        "c.probe",
        always(PROBE, *replay("http/probe", behaviour)),
        _MUST_WORK,
        transports=(STREAMABLE,),
        servers=servers_with("http/probe", behaviour),
        report=report,
        revisions=LEGACY,
    )


def _restart(
    name: str,
    kind: Legality,
    gets: str,
    post: str,
    get: str = "",
    *,
    ends_streams: bool = False,
    report: str = "",
) -> Case:
    """The call that meets the restart may fail, as long as a later one succeeds.

    `post` and `get` are the behaviours for a request with the old session id.
    """
    stopping = Only(_FORGET, END if ends_streams else Drop())
    refusal = replay("http/restart-session", post)
    later = always(NO_SESSION, *replay("http/restart-get", get or post), **_by("GET"))
    later += always(NO_SESSION, *refusal, **_by("POST"))
    return Case(
        f"servers/restart-gives-{name}",
        kind,
        f"The server restarts, and a request in the old session gets {gets}.",
        "session.gone-404",
        once(ANSWER, First(_FORGET), *refusal, retried=True) + later,
        SESSION_GONE if post.startswith("404") else LOST,
        transports=(STREAMABLE,),
        # A follower meets a restart as it waits, and hears of it first on its GET.
        variants=(
            Variant("subscribe", triggers=once(UPDATE, stopping) + later),
            _NO_LATER_CALL,
        ),
        servers=servers_with("http/restart-session", post),
        report=report,
    )


def _by(verb: str) -> dict[str, Any]:
    return {"when": {"verb": verb}, "setup": True}


def _sse_restart(name: str, gets: str, behaviour: str, alike: str = "", **more: Any) -> Case:
    is_ended = behaviour == "404-untyped"  # the Python SDK alone ends its streams as it stops
    ending = END if is_ended else Drop()
    later = always(NO_SESSION, *replay("sse/restart-endpoint", behaviour), setup=True)
    return Case(
        f"servers/sse-restart-gives-{name}",
        GREY,
        f"An HTTP+SSE server restarts: its stream {'ends' if is_ended else 'breaks'}, and the old"
        f" endpoint gets {gets}.",
        "c.stream-loss",
        once(ANSWER, First(_FORGET), After(ending)) + later,
        LOST,
        LEGACY,
        (HTTP_SSE,),
        (
            Variant("subscribe", triggers=once(UPDATE, Only(_FORGET, ending)) + later),
            _NO_LATER_CALL,
        ),
        servers=servers_with("sse/restart-endpoint", alike or behaviour),
        **more,
    )


def _only_sse(status: int, gets: str, behaviour: str, report: str = "") -> Case:
    return Case(
        f"servers/only-sse-gives-{status}",
        LEGAL,
        f"The server has only HTTP+SSE, and a POST to its URL gets {gets}.",
        "c.sse-fallback",
        always(STREAM_URL, *replay("sse/post-initialize", behaviour)),
        _MUST_WORK,
        LEGACY,
        (HTTP_SSE,),
        servers=servers_with("sse/post-initialize", f"{status}-.*"),
        report=report,
    )


def _sse_post(name: str, gets: str, behaviour: str) -> Case:
    return Case(
        f"servers/sse-post-gets-{name}",
        LEGAL,
        f"Each POST to an HTTP+SSE endpoint gets {gets}.",
        "sse.endpoint",
        always(ACCEPTED, *replay("sse/initialize", behaviour)),
        _MUST_WORK,
        LEGACY,
        (HTTP_SSE,),
        servers=servers_with("sse/initialize", behaviour),
    )


def _unknown_method(name: str, gets: str, question: str, behaviour: str) -> Case:
    """No workload has a method that a server lacks, so one call stands in for such a request."""
    return Case(
        f"servers/unknown-method-gets-{name}",
        GREY,
        f"One call is refused as a method that the server does not know: {gets}. The next works.",
        "rpc.errors",
        once(ANSWER, *replay(question, behaviour)),
        REFUSED,
        *((LEGACY, (STDIO,)) if question.startswith("stdio") else (SESSIONS, (STREAMABLE,))),
        servers=servers_with(question, behaviour),
    )


def _delete(name: str, kind: Legality, gets: str, behaviour: str, alike: str = "") -> Case:
    return Case(
        f"servers/delete-gets-{name}",
        kind,
        f"The DELETE that ends the session gets {gets}.",
        "c.delete",
        always(DELETE, *replay("http/delete", behaviour)),
        _MUST_WORK,
        transports=(STREAMABLE,),
        servers=servers_with("http/delete", alike or behaviour),
    )


def _only_tools(*refusal: Fault) -> tuple[Trigger, ...]:
    """A client that asks for no more than is declared meets no refusal, and passes."""
    declared = always(HELLO, Remove("result capabilities resources"))
    return declared + always(OTHER_FEATURE, *refusal, setup=True)


def _list_at_start(
    name: str, kind: Legality, method: str, gets: str, fault: Fault, **more: Any
) -> Case:
    return Case(
        f"servers/{name}",
        kind,
        f"{method} gets {gets}, which must not cost the tools.",
        "rpc.schema" if kind == ILLEGAL else "rpc.errors",
        always(OTHER_FEATURE, fault, when={"method": method}),
        _MUST_WORK,
        serves={"offers": {"prompts": False}},
        needs=f"send {method} as it starts, as agents do",
        **more,
    )


_FAILS = Instead(error(errors.INTERNAL_ERROR, "Internal error"))
_WITH_ERROR = "405-.*error.*"

# fmt: off
_FOR_ANY_WORKLOAD = (
    _probe("32601-as-json", GREY, "200, and -32601 as JSON", "200-json-error-32601"),
    _probe("32601-as-event", GREY, "200, and -32601 on an event stream", "200-sse-error-32601"),
    _probe("only-legacy-versions", GREY, "a result that lists no modern version",
           "200-sse-result-legacy-only", f"{GOOSE}/issues/12066"),
    _probe("400-with-other-id", GREY, '400, and an error whose id is "server-error"',
           "400-json-error-32600-other-id", f"{GOOSE}/issues/12257"),
    _probe("400-with-null-id", GREY, "400, and -32000 with a null id",
           "400-json-error-32000-null-id"),
    _probe("400-unlabelled", GREY, "400, and -32000 with a null id and no Content-Type",
           "400-untyped-error-32000-null-id"),
    _probe("400-with-stack-trace", LEGAL, "400, and JSON that is a stack trace", "400-json"),
    _probe("404", GREY, "404, in plain text", "404-text"),
    _probe("415", GREY, "415, and a text with no Content-Type", "415-untyped"),
    _probe("422", GREY, "422, and a text with no Content-Type", "422-untyped"),
    _probe("500", GREY, "500, and JSON that is a stack trace", "500-json"),
    Case("servers/probe-gets-empty-stream", GREY,
         "A legacy server answers server/discover with an event stream that closes empty.",
         "c.probe", always(PROBE, Respond(200, EVENTS), Delimit("chunked")), _MUST_WORK,
         transports=(STREAMABLE,), report=f"{GOOSE}/issues/11965", revisions=LEGACY),
    Case("servers/probe-gets-code-0", LEGAL,
         "A legacy server refuses server/discover with the error code 0.", "c.fallback",
         always(PROBE, *replay("stdio/probe", "error-0")), transports=(STDIO,),
         servers=servers_with("stdio/probe", "error-0"), revisions=LEGACY),

    Case("servers/offers-2025-03-26", LEGAL, "The server answers initialize with 2025-03-26.",
         "init.version", offers_version(V2025_03_26), _MUST_WORK, (V2025_11_25,),
         servers=servers_with("http/initialize-after-probe", ".*-2025-03-26")),
    Case("servers/offers-2024-11-05", LEGAL, "The server answers initialize with 2024-11-05.",
         "init.version", offers_version(V2024_11_05), _MUST_WORK, (V2025_11_25,), (STDIO,),
         servers=servers_with("stdio/initialize-after-probe", ".*-2024-11-05")),

    Case("servers/get-gets-405-with-error", GREY,
         "The GET gets 405, with a JSON-RPC error whose id is null, and POST goes on working.",
         "http.get", without_get(replay("http/get", "405-json-error-32000-null-id"), 0.2),
         _MUST_WORK, transports=(STREAMABLE,), serves={"no_updates": True},
         needs="open the GET stream as it starts", servers=servers_with("http/get", _WITH_ERROR)),

    _restart("400-with-error", ILLEGAL, "400, with -32000", "400-json-error-32000-null-id",
             "400-html", report="cursor/cursor/issues/3640"),
    _restart("400", ILLEGAL, "400, and a text with no Content-Type", "400-untyped",
             ends_streams=True),
    _restart("401", ILLEGAL, "401, though the server has no authorization", "401-untyped"),
    _restart("404-with-stack-trace", LEGAL, "404, and JSON that is a stack trace", "404-json",
             "404-html"),
    _restart("404", LEGAL, "404, in plain text", "404-text"),
    _restart("404-unlabelled", LEGAL, "404, and a text with no Content-Type", "404-untyped"),
    _restart("404-with-32001", GREY, "404, and -32001 with a null id",
             "404-json-error-32001-null-id"),
    _restart("404-with-null-id", GREY, "404, and -32600 with a null id",
             "404-json-error-32600-null-id", ends_streams=True),
    _restart("404-with-other-id", GREY, '404, and an error whose id is "server-error"',
             "404-json-error-32600-other-id", ends_streams=True),

    _only_sse(400, "400, in plain text", "400-text"),
    _only_sse(404, "404, with an HTML page", "404-html"),
    _only_sse(405, "405", "405-text", "kirodotdev/Kiro/issues/6663"),
    _sse_post("empty-200", "an empty 200", "200-empty"),
    _sse_post("202-with-text", "202, and a text with no Content-Type", "202-untyped"),
    _sse_restart("404-unlabelled", "404, and a text with no Content-Type", "404-untyped",
                 report="spring-projects/spring-ai/issues/3337"),
    _sse_restart("404", "404, with no JSON-RPC error", "404-text", alike="404-(?!untyped).*"),
    _sse_restart("400", "400, with a text", "400-html"),
    _sse_restart("400-with-error", "400, and -32602 with a null id",
                 "400-json-error-32602-null-id"),
)
_FOR_CALLERS = (
    Case("servers/restart-keeps-session", LEGAL,
         "The server restarts: the GET stream breaks, and the old session is still accepted.",
         "c.stream-loss",
         once(OPEN, Body(Pause(), Drop()))
         + once(ANSWER, First(Until("fault", 0.5), Pause(0.3)), setup=True),
         _MUST_WORK, SESSIONS, (STREAMABLE,), needs="open the GET stream as it starts",
         servers=servers_with("http/restart-session", "200-json-result")),

    _unknown_method("400", "400, in plain text", "http/unknown-method", "400-text"),
    _unknown_method("415", "415, and a text with no Content-Type", "http/unknown-method",
                    "415-untyped"),
    _unknown_method("500", "500, and JSON that is a stack trace", "http/unknown-method",
                    "500-json"),
    _unknown_method("32602", "-32602", "http/unknown-method", "200-sse-error-32602"),
    _unknown_method("32602-on-stdio", "-32602, on stdio", "stdio/unknown-method", "error-32602"),
    _unknown_method("code-0", "the error code 0", "stdio/unknown-method", "error-0"),

    _delete("202", LEGAL, "202", "202-empty"),
    _delete("204", LEGAL, "204", "204-empty"),
    _delete("405-with-error", GREY, "405, with a JSON-RPC error",
            "405-json-error-32600-other-id", _WITH_ERROR),

    Case("servers/only-tools", LEGAL,
         "The server declares only tools, and any other list gets -32601.", "caps.declare",
         _only_tools(NOT_FOUND), _MUST_WORK, servers=servers_with(".*-list", ".*error-32601"),
         report="DeusData/codebase-memory-mcp/pull/1015"),
    Case("servers/only-tools-and-open-refusal", GREY,
         "The server declares only tools, and any other list gets -32601 on a stream that stays"
         " open.",
         "http.stream-end", _only_tools(*replay("http/resources-list", "200-sse-error-32601-open")),
         _MUST_WORK, revisions=SESSIONS, transports=(STREAMABLE,),
         servers=servers_with("http/resources-list", ".*-open")),
    Case("servers/only-tools-and-500", GREY,
         "The server declares only tools, and any other list gets 500, with a stack trace.",
         "rpc.reply", _only_tools(*replay("http/resources-list", "500-json")), _MUST_WORK,
         SESSIONS, (STREAMABLE,), servers=servers_with("http/resources-list", "500-json")),
    Case("servers/resources-without-subscribe", LEGAL,
         "Resources are declared without subscribe, and resources/subscribe gets -32601.",
         "caps.declare",
         always(HELLO, Set("result capabilities resources", {}))
         + always(OTHER_FEATURE, NOT_FOUND, when={"method": "resources/subscribe"}, setup=True),
         _MUST_WORK, LEGACY, report="modelcontextprotocol/java-sdk/issues/776"),
    _list_at_start("prompt-list-fails", LEGAL, "prompts/list", "-32603", _FAILS,
                   report="kirodotdev/Kiro/issues/2378"),
    _list_at_start("resource-list-fails", LEGAL, "resources/list", "-32603", _FAILS),
    _list_at_start("template-list-not-found", GREY, "resources/templates/list", "-32601",
                   NOT_FOUND),
    _list_at_start("prompt-list-null", ILLEGAL, "prompts/list", "null in place of an array",
                   Set("result prompts", None)),
    _list_at_start("resource-without-name", ILLEGAL, "resources/list",
                   "a resource that has no name", Set("result resources", [{"uri": "test://nameless"}])),
)
# fmt: on
CASES = tuple(replace(case, smoke=True) for case in _FOR_ANY_WORKLOAD)
ON_TOOLS = tuple(replace(case, smoke=True) for case in _FOR_CALLERS)
