"""Who may talk to the server. A web page must not reach it by DNS rebinding (http.origin-403)."""

import ipaddress
import secrets
from collections.abc import Iterable
from functools import lru_cache
from urllib.parse import urlsplit

from aiohttp import web

from mcp_sub_server.protocol.errors import refusal
from mcp_sub_server.protocol.oauth import is_loopback
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.wire.request_head import RequestHead, head_of
from mcp_sub_server.wire.steps import Headers

_EXPOSED = "Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate"


def _address(name: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(name)
    except ValueError:
        return None


def _hostname(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        return ""
    return "" if "@" in parts.netloc else parts.hostname or ""


class Guards:
    def __init__(self, *, exposed: bool, origins: Iterable[str], hosts: Iterable[str]) -> None:
        """`exposed` is for a server that is bound beyond loopback."""
        self._exposed = exposed
        self._origins = {origin.lower().rstrip("/") for origin in origins}
        self._hosts = {host.lower() for host in hosts}
        self._allows_host = lru_cache(maxsize=64)(self._judge_host)

    def check(self, head: RequestHead) -> None:
        host, origin = head.header("Host"), head.header("Origin")
        if host is not None and not self._allows_host(host):
            message = f"Host {show(host)} is not allowed: see --allow-host"
            raise refusal(message, 403, "http.origin-403")
        if origin is not None and not self._allows_origin(origin.lower(), host):
            message = f"Origin {show(origin)} is not allowed: see --allow-origin"
            raise refusal(message, 403, "http.origin-403")

    def _judge_host(self, host: str) -> bool:
        name = _hostname(f"//{host}")
        if is_loopback(name) or not self._hosts.isdisjoint(("*", name, host.lower())):
            return True
        return self._exposed and _address(name) is not None  # an address cannot be rebound

    def _allows_origin(self, origin: str, host: str | None) -> bool:
        own = host is not None and origin.partition("://")[2] == host.lower()
        return own or self._is_listed(origin) or is_loopback(_hostname(origin))

    def _is_listed(self, origin: str) -> bool:
        return origin.lower() in self._origins or "*" in self._origins

    def cors_headers(self, head: RequestHead) -> Headers:
        """Only a page that `--allow-origin` names may read our answers."""
        origin = head.header("Origin") if self._origins else None
        if origin is None or not self._is_listed(origin):
            return ()
        headers = [("Access-Control-Allow-Origin", origin), ("Vary", "Origin")]
        if not head.is_preflight:
            return (*headers, ("Access-Control-Expose-Headers", _EXPOSED))
        return (
            *headers,
            ("Access-Control-Allow-Methods", "GET, POST, PUT, DELETE"),
            ("Access-Control-Allow-Headers", head.header("Access-Control-Request-Headers") or ""),
            ("Access-Control-Max-Age", "600"),
        )


def check_token(request: web.BaseRequest, token: str | None) -> None:
    """The query is for a browser, which cannot put a header on a page that it opens."""
    if token is None:
        return
    scheme, _, given = (head_of(request).header("Authorization") or "").partition(" ")
    if scheme.lower() != "bearer":
        given = request.query.get("token", "")
    if not secrets.compare_digest(given.strip().encode(errors="replace"), token.encode()):
        problem = "this token is wrong" if given else "a token is needed"
        raise refusal(f"{problem}: send Authorization: Bearer TOKEN", 401)
