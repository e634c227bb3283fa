"""Checks a capture, and gives the output of `check`: text for people, and JSON for programs."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from mcp_sub_server.protocol.jsonrpc import Json, RequestId, members
from mcp_sub_server.protocol.revisions import Revision
from mcp_sub_server.protocol.rules import RULES
from mcp_sub_server.protocol.schema import BUILT_IN, show
from mcp_sub_server.protocol.transports import STDIO
from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures.capture import Capture, CapturedRun
from mcp_sub_server.rules.engine import check_trace
from mcp_sub_server.rules.messages import CheckedMessage, DecodedMessage
from mcp_sub_server.trace.log import printable

FORMAT = "mcp-sub-server-check"
VERSION = 1

_STRAY_OUTPUT = (
    "the server wrote something other than JSON-RPC to stdout: send logs and banners to stderr, "
    "including those of its libraries and its start script"
)
_ID_OF_A_RESPONSE = re.compile(
    rb'\{\s*(?:"jsonrpc":\s*"2.0",\s*)?"id":\s*(\d{1,18}|"[ !#-~]{0,80}?"),\s*"(?:result|error)"'
)
# A member of a result -> the method that such a result most likely answers.
_METHOD_OF_RESULT = {
    "tools": "tools/list",
    "content": "tools/call",
    "resources": "resources/list",
    "resourceTemplates": "resources/templates/list",
    "contents": "resources/read",
    "prompts": "prompts/list",
    "messages": "prompts/get",
    "completion": "completion/complete",
}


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
        for checked in check_run(run, revision, answers)
        if checked.problems or not checked.message.head_only
    ]
    return sorted(entries, key=lambda entry: entry.line)


def check_run(
    run: CapturedRun, revision: Revision | None = None, answers: str | None = None
) -> list[CheckedMessage]:
    """The rule engine's result, with notes on faults that the file suggests but cannot prove."""
    messages = check_trace(run.records, revision, answers)
    on_stdout = {record.n for record in run.records if "stdout" in record.fields}
    request_ids = {checked.message.id for checked in messages if checked.message.is_request}
    for previous, checked in zip([None, *messages], messages, strict=False):
        message = checked.message
        is_piped = message.transport == STDIO and message.sender == "server"
        if message.not_json and (is_piped or message.record in on_stdout):
            checked.notes.append(_STRAY_OUTPUT)
        elif message.unreadable and request_ids:
            checked.notes += _likely_wrong_id(message, request_ids)
        elif checked.not_checked and checked.method is None:
            checked.notes += _likely_schema_error(checked)
        elif message.head_only and previous and previous.message.wire == message.wire:
            previous.notes += _likely_wrong_status(previous.message, message)
    return messages


def _likely_wrong_id(cut: DecodedMessage, request_ids: set[RequestId | None]) -> list[str]:
    """For a response that was shortened after its id."""
    match = _ID_OF_A_RESPONSE.match(cut.data)
    if match and (response_id := parse_json(match[1]).value) not in request_ids:
        return [f"its id, {show(response_id)}, is that of no request in the capture"]
    return []


def _likely_wrong_status(sent: DecodedMessage, head: DecodedMessage) -> list[str]:
    """For a notification whose own head is missing, so that its transport is unknown."""
    status = head.exchange.status if head.exchange and not head.exchange.verb else 0
    if sent.method and not sent.is_request and 200 <= status < 300 and status != 202:
        return [f"it got the status {status}, but over Streamable HTTP a notification must get 202"]
    return []


def _likely_schema_error(checked: CheckedMessage) -> list[str]:
    """For a result whose request is missing. Its method is a guess, so this is only a note."""
    result = members(checked.value, "result")
    method = next((method for name, method in _METHOD_OF_RESULT.items() if name in result), None)
    # Sampling and elicitation results have `content` too.
    if not (method and checked.revision) or result.keys() & {"role", "action"}:
        return []
    if violation := BUILT_IN[checked.revision].check(checked.value, method):
        return [f"if this answers {method} in {checked.revision}, it is invalid: {violation}"]
    return []


def summary(entries: Sequence[Entry]) -> dict[str, int]:
    messages = [entry.checked for entry in entries]
    statuses = Counter(checked.status for checked in messages)
    severities = Counter(
        checked.severity(problem) for checked in messages for problem in checked.problems
    )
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
    used = {
        f"{checked.revision}{' assumed' * checked.assumed}"
        for *_, checked in entries
        if checked.revision
    }
    yield (
        _count(counts["messages"], "message")
        + (f" in {len(runs)} conversations" if len(runs) > 1 else "")
        + f" ({', '.join(sorted(used)) or 'no revision'}): "
        f"{counts['valid']} valid, {counts['invalid']} invalid, "
        f"{counts['not_checked']} not checked; {_count(counts['warnings'], 'warning')}"
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
