"""A whole fuzz run. For each client and era: a control run, the cases, a rerun of each problem."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mcp_sub_server import workloads
from mcp_sub_server.drivers.adapter_pool import Isolation
from mcp_sub_server.drivers.process import Line
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.conduct import broken_musts
from mcp_sub_server.grading.evidence import Evidence, Habits
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME, LEGACY, MODERN
from mcp_sub_server.protocol.transports import HTTP_SSE
from mcp_sub_server.runner.bridges import BridgeComparison
from mcp_sub_server.runner.reports.commands import own_command
from mcp_sub_server.runner.reports.difference import difference
from mcp_sub_server.runner.reports.results import Report, Result, Suite
from mcp_sub_server.runner.reports.wire_log import wire_log
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Runner, Subject
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.trace import records as trace
from mcp_sub_server.trace.files import Outputs
from mcp_sub_server.trace.log import printable
from mcp_sub_server.workloads.common.review import json_object

T = TypeVar("T")

# A busy machine can make these look broken, so they have to be broken twice.
_TIMED_RULES = ("c.retry", "c.reinit-404")


class Attempt(NamedTuple):
    """One run of one case. A case may have several, of which one is reported."""

    result: Result
    records: Sequence[trace.Record]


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
    _comparison: BridgeComparison = field(init=False)

    def __post_init__(self) -> None:
        self._comparison = BridgeComparison(self.runner)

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
            note = f"{printable(subject.name)} does not speak {where}"
            if note not in self.report.notes:  # an adapter is tried in each workload
                self.report.notes.append(note)
            return None
        spoken = subject.habits.revision
        return replace(
            subject, revision=spoken if spoken in subject.offered else other_era[-1].name
        )

    @property
    def suite(self) -> Suite:
        """The suite that `run` is filling, or filled last. Subjects take turns."""
        return self.report.suites[-1]

    def begin(self, subject: Subject, planned: int, cases: Iterable[Case]) -> bool:
        """Opens the subject's suite. False if it cannot be tested: each case is inconclusive."""
        self.report.suites.append(_new_suite(subject))
        self.suite.planned = planned
        self._save_trace(self.suite, subject.workload.control.id, subject.control_trace)
        if not (reason := subject.habits.problem):
            return True
        if not subject.habits.unsupported:
            self.suite.control_failure = reason
            self.suite.control_log = wire_log(subject.control_trace, ())
            reason = f"the control run failed: {reason}"
        verdict = Verdict("inconclusive", reason)
        self.suite.results = [self._result(subject, case, verdict) for case in cases]
        return False

    async def run(self, subject: Subject, cases: Sequence[Case]) -> list[Result]:
        """Runs the cases, then reruns each fail or fragile. An interruption keeps what is done."""
        if not self.begin(subject, len(cases), cases):
            return self.suite.results
        results: dict[str, Result] = {}
        to_rerun: list[tuple[Case, Result]] = []

        async def run_once(case: Case) -> None:
            result = results[case.id] = self.keep(await self.attempt(subject, case))
            if result.is_problem and not result.needs_no_rerun:
                results[case.id] = unconfirmed(result, "the run stopped before its rerun")
                to_rerun.append((case, result))

        async def rerun(case: Case, first: Result) -> None:
            second = await self.attempt(subject, case, "fresh")
            if not second.result.is_problem:
                grade = second.result.verdict.grade
                results[case.id] = unconfirmed(first, f"not on a rerun, which gave {grade}")
            elif second.result.verdict.grade == "fragile":
                # If the first was a fail, only the milder verdict has been earned twice.
                results[case.id] = self.keep(second)
            else:
                results[case.id] = first

        try:
            await self.stage("cases", [run_once(case) for case in cases])
            await self.stage("reruns", [rerun(*pair) for pair in to_rerun])
        finally:
            self.suite.results = [results[case.id] for case in cases if case.id in results]
        if cases:
            self.add_rules_broken_in_control(subject, "--cases", cases[0].id)
        return self.suite.results

    def add_rules_broken_in_control(self, subject: Subject, *selection: str) -> None:
        """Each is one result. Were it a fail in every case, it would hide what the cases found."""
        records = subject.control_trace
        judge = subject.workload.judge.of(records)
        for broken in broken_musts(judge):
            result = self._result(subject, subject.workload.control, broken)
            result.findings, result.needs_no_fault = judge.findings, True
            result.command = self.command(subject, *selection)
            self.suite.results.append(self.keep(Attempt(result, records)))

    async def stage(self, name: str, steps: Sequence[Coroutine[Any, Any, None]]) -> None:
        """Runs the steps together, and reports the progress."""
        done = 0

        async def counted(step: Coroutine[Any, Any, None]) -> None:
            nonlocal done
            await step
            done += 1
            self.on_progress(name, done, len(steps))

        self.on_progress(name, 0, len(steps))
        try:
            await together(map(counted, steps))
        finally:
            for step in steps:
                step.close()  # or Python warns of each that an interruption left unstarted

    async def attempt(
        self, subject: Subject, case: Case, isolation: Isolation = "shared"
    ) -> Attempt:
        records = await self.runner.run(subject, case, isolation=isolation)
        judge = subject.workload.judge.of(records)
        result = self._result(subject, case, judge.verdict())
        if result.is_problem and subject.driver.name == "bridge":
            result.verdict = await self._comparison.review(subject, case, result.verdict)
        # The class and the rule may depend on the revision, and a mutation's on what it sent.
        if judge.trial:
            result.kind, result.rule = judge.case.kind, judge.case.rule
        if "flaw" in judge.trial:
            result.extra["flaw"] = judge.trial["flaw"]
        if result.verdict.outcome == "garbled":
            result.difference = difference(records, result.verdict.records)
        result.findings = judge.findings
        if result.is_problem:
            certain = (found for found in broken_musts(judge) if found.rule not in _TIMED_RULES)
            result.broken_must = next(certain, None)
        result.needs_no_fault = result.broken_rule in subject.habits.broken_rules
        result.seconds = records[-1].time - records[0].time
        result.bytes_sent = sum(len(record.data) for record in records if record.kind == "out")
        return Attempt(result, records)

    def keep(self, attempt: Attempt) -> Result:
        """Makes this the attempt whose wire log is in the report and whose trace is on disk."""
        result, records = attempt
        if self.keep_logs:
            result.log = wire_log(records, result.verdict.records)
        if path := self._save_trace(self.suite, result.case, records):
            result.extra["trace"] = str(path)
        return result

    def command(self, subject: Subject, *selection: str) -> str:
        """The command line that does to this subject just what `selection` names."""
        words = ["fuzz", *selection]
        workload = subject.workload.task.name
        is_implied = workload == workloads.DEFAULT and subject.driver.name != "adapter"
        words += [] if is_implied else ["--workload", workload]
        words += ["--tool-name", subject.tool_name] if subject.tool_name != TOOL.name else []
        words += ["--revision", subject.revision] if subject.revision else []
        words += ["--transport", subject.transport]
        if self.runner.deadline != DEFAULT_DEADLINE:
            words += ["--deadline", f"{self.runner.deadline:g}"]
        return own_command(*words, *subject.driver.words)

    def _result(self, subject: Subject, case: Case, verdict: Verdict) -> Result:
        command = self.command(subject, "--cases", case.id)
        revision = subject.spoken_revision
        return Result(case.id, case.kind, case.description, case.rule, verdict, command, revision)

    def _save_trace(
        self, suite: Suite, case_id: str, records: Sequence[trace.Record]
    ) -> Path | None:
        if not self.traces:
            return None
        path = self.traces / f"{file_stem(suite, case_id)}.jsonl"
        saved = self.outputs.write("--traces", path, trace.dump(case_id, records), private=True)
        return path if saved else None


