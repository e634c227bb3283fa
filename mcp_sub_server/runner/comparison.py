"""A bridge is not blamed for what our own client does without it."""

import asyncio
from dataclasses import replace

from mcp_sub_server.drivers.bridge import WithoutBridge
from mcp_sub_server.faults.case import STDIO, Case
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.grading.control import judge_control
from mcp_sub_server.grading.judge import judge
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.runner.case_runner import CaseRunner, Subject

# Our client's parser refuses these frames, so it waits on if a bridge passes one on as the answer.
_BEYOND_OUR_PARSER = ("jsonrpc/huge-numbers", "jsonrpc/deep-nesting", "jsonrpc/lone-surrogate")


class BridgeComparison:
    def __init__(self, runner: CaseRunner) -> None:
        self._runner = runner
        self._after_control_run: dict[Subject, Subject] = {}
        self._one_control_run = asyncio.Lock()

    async def review(self, bridge: Subject, case: Case, verdict: Verdict) -> Verdict:
        """The verdict on a bridge that failed `case` or was fragile, given our client alone."""
        # Over stdio, our client gets just what a bridge that changes nothing would give it.
        transport = STDIO if STDIO in case.transports else bridge.transport
        alone = await self._our_client(bridge, transport)
        if case.id in _BEYOND_OUR_PARSER and verdict.outcome == "hung":
            reason = "the bridge may have passed on the frame, which our client cannot parse"
        elif alone.habits.problem:
            reason = f"our client cannot be compared: {alone.habits.problem}"
        elif _alike(verdict, judge(await self._runner.run(alone, case))):
            reason = f"our client does the same over {transport} with no bridge"
        else:
            return verdict
        reason = f"{verdict.reason}, but {reason}"
        return verdict._replace(grade="inconclusive", reason=reason, outcome="unknown")

    async def _our_client(self, bridge: Subject, transport: str) -> Subject:
        subject = replace(bridge, driver=WithoutBridge(), transport=transport)
        async with self._one_control_run:
            if subject not in self._after_control_run:
                habits = judge_control(await self._runner.run(subject, CONTROL))
                self._after_control_run[subject] = replace(subject, habits=habits)
        return self._after_control_run[subject]


def _alike(one: Verdict, other: Verdict) -> bool:
    return (one.grade, one.outcome) == (other.grade, other.outcome)
