"""Runs a client against a fresh review, and gathers the trace that `levels.py` judges.

In a trial the review changes only when we say so: once the client has subscribed, and has not read
for a random time. A read right after that update is then unlikely to come from a timer. If it still
could, a second trial waits for longer than that timer would.

An `Observation` is the trace of one trial so far, with ways to wait for what the client does next.
"""

import asyncio
import math
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import Any

from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.driver import CommandDriver, Driver, ModelScript, Target, Task
from mcp_sub_server.drivers.process import Exit, Line
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.probe.levels import (
    MIN_WAIT_SECONDS,
    SOON_SECONDS,
    Reaction,
    assess,
    is_read,
    is_subscription,
    is_update,
    reactions,
)
from mcp_sub_server.protocol.changes import ResourceUpdated
from mcp_sub_server.protocol.transports import STREAMABLE
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.review import URI
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import SHARED
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

MAX_RECORDS = 200_000
MAX_BYTES = 128 * 2**20
MAX_TRACED_LINES = 500
MAX_LINE_BYTES = 1000
TAIL_LINES = 15
# A client that reads this many times in a row, with no long pause, is polling.
_POLLS = 3


def random_wait(at_least: float = MIN_WAIT_SECONDS, spread: float = 2) -> float:
    """From `at_least` to about `spread` seconds more, and never round, as a timer's would be."""
    halves = math.ceil(at_least * 2) + random.randrange(int(spread * 2))
    return halves / 2 + random.uniform(0.1, 0.35)


