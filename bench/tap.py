"""What a tap adds to one call on loopback: `python -m bench.tap`."""

import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import click

from bench import machine
from bench.clients import Modern
from bench.link import connect
from bench.process import OURS, started
from mcp_sub_server.cli import loop

# Makes one `resources/read`, and returns once all of its answer has come.
Call = Callable[[], Awaitable[None]]

_TAP = (sys.executable, "-m", "mcp_sub_server", "tap")
_CALLS_PER_TURN = 200


async def _over_http(port: int) -> Call:
    link, request = await connect(port), Modern(port).read()

    async def call() -> None:
        assert b"design" in (await link.request(request)).body

    return call


@asynccontextmanager
async def _over_stdio(command: Sequence[str]) -> AsyncIterator[Call]:
    line = Modern(0).read().partition(b"\r\n\r\n")[2] + b"\n"
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe)
    stdin, stdout = process.stdin, process.stdout
    assert stdin and stdout

    async def call() -> None:
        stdin.write(line)
        assert b"design" in await stdout.readline()

    try:
        yield call
    finally:
        stdin.close()
        await process.wait()


async def _row(title: str, direct: Call, tapped: Call, rounds: int) -> list[str]:
    """The two take turns, so that they share the machine's slow spells."""
    seconds: dict[Call, list[float]] = {direct: [], tapped: []}
    for _ in range(1 + rounds):
        for call, times in seconds.items():
            for _ in range(_CALLS_PER_TURN):
                began = time.perf_counter()
                await call()
                times.append(time.perf_counter() - began)
    without, through = (statistics.median(each[_CALLS_PER_TURN:]) for each in seconds.values())
    figures = [f"{each * 1e6:,.0f} µs" for each in (without, through, through - without)]
    return [title, *figures]


async def table(rounds: int) -> str:
    async with AsyncExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        server = await stack.enter_async_context(started(OURS))
        upstream = f"http://127.0.0.1:{server.port}/mcp"
        tap = await stack.enter_async_context(
            started((*_TAP, upstream, "--port", "0", "--trace", str(folder / "http")))
        )
        calls = [await _over_http(each.port) for each in (server, tap)]
        rows = [await _row("Streamable HTTP", calls[0], calls[1], rounds)]
        ours = (*OURS, "--stdio")
        commands = (ours, (*_TAP, "--trace", str(folder / "stdio"), "--", *ours))
        calls = [await stack.enter_async_context(_over_stdio(each)) for each in commands]
        rows.append(await _row("stdio", calls[0], calls[1], rounds))
    return machine.table(
        [f"Median read, {Modern.revision}", "Direct", "Through a tap", "Added"], rows
    )


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=25, help="Turns of 200 calls each.")
def main(rounds: int) -> None:
    """Time one read after another, directly and through a tap that writes a trace file."""
    click.echo(f"{machine.describe()}\n")
    click.echo(loop.run(table(rounds)))


if __name__ == "__main__":
    main()
