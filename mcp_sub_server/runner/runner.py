"""The runner starts one client against one fresh run, and watches it. What comes of it is a trace.

`fuzz` calls `run`, for a case. `probe` and `matrix` script the server themselves, and call the two
methods that `run` is made of: `new_run` and `run_client`.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AsyncExitStack,
    ExitStack,
    asynccontextmanager,
    nullcontext,
)
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol, Self

from mcp_sub_server.drivers.adapter import AdapterDriver, Disturbed
from mcp_sub_server.drivers.adapter_pool import AdapterPool, Isolation
from mcp_sub_server.drivers.driver import Driver, Target, Trial
from mcp_sub_server.drivers.process import Exit
from mcp_sub_server.drivers.stdio_relay import Relay
from mcp_sub_server.drivers.supervisor import OnLine, Watch, Watched
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.conduct import STORM_COUNT
from mcp_sub_server.grading.evidence import Evidence, Habits, has_long_stall
from mcp_sub_server.protocol import era, revisions
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO
from mcp_sub_server.runner.clock import TICK_SECONDS, Clock
from mcp_sub_server.runner.output import OutputRecorder
from mcp_sub_server.server.run import Run, Runs
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace.records import Record
from mcp_sub_server.wire.steps import Wire
from mcp_sub_server.workloads.base import Setup, Workload

DEFAULT_DEADLINE = 5.0
MAX_JOBS = 64
# Hangs come in runs of like cases, and with fewer jobs they would leave the cores idle.
DEFAULT_JOBS = min(8 * (os.cpu_count() or 1), 16)
# A case that waits in a shared process costs next to nothing.
DEFAULT_ADAPTER_JOBS = 4 * DEFAULT_JOBS

_STALL_SECONDS = 0.2
# With so few runs at once the server needs little CPU, and gets it promptly.
_JOBS_AFTER_STALL = 4
# How long a client that is refused in one era may sit idle before it tries the other.
_FALLBACK_SECONDS = 2.0


class Host(Protocol):
    """As much of `app.Server` as the runner uses."""

    runs: Runs

    def url_of(self, run: Run, endpoint: str = ...) -> str: ...

    def at_new_origin(self, url: str) -> AbstractAsyncContextManager[str]: ...

    async def serve_stdio(self, run: Run, wire: Wire, chunks: AsyncIterator[bytes]) -> None: ...


@dataclass(frozen=True, slots=True)
class Subject:
    """A client, and how it is spoken to."""

    name: str
    driver: Driver
    transport: str
    workload: type[Workload]
    # The one that the server offers. None: all, in the control run and in each case alike.
    revision: str | None = None
    tool_name: str = TOOL.name
    # Set by the control run.
    habits: Habits = field(default_factory=Habits)
    control_trace: Sequence[Record] = field(default=(), compare=False, repr=False)
    # The revisions of the era that the client did not choose, where `fuzz` tries that one as well.
    other_era: tuple[revisions.Revision, ...] = ()

    @property
    def offered(self) -> tuple[str, ...]:
        if self.revision:
            return (self.revision,)
        return tuple(revision.name for revision in self.other_era or revisions.ALL)

    def has_tried_other_era(self, records: Sequence[Record]) -> bool:
        evidence = Evidence(records)
        if self.other_era == revisions.LEGACY:
            return bool(evidence.requests("initialize"))
        return any(era.has_modern_meta(sent.message) for sent in evidence.messages)

    @property
    def spoken_revision(self) -> str | None:
        """The one that was asked for, or else the one that the client chose in the control run."""
        return self.revision or self.habits.revision


class Runner:
    def __init__(self, server: Host, deadline: float, jobs: int) -> None:
        self.server = server
        self.deadline = deadline
        self.jobs = jobs
        self._relay = Relay(server.serve_stdio)
        self._adapters = AdapterPool()
        self._jobs = asyncio.Semaphore(jobs)
        # Of an adapter's runs, those that have a process to themselves.
        self._unshared = asyncio.Semaphore(DEFAULT_JOBS)
        self._after_stall = asyncio.Semaphore(_JOBS_AFTER_STALL)
        # Most of a case is waiting, but starting takes a core. Too many at once would starve
        # those that are on the clock.
        self._starts = asyncio.Semaphore(os.cpu_count() or 1)

    async def __aenter__(self) -> Self:
        await self._relay.__aenter__()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._adapters.close()
        await self._relay.__aexit__()

    async def control(self, subject: Subject) -> Subject:
        """Does the control run. Returns the subject with the name and habits that it showed."""
        workload = subject.workload
        records = await self.run(subject, workload.control, workload.control_quiet_seconds)
        if longer := workload.judge.of(records).longer_quiet():
            records = await self.run(subject, workload.control, longer)
        habits = workload.judge.of(records).control()
        name = subject.name or habits.name or "client"
        return replace(subject, name=name, habits=habits, control_trace=records)

    async def run(
        self, subject: Subject, case: Case, quiet: float = 0, isolation: Isolation = "shared"
    ) -> list[Record]:
        """Only an adapter's process serves several runs, so only there does `isolation` matter."""
        try:
            return await self.try_run(subject, case, quiet, isolation)
        except Disturbed:
            return await self.try_run(subject, case, quiet, "alone")

    async def try_run(
        self, subject: Subject, case: Case, quiet: float = 0, isolation: Isolation = "shared"
    ) -> list[Record]:
        """Raises `Disturbed`. A run that a stall left without a verdict is done once more."""
        records = await self._run_once(subject, case, quiet, isolation)
        if not has_long_stall(records):
            return records
        is_control = case is subject.workload.control
        if not is_control and subject.workload.judge.of(records).verdict().grade != "inconclusive":
            return records
        async with self._after_stall:
            return await self._run_once(subject, case, quiet, isolation)

    async def _run_once(
        self, subject: Subject, case: Case, quiet: float, isolation: Isolation
    ) -> list[Record]:
        habits = replace(subject.habits, driver=subject.driver.name)
        workload = subject.workload(case, Setup(subject.tool_name, habits, self.deadline, quiet))
        settings = RunSettings(revisions=subject.offered, case=case.id)
        is_unshared = isolation != "shared" and isinstance(subject.driver, AdapterDriver)
        turn = self._unshared if is_unshared else nullcontext()
        async with turn, self._jobs, self.new_run(settings, workload) as run:
            await workload.begin(run)
            run.recorder.event("trial/watched", **vars(habits), stillness=quiet)
            output = OutputRecorder(run, workload)
            watch = partial(self._watch, run, workload, subject)
            trial = Trial(case, run, self._adapters, isolation)
            target = Target("", subject.transport, workload.task, subject.revision, trial)
            try:
                ending = await self.run_client(run, subject.driver, target, output.take, watch)
            except Disturbed as disturbed:
                disturbed.records = await run.store.records()
                raise
            output.finish()
            run.recorder.record("exit", 0, ending._asdict())
            return await run.store.records()

    @asynccontextmanager
    async def new_run(
        self, settings: RunSettings, scenario: Scenario | None = None
    ) -> AsyncIterator[Run]:
        run = await self.server.runs.create(settings, scenario)
        try:
            yield run
        finally:
            await self.server.runs.delete(run)
            await run.tasks.stop()

    async def run_client(
        self, run: Run, driver: Driver, target: Target, on_line: OnLine, watch: Watch
    ) -> Exit:
        """Until the client ends or `watch` returns. The target gets the run's address."""
        async with AsyncExitStack() as stack:
            if target.transport == STDIO:
                address = stack.enter_context(self._relay.executable(run))
            else:
                address = self.server.url_of(run, "sse" if target.transport == HTTP_SSE else "mcp")
                if isinstance(driver, AdapterDriver):
                    # For each origin, a library may keep connections and the era that it found.
                    address = await stack.enter_async_context(self.server.at_new_origin(address))
            await self._starts.acquire()
            starting = stack.enter_context(ExitStack())
            starting.callback(self._starts.release)
            run.tasks.spawn(_first_request(run)).add_done_callback(lambda _: starting.close())
            return await driver.run(replace(target, address=address), on_line, watch)

    async def _watch(self, run: Run, workload: Workload, subject: Subject, client: Watched) -> None:
        """Returns when the client has exited, stormed, or run out of time."""
        busy, quiet = client.seconds_busy, workload.setup.quiet_seconds
        extra_start = subject.driver.extra_start_seconds
        clock = Clock(self.deadline, quiet, busy, workload.progress_in, extra_start)
        clock.tick(time.monotonic())
        # A client that lacks an era may hang when it is refused, which is not worth a deadline.
        may_lack_era = bool(subject.other_era and not subject.habits.revision)
        fallback_clock = Clock(_FALLBACK_SECONDS, 0, busy, workload.progress_in)
        seen = requests = 0
        next_storm_check = STORM_COUNT
        was_overdue = False
        while True:
            await asyncio.sleep(TICK_SECONDS)
            if (late := clock.tick(time.monotonic())) > _STALL_SECONDS:
                run.recorder.event("trial/stalled", seconds=round(late, 2))
            if not client.running:
                return
            for record in await run.store.records(seen):
                seen = record.n
                requests += record.kind in ("request", "in")
                clock.notice(record)
                fallback_clock.notice(record)
            if clock.is_overdue and not was_overdue:
                run.recorder.event("trial/overdue")
            was_overdue = clock.is_overdue
            fallback_clock.tick(time.monotonic())
            if may_lack_era and requests and fallback_clock.is_up():
                if not subject.has_tried_other_era(await run.store.records()):
                    return
                may_lack_era = False
            if requests > next_storm_check:
                next_storm_check = requests * 5 // 4
                judge = workload.judge.of(await run.store.records())
                if judge.first("gap") or judge.storm():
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
