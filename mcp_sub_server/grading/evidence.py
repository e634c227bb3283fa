"""The trace of one run of a case, with the look-ups that a verdict needs."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Self

from mcp_sub_server.grading.case import Case
from mcp_sub_server.grading.stored import case_from, to_be_graded
from mcp_sub_server.protocol import era, meta
from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.protocol.revisions import BY_NAME, NEWEST, Revision
from mcp_sub_server.protocol.transports import HTTP_SSE, STDIO, STREAMABLE
from mcp_sub_server.rules.decoder import decode
from mcp_sub_server.rules.engine import Finding, findings
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

# The events by which a client opens a long-lived stream.
OPENINGS = ("subscriptions/listen", "stream/open")

# A client's own timeouts run on while the server gets no CPU. None is so short as this.
HARMLESS_DELAY_SECONDS = 5

# The line of a traceback or a panic that names the error, in Python, JavaScript, Go, Java or Rust.
_NAMES_AN_ERROR = re.compile(
    r"[\w.$]*(Error|Exception)\b[\w \[\]]*:|panic|thread .* panicked|(?i:error|fatal)\b"
)


@dataclass(frozen=True)
class Habits:
    """What the control run showed of a client, for which each case then allows.

    It is the `trial/watched` event of a trace. A workload's subclass has more members.
    """

    # Why the client cannot be tested. Empty if it can.
    problem: str = ""
    # The problem is no defect: its adapter says that it lacks what the workload needs.
    unsupported: bool = False
    name: str = ""
    # The revision that it chose.
    revision: str | None = None
    # "command", "adapter", "conformance-client", "agent" or "bridge".
    driver: str = "command"
    # Its library reports errors to a callback even when nothing is wrong.
    warns: bool = False
    # It closes its stream and opens another, even when nothing is wrong.
    reopens: bool = False
    # The client name of each session, up to the one in which it did the work.
    sessions: Sequence[str] = ()
    # The MUSTs that it breaks with no fault. Each is reported once, and not again in every case.
    broken_rules: Sequence[str] = ()

    @classmethod
    def of(cls, members: Json) -> Self:
        return cls(**{f.name: members[f.name] for f in fields(cls) if f.name in members})


class ClientMessage(NamedTuple):
    record: Record
    message: Json


def has_long_stall(records: Sequence[Record]) -> bool:
    """Whether the server got no CPU for so long, in all, that the client may have timed out."""
    stalls = (record for record in records if _is_event(record, "trial/stalled"))
    seconds: float = sum(stall.fields["seconds"] for stall in stalls)
    return seconds > HARMLESS_DELAY_SECONDS


class Evidence:
    habits_type: ClassVar[type[Habits]] = Habits

    def __init__(self, records: Sequence[Record]) -> None:
        resets = [at for at, record in enumerate(records) if _is_event(record, "run/reset")]
        self.records = to_be_graded(records[resets[-1] + 1 :] if resets else records)
        self._by_kind: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            self._by_kind[record.kind].append(record)
        self.faults = self.of_kind("fault")
        # A stream that a reset ends can begin the next trial before the reset is recorded.
        trials = [record for record in records if _is_event(record, "trial")]
        # The `trial` event, with what turned out otherwise as the faults fired.
        self.trial: Json = {}
        for record in (trials[-1], *self.faults) if trials else ():
            self.trial |= record.fields
        watched = self.events("trial/watched")
        # We started the client, so its output and its exit are known.
        self.is_watched = bool(watched)
        self.habits = self.habits_type.of(dict(watched[-1].fields) if watched else {})

    @cached_property
    def case(self) -> Case:
        return case_from(self.trial)

    # Records

    def of_kind(self, kind: str) -> list[Record]:
        return self._by_kind[kind]

    def first(self, kind: str) -> Record | None:
        return next(iter(self.of_kind(kind)), None)

    def events(self, *names: str, after: int = 0) -> list[Record]:
        found = self.of_kind("event")
        return [record for record in found if record.fields["event"] in names and record.n > after]

    def faults_at(self, *points: str) -> list[Record]:
        return [fault for fault in self.faults if fault.fields.get("moment") in points]

    def sent_after(self, record: Record) -> list[Record]:
        """What the server went on to write on the same wire."""
        return [out for out in self.of_kind("out") if out.wire == record.wire and out.n > record.n]

    def response_has_ended(self, fault: Record) -> bool:
        """Whether the fault was in the response to a POST, which the server has ended."""
        on_its_wire = [record.fields for record in self.records if record.wire == fault.wire]
        is_post = any(each.get("verb") == "POST" for each in on_its_wire)
        return is_post and any(each.get("by") == "server" for each in on_its_wire)

    # What the client sent

    @cached_property
    def transport(self) -> str | None:
        if any(b"event: endpoint\n" in record.data[:20] for record in self.of_kind("out")):
            return HTTP_SSE
        return self.trial.get("transport") or (
            STDIO if self.first("in") else STREAMABLE if self.first("request") else None
        )

    @cached_property
    def revision(self) -> Revision | None:
        """The last one that the client spoke. A modern client need not say who it is."""
        if clients := self.events("client"):
            return BY_NAME[clients[-1].fields["revision"]]
        return NEWEST if self.messages and era.has_modern_meta(self.messages[-1].message) else None

    @cached_property
    def messages(self) -> list[ClientMessage]:
        sent = {record.n: record for record in self.records if record.kind in ("request", "in")}
        return [
            ClientMessage(sent[message.record], message.value)
            for message in decode(sent.values())
            if isinstance(message.value, dict)
        ]

    @cached_property
    def findings(self) -> list[Finding]:
        return findings(self.records)

    @property
    def capabilities(self) -> set[str]:
        """The names of all that the client declared, in either era."""
        declared: set[str] = set()
        for _, message in self.messages:
            declared.update(members(message, "params", "capabilities"))
            declared.update(members(message, "params", "_meta", meta.CLIENT_CAPABILITIES))
        return declared

    def requests(self, *methods: str) -> list[ClientMessage]:
        return [sent for sent in self.messages if sent.message.get("method") in methods]

    # What the client printed

    def lines(self, member: str) -> list[Record]:
        """Its lines of JSON that have this member, such as "text", "error" or "warning"."""
        return [line for line in self.of_kind("output") if member_of(line) == member]

    def quoted_error(self) -> str:
        """What the client said had gone wrong, in parentheses, or nothing."""
        errors = self.lines("error")
        return quoted(errors[0]) if errors else self.quoted_stderr()

    def quoted_stderr(self) -> str:
        """The same, but never a line for a failed call, which would not explain a crash."""
        stderr = [
            line.data[:1000].decode(errors="replace").strip(" \t|+-")
            for line in self.of_kind("output")
            if line.fields["stream"] == "stderr"
        ]
        if named := [text for text in stderr if _NAMES_AN_ERROR.match(text)]:
            return f" ({_brief(named[-1])})"
        if warnings := self.lines("warning"):
            return quoted(warnings[0])
        others = [text for text in stderr if any(map(str.isalpha, text))]
        return f" (its last line on stderr: {_brief(others[-1])})" if others else ""


def contains(value: Any, wanted: Any) -> bool:
    return not first_difference(value, wanted)


def first_difference(value: Any, wanted: Any, path: str = "$") -> tuple[str, Any, Any] | None:
    """The path, what is wanted there, and what is there. An object may have more members."""
    if isinstance(wanted, dict) and isinstance(value, dict):
        pairs = [(value.get(name, ...), wanted[name], f"{path}.{name}") for name in wanted]
    elif isinstance(wanted, list) and isinstance(value, list) and len(value) == len(wanted):
        pairs = [(value[at], item, f"{path}[{at}]") for at, item in enumerate(wanted)]
    else:
        is_equal = value == wanted and isinstance(value, bool) == isinstance(wanted, bool)
        return None if is_equal else (path, wanted, value)
    return next(filter(None, (first_difference(*pair) for pair in pairs)), None)


def json_object(line: bytes) -> Json:
    """A line that a client or an adapter printed. Empty if it is anything else."""
    if b'"' not in line:  # spares a flood of plain lines the cost of an exception
        return {}
    try:
        # Unlike orjson, this takes a BOM, lone surrogates in a damaged text, and large integers.
        return members(json.loads(line))
    except (ValueError, RecursionError):
        return {}


def member_of(line: Record) -> str:
    return "text" if "digest" in line.fields else line.fields.get("member", "")


def quoted(line: Record) -> str:
    return f" ({_brief(line.fields.get('message') or line.fields.get('start', ''))})"


def _brief(text: str) -> str:
    return printable(shorten(text, 160))


def _is_event(record: Record, name: str) -> bool:
    return record.fields.get("event") == name
