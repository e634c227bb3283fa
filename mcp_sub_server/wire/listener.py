"""A listening socket, which hands each HTTP request to one function."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, closing

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.wire.capacity import Capacity
from mcp_sub_server.wire.connection import Connection
from mcp_sub_server.wire.steps import Headers

# Returns an aiohttp response, or `Written` after writing the response to an `HttpWire`.
# It is cancelled if the client disconnects.
RequestHandler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# The headers that go with a refusal of each status.
REFUSAL_HEADERS: dict[int, Headers] = {
    401: (("WWW-Authenticate", "Bearer"),),
    # Without this, a client may take the failure as final.
    503: (("Retry-After", "1"),),
}
_ACCEPT_BACKLOG = 4096
_REMEMBERED_PORTS = 4096


class HttpListener:
    def __init__(self, handle: RequestHandler, capacity: Capacity) -> None:
        # In the modern era a disconnect is how a client cancels a request (http.drop-cancels).
        self._server = web.Server(handle, handler_cancellation=True)
        self._capacity = capacity
        self._recent_ports: deque[int] = deque(maxlen=_REMEMBERED_PORTS)

    async def listen(self, host: str, port: int) -> int:
        """Start accepting, and return the port. With port 0 the system chooses one."""
        self._sockets = await self._bind(host, port)
        ports = [sock.getsockname()[1] for sock in self._sockets.sockets]
        if len(set(ports)) > 1:  # a name with several addresses got a different port on each
            self._sockets.close()
            self._sockets = await self._bind(host, ports[0])
        return int(ports[0])

    @asynccontextmanager
    async def extra_port(self, address: str) -> AsyncIterator[int]:
        """Accept on one more port during the block. It is none that was given out lately."""
        with ExitStack() as repeats:  # they stay bound meanwhile, or the system may pick them again
            while True:
                sockets = await self._bind(address, 0)
                if (port := sockets.sockets[0].getsockname()[1]) not in self._recent_ports:
                    break
                repeats.callback(sockets.close)
        self._recent_ports.append(port)
        with closing(sockets):
            yield port

    async def _bind(self, host: str, port: int) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            lambda: Connection(self._server, self._capacity), host, port, backlog=_ACCEPT_BACKLOG
        )

    def stop_accepting(self) -> None:
        self._sockets.close()

    async def close(self) -> None:
        """Stop accepting, and drop every connection that is still open."""
        self.stop_accepting()
        for connection in self._server.connections:
            assert isinstance(connection, Connection)
            connection.drop()
        await asyncio.sleep(0)  # their handlers are cancelled on the loop's next turn


def refusal_response(error: ProtocolError) -> web.Response:
    """An error response that aiohttp writes, so that no trace has it, as for the control API."""
    return web.Response(
        status=error.status,
        body=orjson.dumps(jsonrpc.error(None, error, NEWEST)),
        content_type="application/json",
        headers=REFUSAL_HEADERS.get(error.status),
    )
