"""A legacy SSE stream, which can outlive its connection.

An event's id names its stream and its number in the session, as in `g7-12` (http.event-id).
`p` is the stream of a posted request and `g` one that GET opened; 7 is the wire it began on.
"""

import asyncio
import re
from contextlib import AbstractContextManager

import orjson

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.frames import Outlet
from mcp_sub_server.server.legacy import Answer
from mcp_sub_server.server.run import Ending
from mcp_sub_server.server.signals import address
from mcp_sub_server.server.subscriptions.subscribe import Feed
from mcp_sub_server.server.transports.exchange import Exchange
from mcp_sub_server.server.wakeup import Wakeup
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
    ordered = False

    def __init__(self, exchange: Exchange, name: str) -> None:
        self.wire_id = exchange.wire_id
        # Open the stream before the answer is ready.
        self.begin_early = False
        # Done once this connection has been given up, though the stream goes on.
        self.interrupted: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._exchange = exchange
        self._call = exchange.call
        self._store = exchange.run.store
        self._name = name
        self._begun = False
        self._wakeup = Wakeup()

    @property
    def session_id(self) -> str | None:
        return self._call.session.id if self._call.session else None

    # The three uses

    async def carry(self, answer: Answer) -> None:
        """Take a posted request's messages to the client, up to its response."""
        exchange = self._exchange
        with self._yielding_to_resumption():
            if self.begin_early:
                await self._emit()
            frame = await answer
            if self._call.method == "initialize" and frame and "result" in frame.message:
                exchange.more_headers = ((headers.SESSION_ID, self.session_id or ""),)
            if frame and exchange.fits_in_json(frame):
                exchange.respond(frame)
            else:
                await self._emit(frame, last=True)

    async def follow_request(self, after: int) -> None:
        """Pick up a request's stream, on whichever replica the request is being served."""
        run, self._begun = self._exchange.run, True
        await self._take_over()
        self._exchange.stream()
        follower = _Follower(self)
        run.streams[follower] = None
        try:
            with (
                self._yielding_to_resumption(),
                run.signals.open(self._address("sent"), lambda _: self._wakeup.set()),
                run.signals.open(address("ended", self.session_id or ""), lambda _: self.give_up()),
            ):
                while await self.drained():
                    after = await self._replay(after)
                    if self._exchange.wire.open:
                        await self._wakeup.wait()
        finally:
            del run.streams[follower]

    async def follow_session(self, feed: Feed, after: int | None) -> None:
        """Serve the GET stream, after replaying what a resuming client has missed."""
        if after is None:
            await self._emit()
        else:
            self._begun = True
            await self._take_over()
            self._exchange.stream()
            await self._replay(after)
        self.interrupted.add_done_callback(lambda _: feed.end("silence"))
        with self._yielding_to_resumption():
            await feed.serve()
        self.give_up()

    # As an outlet

    @property
    def congested(self) -> bool:
        return self._exchange.congested

    async def drained(self) -> bool:
        return await self._exchange.wire.drained()

    def write(self, frame: Frame) -> None:
        self._exchange.write(frame)

    async def send(self, frame: Frame) -> bool:
        return await self._emit(frame)

    async def interrupt(self) -> None:
        if self._call.revision.priming:  # before that, a client need not come back
            await self._emit()
            self.give_up()

    def drop(self) -> None:
        self._exchange.drop()

    def give_up(self) -> None:
        """End this connection. The client may come back for the rest of the stream."""
        if self._call.revision.priming:
            self._exchange.stream(_RETRY, END)  # http.prime
        else:
            self._exchange.stream(END)
        self._wakeup.set()
        if not self.interrupted.done():
            self.interrupted.set_result(None)

    async def _emit(self, frame: Frame | None = None, *, last: bool = False) -> bool:
        """Open the stream if it is not open, and add to it. False if the connection had ended."""
        steps: list[Step] = []
        revision, begun, self._begun = self._call.revision, self._begun, True
        kept = revision.resumption and self.session_id is not None
        if not begun and kept and revision.priming:
            steps.append(Raw(sse.priming(await self._remember(b"", {})), "priming"))
        if frame:
            event_id = await self._remember(frame.data, frame.about, last) if kept else None
            steps.append(Message(frame, "sse", event_id))
        elif last and kept:
            await self._remember(b"", {}, last)
        if last:
            steps.append(END)
        was_open = self._exchange.wire.open
        self._exchange.stream(*steps)
        if begun and kept and self._name.startswith(POSTED):  # a client may have resumed it
            await self._store.signal({"to": self._address("sent")})
        return was_open

    async def _remember(self, data: bytes, about: Json, last: bool = False) -> str:
        session_id = self.session_id or ""
        number = await self._store.remember(session_id, self._name, data, about, last=last)
        return f"{self._name}-{number}"

    async def _replay(self, after: int) -> int:
        for sent in await self._store.replay(self.session_id or "", self._name, after + 1):
            after = sent.number
            if sent.data:
                frame = Frame(orjson.loads(sent.data), sent.data, {**sent.about, "replay": True})
                self._exchange.stream(Message(frame, "sse", f"{self._name}-{sent.number}"))
            if sent.last:
                self._exchange.stream(END)
        return after

    # A stream has one connection at a time, or a message could arrive twice (http.one-stream).

    async def _take_over(self) -> None:
        await self._store.signal({"to": self._address("resumed"), "wire": self.wire_id})

    def _yielding_to_resumption(self) -> AbstractContextManager[None]:
        return self._exchange.run.signals.open(
            self._address("resumed"),
            lambda signal: None if signal["wire"] == self.wire_id else self.give_up(),
        )

    def _address(self, topic: str) -> str:
        return address(topic, self.session_id or "", self._name)


class _Follower:
    """A resumed request, as one of the streams that a run can end."""

    def __init__(self, stream: ResumableStream) -> None:
        self.outlet: Outlet = stream
        self._stream = stream
        self.session_id = stream.session_id

    def end(self, how: Ending) -> None:
        if how == "drop":
            self._stream.drop()
        self._stream.give_up()
