"""Keeps credentials in headers and URLs out of whatever is made from a trace."""

import re
from functools import lru_cache
from urllib.parse import unquote_plus

REDACTED = "[redacted]"

_SECRET_ANYWHERE = re.compile(
    r"authorization|authentication|cookie|token|secret|passw(or)?d|passphrase|credential(?!s)"
    r"|signature|assertion|jwt|(api|access|private)[-_]?key",
    re.IGNORECASE,
)
# These count only as whole words of a name: `auth` is in "author", and `key` in "keyword".
_SECRET_WORDS = frozenset(
    ("auth", "bearer", "code", "credentials", "key", "pass", "pwd", "sig", "ticket", "verifier")
)
_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
# MCP's headers repeat the body, which is recorded anyway, and the rules compare the two.
_PUBLIC_HEADERS = ("mcp-", "access-control-")

_USERINFO = re.compile(r"(?<=//)[^/?#\s]*@", re.ASCII)
_PARAMETER = re.compile(r"(?<=[?&#;])([^=?&#;\s]*)=([^&\s]*)", re.ASCII)
_NESTED_NAME = re.compile(r"[?&#;]([^=?&#;\s]*)=")
_HEADER_LINE = re.compile(r"(?<=\n)([^:\r\n]+)(:[ \t]*)([^\r\n]*)")
# JSON that holds a URL has quotes, so this is the data of an `endpoint` event and no message.
_BARE_URL_DATA = re.compile(r'^data: ?[^\s"]+(?!\S)', re.MULTILINE | re.ASCII)


def _is_secret(name: str) -> bool:
    words = map(str.lower, _WORD.findall(name))
    return bool(_SECRET_ANYWHERE.search(name)) or not _SECRET_WORDS.isdisjoint(words)


def _redact_parameter(match: re.Match[str]) -> str:
    name, value = match.groups()
    # A value may be a URL with a secret of its own, as `redirect_uri` is.
    names = [unquote_plus(name), *_NESTED_NAME.findall(unquote_plus(value))]
    return f"{name}={REDACTED}" if any(map(_is_secret, names)) else match[0]


def redact_url(text: str) -> str:
    """Hide the user, the password and the secret parameters of each URL in `text`."""
    return _PARAMETER.sub(_redact_parameter, _USERINFO.sub(f"{REDACTED}@", text))


@lru_cache(maxsize=128)  # a client sends the same ones with each request
def redact_header(name: str, value: str) -> str:
    if name.lower().startswith(_PUBLIC_HEADERS):
        return REDACTED if _SECRET_ANYWHERE.search(name) else value
    return REDACTED if _is_secret(name) else redact_url(value)


def redact_head(head: str) -> str:
    """The status line and headers of a response."""
    return _HEADER_LINE.sub(lambda line: line[1] + line[2] + redact_header(line[1], line[3]), head)


def redact_endpoint(events: str) -> str:
    """Part of an event stream. HTTP+SSE's `endpoint` event may repeat a token from the query."""
    return _BARE_URL_DATA.sub(lambda line: redact_url(line[0]), events)
