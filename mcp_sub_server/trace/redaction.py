"""Keeps credentials out of all that is made from a trace or from the command line.

Records hold the bytes of the wire. These functions are applied as a record or a text is shown.

A credential is found by its place: a header or a query parameter that is not known to be harmless,
a member or an option with a name such as `password`, the word after `Bearer`. Its value is then
remembered, and hidden wherever else it turns up, unless it could be an ordinary word.

A redacted trace must check as the live one does. So a credential in a message gives way to as many
`X`s as it has bytes, which keeps Content-Length, JSON and URIs valid, and the values that tie one
message to another are never touched. Outside messages it becomes `[redacted]`.
"""

import base64
import json
import re
import shlex
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

from mcp_sub_server.protocol.headers import decode_value

REDACTED = "[redacted]"
# Found in the JSON of a value that may have been masked.
MASKED = re.compile(r'"X+"|X{6}')

# How the name of a credential ends, in lower case.
_NAME = (
    r"(?:token(?<!progresstoken)(?<!page_token)(?<!pagetoken)(?<!next_token)(?<!nexttoken)"
    r"|secret|passw(?:or)?d|passphrase|authorization|cookie|credentials?|assertion|verifier|jwt"
    r"|key(?:(?<=ap[ip]key)|(?<=ap[ip][-_]key)|(?<=authkey)|(?<=(?:access|secret|rivate)key)"
    r"|(?<=(?:access|secret|rivate)[-_]key)))"
)
# In a message, a member such as `key` is mostly something else.
_NAME_OUTSIDE_MESSAGES = re.compile(
    rf"(?:{_NAME}|signature|(?:^|[-_])(?:auth|key|pass|pat|sig)|_pwd)$"
)

_KNOWN_HEADER = re.compile(
    # The rules read these, session ids among them.
    r"(?P<protocol>mcp-(session-id|protocol-version|method)|last-event-id|accept(-\w+)?|date"
    r"|content-(type|length|encoding)|transfer-encoding|connection|cache-control|retry-after"
    r"|access-control-.*)|(?P<mirror>mcp-name|mcp-param-.*)"
    r"|(?P<harmless>host|origin|referer|location|user-agent|server|via|vary|allow|expect|te|age"
    r"|keep-alive|upgrade|pragma|priority|expires|etag|last-modified|www-authenticate|traceparent"
    r"|sec-(fetch|ch)-.*|strict-transport-security|content-(language|security-policy)"
    r"|x-(accel-buffering|content-type-options|frame-options|powered-by|padding|request-id)"
    r"|x-forwarded-(for|host|port|proto)|x-ratelimit-.*)"
)
# An id may be that of a session, but `appid` is a key.
_HARMLESS_PARAMETER = re.compile(
    r".*session[-_]?(id)?|(?!app).*id|transport(type)?|(api[-_]?)?version|format|scope|resource"
    r"|response_type|redirect_uri|code_challenge(_method)?|error(_description)?|state|iss"
)
_HARMLESS_SEGMENT = re.compile(r"|mcp|sse|messages?|api|r|v\d{1,2}|\{\w+\}")

_USERINFO = re.compile(r"(?<=//)[^/?#\s]*@", re.ASCII)
_URL_PATH = re.compile(r"(https?://[^/?#\s]*|^(?=/))([^?#\s\"']*)")
_QUERY = re.compile(r'(/messages?/?)?[?#]([^\s"]+)', re.ASCII)
_PARAMETER = re.compile(r"(?<![^&#])([^=&#]*)=([^&]+)")
_HEADER_LINE = re.compile(r"(?<=\n)([^:\r\n]+)(:[ \t]*)([^\r\n]*)")
_BEARER = re.compile(r"(?i)(?<=\bbearer )[\w.~+/-]++=*+(?![^\s,;])")
# JSON that holds a URL has quotes, so this is the data of an `endpoint` event and no message.
_BARE_URL_DATA = re.compile(rb'^(data: ?)([^\s"]+)(?!\S)', re.MULTILINE)
# `NAME=value`, `--name value` or `Name: value`, in or out of a shell's quotes.
_SETTING = re.compile(
    r"""(?<![\w-])(?=(?P<name>[\w-]++)(?P<sign>=|: ?|\s+)(?P<quote>['"\\]*+)"""
    r"""(?P<value>(?<=['"])[^'"\\]+|(?:(?i:bearer|basic) )?[^\s'"]+))"""
)

