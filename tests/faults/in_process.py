"""Our own follower and caller as tasks, in place of processes. The runner and the judge are real.

Starting an interpreter is most of what a case costs.
"""

import asyncio
import traceback
from dataclasses import replace

from mcp_sub_server.client import ClientError
from mcp_sub_server.drivers.process import Exit, Line
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.followers import reference, reference_caller
from mcp_sub_server.grading.control import judge_control
from mcp_sub_server.runner.campaign import DEFAULT_DEADLINE
from mcp_sub_server.runner.case_runner import Subject, open_runner


class _Task:
    """As much of a process as the runner uses, and its stdout."""

    pid = None
    running = True
    exit = Exit(-15, "stopped")

    def __init__(self, on_line):
        self._on_line = on_line

    async def run(self, target):
        program = reference if target.workload == "subscribe" else reference_caller
        try:
            self.exit = Exit(await program.main(target.address, self) or 0)
        except Exception as error:
            self._on_line(Line("stderr", traceback.format_exception(error)[-1].encode()))
            self.exit = Exit(3 if isinstance(error, ClientError) else 1)

    def write(self, text):
        if text.strip():
            self._on_line(Line("stdout", text.encode()))

    def flush(self):
        pass


class _Driver:
    name = "command"
    extra_start_seconds = 0

    async def run(self, target, on_line, watch):
        task = _Task(on_line)
        await first_of(task.run(target), watch(task))
        return task.exit


async def traces(trials, jobs):
    """The records of each (case, revision name, transport, workload), with the case by its id."""
    async with open_runner(DEFAULT_DEADLINE, jobs) as runner:

        async def controlled(revision, transport, workload="subscribe"):
            subject = Subject("reference", _Driver(), transport, revision, workload=workload)
            habits = judge_control(await runner.run(subject, CONTROL))
            assert not habits.problem, (revision, transport, habits.problem)
            return replace(subject, habits=habits)

        async def trial(case, *place):
            return (case.id, *place), await runner.run(await subjects[place], case)

        places = {tuple(place) for _, *place in trials}
        subjects = {place: asyncio.create_task(controlled(*place)) for place in places}
        return dict(await asyncio.gather(*(trial(*it) for it in trials)))
