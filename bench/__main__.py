"""Measure every server in one run, and print the tables of docs/performance.md."""

import asyncio
import compileall
import statistics
import sys
from collections import defaultdict
from collections.abc import Awaitable
from importlib.metadata import version
from typing import TypeVar

import click
import orjson

from bench import machine, measure
from bench.clients import Legacy, Modern
from bench.measure import Command, Era
from bench.process import OURS, ROOT, set_a_core_aside
from mcp_sub_server.cli import loop

T = TypeVar("T")

STREAMS = 2000
_PATIENCE_SECONDS = 180
_PEERS = ROOT / "tests" / "peers" / "node_modules"

# A figure's name -> its title, its unit in seconds or bytes, how it is shown, and the most that
# ours may be in the modern era, as a multiple of the floor.
FIGURES = {
    "read": (f"CPU for a read, {measure.CONNECTIONS} connections", 1e-6, "{:,.0f} µs", 1.5),
    "cpu_seconds": (f"CPU for a notification, {STREAMS:,} streams", 1e-6, "{:,.1f} µs", 1.25),
    "stream_bytes": ("Memory for an open stream", 2**10, "{:,.1f} KiB", 1.4),
    "p50_seconds": ("Publish to delivery, p50", 1e-3, "{:,.0f} ms", None),
    "p99_seconds": ("Publish to delivery, p99", 1e-3, "{:,.0f} ms", None),
}
# Streams that match a publish, and streams that do not.
CROWDS = ((1000, 0), (2000, 0), (5000, 0), (10_000, 0), (1, 0), (1, 10_000))


def _servers(sdks: bool) -> dict[str, Command]:
    servers = {"Ours": OURS, "Floor": (sys.executable, "-m", "bench.servers.floor")}
    manifest = _PEERS / "@modelcontextprotocol" / "server" / "package.json"
    if sdks and manifest.exists():
        name = f"TypeScript SDK {orjson.loads(manifest.read_bytes())['version']}"
        servers[name] = (str(_PEERS / ".bin" / "node"), "bench/servers/typescript_sdk.mjs")
    elif sdks:
        click.echo("leaving out the TypeScript SDK: run scripts/install-peers", err=True)
    if sdks:
        servers[f"Python SDK {version('mcp')}"] = (sys.executable, "-m", "bench.servers.python_sdk")
    return servers


def _take(measurement: Awaitable[T]) -> T:
    return loop.run(asyncio.wait_for(measurement, _PATIENCE_SECONDS))


def _compare(servers: dict[str, Command], era: Era, rounds: int, seconds: float) -> str:
    samples = defaultdict(list)
    for _ in range(rounds):  # in turns, so that a slow spell of the machine falls on all
        for name, command in servers.items():
            samples[name, "read"].append(_take(measure.read(command, era, seconds)))
            fanout = _take(measure.fan_out(command, era, seconds, STREAMS))
            for figure, value in fanout._asdict().items():
                samples[name, figure].append(value)
    rows = []
    for figure, (title, unit, style, target) in FIGURES.items():
        ours, floor, *_ = values = [statistics.median(samples[name, figure]) for name in servers]
        ratio = f"{ours / floor:.2f}"
        if target and era is Modern:
            ratio += f" (target {target}: {'met' if ours <= target * floor else 'missed'})"
        rows.append([title, *(style.format(value / unit) for value in values), ratio])
    return machine.table([era.revision, *servers, "Ours / floor"], rows)


def _start_up(servers: dict[str, Command], rounds: int) -> str:
    times = [[_take(measure.start_up(it)) for it in servers.values()] for _ in range(3 * rounds)]
    medians = [f"{statistics.median(column):.2f} s" for column in zip(*times, strict=True)]
    return machine.table(["", *servers], [["Start to first answer (target 0.5 s)", *medians]])


def _scaling(servers: dict[str, Command], rounds: int, seconds: float) -> str:
    rows = []
    for crowd in CROWDS:
        row = [f"{count:,}" for count in crowd]
        for name in ("Ours", "Floor"):
            runs = [
                _take(measure.fan_out(servers[name], Modern, seconds, *crowd))
                for _ in range(rounds)
            ]
            row.append(f"{statistics.median(run.cpu_seconds for run in runs) * 1e6:.1f} µs")
        rows.append(row)
    header = ["Streams that match", "Streams that do not", "CPU for a notification", "Floor"]
    return machine.table(header, rows)


@click.command()
@click.option("--rounds", type=click.IntRange(1), default=3, help="Each figure is their median.")
@click.option("--seconds", type=click.FloatRange(0.5, 30), default=2.0, help="Of each measurement.")
@click.option("--sdks/--no-sdks", default=True, help="Measure the official SDKs too.")
def main(rounds: int, seconds: float, sdks: bool) -> None:
    """Load servers that this starts on loopback, and print the figures as Markdown."""
    loop.allow_many_connections()
    set_a_core_aside()
    # As pip would have, even where Python has been told to write no bytecode.
    compileall.compile_dir(ROOT / "mcp_sub_server", quiet=1)
    servers = _servers(sdks)
    click.echo(f"{machine.describe()}\n")
    click.echo(f"{_start_up(servers, rounds)}\n")
    for era in (Modern, Legacy):
        click.echo(f"{_compare(servers, era, rounds, seconds)}\n")
    click.echo(_scaling(servers, rounds, seconds))


main(prog_name="scripts/bench")
