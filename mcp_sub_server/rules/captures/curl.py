"""HTTP exchanges as text: what `curl -v` and `curl -i` print, with or without the command."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from mcp_sub_server.rules.captures.capture import Found, Headers, Run
from mcp_sub_server.rules.captures.logs import find_in_log
from mcp_sub_server.rules.captures.plain import find_in_event_stream
from mcp_sub_server.rules.model import Side

REQUEST_LINE = re.compile(r"([A-Z]+) (\S+) HTTP/[\d.]+\s*$")
STATUS_LINE = re.compile(r"HTTP/[\d.]+ (\d{3})(?: [\w -]{0,60})?[ \t]*+$")
HEADER_LINE = re.compile(r"([\w-]+):[ \t]*(.*)")

_HAS_A_HEAD = re.compile(
    r"(?:^|[<}\]] ?)HTTP/[\d.]+ \d{3}(?: [\w -]{0,60})?[ \t]*+$|> [A-Z]+ \S+ HTTP/\d", re.M
)
_IS_VERBOSE = re.compile(r"< HTTP/[\d.]+ \d{3}|> [A-Z]+ \S+ HTTP/\d")
# With -v: `>` was sent and `<` received. A time or the progress meter may stand before it.
_MARKED = re.compile(r"[\d:.kMG\s-]*+[<>](?: (.*))?$")
_REMARK = re.compile(r"[\d:.\s]*+(?:\* |[{}] \[\d+ bytes data\])")
_COMMAND = re.compile(r"(?:[^\s{]{0,80} ?[$%#>] ?)?\s*curl(?:\.exe)? ")
# A body with no final newline has the next thing on its own last line.
_JOINED = re.compile(
    r"(?<=[}\]])(?=(?:< )?HTTP/[\d.]+ \d{3}[\w -]{0,60}$"
    r"|\* [A-Z][^\"]{0,200}$|[^\s\"{}]{0,80} ?[$%] curl )"
)

Lines = list[tuple[int, str]]


@dataclass(slots=True)
class _Exchange:
    request: re.Match[str] | None = None
    request_line: int = 0
    request_headers: Headers = field(default_factory=list)
    # The command, or the text between the two heads.
    sent: Lines = field(default_factory=list)
    status: int = 0
    status_line: int = 0
    response_headers: Headers = field(default_factory=list)
    received: Lines = field(default_factory=list)


def read(text: str) -> list[Run]:
    if not _HAS_A_HEAD.search(text):
        return []
    run, has_frames = Run("capture"), False
    for wire, exchange in enumerate(_exchanges(text), 1):
        sent, received = _frames(exchange.sent, "client"), _frames(exchange.received, "server")
        if len(sent) > 1:  # a log with a head somewhere in it
            return []
        has_frames |= bool(sent or received)
        if exchange.request:
            body = sent[0] if sent else Found(exchange.request_line, "")
            run.add_request(
                wire, exchange.request[1], exchange.request[2], exchange.request_headers, body
            )
        elif sent:
            run.add_message(sent[0], wire)
        if exchange.status:
            run.add_response_head(
                exchange.status_line, wire, exchange.status, exchange.response_headers
            )
        for found in received:
            run.add_message(found, wire)
    return [run] if has_frames else []


def _exchanges(text: str) -> list[_Exchange]:
    exchanges = [current := _Exchange()]
    headers: Headers | None = None
    is_verbose = bool(_IS_VERBOSE.search(text))
    for number, line in _lines(text):
        marked = _MARKED.match(line) if is_verbose else None
        of_a_head = (marked[1] or "") if marked else None if is_verbose else line
        request = REQUEST_LINE.match(of_a_head or "")
        status = STATUS_LINE.match(of_a_head or "")
        is_next = current.status >= 200 and (request or status or _COMMAND.match(line))
        if is_next or (request and current.request):
            exchanges.append(current := _Exchange())
        if request:
            current.request, current.request_line = request, number
            headers = current.request_headers
        elif status:
            current.status, current.status_line = int(status[1]), number
            headers = current.response_headers = []
        elif headers is not None and (header := HEADER_LINE.match(of_a_head or "")):
            headers.append((header[1], header[2]))
        elif marked or not _REMARK.match(line):
            headers = headers if of_a_head is None else None
            if not marked:
                (current.received if current.status else current.sent).append((number, line))
    return exchanges


def _lines(text: str) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(text.split("\n"), 1):
        for part in _JOINED.split(line.rstrip(), maxsplit=1):
            yield number, part


def _frames(lines: Lines, sender: Side) -> list[Found]:
    text = "\n".join(line for _, line in lines)
    found = (find_in_event_stream(text) if sender == "server" else []) or find_in_log(text)
    return [replace(it, line=lines[it.line - 1][0], sender=sender) for it in found]
