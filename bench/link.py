"""An HTTP/1.1 client that costs less than the servers it loads, and can misbehave on purpose."""

import asyncio
import re
import socket
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import orjson

HOST = "127.0.0.1"


@dataclass(slots=True)
class Response:
    status: int
    head: bytes
    body: bytearray = field(default_factory=bytearray)

    def header(self, name: str) -> str | None:
        start = self.head.lower().find(f"\r\n{name}:".lower().encode())
        if start < 0:
            return None
        return self.head[start + len(name) + 3 :].partition(b"\r\n")[0].strip().decode()

    def json(self) -> Any:
        """The body, or the last event of a stream."""
        if self.body.startswith((b"{", b"[")):
            return orjson.loads(self.body)
        return orjson.loads(re.findall(rb"^data: (.*)", self.body, re.MULTILINE)[-1])


class Link(asyncio.Protocol):
    """One connection, with one request at a time."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self.response: Response | None = None
        # Takes each chunk of a streamed body, which is then not kept.
        self.on_chunk: Callable[[bytes], None] | None = None
        self._unread = b""
        self._length: int | None = None
        self._awaited: asyncio.Future[Response] | None = None

    def request(self, data: bytes) -> asyncio.Future[Response]:
        """Done at the end of the response, or with `on_chunk` as soon as a stream has begun."""
        self.response = None
        self._awaited = asyncio.get_running_loop().create_future()
        self.transport.write(data)
        return self._awaited

    def close(self) -> None:
        self.transport.abort()

    def connection_made(self, transport: Any) -> None:
        self.transport: asyncio.Transport = transport

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        if self._awaited and not self._awaited.done():
            self._awaited.set_exception(ConnectionError("closed before the answer was complete"))

    def data_received(self, data: bytes) -> None:
        data = self._unread + data
        if self.response is None:
            head, found, rest = data.partition(b"\r\n\r\n")
            if not found:
                self._unread = data
                return
            data, self.response = rest, Response(int(head[9:12]), head)
            length = self.response.header("content-length")
            self._length = None if length is None else int(length)
        if self._length is None:
            self._unread = self._take_chunks(self.response, data)
            if self.on_chunk:
                self._answer(self.response)
        else:
            self._unread = b""
            self.response.body += data
            if len(self.response.body) >= self._length:
                self._answer(self.response)

    def _take_chunks(self, response: Response, data: bytes) -> bytes:
        at = 0
        while (line_end := data.find(b"\r\n", at)) >= 0:
            size = int(data[at:line_end], 16)
            end = line_end + 2 + size
            if len(data) < end + 2:
                break
            chunk, at = data[line_end + 2 : end], end + 2
            if not size:
                self._answer(response)
            elif self.on_chunk:
                self.on_chunk(chunk)
            else:
                response.body += chunk
        return data[at:]

    def _answer(self, response: Response) -> None:
        if self._awaited and not self._awaited.done():
            self._awaited.set_result(response)


async def connect(port: int, *, narrow: bool = False) -> Link:
    """A `narrow` link takes only a few kilobytes before the server feels that it is not read."""
    loop, sock = asyncio.get_running_loop(), socket.socket()
    try:
        if narrow:
            sock.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        sock.setblocking(False)
        await loop.sock_connect(sock, (HOST, port))
    except BaseException:
        sock.close()
        raise
    return (await loop.create_connection(Link, sock=sock))[1]


async def ask(port: int, data: bytes) -> Response:
    """One request, on a connection of its own."""
    link = await connect(port)
    try:
        return await link.request(data)
    finally:
        link.close()


def http(port: int, verb: str, path: str, body: Any = None, headers: Any = ()) -> bytes:
    """A request. A `body` that is not bytes is sent as JSON."""
    data = b"" if body is None else body if isinstance(body, bytes) else orjson.dumps(body)
    fields = {"Host": f"{HOST}:{port}", "Accept": "application/json, text/event-stream"}
    if data:
        fields |= {"Content-Type": "application/json", "Content-Length": str(len(data))}
    lines = [f"{name}: {value}\r\n" for name, value in (fields | dict(headers)).items()]
    return f"{verb} {path} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + data
