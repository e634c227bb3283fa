"""Plain streams of frames: JSON values one after another, or the body of an event stream.

A peer wrote all of such a stream, so anything in it that is not a frame is an error. A paste also
has bare frames, but a person wrote the text between them: `is_paste` tells the two apart.
"""

import json
import re
from collections.abc import Iterator
from itertools import islice

from mcp_sub_server.protocol import sse
from mcp_sub_server.protocol.jsonrpc import member
from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures import logs
from mcp_sub_server.rules.captures.capture import (
    MAX_MESSAGES,
    Found,
    LineCounter,
    UnreadableCapture,
    bounded,
    to_bytes,
)
from mcp_sub_server.rules.checks.message import sender_of

_SSE_FIELD = re.compile(r"\s*(data|event|id|retry|):")
_FRAME_OUTSIDE_DATA = re.compile(r"^(?!data:).*jsonrpc", re.MULTILINE)
_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(r"[ \t\n,]*")
_VISIBLE = re.compile(r"\S")
_OPENS_AS_A_FRAME = re.compile(r'[\[\s]*\{\s*"(jsonrpc|id|method|params|result|error)"')
# As in "Sent to the server:" or "-->", on the line above a frame.
_INTRODUCES = re.compile(r"(?:[:>→←]|<-+|<<)\s*$")
# A code fence, a shell's prompt, an HTTP head, an indented frame, or a paragraph after a frame.
_MARK_OF_A_PASTE = re.compile(
    r'^(?:[ \t]*+```|\$ |HTTP/\d|[ \t]++\{"jsonrpc|[ \t]++"jsonrpc"|\{".*+\n\n\w)', re.M
)
# Accepts more than JSON's grammar, such as NaN, since each value is parsed again by itself.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


def find_in_event_stream(text: str) -> list[Found]:
    if not _SSE_FIELD.match(text) or _FRAME_OUTSIDE_DATA.search(text):
        return []
    # Editors add spaces to the ends of lines, and trim the blank line that ends the last event.
    lines = (to_bytes(line.rstrip(" \t") + "\n") for line in f"{text}\n".split("\n"))
    parser = sse.Parser(4 * len(text) + 4)
    found = [
        Found(event.line, event.data.decode(errors="surrogateescape"), "server", "", event.type)
        for event in bounded(event for line in lines for event in parser.feed(line))
        if event.type != "endpoint" and event.data.strip()
    ]
    return _excuse_cuts(found)


def find_in_json(text: str) -> list[Found]:
    """Each JSON value and each line of other text. Nothing for a log, whose frames are not bare."""
    values = list(islice(_split_values(text), MAX_MESSAGES + 1))
    bare = in_a_log = 0
    for index, found in enumerate(values):
        if _is_frame(found.text):
            is_introduced = index > 0 and _INTRODUCES.search(values[index - 1].text[-20:])
            in_a_log += bool(is_introduced)
            bare += not is_introduced
        else:
            in_a_log += bool(logs.MENTIONS_JSONRPC.search(found.text))
            found.on_stdout = found.text[0] != "{" and bool(parse_json(found.data).not_json)
    return _excuse_cuts(list(bounded(values))) if bare > in_a_log else []


def is_paste(values: list[Found], text: str) -> bool:
    """Whether there is text between the frames, in a file that cannot be a server's stdout."""
    if not any(found.on_stdout for found in values):
        return False
    frames = [parse_json(found.data).value for found in values]
    asked = {repr(member(frame, "id")) for frame in frames if member(frame, "method")}
    return bool(_MARK_OF_A_PASTE.search(text)) or any(
        sender_of(frame) == "client"
        or (member(frame, "result") is not None and repr(frame.get("id")) in asked)
        for frame in frames
    )


def warn_of_prose(values: list[Found]) -> list[str]:
    lines = [found.line for found in values if found.on_stdout and "jsonrpc" not in found.text]
    return [
        f"text between the frames was passed over, from line {line} on. "
        "If the server wrote it to stdout, that is a fault: send it to stderr"
        for line in lines[:1]
    ]


def _split_values(text: str) -> Iterator[Found]:
    """A file that is one array is a list of values, and not a batch."""
    try:
        spans = list(islice(_values(text, _SPACE, 0), MAX_MESSAGES + 1))
        if len(spans) == 1 and text[spans[0][0]] == "[":
            items = _values(text[: spans[0][1] - 1], _SEPARATOR, spans[0][0] + 1)
            spans = list(islice(items, MAX_MESSAGES + 1))
    except RecursionError:
        spans = []
    except json.JSONDecodeError as error:
        # One indented document with a syntax error was edited by hand: no peer sent it like that.
        if re.match(r"\s*[{\[][ \t]*\n", text) and _is_one_value(text):
            raise UnreadableCapture(f"line {error.lineno} is not JSON: {error.msg}") from None
        spans = []
    lines = LineCounter(text)
    for start, end in spans or _values_and_lines(text):
        yield Found(lines.at(start), text[start:end])


def _values(text: str, between: re.Pattern[str], position: int) -> Iterator[tuple[int, int]]:
    while (gap := between.match(text, position)) and gap.end() < len(text):
        position = _SCANNER.raw_decode(text, gap.end())[1]
        yield gap.end(), position


def _values_and_lines(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while visible := _VISIBLE.search(text, position):
        start = visible.start()
        end, is_closed = logs.end_of(text, start) if text[start] in "{[" else (start, False)
        if not (is_closed and text[start] == "{" and text.startswith("{", end)):
            end = logs.end_of_line(text, end)
        yield start, (position := end)


def _is_one_value(text: str) -> bool:
    return text.rstrip().endswith(("}", "]")) and not re.search(r"\n[^\s}\]]", text.strip())


def _is_frame(text: str) -> bool:
    """Also for a frame that is not valid JSON, or is beyond our parser's limits."""
    if '"' not in text:
        return False
    parsed = parse_json(to_bytes(text))
    if parsed.beyond_limit or (parsed.not_json and logs.MENTIONS_JSONRPC.search(text)):
        return bool(_OPENS_AS_A_FRAME.match(text))
    value = parsed.value[0] if isinstance(parsed.value, list) and parsed.value else parsed.value
    # A frame that lacks "jsonrpc" is still a frame, and an invalid one.
    return isinstance(value, dict) and (
        "jsonrpc" in value or (value.keys() <= logs.MEMBERS and bool(value.keys() - {"id"}))
    )


def _excuse_cuts(values: list[Found]) -> list[Found]:
    """Do not blame a peer for a frame that was shortened, or that the file ends inside."""
    for found in values:
        if _OPENS_AS_A_FRAME.match(found.text) and parse_json(found.data).not_json:
            found.unreadable = logs.CUT if logs.is_shortened(found.text) else ""
    if values and not values[-1].unreadable and logs.is_unfinished(values[-1].text):
        values[-1].unreadable = logs.ENDS_INSIDE
    return values
