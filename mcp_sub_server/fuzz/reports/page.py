"""Results as one self-contained HTML page: cases by client, a wire log behind each cell."""

from collections.abc import Sequence
from importlib import resources

import jinja2

from mcp_sub_server import __version__
from mcp_sub_server.fuzz.reports.results import BAD, Result, tally
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.trace.log import log_lines, printable, wire_lines
from mcp_sub_server.trace.records import Record

_MAX_RECORDS = 120
_MAX_RECORD_BYTES = 1200


def wire_log(records: Sequence[Record], cited: Sequence[int]) -> list[tuple[int, str, str]]:
    """The start of a trace, its end, and what the verdict cites."""
    entries = [(record.n, record.kind, text) for record in records if (text := _text(record))]
    kept: list[tuple[int, str, str]] = []
    for at, entry in enumerate(entries):
        if at < _MAX_RECORDS or at >= len(entries) - 10 or entry[0] in cited:
            kept.append(entry)
        elif kept[-1][1] != "gap":
            kept.append((entry[0], "gap", "(records are left out here)"))
    return kept


def _text(record: Record) -> str:
    fields, omitted = record.fields, len(record.data) - _MAX_RECORD_BYTES
    record = record._replace(data=record.data[:_MAX_RECORD_BYTES])
    match record.kind:
        case "output":
            lines = [f"{fields['stream']}: {printable(record.data.decode(errors='replace'))}"]
        case "exit":
            lines = ["the client was ended" if fields.get("ended") else f"exit {fields['code']}"]
        case "deadline":
            lines = [f"nothing within {fields['seconds']:g} s"]
        case "fault":
            lines = [f"the fault, on #{record.wire}"]
        case "request" | "in" | "out" | "close":
            lines = [shorten(line, _MAX_RECORD_BYTES * 2) for line in wire_lines(record)[:60]]
        case _:
            lines = [text for _, text in log_lines(record)]
    more = [f"(and {omitted + fields.get('omitted', 0):,} more bytes)"] if omitted > 0 else []
    return "\n".join(lines + more)


def _lead_in(result: Result) -> int:
    """How many entries to fold away, so that a log opens just before what its verdict cites."""
    cited = (at for at, entry in enumerate(result.log) if entry[0] in result.verdict.records)
    return max(0, next(cited, 0) - 2)


def to_page(results: Sequence[Result], failed_controls: Sequence[tuple[str, str]]) -> str:
    columns: dict[tuple[str, str | None, str], list[Result]] = {}
    groups: dict[str, dict[str, dict[object, tuple[int, Result]]]] = {}
    for index, result in enumerate(results):
        column = result.client, result.revision, result.transport
        columns.setdefault(column, []).append(result)
        rows = groups.setdefault(result.case.partition("/")[0], {})
        rows.setdefault(result.case, {})[column] = index, result
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        version=__version__,
        results=results,
        columns={column: tally(its) for column, its in columns.items()},
        groups=groups,
        failed_controls=failed_controls,
        rules=RULES,
        bad=BAD,
        lead_in=_lead_in,
    )
