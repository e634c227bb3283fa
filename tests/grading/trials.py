"""Many trials of the plain client at once, so that their waits overlap."""

import asyncio
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.runner.campaign import together
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.trace import records as trace
from mcp_sub_server.workloads.catalogue import WORKLOADS, find, judge_of
from tests.grading.caught_by import TIMED

PYTHON = (sys.executable, "-I", "-S")
PLAIN = (*PYTHON, str(Path(__file__).parents[1] / "followers" / "plain.py"))

MODERN = "2026-07-28", "streamable-http"
LEGACY = "2025-11-25", "streamable-http"
BATCHES = "2025-03-26", "streamable-http"
OLDEST = "2024-11-05", "http+sse"
MODERN_STDIO = "2026-07-28", "stdio"
LEGACY_STDIO = "2025-11-25", "stdio"


class Trial(NamedTuple):
    # As on the command line: "--defect lf-only".
    switches: str
    case: str
    place: tuple[str, str] = MODERN
    workload: str = "subscribe"

    def __str__(self):
        return "-".join([*self.switches.split()[1::2], self.case, *self.place, self.workload])

    @property
    def subject(self):
        revision, transport = self.place
        command = (*PLAIN, "--workload", self.workload, *self.switches.split())
        return Subject(
            "plain", CommandDriver(command), transport, WORKLOADS[self.workload], revision
        )


def in_control_run(trial):
    is_timed = any(name in trial.switches for name in TIMED)
    return trial._replace(switches="").subject if is_timed else trial.subject


def was_stalled(records):
    """The server stood still for a while, and a client's own timeouts ran on."""
    return any(record.fields.get("event") == "trial/stalled" for record in records)


async def after_control_run(runner, subject):
    """The subject with its habits. A whole sweep rests on it, so a stall earns it another try."""
    for _ in range(3):
        found = await runner.control(subject)
        if not (found.habits.problem and was_stalled(found.control_trace)):
            break
    assert not found.habits.problem, (subject, found.habits.problem)
    return found


async def traces_of(trials, jobs=48):
    """The records of each trial, which follows a control run as it does in the command."""
    trials = list(dict.fromkeys(trials))
    for trial in trials:
        revision, transport = trial.place
        assert WORKLOADS[trial.workload].applies(find(trial.case), BY_NAME[revision], transport), (
            trial
        )
    async with open_runner(DEFAULT_DEADLINE, jobs) as runner, asyncio.TaskGroup() as group:

        async def play(trial):
            case, subject = find(trial.case), trial.subject
            habits = (await controls[in_control_run(trial)]).habits
            return trial, await runner.run(replace(subject, habits=habits), case)

        subjects = dict.fromkeys(map(in_control_run, trials))
        controls = {it: group.create_task(after_control_run(runner, it)) for it in subjects}
        return dict(await together(map(play, trials)))


def judge(records):
    return judge_of(records).verdict()


def saved_and_loaded(records):
    return trace.load(trace.dump("run", records).decode())["run"]


def verdict_of(records):
    """Each verdict that a test looks at is also held to cite records, and to outlast saving."""
    verdict = judge(records)
    assert verdict.records
    assert set(verdict.records) <= {record.n for record in records}
    assert judge(saved_and_loaded(records)) == verdict
    return verdict
