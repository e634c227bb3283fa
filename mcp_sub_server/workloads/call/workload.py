"""The one call gets the second version of the text, however often it is sent."""

from mcp_sub_server.client import Client
from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults import points
from mcp_sub_server.faults.mutation import Definitions
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.server.scenarios.base import State
from mcp_sub_server.workloads.call.judge import OneCallJudge
from mcp_sub_server.workloads.common import cases as common_cases
from mcp_sub_server.workloads.common.calling import CallingWorkload
from mcp_sub_server.workloads.common.program import Show
from mcp_sub_server.workloads.common.review import FAULTED


class OneCall(CallingWorkload):
    task = Task("call", conformance_scenario="tools_call")
    judge = OneCallJudge
    cases = (*common_cases.CASES, *common_cases.ON_TOOLS)
    takes_tool_name = True

    async def play(self, client: Client, show: Show) -> int:
        result = await client.call_tool(self.setup.tool_name, {}, on_progress=lambda _: None)
        show(content=result["content"])
        return 0

    def initial(self) -> State:
        return super().initial() | {"version": FAULTED}

    @classmethod
    def definitions(cls, revision: Revision) -> Definitions:
        """A program that makes one call need not list."""
        each = super().definitions(revision).items()
        return {point: definitions for point, definitions in each if point != points.LIST}

    def evidence_in(self, line: Line) -> Json:
        # It may print in any encoding, so bytes that are not UTF-8 are no sign of damage.
        text = line.data.decode(errors="ignore")
        raw = {"raw": True} if "jsonrpc" in text else {}
        return self.tokens_in(text) | self.damage_in(text) | raw


WORKLOAD = OneCall
