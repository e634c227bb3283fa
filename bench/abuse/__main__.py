"""The runs at full size."""

import asyncio
import sys
import traceback
from functools import partial

import click

from bench import machine
from bench.abuse import churn, limits, stalls
from bench.clients import Legacy, Modern
from mcp_sub_server.cli import loop

_RUN_SECONDS = 900

RUNS = {
    "stalled": partial(stalls.stalled_streams, Modern, streams=10_000, stall_seconds=30),
    "stalled-legacy": partial(stalls.stalled_streams, Legacy, streams=10_000, stall_seconds=30),
    "unread": partial(stalls.unread_answers, clients=400, stall_seconds=30),
    "outputs": partial(stalls.broken_outputs, requests=10_000),
    "churn": partial(churn.churn, connections=100_000, idle_seconds=2),
    "sessions": partial(churn.abandoned_sessions, sessions=10_000, idle_seconds=2),
    "slow": partial(churn.slow_senders, clients=3000, seconds=3),
    "inputs": limits.large_inputs,
    "tables": limits.full_tables,
    "hoard": partial(limits.hoarded_input, clients=2000),
    "descriptors": partial(limits.no_descriptors, clients=3000, descriptors=1024),
}


@click.command()
@click.argument("names", nargs=-1, type=click.Choice(list(RUNS)))
def main(names: tuple[str, ...]) -> None:
    """Abuse servers that this starts on loopback, and print the figures as Markdown."""
    loop.allow_many_connections()
    print(machine.describe(), end="\n\n")
    print(machine.table(["Run", "Figure", "Result"], []))
    failed = False
    for name in names or RUNS:
        try:
            figures = loop.run(asyncio.wait_for(RUNS[name](), _RUN_SECONDS))
        except (AssertionError, OSError) as error:
            traceback.print_exc()
            figures, failed = {"FAILED": repr(error)[:200]}, True
        for number, (figure, result) in enumerate(figures.items()):
            print(f"| {'' if number else f'`{name}`'} | {figure} | {result} |", flush=True)
    sys.exit(failed)


main(prog_name="scripts/abuse")
