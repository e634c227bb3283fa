"""What `fuzz` shows in a terminal: progress while it runs, and a short summary."""

from collections.abc import Sequence

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from mcp_sub_server.fuzz.campaign import column_of
from mcp_sub_server.fuzz.case_runner import Subject
from mcp_sub_server.fuzz.reports.results import BAD, Result, tally
from mcp_sub_server.trace.log import printable

_STYLES = {"pass": "green", "tolerated": "cyan", "fragile": "yellow", "fail": "bold red"}
# A short run shows every verdict, since that is what it was for.
_FEW = 12


def progress_bar() -> Progress:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)


def print_summary(
    columns: Sequence[tuple[Subject, Sequence[Result]]], stale: Sequence[str], *, stderr: bool
) -> None:
    console = Console(stderr=stderr, highlight=False, soft_wrap=True)

    def say(*parts: str | tuple[str, str]) -> None:
        styled = [(it, "") if isinstance(it, str) else it for it in parts]
        console.print(Text.assemble(*((printable(text), style) for text, style in styled)))

    for subject, results in columns:
        say((column_of(subject), "bold"))
        if subject.habits.problem:
            say(("the control failed: ", "bold red"), subject.habits.problem)
        for result in () if subject.habits.problem else _worth_a_line(results):
            grade = result.verdict.grade
            known = " (known)" if result.known else ""
            say(
                (f"{grade:<12}", _STYLES.get(grade, "dim")),
                f" {result.case}{known}: {result.verdict.reason}",
            )
            if result.is_new_problem:
                records = ", ".join(map(str, result.verdict.records))
                say((f"{'':<13}{result.description} ({result.kind}; records {records})", "dim"))
                say((f"{'':<13}{result.command}", "dim"))
        for line in _findings(results):
            say((f"{'finding':<13}", "magenta"), line)
        counts = [
            (f"{count} {grade}", _STYLES.get(grade, "")) for grade, count in tally(results).items()
        ]
        duplicates = sum("duplicate_of" in result.more for result in results)
        merged = f" ({duplicates} merged as duplicates)" if duplicates else ""
        say(f"{len(results)} case{'s' * (len(results) != 1)}: ", *_commas(counts), merged)
    for line in stale:
        say(("stale in the baseline: ", "yellow"), line)


def _commas(parts: Sequence[tuple[str, str]]) -> list[str | tuple[str, str]]:
    return [piece for part in parts for piece in (", ", part)][1:]


def _worth_a_line(results: Sequence[Result]) -> list[Result]:
    return [
        result
        for result in results
        if "duplicate_of" not in result.more
        and (len(results) <= _FEW or result.verdict.grade in (*BAD, "inconclusive"))
    ]


def _findings(results: Sequence[Result]) -> list[str]:
    by_rule: dict[str, list[tuple[Result, str]]] = {}
    for result in results:
        for finding in result.findings:
            by_rule.setdefault(f"{finding.rule} ({finding.level})", []).append(
                (result, finding.detail)
            )
    return [
        f"{rule}: {times[0][1]}, in {times[0][0].case}"
        + (f" and {len(times) - 1} more" if times[1:] else "")
        for rule, times in by_rule.items()
    ]
