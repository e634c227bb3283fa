"""HTTP exchanges as text: what curl prints, heads in a bug report, and our own `--wire` log.

`read_curl` takes any of these parts:

    $ curl -i URL -H 'Accept: ...'        the command gives the request's head and body
    > POST /mcp HTTP/1.1                  with -v, the head as it was sent, which then counts
    HTTP/1.1 200 OK                       with -i, or after "<" with -v
    {"jsonrpc": ...}

Where it is unclear which output belongs to which request, it leaves the text to the reader of logs.

`read_wire_log` has no such doubt, since each line names its wire: `#3 > ...` is from the client on
wire 3, and `#3 < ...` is to it.
"""

import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import groupby, pairwise, takewhile

from mcp_sub_server.rules.bodies import parse_json
from mcp_sub_server.rules.captures.capture import (
    MAX_MESSAGES,
    CapturedRun,
    Found,
    HeaderList,
    bounded,
    to_bytes,
)
from mcp_sub_server.rules.captures.logs import find_frames
from mcp_sub_server.rules.captures.plain import find_in_event_stream
from mcp_sub_server.rules.checks.message import sender_of
from mcp_sub_server.rules.messages import Side

_REQUEST_LINE = re.compile(r"([A-Z]+) (\S+) HTTP/[\d.]+\s*$")
_STATUS_LINE = re.compile(r"HTTP/[\d.]+ (\d{3})(?: [\w -]{0,60})?[ \t]*+$")
_HEADER_LINE = re.compile(r"([\w-]+):[ \t]*(.*)")

_HAS_HTTP = re.compile(r"HTTP/\d|curl(?:\.exe)? ")
_IS_VERBOSE = re.compile(r"< HTTP/[\d.]+ \d{3}|> [A-Z]+ \S+ HTTP/\d")
# With -v: `>` was sent and `<` received. A time or the progress meter may come before the mark.
_MARKED = re.compile(r"[\d:.kMG\s-]*+[<>](?: (.*))?$")
_REMARK = re.compile(r"[\d:.\s]*+(?:\* |[{}] \[\d+ bytes data\])")
# After a prompt, if there is one.
_COMMAND = re.compile(
    r"""(?:[^\s{]{0,80} ?[$%#>❯] ?)?\s*(curl(?:\.exe)? +(?=[-"'$\\]|\S+[:/]).*)"""
)
# A command ends at a pipe, a comment, or a line end that is not quoted or escaped.
_SHELL_COMMAND = re.compile(r"""(?:'[^']*+'|"(?:[^"\\]|\\.)*+"|\\.|(?! #)[^\n'"|;])*+""", re.DOTALL)
_URL = re.compile(r"(?:https?://[^/]*|localhost[^/]*|[\d.]+:\d+|\$\{?\w*URL\}?)(.*)")
_DATA_OPTIONS = ("-d", "--data", "--data-raw", "--data-binary", "--json")
# A body with no final newline shares its last line with what is printed next.
_JOINED = re.compile(
    r"(?<=[}\]])(?=(?:< )?HTTP/[\d.]+ \d{3}[\w -]{0,60}$"
    r"|\* [A-Z][^\"]{0,200}$|[^\s\"{}]{0,80} ?[$%] curl )"
)
_MAX_COMMAND_LINES = 200
_MAX_COMMAND_CHARACTERS = 2**16

_NumberedLines = list[tuple[int, str]]


@dataclass(slots=True)
class _PrintedExchange:
    has_command: bool = False
    # Empty if the request's head is unknown.
    verb: str = ""
    target: str = ""
    request_line: int = 0
    request_headers: HeaderList = field(default_factory=list)
    # The command, or the text before the response's head.
    sent: _NumberedLines = field(default_factory=list)
    status: int = 0
    status_line: int = 0
    response_headers: HeaderList = field(default_factory=list)
    received: _NumberedLines = field(default_factory=list)


def read_curl(text: str) -> list[CapturedRun]:
    if not _HAS_HTTP.search(text) or text.count("\n") > MAX_MESSAGES:
        return []
    exchanges = _exchanges(text)
    frames = [
        (_frames(each.sent, "client"), _frames(each.received, "server")) for each in exchanges
    ]
    if not any(map(any, frames)) or not _is_paired(exchanges, frames):
        return []
    run = CapturedRun("capture")
    for wire, (exchange, (sent, received)) in enumerate(zip(exchanges, frames, strict=True), 1):
        if exchange.verb:
            body = sent[0] if sent else Found(exchange.request_line, "")
            run.add_request(wire, exchange.verb, exchange.target, exchange.request_headers, body)
        elif sent:
            run.add_message(sent[0], wire)
        if exchange.status:
            run.add_response_head(
                exchange.status_line, wire, exchange.status, exchange.response_headers
            )
        for found in received:
            run.add_message(found, wire)
    return [run]


