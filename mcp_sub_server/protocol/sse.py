"""Server-sent events, written and read as the HTML standard defines them."""

import codecs
import re
from dataclasses import dataclass

MEDIA_TYPE = "text/event-stream"
KEEP_ALIVE = b": keep-alive\n\n"

# Only these end a line. `splitlines` would also split at U+2028, which JSON strings may hold.
_LINE_END = re.compile(rb"\r\n|\r|\n")
# The end of an event.
BLANK_LINE = re.compile(rb"(?:\r\n|\r(?!\n)|\n){2}")


def encode(data: bytes, *, event: str = "message", event_id: str | None = None) -> bytes:
    """One event. `data` is one line, as compact JSON always is."""
    if event_id is None:
        return b"event: %b\ndata: %b\n\n" % (event.encode(), data)
    return b"id: %b\nevent: %b\ndata: %b\n\n" % (event_id.encode(), event.encode(), data)


def priming(event_id: str) -> bytes:
    """An id to resume from, with no message (http.prime)."""
    return b"id: %b\ndata:\n\n" % event_id.encode()


def retry(milliseconds: int) -> bytes:
    return b"retry: %d\n\n" % milliseconds


@dataclass(frozen=True, slots=True)
class Event:
    type: str
    data: bytes
    # The stream's last event id as of this event.
    id: str | None
    # Where its first data line stands, counting from 1.
    line: int


class EventTooLarge(ValueError):
    pass


class Parser:
    """Turns a stream's bytes, cut anywhere, into events. An unfinished event is never returned."""

    def __init__(self, max_event_bytes: int = 32 * 2**20) -> None:
        self.last_event_id: str | None = None
        self.retry_ms: int | None = None
        self._limit = max_event_bytes
        self._partial = bytearray()
        self._after_cr = False
        self._lines = 0
        self._id: str | None = None
        self._type = ""
        self._data = bytearray()
        self._data_line = 0

    def feed(self, chunk: bytes) -> list[Event]:
        if not chunk:
            return []
        # A CR ends its line at once, so the LF of a CRLF may come in the next chunk.
        skip = self._after_cr and chunk.startswith(b"\n")
        self._after_cr = chunk.endswith(b"\r")
        *lines, rest = _LINE_END.split(chunk[1:] if skip else chunk)
        if lines:
            lines[0] = bytes(self._partial) + lines[0]
            self._partial.clear()
        self._partial += rest
        events = [event for line in lines if (event := self._take(line))]
        self._check_size(len(self._partial))
        return events

    def _take(self, line: bytes) -> Event | None:
        self._check_size(len(line))  # as if it had come byte by byte
        self._lines += 1
        if self._lines == 1:
            line = line.removeprefix(codecs.BOM_UTF8)
        if not line:
            return self._dispatch()
        name, _, value = line.partition(b":")
        value = value.removeprefix(b" ")
        if name == b"data":
            if not self._data:
                self._data_line = self._lines
            self._data += value + b"\n"
        elif name == b"event":
            self._type = value.decode(errors="replace")
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) <= 18:
            self.retry_ms = int(value)
        return None  # a comment has the empty name; it and unknown fields are ignored

    def _dispatch(self) -> Event | None:
        if self._id is not None:
            self.last_event_id = self._id or None
        data, event_type = bytes(self._data), self._type or "message"
        self._data.clear()
        self._type = ""
        return Event(event_type, data[:-1], self.last_event_id, self._data_line) if data else None

    def _check_size(self, more: int) -> None:
        if len(self._data) + more > self._limit:
            raise EventTooLarge(f"an event is larger than the limit of {self._limit} bytes")
