"""Gathering all the pages of a list."""

from collections import Counter

from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import InvalidMessage, ServerError, quote
from mcp_sub_server.protocol.errors import INVALID_PARAMS
from mcp_sub_server.protocol.jsonrpc import Json

# Each list's method, with the member of its result that has the items.
MEMBERS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
    "tasks/list": "tasks",
}
MAX_PAGES = 1000
# A cursor is opaque, so one that comes again is not yet proof of a loop (c.cursor).
MAX_CURSOR_USES = 3


async def list_all(
    connection: Connection, method: str, params: Json, timeout: float | None = None
) -> list[Json]:
    """All pages come over one connection, since a cursor is not valid in another session."""
    connection.require_capability(method)
    items: list[Json] = []
    uses: Counter[str] = Counter()
    position: Json = {}
    may_restart = True
    for _ in range(MAX_PAGES):
        try:
            page = await connection.request(method, params | position or None, timeout=timeout)
        except ServerError as error:
            if not (position and may_restart and error.code == INVALID_PARAMS):
                raise
            # The cursor is no longer valid, so the pages before it may be out of date too.
            items, position, may_restart = [], {}, False
            continue
        items += page[MEMBERS[method]]
        if (cursor := page.get("nextCursor")) is None:  # "" is a cursor
            return items
        uses[cursor] += 1
        if uses[cursor] > MAX_CURSOR_USES:
            raise InvalidMessage(f"{method} loops: its cursor {quote(cursor)} recurs")
        position = {"cursor": cursor}
    raise InvalidMessage(f"{method} has more pages than the limit of {MAX_PAGES}")
