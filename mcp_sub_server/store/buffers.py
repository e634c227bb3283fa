"""The bounded, in-memory buffers behind a trace and behind resumption."""

from collections import deque
from functools import lru_cache

from mcp_sub_server.protocol.jsonrpc import RequestId
from mcp_sub_server.store import base
from mcp_sub_server.store.base import Sent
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
    def __init__(self) -> None:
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

    def after(self, after: int) -> list[Record]:
        newer = []
        for record in reversed(self._records):
            if record.n <= after:
                break
            newer.append(record)
        return with_gap(newer[::-1], after)


@lru_cache(maxsize=64)
def _one_copy(data: bytes) -> bytes:
    return data


class ReplayBuffer:
    def __init__(self) -> None:
        self._events: deque[tuple[str, Sent]] = deque()
        self._size = 0

    def append(self, stream: str, sent: Sent) -> None:
        if "uri" in sent.about:  # an update, which every subscriber keeps
            sent = Sent(sent.number, _one_copy(sent.data), sent.about, sent.last)
        self._events.append((stream, sent))
        self._size += len(sent.data)
        # The newest event stays whatever its size: a resumed request may be waiting for it.
        while len(self._events) > base.MAX_REPLAY_EVENTS or (
            self._size > base.MAX_REPLAY_BYTES and len(self._events) > 1
        ):
            self._size -= len(self._events.popleft()[1].data)

    def since(self, stream: str, number: int) -> list[Sent]:
        return [sent for name, sent in self._events if name == stream and sent.number >= number]
