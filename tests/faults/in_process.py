"""The reference follower as a task, in place of a process: the fuzzer's runner and judge are real.

Starting an interpreter is most of what a case costs.
"""

import asyncio
import traceback
from contextlib import asynccontextmanager
from dataclasses import replace
from unittest.mock import patch

from mcp_sub_server.analysis.verdicts.control import judge_control
from mcp_sub_server.client import ClientError
from mcp_sub_server.drivers import process
from mcp_sub_server.drivers.driver import CommandDriver
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.followers import reference
from mcp_sub_server.fuzz.campaign import DEFAULT_DEADLINE
from mcp_sub_server.fuzz.case_runner import Subject, open_runner


class _Follower:
    """As much of `process.Process` as the runner uses."""

    pid = None

    def __init__(self, target, on_line):
        self._on_line = on_line
        self._task = asyncio.create_task(self._follow(target))

    async def _follow(self, target):
        try:
            await reference.main(target, self)
        except Exception as error:
            self._on_line(process.Line("stderr", traceback.format_exception(error)[-1].encode()))
            return process.Exit(3 if isinstance(error, ClientError) else 1)
        return process.Exit(0)

    def write(self, text):
        if text.strip():
            self._on_line(process.Line("stdout", text.encode()))

    def flush(self):
        pass

    @property
    def running(self):
        return not self._task.done()

    async def wait(self):
        await asyncio.wait([self._task])
        return process.Exit(-15, "stopped") if self._task.cancelled() else self._task.result()

    async def stop(self):
        self._task.cancel()
        return await self.wait()


@asynccontextmanager
async def _start(command, on_line, **_):
    follower = _Follower(command[-1], on_line)
    try:
        yield follower
    finally:
        await follower.stop()


async def traces(trials, jobs):
    """The records of each (case, revision name, transport), by (case id, revision, transport)."""
    with patch.object(process, "start", _start):
        async with open_runner(DEFAULT_DEADLINE, jobs) as runner:

            async def controlled(revision, transport):
                subject = Subject("reference", CommandDriver(["reference"]), transport, revision)
                habits = judge_control(await runner.run(subject, CONTROL))
                assert not habits.problem, (revision, transport, habits.problem)
                return replace(subject, habits=habits)

            async def trial(case, revision, transport):
                subject = await subjects[revision, transport]
                return (case.id, revision, transport), await runner.run(subject, case)

            places = {tuple(place) for _, *place in trials}
            subjects = {place: asyncio.create_task(controlled(*place)) for place in places}
            return dict(await asyncio.gather(*(trial(*it) for it in trials)))
