"""Clients that come, and go without finishing what they began."""

import socket
import struct

from bench.abuse.subject import BODY_SECONDS, Census, Figures, Subject, mib, subject, until
from bench.clients import BOARD, Legacy, Modern, control, repeat
from bench.link import Link, connect, http

# Caches, and the free lists of Python itself, move the count by some hundreds either way.
_BLOCKS_OF_SLACK = 1000


async def _visit(port: int, path: str, number: int) -> Link:
    """Get part of the way through one of eight things."""
    modern, kind = Modern(port, path), number % 8
    if kind == 0:
        return await modern.subscribe(f"{BOARD}/{number}", lambda _: None)
    if kind == 1:
        return await Legacy(port, path).subscribe(f"{BOARD}/{number}", lambda _: None)
    link, read = await connect(port), modern.read()
    if kind == 2:
        link.on_chunk = lambda _: None
        await link.request(http(port, "GET", path.replace("/mcp", "/sse")))
    elif kind == 3:
        await link.request(read)
    else:  # nothing, half a head, half a body, and a whole request whose answer is not awaited
        link.transport.write((b"", read[:60], read[:-60], read)[kind - 4])
    return link


def _reset(link: Link) -> None:
    sock = link.transport.get_extra_info("socket")
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    link.close()


async def _round(server: Subject, connections: int, idle: Census) -> Census:
    """The clients share a run, which nobody deletes, and leave one more in every 500 unused."""
    port = server.port
    path = f"/r/{(await control(port, 'POST', '', {'scenario': 'board'}))['id']}/mcp"

    async def come_and_go(number: int) -> None:
        if number % 500 == 0:
            await control(port, "POST", "", {"scenario": "review"})
        link = await _visit(port, path, number)
        # Mostly by reset, since each orderly close keeps one of our ports busy for a minute.
        link.close() if number % 7 == 0 else _reset(link)

    async def the_runs_have_expired() -> bool:
        return len((await control(port, "GET", ""))["runs"]) == 1

    await repeat(connections, come_and_go, at_once=32)
    await until(the_runs_have_expired)
    return await server.back_to(idle)


async def churn(connections: int, idle_seconds: float) -> Figures:
    """A first round loads what is loaded once. The second must then leave nothing behind."""
    expiry = ("--session-idle-seconds", idle_seconds, "--run-idle-seconds", idle_seconds)
    async with subject(*expiry) as server:
        idle = await server.at_rest()
        before = await _round(server, connections // 5, idle)
        after = await _round(server, connections, idle)
    assert after.blocks <= before.blocks + _BLOCKS_OF_SLACK, (before, after)
    return {
        "tasks": f"{before.tasks} before, {after.tasks} after",
        "descriptors": f"{before.descriptors} before, {after.descriptors} after",
        "Python's allocated blocks": f"{before.blocks:,} before, {after.blocks:,} after",
        "memory": f"{mib(before.resident_bytes)} before, {mib(after.resident_bytes)} after",
    }


async def abandoned_sessions(sessions: int, idle_seconds: float) -> Figures:
    """Sessions of the default run, which never expires, must expire by themselves."""
    async with subject("--session-idle-seconds", idle_seconds) as server:
        port, before = server.port, await server.at_rest()
        kept = Legacy(port)
        stream = await kept.subscribe(BOARD, lambda _: None)

        async def abandon(_: int) -> None:
            _reset(await Legacy(port).subscribe(BOARD, lambda _: None))

        async def only_the_open_one_is_left() -> bool:
            return (await control(port, "POST", "/default/wait", {}))["subscribers"] == 1

        await repeat(sessions, abandon, at_once=16)
        await until(only_the_open_one_is_left)
        assert not stream.closed.is_set()
        stream.close()
        await server.back_to(before)
    return {"expired": f"all {sessions:,}, and not the one with an open stream"}


async def slow_senders(clients: int, seconds: float) -> Figures:
    """Clients that stay connected, having sent nothing, half a head or half a body."""
    changed = {BODY_SECONDS: seconds, "wire.connection.IDLE_SECONDS": seconds}
    async with subject(**changed) as server:
        port, before = server.port, await server.at_rest()
        read = Modern(port).read()

        async def linger(number: int) -> None:
            link, part = await connect(port), (b"", read[:60], read[:-60])[number % 3]
            if number % 3 == 2:
                assert (await link.request(part)).status == 408
                link.close()
            else:
                link.transport.write(part)
            await link.closed.wait()

        await repeat(clients, linger, at_once=clients)
        await server.back_to(before)
    return {"closed by the server": f"all {clients:,}, with 408 for the half-sent bodies"}
