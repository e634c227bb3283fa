"""The result of reading a file, and the methods by which each format's reader builds it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mcp_sub_server.rules.messages import Side
from mcp_sub_server.trace.records import Record, RecordKind

# For files other than traces, where two bytes can make a message that takes kilobytes to check.
MAX_MESSAGES = 250_000

HeaderList = list[tuple[str, str]]
Item = TypeVar("Item")


class UnreadableCapture(ValueError):
    pass


def bounded(messages: Iterable[Item]) -> Iterator[Item]:
    for count, message in enumerate(messages):
        if count == MAX_MESSAGES:
            raise UnreadableCapture(f"it has more than the limit of {MAX_MESSAGES:,} messages")
        yield message


@dataclass(slots=True)
class Found:
    """The text of one message or batch, and its context in the file."""

    line: int
    text: str
    sender: Side | None = None
    # Why the text cannot be checked.
    unreadable: str = ""
    event_type: str = "message"
    # In a log: the text before the frame on its line, and the members of its envelope.
    prefix: str = ""
    envelope: dict[str, str] = field(default_factory=dict)
    # In seconds since the epoch. 0 if the file gives no time.
    time: float = 0
    # The text is not a frame, and the file shows that a server wrote it to stdout.
    on_stdout: bool = False

    @property
    def data(self) -> bytes:
        return to_bytes(self.text)


def to_bytes(text: str) -> bytes:
    """The file's original bytes, including those that are not UTF-8."""
    return text.encode(errors="surrogateescape")


class LineCounter:
    """Gives the line number of each of a rising series of positions in a text."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0
        self._line = 1

    def at(self, position: int) -> int:
        self._line += self._text.count("\n", self._position, position)
        self._position = position
        return self._line


@dataclass(slots=True)
class CapturedRun:
    """The traffic of one server."""

    name: str
    records: list[Record] = field(default_factory=list)
    # A record's number -> its line in the file.
    lines: dict[int, int] = field(default_factory=dict)
    # The time of the records that are added next. 0 if the file gives no time.
    time: float = 0
    # The times were measured on the wire. A log's are missing or coarse.
    has_exact_times: bool = False

    def add(self, line: int, kind: RecordKind, wire: int, data: bytes = b"", **fields: Any) -> None:
        n = len(self.records) + 1
        self.records.append(Record(n, self.time, kind, wire, fields, data))
        self.lines[n] = line

    def add_message(self, found: Found, wire: int = 1, **fields: Any) -> None:
        """Add a message that has lost its framing. The decoder does not split such a record."""
        self.time = found.time or self.time
        if found.unreadable:
            fields["unreadable"] = found.unreadable
        if found.event_type != "message":
            fields["type"] = found.event_type
        if found.on_stdout:
            fields["stdout"] = True
        kind: RecordKind = "in" if found.sender == "client" else "out"
        self.add(found.line, kind, wire, found.data, captured=True, sender=found.sender, **fields)

    def add_request(
        self, wire: int, verb: str, target: str, headers: HeaderList, body: Found
    ) -> None:
        target = to_bytes(target).decode("latin-1")
        fields = {"verb": verb, "target": target, "http": "1.1", "headers": _as_shown(headers)}
        if body.unreadable:
            fields["unreadable"] = body.unreadable
        self.add(body.line, "request", wire, body.data, captured=True, **fields)

    def add_response_head(self, line: int, wire: int, status: int, headers: HeaderList) -> None:
        lines = [f"HTTP/1.1 {status} ", *map(": ".join, _as_shown(headers))]
        self.add(line, "out", wire, "\r\n".join([*lines, "", ""]).encode("latin-1"), step="head")


def _as_shown(headers: Iterable[tuple[str, str]]) -> HeaderList:
    """A capture shows a body decoded, so its length and coding no longer match the headers."""
    return [
        (to_bytes(name).decode("latin-1"), to_bytes(value).decode("latin-1"))
        for name, value in headers
        if name.lower() not in ("content-length", "content-encoding")
    ]


@dataclass(frozen=True, slots=True)
class Capture:
    runs: list[CapturedRun]
    # About the file and not its messages, such as a line that was left out.
    warnings: list[str] = field(default_factory=list)
