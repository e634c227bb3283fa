"""Measure every server in one run, and print the tables of docs/results/performance.md."""

import asyncio
import compileall
import statistics
import sys
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from importlib.metadata import version
from typing import NamedTuple, TypeVar

import click
import orjson

from bench import machine, measure
from bench.clients import Legacy, Modern
from bench.measure import Command, Era, Fanout, Reads
from bench.process import OURS, ROOT, set_a_core_aside
from mcp_sub_server.cli import loop

Load = TypeVar("Load", Reads, Fanout)

STREAMS = 2000
_SPELL_SECONDS = 0.5
# Enough for a JIT to settle, and for our trace to reach its bound and begin to evict.
_WARM_UP_SECONDS = 1.5
_PATIENCE_SECONDS = 600
_PEERS = ROOT / "tests" / "peers" / "node_modules"


class Figure(NamedTuple):
    title: str
    unit: float  # in seconds or bytes
    style: str
    # The most that ours may be in the modern era, as a multiple of the floor.
    target: float | None = None


FIGURES = (
    Figure(f"CPU for a read, {measure.CONNECTIONS} connections", 1e-6, "{:,.0f} µs", 1.5),
    Figure(f"CPU for a notification, {STREAMS:,} streams", 1e-6, "{:,.1f} µs", 1.25),
    Figure("Memory for an open stream", 2**10, "{:,.1f} KiB", 1.4),
    Figure("Publish to delivery, p50", 1e-3, "{:,.0f} ms"),
    Figure("Publish to delivery, p99", 1e-3, "{:,.0f} ms"),
)

# Those of a group take turns. Each is a server, and the further arguments of `measure.fan_out`.
CROWDS = (
    {"1,000 streams": ("Ours", (Modern, 1000)), "10,000 streams": ("Ours", (Modern, 10_000))},
    {
        "1,000 legacy streams": ("Ours", (Legacy, 1000)),
        "10,000 legacy streams": ("Ours", (Legacy, 10_000)),
    },
    {
        "1 stream, with the call that publishes": ("Ours", (Modern, 1)),
        "the same, beside 10,000 streams that do not match": ("Ours", (Modern, 1, 10_000)),
    },
    {
        "2,000 streams, two resources changing in turn": ("Ours", (Modern, 2000, 0, True)),
        "the same on the floor": ("Floor", (Modern, 2000, 0, True)),
    },
)


def _servers(sdks: bool) -> dict[str, Command]:
    ours = (*OURS, "--max-sessions", "20000")
    servers = {"Ours": ours, "Floor": (sys.executable, "-m", "bench.servers.floor")}
    manifest = _PEERS / "@modelcontextprotocol" / "server" / "package.json"
    if sdks and manifest.exists():
        name = f"TypeScript SDK {orjson.loads(manifest.read_bytes())['version']}"
        servers[name] = (str(_PEERS / ".bin" / "node"), "bench/servers/typescript_sdk.mjs")
    elif sdks:
        click.echo("leaving out the TypeScript SDK: run scripts/install-peers", err=True)
    if sdks:
        servers[f"Python SDK {version('mcp')}"] = (sys.executable, "-m", "bench.servers.python_sdk")
    return servers


async def _in_turns(
    setups: Iterable[AbstractAsyncContextManager[Load]], rounds: int
) -> list[tuple[Load, float]]:
    """Each load with its median cost. By taking turns, all share the machine's slow spells."""
    async with asyncio.timeout(_PATIENCE_SECONDS), AsyncExitStack() as stack:
        loads = [await stack.enter_async_context(setup) for setup in setups]
        for load in loads:
            await load.sample(_WARM_UP_SECONDS)
        samples = [[await load.sample(_SPELL_SECONDS) for load in loads] for _ in range(rounds)]
    return list(zip(loads, _medians(samples), strict=True))


def _medians(rows: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows, strict=True)]


async def _start_up(servers: dict[str, Command], rounds: int) -> str:
    times = [[await measure.start_up(it) for it in servers.values()] for _ in range(rounds)]
    medians = [f"{median:.2f} s" for median in _medians(times)]
    return machine.table(["", *servers], [["Start to first answer (target 0.5 s)", *medians]])


async def _compare(servers: dict[str, Command], era: Era, rounds: int) -> str:
    reads = await _in_turns((measure.reads(it, era) for it in servers.values()), rounds)
    fans = await _in_turns((measure.fan_out(it, era, STREAMS) for it in servers.values()), rounds)
    columns = []
    for (_, read), (fanout, notification) in zip(reads, fans, strict=True):
        delays = [delay for sample in fanout.delays[1:] for delay in sample]  # past the warm-up
        percentiles = statistics.quantiles(delays, n=100)
        columns.append([read, notification, fanout.stream_bytes, percentiles[49], percentiles[98]])
    rows = []
    for (title, unit, style, target), *values in zip(FIGURES, *columns, strict=True):
        ours, floor = values[:2]
        ratio = f"{ours / floor:.2f}"
        if target and era is Modern:
            ratio += f" (target {target}: {'met' if ours <= target * floor else 'missed'})"
        rows.append([title, *(style.format(value / unit) for value in values), ratio])
    return machine.table([era.revision, *servers, "Ours / floor"], rows)


async def _scaling(servers: dict[str, Command], rounds: int) -> str:
    rows = []
    for group in CROWDS:
        setups = (measure.fan_out(servers[name], *crowd) for name, crowd in group.values())
        for title, (_, cost) in zip(group, await _in_turns(setups, rounds), strict=True):
            rows.append([title, f"{cost * 1e6:.1f} µs"])
    return machine.table(["Audience", "CPU for a notification"], rows)


async def _report(servers: dict[str, Command], rounds: int) -> None:
    click.echo(f"{await _start_up(servers, rounds)}\n")
    for era in (Modern, Legacy):
        click.echo(f"{await _compare(servers, era, rounds)}\n")
    click.echo(await _scaling(servers, rounds))


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=11, help="Each figure is their median.")
@click.option("--sdks/--no-sdks", default=True, help="Measure the official SDKs too.")
def main(rounds: int, sdks: bool) -> None:
    """Load servers that this starts on loopback, and print the figures as Markdown."""
    loop.allow_many_connections()
    set_a_core_aside()
    # As pip would have, even where Python has been told to write no bytecode.
    compileall.compile_dir(ROOT / "mcp_sub_server", quiet=1)
    servers = _servers(sdks)
    click.echo(f"{machine.describe()}\n")
    loop.run(_report(servers, rounds))


main(prog_name="scripts/bench")
