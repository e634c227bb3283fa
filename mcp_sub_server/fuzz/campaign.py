"""A whole fuzz run: the control for each subject, then its cases or mutations."""

import asyncio
import shlex
import subprocess
import sys
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from mcp_sub_server.analysis.findings import findings
from mcp_sub_server.analysis.verdicts.control import judge_control
from mcp_sub_server.analysis.verdicts.evidence import Evidence
from mcp_sub_server.analysis.verdicts.judge import Verdict, judge
from mcp_sub_server.faults.case import Case
from mcp_sub_server.faults.catalogue import CONTROL
from mcp_sub_server.fuzz.case_runner import CaseRunner, Subject
from mcp_sub_server.fuzz.reports.page import wire_log
from mcp_sub_server.fuzz.reports.results import Result
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.trace import records as trace

T = TypeVar("T")

DEFAULT_DEADLINE = 5.0

quoted = subprocess.list2cmdline if sys.platform == "win32" else shlex.join


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """As `gather`, but the first failure ends the rest, and so their clients."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]


def column_of(subject: Subject) -> str:
    return " ".join(filter(None, (subject.name, subject.revision, subject.transport)))


@dataclass(slots=True)
class Campaign:
    runner: CaseRunner
    keep_logs: bool = False
    # A folder for each case's trace.
    traces: Path | None = None
    on_result: Callable[[Result], None] = lambda _: None
    _control_logs: dict[str, Sequence[tuple[int, str, str]]] = field(default_factory=dict)

    async def control(self, subject: Subject) -> Subject:
        """The subject with what the control shows of it: its revision, its name and its habits."""
        records = await self.runner.run(subject, CONTROL)
        habits = judge_control(records)
        name = subject.name or habits.name or "client"
        subject = replace(
            subject, name=name, revision=subject.revision or habits.revision, habits=habits
        )
        self._save(subject, CONTROL, records)
        if self.keep_logs and habits.problem:
            self._control_logs[column_of(subject)] = wire_log(records, ())
        return subject

    async def run(self, subject: Subject, cases: Sequence[Case]) -> list[Result]:
        async def one(case: Case) -> Result:
            result = await self.trial(subject, case)
            self.on_result(result)
            return result

        return await together(map(one, cases))

    async def trial(self, subject: Subject, case: Case) -> Result:
        result = Result(
            case.id,
            case.kind,
            case.description,
            case.rule,
            subject.name,
            subject.revision,
            subject.transport,
            Verdict("inconclusive", f"the control failed: {subject.habits.problem}"),
            self.command(subject, "--cases", case.id),
        )
        if subject.habits.problem:
            result.log = self._control_logs.pop(column_of(subject), ())
            return result
        records = await self.runner.run(subject, case)
        self._save(subject, case, records)
        terms = Evidence(records).terms
        result.verdict = judge(records)
        result.kind = terms.get("class", case.kind)
        result.findings = findings(records)
        result.seconds = records[-1].time - records[0].time
        if "flaw" in terms:
            result.more["flaw"] = terms["flaw"]
        if self.keep_logs:
            result.log = wire_log(records, result.verdict.records)
        return result

    def command(self, subject: Subject, *choice: str) -> str:
        words = ["mcp-sub-server", "fuzz", *choice]
        if "--replay" not in choice:
            words += ["--revision", subject.revision] if subject.revision else []
            words += ["--transport", subject.transport]
        if self.runner.deadline != DEFAULT_DEADLINE:
            words += ["--deadline", f"{self.runner.deadline:g}"]
        return quoted([*words, *subject.driver.words])

    def _save(self, subject: Subject, case: Case, records: list[trace.Record]) -> None:
        if self.traces:
            path = self.traces / f"{file_name(f'{column_of(subject)} {case.id}')}.jsonl"
            path.write_bytes(trace.dump(case.id, records))


def file_name(text: str) -> str:
    return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in text)[-200:]


def applicable(subject: Subject, cases: Iterable[Case]) -> list[Case]:
    if subject.revision is None:
        return [case for case in cases if subject.transport in case.transports]
    return [case for case in cases if case.applies(BY_NAME[subject.revision], subject.transport)]