def file_stem(suite: Suite, case_id: str) -> str:
    name = f"{suite.name} {case_id}"
    return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in name)[-200:]


def _new_suite(subject: Subject) -> Suite:
    name = printable(subject.name)
    suite = Suite(name, subject.spoken_revision, subject.transport, subject.workload.task.name)
    suite.revision_was_given = bool(subject.revision and not subject.other_era)
    if subject.driver.name != "bridge":  # behind which our own client does the talking
        for client in Evidence(subject.control_trace).events("client"):
            given = [member for member in ("name", "version") if client.fields.get(member)]
            suite.client_info = {member: str(client.fields[member]) for member in given}
        suite.library = _library_named_in(subject.control_trace)
    return suite


def _library_named_in(records: Sequence[trace.Record]) -> Json:
    for record in records:
        if record.kind == "output" and record.fields["stream"] == "stdout":
            line = json_object(Line("stdout", record.data))
            if isinstance(line.get("library"), str):
                given = [name for name in ("library", "version", "runtime") if line.get(name)]
                return {name: printable(shorten(str(line[name]), 100)) for name in given}
    return {}


def unconfirmed(result: Result, why: str) -> Result:
    """A problem that was seen only once does not count, but a MUST that was broken once does."""
    seen = result.verdict
    if result.broken_must:
        return replace(result, verdict=result.broken_must._replace(point=seen.point))
    reason = f"{seen.grade} once ({seen.reason}), but {why}"
    return replace(
        result, verdict=seen._replace(grade="inconclusive", reason=reason, outcome="unknown")
    )


async def together(work: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Like `gather`, but the first failure cancels the rest, which ends their clients."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(each) for each in work]
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    return [task.result() for task in tasks]
