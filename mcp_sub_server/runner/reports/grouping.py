"""One bug can break twenty cases, so the results that seem to have one cause are one problem.

A broken rule is one cause, wherever it shows. Other results have the same cause if the client did
the same thing, with the same error, at the same point and against the same requirement. A problem
has one grade, so the problems add up to the totals.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.grading.verdict import OUTCOMES, REAL_SERVERS
from mcp_sub_server.runner.reports.results import PROBLEMS, Report, Result, Suite, counted

# Ids, ports and tokens differ from one run to the next.
_WORD_WITH_DIGIT = re.compile(r"\b[^\W\d]*\d\w*")


@dataclass(frozen=True, slots=True)
class ProblemGroup:
    # The first of the client's suites, which differ only in their revision.
    suite: Suite
    # The smallest case comes first, as the one to debug with.
    results: Sequence[Result]

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def title(self) -> str:
        verdict = self.example.verdict
        if self.example.broken_rule:
            return f"broke {self.example.broken_rule}"
        what = f"{verdict.outcome} at {verdict.point}" if verdict.point else verdict.outcome
        return f"{what} ({self.example.requirement.id})"

    @property
    def count(self) -> str:
        """Such as "2 cases in 2026-07-28, 1 case in 2025-11-25"."""
        counts = Counter(result.revision or "" for result in self.results)
        newest_first = sorted(counts, reverse=True)
        return ", ".join(f"{counted(counts[name], 'case')} in {name}" for name in newest_first)

    @property
    def other_cases(self) -> list[str]:
        return list(dict.fromkeys(result.case for result in self.results))[1:]


def problem_groups(*suites: Suite) -> list[ProblemGroup]:
    """Worst first: new before known, a fail before a fragile, then by outcome and size."""
    groups: list[ProblemGroup] = []
    for of_client in Report(list(suites)).by_client():
        by_cause: dict[object, list[Result]] = defaultdict(list)
        for result in (result for suite in of_client for result in suite.results):
            if result.is_problem:
                by_cause[result.known, result.verdict.grade, _cause(result)].append(result)
        for results in by_cause.values():
            groups.append(ProblemGroup(of_client[0], sorted(results, key=_example_order)))
    return sorted(groups, key=_group_order)


def _cause(result: Result) -> object:
    if "cause" in result.extra:  # shrinking has told it from others that look the same
        return tuple(result.extra["cause"])
    verdict = result.verdict
    reason = _WORD_WITH_DIGIT.sub("", verdict.reason.partition(REAL_SERVERS)[0])
    # A client that broke a rule may have lost its session by that in one case, and not in another.
    is_by_a_rule = verdict.outcome in ("gave up", "session lost") and verdict.rule
    what_it_did = verdict.outcome, verdict.point, result.requirement.id, reason
    return result.broken_rule or is_by_a_rule or what_it_did


def _group_order(group: ProblemGroup) -> tuple[bool, int, int, int]:
    example = group.example
    outcome = OUTCOMES.index(example.verdict.outcome)
    return example.known, PROBLEMS.index(example.verdict.grade), outcome, -len(group.results)


def _example_order(result: Result) -> tuple[bool, int]:
    # A trial that duplicates another has no replay file of its own.
    return "duplicate_of" in result.extra, result.bytes_sent


def inconclusive_by_reason(suite: Suite) -> dict[str, list[Result]]:
    by_reason: dict[str, list[Result]] = defaultdict(list)
    for result in suite.results:
        if not result.is_conclusive and not result.worse_than:
            by_reason[result.verdict.reason].append(result)
    return by_reason


def otherwise_worse(*suites: Suite) -> list[Result]:
    """Those that are worse than in the baseline, and yet neither a fail nor a fragile."""
    results = (result for suite in suites for result in suite.results)
    return [result for result in results if result.worse_than and not result.is_problem]


def change_of(result: Result) -> str:
    change = f"{result.worse_than} -> {result.verdict.grade}"
    return f"{result.case} in {result.revision}: {change}: {result.verdict.reason}"


def finding_lines(*suites: Suite) -> list[str]:
    """One line for each broken rule that is not shown as a problem, with its first case."""
    results = [result for suite in suites for result in suite.results]
    problems = {result.broken_rule for result in results}
    by_rule: dict[str, dict[str, str]] = defaultdict(dict)
    for result in results:
        for finding in (finding for finding in result.findings if finding.rule not in problems):
            by_rule[f"{finding.rule} ({finding.level})"].setdefault(result.case, finding.detail)
    return [
        f"{rule}: {next(iter(details.values()))}, in {first_few(list(details), 1)}"
        for rule, details in by_rule.items()
    ]


def first_few(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
