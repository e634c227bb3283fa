"""What a job costs at its usual size and at a much larger one. One step should cost the same."""

import asyncio
import statistics
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import Any

from bench import machine
from bench.clients import UPDATED, Legacy, Modern, control, repeat
from bench.link import Link, connect, http
from bench.process import MIB, OURS, Served, started
from mcp_sub_server.client import Client, follow
from mcp_sub_server.server.scenarios.settings import RunSettings

_REVIEW = (*OURS, "--scenario", "review", "--update-on", "manual")
_SAMPLES = 15


async def _set_resource(link: Link, port: int, name: object, size: int = 10) -> None:
    resource = {"uri": f"test://r/{name}", "text": "x" * size}
    response = await link.request(http(port, "PUT", "/api/runs/default/resources", resource))
    assert response.status == 200, response


async def _set_resources(server: Served, count: int, size: int = 10) -> None:
    with closing(await connect(server.port)) as link:
        for number in range(count):
            await _set_resource(link, server.port, number, size)


async def _pages(server: Served, count: int, change: Callable[[int], Awaitable[Any]]) -> list[str]:
    """The median time of the first page, of a late one, and of that one just after a change."""
    client, link = Modern(server.port), await connect(server.port)

    async def page(params: dict[str, str]) -> tuple[Any, float]:
        request, began = client.post("resources/list", params), time.perf_counter()
        response = await link.request(request)
        seconds = time.perf_counter() - began
        return response.json()["result"], seconds

    asked: list[dict[str, str]] = [{}]
    uris = set()
    while True:
        result, _ = await page(asked[-1])
        uris |= {resource["uri"] for resource in result["resources"]}
        if "nextCursor" not in result:
            break
        asked.append({"cursor": result["nextCursor"]})
    assert len(uris) == count, f"the list has {len(uris)} of {count} resources"

    medians = []
    first, late = asked[0], asked[-2]  # the last page need not be full
    for params, is_after_a_change in ((first, False), (late, False), (late, True)):
        times = []
        for number in range(_SAMPLES):
            if is_after_a_change:
                await change(number)
            result, seconds = await page(params)
            assert len(result["resources"]) == RunSettings().page_size, result
            times.append(seconds)
        medians.append(f"{statistics.median(times) * 1e3:.2f} ms")
    link.close()
    return medians


async def set_resources(count: int) -> list[str]:
    """The server's CPU for each, when `count` are set one by one. Then `_pages`."""
    async with started(_REVIEW) as server:
        await _set_resources(server, 1)  # the first compiles a schema
        before = server.cpu_seconds()
        await _set_resources(server, count)
        each = f"{(server.cpu_seconds() - before) / count * 1e3:.2f} ms"
        with closing(await connect(server.port)) as link:
            with_the_review = count + 1
            pages = await _pages(
                server, with_the_review, lambda n: _set_resource(link, server.port, f"new-{n}")
            )
        return [each, *pages]


async def subscribed_sessions(count: int) -> list[str]:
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
        return [f"{(server.resident_bytes() - before) / count / MIB * 1024:.0f} KiB"]


@asynccontextmanager
async def _serving_files(count: int) -> AsyncIterator[tuple[Served, Path]]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for number in range(count):
            (folder / str(number)).touch()
        async with started((*OURS, "--scenario", "files", "--root", name)) as server:
            await server.until_idle()  # one scan follows the start
            yield server, folder


async def files(count: int) -> list[str]:
    """From creating a file in a folder of `count` to its update, as a median. Then `_pages`."""
    async with _serving_files(count) as (server, folder):
        chunks: asyncio.Queue[bytes] = asyncio.Queue()
        delays = []

        async def add_a_file(number: int) -> None:
            name, began = f"new-{number}", time.perf_counter()
            (folder / name).touch()
            while UPDATED not in (chunk := await chunks.get()) or name.encode() not in chunk:
                pass
            delays.append(time.perf_counter() - began)

        with closing(await Modern(server.port).subscribe("file:///", chunks.put_nowait)):
            pages = await _pages(server, count, add_a_file)
        return [f"{statistics.median(delays) * 1e3:.0f} ms", *pages]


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
        uris = [each["uri"] for each in records if each.get("event") == "resources/read"]
        return str(uris.index("file:///last"))


async def _each_era(count: int) -> list[str]:
    return [await reads_after_a_new_file(count, era) for era in (Modern, Legacy)]


async def table() -> str:
    pages = ["The first page of their list", "A late page", "A late page, just after a change"]
    sessions = f"N subscribed {Legacy.revision} sessions, beside 1 MB of resources: memory for each"
    followed = "A new file among N that `watch` follows: reads"
    # Each job, its two sizes, and a title for each figure that it returns.
    jobs = (
        (set_resources, 1000, 100_000, ["Setting N resources one by one: CPU for each", *pages]),
        (files, 1000, 100_000, ["A new file among N: time to its update", *pages]),
        (subscribed_sessions, 200, 2000, [sessions]),
        (_each_era, 100, 1000, [f"{followed}, {era.revision}" for era in (Modern, Legacy)]),
    )
    rows = []
    for job, small, large, titles in jobs:
        for title, usual, grown in zip(titles, await job(small), await job(large), strict=True):
            rows.append([title, f"{small:,}", usual, f"{large:,}", grown])
    return machine.table(["Job", "N", "Cost", "Larger N", "Cost"], rows)
