"""The store of a single process. `base.py` says what each method promises.

No call here ever suspends, which is what makes each one atomic.
"""

import asyncio
import itertools
import secrets
import time
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from mcp_sub_server.protocol.changes import Change, ResourceUpdated, matching_interests
from mcp_sub_server.protocol.errors import limit_reached
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.server.store import base
from mcp_sub_server.server.store.base import (
    DEFAULT_RUN,
    SHARED,
    Commit,
    Listener,
    Session,
    StoredEvent,
    StoreLimits,
    cut,
    id_text,
    with_gap,
)
from mcp_sub_server.trace.records import Record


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


@dataclass(slots=True)
class _SessionData:
    session: Session
    used_at: float = field(default_factory=time.monotonic)
    # Dicts, as sets that keep their order.
    interests: dict[Change, None] = field(default_factory=dict)
    pending: dict[Change, None] = field(default_factory=dict)
    id_hashes: OrderedDict[int, None] = field(default_factory=OrderedDict)
    # Since when `pending` has been past its limit, with nothing taken from it.
    over_limit_since: float | None = None
    event_numbers: Iterator[int] = field(default_factory=lambda: itertools.count(1))
    # One for GET streams and one for requests, by the first letter of a stream's name.
    replay: dict[str, ReplayBuffer] = field(default_factory=lambda: defaultdict(ReplayBuffer))


