"""What has been said so far, to the adapter and on the wire. It is read from the trace alone.

The script reads it as the trace grows, to know when it can go on. The judge reads it again from the
finished trace, so both come to the same result.

Each of the adapter's lines is an event: `adapter/command`, `adapter/reply` or `adapter/event`.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from mcp_sub_server.grading.evidence import ClientMessage, contains, json_object
from mcp_sub_server.protocol import era, meta
from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.protocol.methods import CANCELLED
from mcp_sub_server.rules.decoder import decode
from mcp_sub_server.trace.records import Record

# The events that this workload adds to a trace.
STEP = "script/step/"  # followed by the step's number
END = "script/end"
RECEIVED = "script/received"
ASKED = "script/asked"
CONNECTIONS = "script/connections"


@dataclass(slots=True)
class RecordedCommand:
    sent: Record
    replied: Record | None = None
    progress: list[Record] = field(default_factory=list)

    @property
    def op(self) -> str:
        return str(self.sent.fields["op"])

    @property
    def label(self) -> str | None:
        """The name that the script gave it."""
        return self.sent.fields.get("label")

    @property
    def outcome(self) -> str | None:
        """One of "result", "error" and "unsupported". None if no reply came."""
        return self.replied.fields["outcome"] if self.replied else None

    @property
    def command(self) -> Json:
        return line_of(self.sent)

    @property
    def reply(self) -> Json:
        return line_of(self.replied) if self.replied else {}


def line_of(record: Record) -> Json:
    """Empty if the record has `omitted`: the line was too long for the trace to hold it whole."""
    return json_object(record.data)


class Transcript:
    def __init__(self) -> None:
        self.read_until = 0
        # By label.
        self.commands: dict[str, RecordedCommand] = {}
        # The requests that the server took up, by the label of their command. "" if it has none.
        self.requests: dict[str, list[ClientMessage]] = defaultdict(list)
        self.messages: list[ClientMessage] = []
        self.http_requests: list[Record] = []
        # The server's writes that hold a response to a call.
        self.call_responses: list[Record] = []
        self.events: dict[str, list[Record]] = defaultdict(list)
        self.open_wires: dict[int, Record] = {}
        self.closed_by_client: set[int] = set()
        self.unsupported: RecordedCommand | None = None
        self.commands_by_id: dict[int, RecordedCommand] = {}

    def take(self, record: Record) -> None:
        self.read_until = record.n
        if record.kind in ("request", "in"):
            self.open_wires.setdefault(record.wire, record)
            self.http_requests += [record] * (record.kind == "request")
            values = (message.value for message in decode([record]))
            self.messages += [ClientMessage(record, v) for v in values if isinstance(v, dict)]
        elif record.kind == "out" and record.fields.get("answers") == "tools/call":
            self.call_responses.append(record)
        elif record.kind == "close":
            self.open_wires.pop(record.wire, None)
            if record.fields["by"] == "client":
                self.closed_by_client.add(record.wire)
        elif record.kind == "event":
            self.events[record.fields["event"]].append(record)
            self._take_event(record)

    def _take_event(self, record: Record) -> None:
        fields, event = record.fields, record.fields["event"]
        if event == "adapter/command":
            self.commands_by_id[fields["command"]] = sent = RecordedCommand(record)
            self.commands[sent.label or sent.op] = sent
        elif event == RECEIVED:
            for request in reversed(self.messages):
                is_on_its_wire = request.record.wire == record.wire and "method" in request.message
                if is_on_its_wire and request.message.get("id") == fields["id"]:
                    self.requests[fields["label"]].append(request)
                    break
        elif command := self.commands_by_id.get(fields.get("command", 0)):
            if event == "adapter/event":
                command.progress.append(record)
            elif event == "adapter/reply":
                command.replied = record
                if command.outcome == "unsupported":
                    self.unsupported = command

    def sent(self, wanted: Json) -> list[ClientMessage]:
        return [each for each in self.messages if contains(each.message, wanted)]

    def reported(self, event: str) -> list[tuple[Record, Json]]:
        """The adapter's events of one kind."""
        lines = ((record, line_of(record)) for record in self.events["adapter/event"])
        return [(record, line) for record, line in lines if line.get("event") == event]

    @property
    def is_modern(self) -> bool:
        requests = (sent.message for sent in reversed(self.messages) if "id" in sent.message)
        return era.has_modern_meta(next(requests, {}))

    def capabilities(self, label: str) -> Json:
        """Those that the client had declared for this request."""
        request = self.requests[label][0].message
        if era.has_modern_meta(request):
            return members(meta.of(request), meta.CLIENT_CAPABILITIES)
        return members(self.sent({"method": "initialize"})[-1].message, "params", "capabilities")

    def cancellations(self, label: str) -> list[ClientMessage]:
        request_id = self.requests[label][-1].message["id"]
        return self.sent({"method": CANCELLED, "params": {"requestId": request_id}})
