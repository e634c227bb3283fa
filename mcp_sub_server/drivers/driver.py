"""A driver starts a client against a server, and reports what the client showed and how it ended.

It knows nothing of verdicts, and only passes a case on to a workload's script.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Protocol

from mcp_sub_server.drivers.adapter_pool import AdapterPool, Isolation
from mcp_sub_server.drivers.model import ModelRequest, Turn
from mcp_sub_server.drivers.process import GRACE_SECONDS, Exit, with_url
from mcp_sub_server.drivers.profiles import Profile
from mcp_sub_server.drivers.script import Script
from mcp_sub_server.drivers.supervisor import Launch, OnLine, Watch, supervise
from mcp_sub_server.grading.case import Case
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.run import Run


class ModelScript:
    """What the stand-in model does in one run of an agent."""

    prompt: str
    # How long the agent has to exit by itself, after its last answer.
    exit_seconds = GRACE_SECONDS

    def __init__(self) -> None:
        # The agent has sent its model a request.
        self.reached = False
        self.finished = asyncio.Event()

    async def answer(self, request: ModelRequest) -> Turn:
        raise NotImplementedError

    def ending(self, agent: Exit, has_crashed: bool) -> Exit:
        """How the run is to count as having ended."""
        return agent


@dataclass(frozen=True, slots=True)
class Task:
    """What a client is to do. The user's own program knows that, and the others must be told."""

    name: str
    # The module of the program that does it with our own client, behind a bridge.
    reference_client: str = ""
    # Makes the script for an agent. It passes to its second argument what a client would print.
    model: Callable[[Profile, Callable[[Json], None]], ModelScript] | None = None
    # Tells an adapter what to do.
    script: Script | None = None
    # The scenario of the official conformance suite in which a client does the same.
    conformance_scenario: str = ""
    # The server is protected, so a program of another's making needs a stand-in for the browser.
    signs_in: bool = False
    # No program can do it by itself, since what to do differs from case to case.
    needs_adapter: bool = False


@dataclass(frozen=True, slots=True)
class Trial:
    """One run of one case, for a driver that takes part in it."""

    case: Case
    run: Run
    adapters: AdapterPool
    isolation: Isolation


@dataclass(frozen=True, slots=True)
class Target:
    """The server that a client is to use, and what it is to do there."""

    # A URL, or on stdio the path of a program that takes no arguments.
    address: str
    transport: str
    task: Task
    # The only one that the server offers. None if it offers all.
    revision: str | None = None
    trial: Trial | None = None


class Driver(Protocol):
    """The defaults suit a client that is judged as a command, and that `fuzz` has no option for."""

    # "command", "adapter", "conformance-client", "agent" or "bridge".
    name: ClassVar[str] = "command"
    # How much longer than a plain program the client may take to send its first request.
    extra_start_seconds: ClassVar[float] = 0

    @property
    def words(self) -> list[str]:
        """What chooses this client at the end of a `fuzz` command line."""
        return []

    def problem(self, transport: str, task: Task) -> str | None:
        """Why the client cannot be run that way, in words for the user."""
        return None

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        """Run the client until it ends or `watch` returns. Raises `StartError`."""


@dataclass(frozen=True, slots=True)
class CommandDriver(Driver):
    """The user's own program, which prints what it gets."""

    command: Sequence[str]

    @property
    def words(self) -> list[str]:
        return ["--", *self.command]

    def problem(self, transport: str, task: Task) -> str | None:
        return f"the {task.name} workload needs --adapter" if task.needs_adapter else None

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        return await supervise(Launch(with_url(self.command, target.address)), on_line, watch)
