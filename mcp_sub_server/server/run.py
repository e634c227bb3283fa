"""A run is one virtual server, with its own settings, scenario state, sessions, streams and trace.

The modern era has no sessions, so the URL keeps tests apart: `/mcp` is the default run's endpoint,
and `/r/{id}/mcp` is that of any other. `Runs` finds the run for an id, and `Environment` is what
the runs of one process have in common.

Whatever replicas have to share lives in the run's store (`store/`). A `Run` holds only what belongs
to this process, such as open streams and running requests. To reach those, a request writes to the
store, and the store calls the run's `on_...` methods on every replica. A single process takes the
same path, through the memory store.
"""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.changes import Change
from mcp_sub_server.protocol.errors import ProtocolError, limit_reached, refusal
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.schema import Schemas, show
from mcp_sub_server.server.fanout import Ending, FanOut, Stream
from mcp_sub_server.server.frames import FrameMaker
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.server.oauth.settings import OAuthSettings
from mcp_sub_server.server.scenario_state import ScenarioState
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import (
    DEFAULT_RUN,
    SHARED,
    RunStore,
    Store,
    StoreLimits,
    StoreUnavailable,
)
from mcp_sub_server.server.tasks import CancellableRequests, Signals, Tasks, address
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.trace.records import Sink
from mcp_sub_server.wire.steps import Arrival, Wire

MAX_REQUESTS_IN_PROGRESS = 10_000
MAX_TOOL_CALLS_PER_SECOND = 2000
MAX_COMPLETIONS_PER_SECOND = 2000


