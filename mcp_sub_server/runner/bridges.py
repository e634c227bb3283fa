"""A bridge is not blamed for what our own client does without it."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from mcp_sub_server.drivers.bridge import WithoutBridge
from mcp_sub_server.grading.case import ILLEGAL, Case
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.runner.runner import Runner, Subject
from mcp_sub_server.trace.records import Record


class BridgeComparison:
    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self._after_control_run: dict[Subject, Subject] = {}
        self._one_control_run = asyncio.Lock()

    async def review(self, bridge: Subject, case: Case, verdict: Verdict) -> Verdict:
        """The verdict on a bridge that failed `case` or was fragile, given our client alone."""
        # Over stdio, our client gets just what a bridge that changes nothing would give it.
        transport = STDIO if STDIO in case.transports else bridge.transport
        alone = await self._our_client(bridge, transport)
        records = [] if alone.habits.problem else await self._runner.run(alone, case)
        ours = alone.workload.judge.of(records).verdict()
        is_valid_json = transport == STDIO and case.kind != ILLEGAL
        if alone.habits.problem:
            reason = f"our client cannot be compared: {alone.habits.problem}"
        elif verdict.outcome == "hung" and is_valid_json and not _can_be_parsed(records):
            reason = "the bridge may have passed on the frame, which our client cannot parse"
        elif (verdict.grade, verdict.outcome) == (ours.grade, ours.outcome):
            reason = f"our client does the same over {transport} with no bridge"
        else:
            return verdict
        reason = f"{verdict.reason}, but {reason}"
        return verdict._replace(grade="inconclusive", reason=reason, outcome="unknown")

    async def _our_client(self, bridge: Subject, transport: str) -> Subject:
        subject = replace(bridge, driver=WithoutBridge(), transport=transport)
        async with self._one_control_run:
            if subject not in self._after_control_run:
                self._after_control_run[subject] = await self._runner.control(subject)
        return self._after_control_run[subject]


def _can_be_parsed(records: Sequence[Record]) -> bool:
    """Whether each line that the server wrote on stdio is within the limits of our JSON parser."""
    try:
        for record in records:
            if record.kind == "out" and record.fields["step"] == "raw":
                jsonrpc.parse(record.data.partition(b"\n")[0])
    except ProtocolError:
        return False
    return True
