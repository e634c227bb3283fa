"""The trace of a run with a case, with the look-ups that a verdict needs."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from mcp_sub_server.grading.terms import DECOY, Habits, Terms
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.rules.decode.decoder import decode
from mcp_sub_server.trace.records import Record

# The events by which a client opens a long-lived stream.
OPENINGS = ("subscriptions/listen", "stream/open")
# The events by which it begins with a server.
GREETINGS = ("initialize", "server/discover")


class Sent(NamedTuple):
    """A message from the client."""

    record: Record
    message: Json


class Evidence:
    def __init__(self, records: Sequence[Record]) -> None:
        resets = [at for at, it in enumerate(records) if it.fields.get("event") == "run/reset"]
        self.records = records[resets[-1] + 1 :] if resets else records
        self._kinds: dict[str, list[Record]] = defaultdict(list)
        for record in self.records:
            self._kinds[record.kind].append(record)
        self.faults = self.of_kind("fault")
        # A stream that a reset ends can begin the next trial before the reset is recorded.
        self._trials = [it for it in records if it.fields.get("event") == "trial"]

    # The case and the client

    @property
    def has_terms(self) -> bool:
        return bool(self._trials)

    @cached_property
    def terms(self) -> Terms:
        members: Json = {}
        for record in (self._trials[-1], *self.faults):
            members.update(record.fields)
        return Terms.from_fields(members)

    @property
    def watched(self) -> bool:
        """`fuzz` started the client, so its output and its exit are known."""
        return bool(self.events("trial/watched"))

    @cached_property
    def habits(self) -> Habits:
        watched = self.events("trial/watched")
        return Habits.from_fields(dict(watched[-1].fields)) if watched else Habits()

    # Records

    def of_kind(self, kind: str) -> list[Record]:
        return self._kinds[kind]

    def first(self, kind: str) -> Record | None:
        return next(iter(self.of_kind(kind)), None)

    def events(self, *names: str, after: int = 0) -> list[Record]:
        found = self.of_kind("event")
        return [record for record in found if record.fields["event"] in names and record.n > after]

    def faults_at(self, *points: str) -> list[Record]:
        return [fault for fault in self.faults if fault.fields.get("moment") in points]

    def sent_after(self, record: Record) -> list[Record]:
        """What the server went on to write on the same wire."""
        return [it for it in self.of_kind("out") if it.wire == record.wire and it.n > record.n]

    # What the client sent

    @property
    def transport(self) -> str | None:
        if any(it.fields["step"] == "endpoint" for it in self.of_kind("out")):
            return "http+sse"
        return "stdio" if self.first("in") else "streamable-http" if self.first("request") else None

    @cached_property
    def messages(self) -> list[Sent]:
        by_number = {it.n: it for it in self.records if it.kind in ("request", "in")}
        return [
            Sent(by_number[message.record], message.value)
            for message in decode(by_number.values())
            if isinstance(message.value, dict)
        ]

    def requests(self, *methods: str) -> list[Sent]:
        return [it for it in self.messages if it.message.get("method") in methods]

    def reads(self, version: int) -> list[Record]:
        """Where it asked for this version of the text, by a read or through the tool."""
        found = self.events("resources/read", "tools/read")
        return [record for record in found if record.fields["version"] == version]

    # What the client printed

    def lines(self, member: str) -> list[Record]:
        """Its lines of JSON that have a "text", an "error", a "warning" or "tools"."""
        return [it for it in self.of_kind("output") if _member_of(it) == member]

    def with_token(self, token: str) -> list[Record]:
        """The lines that show a text with this token."""
        return [
            line
            for line in self.of_kind("output")
            if token in line.fields.get("start", "") or token in line.fields.get("tokens", ())
        ]

    def shown(self, name: str) -> list[Record]:
        """The lines that show the "faulted" or the "final" text. A result may have no token."""
        exact = [it for it in self.lines("text") if it.fields["digest"] == self.terms.digests[name]]
        token = self.terms.tokens.get(name)
        return exact or (self.with_token(token) if token else [])

    def misprinted(self, token: str) -> list[Record]:
        """The lines that were meant to show this text, but are not JSON in UTF-8."""
        return [
            line
            for line in self.of_kind("output")
            if line.fields["stream"] == "stdout" and not _member_of(line)
            if line.data.startswith((b'{"uri"', b'{"text"')) and b'"text"' in line.data
            if token.encode() in line.data and b"jsonrpc" not in line.data
            if self.terms.workload != "call"
        ]

    @cached_property
    def decoy_taken(self) -> list[Record]:
        decoy = self.terms.decoy
        read = [it for it in self.reads(DECOY) if decoy in it.fields["uri"]]
        if read or self.terms.workload != "call":
            return read or self.with_token(decoy) or self.misprinted(decoy)
        # An error message may quote the decoy, and a raw body holds it whatever was made of it.
        ending = self.first("exit")
        is_result = ending and ending.fields["code"] == 0 and not self.habits.prints_raw
        return self.with_token(decoy) if is_result else []


def _member_of(line: Record) -> str:
    return "text" if "digest" in line.fields else line.fields.get("member", "")


def header(request: Record, name: str) -> str | None:
    pairs = request.to_json().get("headers", ())
    return next((value for key, value in pairs if key.lower() == name.lower()), None)
