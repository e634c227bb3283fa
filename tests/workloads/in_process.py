"""Our own follower and caller as tasks, in place of processes. The runner and the judge are real.

Starting an interpreter is most of what a case costs.
"""

import asyncio
import json
import traceback

from mcp_sub_server.app import open_runner
from mcp_sub_server.client import Client, ClientError
from mcp_sub_server.drivers.process import Exit, Line
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.workloads.base import Setup
from mcp_sub_server.workloads.catalogue import WORKLOADS
from mcp_sub_server.workloads.common.program import SECONDS
from tests.grading.trials import after_control_run


class _Task:
    """As much of a process as the runner uses, and its stdout."""

    running = True
    exit = Exit(-15, "stopped")

    def __init__(self, on_line):
        self._on_line = on_line

    def seconds_busy(self):
        return 0

    async def run(self, target):
        workload = WORKLOADS[target.task.name]
        server = target.address if "://" in target.address else [target.address]
        try:
            async with Client(server, timeout=SECONDS, **workload.client_options) as client:
                code = await workload(workload.control, Setup()).play(client, self._show)
            self.exit = Exit(code)
        except Exception as error:
            self._on_line(Line("stderr", traceback.format_exception(error)[-1].encode()))
            self.exit = Exit(3 if isinstance(error, ClientError) else 1)

    def _show(self, **line):
        self._on_line(Line("stdout", json.dumps(line).encode()))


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
            subject = Subject("reference", _Driver(), transport, WORKLOADS[workload], revision)
            return await after_control_run(runner, subject)

        async def trial(case, *place):
            return (case.id, *place), await runner.run(await subjects[place], case)

        places = {tuple(place) for _, *place in trials}
        subjects = {place: asyncio.create_task(controlled(*place)) for place in places}
        return dict(await asyncio.gather(*(trial(*it) for it in trials)))
