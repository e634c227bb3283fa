"""A run: one virtual server, with its own settings, state, streams and trace.

It holds its parts, and does none of their work.
"""

from collections.abc import Callable

from mcp_sub_server.protocol import revisions
from mcp_sub_server.server.environment import Environment
from mcp_sub_server.server.frames import FrameMaker
from mcp_sub_server.server.limits import RateLimit, SeenNames
from mcp_sub_server.server.live_check import LiveCheck
from mcp_sub_server.server.messages.cancellation import CancellableRequests
from mcp_sub_server.server.scenario_state import ScenarioState
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.signals import Signals
from mcp_sub_server.server.store.base import RunStore
from mcp_sub_server.server.subscriptions.fanout import FanOut
from mcp_sub_server.server.subscriptions.streams import OpenStreams
from mcp_sub_server.server.tasks import Tasks
from mcp_sub_server.trace.recorder import Recorder
from mcp_sub_server.wire.base import Arrival, Wire

MAX_TOOL_CALLS_PER_SECOND = 2000
MAX_COMPLETIONS_PER_SECOND = 2000
_MAX_REMEMBERED_CLIENTS = 256


class Run:
    def __init__(
        self, environment: Environment, store: RunStore, scenario: Scenario | None = None
    ) -> None:
        self.id = store.id
        self.environment = environment
        self.store = store
        self.closed = False
        # For those who keep something of their own for this run, and must then let go of it.
        self.on_close: list[Callable[[], object]] = []

        # What it serves
        self.settings = RunSettings().merged(store.settings)
        self.scenario = scenario or environment.make_scenario(self.settings)
        self.revisions = tuple(
            revision for revision in revisions.ALL if revision.name in self.settings.revisions
        )
        self.legacy = tuple(revision for revision in self.revisions if not revision.modern)
        self.modern = tuple(revision for revision in self.revisions if revision.modern)
        self.schemas = environment.schemas

        # Its parts
        self.recorder = Recorder(store, environment.sinks, environment.store.next_wire)
        self.live_check = LiveCheck(store, self.recorder, ["client"], environment.sinks)
        self.frames = FrameMaker(environment.schemas, self.recorder)
        self.state = ScenarioState(self.scenario, store, self.recorder)
        self.streams = OpenStreams()
        self.tasks = Tasks(self.recorder)
        self.fanout = FanOut(self.tasks)
        self.cancellable = CancellableRequests()
        self.signals = Signals()
        self.clients = SeenNames(_MAX_REMEMBERED_CLIENTS)
        self.tool_calls = RateLimit("tool calls in a second", MAX_TOOL_CALLS_PER_SECOND)
        self.completions = RateLimit("completions in a second", MAX_COMPLETIONS_PER_SECOND)


# Wraps a wire so that a fault case can change what is written. With no case it returns the wire.
Tamper = Callable[[Run, Wire, Arrival], Wire]
