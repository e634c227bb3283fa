"""The matrix as a table, as Markdown and as JSON."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from rich import box
from rich.console import Group, RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from mcp_sub_server.analysis.levels import STEPS
from mcp_sub_server.probe.matrix import Row
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import BY_NAME
from mcp_sub_server.trace.log import printable

FORMAT = {"format": "mcp-sub-server-matrix", "version": 1}
_STEP_HEADS = [f"{level} {key}" for level, (key, _) in STEPS.items()]
_MORE_HEADS = ["Scripted second read", "Resource-only server", "On list_changed"]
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
    measured = row.assessment
    steps = [step.reached for step in measured.steps] if measured else [None] * len(STEPS)
    more = [
        _word(row.second_read, "version 2", "no new text"),
        _word(row.resource_only, "accepted", "dropped"),
        row.list_changed or _NONE,
    ]
    cells = {
        "Client": row.profile.name,
        "Version": row.version or _NONE,
        "Era": f"{_era(row)} {_revision(row)}" if _era(row) else _NONE,
        "Level": str(measured.level) if measured else row.status,
        **{head: _word(it, "yes", "no") for head, it in zip(_STEP_HEADS, steps, strict=True)},
        **dict(zip(_MORE_HEADS, more, strict=True)),
        "Findings": ", ".join(it.rule for it in row.findings) or ("none" if measured else _NONE),
        "Note": "; ".join(row.notes),
    }
    return {head: printable(text) for head, text in cells.items()}


def to_json(rows: Sequence[Row], date: str, traces: Mapping[str, Path]) -> Json:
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
                purpose: str(traces[seen.run.id])
                for purpose, seen in row.runs.items()
                if seen.run.id in traces
            },
        }
        for row in rows
    ]
    return {**FORMAT, "date": date, "results": results}


def to_markdown(rows: Sequence[Row]) -> str:
    cells = [_cells(row) for row in rows]
    lines = [f"| {' | '.join(cells[0])} |", "|---" * len(cells[0]) + "|"]
    lines += [f"| {' | '.join(map(_escaped, row.values()))} |" for row in cells]
    for row in rows:
        if row.output:
            lines += ["", f"{_escaped(printable(row.profile.name))} printed:", ""]
            lines += [f"    {line}" for line in row.output]
    return "\n".join(lines)


def _escaped(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~#]", r"\\\g<0>", text)


def to_terminal(rows: Sequence[Row]) -> RenderableType:
    """Two tables and the notes beneath, since these columns fit in no terminal."""
    cells = [_cells(row) for row in rows]
    measured = [it for row, it in zip(rows, cells, strict=True) if row.assessment]
    heads = {head: head for head in ("Client", "Version", "Era", "Level")}
    parts: list[RenderableType] = [_table(heads | {head: head[0] for head in _STEP_HEADS}, cells)]
    if measured:
        more = _table({head: head for head in ("Client", *_MORE_HEADS)}, measured)
        parts += [Text(", ".join(_STEP_HEADS), "dim"), Text(), more]
    parts.append(Text())
    for row, text in zip(rows, cells, strict=True):
        lines = [text["Note"]] if row.notes else []
        lines += [printable(f"finding {it.rule} ({it.level}): {it.detail}") for it in row.findings]
        if lines := lines + [f"| {line}" for line in row.output]:
            parts += [Text(text["Client"], "bold"), Padding.indent(Text("\n".join(lines)), 2)]
    return Group(*parts)


def _table(heads: Mapping[str, str], cells: list[dict[str, str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for title in heads.values():
        table.add_column(title, overflow="fold")
    ticks = {"yes": Text("x", "green"), "no": Text(".", "dim")}
    for row in cells:
        table.add_row(*(ticks.get(row[head], Text(row[head])) for head in heads))
    return table