class MemoryRun:
    def __init__(self, store: "MemoryStore", run_id: str, settings: Json) -> None:
        self.id = run_id
        self.settings = settings
        self.used_at = time.monotonic()
        self._store = store
        self._limits = store.limits
        self._states: dict[str, Json] = {}
        self._timers: dict[str, asyncio.TimerHandle] = {}
        self._touched: dict[str, float] = {}
        self._claims: set[str] = set()
        self._sessions: dict[str, _SessionData] = {}
        # A scope and an interest in it -> the sessions. Modern listens are only counted here.
        self._subscribed: dict[tuple[str, Change], set[str]] = {}
        self._listens: dict[tuple[int, str], Sequence[str]] = {}
        self._listened_uris: Counter[str] = Counter()
        self._trace = TraceBuffer(run_id)
        self.append = self._trace.append
        self._listener: Listener | None = None
        self._closed = False

    def attach(self, listener: Listener) -> None:
        self._listener = listener

    async def state(self, scope: str) -> Json | None:
        return self._states.get(scope)

    async def commit(self, scope: str, edit: Callable[[Json | None], Commit | None]) -> None:
        if self._closed or (scope != SHARED and scope not in self._sessions):
            return
        commit = edit(self._states.get(scope))
        if commit is None:
            return
        self._states[scope] = commit.state
        self._set_timer(scope, commit.due)
        woken = self._mark_pending(scope, commit.changes) if self._subscribed else []
        if commit.changes and self._listener:
            self._listener.on_changes(scope, commit.changes, woken)
        for session_id in woken:
            data = self._sessions[session_id]
            if len(data.pending) > self._limits.max_backlog and self._has_stalled(data):
                await self.end_session(session_id, "backlog")

    def _has_stalled(self, data: _SessionData) -> bool:
        now = time.monotonic()
        data.over_limit_since = data.over_limit_since or now
        return self._limits.ends_subscriber(len(data.pending), now - data.over_limit_since)

    def _mark_pending(self, scope: str, changes: Sequence[Change]) -> list[str]:
        """Returns the sessions that have subscribed to any of them."""
        marked: dict[str, None] = {}
        for change in changes:
            waiting = {change: None}  # merging this spares hashing the change for each session
            for interest in matching_interests(change):
                for session_id in self._subscribed.get((scope, interest), ()):
                    self._sessions[session_id].pending |= waiting
                    marked[session_id] = None
        return list(marked)

    def _set_timer(self, scope: str, due: float | None) -> None:
        if timer := self._timers.pop(scope, None):
            timer.cancel()
        if due is not None:
            loop = asyncio.get_running_loop()
            delay = max(0.0, due - time.time())
            self._timers[scope] = loop.call_later(delay, self._fire, scope, due)

    def _fire(self, scope: str, due: float) -> None:
        # The loop's clock is another one, and coarse, so it can be a little early.
        early = time.time() < due
        self._set_timer(scope, due if early else time.time() + base.DUE_AGAIN_SECONDS)
        if self._listener and not early:
            self._listener.on_due(scope)

    async def touch(self, scope: str) -> float:
        now = time.monotonic()
        idle, self._touched[scope] = now - self._touched.get(scope, now), now
        return idle

    async def signal(self, signal: Json) -> None:
        if self._listener:
            self._listener.on_signal(signal)

    async def claim(self, name: str) -> bool:
        first = name not in self._claims
        self._claims.add(name)
        return first

    async def forget_claims(self) -> None:
        self._claims.clear()

    async def add_session(self, session: Session) -> None:
        if self._closed:
            return
        if self._store.session_count >= self._limits.max_sessions:
            raise limit_reached("sessions", self._limits.max_sessions)
        self._store.session_count += 1
        self._sessions[session.id] = _SessionData(session)

    async def session(self, session_id: str) -> Session | None:
        data = self._sessions.get(session_id)
        if data is None:
            return None
        data.used_at = time.monotonic()
        return data.session

    async def sessions(self) -> list[Session]:
        return [data.session for data in self._sessions.values()]

    async def update_session(self, session_id: str, **fields: Any) -> None:
        if data := self._sessions.get(session_id):
            for name, value in fields.items():
                setattr(data.session, name, value)

    async def end_session(self, session_id: str, reason: str) -> None:
        data = self._sessions.pop(session_id, None)
        if data is None:
            return
        self._store.session_count -= 1
        for interest in data.interests:
            self._unindex(data.session, interest)
        self._states.pop(session_id, None)
        self._touched.pop(session_id, None)
        self._set_timer(session_id, None)
        if self._listener:
            self._listener.on_session_end(session_id, reason)

    async def use_id(self, session_id: str, request_id: RequestId) -> bool:
        data = self._sessions.get(session_id)
        if data is None:
            return True
        key = hash(id_text(request_id))
        fresh = key not in data.id_hashes
        data.id_hashes[key] = None
        if len(data.id_hashes) > base.MAX_REMEMBERED_IDS:
            data.id_hashes.popitem(last=False)
        return fresh

    async def subscribe(self, session_id: str, interest: Change) -> None:
        data = self._sessions.get(session_id)
        if data is None or interest in data.interests:
            return
        if len(data.interests) >= self._limits.max_subscriptions:
            raise limit_reached("subscriptions in a session", self._limits.max_subscriptions)
        data.interests[interest] = None
        self._subscribed.setdefault((data.session.scope, interest), set()).add(session_id)

    async def unsubscribe(self, session_id: str, interest: Change) -> None:
        data = self._sessions.get(session_id)
        if data is None or interest not in data.interests:
            return
        del data.interests[interest]
        self._unindex(data.session, interest)
        data.pending = dict.fromkeys(
            change for change in data.pending if data.interests.keys() & matching_interests(change)
        )

    def _unindex(self, session: Session, interest: Change) -> None:
        subscribed = self._subscribed[session.scope, interest]
        subscribed.remove(session.id)
        if not subscribed:
            del self._subscribed[session.scope, interest]

    async def take_pending(self, session_id: str) -> list[Change]:
        data = self._sessions.get(session_id)
        if data is None:
            return []
        data.over_limit_since = None
        if len(data.pending) <= base.MAX_TAKEN_CHANGES:
            taken = list(data.pending)
            data.pending.clear()
            return taken
        taken = list(itertools.islice(data.pending, base.MAX_TAKEN_CHANGES))
        for change in taken:
            del data.pending[change]
        return taken

    def settle_pending(self, session_id: str, unsent: Sequence[Change]) -> None:
        data = self._sessions.get(session_id)
        if data and unsent:
            wanted = {
                change: None
                for change in unsent
                if data.interests.keys() & matching_interests(change)
            }
            data.pending = wanted | data.pending
            if self._listener:
                self._listener.on_changes(data.session.scope, [], [session_id])

    async def repeat_all(self, session_id: str) -> None:
        if data := self._sessions.get(session_id):
            data.pending |= data.interests

    async def remember(
        self, session_id: str, stream: str, data: bytes, about: Json, *, last: bool = False
    ) -> int:
        session = self._sessions.get(session_id)
        if session is None:
            return 0
        number = next(session.event_numbers)
        session.replay[stream[0]].append(stream, number, data, about, last)
        return number

    async def replay(self, session_id: str, stream: str, since: int) -> list[StoredEvent]:
        session = self._sessions.get(session_id)
        buffer = session.replay.get(stream[0]) if session else None
        return buffer.since(stream, since) if buffer else []

    async def open_listen(self, wire: int, key: str, uris: Sequence[str]) -> None:
        self.close_listen(wire, key)
        distinct = self._listens[wire, key] = tuple(set(uris))
        self._listened_uris.update(distinct)

    def close_listen(self, wire: int, key: str) -> None:
        for uri in self._listens.pop((wire, key), ()):
            self._listened_uris[uri] -= 1
            if not self._listened_uris[uri]:
                del self._listened_uris[uri]

    async def subscribers(self, uri: str | None, scope: str | None = None) -> int:
        listens = len(self._listens) if uri is None else self._listened_uris[uri]
        sessions = {
            session_id
            for (interest_scope, interest), session_ids in self._subscribed.items()
            if scope in (None, interest_scope)
            and isinstance(interest, ResourceUpdated)
            and uri in (None, interest.uri)
            for session_id in session_ids
        }
        return len(sessions) + (listens if scope in (None, SHARED) else 0)

    async def records(self, after: int = 0) -> list[Record]:
        return await self._trace.records(after)

    async def expire_sessions(self) -> None:
        oldest = time.monotonic() - self._limits.session_idle_seconds
        for session_id in [key for key, data in self._sessions.items() if data.used_at < oldest]:
            await self.end_session(session_id, "idle")

    async def close(self) -> None:
        self._closed = True
        if self._listener:
            self._listener.on_close()
        for session_id in list(self._sessions):
            await self.end_session(session_id, "run-ended")
        self._set_timer(SHARED, None)


