"""Feeds a growing trace to the rule engine, away from the path that serves requests.

Checking a request costs more than serving it, so no request waits for its check. The engine is fed
on a thread, at two kinds of occasion:

- When someone asks for findings, the viewer's rows or the trace. The answer is then up to date.
- Shortly after a client's message, if a log or a trace file is waiting for findings. This work
  takes 3% of the time at most. In a flood it falls behind, and misses the records that the trace
  drops meanwhile.

Each problem that the engine finds goes into the trace as a `finding` record, and so into the log.
"""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from mcp_sub_server.server.store.base import MAX_TRACE_BYTES, MAX_TRACE_RECORDS, StoreUnavailable
from mcp_sub_server.trace.recorder import Recorder, RecordStore
from mcp_sub_server.trace.records import Record, Sink

if TYPE_CHECKING:
    from mcp_sub_server.rules.engine import Engine
    from mcp_sub_server.rules.messages import CheckedMessage

T = TypeVar("T")

# One record may be a batch of thousands of messages.
MAX_FINDINGS_OF_A_RECORD = 10
_RECORDS_AT_ONCE = 200
_PAUSE_SECONDS = 0.05
_SHARE_OF_TIME = 0.03
# The share that went unused in this many past seconds may be spent at once.
_CREDIT_SECONDS = 30
_LAST_CHECK_SECONDS = 1


