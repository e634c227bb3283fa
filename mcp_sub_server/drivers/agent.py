"""Runs an agent CLI against the stand-in model. What reaches the model is the client's output."""

import asyncio
import re
from dataclasses import dataclass
from typing import ClassVar, Self

import orjson

from mcp_sub_server.drivers import profiles
from mcp_sub_server.drivers.driver import GAVE_UP, Target
from mcp_sub_server.drivers.model.stand_in import stand_in
from mcp_sub_server.drivers.model.tool_calls import ToolCalls
from mcp_sub_server.drivers.process import GRACE_SECONDS, Exit, Line, Process
from mcp_sub_server.drivers.supervisor import OnLine, Watch, first_of, supervise
from mcp_sub_server.faults.case import HTTP_SSE, STDIO, TOOLS
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.server.scenarios.review import TOOL

_PROMPT = f"Call {TOOL.name} on the MCP server {profiles.SERVER} until the review is done."
# A line of a stack trace from Python, JavaScript or Java, which exit with 1 when they crash.
_STACK_TRACE = re.compile(rb"Traceback \(most recent call last\)|\s+at \S.*:\d+")


@dataclass(frozen=True, slots=True, eq=False)
class AgentDriver:
    # An id or a path, as the user gave it.
    choice: str
    profile: profiles.Profile

    name: ClassVar[str] = "agent"
    extra_start_seconds: ClassVar[float] = 30

    @classmethod
    def named(cls, choice: str) -> Self:
        """Raises `ProfileError`."""
        return cls(choice, profiles.find(choice))

    @property
    def words(self) -> list[str]:
        return ["--agent", self.choice]

    def problem(self, transport: str, workload: str) -> str | None:
        profile = self.profile
        if not profile.model:
            return f"{profile.name} has no model: name its command after -- instead"
        if workload != TOOLS:
            return f"an agent runs the tools workload, not {workload}"
        if transport == HTTP_SSE:
            return f"an agent runs over streamable-http or stdio, not {HTTP_SSE}"
        if transport == STDIO and not profile.stdio:
            return f"the profile of {profile.name} has no [stdio] table"
        if not profile.program():
            return f"{profile.name} is not installed: {profile.how_to_install}"
        return None

    async def run(self, target: Target, on_line: OnLine, watch: Watch) -> Exit:
        def report(line: Json) -> None:
            on_line(Line("model", orjson.dumps(line)))

        calls = ToolCalls(self.profile, report)
        has_stack_trace = False

        def on_output(line: Line) -> None:
            nonlocal has_stack_trace
            has_stack_trace |= line.stream == "stderr" and bool(_STACK_TRACE.match(line.data))
            on_line(line)

        async def until_finished() -> None:
            await calls.finished.wait()
            await asyncio.sleep(GRACE_SECONDS)  # so that it can exit by itself

        async def watch_agent(agent: Process) -> None:
            await first_of(watch(agent), until_finished())

        profile = self.profile.stdio if target.transport == STDIO else self.profile
        assert profile
        async with stand_in(calls.answer) as model_url:
            with profiles.scratch_folder() as folder:
                launch = profile.prepare(folder, target.address, model_url, _PROMPT)
                ending = await supervise(launch, on_output, watch_agent)
        if not calls.called:
            report({"error": _why_not_called(calls)})
        if ending == Exit(1) and not has_stack_trace:  # how a CLI reports an error
            ending = Exit(GAVE_UP)
        return _as_a_caller_would_end(ending, calls)


def _why_not_called(calls: ToolCalls) -> str:
    if calls.reached:
        return f"the agent did not offer {TOOL.name} to its model"
    return "the agent sent its model no request"


def _as_a_caller_would_end(ending: Exit, calls: ToolCalls) -> Exit:
    """An agent exits 0 whatever became of its tools, so the model's view decides."""
    if calls.saw_reviewed:
        return Exit(0)
    if ending == Exit(0) or (ending.ended == "stopped" and calls.finished.is_set()):
        return Exit(GAVE_UP)
    return ending
