"""Runs one client's cases in one workload and era, and fills its suite with the results.

A fail or a fragile counts once it has been seen twice, the second time in a fresh process.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcp_sub_server import workloads
from mcp_sub_server.drivers.adapter import Disturbed
from mcp_sub_server.drivers.adapter_pool import Isolation
from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.conduct import broken_musts
from mcp_sub_server.grading.evidence import Evidence, Habits, json_object
from mcp_sub_server.grading.verdict import Verdict
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.runner.campaign import Campaign, together
from mcp_sub_server.runner.reports.commands import own_command
from mcp_sub_server.runner.reports.difference import difference
from mcp_sub_server.runner.reports.results import Result, Suite
from mcp_sub_server.runner.reports.wire_log import wire_log
from mcp_sub_server.runner.runner import DEFAULT_DEADLINE, Subject
from mcp_sub_server.server.scenarios.review import TOOL
from mcp_sub_server.trace import records as trace
from mcp_sub_server.trace.log import printable

# A busy machine can make these look broken, so they have to be broken twice.
_TIMED_RULES = ("c.retry", "c.reinit-404")
# To find a MUST that is broken only now and then. If in one run of four, 99% of searches do.
_MORE_CONTROL_RUNS = 16


class Attempt(NamedTuple):
    """One run of one case. A case may have several, of which one is reported."""

    result: Result
    records: Sequence[trace.Record]


class SuiteRun:
    def __init__(self, campaign: Campaign, subject: Subject) -> None:
        """The subject has had its control run."""
        self.campaign = campaign
        self.subject = subject
        self.suite = _new_suite(subject)
        self._results: dict[str, Result] = {}
        # The MUSTs that the control run kept, and that a case shows broken before its fault.
        self._broken_by_chance: set[str] = set()
        campaign.report.suites.append(self.suite)

    def begin(self, planned: int, cases: Iterable[Case]) -> bool:
        """False if the subject cannot be tested. Each case is then inconclusive."""
        subject, suite = self.subject, self.suite
        suite.planned = planned
        self._save_trace(subject.workload.control.id, subject.control_trace)
        if not (reason := subject.habits.problem):
            return True
        if not subject.habits.unsupported:
            suite.control_failure = reason
            suite.control_log = wire_log(subject.control_trace, ())
            reason = f"the control run failed: {reason}"
        suite.results = [self._result(case, Verdict("inconclusive", reason)) for case in cases]
        self.campaign.count_done(planned)
        return False

    async def run(self, cases: Sequence[Case]) -> Suite:
        """An interruption keeps what is done."""
        if not self.begin(len(cases), cases):
            return self.suite
        try:
            await together(map(self._run_case, cases))
            await self._allow_for_races(cases)
        finally:
            self.suite.results = [self._results[c.id] for c in cases if c.id in self._results]
        if cases:
            self.add_rules_broken_in_control("--cases", cases[0].id)
        return self.suite

    async def _run_case(self, case: Case) -> None:
        async with self.campaign.cases_at_once:
            self._results[case.id] = await self._confirmed(case)
        self.campaign.count_done(1)

    async def _allow_for_races(self, cases: Sequence[Case]) -> None:
        """A MUST that a race breaks may be missing from the control run, and fail cases by chance.

        If another control run shows it, that one stands, and those cases are run again.
        """
        if not self._broken_by_chance:
            return
        known = set(self.subject.habits.broken_rules)
        unseen = replace(self.subject, habits=Habits())
        more = await together(
            self.campaign.runner.control(unseen) for _ in range(_MORE_CONTROL_RUNS)
        )
        usable = (s for s in more if not s.habits.problem and known < set(s.habits.broken_rules))
        self.subject = max(
            (self.subject, *usable),
            key=lambda subject: len(self._broken_by_chance & set(subject.habits.broken_rules)),
        )
        found = set(self.subject.habits.broken_rules) - known
        affected = [case for case in cases if self._results[case.id].broken_rule in found]
        self.campaign.count_done(-len(affected))
        await together(map(self._run_case, affected))

    async def _confirmed(self, case: Case) -> Result:
        try:
            records = await self.campaign.runner.try_run(self.subject, case)
            first = await self._judged(case, records)
        except Disturbed as disturbed:
            # Other cases may have been the cause. If the same happens alone, they were not.
            shared = await self._judged(case, disturbed.records)
            first = await self.attempt(case, "fresh" if shared.result.is_problem else "alone")
            if shared.result.is_problem and _symptom(shared) == _symptom(first):
                return self.keep(first)
        result = self.keep(first)
        if not result.is_problem or result.needs_no_rerun:
            return result
        self._results[case.id] = unconfirmed(result, "the run stopped before its rerun")
        second = await self.attempt(case, "fresh")
        if not second.result.is_problem:
            return unconfirmed(result, f"not on a rerun, which gave {second.result.verdict.grade}")
        # Of a fail and a fragile, only the milder verdict has been earned twice.
        return self.keep(second) if second.result.verdict.grade == "fragile" else result

    def add_rules_broken_in_control(self, *selection: str) -> None:
        """Each is one result. Were it a fail in every case, it would hide what the cases found."""
        workload, records = self.subject.workload, self.subject.control_trace
        judge = workload.judge.of(records)
        for broken in broken_musts(judge):
            result = self._result(workload.control, broken)
            result.findings, result.needs_no_fault = judge.findings, True
            result.command = self.command(*selection)
            self.suite.results.append(self.keep(Attempt(result, records)))

    async def attempt(self, case: Case, isolation: Isolation = "shared") -> Attempt:
        records = await self.campaign.runner.run(self.subject, case, isolation=isolation)
        return await self._judged(case, records)

    async def _judged(self, case: Case, records: Sequence[trace.Record]) -> Attempt:
        subject = self.subject
        judge = subject.workload.judge.of(records)
        result = self._result(case, judge.verdict())
        if result.is_problem and subject.driver.name == "bridge":
            result.verdict = await self.campaign.bridges.review(subject, case, result.verdict)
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
            # A fault on no wire only marks the start of a case's steps.
            broken, faults = result.broken_must, [fault for fault in judge.faults if fault.wire]
            if broken and not any(fault.n <= broken.records[0] for fault in faults):
                self._broken_by_chance |= {broken.rule} - set(subject.habits.broken_rules)
        result.needs_no_fault = result.broken_rule in subject.habits.broken_rules
        result.seconds = records[-1].time - records[0].time
        result.bytes_sent = sum(len(record.data) for record in records if record.kind == "out")
        return Attempt(result, records)

    def keep(self, attempt: Attempt) -> Result:
        """Makes this the attempt whose wire log is in the report and whose trace is on disk."""
        result, records = attempt
        if self.campaign.keep_logs:
            result.log = wire_log(records, result.verdict.records)
        if path := self._save_trace(result.case, records):
            result.extra["trace"] = str(path)
        return result

    def command(self, *selection: str) -> str:
        """The command line that does to the subject just what `selection` names."""
        subject, deadline = self.subject, self.campaign.runner.deadline
        words = ["fuzz", *selection]
        workload = subject.workload.task.name
        is_implied = workload == workloads.DEFAULT and subject.driver.name != "adapter"
        words += [] if is_implied else ["--workload", workload]
        words += ["--tool-name", subject.tool_name] if subject.tool_name != TOOL.name else []
        words += ["--revision", subject.revision] if subject.revision else []
        words += ["--transport", subject.transport]
        words += ["--deadline", f"{deadline:g}"] if deadline != DEFAULT_DEADLINE else []
        return own_command(*words, *subject.driver.words)

    def file_stem(self, case_id: str) -> str:
        name = f"{self.suite.name} {case_id}"
        return "".join(c if c.isascii() and (c.isalnum() or c == "-") else "_" for c in name)[-200:]

    def _result(self, case: Case, verdict: Verdict) -> Result:
        command, revision = self.command("--cases", case.id), self.subject.spoken_revision
        return Result(case.id, case.kind, case.description, case.rule, verdict, command, revision)

    def _save_trace(self, case_id: str, records: Sequence[trace.Record]) -> Path | None:
        if not self.campaign.traces:
            return None
        path = self.campaign.traces / f"{self.file_stem(case_id)}.jsonl"
        data = trace.dump(case_id, records)
        return path if self.campaign.outputs.write("--traces", path, data, private=True) else None


def _symptom(attempt: Attempt) -> tuple[str, ...]:
    verdict = attempt.result.verdict
    return verdict.grade, verdict.outcome, verdict.point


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
            line = json_object(record.data)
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
