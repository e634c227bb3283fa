"""The result of reading a file, and the methods by which each format's reader builds it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from mcp_sub_server.rules.model import Side
from mcp_sub_server.trace.records import Kind, Record

CUT = "it is not whole JSON: the logger may have cut it"
NOT_AS_JSON = "it was printed in another notation than one line of JSON"

Headers = list[tuple[str, str]]


class UnreadableCapture(ValueError):
    pass


@dataclass(slots=True)
class Found:
    """The text of one message or batch, and its context in the file."""

    line: int
    text: str
    sender: Side | None = None
    # Why the text cannot be checked.
    unreadable: str = ""
    event_type: str = "message"
    # In a log: the text before it on its line, and the members of its envelope.
    prefix: str = ""
    envelope: dict[str, str] = field(default_factory=dict)
    time: float = 0

    @property
    def data(self) -> bytes:
        return to_bytes(self.text)


def to_bytes(text: str) -> bytes:
    """The bytes of the file again, those that are not UTF-8 too."""
    return text.encode(errors="surrogateescape")


@dataclass(slots=True)
class Run:
    """The traffic of one server."""

    name: str
    records: list[Record] = field(default_factory=list)
    # A record's number -> its line in the file.
    lines: dict[int, int] = field(default_factory=dict)
    # Of the records that are added next, in seconds since the epoch. 0 where nothing says.
    time: float = 0

    def add(self, line: int, kind: Kind, wire: int, data: bytes = b"", **fields: Any) -> None:
        n = len(self.records) + 1
        self.records.append(Record(n, self.time, kind, wire, fields, data))
        self.lines[n] = line

    def add_message(self, found: Found, wire: int = 1, **fields: Any) -> None:
        """A message whose framing is gone. The decoder takes a `captured` record as it is."""
        self.time = found.time or self.time
        if found.unreadable:
            fields["unreadable"] = found.unreadable
        if found.event_type != "message":
            fields["type"] = found.event_type
        kind: Kind = "in" if found.sender == "client" else "out"
        self.add(found.line, kind, wire, found.data, captured=True, sender=found.sender, **fields)

    def add_request(self, wire: int, verb: str, target: str, headers: Headers, body: Found) -> None:
        target = to_bytes(target).decode("latin-1")
        fields = {"verb": verb, "target": target, "http": "1.1", "headers": _as_shown(headers)}
        if body.unreadable:
            fields["unreadable"] = body.unreadable
        self.add(body.line, "request", wire, body.data, captured=True, **fields)

    def add_response_head(self, line: int, wire: int, status: int, headers: Headers) -> None:
        lines = [f"HTTP/1.1 {status} ", *(f"{name}: {it}" for name, it in _as_shown(headers))]
        self.add(line, "out", wire, "\r\n".join([*lines, "", ""]).encode("latin-1"), step="head")


def _as_shown(headers: Iterable[tuple[str, str]]) -> Headers:
    """A capture shows a body decoded, with line ends of its own: two headers are now wrong."""
    return [
        (to_bytes(name).decode("latin-1"), to_bytes(value).decode("latin-1"))
        for name, value in headers
        if name.lower() not in ("content-length", "content-encoding")
    ]


@dataclass(frozen=True, slots=True)
class Capture:
    runs: list[Run]
    # What was wrong with the file itself, and was skipped.
    warnings: list[str] = field(default_factory=list)
