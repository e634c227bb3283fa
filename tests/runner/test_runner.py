"""What the runner does about a server that gets no CPU."""

import time
from dataclasses import replace

from mcp_sub_server.app import open_runner
from mcp_sub_server.grading.evidence import HARMLESS_DELAY_SECONDS
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE
from mcp_sub_server.workloads.catalogue import find
from tests.grading.trials import Trial, after_control_run, judge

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
