"""What cases of several groups are made of."""

from collections.abc import Iterator
from typing import Any

from mcp_sub_server.faults.actions import Action, Pause
from mcp_sub_server.faults.case import (
    STREAMABLE,
    Fault,
    Where,
)
from mcp_sub_server.faults.context import JSON, FaultContext, put
from mcp_sub_server.grading.terms import Expectation
from mcp_sub_server.protocol.errors import METHOD_NOT_FOUND
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import (
    ALL,
    MODERN,
    V2025_03_26,
    V2025_11_25,
    Revision,
    span,
)
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.wire.steps import Raw

SESSIONS = span(V2025_03_26, V2025_11_25)
PRIMED = tuple(revision for revision in ALL if revision.priming)

PY_SDK = "modelcontextprotocol/python-sdk"
TS_SDK = "modelcontextprotocol/typescript-sdk"
GO_SDK = "modelcontextprotocol/go-sdk"
RUST_SDK = "modelcontextprotocol/rust-sdk"

LINE_SEPARATORS = "\na\u2028b\u2029c\u0085d"
WIDE_CHARACTER = "\U0001f9ea"
HTTP_1_1 = {"needs": "use HTTP/1.1"}
LOGGING = {"logging": False}

# The server breaks a MUST, but the text tells the client how it should go on all the same.
SHOULD_COPE = {"gave up": "tolerated", "acted": "pass"}
# Only the changelog makes it a MUST to send the request again, so giving up is not failed.
REISSUED = Where(*MODERN, rule="c.reissue", grades={"gave up": "tolerated"})
NEW_SESSION = Expectation(
    "start a new session",
    "fail",
    "c.reinit-404",
    message={"method": "initialize"},
    after_status=404,
)
# The ids of a request's stream begin with p.
RESUMES = Expectation(
    "resume the request's stream", "tolerated", "c.resume", header=("Last-Event-ID", "p")
)


def all_but(*revisions: Revision) -> tuple[Revision, ...]:
    return tuple(revision for revision in ALL if revision not in revisions)


def uses_http_1_1(ctx: FaultContext) -> bool:
    """Chunks and 1xx responses must not be sent to an HTTP/1.0 client (RFC 9112, 6.1)."""
    return ctx.http_version == "1.1"


def unchanged(ctx: FaultContext) -> list[Action]:
    """For a case whose awkwardness lies in the text or the URI."""
    return list(ctx.steps)


def changed(path: str, value: Any) -> Fault:
    return lambda ctx: ctx.changed(path, value)


def decoy_with(path: str, value: Any) -> Fault:
    """A spoiled decoy, and then the right message."""
    return lambda ctx: ctx.before(put(ctx.decoy, path, value))


def in_pieces(data: bytes, *cuts: int) -> Iterator[Action]:
    for start, end in zip((0, *cuts), (*cuts, len(data)), strict=True):
        if start:
            yield Pause()
        yield Raw(data[start:end])


def split_in_a_character(ctx: FaultContext) -> list[Action]:
    data = ctx.step.encode()
    at = data.index(WIDE_CHARACTER.encode())
    return ctx.instead(*in_pieces(data, at + 1, at + 3))


def byte_by_byte(ctx: FaultContext) -> list[Action]:
    # A pause for every byte would add up, on a busy machine, to more than a client need wait.
    actions: list[Action] = []
    for at, byte in enumerate(ctx.step.encode()):
        actions += [Pause(0 if at % 16 else 0.005), Raw(bytes([byte]))]
    return ctx.instead(*actions)


def next_page(cursor: str) -> Expectation:
    """An empty cursor must not be taken for the end. To follow any other is only a SHOULD."""
    action = f"ask for the page with the cursor {show(cursor)}"
    asking = {"params": {"cursor": cursor}}
    if cursor:
        return Expectation(action, "tolerated", "c.pages", message=asking)
    return Expectation(action, "fail", "c.cursor", message=asking)


def refused_with(status: int, ctx: FaultContext, error: Json) -> list[Action]:
    """Under the HTTP status that the modern era gives this error, where there is one to give."""
    if ctx.revision.modern and ctx.transport == STREAMABLE:
        return ctx.reply(status, JSON, error)
    return ctx.instead(error)


def method_not_found(ctx: FaultContext) -> list[Action]:
    return refused_with(404, ctx, ctx.error(METHOD_NOT_FOUND, "method not found"))
