"""A legacy SSE stream, which can outlive its connection.

Each event is stored, so that a client which reconnects with Last-Event-ID gets those it missed.
An event's id names its stream and its number in the session (http.event-id). `g7-12` is event 12,
on the stream `g7`. `g` is for a stream that a GET opened and `p` for a POST's, and 7 is the number
of that HTTP request in the trace.

The client may reconnect to another replica, so connections tell each other things by signals
(`server/tasks.py`): "resumed" when one takes a stream over, "sent" when a POST's stream has a new
event, and "ended" when the session ends.
"""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager

import orjson

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.fanout import Ending
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.request import Sender
from mcp_sub_server.server.store.base import StoredEvent
from mcp_sub_server.server.subscriptions import SessionNotifier
from mcp_sub_server.server.tasks import Wakeup, address
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.wire.steps import END, Frame, Message, Raw, Step

RETRY_MILLISECONDS = 500
# The first letter of a stream's name.
POST_STREAM, GET_STREAM = "p", "g"

_EVENT_ID = re.compile(r"([gp][0-9]{1,18})-([0-9]{1,18})")
_RETRY = Raw(sse.retry(RETRY_MILLISECONDS), "retry")


def parse_event_id(event_id: str) -> tuple[str, int]:
    """The stream and the number, or ("", 0) for an id that is not one of ours."""
    match = _EVENT_ID.fullmatch(event_id)
    return (match[1], int(match[2])) if match else ("", 0)


class ResumableStream:
    """One connection's part of a stream. A connection that resumes the stream gets a new one."""

    __slots__ = (
        "_begun",
        "_closed",
        "_exchange",
        "_name",
        "_sender",
        "_store",
        "_wakeup",
        "may_stream",
        "wire_id",
    )

    def __init__(self, exchange: Exchange, sender: Sender, name: str) -> None:
        self.wire_id = exchange.wire_id
        self.may_stream = exchange.may_stream
        self._exchange = exchange
        self._sender = sender
        self._store = exchange.run.store
        self._name = name
        self._begun = False
        # This connection has ended, though the stream may go on in another.
        self._closed = False
        self._wakeup = Wakeup()

    @property
    def session_id(self) -> str:
        return self._sender.session.id if self._sender.session else ""

    # The stream of a POST

    async def begin(self) -> None:
        """Send the response's head, and a priming event if the revision has those."""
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
        """Keep the POST open until the response is sent, or a GET takes the stream over."""
        if not self._begun and not self._closed:
            await self._wakeup.wait()  # most requests are answered by the time that this wakes
        if not self._closed:
            with self._when_resumed_elsewhere(self.close_connection):
                while not self._closed:
                    await self._wakeup.wait()

    # A GET

    async def serve_get_stream(self, after: int | None) -> None:
        """Send the session's notifications. `after` is a resuming client's last event."""
        notifier = SessionNotifier(self._exchange.run, self.session_id, self)
        if after is None:
            await self.begin()
        else:
            await self._take_over()
            kept = await self._store.replay(self.session_id, self._name, after)
            if not kept or kept[0].number != after:
                # Some missed events are no longer stored, so notify it of all its subscriptions.
                await self._store.repeat_all(self.session_id)
            self._replay([event for event in kept if event.number > after])

        def stop() -> None:
            self.close_connection()
            notifier.end("silence")

        with self._when_resumed_elsewhere(stop):
            await notifier.serve()
        self.close_connection()  # if the session has ended, the client's next GET gets the 404

    async def resume_post_stream(self, after: int) -> None:
        """Resume a request's stream, on whichever replica the request is being served.

        If the request has nothing more to give, the stream stays open and silent. It may carry no
        other stream's messages (http.one-stream), and ending it would make the client come back.
        """
        run, session_id = self._exchange.run, self.session_id
        resumed = _ResumedRequest(self)
        run.streams[resumed] = None
        try:
            with (
                self._when_resumed_elsewhere(self.close_connection),
                run.signals.handle(self._address("sent"), lambda _: self._wakeup.set()),
                run.signals.handle(address("ended", session_id), lambda _: self.close_connection()),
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

    def _replay(self, events: list[StoredEvent]) -> None:
        for event in events:
            if event.data:  # a priming event has none, and is not sent again
                frame = Frame(orjson.loads(event.data), event.data, {**event.about, "replay": True})
                self._exchange.stream(Message(frame, "sse", f"{self._name}-{event.number}"))
                if event.last:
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

        return self._exchange.run.signals.handle(self._address("resumed"), on_resumed)

    def close_connection(self) -> None:
        """End this response but not the stream. `retry` tells the client when to reconnect."""
        if self._sender.revision.priming:
            self._exchange.stream(_RETRY, END)  # http.prime
        else:
            self._exchange.stream(END)
        self._closed = True
        self._wakeup.set()

    def _address(self, topic: str) -> str:
        return address(topic, self.session_id, self._name)

    # The `Outlet` protocol (server/frames.py), through which a handler writes

    @property
    def congested(self) -> bool:
        return self._exchange.wire.congested

    async def drained(self) -> bool:
        return await self._exchange.wire.drained()

    def write(self, frame: Frame) -> None:
        self._exchange.write(frame)

    async def send(self, frame: Frame | None, *, last: bool = False) -> bool:
        """Store an event for replay, and write it. False if the connection had ended.

        The first call begins the stream. With no frame, it does only that.
        """
        revision, name, store = self._sender.revision, self._name, self._store
        # The session whose events are kept for a client that resumes.
        session = self._sender.session if revision.resumption else None
        had_begun, self._begun = self._begun, True
        steps: list[Step] = []
        if not had_begun:
            self._wakeup.set()  # `until_closed` must now watch for a GET that resumes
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
        if had_begun and session and name[0] == POST_STREAM:  # a client may have resumed it
            await store.signal({"to": self._address("sent")})
        return was_open

    async def interrupt(self) -> None:
        if self._sender.revision.priming:  # in older revisions a client need not reconnect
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