class Observation:
    def __init__(self, run: Run, url: str) -> None:
        self.run = run
        self.url = url
        # Kept here as well, since the run's own trace drops its oldest records.
        self.records: list[Record] = []
        self.subscriptions: list[Record] = []
        self.reads: list[Record] = []
        self.updates: list[Record] = []
        self.tail: deque[str] = deque(maxlen=TAIL_LINES)
        self.exit: Exit | None = None
        self.timed_out = False
        self.interrupted = False
        self.marker_lines = 0
        self._marker = run.settings.marker.encode()
        self._bytes = self._lines = 0
        self._grew = asyncio.Event()

    @property
    def full(self) -> bool:
        return len(self.records) > MAX_RECORDS or self._bytes > MAX_BYTES

    def ending(self) -> str:
        """How the client's run came to an end."""
        if self.timed_out:
            return "it was still running at the timeout, and was stopped"
        if self.full or (self.exit and self.exit.ended == "flooded"):
            return f"it {'sent' if self.full else 'printed'} too much, and was stopped"
        if self.exit is None and self.interrupted:
            return "it was stopped when the probe was interrupted"
        if self.exit is None or self.exit.ended:
            return "it was stopped once there was nothing more to see"
        code = self.exit.code
        return f"it exited with status {code}" if code >= 0 else f"it died of signal {-code}"

    def polled_for(self, seconds: float) -> bool:
        return len(self.reads) >= _POLLS and self.reads[-1].time - self.reads[0].time > seconds

    def record_line(self, line: Line) -> None:
        """Put a line of the client's output in the trace, if it is early or holds the marker."""
        at = line.data.find(self._marker) if self._marker and line.stream == "stdout" else -1
        start = max(0, at - MAX_LINE_BYTES // 2)
        data = line.data[start : start + MAX_LINE_BYTES]
        self._lines += 1
        self.marker_lines += at >= 0
        if (self.marker_lines if at >= 0 else self._lines) <= MAX_TRACED_LINES:
            self.run.recorder.record("output", 0, {"stream": line.stream}, data)
        if data.strip():
            self.tail.append(printable(data.decode(errors="replace")))

    def note_exit(self, ending: Exit) -> None:
        self.exit = ending
        self.run.recorder.record("exit", 0, ending._asdict())

    def note_deadline(self, seconds: float) -> None:
        self.timed_out = True
        self.run.recorder.record("deadline", 0, {"seconds": seconds})

    async def note_interruption(self) -> None:
        self.interrupted = True
        await self.note_event("probe/interrupted")

    async def note_event(self, name: str, **fields: object) -> None:
        """Add to the trace, also when the run is over."""
        self.run.recorder.event(name, **fields)
        await self.catch_up()

    async def until(self, condition: Callable[[], object], seconds: float | None = None) -> bool:
        """Wait for the trace to meet `condition`. With no `seconds`, the caller bounds the wait."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while not condition():
                    await self._grew.wait()
        return bool(condition())

    async def until_more_than(self, count: int) -> None:
        await self.until(lambda: len(self.records) > count)

    async def wait_for_quiet(self, seconds: float, *, patient: bool = False) -> None:
        """Return once the client has neither subscribed nor read for `seconds`.

        A client that polls never pauses. Unless `patient`, return just after one of its reads.
        """
        began, reads_before = time.time(), len(self.reads)
        while True:
            newest = self.subscriptions[-1:] + self.reads[-1:]
            latest = max([began, *(record.time for record in newest)])
            left = latest + seconds - time.time()
            if not await self._next_activity(min(left, seconds)):
                return
            polls = len(self.reads) - reads_before
            if not patient and polls >= _POLLS and time.time() - began > seconds:
                return

    async def _next_activity(self, seconds: float) -> bool:
        count = len(self.subscriptions) + len(self.reads)
        return await self.until(lambda: len(self.subscriptions) + len(self.reads) > count, seconds)

    async def catch_up(self) -> None:
        self._take(await self.run.store.records(self._last))

    async def _gather(self) -> None:
        while not self.run.closed and not self.full:
            self._take(await self.run.recorder.next_records(self._last))

    @property
    def _last(self) -> int:
        return self.records[-1].n if self.records else 0

    def _take(self, records: list[Record]) -> None:
        for record in records:
            if record.n <= self._last:
                continue
            self.records.append(record)
            self._bytes += len(record.data)
            if is_read(record):
                self.reads.append(record)
            elif is_subscription(record):
                self.subscriptions.append(record)
            elif is_update(record):
                self.updates.append(record)
        self._grew.set()
        self._grew = asyncio.Event()


@asynccontextmanager
async def observe(
    runner: Runner, *, tool: bool, send_list_changed: bool = False, marked: bool = True
) -> AsyncIterator[Observation]:
    """A fresh review, which changes only when it is told to."""
    marker = secrets.token_hex(8) if marked else ""
    settings = RunSettings(
        update_on="manual", tool=tool, send_list_changed=send_list_changed, marker=marker
    )
    async with runner.new_run(settings) as run:
        run.recorder.event("probe/start", marker=marker)
        observation = Observation(run, runner.server.url_of(run))
        gathering = asyncio.create_task(observation._gather())
        try:
            yield observation
        finally:
            gathering.cancel()
            await observation.catch_up()


# Trials

# How long a client that does not exit is left to read and show the new text.
LINGER_SECONDS = 5.0

# Runs the client once. Its arguments are how long the client must go without reading before the
# update, and the seconds to add to the timeout.
RunTrial = Callable[[float, float], Awaitable[Observation]]
# What our side does while the client runs. The client is stopped when it returns.
ServerSteps = Callable[[], Coroutine[Any, Any, None]]


async def probe_command(
    runner: Runner, command: Sequence[str], *, tool: bool, timeout: float, linger: float
) -> Observation:
    """If it is cancelled, it returns what it has observed so far, marked as interrupted."""
    trials: list[Observation] = []

    async def trial(wait: float, extra: float) -> Observation:
        async with observe(runner, tool=tool) as observation:
            trials.append(observation)
            steps = partial(update_when_quiet, observation, wait, linger)
            await run_client(runner, observation, CommandDriver(command), timeout + extra, steps)
        return observation

    with until_cancelled():
        return await run_trials(trial)
    if not trials:
        raise asyncio.CancelledError
    await trials[0].note_interruption()
    return trials[0]


async def probe_by_hand(
    runner: Runner, tell: Callable[[str], None], *, tool: bool, timeout: float
) -> Observation:
    """Wait for a client that someone else starts, and `tell` of each step. Ctrl-C ends the wait."""
    async with observe(runner, tool=tool, marked=False) as observation:
        tell(f"Connect a client to {observation.url}")
        tell(f"Have it read {URI} and subscribe to it, then leave it alone. Ctrl-C ends the probe.")
        telling = asyncio.create_task(_tell_steps(observation, tell))
        try:
            with until_cancelled():
                async with asyncio.timeout(timeout):
                    await _update_by_hand(observation)
        except TimeoutError:
            observation.note_deadline(timeout)
        finally:
            telling.cancel()
    return observation


@contextmanager
def until_cancelled() -> Iterator[None]:
    """A cancellation, which is how Ctrl-C arrives, ends the block but not the task."""
    try:
        yield
    except asyncio.CancelledError:
        if task := asyncio.current_task():
            task.uncancel()


async def run_trials(trial: RunTrial) -> Observation:
    """One trial, and a second if the first leaves open why the client read."""
    observation = await trial(random_wait(), 0)
    if first := _doubtful_reaction(observation):
        wait = _longer_wait(first)
        again = await trial(wait, wait)
        reads_before_update = sum(read.n < first.update.n for read in observation.reads)
        # A client that gives up waiting, and does not read, says nothing either way.
        if again.updates or len(again.reads) > reads_before_update:
            await _note_second_trial(observation, first, reactions(again.records)[:1])
    return observation


async def run_client(
    runner: Runner,
    observation: Observation,
    driver: Driver,
    timeout: float,
    steps: ServerSteps | None,
    script: ModelScript | None = None,
) -> None:
    """Run the client until it exits, the `steps` are over, the time is up or the trace is full."""

    async def watch(_: object) -> None:
        try:
            async with asyncio.timeout(timeout):
                trace_full = observation.until(lambda: observation.full)
                await (first_of(trace_full, steps()) if steps else trace_full)
        except TimeoutError:
            observation.note_deadline(timeout)

    target = Target("", STREAMABLE, Task("probe", model=(lambda *_: script) if script else None))
    ending = await runner.run_client(
        observation.run, driver, target, observation.record_line, watch
    )
    observation.note_exit(ending)


async def update_when_quiet(
    observation: Observation, wait: float, linger: float = LINGER_SECONDS
) -> None:
    """Update the review for a client that acts by itself, and give it time to answer."""
    # An idle client may yet subscribe. One that polls gets the update too, so that it can finish.
    await observation.until(lambda: observation.subscriptions or observation.polled_for(2 * wait))
    if observation.subscriptions:
        await observation.wait_for_quiet(wait)
    await observation.run.advance()
    if await observation.until(lambda: observation.marker_lines, linger):
        await asyncio.sleep(process.GRACE_SECONDS)  # so that it can exit by itself


async def _update_by_hand(observation: Observation) -> None:
    """The same for a client that we did not start. Returns once it has been sent the update."""
    await observation.until(lambda: observation.subscriptions)
    await observation.wait_for_quiet(random_wait(), patient=True)
    await observation.run.advance()
    await observation.until(lambda: observation.updates)
    await _wait_for_read(observation, after=observation.updates[0].n)
    if first := _doubtful_reaction(observation):
        # It cannot be started again, so it is notified again.
        await observation.wait_for_quiet(_longer_wait(first))
        latest = observation.records[-1].n
        await observation.run.state.announce(SHARED, ResourceUpdated(URI))
        await _wait_for_read(observation, after=latest)
        if second := reactions(observation.records)[1:2]:
            await _note_second_trial(observation, first, second)


async def _tell_steps(observation: Observation, tell: Callable[[str], None]) -> None:
    """Report steps 1 to 5 as they are reached. The sixth ends the probe."""
    told: set[int] = set()
    while len(told) < 5:
        count = len(observation.records)
        for step in assess(observation.records).steps[:5]:
            if step.reached and step.level not in told:
                told.add(step.level)
                tell(f"  {step.line()}")
        # Judging takes the whole trace, so a long one is judged less often.
        await asyncio.sleep(0.05 + count / 10_000)
        await observation.until_more_than(count)


async def _wait_for_read(observation: Observation, after: int) -> None:
    reads = observation.reads
    await observation.until(lambda: reads and reads[-1].n > after, SOON_SECONDS)


def _doubtful_reaction(observation: Observation) -> Reaction | None:
    seen = reactions(observation.records)
    return seen[0] if seen and seen[0].needs_second_trial else None


def _longer_wait(first: Reaction) -> float:
    """Longer than the timer that would explain the first trial."""
    return random_wait(1.3 * (first.quiet + first.delay), spread=0.5)


async def _note_second_trial(
    observation: Observation, first: Reaction, second: list[Reaction]
) -> None:
    await observation.note_event("probe/second-trial", followed=any(map(first.repeated_by, second)))
