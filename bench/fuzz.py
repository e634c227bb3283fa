"""How long the `fuzz` command takes on real clients: `scripts/bench-fuzz`."""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence

import click

from bench import machine
from bench.process import ROOT

_PACKAGE = ROOT / "mcp_sub_server"
_CALLER = (sys.executable, str(_PACKAGE / "followers" / "python_sdk_2_caller.py"))
_MAIN = (sys.executable, "-m", "mcp_sub_server")
_SMOKE = ("--workload", "tools", "--smoke")


def _cpu_seconds() -> float:
    """Of the command, and of the clients that it started."""
    used = resource.getrusage(resource.RUSAGE_CHILDREN)
    return used.ru_utime + used.ru_stime


def _print_row(name: str, arguments: Sequence[str]) -> None:
    start, cpu_before = time.monotonic(), _cpu_seconds()
    command = [*_MAIN, "fuzz", "--json", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        raise click.ClickException(f"{name}: {done.stderr}")
    seconds, cpu = time.monotonic() - start, _cpu_seconds() - cpu_before
    verdicts = len(json.loads(done.stdout)["results"])
    click.echo(f"| {name} | {verdicts:,} | {seconds:.0f} s | {cpu:.0f} s |")


def _time_the_python_sdk() -> None:
    with tempfile.TemporaryDirectory() as folder:
        copy = [*_MAIN, "adapters", "python-sdk-2", folder]
        subprocess.run(copy, capture_output=True, check=True)
        adapter = ["--adapter", "--", sys.executable, f"{folder}/adapter.py"]
        _print_row("`tools --smoke`, through the adapter", [*_SMOKE, *adapter])
        _print_row("`tools --smoke`, through the caller", [*_SMOKE, "--", *_CALLER])
        _print_row("Every workload, through the adapter", adapter)


@click.command()
@click.argument("agents", nargs=-1)
def main(agents: Sequence[str]) -> None:
    """Times the smoke run of these agents, or with none the Python SDK 2."""
    click.echo(f"{machine.describe()}\n")
    click.echo(machine.table(["Run", "Verdicts", "Time", "CPU"], []))
    for agent in agents:
        _print_row(f"`--smoke`, {agent}", [*_SMOKE, "--agent", agent])
    if not agents:
        _time_the_python_sdk()


if __name__ == "__main__":
    main()
