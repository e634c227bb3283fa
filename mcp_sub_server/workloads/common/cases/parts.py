"""What the cases of several modules are made of."""

from dataclasses import replace
from itertools import pairwise
from typing import Any

from mcp_sub_server.faults.kinds import (
    Append,
    Before,
    Edited,
    First,
    IfFits,
    Instead,
    Merge,
    Prepend,
    Refuse,
    Set,
    Split,
)
from mcp_sub_server.faults.points import ANSWER, HELLO, LIST, UPDATE
from mcp_sub_server.faults.rewrite import Effect, Fault
from mcp_sub_server.faults.triggers import Trigger, always, once
from mcp_sub_server.grading.case import Expectation, Expected
from mcp_sub_server.protocol import errors, headers, meta, sse
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.jsonrpc import Json, notification, result
from mcp_sub_server.protocol.revisions import V2025_03_26, V2025_11_25, Revision, span
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.wire.steps import Raw

# One message on the long-lived stream, and one on a request's stream.
BOTH = (UPDATE, ANSWER)
SESSIONS = span(V2025_03_26, V2025_11_25)
JSON, EVENTS = headers.JSON_MEDIA_TYPE, sse.MEDIA_TYPE
TAG = f"params _meta {meta.SUBSCRIPTION_ID}"

PY_SDK = "modelcontextprotocol/python-sdk"
TS_SDK = "modelcontextprotocol/typescript-sdk"
GO_SDK = "modelcontextprotocol/go-sdk"
RUST_SDK = "modelcontextprotocol/rust-sdk"

# What a case expects: see `Expected`.
ENDS = Expected(ends=True)
LOST = Expected(ends=True, fails="for now")
REFUSED = Expected(ends=True, fails="for good")
UNUSABLE = Expected(fails="for good")
SOLE_ANSWER = Expected(sole_answer=True)
UNUSABLE_SOLE_ANSWER = Expected(fails="for good", sole_answer=True)
# The server breaks a MUST, but the specification tells the client how to go on all the same.
SHOULD_COPE = Expected(acted="pass")
NEW_SESSION = Expectation(
    "start a new session",
    "fail",
    "c.reinit-404",
    message={"method": "initialize"},
    after_status=404,
)
SESSION_GONE = replace(LOST, actions=(NEW_SESSION,), rules=("c.reinit-404",))

LOGGING = {"offers": {"logging": False}}
ODD_CURSOR = ' {"page": 2}/+= ü%41\n'
HOUR_MS = 3_600_000


def text(added: str) -> Fault:
    """Adds to the text that the client has to print."""
    return Append("${text_path}", added)


def text_of_size(size: int) -> Fault:
    return text(f"\n${{0123456789abcdef*{size // 16}}}")


LINE_SEPARATORS = text("\na\u2028b\u2029c\u0085d")
SPLIT_CHARACTER = (text("\U0001f9ea"), Split(rb"(?<=\xf0)|(?<=\xf0\x9f\xa7)"))


def decoy(*faults: Fault) -> Edited:
    """The correct message with the decoy in place of its text, and with these faults."""
    return Edited("${decoy}", *faults)


def spoiled(*faults: Fault) -> Fault:
    """A decoy with these faults, and then the correct message."""
    return Before(decoy(*faults))


def only_decoy(*faults: Fault) -> tuple[Trigger, ...]:
    """A decoy with these faults is the only response."""
    return once(ANSWER, Instead("${decoy}"), *faults)


def preceded(data: bytes) -> Fault:
    """These bytes as they are, and then the correct message."""
    return Before(Raw(data))


def error(code: int, message: str, **more: Any) -> Json:
    """An error in response to the same request."""
    return {"jsonrpc": "2.0", "id": "${id}", "error": {"code": code, "message": message, **more}}


NOT_FOUND = Refuse(error(errors.METHOD_NOT_FOUND, "method not found"), 404)


def offers_version(revision: Revision) -> tuple[Trigger, ...]:
    """The server answers initialize with this older revision, and then keeps to it."""
    agree = First(Effect(f"agree on {revision}"))
    return always(HELLO, agree, Set("result protocolVersion", revision.name))


def tagged(method: str, params: Json | None = None) -> Edited:
    """A notification, with the subscription id if it is sent on a listen's stream."""
    return Edited(notification(method, params), IfFits(Set(TAG, f"${{message {TAG}}}")))


def update(uri: str) -> Edited:
    return tagged(ResourceUpdated.method, {"uri": uri})


LIST_CHANGED = "notifications/resources/list_changed"


def page(name: str, entries: Any, cursor: str | None = None) -> tuple[Fault, ...]:
    """A page of the list `name`, such as "tools", in place of the server's own response."""
    members = {name: entries} | ({} if cursor is None else {"nextCursor": cursor})
    return Instead(result("${id}", members)), Merge("result", "${list_members}")


def pages(name: str, others: dict[str, list[Json]], *more: Fault) -> tuple[Trigger, ...]:
    """Each cursor comes with a page of other entries. The real entries are on the last page."""
    triggers: tuple[Trigger, ...] = ()
    for given, cursor in pairwise((None, *others, None)):
        entries = "${entries}" if cursor is None else others[cursor]
        triggers += always(LIST, *page(name, entries, cursor), *more, when={"cursor": given})
    # A cursor that comes back altered gets the server's own refusal.
    return triggers + always(LIST)


def next_page(cursor: str) -> Expectation:
    """An empty cursor must not be taken for the end. To follow any other is only a SHOULD."""
    action = f"ask for the page with the cursor {show(cursor)}"
    asking = {"params": {"cursor": cursor}}
    if cursor:
        return Expectation(action, "tolerated", "c.pages", message=asking)
    return Expectation(action, "fail", "c.cursor", message=asking)


def object_schema(**properties: Any) -> Json:
    return {"type": "object", "properties": properties}


def other_tool(name: str, **members: Any) -> Json:
    """One that the workload does not call."""
    return {"name": name, "description": "Another tool.", "inputSchema": object_schema()} | members


def listed_with(**members: Any) -> Fault:
    """The workload's own tool has these members."""
    return Merge("result tools 0", members)


def listed_after(*others: Any) -> Fault:
    return Prepend("result tools", list(others))
