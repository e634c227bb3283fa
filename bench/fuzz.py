"""How long `fuzz` takes on real clients, up to its reruns: `scripts/bench-fuzz`."""

import os
import resource
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

import click

from bench import machine
from bench.process import ROOT
from mcp_sub_server.app import open_runner
from mcp_sub_server.cli import loop
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.driver import CommandDriver, Driver
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.runner.campaign import Campaign, together
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, DEFAULT_JOBS, Subject
from mcp_sub_server.workloads.catalogue import WORKLOADS

# In seconds, on two cores.
SDK_SMOKE, AGENT_SMOKE, TYPESCRIPT_WHOLE = 15, 120, 90

_PEERS = ROOT / "tests" / "peers"
_NODE = _PEERS / "node_modules" / ".bin" / "node"
_CALLERS = {
    "Python 1": (ROOT / ".cache" / "python-sdk-1" / "bin" / "python", "python_sdk_1_caller.py"),
    "Python 2": (sys.executable, "python_sdk_2_caller.py"),
    "TypeScript 1": (_NODE, "typescript_sdk_1_caller.mjs"),
    "TypeScript 2": (_NODE, "typescript_sdk_2_caller.mjs"),
    "AI SDK": (_NODE, "ai_sdk_caller.mjs"),
}


class Timing(NamedTuple):
    name: str
    driver: Driver
    smoke: bool
    target: int


def _caller(name: str) -> CommandDriver:
    program, script = _CALLERS[name]
    return CommandDriver([str(program), str(ROOT / "mcp_sub_server" / "followers" / script)])


def _clocks() -> tuple[float, float, float]:
    """The time, our own CPU time, and that of the clients that have ended."""
    clients = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.monotonic(), time.process_time(), clients.ru_utime + clients.ru_stime


async def _row(timing: Timing) -> list[str]:
    before = _clocks()
    async with open_runner(DEFAULT_DEADLINE, DEFAULT_JOBS) as runner:
        campaign = Campaign(runner)
        subject = Subject(timing.name, timing.driver, STREAMABLE, WORKLOADS["tools"])
        subject = await campaign.control(subject)
        if subject.habits.problem or not subject.habits.revision:
            raise click.ClickException(f"{timing.name}: {subject.habits.problem}")
        revision = BY_NAME[subject.habits.revision]
        cases = [
            c for c in subject.workload.cases if subject.workload.applies(c, revision, STREAMABLE)
        ]
        cases = [case for case in cases if case.smoke or not timing.smoke]
        await together(campaign.attempt(subject, case) for case in cases)
    wall, ours, theirs = (now - then for now, then in zip(_clocks(), before, strict=True))
    which = f"{len(cases)}, {'`--smoke`' if timing.smoke else 'all'}"
    seconds = (f"{it:.0f} s" for it in (wall, timing.target, theirs))
    return [timing.name, which, *seconds, f"{ours:.1f} s"]


async def _measure(timings: Sequence[Timing]) -> None:
    click.echo(f"{machine.describe()}\n")
    header = ["Client", "Cases", "Time", "Target", "The client's CPU", "Our CPU"]
    click.echo(machine.table(header, []))
    for timing in timings:
        click.echo(f"| {' | '.join(await _row(timing))} |")


@click.command()
@click.argument("agents", nargs=-1)
def main(agents: Sequence[str]) -> None:
    """Times these agents, or with none the SDKs."""
    os.chdir(_PEERS)  # where Node finds its packages
    of_agents = [Timing(it, AgentDriver.named(it), True, AGENT_SMOKE) for it in agents]
    smoke = [Timing(it, _caller(it), True, SDK_SMOKE) for it in _CALLERS]
    whole = [
        Timing(it, _caller(it), False, TYPESCRIPT_WHOLE) for it in _CALLERS if "TypeScript" in it
    ]
    loop.run(_measure(of_agents or smoke + whole))


if __name__ == "__main__":
    main()
