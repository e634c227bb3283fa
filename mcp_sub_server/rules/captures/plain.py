"""Plain streams of frames: JSON values one after another, or the body of an event stream.

A peer wrote all of such a stream, so what is not a frame in it is an error.
"""

import json
import re
from collections.abc import Iterator

from mcp_sub_server.protocol import sse
from mcp_sub_server.rules.captures.capture import CUT, Found, UnreadableCapture, to_bytes
from mcp_sub_server.rules.captures.logs import MENTIONS_JSONRPC, TRUNCATION_MARK
from mcp_sub_server.rules.captures.spans import LineCounter, end_of
from mcp_sub_server.rules.decode import json_text

_MEMBERS = frozenset({"id", "method", "params", "result", "error"})
_SSE_FIELD = re.compile(r"\s*(data|event|id|retry|):")
_FRAME_OUTSIDE_DATA = re.compile(r"^(?!data:).*jsonrpc", re.MULTILINE)
_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(r"[ \t\n,]*")
_VISIBLE = re.compile(r"\S")
# As in "Sent to the server:" or "-->", on the line above a frame.
_INTRODUCES = re.compile(r"(?:[:>→←]|<-+|<<)\s*$")
# Takes what JSON's grammar does not, such as NaN: each value is parsed again by itself.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len, strict=False)


def find_in_event_stream(text: str) -> list[Found]:
    if not _SSE_FIELD.match(text) or _FRAME_OUTSIDE_DATA.search(text):
        return []
    # Editors add spaces to the ends of lines, and trim the blank line that ends the last event.
    body = to_bytes("\n".join(line.rstrip(" \t") for line in f"{text}\n\n".split("\n")))
    found = [
        Found(event.line, event.data.decode(errors="surrogateescape"), "server", "", event.type)
        for event in sse.Parser(len(body)).feed(body)
        if event.type != "endpoint" and event.data.strip()
    ]
    return _excuse_cuts(found)


def find_in_json(text: str) -> list[Found]:
    """Nothing if it is a log: one whose frames are wrapped, or follow other text."""
    values = list(split_values(text))
    bare = in_a_log = 0
    for index, found in enumerate(values):
        mentions_jsonrpc = bool(MENTIONS_JSONRPC.search(found.text))
        if _is_frame(found.text) or (mentions_jsonrpc and _is_broken_frame(found.text)):
            is_introduced = index > 0 and _INTRODUCES.search(values[index - 1].text[-20:])
            in_a_log += bool(is_introduced)
            bare += not is_introduced
        else:
            in_a_log += mentions_jsonrpc
    if bare <= in_a_log:
        return []
    return _excuse_cuts(values)


def split_values(text: str) -> Iterator[Found]:
    """Each JSON value, and each line of other text. A lone array is a list of values."""
    try:
        spans = list(_values(text, _SPACE, 0))
        if len(spans) == 1 and text[spans[0][0]] == "[":
            spans = list(_values(text[: spans[0][1] - 1], _SEPARATOR, spans[0][0] + 1))
    except RecursionError:
        spans = list(_values_and_lines(text))
    except json.JSONDecodeError as error:
        # One indented document with a syntax error was edited by hand, and no peer sent it so.
        if re.match(r"\s*[{\[][ \t]*\n", text) and _is_one_value(text):
            raise UnreadableCapture(f"line {error.lineno} is not JSON: {error.msg}") from None
        spans = list(_values_and_lines(text))
    lines = LineCounter(text)
    for start, end in spans:
        yield Found(lines.at(start), text[start:end])


def _values(text: str, between: re.Pattern[str], position: int) -> Iterator[tuple[int, int]]:
    while (gap := between.match(text, position)) and gap.end() < len(text):
        position = _SCANNER.raw_decode(text, gap.end())[1]
        yield gap.end(), position


def _values_and_lines(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while visible := _VISIBLE.search(text, position):
        start = visible.start()
        end, is_closed = end_of(text, start) if text[start] in "{[" else (start, False)
        if not (is_closed and text[start] == "{" and text.startswith("{", end)):
            line_end = text.find("\n", end)
            end = len(text) if line_end < 0 else line_end
        yield start, (position := end)


def _is_one_value(text: str) -> bool:
    return text.rstrip().endswith(("}", "]")) and not re.search(r"\n[^\s}\]]", text.strip())


def _is_frame(text: str) -> bool:
    parsed = json_text.parse(to_bytes(text))
    if parsed.beyond_limit:
        return _opens_as_a_frame(text)
    value = parsed.value[0] if isinstance(parsed.value, list) and parsed.value else parsed.value
    if not isinstance(value, dict):
        return False
    # One that lacks "jsonrpc" is a frame all the same, and an invalid one.
    return "jsonrpc" in value or (value.keys() <= _MEMBERS and bool(value.keys() - {"id"}))


def _is_broken_frame(text: str) -> bool:
    return _opens_as_a_frame(text) and bool(json_text.parse(to_bytes(text)).not_json)


def _opens_as_a_frame(text: str) -> bool:
    return bool(re.match(r'[\[\s]*\{\s*"(jsonrpc|id|method|params|result|error)"', text))


def _excuse_cuts(values: list[Found]) -> list[Found]:
    """Do not blame a peer for a frame that is marked as cut, or that the file ends inside."""
    for found in values:
        if _is_broken_frame(found.text):
            is_unfinished = found is values[-1] and not end_of(found.text, 0)[1]
            if is_unfinished or TRUNCATION_MARK.search(found.text):
                found.unreadable = CUT
    return values
