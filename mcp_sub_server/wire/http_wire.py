"""Writes one HTTP response to the socket, and records it in the trace.

A response is a series of steps (`steps.py`): a head, messages, an end. We encode them ourselves,
without aiohttp, so that a fault case can send broken HTTP and the trace has the exact bytes.
"""

import time
from email.utils import formatdate
from functools import lru_cache
from http.client import responses

from aiohttp import HttpVersion11, web

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.connection import FREE_BYTES, AcceptedConnection, parsed_head
from mcp_sub_server.wire.steps import MAX_UNSENT_BYTES, End, Head, Headers, Message, Raw, Step

# The fields of two trace records.
_HEAD = {"step": "head"}
_ENDED = {"how": "end", "by": "server"}


class HttpWire:
    __slots__ = (
        "_chunked",
        "_connection",
        "_extra_headers",
        "_has_body",
        "_is_http_11",
        "_recorder",
        "_request_body",
        "id",
        "idle",
        "keep_alive",
        "open",
    )

    def __init__(
        self, recorder: Recorder, wire_id: int, request: web.BaseRequest, extra_headers: Headers
    ) -> None:
        connection, parsed = request.protocol, parsed_head(request)
        assert isinstance(connection, AcceptedConnection)
        self.id = wire_id
        self.open = True
        # Nothing was written since `HttpServer.send_keep_alives` last set this.
        self.idle = False
        self._is_http_11 = parsed.version == HttpVersion11
        # HTTP's keep-alive, not SSE's: the connection may serve another request after this one.
        self.keep_alive = self._is_http_11 and not parsed.should_close
        self._recorder = recorder
        self._request_body = request.content
        self._connection = connection
        self._extra_headers = extra_headers
        self._has_body = parsed.method != "HEAD"
        self._chunked = False

    @property
    def congested(self) -> bool:
        return self._connection.congested

    async def drained(self) -> bool:
        if self._connection.congested:
            await self._connection.drained()
            if self._connection.transport is None:
                self.closed("disconnect", "client")
        return self.open

    def send(self, *steps: Step) -> None:
        """Write the steps in one write, without waiting. After the end they are ignored."""
        connection = self._connection
        transport = connection.transport
        if transport is None or transport.is_closing():
            self.closed("disconnect", "client")
        elif connection.congested and transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
            self.closed("stall", "server")
            connection.drop()
        if transport is None or not self.open:
            return
        self.idle = False
        output = b""
        for step in steps:
            if isinstance(step, Message):
                output += self._body(step.encode(), step.frame.about)
            elif isinstance(step, Head):
                output += self._head(step)
            elif isinstance(step, End):
                output += self._end()
                break
            elif isinstance(step, Raw):
                output += self._body(step.data, {"step": step.purpose})
            else:  # Drop
                transport.write(output)
                self.closed("reset" if step.reset else "drop", "server")
                connection.drop(reset=step.reset)
                return
        transport.write(output)

    def closed(self, how: str, by: str) -> None:
        """Record that the response ended early."""
        if self.open:
            self.open = self.keep_alive = False
            if self._connection.ended_as:  # one of our limits ended it, whatever the caller saw
                how, by = self._connection.ended_as, "server"
            self._recorder.record("close", self.id, {"how": how, "by": by})

    def _head(self, head: Head) -> bytes:
        self._connection.responding = True
        body = head.body
        if body == "chunked" and not self._is_http_11:  # HTTP/1.0 has no chunks
            body = "close"
        # With some of the request still unread, the start of the next one could not be found.
        if body == "close" or not self._request_body.is_eof():
            self.keep_alive = False
        self._chunked = body == "chunked" and self._has_body
        keep_alive = self.keep_alive or head.status < 200  # after a 1xx, the final head follows
        headers = head.headers + self._extra_headers
        data = encode_head(head.status, headers, body, keep_alive, int(time.time()))
        if len(data) > FREE_BYTES:  # too large to cache, as when it echoes a CORS preflight
            encode_head.cache_clear()
        self._recorder.record("out", self.id, _HEAD, data)
        return data

    def _body(self, data: bytes, about: Json) -> bytes:
        if not self._has_body:
            return b""
        self._recorder.record("out", self.id, about, data)
        # An empty chunk would end the body.
        return b"%x\r\n%b\r\n" % (len(data), data) if self._chunked and data else data

    def _end(self) -> bytes:
        self.open = False
        self._recorder.record("close", self.id, _ENDED)
        return b"0\r\n\r\n" if self._chunked else b""


@lru_cache(maxsize=256)
def encode_head(
    status: int, headers: Headers, body: int | str, keep_alive: bool, now: int
) -> bytes:
    """`now` is in whole seconds, so a cached head is used only while its Date is right."""
    lines = [f"HTTP/1.1 {status} {responses.get(status, '')}"]
    lines += [f"{name}: {value}" for name, value in headers]
    if not keep_alive:
        lines.append("Connection: close")
    if body == "chunked":
        lines.append("Transfer-Encoding: chunked")
    elif body != "close" and status not in (103, 204, 304):
        lines.append(f"Content-Length: {body}")
    if all(name.lower() != "date" for name, _ in headers):  # a proxied response has its own
        lines.append(_date_line(now))
    return "\r\n".join([*lines, "", ""]).encode("latin-1")


@lru_cache(maxsize=1)
def _date_line(now: int) -> str:
    return f"Date: {formatdate(now, usegmt=True)}"