# These two match a text in lower case. JSON may be in a JSON string, or be printed by Python.
_SECRET_MEMBER = re.compile(
    _NAME.encode()
    + rb"""(\\?["'])\s*:\s*\1"""
    + rb"""(?P<value>(?:(?!\1)(?:[^"\\\0-\x1f]|\\\\\\[\\"]|\\["\\/bfnrtu]))++)"""
)
_SECRET_IN_TEXT = re.compile(
    rb"(?:%b(?:=|: )|bearer |://[^\s/:@\"]{0,64}:(?=[^\s/\"]{1,256}@))(?P<value>[\w.~+/%%-]{6,})"
    % _NAME.encode()
)
# OAuth's forms: a token request, and the response of a server that does not answer in JSON.
_SECRET_IN_FORM = re.compile(rb"(?<![^&])(?:code|\w{,32}?%b)=(?P<value>[^&\s\"]+)" % _NAME.encode())
_OAUTH_FORM = re.compile(rb"(?:\w{1,32}=[^&\s\"]*+&)*?(?:grant_type|access_token)=")
# None of them matches a text without one of these, and looking for them is many times faster.
_STEMS = b"token secret pass authoriz cookie credential assertion verifier jwt key bearer @".split()
_BEFORE_A_PROTOCOL_VALUE = re.compile(
    rb'(?:(?:"(?:id|requestId|progressToken|cursor|nextCursor|requestState|method|resultType)'
    rb'|/subscriptionId)"\s*:\s*"|^id: ?)\Z',
    re.MULTILINE,
)

# Words, the protocol's names, numbers and dates, and what is already hidden.
_ORDINARY = re.compile(r".{,5}|[A-Za-z][a-z]{,14}([A-Z/][a-z_]+)*|[\d.:-]+|X+|.*\[redacted\].*")
_WORD = re.compile(r"[\w+/.~-]{8,}", re.ASCII)
_RANDOM = re.compile(r"(?=[a-z]{,7}\d)(?=\d{,7}[a-z])[a-z\d]{8}", re.IGNORECASE)

# For each source (given, named, unknown), so that many guesses cannot push out a known credential.
MAX_REMEMBERED = 64
_MAX_VALUE_LENGTH = 8192
# The shortest part of a value that is recognised where a text was cut.
_PIECE = 6


class _Remembered:
    """The newest values from each source. The viewer's thread uses them too."""

    def __init__(self) -> None:
        self.spellings: frozenset[bytes] = frozenset()
        self.path_segments: deque[str] = deque(maxlen=MAX_REMEMBERED)
        self._sources: dict[str, dict[str, set[bytes]]] = {}
        self._lock = threading.Lock()

    def add(self, value: str, source: str) -> None:
        with self._lock:
            values = self._sources.setdefault(source, {})
            known = values.pop(value, None)
            values[value] = known or _spellings(value)
            if len(values) > MAX_REMEMBERED:
                del values[next(iter(values))]
            if not known:
                each = (spellings for kept in self._sources.values() for spellings in kept.values())
                self.spellings = frozenset().union(*each)


_remembered = _Remembered()


def _spellings(value: str) -> set[bytes]:
    """A bare quote or backslash is not among them: it could match the JSON around a value."""
    escaped = json.dumps(value)[1:-1]
    texts = [escaped, json.dumps(value, ensure_ascii=False)[1:-1], json.dumps(escaped)[1:-1]]
    texts += [escaped.replace("/", "\\/"), escaped.replace("'", shlex.quote("'")[1:-1])]
    texts += [quote(_bytes(value)), quote_plus(_bytes(value))]
    return set(map(_bytes, texts))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


def _remember(value: str, source: str) -> None:
    """From an "unknown" source, which may hold anything, only what looks random is taken."""
    value = value[:_MAX_VALUE_LENGTH]
    scheme, _, rest = value.partition(" ")
    if scheme.lower() in ("bearer", "basic"):
        value, source = rest.strip(), "named" if source == "unknown" else source
    if scheme.lower() == "basic":
        with suppress(ValueError):
            _remember(base64.b64decode(value).decode().partition(":")[2], source)
    if source != "unknown" and not _ORDINARY.fullmatch(value):
        _remembered.add(value, source)
    for word in _WORD.findall(value)[:8]:  # such as each cookie's value
        if _RANDOM.search(word):
            _remembered.add(word, source)


def _source(name: str) -> str:
    return "named" if _NAME_OUTSIDE_MESSAGES.search(name.lower()) else "unknown"


