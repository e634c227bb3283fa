"""Runs an agent CLI against the stand-in model. What reaches the model is the client's output."""

import asyncio
import re
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import orjson

from mcp_sub_server.drivers import browser, profiles
from mcp_sub_server.drivers.driver import Driver, Target, Task
from mcp_sub_server.drivers.model import stand_in
from mcp_sub_server.drivers.process import Exit, Line, Process
from mcp_sub_server.drivers.supervisor import Launch, OnLine, Watch, first_of, supervise
from mcp_sub_server.grading.verdict import GAVE_UP
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO

# A line of a stack trace from Python, JavaScript or Java, which exit with 1 when they crash.
_STACK_TRACE = re.compile(rb"Traceback \(most recent call last\)|\s+at \S.*:\d+")
_AUTHORIZATION_URL = re.compile(rb"http://127\.0\.0\.1:\d+[\w/]*/authorize\?[!#-;=?-~]+")


@dataclass(frozen=True, slots=True, eq=False)
class AgentDriver(Driver):
    # An id or a path, as the user gave it.
    choice: str
    profile: profiles.Profile
    # One at a time, since an agent may listen for the redirect on a fixed port.
    _signing_in: asyncio.Lock = field(default_factory=asyncio.Lock, repr=False)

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
        printed_urls: set[bytes] = set()

        def on_output(line: Line) -> None:
            nonlocal has_stack_trace
            has_stack_trace |= line.stream == "stderr" and bool(_STACK_TRACE.match(line.data))
            on_line(line)
            pattern = self.profile.terminal_pattern
            if pattern and pattern.search(text := line.data.decode(errors="replace")):
                report({"needs_terminal": text})
            if target.task.signs_in and self.profile.browser == "prints":
                for url in {*_AUTHORIZATION_URL.findall(line.data)} - printed_urls:
                    printed_urls.add(url)
                    asyncio.get_running_loop().run_in_executor(None, browser.visit, url.decode())

        async def until_the_script_is_over() -> None:
            await script.finished.wait()
            await asyncio.sleep(script.exit_seconds)

        async def watch_agent(agent: Process) -> None:
            await first_of(watch(agent), until_the_script_is_over())

        profile = self.profile.stdio if target.transport == STDIO else self.profile
        assert profile
        async with stand_in(script.answer) as model_url:
            with profiles.scratch_folder() as folder:
                launch = profile.prepare(folder, target.address, model_url, script.prompt)
                if target.task.signs_in:
                    visits = profile.browser == "opens"
                    env = browser.as_the_browser(folder, launch.env or {}, visits=visits)
                    launch = replace(launch, env=env)
                    signed_in = await self._sign_in(launch, target.address, on_output, watch)
                    if signed_in != Exit(0):
                        return signed_in
                return script.ending(
                    await supervise(launch, on_output, watch_agent), has_stack_trace
                )

    async def _sign_in(self, launch: Launch, address: str, on_line: OnLine, watch: Watch) -> Exit:
        if not self.profile.sign_in:
            return Exit(0)
        async with self._signing_in:
            ending = await supervise(self.profile.sign_in_like(launch, address), on_line, watch)
        return Exit(GAVE_UP) if ending.code > 0 and not ending.ended else ending
