"""Runs one program under test to its end. `probe`, `matrix` and `fuzz` all do it here."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.process import Exit, Limits, Line, Process


class Watched(Protocol):
    """As much of a running client as its time limit depends on."""

    @property
    def running(self) -> bool: ...

    def seconds_busy(self) -> float:
        """How long it has computed, or waited for a core."""


OnLine = Callable[[Line], None]
# Runs beside the program, and returns when the program should be stopped. It sets the time limit.
Watch = Callable[[Watched], Coroutine[Any, Any, object]]


@dataclass(frozen=True)
class Launch:
    """The arguments of `process.start`."""

    command: list[str]
    # None for our own.
    env: dict[str, str] | None = None
    cwd: Path | None = None
    # Whether its stdin is a pipe, for `Process.write`.
    has_input: bool = False
    limits: Limits = field(default_factory=Limits)


async def supervise(
    launch: Launch, on_line: OnLine, watch: Callable[[Process], Coroutine[Any, Any, object]]
) -> Exit:
    """Run the program until it exits or `watch` returns. It leaves no child behind."""
    async with process.start(on_line=on_line, **vars(launch)) as program:
        await first_of(program.wait(), watch(program))
        return await program.stop()


async def first_of(*work: Coroutine[Any, Any, object]) -> None:
    """Return, or raise, as the first of them does. The others are cancelled."""
    tasks = [asyncio.create_task(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for task in done:
            task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
