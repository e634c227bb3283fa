"""What all the runs of one process have in common."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from mcp_sub_server.protocol.schema import Schemas
from mcp_sub_server.server.limits import Quota
from mcp_sub_server.server.scenarios.base import Scenario
from mcp_sub_server.server.scenarios.settings import RunSettings
from mcp_sub_server.server.store.base import Limits, Store
from mcp_sub_server.trace.sinks import Sink

MAX_REQUESTS_IN_PROGRESS = 10_000


@dataclass(slots=True)
class Environment:
    store: Store
    limits: Limits
    schemas: Schemas
    sinks: Sequence[Sink]
    # Raises ProtocolError for settings that cannot be served.
    make_scenario: Callable[[RunSettings], Scenario]
    streams: Quota
    # Requests that have a task of their own, and so can outlive their connection.
    requests: Quota = field(
        default_factory=lambda: Quota("requests in progress", MAX_REQUESTS_IN_PROGRESS)
    )