def _is_paired(
    exchanges: list[_PrintedExchange], frames: list[tuple[list[Found], list[Found]]]
) -> bool:
    """Whether each request is followed by its own response, and by no frame of the client's."""
    is_waiting = False
    for exchange, (sent, received) in zip(exchanges, frames, strict=True):
        is_http = exchange.verb or exchange.status or exchange.has_command
        if len(sent) > 1 or (sent and not is_http):
            return False
        if "client" in _senders(received) or "server" in _senders(sent):
            return False
        has_output = exchange.status or received
        if is_waiting and has_output:
            return False
        is_waiting |= exchange.has_command and not has_output and _expects_output(sent, exchanges)
    return True


def _expects_output(sent: list[Found], exchanges: list[_PrintedExchange]) -> bool:
    """Without -i or -v, curl prints nothing for a notification."""
    return bool(exchanges[-1].status) or any('"id"' in found.text for found in sent)


def _senders(frames: list[Found]) -> list[Side | None]:
    return [sender_of(parse_json(found.data).value) for found in frames]


def _exchanges(text: str) -> list[_PrintedExchange]:
    exchanges = [current := _PrintedExchange()]
    headers: HeaderList | None = None
    is_verbose = bool(_IS_VERBOSE.search(text))
    lines = [
        (number, part)
        for number, line in enumerate(text.split("\n"), 1)
        for part in _JOINED.split(line.rstrip(), maxsplit=1)
    ]
    command_end = 0
    for index, (number, line) in enumerate(lines):
        if index < command_end:
            continue
        if command := _COMMAND.match(line):
            following = lines[index + 1 : index + _MAX_COMMAND_LINES]
            exchanges.append(current := _from_command([(number, command[1]), *following]))
            command_end, headers = index + len(current.sent), None
            continue
        marked = _MARKED.match(line) if is_verbose else None
        of_a_head = (marked[1] or "") if marked else None if is_verbose else line.lstrip()
        request = _REQUEST_LINE.match(of_a_head or "")
        status = _STATUS_LINE.match(of_a_head or "")
        # A proxy's answer to CONNECT comes before the server's, as an interim response does.
        if (request and request[1] == "CONNECT") or (status and "established" in line.lower()):
            headers = []
            continue
        is_answered = current.status >= 200
        if (status and is_answered) or (request and (is_answered or current.request_line)):
            exchanges.append(current := _PrintedExchange())
        if request:
            current.verb, current.target, current.request_line = request[1], request[2], number
            headers = current.request_headers = []
        elif status:
            current.status, current.status_line = int(status[1]), number
            headers = current.response_headers = []
        elif headers is not None and (header := _HEADER_LINE.match(of_a_head or "")):
            headers.append((header[1], header[2]))
        elif marked or not _REMARK.match(line):
            headers = headers if of_a_head is None else None
            if not marked:
                is_output = current.status or current.has_command
                (current.received if is_output else current.sent).append((number, line))
    for exchange in exchanges:
        exchange.request_line = exchange.request_line or (exchange.sent or [(0, "")])[0][0]
    return exchanges


def _from_command(lines: _NumberedLines) -> _PrintedExchange:
    """The request of the command that begins on the first of these lines."""
    # cmd.exe continues a line with ^, and PowerShell with a backtick.
    text = re.sub(r" [`^]\n", " \\\\\n", "\n".join(line for _, line in lines))
    command = match[0] if (match := _SHELL_COMMAND.match(text)) else ""
    exchange = _PrintedExchange(has_command=True, sent=lines[: command.count("\n") + 1])
    try:
        words = shlex.split(command[:_MAX_COMMAND_CHARACTERS].replace("\\\n", " "))
    except ValueError:
        return exchange
    verb, target, has_body = "", None, False
    given: HeaderList = []
    defaults = {"accept": "*/*"}
    for option, value in pairwise(words):
        if option in ("-H", "--header"):
            if not (header := _HEADER_LINE.match(value)):
                return exchange  # a variable or a file holds the header
            given.append((header[1], header[2]))
        elif option in _DATA_OPTIONS:
            has_body, defaults["content-type"] = True, "application/x-www-form-urlencoded"
            if option == "--json":
                defaults = dict.fromkeys(defaults, "application/json")
        elif re.fullmatch(r"-[a-zA-Z]*X|--request", option):
            verb = value
        elif url := _URL.match(value):
            target = url[1] or "/"
        elif re.match(r"\$|\.\.\.|…|-K|-H.", value):
            return exchange  # the command may have more headers than we can see
    # Only the shell knew the value of a variable, but a credential's or a session's is not checked.
    if target is None or any(
        "$" in value and re.match("accept|content-type|mcp-(?!session)", name, re.IGNORECASE)
        for name, value in given
    ):
        return exchange
    named = {name.lower() for name, _ in given}
    exchange.verb, exchange.target = verb or ("POST" if has_body else "GET"), target
    exchange.request_headers = given + [pair for pair in defaults.items() if pair[0] not in named]
    return exchange


