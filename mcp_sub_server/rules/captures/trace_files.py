"""Our own trace files."""

from mcp_sub_server.rules.captures.capture import Capture, Run, UnreadableCapture, to_bytes
from mcp_sub_server.rules.decode import json_text
from mcp_sub_server.trace import records
from mcp_sub_server.trace.records import Record


def is_trace(text: str) -> bool:
    first = json_text.parse(to_bytes(text.lstrip().partition("\n")[0])).value
    names = first.keys() if isinstance(first, dict) else set()
    if names >= {"n", "kind", "wire"} or names == {"version", "records"}:
        raise UnreadableCapture(
            "it is part of a trace, which must be JSON Lines that begin with its header line "
            "(from the control API: ?format=jsonl)"
        )
    return records.is_header(first)


def read(text: str) -> Capture:
    """A line that is cut, as the last one is when the server is killed, costs only its record."""
    parts: dict[str, list[Run]] = {}
    damaged: list[int] = []
    try:
        for line, run_id, record in records.each_line(text):
            if record is None:
                damaged.append(line)
                continue
            _check_shape(line, record)
            run = _part_for(record, run_id, parts.setdefault(run_id, []))
            if damaged and record.n > 1 + (last := run.records[-1].n if run.records else 0):
                lost = {"dropped": record.n - last - 1}
                run.records.append(Record(record.n - 1, record.time, "gap", 0, lost))
            run.records.append(record)
            run.lines[record.n] = line
    except records.TraceError as error:
        raise UnreadableCapture(str(error)) from None
    if not parts:
        raise UnreadableCapture("it holds no records")
    warnings = [f"line {line} is cut or damaged, and was left out" for line in damaged]
    return Capture([run for each in parts.values() for run in each], warnings)


def _part_for(record: Record, run_id: str, parts: list[Run]) -> Run:
    """Numbers start again where two traces of the default run were joined."""
    if not parts or (record.kind != "gap" and record.n <= parts[-1].records[-1].n):
        name = f"{run_id} ({len(parts) + 1})" if parts else run_id
        parts.append(Run(name, has_exact_times=True))
    return parts[-1]


def _check_shape(line: int, record: Record) -> None:
    """Check a record's members here, so that the decoder can rely on them."""
    fields = record.fields
    if not (type(record.n) is type(record.wire) is int and type(record.time) in (int, float)):
        fault = "n and wire must be integers, and time a number"
    elif not all(isinstance(text, str) for text in (record.kind, fields.get("step", ""))):
        fault = "kind and step must be strings"
    elif fields.get("sender") not in ("client", "server", None):
        fault = "sender must be client or server"
    elif record.kind == "request" and not _is_request_head(fields.get("headers"), record):
        fault = "a request needs a verb, a target, and headers as pairs"
    else:
        return
    raise UnreadableCapture(f"line {line} is not a trace record: {fault}")


def _is_request_head(headers: object, record: Record) -> bool:
    start = [record.fields.get("verb"), record.fields.get("target")]
    return isinstance(headers, list) and all(
        isinstance(pair, list) and [type(text) for text in pair] == [str, str]
        for pair in (start, *headers)
    )
