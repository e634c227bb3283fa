"""Runs an agent CLI against the stand-in model. What reaches the model is the client's output."""

import re
from dataclasses import dataclass
from typing import ClassVar, Self

import orjson

from mcp_sub_server.drivers import profiles
from mcp_sub_server.drivers.driver import Target, Task
from mcp_sub_server.drivers.model.stand_in import stand_in
from mcp_sub_server.drivers.process import Exit, Line, Process
from mcp_sub_server.drivers.supervisor import OnLine, Watch, first_of, supervise
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO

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

    def problem(self, transport: str, task: Task) -> str | None:
        profile = self.profile
        if not profile.model:
            return f"{profile.name} has no model: name its command after -- instead"
        if not task.model:
            return f"an agent cannot run the {task.name} workload"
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

        assert target.task.model
        script = target.task.model(self.profile, report)
        has_stack_trace = False

        def on_output(line: Line) -> None:
            nonlocal has_stack_trace
            has_stack_trace |= line.stream == "stderr" and bool(_STACK_TRACE.match(line.data))
            on_line(line)

        async def watch_agent(agent: Process) -> None:
            await first_of(watch(agent), script.wait_until_over())

        profile = self.profile.stdio if target.transport == STDIO else self.profile
        assert profile
        async with stand_in(script.answer) as model_url:
            with profiles.scratch_folder() as folder:
                launch = profile.prepare(folder, target.address, model_url, script.prompt)
                return script.ending(
                    await supervise(launch, on_output, watch_agent), has_stack_trace
                )