def _frames(lines: _NumberedLines, sender: Side) -> list[Found]:
    text = "\n".join(line for _, line in lines)
    frames = (find_in_event_stream(text) if sender == "server" else []) or find_frames(text)
    return [replace(found, line=lines[found.line - 1][0], sender=sender) for found in frames]


# Our own --wire log

# Whatever collects the log may put a time or a name first.
_WIRE_LINE = re.compile(r"^[^#{\n]{0,80}#(\d{1,9}) ([<>*])(?: (.*)|\s*)$")
_CLOSE = re.compile(r"(\w+) by (client|server)")
# How the log spells a character that cannot be printed. JSON has no such escapes.
_ESCAPE = re.compile(r"\\(?:\\|x([0-9a-f]{2})|U(000[0-9a-f]{5}|0010[0-9a-f]{4})|(r)$)")


def read_wire_log(text: str) -> list[CapturedRun]:
    if not re.search(r"#\d+ [<>]", text):
        return []
    numbered = list(enumerate(text.split("\n"), 1))
    lines = [(number, match) for number, line in numbered if (match := _WIRE_LINE.match(line))]
    with_frames = sum("jsonrpc" in line for _, line in numbered)
    if 2 * sum("jsonrpc" in match[0] for _, match in lines) <= with_frames:
        return []
    run, http_wires = CapturedRun("capture"), set()
    for (wire, mark), group in bounded(groupby(lines, lambda line: (int(line[1][1]), line[1][2]))):
        rest = [
            (number, _ESCAPE.sub(_unescaped, (match[3] or "").rstrip())) for number, match in group
        ]
        if mark == "*":
            if close := _CLOSE.match(rest[0][1]):
                run.add(rest[0][0], "close", wire, how=close[1], by=close[2])
        elif mark == ">" and (request := _REQUEST_LINE.match(rest[0][1])):
            http_wires.add(wire)
            headers, body = _split_head(rest)
            found = Found((body or rest)[0][0], "\n".join(line for _, line in body))
            run.add_request(wire, request[1], request[2], headers, found)
        else:
            while mark == "<" and rest and (status := _STATUS_LINE.match(rest[0][1])):
                http_wires.add(wire)
                number, (headers, rest) = rest[0][0], _split_head(rest)
                run.add_response_head(number, wire, int(status[1]), headers)
            _add_body(run, wire, mark, rest, is_http=wire in http_wires)
    return [run]


def _unescaped(escape: re.Match[str]) -> str:
    code = escape[1] or escape[2]
    return chr(int(code, 16)) if code else "" if escape[3] else escape[0]


def _split_head(lines: _NumberedLines) -> tuple[HeaderList, _NumberedLines]:
    matches = takewhile(bool, (_HEADER_LINE.match(line) for _, line in lines[1:]))
    headers = [(match[1], match[2]) for match in matches if match]
    return headers, lines[len(headers) + 2 :]


def _add_body(
    run: CapturedRun, wire: int, mark: str, lines: _NumberedLines, *, is_http: bool
) -> None:
    if is_http:
        for number, text in _events(lines):
            run.add(number, "out", wire, to_bytes(text), step="raw")
        return
    for number, line in lines:
        # On a wire whose start is not in the log, only the lines themselves show an event stream.
        if line and not line.startswith(("event:", "id:", "retry:", ":")):
            sender: Side = "client" if mark == ">" else "server"
            run.add_message(Found(number, line.removeprefix("data:"), sender), wire)


def _events(lines: _NumberedLines) -> Iterator[tuple[int, str]]:
    """The text up to each blank line, with the number of the last line that has any."""
    number, text = 0, ""
    for line_number, line in lines:
        number, text = line_number if line else number or line_number, f"{text}{line}\n"
        if not line:
            yield number, text
            number, text = 0, ""
    if text:
        yield number, text
