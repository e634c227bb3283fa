"""One case, against one fresh process of the client. What comes of it is a trace."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from mcp_sub_server.analysis.verdicts.breaches import STORM_COUNT, storm
from mcp_sub_server.analysis.verdicts.control import STILL_SECONDS, Control, stillness_needed
from mcp_sub_server.analysis.verdicts.evidence import Evidence
from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.driver import Driver, Target
from mcp_sub_server.drivers.stdio_relay import Relay
from mcp_sub_server.faults.case import HTTP_SSE, STDIO, Case
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.faults.scheduler import FaultScheduler, Pace
from mcp_sub_server.faults.story import FAULTED
from mcp_sub_server.fuzz.clock import TICK_SECONDS, Clock, seconds_starved
from mcp_sub_server.fuzz.output import Listener
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.server import operations
from mcp_sub_server.server.run import Run
from mcp_sub_server.store.base import SHARED
from mcp_sub_server.trace.records import Record

MAX_JOBS = 64

_UNKNOWN = Control("")
_STALL_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Subject:
    """A client, and how it is spoken to."""

    name: str
    driver: Driver
    transport: str
    # None: whichever the client chooses.
    revision: str | None = None
    # Set once the control has run.
    habits: Control = _UNKNOWN


class CaseRunner:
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
            if case is not CONTROL:
                return await self._run(subject, case, self._pace(subject.habits, case))
            records = await self._run(subject, case, Pace(stillness=STILL_SECONDS))
            if longer := stillness_needed(records):
                return await self._run(subject, case, Pace(stillness=longer))
            return records

    def _pace(self, habits: Control, case: Case) -> Pace:
        if not habits.prints_at_once:  # so there is nothing to wait for but its reads
            settling = self.deadline / 2 if habits.first_reads > 1 else Pace().settling
            return Pace(first_reads=habits.first_reads, settling=settling)
        # A legal text must be printed, and an update must not rescue a client that has lost it.
        patience = 3600 if case.kind == "legal" and not case.ends else self.deadline / 2
        return Pace(patience, habits.first_reads, self.deadline / 2)

    async def _run(self, subject: Subject, case: Case, pace: Pace) -> list[Record]:
        self._server.injection.cases[case.id] = case
        known = (subject.revision,) if subject.revision else tuple(revisions.BY_NAME)
        run = await self._server.runs.create(RunSettings(revisions=known, case=case.id))
        try:
            scheduler = self._server.injection.scheduler(run)
            scheduler.pace = pace
            await self._play(subject, scheduler)
            return await run.store.records()
        finally:
            await self._server.runs.delete(run)
            await run.tasks.stop()

    async def _play(self, subject: Subject, scheduler: FaultScheduler) -> None:
        run = scheduler.run
        listener = Listener(scheduler, await scheduler.story())
        run.recorder.event(
            "trial/watched", reopens=subject.habits.reopens, stillness=scheduler.pace.stillness
        )
        with ExitStack() as stack:
            if subject.transport == STDIO:
                address = stack.enter_context(self._relay.executable(run))
            else:
                route = "sse" if subject.transport == HTTP_SSE else "mcp"
                address = self._server.url_of(run, route)
            await self._starts.acquire()
            starting = stack.enter_context(ExitStack())
            starting.callback(self._starts.release)
            run.tasks.spawn(_first_request(run)).add_done_callback(lambda _: starting.close())
            target = Target(address, subject.transport)
            watch = partial(self._watch, scheduler)
            ending = await subject.driver.run(target, listener.hear, watch)
        listener.finish()
        run.recorder.record("exit", 0, ending._asdict())

    async def _watch(self, scheduler: FaultScheduler, client: process.Process) -> None:
        """Returns when the client has exited, stormed, or run out of time."""
        run = scheduler.run
        starved = partial(seconds_starved, client.pid)
        clock = Clock(self.deadline, scheduler.pace.stillness, starved)
        clock.tick(time.monotonic())
        seen = requests = 0
        next_look = STORM_COUNT
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if not client.running:
                return
            if (late := clock.tick(time.monotonic())) > _STALL_SECONDS:
                run.recorder.event("trial/stalled", seconds=round(late, 2))
            for record in await run.store.records(seen):
                seen = record.n
                requests += record.kind in ("request", "in")
                clock.notice(record)
            if requests > next_look:
                next_look = requests * 5 // 4
                evidence = Evidence(await run.store.records())
                if evidence.first("gap") or storm(evidence):
                    return
            if clock.is_up():
                run.recorder.record("deadline", 0, {"seconds": clock.seconds})
                if await _nudge(scheduler):
                    await asyncio.sleep(self.deadline)
                return
            if clock.elapsed > clock.longest:
                run.recorder.event("trial/overtime", seconds=clock.longest)
                return


async def _first_request(run: Run) -> None:
    seen = 0
    while records := await run.recorder.next_records(seen):
        if any(record.kind in ("request", "in") for record in records):
            return
        seen = records[-1].n


async def _nudge(scheduler: FaultScheduler) -> bool:
    """Send a plain update. A client that acts on it was not stuck, but missed a legal message."""
    run = scheduler.run
    evidence, state = Evidence(await run.store.records()), await scheduler.state()
    missed = evidence.faults and state["version"] == FAULTED > state["printed"]
    if not missed or not evidence.must_get_through or not await scheduler.is_subscribed():
        return False
    run.recorder.event("trial/nudge")
    await operations.advance(run)
    await asyncio.sleep(TICK_SECONDS)
    # The first may have done no more than end an event that the client took to be unfinished.
    await run.state.announce(SHARED, ResourceUpdated(scheduler.case.uri))
    return True


@asynccontextmanager
async def open_runner(deadline: float, jobs: int) -> AsyncIterator[CaseRunner]:
    async with Server(ServerSettings(port=0, log_level="silent")) as server, Relay(server) as relay:
        yield CaseRunner(server, relay, deadline, jobs)
