"""Accepting HTTP clients that close their sending side after a request, and still read the answer.

On the wire a half-close looks like a disconnect: both are a FIN. So the tap passes the FIN on, and
the upstream takes it for one or the other, as it would without the tap.
"""

import asyncio
from typing import Any

from aiohttp import StreamReader, web

from mcp_sub_server.wire.capacity import Capacity
from mcp_sub_server.wire.connection import Connection
from mcp_sub_server.wire.listener import HttpListener


class HalfClosingConnection(Connection):
    def __init__(self, server: web.Server, capacity: Capacity) -> None:
        super().__init__(server, capacity)
        # Done once the client has sent a FIN while it waits for an answer.
        self.half_closed: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._unanswered_body: StreamReader | None = None

    def data_received(self, data: bytes) -> None:
        super().data_received(data)
        if self._messages:  # aiohttp's queue of parsed requests
            _, self._unanswered_body = self._messages[-1]

    def eof_received(self) -> bool:  # type: ignore[override]
        """True keeps the socket open. A FIN within a request or an answer is a disconnect."""
        if self.responding or not (self._unanswered_body and self._unanswered_body.is_eof()):
            return False
        if not self.half_closed.done():
            self.half_closed.set_result(None)
        return True

    def log_access(self, *_: Any, **__: Any) -> None:
        """aiohttp calls this after each response."""
        super().log_access()
        if not self._messages:
            self._unanswered_body = None
            if self.half_closed.done():
                self.close()


class HalfClosingListener(HttpListener):
    async def _bind(self, host: str, port: int) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            lambda: HalfClosingConnection(self._server, self._capacity), host, port, backlog=1024
        )
