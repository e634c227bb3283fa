"""One review run with one client in it: gathers the trace, and times the update."""

import asyncio
import math
import random
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from mcp_sub_server.drivers.process import Exit, Line
from mcp_sub_server.probe.reaction import MIN_WAIT_SECONDS, is_read, is_subscription, is_update
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

MAX_RECORDS = 200_000
MAX_BYTES = 128 * 2**20
MAX_TRACED_LINES = 500
MAX_LINE_BYTES = 1000
TAIL_LINES = 15
# So many reads in a row, with no pause that is long enough, are polling.
_POLLS = 3


def random_wait(at_least: float = MIN_WAIT_SECONDS, spread: float = 2) -> float:
    """Within one of the half seconds of `spread`, and clear of the round numbers of timers."""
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
        """Return once the client has neither subscribed nor read for so long.

        A poller never pauses, and unless `patient`, this then returns just after one of its reads.
        """
        began, reads_before = time.time(), len(self.reads)
        while True:
            latest = max([began, *(it.time for it in self.subscriptions[-1:] + self.reads[-1:])])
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
