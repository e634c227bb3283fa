"""The parts that a verdict's reason is made of."""

import re

from mcp_sub_server.grading.evidence import Evidence
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

# An injection point's name in the trace -> words for it. ASKED is "read" or "call".
_POINTS = {
    "probe": "the answer to its server/discover probe",
    "hello": "the greeting",
    "initialized": "the answer to notifications/initialized",
    "accepted": "the answer to its POST",
    "open": "the opening of the stream",
    "first_bytes": "the first bytes of the stream",
    "pong": "the answer to its ping",
    "list": "the list",
    "subscribed": "the answer to its subscription",
    "first_read": "the answer to its first ASKED",
    "update": "the update",
    "read": "the answer to its ASKED",
    "final_read": "the answer to its last ASKED",
    "delete": "the answer to its DELETE",
}
# The line of a traceback or a panic that names the error, in Python, JavaScript, Go, Java or Rust.
_NAMES_AN_ERROR = re.compile(
    r"[\w.$]*(Error|Exception)\b[\w \[\]]*:|panic|thread .* panicked|(?i:error|fatal)\b"
)


def point_of(evidence: Evidence, fault: Record | None = None) -> str:
    """Where a fault was injected. By default, the last."""
    words = _POINTS.get((fault or evidence.faults[-1]).fields.get("moment", ""), "the fault")
    return words.replace("ASKED", "read" if evidence.terms.workload == "subscribe" else "call")


def quoted_error(evidence: Evidence) -> str:
    """What the client said had gone wrong, in parentheses, or nothing."""
    if errors := evidence.lines("error"):
        return quoted(errors[0])
    return quoted_stderr(evidence)


def quoted_stderr(evidence: Evidence) -> str:
    """The same, but never a line for a failed call, which would not say why a client crashed."""
    stderr = [
        line.data[:1000].decode(errors="replace").strip(" \t|+-")
        for line in evidence.of_kind("output")
        if line.fields["stream"] == "stderr"
    ]
    if named := [text for text in stderr if _NAMES_AN_ERROR.match(text)]:
        return f" ({_brief(named[-1])})"
    if warnings := evidence.lines("warning"):
        return quoted(warnings[0])
    others = [text for text in stderr if any(map(str.isalpha, text))]
    return f" (its last line on stderr: {_brief(others[-1])})" if others else ""


def quoted(line: Record) -> str:
    return f" ({_brief(line.fields.get('message') or line.fields.get('start', ''))})"


def _brief(text: str) -> str:
    return printable(shorten(text, 160))
