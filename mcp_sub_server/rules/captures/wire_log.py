"""What our own `--wire` prints: `#3 > ...` is from the client on wire 3, and `#3 < ...` to it."""

import re
from collections.abc import Iterator
from itertools import groupby, takewhile

from mcp_sub_server.rules.captures.capture import Found, Headers, Run, bounded, to_bytes
from mcp_sub_server.rules.captures.curl import HEADER_LINE, REQUEST_LINE, STATUS_LINE, Lines

# Whatever collects the log may put a time or a name first.
_LINE = re.compile(r"^[^#{\n]{0,80}#(\d{1,9}) ([<>*])(?: (.*)|\s*)$")
_CLOSE = re.compile(r"(\w+) by (client|server)")
# How the log spells a character that cannot be printed. JSON has no such escapes.
_ESCAPE = re.compile(r"\\(?:\\|x([0-9a-f]{2})|U(000[0-9a-f]{5}|0010[0-9a-f]{4})|(r)$)")


def read(text: str) -> list[Run]:
    if not re.search(r"#\d+ [<>]", text):
        return []
    numbered = list(enumerate(text.split("\n"), 1))
    lines = [(number, match) for number, line in numbered if (match := _LINE.match(line))]
    with_frames = sum("jsonrpc" in line for _, line in numbered)
    if 2 * sum("jsonrpc" in match[0] for _, match in lines) <= with_frames:
        return []
    run, http_wires = Run("capture"), set()
    for (wire, mark), group in bounded(groupby(lines, lambda line: (int(line[1][1]), line[1][2]))):
        rest = [
            (number, _ESCAPE.sub(_unescaped, (match[3] or "").rstrip())) for number, match in group
        ]
        if mark == "*":
            if close := _CLOSE.match(rest[0][1]):
                run.add(rest[0][0], "close", wire, how=close[1], by=close[2])
        elif mark == ">" and (request := REQUEST_LINE.match(rest[0][1])):
            http_wires.add(wire)
            headers, body = _split_head(rest)
            found = Found((body or rest)[0][0], "\n".join(line for _, line in body))
            run.add_request(wire, request[1], request[2], headers, found)
        else:
            while mark == "<" and rest and (status := STATUS_LINE.match(rest[0][1])):
                http_wires.add(wire)
                number, (headers, rest) = rest[0][0], _split_head(rest)
                run.add_response_head(number, wire, int(status[1]), headers)
            _add_body(run, wire, mark, rest, is_http=wire in http_wires)
    return [run]


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else "" if escape[3] else escape[0]


def _split_head(lines: Lines) -> tuple[Headers, Lines]:
    matches = takewhile(bool, (HEADER_LINE.match(line) for _, line in lines[1:]))
    headers = [(match[1], match[2]) for match in matches if match]
    return headers, lines[len(headers) + 2 :]


def _add_body(run: Run, wire: int, mark: str, lines: Lines, *, is_http: bool) -> None:
    if is_http:
        for number, text in _events(lines):
            run.add(number, "out", wire, to_bytes(text), step="raw")
        return
    for number, line in lines:
        # On a wire whose start is not in the log, only the lines themselves show an event stream.
        if line and not line.startswith(("event:", "id:", "retry:", ":")):
            run.add_message(
                Found(number, line.removeprefix("data:"), "client" if mark == ">" else "server"),
                wire,
            )


def _events(lines: Lines) -> Iterator[tuple[int, str]]:
    """The text up to each blank line, with the number of the last line that has any."""
    number, text = 0, ""
    for line_number, line in lines:
        number, text = line_number if line else number or line_number, f"{text}{line}\n"
        if not line:
            yield number, text
            number, text = 0, ""
    if text:
        yield number, text
