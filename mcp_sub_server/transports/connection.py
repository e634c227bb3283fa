"""A TCP connection. aiohttp parses what comes in, and we write every byte that goes out."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from typing import Any, cast

import orjson
from aiohttp import web

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import refusal, shorten
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.transports import wire

# With no request under way, which takes in a request whose head never ends.
IDLE_SECONDS = 120
MAX_HEADER_BYTES = 16 * 2**10
# Left alone, the kernel would hold megabytes for each stream that is not being read.
_STREAM_SEND_BUFFER = 32 * 2**10
_LINGER_NOT_AT_ALL = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)


class Connection(web.RequestHandler):
    __slots__ = ("_writable",)

    def __init__(self, server: web.Server) -> None:
        super().__init__(
            server,
            loop=asyncio.get_running_loop(),
            keepalive_timeout=IDLE_SECONDS,
            access_log=cast(Any, None),
            max_field_size=MAX_HEADER_BYTES,
            max_headers=100,
            auto_decompress=False,
        )
        self._writable: asyncio.Event | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        # Writing is then paused exactly while the kernel has not taken everything.
        cast(asyncio.Transport, transport).set_write_buffer_limits(high=0)
        super().connection_made(transport)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._wake()

    def connection_lost(self, exc: BaseException | None) -> None:
        super().connection_lost(exc)
        self._wake()

    def _wake(self) -> None:
        if self._writable:
            self._writable.set()
            self._writable = None

    async def drained(self) -> None:
        while self.transport and self.writing_paused:
            unsent = self.transport.get_write_buffer_size()
            self._writable = self._writable or asyncio.Event()
            try:
                async with asyncio.timeout(wire.STALL_SECONDS):
                    await self._writable.wait()
            except TimeoutError:
                if self.transport and self.transport.get_write_buffer_size() >= unsent:
                    self.drop()
                    return

    def shrink_send_buffer(self) -> None:
        self._set_option(socket.SO_SNDBUF, _STREAM_SEND_BUFFER)

    def drop(self, *, reset: bool = False) -> None:
        if reset:
            self._set_option(socket.SO_LINGER, _LINGER_NOT_AT_ALL)
        if self.transport:
            self.transport.abort()  # `close` would wait for a stalled reader for ever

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
        """What is not even HTTP is refused in JSON too, and is worth no traceback."""
        cause = (message or "internal error").partition("\n")[0].encode(errors="replace").decode()
        error = refusal(f"bad HTTP request: {shorten(cause)}")
        body = orjson.dumps(jsonrpc.error(None, error, NEWEST))
        response = web.Response(status=status, body=body, content_type="application/json")
        response.force_close()
        return response
