"""The client calls a tool. Each answer has the next version of the text."""

from collections.abc import Sequence
from typing import Any

from mcp_sub_server.faults.case import CALL, TOOLS, Case, On
from mcp_sub_server.faults.workloads.base import Workload
from mcp_sub_server.grading.terms import FAULTED
from mcp_sub_server.server import operations
from mcp_sub_server.server.run import Run
from mcp_sub_server.server.scenarios.base import Context, State, Tool


class Tools(Workload):
    """It lists the tools, and calls one until that gives the final text."""

    name = TOOLS
    list_method = "tools/list"
    text_method = "tools/call"
    uses_request_state = False  # a case gives out its own

    def __init__(self, case: Case, tool_name: str) -> None:
        super().__init__(case)
        self.offers = {"tools": False} | self.offers
        # It takes any arguments. A case can list it otherwise.
        schema = {"type": "object", "properties": {}}
        self._tool = Tool(tool_name, "Get the review's status.", self._call, schema, read_only=True)

    def tools(self, state: State) -> Sequence[Tool]:
        return (self._tool,)

    async def _call(self, context: Context, arguments: dict[str, Any]) -> str:
        contents = await context.read(self.case.uri)
        assert contents and isinstance(contents.body, str)
        return contents.body

    async def before_sending(self, run: Run, version: int, trigger: On | None) -> None:
        """Move to the next version now, since the next call can arrive right after this answer."""
        if version and not (trigger and trigger.seconds):
            await operations.advance(run)


class Call(Tools):
    """It makes one call, which gets the second version however often it is sent."""

    name = CALL

    def initial(self) -> State:
        return super().initial() | {"version": FAULTED}

    async def before_sending(self, run: Run, version: int, trigger: On | None) -> None:
        pass
