"""The results of a fuzz run, which every report is made from, and their form as JSON."""

import json
import os
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

from mcp_sub_server import __version__, workloads
from mcp_sub_server.grading.verdict import GRADES, Verdict
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.protocol.rules import RULES, Rule
from mcp_sub_server.rules.engine import Finding
from mcp_sub_server.runner.reports.difference import Difference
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
    revision: str | None = None
    difference: Difference | None = None
    findings: Sequence[Finding] = ()
    # The verdict that the findings alone give, whatever else went wrong.
    broken_must: Verdict | None = None
    # The client broke the same rule in the control run, so this case is not the cause.
    needs_no_fault: bool = False
    log: Sequence[LogEntry] = ()
    seconds: float = 0
    # How much the server sent. Among cases with one cause, the smallest is the easiest to debug.
    bytes_sent: int = 0
    # The baseline lists this problem.
    known: bool = False
    # The baseline's verdict, if this one is worse.
    worse_than: str = ""
    # For a problem in the HTML report: its exported script, unless that is too long for the page,
    # and the command that prints it. Or else why it cannot be exported.
    script: str = ""
    export_command: str = ""
    why_no_script: str = ""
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
    def no_longer_tested(self) -> bool:
        return bool(self.worse_than) and not self.is_conclusive

    @property
    def broken_rule(self) -> str:
        is_broken = self.is_problem and self.verdict.outcome == "broke a rule"
        return self.requirement.id if is_broken else ""

    @property
    def needs_no_rerun(self) -> bool:
        return self.broken_must is not None and self.broken_must.rule == self.broken_rule

    @property
    def sent(self) -> str:
        no_fault = "Ordinary traffic is enough: the client broke this rule in the control run."
        return no_fault if self.needs_no_fault else self.description

    @property
    def expected(self) -> str:
        return "The client keeps this rule." if self.broken_rule else self.verdict.expected

    @property
    def texts(self) -> dict[str, str]:
        """For a garbled text, what was sent and what was printed, by label."""
        return self.difference.lines() if self.difference else {}

    @property
    def link(self) -> str:
        return self.requirement.link_in(BY_NAME.get(self.revision or ""))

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
    # The user named the revision. Otherwise the client chose it.
    revision_was_given: bool = False
    # False for an era that the baseline lacks.
    can_fail_run: bool = True
    # The "name" and "version" that the client gave on the wire, which are often not its library's.
    client_info: Json = field(default_factory=dict)
    # The "library", "version" and "runtime" that the client named, if it did.
    library: Json = field(default_factory=dict)

    @property
    def name(self) -> str:
        return self._named(self.client, self.revision)

    @property
    def stable_name(self) -> str:
        """CI systems keep a test's history by this, so it has nothing that an upgrade changes."""
        client = self._own_names.get(self.client, self.client)
        if self.revision_was_given or not self.revision:
            return self._named(client, self.revision)
        return self._named(client, "modern" if BY_NAME[self.revision].modern else "legacy")

    @property
    def label(self) -> str:
        """The name that the user gave, or else the library's in preference to the clientInfo."""
        return list(self._own_names)[-1] if self.client in self._own_names else self.client

    @property
    def described_client(self) -> str:
        """Such as "mcp 1.30.0 on CPython 3.13.1, clientInfo: mcp 0.1.0"."""
        library = " ".join(filter(None, map(self.library.get, ("library", "version"))))
        parts = (
            "" if self.client in self._own_names else self.client,
            " on ".join(filter(None, (library, self.library.get("runtime")))),
            f"clientInfo: {' '.join(self.client_info.values())}" if self.client_info else "",
        )
        return ", ".join(filter(None, parts))

    @property
    def _own_names(self) -> dict[str, str]:
        """What the client calls itself: with its version -> without."""
        named = ((self.client_info, "name"), (self.library, "library"))
        return {
            f"{given[name]} {given.get('version', '')}".strip(): given[name]
            for given, name in named
            if name in given
        }

    def fails_run(self, result: Result) -> bool:
        return self.can_fail_run and (result.is_new_problem or bool(result.worse_than))

    def _named(self, client: str, revision: str | None) -> str:
        workload = self.workload if self.workload != workloads.DEFAULT else None
        return " ".join(filter(None, (client, revision, self.transport, workload)))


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
    # The entries of the baseline that this run should have had a result for.
    not_run: list[str] = field(default_factory=list)
    # What the reader should know, though nothing is wrong: an era that the client does not speak.
    notes: list[str] = field(default_factory=list)
    strict: bool = False
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    system: str = field(default_factory=lambda: f"{platform.system()} {platform.machine()}")
    # Where the commands are to be run.
    folder: str = field(default_factory=os.getcwd)

    @property
    def made_by(self) -> str:
        return f"mcp-sub-server {__version__} on {self.system}, {self.started}"

    def by_client(self) -> list[list[Suite]]:
        """The suites that differ only in their revision are shown together."""
        alike: dict[object, list[Suite]] = {}
        for suite in self.suites:
            alike.setdefault((suite.client, suite.workload, suite.transport), []).append(suite)
        return list(alike.values())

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
        if any(suite.control_failure and suite.can_fail_run for suite in self.suites):
            return "The control run failed, so its client was not tested."
        if not any(result.is_conclusive for result in self.results):
            return "No case was conclusive, so nothing was tested."
        return ""

    @property
    def exit_code(self) -> int:
        if self.error:
            return 2
        failed = any(suite.fails_run(result) for suite in self.suites for result in suite.results)
        return 1 if failed or (self.strict and self.not_run) else 0

    @property
    def headline(self) -> str:
        """The run in one sentence, which agrees with the exit code."""
        if self.error:
            return self.error
        results = [
            result for suite in self.suites if suite.can_fail_run for result in suite.results
        ]
        new = sum(result.is_new_problem for result in results)
        known = sum(result.known for result in results)
        conclusive = counted(sum(result.is_conclusive for result in results), "conclusive case")
        problem = "new problem" if known else "problem"
        found = f"{problem.capitalize()}s in {new} of" if new else f"No {problem} in"
        parts = [f"{found} {conclusive}"]
        if inconclusive := sum(not result.is_conclusive for result in results):
            parts.append(f"{inconclusive} inconclusive")
        if known:
            parts.append(f"{known} known from the baseline")
        if worse := sum(bool(result.worse_than) for result in results if not result.is_problem):
            parts.append(f"{worse} {'more ' * bool(new)}worse than in the baseline")
        if self.not_run:
            strict = ", which fails --strict" * self.strict
            parts.append(f"{len(self.not_run)} of the baseline did not run{strict}")
        for suite in (suite for suite in self.suites if not suite.can_fail_run):
            problems = counted(sum(result.is_problem for result in suite.results), "case")
            what = "a failed control run" if suite.control_failure else f"problems in {problems}"
            parts.append(f"{suite.revision}, which the baseline lacks, has {what}")
        return f"{'; '.join(parts)}."


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def in_revision(revision: str | None) -> str:
    """Such as " in 2025-11-25". A client that never got through its handshake has none."""
    return f" in {revision}" if revision else ""


