"""TCP connections, and all of our code that depends on aiohttp's internals.

On a connection that we accept, aiohttp parses what comes in and we write every byte that goes out.
`AcceptedConnection` also holds the client to the limits of a `Capacity`: on connections, on request
bytes that wait for a response, and on output that is not being read.

The second half of the module adjusts aiohttp's client, for the tap and for our own client.

These internals can change in any release, so setup.cfg allows one minor version of aiohttp.
"""

import asyncio
import socket
import struct
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import aiohttp
import orjson
from aiohttp import StreamReader, web
from aiohttp.http import RawRequestMessage, StreamWriter
from yarl import URL

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import limit_reached, refusal, shorten
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.wire import steps as wire

# A request of up to this size is always admitted. Nearly all are smaller.
FREE_BYTES = 32 * 2**10
# The bytes of all larger requests together, from their first byte until they are answered.
MAX_HELD_BYTES = 128 * 2**20
# The bytes of all output that clients have yet to read.
MAX_WAITING_BYTES = 256 * 2**20
# For requests beside the streams, so that a server full of streams still answers its control API.
_SPARE_CONNECTIONS = 4096
# For the files that we open, and for the connections that we accept only to refuse.
_SPARE_DESCRIPTORS = 64


class Capacity:
    def __init__(self, max_streams: int, max_body_bytes: int) -> None:
        self.max_connections = min(max_streams + _SPARE_CONNECTIONS, _descriptors())
        self.connections = 0
        self.max_held_bytes = max(MAX_HELD_BYTES, 2 * max_body_bytes)
        self.held_bytes = 0
        # How to drop each connection whose output is waiting, and its size. The oldest is first.
        self._waiting: dict[Callable[[], None], int] = {}
        self._waiting_bytes = 0

    def start_waiting(self, drop: Callable[[], None], size: int) -> None:
        """Past the bound, the connections whose output has waited longest are dropped."""
        self._waiting_bytes += size
        while self._waiting and self._waiting_bytes > MAX_WAITING_BYTES:
            drop_oldest = next(iter(self._waiting))
            self.stop_waiting(drop_oldest)
            drop_oldest()
        self._waiting[drop] = size

    def stop_waiting(self, drop: Callable[[], None]) -> None:
        self._waiting_bytes -= self._waiting.pop(drop, 0)


def _descriptors() -> int:
    if sys.platform == "win32":
        return sys.maxsize
    import resource

    limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return sys.maxsize if limit == resource.RLIM_INFINITY else limit - _SPARE_DESCRIPTORS


# Connections that we accept

# How long a connection may have no request under way. A head that never ends counts as none.
IDLE_SECONDS = 120
MAX_HEADER_BYTES = 16 * 2**10
# By default the kernel would hold megabytes for each stream that is not being read. With less
# than this, loopback has room for one segment only, and each waits for a delayed acknowledgment.
_STREAM_SEND_BUFFER = 64 * 2**10
_NO_LINGER = struct.pack("HH" if sys.platform == "win32" else "ii", 1, 0)
_REFUSAL_SECONDS = 1
_OVER_CAPACITY = (
    b"HTTP/1.1 503 Service Unavailable\r\nContent-Type: application/json\r\nRetry-After: 1\r\n"
    b"Connection: close\r\nContent-Length: %d\r\n\r\n%b"
)


class AcceptedConnection(web.RequestHandler):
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
        # For the trace: how one of our limits ended the connection, if one did.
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


def parsed_head(request: web.BaseRequest) -> RawRequestMessage:
    """The request's properties give the same, but each for a call and an entry in its cache."""
    return request._message


class Written(web.StreamResponse):
    """Tells aiohttp that the response has been written, and whether the connection can go on."""

    def __init__(self, keep_alive: bool) -> None:
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None


class HalfClosingConnection(AcceptedConnection):
    """For the tap: a client may close its sending side after a request, and still read the answer.

    On the wire a half-close looks like a disconnect, since both are a FIN. So the tap passes the
    FIN on, and the upstream takes it for one or the other, as it would without the tap.
    """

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


# Connections that we open


class _ExactRequest(aiohttp.ClientRequest):
    """A request that we write ourselves, since aiohttp drops header bytes that are not UTF-8."""

    exact_body: bytes
    half_closed: asyncio.Future[None]
    _connection: aiohttp.connector.Connection | None = None

    async def send(self, conn: aiohttp.connector.Connection) -> aiohttp.ClientResponse:
        assert conn.transport is not None and conn.protocol is not None
        lines = [f"{self.method} {self.url.raw_path_qs} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in self.headers.items()]
        head = "\r\n".join([*lines, "", ""]).encode(errors="surrogateescape")
        conn.transport.write(head + self.exact_body)
        self._connection = conn
        self.half_closed.add_done_callback(self.half_close)
        return aiohttp.ClientResponse(
            self.method,
            self.url,
            writer=None,
            continue100=None,
            timer=self._timer,
            request_info=self.request_info,
            traces=[],
            loop=self.loop,
            session=self.session,
            stream_writer=StreamWriter(conn.protocol, self.loop),
        )

    def half_close(self, _: object) -> None:
        connection = self._connection
        if connection and connection.protocol is not None and (transport := connection.transport):
            connection.protocol.force_close()  # it cannot carry another request
            if transport.can_write_eof():
                transport.write_eof()
            else:  # asyncio's TLS has no half-close
                transport.close()


def exact_session(**options: Any) -> aiohttp.ClientSession:
    """A session for `send_exactly`."""
    session = aiohttp.ClientSession(request_class=_ExactRequest, **options)
    # aiohttp would send a GET or a DELETE again if its connection closed with no answer.
    session._retry_connection = False
    return session


async def send_exactly(
    session: aiohttp.ClientSession,
    verb: str,
    url: URL,
    headers: list[tuple[str, str]],
    body: bytes,
    half_closed: asyncio.Future[None],
) -> aiohttp.ClientResponse:
    """Send one request. If `half_closed` is done before the response comes, send a FIN too."""

    async def prepare(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        assert isinstance(request, _ExactRequest)
        request.exact_body, request.half_closed = body, half_closed
        try:
            return await send(request)
        finally:
            half_closed.remove_done_callback(request.half_close)

    return await session.request(
        verb, url, headers=headers, data=body or None, allow_redirects=False, middlewares=[prepare]
    )


def read_before_break(content: StreamReader) -> bytes:
    """The bytes that came before a connection broke. aiohttp raises the error ahead of them."""
    return content._read_nowait(-1)


def end_body_with_socket(response: aiohttp.ClientResponse) -> None:
    """On a malformed chunk aiohttp closes the socket, but leaves the body's reader waiting."""

    def end_body(_: object) -> None:
        if not response.content.is_eof() and response.content.exception() is None:
            response.content.set_exception(aiohttp.ClientPayloadError("the body is malformed"))

    def forget(closed: asyncio.Future[None]) -> None:
        closed.remove_done_callback(end_body)

    if response.connection and response.connection.protocol is not None:
        if closed := response.connection.protocol.closed:
            # A connection may be used again, and must not gain a callback with each response.
            closed.remove_done_callback(_collect)
            closed.add_done_callback(_collect)
            closed.add_done_callback(end_body)
            response.content.on_eof(lambda: forget(closed))
        else:
            end_body(None)


def _collect(closed: asyncio.Future[None]) -> None:
    if not closed.cancelled():
        closed.exception()  # or asyncio would log it
