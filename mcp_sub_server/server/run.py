"""A run: one virtual server, with its own settings, state, streams and trace."""

import asyncio
import itertools
import time
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol, TypeVar

from mcp_sub_server.protocol import jsonrpc, revisions
from mcp_sub_server.protocol.changes import Change, audience
from mcp_sub_server.protocol.errors import INTERNAL_ERROR, ProtocolError
from mcp_sub_server.protocol.jsonrpc import Json, RequestId
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.server.environment import Environment
from mcp_sub_server.server.frames import Frame, Outlet, encode
from mcp_sub_server.server.rate import RateLimit
from mcp_sub_server.server.scenario_state import World
from mcp_sub_server.server.signals import Mailboxes, address
from mcp_sub_server.store.base import SHARED, RunStore, StoreUnavailable
from mcp_sub_server.trace.records import Kind, Record

T = TypeVar("T")

# How the server ends a stream. A listen's proper end is its "result"; "cancelled" sends that
# notification instead, and "both" the two. "drop" breaks the connection. "silence" sends nothing
# more, since the wire has ended already.
Ending = Literal["result", "cancelled", "both", "drop", "silence"]

MAX_TOOL_CALLS_PER_SECOND = 2000
MAX_COMPLETIONS_PER_SECOND = 2000
_MAX_REMEMBERED_CLIENTS = 256
# Other replicas add to a trace without telling this one.
_TRACE_POLL_SECONDS = 0.25


class Stream(Protocol):
    """A listen, or a legacy session's long-lived stream."""

    outlet: Outlet

    @property
    def session_id(self) -> str | None: ...

    def end(self, how: Ending) -> None: ...


