"""The log: lines of text that are made from records as they happen.

`log_lines` gives the lines of an event. People grep for these, so their wording is public.
`wire_lines` gives a record's bytes, for `--wire`. Both redact credentials and escape a peer's text,
so that it cannot pass for a line of ours.

`Log` is the sink that prints them. It writes through a `Spool`, so that a terminal or a pipe that
is not being read never blocks the server.
"""

import os
import re
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from mcp_sub_server.protocol.errors import shorten
from mcp_sub_server.trace.records import Record
from mcp_sub_server.trace.redaction import redact_text

LEVELS = ("debug", "info", "warn", "error", "silent")

# Event -> its level, and what follows "[event] ". A line with {uris} is repeated for each.
_EVENTS = {
    "initialize": ("info", "client connected"),
    "server/discover": ("info", "client connected"),
    "initialized": ("debug", "received"),
    "client": ("debug", "name={name} version={version} revision={revision}"),
    "resources/list": ("info", "requested"),
    "resources/templates/list": ("info", "requested"),
    "resources/read": ("info", "uri={uri} version={version}"),
    "resources/subscribe": ("info", "uri={uri}"),
    "resources/unsubscribe": ("info", "uri={uri}"),
    "subscriptions/listen": ("info", "id={id} kinds={kinds}"),
    "subscriptions/end": ("info", "id={id} how={how}"),
    "resource/update": ("info", "uri={uri} version={version}"),
    "run/reset": ("info", "requested"),
    "review/restart": ("info", "version=1"),
    "tools/list": ("info", "requested"),
    "tools/call": ("info", "name={name}"),
    "tools/read": ("info", "uri={uri} version={version}"),
    "prompts/list": ("info", "requested"),
    "prompts/get": ("info", "name={name}"),
    "completion/complete": ("debug", "argument={argument}"),
    "logging/setLevel": ("debug", "level={level}"),
    "input/ask": ("info", "method={method}"),
    "request/stopped": ("debug", "name={name}"),
    "ping": ("debug", "requested"),
    "request/cancel": ("debug", "id={id}"),
    "stream/open": ("debug", "resumed={resumed}"),
    "session/end": ("debug", "reason={reason}"),
    "oauth/challenge": ("info", "status={status}"),
    "oauth/resource-metadata": ("debug", "status={status}"),
    "oauth/server-metadata": ("debug", "status={status}"),
    "oauth/register": ("info", "status={status}"),
    "oauth/authorize": ("info", "status={status}"),
    "oauth/token": ("info", "status={status}"),
    "oauth/refresh": ("info", "status={status}"),
    "refused": ("warn", "method={method} code={code} {message}"),
    "hint": ("warn", "{message}"),
    "error": ("error", "{message}"),
}
_BARE = re.compile(r"[!#-~]+")


def printable(text: str) -> str:
    """Hide credentials, and escape whatever could end a line, move a cursor or reorder text."""
    return _escaped(redact_text(text))


def os_cause(error: OSError) -> str:
    """Outside Windows, asyncio replaces the system's words with "Connect call failed" and such."""
    if (
        sys.platform != "win32" and error.errno and error.errno > 0
    ):  # a resolver's numbers are negative
        return os.strerror(error.errno)
    return error.strerror or str(error)


def _escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def _word(value: Any) -> str:
    """A value as one word, quoted if it could be read as several."""
    if isinstance(value, list):
        return ",".join(map(_word, value)) or "none"
    if isinstance(value, str) and _BARE.fullmatch(value):
        return shorten(value, 2000)
    return shorten(orjson.dumps(value).decode(), 2000)


def _in_a_line(text: str) -> str:
    # Without "] ", a client's text cannot be mistaken for one of our lines by a search.
    return printable(text).replace("] ", "]\\x20")


