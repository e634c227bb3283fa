"""What a job costs at its usual size and at ten times that. One step should cost the same."""

import asyncio
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from pathlib import Path

from bench import machine
from bench.clients import UPDATED, Legacy, Modern, control, repeat
from bench.link import connect, http
from bench.process import MIB, OURS, Served, started
from mcp_sub_server.client import Client, follow

_REVIEW = (*OURS, "--scenario", "review", "--update-on", "manual")
_NEW_FILES = 5


async def _set_resources(server: Served, count: int, size: int) -> None:
    link = await connect(server.port)
    for number in range(count):
        resource = {"uri": f"test://r/{number}", "text": "x" * size}
        response = await link.request(
            http(server.port, "PUT", "/api/runs/default/resources", resource)
        )
        assert response.status == 200, response
    link.close()


async def setting_resources(count: int) -> str:
    """The server's CPU for each, when `count` are set one by one."""
    async with started(_REVIEW) as server:
        await _set_resources(server, 1, 10)  # the first compiles a schema
        before = server.cpu_seconds()
        await _set_resources(server, count, 10)
        return f"{(server.cpu_seconds() - before) / count * 1e3:.2f} ms"


async def subscribed_sessions(count: int) -> str:
    """The memory for each of `count` sessions, in a run that has 1,000 resources of 1,000 bytes."""
    async with started(_REVIEW) as server:
        await _set_resources(server, 1000, 1000)

        async def subscribe(_: int) -> None:
            client, link = Legacy(server.port), await connect(server.port)
            await client.begin(link)
            request = client.post("resources/subscribe", {"uri": "test://review/status"})
            assert "result" in (await link.request(request)).json()
            link.close()

        await subscribe(0)
        before = server.resident_bytes()
        await repeat(count, subscribe, at_once=8)
        await control(server.port, "POST", "/default/advance")  # each session's state changes
        return f"{(server.resident_bytes() - before) / count / MIB * 1024:.0f} KiB"


@asynccontextmanager
async def _serving_files(count: int) -> AsyncIterator[tuple[Served, Path]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(count):
            (folder / str(number)).touch()
        async with started((*OURS, "--scenario", "files", "--root", name)) as server:
            await server.until_idle()  # one scan follows the start
            yield server, folder


async def a_new_file(count: int) -> str:
    """From creating a file in a folder of `count` to its update, as the median of a few."""
    async with _serving_files(count) as (server, folder):
        chunks: asyncio.Queue[bytes] = asyncio.Queue()
        link = await Modern(server.port).subscribe("file:///", chunks.put_nowait)
        delays = []
        for number in range(_NEW_FILES):
            name, began = f"new-{number}", time.perf_counter()
            (folder / name).touch()
            while UPDATED not in (chunk := await chunks.get()) or name.encode() not in chunk:
                pass
            delays.append(time.perf_counter() - began)
        link.close()
        return f"{sorted(delays)[_NEW_FILES // 2] * 1e3:.0f} ms"


async def reads_after_a_new_file(count: int, era: type[Modern]) -> str:
    """How many reads a client that follows `count` files makes because of one more."""
    async with _serving_files(count) as (server, folder):
        url = f"http://127.0.0.1:{server.port}/mcp"
        async with (
            Client(url, revision=era.revision) as client,
            aclosing(follow(client)) as readings,
        ):
            unread = {f"file:///{number}" for number in range(count)}
            while unread:
                unread.discard((await anext(readings)).uri)
            seen = (await control(server.port, "GET", "/default/trace"))["records"][-1]["n"]
            # Whatever the first file causes is over by the time that the second is read.
            for name in ("new", "last"):
                (folder / name).touch()
                while (await anext(readings)).uri != f"file:///{name}":
                    pass
        records = (await control(server.port, "GET", f"/default/trace?after={seen}"))["records"]
        uris = [it["uri"] for it in records if it.get("event") == "resources/read"]
        return str(uris.index("file:///last"))


async def table() -> str:
    jobs = (
        ("Setting N resources one by one: CPU for each", 1000, setting_resources),
        (
            f"N subscribed {Legacy.revision} sessions, beside 1 MB of resources: memory for each",
            200,
            subscribed_sessions,
        ),
        (f"A new file among N: time to its update, {Modern.revision}", 2000, a_new_file),
        *(
            (
                f"A new file among N that `watch` follows: reads, {era.revision}",
                100,
                partial(reads_after_a_new_file, era=era),
            )
            for era in (Modern, Legacy)
        ),
    )
    rows = [[title, f"{n:,}", await job(n), await job(10 * n)] for title, n, job in jobs]
    return machine.table(["Job", "N", "At N", "At 10 N"], rows)
