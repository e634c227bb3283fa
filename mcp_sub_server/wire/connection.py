"""A TCP connection. aiohttp parses what comes in, and we write every byte that goes out.

This is the only module that depends on aiohttp's internals, which is why setup.cfg allows one
minor version of it.
"""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from typing import Any, cast

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import limit_reached, refusal, shorten
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.wire import base as wire
from mcp_sub_server.wire.capacity import FREE_BYTES, Capacity

# How long a connection may have no request under way. A head that never ends counts as none.
IDLE_SECONDS = 120
MAX_HEADER_BYTES = 16 * 2**10
# Left alone, the kernel would hold megabytes for each stream that is not being read. With less
# than this, loopback has room for one segment only, and each waits for a delayed acknowledgment.
_STREAM_SEND_BUFFER = 64 * 2**10
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
_REFUSAL_SECONDS = 1
_OVER_CAPACITY = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b"
)


class Connection(web.RequestHandler):
    __slots__ = (
        "_capacity",
        "_held",
        "_refusal",
        "_socket",
        "_stall_timer",
        "_unanswered",
        "_writable",
        "congested",
        "ended_as",
        "responding",
    )

    def __init__(self, server: web.Server, capacity: Capacity) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            access_log=cast(Any, None),
            max_field_size=MAX_HEADER_BYTES,
            max_headers=100,
            auto_decompress=False,
        )
        # The kernel has not taken all that was written.
        self.congested = False
        # A response has begun, so no refusal can be written.
        self.responding = False
        # How the trace should say that it ended, if one of the limits here has ended it.
        self.ended_as: str | None = None
        self._capacity = capacity
        self._unanswered = 0
        self._held = 0
        self._refusal = b""
        self._stall_timer: asyncio.TimerHandle | None = None
        self._writable: asyncio.Event | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # aiohttp forgets a transport that it closes, though closing waits for the client to read.
        self._socket = cast(asyncio.Transport, transport)
        # Writing is then paused exactly while the kernel has not taken everything.
        self._socket.set_write_buffer_limits(high=0)
        super().connection_made(transport)
        self._capacity.connections += 1
        if self._capacity.connections > self._capacity.max_connections:
            self._refuse("connections", self._capacity.max_connections)

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._capacity.connections -= 1
        self._capacity.held_bytes -= self._held
        self._held = 0
        self._stop_waiting()

    # What comes in

    def data_received(self, data: bytes) -> None:
        self._unanswered += len(data)
        if self._unanswered > FREE_BYTES and not self.ended_as:
            self._count_held_input()
        if not self.ended_as:
            super().data_received(data)
        elif self._refusal:
            self._socket.write(self._refusal)
            self._refusal = b""

    def _count_held_input(self) -> None:
        capacity, more = self._capacity, self._unanswered - self._held
        if capacity.held_bytes + more > capacity.max_held_bytes:
            self._refuse("bytes of large requests", capacity.max_held_bytes)
        else:
            capacity.held_bytes += more
            self._held += more

    def log_access(self, *_: Any, **__: Any) -> None:
        """aiohttp calls this after each response. The request's bytes no longer count as held."""
        self._capacity.held_bytes -= self._held
        self._held = self._unanswered = 0
        self.responding = False

    def _refuse(self, what: str, limit: int) -> None:
        """Parse nothing more, and refuse the request as soon as some of it has come."""
        self.ended_as = "drop"
        if not self.responding:
            body = orjson.dumps(jsonrpc.error(None, limit_reached(what, limit), NEWEST))
            self._refusal = _OVER_CAPACITY % (len(body), body)
        # Closing on unread bytes sends a reset, which could overtake the refusal.
        asyncio.get_running_loop().call_later(_REFUSAL_SECONDS, self.drop)

    # What goes out, whether we write it or aiohttp does

    def pause_writing(self) -> None:
        super().pause_writing()
        self.congested = True
        self._watch_for_stall()
        self._capacity.start_waiting(self._drop_as_stalled, self._socket.get_write_buffer_size())

    def resume_writing(self) -> None:
        super().resume_writing()
        self.congested = False
        self._stop_waiting()

    def _watch_for_stall(self, unsent_before: int | None = None) -> None:
        unsent = self._socket.get_write_buffer_size()
        if unsent_before is None or unsent < unsent_before:
            loop = asyncio.get_running_loop()
            self._stall_timer = loop.call_later(wire.STALL_SECONDS, self._watch_for_stall, unsent)
        else:
            self._drop_as_stalled()

    def _drop_as_stalled(self) -> None:
        self.ended_as = "stall"
        self.drop()

    def _stop_waiting(self) -> None:
        self._capacity.stop_waiting(self._drop_as_stalled)
        if self._stall_timer:
            self._stall_timer.cancel()
        if self._writable:
            self._writable.set()
        self._stall_timer = self._writable = None

    async def drained(self) -> None:
        while self.transport and self.congested:
            self._writable = self._writable or asyncio.Event()
            await self._writable.wait()

    def shrink_send_buffer(self) -> None:
        self._set_option(socket.SO_SNDBUF, _STREAM_SEND_BUFFER)

    def drop(self, *, reset: bool = False) -> None:
        if reset:
            self._set_option(socket.SO_LINGER, _NO_LINGER)
        self._socket.abort()  # `close` would wait for a stalled reader for ever

    def _set_option(self, option: int, value: int | bytes) -> None:
        if self.transport and (sock := self.transport.get_extra_info("socket")):
            with suppress(OSError):  # the client has gone already
                sock.setsockopt(socket.SOL_SOCKET, option, value)

    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """Input that is not valid HTTP is refused in JSON too, with no traceback in the log."""
        cause = (message or "internal error").partition("\n")[0].encode(errors="replace").decode()
        error = refusal(f"bad HTTP request: {shorten(cause)}")
        body = orjson.dumps(jsonrpc.error(None, error, NEWEST))
        response = web.Response(status=status, body=body, content_type="application/json")
        response.force_close()
        return response


class Written(web.StreamResponse):
    """Tells aiohttp that the response has been written, and whether the connection can go on."""

    def __init__(self, keep_alive: bool) -> None:
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None
