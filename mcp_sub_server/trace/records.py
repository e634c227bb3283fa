"""The records of a trace, and their form on disk: see docs/reference/trace.md."""

import base64
import re
from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import orjson

from mcp_sub_server.protocol.jsonrpc import Json

FORMAT = "mcp-sub-server-trace"
VERSION = 1

Kind = Literal[
    "request",  # an HTTP request: its line, headers and body
    "in",  # a line on stdin
    "out",  # bytes that we wrote
    "close",  # the end of a wire, and who ended it
    "event",  # what the server made of it all: a read, a subscription, an update
    "finding",  # a rule that the client broke
    "fault",  # a case fired
    "output",  # a line that the client under test printed
    "exit",
    "deadline",
    "gap",  # records that a bound removed
]

REDACTED = "[redacted]"
_SECRET = r"authorization|cookie|token|secret|password|api[-_]?key"
_SECRET_HEADER = re.compile(_SECRET, re.IGNORECASE)
_SECRET_QUERY = re.compile(rf"([?&][^=&]{{0,40}}(?:{_SECRET})[^=&]{{0,40}}=)[^&\s]*", re.IGNORECASE)


class Record(NamedTuple):
    n: int
    time: float
    kind: Kind
    # One HTTP exchange, or one pair of pipes. 0 for what happened on none.
    wire: int
    # Shared between records, so never changed.
    fields: Mapping[str, Any]
    data: bytes = b""

    @property
    def shown_data(self) -> bytes:
        """An `endpoint` event repeats a token that came in the query."""
        if self.fields.get("step") != "endpoint":
            return self.data
        return _SECRET_QUERY.sub(rf"\1{REDACTED}", _text(self.data)).encode("latin-1")

    def to_json(self) -> Json:
        """The record as it may leave the process: credentials are redacted here."""
        line: Json = {"n": self.n, "time": self.time, "kind": self.kind, "wire": self.wire}
        line.update(self.fields)
        if self.kind == "request":
            line["target"] = _SECRET_QUERY.sub(rf"\1{REDACTED}", _text(line["target"]))
            line["headers"] = [
                _redact(_text(name), _text(value)) for name, value in line["headers"]
            ]
        if data := self.shown_data:
            try:
                line["text"] = data.decode()
            except UnicodeDecodeError:
                line["base64"] = base64.b64encode(data).decode()
        return line

    @classmethod
    def from_json(cls, line: Json) -> "Record":
        fields = dict(line)
        data = base64.b64decode(fields.pop("base64", "")) or fields.pop("text", "").encode()
        fields.pop("run", None)
        n, time, kind, wire = (fields.pop(name) for name in ("n", "time", "kind", "wire"))
        return cls(n, time, kind, wire, fields, data)


def _text(raw: bytes | str) -> str:
    # Latin-1 keeps each byte of a request's head, whatever it is.
    return raw.decode("latin-1") if isinstance(raw, bytes) else raw


def _redact(name: str, value: str) -> list[str]:
    if name.lower() == "referer":
        value = _SECRET_QUERY.sub(rf"\1{REDACTED}", value)
    return [name, REDACTED if _SECRET_HEADER.search(name) else value]


def header_line() -> bytes:
    return orjson.dumps({"format": FORMAT, "version": VERSION}) + b"\n"


def record_line(run_id: str, record: Record) -> bytes:
    return orjson.dumps({"run": run_id, **record.to_json()}) + b"\n"


def dump(run_id: str, records: Iterable[Record]) -> bytes:
    """A whole trace file."""
    return header_line() + b"".join(record_line(run_id, record) for record in records)


class TraceError(ValueError):
    pass


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def load(text: str) -> dict[str, list[Record]]:
    """Run id -> its records, from the text of a trace file."""
    runs: dict[str, list[Record]] = {}
    opened = False
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = orjson.loads(line)
            if opened and not is_header(value):
                runs.setdefault(value["run"], []).append(Record.from_json(value))
                continue
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise TraceError(f"line {number} is not a trace record: {error}") from None
        if not is_header(value):
            break
        if value.get("version") != VERSION:
            raise TraceError(f"line {number}: this release reads traces of version {VERSION} only")
        opened = True
    if not opened:
        raise TraceError(f'not a trace: the first line must have "format":"{FORMAT}"')
    return runs
