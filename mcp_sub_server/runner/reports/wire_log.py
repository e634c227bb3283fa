"""The part of a trace that the HTML report shows behind a verdict."""

from collections.abc import Sequence
from typing import NamedTuple

from mcp_sub_server.trace.log import log_lines, printable
from mcp_sub_server.trace.records import Record

_FIRST_RECORDS, _LAST_RECORDS = 120, 10
_MAX_CHARACTERS = 1200


class LogEntry(NamedTuple):
    number: int
    kind: str
    # What happened, in our words.
    label: str
    # The bytes, unescaped. One that is not UTF-8 is a lone surrogate, as in `surrogateescape`.
    data: str = ""
    omitted_bytes: int = 0


def wire_log(records: Sequence[Record], cited: Sequence[int]) -> list[LogEntry]:
    """The start of a trace, its end, and the records that the verdict cites."""
    labelled = [(record, label) for record in records if (label := _label(record))]
    kept: list[LogEntry] = []
    for at, (record, label) in enumerate(labelled):
        if at < _FIRST_RECORDS or at >= len(labelled) - _LAST_RECORDS or record.n in cited:
            kept.append(_entry(record, label))
        elif kept[-1].kind != "gap":
            kept.append(LogEntry(record.n, "gap", "records are left out here"))
    return kept


def _entry(record: Record, label: str) -> LogEntry:
    data = record.shown_data
    # Cut after decoding: half a character would look like a fault. UTF-8 has up to 4 bytes each.
    text = data[: 4 * _MAX_CHARACTERS].decode(errors="surrogateescape")[:_MAX_CHARACTERS]
    omitted = len(data) - len(text.encode(errors="surrogateescape"))
    return LogEntry(record.n, record.kind, label, text, omitted + record.fields.get("omitted", 0))


def _label(record: Record) -> str:
    fields, wire = record.fields, f"wire {record.wire}"
    match record.kind:
        case "request":
            request = record.to_json()
            head = [f"{request['verb']} {request['target']} HTTP/{request['http']}"]
            head += [f"{name}: {value}" for name, value in request["headers"]]
            shown = "\n".join(map(printable, head))[:_MAX_CHARACTERS]
            return f"client to server, {wire}\n{shown}"
        case "in":
            return f"client to server, {wire}"
        case "out":
            return f"server to client, {wire}" if record.data else ""
        case "close":
            return f"{wire} ended: {fields['how']} by {fields['by']}"
        case "fault":
            return f"the fault is injected here, on {wire}"
        case "output":
            return f"the client's {fields['stream']}"
        case "exit" if fields.get("ended"):
            return "the client was stopped"
        case "exit":
            return f"the client exited with {fields['code']}"
        case "deadline":
            return f"the deadline: no progress for {fields['seconds']:g} s"
        case "event" if fields["event"] == "adapter/command":
            return "to the adapter"
        case "event" if fields["event"] in ("adapter/reply", "adapter/event"):
            return "from the adapter"
        case _:
            return "\n".join(text for _, text in log_lines(record))
