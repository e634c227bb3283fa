"""A legacy SSE stream, which can outlive its connection.

An event's id names its stream and its number in the session, as in `g7-12` (http.event-id).
`p` is the stream of a posted request and `g` one that GET opened; 7 is the wire it began on.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

import orjson

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.messages.sender import Sender
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.subscriptions.feed import Feed
from mcp_sub_server.server.subscriptions.streams import Ending
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.server.wakeup import Wakeup
from mcp_sub_server.store.base import Sent
from mcp_sub_server.wire.steps import END, Frame, Message, Raw, Step

RETRY_MILLISECONDS = 500
# How the names of the two kinds of stream begin.
POSTED, STANDALONE = "p", "g"

_EVENT_ID = re.compile(r"([gp][0-9]{1,18})-([0-9]{1,18})")
_RETRY = Raw(sse.retry(RETRY_MILLISECONDS), "retry")


def parse_event_id(event_id: str) -> tuple[str, int]:
    """The stream and the number, or ("", 0) for an id that is not one of ours."""
    match = _EVENT_ID.fullmatch(event_id)
    return (match[1], int(match[2])) if match else ("", 0)


class ResumableStream:
    __slots__ = (
        "_begun",
        "_closed",
        "_exchange",
        "_name",
        "_sender",
        "_store",
        "_wakeup",
        "streamed",
        "wire_id",
    )

    def __init__(self, exchange: Exchange, sender: Sender, name: str) -> None:
        self.wire_id = exchange.wire_id
        self.streamed = exchange.streamed
        self._exchange = exchange
        self._sender = sender
        self._store = exchange.run.store
        self._name = name
        self._begun = False
        # This connection is done with, though the stream may go on.
        self._closed = False
        self._wakeup = Wakeup()

    @property
    def session_id(self) -> str:
        return self._sender.session.id if self._sender.session else ""

    # The stream of a POST

    async def begin(self) -> None:
        if not self._begun:
            await self.send(None)

    async def respond(self, frame: Frame | None) -> None:
        """Send the response, which ends the stream. A cancelled request has no frame."""
        exchange = self._exchange
        try:
            if frame and frame.about["answers"] == "initialize" and "result" in frame.message:
                exchange.more_headers = ((headers.SESSION_ID, self.session_id),)
            if frame and exchange.is_sent_as_json(frame):
                exchange.respond(frame)
            else:
                await self.send(frame, last=True)
        except Exception as error:
            exchange.refuse(self._sender, error)
        finally:
            self._closed = True
            self._wakeup.set()

    async def until_closed(self) -> None:
        if not self._begun and not self._closed:
            await self._wakeup.wait()  # most requests are answered by the time that this wakes
        if not self._closed:
            with self._when_resumed_elsewhere(self.close_connection):
                while not self._closed:
                    await self._wakeup.wait()

    # A GET

    async def serve_session(self, after: int | None) -> None:
        """Serve the session's own stream, after replaying what a resuming client has missed."""
        feed = Feed(self._exchange.run, self.session_id, self)
        if after is None:
            await self.begin()
        else:
            await self._take_over()
            kept = await self._store.replay(self.session_id, self._name, after)
            if not kept or kept[0].number != after:
                # Some of what it missed is no longer kept, so have it read everything again.
                await self._store.repeat_all(self.session_id)
            self._replay([sent for sent in kept if sent.number > after])

        def stop() -> None:
            self.close_connection()
            feed.end("silence")

        with self._when_resumed_elsewhere(stop):
            await feed.serve()
        self.close_connection()

    async def resume_request(self, after: int) -> None:
        """Pick up a request's stream, on whichever replica the request is being served.

        If the request has nothing more to give, the stream stays open and silent. It may carry no
        other stream's messages (http.one-stream), and ending it would make the client come back.
        """
        run, session_id = self._exchange.run, self.session_id
        resumed = _ResumedRequest(self)
        run.streams[resumed] = None
        try:
            with (
                self._when_resumed_elsewhere(self.close_connection),
                run.signals.open(self._address("sent"), lambda _: self._wakeup.set()),
                run.signals.open(address("ended", session_id), lambda _: self.close_connection()),
            ):
                await self._take_over()
                while await self.drained() and not self._closed:
                    if missed := await self._store.replay(session_id, self._name, after + 1):
                        after = missed[-1].number
                        self._replay(missed)
                    if self._exchange.wire.open:
                        await self._wakeup.wait()
        finally:
            del run.streams[resumed]

    def _replay(self, events: list[Sent]) -> None:
        for sent in events:
            if sent.data:
                frame = Frame(orjson.loads(sent.data), sent.data, {**sent.about, "replay": True})
                self._exchange.stream(Message(frame, "sse", f"{self._name}-{sent.number}"))
                if sent.last:
                    self._exchange.stream(END)

    # A stream has one connection at a time, or a message could arrive twice (http.one-stream).

    async def _take_over(self) -> None:
        self._begun = True
        await self._store.signal({"to": self._address("resumed"), "wire": self.wire_id})
        self._exchange.stream()

    def _when_resumed_elsewhere(self, stop: Callable[[], None]) -> AbstractContextManager[None]:
        def on_resumed(signal: Json) -> None:
            if signal["wire"] != self.wire_id:
                stop()

        return self._exchange.run.signals.open(self._address("resumed"), on_resumed)

    def close_connection(self) -> None:
        """The client may come back for the rest of the stream."""
        if self._sender.revision.priming:
            self._exchange.stream(_RETRY, END)  # http.prime
        else:
            self._exchange.stream(END)
        self._closed = True
        self._wakeup.set()

    def _address(self, topic: str) -> str:
        return address(topic, self.session_id, self._name)

    # As an `Outlet`

    @property
    def congested(self) -> bool:
        return self._exchange.wire.congested

    async def drained(self) -> bool:
        return await self._exchange.wire.drained()

    def write(self, frame: Frame) -> None:
        self._exchange.write(frame)

    async def send(self, frame: Frame | None, *, last: bool = False) -> bool:
        """Begin the stream if need be, and add to it. False if the connection had ended."""
        revision, name, store = self._sender.revision, self._name, self._store
        # The session whose events are kept for a client that resumes.
        session = self._sender.session if revision.resumption else None
        had_begun, self._begun = self._begun, True
        steps: list[Step] = []
        if not had_begun:
            self._wakeup.set()
            if session and revision.priming:
                number = await store.remember(session.id, name, b"", {})
                steps.append(Raw(sse.priming(f"{name}-{number}"), "priming"))
        if frame and session:
            number = await store.remember(session.id, name, frame.data, frame.about, last=last)
            steps.append(Message(frame, "sse", f"{name}-{number}"))
        elif frame:
            steps.append(Message(frame, "sse"))
        if last:
            steps.append(END)
        was_open = self._exchange.wire.open
        self._exchange.stream(*steps)
        if had_begun and session and name[0] == POSTED:  # a client may have resumed it
            await store.signal({"to": self._address("sent")})
        return was_open

    async def interrupt(self) -> None:
        if self._sender.revision.priming:  # before that, a client need not come back
            await self.begin()
            self.close_connection()

    def drop(self) -> None:
        self._exchange.drop()


class _ResumedRequest:
    """A request's resumed stream, as one of the streams that a run can end."""

    def __init__(self, stream: ResumableStream) -> None:
        self.outlet: Outlet = stream
        self.session_id = stream.session_id
        self._stream = stream

    def end(self, how: Ending) -> None:
        if how == "drop":
            self._stream.drop()
        self._stream.close_connection()
