"""Each response to a call has the next version of the text."""

from collections.abc import Sequence

from mcp_sub_server.client import Client
from mcp_sub_server.drivers.driver import Task
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.faults.injector import Firing, Injector
from mcp_sub_server.faults.points import Outgoing
from mcp_sub_server.grading.evidence import json_object
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.workloads.common import cases as common_cases
from mcp_sub_server.workloads.common.calling import CallingWorkload
from mcp_sub_server.workloads.common.model import CallUntilReviewed
from mcp_sub_server.workloads.common.program import Show
from mcp_sub_server.workloads.tools import cases as own_cases
from mcp_sub_server.workloads.tools import script
from mcp_sub_server.workloads.tools.client import call_until_reviewed
from mcp_sub_server.workloads.tools.judge import CallerJudge


class Tools(CallingWorkload):
    task = Task(
        "tools",
        "mcp_sub_server.followers.reference_caller",
        model=CallUntilReviewed,
        script=script.call_until_reviewed,
    )
    judge = CallerJudge
    cases = (*common_cases.CASES, *common_cases.ON_TOOLS, *own_cases.CASES)

    async def play(self, client: Client, show: Show) -> int:
        return await call_until_reviewed(client, show, self.setup.tool_name)

    async def before_sending(
        self, outgoing: Outgoing, firings: Sequence[Firing], injector: Injector
    ) -> None:
        """Move to the next version now, since the next call can come right after this response."""
        lasts_a_while = any(firing.trigger.seconds for firing in firings)
        if self.version_delivered(outgoing, firings) and not lasts_a_while:
            await injector.run.advance()

    def evidence_in(self, line: Line) -> Json:
        value = json_object(line.data)
        if isinstance(text := value.get("text"), str):
            # A log line may have a "text" too, which quotes messages.
            is_log = '"jsonrpc"' in text and line.stream == "stdout"
            return {} if is_log else self.evidence_in_text(text)
        if isinstance(value.get("tools"), list):
            return {"member": "tools", **self.tokens_in(str(value["tools"]))}
        return self.evidence_in_error(line, value, "error", "warning", "needs_terminal")


WORKLOAD = Tools
