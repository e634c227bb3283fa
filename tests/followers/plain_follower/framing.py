"""From pieces of bytes to lines, and from lines to events."""

import codecs
import re

from . import Failure, Lost
from .switches import on

_LINE_END = re.compile(r"\r\n|\r|\n")


def _decoded(pieces, encoding):
    if on("decodes-each-read"):
        return (piece.decode(encoding, "replace") for piece in pieces)
    return filter(None, map(codecs.getincrementaldecoder(encoding)("replace").decode, pieces))


def _lines(texts, split):
    begun = []
    for text in texts:
        *whole, rest = split(text)
        for line in whole:
            yield "".join([*begun, line])
            begun = []
        begun.append(rest)


def stdio_lines(pieces):
    if on("read-is-a-line"):
        return (line for text in _decoded(pieces, "utf-8") for line in text.split("\n") if line)
    return _lines(_decoded(pieces, "utf-8"), lambda text: text.split("\n"))


def _event_lines(pieces):
    after_cr = False

    def split(text):
        nonlocal after_cr
        if on("needs-whole-events") and not text.endswith("\n\n"):
            raise Lost("an event is cut short")
        if on("lf-only"):
            return text.split("\n")
        if on("splits-at-unicode-separators"):
            return re.split("\r\n|[\r\n\x85\u2028\u2029]", text)
        skip, after_cr = after_cr and text[0] == "\n", text[-1] == "\r"
        return _LINE_END.split(text[skip:])

    yield from _lines(_decoded(pieces, "utf-8" if on("keeps-bom") else "utf-8-sig"), split)
    if on("dispatches-unfinished"):
        yield ""


class EventReader:
    """Keeps the id and the retry from one connection of a stream to the next."""

    last_id = ""
    retry_seconds = 0

    def events(self, pieces):
        """Yields each event's name and data."""
        name, data, event_id = "", [], self.last_id
        for line in _event_lines(pieces):
            if not line:
                self.last_id = event_id
                if data and (name or not on("needs-event-name")):
                    for text in data if on("parses-each-data-line") else ["\n".join(data)]:
                        yield name or "message", text
                name, data = "", []
                continue
            field, _, value = line.partition(": " if on("needs-space") else ":")
            value = value.removeprefix(" ")
            if field == "event":
                name = value
            elif field == "data":
                data.append(value)
            elif field == "id" and "\0" not in value:
                event_id = value
            elif field == "retry" and value.isascii() and value.isdecimal():
                self.retry_seconds = 0 if on("ignores-retry") else int(value) / 1000
            elif not field and on("rejects-comments"):
                raise Failure(f"invalid response: {line[:40]}")