def tally(results: Sequence[Result]) -> dict[str, int]:
    counts = Counter(result.verdict.grade for result in results)
    return {grade: counts[grade] for grade in GRADES}


def outcomes_of(results: Sequence[Result], grade: str) -> str:
    """Such as "113 recovered, 55 gave up": a pass alone does not say that the client went on."""
    counts = Counter(result.verdict.outcome for result in results if result.verdict.grade == grade)
    return ", ".join(f"{count} {outcome}" for outcome, count in counts.most_common())


def to_json(report: Report) -> str:
    document = {
        "format": FORMAT,
        "version": VERSION,
        "partial": bool(report.stopped),
        "error": report.error or None,
        "made_by": {"version": __version__, "system": report.system, "date": report.started},
        "suites": [_suite_json(suite) for suite in report.suites],
        "results": [
            result_json(suite, result) for suite in report.suites for result in suite.results
        ],
        "failed_controls": [
            {"client": suite.name, "reason": suite.control_failure}
            for suite in report.suites
            if suite.control_failure
        ],
        "stale": report.stale,
        "not_run": report.not_run,
        "warnings": report.warnings,
        "notes": report.notes,
    }
    return json.dumps(redact_value(document), indent=2, ensure_ascii=False) + "\n"


def _suite_json(suite: Suite) -> Json:
    return {
        "client": suite.client,
        "workload": suite.workload,
        "revision": suite.revision,
        "transport": suite.transport,
        "client_info": suite.client_info,
        **{name: suite.library.get(name) for name in ("library", "version", "runtime")},
    }


def result_json(suite: Suite, result: Result) -> Json:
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
        "worse_than": result.worse_than or None,
        "difference": result.difference._asdict() if result.difference else None,
        **result.extra,
    }
