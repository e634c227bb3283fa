"""One HTTP request to a run, and the response to it."""

import codecs
from typing import Any

from aiohttp import web

from mcp_sub_server.protocol import headers, jsonrpc, sse
from mcp_sub_server.protocol.revisions import ASSUMED, Revision
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.rules.checks.http import check_accept_header
from mcp_sub_server.rules.checks.message import BYTE_ORDER_MARK
from mcp_sub_server.server.request import Sender
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.connection import AcceptedConnection
from mcp_sub_server.wire.listener import REFUSAL_HEADERS, RequestHead, check_is_json
from mcp_sub_server.wire.steps import END, Drop, Frame, Head, Headers, Message, Step, Wire

JSON_HEADERS: Headers = (("Content-Type", headers.JSON_MEDIA_TYPE),)
STREAM_HEADERS: Headers = (
    ("Content-Type", sse.MEDIA_TYPE),
    ("Cache-Control", "no-cache"),
    ("X-Accel-Buffering", "no"),  # http.no-buffering
)
_STREAM_HEAD = Head(200, STREAM_HEADERS, "chunked")
_ACCEPTED = Head(202)
_TAKES_STREAMS = frozenset({sse.MEDIA_TYPE, "text/*", "*/*"})


class Exchange:
    """Holds the request, and writes the response to a `Wire`.

    The response is one JSON body or an SSE stream. Once a notification has been written, it can
    only be a stream.
    """

    __slots__ = (
        "_has_byte_order_mark",
        "body",
        "head",
        "header",
        "may_stream",
        "message",
        "message_was_posted",
        "more_headers",
        "request",
        "run",
        "stream_has_begun",
        "transport",
        "verb",
        "wire",
        "wire_id",
    )

    def __init__(
        self, run: Run, request: web.BaseRequest, head: RequestHead, wire: Wire, transport: str
    ) -> None:
        self.run = run
        self.request = request
        self.head = head
        # A function, which looks up a request header by name.
        self.header = head.header
        # The HTTP method. In this project "method" is always the JSON-RPC one.
        self.verb = head.verb
        self.transport = transport
        self.body = b""
        # True also for one that could not be read or parsed. `message` then stays None.
        self.message_was_posted = False
        self.message: Any = None
        self._has_byte_order_mark = False

        self.wire = wire
        self.wire_id = wire.id
        self.more_headers: Headers = ()
        # Whether a result goes out as SSE or as one JSON body. If Accept allows only one of the
        # two, that decides. Otherwise the run's settings do.
        if head.accepted.isdisjoint(_TAKES_STREAMS) and head.header("Accept"):
            self.may_stream = False
        else:
            self.may_stream = not run.settings.json_response or head.accepted == {sse.MEDIA_TYPE}
        self.stream_has_begun = False

    # The request

    @property
    def path(self) -> str:
        return self.request.path

    def parse(self) -> None:
        """Set `message` from the body, or raise ProtocolError."""
        body, self.body = self.body, b""  # free it, since a stream may stay open for days
        check_is_json(self.head)
        self.message_was_posted = True
        self._has_byte_order_mark = body.startswith(codecs.BOM_UTF8)
        self.message = jsonrpc.parse(body.removeprefix(codecs.BOM_UTF8))

    def revision_in_header(self) -> Revision:
        """The revision for an error response, when neither a session nor a message names one."""
        named, known = self.header(headers.PROTOCOL_VERSION), self.run.revisions
        if named is None:
            return ASSUMED if ASSUMED in known else known[0]
        return next((revision for revision in known if revision.name == named), known[-1])

    def refuse_if_strict(self, sender: Sender) -> None:
        """A strict run refuses a byte order mark or a wrong Accept, which any other run serves."""
        if not self.run.settings.strict:
            return
        if self._has_byte_order_mark:
            sender.enforce(BYTE_ORDER_MARK)
        if self.transport == STREAMABLE:
            sender.enforce(check_accept_header(self.verb, self.header("Accept")), 406)

    # The response

    def respond_accepted(self) -> None:
        self.wire.send(_ACCEPTED, END)  # http.accepted-202

    def stream(self, *steps: Step) -> None:
        """Write to the SSE stream. The first call sends the status line and headers too."""
        if self.stream_has_begun:
            self.wire.send(*steps)
            return
        self.stream_has_begun = True
        more = self.more_headers
        self.wire.send(
            Head(200, STREAM_HEADERS + more, "chunked") if more else _STREAM_HEAD, *steps
        )

    def expect_long_stream(self) -> None:
        """Keep the kernel from buffering megabytes for a subscriber that stops reading."""
        assert isinstance(self.request.protocol, AcceptedConnection)
        self.request.protocol.shrink_send_buffer()

    def is_sent_as_json(self, frame: Frame) -> bool:
        """An error with a status of its own is always JSON, since a stream's status is 200."""
        return not self.stream_has_begun and (frame.status != 200 or not self.may_stream)

    def respond(self, frame: Frame | None) -> None:
        """Send the response to a request, and end. A cancelled request has no frame."""
        if frame is None:
            self.stream(END)
        elif self.is_sent_as_json(frame):
            all_headers = JSON_HEADERS + self.more_headers + REFUSAL_HEADERS.get(frame.status, ())
            head = Head(frame.status, all_headers, len(frame.data))
            self.wire.send(head, Message(frame, "json"), END)
        else:
            self.stream(Message(frame, "sse"), END)

    def refuse(self, sender: Sender, error: Exception) -> None:
        """Respond with the JSON-RPC error for `error`, and record why."""
        if self.message_was_posted:
            frame = sender.refuse(error, self.message)
        else:
            frame = sender.refuse_http_request(error)
        # No response belongs on a GET stream that has begun (http.get).
        self.respond(None if self.stream_has_begun and self.verb == "GET" else frame)

    # The `Outlet` protocol (server/frames.py), through which a handler writes

    @property
    def congested(self) -> bool:
        return self.wire.congested

    async def drained(self) -> bool:
        return await self.wire.drained()

    def write(self, frame: Frame) -> None:
        # As `stream` does, with one call less, since this runs for each subscriber of a change.
        if self.stream_has_begun:
            self.wire.send(Message(frame, "sse"))
        else:
            self.stream(Message(frame, "sse"))

    async def send(self, frame: Frame) -> bool:
        was_open = self.wire.open
        self.write(frame)
        return was_open

    async def interrupt(self) -> None:
        """Does nothing: these events have no ids, so the client could not resume."""

    def drop(self) -> None:
        self.wire.send(Drop())
