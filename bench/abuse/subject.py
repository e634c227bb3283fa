"""The server under abuse, and what it holds at a given moment."""

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from bench.clients import Modern
from bench.link import ask
from bench.process import BOARD_OPTIONS, MIB, Served, started

Figures = dict[str, str]

STALL_SECONDS = "wire.steps.STALL_SECONDS"
BODY_SECONDS = "wire.listener.BODY_SECONDS"
PATIENCE_SECONDS = 90


class Census(NamedTuple):
    tasks: int
    # Python's own count of the blocks that it has allocated: about one for each object.
    blocks: int
    descriptors: int
    resident_bytes: int


class Subject(Served):
    async def census(self) -> Census:
        assert self.process.stdin and self.process.stderr
        self.process.stdin.write(b"\n")
        self.process.stdin.flush()
        line = await asyncio.to_thread(self.process.stderr.readline)
        assert line.startswith(b"census"), f"the server complained: {line!r}"
        tasks, blocks = map(int, line.split()[1:])
        return Census(tasks, blocks, self.descriptors(), self.resident_bytes())

    async def back_to(self, before: Census) -> Census:
        """Wait until the tasks and descriptors are no more than they were."""

        async def descriptors_are_back() -> bool:
            return self.descriptors() <= before.descriptors

        async def tasks_are_back() -> bool:
            return (await self.census()).tasks <= before.tasks

        await until(descriptors_are_back)
        await until(tasks_are_back)
        return await self.census()

    async def check_serves(self) -> None:
        response = await ask(self.port, Modern(self.port).read())
        assert "result" in response.json(), response

    async def at_rest(self) -> Census:
        """A census once it has served, and so has loaded what it loads at first use."""
        idle = await self.census()
        await self.check_serves()
        # The event loop opens a spare descriptor when it first accepts.
        return await self.back_to(idle._replace(descriptors=idle.descriptors + 1))


@asynccontextmanager
async def subject(*options: object, **changed: float) -> AsyncIterator[Subject]:
    """A server of the board, with limits or constants `changed` as servers/observed.py says."""
    program = (sys.executable, "-m", "bench.servers.observed", json.dumps(changed))
    async with started((*program, *BOARD_OPTIONS, *map(str, options)), subprocess.PIPE) as server:
        yield Subject(server.process, server.port)


async def until(holds: Callable[[], Awaitable[bool]]) -> None:
    deadline = asyncio.get_running_loop().time() + PATIENCE_SECONDS
    while not await holds():
        assert asyncio.get_running_loop().time() < deadline, f"never: {holds.__name__}"
        await asyncio.sleep(0.05)


def mib(size: float) -> str:
    return f"{size / MIB:,.0f} MiB"
