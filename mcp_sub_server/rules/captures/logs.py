"""Frames among other text: anywhere in a log's line, or inside an envelope.

Every frame has the member "jsonrpc", and that is all we go by. No logger has a parser of its own.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from mcp_sub_server.rules.captures.capture import CUT, NOT_AS_JSON, Found, to_bytes
from mcp_sub_server.rules.captures.spans import LineCounter, end_of
from mcp_sub_server.rules.decode import json_text

MENTIONS_JSONRPC = re.compile(r"""jsonrpc\\*+["']?\s*+[:=]\s*+\\*+["']?\d""")
# A cut can leave valid JSON behind, which then lacks members.
TRUNCATION_MARK = re.compile(
    r"(?:\.\.\.|…|[\[(<])[\w +]{0,24}(?:truncated|omitted|more (?:char|byte))", re.IGNORECASE
)

# An object, a batch, or a quoted string that holds either.
_OPENING = re.compile(
    r'(?:\[\s*+)?\{\s*+"|(?P<quoted>"(?:[^"\\\n{]{0,200}+)\{(?:\\n| )*+\\")|jsonrpc'
)
_STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_STRING_MEMBER = re.compile(r'"(\w+)"\s*:\s*"([^"{]*)"')
_MAX_PREFIX = 400
_MAX_WRAPPINGS = 3


def find_in_log(text: str, wrappings: int = 0) -> list[Found]:
    found: list[Found] = []
    lines, position = LineCounter(text), 0
    while opening := _OPENING.search(text, position):
        start = opening.start()
        if text.startswith("[", start) and text[start + 1] in " \t\n" and not wrappings:
            position = start + 1  # an indented list of entries, each with a line of its own
            continue
        end, inside = _take(text, opening, wrappings)
        if inside:
            line, prefix = lines.at(start), _prefix(text, position, start)
            if found and found[-1].line == line and not any(map(str.isalnum, prefix)):
                prefix = found[-1].prefix
            found += [replace(it, line=line, prefix=prefix + it.prefix) for it in inside]
        position = end
    return found


def _take(text: str, opening: re.Match[str], wrappings: int) -> tuple[int, list[Found]]:
    """Where the thing that opens here ends, and the frames in it."""
    start = opening.start()
    if opening[0] == "jsonrpc":
        if not MENTIONS_JSONRPC.match(text, start):
            return opening.end(), []
        end = _end_of_line(text, start)
        return end, [Found(0, text[start:end], unreadable=NOT_AS_JSON)]
    if opening["quoted"]:
        if string := _STRING.match(text, start):
            with suppress(ValueError):
                return string.end(), _in_string(json.loads(string[0], strict=False), wrappings)
        end = _end_of_line(text, start)
        return end, _cut(text[start:end])
    end, is_closed = end_of(text, start)
    span = text[start:end]
    if is_closed and "jsonrpc" not in span:
        return end, []
    parsed = json_text.parse(to_bytes(span))
    if parsed.not_json:
        end = _end_of_line(text, end)
        why = "it is not UTF-8" if parsed.not_json == "not UTF-8" else CUT
        return end, [replace(it, unreadable=why) for it in _cut(text[start:end])]
    batch = parsed.value if isinstance(parsed.value, list) else [parsed.value]
    if parsed.beyond_limit or all(map(_is_frame, batch)):
        return end, [_whole(span)]
    return end, [found for value in batch for found in _in_envelope(value, {}, wrappings)]


def _is_frame(value: Any) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value


def _whole(text: str) -> Found:
    mark = TRUNCATION_MARK.search(text)
    return Found(0, text, unreadable=f'the logger may have cut it, at "{mark[0]}"' if mark else "")


def _cut(text: str) -> list[Found]:
    """Some senders put "jsonrpc" last, so a truncated frame may lack it."""
    if re.match(r'\{\s*"(jsonrpc|method|result|error)"\s*:', text):
        return [Found(0, text, unreadable=CUT)]
    before, is_frame, _ = text.partition("jsonrpc")
    envelope = dict(_STRING_MEMBER.findall(before[:_MAX_PREFIX]))
    return [Found(0, text, unreadable=CUT, envelope=envelope)] if is_frame else []


def _in_string(text: str, wrappings: int) -> list[Found]:
    if wrappings == _MAX_WRAPPINGS or "jsonrpc" not in text:
        return []
    return find_in_log(text.encode(errors="replace").decode(), wrappings + 1)


def _in_envelope(value: Any, outer: dict[str, str], wrappings: int) -> Iterator[Found]:
    if _is_frame(value):
        yield replace(_whole(orjson.dumps(value).decode()), envelope=outer)
    elif isinstance(value, str):
        for found in _in_string(value, wrappings):
            yield replace(found, envelope=outer | found.envelope)
    elif isinstance(value, list):
        for item in value:
            yield from _in_envelope(item, outer, wrappings)
    elif isinstance(value, dict):
        labels = {name: str(it) for name, it in value.items() if _is_label(it)}
        labels = dict(list((outer | labels).items())[:32])
        for name, item in value.items():
            # The member that holds the frame may be named for its direction.
            yield from _in_envelope(item, labels | {"": name}, wrappings)


def _is_label(value: Any) -> bool:
    return (
        isinstance(value, str | int | float)
        and len(str(value)) < _MAX_PREFIX
        and "{" not in str(value)
    )


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _prefix(text: str, earliest: int, start: int) -> str:
    """What precedes a frame on its line, or else the line above."""
    before = text[max(earliest, start - _MAX_PREFIX) : start].rstrip()
    return before.rpartition("\n")[2]
