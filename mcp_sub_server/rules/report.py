"""The output of `check`: text for people, and JSON for programs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.rules.captures.capture import Capture
from mcp_sub_server.rules.checked import CheckedMessage
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.trace.log import printable

FORMAT = "mcp-sub-server-check"
VERSION = 1


class Entry(NamedTuple):
    line: int
    # The name of its run, where the capture has several.
    run: str | None
    checked: CheckedMessage


def check_capture(
    capture: Capture, revision: Revision | None = None, answers: str | None = None
) -> list[Entry]:
    """In the order of the file. An HTTP head is listed only if it breaks a rule."""
    entries = [
        Entry(run.lines[checked.message.record], run.name if capture.runs[1:] else None, checked)
        for run in capture.runs
        for checked in check_trace(run.records, revision, answers)
        if checked.problems or not checked.message.head_only
    ]
    return sorted(entries, key=lambda entry: entry.line)


def summary(entries: Sequence[Entry]) -> dict[str, int]:
    messages = [entry.checked for entry in entries]
    statuses = Counter(checked.status for checked in messages)
    severities = Counter(it.severity(problem) for it in messages for problem in it.problems)
    return {
        "messages": len(messages),
        "valid": statuses["valid"],
        "invalid": statuses["invalid"],
        "not_checked": statuses["not checked"],
        "errors": severities["error"],
        "warnings": severities["warning"],
    }


def as_json(entries: Sequence[Entry], warnings: Sequence[str] = ()) -> Json:
    return {
        "format": FORMAT,
        "version": VERSION,
        "summary": summary(entries),
        "input_warnings": list(warnings),
        "messages": [
            {"line": line, **({"conversation": run} if run else {}), **message_as_json(checked)}
            for line, run, checked in entries
        ],
    }


def message_as_json(checked: CheckedMessage) -> Json:
    described: Json = {
        "status": checked.status,
        "sender": checked.sender,
        "method": checked.method,
        "revision": checked.revision and checked.revision.name,
        "revision_assumed": checked.assumed,
        "definition": checked.definition,
        "not_checked_because": checked.not_checked or None,
        "problems": [
            {
                "severity": checked.severity(problem),
                "path": problem.path,
                "expected": problem.expected,
                "got": problem.got,
                "rule": problem.rule,
                "link": RULES[problem.rule].link_in(checked.revision),
            }
            for problem in checked.problems
        ],
    }
    return described | ({"notes": checked.notes} if checked.notes else {})


def as_text(entries: Sequence[Entry], name: str) -> str:
    return "\n".join(map(printable, _lines(entries, name)))


def _lines(entries: Sequence[Entry], name: str) -> Iterator[str]:
    links: dict[str, str] = {}
    for line, _, checked in entries:
        for problem in checked.problems:
            what = f"{problem.path}: expected {problem.expected}, got {problem.got}"
            yield f"{name}:{line}: {checked.severity(problem)}: {what} [{problem.rule}]"
            links.setdefault(problem.rule, RULES[problem.rule].link_in(checked.revision))
        if checked.status == "not checked":
            yield f"{name}:{line}: not checked: {checked.not_checked}"
        for note in checked.notes:
            yield f"{name}:{line}: note: {note}"
    if links:
        yield ""
        for rule, link in links.items():
            yield f"[{rule}] {RULES[rule].text}"
            yield f"    {link}"
        yield ""
    counts, runs = summary(entries), {entry.run for entry in entries}
    used = {f"{it.revision}{' assumed' * it.assumed}" for *_, it in entries if it.revision}
    yield (
        _count(counts["messages"], "message")
        + (f" in {len(runs)} conversations" if len(runs) > 1 else "")
        + f" ({', '.join(sorted(used)) or 'no revision'}): "
        f"{counts['valid']} valid, {counts['invalid']} invalid, "
        f"{counts['not_checked']} not checked; {_count(counts['warnings'], 'warning')}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
