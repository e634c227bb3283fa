"""What `fuzz` shows in a terminal: progress while it runs, and a summary at the end."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
from rich.text import Text

from mcp_sub_server.grading.verdict import GRADES, OUTCOMES
from mcp_sub_server.runner.reports import grouping
from mcp_sub_server.runner.reports.grouping import ProblemGroup, first_few
from mcp_sub_server.runner.reports.results import (
    Report,
    Result,
    Suite,
    in_revision,
    outcomes_of,
    tally,
)
from mcp_sub_server.trace.log import printable

_STYLES = {"pass": "green", "tolerated": "cyan", "fragile": "bold yellow", "fail": "bold red"}
# A run of a few cases lists every result, since whoever chose them wants to see each.
_SHORT_RUN = 12
_MAX_NAMED_CASES = 6
_SECONDS_BETWEEN_LOG_LINES = 10
_COLUMN_WIDTH = len("2026-07-28  ")
_OUTCOME_WIDTH = max(map(len, OUTCOMES))
_LABEL_WIDTH = len("  requirement ")


@contextmanager
def progress_bar() -> Iterator[Callable[[str, int, int], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _progress_lines(console)
        return
    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as bar:
        task = bar.add_task("", total=None)
        yield lambda stage, done, total: bar.update(
            task, description=stage, completed=done, total=total
        )


def _progress_lines(console: Console) -> Callable[[str, int, int], None]:
    """A log has no use for a bar, but a CI system may end a job that stays silent."""
    last = time.monotonic()

    def show(stage: str, done: int, total: int) -> None:
        nonlocal last
        if total and time.monotonic() - last >= _SECONDS_BETWEEN_LOG_LINES:
            last = time.monotonic()
            console.print(Text(f"{stage}: {done} of {total}"))

    return show


def print_summary(report: Report, *, stderr: bool, verbose: bool) -> None:
    console = Console(stderr=stderr, highlight=False, soft_wrap=True)
    is_short = all(len(suite.results) <= _SHORT_RUN for suite in report.suites)
    for suites in report.by_client():
        first = suites[0]
        title = f"{first.described_client}; {first.workload} workload over {first.transport}"
        console.print(Text(printable(title), "bold underline"))
        for line in _client_lines(suites, verbose, is_short):
            console.print(_wrapped(line, console))
        console.print()
    if report.not_run:
        names = first_few(report.not_run, len(report.not_run) if verbose else _SHORT_RUN)
        console.print(Text.assemble(("in the baseline, and not run: ", "yellow"), printable(names)))
    for entry in report.stale:
        console.print(Text.assemble(("stale in the baseline: ", "yellow"), printable(entry)))
    for note in report.notes:
        console.print(_wrapped(_row("note", note), console))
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


def _client_lines(suites: Sequence[Suite], verbose: bool, is_short: bool) -> Iterator[Text]:
    for suite in suites:
        yield from _result_lines(suite, verbose, is_short)
    if not (tested := [suite for suite in suites if not suite.control_failure]):
        return
    for line in grouping.finding_lines(*tested):
        yield _row("finding", line, "magenta")
    for group in grouping.problem_groups(*tested):
        yield Text()
        yield from _problem_lines(group)
    yield Text()
    for result in grouping.otherwise_worse(*tested):
        yield _row("worse", grouping.change_of(result), "bold red")
    yield from _totals(tested)


def _result_lines(suite: Suite, verbose: bool, is_short: bool) -> Iterator[Text]:
    if suite.control_failure:
        label = (f"the control run failed{in_revision(suite.revision)}: ", "bold red")
        yield Text.assemble(label, printable(suite.control_failure))
    elif verbose or is_short:
        for result in suite.results:
            if verbose or not (result.is_problem or result.worse_than):  # those follow
                yield _result_row(result)
    else:
        for reason, results in grouping.inconclusive_by_reason(suite).items():
            cases = first_few([result.case for result in results], _MAX_NAMED_CASES)
            yield _row("inconclusive", f"{cases}{in_revision(suite.revision)}: {reason}")


def _result_row(result: Result) -> Text:
    verdict, known = result.verdict, " (known)" if result.known else ""
    outcome = verdict.outcome if result.is_conclusive else ""
    name = f"{result.case}{in_revision(result.revision)}{known}"
    return _row(verdict.grade, f"{outcome:<{_OUTCOME_WIDTH}}  {name}: {verdict.reason}")


def _problem_lines(group: ProblemGroup) -> Iterator[Text]:
    example, verdict = group.example, group.example.verdict
    title = f"{group.title}, {group.count}"
    if example.known:
        cases = first_few([example.case, *group.other_cases], _MAX_NAMED_CASES)
        yield _row(verdict.grade, f"(known) {title}: {cases}")
        return
    yield _row(verdict.grade, "") + Text(title, "bold")
    yield _row("  case", f"{example.case}{in_revision(example.revision)}")
    yield _row("  sent", example.sent)
    yield _row("  requirement", example.requirement.text)
    yield _row_to_copy("", example.link)
    yield _row("  expected", example.expected)
    yield _row("  got", verdict.reason)
    for label, text in example.texts.items():
        yield _row_to_copy(f"  {label}", text)
    yield _row_to_copy("  run", example.shown_command)
    if group.other_cases:
        yield _row("  also", first_few(group.other_cases, _MAX_NAMED_CASES))


def _totals(suites: Sequence[Suite]) -> Iterator[Text]:
    """A column for each revision."""

    def row(label: str, cells: Sequence[object], remark: str = "") -> Text:
        columns = "".join(str(cell).rjust(_COLUMN_WIDTH) for cell in cells)
        return _row_to_copy(label, f"{columns}  {remark}".rstrip())

    results = [result for suite in suites for result in suite.results]
    yield row("", [suite.revision or "" for suite in suites])
    for grade in GRADES:
        outcomes = outcomes_of(results, grade) if grade != "inconclusive" else ""
        yield row(grade, [tally(suite.results)[grade] for suite in suites], outcomes)
    duplicates = sum("duplicate_of" in result.extra for result in results)
    merged = f"{duplicates} merged as duplicates" if duplicates else ""
    yield row("cases", [len(suite.results) for suite in suites], merged)


def _row_to_copy(label: str, text: str) -> Text:
    """A link or a command must work as it is pasted, so it keeps its own lines and gets no more."""
    row = _row(label, "") + Text("\n".join(map(printable, text.split("\n"))))
    row.no_wrap = True
    return row


def _row(label: str, text: str, style: str = "") -> Text:
    style = style or _STYLES.get(label, "dim")
    return Text.assemble((label.ljust(_LABEL_WIDTH), style), printable(text))
