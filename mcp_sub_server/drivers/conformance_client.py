"""Starts the client that an SDK ships for the official conformance suite, as that suite would.

The suite gives it the URL as its last argument, and names a scenario in the environment.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from mcp_sub_server.drivers.driver import Driver, Target, Task
from mcp_sub_server.drivers.process import Exit, with_url
from mcp_sub_server.drivers.supervisor import Launch, OnLine, Watch, supervise
from mcp_sub_server.protocol import revisions
from mcp_sub_server.protocol.transports import STREAMABLE

# The one that the scenario tools_call calls.
TOOL_NAME = "add_numbers"


@dataclass(frozen=True, slots=True)
class ConformanceClientDriver(Driver):
    command: Sequence[str]

    name: ClassVar[str] = "conformance-client"

    @property
    def words(self) -> list[str]:
        return ["--conformance-client", "--", *self.command]

    def problem(self, transport: str, task: Task) -> str | None:
        if not task.conformance_scenario:
            return f"a conformance client cannot run the {task.name} workload: use an adapter"
        return None if transport == STREAMABLE else f"a conformance client needs {STREAMABLE}"

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        assert target.trial
        ours = {
            "PYTHONUNBUFFERED": "1",
            "MCP_CONFORMANCE_SCENARIO": target.task.conformance_scenario,
        }
        # The client takes its era from this. Where all are offered, it chooses.
        if len(offered := target.trial.run.settings.revisions) < len(revisions.ALL):
            ours["MCP_CONFORMANCE_PROTOCOL_VERSION"] = offered[-1]
        launch = Launch(with_url(self.command, target.address), {**os.environ, **ours})
        return await supervise(launch, on_line, watch)
