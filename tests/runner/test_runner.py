"""Runs that are repeated, since a stall or a race may have decided their verdicts."""

import shlex
import time
from dataclasses import replace
from itertools import count

from mcp_sub_server.adapters.reference import Connected
from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.grading.evidence import HARMLESS_DELAY_SECONDS
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE
from mcp_sub_server.workloads.catalogue import find
from tests.grading.trials import LEGACY, PLAIN, Trial, after_control_run, judge
from tests.support.adapters import InProcess, fuzz

TRIAL = Trial("", "sse/crlf", workload="tools")


async def stall_at_the_fault(run):
    seen = 0
    while records := await run.recorder.next_records(seen):
        if any(record.kind == "fault" for record in records):
            time.sleep(HARMLESS_DELAY_SECONDS + 0.5)
            return
        seen = records[-1].n


async def test_a_case_is_run_again_if_a_stall_made_the_client_time_out():
    runs = set()

    class StallsOnce(TRIAL.subject.workload):
        async def begin(self, run):
            await super().begin(run)
            if not runs:
                run.tasks.spawn(stall_at_the_fault(run))
            runs.add(run.id)

    async with open_runner(DEFAULT_DEADLINE, 1) as runner:
        subject = await after_control_run(runner, TRIAL.subject)
        records = await runner.run(replace(subject, workload=StallsOnce), find(TRIAL.case))

    assert (len(runs), judge(records).grade) == (2, "pass")


async def test_a_must_that_the_first_control_run_did_not_show_is_reported_once(tmp_path):
    # The first run makes the file, and has no defect.
    choose = '[ -e "$0" ] && defect="--defect no-version-header"; touch "$0"'
    script = f'{choose}; exec {shlex.join(PLAIN)} $defect "$@"'
    command = ("sh", "-c", script, str(tmp_path / "has-run"), "--workload", "tools")

    suite = await fuzz(["sse/crlf", "sse/comments"], "tools", CommandDriver(command), LEGACY[0])

    assert [(each.case, each.verdict.grade, each.broken_rule) for each in suite.results] == [
        ("sse/crlf", "pass", ""),
        ("sse/comments", "pass", ""),
        ("control", "fail", "c.version-header"),
    ]


async def test_such_a_must_is_reported_once_in_a_session_too():
    clients = count()

    class Library(Connected):
        async def connect(self):
            await super().connect()
            if next(clients):
                stray = {"jsonrpc": "2.0", "id": "never asked", "result": {}}
                self.client._connection.outbox.put(stray)

    cases = ["concurrent/reverse-order", "concurrent/one-fails"]
    suite = await fuzz(cases, "session", InProcess(connected=Library), LEGACY[0])

    assert [(each.case, each.verdict.grade) for each in suite.results] == [
        *((case, "pass") for case in cases),
        ("control", "fail"),
    ]
