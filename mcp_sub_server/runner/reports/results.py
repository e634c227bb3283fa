"""The results of a fuzz run, which every report is made from, and their form as JSON."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_sub_server import workloads
from mcp_sub_server.grading.verdict import GRADES, Verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.rules import RULES, Rule
from mcp_sub_server.rules.findings import Finding
from mcp_sub_server.runner.reports.wire_log import LogEntry
from mcp_sub_server.trace.redaction import redact_command, redact_value

FORMAT = "mcp-sub-server-results"
VERSION = 1

# The verdicts that accuse the client, worst first.
PROBLEMS = ("fail", "fragile")


@dataclass(slots=True)
class Result:
    """One case, run against one client."""

    case: str
    kind: str
    description: str
    rule: str
    verdict: Verdict
    # The command that runs this case alone.
    command: str = ""
    findings: Sequence[Finding] = ()
    log: Sequence[LogEntry] = ()
    seconds: float = 0
    # How much the server sent. Among cases with one cause, the smallest is the easiest to debug.
    bytes_sent: int = 0
    # The baseline lists this problem.
    known: bool = False
    # The baseline has a pass or a tolerated for this case, which is now inconclusive.
    no_longer_tested: bool = False
    # Members of the JSON that only some results have.
    extra: Json = field(default_factory=dict)

    @property
    def is_problem(self) -> bool:
        return self.verdict.grade in PROBLEMS

    @property
    def is_new_problem(self) -> bool:
        return self.is_problem and not self.known

    @property
    def is_conclusive(self) -> bool:
        return self.verdict.grade != "inconclusive"

    @property
    def shown_command(self) -> str:
        return redact_command(self.command)

    @property
    def requirement(self) -> Rule:
        return RULES[self.verdict.rule or self.rule]


@dataclass(slots=True)
class Suite:
    """The results of one client, in one workload and revision, over one transport."""

    client: str
    # None if the control run failed before the client showed one.
    revision: str | None
    transport: str
    workload: str = workloads.DEFAULT
    results: list[Result] = field(default_factory=list)
    # Why the control run failed. Empty if it passed.
    control_failure: str = ""
    control_log: Sequence[LogEntry] = ()
    # How many cases were to be run. An interrupted run has fewer results.
    planned: int = 0

    @property
    def name(self) -> str:
        """CI systems keep a test's history by this name, so the default workload adds nothing."""
        workload = self.workload if self.workload != workloads.DEFAULT else None
        return " ".join(filter(None, (self.client, self.revision, self.transport, workload)))


@dataclass(slots=True)
class Report:
    """A whole run of `fuzz`. It is filled as the run goes, so it can be written at any time."""

    suites: list[Suite] = field(default_factory=list)
    # Why the run stopped before its end. Empty once it is complete.
    stopped: str = ""
    # What was asked for and not done: a case that does not apply, an option without effect.
    warnings: list[str] = field(default_factory=list)
    # The entries of the baseline that no longer describe a problem.
    stale: list[str] = field(default_factory=list)
    strict: bool = False

    @property
    def results(self) -> list[Result]:
        return [result for suite in self.suites for result in suite.results]

    @property
    def error(self) -> str:
        """Why this run cannot vouch for the client, whatever its results. Empty if it can."""
        if self.stopped:
            done, planned = len(self.results), sum(suite.planned for suite in self.suites)
            progress = f" after {done} of {counted(planned, 'case')}" if done < planned else ""
            return f"Partial results: the run stopped{progress} ({self.stopped})."
        if any(suite.control_failure for suite in self.suites):
            return "The control run failed, so its client was not tested."
        if not any(result.is_conclusive for result in self.results):
            return "No case was conclusive, so nothing was tested."
        return ""

    def fails_run(self, result: Result) -> bool:
        return result.is_new_problem or (self.strict and result.no_longer_tested)

    @property
    def exit_code(self) -> int:
        return 2 if self.error else 1 if any(map(self.fails_run, self.results)) else 0

    @property
    def headline(self) -> str:
        """The run in one sentence, which agrees with the exit code."""
        if self.error:
            return self.error
        results = self.results
        new, known = sum(it.is_new_problem for it in results), sum(it.known for it in results)
        conclusive = counted(sum(it.is_conclusive for it in results), "conclusive case")
        problem = "new problem" if known else "problem"
        found = f"{problem.capitalize()}s in {new} of" if new else f"No {problem} in"
        parts = [f"{found} {conclusive}"]
        if known:
            parts.append(f"{known} known from the baseline")
        if untested := sum(it.no_longer_tested for it in results):
            parts.append(f"{untested} no longer tested{', which fails --strict' * self.strict}")
        return f"{'; '.join(parts)}."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def tally(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(result.verdict.grade for result in results)
    return {grade: counts[grade] for grade in GRADES}


def outcomes_of(results: Sequence[Result], grade: str) -> str:
    """Such as "113 recovered, 55 gave up": a pass alone does not say that the client went on."""
    counts = Counter(it.verdict.outcome for it in results if it.verdict.grade == grade)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def to_json(report: Report) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "partial": bool(report.stopped),
        "error": report.error or None,
        "results": [_result_json(suite, it) for suite in report.suites for it in suite.results],
        "failed_controls": [
            {"client": suite.name, "reason": suite.control_failure}
            for suite in report.suites
            if suite.control_failure
        ],
        "stale": report.stale,
        "warnings": report.warnings,
    }
    return json.dumps(redact_value(document), indent=2, ensure_ascii=False) + "\n"


def _result_json(suite: Suite, result: Result) -> Json:
    verdict = result.verdict
    return {
        "case": result.case,
        "workload": suite.workload,
        "revision": suite.revision,
        "transport": suite.transport,
        "verdict": verdict.grade,
        "outcome": verdict.outcome,
        "point": verdict.point,
        "expected": verdict.expected,
        "reason": verdict.reason,
        "client": suite.client,
        "class": result.kind,
        "rule": result.rule,
        "requirement": result.requirement.id,
        "records": list(verdict.records),
        "command": result.shown_command,
        "findings": [finding.to_json() for finding in result.findings],
        "known": result.known,
        "no_longer_tested": result.no_longer_tested,
        **result.extra,
    }
