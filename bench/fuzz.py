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
_MAIN = (sys.executable, "-m", "mcp_sub_server")
_SMOKE = ("--workload", "tools", "--smoke")
_EXPLORE = ("--workload", "tools", "--explore", "500")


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
    rate = verdicts / seconds
    click.echo(f"| {name} | {verdicts:,} | {seconds:.0f} s | {cpu:.0f} s | {rate:.1f} |")


def _built(adapter: str) -> list[str]:
    """The arguments by which `fuzz` runs it."""
    build = [sys.executable, str(ROOT / "scripts/build-adapters"), adapter]
    done = subprocess.run(build, capture_output=True, text=True, check=False)
    if done.returncode:
        raise click.ClickException(done.stderr)
    return ["--adapter", "--", done.stdout.strip()]


def _time_the_sdks() -> None:
    python, typescript = _built("python-sdk-2"), _built("typescript-sdk-2")
    _print_row("Python, `tools --smoke`, through the adapter", [*_SMOKE, *python])
    _print_row("Python, `tools --smoke`, through the caller", [*_SMOKE, "--", *_CALLER])
    _print_row("Python, every workload", python)
    _print_row("TypeScript, `tools --explore 500`", [*_EXPLORE, *typescript])


@click.command()
@click.argument("agents", nargs=-1)
def main(agents: Sequence[str]) -> None:
    """Times the smoke run of these agents, or with none the Python and TypeScript SDKs."""
    click.echo(f"{machine.describe()}\n")
    click.echo(machine.table(["Run", "Verdicts", "Time", "CPU", "Verdicts a second"], []))
    for agent in agents:
        _print_row(f"`--smoke`, {agent}", [*_SMOKE, "--agent", agent])
    if not agents:
        _time_the_sdks()


if __name__ == "__main__":
    main()
