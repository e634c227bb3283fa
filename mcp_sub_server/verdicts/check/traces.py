"""Finding the frames in one of our traces, from its bytes alone and not from its annotations."""

from bisect import bisect
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace

import orjson

from mcp_sub_server.protocol import headers, sse
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record
from mcp_sub_server.verdicts.check.model import Frame, UnreadableCapture, member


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


@dataclass(slots=True)
class _Wire:
    """One HTTP exchange, or one pair of pipes."""

    # The session that it belongs to, once that is known.
    conversation: Hashable
    is_http: bool = False
    version_header: str = ""
    status: int = 0
    events: sse.Parser | None = None
    # A JSON body, or a line of stdout, and the line of the trace that last added to it.
    pending: bytearray = field(default_factory=bytearray)
    pending_line: int = 0
    found: list[Frame] = field(default_factory=list)


class _Run:
    def __init__(self, name: str) -> None:
        self._name = name
        self._wires: list[_Wire] = []
        self._by_number: dict[int, _Wire] = {}
        self._event_ids: set[tuple[Hashable, str, bytes]] = set()
        self._gaps: list[int] = []

    def take(self, line: int, record: Record) -> None:
        if record.kind == "gap":
            self._gaps.append(line)
            # What follows on an open wire may begin in the middle of an event.
            self._by_number = {n: wire for n, wire in self._by_number.items() if not wire.is_http}
        elif record.kind == "request":
            self._take_request(line, record)
        elif record.kind == "in":
            wire = self._by_number.get(record.wire) or self._open(record.wire, line)
            if record.data.strip():
                wire.found.append(Frame.parse(line, record.data, "client"))
        elif record.kind == "out" and record.wire in self._by_number:
            self._take_output(self._by_number[record.wire], line, record)

    def _open(self, number: int, conversation: Hashable) -> _Wire:
        self._wires.append(wire := _Wire(conversation))
        self._by_number[number] = wire
        return wire

    def _take_request(self, line: int, record: Record) -> None:
        sent = {name.lower(): value for name, value in record.fields["headers"]}
        # HTTP+SSE names its session in the query of the URL that the endpoint event gave.
        query = record.fields["target"].partition("?")[2]
        session = sent.get(headers.SESSION_ID.lower()) or ("session" in query.lower() and query)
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
            if headers.media_type(sent.get("content-type", "")) == sse.MEDIA_TYPE:
                wire.events = sse.Parser(2**31)
        elif wire.events:
            for event in wire.events.feed(record.data):
                self._take_event(wire, line, event)
        elif record.data:
            wire.pending += record.data
            wire.pending_line = line
            if not wire.is_http and b"\n" in record.data:
                *ended, wire.pending = wire.pending.split(b"\n")
                wire.found += [Frame.parse(line, bytes(each), "server") for each in ended]

    def _take_event(self, wire: _Wire, line: int, event: sse.Event) -> None:
        if event.type == "endpoint":
            wire.conversation = event.data.decode("latin-1").partition("?")[2] or wire.conversation
        elif event.data:
            if event.id:  # a resumed stream says again what may not have arrived
                if (key := (wire.conversation, event.id, event.data)) in self._event_ids:
                    return
                self._event_ids.add(key)
            wire.found.append(Frame.of_event(line, event))

    def frames(self) -> Iterator[Frame]:
        for wire in self._wires:
            if wire.is_http and wire.pending:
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
