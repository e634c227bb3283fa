"""The measurements. Each starts a server of its own, and checks what that server sends."""

import asyncio
import re
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from bench.clients import BOARD, IDS, UPDATED, Modern, repeat
from bench.link import Link, ask, connect
from bench.process import started

Command = Sequence[str]
Era = type[Modern]

CONNECTIONS = 32
# Enough for a JIT to settle, and for our trace to reach its bound and begin to evict.
_WARM_UP = 0.5


class Fanout(NamedTuple):
    cpu_seconds: float  # for each notification
    stream_bytes: float
    p50_seconds: float
    p99_seconds: float


async def start_up(command: Command) -> float:
    """Seconds from starting the process to holding the answer to a read."""
    began = time.perf_counter()
    async with started(command) as server:
        response = await ask(server.port, Modern(server.port).read())
        assert "result" in response.json(), response
        return time.perf_counter() - began


class _Reader(asyncio.Protocol):
    """Asks again at the end of each answer. A `Link` would cost as much as the floor does."""

    def __init__(self, client: Modern, link: Link) -> None:
        # Only the id changes, since a session may not use one twice. Its length does not.
        self._before, self._after = re.split(rb'(?<="id":)\d+', client.read())
        self._answer = b""
        self.answered = 0
        self.wrong: bytes | None = None
        self.transport = link.transport
        self.transport.set_protocol(self)
        self._ask()

    def _ask(self) -> None:
        self.transport.write(b"%b%d%b" % (self._before, next(IDS), self._after))

    def data_received(self, data: bytes) -> None:
        self._answer += data
        # A body of a stated length is JSON, or in the TypeScript SDK one event.
        ends = b"\r\n0\r\n\r\n" if b"chunked" in self._answer else (b"}", b"}\n\n")
        if self._answer.endswith(ends):
            self.answered += 1
            if b"[ ] design" not in self._answer:
                self.wrong = self._answer
            self._answer = b""
            self._ask()


async def read(command: Command, era: Era, seconds: float) -> float:
    """The server's CPU seconds for each resources/read."""
    async with started(command) as server:

        async def join(_: int) -> _Reader:
            client, link = era(server.port), await connect(server.port)
            await client.begin(link)
            return _Reader(client, link)

        async def totals_after(seconds: float) -> tuple[float, int]:
            await asyncio.sleep(seconds)
            return server.cpu_seconds(), sum(reader.answered for reader in readers)

        readers = await repeat(CONNECTIONS, join)
        used_before, answered_before = await totals_after(seconds * _WARM_UP)
        used, answered = await totals_after(seconds)
        for reader in readers:
            assert reader.wrong is None, (command, reader.wrong)
            assert reader.answered and not reader.transport.is_closing(), (command, "no answer")
            reader.transport.abort()
        return (used - used_before) / (answered - answered_before)


class _Audience:
    """Streams that each expect one notification for each publish."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.arrivals: list[float] = []
        self.complete = asyncio.Event()

    def hear(self, chunk: bytes) -> None:
        if UPDATED in chunk:
            self.arrivals.append(time.perf_counter())
            if len(self.arrivals) == self.size:
                self.complete.set()

    async def publish_for(self, seconds: float, client: Modern, link: Link) -> list[float]:
        """Each notification's delay. A publish waits for the one before to reach everyone."""
        delays: list[float] = []
        until = time.perf_counter() + seconds
        while (sent := time.perf_counter()) < until:
            self.arrivals.clear()
            self.complete.clear()
            response = await link.request(client.publish())
            assert b"done" in response.body, response
            await self.complete.wait()
            assert len(self.arrivals) == self.size, "a stream heard of one publish twice"
            delays += [arrival - sent for arrival in self.arrivals]
        return delays


async def fan_out(
    command: Command, era: Era, seconds: float, streams: int, bystanders: int = 0
) -> Fanout:
    """`streams` follow the board, and each of the `bystanders` a resource of its own."""
    async with started(command) as server:
        port, audience = server.port, _Audience(streams)

        async def subscribe(number: int) -> Link:
            uri = BOARD if number < streams else f"board://other-{number}"
            return await era(port).subscribe(uri, audience.hear)

        # What is loaded or compiled at first use is no part of the cost of a stream.
        links = [await era(port).subscribe("board://first", audience.hear)]
        empty = server.resident_bytes()
        links += await repeat(streams + bystanders, subscribe)
        stream_bytes = (server.resident_bytes() - empty) / (streams + bystanders)

        client, link = era(port), await connect(port)
        await client.begin(link)
        await audience.publish_for(seconds * _WARM_UP, client, link)
        before = server.cpu_seconds()
        delays = await audience.publish_for(seconds, client, link)
        used = server.cpu_seconds() - before
        for each in (link, *links):
            each.close()
    percentiles = statistics.quantiles(delays, n=100)
    return Fanout(used / len(delays), stream_bytes, percentiles[49], percentiles[98])
