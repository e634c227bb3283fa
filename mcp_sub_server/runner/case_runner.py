"""One case, against one fresh process of the client. What comes of it is a trace."""

import asyncio
import os
import time
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial

from mcp_sub_server.app import Server, ServerSettings
from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.driver import Driver, Target
from mcp_sub_server.drivers.stdio_relay import Relay
from mcp_sub_server.faults.case import HTTP_SSE, STDIO, SUBSCRIBE, Case
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.faults.output import OutputRecorder
from mcp_sub_server.faults.scheduler import FaultScheduler
from mcp_sub_server.grading.control import QUIET_SECONDS, longer_quiet
from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.grading.storms import STORM_COUNT, storm
from mcp_sub_server.grading.terms import Habits
from mcp_sub_server.protocol import revisions
from mcp_sub_server.runner.clock import TICK_SECONDS, Clock, seconds_busy
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace.records import Record

MAX_JOBS = 64
# Hangs come in runs of like cases, and with fewer jobs they would leave the cores idle.
DEFAULT_JOBS = min(8 * (os.cpu_count() or 1), 16)

_UNKNOWN = Habits()
_STALL_SECONDS = 0.2


@dataclass(frozen=True, slots=True)
class Subject:
    """A client, and how it is spoken to."""

    name: str
    driver: Driver
    transport: str
    # The one that the server offers. None: all, in the control run and in each case alike.
    revision: str | None = None
    # Set by the control run.
    habits: Habits = _UNKNOWN
    workload: str = SUBSCRIBE
    tool_name: str = TOOL.name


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
            if case is not CONTROL or subject.workload != SUBSCRIBE:
                return await self._run(subject, case)
            records = await self._run(subject, case, QUIET_SECONDS)
            if longer := longer_quiet(records):
                return await self._run(subject, case, longer)
            return records

    async def _run(self, subject: Subject, case: Case, quiet: float = 0) -> list[Record]:
        self._server.injection.cases[case.id] = case
        offered = (subject.revision,) if subject.revision else tuple(revisions.BY_NAME)
        settings = RunSettings(
            revisions=offered, case=case.id, workload=subject.workload, tool_name=subject.tool_name
        )
        run = await self._server.runs.create(settings)
        try:
            scheduler = self._server.injection.scheduler(run)
            scheduler.workload.fit(subject.habits, self.deadline)
            scheduler.workload.quiet_seconds = quiet
            await self._run_client(subject, scheduler)
            return await run.store.records()
        finally:
            await self._server.runs.delete(run)
            await run.tasks.stop()

    async def _run_client(self, subject: Subject, scheduler: FaultScheduler) -> None:
        run, workload = scheduler.run, scheduler.workload
        output = OutputRecorder(
            run.recorder,
            subject.workload,
            await scheduler.texts(),
            lambda version: run.tasks.spawn(workload.after_printing(run, version)),
        )
        habits = replace(subject.habits, driver=subject.driver.name)
        run.recorder.event("trial/watched", **habits.to_fields(), stillness=workload.quiet_seconds)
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
            target = Target(address, subject.transport, subject.workload, subject.revision)
            watch = partial(self._watch, run, workload.quiet_seconds, subject.driver)
            ending = await subject.driver.run(target, output.take, watch)
        output.finish()
        run.recorder.record("exit", 0, ending._asdict())

    async def _watch(self, run: Run, quiet: float, driver: Driver, client: process.Process) -> None:
        """Returns when the client has exited, stormed, or run out of time."""
        busy = partial(seconds_busy, client.pid)
        clock = Clock(self.deadline, quiet, busy, driver.extra_start_seconds)
        clock.tick(time.monotonic())
        seen = requests = 0
        next_storm_check = STORM_COUNT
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
            if requests > next_storm_check:
                next_storm_check = requests * 5 // 4
                evidence = Evidence(await run.store.records())
                if evidence.first("gap") or storm(evidence):
                    return
            if clock.is_up():
                fields = {"seconds": clock.seconds, "busy": clock.was_busy}
                run.recorder.record("deadline", 0, fields)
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


@asynccontextmanager
async def open_runner(deadline: float, jobs: int) -> AsyncIterator[CaseRunner]:
    async with Server(ServerSettings(port=0, log_level="silent")) as server, Relay(server) as relay:
        yield CaseRunner(server, relay, deadline, jobs)
