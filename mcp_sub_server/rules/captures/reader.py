"""The one reader of files, for `check` and `view`. It detects the format from the content."""

import re

from mcp_sub_server.rules.captures import curl, har, labels, plain, trace_files, wire_log
from mcp_sub_server.rules.captures.capture import NOT_AS_JSON, Capture, Run, UnreadableCapture
from mcp_sub_server.rules.captures.logs import find_in_log
from mcp_sub_server.trace.log import printable

MAX_BYTES = 128 * 2**20

# At the start of a file, and so also wherever two files were joined.
_BYTE_ORDER_MARK = re.compile(r"^\ufeff|(?<=[}\]])\ufeff(?=[{\[]|HTTP/)", re.MULTILINE)
# curl redraws its meter after a CR, which ends no line.
_PROGRESS_METER = re.compile(r"\r(?=[ \d]{2}\d +\d)")
_CODE_FENCE = re.compile(r"^[ \t]*```\w*[ \t]*$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_ADVICE = (
    'it holds no frames: no JSON with "jsonrpc" was found. If it is a log of summaries, turn on '
    "its most verbose level, or record the traffic with `mcp-sub-server tap`"
)


def read(data: bytes) -> Capture:
    if len(data) > MAX_BYTES:
        raise UnreadableCapture(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    # A byte that is not UTF-8 spoils its own line only.
    text = data.decode(errors="surrogateescape")
    text = re.sub(r"\r\n?", "\n", _PROGRESS_METER.sub(" ", text))
    text = _CODE_FENCE.sub("", _BYTE_ORDER_MARK.sub("", text))
    if not text.strip():
        raise UnreadableCapture("it is empty, and so holds no frames")
    if trace_files.is_trace(text):
        return trace_files.read(text)
    runs = har.read(text) or wire_log.read(text) or curl.read(text) or _read_messages(text)
    if not runs:
        is_utf_16 = "\0" in text[:100]
        raise UnreadableCapture("it is not UTF-8: save the file as UTF-8" if is_utf_16 else _ADVICE)
    return Capture(runs)


def _read_messages(text: str) -> list[Run]:
    if events := plain.find_in_event_stream(text):
        run = Run("capture")
        for found in events:
            run.add_message(found, first=True)
        return [run]
    if messages := plain.find_in_json(text):
        groups = {"capture": messages}
    else:
        messages = find_in_log(_COLOUR.sub("", text))
        if all(found.unreadable == NOT_AS_JSON for found in messages):
            return []
        groups = labels.by_conversation(messages)
    runs = [Run(printable(name)) for name in groups]
    for run, group in zip(runs, groups.values(), strict=True):
        for found in group:
            run.add_message(found)
    return runs
