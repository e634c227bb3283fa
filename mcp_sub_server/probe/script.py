"""What the stand-in model does with an agent: list, read, subscribe, sit still, and read again."""

import asyncio
import re
from collections.abc import AsyncGenerator, Sequence

from mcp_sub_server.drivers.model.apis import FINAL_TEXT, IDLE_CALL, OfferedTool, Reply, ToolCall
from mcp_sub_server.drivers.model.stand_in import ModelRequest
from mcp_sub_server.drivers.process import Exit
from mcp_sub_server.drivers.profiles import PROMPT, SERVER
from mcp_sub_server.probe.observation import Observation
from mcp_sub_server.probe.reaction import SOON_SECONDS
from mcp_sub_server.probe.trials import LINGER_SECONDS
from mcp_sub_server.server.scenarios.review import TOOL, URI

# The update's effects are in by then: one more read, or one more listing.
HOLD_SECONDS = SOON_SECONDS + 0.5

_URI_PARAMETER = re.compile(r"(^|_|resource)uris?$", re.IGNORECASE)
_SERVER_PARAMETER = re.compile(r"server|extension|mcp_?name", re.IGNORECASE)
# What a tool is for -> a pattern that its name has, and one that it has not.
_PURPOSES = {
    "list": ("list(?!en).*resource|resources?.?list(?!en)", "template|subscri"),
    "read": ("(read|get|fetch|access).*resource|resources?.?(read|get)", "dir|template"),
    "subscribe": ("subscribe|watch|listen", "unsubscribe|unwatch|unlisten|stop"),
    "tool": (TOOL.name, "^$"),
}


def call_for(purpose: str, tools: Sequence[OfferedTool]) -> ToolCall | None:
    """A call of the agent's tool for this purpose, known by its name and its parameters' names."""
    has, has_not = _PURPOSES[purpose]
    for tool in tools:
        name = tool.name.lower()
        if not re.search(has, name) or re.search(has_not, name):
            continue
        arguments: dict[str, object] = {}
        for parameter in tool.parameters:
            if _URI_PARAMETER.search(parameter):
                arguments[parameter] = [URI] if parameter.endswith("s") else URI
            elif _SERVER_PARAMETER.search(parameter):
                arguments[parameter] = SERVER
        # An agent has tools of its own that read or watch other things.
        if purpose in ("list", "tool") or any(map(_URI_PARAMETER.search, tool.parameters)):
            return ToolCall(tool, arguments)
    return None


class Script:
    """`wait` is how long the client must go without reading. With None there is no update."""

    prompt = PROMPT

    def __init__(self, observation: Observation, wait: float | None) -> None:
        self.reached = False
        self._finished = asyncio.Event()
        # The purposes that the agent had a tool for.
        self.used: set[str] = set()
        # Whether the new text came back from the second read. None if there was no such read.
        self.reread_saw_update: bool | None = None
        self.tool_saw_update = False
        self._observation = observation
        self._marker = observation.run.settings.marker.encode()
        self._request = ModelRequest("", (), b"")
        self._steps = self._replies(wait)
        self._one_at_a_time = asyncio.Lock()

    @property
    def begun(self) -> bool:
        return bool(self._request.tools)

    @property
    def finished(self) -> bool:
        return self._finished.is_set()

    async def wait_until_over(self) -> None:
        """Returns when the agent has had its last answer, and time enough to exit."""
        await self._finished.wait()
        await asyncio.sleep(LINGER_SECONDS)

    def ending(self, agent: Exit, has_crashed: bool) -> Exit:
        return agent

    async def answer(self, request: ModelRequest) -> Reply:
        self.reached = True
        self._observation.run.recorder.event(
            "model/request", api=request.api, has_marker=self._marker in request.body
        )
        # A request with no tools is no part of the task: it asks for a title or the like.
        if not request.tools:
            return FINAL_TEXT
        async with self._one_at_a_time:
            self._request = request
            return await anext(self._steps, FINAL_TEXT)

    async def _replies(self, wait: float | None) -> AsyncGenerator[Reply, None]:
        """Each `yield` answers one request, and resumes with the next in `self._request`."""
        observation = self._observation
        for purpose in ("list", "read", "subscribe"):
            if call := self._call(purpose):
                yield call
        if wait is not None:
            # The agent is kept waiting for its model, so whatever it does now is its own doing.
            observation.run.recorder.event("model/hold")
            await observation.wait_for_quiet(wait)
            await observation.run.advance()
            await asyncio.sleep(HOLD_SECONDS)
            observation.run.recorder.event("model/release")
            if observation.updates:
                # One more request, in which a follower can offer the text without being asked.
                yield self._call("list") or IDLE_CALL
            observation.run.recorder.event("model/reread")
            if call := self._call("read"):
                yield call
                self.reread_saw_update = self._marker in self._request.body
            if call := self._call("tool"):
                yield call
                self.tool_saw_update = self._marker in self._request.body
        self._finished.set()

    def _call(self, purpose: str) -> ToolCall | None:
        if call := call_for(purpose, self._request.tools):
            self.used.add(purpose)
        return call