class MemoryStore:
    def __init__(self, limits: StoreLimits) -> None:
        self.limits = limits
        self.session_count = 0
        self._runs: dict[str, MemoryRun] = {}
        self._secrets: dict[str, str] = {}
        self.next_wire = itertools.count(1).__next__

    async def start(self) -> None:
        """There is nothing to connect to."""

    async def check(self) -> None:
        """Memory is always there."""

    async def close(self) -> None:
        for run_id in list(self._runs):
            await self.delete_run(run_id)

    async def create_run(self, run_id: str, settings: Json) -> MemoryRun:
        if run_id not in self._runs:
            others = len(self._runs.keys() - {DEFAULT_RUN})
            if run_id != DEFAULT_RUN and others >= self.limits.max_runs:
                raise limit_reached("runs", self.limits.max_runs)
            self._runs[run_id] = MemoryRun(self, run_id, settings)
        return self._runs[run_id]

    async def open_run(self, run_id: str) -> MemoryRun | None:
        if run := self._runs.get(run_id):
            run.used_at = time.monotonic()
        return run

    async def run_ids(self) -> list[str]:
        return list(self._runs)

    async def delete_run(self, run_id: str) -> None:
        if run := self._runs.pop(run_id, None):
            await run.close()

    async def expire(self) -> None:
        oldest = time.monotonic() - self.limits.run_idle_seconds
        for run in list(self._runs.values()):
            if run.id != DEFAULT_RUN and run.used_at < oldest:
                await self.delete_run(run.id)
            else:
                await run.expire_sessions()

    async def secret(self, name: str) -> str:
        return self._secrets.setdefault(name, secrets.token_urlsafe(24))
