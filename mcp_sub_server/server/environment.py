"""What all the runs of one process have in common."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from mcp_sub_server.protocol.errors import limit_reached
from mcp_sub_server.protocol.schema import Schemas
from mcp_sub_server.scenarios.base import Scenario
from mcp_sub_server.scenarios.settings import RunSettings
from mcp_sub_server.store.base import Limits, Store
from mcp_sub_server.trace.sinks import Sink

MAX_REQUESTS_AT_WORK = 10_000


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
    def one(self) -> Iterator[None]:
        self.take()
        try:
            yield
        finally:
            self.give_back()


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
    requests: Quota = field(default_factory=lambda: Quota("requests at work", MAX_REQUESTS_AT_WORK))
