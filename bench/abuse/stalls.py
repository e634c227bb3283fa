"""Clients that stop reading, and outputs that stop taking."""

import asyncio
import re
import tempfile
from pathlib import Path

from bench.abuse.subject import STALL_SECONDS, Figures, mib, subject, until
from bench.clients import BOARD, UPDATED, Legacy, Modern, control, repeat
from bench.link import connect, http
from bench.process import MIB

# docs/results/performance.md states these.
STREAM_BYTES = {Modern: 24 * 2**10, Legacy: 40 * 2**10}
FULL_TRACE_BYTES = 32 * MIB
SPOOL_BYTES = 8 * MIB
KEPT_EVENT_BYTES = 600
# aiohttp and the event loop each hold a copy of what waits, and the heap has gaps.
ALL_WAITING_BYTES = 6 * 256 * MIB

# Long, so that these few updates fill a connection that is not read.
_PADDING = "x" * 1900
_NUMBER = re.compile(rb'"board://sprint/(\d+)/')


async def publish(port: int, number: int) -> None:
    body = {"method": UPDATED.decode(), "uri": f"{BOARD}/{number}/{_PADDING}"}
    await control(port, "POST", "/default/publish", body)


class Reader:
    def __init__(self) -> None:
        self.heard: list[int] = []

    def hear(self, chunk: bytes) -> None:
        self.heard += map(int, _NUMBER.findall(chunk))


async def stalled_streams(era: type[Modern], streams: int, stall_seconds: float) -> Figures:
    """A tenth of the streams never read. The others must hear every update, once and in order."""
    updates = 80
    async with subject(**{STALL_SECONDS: stall_seconds}) as server:
        port, before = server.port, await server.at_rest()
        readers = [Reader() for _ in range(streams)]
        links = await repeat(
            streams, lambda n: era(port).subscribe(BOARD, readers[n].hear, narrow=n % 10 == 0)
        )
        for link in links[::10]:
            link.transport.pause_reading()
        del readers[::10]
        held = server.descriptors()

        async def all_have_heard() -> bool:
            return all(len(reader.heard) >= updates for reader in readers)

        async def the_stalled_are_dropped() -> bool:
            return server.descriptors() <= held - len(links[::10])

        peak = 0
        for number in range(updates):
            await publish(port, number)
            peak = max(peak, server.resident_bytes())
        await until(all_have_heard)
        assert all(reader.heard == list(range(updates)) for reader in readers)
        await until(the_stalled_are_dropped)
        assert sum(link.closed.is_set() for link in links) == 0, "a reader was dropped"

        # A session also keeps what it was sent, for a client that resumes.
        replay = updates * KEPT_EVENT_BYTES if era is Legacy else 0
        bound = before.resident_bytes + FULL_TRACE_BYTES + streams * (STREAM_BYTES[era] + replay)
        assert peak <= bound, f"{mib(peak)} is beyond the bound of {mib(bound)}"
        for link in links:
            link.close()
        await server.back_to(before)
    return {
        "delivered to the readers": f"all {len(readers) * updates:,}, in order",
        "stalled streams dropped": f"all {len(links[::10]):,}",
        "memory": f"{mib(before.resident_bytes)} at rest, {mib(peak)} at most (bound {mib(bound)})",
    }


async def unread_answers(clients: int, stall_seconds: float) -> Figures:
    """Clients ask for something large, by each way that there is, and never read it."""
    async with subject(**{STALL_SECONDS: stall_seconds}) as server:
        port, before = server.port, await server.at_rest()
        for _ in range(4):
            resource = {"uri": "test://large", "text": "x" * 1_000_000}
            await control(port, "PUT", "/default/resources", resource)
        read = Modern(port).read("test://large")
        session = Legacy(port)
        await session.begin(first := await connect(port))
        first.close()
        for _ in range(8):  # which makes the trace large too
            link = await connect(port)
            await link.request(read)
            link.close()
        # Each is more than the kernel will hold.
        requests = [
            read * 8,
            b"".join(session.read("test://large") for _ in range(8)),
            http(port, "GET", "/api/runs/default/trace"),
            http(port, "GET", "/api/runs/default/trace", None, {"Connection": "close"}),
        ]
        links = await repeat(clients, lambda _: connect(port, narrow=True))
        peak = 0
        for number, link in enumerate(links):
            link.transport.pause_reading()
            link.transport.write(requests[number % len(requests)])
            await server.check_serves()
            peak = max(peak, server.resident_bytes())
        assert peak <= ALL_WAITING_BYTES, mib(peak)
        await server.back_to(before)
        for link in links:
            link.close()
    return {"connections dropped": f"all {clients}", "memory": f"{mib(peak)} at most"}


async def broken_outputs(requests: int) -> Figures:
    """Nothing reads stdout, which gets every exchange, and the trace file cannot pass 64 KiB."""
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.jsonl")
        options = ("--log-level", "debug", "--wire", "--trace", trace)
        async with subject(*options, RLIMIT_FSIZE=2**16) as server:
            before = await server.at_rest()
            link, client = await connect(server.port), Modern(server.port)
            request = client.post("resources/read", {"uri": BOARD, "padding": "x" * 30_000})
            for _ in range(requests):
                assert "result" in (await link.request(request)).json()
            link.close()
            after = await server.back_to(before)
            assert trace.stat().st_size == 2**16, "the disk never filled"
            bound = before.resident_bytes + FULL_TRACE_BYTES + 2 * SPOOL_BYTES
            assert after.resident_bytes <= bound, mib(after.resident_bytes)
            server.process.terminate()
            assert await asyncio.to_thread(server.process.wait, 30) == 0
    return {
        "answered": f"all {requests:,}, and SIGTERM still ends it",
        "memory": f"{mib(after.resident_bytes)} (bound {mib(bound)})",
    }