def remember_given(arguments: Sequence[str], environment: Mapping[str, str]) -> None:
    """Learn the credentials that this process was started with, which its children get too."""
    # After a shell's -c, a whole command follows the value.
    assignments = [word.partition("=")[::2] for flag, word in pairwise(arguments) if flag != "-c"]
    for name, value in (*environment.items(), *assignments):
        if _source(name) == "named":
            _remember(value, "given")
    # In quotes, so that a value may have spaces.
    line = " ".join(word if word.startswith("-") else f"'{word}'" for word in arguments)
    for origin, path in _URL_PATH.findall(line):
        remember_path(path if origin else "")
    for _, _, value in _settings(line):
        _remember(value, "given")
    redact_command(line)


def remember_path(path: str) -> None:
    """Learn the path of another server's URL. For a hosted server it may be the credential."""
    for segment in path.split("/"):
        if not _HARMLESS_SEGMENT.fullmatch(segment) and segment not in _remembered.path_segments:
            _remembered.path_segments.append(segment)
            _remember(unquote(segment), "unknown")


def redact(data: bytes) -> bytes:
    """Any bytes, with each credential masked. The length stays."""
    places = list(_secrets_in(data))
    for spelling in _remembered.spellings:
        if spelling[:_PIECE] in data or spelling[-_PIECE:] in data:
            places += _places_of(spelling, data)
    if not places:
        return data
    masked = bytearray(data)
    for start, end in places:
        masked[start:end] = b"X" * (end - start)
    return bytes(masked)


def _secrets_in(data: bytes) -> Iterator[tuple[int, int]]:
    """The start and end of each value that a name marks as a credential. Each is remembered."""
    lower = data.lower()
    if not any(map(lower.__contains__, _STEMS)):
        return
    in_form = [_SECRET_IN_FORM] if _OAUTH_FORM.match(lower) else []
    for pattern in (_SECRET_MEMBER, _SECRET_IN_TEXT, *in_form):
        for count, match in enumerate(pattern.finditer(lower)):
            value = data[slice(*match.span("value"))].decode(errors="replace")
            # Prose and source code have such names too, but no digits after them.
            if pattern is _SECRET_IN_TEXT and (
                _ORDINARY.fullmatch(value) or not re.search(r"\d", value)
            ):
                continue
            if count < MAX_REMEMBERED:
                with suppress(ValueError):
                    is_json = pattern is _SECRET_MEMBER
                    _remember(json.loads(f'"{value}"') if is_json else unquote(value), "named")
            yield match.span("value")


def _places_of(secret: bytes, data: bytes) -> Iterator[tuple[int, int]]:
    """Where `secret` is whole, and where a chunk or a shortened quotation has a piece of it."""
    start = -len(secret)
    while (start := data.find(secret, start + len(secret))) >= 0:
        if not _BEFORE_A_PROTOCOL_VALUE.search(data, max(0, start - 32), start):
            yield start, start + len(secret)
    if not secret.isascii() or b"\\" in secret:  # half a character or an escape would be invalid
        return
    pieces = [(0, data.find(secret[-_PIECE:], 0, len(secret)) + _PIECE)]
    for cut in re.finditer(rb"\.\.\.|\Z", data):
        end = cut.start()
        pieces.append((data.find(secret[:_PIECE], max(0, end - len(secret)), end), end))
    for start, end in pieces:
        if (
            start >= 0
            and (piece := data[start:end]) in secret
            and not _ORDINARY.fullmatch(piece.decode())
        ):
            yield start, end


def redact_text(text: str) -> str:
    redacted = _recent_text if len(text) < 500 else _recent_text.__wrapped__
    return redacted(text, _remembered.spellings)


@lru_cache(maxsize=256)  # each request brings the same headers and log lines
def _recent_text(text: str, valid_for: frozenset[bytes]) -> str:
    """`valid_for` is only part of the cache's key, so a new credential voids older entries."""
    return redact(_bytes(text)).decode(errors="surrogatepass")


def redact_value(value: Any) -> Any:
    """Each string in a JSON value."""
    if isinstance(value, dict):
        return {name: redact_value(member) for name, member in value.items()}
    if isinstance(value, list | tuple):
        return list(map(redact_value, value))
    return redact_text(value) if isinstance(value, str) else value


def _settings(line: str) -> Iterator[tuple[int, int, str]]:
    """The start, end and value of each credential on a command line."""
    for match in _SETTING.finditer(line):
        name, sign, value = match["name"], match["sign"], match["value"]
        if sign.isspace() and (name[0] != "-" or name.startswith("--no-") or value[0] == "-"):
            continue
        is_variable_or_header = name.isupper() if sign == "=" else sign[0] == ":" and "-" in name
        looks_random = is_variable_or_header and "/" not in value and _RANDOM.search(value)
        if looks_random or _source(name) == "named":
            yield *match.span("value"), value


