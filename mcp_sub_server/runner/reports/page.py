"""Results as one self-contained HTML page: the problems, then every case with its wire log."""

import base64
import hashlib
import os
import re
from collections import defaultdict
from pathlib import Path
from urllib.parse import quote

import jinja2
from markupsafe import Markup, escape

from mcp_sub_server.runner.reports.commands import own_command, shell_line
from mcp_sub_server.runner.reports.grouping import otherwise_worse, problem_groups
from mcp_sub_server.runner.reports.markdown import bug_report, script_block
from mcp_sub_server.runner.reports.results import Report, Result, counted, outcomes_of, tally
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.redaction import redact_text

_NOT_PLAIN_ASCII = re.compile(r"[^ -~]")
_ESCAPES = {"\n": r"\n", "\r": r"\r", "\t": r"\t"}

# The page works without it, as where a CI system forbids scripts.
_SCRIPT = """
let opener;
const isOpen = () => document.querySelector(".log:target");
addEventListener("click", ({ target }) => (opener = target.closest("main a") ?? opener));
addEventListener("keydown", ({ key }) => key === "Escape" && isOpen() && (location.hash = "back"));
addEventListener("hashchange", () => isOpen() || opener?.focus());
for (const button of document.querySelectorAll("button.copy")) {
  const text = button.parentElement.querySelector("pre.markdown");
  button.hidden = false;
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(text.textContent);
      button.nextElementSibling.textContent = "Copied.";
    } catch {
      text.parentElement.open = true;
      getSelection().selectAllChildren(text);
      button.nextElementSibling.textContent = "This page may not copy. The text is selected below.";
    }
  };
}
"""


def to_page(report: Report, path: Path | None = None) -> str:
    """`path` is where the page will be, so that its links to traces move with it."""
    # Group of cases -> case -> the suite's column -> its result.
    table: dict[str, dict[str, dict[int, Result]]] = defaultdict(lambda: defaultdict(dict))
    for column, suite in enumerate(report.suites):
        for result in suite.results:
            table[result.case.partition("/")[0]][result.case][column] = result
    anchors = {id(result): f"log-{number}" for number, result in enumerate(report.results)}
    return render(
        "page.html",
        cd=shell_line(["cd", report.folder]),
        anchor=lambda result: anchors[id(result)],
        own_command=own_command,
        link_to=lambda file: _link(Path(file), path.parent if path else Path()),
        worse=otherwise_worse(*report.suites),
        report=report,
        problems=problem_groups(*report.suites),
        table=table,
        outcomes_of=outcomes_of,
        bug_report=lambda group: bug_report(report, group),
        # A script holds nothing of the client's, and redaction would change its bytes.
        script_block=lambda script: escape(script_block(script)),
        download=lambda script: Markup(base64.b64encode(script.encode()).decode()),
    )


def render(template: str, **values: object) -> str:
    """Every value is escaped and redacted as it enters the page."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mcp_sub_server.runner", "reports"),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: redact_text(value) if type(value) is str else value,
    )
    environment.filters.update(marked=_mark_invisible, printable=printable)
    return environment.get_template(template).render(
        script=Markup(_SCRIPT),
        script_hash=base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode(),
        counted=counted,
        tally=tally,
        entries_to_fold=_entries_to_fold,
        **values,
    )


def _link(file: Path, folder: Path) -> str:
    if file.absolute().drive != folder.absolute().drive:
        return file.absolute().as_uri()
    return quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))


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
