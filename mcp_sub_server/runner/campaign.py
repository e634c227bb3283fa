"""A whole fuzz run: the control runs of each client in each era, and what their suites share.

`suite_run.py` runs the cases of one suite.
"""

import asyncio
from bisect import insort
from collections.abc import Callable, Coroutine, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from mcp_sub_server.grading.evidence import Habits
from mcp_sub_server.protocol.revisions import BY_NAME, LEGACY, MODERN
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.runner.bridges import BridgeComparison
from mcp_sub_server.runner.reports.results import Report
from mcp_sub_server.runner.runner import Runner, Subject
from mcp_sub_server.trace.files import Outputs
from mcp_sub_server.trace.log import printable

T = TypeVar("T")


@dataclass(slots=True)
class Campaign:
    runner: Runner
    report: Report = field(default_factory=Report)
    # Only the HTML report needs wire logs.
    keep_logs: bool = False
    # A folder for each case's trace.
    traces: Path | None = None
    # For a progress bar: the name of the stage, how many of its steps are done, and of how many.
    on_progress: Callable[[str, int, int], None] = lambda *_: None
    outputs: Outputs = field(default_factory=Outputs)
    bridges: BridgeComparison = field(init=False)
    # A case keeps its place for its rerun, which would otherwise wait until all others had run.
    cases_at_once: asyncio.Semaphore = field(init=False)
    _done: int = field(init=False, default=0)

    def __post_init__(self) -> None:
        self.bridges = BridgeComparison(self.runner)
        self.cases_at_once = asyncio.Semaphore(self.runner.jobs)

    async def control(self, subject: Subject) -> Subject:
        """Does the control run. Returns the subject with the name and habits that it showed."""
        self.on_progress("control run", 0, 1)
        return await self.runner.control(subject)

    async def in_other_era(self, chosen: Subject) -> Subject | None:
        """The same client after a control run in the era that it did not choose, if it has it."""
        revision = chosen.habits.revision
        if chosen.revision or chosen.habits.problem or not revision or chosen.transport == HTTP_SSE:
            return None
        name, other_era = ("legacy", LEGACY) if BY_NAME[revision].modern else ("modern", MODERN)
        # Among several revisions the client chooses. Our client behind a bridge has to be told.
        only = other_era[0].name if len(other_era) == 1 else None
        subject = replace(chosen, other_era=other_era, revision=only, habits=Habits())
        subject = await self.control(subject)
        # A bridge passes on our client's first request, whether or not it knows the era.
        is_broken_bridge = subject.driver.name == "bridge" and subject.habits.problem
        if is_broken_bridge or not subject.has_tried_other_era(subject.control_trace):
            where = f"the {name} era over {subject.transport}"
            note = f"{printable(subject.name)} does not speak {where} as it is set up"
            if note not in self.report.notes:  # an adapter is tried in each workload
                insort(self.report.notes, note)
            return None
        spoken = subject.habits.revision
        return replace(
            subject, revision=spoken if spoken in subject.offered else other_era[-1].name
        )

    def count_done(self, cases: int) -> None:
        self._done += cases
        self.on_progress("cases", self._done, sum(suite.planned for suite in self.report.suites))


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first failure cancels the rest, which ends their clients."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
