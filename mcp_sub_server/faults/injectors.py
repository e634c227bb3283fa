"""An injector for each run that needs one. Most never do, so its module is imported late."""

from typing import TYPE_CHECKING

from mcp_sub_server.faults.per_run import PerRun
from mcp_sub_server.server.run import Run
from mcp_sub_server.wire.base import Arrival, Wire

if TYPE_CHECKING:
    from mcp_sub_server.faults.injector import Injector


class Injectors:
    """For the runs of a server that have no case of their own."""

    def __init__(self) -> None:
        self._by_run = PerRun(_new_injector)

    def of(self, run: Run) -> "Injector":
        return self._by_run[run]

    def tamper(self, run: Run, wire: Wire, arrival: Arrival) -> Wire:
        """A pipe or an HTTP+SSE stream may be open long before anything is injected into it."""
        if arrival.transport == "streamable-http" and run not in self._by_run:
            return wire
        return self.of(run).wrap(wire, arrival)


def _new_injector(run: Run) -> "Injector":
    from mcp_sub_server.faults.injector import Injector

    return Injector(run.recorder, run.tasks.spawn)
