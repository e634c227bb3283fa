"""The reference adapter as a task, in place of a process. All else is real, and a case is cheap.

To seed a defect, subclass `Connected` (what the library does) or `ReferenceAdapter` (the protocol).
"""

import asyncio
import json
from contextlib import suppress
from dataclasses import dataclass

from mcp_sub_server.adapters.reference import Connected, ReferenceAdapter
from mcp_sub_server.app import open_runner
from mcp_sub_server.drivers.adapter import AdapterDriver
from mcp_sub_server.drivers.process import Exit, Line
from mcp_sub_server.drivers.supervisor import first_of
from mcp_sub_server.runner.campaign import Campaign
from mcp_sub_server.runner.runner import Subject
from mcp_sub_server.runner.suite_run import SuiteRun
from mcp_sub_server.workloads.catalogue import CASES, WORKLOADS


class _Program:
    running = True

    def __init__(self):
        self.stdin = asyncio.Queue()

    def write(self, data):
        self.stdin.put_nowait(data)

    def seconds_busy(self):
        return 0

    def renew_limits(self):
        pass


@dataclass(frozen=True)
class InProcess(AdapterDriver):
    command: tuple = ("in-process",)
    connected: type = Connected
    adapter: type = ReferenceAdapter

    async def start(self, on_line, watch):
        def write(**line):
            if program.running:
                on_line(Line("stdout", json.dumps(line).encode()))

        program, adapter = _Program(), self.adapter(write, self.connected)
        try:
            await first_of(adapter.serve(program.stdin.get), watch(program))
        finally:
            program.running = False
            unfinished = list(adapter.running.values())
            for task in unfinished:
                task.cancel()
            await asyncio.gather(*unfinished, return_exceptions=True)
            for connected in adapter.clients.values():
                with suppress(Exception):
                    await connected.stack.aclose()
        return Exit(-15, "stopped")


async def fuzz(
    cases, workload, driver=InProcess(), revision=None, transport="streamable-http", deadline=5
):
    """The suite that `fuzz` would report. Cases and the workload go by name or by value."""
    async with open_runner(deadline, jobs=16) as runner:
        campaign = Campaign(runner)
        subject = Subject("", driver, transport, WORKLOADS.get(workload, workload), revision)
        chosen = [CASES[case] if isinstance(case, str) else case for case in cases]
        return await SuiteRun(campaign, await campaign.control(subject)).run(chosen)


def verdicts(suite):
    return {result.case: result.verdict for result in suite.results}
