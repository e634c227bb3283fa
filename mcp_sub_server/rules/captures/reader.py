"""The one reader of files, for `check` and `view`. It detects the format from the content.

Each format's reader returns nothing for a text that is not its own, and the strictest is asked
first: a trace, a HAR, our `--wire` log, HTTP as text, a plain stream of frames, and last a log or
a paste. The records that they build are decoded and checked like those of any trace.
"""

import re
from itertools import islice

from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures import har, http_text, labels, logs, plain
from mcp_sub_server.rules.captures.capture import (
    Capture,
    CapturedRun,
    Found,
    LineCounter,
    UnreadableCapture,
    bounded,
    to_bytes,
)
from mcp_sub_server.trace import records
from mcp_sub_server.trace.log import printable
from mcp_sub_server.trace.records import Record

MAX_BYTES = 128 * 2**20
# Time and memory grow with the number of lines and of JSON values, more than with the bytes.
MAX_LINES = 5_000_000
MAX_VALUES = 10_000_000
_MAX_WARNINGS = 10

# At the start of a file, and so also wherever two files were joined.
_BYTE_ORDER_MARK = re.compile(r"\ufeff(?:(?<![^\n]\ufeff)|(?<=[}\]]\ufeff)(?=[{\[]|HTTP/))")
# curl redraws its meter after a CR, which ends no line.
_PROGRESS_METER = re.compile(r"\r(?=[ \d]{2}\d +\d)")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_CODE_FENCE = re.compile(r"^[ \t]*+```\w*+[ \t]*+$", re.MULTILINE)
# Text that was copied from a web page has no-break spaces. Those in a JSON string are data.
_STRING_OR_NO_BREAK_SPACE = re.compile(rf"({logs.STRING.pattern}?)|\xa0")
# A bug report's "Expected response:", and the code block or the JSON below it, which no peer sent.
_EXPECTED = re.compile(
    r"^[ \t#*_]*+Expected[\w ()]{0,40}+[:*_ \t]*+\n\s*+"
    r"(?:```(?:[^`]|`(?!``))*+```|\{.*+(?:\n[ \t\"}\]].*+)*+)",
    re.MULTILINE | re.IGNORECASE,
)
_NAMES_A_METHOD = re.compile(r"jsonrpc|\bmethod=|\b(?:tools|resources|prompts|notifications)/\w")


def read(data: bytes) -> Capture:
    if len(data) > MAX_BYTES:
        raise UnreadableCapture(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    if max(data.count(b"\n"), data.count(b"\r")) > MAX_LINES:
        raise UnreadableCapture(f"it has more than the limit of {MAX_LINES:,} lines")
    # A byte that is not UTF-8 spoils its own line only.
    text = _PROGRESS_METER.sub(" ", data.decode(errors="surrogateescape"))
    text = _BYTE_ORDER_MARK.sub("", text.replace("\r\n", "\n").replace("\r", "\n"))
    if records.FORMAT not in text[:1000] and sum(map(text.count, "{[,")) > MAX_VALUES:
        raise UnreadableCapture(f"it has more than the limit of {MAX_VALUES:,} brackets and commas")
    unfenced = _CODE_FENCE.sub("", text)
    if _is_trace(unfenced):
        capture = read_trace(unfenced)
    else:
        runs = har.read(unfenced) or http_text.read_wire_log(unfenced)
        capture = Capture(runs) if runs else _read_text(text)
        _check_message_count(capture)
    if not capture.runs:
        raise UnreadableCapture(_why_no_frames(text))
    if more := len(capture.warnings[_MAX_WARNINGS:]):
        capture.warnings[_MAX_WARNINGS:] = [f"and {more} more like these"]
    return capture


def _read_text(pasted: str) -> Capture:
    if "\xa0" in pasted:
        pasted = _STRING_OR_NO_BREAK_SPACE.sub(lambda match: match[1] or " ", pasted)
    lines = LineCounter(pasted)
    warnings = [
        f"line {lines.at(block.start())} introduces what was expected, which was left out"
        for block in bounded(_EXPECTED.finditer(pasted))
    ]
    text = _CODE_FENCE.sub("", _EXPECTED.sub(lambda block: "\n" * block[0].count("\n"), pasted))
    if runs := http_text.read_curl(text):
        return Capture(runs, warnings)
    if events := plain.find_in_event_stream(text):
        return Capture([_run("capture", events, first=True)], warnings)
    log = _COLOUR.sub("", text)
    complaints = logs.find_complaints(log)
    if not complaints and (values := plain.find_in_json(text)):
        if not plain.is_paste(values, pasted):
            return Capture([_run("capture", values)], warnings)
        warnings += plain.warn_of_prose(values)
    frames = sorted([*logs.find_frames(log), *complaints], key=lambda found: found.line)
    if all(found.unreadable == logs.NOT_AS_JSON for found in frames):
        return Capture([])
    reported = {found.line for found in frames}
    warnings += [
        f"line {line} reports an error: {error}"
        for line, error in islice(logs.find_errors(log), 1000)
        if line not in reported
    ]
    groups = labels.by_conversation(frames)
    return Capture([_run(printable(name), group) for name, group in groups.items()], warnings)


def _run(name: str, messages: list[Found], **fields: bool) -> CapturedRun:
    run = CapturedRun(name)
    for found in messages:
        run.add_message(found, **fields)
    return run


def _check_message_count(capture: Capture) -> None:
    """Each member of a batch counts as a message."""
    texts = (record.data for run in capture.runs for record in run.records)
    values = (parse_json(text).value if text.startswith(b"[") else None for text in texts)
    list(bounded(member for value in values for member in value or [value]))


def _why_no_frames(text: str) -> str:
    if not text.strip():
        return "it is empty, and so holds no frames"
    if "\0" in text[:8192]:
        is_utf_16 = text.startswith(("\udcff\udcfe", "\udcfe\udcff"))
        return "it is UTF-16: save the file as UTF-8" if is_utf_16 else "it is not a text file"
    why = 'it holds no frames: no JSON with "jsonrpc" was found'
    if _NAMES_A_METHOD.search(text):
        why += (
            ". If it is a log of summaries, turn on its most verbose level, "
            "or record the traffic with `mcp-sub-server tap`"
        )
    return why


# Our own trace files


def _is_trace(text: str) -> bool:
    first = parse_json(to_bytes(text.lstrip().partition("\n")[0])).value
    names = first.keys() if isinstance(first, dict) else set()
    if names >= {"n", "kind", "wire"} or names == {"version", "records"}:
        raise UnreadableCapture(
            "it is part of a trace, which must be JSON Lines that begin with its header line "
            "(from the control API: ?format=jsonl)"
        )
    return records.is_header(first)


def read_trace(text: str) -> Capture:
    """A line that is cut, as the last one is when the server is killed, costs only its record."""
    parts: dict[str, list[CapturedRun]] = {}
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


def _part_for(record: Record, run_id: str, parts: list[CapturedRun]) -> CapturedRun:
    """Numbers start again where two traces of the default run were joined."""
    if not parts or (record.kind != "gap" and record.n <= parts[-1].records[-1].n):
        name = f"{run_id} ({len(parts) + 1})" if parts else run_id
        parts.append(CapturedRun(name, has_exact_times=True))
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
