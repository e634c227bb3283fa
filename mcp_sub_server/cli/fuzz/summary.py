"""What `fuzz` shows in a terminal: progress while it runs, and a summary at the end."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from mcp_sub_server.grading.verdict import OUTCOMES
from mcp_sub_server.runner.reports import grouping
from mcp_sub_server.runner.reports.grouping import ProblemGroup, first_few
from mcp_sub_server.runner.reports.results import Report, Result, Suite, counted, outcomes_of, tally
from mcp_sub_server.trace.log import printable

_STYLES = {"pass": "green", "tolerated": "cyan", "fragile": "bold yellow", "fail": "bold red"}
# A run of a few cases lists every result, since whoever chose them wants to see each.
_SHORT_RUN = 12
_MAX_NAMED_CASES = 6
_OUTCOME_WIDTH = max(map(len, OUTCOMES))
_LABEL_WIDTH = len("  requirement ")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def print_summary(report: Report, *, stderr: bool, verbose: bool) -> None:
    console = Console(stderr=stderr, highlight=False, soft_wrap=True)
    for suite in report.suites:
        console.print(Text(suite.name, "bold underline"))
        for line in _suite_lines(suite, verbose):
            console.print(_wrapped(line, console))
        console.print()
    for entry in report.stale:
        console.print(Text.assemble(("stale in the baseline: ", "yellow"), printable(entry)))
    for warning in report.warnings:
        console.print(_wrapped(_row("warning", warning, "yellow"), console))
    console.print(
        Text(printable(report.headline), "bold red" if report.exit_code else "bold green")
    )


def _wrapped(line: Text, console: Console) -> Text:
    """On a terminal, a long line goes on below its label. In a log it stays one line, for grep."""
    width = console.width - _LABEL_WIDTH
    if line.no_wrap or not console.is_terminal or not 20 < width < len(line) - _LABEL_WIDTH:
        return line
    label, text = line.divide([_LABEL_WIDTH])
    return label + Text("\n" + " " * _LABEL_WIDTH).join(text.wrap(console, width))


def _suite_lines(suite: Suite, verbose: bool) -> Iterator[Text]:
    if suite.control_failure:
        label = ("the control run failed: ", "bold red")
        yield Text.assemble(label, printable(suite.control_failure))
        return
    if verbose or len(suite.results) <= _SHORT_RUN:
        for result in suite.results:
            if verbose or not (result.is_problem or result.no_longer_tested):  # those follow
                yield _result_row(result)
    else:
        for reason, results in grouping.inconclusive_by_reason(suite).items():
            cases = first_few([result.case for result in results], _MAX_NAMED_CASES)
            yield _row("inconclusive", f"{cases}: {reason}")
    for line in grouping.finding_lines(suite):
        yield _row("finding", line, "magenta")
    for group in grouping.problem_groups(suite):
        yield Text()
        yield from _problem_lines(group)
    yield Text()
    for result in suite.results:
        if result.no_longer_tested:
            label = ("no longer tested: ", "yellow")
            yield Text.assemble(label, printable(f"{result.case}: {result.verdict.reason}"))
    yield from _totals(suite)


def _result_row(result: Result) -> Text:
    grade, known = result.verdict.grade, " (known)" if result.known else ""
    outcome = result.verdict.outcome if result.is_conclusive else ""
    return _row(
        grade, f"{outcome:<{_OUTCOME_WIDTH}}  {result.case}{known}: {result.verdict.reason}"
    )


def _problem_lines(group: ProblemGroup) -> Iterator[Text]:
    example, verdict = group.example, group.example.verdict
    cases = [result.case for result in group.results]
    if example.known:
        yield _row(verdict.grade, f"(known) {group.title}: {first_few(cases, _MAX_NAMED_CASES)}")
        return
    title = Text(f"{group.title}, in {counted(len(cases), 'case')}", "bold")
    yield _row(verdict.grade, "") + title
    rule = example.requirement
    yield _row("  case", f"{example.case}: {example.description}")
    yield _row("  requirement", rule.text)
    yield _row_to_copy("", rule.link)
    yield _row("  expected", verdict.expected)
    yield _row("  got", verdict.reason)
    yield _row_to_copy("  run", example.shown_command)
    if cases[1:]:
        yield _row("  also", first_few(cases[1:], _MAX_NAMED_CASES))


def _totals(suite: Suite) -> Iterator[Text]:
    counts = tally(suite.results)
    parts = [
        Text(f"{count} {grade}", _STYLES.get(grade, "") if count else "dim")
        for grade, count in counts.items()
    ]
    duplicates = sum("duplicate_of" in result.extra for result in suite.results)
    merged = f" ({duplicates} merged as duplicates)" if duplicates else ""
    yield Text.assemble(f"{counted(len(suite.results), 'case')}: ", Text(", ").join(parts), merged)
    for grade, count in counts.items():
        if count and grade != "inconclusive":
            yield _row(f"  {grade}", outcomes_of(suite.results, grade))


def _row_to_copy(label: str, text: str) -> Text:
    """A link or a command must work as it is pasted, so it keeps its own lines and gets no more."""
    row = _row(label, "") + Text("\n".join(map(printable, text.split("\n"))))
    row.no_wrap = True
    return row


def _row(label: str, text: str, style: str = "") -> Text:
    style = style or _STYLES.get(label, "dim")
    return Text.assemble((label.ljust(_LABEL_WIDTH), style), printable(text))
