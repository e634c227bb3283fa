"""Gathering all the pages of a list."""

from collections import Counter

from mcp_sub_server.client.connection.connection import Connection
from mcp_sub_server.client.errors import InvalidMessage, ServerError, quote
from mcp_sub_server.protocol.errors import INVALID_PARAMS
from mcp_sub_server.protocol.jsonrpc import Json

MAX_PAGES = 1000
# A cursor is opaque, so one that comes again is not yet proof of a loop (c.cursor).
MAX_CURSOR_USES = 3


async def list_all(connection: Connection, method: str, member: str) -> list[Json]:
    """All pages come over one connection, since a cursor is not valid in another session."""
    connection.require_capability(method)
    items: list[Json] = []
    uses: Counter[str] = Counter()
    params, may_restart = None, True
    for _ in range(MAX_PAGES):
        try:
            page = await connection.request(method, params)
        except ServerError as error:
            if not (params and may_restart and error.code == INVALID_PARAMS):
                raise
            # The cursor is no longer valid, so the pages before it may be out of date too.
            items, params, may_restart = [], None, False
            continue
        items += page[member]
        if (cursor := page.get("nextCursor")) is None:  # "" is a cursor
            return items
        uses[cursor] += 1
        if uses[cursor] > MAX_CURSOR_USES:
            raise InvalidMessage(f"{method} loops: its cursor {quote(cursor)} recurs")
        params = {"cursor": cursor}
    raise InvalidMessage(f"{method} has more pages than the limit of {MAX_PAGES}")
