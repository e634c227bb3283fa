"""Numbers the records of one trace, keeps them, and hands each to the sinks."""

import asyncio
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from mcp_sub_server.trace.records import Record, RecordKind, Sink

# Other replicas add to a trace without telling this one.
_POLL_SECONDS = 0.25


class RecordStore(Protocol):
    """Where a trace is kept, within a bound."""

    id: str

    def append(self, record: Record) -> None: ...

    async def records(self, after: int = 0) -> list[Record]: ...


class Recorder:
    def __init__(
        self, store: RecordStore, sinks: Sequence[Sink], next_wire: Callable[[], int] | None = None
    ) -> None:
        """`next_wire` is for traces that share their wire numbers. Otherwise those count from 1."""
        self.next_wire = next_wire or itertools.count(1).__next__
        self.numbers: Iterator[int] = itertools.count(1)
        # Nothing more is expected, so `next_records` no longer waits.
        self.closed = False
        self._store = store
        self._sinks = sinks
        self._grew: asyncio.Event | None = None

    def record(
        self, kind: RecordKind, wire: int, fields: Mapping[str, Any], data: bytes = b""
    ) -> None:
        # Record's own constructor would take twice as long, five times for each request.
        record = tuple.__new__(Record, (next(self.numbers), time.time(), kind, wire, fields, data))
        self._store.append(record)
        for sink in self._sinks:
            sink(self._store.id, record)
        if self._grew is not None:
            self._grew.set()
            self._grew = None

    def event(self, event: str, wire: int = 0, /, **fields: Any) -> None:
        self.record("event", wire, {"event": event, **fields})

    async def next_records(self, after: int) -> list[Record]:
        """The records beyond a number, once there are any. The caller bounds the wait."""
        while True:
            grew = self._grew = self._grew or asyncio.Event()
            if (records := await self._store.records(after)) or self.closed:
                return records
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await grew.wait()