class Quota:
    """A count of things in use, which refuses at its limit."""

    def __init__(self, what: str, limit: int) -> None:
        self._what = what
        self._limit = limit
        self.used = 0

    def take(self) -> None:
        if self.used >= self._limit:
            raise limit_reached(self._what, self._limit)
        self.used += 1

    def give_back(self) -> None:
        self.used -= 1

    @contextmanager
    def hold_one(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.give_back()


class PerSecondLimit:
    """Refuses an action that happens too often in one second (tool.safety)."""

    def __init__(self, what: str, per_second: int) -> None:
        self._what = what
        self._limit = per_second
        self._since = 0.0
        self._count = 0

    def count(self) -> None:
        now = time.monotonic()
        if now - self._since >= 1:
            self._since, self._count = now, 0
        self._count += 1
        if self._count > self._limit:
            raise limit_reached(self._what, self._limit)


@dataclass(slots=True)
class Environment:
    store: Store
    limits: StoreLimits
    schemas: Schemas
    sinks: Sequence[Sink]
    # Raises ProtocolError for settings that cannot be served.
    make_scenario: Callable[[RunSettings], Scenario]
    streams: Quota
    # Gives a new run the ports of its own that its OAuth settings ask for.
    open_origins: Callable[["Run"], Awaitable[None]] | None = None
    # Where else than at /mcp the MCP endpoint is.
    extra_paths: Sequence[str] = ()
    # Requests that have a task of their own, and so can outlive their connection.
    requests: Quota = field(
        default_factory=lambda: Quota("requests in progress", MAX_REQUESTS_IN_PROGRESS)
    )


class Run:
    def __init__(
        self, environment: Environment, store: RunStore, scenario: Scenario | None = None
    ) -> None:
        self.id = store.id
        self.environment = environment
        self.store = store
        self.closed = False
        # Called when the run closes, to release what other layers keep for it.
        self.cleanups: list[Callable[[], object]] = []

        # What it serves
        self.settings = RunSettings().merged(store.settings)
        self.scenario = scenario or environment.make_scenario(self.settings)
        named = self.settings.revisions
        self.revisions = tuple(revision for revision in revisions.ALL if revision.name in named)
        self.legacy = tuple(revision for revision in self.revisions if not revision.modern)
        self.modern = tuple(revision for revision in self.revisions if revision.modern)
        self.schemas = environment.schemas
        own_oauth = self.scenario.oauth
        self.oauth = OAuthSettings.of(self.settings.oauth if own_oauth is None else own_oauth)
        # Those that the run has to itself. The MCP server is on the first.
        self.origins: list[str] = []
        # By method: handlers of a workload's own, in place of those in `dispatch.py`. Each takes a
        # `Request` whose params are unchecked, and may return the whole response as a `Frame`.
        self.handlers: dict[str, Callable[[Any], Awaitable[Any]]] = {}

        # Its parts
        self.recorder = Recorder(store, environment.sinks, environment.store.next_wire)
        self.live_check = LiveCheck(store, self.recorder, ["client"], environment.sinks)
        self.frames = FrameMaker(environment.schemas, self.recorder)
        self.state = ScenarioState(self.scenario, store, self.recorder)
        # The long-lived streams that are open on this replica, oldest first.
        self.streams: dict[Stream, None] = {}
        self.tasks = Tasks(self.recorder)
        self.fanout = FanOut(self.tasks)
        self.cancellable = CancellableRequests()
        self.signals = Signals()
        # The modern clients that the trace has a `client` event for.
        self.client_names: set[str] = set()
        self.tool_calls = PerSecondLimit("tool calls in a second", MAX_TOOL_CALLS_PER_SECOND)
        self.completions = PerSecondLimit("completions in a second", MAX_COMPLETIONS_PER_SECOND)

    def url_at(self, origin: str, endpoint: str = "mcp") -> str:
        """The URL of "mcp" or "sse". It is at `origin`, unless the run has an origin of its own."""
        if self.oauth and self.origins:
            return self.origins[0] + (self.oauth.path if endpoint == "mcp" else f"/{endpoint}")
        prefix = "" if self.id == DEFAULT_RUN else f"/r/{self.id}"
        return f"{origin}{prefix}/{endpoint}"

    # What a test can do to a run, through the control API or through a case

    async def advance(self) -> None:
        """Take the scenario's next timed step now."""
        for scope in await self.state.scopes():
            await self.state.advance(scope)

    async def end_streams(self, how: Ending) -> None:
        await self.store.signal({"to": "streams", "how": how})

    def end_local_streams(self, how: Ending) -> None:
        for stream in list(self.streams):
            stream.end(how)

    async def expire_sessions(self) -> int:
        sessions = await self.store.sessions()
        for session in sessions:
            await self.store.end_session(session.id, "expired")
        return len(sessions)

    async def reset(self) -> None:
        await self.end_streams("result")
        await self.expire_sessions()
        await self.state.reset()
        await self.store.forget_claims()
        self.recorder.event("run/reset")

    # What the store announces, from this replica or another: see `Listener` in store/base.py

    def on_changes(self, scope: str, changes: Sequence[Change], sessions: Sequence[str]) -> None:
        self.state.record_updates(scope, changes)
        if scope == SHARED:  # modern clients see no other scope
            self.fanout.notify_listens(changes)
        self.fanout.notify_sessions(sessions)

    def on_signal(self, signal: Json) -> None:
        if signal["to"] == "streams":
            self.end_local_streams(signal["how"])
        elif signal["to"].startswith("cancel/"):
            self.cancellable.cancel(signal["to"])
        else:
            self.signals.deliver(signal)

    def on_session_end(self, session_id: str, reason: str) -> None:
        self.recorder.event("session/end", session=session_id, reason=reason)
        self.cancellable.cancel_session(session_id)
        self.signals.deliver({"to": address("ended", session_id)})

    def on_due(self, scope: str) -> None:
        self.tasks.spawn(self.state.advance(scope, only_if_due=True))

    def on_close(self) -> None:
        self.closed = self.recorder.closed = True
        self.end_local_streams("result")
        self.cancellable.cancel_all()
        while self.cleanups:
            self.cleanups.pop()()


# Wraps a wire so that a fault case can change what is written. With no case it returns the wire.
Tamper = Callable[[Run, Wire, Arrival], Wire]


def no_such_run(run_id: str, *, was_deleted: bool = False) -> ProtocolError:
    why = "it was deleted" if was_deleted else "it may have expired"
    return refusal(f"there is no run {show(run_id)}: {why}", 404)


class Runs:
    """The runs that this replica has open."""

    def __init__(self, environment: Environment, defaults: RunSettings) -> None:
        self.environment = environment
        # The settings of the default run, which is the one at plain /mcp.
        self.defaults = defaults
        self._store = environment.store
        self._open: dict[RunStore, Run] = {}
        # The record numbers of closed runs, so that a run which is opened again goes on from there.
        self._numbers: dict[str, Iterator[int]] = {}
        # The ids of the last runs that were deleted through this replica.
        self.deleted: deque[str] = deque(maxlen=1000)

    @property
    def local(self) -> list[Run]:
        return list(self._open.values())

    async def create(self, settings: RunSettings, scenario: Scenario | None = None) -> Run:
        """`scenario` replaces the one that the settings name, on this replica only."""
        scenario = scenario or self.environment.make_scenario(settings)
        store = await self._store.create_run(secrets.token_hex(8), settings.to_json())
        run = self._adopt(store, scenario)
        if self.environment.open_origins:
            await self.environment.open_origins(run)
        return run

    async def start_default(self) -> Run:
        return self._adopt(await self._store.create_run(DEFAULT_RUN, self.defaults.to_json()))

    async def default(self) -> Run:
        return await self.get(DEFAULT_RUN) or await self.start_default()

    async def get(self, run_id: str) -> Run | None:
        """Also keeps the run from expiring. The default run is started again if it is gone."""
        store = await self._store.open_run(run_id)
        if store is None:
            return await self.start_default() if run_id == DEFAULT_RUN else None
        run = self._open.get(store)
        if run is None:
            run = self._adopt(store)
            await run.state.catch_up()
        return run

    async def ids(self) -> list[str]:
        return await self._store.run_ids()

    async def peek(self, run_id: str) -> Run | None:
        """Like `get`, but a run that is open here does not count as used, so it can expire."""
        return next((run for run in self.local if run.id == run_id), None) or await self.get(run_id)

    async def stop_work(self) -> None:
        for run in self.local:
            await run.tasks.stop()
        await asyncio.gather(*(run.live_check.stop() for run in self.local))

    async def delete(self, run: Run) -> None:
        await run.live_check.stop()
        self.deleted.append(run.id)
        await self._store.delete_run(run.id)

    def _adopt(self, store: RunStore, scenario: Scenario | None = None) -> Run:
        run = self._open.get(store)
        if run is None:
            run = self._open[store] = Run(self.environment, store, scenario)
            run.cleanups.append(lambda: self._forget(store))
            store.attach(run)
            run.recorder.numbers = self._numbers.pop(run.id, run.recorder.numbers)
        return run

    def _forget(self, store: RunStore) -> None:
        if run := self._open.pop(store, None):
            self._numbers[run.id] = run.recorder.numbers
            if len(self._numbers) > self.environment.limits.max_runs + 1:
                del self._numbers[next(iter(self._numbers))]

    async def expire(self) -> None:
        """End idle runs and sessions. One with an open stream is not idle."""
        with suppress(StoreUnavailable):
            for run in self.local:
                if run.streams:
                    await self._store.open_run(run.id)
                for session_id in {stream.session_id for stream in run.streams}:
                    if session_id is not None:
                        await run.store.session(session_id)
            await self._store.expire()