def log_lines(record: Record) -> list[tuple[str, str]]:
    """The level and text of each log line for a record. Most records have none."""
    fields = record.fields
    if record.kind == "out":
        method = fields.get("method", "")
        if not method.startswith("notifications/"):
            return []
        uri = f" uri={_in_a_line(_word(fields['uri']))}" if "uri" in fields else ""
        return [("info", f"[notification/send] {method}{uri}")]
    if record.kind == "finding":
        return [("warn", f"[finding] rule={fields['rule']} {_in_a_line(fields['detail'])}")]
    if record.kind == "fault":
        return [("info", f"[fault] case={fields['case']}")]
    if record.kind != "event" or fields["event"] not in _EVENTS:
        return []
    event = fields["event"]
    level, template = _EVENTS[event]
    words = {name: value if name == "message" else _word(value) for name, value in fields.items()}
    texts = [template.format_map(words), *(f"uri={_word(uri)}" for uri in fields.get("uris", ()))]
    if "error_description" in fields:  # why a step of a sign-in was refused
        texts[0] += f" {fields.get('error')}: {fields['error_description']}"
    return [(level, f"[{event}] {_in_a_line(text)}") for text in texts]


def wire_lines(record: Record) -> list[str]:
    """A record's bytes for `--wire`: `>` came from the client, `<` went to it."""
    if record.kind == "close":
        return [f"#{record.wire} * {record.fields['how']} by {record.fields['by']}"]
    if record.kind not in ("request", "in", "out"):
        return []
    request = record.to_json() if record.kind == "request" else None  # the body may repeat a header
    text = record.shown_data.decode(errors="backslashreplace")
    if request:
        head = [f"{request['verb']} {request['target']} HTTP/{request['http']}"]
        head += [f"{name}: {value}" for name, value in request["headers"]]
        text = "\n".join([*head, "", text])
    elif record.fields.get("step") == "head":
        text = text.replace("\r\n", "\n")
    arrow = "<" if record.kind == "out" else ">"
    lines = text.removesuffix("\n").split("\n") if text else []
    return [f"#{record.wire} {arrow} {_escaped(line)}".rstrip() for line in lines]


# Writing the lines

MAX_UNWRITTEN_BYTES = 8 * 2**20


class Spool:
    """Writes to a file from a thread, so that a blocked pipe or a full disk stops nothing else."""

    def __init__(
        self,
        fd: int,
        on_error: Callable[[OSError], None] = lambda _: None,
        limit: int | None = None,
    ) -> None:
        self._fd = fd
        self._limit = limit or MAX_UNWRITTEN_BYTES
        self._on_error = on_error
        self._unwritten = bytearray()
        self._changed = threading.Condition()
        self._stopped = False
        threading.Thread(target=self._work, daemon=True).start()

    def write(self, data: bytes, *, past_limit: bool = False) -> bool:
        """False if there is no room, and `data` is dropped."""
        with self._changed:
            if self._stopped or (len(self._unwritten) > self._limit and not past_limit):
                return False
            self._unwritten += data
            self._changed.notify_all()
        return True

    def close(self, timeout: float) -> None:
        """Stop, once all is written or the time is up."""
        with self._changed:
            self._changed.wait_for(lambda: self._stopped or not self._unwritten, timeout)
            self._stopped = True
            self._changed.notify_all()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._unwritten or self._stopped)
                if self._stopped:
                    return
                # Whole lines, since another process may be adding to the same file.
                chunk = self._unwritten[: self._unwritten.find(b"\n", 2**18) + 1 or None]
            written = 0
            try:
                written = os.write(self._fd, chunk)
            except OSError as error:
                self._stopped = True
                with suppress(OSError):
                    self._on_error(error)
            with self._changed:
                del self._unwritten[:written]
                self._changed.notify_all()


class Log:
    def __init__(self, spool: Spool, level: str, *, wire: bool = False) -> None:
        self._spool = spool
        self._levels = LEVELS[LEVELS.index(level) :]
        self._wire = wire
        self._dropped = 0

    def __call__(self, run_id: str, record: Record) -> None:
        lines = wire_lines(record) if self._wire else []
        lines += [text for level, text in log_lines(record) if level in self._levels]
        if lines:
            self.print("\n".join(lines))

    def note(self, topic: str, text: str) -> None:
        """A line that no record stands behind, such as "[error] ...". A silent log has none."""
        if "error" in self._levels:
            self.print(f"[{topic}] {text}")

    def trace_failed(self, error: OSError) -> None:
        self.note("error", f"the trace file gets no more records: {error.strerror}")

    def print(self, text: str) -> None:
        if self._dropped:
            text = f"[log] dropped={self._dropped} while output was blocked\n{text}"
        self._dropped = 0 if self._spool.write(f"{text}\n".encode()) else self._dropped + 1
