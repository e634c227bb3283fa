"""Finding the frames in a file: JSON values, an event stream, or one of our traces."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace

from mcp_sub_server.analysis.decode import traces
from mcp_sub_server.analysis.model import Frame, UnreadableCapture
from mcp_sub_server.protocol import sse
from mcp_sub_server.trace import records

MAX_BYTES = 128 * 2**20

# What `curl -i` prints before a body.
_HTTP_HEAD = re.compile(r"^HTTP/[\d.]+ \d{3}\b.*\n(?:[\w-]+:.*\n)*", re.MULTILINE)
_SSE_FIELD = re.compile(r"\s*(data|event|id|retry|):")
_BARE_JSON = re.compile(r"^[ \t]*(?:[{\[]|[ \t]data:)", re.MULTILINE)
_INDENTED_DOCUMENT = re.compile(r"\s*[{\[][ \t]*\n")
_SPACE = re.compile(r"[ \t\n]*")
_SEPARATOR = re.compile(r"[ \t\n,]*")
# Only finds where a value ends. Reading it is left to the stricter parser that the server uses.
_SCANNER = json.JSONDecoder(parse_int=len, parse_float=len)


def read(data: bytes) -> list[Frame]:
    if len(data) > MAX_BYTES:
        raise UnreadableCapture(f"it is larger than the limit of {MAX_BYTES // 2**20} MiB")
    try:
        text = re.sub(r"\r\n?", "\n", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UnreadableCapture(f"line {line} is not UTF-8: save the file as UTF-8") from None
    text = _HTTP_HEAD.sub(lambda head: "\n" * head[0].count("\n"), text)
    if _SSE_FIELD.match(text):
        frames = list(_events(text))
    elif records.is_header(Frame.parse(1, text.lstrip().partition("\n")[0].encode()).value):
        frames = traces.frames(text)
    else:
        frames = _json(text)
        _refuse_stray_records(frames)
    if not frames:
        raise UnreadableCapture("it holds no frames")
    return frames


def _refuse_stray_records(frames: list[Frame]) -> None:
    """Pieces of a trace would each be condemned as a bad message."""
    for frame in frames:
        names = frame.value.keys() if isinstance(frame.value, dict) else set()
        if names >= {"n", "kind", "wire"} or names == {"version", "records"}:
            raise UnreadableCapture(
                f"line {frame.line} is part of a trace, which must be JSON Lines that begin with "
                "its header line (from the control API: ?format=jsonl)"
            )


def _events(text: str) -> Iterator[Frame]:
    if stray := _BARE_JSON.search(text):  # an SSE parser would pass over it in silence
        line = text.count("\n", 0, stray.start()) + 1
        raise UnreadableCapture(f"line {line} of the event stream does not begin with a field name")
    # Editors add spaces to the ends of lines, and trim the blank line that ends the last event.
    lines = (line.rstrip(" \t") for line in f"{text}\n\n".split("\n"))
    for event in sse.Parser(MAX_BYTES + 2).feed("\n".join(lines).encode()):
        if event.type != "endpoint" and event.data.strip():
            yield replace(Frame.of_event(event.line, event), from_start=True)


def _json(text: str) -> list[Frame]:
    try:
        spans = list(_spans(text, _SPACE, 0))
    except json.JSONDecodeError as error:
        return _lines_among_noise(text, f"line {error.lineno} is not JSON: {error.msg}")
    except RecursionError:
        raise UnreadableCapture("its JSON is nested too deeply") from None
    if len(spans) == 1 and text[spans[0][0]] == "[":
        start, end = spans[0]
        text = text[: end - 1]
        spans = list(_spans(text, _SEPARATOR, start + 1))
    frames, line, counted = [], 1, 0
    for start, end in spans:
        line, counted = line + text.count("\n", counted, start), start
        frames.append(Frame.parse(line, text[start:end].encode()))
    return frames


def _spans(text: str, between: re.Pattern[str], position: int) -> Iterator[tuple[int, int]]:
    while (gap := between.match(text, position)) and gap.end() < len(text):
        position = _SCANNER.raw_decode(text, gap.end())[1]
        yield gap.end(), position


def _lines_among_noise(text: str, complaint: str) -> list[Frame]:
    """Among messages, a line that is not JSON is its sender's fault and not the file's."""
    if not _INDENTED_DOCUMENT.match(text):
        lines = enumerate(text.split("\n"), 1)
        frames = [Frame.parse(number, line.encode()) for number, line in lines if line.strip()]
        if any(isinstance(frame.value, dict) for frame in frames):
            return frames
    raise UnreadableCapture(complaint)
