"""Results as Markdown: a short summary for a CI job's page, and one problem as a bug report."""

import re
from collections.abc import Iterator, Sequence

from mcp_sub_server import __version__
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO
from mcp_sub_server.runner.reports import grouping
from mcp_sub_server.runner.reports.grouping import ProblemGroup, first_few, problem_groups
from mcp_sub_server.runner.reports.results import (
    Report,
    Suite,
    counted,
    in_revision,
    outcomes_of,
    tally,
)
from mcp_sub_server.trace.log import printable

# A summary must fit into a comment on GitHub, which may have 65,536 characters.
_MAX_ITEMS = 10
_MAX_QUOTED_CHARACTERS = 400


def to_markdown(report: Report) -> str:
    return "\n\n".join(_blocks(report)) + "\n"


def _blocks(report: Report) -> Iterator[str]:
    yield "## MCP client fuzz results"
    # Why a run stopped may quote a path or a program's name.
    yield f"**{_escaped(report.headline)}**"
    failed = [suite for suite in report.suites if suite.control_failure]
    failures = [f"{_code(suite.name)}: {_code(suite.control_failure)}" for suite in failed]
    yield from _list("Failed control runs", failures)

    groups = problem_groups(*report.suites)
    new = [group for group in groups if not group.example.known]
    for group in new[:_MAX_ITEMS]:
        yield from _problem(group, name_suite=len(report.by_client()) > 1)
    if left_out := new[_MAX_ITEMS:]:
        cases = counted(sum(len(group.results) for group in left_out), "more case")
        yield f"The HTML report and the JSON have {cases} with a new problem."

    worse = map(grouping.change_of, grouping.otherwise_worse(*report.suites))
    yield from _list("Worse than in the baseline", [_code(line) for line in worse])
    yield from _list("In the baseline, and not run", [_code(line) for line in report.not_run])
    known = [
        f"{_title(group)}: {_cases([group.example.case, *group.other_cases])}"
        for group in groups
        if group.example.known
    ]
    yield from _list("Known from the baseline", known)
    yield from _list("Stale in the baseline", [_code(line) for line in report.stale])
    yield from _list("Warnings", [_code(line) for line in report.warnings])
    yield from _list("Notes", [_code(line) for line in report.notes])
    yield from _list("Totals", [_totals(suite) for suite in report.suites])
    yield f"Made by {_escaped(report.made_by)}."


def _problem(group: ProblemGroup, *, name_suite: bool) -> Iterator[str]:
    result, rule = group.example, group.example.requirement
    lines = [f"**Client:** {_code(_client(group.suite))}"] if name_suite else []
    lines += [
        f"**Case:** {_code(result.case)} in {result.revision}",
        f"**Sent:** {_escaped(result.sent)}",
        f"**Requirement:** {_escaped(rule.text)} ([{rule.id}]({result.link}))",
        f"**Expected:** {_escaped(result.expected)}",
        f"**Got:** {_code(result.verdict.reason)}",
        *(f"**{label.capitalize()}:** {_code(text)}" for label, text in result.texts.items()),
    ]
    if group.other_cases:
        lines.append(f"**Other cases:** {_cases(group.other_cases)}")
    yield f"### {_title(group)}"
    yield "\n".join(f"- {line}" for line in lines)
    fence = _backticks_around(result.shown_command) + "``"
    yield "\n".join([f"{fence}sh", *map(printable, result.shown_command.split("\n")), fence])


def bug_report(report: Report, group: ProblemGroup) -> str:
    """One problem, for the issue tracker of the client's library. Its script is to follow it."""
    result, rule, suite = group.example, group.example.requirement, group.suite
    if not (result.script or result.export_command):
        steps = [f"Install mcp-sub-server, and run {_code(result.shown_command)}."]
    else:
        path = "sse" if suite.transport == HTTP_SSE else "mcp"
        steps = [
            "Save the script below as `repro.py`. It needs only Python's standard library."
            if result.script
            else f"Install mcp-sub-server, and run {_code(f'{result.export_command} > repro.py')}.",
            "Have the client start `python repro.py` as its server."
            if suite.transport == STDIO
            else f"Run `python repro.py 8000`, and connect to `http://127.0.0.1:8000/{path}`.",
            "Do what the script's opening comment says under `Client`.",
        ]
    texts = [f"{label.capitalize()}: {_code(text)}" for label, text in result.texts.items()]
    blocks = [
        f"## {_escaped(group.title.capitalize())}: {_code(result.case)}",
        f"- **Library:** {_code(suite.described_client)}\n"
        f"- **System:** {_escaped(report.system)}\n"
        f"- **Protocol:** MCP {result.revision} over {suite.transport}\n"
        f"- **Found with:** mcp-sub-server {__version__}",
        "### Steps",
        "\n".join(f"{number}. {step}" for number, step in enumerate(steps, 1)),
        f"What the server sends: {_escaped(result.sent)}",
        "### Expected",
        _escaped(result.expected),
        "### Got",
        _code(result.verdict.reason),
        *texts,
        "### Rule",
        f"{_escaped(rule.text)} ([{rule.id}]({result.link}))",
    ]
    return "\n\n".join(blocks) + "\n"


def script_block(script: str) -> str:
    fence = _backticks_around(script) + "``"
    return f"\n### repro.py\n\n{fence}python\n{script}{fence}\n" if script else ""


def _title(group: ProblemGroup) -> str:
    return f"{group.example.verdict.grade}: {_escaped(group.title)}, {group.count}"


def _cases(ids: Sequence[str]) -> str:
    return first_few([_code(case) for case in ids], _MAX_ITEMS)


def _client(suite: Suite) -> str:
    return f"{suite.described_client}; {suite.workload} workload over {suite.transport}"


def _totals(suite: Suite) -> str:
    counts = [
        f"{count} {grade}"
        + (f" ({outcomes_of(suite.results, grade)})" if grade != "inconclusive" else "")
        for grade, count in tally(suite.results).items()
        if count
    ]
    where = in_revision(suite.revision)
    return f"{_code(_client(suite))}{where}: {', '.join(counts) or 'no results'}"


def _list(heading: str, items: Sequence[str]) -> Iterator[str]:
    if items:
        rest = [f"and {len(items) - _MAX_ITEMS} more"] if len(items) > _MAX_ITEMS else []
        yield f"### {heading}"
        yield "\n".join(f"- {item}" for item in [*items[:_MAX_ITEMS], *rest])


def _code(text: str) -> str:
    """For a client's text. Escaping is not enough: GitHub links a URL or an @name outside code."""
    text = shorten(printable(text), _MAX_QUOTED_CHARACTERS)
    ticks = _backticks_around(text)
    return f"`{text}`" if ticks == "`" else f"{ticks} {text} {ticks}"


def _backticks_around(text: str) -> str:
    return "`" * (1 + max(map(len, re.findall("`+", text)), default=0))


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~$|]", r"\\\g<0>", printable(text))
