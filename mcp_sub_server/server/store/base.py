"""What a store keeps, and what it promises.

A `Store` holds the runs, and a `RunStore` the data of one: its scenario's state, its trace, and its
legacy sessions with their waiting changes and their events for replay. A replica learns what any
replica has done through the `Listener` that it attaches. Whatever goes into a store must survive a
trip through JSON.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.trace.records import Record

DEFAULT_RUN = "default"
# A scope names one instance of a scenario's state. All clients see this one, except a session
# that has a scope of its own, which is named by the session's id.
SHARED = "shared"

MAX_TRACE_RECORDS = 20_000
MAX_TRACE_BYTES = 16 * 2**20
MAX_RECORD_BYTES = 2 * 2**20
MAX_REPLAY_EVENTS = 256
MAX_REPLAY_BYTES = 2**20
MAX_REMEMBERED_IDS = 1024
# How many changes one call of `take_pending` returns.
MAX_TAKEN_CHANGES = 256
# How many distinct changes may wait even for a subscriber that is reading.
MAX_WAITING_CHANGES = 100_000
# How soon `on_due` is called again if no commit follows it.
DUE_AGAIN_SECONDS = 2.0


class StoreUnavailable(Exception):
    """The store cannot be reached. Requests get 503 until it can."""


@dataclass(frozen=True, slots=True)
class StoreLimits:
    max_runs: int = 256
    # Of all runs together.
    max_sessions: int = 10_000
    # Distinct changes that may wait for a subscriber that has stalled.
    max_backlog: int = 1024
    # A subscriber has stalled once it has taken nothing of a longer backlog for this long.
    backlog_stall_seconds: float = 10
    max_subscriptions: int = 10_000
    run_idle_seconds: float = 3600
    session_idle_seconds: float = 600

    def ends_subscriber(self, waiting: int, stalled_seconds: float) -> bool:
        """Whether to end a subscriber that has more than `max_backlog` changes waiting.

        A burst of changes passes that limit at once, however promptly the client reads.
        """
        return stalled_seconds >= self.backlog_stall_seconds or waiting > MAX_WAITING_CHANGES


@dataclass(frozen=True, slots=True)
class Commit:
    """A new state and the changes that it amounts to, which are stored and announced as one."""

    state: Json
    changes: Sequence[Change] = ()
    # When to call `on_due` for this scope, by `time.time()`. None: not at all.
    due: float | None = None


@dataclass(slots=True)
class Session:
    """What a legacy client and the server have agreed."""

    id: str
    revision: str
    scope: str
    client_info: Json = field(default_factory=dict)
    capabilities: Json = field(default_factory=dict)
    initialized: bool = False
    log_level: str | None = None


class StoredEvent(NamedTuple):
    """An SSE event that is kept for a client that resumes. Empty `data` is a priming event."""

    number: int
    data: bytes
    about: Json
    # The stream ends with it.
    last: bool


class Listener(Protocol):
    """Receives what any replica does to a run, in the order in which it was done."""

    def on_changes(self, scope: str, changes: Sequence[Change], sessions: Sequence[str]) -> None:
        """`sessions` have something new for `take_pending`."""

    def on_signal(self, signal: Json) -> None: ...

    def on_session_end(self, session_id: str, reason: str) -> None:
        """What replicas append to the trace during this call is kept from one of them only."""

    def on_due(self, scope: str) -> None:
        """Called on some replica, at least once, until a commit moves or clears the time."""

    def on_close(self) -> None:
        """The run has ended, or this replica can no longer follow it. Open it anew."""


class RunStore(Protocol):
    id: str
    settings: Json

    def attach(self, listener: Listener) -> None: ...

    async def state(self, scope: str) -> Json | None:
        """The caller must not change it."""

    async def commit(self, scope: str, edit: Callable[[Json | None], Commit | None]) -> None:
        """Apply `edit` atomically. It may be called again if another replica got in between."""

    async def touch(self, scope: str) -> float:
        """Note that a scope is in use, and return the seconds since that was last noted."""

    async def signal(self, signal: Json) -> None:
        """Tell every replica, this one too."""

    async def claim(self, name: str) -> bool:
        """True for the first caller only."""

    async def forget_claims(self) -> None: ...

    async def add_session(self, session: Session) -> None:
        """Raises ProtocolError at the limit."""

    async def session(self, session_id: str) -> Session | None:
        """As it is now: ask again to see later updates. Also keeps it from expiring."""

    async def sessions(self) -> list[Session]: ...

    async def update_session(self, session_id: str, **fields: Any) -> None: ...

    async def end_session(self, session_id: str, reason: str) -> None:
        """Its own scope, if it has one, is deleted too."""

    async def use_id(self, session_id: str, request_id: RequestId) -> bool:
        """Remember a request id. False if it is among those remembered already."""

    async def subscribe(self, session_id: str, interest: Change) -> None:
        """From now on, matching changes wait for the session. See `StoreLimits.ends_subscriber`."""

    async def unsubscribe(self, session_id: str, interest: Change) -> None: ...

    async def take_pending(self, session_id: str) -> list[Change]:
        """The oldest waiting changes, up to `MAX_TAKEN_CHANGES`.

        Each goes to one caller only (http.one-stream), who must then call `settle_pending`.
        """

    def settle_pending(self, session_id: str, unsent: Sequence[Change]) -> None:
        """Put unsent changes back at the front. If a replica dies first, `repeat_all` runs."""

    async def repeat_all(self, session_id: str) -> None:
        """Make everything that the session subscribes to wait as if it had changed."""

    async def remember(
        self, session_id: str, stream: str, data: bytes, about: Json, *, last: bool = False
    ) -> int:
        """Keep an event for replay, and return its number, which is unique in the session.

        Streams whose names begin with the same letter share one bound.
        """

    async def replay(self, session_id: str, stream: str, since: int) -> list[StoredEvent]:
        """What is still kept of a stream, from the event numbered `since` on."""

    async def open_listen(self, wire: int, key: str, uris: Sequence[str]) -> None:
        """Make a modern stream known to `subscribers` for as long as this replica lives."""

    def close_listen(self, wire: int, key: str) -> None: ...

    async def subscribers(self, uri: str | None, scope: str | None = None) -> int:
        """Streams and sessions that name `uri`. None stands for any listen or subscription."""

    def append(self, record: Record) -> None:
        """Add to the trace, without waiting. The store may give the record another number."""

    async def records(self, after: int = 0) -> list[Record]:
        """The trace beyond a number, opening with a `gap` record if some of that is gone."""


class Store(Protocol):
    async def start(self) -> None: ...

    async def close(self) -> None: ...

    async def check(self) -> None:
        """Raises StoreUnavailable, as any other call may."""

    async def create_run(self, run_id: str, settings: Json) -> RunStore:
        """Raises ProtocolError at the limit. A run that exists is opened instead.

        Only a default run that an earlier process made with other settings is replaced.
        """

    async def open_run(self, run_id: str) -> RunStore | None:
        """The same object until its listener is closed. Also keeps the run from expiring."""

    async def run_ids(self) -> list[str]: ...

    async def delete_run(self, run_id: str) -> None: ...

    async def expire(self) -> None:
        """End idle runs and sessions. The default run never expires."""

    async def secret(self, name: str) -> str:
        """A random secret, made at first use, that all replicas agree on."""

    def next_wire(self) -> int:
        """A number for a connection, unique among replicas."""


def id_text(request_id: RequestId) -> str:
    """The id "1" is not 1, but 1.0 is. It may be as long as a body, so stores keep a hash."""
    return f"s{request_id}" if isinstance(request_id, str) else f"n{int(request_id)}"


def cut(record: Record) -> Record:
    """Keep one huge frame from pushing everything else out of a trace."""
    omitted = len(record.data) - MAX_RECORD_BYTES
    if omitted <= 0:
        return record
    fields = {**record.fields, "omitted": omitted}
    return record._replace(fields=fields, data=record.data[:MAX_RECORD_BYTES])


def with_gap(records: list[Record], after: int) -> list[Record]:
    """Say so where records between `after` and the first one kept are gone."""
    if records and (dropped := records[0].n - after - 1) > 0:
        first = records[0]
        return [Record(first.n - 1, first.time, "gap", 0, {"dropped": dropped}), *records]
    return records
