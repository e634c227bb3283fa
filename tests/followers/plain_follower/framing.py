"""From pieces of bytes to lines, and from lines to events."""

import codecs
import re

from . import Failure, Lost
from .switches import on

_LINE_END = re.compile(r"\r\n|\r|\n")


def _decoded(pieces, encoding):
    if on("decodes-each-read"):
        return (piece.decode(encoding, "replace") for piece in pieces)
    errors = "replace" if on("replaces-bad-bytes") else "surrogateescape"
    return filter(None, map(codecs.getincrementaldecoder(encoding)(errors).decode, pieces))


def _lines(texts, split):
    begun = []
    for text in texts:
        *whole, rest = split(text)
        for line in whole:
            yield "".join([*begun, line])
            begun = []
        begun.append(rest)


def stdio_lines(pieces):
    if on("splits-at-unicode-separators"):
        return _lines(
            _decoded(pieces, "utf-8"), lambda text: re.split("[\n\x85\u2028\u2029]", text)
        )
    if on("read-is-a-line"):
        return (line for text in _decoded(pieces, "utf-8") for line in text.split("\n") if line)
    return _lines(_decoded(pieces, "utf-8"), _split_at_lf)


def _split_at_lf(text):
    if on("needs-line-end-at-once") and not text.endswith("\n"):
        raise Failure("a line is cut short")
    return text.split("\n")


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
        if on("no-bare-cr"):
            return re.split("\r?\n", text)
        skip, after_cr = after_cr and text[0] == "\n", text[-1] == "\r"
        return _LINE_END.split(text[skip and not on("crlf-in-one-read") :])

    if on("first-event-of-a-read"):
        pieces = (b"".join(it.partition(b"\n\n")[:2]) for it in pieces)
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
        for line in map(_repaired, _event_lines(pieces)):
            field, colon, value = line.partition(": " if on("needs-space") else ":")
            field = field.lower() if on("field-names-any-case") else field
            value = value.replace("data: ", "") if on("strips-every-prefix") else value
            value = value.removeprefix(" ")
            _check_line(line, field, colon)
            if field == "event" and not (name and on("first-name-wins")):
                name = value
            elif field == "data":
                data.append(value)
            elif field == "id" and "\0" not in value:
                event_id = value
            elif field == "retry" and (value.isdecimal() or on("parses-any-retry")):
                self.retry_seconds = 0.001 if on("ignores-retry") else int(value) / 1000
            if line and not (field == "data" and on("dispatches-each-line")):
                continue
            self.last_id = event_id
            if not data and on("dispatches-empty-blocks"):
                raise Failure("an event is empty")
            if data and (name or not on("needs-event-name")):
                for text in data if on("parses-each-data-line") else ["\n".join(data)]:
                    yield name or "message", text
            name, data = name * (on("name-lingers") and not data), []


def _repaired(line):
    if on("finds-data-anywhere") and "data:" in line:
        return line[line.index("data:") :]
    if on("takes-bare-json") and line.startswith("{"):
        return f"data: {line}"
    return line.removeprefix("\ufeff") if on("strips-every-bom") else line


def _check_line(line, field, colon):
    is_unknown = field not in ("", "event", "data", "id", "retry")
    if line and (
        (on("rejects-comments") and not field)
        or (on("rejects-unknown-fields") and is_unknown)
        or (on("needs-colon") and not colon)
        or (on("caps-lines-at-64-kib") and len(line) > 2**16)
    ):
        raise Failure(f"invalid response: {line[:40]}")
