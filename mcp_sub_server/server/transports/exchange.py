"""One HTTP request to a run, and the response to it."""

import codecs
from typing import Any

from aiohttp import web

from mcp_sub_server.protocol import headers, jsonrpc, sse
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.revisions import ASSUMED, Revision
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.server.call import Call
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.base import Wire
from mcp_sub_server.wire.body import check_is_json
from mcp_sub_server.wire.connection import Connection
from mcp_sub_server.wire.request_head import RequestHead
from mcp_sub_server.wire.steps import END, Drop, Frame, Head, Headers, Message, Step

JSON_HEADERS: Headers = (("Content-Type", headers.JSON_MEDIA_TYPE),)
STREAM_HEADERS: Headers = (
    ("Content-Type", sse.MEDIA_TYPE),
    ("Cache-Control", "no-cache"),
    ("X-Accel-Buffering", "no"),  # http.no-buffering
)
# With a 503. Without it, a client may take the failure for the last word on a resource.
COME_BACK_SOON: Headers = (("Retry-After", "1"),)
_STREAM_HEAD = Head(200, STREAM_HEADERS, "chunked")
_ACCEPTED = Head(202)
_TAKES_STREAMS = frozenset({sse.MEDIA_TYPE, "text/*", "*/*"})

# What `message` is until a body has been parsed. Nothing replies to it with an id.
NO_MESSAGE = {"result": None}


class Exchange:
    """It is the outlet of its own request: the response is a stream once anything is written."""

    __slots__ = (
        "body",
        "call",
        "head",
        "header",
        "more_headers",
        "request",
        "run",
        "streaming",
        "transport",
        "verb",
        "wire",
        "wire_id",
    )
    ordered = False

    def __init__(
        self, run: Run, request: web.BaseRequest, head: RequestHead, wire: Wire, transport: str
    ) -> None:
        self.run = run
        self.request = request
        self.head = head
        self.header = head.header
        self.wire = wire
        self.wire_id = wire.id
        self.transport = transport
        self.verb = request.method
        self.body = b""
        self.streaming = False
        self.more_headers: Headers = ()
        self.call = Call(run, self._likely_revision(), NO_MESSAGE, self)

    @property
    def message(self) -> Any:
        return None if self.call.message is NO_MESSAGE else self.call.message

    @property
    def path(self) -> str:
        return self.request.path

    def _likely_revision(self) -> Revision:
        """What to word a refusal in, until a session or a message says more."""
        named, known = self.header(headers.PROTOCOL_VERSION), self.run.revisions
        if named is None:
            return ASSUMED if ASSUMED in known else known[0]
        for revision in known:
            if revision.name == named:
                return revision
        return known[-1]

    def parse(self) -> None:
        check_is_json(self.head)
        self.call.message = None  # if parsing fails: a message came, but its id cannot be read
        self.call.message = jsonrpc.parse(self.body.removeprefix(codecs.BOM_UTF8))

    def check_for_bom(self) -> None:
        if self.body.startswith(codecs.BOM_UTF8):
            self.call.tolerate("json.syntax", "the body begins with a byte order mark")

    def check_manners(self) -> None:
        """What a Streamable HTTP client must do, though we can serve it if it does not."""
        self.check_for_bom()
        self.body = b""  # a stream may stay open for days
        if sse.MEDIA_TYPE not in self.head.accepted:
            self._lacks(sse.MEDIA_TYPE)
        elif self.verb == "POST" and headers.JSON_MEDIA_TYPE not in self.head.accepted:
            self._lacks(headers.JSON_MEDIA_TYPE)

    def _lacks(self, media_type: str) -> None:
        accept = show(self.header("Accept") or "")
        self.call.tolerate("c.accept", f"Accept {accept} lacks {media_type}", 406)

    @property
    def prefers_json(self) -> bool:
        listed = self.head.accepted
        if listed.isdisjoint(_TAKES_STREAMS) and self.header("Accept"):  # with none, all will do
            return True
        return self.run.settings.json_response and listed != {sse.MEDIA_TYPE}

    def stream(self, *steps: Step) -> None:
        if self.streaming:
            self.wire.send(*steps)
            return
        self.streaming = True
        more = self.more_headers
        self.wire.send(
            Head(200, STREAM_HEADERS + more, "chunked") if more else _STREAM_HEAD, *steps
        )

    def expect_long_stream(self) -> None:
        assert isinstance(self.request.protocol, Connection)
        self.request.protocol.shrink_send_buffer()

    def fits_in_json(self, frame: Frame) -> bool:
        return not self.streaming and (frame.status != 200 or self.prefers_json)

    def respond(self, frame: Frame | None) -> None:
        """The last of the answer to a request. A cancelled one has no frame."""
        if frame is None:
            self.stream(END)
        elif self.fits_in_json(frame):
            if frame.status == 503:
                self.more_headers += COME_BACK_SOON
            head = Head(frame.status, JSON_HEADERS + self.more_headers, len(frame.data))
            self.wire.send(head, Message(frame, "json"), END)
        else:
            self.stream(Message(frame, "sse"), END)

    def accept(self) -> None:
        self.wire.send(_ACCEPTED, END)  # http.accepted-202

    def refuse(self, error: ProtocolError) -> None:
        if error.status == 401:
            self.more_headers += (("WWW-Authenticate", "Bearer"),)
        frame = self.call.refuse(error)
        if not self.streaming:
            self.respond(frame)
        elif self.verb == "GET":
            self.stream(END)  # no response belongs on this stream (http.get)
        else:
            self.stream(Message(frame, "sse"), END)

    def finish(self) -> None:
        """Undo the cycle with the call. Collecting it would add a sixth to a request's cost."""
        if self.call.outlet is self:  # else it is a legacy request, which may still be at work
            del self.call.outlet

    # As an outlet

    @property
    def congested(self) -> bool:
        return self.wire.congested

    async def drained(self) -> bool:
        return await self.wire.drained()

    def write(self, frame: Frame) -> None:
        if self.streaming:  # what `stream` would do, less a call for each of a change's hearers
            self.wire.send(Message(frame, "sse"))
        else:
            self.stream(Message(frame, "sse"))

    async def send(self, frame: Frame) -> bool:
        was_open = self.wire.open
        self.write(frame)
        return was_open

    async def interrupt(self) -> None:
        """With no event ids, the client could not come back."""

    def drop(self) -> None:
        self.wire.send(Drop())
