"""Results as one self-contained HTML page: the problems, then every case with its wire log."""

import re
from collections import defaultdict
from importlib import resources

import jinja2
from markupsafe import Markup, escape

from mcp_sub_server import __version__
from mcp_sub_server.runner.reports.grouping import problem_groups
from mcp_sub_server.runner.reports.results import Report, Result, counted, outcomes_of, tally
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.redaction import redact_text

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}


def to_page(report: Report) -> str:
    # Group of cases -> case -> the suite's column -> its result.
    table: dict[str, dict[str, dict[int, Result]]] = defaultdict(lambda: defaultdict(dict))
    for column, suite in enumerate(report.suites):
        for result in suite.results:
            table[result.case.partition("/")[0]][result.case][column] = result
    anchors = {id(result): f"log-{number}" for number, result in enumerate(report.results)}
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: redact_text(value) if type(value) is str else value,
    )
    environment.filters.update(
        anchor=lambda result: anchors[id(result)], marked=_mark_invisible, printable=printable
    )
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return environment.from_string(template).render(
        version=__version__,
        report=report,
        problems=problem_groups(*report.suites),
        table=table,
        counted=counted,
        tally=tally,
        outcomes_of=outcomes_of,
        entries_to_fold=_entries_to_fold,
    )


def _mark_invisible(data: str) -> Markup:
    """Names each character that cannot be seen, in a style that no text can have."""
    return Markup(
        _NOT_PLAIN_ASCII.sub(lambda match: _marked(match[0]), str(escape(redact_text(data))))
    )


def _marked(character: str) -> str:
    code = ord(character)
    if character.isprintable():
        return character
    if character in "\r\n":
        return f'<mark class="eol">{_ESCAPES[character]}</mark>' + "\n" * (character == "\n")
    is_byte = code < 0x80 or 0xDC80 <= code <= 0xDCFF
    name = f"\\x{code & 0xFF:02X}" if is_byte else f"U+{code:04X}"
    return f"<mark>{_ESCAPES.get(character, name)}</mark>"


def _entries_to_fold(result: Result) -> int:
    """So that a log opens just before the first record that its verdict cites."""
    cited = (at for at, entry in enumerate(result.log) if entry.number in result.verdict.records)
    return max(0, next(cited, 0) - 2)
