"""Accepting HTTP requests: the listening socket, and what to do with a request before serving it.

`HttpListener` hands each request to one function, which takes three steps in this order:

1. `head_of` reads the request's line and headers.
2. `Guards.check` and `check_token` decide who may talk to us. Above all, a web page must not reach
   a local server by DNS rebinding (http.origin-403).
3. `read_body` reads the body, within limits of size and time.

Each refusal is a ProtocolError with its HTTP status.
"""

import asyncio
import ipaddress
import secrets
from collections import deque
from collections.abc import Awaitable, Callable, Iterable
from contextlib import ExitStack
from functools import lru_cache, partial
from urllib.parse import urlsplit

import orjson
from aiohttp import HttpVersion, HttpVersion11, web
from aiohttp.http import HttpProcessingError
from multidict import CIMultiDict

from mcp_sub_server.protocol import jsonrpc
from mcp_sub_server.protocol.errors import ProtocolError, refusal
from mcp_sub_server.protocol.headers import JSON_MEDIA_TYPE, accepted_types, media_type
from mcp_sub_server.protocol.jsonrpc import Json
from mcp_sub_server.protocol.oauth import is_loopback
from mcp_sub_server.protocol.revisions import NEWEST
from mcp_sub_server.protocol.schema import show
from mcp_sub_server.wire.connection import FREE_BYTES, AcceptedConnection, Capacity, parsed_head
from mcp_sub_server.wire.steps import Headers

# Returns an aiohttp response, or `Written` after writing the response to an `HttpWire`.
# It is cancelled if the client disconnects.
RequestHandler = Callable[[web.BaseRequest], Awaitable[web.StreamResponse]]

# The headers that go with a refusal of each status.
REFUSAL_HEADERS: dict[int, Headers] = {
    401: (("WWW-Authenticate", "Bearer"),),
    # Without this, a client may take the failure as final.
    503: (("Retry-After", "1"),),
}
_ACCEPT_BACKLOG = 4096
_REMEMBERED_PORTS = 4096


class HttpListener:
    def __init__(
        self,
        handle: RequestHandler,
        capacity: Capacity,
        kind: type[AcceptedConnection] = AcceptedConnection,
    ) -> None:
        # In the modern era a disconnect is how a client cancels a request (http.drop-cancels).
        self._server = web.Server(handle, handler_cancellation=True)
        self._new_connection = partial(kind, self._server, capacity)
        self._recent_ports: deque[int] = deque(maxlen=_REMEMBERED_PORTS)

    async def listen(self, host: str, port: int) -> int:
        """Start accepting, and return the port. With port 0 the system chooses one."""
        self._sockets = await self._bind(host, port)
        ports = [sock.getsockname()[1] for sock in self._sockets.sockets]
        if len(set(ports)) > 1:  # a name with several addresses got a different port on each
            self._sockets.close()
            self._sockets = await self._bind(host, ports[0])
        return int(ports[0])

    async def open_extra_port(self, address: str) -> asyncio.Server:
        """Accept on one more port, until that is closed. It is none that was given out lately."""
        with ExitStack() as repeats:  # they stay bound meanwhile, or the system may pick them again
            while True:
                sockets = await self._bind(address, 0)
                if (port := sockets.sockets[0].getsockname()[1]) not in self._recent_ports:
                    break
                repeats.callback(sockets.close)
        self._recent_ports.append(port)
        return sockets

    async def _bind(self, host: str, port: int) -> asyncio.Server:
        return await asyncio.get_running_loop().create_server(
            self._new_connection, host, port, backlog=_ACCEPT_BACKLOG
        )

    def stop_accepting(self) -> None:
        self._sockets.close()

    async def close(self) -> None:
        """Stop accepting, and drop every connection that is still open."""
        self.stop_accepting()
        for connection in self._server.connections:
            assert isinstance(connection, AcceptedConnection)
            connection.drop()
        await asyncio.sleep(0)  # their handlers are cancelled on the loop's next turn


def refusal_response(error: ProtocolError) -> web.Response:
    """An error response that aiohttp writes, so that no trace has it, as for the control API."""
    return web.Response(
        status=error.status,
        body=orjson.dumps(jsonrpc.error(None, error, NEWEST)),
        content_type="application/json",
        headers=REFUSAL_HEADERS.get(error.status),
    )


# The request's line and headers

RawHeaders = tuple[tuple[bytes, bytes], ...]


