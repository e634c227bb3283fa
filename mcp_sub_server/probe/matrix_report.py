"""The matrix as a table, as Markdown and as JSON."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mcp_sub_server.probe.levels import STEPS
from mcp_sub_server.probe.matrix import Row
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.redaction import redact_text, redact_value

FORMAT = {"format": "mcp-sub-server-matrix", "version": 1}
PARTIAL = "Partial: the run was interrupted before it had measured every client."
_LEVELS = ("Client", "Version", "Revision", "Level")
_CHECKS = ("Client", "Second read", "Without tools", "On list_changed")
_NONE = "-"


def _revision(row: Row) -> str | None:
    return row.assessment.client["revision"] if row.assessment and row.assessment.client else None


def _era(row: Row) -> str | None:
    revision = _revision(row)
    return revision and ("modern" if BY_NAME[revision].modern else "legacy")


def _word(answer: bool | None, yes: str, no: str) -> str:
    return _NONE if answer is None else yes if answer else no


def _cells(row: Row) -> dict[str, str]:
    """Column -> text. Only a row that was measured has a level."""
    level = row.status
    if row.assessment:
        number = row.assessment.level
        level = f"{number} {STEPS[number][0] if number else 'no connection'}"
    return {
        "Client": printable(row.profile.name),
        "Version": printable(row.version or _NONE),
        "Revision": _revision(row) or _NONE,
        "Level": level,
        "Second read": _word(row.second_read, "new text", "no new text"),
        "Without tools": _word(row.resource_only, "reads", "drops the server"),
        "On list_changed": row.list_changed or _NONE,
    }


def _tables(rows: Sequence[Row]) -> list[list[Sequence[str]]]:
    """The levels, then the further checks. Each table begins with its column heads."""
    measured = [row for row in rows if row.assessment]
    return [
        [heads, *([_cells(row)[head] for head in heads] for row in chosen)]
        for heads, chosen in ((_LEVELS, rows), (_CHECKS, measured))
        if chosen
    ]


def _remarks(row: Row) -> list[str]:
    findings = [f"finding {found.rule} ({found.level}): {found.detail}" for found in row.findings]
    return [printable(text) for text in row.notes + findings]


def to_json(
    rows: Sequence[Row], date: str, traces: Mapping[str, Path], *, partial: bool = False
) -> Json:
    """`traces` gives the file of each run, by its id."""
    results = [
        {
            "client": row.profile.id,
            "name": row.profile.name,
            "status": row.status,
            "version": row.version,
            "era": _era(row),
            "revision": _revision(row),
            "level": row.assessment.level if row.assessment else None,
            "steps": [step.to_json() for step in row.assessment.steps] if row.assessment else [],
            "second_read": row.second_read,
            "resource_only": row.resource_only,
            "list_changed": row.list_changed,
            "findings": [finding.to_json() for finding in row.findings],
            "note": "; ".join(row.notes),
            "output": row.output,
            "traces": {
                purpose: str(traces[observation.run.id])
                for purpose, observation in row.runs.items()
                if observation.run.id in traces
            },
        }
        for row in rows
    ]
    return {**FORMAT, "date": date, "partial": partial, "results": redact_value(results)}


def to_markdown(rows: Sequence[Row], *, partial: bool = False) -> str:
    paragraphs = [f"**{PARTIAL}**"] if partial else []
    for table in _tables(rows):
        heads, *lines = (f"| {' | '.join(map(_escaped, cells))} |" for cells in table)
        paragraphs.append("\n".join([heads, "|---" * len(table[0]) + "|", *lines]))
    names = [_escaped(printable(row.profile.name)) for row in rows]
    remarks = [
        f"- **{name}:** {_escaped('; '.join(_remarks(row)))}"
        for name, row in zip(names, rows, strict=True)
        if _remarks(row)
    ]
    if remarks:
        paragraphs.append("\n".join(remarks))
    for name, row in zip(names, rows, strict=True):
        if row.output:
            printed = "\n".join(f"    {redact_text(line)}" for line in row.output)
            paragraphs += [f"{name} printed:", printed]
    return "\n\n".join(paragraphs)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#]", r"\\\g<0>", text)


def to_terminal(rows: Sequence[Row], *, partial: bool = False) -> RenderableType:
    parts: list[RenderableType] = []
    for heads, *lines in _tables(rows):
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for head in heads:
            table.add_column(head, overflow="fold")
        for cells in lines:
            table.add_row(*map(Text, cells))
        parts += [table, Text()]
    for row in rows:
        if remarks := _remarks(row) + [f"| {redact_text(line)}" for line in row.output]:
            name = Text(printable(row.profile.name), "bold")
            parts += [name, Padding.indent(Text("\n".join(remarks)), 2)]
    if partial:
        parts.append(Text(PARTIAL, "bold"))
    return Group(*parts)