class _Worker:
    """One thread for the whole process, so an engine never has two jobs at once."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "rules")
        self._next_job_at = 0.0

    async def run(self, job: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, job)

    async def run_in_spare_time(self, job: Callable[[], None]) -> None:
        def timed() -> None:
            began = time.thread_time()
            job()
            pause = (time.thread_time() - began) / _SHARE_OF_TIME
            self._next_job_at = max(self._next_job_at, time.monotonic() - _CREDIT_SECONDS) + pause

        await self.run(timed)

    async def wait_for_turn(self) -> None:
        await asyncio.sleep(max(_PAUSE_SECONDS, self._next_job_at - time.monotonic()))


_WORKER = _Worker()


class CheckedTrace(NamedTuple):
    records: list[Record]
    messages: "list[CheckedMessage]"


class LiveCheck:
    def __init__(
        self,
        store: RecordStore,
        recorder: Recorder,
        sides: Sequence[str],
        sinks: Sequence[Sink] = (),
    ) -> None:
        """The findings on `sides` are recorded. `sinks` are the log and the file, if any."""
        self._store = store
        self.recorder = recorder
        self._sides = sides
        self._sinks = sinks
        self._lock = asyncio.Lock()
        self._following: asyncio.Task[None] | None = None
        self._has_new_records = False
        self._fetched_until = 0
        # What the engine may still be given before it is replaced, in records and in bytes.
        self._records_left = self._bytes_left = -1
        # None stands for the start of a new engine.
        self._unfed: deque[Record | None] = deque()
        # By the number of their record: messages at fault that have no `finding` record yet.
        self._unrecorded: dict[int, dict[CheckedMessage, None]] = {}
        self._own_wires: dict[int, None] = {}
        self._engine: Engine

    def check_soon(self, wire: int) -> None:
        """Say that a message has come on a wire, and that a log or a file waits for findings."""
        self._own_wires[wire] = None
        if len(self._own_wires) > 2 * MAX_TRACE_RECORDS:
            self._own_wires = dict.fromkeys(islice(self._own_wires, MAX_TRACE_RECORDS, None))
        self._has_new_records = True
        if self._following is None:
            self._following = asyncio.create_task(self._follow())

    async def catch_up(self) -> None:
        """Check all that the trace holds by now, and record the findings."""
        async with self._lock:
            await self._fetch()
            await self._feed_all()

    async def read(self) -> CheckedTrace:
        """The whole trace as it is now, and its messages."""
        async with self._lock:
            records = await self._fetch(also_after=0)
            await self._feed_all()
            messages = await _WORKER.run(self._engine.messages)
        # The engine may remember more than the trace has kept.
        dropped_until = records[0].n if records and records[0].kind == "gap" else 0
        kept = [checked for checked in messages if checked.message.record > dropped_until]
        return CheckedTrace(records, kept)

    async def read_changes(
        self, after: int
    ) -> "tuple[list[Record], dict[int, list[CheckedMessage]]]":
        """The records beyond `after`, and `Engine.take_changes`, which suits one reader only."""
        async with self._lock:
            records = await self._fetch(also_after=after)
            await self._feed_all()
            changes = await _WORKER.run(self._engine.take_changes)
        return [record for record in records if record.n > after], changes

    async def findings(self) -> list[Record]:
        """Each time that the client broke a rule, as a `finding` record."""
        _, messages = await self.read()
        of_client = (checked for checked in messages if checked.sender == "client")
        return list(self._engine.as_records(of_client))

    async def stop(self) -> None:
        """Record the findings that a log or a file still waits for, if that is quick."""
        if self._following:
            self._following.cancel()
            with suppress(TimeoutError, StoreUnavailable):
                await asyncio.wait_for(self.catch_up(), _LAST_CHECK_SECONDS)

    async def _follow(self) -> None:
        try:
            while (self._has_new_records or self._unfed) and not self.recorder.closed:
                await _WORKER.wait_for_turn()
                async with self._lock:
                    if not self._unfed:
                        self._has_new_records = False
                        await self._fetch()
                    await _WORKER.run_in_spare_time(self._feed_some)
                    if not self._unfed:
                        self._record_findings()
        except StoreUnavailable:
            pass  # the next message tries again
        finally:
            self._following = None

    async def _fetch(self, *, also_after: int | None = None) -> list[Record]:
        """Queue the new records. An engine only grows, so it is replaced at a bound or a gap."""
        starts_over = min(self._records_left, self._bytes_left) < 0
        after = self._fetched_until if also_after is None else min(also_after, self._fetched_until)
        records = await self._store.records(0 if starts_over else after)
        has_missed_some = (
            records and records[0].kind == "gap" and records[0].n > self._fetched_until
        )
        if starts_over or has_missed_some:
            self._unfed.append(None)
            self._fetched_until = 0
            self._records_left, self._bytes_left = 2 * MAX_TRACE_RECORDS, 2 * MAX_TRACE_BYTES
        if new := [record for record in records if record.n > self._fetched_until]:
            self._unfed += new
            self._fetched_until = new[-1].n
            self._records_left -= len(new)
            self._bytes_left -= sum(map(_size, new))
        return records

    async def _feed_all(self) -> None:
        await _WORKER.run(self._feed_some)  # also waits for a job whose caller has gone
        while self._unfed:
            await _WORKER.run(self._feed_some)
        self._record_findings()

    def _feed_some(self) -> None:
        from mcp_sub_server.rules.engine import Engine  # late, to spare start-up

        for _ in range(min(len(self._unfed), _RECORDS_AT_ONCE)):
            if (record := self._unfed.popleft()) is None:
                self._engine, self._unrecorded = Engine(), {}
                continue
            for checked in self._engine.feed(record):
                if checked.problems and checked.sender in self._sides:
                    self._unrecorded.setdefault(checked.message.record, {})[checked] = None
            if record.kind == "finding":
                self._unrecorded.pop(record.fields.get("record", 0), None)

    def _record_findings(self) -> None:
        """Call this only when every record is fed: a later one may be the `finding` itself."""
        unrecorded, self._unrecorded = self._unrecorded, {}
        for messages in unrecorded.values():
            for finding in islice(self._engine.as_records(messages), MAX_FINDINGS_OF_A_RECORD):
                # Replicas share a trace, and each logs the findings of the wires that it serves.
                if finding.wire in self._own_wires or not self._sinks:
                    self.recorder.record("finding", finding.wire, finding.fields)


def _size(record: Record) -> int:
    return len(record.data) + int(record.fields.get("head_bytes", 0))
