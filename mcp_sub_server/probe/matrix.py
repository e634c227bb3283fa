"""Measures one agent CLI, for one row of the matrix."""

import asyncio
import re
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.agent import AgentDriver
from mcp_sub_server.drivers.profiles import Profile, scratch_folder
from mcp_sub_server.drivers.supervisor import supervise
from mcp_sub_server.probe.levels import Assessment, assess
from mcp_sub_server.probe.observation import TAIL_LINES, Observation, observe
from mcp_sub_server.probe.script import HOLD_SECONDS, Script
from mcp_sub_server.probe.trials import (
    ServerSteps,
    run_client,
    run_trials,
    until_cancelled,
    update_when_quiet,
)
from mcp_sub_server.protocol.changes import ResourcesListChanged
from mcp_sub_server.rules.clients import events
from mcp_sub_server.rules.engine import Finding, cancels_too_late, findings
from mcp_sub_server.runner.runner import Runner
from mcp_sub_server.trace.records import Record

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
        self._scripts: dict[str, Script] = {}

    async def measure(self) -> Row:
        row, model = self.row, self._profile.model
        observation = await run_trials(self._trial)
        script, assessment = self._scripts["probe"], assess(observation.records)
        row.version = (assessment.client or {}).get("version") or await self._ask_version()
        # One that offers its model no tools leaves the script nothing to do.
        toolless = script.reached and not script.begun and observation.exit == process.Exit(0)
        if model and not (script.finished or toolless):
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
        # Only a client that reads at all can show that it still does.
        if assessment.reached(3):
            if (
                observation.reads
                or not self._profile.model
                or self._scripts["resource-only"].finished
            ):
                row.resource_only = bool(observation.reads)
            else:
                row.notes.append(f"with a resource-only server, {observation.ending()}")

    async def _trial(self, wait: float, extra: float) -> Observation:
        return await self._run("second-trial" if self.row.runs else "probe", wait, extra)

    async def _run(self, purpose: str, wait: float | None, extra: float = 0) -> Observation:
        """With no `wait`, the server has no tools and the review stays as it is."""
        runner, has_tool = self._runner, wait is not None
        async with observe(runner, tool=has_tool, send_list_changed=True) as observation:
            script = Script(observation, wait)
            self.row.runs[purpose], self._scripts[purpose] = observation, script
            steps: ServerSteps | None = None
            if not self._profile.model:
                steps = partial(_first_read, observation)
                steps = partial(update_when_quiet, observation, wait) if wait else steps
            agent = AgentDriver(self._profile.id, self._profile)
            await run_client(runner, observation, agent, self._timeout + extra, steps, script)
        return observation

    async def _ask_version(self) -> str | None:
        """For a CLI that told the server none. A user's command may not take the flag."""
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
    told = [it for it in records if it.fields.get("method") == ResourcesListChanged.method]
    if not (told := [it for it in told if it.kind == "out"]):
        return "not listening" if events(records, "resource/update") else None
    # Later listings may be the script's.
    released = events(records, "model/release")
    end = released[0].time if released else told[0].time + HOLD_SECONDS
    listed = any(it.n > told[0].n and it.time <= end for it in events(records, "resources/list"))
    if listed:
        return "lists again"
    left_early = any(it.kind == "exit" and it.time < end for it in records)
    return None if left_early else "no request"


def _notes(assessment: Assessment, script: Script | None, records: Sequence[Record]) -> list[str]:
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