def redact_command(line: str) -> str:
    line, hidden, shown_until = redact_text(line), "", 0
    for start, end, value in _settings(line):
        _remember(value, "named")
        if start >= shown_until:
            hidden, shown_until = hidden + line[shown_until:start] + REDACTED, end
    line = hidden + line[shown_until:]
    return redact_text(re.sub(r"""\w+://[^\s'"]+""", lambda url: redact_url(url[0]), line))


def _redact_userinfo(match: re.Match[str]) -> str:
    user, colon, password = unquote(match[0][:-1]).partition(":")
    _remember(password if colon else user, "named" if colon else "unknown")
    return f"{REDACTED}@"


def _redact_path(match: re.Match[str]) -> str:
    hidden = tuple(_remembered.path_segments)
    parts = ("X" * len(part) if part in hidden else part for part in match[2].split("/"))
    return match[1] + "/".join(parts)


def _redact_query(match: re.Match[str]) -> str:
    query = _PARAMETER.sub(partial(_redact_parameter, is_endpoint=bool(match[1])), match[2])
    return match[0].removesuffix(match[2]) + query


def _redact_parameter(match: re.Match[str], *, is_endpoint: bool) -> str:
    name, value = unquote_plus(match[1]), unquote(match[2])
    # A value may be a URL with a query of its own, as `redirect_uri` is.
    if _HARMLESS_PARAMETER.fullmatch(name.lower()) and not re.search("[?#@]", value):
        return match[0]
    # HTTP+SSE names a session by a parameter of the server's choice.
    if is_endpoint and _source(name) == "unknown" and redact_text(value) == value:
        return match[0]
    _remember(value, _source(name))
    return f"{match[1]}={REDACTED}"


def redact_url(text: str) -> str:
    """Hide the user, the password, the parameters and a private path of each URL in `text`."""
    text = _USERINFO.sub(_redact_userinfo, text)
    text = _URL_PATH.sub(_redact_path, text) if _remembered.path_segments else text
    return redact_text(_QUERY.sub(_redact_query, text))


def redact_headers(headers: Sequence[Sequence[str]], body: bytes = b"") -> list[list[str]]:
    """`body` is that of the request, as it was sent."""
    for name, value in headers:  # first, since one header may repeat a later one
        if _kind_of_header(name) == "hidden":
            _remember(value, _source(name))
    has_mirrors = any(name.lower().startswith("mcp-param-") for name, _ in headers)
    in_body = {body[start:end] for start, end in _secrets_in(body)} if has_mirrors else set()
    return [[name, value and _redact_header(name, value, in_body)] for name, value in headers]


@lru_cache(maxsize=256)
def _kind_of_header(name: str) -> str:
    match = _KNOWN_HEADER.fullmatch(name.lower())
    return (match and match.lastgroup) or "hidden"


def _redact_header(name: str, value: str, in_body: set[bytes]) -> str:
    match _kind_of_header(name):
        case "protocol":
            return value
        case "mirror" if not _mirrors_a_secret(name, value, in_body):
            return value
        case "harmless":
            return _BEARER.sub(REDACTED, redact_url(value))
    return REDACTED


def _mirrors_a_secret(name: str, value: str, in_body: set[bytes]) -> bool:
    """The rules compare such a header with the body, unless the whole of it is redacted."""
    with suppress(ValueError):
        value = decode_value(value)
    if re.search(f"{_NAME}$", name.lower()):
        _remember(value, "named")
        return True
    return redact_text(value) != value or bool(in_body and in_body & _spellings(value))


def redact_head(head: bytes) -> bytes:
    """The status line and headers of a response."""
    # After the status line come a name, its colon, its value and the line's end, for each header.
    parts = _HEADER_LINE.split(head.decode("latin-1"))
    shown = redact_headers(list(zip(parts[1::4], parts[3::4], strict=True)))
    parts[0], parts[3::4] = redact_text(parts[0]), [value for _, value in shown]
    return "".join(parts).encode("latin-1")


def redact_endpoint(events: bytes) -> bytes:
    """Part of an event stream. HTTP+SSE's `endpoint` event is a URL, and is redacted as one."""
    return _BARE_URL_DATA.sub(
        lambda line: line[1] + redact_url(line[2].decode("latin-1")).encode("latin-1"), events
    )
