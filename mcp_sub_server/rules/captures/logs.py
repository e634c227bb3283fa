"""Frames among other text: anywhere in a line of a log or a paste, or inside an envelope.

A frame is found by its member "jsonrpc", and its end by its brackets alone, since it may be cut or
nested more deeply than any parser goes. No logger has a parser of its own.

A host does not log the output that it could not parse, but it does log its parser's complaint.
`find_complaints` turns such a complaint back into the text that the server wrote.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import orjson

from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures.capture import Found, LineCounter, bounded, to_bytes

CUT = "it is not whole JSON: it may have been cut or edited"
ENDS_INSIDE = "the capture ends inside this message"
NOT_AS_JSON = "it was printed in another notation than one line of JSON"

MEMBERS = frozenset({"id", "method", "params", "result", "error"})
MENTIONS_JSONRPC = re.compile(r"""jsonrpc\\*+["']?\s*+[:=]\s*+\\*+["']?\d""")

# A cut can leave valid JSON behind, which then lacks members.
_TRUNCATION_MARK = re.compile(
    r"(?:\.\.\.|…|[\[(<])[\w +]{0,24}(?:truncated|omitted|more (?:char|byte))", re.IGNORECASE
)
# An object, a batch, or a quoted string that holds either.
_OPENING = re.compile(
    r'(?:\[\s*+)?\{\s*+"|(?P<quoted>"(?:[^"\\\n{]{0,200}+)\{(?:\\n| )*+\\")|jsonrpc'
)
STRING = re.compile(r'"(?:[^"\\\n]++|\\.)*+"')
_STRING_MEMBER = re.compile(r'"(\w+)"\s*:\s*"([^"{]*)"')
_TOKEN = re.compile(rf"{STRING.pattern}?|[{{}}\[\]]|\n(?:[ \t]*+\n)*+")
# How the next line of indented JSON begins. A new message or a new line of a log does not.
_CONTINUATION = re.compile(
    r'[ \t]*+["}\]]|[ \t]++(?:[{\[]|[-\d.eE+]+,?\s*$|(?:true|false|null)\b)', re.M
)
# What a person wrote after a member of indented JSON.
_COMMENT = re.compile(rf'^([ \t]++(?=")(?:{STRING.pattern}|[^"#/\n])++)(?<= )(?:#|//).*', re.M)
_MAX_PREFIX = 400
_MAX_WRAPPINGS = 3

# A parser's complaint, and what must precede it on its line. A server's stderr is in the same log,
# and may hold the same complaint about other JSON, so the line has to be the host's own.
_COMPLAINTS = (
    # JavaScript's JSON.parse. A text that begins with "<" is an HTTP error page.
    (
        re.compile(
            r"Unexpected (?:token '[^<\n]{1,2}', (?:\.\.\.)?\"(?P<text>.{0,40}?)\"(?:\.\.\.)?"
            r" is not valid JSON|token [^<\n] in JSON at|non-whitespace character after JSON)"
        ),
        re.compile(
            r"(?:\[[^\]\d][^\]]*\] \[error\]|\[error\](?: \[[^\]]+\]| Error in MCP connection.*:)"
            r"|Error from MCP server:|^\s*MCP [^:]+:) (?:SyntaxError: )?$"
        ),
    ),
    # VS Code.
    (re.compile(r'Failed to parse message: "(?P<text>.*?)(?:\\n)?"'), re.compile(r"\[warning\] $")),
)
# The Python SDK's client, with pydantic's complaint further down the traceback.
_PYTHON_COMPLAINT = re.compile(
    r"Failed to parse JSONRPC message from server(?:.*+\n){1,30}?"
    r"\s*Invalid JSON: .{0,200}?input_value=['\"](?P<text>.{0,200})['\"], input_type"
)
_ERROR_LINE = re.compile(r"\[error\] (.{1,200})", re.IGNORECASE)


def find_complaints(text: str) -> list[Found]:
    """What a host says that the server wrote to stdout in place of a frame."""
    matches = list(bounded(_PYTHON_COMPLAINT.finditer(text)))
    for complaint, from_a_host in _COMPLAINTS:
        for match in bounded(complaint.finditer(text)):
            prefix = _start_of_line(text, match.start())
            if "{" not in prefix and from_a_host.search(prefix):
                matches.append(match)
    lines, found = LineCounter(text), []
    for match in sorted(matches, key=lambda match: match.start()):
        quoted = match["text"] or ""
        # A parser quotes only the start of the text, which by itself may be JSON.
        shown = quoted if quoted.strip() and parse_json(to_bytes(quoted)).not_json else match[0]
        prefix = _start_of_line(text, match.start())
        found.append(Found(lines.at(match.start()), shown, "server", prefix=prefix, on_stdout=True))
    return found


def find_errors(text: str) -> Iterator[tuple[int, str]]:
    """The number and the text of each line that is logged as an error."""
    lines = LineCounter(text)
    for match in _ERROR_LINE.finditer(text):
        if '"' not in _start_of_line(text, match.start()):
            yield lines.at(match.start()), match[1]


def find_frames(text: str) -> list[Found]:
    if "jsonrpc" not in text and not re.search('"(?:id|method|result|error)"', text):
        return []
    return list(bounded(_frames(_COMMENT.sub(r"\1", text), 0)))


def _frames(text: str, wrappings: int) -> Iterator[Found]:
    """`wrappings` counts the quoted strings that the text was inside."""
    lines, position = LineCounter(text), 0
    last_line, last_prefix = 0, ""
    while opening := _OPENING.search(text, position):
        start = opening.start()
        if text.startswith("[", start) and text[start + 1] in " \t\n" and not wrappings:
            position = start + 1  # an indented list of entries, each with a line of its own
            continue
        end, inside = _take(text, opening, wrappings)
        if inside:
            line, prefix = lines.at(start), _prefix(text, position, start)
            if line == last_line and not any(map(str.isalnum, prefix)):
                prefix = last_prefix
            yield from (replace(found, line=line, prefix=prefix + found.prefix) for found in inside)
            last_line, last_prefix = line, prefix
        position = end


def _take(text: str, opening: re.Match[str], wrappings: int) -> tuple[int, list[Found]]:
    """Where the value that `opening` matched ends, and the frames in that value."""
    start = opening.start()
    if opening[0] == "jsonrpc":
        if not MENTIONS_JSONRPC.match(text, start):
            return opening.end(), []
        end = end_of_line(text, start)
        return end, [Found(0, text[start:end], unreadable=NOT_AS_JSON)]
    if opening["quoted"]:
        if string := STRING.match(text, start):
            with suppress(ValueError):
                return string.end(), _in_string(json.loads(string[0], strict=False), wrappings)
        end = end_of_line(text, start)
        return end, _cut(text[start:end])
    end, is_closed = end_of(text, start)
    span = text[start:end]
    if is_closed and "jsonrpc" not in span:
        is_bare = '"id"' in span and not _start_of_line(text, start).strip()
        return end, [_whole(span)] if is_bare and _lacks_only_jsonrpc(span) else []
    parsed = parse_json(to_bytes(span))
    if parsed.not_json:
        end = end_of_line(text, end)
        why = "it is not UTF-8" if parsed.not_json == "not UTF-8" else CUT
        return end, [replace(found, unreadable=why) for found in _cut(text[start:end])]
    batch = parsed.value if isinstance(parsed.value, list) else [parsed.value]
    if parsed.beyond_limit or all(map(_is_frame, batch)):
        return end, [_whole(span)]
    return end, list(bounded(_in_envelope(batch, {}, wrappings)))


def _is_frame(value: Any) -> bool:
    return isinstance(value, dict) and "jsonrpc" in value


def _lacks_only_jsonrpc(text: str) -> bool:
    value = parse_json(to_bytes(text)).value
    return isinstance(value, dict) and {"id"} < value.keys() <= MEMBERS


def _whole(text: str) -> Found:
    mark = _TRUNCATION_MARK.search(text)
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
    return list(bounded(_frames(text.encode(errors="replace").decode(), wrappings + 1)))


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
        labels = {name: str(item) for name, item in value.items() if _is_label(item)}
        labels = dict(list((outer | labels).items())[:32])
        for name, item in value.items():
            # The member that holds the frame may be named for its direction.
            yield from _in_envelope(item, labels | {"": name}, wrappings)


def _is_label(value: Any) -> bool:
    is_scalar = isinstance(value, str | int | float)
    return is_scalar and len(str(value)) < _MAX_PREFIX and "{" not in str(value)


def _prefix(text: str, earliest: int, start: int) -> str:
    """What precedes a frame on its line, or else the line above."""
    before = text[max(earliest, start - _MAX_PREFIX) : start].rstrip()
    return before.rpartition("\n")[2]


def _start_of_line(text: str, position: int) -> str:
    return text[max(0, position - _MAX_PREFIX) : position].rpartition("\n")[2]


def end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def end_of(text: str, start: int) -> tuple[int, bool]:
    """Where the object or array that opens at `start` ends, and whether its brackets closed."""
    depth = 0
    for token in _TOKEN.finditer(text, start):
        first = token[0][0]
        if first in "{[":
            depth += 1
        elif first in "}]":
            depth -= 1
            if depth == 0:
                return token.end(), True
        elif first == "\n" and not _continues(text, start, token.start(), token.end()):
            return token.start(), False
    return len(text), False


def _continues(text: str, start: int, line_end: int, next_line: int) -> bool:
    last = text[max(start, line_end - 80) : line_end].rstrip()[-1:]
    following = text[next_line : next_line + 400].lstrip(" \t")[:1]
    is_between_members = last in ("{", "[", ",") or following in ("}", "]")
    return is_between_members and bool(_CONTINUATION.match(text, next_line))


def is_unfinished(text: str) -> bool:
    """Whether the text opens an object or an array, and does not close it."""
    is_open = text.startswith(("{", "[")) and not end_of(text, 0)[1]
    return is_open and bool(parse_json(to_bytes(text)).not_json)


def is_shortened(text: str) -> bool:
    """Whether a logger marked a cut in the JSON, or a person put an ellipsis or a comment in it."""
    outside_strings = STRING.sub("", text)
    return bool(_TRUNCATION_MARK.search(text) or re.search(r"\.\.\.|…| # | // ", outside_strings))
