"""The stand-in model as a caller: it calls the tool until the review is done."""

import asyncio
import re
from collections.abc import Callable, Sequence

from mcp_sub_server.drivers.driver import ModelScript
from mcp_sub_server.drivers.model import (
    FINAL_TEXT,
    IDLE_CALL,
    ModelRequest,
    OfferedTool,
    ToolCall,
    ToolResult,
    Turn,
)
from mcp_sub_server.drivers.process import Exit
from mcp_sub_server.drivers.profiles import SERVER, Profile
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.workloads.common.review import MAX_CALLS

# An agent may ask its model before a server has finished connecting, and add the tools later.
_MAX_WAITS, _WAIT_SECONDS = 3, 0.5
NOT_OFFERED = f"did not offer {TOOL.name} to its model"
_REVIEWED = "status: reviewed"
# The start of any text of the tool, or a result with `isError` as JSON. An error message that
# quotes a frame does not match the first, since its line ends are escaped.
_DELIVERED = re.compile(r'status: .{0,80}\nversion: |\],"isError":true')


class CallUntilReviewed(ModelScript):
    """Answers an agent's requests, and passes to `report` the lines that a caller would print."""

    prompt = f"Call {TOOL.name} on the MCP server {SERVER} until the review is done."

    def __init__(self, profile: Profile, report: Callable[[Json], None]) -> None:
        super().__init__()
        self.saw_reviewed = False
        self._profile = profile
        self._report = report
        self._calls = self._waits = 0
        self._awaits_result = False
        self._reported_tools: list[str] | None = None

    def ending(self, agent: Exit, has_crashed: bool) -> Exit:
        """An agent exits 0 whatever became of its tools, so the model's view decides."""
        if not self._calls:
            why = NOT_OFFERED if self.reached else "sent its model no request"
            self._report({"error": f"the agent {why}"})
        if self.saw_reviewed:
            return Exit(0)
        has_reported_error = agent == Exit(1) and not has_crashed
        is_over = agent.ended == "stopped" and self.finished.is_set()
        return Exit(GAVE_UP) if agent == Exit(0) or has_reported_error or is_over else agent

    async def answer(self, request: ModelRequest) -> Turn:
        self.reached = True
        # A request with no tools is no part of the task: it asks for a title or the like.
        if not request.tools or self.finished.is_set():
            return FINAL_TEXT
        if self._awaits_result and request.result:
            self._awaits_result = False
            self._report_result(request.result)
        if not self.saw_reviewed and self._calls < MAX_CALLS:
            tool = next((tool for tool in request.tools if tool.name.endswith(TOOL.name)), None)
            self._report_tools(request.tools, tool)
            if tool:
                self._calls += 1
                self._awaits_result = True
                return ToolCall(tool, tool.example or {})
            if self._waits < _MAX_WAITS:
                self._waits += 1
                await asyncio.sleep(_WAIT_SECONDS)
                return IDLE_CALL
        self.finished.set()
        return FINAL_TEXT

    def _report_result(self, result: ToolResult) -> None:
        # A model that is told where a large result was saved would read it there.
        text = self._profile.saved_result(result.text) or result.text
        pattern = self._profile.error_pattern
        says_error = result.marked_as_error or bool(pattern and pattern.search(text))
        # Agents word a result with `isError` as they do their own errors, but it did get through.
        if says_error and not _DELIVERED.search(text):
            self._report({"error": text})
        else:
            self._report({"text": text})
            self.saw_reviewed = _REVIEWED in text

    def _report_tools(self, offered: Sequence[OfferedTool], ours: OfferedTool | None) -> None:
        """Those of the MCP server, which the agent tells from its own by a prefix or namespace."""
        if ours:
            prefix = ours.name.removesuffix(TOOL.name)
            mine = [tool for tool in offered if tool.namespace == ours.namespace]
            names = [tool.name for tool in mine if tool.name.startswith(prefix)]
        else:
            names = [tool.name for tool in offered if SERVER in (tool.namespace or tool.name)]
        # While our tool is missing we keep the agent waiting, so each turn must restart its clock.
        if names != self._reported_tools or not ours:
            self._reported_tools = names
            self._report({"tools": names})
