"""The clients that a `fuzz` command line names, each with the driver that starts it."""

import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import click

from mcp_sub_server.cli.fuzz.options import Options
from mcp_sub_server.cli.options import split_command
from mcp_sub_server.drivers.adapter import AdapterDriver
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.bridge import BridgeDriver
from mcp_sub_server.drivers.conformance_client import ConformanceClientDriver
from mcp_sub_server.drivers.driver import CommandDriver, Driver
from mcp_sub_server.drivers.profiles import ProfileError

# These start the program that a later word names.
_LAUNCHERS = ("node", "npx", "bunx", "python", "python3", "uvx")


def drivers_by_name(options: Options) -> dict[str, Driver]:
    """An empty name is later replaced by the one that the client gives."""
    if "--" in options.words and not shutil.which(stray := options.words[0]):
        raise click.UsageError(f"{stray!r} before -- is no option's value, and no program")
    program: Callable[[Sequence[str]], Driver] = AdapterDriver if options.adapter else CommandDriver
    if options.conformance_client:
        program = ConformanceClientDriver
    drivers: dict[str, Driver] = {"": program(options.words)} if options.words else {}

    def add(name: str, driver: Driver) -> None:
        drivers[f"{name} ({len(drivers) + 1})" if name in drivers else name] = driver

    for client in options.clients:
        name, _, line = client.partition("=")
        words = _words_of(f"--client {name}", line)
        if not name or not words or name in drivers:
            raise click.UsageError(
                f"--client takes NAME=COMMAND, with a name of its own: {client!r}"
            )
        add(name, program(words))
    for choice in options.agents:
        try:
            agent = AgentDriver.named(choice)
        except ProfileError as error:
            raise click.UsageError(f"--agent: {error}") from None
        add(agent.profile.name, agent)
    for line in options.bridges:
        if not (words := _words_of("--via", line)):
            raise click.UsageError("--via takes the command of a bridge, and this one is empty")
        # The name on the wire is that of our own client, behind the bridge.
        add(_program_name(words), BridgeDriver(words))
    if not drivers:
        raise click.UsageError(
            "name the client to test: mcp-sub-server fuzz -- python my_client.py"
        )
    return drivers


def _program_name(words: Sequence[str]) -> str:
    names = (Path(word).name for word in words if not word.startswith("-"))
    return next((name for name in names if name and name not in _LAUNCHERS), "bridge")


def _words_of(option: str, line: str) -> list[str]:
    try:
        return split_command(line)
    except ValueError as error:
        raise click.UsageError(f"{option}: {error}") from None