class RequestHead:
    __slots__ = ("accepted", "fields", "header", "is_json", "is_preflight", "size", "verb")

    def __init__(self, verb: str, target: str, version: HttpVersion, headers: RawHeaders) -> None:
        values: CIMultiDict[str] = CIMultiDict()
        self.size = 0
        for raw_name, raw_value in headers:
            self.size += len(raw_name) + len(raw_value)
            name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
            if name in values:
                value = f"{values[name]}, {value}"
            values[name] = value.strip(" \t")
        self.verb = verb
        # Looks up a header. Repeats are joined as HTTP joins them, and each byte is one character.
        self.header: Callable[[str], str | None] = values.get
        self.is_preflight = verb == "OPTIONS" and "Access-Control-Request-Method" in values
        self.accepted = accepted_types(values.get("Accept", ""))
        self.is_json = media_type(values.get("Content-Type", "")) == JSON_MEDIA_TYPE
        # For the trace.
        self.fields: Json = {
            "verb": verb,
            "target": target.encode(errors="surrogateescape"),
            "http": "1.1" if version.minor else "1.0",
            "headers": headers,
            "head_bytes": self.size,
        }


_recent_head = lru_cache(maxsize=256)(RequestHead)


def head_of(request: web.BaseRequest) -> RequestHead:
    """A client's requests mostly have the same head, which they and their records then share."""
    parsed = parsed_head(request)
    head = _recent_head(parsed.method, request.raw_path, parsed.version, parsed.raw_headers)
    if head.size > FREE_BYTES:  # too large to keep
        _recent_head.cache_clear()
        accepted_types.cache_clear()
    return head


def recorded_fields(request: web.BaseRequest, head: RequestHead) -> Json:
    """The client's port names the connection, which tells two processes of one name apart."""
    peer = request.protocol.peername
    return {**head.fields, "port": peer[1]} if type(peer) is tuple else head.fields


# Who may talk to us

_EXPOSED_HEADERS = "Mcp-Session-Id, MCP-Protocol-Version, WWW-Authenticate"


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
        self._allows_host = lru_cache(maxsize=64)(self._is_allowed_host)

    def check(self, head: RequestHead) -> None:
        host, origin = head.header("Host"), head.header("Origin")
        if host is not None and not self._allows_host(host):
            message = f"Host {show(host)} is not allowed: see --allow-host"
            raise refusal(message, 403, "http.origin-403")
        if origin is not None and not self._allows_origin(origin.lower(), host):
            message = f"Origin {show(origin)} is not allowed: see --allow-origin"
            raise refusal(message, 403, "http.origin-403")

    def _is_allowed_host(self, host: str) -> bool:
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
            return (*headers, ("Access-Control-Expose-Headers", _EXPOSED_HEADERS))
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
        # In a query, a "+" that nobody escaped is read as a space.
        given = request.query.get("token", "")
        given = given if " " in token else given.replace(" ", "+")
    if not secrets.compare_digest(given.strip().encode(errors="replace"), token.encode()):
        problem = "this token is wrong" if given else "a token is needed"
        raise refusal(f"{problem}: send Authorization: Bearer TOKEN", 401)


# The request's body

BODY_SECONDS = 30.0


def too_large(limit: int) -> ProtocolError:
    return refusal(f"the message is too large: the limit is {limit} bytes", 413)


async def read_body(request: web.BaseRequest, limit: int) -> bytes:
    content = request.content
    try:
        body = content.read_nowait()
        if not content.at_eof():
            body = await _read_rest(request, bytearray(body), limit)
    except TimeoutError:
        raise refusal(f"the body did not arrive within {BODY_SECONDS:g} s", 408) from None
    except (HttpProcessingError, web.RequestPayloadError):
        raise refusal("the body is not framed as its headers say") from None
    if len(body) > limit:
        raise too_large(limit)
    return body


async def _read_rest(request: web.BaseRequest, body: bytearray, limit: int) -> bytes:
    if (request.content_length or 0) > limit:
        raise too_large(limit)
    waiting = (head_of(request).header("Expect") or "").lower() == "100-continue"
    if waiting and request.transport and request.version == HttpVersion11:
        request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    async with asyncio.timeout(BODY_SECONDS):
        while len(body) <= limit and (chunk := await request.content.readany()):
            body += chunk
    return bytes(body)


def check_is_json(head: RequestHead) -> None:
    """This also keeps out web forms, which can be posted to any origin with no CORS preflight."""
    if not head.is_json:
        content_type = head.header("Content-Type") or ""
        raise refusal(f"Content-Type must be application/json, not {show(content_type)}", 415)
    if (coding := head.header("Content-Encoding") or "identity").lower() != "identity":
        raise refusal(f"Content-Encoding {show(coding)} is not supported", 415)