class Run:
    def __init__(self, environment: Environment, store: RunStore, on_close: Callable[[], None]):
        self.environment = environment
        self.store = store
        self.id = store.id
        self.settings = RunSettings().merged(store.settings)
        self.scenario = environment.make_scenario(self.settings)
        self.revisions = tuple(it for it in revisions.ALL if it.name in self.settings.revisions)
        self.legacy = tuple(it for it in self.revisions if not it.modern)
        self.modern = tuple(it for it in self.revisions if it.modern)
        self.schemas = environment.schemas
        self.world = World(self)
        self.mail = Mailboxes()
        self.tool_calls = RateLimit("tool calls in a second", MAX_TOOL_CALLS_PER_SECOND)
        self.completions = RateLimit("completions in a second", MAX_COMPLETIONS_PER_SECOND)
        self.closed = False
        # The streams that are open on this replica. Dicts, as sets that keep their order.
        self.streams: dict[Stream, None] = {}
        # What the modern ones among them have asked to hear of -> how to tell each.
        self.listeners: dict[Change, dict[Callable[[Change], None], None]] = {}
        self._on_close = on_close
        self._sinks = environment.sinks
        self.record_numbers: Iterator[int] = itertools.count(1)
        self._tasks: set[asyncio.Task[Any]] = set()
        self._trace_grew: asyncio.Event | None = None
        self._clients: set[str] = set()
        store.attach(self)

    # The trace

    def record(self, kind: Kind, wire: int, fields: Mapping[str, Any], data: bytes = b"") -> None:
        number = next(self.record_numbers)
        # Record's own constructor would take twice as long, five times for each request.
        record = tuple.__new__(Record, (number, time.time(), kind, wire, fields, data))
        self.store.append(record)
        for sink in self._sinks:
            sink(self.id, record)
        if self._trace_grew is not None:
            self._trace_grew.set()
            self._trace_grew = None

    def event(self, event: str, wire: int = 0, /, **fields: Any) -> None:
        self.record("event", wire, {"event": event, **fields})

    async def next_record(self, after: int) -> list[Record]:
        """The records beyond a number, once there are any. The caller bounds the wait."""
        while True:
            grew = self._trace_grew = self._trace_grew or asyncio.Event()
            if (records := await self.store.records(after)) or self.closed:
                return records
            with suppress(TimeoutError):
                async with asyncio.timeout(_TRACE_POLL_SECONDS):
                    await grew.wait()

    def first_sight(self, client: str) -> bool:
        """Whether a name is new to this replica, which remembers a bounded number."""
        if client in self._clients:
            return False
        if len(self._clients) >= _MAX_REMEMBERED_CLIENTS:
            self._clients.clear()
        self._clients.add(client)
        return True

    # The only way from a message to bytes

    def frame(self, revision: Revision, message: Json, about: Json) -> Frame | None:
        """None if the message fails its schema, which is our own bug."""
        if violation := self.schemas[revision].check(message, about.get("answers")):
            self.event("error", message=f"withheld a frame that fails its schema: {violation}")
            return None
        return Frame(message, encode(message), about)

    def notification_frame(
        self, revision: Revision, method: str, params: Json | None, about: Json
    ) -> Frame | None:
        """As `frame`, but quicker, since one change may make thousands of these."""
        message = jsonrpc.notification(method, params)
        if self.schemas[revision].notification_checker(method).is_valid(message):
            return Frame(message, encode(message), about)
        return self.frame(revision, message, about)  # which says what is wrong

    def error_frame(
        self, revision: Revision, request_id: RequestId | None, error: ProtocolError, answers: str
    ) -> Frame:
        about = {"step": "frame", "answers": answers}
        message = jsonrpc.error(request_id, error, revision)
        if self.frame(revision, jsonrpc.checkable(message, revision), about) is None:
            error = ProtocolError(INTERNAL_ERROR, "internal error")
            message = jsonrpc.error(request_id, error, revision)
        return Frame(message, encode(message), about, error.status)

    # Work that belongs to no connection

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._reap)
        return task

    def _reap(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, StoreUnavailable | ProtocolError):
            self.event("error", message=f"internal error: {error!r}")

    # What the control API does

    async def advance(self) -> None:
        """Take the scenario's next timed step now."""
        for copy in await self.world.copies():
            await self.world.advance(copy)

    async def end_streams(self, how: Ending) -> None:
        await self.store.signal({"to": "streams", "how": how})

    async def expire_sessions(self) -> int:
        sessions = await self.store.sessions()
        for session in sessions:
            await self.store.end_session(session.id, "expired")
        return len(sessions)

    async def reset(self) -> None:
        await self.end_streams("result")
        await self.expire_sessions()
        await self.world.reset()
        await self.store.forget_claims()
        self.event("run/reset")

    # What the store tells every replica

    def on_changes(self, copy: str, changes: Sequence[Change], sessions: Sequence[str]) -> None:
        self.world.log_updates(copy, changes)
        if copy == SHARED and self.listeners:  # modern clients see no other copy
            for change in changes:
                self._tell_listens(change)
        for session_id in sessions:
            self.mail.deliver({"to": address("pending", session_id)})

    def _tell_listens(self, change: Change) -> None:
        """Once each, though a filter may name both a resource and one above it."""
        hearers: dict[Callable[[Change], None], None] = {}
        for interest in audience(change):
            hearers.update(self.listeners.get(interest, ()))
        for hear in hearers:
            hear(change)

    def on_signal(self, signal: Json) -> None:
        if signal["to"] == "streams":
            self.end_local_streams(signal["how"])
        else:
            self.mail.deliver(signal)

    def on_session_end(self, session_id: str, reason: str) -> None:
        self.event("session/end", session=session_id, reason=reason)
        self.mail.deliver({"to": address("ended", session_id)})

    def on_due(self, copy: str) -> None:
        self.spawn(self.world.advance(copy, only_if_due=True))

    def on_close(self) -> None:
        self.closed = True
        self.end_local_streams("result")
        self.mail.deliver({"to": "closed"})
        self._on_close()

    def end_local_streams(self, how: Ending) -> None:
        for stream in list(self.streams):
            stream.end(how)

    async def stop_work(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
