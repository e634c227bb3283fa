"""The measurements. Each starts a server of its own, and checks what that server sends.

A load is set up once and then sampled in short spells, so that servers can take turns.
"""

import asyncio
import itertools
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from bench.clients import BOARD, IDS, UPDATED, Modern, repeat
from bench.link import Link, ask, connect
from bench.process import Served, started

Command = Sequence[str]
Era = type[Modern]

CONNECTIONS = 32
_BOARD_TEXT = rb'"text":"[ ] design\n[ ] build\n[ ] ship"'
# Keeps a small audience's publisher below our limit on tool calls in a second.
_PUBLISH_PAUSE_SECONDS = 0.001


async def start_up(command: Command) -> float:
    """Seconds from starting the process to holding the answer to a read."""
    began = time.perf_counter()
    async with started(command) as server:
        response = await ask(server.port, Modern(server.port).read())
        assert _BOARD_TEXT in response.body, response
        return time.perf_counter() - began


class _Reader(asyncio.Protocol):
    """Asks again at the end of each answer. A `Link` would cost as much as the floor does."""

    def __init__(self, client: Modern, link: Link) -> None:
        # Only the id changes, since a session may not use one twice. Its length does not.
        self._before, self._after = re.split(rb'(?<="id":)\d+', client.read())
        self._answer = b""
        self.transport = link.transport
        self.transport.set_protocol(self)

    def read_until(self, deadline: float) -> asyncio.Future[int]:
        """How many answers came."""
        self._deadline, self._answered = deadline, 0
        self._done: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        self._ask()
        return self._done

    def _ask(self) -> None:
        self._id = b"%d" % next(IDS)
        self.transport.write(self._before + self._id + self._after)

    def data_received(self, data: bytes) -> None:
        self._answer += data
        # A body of a stated length is JSON, or from the TypeScript SDK one event.
        ends = b"\r\n0\r\n\r\n" if b"chunked" in self._answer else (b"}", b"}\n\n")
        if not self._answer.endswith(ends):
            return
        answer, self._answer = self._answer, b""
        self._answered += 1
        if _BOARD_TEXT not in answer or self._id not in answer:
            self._done.set_exception(AssertionError(f"a wrong answer: {answer!r}"))
        elif time.perf_counter() < self._deadline:
            self._ask()
        else:
            self._done.set_result(self._answered)


class Reads:
    def __init__(self, server: Served, readers: list[_Reader]) -> None:
        self.server = server
        self._readers = readers

    async def settle(self) -> None:
        """Let the server do what fell due while it was paused."""
        await self.sample(0)

    async def sample(self, seconds: float) -> float:
        """The server's CPU seconds for each resources/read."""
        before, deadline = self.server.cpu_seconds(), time.perf_counter() + seconds
        answered = await asyncio.gather(*(each.read_until(deadline) for each in self._readers))
        return (self.server.cpu_seconds() - before) / sum(answered)


@asynccontextmanager
async def reads(command: Command, era: Era) -> AsyncIterator[Reads]:
    async with started(command) as server:

        async def join(_: int) -> _Reader:
            client, link = era(server.port), await connect(server.port)
            await client.begin(link)
            return _Reader(client, link)

        readers = await repeat(CONNECTIONS, join)
        yield Reads(server, readers)
        for reader in readers:
            reader.transport.abort()


class Fanout:
    """Streams that each expect one notification for each publish."""

    def __init__(self, server: Served, client: Modern, link: Link, size: int, vary: bool) -> None:
        self.stream_bytes = 0.0
        # Of each notification in each sample, from sending the publish to its arrival.
        self.delays: list[list[float]] = []
        self.server = server
        self._client = client
        self._link = link
        self._size = size
        self._tasks = itertools.cycle(["design", "build"] if vary else [None])
        self._arrivals: list[float] = []
        self._complete = asyncio.Event()
        # How an update must name what was last published, and the updates that did not.
        self._uri = b""
        self._wrong: list[bytes] = []

    def hear(self, chunk: bytes) -> None:
        if UPDATED in chunk:
            if self._uri not in chunk:
                self._wrong.append(chunk)
            self._arrivals.append(time.perf_counter())
            if len(self._arrivals) == self._size:
                self._complete.set()

    async def publish(self) -> list[float]:
        """Returns once everyone has heard of it."""
        self._arrivals.clear()
        self._complete.clear()
        task, sent = next(self._tasks), time.perf_counter()
        request = self._client.comment(task) if task else self._client.publish()
        self._uri = (f'"{BOARD}/tasks/{task}"' if task else f'"{BOARD}"').encode()
        response = await self._link.request(request)
        result = response.json().get("result", {})
        assert "content" in result and not result.get("isError"), response
        await self._complete.wait()
        await asyncio.sleep(_PUBLISH_PAUSE_SECONDS)
        assert not self._wrong, f"a wrong update: {self._wrong[0]!r}"
        assert len(self._arrivals) == self._size, "a stream heard of one publish twice"
        return [arrival - sent for arrival in self._arrivals]

    async def settle(self) -> None:
        """Let the server do what fell due while it was paused."""
        await self.publish()

    async def sample(self, seconds: float) -> float:
        """The server's CPU seconds for each notification."""
        before, deadline = self.server.cpu_seconds(), time.perf_counter() + seconds
        self.delays.append(delays := [])
        while time.perf_counter() < deadline:
            delays += await self.publish()
        return (self.server.cpu_seconds() - before) / len(delays)


@asynccontextmanager
async def fan_out(
    command: Command, era: Era, streams: int, bystanders: int = 0, vary: bool = False
) -> AsyncIterator[Fanout]:
    """`streams` follow the board, and each of the `bystanders` a resource of its own.

    With `vary`, two resources below the board change in turn, and not the board itself.
    """
    async with started(command) as server:
        port = server.port
        client, link = era(port), await connect(port)
        await client.begin(link)
        fanout = Fanout(server, client, link, streams, vary)

        async def subscribe(number: int) -> Link:
            uri = BOARD if number < streams else f"board://other-{number}"
            return await era(port).subscribe(uri, fanout.hear)

        # What is loaded or compiled at first use is no part of the cost of a stream.
        links = [link, await era(port).subscribe("board://first", fanout.hear)]
        await link.request(client.publish())
        empty = server.resident_bytes()
        links += await repeat(streams + bystanders, subscribe)
        await fanout.publish()
        fanout.stream_bytes = (server.resident_bytes() - empty) / (streams + bystanders)
        yield fanout
        for each in links:
            each.close()
