"""Pages of a list. A cursor names the last item sent, so it outlives changes to the list."""

import base64
from bisect import bisect_right
from collections.abc import Callable, Iterable
from typing import TypeVar

from mcp_sub_server.protocol.errors import INVALID_PARAMS, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.messages.request import Request

T = TypeVar("T")


def page(
    request: Request,
    member: str,
    items: Iterable[T],
    key: Callable[[T], str],
    describe: Callable[[T], Json],
) -> Json:
    ordered = sorted(items, key=key)
    cursor = request.params.get("cursor")
    start = 0 if cursor is None else bisect_right(ordered, _read_cursor(member, cursor), key=key)
    end = start + request.run.settings.page_size
    request.sender.record_event(request.method)
    result: Json = {member: [describe(item) for item in ordered[start:end]]}
    if end < len(ordered):
        result["nextCursor"] = _cursor(member, key(ordered[end - 1]))
    return result


def _cursor(member: str, last: str) -> str:
    return base64.urlsafe_b64encode(f"{member}:{last}".encode()).decode()


def _read_cursor(member: str, cursor: str) -> str:
    try:
        last = base64.urlsafe_b64decode(cursor).decode().partition(":")[2]
    except ValueError:
        last = ""
    if cursor != _cursor(member, last):
        message = "$.params.cursor: this list gave out no such cursor"
        raise ProtocolError(INVALID_PARAMS, message, rule="page.cursor")
    return last
