"""Results that say the same thing are shown once, since one bug can break twenty cases."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from mcp_sub_server.grading.verdict import OUTCOMES
from mcp_sub_server.runner.reports.results import PROBLEMS, Result, Suite


@dataclass(frozen=True, slots=True)
class ProblemGroup:
    """The fails and fragiles of a suite that have the same outcome at the same point."""

    suite: Suite
    # The case to debug with comes first: the smallest of those with the worst verdict.
    results: Sequence[Result]

    @property
    def example(self) -> Result:
        return self.results[0]

    @property
    def title(self) -> str:
        verdict = self.example.verdict
        return f"{verdict.outcome} at {verdict.point}" if verdict.point else verdict.outcome


def problem_groups(*suites: Suite) -> list[ProblemGroup]:
    """Worst first: new before known, a fail before a fragile, then by outcome and size."""
    groups: list[ProblemGroup] = []
    for suite in suites:
        alike: dict[object, list[Result]] = defaultdict(list)
        for result in suite.results:
            if result.is_problem:
                alike[result.known, result.verdict.outcome, result.verdict.point].append(result)
        groups += [ProblemGroup(suite, sorted(its, key=_example_order)) for its in alike.values()]
    return sorted(groups, key=_group_order)


def _group_order(group: ProblemGroup) -> tuple[bool, int, int, int]:
    example = group.example
    outcome = OUTCOMES.index(example.verdict.outcome)
    return example.known, _rank(example), outcome, -len(group.results)


def _rank(result: Result) -> int:
    return PROBLEMS.index(result.verdict.grade)


def _example_order(result: Result) -> tuple[int, bool, int]:
    # A mutation that duplicates another has no replay file of its own.
    return _rank(result), "duplicate_of" in result.extra, result.bytes_sent


def inconclusive_by_reason(suite: Suite) -> dict[str, list[Result]]:
    by_reason: dict[str, list[Result]] = defaultdict(list)
    for result in suite.results:
        if not result.is_conclusive and not result.no_longer_tested:
            by_reason[result.verdict.reason].append(result)
    return by_reason


def finding_lines(suite: Suite) -> list[str]:
    """One line for each rule that the client broke, with the first case that showed it."""
    by_rule: dict[str, dict[str, str]] = defaultdict(dict)
    for result in suite.results:
        for finding in result.findings:
            by_rule[f"{finding.rule} ({finding.level})"].setdefault(result.case, finding.detail)
    return [
        f"{rule}: {next(iter(details.values()))}, in {first_few(list(details), 1)}"
        for rule, details in by_rule.items()
    ]


def first_few(names: Sequence[str], most: int) -> str:
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
