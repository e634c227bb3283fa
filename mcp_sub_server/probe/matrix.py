"""Measures one agent CLI, for one row of the matrix.

An agent acts only when its model tells it to, so a stand-in model follows `ProbeScript`: list, read
and subscribe, with whichever tools the agent has for those. The stand-in then withholds its answer
while the review is updated, so whatever the agent does meanwhile is its own reaction. Last, it asks
for the resource again. One more run shows whether the agent keeps a server that has no tools.
"""

import asyncio
import re
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.driver import ModelScript
from mcp_sub_server.drivers.model import (
    FINAL_TEXT,
    IDLE_CALL,
    ModelRequest,
    OfferedTool,
    ToolCall,
    Turn,
)
from mcp_sub_server.drivers.profiles import PROMPT, SERVER, Profile, scratch_folder
from mcp_sub_server.drivers.supervisor import supervise
from mcp_sub_server.probe.levels import SOON_SECONDS, Assessment, assess
from mcp_sub_server.probe.trials import (
    LINGER_SECONDS,
    TAIL_LINES,
    Observation,
    ServerSteps,
    observe,
    run_client,
    run_trials,
    until_cancelled,
    update_when_quiet,
)
from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.rules.clients import events
from mcp_sub_server.rules.engine import Finding, cancels_too_late, findings
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.server.scenarios.review import TOOL, URI
from mcp_sub_server.trace.records import Record

# How long the agent gets to react to the update, by reading or listing again.
HOLD_SECONDS = SOON_SECONDS + 0.5

_URI_PARAMETER = re.compile(r"(^|_|resource)uris?$", re.IGNORECASE)
_SERVER_PARAMETER = re.compile(r"server|extension|mcp_?name", re.IGNORECASE)
# What a tool is for -> a pattern that its name must match, and one that it must not.
_TOOL_NAME_PATTERNS = {
    "list": ("list(?!en).*resource|resources?.?list(?!en)", "template|subscri"),
    "read": ("(read|get|fetch|access).*resource|resources?.?(read|get)", "dir|template"),
    "subscribe": ("subscribe|watch|listen", "unsubscribe|unwatch|unlisten|stop"),
    "tool": (TOOL.name, "^$"),
}


def call_for(purpose: str, tools: Sequence[OfferedTool]) -> ToolCall | None:
    """A call of the agent's tool for this purpose, known by its name and its parameters' names."""
    has, has_not = _TOOL_NAME_PATTERNS[purpose]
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


class ProbeScript(ModelScript):
    """`wait` is how long the client must go without reading. With None there is no update."""

    prompt = PROMPT
    exit_seconds = LINGER_SECONDS

    def __init__(self, observation: Observation, wait: float | None) -> None:
        super().__init__()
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

    async def answer(self, request: ModelRequest) -> Turn:
        self.reached = True
        self._observation.run.recorder.event(
            "model/request", api=request.api, has_marker=self._marker in request.body
        )
        # A request with no tools is not part of the task: it asks for a title or the like.
        if not request.tools:
            return FINAL_TEXT
        async with self._one_at_a_time:
            self._request = request
            return await anext(self._steps, FINAL_TEXT)

    async def _replies(self, wait: float | None) -> AsyncGenerator[Turn, None]:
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
        self.finished.set()

    def _call(self, purpose: str) -> ToolCall | None:
        if call := call_for(purpose, self._request.tools):
            self.used.add(purpose)
        return call


# One row

MEASURED, NOT_INSTALLED, NOT_DRIVEN = "measured", "not installed", "could not be driven"
INTERRUPTED = "interrupted"
_NOWHERE = "http://127.0.0.1:1"
PURPOSES = ("probe", "second-trial", "resource-only")


@dataclass(slots=True)
class Row:
    profile: Profile
    status: str
    assessment: Assessment | None = None
    version: str | None = None
    # Each is None where the question could not be asked.
    second_read: bool | None = None
    resource_only: bool | None = None
    list_changed: str | None = None
    findings: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The end of what it printed, where that explains the row.
    output: list[str] = field(default_factory=list)
    # The keys are among `PURPOSES`.
    runs: dict[str, Observation] = field(default_factory=dict)


async def measure(runner: Runner, profile: Profile, timeout: float) -> Row:
    """If it is cancelled, the row has the status `INTERRUPTED`, and the runs so far."""
    if not profile.program():
        return Row(profile, NOT_INSTALLED, notes=[profile.how_to_install])
    measurement = _Measurement(runner, profile, timeout)
    try:
        with until_cancelled():
            return await measurement.measure()
    except (process.StartError, OSError) as error:
        return Row(profile, NOT_DRIVEN, notes=[str(error)])
    runs = measurement.row.runs
    if runs:
        await list(runs.values())[-1].note_interruption()
    return Row(profile, INTERRUPTED, runs=runs)


