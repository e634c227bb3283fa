"""One HTTP response, written byte by byte."""

import time
from email.utils import formatdate
from functools import lru_cache
from http.client import responses

from aiohttp import HttpVersion11, web

from mcp_sub_server.server.run import Run
from mcp_sub_server.transports.connection import Connection
from mcp_sub_server.transports.steps import Drop, End, Head, Headers, Message, Step
from mcp_sub_server.transports.wire import MAX_UNSENT_BYTES

_HEAD = {"step": "head"}
_ENDED = {"how": "end", "by": "server"}


class HttpWire:
    __slots__ = (
        "_chunked",
        "_connection",
        "_extra_headers",
        "_has_body",
        "_request",
        "_run",
        "id",
        "keep_alive",
        "open",
    )

    def __init__(self, run: Run, request: web.BaseRequest, extra_headers: Headers) -> None:
        assert isinstance(request.protocol, Connection)
        self.id = run.environment.store.next_wire()
        self.open = True
        self.keep_alive = request.keep_alive and request.version == HttpVersion11
        self._run = run
        self._request = request
        self._connection = request.protocol
        self._extra_headers = extra_headers
        self._has_body = request.method != "HEAD"
        self._chunked = False

    @property
    def congested(self) -> bool:
        return self._connection.writing_paused

    async def drained(self) -> bool:
        if self._connection.writing_paused:
            await self._connection.drained()
            if self._connection.transport is None:
                self.closed("disconnect", "client")
        return self.open

    def send(self, *steps: Step) -> None:
        connection = self._connection
        transport = connection.transport
        if transport is None or transport.is_closing():
            self.closed("disconnect", "client")
        elif connection.writing_paused and transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.closed("stall", "server")
            connection.drop()
        if transport is None or not self.open:
            return
        output = []
        for step in steps:
            if isinstance(step, Head):
                output.append(self._head(step))
            elif isinstance(step, End):
                self.open = False
                self._run.record("close", self.id, _ENDED)
                if self._chunked:
                    output.append(b"0\r\n\r\n")
                break
            elif isinstance(step, Drop):
                transport.write(b"".join(output))
                self.closed("reset" if step.reset else "drop", "server")
                connection.drop(reset=step.reset)
                return
            elif self._has_body:
                if isinstance(step, Message):
                    data, about = step.encode(), step.frame.about
                else:
                    data, about = step.data, {"step": step.purpose}
                self._run.record("out", self.id, about, data)
                # An empty chunk would end the body.
                output.append(
                    b"%x\r\n%b\r\n" % (len(data), data) if self._chunked and data else data
                )
        transport.write(b"".join(output))

    def closed(self, how: str, by: str) -> None:
        """Note an end other than the proper one."""
        if self.open:
            self.open = self.keep_alive = False
            if self._connection.ended_as:  # whatever the caller saw came of that
                how, by = self._connection.ended_as, "server"
            self._run.record("close", self.id, {"how": how, "by": by})

    def _head(self, head: Head) -> bytes:
        self._connection.responding = True
        body = head.body
        if body == "chunked" and self._request.version != HttpVersion11:
            body = "close"
        if body == "close" or not self._request.content.is_eof():
            self.keep_alive = False
        self._chunked = body == "chunked" and self._has_body
        goes_on = self.keep_alive or head.status < 200  # the real head is still to come
        data = _encode_head(head.status, head.headers + self._extra_headers, goes_on)
        if body == "chunked":
            data += b"Transfer-Encoding: chunked\r\n"
        elif body != "close" and head.status not in (103, 204, 304):
            data += b"Content-Length: %d\r\n" % body
        data += _date_line(int(time.time()))
        self._run.record("out", self.id, _HEAD, data)
        return data


@lru_cache(maxsize=256)
def _encode_head(status: int, headers: Headers, keep_alive: bool) -> bytes:
    lines = [f"HTTP/1.1 {status} {responses.get(status, '')}"]
    lines += [f"{name}: {value}" for name, value in headers]
    if not keep_alive:
        lines.append("Connection: close")
    return "".join(f"{line}\r\n" for line in lines).encode("latin-1")


@lru_cache(maxsize=1)
def _date_line(now: int) -> bytes:
    return f"Date: {formatdate(now, usegmt=True)}\r\n\r\n".encode()


class Written(web.StreamResponse):
    """Tells aiohttp that the response has been written, and whether the connection can go on."""

    def __init__(self, keep_alive: bool) -> None:
        self._keep_alive = keep_alive

    async def prepare(self, request: web.BaseRequest) -> None:
        return None

    async def write_eof(self, data: bytes = b"") -> None:
        return None
