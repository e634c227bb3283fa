"""A run: one virtual server, with its own settings, state, streams and trace."""

from collections.abc import Callable, Sequence
from typing import Literal, Protocol

from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.changes import Change, audience
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.server.environment import Environment
from mcp_sub_server.server.frames import FrameMaker, Outlet
from mcp_sub_server.server.rate import RateLimit
from mcp_sub_server.server.scenario_state import ScenarioState
from mcp_sub_server.server.signals import Signals, address
from mcp_sub_server.server.tasks import Tasks
from mcp_sub_server.store.base import SHARED, RunStore
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.base import Arrival, Wire

# How the server ends a stream. A listen's proper end is its "result"; "cancelled" sends that
# notification instead, and "both" the two. "drop" breaks the connection. "silence" sends nothing
# more, since the wire has ended already.
Ending = Literal["result", "cancelled", "both", "drop", "silence"]

MAX_TOOL_CALLS_PER_SECOND = 2000
MAX_COMPLETIONS_PER_SECOND = 2000
_MAX_REMEMBERED_CLIENTS = 256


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
        self.recorder = Recorder(store, environment.sinks, environment.store.next_wire)
        self.frames = FrameMaker(environment.schemas, self.recorder)
        self.tasks = Tasks(self.recorder)
        self.state = ScenarioState(self.scenario, store, self.recorder)
        self.signals = Signals()
        self.tool_calls = RateLimit("tool calls in a second", MAX_TOOL_CALLS_PER_SECOND)
        self.completions = RateLimit("completions in a second", MAX_COMPLETIONS_PER_SECOND)
        self.closed = False
        # The streams that are open on this replica. Dicts, as sets that keep their order.
        self.streams: dict[Stream, None] = {}
        # What the modern ones among them have asked to hear of -> how to tell each.
        self.listeners: dict[Change, dict[Callable[[Change], None], None]] = {}
        self._on_close = on_close
        self._clients: set[str] = set()
        store.attach(self)

    def first_sight(self, client: str) -> bool:
        """Whether a name is new to this replica, which remembers a bounded number."""
        if client in self._clients:
            return False
        if len(self._clients) >= _MAX_REMEMBERED_CLIENTS:
            self._clients.clear()
        self._clients.add(client)
        return True

    # What the store tells every replica

    def on_changes(self, scope: str, changes: Sequence[Change], sessions: Sequence[str]) -> None:
        self.state.log_updates(scope, changes)
        if scope == SHARED and self.listeners:  # modern clients see no other scope
            for change in changes:
                self._tell_listens(change)
        for session_id in sessions:
            self.signals.deliver({"to": address("pending", session_id)})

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
            self.signals.deliver(signal)

    def on_session_end(self, session_id: str, reason: str) -> None:
        self.recorder.event("session/end", session=session_id, reason=reason)
        self.signals.deliver({"to": address("ended", session_id)})

    def on_due(self, scope: str) -> None:
        self.tasks.spawn(self.state.advance(scope, only_if_due=True))

    def on_close(self) -> None:
        self.closed = self.recorder.closed = True
        self.end_local_streams("result")
        self.signals.deliver({"to": "closed"})
        self._on_close()

    def end_local_streams(self, how: Ending) -> None:
        for stream in list(self.streams):
            stream.end(how)


# The one place where a fault can get in. It returns the wire itself for a run with no case.
Tamper = Callable[[Run, Wire, Arrival], Wire]
