"""The parts of OAuth that MCP uses and that need no I/O: challenges, URLs and PKCE.

The client, the test authorization server and the rules all take them from here.
"""

import base64
import hashlib
import ipaddress
import re
from collections.abc import Iterable
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

FORM_MEDIA_TYPE = "application/x-www-form-urlencoded"
RESOURCE_METADATA = "/.well-known/oauth-protected-resource"
SERVER_METADATA = "/.well-known/oauth-authorization-server"
OPENID_METADATA = "/.well-known/openid-configuration"
# Asks for a refresh token, where the authorization server lists it.
OFFLINE_ACCESS = "offline_access"
# How a client authenticates at the token endpoint, by the names of RFC 7591.
PUBLIC, SECRET_BASIC, SECRET_POST = "none", "client_secret_basic", "client_secret_post"
PRIVATE_KEY_JWT = "private_key_jwt"
# The form of a code verifier, and so of a code challenge (RFC 7636, section 4.1).
VERIFIER = re.compile(r"[A-Za-z0-9._~-]{43,128}")

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]++"
# A parameter, or else one word: a scheme, or the token68 that follows one (RFC 9110, section 11).
# A URL without quotes is no token, but servers send it so.
_CHALLENGE_PART = re.compile(
    rf"(?P<name>{_TOKEN})[ \t]*+=[ \t]*+"
    r'(?:"(?P<quoted>(?:[^"\\]|\\.)*+)"|(?P<bare>[^\s,"=][^\s,"]*+))'
    r"|(?P<word>[^\s,]++)|(?P<comma>,)"
)
# A browser handles these itself, so none is an application's own.
_BROWSER_SCHEMES = re.compile(
    r".*https?|javascript|vbscript|data|blob|file|filesystem|about|view-source|intent|ftp|wss?|smb"
)
_DEFAULT_PORTS = {"http": 80, "https": 443}


def bearer_challenge(header: str) -> dict[str, str] | None:
    """The parameters of the Bearer challenge in WWW-Authenticate, by lower-case name.

    The header may hold several challenges, and repeats of it are joined with commas.
    """
    found: dict[str, str] | None = None
    starts_element = True
    for part in _CHALLENGE_PART.finditer(header):
        if part["word"] and starts_element:
            if found is not None:
                break
            found = {} if part["word"].lower() == "bearer" else None
        elif part["name"] and found is not None:
            value = part["bare"] or re.sub(r"\\(.)", r"\1", part["quoted"])
            found.setdefault(part["name"].lower(), value)
        starts_element = bool(part["comma"])
    return found


def format_challenge(**parameters: str) -> str:
    """Parameters that are empty are left out."""
    escaped = {name: re.sub(r'(["\\])', r"\\\1", value) for name, value in parameters.items()}
    return "Bearer " + ", ".join(f'{name}="{value}"' for name, value in escaped.items() if value)


def scopes_in(scope: Any) -> tuple[str, ...]:
    """The scopes of a `scope` parameter."""
    return union(scope.split()) if isinstance(scope, str) else ()


def union(*groups: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(item for group in groups for item in group))


def strings_in(member: Any) -> tuple[str, ...]:
    """A member of a metadata document that should be an array of strings."""
    return tuple(item for item in member if isinstance(item, str)) if type(member) is list else ()


def s256(verifier: str) -> str:
    digest = hashlib.sha256(verifier.encode(errors="replace")).digest()
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")


def parameters_in(form: str) -> dict[str, str]:
    """Of a query or a form. A parameter with no value counts as absent (OAuth 2.1, section 3.1)."""
    return dict(parse_qsl(form))


class Url(NamedTuple):
    """A URL in parts, with its scheme and host in lower case. All are empty if it is no URL."""

    scheme: str = ""
    host: str = ""
    # None for the scheme's default.
    port: int | None = None
    path: str = ""
    query: str = ""
    # A user or a fragment, which no URL in OAuth may have.
    has_extras: bool = False

    @classmethod
    def of(cls, text: Any) -> "Url":
        # Parsers disagree on what white space and a backslash mean.
        if not isinstance(text, str) or not re.fullmatch(r"[!-\[\]-~]+", text):
            return cls()
        try:
            parts = urlsplit(text)
            port = None if parts.port == _DEFAULT_PORTS.get(parts.scheme) else parts.port
        except ValueError:
            return cls()
        has_extras = "#" in text or "@" in parts.netloc
        return cls(parts.scheme, parts.hostname or "", port, parts.path, parts.query, has_extras)

    @property
    def origin(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}" + ("" if self.port is None else f":{self.port}")

    @property
    def is_http(self) -> bool:
        return self.scheme in _DEFAULT_PORTS and bool(self.host) and not self.has_extras

    @property
    def is_https(self) -> bool:
        return self.is_http and self.scheme == "https"

    @property
    def is_loopback(self) -> bool:
        return self.is_http and is_loopback(self.host)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")


def is_metadata_url(client_id: str) -> bool:
    """Whether a client id is the URL of a client ID metadata document."""
    url = Url.of(client_id)
    return url.is_https and url.path not in ("", "/") and not {".", ".."} & {*url.path.split("/")}


def is_native_redirect(uri: Any) -> bool:
    """Whether it leads to this machine or to an application, and so to no web site."""
    url = Url.of(uri)
    if not url.scheme or url.has_extras:
        return False
    opens_a_web_page = re.search(r"https?(:|%3a)", uri, re.IGNORECASE)
    return url.is_loopback or not (_BROWSER_SCHEMES.fullmatch(url.scheme) or opens_a_web_page)


def is_registered(redirect_uri: str, registered: Iterable[str]) -> bool:
    """An exact match, but for the port of a loopback URI (OAuth 2.1, section 8.4.2)."""
    url = Url.of(redirect_uri)._replace(port=None)
    return any(
        redirect_uri == known or (url.is_loopback and url == Url.of(known)._replace(port=None))
        for known in registered
    )


def covers(resource: Any, server_url: str) -> bool:
    """Whether a resource identifier names the server at this URL, or a path that it lies under."""
    named, server = Url.of(resource), Url.of(server_url)
    return (
        named.is_http
        and named.origin == server.origin
        and f"{server.path}/".startswith(named.path.rstrip("/") + "/")
        and named.query in ("", server.query)
    )


def resource_metadata_urls(server_url: str) -> tuple[str, ...]:
    """Where a server's protected resource metadata may be, in the order to try."""
    url = Url.of(server_url)
    path = "" if url.path == "/" else url.path
    # RFC 9728 keeps a query and a final slash. Many servers expect neither.
    suffixes = [f"{path}?{url.query}" if url.query else path, path, path.rstrip("/"), ""]
    return union(url.origin + RESOURCE_METADATA + suffix for suffix in suffixes)


def server_metadata_urls(issuer: str) -> tuple[str, ...]:
    """Where an authorization server's metadata may be, in the order that a client must try."""
    url = Url.of(issuer)
    path = url.path.rstrip("/")
    places = [SERVER_METADATA + path, OPENID_METADATA + path, path + OPENID_METADATA]
    return union(url.origin + place for place in places)
