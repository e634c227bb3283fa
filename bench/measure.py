"""The measurements. Each starts a server of its own, and checks what that server sends."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from typing import NamedTuple

from bench.clients import BOARD, UPDATED, Modern, repeat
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


async def read(command: Command, era: Era, seconds: float) -> float:
    """The server's CPU seconds for each resources/read."""
    async with started(command) as server:

        async def join(_: int) -> tuple[Modern, Link]:
            client, link = era(server.port), await connect(server.port)
            await client.begin(link)
            return client, link

        async def keep_reading(client: Modern, link: Link, until: float) -> int:
            # Only the id changes, since a session may not use one twice.
            before, after = client.read().split(b'"id":')
            length = len(after.partition(b",")[0])
            before, after = _lengthen(before, 10 - length) + b'"id":', after[length:]
            count = 0
            while time.perf_counter() < until:
                response = await link.request(b"%b%d%b" % (before, next(ids), after))
                assert b"[ ] design" in response.body, response
                count += 1
            return count

        async def load(seconds: float) -> int:
            until = time.perf_counter() + seconds
            return sum(await asyncio.gather(*(keep_reading(*pair, until) for pair in pairs)))

        ids = iter(range(10**9, 10**10))
        pairs = await repeat(CONNECTIONS, join)
        await load(seconds * _WARM_UP)
        before = server.cpu_seconds()
        count = await load(seconds)
        used = server.cpu_seconds() - before
        for _, link in pairs:
            link.close()
        return used / count


def _lengthen(request: bytes, more: int) -> bytes:
    before, _, rest = request.partition(b"Content-Length: ")
    length, _, after = rest.partition(b"\r\n")
    return b"%bContent-Length: %d\r\n%b" % (before, int(length) + more, after)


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
