"""The bounded, in-memory buffers behind a trace and behind resumption."""

from collections import deque

from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.server.store import base
from mcp_sub_server.server.store.base import StoredEvent
from mcp_sub_server.trace.records import Record


def id_text(request_id: RequestId) -> str:
    """The id "1" is not 1, but 1.0 is. It may be as long as a body, so stores keep a hash."""
    return f"s{request_id}" if isinstance(request_id, str) else f"n{int(request_id)}"


def cut(record: Record) -> Record:
    """Keep one huge frame from pushing everything else out of a trace."""
    omitted = len(record.data) - base.MAX_RECORD_BYTES
    if omitted <= 0:
        return record
    fields = {**record.fields, "omitted": omitted}
    return record._replace(fields=fields, data=record.data[: base.MAX_RECORD_BYTES])


def with_gap(records: list[Record], after: int) -> list[Record]:
    """Say so where records between `after` and the first one kept are gone."""
    if records and (dropped := records[0].n - after - 1) > 0:
        first = records[0]
        return [Record(first.n - 1, first.time, "gap", 0, {"dropped": dropped}), *records]
    return records


class TraceBuffer:
    """The newest records of one trace. `Recorder(TraceBuffer(name), sinks)` needs no run."""

    def __init__(self, trace_id: str) -> None:
        self.id = trace_id
        self._records: deque[Record] = deque()
        self._sizes: deque[int] = deque()
        self._size = 0

    def append(self, record: Record) -> None:
        size = len(record.data)
        if size > base.MAX_RECORD_BYTES:
            record, size = cut(record), base.MAX_RECORD_BYTES
        if record.kind == "request":
            size += record.fields.get("head_bytes", 0) + len(record.fields["target"])
        self._records.append(record)
        self._sizes.append(size)
        self._size += size
        while len(self._sizes) > base.MAX_TRACE_RECORDS or self._size > base.MAX_TRACE_BYTES:
            self._records.popleft()
            self._size -= self._sizes.popleft()

    async def records(self, after: int = 0) -> list[Record]:
        newer = []
        for record in reversed(self._records):
            if record.n <= after:
                break
            newer.append(record)
        return with_gap(newer[::-1], after)


class ReplayBuffer:
    __slots__ = ("_events", "_size")

    def __init__(self) -> None:
        # A stream's name, then the members of a `StoredEvent`. Few of these are ever asked for.
        self._events: deque[tuple[str, int, bytes, Json, bool]] = deque()
        self._size = 0

    def append(self, stream: str, number: int, data: bytes, about: Json, last: bool) -> None:
        self._events.append((stream, number, data, about, last))
        self._size += len(data)
        # The newest event stays whatever its size: a resumed request may be waiting for it.
        while len(self._events) > base.MAX_REPLAY_EVENTS or (
            self._size > base.MAX_REPLAY_BYTES and len(self._events) > 1
        ):
            self._size -= len(self._events.popleft()[2])

    def since(self, stream: str, number: int) -> list[StoredEvent]:
        kept = (StoredEvent(*event[1:]) for event in self._events if event[0] == stream)
        return [sent for sent in kept if sent.number >= number]
