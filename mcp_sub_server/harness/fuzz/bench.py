"""One case, against one fresh process of the client. What comes of it is a trace."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.faults.case import HTTP_SSE, STDIO, Case
from mcp_sub_server.faults.director import Director
from mcp_sub_server.faults.story import FAULTED
from mcp_sub_server.harness import process
from mcp_sub_server.harness.fuzz.clock import Clock
from mcp_sub_server.harness.fuzz.relay import Relay
from mcp_sub_server.protocol import revisions
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.server.run import Run
from mcp_sub_server.trace.readings import describe_line
from mcp_sub_server.trace.records import Record
from mcp_sub_server.verdicts.fuzz.breaches import storm
from mcp_sub_server.verdicts.fuzz.control import Control
from mcp_sub_server.verdicts.fuzz.evidence import Evidence

MAX_JOBS = 64

_UNKNOWN = Control("")
_TICK_SECONDS = 0.05
_KEPT_OUTPUT_BYTES = 4096
_OUTPUT_LIMITS = process.Limits(total_lines=5000)
_VERSION = re.compile(r"\nversion: (\d)\n")


@dataclass(frozen=True, slots=True)
class Subject:
    """A client, and how it is spoken to."""

    name: str
    command: Sequence[str]
    transport: str
    # None: whichever the client chooses.
    revision: str | None = None
    # Set once the control has run.
    habits: Control = _UNKNOWN


class Bench:
    def __init__(self, server: Server, relay: Relay, deadline: float, jobs: int) -> None:
        self.deadline = deadline
        self._server = server
        self._relay = relay
        self._jobs = asyncio.Semaphore(jobs)
        # Most of a case is waiting, but starting takes a core. Too many at once would starve
        # those that are on the clock.
        self._starts = asyncio.Semaphore(os.cpu_count() or 1)

    async def run(self, subject: Subject, case: Case) -> list[Record]:
        async with self._jobs:
            self._server.injection.cases[case.id] = case
            known = (subject.revision,) if subject.revision else tuple(revisions.BY_NAME)
            run = await self._server.runs.create(RunSettings(revisions=known, case=case.id))
            try:
                await self._play(subject, self._server.injection.director(run))
                return await run.store.records()
            finally:
                await self._server.runs.delete(run)
                await run.stop_work()

    async def _play(self, subject: Subject, director: Director) -> None:
        run = director.run
        await director.story()
        run.event("trial/watched", reopens=subject.habits.reopens, modern=revisions.NEWEST.name)
        director.patience = self._patience(subject, director.case)
        with ExitStack() as stack:
            if subject.transport == STDIO:
                target = stack.enter_context(self._relay.executable(run))
            else:
                target = self._server.url_of(run, "sse" if subject.transport == HTTP_SSE else "mcp")
            command = process.with_url(subject.command, target)
            await self._starts.acquire()
            starting = stack.enter_context(ExitStack())
            starting.callback(self._starts.release)
            async with process.start(command, _hearing(director), limits=_OUTPUT_LIMITS) as client:
                await self._watch(client, director, subject, starting.close)
                ending = await client.stop()
        run.record("exit", 0, ending._asdict())

    def _patience(self, subject: Subject, case: Case) -> float:
        """How long the story waits for a text to be printed, before it moves on."""
        if not subject.habits.prints_at_once:
            return 0.5
        if case.kind == "illegal" or case.ends:
            return min(1.0, self.deadline / 2)
        return self.deadline / 2 if case.kind == "grey" else 3600

    async def _watch(
        self,
        client: process.Process,
        director: Director,
        subject: Subject,
        started: Callable[[], None],
    ) -> None:
        """Returns when the client has exited, stormed, or run out of time."""
        run, clock = director.run, Clock(self.deadline)
        seen = requests = 0
        next_look = 10
        while not await _exits_within(client, _TICK_SECONDS):
            for record in await run.store.records(seen):
                seen = record.n
                requests += record.kind in ("request", "in")
                clock.notice(record)
            if clock.started:
                started()
            if requests > next_look:
                next_look = requests * 5 // 4
                if _is_storming(await run.store.records()):
                    return
            if clock.left <= 0:
                run.record("deadline", 0, {"seconds": clock.seconds})
                if subject.habits.prints_at_once and await _nudge(run, director):
                    await _exits_within(client, self.deadline / 2)
                return


def _is_storming(records: list[Record]) -> bool:
    evidence = Evidence(records)
    return "demands" not in evidence.terms or storm(evidence) is not None


async def _exits_within(client: process.Process, seconds: float) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await client.wait()
    return not client.running


async def _nudge(run: Run, director: Director) -> bool:
    """Send a plain update. A client that acts on it was not stuck, but missed a legal message."""
    evidence, state = Evidence(await run.store.records()), await director.state()
    missed = evidence.faults and state["version"] == FAULTED > state["printed"]
    if not missed or evidence.terms["kind"] != "legal" or evidence.terms["ends"]:
        return False
    run.event("trial/nudge")
    await run.advance()
    return True


def _hearing(director: Director) -> Callable[[process.Line], None]:
    def hear(line: process.Line) -> None:
        reading = describe_line(line.data) if line.stream == "stdout" else {}
        fields = {"stream": line.stream, **reading}
        if (omitted := len(line.data) - _KEPT_OUTPUT_BYTES) > 0:
            fields["omitted"] = omitted
        director.run.record("output", 0, fields, line.data[:_KEPT_OUTPUT_BYTES])
        if version := _VERSION.search(reading.get("start", "")):
            director.run.spawn(director.note("printed", int(version[1])))

    return hear


@asynccontextmanager
async def open_bench(deadline: float, jobs: int) -> AsyncIterator[Bench]:
    async with Server(ServerSettings(port=0, log_level="silent")) as server, Relay(server) as relay:
        yield Bench(server, relay, deadline, jobs)
