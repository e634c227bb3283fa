"""The one reader of files, for `check` and `view`. It detects the format from the content.

Each format's reader returns nothing for a text that is not its own, and the strictest is asked
first: a trace, a HAR, our `--wire` log, HTTP as text, a plain stream of frames, and last a log or
a paste. The records that they build are decoded and checked like those of any trace.
"""

import re
from itertools import islice

from mcp_sub_server.rules.captures import curl, har, labels, logs, plain, trace_files, wire_log
from mcp_sub_server.rules.captures.capture import (
    Capture,
    Found,
    LineCounter,
    Run,
    UnreadableCapture,
    bounded,
)
from mcp_sub_server.rules.decode import json_text
from mcp_sub_server.trace import records
from mcp_sub_server.trace.log import printable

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
    if trace_files.is_trace(unfenced):
        capture = trace_files.read(unfenced)
    else:
        runs = har.read(unfenced) or wire_log.read(unfenced)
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
    if runs := curl.read(text):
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


def _run(name: str, messages: list[Found], **fields: bool) -> Run:
    run = Run(name)
    for found in messages:
        run.add_message(found, **fields)
    return run


def _check_message_count(capture: Capture) -> None:
    """Each member of a batch counts as a message."""
    texts = (record.data for run in capture.runs for record in run.records)
    values = (json_text.parse(text).value if text.startswith(b"[") else None for text in texts)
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
