"""What an adapter was told and what it wrote back, read from a trace.

Each line is an event, `adapter/command`, `adapter/reply` or `adapter/event`, with the line as its
data. A judge can thus compare it with the wire, by value and by order.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from mcp_sub_server.protocol.jsonrpc import Json, members
from mcp_sub_server.trace.records import Record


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


def commands_in(records: Sequence[Record]) -> list[RecordedCommand]:
    """In the order in which they were sent."""
    commands: dict[int, RecordedCommand] = {}
    for record in records:
        event = record.fields.get("event")
        if event == "adapter/command":
            commands[record.fields["command"]] = RecordedCommand(record)
        elif command := commands.get(record.fields.get("command", 0)):
            if event == "adapter/reply":
                command.replied = record
            elif event == "adapter/event":
                command.progress.append(record)
    return list(commands.values())


def line_of(record: Record) -> Json:
    """Empty if the record has `omitted`: the line was too long for the trace to hold it whole."""
    try:
        return members(json.loads(record.data))  # unlike orjson, it keeps large integers
    except (ValueError, RecursionError):
        return {}