class _Measurement:
    def __init__(self, runner: Runner, profile: Profile, timeout: float) -> None:
        self._runner = runner
        self._profile = profile
        self._timeout = timeout
        self.row = Row(profile, MEASURED)
        self._scripts: dict[str, ProbeScript] = {}

    async def measure(self) -> Row:
        row, model = self.row, self._profile.model
        observation = await run_trials(self._trial)
        script, assessment = self._scripts["probe"], assess(observation.records)
        row.version = (assessment.client or {}).get("version") or await self._ask_version()
        # An agent that offers its model no tools leaves the script nothing to do.
        toolless = script.reached and not script.begun and observation.exit == process.Exit(0)
        if model and not (script.finished.is_set() or toolless):
            # Half a script would make the client look worse than it is.
            what = "did not finish the script" if script.reached else "never reached the stand-in"
            row.status, row.output = NOT_DRIVEN, list(observation.tail)
            row.notes.append(f"{what}: {observation.ending()}")
            return row
        row.assessment, row.findings = assessment, list(assessment.findings)
        row.second_read = script.reread_saw_update if assessment.level else None
        row.list_changed = _on_list_changed(observation.records) if assessment.level else None
        row.notes += _notes(assessment, script if model else None, observation.records)
        if not assessment.level:
            row.output = list(observation.tail)
        else:
            await self._try_without_tools(assessment)
        return row

    async def _try_without_tools(self, assessment: Assessment) -> None:
        row = self.row
        observation = await self._run("resource-only", None)
        known = {finding.rule for finding in row.findings}
        for finding in findings(observation.records):
            if finding.rule not in known:
                detail = f"{finding.detail} (in the resource-only run)"
                row.findings.append(replace(finding, detail=detail))
        # This run says something only about a client that read the resource in the first one.
        if assessment.reached(3):
            has_finished = self._scripts["resource-only"].finished.is_set()
            if observation.reads or has_finished or not self._profile.model:
                row.resource_only = bool(observation.reads)
            else:
                row.notes.append(f"with a resource-only server, {observation.ending()}")

    async def _trial(self, wait: float, extra: float) -> Observation:
        return await self._run("second-trial" if self.row.runs else "probe", wait, extra)

    async def _run(self, purpose: str, wait: float | None, extra: float = 0) -> Observation:
        """With no `wait`, the server has no tools and the review stays as it is."""
        runner, has_tool = self._runner, wait is not None
        async with observe(runner, tool=has_tool, send_list_changed=True) as observation:
            script = ProbeScript(observation, wait)
            self.row.runs[purpose], self._scripts[purpose] = observation, script
            steps: ServerSteps | None = None
            if not self._profile.model:
                steps = partial(_first_read, observation)
                steps = partial(update_when_quiet, observation, wait) if wait else steps
            agent = AgentDriver(self._profile.id, self._profile)
            await run_client(runner, observation, agent, self._timeout + extra, steps, script)
        return observation

    async def _ask_version(self) -> str | None:
        """Run the CLI for its version, if its profile says how. For one that sent none over MCP."""
        if not self._profile.version_arguments:
            return None
        lines: deque[process.Line] = deque(maxlen=TAIL_LINES)
        with scratch_folder() as folder, suppress(process.StartError):
            launch = self._profile.prepare(folder, _NOWHERE, _NOWHERE)
            launch = replace(launch, command=[launch.command[0], *self._profile.version_arguments])
            ending = await supervise(launch, lines.append, lambda _: asyncio.sleep(self._timeout))
            found = re.search(rb"\d+(\.\d+)+", b"\n".join(line.data for line in lines))
            return found[0].decode() if found and ending == process.Exit(0) else None
        return None


async def _first_read(observation: Observation) -> None:
    await observation.until(lambda: observation.reads)


def _on_list_changed(records: Sequence[Record]) -> str | None:
    sent = (record for record in records if record.kind == "out")
    method = ResourcesListChanged.method
    told = next((record for record in sent if record.fields.get("method") == method), None)
    if told is None:
        return "not listening" if events(records, "resource/update") else None
    # Later listings may be the script's.
    released = events(records, "model/release")
    end = released[0].time if released else told.time + HOLD_SECONDS
    if any(asked.n > told.n and asked.time <= end for asked in events(records, "resources/list")):
        return "lists again"
    left_early = any(record.kind == "exit" and record.time < end for record in records)
    return None if left_early else "no request"


def _notes(
    assessment: Assessment, script: ProbeScript | None, records: Sequence[Record]
) -> list[str]:
    if not assessment.level:
        return [assessment.steps[0].evidence]
    notes = []
    if script and "read" not in script.used:
        notes.append("offers its model no tool to read a resource")
        if script.tool_saw_update:
            notes.append("the server's own tool brings the new text")
    elif script and "subscribe" not in script.used and not assessment.reached(4):
        notes.append("offers its model no tool to subscribe")
    if not assessment.reached(4) and events(records, "subscriptions/listen"):
        notes.append(assessment.steps[3].evidence.removeprefix("it "))
    if assessment.reached(4) and assessment.level < 7:
        notes.append(assessment.steps[assessment.level].evidence)
    if cancels_too_late(records):
        notes.append("cancels a request that was already answered")
    return notes
