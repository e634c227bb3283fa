"""The records of a trace, and their form on disk: see docs/reference/trace.md.

A trace is the numbered list of all that happened in a run: the bytes in both directions, and what
the server did. In memory a record holds the bytes as they were. Credentials are redacted only as it
leaves the process, in `to_json` and `shown_data`. A trace file is JSON Lines: a header, and then a
record on each line.
"""

import base64
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import orjson

from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.trace import redaction

FORMAT = "mcp-sub-server-trace"
VERSION = 1

RecordKind = Literal[
    "request",  # an HTTP request: its line, headers and body
    "in",  # a line on stdin
    "out",  # bytes that went to the client
    "close",  # the end of a wire, and who ended it
    "event",  # what the server did: a read, a subscription, an update
    "finding",  # a rule that the client broke, or in a tap's trace either side
    "fault",  # a case injected its fault
    "output",  # a line that the client under test printed
    "exit",
    "deadline",
    "gap",  # stands for records that were dropped at a size limit
]

# These tie a record to others, or are our own words, so they are not searched for credentials.
_KEPT_FIELDS = frozenset(("session", "id", "event", "step", "method", "answers", "how", "by"))


class Record(NamedTuple):
    n: int
    time: float
    kind: RecordKind
    # One HTTP exchange, or one pair of pipes. 0 if the record belongs to neither.
    wire: int
    # Shared between records, so never changed.
    fields: Mapping[str, Any]
    data: bytes = b""

    @property
    def shown_data(self) -> bytes:
        """The bytes as they may leave the process, with credentials redacted."""
        step = self.fields.get("step")
        if step == "head":
            return redaction.redact_head(self.data)
        may_be_a_url = step in ("endpoint", "raw")
        return redaction.redact(redaction.redact_endpoint(self.data) if may_be_a_url else self.data)

    def request_head(self) -> tuple[str, Sequence[Sequence[str]]]:
        """The target and the headers of a request, as text, and with credentials redacted."""
        target = _text(self.fields["target"])
        headers = [(_text(name), _text(value)) for name, value in self.fields["headers"]]
        return redaction.redact_url(target), redaction.redact_headers(headers, self.data)

    def to_json(self) -> Json:
        """The record as it may leave the process: credentials are redacted here."""
        line: Json = {"n": self.n, "time": self.time, "kind": self.kind, "wire": self.wire}
        line.update(self.fields)
        if self.kind == "request":
            line["target"], line["headers"] = self.request_head()
        else:
            for name in self.fields.keys() - _KEPT_FIELDS:
                line[name] = redaction.redact_value(line[name])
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


# Takes a run's id and one of its records. It must not block.
Sink = Callable[[str, Record], None]


def _text(raw: bytes | str) -> str:
    # Latin-1 keeps each byte of a request's head, whatever it is.
    return raw.decode("latin-1") if isinstance(raw, bytes) else raw


def header_line() -> bytes:
    return orjson.dumps({"format": FORMAT, "version": VERSION}) + b"\n"


def record_line(run_id: str, record: Record) -> bytes:
    return orjson.dumps({"run": run_id, **record.to_json()}) + b"\n"


def dump(run_id: str, records: Sequence[Record]) -> bytes:
    """A whole trace file."""
    for record in records:
        if record.kind in ("request", "in"):
            record.to_json()  # a client may print a credential before it first sends it
    return header_line() + b"".join(record_line(run_id, record) for record in records)


class TraceError(ValueError):
    pass


def is_header(value: Any) -> bool:
    return isinstance(value, dict) and value.get("format") == FORMAT


def load(text: str) -> dict[str, list[Record]]:
    """Run id -> its records, from the text of a whole trace file."""
    runs: dict[str, list[Record]] = {}
    for number, run_id, record in each_line(text):
        if record is None:
            raise TraceError(f"line {number} is not a trace record: it is not JSON")
        runs.setdefault(run_id, []).append(record)
    return runs


def each_line(text: str) -> Iterator[tuple[int, str, Record | None]]:
    """The number of each line, its run's id and its record. None for one that is not JSON."""
    opened = False
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip():
            continue
        try:
            value = orjson.loads(line)
        except ValueError:
            yield number, "", None
            continue
        if is_header(value):
            if value.get("version") != VERSION:
                only = f"this release reads traces of version {VERSION} only"
                raise TraceError(f"line {number}: {only}")
            opened = True
        elif not opened:
            break
        else:
            try:
                run_id, record = value["run"], Record.from_json(value)
            except (ValueError, KeyError, TypeError, AttributeError) as error:
                raise TraceError(f"line {number} is not a trace record: {error}") from None
            yield number, str(run_id), record
    if not opened:
        raise TraceError(f'not a trace: the first line must have "format":"{FORMAT}"')
