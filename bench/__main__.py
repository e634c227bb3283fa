"""Measure every server in one run, and print the tables of docs/results/performance.md."""

import asyncio
import compileall
import statistics
import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import NamedTuple, TypeVar

import click

from bench import calls, growth, machine, measure, sdks, tap
from bench.clients import Legacy, Modern
from bench.measure import Command, Era, Fanout, Reads
from bench.process import FLOOR, OURS, ROOT, set_a_core_aside
from mcp_sub_server.cli import loop

Load = TypeVar("Load", Reads, Fanout)

SECTIONS = ("modern", "legacy", "start-up", "calls", "audience", "growth", "tap")
PAGE = ROOT / "docs" / "results" / "performance.md"
STREAMS = 2000
_TURN_SECONDS = 0.5
# Enough for a JIT to settle, and for our trace to reach its bound and begin to evict.
_WARM_UP_SECONDS = 1.5
_PATIENCE_SECONDS = 600


class Figure(NamedTuple):
    title: str
    unit: float  # in seconds or bytes
    style: str


FIGURES = (
    Figure(f"CPU for a read, {measure.CONNECTIONS} connections", 1e-6, "{:,.0f} µs"),
    Figure(f"CPU for a notification, {STREAMS:,} streams", 1e-6, "{:,.1f} µs"),
    Figure("Memory for an open stream", 2**10, "{:,.1f} KiB"),
    Figure("Publish to delivery, p50", 1e-3, "{:,.0f} ms"),
    Figure("Publish to delivery, p99", 1e-3, "{:,.0f} ms"),
)

# Each pair takes turns: two titles, each with the further arguments of `measure.fan_out`.
AUDIENCES = (
    {"1,000 streams": (Modern, 1000), "10,000 streams": (Modern, 10_000)},
    {"1,000 streams": (Legacy, 1000), "10,000 streams": (Legacy, 10_000)},
    {
        "1 stream, with the call that publishes": (Modern, 1),
        "the same, beside 10,000 streams that do not match": (Modern, 1, 10_000),
    },
)


def _servers(with_sdks: bool) -> dict[str, Command]:
    ours = (*OURS, "--max-sessions", "20000")
    servers: dict[str, Command] = {"Ours": ours, "Floor": FLOOR}
    return servers | dict(sdks.available() if with_sdks else ())


async def _in_turns(
    setups: Iterable[AbstractAsyncContextManager[Load]], rounds: int
) -> list[tuple[Load, float]]:
    """Each load with its median cost. By taking turns, all share the machine's slow spells."""
    async with asyncio.timeout(_PATIENCE_SECONDS), AsyncExitStack() as stack:
        loads = []
        for setup in setups:
            loads.append(load := await stack.enter_async_context(setup))
            await load.sample(_WARM_UP_SECONDS)
            load.server.pause()
        samples = [[await _take_a_turn(load) for load in loads] for _ in range(rounds)]
    return list(zip(loads, _medians(samples), strict=True))


async def _take_a_turn(load: Reads | Fanout) -> float:
    load.server.resume()
    await load.settle()
    cost = await load.sample(_TURN_SECONDS)
    load.server.pause()
    return cost


def _medians(rows: Sequence[Sequence[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*rows, strict=True)]


async def _start_up(servers: dict[str, Command], rounds: int) -> str:
    times = [[await measure.start_up(each) for each in servers.values()] for _ in range(rounds)]
    medians = [f"{median * 1e3:,.0f} ms" for median in _medians(times)]
    return machine.table(["", *servers], [[f"Start to first answer, {Modern.revision}", *medians]])


async def _compare(servers: dict[str, Command], era: Era, rounds: int) -> str:
    reads = await _in_turns((measure.reads(each, era) for each in servers.values()), rounds)
    fans = await _in_turns(
        (measure.fan_out(each, era, STREAMS) for each in servers.values()), rounds
    )
    columns = []
    for (_, read), (fanout, notification) in zip(reads, fans, strict=True):
        delays = [delay for sample in fanout.delays[1:] for delay in sample]  # past the warm-up
        percentiles = statistics.quantiles(delays, n=100)
        columns.append([read, notification, fanout.stream_bytes, percentiles[49], percentiles[98]])
    rows = []
    for (title, unit, style), *values in zip(FIGURES, *columns, strict=True):
        ratio = f"{values[0] / values[1]:.2f}"
        rows.append([title, *(style.format(value / unit) for value in values), ratio])
    if era is Modern:  # where each stream makes a frame of its own
        pair = (servers["Ours"], servers["Floor"])
        setups = (measure.fan_out(each, era, STREAMS, vary=True) for each in pair)
        ours, floor = (cost for _, cost in await _in_turns(setups, rounds))
        costs = [f"{ours * 1e6:.1f} µs", f"{floor * 1e6:.1f} µs"]
        costs += ["not measured"] * (len(servers) - len(pair))
        title = "The same, two resources changing in turn"
        rows.insert(2, [title, *costs, f"{ours / floor:.2f}"])
    return machine.table([era.revision, *servers, "Ours / floor"], rows)


async def _audiences(ours: Command, rounds: int) -> str:
    rows = []
    for pair in AUDIENCES:
        costs = await _in_turns((measure.fan_out(ours, *each) for each in pair.values()), rounds)
        for (title, (era, *_)), (_, cost) in zip(pair.items(), costs, strict=True):
            rows.append([title, era.revision, f"{cost * 1e6:.1f} µs"])
    return machine.table(["Audience", "Revision", "CPU for a notification"], rows)


def _write_section(name: str, text: str) -> None:
    """Replace what stands between this section's two comments on the page."""
    start, end = f"<!-- bench: {name} -->", "<!-- end -->"
    before, found, rest = PAGE.read_text("utf-8").partition(start)
    if not found:
        raise click.ClickException(f"{PAGE.name} has no {start}")
    PAGE.write_text(f"{before}{start}\n{text}\n{end}{rest.partition(end)[2]}", "utf-8")


@click.command()
@click.argument("sections", nargs=-1, type=click.Choice(SECTIONS))
@click.option("--rounds", type=click.IntRange(1), default=9, help="Each figure is their median.")
@click.option("--sdks/--no-sdks", "with_sdks", default=True, help="Measure the official SDKs too.")
@click.option("--write", is_flag=True, help="Put the tables into docs/results/performance.md.")
def main(sections: tuple[str, ...], rounds: int, with_sdks: bool, write: bool) -> None:
    """Load servers that this starts on loopback, and print the figures as Markdown."""
    loop.allow_many_connections()
    loop.collect_less_often()  # or the load's own pauses would count as delays
    servers = _servers(with_sdks)  # first, since a build may use every core
    description = machine.describe()
    set_a_core_aside()
    # As pip would have, even where Python has been told to write no bytecode.
    compileall.compile_dir(ROOT / "mcp_sub_server", quiet=1)
    tables = {
        "modern": lambda: _compare(servers, Modern, rounds),
        "legacy": lambda: _compare(servers, Legacy, rounds),
        "start-up": lambda: _start_up(servers, rounds),
        "calls": calls.table,
        "audience": lambda: _audiences(servers["Ours"], (rounds + 1) // 2),
        "growth": growth.table,
        "tap": lambda: tap.table(rounds),
    }

    def report(name: str, text: str) -> None:
        click.echo(f"{text}\n")
        if write:
            _write_section(name, text)

    report("machine", description)
    for name in sections or SECTIONS:
        began = time.monotonic()
        report(name, loop.run(tables[name]()))
        click.echo(f"{name} took {time.monotonic() - began:.0f} s\n", err=True)


main(prog_name="scripts/bench")
