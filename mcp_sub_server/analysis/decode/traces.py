"""Finding the frames in one of our traces, from the bytes that crossed the wire."""

import zlib
from bisect import bisect
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from urllib.parse import parse_qs

import orjson

from mcp_sub_server.analysis.model import Frame, UnreadableCapture, member
from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.protocol.violation import show
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record

_NO_LIMIT = 2**31  # the file has one already
# So that a small file cannot fill the memory.
_MAX_INFLATION = 20


def frames(text: str) -> list[Frame]:
    """Each frame's line is that of the record which completes it."""
    try:
        runs = {run: iter(found) for run, found in records.load(text).items()}
    except records.TraceError as error:
        raise UnreadableCapture(str(error)) from None
    readers = {run: _Run(run) for run in runs}
    for number, line in enumerate(text.split("\n"), 1):
        if line.strip() and not records.is_header(value := orjson.loads(line)):
            try:
                readers[value["run"]].take(number, next(runs[value["run"]]))
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise UnreadableCapture(f"line {number} is not a trace record: {error!r}") from None
    found = [frame for reader in readers.values() for frame in reader.frames()]
    return sorted(found, key=lambda frame: frame.line)


def frames_of(run: Iterable[Record]) -> list[Frame]:
    """The frames of one run's records, each with its record's number in place of a line."""
    reader = _Run("")
    for record in run:
        reader.take(record.n, record)
    return sorted(reader.frames(), key=lambda frame: frame.line)


def _session_in(url: str) -> str:
    """HTTP+SSE names its session in the URL that the endpoint event gives."""
    return parse_qs(url.partition("?")[2]).get("session", [""])[0]


@dataclass(slots=True)
class _Wire:
    """One HTTP exchange, or one pair of pipes."""

    # The session that it belongs to, once that is known.
    conversation: Hashable
    is_http: bool = False
    version_header: str = ""
    status: int = 0
    events: sse.Parser | None = None
    coding: str = ""
    inflater: "zlib._Decompress | None" = None
    # A JSON body, or a line of stdout, and the line of the trace that last added to it.
    pending: bytearray = field(default_factory=bytearray)
    pending_line: int = 0
    found: list[Frame] = field(default_factory=list)


def _decoded(wire: _Wire, line: int, data: bytes) -> bytes:
    """Part of a body that has a Content-Encoding. What cannot be decoded is not checked."""
    why = f"a body in the coding {show(wire.coding)}"
    if wire.inflater:
        try:
            data = wire.inflater.decompress(data, _MAX_INFLATION * len(data))
            if not wire.inflater.unconsumed_tail:
                return data
            why += f" that inflates more than {_MAX_INFLATION} times"
        except zlib.error:
            why += " that does not inflate"
        wire.inflater = None
    wire.found.append(Frame(line, sender="server", passed_over=why))
    return b""


class _Run:
    def __init__(self, name: str) -> None:
        self._name = name
        self._wires: list[_Wire] = []
        self._by_number: dict[int, _Wire] = {}
        self._event_ids: set[tuple[Hashable, str, bytes]] = set()
        self._gaps: list[int] = []

    def take(self, line: int, record: Record) -> None:
        if "omitted" in record.fields and record.kind in ("request", "in", "out"):
            self._gaps.append(line)
            wire = self._by_number.get(record.wire) or self._open(record.wire, line)
            wire.found.append(Frame(line, passed_over="the trace kept only a part of it"))
        elif record.kind == "gap":
            self._gaps.append(line)
        elif record.kind == "request":
            self._take_request(line, record)
        elif record.kind == "in":
            wire = self._by_number.get(record.wire) or self._open(record.wire, line)
            if record.data.strip():
                wire.found.append(Frame.parse(line, record.data, "client"))
        elif record.kind == "out" and record.fields.get("step") != "stderr":
            if record.wire not in self._by_number:  # its start was lost: only the bytes can tell
                wire = self._open(record.wire, line)
                wire.is_http = not record.data.startswith((b"{", b"["))
                wire.events = sse.Parser(_NO_LIMIT) if wire.is_http else None
            self._take_output(self._by_number[record.wire], line, record)

    def _open(self, number: int, conversation: Hashable) -> _Wire:
        self._wires.append(wire := _Wire(conversation))
        self._by_number[number] = wire
        return wire

    def _take_request(self, line: int, record: Record) -> None:
        head = record._replace(data=b"").to_json()  # as text, which a live record's is not yet
        sent = {name.lower(): value for name, value in head["headers"]}
        session = sent.get(headers.SESSION_ID.lower()) or _session_in(head["target"])
        wire = self._open(record.wire, session or line)
        wire.is_http, wire.version_header = True, sent.get(headers.PROTOCOL_VERSION.lower(), "")
        if record.data:
            wire.found.append(Frame.parse(line, record.data, "client"))

    def _take_output(self, wire: _Wire, line: int, record: Record) -> None:
        if record.fields.get("step") == "head":
            status_line, *lines = record.data.decode("latin-1").split("\r\n")
            sent = {
                name.lower(): value.strip() for name, _, value in (h.partition(":") for h in lines)
            }
            wire.status = int(status_line.split()[1])
            wire.conversation = sent.get(headers.SESSION_ID.lower(), wire.conversation)
            is_stream = headers.media_type(sent.get("content-type", "")) == sse.MEDIA_TYPE
            wire.events = sse.Parser(_NO_LIMIT) if is_stream else None
            wire.coding = sent.get("content-encoding", "").lower()
            wire.inflater = zlib.decompressobj(wbits=31) if wire.coding == "gzip" else None
            return
        data = _decoded(wire, line, record.data) if wire.coding else record.data
        if wire.events:
            for event in wire.events.feed(data):
                self._take_event(wire, line, event)
        elif data:
            wire.pending += data
            wire.pending_line = line
            if not wire.is_http and b"\n" in data:
                *ended, wire.pending = wire.pending.split(b"\n")
                wire.found += [Frame.parse(line, bytes(each), "server") for each in ended if each]

    def _take_event(self, wire: _Wire, line: int, event: sse.Event) -> None:
        if event.type == "endpoint":
            wire.conversation = _session_in(event.data.decode("latin-1")) or wire.conversation
        elif event.data:
            if event.id:  # a resumed stream says again what may not have arrived
                if (key := (wire.conversation, event.id, event.data)) in self._event_ids:
                    return
                self._event_ids.add(key)
            wire.found.append(Frame.of_event(line, event))

    def frames(self) -> Iterator[Frame]:
        for wire in self._wires:
            if wire.pending.strip():
                body = Frame.parse(wire.pending_line, bytes(wire.pending), "server")
                # The body of an HTTP error need not be JSON-RPC.
                if wire.status < 300 or member(body.value, "jsonrpc"):
                    wire.found.append(body)
            for frame in wire.found:
                gaps = bisect(self._gaps, frame.line)
                yield replace(
                    frame,
                    conversation=(self._name, gaps, wire.conversation),
                    after_gap=gaps > 0,
                    version_header=wire.version_header,
                )
