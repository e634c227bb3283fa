"""How long the `fuzz` command takes on real clients: `scripts/bench-fuzz`."""

import json
import resource
import subprocess
import sys
import time
from collections.abc import Sequence

import click

from bench import machine
from bench.process import ROOT

_PACKAGE = ROOT / "mcp_sub_server"
_CALLER = (sys.executable, str(_PACKAGE / "followers" / "python_sdk_2_caller.py"))
_ADAPTER = (sys.executable, str(_PACKAGE / "adapters" / "python-sdk-2" / "adapter.py"))
_SMOKE = ("--workload", "tools", "--smoke")


def _cpu_seconds() -> float:
    """Of the command, and of the clients that it started."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _print_row(name: str, arguments: Sequence[str]) -> None:
    start, cpu_before = time.monotonic(), _cpu_seconds()
    command = [sys.executable, "-m", "mcp_sub_server", "fuzz", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise click.ClickException(f"{name}: {done.stderr}")
    seconds, cpu = time.monotonic() - start, _cpu_seconds() - cpu_before
    verdicts = len(json.loads(done.stdout)["results"])
    click.echo(f"| {name} | {verdicts:,} | {seconds:.0f} s | {cpu:.0f} s |")


@click.command()
@click.argument("agents", nargs=-1)
def main(agents: Sequence[str]) -> None:
    """Times the smoke run of these agents, or with none the Python SDK 2."""
    click.echo(f"{machine.describe()}\n")
    click.echo(machine.table(["Run", "Verdicts", "Time", "CPU"], []))
    for agent in agents:
        _print_row(f"`--smoke`, {agent}", [*_SMOKE, "--agent", agent])
    if not agents:
        _print_row("`tools --smoke`, through the caller", [*_SMOKE, "--", *_CALLER])
        _print_row("`tools --smoke`, through the adapter", [*_SMOKE, "--adapter", "--", *_ADAPTER])
        _print_row("Every workload, through the adapter", ["--adapter", "--", *_ADAPTER])


if __name__ == "__main__":
    main()
